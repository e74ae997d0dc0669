"""Two lines along the same lanes: the leaderboard's dense route, and a smooth one to drive."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from driving.geometry.polylines import arc_lengths, interpolate
from driving.geometry.poses import wrap_angles
from driving.scenarios.routes.lane_search import Stretch, poses_on
from driving.scene.centerline import SPACING
from driving.scene.lane_index import lane_index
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
_LEAST_GAP = 0.02  # m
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

    def gap(self, place: int) -> float:
        """Metres to the left, from the end of the stretch before this one to its start."""
        before, after = self.stretches[place - 1], self.stretches[place]
        x, y, _, heading = poses_on(self.lanes, before.lane, np.array([before.end]))[0]
        next_x, next_y = poses_on(self.lanes, after.lane, np.array([after.start]))[0, :2]
        return float((next_y - y) * np.cos(heading) - (next_x - x) * np.sin(heading))


def dense_route(trace: Trace) -> tuple[Array, Array]:
    """Points (n, 4) x, y, z, heading, and the RoadOption (n,) at each."""
    lengths = lane_index(trace.lanes).lengths
    end = max(trace.bounds[-1] - _ARRIVAL + _HOP, _HOP)
    parts: list[Array] = []
    options: list[int] = []
    reached = -_HOP
    for stretch, bound, option in zip(trace.stretches, trace.bounds, _options(trace).tolist()):
        lane_start = bound - stretch.start
        if stretch.change:
            reached = max(reached, min(reached + _JUMP, lane_start + lengths[stretch.lane], end))
            parts.append(poses_on(trace.lanes, stretch.lane, np.array([reached - lane_start])))
            options[-1:] = [CHANGE_LEFT if stretch.change > 0 else CHANGE_RIGHT] * 2
        at = np.arange(reached + _HOP, min(lane_start + stretch.end, end) + 1e-6, _HOP)
        if len(at):
            parts.append(poses_on(trace.lanes, stretch.lane, at - lane_start))
            options += [option] * len(at)
            reached = at[-1]
    points = np.concatenate(parts)
    points[:, 3] = wrap_angles(points[:, 3])
    return points, np.array(options)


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
    for places in _steps_sideways(trace):
        first, last = _window(trace, places, start, goal)
        share = np.clip((at - first) / (last - first), 0.0, 1.0)
        for place in places:
            sideways += trace.gap(place) * (share**2 * (3 - 2 * share) - (owners >= place))
    poses[:, 0] -= sideways * np.sin(poses[:, 3])
    poses[:, 1] += sideways * np.cos(poses[:, 3])
    if len(at) > len(_SMOOTHING):
        for axis in range(2):
            poses[2:-2, axis] = np.convolve(poses[:, axis], _SMOOTHING, "valid")
    start_arc, goal_arc = interpolate([start, goal], at, arc_lengths(poses)[:, None])[:, 0]
    limits = trace.lanes.speed_limit[trace.lane_ids[owners]]
    return np.column_stack([poses[:, :3], limits]), float(start_arc), float(goal_arc)


def _steps_sideways(trace: Trace) -> list[list[int]]:
    """The stretches that start beside the one before, by a lane change or a taper. Those in one place are grouped."""
    places = [place for place in range(1, len(trace.stretches)) if abs(trace.gap(place)) > _LEAST_GAP]
    return [list(group) for _, group in groupby(places, trace.bounds.__getitem__)]


def _window(trace: Trace, places: list[int], start: float, goal: float) -> tuple[float, float]:
    """Where a step sideways begins and ends. A lane change stays between `start` and `goal` if there is room."""
    bound, count = trace.bounds[places[0]], len(places)
    if not any(trace.stretches[place].change for place in places):
        return bound - _SHORTEST_CHANGE / 2, bound + _SHORTEST_CHANGE / 2
    middle, half = bound + count * _JUMP / 2, _CHANGE_LENGTH * (1 + count) / 4
    first = max(min(middle - half, goal - count * _SHORTEST_CHANGE), start)
    return first, max(min(middle + half, goal), first + count * _SHORTEST_CHANGE)
