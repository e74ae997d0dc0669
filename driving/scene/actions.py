"""What a planner answers."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from driving.support.arrays import AUTO, Array, checked, unchecked
from driving.support.errors import InputError

NAVSIM_TIMES = checked("times", 0.5 * np.arange(1, 9), float, (8,))
MAX_POSES = 1000
THROTTLE, BRAKE = 3.0, 8.0  # m/s² when a policy answers with a pedal at 1 and at -1


@dataclass(frozen=True, eq=False)
class Plan:
    """Timed poses of the rear axle in the ego frame. Without a pose at time 0, it starts from the ego's."""

    poses: Array  # (T, 3) x forward, y left (m), heading (rad)
    times: Array = AUTO  # (T,) seconds from now, rising; 0.5, 1.0, ... by default

    def __post_init__(self) -> None:
        poses = self.__dict__["poses"] = checked("Plan.poses", self.poses, float, (None, 3))
        count = len(poses)
        if not 1 <= count <= MAX_POSES:
            raise InputError(f"a Plan needs 1 to {MAX_POSES} poses, not {count}")
        times = 0.5 * np.arange(1, count + 1) if self.times is None else self.times
        times = self.__dict__["times"] = checked("Plan.times", times, float, (count,))
        if not _rise(times.tobytes()):
            raise InputError("Plan.times must rise from 0 or later, and reach into the future")


@functools.lru_cache(maxsize=16)  # a planner's times are mostly the same at every step
def _rise(content: bytes) -> bool:
    times = np.frombuffer(content)
    return bool(times[0] >= 0 and times[-1] > 0 and (times[1:] > times[:-1]).all())


@dataclass(frozen=True)
class Control:
    """Commands for one step, which pass the vehicle's lags. Braking stops the car; it never reverses."""

    acceleration: float  # m/s², clipped to +-10
    steering: float  # the front wheels' angle (rad), left positive, clipped to +-pi/3

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            try:
                self.__dict__[name] = number = float(value)
            except (TypeError, ValueError):
                number = math.nan
            if not math.isfinite(number):
                raise InputError(f"Control.{name} must be a finite number, not {value!r}")


def as_action(answer: Any) -> Plan | Control:
    """A planner's answer, checked. A bare (8, 3) array is NAVSIM's poses at 0.5 to 4 s."""
    if isinstance(answer, (Plan, Control)):
        return answer
    if not hasattr(answer, "__len__") or isinstance(answer, (str, dict)):
        raise InputError(f"a planner must return a Plan, a Control or an (8, 3) array, not {type(answer).__name__}")
    return unchecked(Plan, poses=checked("the returned plan", answer, float, (8, 3)), times=NAVSIM_TIMES)


def as_plans(poses: Any) -> list[Plan]:
    """From NAVSIM's poses for a whole batch (B, 8, 3), which are checked at once."""
    return [unchecked(Plan, poses=one, times=NAVSIM_TIMES) for one in checked("the plans", poses, float, (None, 8, 3))]
