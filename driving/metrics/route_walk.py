"""How far along its route a rollout got, and what ended it."""

from __future__ import annotations

import math
import weakref
from typing import NamedTuple

import numpy as np

from driving.compiled.jit import kernel
from driving.geometry.poses import DT, directions
from driving.metrics.contacts import STANDING
from driving.metrics.rollout_geometry import RolloutGeometry
from driving.metrics.route_following import follow_route
from driving.metrics.rules import FELL_BEHIND, TICK_LIMIT, Rules
from driving.scene.rollout import Rollout
from driving.scene.route import Route
from driving.scene.scene import Scene
from driving.support.arrays import Array, for_kernel

SHORTEST_ROUTE = 5.0  # m
# Points a step: the leaderboard looks two ahead for completion and five for deviation, on each of its two ticks.
_LOOK_AHEAD, _LOOK_AROUND = 4, 10
_NEAR_END, _STRAYING, _LOST = 10.0, 15.0, 30.0  # m
_ENDINGS, _ARRIVED = (None, "route_dev", "vehicle_blocked", "route_timeout", TICK_LIMIT), 5
_ALLOWANCE = 300.0  # s that a route may take at the least
_DEFAULT_LIMIT = 30 / 3.6  # m/s, CARLA's where no sign has been passed


class RoutePoints(NamedTuple):
    poses: Array  # (n, 3) about a metre apart
    metres: Array  # (n,) from the first


class Walk(NamedTuple):
    """Over the steps until the route ended."""

    metres: Array  # to the last point passed
    progress: Array  # of the rear axle along the centerline, as a script's spans count it
    length: float
    completion: float  # %
    ending: str | None  # what cut the route short


_points: weakref.WeakKeyDictionary[Scene, RoutePoints | None] = weakref.WeakKeyDictionary()


def route_points(scene: Scene) -> RoutePoints | None:
    """The leaderboard's dense route, or the centerline from the ego to the goal or the human's end. None under 5 m."""
    if scene not in _points:
        _points[scene] = _route_points(scene)
    return _points[scene]


def _route_points(scene: Scene) -> RoutePoints | None:
    route = scene.route
    if scene.carla is not None:
        points = scene.carla.points
        gaps = np.linalg.norm(np.diff(points[:, :3], axis=0, prepend=points[:1, :3]), axis=1)
        # Where two lanes join, the point comes twice. It would use up the look-ahead.
        kept = (gaps > 1e-3) | (np.arange(len(points)) == 0)
        found = RoutePoints(points[kept][:, [0, 1, 3]], np.cumsum(gaps)[kept])
        return found if gaps.sum() >= SHORTEST_ROUTE else None
    centres = scene.vehicle.centres(scene.human[[0, -1]])
    if route.goal is not None:
        start, end = follow_route(route, centres[:1])[0], route.goal
    else:
        start, end = route.progress(centres if scene.has_human else np.array([centres[0], route.centerline[-1]]))
    if end - start < SHORTEST_ROUTE:
        return None
    arcs = np.arange(start, end - 1e-3)  # the last is short of the end, so that the human has passed it
    return RoutePoints(route.poses_at(arcs), arcs - start)


