"""Putting logged vehicles on the centre lines of their lanes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely

from driving.geometry.boxes import corners
from driving.support.arrays import Array

_FALLBACK_SPEED = 10.0  # m/s
_HEADING_SPAN = 0.5  # m of a lane that give its heading


class Snapped(NamedTuple):
    agent: int
    lane: int
    arc: float  # m along the lane
    speed: float  # m/s
    target_speed: float
    x: float
    y: float
    heading: float


def boxes_of(poses: Array, size: Array) -> Any:
    """shapely's, from centre poses (..., 3+) and lengths and widths (..., 2+)."""
    return shapely.polygons(corners(poses, size[..., 0], size[..., 1]))


def snap(
    lanes_of: Mapping[int, Sequence[int]],
    lines: Array,
    limits: Array,
    states: Array,
    size: Array,
    obstacles: Sequence[Any],
    reach: float = math.inf,
) -> tuple[list[Snapped], list[int]]:
    """The vehicles that find room on a lane, and those that are further than `reach` metres from its centre line.

    `lanes_of` has the one or more lanes that hold each vehicle, in the order in which vehicles take their places.
    `lines` (L,) are shapely's, `states` (A, 5) and `size` (A, 2+) the agents', and `obstacles` boxes that are taken.
    """
    pairs = np.array([(agent, lane) for agent, lanes in lanes_of.items() for lane in lanes], np.int64).reshape(-1, 2)
    agents, lanes = pairs.T
    arcs, poses = _nearest_poses(lines[lanes], states[agents, :2])
    misfit, boxes = np.abs(poses[:, 2] - states[agents, 2]), boxes_of(poses, size[agents])  # the devkit does not wrap
    snapped, far, taken, target = [], [], list(obstacles), _FALLBACK_SPEED
    for agent in lanes_of:
        pair = min(np.flatnonzero(agents == agent).tolist(), key=misfit.item)
        lane = int(lanes[pair])
        if math.dist(poses[pair, :2], states[agent, :2]) > reach:
            far.append(agent)
        elif not shapely.intersects(boxes[pair], taken).any():
            taken.append(boxes[pair])
            target = target if math.isnan(limits[lane]) else limits[lane]  # without one, the last vehicle's
            snapped.append(Snapped(agent, lane, arcs[pair], math.hypot(*states[agent, 3:5]), target, *poses[pair]))
    return snapped, far


def points_at(lines: Array, arcs: Array) -> Array:
    """(n, 2) on each of shapely's lines (n,)."""
    return shapely.get_coordinates(shapely.line_interpolate_point(lines, arcs))


def _nearest_poses(lines: Array, points: Array) -> tuple[Array, Array]:
    """How far along its line each point (n, 2) is, and the poses (n, 3) there."""
    arcs = shapely.line_locate_point(lines, shapely.points(points))
    here, ahead, behind = (points_at(lines, arcs + shift) for shift in (0.0, _HEADING_SPAN, -_HEADING_SPAN))
    step = np.where((here == ahead).all(1, keepdims=True), here - behind, ahead - here)
    return arcs, np.column_stack([here, np.arctan2(step[:, 1], step[:, 0])])
