"""The ego's dimensions, its state, and nuPlan's kinematic bicycle model."""

from __future__ import annotations

import math
from dataclasses import astuple, dataclass

import numpy as np

from driving.compiled.jit import inline
from driving.compiled.wide import Wide
from driving.geometry.poses import DT, cos_sin, shifted, wrap, wrap_angles
from driving.geometry.savgol import smooth
from driving.support.arrays import Array
from driving.support.errors import InputError

# Columns of an ego state: the rear axle's world pose, then its motion in the body frame.
X, Y, HEADING, VX, VY, AX, AY, STEERING, STEERING_RATE, YAW_RATE, YAW_ACCELERATION = range(11)
STATE_SIZE = 11

MAX_STEERING, MAX_CONTROL = math.pi / 3, 10.0  # rad and m/s²
_ACCELERATION_GAIN = DT / (DT + 0.2)
STEERING_GAIN = DT / (DT + 0.05)


@dataclass(frozen=True)
class Vehicle:
    """Metres. The default is nuPlan's Chrysler Pacifica."""

    width: float = 2.297
    front: float = 4.049  # rear axle to nose
    rear: float = 1.127  # rear axle to tail
    wheelbase: float = 3.089
    height: float = 1.777

    def __post_init__(self) -> None:
        if not all(0 < value < 100 for value in astuple(self)):
            raise InputError(f"every dimension must be between 0 and 100 m: {self}")
        for name, value in vars(self).items():
            object.__setattr__(self, name, float(value))

    @property
    def length(self) -> float:
        return self.front + self.rear

    @property
    def centre_offset(self) -> float:
        """From the rear axle to the centre of the box."""
        return (self.front - self.rear) / 2

    def centres(self, states: Array) -> Array:
        """The box's poses (..., 3), from the rear axle's poses or states."""
        return shifted(states, self.centre_offset)


@inline
def tangent(angle: Wide) -> Wide:
    cos, sin = cos_sin(angle)
    return sin / cos


@inline
def move(x: Wide, y: Wide, heading: Wide, cos: Wide, sin: Wide, speed: Wide, yaw_rate: Wide) -> tuple[Wide, Wide, Wide]:
    """The pose one step on. The heading is left unwrapped."""
    return x + DT * speed * cos, y + DT * speed * sin, heading + wrap(DT * yaw_rate)


@inline
def actuate(speed: Wide, acceleration: Wide, steering: Wide, push: Wide, turn: Wide) -> tuple[Wide, Wide, Wide]:
    """Speed, acceleration and steering angle after the commands `push` (m/s²) and `turn` (rad/s) pass their lags."""
    acceleration = acceleration + _ACCELERATION_GAIN * (push - acceleration)
    steering = min(max(steering + DT * STEERING_GAIN * turn, -MAX_STEERING), MAX_STEERING)
    return speed + DT * acceleration, acceleration, steering


def states_from_poses(poses: Array, vehicle: Vehicle) -> Array:
    """States (T, 11) from the rear axle's poses (T, 3), by smoothed differences."""
    states = np.zeros((len(poses), STATE_SIZE))
    heading = np.unwrap(poses[:, HEADING])
    velocity = smooth(poses[:, :2] - poses[0, :2], 7, 2, 1)
    states[:, :2], states[:, HEADING] = poses[:, :2], wrap_angles(heading)
    states[:, VX] = velocity[:, 0] * np.cos(heading) + velocity[:, 1] * np.sin(heading)
    states[:, AX] = smooth(states[:, VX], 11, 2, 1)
    states[:, YAW_RATE] = smooth(heading, 11, 2, 1)
    # Near rest the ratio of yaw rate to speed is noise, so it fades to zero there.
    curvature = states[:, YAW_RATE] * states[:, VX] / np.maximum(states[:, VX] ** 2, 1.0)
    states[:, STEERING] = np.clip(np.arctan(vehicle.wheelbase * curvature), -MAX_STEERING, MAX_STEERING)
    states[:, AY] = states[:, VX] * states[:, YAW_RATE]
    return states
