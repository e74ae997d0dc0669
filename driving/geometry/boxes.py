"""Oriented boxes. In kernels a box is the tuple (x, y, cos, sin, half length, half width), about its centre."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from driving.compiled.jit import helper, inline
from driving.compiled.wide import Wide, sqrt
from driving.geometry.poses import shifted
from driving.support.arrays import Array

Box = tuple[Wide, Wide, Wide, Wide, Wide, Wide]

_AHEAD, _LEFT = np.array([[0.5, -0.5, -0.5, 0.5], [0.5, 0.5, -0.5, -0.5]])  # of the corners
_CONE = math.cos(math.radians(30))


@inline
def overlap(a: Box, b: Box) -> Any:
    """Whether two boxes share a point; touching counts."""
    dx, dy = b[0] - a[0], b[1] - a[1]
    along, across = abs(a[2] * b[2] + a[3] * b[3]), abs(a[2] * b[3] - a[3] * b[2])
    return (
        (abs(dx * a[2] + dy * a[3]) <= a[4] + b[4] * along + b[5] * across)
        & (abs(dy * a[2] - dx * a[3]) <= a[5] + b[4] * across + b[5] * along)
        & (abs(dx * b[2] + dy * b[3]) <= b[4] + a[4] * along + a[5] * across)
        & (abs(dy * b[2] - dx * b[3]) <= b[5] + a[4] * across + a[5] * along)
    )


@inline
def corner(box: Box, index: int) -> tuple[Wide, Wide]:
    """Corners 0 to 3: front left, rear left, rear right, front right."""
    ahead = box[4] if index == 0 or index == 3 else -box[4]
    left = box[5] if index < 2 else -box[5]
    return box[0] + ahead * box[2] - left * box[3], box[1] + ahead * box[3] + left * box[2]


@inline
def segment_box(x0: float, y0: float, x1: float, y1: float) -> Box:
    """A segment as a box without width."""
    length = sqrt((x1 - x0) * (x1 - x0) + (y1 - y0) * (y1 - y0))
    if length == 0.0:
        return x0, y0, 1.0, 0.0, 0.0, 0.0
    return 0.5 * (x0 + x1), 0.5 * (y0 + y1), (x1 - x0) / length, (y1 - y0) / length, 0.5 * length, 0.0


@inline
def front_edge(box: Box) -> Box:
    return box[0] + box[4] * box[2], box[1] + box[4] * box[3], box[2], box[3], 0.0, box[5]


@inline
def squared_distance_to_point(box: Box, x: float, y: float) -> float:
    dx, dy = x - box[0], y - box[1]
    ahead = max(abs(dx * box[2] + dy * box[3]) - box[4], 0.0)
    aside = max(abs(dy * box[2] - dx * box[3]) - box[5], 0.0)
    return ahead * ahead + aside * aside


@helper
def distance(a: Box, b: Box) -> float:
    if overlap(a, b):
        return 0.0
    nearest = math.inf
    for index in range(4):
        ax, ay = corner(a, index)
        bx, by = corner(b, index)
        nearest = min(nearest, min(squared_distance_to_point(b, ax, ay), squared_distance_to_point(a, bx, by)))
    return sqrt(nearest)


@inline
def bearing(box: Box, axle_offset: float, x: float, y: float) -> int:
    """Where a point lies from the rear axle: 1 within 30 degrees of ahead, -1 within 30 of behind, else 0."""
    dx, dy = x - box[0] + axle_offset * box[2], y - box[1] + axle_offset * box[3]
    ahead, limit = dx * box[2] + dy * box[3], _CONE * sqrt(dx * dx + dy * dy)
    return 1 if ahead > limit else -1 if ahead < -limit else 0


def corners(poses: Array, length: Any, width: Any) -> Array:
    """The corners (..., 4, 2) of boxes centred on poses (..., 3), in the order of `corner`."""
    ahead, left = np.asarray(length)[..., None] * _AHEAD, np.asarray(width)[..., None] * _LEFT
    return shifted(poses[..., None, :3], ahead, left)[..., :2].copy()
