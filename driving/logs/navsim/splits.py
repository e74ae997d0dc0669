"""NAVSIM's split files: which tokens a benchmark has, and how a two-stage one pairs them."""

from __future__ import annotations

import importlib.util
import os
from pathlib import Path
from typing import Any, NamedTuple

from driving.support.errors import InputError, one_line
from driving.support.files import PathLike

MAX_BYTES = 64 << 20
MAX_DEPTH = 20
MAX_PAIRS = 1_000_000
DEVKIT_VARIABLE = "NAVSIM_DEVKIT_ROOT"  # NAVSIM's own

_FOLDER = "planning/script/config/common/train_test_split"
_FILTER, _MAPPING = "scene_filter", "reactive_all_mapping"
_NULLS = ("", "~", "null", "none")
_FIX = f"Give a file from navsim/{_FOLDER}, or one like it."

Pair = tuple[str, str]  # a token, and the one 0.5 s before it


class Split(NamedTuple):
    """None stands for all."""

    tokens: tuple[str, ...] | None = None  # synthetic ones included
    logs: frozenset[str] | None = None
    groups: tuple[tuple[Pair, ...], ...] = ()  # in each, the real pair and then the synthetic ones
    future_frames: int = 10
    frame_interval: int = 1
    has_route: bool = True
    max_scenes: int | None = None

    def of_groups(self, count: int | None) -> Split:
        """Only the tokens of the first groups."""
        groups = self.groups[:count]
        tokens = dict.fromkeys(token for group in groups for pair in group for token in pair)
        return self._replace(tokens=tuple(tokens), groups=groups, max_scenes=None)


def find_split(name: PathLike) -> Path:
    """A file, or the name of one of the user's NAVSIM, such as `navtest`."""
    path = Path(name).expanduser()
    if path.is_file():
        return path.absolute()
    spec, root = importlib.util.find_spec("navsim"), os.environ.get(DEVKIT_VARIABLE)
    packages = [Path(root, "navsim")] if root else []
    for package in [*packages, *map(Path, (spec and spec.submodule_search_locations) or ())]:
        if (package / _FOLDER / f"{name}.yaml").is_file():
            return (package / _FOLDER / f"{name}.yaml").absolute()
    raise InputError(f"--split {name} is no file, and no split of the NAVSIM at {DEVKIT_VARIABLE}. {_FIX}")


def read_split(path: Path) -> Split:
    """A split's own file, which names its scene filter, or the filter alone."""
    content = _read_yaml(path)
    try:
        return _split({**_filter_of(path, content), **content})
    except (TypeError, ValueError) as error:
        cause = one_line(error, 200).rstrip(".")
        raise InputError(f"{path} is not a NAVSIM split: {cause}. {_FIX}") from error


def _read_yaml(path: Path) -> dict[str, Any]:
    """Every value stays text, so a token such as 12e4 is no number."""
    import yaml  # type: ignore[import-untyped]

    loader, depth = getattr(yaml, "CBaseLoader", yaml.BaseLoader), 0
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")
        text = path.read_bytes()
        for event in yaml.parse(text, loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise ValueError(f"it is nested over {MAX_DEPTH} deep")
        content = yaml.load(text, loader)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path} is not readable YAML ({one_line(error, 200)}). {_FIX}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a NAVSIM split: it has no keys. {_FIX}")
    return {key.strip().lower(): value for key, value in content.items() if not _is_null(value)}


def _is_null(value: Any) -> bool:
    return isinstance(value, str) and value.lower() in _NULLS


def _filter_of(path: Path, content: dict[str, Any]) -> dict[str, Any]:
    for item in content.get("defaults", ()):
        if isinstance(item, dict) and isinstance(item.get(_FILTER), str):
            return _read_yaml(path.parent / _FILTER / f"{item[_FILTER].removesuffix('.yaml')}.yaml")
    return {}


def _names(key: str, value: Any, count: int | None = None) -> tuple[str, ...]:
    if (
        not isinstance(value, list)
        or not all(isinstance(name, str) for name in value)
        or count not in (None, len(value))
    ):
        raise ValueError(f"{key} must list {count or 'its'} names")
    return tuple(name.strip() for name in value)


def _groups(mapping: Any) -> tuple[Any, ...]:
    if not all(isinstance(row, list) and len(row) == 3 and isinstance(row[2], list) and row[2] for row in mapping):
        raise ValueError(f"each row of {_MAPPING} must be two tokens and a list of pairs")
    if sum(len(row[2]) for row in mapping) > MAX_PAIRS:
        raise ValueError(f"{_MAPPING} has over {MAX_PAIRS} pairs")
    groups = tuple(tuple(_names(f"a pair in {_MAPPING}", pair, 2) for pair in [row[:2], *row[2]]) for row in mapping)
    if len({group[0][0] for group in groups}) < len(groups):
        raise ValueError(f"two rows of {_MAPPING} start with the same token")
    return groups


def _split(content: dict[str, Any]) -> Split:
    def number(key: str, default: Any, least: int) -> Any:
        value = content.get(key)
        if value is not None and not (isinstance(value, str) and value.isdecimal() and int(value) >= least):
            raise ValueError(f"{key} must be a whole number from {least} on")
        return default if value is None else int(value)

    if not {"tokens", "log_names", "num_history_frames", _MAPPING} & set(content):
        raise ValueError(f"it has no tokens, log_names or {_FILTER}")
    if number("num_history_frames", 4, 0) != 4:
        raise ValueError("num_history_frames must be 4")
    future = number("num_future_frames", 10, 0)
    return Split(
        tuple(dict.fromkeys(_names("tokens", content["tokens"]))) if "tokens" in content else None,
        frozenset(_names("log_names", content["log_names"])) if "log_names" in content else None,
        _groups(content.get(_MAPPING, ())),
        future,
        number("frame_interval", 4 + future, 1),
        content.get("has_route") not in ("false", "False", "FALSE", "no"),
        number("max_scenes", None, 1),
    )
