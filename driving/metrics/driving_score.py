"""Driving Score under Bench2Drive's rules: route completion, times a factor for each infraction."""

from __future__ import annotations

import math

import numpy as np

from driving.geometry.poses import directions
from driving.metrics import infractions
from driving.metrics.contacts import ego_speeds
from driving.metrics.outcome import Event, Outcome
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.support.arrays import Array

VERSION = "Bench2Drive 0.0.3 rules"

SHORTEST_ROUTE = 5.0  # m
FACTORS = {
    "collisions_pedestrian": 0.50,
    "collisions_vehicle": 0.60,
    "collisions_layout": 0.65,
    "red_light": 0.70,
    "stop_infraction": 0.80,
}
_LOOK_AHEAD = 4  # points a step: the leaderboard's two, on each of its two ticks
_BLOCKED_STEPS, _LAST_STEP = 600, 2000


def route_points(scene: Scene) -> Array | None:
    """Centerline poses (n, 3) a metre apart, from the ego's start to where the human ended. None under 5 m."""
    route, centres = scene.route, scene.vehicle.centres(scene.human[[0, -1]])
    start, end = route.progress(centres)
    if len(scene.human) <= scene.steps:  # the log ends before the scene, so the whole route counts
        end = route.progress(route.centerline[-1:])[0]
    # The last point is short of the end, so that the human has passed it.
    return route.poses_at(np.arange(start, end - 1e-3)) if end - start >= SHORTEST_ROUTE else None


def driving_score(scene: Scene, rollout: Rollout) -> Outcome:
    """No scores where the route is too short."""
    points = route_points(scene)
    if points is None:
        return Outcome({}, [])
    centres = scene.vehicle.centres(rollout.ego)
    passed, completion, ending = _walk(points, centres, ego_speeds(rollout))
    steps = len(passed)
    events = [
        *infractions.collisions(scene, rollout),
        *infractions.red_lights(scene, rollout),
        *infractions.stop_signs(scene, rollout),
    ]
    events = [event for event in events if (event.step or 0) < steps]
    gained = np.diff(passed, prepend=0)
    outside = infractions.outside_lanes(scene, centres[:steps], rollout.ego_z[:steps]) & (gained > 0)
    share_outside = float(gained[outside].sum() / max(passed[-1], 1))
    penalty = (1 - share_outside) * math.prod(FACTORS[event.cause] for event in events)
    scores = {
        "driving_score": completion * penalty,
        "ds_completion": completion,
        "ds_penalty": penalty,
        "ds_outside_lanes": 100 * share_outside,
        **{f"ds_{cause}": float(sum(event.cause == cause for event in events)) for cause in FACTORS},
    }
    if outside.any():
        events.append(Event("outside_route_lanes", int(np.argmax(outside))))
    return Outcome(scores, events + ([Event(ending, steps - 1)] if ending else []))


def _walk(points: Array, centres: Array, speed: Array) -> tuple[Array, float, str | None]:
    """The last point passed at each step until the route ends, the completion in percent, and what cut it short."""
    forward, last = directions(points[:, 2]), len(points) - 1
    passed: list[int] = []
    index = nearest = strayed = standing = 0
    for k, centre in enumerate(centres[: _LAST_STEP + 1, :2]):
        window = slice(index, index + _LOOK_AHEAD + 1)
        beyond = np.flatnonzero(((centre - points[window, :2]) * forward[window]).sum(1) > 0)
        index += int(beyond[-1]) if len(beyond) else 0
        passed.append(index)
        completion = round(100 * index / last, 2)
        if completion > 99 and math.dist(centre, points[-1, :2]) < 10.0:
            return np.array(passed), 100.0, None
        gaps = np.hypot(*(points[nearest : nearest + 6, :2] - centre).T)
        advance = int(np.argmin(gaps))
        nearest, strayed = nearest + advance, strayed + advance * (gaps[advance] >= 15.0)
        if gaps[advance] >= 30.0 or strayed > 0.3 * last:
            return np.array(passed), completion, "route_dev"
        standing = standing + 1 if speed[k] < infractions.STANDING else 0
        if standing > _BLOCKED_STEPS:
            return np.array(passed), completion, "vehicle_blocked"
    return np.array(passed), completion, None
