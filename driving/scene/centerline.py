"""A route along a sequence of lanes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from driving.geometry.polylines import arc_lengths, bezier, interpolate, line_poses, resample_every
from driving.geometry.poses import wrap_angles
from driving.geometry.savgol import smooth
from driving.scene.lane_index import lane_index
from driving.scene.road_map import Lanes
from driving.scene.route import Route, require_route_length
from driving.support.arrays import Array

SPACING = 0.5  # m between centerline points
_HALF_CHANGE = 12.0  # m; a lane change starts this far before its middle


def route_along(lanes: Lanes, sequence: Sequence[int], start_arc: float = 0.0, also: Sequence[int] = ()) -> Route:
    """Each lane is a successor or a neighbour of the one before. The ego is `start_arc` metres along the first.

    These lanes, those in `also`, and all that run beside them are on the route.
    """
    index = lane_index(lanes)
    require_route_length(index.lengths[list(sequence)].sum())
    stretches: list[list[Array]] = [[]]  # unbroken runs of (x, y, z, speed limit)
    entry = 0.0
    for position, (lane, following) in enumerate(zip(sequence, [*sequence[1:], None])):
        line, length = lanes.centre[lane], index.lengths[lane]
        changes = following is not None and following not in lanes.successors[lane]
        leave = length
        if changes:
            leave = min(max(length / 2, entry, start_arc + _HALF_CHANGE if position == 0 else 0.0), length)
        arcs = np.linspace(entry, leave, int((leave - entry) / SPACING) + 2)
        points = interpolate(arcs, arc_lengths(line), line)
        stretches[-1].append(np.column_stack([points, np.full(len(points), lanes.speed_limit[lane])]))
        entry = 0.0
        if changes:
            entry = float(index.onto(points[-1:], np.array([following])).arc[0])
            stretches.append([])
    points = np.concatenate(stretches[0])
    for stretch in stretches[1:]:
        points = _change_lanes(points, np.concatenate(stretch))
    on_route = np.flatnonzero(np.isin(lanes.blocks, lanes.blocks[[*sequence, *also]]))
    return route_through(points, on_route)


def route_through(points: Array, on_route: Array, follows_lanes: bool = True) -> Route:
    """From rows of (x, y, z, speed limit)."""
    arcs = arc_lengths(points)
    require_route_length(arcs[-1])
    line = resample_every(points[:, :3], SPACING)
    poses = line_poses(line)
    poses[:, 2] = wrap_angles(smooth(np.unwrap(poses[:, 2]), 5, 1))
    source = np.minimum(np.searchsorted(arcs, np.linspace(0.0, arcs[-1], len(line))), len(points) - 1)
    return Route(poses, on_route, points[source, 3], line[:, 2], follows_lanes)


def _change_lanes(before: Array, after: Array) -> Array:
    """Join two lines that end and start side by side."""
    arcs = arc_lengths(before)
    before = before[: max(int(np.searchsorted(arcs, arcs[-1] - _HALF_CHANGE)), 2)]
    after = after[min(int(np.searchsorted(arc_lengths(after), _HALF_CHANGE)), len(after) - 2) :]
    bridge = bezier(line_poses(before)[-1], line_poses(after)[0], 50)[1:-1]
    heights = np.linspace(before[-1, 2], after[0, 2], len(bridge))
    return np.concatenate([before, np.column_stack([bridge, heights, np.full(len(bridge), after[0, 3])]), after])
