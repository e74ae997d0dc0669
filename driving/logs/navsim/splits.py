"""NAVSIM's split files: which tokens a benchmark has, and how a two-stage one pairs them."""

from __future__ import annotations

import difflib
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
_SECOND_STAGE = "reactive_synthetic_initial_tokens"
# Those of NAVSIM's SceneFilter and of its split files, in every version. Any other may be a misspelt one.
KEYS = (
    *("tokens", "log_names", "max_scenes", "has_route", "num_history_frames", "num_future_frames", "frame_interval"),
    *("include_synthetic_scenes", "synthetic_scene_tokens", _SECOND_STAGE, f"non_{_SECOND_STAGE}", "all_mapping"),
    *("_target_", "_convert_", "defaults", "data_split", _FILTER, _MAPPING, "two_stage_mapping"),
)
TRUTHS = {**dict.fromkeys(("true", "yes", "on", "1"), True), **dict.fromkeys(("false", "no", "off", "0"), False)}
_NULLS = ("", "~", "null", "none")
_FIX = f"Give a file from navsim/{_FOLDER}, or one like it."
_EITHER = f"Give a nuPlan scenario filter, or a file from navsim/{_FOLDER}."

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
    raise InputError(f"--split {name} is no file, and no split of the NAVSIM at {DEVKIT_VARIABLE}. {_EITHER}")


def read_split(path: Path, content: dict[str, Any] | None = None) -> Split:
    """A split's own file, which names its scene filter, or the filter alone. `content` saves reading it again."""
    content = read_yaml(path) if content is None else content
    try:
        content = _checked(content)
        content = {**_checked(_filter_of(path, content)), **content}
        return _split(content, is_private=_SECOND_STAGE in content and not _has_mapping(path, content))
    except (TypeError, ValueError) as error:
        cause = one_line(error, 200).removeprefix("ValueError: ").rstrip(".")
        raise InputError(f"{path} is not a NAVSIM split: {cause}{'.' * (cause[-1:] != '?')} {_FIX}") from error


def read_yaml(path: Path) -> dict[str, Any]:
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
        raise InputError(f"{path} is not readable YAML ({one_line(error, 200)}). {_EITHER}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a NAVSIM split or a nuPlan filter: it has no keys. {_EITHER}")
    return content


def _checked(content: dict[str, Any]) -> dict[str, Any]:
    """Without the keys that have no value."""
    content = {key.strip().lower(): value for key, value in content.items()}
    for key in (key for key in content if key not in KEYS):
        close = "".join(f". Did you mean {name}?" for name in difflib.get_close_matches(key, KEYS, 1))
        if close or set(content) & set(KEYS):
            raise ValueError(f"NAVSIM's splits have no key {key[:60]!r}{close}")
    return {key: value for key, value in content.items() if not is_null(value)}


def _has_mapping(path: Path, content: dict[str, Any]) -> bool:
    """A private split lists a second stage, but keeps its pairing secret. A filter's is in the split that names it."""
    whole = path.parent.parent / path.name
    is_filter = path.parent.name == _FILTER and whole.is_file()
    return _MAPPING in content or (is_filter and _MAPPING in _checked(read_yaml(whole)))


def is_null(value: Any) -> bool:
    return isinstance(value, str) and value.lower() in _NULLS


def _filter_of(path: Path, content: dict[str, Any]) -> dict[str, Any]:
    if _FILTER in content:  # as in the config that Hydra saves
        if not isinstance(content[_FILTER], dict):
            raise ValueError(f"{_FILTER} must hold the filter's keys, or be named under defaults")
        return content[_FILTER]
    for item in (item for item in content.get("defaults", ()) if item != "_self_"):
        if not isinstance(item, dict) or not isinstance(item.get(_FILTER), str):
            raise ValueError(f"defaults must list {_FILTER}: NAME, not {str(item)[:60]}")
        return read_yaml(path.parent / _FILTER / f"{item[_FILTER].removesuffix('.yaml')}.yaml")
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


def _split(content: dict[str, Any], is_private: bool) -> Split:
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
    if (has_route := TRUTHS.get(str(content.get("has_route", "true")).lower())) is None:
        raise ValueError("has_route must be true or false")
    second = _names(_SECOND_STAGE, content[_SECOND_STAGE]) if is_private else ()
    return Split(
        tuple(dict.fromkeys(_names("tokens", content["tokens"]) + second)) if "tokens" in content else None,
        frozenset(_names("log_names", content["log_names"])) if "log_names" in content else None,
        _groups(content.get(_MAPPING, ())),
        future,
        number("frame_interval", 4 + future, 1),
        has_route,
        number("max_scenes", None, 1),
    )
