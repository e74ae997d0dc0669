"""The environment variables that the evaluators' shell scripts export, and that agents read. The user's own stand.

This module is portable: see `driving.planners.remote`.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

IS_BENCH2DRIVE, ROUTES = "IS_BENCH2DRIVE", "ROUTES"
_BASE_CLASS = "leaderboard/autoagents/autonomous_agent.py"
_OURS = "DRIVING_EXPORTED_"  # with a variable's name: the value that we gave it, which a child process inherits too


def _is_the_users(name: str) -> bool:
    return os.environ.get(name, "") not in ("", os.environ.get(_OURS + name))


def export(name: str, value: str) -> None:
    if not _is_the_users(name):
        os.environ[name] = os.environ[_OURS + name] = value


def withdraw(name: str) -> None:
    if not _is_the_users(name) and _OURS + name in os.environ:
        os.environ.pop(name, None)
        del os.environ[_OURS + name]


@contextlib.contextmanager
def while_importing() -> Iterator[None]:
    """Bench2DriveZoo's agents read IS_BENCH2DRIVE as they are imported, before their base class can be looked at.

    So it is set unless the `leaderboard` on the path is another one, whose agents get no save name.
    """
    files = (Path(folder, _BASE_CLASS) for folder in sys.path)
    base = next((file for file in files if os.path.isfile(file)), None)
    if base is None or b"get_hero" in base.read_bytes():
        export(IS_BENCH2DRIVE, "True")
    try:
        yield
    finally:
        withdraw(IS_BENCH2DRIVE)
