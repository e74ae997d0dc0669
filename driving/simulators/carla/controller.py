"""From a planner's acceleration and steering to CARLA's pedals."""

from __future__ import annotations

import math

from driving.geometry import vehicle as ego
from driving.geometry.poses import DT
from driving.simulators.pedals import ACCELERATION_LAG, FULL_BRAKE, FULL_STEER, FULL_THROTTLE, Pedals, clip, resistance
from driving.support.arrays import Array

STANDING = 0.1  # m/s
_MAX_ACCELERATION = 10.0  # m/s², as for a Control
_BIAS_GAIN, _MAX_ERROR, _MAX_BIAS = 0.2, 2.0, 3.0  # a step; m/s²; m/s²
_MEMORY = 0.98  # a tick, of the steering's fit
_PRIOR = 0.01  # the weight of the pedal model in that fit
_FIT_SPEED = 0.5  # m/s below which the yaw rate says little about the wheels


class Controller:
    """Inverts the pedal model, and learns on the way how CARLA's car differs from it."""

    def __init__(self, wheelbase: float, state: Array) -> None:
        self._wheelbase = wheelbase
        self._acceleration, self._bias = float(state[ego.AX]), 0.0
        self._in_control = False  # the last pedals were neither at a limit nor holding the car
        self._steer_by_angle = self._steer_squared = 0.0

    @property
    def full_steer(self) -> float:
        """The front wheels' angle (rad) that a steer of 1 gives."""
        fitted = (self._steer_by_angle + _PRIOR * FULL_STEER) / (self._steer_squared + _PRIOR)
        return clip(fitted, 0.5 * FULL_STEER, 1.3 * FULL_STEER)

    def learn_steering(self, steer: float, speed: float, yaw_rate: float) -> None:
        if speed > _FIT_SPEED:
            angle = math.atan(self._wheelbase * yaw_rate / speed)
            self._steer_by_angle = _MEMORY * self._steer_by_angle - steer * angle
            self._steer_squared = _MEMORY * self._steer_squared + steer**2

    def pedals(self, state: Array, acceleration: float, steering_rate: float, reverse: bool) -> Pedals:
        """For one step. The commands pass the same lags as in the vector simulator."""
        sign = -1.0 if reverse else 1.0
        if self._in_control:
            error = clip(sign * (self._acceleration - state[ego.AX]), -_MAX_ERROR, _MAX_ERROR)
            self._bias = clip(self._bias + _BIAS_GAIN * error, -_MAX_BIAS, _MAX_BIAS)
        wanted = clip(acceleration, -_MAX_ACCELERATION, _MAX_ACCELERATION)
        self._acceleration += DT / (DT + ACCELERATION_LAG) * (wanted - self._acceleration)
        steering = state[ego.STEERING] + DT * ego.STEERING_GAIN * steering_rate
        steer, speed = clip(-steering / self.full_steer, -1.0, 1.0), sign * state[ego.VX]
        if speed < -STANDING or (speed < STANDING and sign * wanted <= 0):
            self._acceleration, self._in_control = 0.0, False
            return Pedals(steer=steer, brake=1.0, reverse=reverse)
        effort = sign * self._acceleration + resistance(speed) + self._bias
        self._in_control = -FULL_BRAKE < effort < FULL_THROTTLE
        throttle, brake = clip(effort / FULL_THROTTLE, 0.0, 1.0), clip(-effort / FULL_BRAKE, 0.0, 1.0)
        return Pedals(throttle, steer, brake, reverse=reverse)
