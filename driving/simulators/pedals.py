"""CARLA's controls, and the model of what they do to a car. docs/carla.md has its equations."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from driving.geometry import vehicle as ego
from driving.geometry.poses import DT, wrap_angles
from driving.support.arrays import Array

TICK = DT / 2  # s; the leaderboard runs at 20 Hz

FULL_THROTTLE, FULL_BRAKE, HAND_BRAKE = 5.0, 8.0, 4.0  # m/s²
FULL_STEER = ego.MAX_STEERING  # rad
ACCELERATION_LAG, STEERING_LAG = 0.2, 0.05  # s, as in the vector simulator's own vehicle
_ROLLING = 0.2  # m/s²
_DRAG = 0.15  # 1/s; mostly the engine's


class Pedals(NamedTuple):
    throttle: float = 0.0  # 0 to 1
    steer: float = 0.0  # -1 to 1, right positive
    brake: float = 0.0  # 0 to 1
    hand_brake: bool = False
    reverse: bool = False


def clip(value: float, low: float, high: float) -> float:
    return float(min(max(value, low), high))


def resistance(speed: float) -> float:
    """The deceleration of a coasting car (m/s²)."""
    return _ROLLING + _DRAG * abs(speed)


def disturbed(pedals: Pedals, acceleration: float, steering: float) -> Pedals:
    """With a hazard's noise added, which comes in m/s² and in radians to the left."""
    return pedals._replace(
        throttle=clip(pedals.throttle + acceleration / FULL_THROTTLE, 0.0, 1.0),
        steer=clip(pedals.steer - steering / FULL_STEER, -1.0, 1.0),
    )


class PedalModel:
    """A kinematic bicycle behind pedals."""

    def __init__(self, wheelbase: float, state: Array) -> None:
        self._wheelbase = wheelbase
        # What the engine and the brakes give now (m/s²). The car starts with the motion that it has.
        speed = float(state[ego.VX])
        net = float(state[ego.AX]) + math.copysign(resistance(speed), speed) * (speed != 0)
        self._engine, self._brakes = (net, 0.0) if net * speed >= 0 else (0.0, abs(net))

    def move(self, state: Array, pedals: Pedals) -> Array:
        """The state (11,) one tick on."""
        share = TICK / (TICK + ACCELERATION_LAG)
        self._engine += share * (FULL_THROTTLE * pedals.throttle * (-1 if pedals.reverse else 1) - self._engine)
        self._brakes += share * (FULL_BRAKE * pedals.brake + HAND_BRAKE * pedals.hand_brake - self._brakes)
        before = state[ego.VX]
        pushed = before + TICK * self._engine
        # Friction stops the car, and never turns it round.
        speed = math.copysign(max(abs(pushed) - TICK * (self._brakes + resistance(before)), 0.0), pushed)
        steering_rate = (-FULL_STEER * pedals.steer - state[ego.STEERING]) / (TICK + STEERING_LAG)
        steering = state[ego.STEERING] + TICK * steering_rate
        curvature, distance = math.tan(steering) / self._wheelbase, TICK * (before + speed) / 2
        midway = state[ego.HEADING] + distance * curvature / 2

        after = np.zeros(ego.STATE_SIZE)
        after[ego.X] = state[ego.X] + distance * math.cos(midway)
        after[ego.Y] = state[ego.Y] + distance * math.sin(midway)
        after[ego.HEADING] = wrap_angles(state[ego.HEADING] + distance * curvature)
        after[ego.VX], after[ego.AX] = speed, (speed - before) / TICK
        after[ego.STEERING], after[ego.STEERING_RATE] = steering, steering_rate
        after[ego.YAW_RATE] = speed * curvature
        after[ego.YAW_ACCELERATION] = (after[ego.YAW_RATE] - state[ego.YAW_RATE]) / TICK
        return after
