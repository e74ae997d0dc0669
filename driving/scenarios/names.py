"""What the names in SCENES stand for: a built-in suite, or a path."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Union

from driving.runs.folder import MARKER
from driving.scenarios.discovery import discover, locate
from driving.scenarios.generated.suites import SIZES, UNBOUNDED
from driving.scenarios.hard_cases import hard_cases
from driving.support.errors import InputError, unknown_name
from driving.support.files import PathLike, read_json

Sources = Union[PathLike, Sequence[PathLike]]
SUITE = "suite:"  # before a suite's name, says that no folder is meant
MOST_GENERATED = 1_000_000


class _Suite(str):
    """A suite's bare name that is known to mean the suite."""


def source_names(scenes: Sources) -> list[str]:
    """A name that is in SIZES is a suite's. A path object is a path, wherever that exists."""
    names = [scenes] if isinstance(scenes, (str, os.PathLike)) else list(scenes)
    if not names or not all(isinstance(name, (str, os.PathLike)) for name in names):
        raise InputError("scenes must be a suite's name or a path, a list of those, or a list of Scene objects")
    return [_meaning(name) for name in names]


def _meaning(given: PathLike) -> str:
    name = given if isinstance(given, str) else os.fspath(given)
    if name.startswith(SUITE):
        if (suite := name.removeprefix(SUITE)) not in SIZES:
            raise unknown_name("there is no suite", suite, SIZES)
        return _Suite(suite)
    if name not in SIZES or isinstance(name, _Suite):
        return name
    if isinstance(given, os.PathLike) and os.path.exists(name):
        return os.path.join(os.curdir, name)
    if _holds_other_scenes(name):
        raise InputError(
            f"{name} is both a built-in suite and a folder of scenes here. Write ./{name} for the folder, or "
            f"{SUITE}{name} for the suite."
        )
    return _Suite(name)


def _holds_other_scenes(name: str) -> bool:
    """A folder of code holds none, and `bench val --out val` makes a run of the suite's own."""
    with contextlib.suppress(InputError):
        if Path(name, MARKER).is_file():
            return bool(read_json(Path(name, MARKER)).get("config", {}).get("scenes") != [name])
        return os.path.isdir(name) and any(discover(name))
    return False


def absolute_names(scenes: Sources) -> list[str]:
    """To store. `as_stored` reads them back."""
    return [name if name in SIZES else str(hard_cases(name) or locate(name)) for name in source_names(scenes)]


def as_stored(names: Sequence[str]) -> list[str]:
    return [_Suite(name) if name in SIZES else name for name in names]


def is_unbounded(name: str) -> bool:
    """Whether it generates as many scenes as --limit says."""
    return name in UNBOUNDED or hard_cases(name) is not None


def check_limit(names: Sequence[str], limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise InputError(f"--limit must be 1 or more, not {limit}")
    if limit is not None and limit > MOST_GENERATED and (generated := next(filter(is_unbounded, names), None)):
        raise InputError(
            f"--limit is {limit:,}, and the limit of scenes that {generated} generates is {MOST_GENERATED:,}"
        )
