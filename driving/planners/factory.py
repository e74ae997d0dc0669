"""From the user's file or module to an object that plans. This module is portable: see `driving.planners.remote`."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, Callable

from driving.planners.adapters.leaderboard.lifecycle import AgentLifecycle, is_agent_class
from driving.planners.adapters.leaderboard.navigation import WHERE_FROM, provide_navigation
from driving.planners.adapters.leaderboard.variables import while_importing
from driving.planners.adapters.navsim_agent import NavsimAgent, is_navsim_agent
from driving.simulators.carla.client import INSTALL
from driving.support.errors import InputError
from driving.support.plugins import describe, import_from, member_of

METHODS = ("plan", "plan_batch", "plan_privileged")
ENTRY_POINT = "get_entry_point"  # in a leaderboard agent's file, the function that names its class
CONFIG_SUFFIXES = (".yaml", ".yml")

_ELSEWHERE = "Install driving beside {}, or give that environment's interpreter as --planner-python PATH."
_IMPORT_FIXES = {
    "agents": WHERE_FROM,
    "carla": INSTALL,
    "leaderboard": "Put the leaderboard's checkout on PYTHONPATH, as for its own evaluator.",
    "srunner": "Put scenario_runner's checkout on PYTHONPATH, as for the leaderboard's own evaluator.",
    "navsim": _ELSEWHERE.format("NAVSIM"),
    "nuplan": _ELSEWHERE.format("nuplan-devkit"),
    **dict.fromkeys(("hydra", "omegaconf"), _ELSEWHERE.format("NAVSIM or nuplan-devkit")),
}


def is_agent_file(path: Path) -> bool:
    return ENTRY_POINT.encode() in path.read_bytes()


def find_maker(where: Path | str, name: str) -> Any:
    """The class, factory or planner `name` in a file or module, or what makes the object that a YAML file describes."""
    try:
        if isinstance(where, Path) and where.suffix.lower() in CONFIG_SUFFIXES:
            return _configured(where)
        if isinstance(where, Path) and is_agent_file(where):
            sys.path.insert(0, str(where.parent))  # it may bring CARLA's own `agents`
            provide_navigation()
        with while_importing():
            module = import_from(where)
        if name == ENTRY_POINT:
            name = str(getattr(module, name)())
    except (Exception, SystemExit) as error:
        missing = (error.name or "").partition(".")[0] if isinstance(error, ImportError) else ""
        fix = _IMPORT_FIXES.get(missing, "Fix that, or name another --planner.")
        raise InputError(f"cannot import {where}: {describe(error)}. {fix}") from error
    return member_of(module, name, where)


def _configured(path: Path) -> Callable[..., Any]:
    """By Hydra, as NAVSIM and nuPlan make it. nuPlan's files keep the planner under a key of its own."""
    instantiate, configs = import_module("hydra.utils").instantiate, import_module("omegaconf").OmegaConf
    sys.path.insert(0, os.getcwd())
    config = configs.load(path)
    if "_target_" not in config and len(config) == 1:
        (config,) = config.values()
    if not configs.is_dict(config) or "_target_" not in config:
        raise InputError("it names no class as _target_")
    return lambda **arguments: instantiate(configs.merge(config, arguments))


def make_planner(maker: Any, label: str, arguments: Mapping[str, Any]) -> Any:
    """`maker` is a class, a factory or a planner. A leaderboard agent's class gives its AgentLifecycle."""
    if is_agent_class(maker) and not _plans(maker):
        maker = functools.partial(AgentLifecycle, maker)
    makes = isinstance(maker, type) or (callable(maker) and not _plans(maker) and not is_navsim_agent(maker))
    if arguments and not makes:
        raise InputError(f"the planner {label} is an object already. Drop --planner-arg, or name its class.")
    make = functools.partial(maker, **arguments) if makes else lambda: maker
    try:
        planner = _adapted(make(), make)
    except (Exception, SystemExit) as error:
        cause = describe(error).rstrip(".")
        raise InputError(f"cannot make the planner {label}: {cause}. Check it and --planner-arg.") from error
    if not _plans(planner) and not isinstance(planner, AgentLifecycle):
        raise InputError(f"{label} gave a {type(planner).__name__}, which has no method plan(observation). Add one.")
    return planner


def _adapted(planner: Any, make: Callable[[], Any]) -> Any:
    if _plans(planner):
        return planner
    if is_navsim_agent(planner):
        return NavsimAgent(planner)
    if hasattr(planner, "compute_planner_trajectory"):
        from driving.planners.adapters.nuplan_planner import NuplanPlanner

        return NuplanPlanner(planner, make)
    return planner


def _plans(candidate: Any) -> bool:
    return any(callable(getattr(candidate, method, None)) for method in METHODS)
