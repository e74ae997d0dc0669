"""Between words and motion: the decisions that waypoints come to, and the plan that decisions or waypoints give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from driving.geometry.vehicle import AX, STEERING
from driving.language.answers import OFFSETS
from driving.language.situation import Situation
from driving.models.route.plans import lay_plans, motion_of
from driving.scene.actions import NAVSIM_TIMES
from driving.scene.observation import dimensions
from driving.support.arrays import Array

HORIZON = 4.0  # s, over which waypoints are evenly spaced
WAYPOINT_TIMES = np.arange(1.0, HORIZON + 0.5)  # of the commentator's
_STEADY, _HARD = 0.55, -3.1  # m/s²: the change that still counts as keeping, and the braking that counts as a stop
_STANDS = 0.25  # m in the first second
_SURGE, _SLOWING, _BRAKING = 2.2, -2.0, -8.0  # m/s²
_AIM, _AIM_TIME = 8.0, 0.6  # m and s ahead, where a path's offset is read
_NUDGE, _LANE = 0.55, 2.0  # m aside, from which a path is a nudge, and in another lane


def decisions_of(waypoints: Any, speed: float, route: Any) -> dict[str, str]:
    """`speed` and `path` for waypoints (n, 2), from the ego's m/s and its route's points (16, 2), in the ego frame."""
    points = np.vstack([[0.0, 0.0], poses_through(waypoints, speed)[:, :2]])
    travel = np.append(0.0, np.hypot(*np.diff(points, axis=0).T).cumsum())
    first = travel[2] if points[2, 0] > 0 else 0.0  # m in the first second
    change = 2.0 * (first - speed)
    pace = "accelerate" if change > _STEADY else "decelerate" if change < -_STEADY else "keep"
    aim = np.array([np.interp(_AIM + _AIM_TIME * speed, travel, column) for column in points.T])
    left = _offset(aim, np.asarray(route, float))
    side = "left" if left > 0 else "right"
    path = "follow" if abs(left) < _NUDGE else f"nudge {side}" if abs(left) < _LANE else side
    return {"speed": "stop" if first < _STANDS or change < _HARD else pace, "path": path}


def _offset(point: Array, route: Array) -> float:
    steps, gaps = np.diff(route, axis=0), point - route[:-1]
    lengths = np.maximum(np.hypot(*steps.T), 1e-6)
    shares = np.clip((gaps * steps).sum(1) / lengths**2, 0.0, 1.0)
    n = np.square(gaps - shares[:, None] * steps).sum(1).argmin()
    return float((steps[n, 0] * gaps[n, 1] - steps[n, 1] * gaps[n, 0]) / lengths[n])


def poses_through(waypoints: Any, speed: float) -> Array:
    """(8, 3) at NAVSIM_TIMES, on a cubic curve that leaves the ego straight on, at its m/s."""
    points = np.vstack([[0.0, 0.0], np.asarray(waypoints, float)])
    span = HORIZON / (len(points) - 1)
    slopes = np.gradient(points, axis=0)
    slopes[0] = speed * span, 0.0
    # No slope may carry the curve past a point at which it stands.
    gaps = np.hypot(*np.diff(points, axis=0).T)
    most = 3.0 * np.minimum(np.append(gaps, np.inf), np.append(np.inf, gaps))
    slopes *= np.minimum(most / np.maximum(np.hypot(*slopes.T), 1e-9), 1.0)[:, None]
    n = np.minimum((NAVSIM_TIMES / span).astype(int), len(gaps) - 1)
    t, rise, before, after = (NAVSIM_TIMES / span - n)[:, None], points[n + 1] - points[n], slopes[n], slopes[n + 1]
    square, cube = 3 * rise - 2 * before - after, before + after - 2 * rise
    velocities = (before + t * (2 * square + 3 * t * cube)) / span
    # Rounded waypoints say little of the heading at a crawl, so the last one holds.
    last_moving = np.maximum.accumulate((np.hypot(*velocities.T) > 1.0) * np.arange(1, len(n) + 1))
    headings = np.append(0.0, np.arctan2(velocities[:, 1], velocities[:, 0]))[last_moving]
    return np.column_stack([points[n] + t * (before + t * (square + t * cube)), headings])


def plans_for(situations: Sequence[Situation], speeds: Sequence[str], paths: Sequence[str]) -> Array:
    """(B, 8, 3) in the ego frame. No decision takes the ego beyond the speed that the limit and the bends allow."""
    changes = {"accelerate": _SURGE, "keep": 0.0, "decelerate": _SLOWING, "stop": _BRAKING}
    firsts = np.array([min(changes[word], one.road_speed - one.speed) for one, word in zip(situations, speeds)])
    choices = np.column_stack([[OFFSETS[word] for word in paths], firsts, np.minimum(firsts, 0.0)])
    egos = np.array([(one.speed, one.ego[AX], one.ego[STEERING]) for one in situations])
    motion = motion_of(egos, dimensions([one.vehicle for one in situations]))
    return lay_plans(np.array([one.route_points for one in situations]), motion, choices[:, None])[0][:, 0]
