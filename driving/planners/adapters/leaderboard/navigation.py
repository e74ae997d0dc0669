"""The part of CARLA's `agents` package that the leaderboard imports.

That package comes with the server, and not with the client's wheel. The base classes use only its RoadOption.
"""

from __future__ import annotations

import sys
from enum import IntEnum
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

WHERE_FROM = "Put PythonAPI/carla from CARLA's download on PYTHONPATH."


class RoadOption(IntEnum):
    VOID = -1
    LEFT = 1
    RIGHT = 2
    STRAIGHT = 3
    LANEFOLLOW = 4
    CHANGELANELEFT = 5
    CHANGELANERIGHT = 6


class _Absent:
    def __init__(self, *_: Any, **__: Any) -> None:
        raise ImportError(f"the agent uses the route planner of CARLA's `agents` package. {WHERE_FROM}")


_FALLBACKS: dict[str, dict[str, Any]] = {
    "agents": {},
    "agents.navigation": {},
    "agents.navigation.local_planner": {"RoadOption": RoadOption},
    "agents.navigation.global_route_planner": {"GlobalRoutePlanner": _Absent},
    "agents.navigation.global_route_planner_dao": {"GlobalRoutePlannerDAO": _Absent},  # leaderboard 1.0's
}


class _LastResort(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=not _FALLBACKS[name]) if name in _FALLBACKS else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_FALLBACKS[module.__name__])


def provide_navigation() -> None:
    """Stand in for those of the modules that no other finder has, even after the agent has changed `sys.path`."""
    if not any(isinstance(finder, _LastResort) for finder in sys.meta_path):
        sys.meta_path.append(_LastResort())


def road_options() -> Any:
    """The enum that the agent compares with."""
    return getattr(sys.modules.get("agents.navigation.local_planner"), "RoadOption", RoadOption)
