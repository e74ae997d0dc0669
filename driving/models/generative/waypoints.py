"""A plan as eight waypoints beside the route, and the drivable plan that comes nearest to them.

A waypoint is the metres travelled by its time, and its metres to the left of the route. Networks hold it as a code:
the mean acceleration that gets there, and the offset, each through an asinh so that it is fine near zero.
"""

from __future__ import annotations

import math

import numpy as np

from driving.compiled.jit import kernel
from driving.compiled.wide import scratch, scratch_table, sqrt
from driving.models.route.line import LINE_ROWS, POINTS, ego_offset, lay_line, project
from driving.models.route.plans import (
    ACCELERATION,
    CURVATURE,
    FIRST_PHASE,
    FRONT,
    SPEED,
    STOPPING,
    first_within,
    smoothed,
)
from driving.models.route.steering import RATES, STATES, STEP, STEPS, fit_steering, steered_step, write_poses
from driving.support.arrays import Array, for_kernel

TIMES = 0.5 * np.arange(1, 9)  # s
UNITS, MOST_CODE = np.array([1.0, 0.5]), 3.0  # m/s² and m; so codes reach 10 m/s² and 5 m
_JERK_WEIGHT = 0.15  # s, of the jerk against an error of the mean acceleration
_KNOTS = 1 + len(TIMES)
_MADE_UP = 3.5  # s, by which a plan has the speed that its gentler start has held back


def _speed_fit() -> Array:
    """(STEPS, 8) from the waypoints' mean accelerations to the speed gained by each step, by least squares."""
    gained = STEP * (np.tri(STEPS) - 0.5 * np.eye(STEPS))
    means = STEP * gained.cumsum(0)[1::2] / (0.5 * TIMES**2)[:, None]
    jerks = _JERK_WEIGHT * np.diff(np.eye(STEPS), axis=0) / STEP
    return np.ascontiguousarray(gained @ np.linalg.solve(means.T @ means + jerks.T @ jerks, means.T))


_SPEED_FIT = _speed_fit()


def waypoints_of(routes: Array, plans: Array) -> Array:
    """(B, n, 8, 2) in m, of plans (B, n, 8, 3) in the ego frame. `routes` (B, 16, 2) are the observation's."""
    out = np.empty((*plans.shape[:3], 2))
    _project(for_kernel(routes, np.float32), for_kernel(plans), out)
    return out


def codes_of(routes: Array, motion: Array, plans: Array) -> Array:
    """(B, n, 8, 2) float32."""
    return encoded(waypoints_of(routes, plans), motion)


def encoded(waypoints: Array, motion: Array) -> Array:
    """The codes of waypoints (B, n, 8, 2)."""
    values = waypoints.copy()
    values[..., 0] = (values[..., 0] - motion[:, SPEED, None, None].clip(min=0.0) * TIMES) / (0.5 * TIMES**2)
    return np.arcsinh(values / UNITS).clip(-MOST_CODE, MOST_CODE).astype(np.float32)


def lay_waypoints(routes: Array, motion: Array, codes: Array) -> Array:
    """Plans (B, n, 8, 3) in the ego frame, from codes (B, n, 8, 2). They start from the car's present motion."""
    plans, values = np.empty((*codes.shape[:3], 3)), UNITS * np.sinh(for_kernel(codes).clip(-MOST_CODE, MOST_CODE))
    _lay(for_kernel(routes, np.float32), for_kernel(motion, np.float32), values, _SPEED_FIT, plans)
    return plans


@kernel
def _project(routes: Array, plans: Array, out: Array) -> None:
    line = scratch_table(0.0, LINE_ROWS, POINTS)
    for b in range(len(out)):
        lay_line(routes[b], line)
        for n in range(out.shape[1]):
            x = y = travel = 0.0
            for k in range(out.shape[2]):
                travel += math.hypot(plans[b, n, k, 0] - x, plans[b, n, k, 1] - y)
                x, y = plans[b, n, k, 0], plans[b, n, k, 1]
                out[b, n, k, 0], out[b, n, k, 1] = travel, project(line, x, y)[1]


@kernel
def _lay(routes: Array, motion: Array, values: Array, speed_fit: Array, plans: Array) -> None:
    line, travel, rates = scratch_table(0.0, LINE_ROWS, POINTS), scratch(0.0, STATES), scratch(0.0, RATES)
    path, speeds = scratch_table(0.0, 2, _KNOTS), scratch(0.0, STEPS)
    for b in range(len(plans)):
        room = lay_line(routes[b], line) - project(line, 0.0, 0.0)[0] - motion[b, FRONT]
        speed, curvature = max(1.0 * motion[b, SPEED], 0.0), 1.0 * motion[b, CURVATURE]
        path[0, 0], path[1, 0], travel[0] = 0.0, ego_offset(line), 0.0
        for n in range(plans.shape[1]):
            for k in range(STEPS):
                speeds[k] = speed
                for i in range(values.shape[2]):
                    speeds[k] += speed_fit[k, i] * values[b, n, i, 0]
            # The tracker reads the speed at 1 s, so that is what must change gently.
            wanted = 0.5 * (speeds[3] + speeds[4]) - speed
            first = first_within(wanted, motion[b], room)
            held, driven = smoothed(speed, 1.0 * motion[b, ACCELERATION], first, 0.0)[0], 0.0
            for k in range(STEPS):
                time = (k + 0.5) * STEP
                share = min(time, FIRST_PHASE * max(_MADE_UP - time, 0.0) / (_MADE_UP - FIRST_PHASE))
                speeds[k] = max(speeds[k] + (held - wanted) * share, 0.0)
                if time > FIRST_PHASE:
                    speeds[k] = min(speeds[k], sqrt(2.0 * STOPPING * max(room - driven - STEP * speeds[k], 0.0)))
                driven += STEP * speeds[k]
                travel[k + 1] = travel[k] + steered_step(speeds[k], k)
                path[0, 1 + k // 2], path[1, 1 + k // 2] = driven, values[b, n, k // 2, 1]
            fit_steering(line, travel, speed, curvature, path, 0.0, rates)
            write_poses(travel, rates, curvature, speeds, plans[b, n])
