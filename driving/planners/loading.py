"""From a PLANNER argument to an object that plans."""

from __future__ import annotations

import difflib
import functools
import hashlib
import importlib
import os
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from driving.planners.builtin import BUILT_IN
from driving.planners.leaderboard.agent import LeaderboardAgent, is_agent_class
from driving.planners.leaderboard.navigation import WHERE_FROM, provide_navigation
from driving.simulators.carla.client import INSTALL
from driving.support.errors import InputError, one_line

_METHODS = ("plan", "plan_batch", "plan_privileged")
_FORMS = f"Use {', '.join(BUILT_IN)}, your own as file.py:NAME or module:NAME, or a leaderboard agent's file."
_ENTRY_POINT = "get_entry_point"  # in a leaderboard agent's file, the function that names its class
_IMPORT_FIXES = {
    "agents": WHERE_FROM,
    "carla": INSTALL,
    "leaderboard": "Put the leaderboard's checkout on PYTHONPATH, as for its own evaluator.",
    "srunner": "Put scenario_runner's checkout on PYTHONPATH, as for the leaderboard's own evaluator.",
}


def _split(spec: str) -> tuple[Path | str, str]:
    """The file or module, and the name in it."""
    where, _, name = spec.rpartition(":")
    if spec.lower().endswith(".py"):
        where, name = spec, _ENTRY_POINT
    if not where or not name.isidentifier():
        close = difflib.get_close_matches(spec, BUILT_IN, 1)
        raise InputError(f"unknown planner {spec!r}. {f'Did you mean {close[0]}? ' if close else ''}{_FORMS}")
    if not where.lower().endswith(".py") and all(part.isidentifier() for part in where.split(".")):
        return where, name
    path = Path(where).expanduser().absolute()
    if not path.is_file():
        raise InputError(f"the planner's file {path} does not exist. {_FORMS}")
    if where == spec and not _is_agent_file(path):
        raise InputError(
            f"the planner {spec!r} names no class or factory, and has no {_ENTRY_POINT}() as a leaderboard agent "
            f"does. Write it as {spec}:NAME."
        )
    return path, name


def _is_agent_file(path: Path) -> bool:
    return _ENTRY_POINT.encode() in path.read_bytes()


def fingerprint(spec: str) -> str | None:
    """Check a planner's name without running its code. Gives a hash of its file, if that can be found."""
    if spec in BUILT_IN:
        return None
    where, _ = _split(spec)
    if isinstance(where, str):
        files = (Path(entry, *where.split(".")).with_suffix(".py") for entry in [os.getcwd(), *sys.path])
        where = next((file for file in files if file.is_file()), where)
    return hashlib.sha256(where.read_bytes()).hexdigest() if isinstance(where, Path) else None


def describe(error: BaseException) -> str:
    """What the user's code raised, and the innermost line of theirs that it passed."""
    ours = str(Path(__file__).parents[1]) + os.sep
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith((ours, "<"))]
    frames = [frame for frame in frames if "site-packages" not in frame.filename] or frames
    return one_line(error) + (f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else "")


def load_planner(spec: Any, arguments: Mapping[str, Any]) -> Any:
    """`spec` is a name as on the command line, a class, a factory, or a planner."""
    label = spec if isinstance(spec, str) else getattr(spec, "__name__", type(spec).__name__)
    maker = _find(spec) if isinstance(spec, str) else spec
    if is_agent_class(maker) and not _plans(maker):
        maker = functools.partial(LeaderboardAgent, maker)
    planner = maker
    if isinstance(maker, type) or (callable(maker) and not _plans(maker)):
        try:
            planner = maker(**arguments)
        except (Exception, SystemExit) as error:
            raise InputError(
                f"cannot make the planner {label}: {describe(error)}. Check it and --planner-arg."
            ) from error
    elif arguments:
        raise InputError(f"the planner {label} is an object already. Drop --planner-arg, or name its class.")
    if not _plans(planner) and not isinstance(planner, LeaderboardAgent):
        raise InputError(f"{label} gave a {type(planner).__name__}, which has no method plan(observation). Add one.")
    return planner


def _plans(candidate: Any) -> bool:
    return any(callable(getattr(candidate, method, None)) for method in _METHODS)


def _find(spec: str) -> Any:
    if spec in BUILT_IN:
        return BUILT_IN[spec]
    where, name = _split(spec)
    # As when Python runs a script, the planner's neighbours can be imported.
    sys.path.insert(0, str(where.parent) if isinstance(where, Path) else os.getcwd())
    try:
        if isinstance(where, Path) and _is_agent_file(where):
            provide_navigation()
        module = _import_file(where) if isinstance(where, Path) else importlib.import_module(where)
        if name == _ENTRY_POINT:
            name = str(getattr(module, name)())
    except (Exception, SystemExit) as error:
        missing = (error.name or "").partition(".")[0] if isinstance(error, ImportError) else ""
        fix = _IMPORT_FIXES.get(missing, "Fix that, or name another --planner.")
        raise InputError(f"cannot import {where}: {describe(error)}. {fix}") from error
    if not hasattr(module, name):
        own = [
            key
            for key, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", "") == module.__name__
        ]
        raise InputError(
            f"{where} has no {name}. Name one of its classes or functions: {', '.join(own) or 'it has none'}."
        )
    return getattr(module, name)


def _import_file(path: Path) -> ModuleType:
    name = path.stem if path.stem not in sys.modules else f"{path.stem}_planner"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    # From the source, since a bytecode cache can miss an edit made within the same second.
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    return module
