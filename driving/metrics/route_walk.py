"""How far along its route a rollout got, and what ended it. Progress is local, so a route may cross itself."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from driving.compiled.jit import kernel
from driving.geometry.path import DX, DY, INVERSE_SQUARE, PathIndex, follow
from driving.geometry.poses import DT, directions
from driving.metrics.contacts import STANDING, ego_speeds
from driving.metrics.rules import FELL_BEHIND, TICK_LIMIT, Rules
from driving.scene.rollout import Rollout
from driving.scene.route import Route
from driving.scene.scene import Scene
from driving.support.arrays import Array, for_kernel

SHORTEST_ROUTE = 5.0  # m
# Points a step: the leaderboard looks two ahead for completion and five for deviation, on each of its two ticks.
_LOOK_AHEAD, _LOOK_AROUND = 4, 10
_NEAR_END, _STRAYING, _LOST = 10.0, 15.0, 30.0  # m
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


def route_points(scene: Scene) -> RoutePoints | None:
    """The leaderboard's dense route, or the centerline from the ego to the goal or the human's end. None under 5 m."""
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


def follow_route(route: Route, points: Array) -> Array:
    """Metres along the centerline of consecutive points (n, 2+), from where it first comes by the first of them."""
    rows = route.path_index.segments[:-1]
    offsets, steps = points[0, :2] - rows[:, :2], rows[:, DX : DY + 1]
    shares = np.clip((offsets * steps).sum(1) * rows[:, INVERSE_SQUARE], 0.0, 1.0)
    gaps = np.hypot(*(offsets - shares[:, None] * steps).T)
    arcs = np.empty(len(points))
    _follow_all(route.path_index, int(np.argmax(gaps <= gaps.min() + 1.0)), for_kernel(points[:, :2]), arcs)
    return arcs


@kernel
def _follow_all(path: PathIndex, first: int, points: Array, out: Array) -> None:
    index = first
    for k in range(len(points)):
        index, out[k] = follow(path, index, points[k, 0], points[k, 1])


def walk(scene: Scene, rollout: Rollout, points: RoutePoints, rules: Rules) -> Walk:
    progress, length = follow_route(scene.route, rollout.ego), float(points.metres[-1])
    centres = scene.vehicle.centres(rollout.ego)[:, :2].tolist()
    moving = (ego_speeds(rollout) >= STANDING).tolist()
    places, forward = points.poses[:, :2].tolist(), directions(points.poses[:, 2]).tolist()
    metres, deadlines = points.metres.tolist(), _deadlines(scene.route, points, rules).tolist()
    passed: list[float] = []
    index = nearest = standing = 0
    strayed, completion, gap, ending = 0.0, 0.0, 0.0, None
    for k, (x, y) in enumerate(centres):
        for i in range(index + 1, min(index + _LOOK_AHEAD + 1, len(places))):
            if (x - places[i][0]) * forward[i][0] + (y - places[i][1]) * forward[i][1] > 0:
                index = i
        passed.append(metres[index])
        completion = round(100 * metres[index] / length, 2)
        if completion > 99 and math.dist((x, y), places[-1]) < _NEAR_END:
            return Walk(np.array(passed), progress[: k + 1], length, 100.0, None)
        gaps = [math.dist((x, y), place) for place in places[nearest : nearest + _LOOK_AROUND + 1]]
        gap = min(gaps)
        before, nearest = nearest, nearest + gaps.index(gap)
        strayed += (metres[nearest] - metres[before]) * (gap >= _STRAYING)
        standing = 0 if moving[k] else standing + 1
        if gap >= _LOST or strayed > 0.3 * length:
            ending = "route_dev"
        elif standing > rules.blocked_steps:
            ending = "vehicle_blocked"
        elif k > deadlines[index]:
            ending = "route_timeout"
        elif k == rules.last_step:
            ending = TICK_LIMIT
        if ending:
            break
    if ending is None and scene.route.goal is not None:
        ending = _why_it_stopped(scene, rollout, rules, length - passed[-1], standing)
        completion = completion if ending else 100.0
    elif ending is None and completion < 100 and rules.shortfall is not None:
        share, least = rules.shortfall
        if length - passed[-1] <= max(share * length, least) and gap < _NEAR_END:
            completion = 100.0
        else:
            ending = FELL_BEHIND
    return Walk(np.array(passed), progress[: len(passed)], length, completion, ending)


def _deadlines(route: Route, points: RoutePoints, rules: Rules) -> Array:
    """(n,) the last step allowed, once each point has been passed."""
    if rules.name == "lb1":
        return np.full(len(points.metres), round(int(0.8 * points.metres[-1] + 5) / DT))
    limits = np.nan_to_num(route.speed_limit[route.index_at(follow_route(route, points.poses))], nan=_DEFAULT_LIMIT)
    return np.asarray(300.0 + np.cumsum(np.diff(points.metres, prepend=0.0) / (0.1 * limits))) / DT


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
