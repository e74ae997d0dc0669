"""Angles and planar poses (x, y, heading)."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from driving.compiled.jit import inline
from driving.compiled.wide import Wide, floor, rint, where
from driving.support.arrays import Array

DT = 0.1  # s between steps, everywhere
LEVEL_GAP = 3.0  # m; things further apart in height do not touch

_TURN = 2 * math.pi
# pi/2 in two parts; the first has so few bits that its multiples are exact.
_QUARTER_HIGH = round(math.pi / 2 * 2**30) / 2**30
_QUARTER_LOW = (math.pi / 2 - _QUARTER_HIGH) + math.cos(math.pi / 2)
# Taylor coefficients, highest first: within an eighth of a turn they are good to the last bit or two.
_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(7, -1, -1))
_COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in range(8, 0, -1))


@inline
def wrap(angle: Wide) -> Wide:
    """An angle in [-pi, pi), for kernels."""
    return angle - _TURN * floor((angle + math.pi) * (1 / _TURN))


@inline
def cos_sin(angle: Wide) -> tuple[Wide, Wide]:
    """Without the C library, so it works on wide values and gives the same bits on every machine."""
    quarters = rint(angle * (2 / math.pi))
    rest = angle - quarters * _QUARTER_HIGH - quarters * _QUARTER_LOW
    square = rest * rest
    sine, cosine = square * _SINE[0] + _SINE[1], square * _COSINE[0] + _COSINE[1]
    for n in range(2, 8):
        sine, cosine = sine * square + _SINE[n], cosine * square + _COSINE[n]
    sine, cosine = sine * rest, cosine * square + 1.0
    halves = floor(quarters * 0.5)
    odd = quarters - 2.0 * halves > 0.5
    sign = 1.0 - 2.0 * (halves - 2.0 * floor(halves * 0.5))
    return sign * where(odd, -sine, cosine), sign * where(odd, cosine, sine)


@inline
def seen_from(origin: Any, x: float, y: float, heading: float) -> tuple[float, float, float]:
    """`to_local` of one pose, to the last bit, for kernels."""
    cos, sin, dx, dy = math.cos(origin[2]), math.sin(origin[2]), x - origin[0], y - origin[1]
    turn = heading - origin[2] + math.pi
    return cos * dx + sin * dy, cos * dy - sin * dx, (turn if 0.0 <= turn < _TURN else turn % _TURN) - math.pi


def wrap_angles(angles: Any) -> Array:
    """Angles in [-pi, pi), for numpy."""
    return np.asarray((angles + np.pi) % _TURN - np.pi)


def directions(headings: Any) -> Array:
    """Unit vectors (..., 2)."""
    return np.stack([np.cos(headings), np.sin(headings)], axis=-1)


def to_local(poses: Any, origin: Array) -> Array:
    """World points (..., 2) or poses (..., 3) in the frame of the pose `origin`."""
    local = np.array(poses, dtype=np.float64)
    cos, sin = math.cos(origin[2]), math.sin(origin[2])
    dx, dy = local[..., 0] - origin[0], local[..., 1] - origin[1]
    local[..., 0], local[..., 1] = cos * dx + sin * dy, cos * dy - sin * dx
    if local.shape[-1] > 2:
        local[..., 2] = wrap_angles(local[..., 2] - origin[2])
    return local


def to_world(poses: Any, origin: Array) -> Array:
    """The inverse of `to_local`."""
    world = np.array(poses, dtype=np.float64)
    cos, sin = math.cos(origin[2]), math.sin(origin[2])
    x, y = world[..., 0].copy(), world[..., 1].copy()
    world[..., 0], world[..., 1] = origin[0] + cos * x - sin * y, origin[1] + sin * x + cos * y
    if world.shape[-1] > 2:
        world[..., 2] = wrap_angles(world[..., 2] + origin[2])
    return world


def shifted(poses: Array, ahead: Any, left: Any = 0.0) -> Array:
    """Poses (..., 3) moved in their own frames, by metres."""
    cos, sin = np.cos(poses[..., 2]), np.sin(poses[..., 2])
    x, y = poses[..., 0] + ahead * cos - left * sin, poses[..., 1] + ahead * sin + left * cos
    moved = np.empty((*x.shape, 3), x.dtype)
    moved[..., 0], moved[..., 1], moved[..., 2] = x, y, poses[..., 2]
    return moved
