"""What a network or planner asks to see beside the usual features. This module is portable: see `planners.remote`."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any

from driving.support.errors import InputError

AGENT_FEATURES = 9  # x, y, cos, sin, vx, vy, length, width, kind
LANE_FEATURES = 10  # x, y, cos, sin, width, speed limit, signal, on the route, in a junction, kind
_RANGES = {"history": (1, 21), "agents": (1, 512), "lanes": (1, 2048), "lane_points": (2, 256), "radius": (1, 1000)}


@dataclass(frozen=True)
class ObservationSpec:
    """The sizes of `agent_history` and `lanes`. docs/planners.md names their columns."""

    history: int = 20  # steps of 0.1 s, of which the last is now
    agents: int = 32
    lanes: int = 96  # pieces of at most 30 m
    lane_points: int = 10
    radius: float = 90.0  # m from the rear axle

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            kind, noun = (numbers.Real, "number") if name == "radius" else (numbers.Integral, "whole number")
            if isinstance(value, bool) or not isinstance(value, kind) or not low <= float(value) <= high:
                raise InputError(f"ObservationSpec's {name} must be a {noun} from {low} to {high}, not {value!r}")
            self.__dict__[name] = float(value) if name == "radius" else int(float(value))

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of the arrays that it adds, without the batch axis."""
        agents, lanes = (self.agents, self.history), (self.lanes, self.lane_points)
        return {
            "agent_history": (*agents, AGENT_FEATURES),
            "agent_history_mask": agents,
            "lanes": (*lanes, LANE_FEATURES),
            "lanes_mask": lanes,
        }


def spec_of(owner: Any) -> ObservationSpec | None:
    """A planner or network may have an `observation` attribute that means something else."""
    found = getattr(owner, "observation", None)
    return found if isinstance(found, ObservationSpec) else None
