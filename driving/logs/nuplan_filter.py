"""nuPlan's scenario filter files, such as Val14's."""

from __future__ import annotations

import difflib
import importlib.util
import math
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from driving.logs.navsim import splits as navsim
from driving.logs.navsim.splits import TRUTHS, is_null, read_yaml
from driving.support.errors import InputError, one_line

DEVKIT_VARIABLE = "NUPLAN_DEVKIT_ROOT"  # tuplan_garage's own

_SPLITTER = "planning/script/config/common/splitter/nuplan.yaml"
_LOG_SPLIT = re.compile(r"\$\{\s*splitter\.log_splits\.(\w+)\s*\}")
_TOKEN = re.compile("[0-9a-f]{16}")
_UNIMPLEMENTED = (
    *("ego_displacement_minimum_m", "ego_start_speed_threshold", "ego_stop_speed_threshold", "speed_noise_tolerance"),
    *("token_set_path", "fraction_in_token_set_threshold", "ego_route_radius"),
)
_COUNTS = ("num_scenarios_per_type", "limit_total_scenarios")


class ScenarioFilter(NamedTuple):
    """The devkit's keys. None stands for all."""

    scenario_types: tuple[str, ...] | None = None
    scenario_tokens: tuple[str, ...] | None = None
    log_names: tuple[str, ...] | None = None
    map_names: tuple[str, ...] | None = None
    num_scenarios_per_type: int | None = None
    limit_total_scenarios: int | float | None = None  # a float is a share
    timestamp_threshold_s: float | None = None
    remove_invalid_goals: bool = False


_KEYS = (*ScenarioFilter._fields, *_UNIMPLEMENTED, "expand_scenarios", "shuffle", "_target_", "_convert_")


def is_filter(content: dict[str, Any]) -> bool:
    """Whether a YAML file is nuPlan's rather than NAVSIM's. One with `log_names` alone is NAVSIM's."""
    content = _normalised(content)
    if "_target_" in content:
        return str(content["_target_"]).endswith(".ScenarioFilter")
    nearest = [name for key in content for name in difflib.get_close_matches(key, [*_KEYS, *navsim.KEYS], 1, 0.8)]
    return sum(name not in navsim.KEYS for name in nearest) > sum(name not in _KEYS for name in nearest)


def parse_filter(path: Path, content: dict[str, Any]) -> ScenarioFilter:
    """From what `read_yaml` found in the file."""
    try:
        return _filter(path, _checked(_normalised(content)))
    except ValueError as error:
        raise InputError(f"the scenario filter {path} {one_line(error, 500).removeprefix('ValueError: ')}") from error


def _normalised(content: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in content.items()}


def _checked(content: dict[str, Any]) -> dict[str, Any]:
    """Without the keys that have no value."""
    for key in (key for key in content if key not in _KEYS):
        close = difflib.get_close_matches(key, _KEYS, 1)
        fix = f"Did you mean {close[0]}?" if close else "Remove it."
        raise ValueError(f"has the key {key[:60]!r}, which nuPlan's filters lack. {fix}")
    content = {key: value for key, value in content.items() if not is_null(value)}
    if unimplemented := [key for key in content if key in _UNIMPLEMENTED]:
        raise ValueError(
            f"sets {' and '.join(unimplemented)}, which driving does not implement. Set it to null, and list the "
            "scenarios that you want as scenario_tokens."
        )
    if _truth(content, "expand_scenarios"):
        raise ValueError(
            "sets expand_scenarios, which driving does not implement: it makes single frames for training, which "
            "cannot be driven. Set it to false."
        )
    if _truth(content, "shuffle") and (counts := [key for key in _COUNTS if key in content]):
        raise ValueError(
            f"sets shuffle with {counts[0]}, which driving does not implement: the devkit draws those scenarios at "
            "random. Set shuffle to false."
        )
    return content


def _filter(path: Path, content: dict[str, Any]) -> ScenarioFilter:
    tokens, logs = _names(content, "scenario_tokens"), content.get("log_names")
    tokens = tokens and tuple(dict.fromkeys(token.lower() for token in tokens))
    for token in (token for token in tokens or () if not _TOKEN.fullmatch(token)):
        raise ValueError(f"has {token[:60]!r} in scenario_tokens. Write each token as 16 hexadecimal digits.")
    if isinstance(logs, str) and (reference := _LOG_SPLIT.fullmatch(logs.strip())):
        # A token names its log, so a filter that lists tokens runs without the devkit's files, and the same with them.
        content = {**content, "log_names": None if tokens else _log_split(path, reference[1])}
    logs = _names(content, "log_names")
    return ScenarioFilter(
        _names(content, "scenario_types"),
        tokens,
        logs and tuple(name.removesuffix(".db") for name in logs),
        _names(content, "map_names"),
        _count(content, "num_scenarios_per_type", "a whole number from 1 on"),
        _total(content),
        _seconds(content, "timestamp_threshold_s"),
        _truth(content, "remove_invalid_goals"),
    )


def _log_split(path: Path, name: str) -> Any:
    """The logs of the devkit's train, val or test split."""
    spec, root = importlib.util.find_spec("nuplan"), os.environ.get(DEVKIT_VARIABLE)
    packages = [*([Path(root, "nuplan")] if root else []), *map(Path, (spec and spec.submodule_search_locations) or ())]
    files = [path.parent.parent / "splitter/nuplan.yaml", *(package / _SPLITTER for package in packages)]
    for file in filter(Path.is_file, files):
        splits = read_yaml(file).get("log_splits")
        if not isinstance(splits, dict) or name not in splits:
            raise ValueError(f"takes its log_names from log_splits.{name}, which {file} lacks. List the logs instead.")
        return splits[name]
    raise ValueError(
        f"takes its log_names from the devkit's nuplan/{_SPLITTER}, which was not found. Set {DEVKIT_VARIABLE} to a "
        f"checkout of nuplan-devkit, or set log_names to null and give only the {name} logs."
    )


def _wrong(content: dict[str, Any], key: str, wanted: str) -> ValueError:
    return ValueError(f"has {str(content[key])[:60]!r} as {key}. Give {wanted}, or null.")


def _names(content: dict[str, Any], key: str) -> tuple[str, ...] | None:
    value = content.get(key)
    if value is None:
        return None
    if not isinstance(value, list) or not all(isinstance(name, str) for name in value):
        raise _wrong(content, key, "a list of names")
    return tuple(dict.fromkeys(name.strip() for name in value))


def _truth(content: dict[str, Any], key: str) -> bool:
    truth = TRUTHS.get(str(content.get(key, "false")).strip().lower())
    if truth is None:
        raise _wrong(content, key, "true or false")
    return truth


def _count(content: dict[str, Any], key: str, wanted: str) -> int | None:
    if key not in content:
        return None
    if not re.fullmatch("[1-9][0-9_]{0,17}", text := str(content[key]).strip()):
        raise _wrong(content, key, wanted)
    return int(text.replace("_", ""))


def _float(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan


def _total(content: dict[str, Any]) -> int | float | None:
    share = _float(content.get("limit_total_scenarios"))
    if 0 < share < 1:
        return share
    return _count(content, "limit_total_scenarios", "a whole number from 1 on, or a share between 0 and 1")


def _seconds(content: dict[str, Any], key: str) -> float | None:
    if key in content and not 0 <= _float(content[key]) < math.inf:
        raise _wrong(content, key, "a number of seconds from 0 on")
    return _float(content[key]) if key in content else None
