"""The part of CARLA's `agents` package that the leaderboard imports.

That package comes with the server, and not with the client's wheel. The base classes use only its RoadOption.
"""

from __future__ import annotations

import sys
from enum import IntEnum
from importlib import import_module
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
    "agents": {"__path__": []},
    "agents.navigation": {"__path__": []},
    "agents.navigation.local_planner": {"RoadOption": RoadOption},
    "agents.navigation.global_route_planner": {"GlobalRoutePlanner": _Absent},
    "agents.navigation.global_route_planner_dao": {"GlobalRoutePlannerDAO": _Absent},  # leaderboard 1.0's
}


def provide_navigation() -> None:
    """Fill in those of the modules that are not installed."""
    for name, members in _FALLBACKS.items():
        try:
            import_module(name)
        except ModuleNotFoundError as error:
            if error.name == name:  # else it is there, and the agent's own import will name what it lacks
                sys.modules[name] = ModuleType(name)
                vars(sys.modules[name]).update(members)


def road_options() -> Any:
    """The enum that the agent compares with."""
    return getattr(sys.modules.get("agents.navigation.local_planner"), "RoadOption", RoadOption)
