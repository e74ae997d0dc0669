"""Settings as fields of a frozen dataclass, each with its allowed values, for `--set KEY=VALUE`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import field, fields
from typing import Any

from driving.support.errors import InputError, unknown_name

ENDLESS = 10**15  # steps


def setting(default: Any, least: Any = 0.0, most: Any = 1e6) -> Any:
    return field(default=default, metadata={"range": (least, most)})


def choice(*names: str) -> Any:
    """The first is the default."""
    return field(default=names[0], metadata={"range": names})


def setting_name(given: str) -> str:
    return given.lower().replace("-", "_")


def checked_settings(kind: Any, owner: str, values: Mapping[str, Any]) -> Any:
    known, checked = {one.name: one for one in fields(kind)}, {}
    for given, value in values.items():
        key = setting_name(given)
        if key not in known:
            raise unknown_name(f"{owner} has no setting", given, known)
        checked[key] = _checked(key, value, type(known[key].default), known[key].metadata.get("range"))
    return kind(**checked)


def _checked(key: str, value: Any, kind: type, limits: Any) -> Any:
    if kind is str:
        if str(value).lower() not in limits:
            raise InputError(f"{key} must be {' or '.join(limits)}, not {value!r}")
        return value.lower()
    if kind is bool:
        if not isinstance(value, bool):
            raise InputError(f"{key} must be true or false, not {value!r}")
        return value
    number = isinstance(value, (int, float)) and not isinstance(value, bool) and limits[0] <= value <= limits[1]
    if not number or (kind is int and value != math.floor(value)):
        noun = "a whole number" if kind is int else "a number"
        raise InputError(f"{key} must be {noun} from {limits[0]:g} to {limits[1]:g}, not {value!r}")
    return kind(value)
