"""From a PLANNER argument to an object that plans."""

from __future__ import annotations

import difflib
import functools
import hashlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from driving.planners.builtin import BUILT_IN
from driving.planners.leaderboard.agent import LeaderboardAgent, is_agent_class
from driving.planners.leaderboard.navigation import WHERE_FROM, provide_navigation
from driving.planners.learned import Learned, checkpoint_of
from driving.planners.saved import SavedPlans, plans_file
from driving.simulators.carla.client import INSTALL
from driving.support.errors import InputError
from driving.support.plugins import describe, import_from, is_module_name, member_of

_METHODS = ("plan", "plan_batch", "plan_privileged")
_FORMS = (
    f"Use {', '.join(BUILT_IN)}, your own as file.py:NAME or module:NAME, a training run's folder, or a leaderboard "
    "agent's file."
)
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
    if is_module_name(where):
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
    if file := plans_file(spec) or checkpoint_of(spec):
        return hashlib.sha256(file.read_bytes()).hexdigest()
    where, _ = _split(spec)
    if isinstance(where, str):
        files = (Path(entry, *where.split(".")).with_suffix(".py") for entry in [os.getcwd(), *sys.path])
        where = next((file for file in files if file.is_file()), where)
    return hashlib.sha256(where.read_bytes()).hexdigest() if isinstance(where, Path) else None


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
    if saved := plans_file(spec):
        return SavedPlans(saved)
    if checkpoint := checkpoint_of(spec):
        return functools.partial(Learned, checkpoint)
    where, name = _split(spec)
    try:
        if isinstance(where, Path) and _is_agent_file(where):
            sys.path.insert(0, str(where.parent))  # it may bring CARLA's own `agents`
            provide_navigation()
        module = import_from(where)
        if name == _ENTRY_POINT:
            name = str(getattr(module, name)())
    except (Exception, SystemExit) as error:
        missing = (error.name or "").partition(".")[0] if isinstance(error, ImportError) else ""
        fix = _IMPORT_FIXES.get(missing, "Fix that, or name another --planner.")
        raise InputError(f"cannot import {where}: {describe(error)}. {fix}") from error
    return member_of(module, name, where)