@kernel
def _walk(
    ego: Array,
    speeds: Array,
    route: Array,
    metres: Array,
    deadlines: Array,
    nearly_there: int,
    blocked_steps: int,
    last_step: int,
    passed: Array,
) -> tuple[int, int, int, float]:
    """`ego` (K + 1, 3) and `route` (n, 3) are world poses. Fills `passed` (K + 1,) with the last point passed.

    Gives the steps judged, the index of their ending, the steps stood, and the last distance from the route.
    """
    index = nearest = standing = 0
    strayed = gap = 0.0
    for k in range(len(ego)):
        x, y = ego[k, 0], ego[k, 1]
        for i in range(index + 1, min(index + _LOOK_AHEAD + 1, len(route))):
            if (x - route[i, 0]) * math.cos(route[i, 2]) + (y - route[i, 1]) * math.sin(route[i, 2]) > 0:
                index = i
        passed[k] = index
        if index >= nearly_there and math.hypot(x - route[-1, 0], y - route[-1, 1]) < _NEAR_END:
            return k + 1, _ARRIVED, standing, gap
        before, gap = nearest, math.inf
        for i in range(before, min(before + _LOOK_AROUND + 1, len(route))):
            its_gap = math.hypot(x - route[i, 0], y - route[i, 1])
            if its_gap < gap:
                nearest, gap = i, its_gap
        strayed += (metres[nearest] - metres[before]) * (gap >= _STRAYING)
        standing = 0 if speeds[k] >= STANDING else standing + 1
        lost, late = gap >= _LOST or strayed > 0.3 * metres[-1], k > deadlines[index]
        ending = 1 if lost else 2 if standing > blocked_steps else 3 if late else 4 if k == last_step else 0
        if ending:
            return k + 1, ending, standing, gap
    return len(ego), 0, standing, gap


def walk(geometry: RolloutGeometry, points: RoutePoints, rules: Rules) -> Walk:
    scene, rollout, metres = geometry.scene, geometry.rollout, points.metres
    progress, length = geometry.progress, float(metres[-1])

    def completion_at(index: int) -> float:
        return round(100 * float(metres[index]) / length, 2)

    nearly_there = next(i for i in range(np.searchsorted(metres, 0.99 * length), len(metres)) if completion_at(i) > 99)
    ego, route = (geometry.centres, geometry.speeds), (for_kernel(points.poses), for_kernel(metres))
    deadlines, indices = _deadlines(scene.route, points, rules, len(progress)), np.empty(len(progress), np.int64)
    limits = rules.blocked_steps, -1 if rules.last_step is None else rules.last_step
    steps, code, standing, gap = _walk(*ego, *route, deadlines, nearly_there, *limits, indices)
    passed = metres[indices[:steps]]
    if code == _ARRIVED:
        return Walk(passed, progress[:steps], length, 100.0, None)
    completion, ending = completion_at(indices[steps - 1]), _ENDINGS[code]
    if ending is None and scene.route.goal is not None:
        ending = _why_it_stopped(scene, rollout, rules, length - passed[-1], standing)
        completion = completion if ending else 100.0
    elif ending is None and completion < 100 and rules.shortfall is not None:
        share, least = rules.shortfall
        if length - passed[-1] <= max(share * length, least) and gap < _NEAR_END:
            completion = 100.0
        else:
            ending = FELL_BEHIND
    return Walk(passed, progress[:steps], length, completion, ending)


def _deadlines(route: Route, points: RoutePoints, rules: Rules, steps: int) -> Array:
    """(n,) the last step allowed, once each point has been passed."""
    if rules.name == "lb1":
        return np.full(len(points.metres), round(int(0.8 * points.metres[-1] + 5) / DT), float)
    if steps * DT < _ALLOWANCE:
        return np.full(len(points.metres), math.inf)
    limits = np.nan_to_num(route.speed_limit[route.index_at(follow_route(route, points.poses))], nan=_DEFAULT_LIMIT)
    return np.asarray(_ALLOWANCE + np.cumsum(np.diff(points.metres, prepend=0.0) / (0.1 * limits))) / DT


def _why_it_stopped(scene: Scene, rollout: Rollout, rules: Rules, metres_left: float, standing: int) -> str | None:
    """The simulator measures on the centerline, so it can stop a step before the points would. None: it arrived."""
    goal, centre = scene.route.poses_at(np.array([scene.route.goal]))[0], scene.vehicle.centres(rollout.ego[-1])
    beyond = (centre[:2] - goal[:2]) @ directions(goal[2]) > -0.05
    if beyond and metres_left < _NEAR_END and math.dist(centre[:2], goal[:2]) < _NEAR_END:
        return None
    if standing >= min(rules.blocked_steps, scene.script.patience if scene.script else math.inf) - 1 > 0:
        return "vehicle_blocked"
    if rollout.step < scene.steps:
        return "route_dev"
    return "route_timeout" if rules.last_step is None else TICK_LIMIT
