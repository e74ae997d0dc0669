"""nuPlan's LQR tracker, on eight plans at once: from timed poses to an acceleration and a steering rate."""

from __future__ import annotations

import functools

import numpy as np

from driving.compiled.jit import helper, inline
from driving.compiled.wide import WIDTH, Wide, splat, where, with_element
from driving.geometry.poses import DT, cos_sin, wrap
from driving.support.arrays import Array

# Rows of a dense plan, whose columns are steps.
X, Y, HEADING, COS, SIN, SPEED, CURVATURE, WORK = range(8)
PLAN_ROWS = 8

LOOK_AHEAD = 10  # steps
_STOPPING_SPEED = 0.2  # m/s


@functools.cache
def speed_fit(count: int, navsim: bool) -> Array:
    """LDL' factors (count, 3) of the normal matrix of `count` speeds: 1 / D, and L's two bands.

    nuPlan penalises jerk. NAVSIM means to, but penalises acceleration on all steps except the last two.
    """
    acceleration = np.diff(np.eye(count), axis=0) / DT
    jerk = np.diff(acceleration, axis=0)
    penalty = np.vstack([acceleration[:-2], jerk[-1:]]) if navsim else jerk
    lower = np.linalg.cholesky(DT**2 * np.eye(count) + 1e-4 * penalty.T @ penalty)
    diagonal = np.diag(lower)
    factors = np.zeros((count, 3))
    factors[:, 0] = 1 / diagonal**2
    factors[1:, 1] = np.diag(lower, -1) / diagonal[:-1]
    factors[2:, 2] = np.diag(lower, -2) / diagonal[:-2]
    return factors


@inline
def gather(table: Array, first: int, column: int) -> Wide:
    """One column of eight rows. Past the table's end, its last row repeats."""
    values = splat(0.0)
    for i in range(WIDTH):
        values = with_element(values, i, table[min(first + i, len(table) - 1), column])
    return values


@helper
def densify(plans: Array, first: int, times: Array, steps: int, dense: Array) -> None:
    """Poses at steps 0..steps from eight rows of `plans` (n, 3 T), in the ego frame, with unwrapped headings.

    A plan starts from the ego's pose unless it has one for time 0, and holds its last pose.
    """
    x0 = y0 = heading0 = x1 = y1 = heading1 = splat(0.0)
    time0 = time1 = 0.0
    taken = 0
    for k in range(steps + 1):
        time = k * DT
        while taken < len(times) and (taken == 0 or time1 < time - 1e-9):
            x0, y0, heading0, time0 = x1, y1, heading1, time1
            x1, y1 = gather(plans, first, 3 * taken), gather(plans, first, 3 * taken + 1)
            heading1 = heading0 + wrap(gather(plans, first, 3 * taken + 2) - heading0)
            time1 = times[taken]
            taken += 1
        share = 1.0 if time >= time1 else (time - time0) / (time1 - time0)
        dense[X, k], dense[Y, k] = x0 + share * (x1 - x0), y0 + share * (y1 - y0)
        dense[HEADING, k] = heading0 + share * (heading1 - heading0)


@helper
def fit_profiles(dense: Array, factors: Array) -> None:
    """Fill in a dense plan's speed and curvature, by the tracker's two least-squares fits."""
    count = len(factors)
    last = before = zero = splat(0.0)
    for k in range(count):
        cos, sin = cos_sin(dense[HEADING, k])
        dense[COS, k], dense[SIN, k] = cos, sin
        travel = (dense[X, k + 1] - dense[X, k]) * cos + (dense[Y, k + 1] - dense[Y, k]) * sin
        last, before = DT * travel - factors[k, 1] * last - factors[k, 2] * before, last
        dense[SPEED, k] = last
    # The curvature system is tridiagonal, and nearly singular at rest. Eliminating from the far end, with each
    # pivot kept as its excess over 1, avoids subtracting like numbers.
    last = before = excess = pull = zero
    for k in range(count - 1, -1, -1):
        speed = dense[SPEED, k] * factors[k, 0]
        speed -= factors[min(k + 1, count - 1), 1] * last + factors[min(k + 2, count - 1), 2] * before
        last, before = speed, last
        dense[SPEED, k] = speed
        travel = DT * speed
        excess += travel * travel
        pull += travel * wrap(dense[HEADING, k + 1] - dense[HEADING, k])
        if k > 0:
            inverse = 1.0 / (1.0 + excess)
            excess, pull = excess * inverse, pull * inverse
            dense[WORK, k], dense[CURVATURE, k] = inverse, pull
    dense[CURVATURE, 0] = pull / (excess + 1e-10)
    for k in range(1, count):
        dense[CURVATURE, k] = dense[CURVATURE, k] + dense[WORK, k] * dense[CURVATURE, k - 1]


@inline
def track(
    dense: Array, count: int, k: int, pose: tuple[Wide, Wide, Wide], speed: Wide, steering: Wide, wheelbase: Wide
) -> tuple[Wide, Wide]:
    """The commands (m/s², rad/s) that follow a fitted plan of `count` steps, from the ego at its step k."""
    ahead = min(k + LOOK_AHEAD, count - 1)
    target = dense[SPEED, ahead]
    push = (10 / 11) * (target - speed)
    offset = (pose[1] - dense[Y, k]) * dense[COS, k] - (pose[0] - dense[X, k]) * dense[SIN, k]
    error = wrap(pose[2] - dense[HEADING, k])
    offset_gain = error_gain = splat(0.0)
    inverse = 1.0 / wheelbase
    curvature = steering * inverse
    for j in range(LOOK_AHEAD):
        travel = DT * (speed + (j * DT) * push)
        offset += travel * error
        error += travel * (curvature - dense[CURVATURE, min(k + j, ahead)])
        offset_gain += travel * error_gain
        error_gain += travel * ((j * DT) * inverse)
    turn = -(offset_gain * offset + 10.0 * error_gain * wrap(error))
    turn /= offset_gain * offset_gain + 10.0 * error_gain * error_gain + 1.0
    stopping = (speed <= _STOPPING_SPEED) & (target <= _STOPPING_SPEED)
    return where(stopping, 0.5 * (target - speed), push), where(stopping, 0.0, turn)
