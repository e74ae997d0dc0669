"""One hazard as a route file or a scenario file asks for it."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from driving.support.arrays import Array
from driving.support.errors import InputError

_FURTHEST = 1e7  # m
# What each parameter must be: the least and greatest number, or a kind.
RANGES: dict[str, Any] = {
    "distance": (0.0, 1000.0),
    "speed": (0.0, 200.0),
    "flow_speed": (0.5, 60.0),
    "frequency": (1.0, 2000.0),
    "source_dist_interval": (0.0, 2000.0),
    "bicycle_speed": (0.5, 30.0),
    "bicycle_drive_distance": (1.0, 2000.0),
    "crossing_angle": (-80.0, 80.0),
    "offset": (-2.0, 2.0),
    "front_vehicle_distance": (1.0, 200.0),
    "behind_vehicle_distance": (1.0, 200.0),
    "direction": "text",
    "blocker_model": "text",
    "start_actor_flow": "point",
    "end_actor_flow": "point",
    "other_actor_location": "point",
}


class Hazard(NamedTuple):
    type: str
    arc: float  # of its trigger, along the route
    parameters: Mapping[str, Any] = {}  # under the leaderboard's names; points are in our frame

    def span(self, name: str, low: float, high: float) -> tuple[float, float]:
        """A parameter that is a number or a range, or else this range."""
        value = self.parameters.get(name, (low, high))
        ends = list(value) if isinstance(value, (list, tuple)) else [value, value]
        least, most = RANGES[name]
        if len(ends) != 2 or not all(is_number(end) and least <= end <= most for end in ends):
            raise InputError(
                f"{self.type}: {name} must be a number or two from {least:g} to {most:g}, not {shown(value)}"
            )
        return float(min(ends)), float(max(ends))

    def draw(self, rng: np.random.Generator, name: str, low: float, high: float) -> float:
        return float(rng.uniform(*self.span(name, low, high)))

    def point(self, name: str) -> Array | None:
        value = self.parameters.get(name)
        if value is not None and not (
            isinstance(value, (list, tuple)) and len(value) == 3 and all(map(is_number, value))
        ):
            raise InputError(
                f"{self.type}: {name} must be a point of x, y and z within {_FURTHEST:,.0f} m, not {shown(value)}"
            )
        return None if value is None else np.array(value, float)


def is_number(value: Any) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool) and abs(value) < _FURTHEST


class _ShortRepr(reprlib.Repr):
    def repr_int(self, x: int, level: int) -> str:
        return repr(x) if abs(x) < 10**20 else "a number of over 20 digits"  # Python refuses to print the longest


def shown(value: Any) -> str:
    """A value from a file, cut to fit in a message."""
    short = _ShortRepr()
    short.maxstring = 80
    return short.repr(value)
