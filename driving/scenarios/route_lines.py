"""Two lines along the same lanes: the leaderboard's dense route, and a smooth one to drive."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from driving.geometry.polylines import arc_lengths, interpolate
from driving.geometry.poses import wrap_angles
from driving.scenarios.lane_search import Stretch, poses_on
from driving.scene.centerline import SPACING
from driving.scene.road_map import Lanes
from driving.support.arrays import Array

LEFT, RIGHT, STRAIGHT, LANE_FOLLOW, CHANGE_LEFT, CHANGE_RIGHT = range(1, 7)  # CARLA's RoadOption

# As CARLA's planner has them.
_HOP = 1.0  # m between dense points
_ARRIVAL = 2.0  # m; the dense route stops once it is this near the last keypoint
_JUMP = 5.0  # m forwards, in the single step that changes lanes
_LEAST_TURN = np.radians(35.0)

_CHANGE_LENGTH = 24.0  # m of a smooth lane change
_SHORTEST_CHANGE = 12.0
_SMOOTHING = np.array([1, 4, 6, 4, 1]) / 16  # takes the corners off sampled curves


class Trace:
    """Stretches laid end to end. Its distances count what is driven along lanes, and no step sideways."""

    def __init__(self, lanes: Lanes, stretches: Sequence[Stretch]) -> None:
        self.lanes, self.stretches = lanes, stretches
        self.bounds = np.cumsum([0.0, *(stretch.end - stretch.start for stretch in stretches)])
        self.lane_ids = np.array([stretch.lane for stretch in stretches])

    def owners(self, at: Array) -> Array:
        """The stretch at each distance; at a boundary, the earlier one."""
        return np.clip(np.searchsorted(self.bounds, at) - 1, 0, len(self.stretches) - 1)

    def poses(self, at: Array) -> Array:
        """(n, 4) x, y, z and heading at rising distances."""
        cuts = np.searchsorted(self.owners(at), np.arange(len(self.stretches) + 1))
        parts = [
            poses_on(self.lanes, stretch.lane, at[first:last] - bound + stretch.start)
            for stretch, bound, first, last in zip(self.stretches, self.bounds, cuts, cuts[1:])
            if last > first
        ]
        return np.concatenate(parts)


def dense_route(trace: Trace) -> tuple[Array, Array]:
    """Points (n, 4) x, y, z, heading, and the RoadOption (n,) at each."""
    length = trace.bounds[-1]
    at = np.arange(max(int((length - _ARRIVAL) / _HOP) + 2, 2)) * _HOP
    options = _options(trace)[trace.owners(at)]
    kept = np.ones(len(at), bool)
    landed = 0
    for stretch, bound in zip(trace.stretches, trace.bounds):
        if stretch.change:
            leaves = min(max(int(bound / _HOP), landed), len(at) - 2)
            landed = min(leaves + round(_JUMP / _HOP), len(at) - 1)
            kept[leaves + 1 : landed] = False
            options[[leaves, landed]] = CHANGE_LEFT if stretch.change > 0 else CHANGE_RIGHT
    points = trace.poses(at[kept])
    points[:, 3] = wrap_angles(points[:, 3])
    return points, options[kept]


def _options(trace: Trace) -> Array:
    """For each stretch. A turn is the angle between the way into a junction and the chord across it."""
    lanes, ids = trace.lanes, trace.lane_ids
    options = np.full(len(ids), LANE_FOLLOW)
    for inside, group in groupby(range(len(ids)), lambda place: lanes.in_junction[ids[place]]):
        run = list(group)
        if inside and run[0] > 0:
            entry = poses_on(lanes, ids[run[0] - 1], np.array([np.inf]))[0]
            chord = lanes.centre[ids[run[-1]]][-1] - entry[:3]
            turn = wrap_angles(np.arctan2(chord[1], chord[0]) - entry[3])
            options[run] = STRAIGHT if abs(turn) < _LEAST_TURN else LEFT if turn > 0 else RIGHT
    return options


def smooth_line(trace: Trace, start: float, goal: float) -> tuple[Array, float, float]:
    """Rows of (x, y, z, speed limit), and the arc lengths along them of the trace's distances `start` and `goal`."""
    at = np.linspace(0.0, trace.bounds[-1], int(trace.bounds[-1] / SPACING) + 2)
    poses, owners = trace.poses(at), trace.owners(at)
    sideways = np.zeros(len(at))
    for place in range(1, len(trace.stretches)):
        gap = _gap(trace.lanes, trace.stretches[place - 1], trace.stretches[place])
        if abs(gap) > 0.02:  # a lane change, or a lane that tapers into another
            first, last = _window(trace.bounds[place] + _JUMP / 2, start, goal)
            share = np.clip((at - first) / (last - first), 0.0, 1.0)
            sideways += gap * (share**2 * (3 - 2 * share) - (owners >= place))
    poses[:, 0] -= sideways * np.sin(poses[:, 3])
    poses[:, 1] += sideways * np.cos(poses[:, 3])
    if len(at) > len(_SMOOTHING):
        for axis in range(2):
            poses[2:-2, axis] = np.convolve(poses[:, axis], _SMOOTHING, "valid")
    start_arc, goal_arc = interpolate([start, goal], at, arc_lengths(poses)[:, None])[:, 0]
    limits = trace.lanes.speed_limit[trace.lane_ids[owners]]
    return np.column_stack([poses[:, :3], limits]), float(start_arc), float(goal_arc)


def _gap(lanes: Lanes, before: Stretch, after: Stretch) -> float:
    """Metres to the left, from the end of one stretch to the start of the next."""
    x, y, _, heading = poses_on(lanes, before.lane, np.array([before.end]))[0]
    next_x, next_y = poses_on(lanes, after.lane, np.array([after.start]))[0, :2]
    return float((next_y - y) * np.cos(heading) - (next_x - x) * np.sin(heading))


def _window(middle: float, start: float, goal: float) -> tuple[float, float]:
    """Where a step sideways begins and ends. One on the route itself stays between its first and last keypoint."""
    first, last = middle - _CHANGE_LENGTH / 2, middle + _CHANGE_LENGTH / 2
    if not start <= middle <= goal + _JUMP / 2:
        return first, last
    first = max(min(first, goal - _SHORTEST_CHANGE), start)
    return first, max(min(last, goal), first + _SHORTEST_CHANGE)
