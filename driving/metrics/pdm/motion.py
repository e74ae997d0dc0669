"""Drive eight plans for 4 s through NAVSIM's tracker and vehicle model."""

from __future__ import annotations

import math

import numpy as np

from driving.compiled.jit import helper, inline, kernel
from driving.compiled.wide import WIDTH, element, scratch_table, splat
from driving.geometry import vehicle
from driving.geometry.boxes import Box
from driving.geometry.poses import DT, cos_sin, wrap
from driving.geometry.tracker import PLAN_ROWS, densify, fit_profiles, speed_fit, track
from driving.geometry.vehicle import actuate, move, tangent
from driving.metrics.pdm.frame import STATES, STEPS, Frame
from driving.support.arrays import Array

# Rows of a motion table, whose columns are steps. The first five are the rear axle's pose in the starting ego frame.
X, Y, HEADING, COS, SIN, SPEED, ACCELERATION, YAW_RATE, YAW_ACCELERATION = range(9)
# The box in the world frame.
BOX_X, BOX_Y, BOX_COS, BOX_SIN = range(9, 13)
MOTION_ROWS = 13

_SPEED_FIT = speed_fit(STEPS, navsim=True)


@helper
def drive(frame: Frame, start: Array, plans: Array, first: int, times: Array, motion: Array) -> None:
    """Fill `motion` for rows first..first + 7 of `plans` (G, 3 T), from the state `start` (11,)."""
    x = y = heading = splat(0.0)
    dense = scratch_table(x, PLAN_ROWS, STATES)
    densify(plans, first, times, STEPS, dense)
    fit_profiles(dense, _SPEED_FIT)
    wheelbase = splat(frame.wheelbase)
    speed, acceleration = splat(start[vehicle.VX]), splat(start[vehicle.AX])
    steering, yaw_rate = splat(start[vehicle.STEERING]), splat(start[vehicle.YAW_RATE])
    yaw_acceleration = splat(start[vehicle.YAW_ACCELERATION])
    turning = speed * tangent(steering) / wheelbase
    for k in range(STATES):
        cos, sin = cos_sin(heading)
        motion[X, k], motion[Y, k], motion[HEADING, k], motion[COS, k], motion[SIN, k] = x, y, heading, cos, sin
        motion[SPEED, k], motion[ACCELERATION, k] = abs(speed), acceleration
        motion[YAW_RATE, k], motion[YAW_ACCELERATION, k] = yaw_rate, yaw_acceleration
        ahead, left = x + frame.centre_offset * cos, y + frame.centre_offset * sin
        motion[BOX_X, k] = start[vehicle.X] + (ahead * frame.cos - left * frame.sin)
        motion[BOX_Y, k] = start[vehicle.Y] + (ahead * frame.sin + left * frame.cos)
        motion[BOX_COS, k], motion[BOX_SIN, k] = cos * frame.cos - sin * frame.sin, sin * frame.cos + cos * frame.sin
        if k == STEPS:
            break
        push, turn = track(dense, STEPS, k, (x, y, heading), speed, steering, wheelbase)
        x, y, heading = move(x, y, heading, cos, sin, speed, turning)
        speed, acceleration, steering = actuate(speed, acceleration, steering, push, turn)
        turning = speed * tangent(steering) / wheelbase
        yaw_rate, yaw_acceleration = turning, (turning - yaw_rate) * (1 / DT)
    motion[SPEED, 0] = splat(math.hypot(start[vehicle.VX], start[vehicle.VY]))


@inline
def ego_boxes(frame: Frame, motion: Array, k: int) -> Box:
    return (
        motion[BOX_X, k],
        motion[BOX_Y, k],
        motion[BOX_COS, k],
        motion[BOX_SIN, k],
        frame.half_length,
        frame.half_width,
    )


@inline
def ego_box(frame: Frame, motion: Array, k: int, plan: int) -> Box:
    """The box of one of the eight plans."""
    x, y, cos, sin, half_length, half_width = ego_boxes(frame, motion, k)
    return element(x, plan), element(y, plan), element(cos, plan), element(sin, plan), half_length, half_width


@kernel
def _box_poses(frame: Frame, plans: Array, times: Array, out: Array) -> None:
    motion = scratch_table(splat(0.0), MOTION_ROWS, STATES)
    drive(frame, frame.ego, plans, 0, times, motion)
    for k in range(STATES):
        out[k, 0], out[k, 1] = element(motion[BOX_X, k], 0), element(motion[BOX_Y, k], 0)
        out[k, 2] = frame.ego[vehicle.HEADING] + element(motion[HEADING, k], 0)


def box_poses(frame: Frame, poses: Array, times: Array) -> Array:
    """(STATES, 3) where one plan takes the ego's box, in the world frame."""
    out = np.empty((STATES, 3))
    _box_poses(frame, np.array(poses, float).reshape(1, -1), np.array(times, float), out)
    return out


@kernel
def _driven_states(frame: Frame, plans: Array, times: Array, out: Array) -> None:
    motion, start = scratch_table(splat(0.0), MOTION_ROWS, STATES), frame.ego
    for first in range(0, len(plans), WIDTH):
        drive(frame, start, plans, first, times, motion)
        for n in range(min(WIDTH, len(plans) - first)):
            for k in range(STATES):
                state, x, y = out[first + n, k], element(motion[X, k], n), element(motion[Y, k], n)
                state[vehicle.X] = start[vehicle.X] + x * frame.cos - y * frame.sin
                state[vehicle.Y] = start[vehicle.Y] + x * frame.sin + y * frame.cos
                state[vehicle.HEADING] = wrap(start[vehicle.HEADING] + element(motion[HEADING, k], n))
                state[vehicle.VX], state[vehicle.AX] = element(motion[SPEED, k], n), element(motion[ACCELERATION, k], n)
                state[vehicle.YAW_RATE] = element(motion[YAW_RATE, k], n)
                state[vehicle.YAW_ACCELERATION] = element(motion[YAW_ACCELERATION, k], n)


def driven_states(frame: Frame, plans: Array, times: Array) -> Array:
    """(G, STATES, 11) the ego's states as the scorer drives plans (G, T, 3), in the world frame, without steering."""
    out = np.zeros((len(plans), STATES, vehicle.STATE_SIZE))
    _driven_states(frame, np.array(plans, float).reshape(len(plans), -1), np.array(times, float), out)
    return out
