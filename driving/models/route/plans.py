"""Plans from three numbers: an offset from the route, an acceleration, and the acceleration that follows it."""

from __future__ import annotations

import numpy as np

from driving.compiled.jit import inline, kernel
from driving.compiled.wide import scratch, scratch_table, sqrt
from driving.models.route.line import LINE_ROWS, POINTS, ego_offset, lay_line, project
from driving.models.route.steering import RATES, STATES, STEP, STEPS, fit_steering, steered_step, write_poses
from driving.support.arrays import Array, for_kernel

# Columns of `motion`.
SPEED, ACCELERATION, STEERING, CURVATURE, WHEELBASE, FRONT = range(6)
TRACKER_GAIN = 10 / 11  # m/s² that it asks for each m/s that is missing at 1 s
FIRST_PHASE = 1.5  # s of the first acceleration. The tracker reads the speed at 1 s from the poses up to here.
_STANDS = 0.3  # m/s; a plan that would be slower at 1 s stands
_RISE, _DROP, _EMERGENCY, _BRISKEST = 0.5, 0.55, -2.6, 2.2  # m/s²
_IN_A_TURN = 2.5  # m/s² less, for each radian that the car's own length turns by. Its nose accelerates more there.
STOPPING = 2.0  # m/s² towards the route's end, where a log's map may end too
_SIDEWAYS, _STEEPEST, _DELAY = 2.1, 0.8, 0.45  # m/s and m/m at which a path moves to its offset; s before it does


def motion_of(ego: Array, vehicles: Array) -> Array:
    """(B, 6) from the ego's features (B, 8) and its `dimensions`."""
    return np.column_stack([ego[:, :3], np.tan(ego[:, 2]) / vehicles[:, 3], vehicles[:, [3, 1]]])


def lay_plans(routes: Array, motion: Array, choices: Array) -> tuple[Array, Array]:
    """Plans (B, n, 8, 3) in the ego frame, and how each starts (B, n, 2): m/s², and its curvature's change in 1/(m s).

    `routes` (B, 16, 2) are the observation's. `choices` (B, n, 3) are in m to the left, m/s² and m/s².
    """
    plans, starts = np.empty((*choices.shape[:2], 8, 3)), np.empty((*choices.shape[:2], 2))
    _lay_plans(for_kernel(routes, np.float32), for_kernel(motion, np.float32), for_kernel(choices), plans, starts)
    return plans, starts


@inline
def speed_at(speed: float, first: float, second: float, time: float) -> float:
    """It never reverses."""
    return max(max(speed + first * min(time, FIRST_PHASE), 0.0) + second * max(time - FIRST_PHASE, 0.0), 0.0)


@inline
def smoothed(speed: float, acceleration: float, first: float, second: float) -> tuple[float, float]:
    """The first acceleration stays near the present one, except in an emergency. The second makes up for that."""
    if speed + first < _STANDS:
        first = min(first, -speed)
    lowest = (acceleration - _DROP - 1.3 * max(_EMERGENCY - first, 0.0)) / TRACKER_GAIN
    held = min(max(first, lowest), (acceleration + _RISE) / TRACKER_GAIN)
    missing = max(speed + FIRST_PHASE * first, 0.0) - max(speed + FIRST_PHASE * held, 0.0)
    return held, min(max(second + missing, min(second, held)), _BRISKEST)


@inline
def _to_stop_within(room: float, speed: float, first: float) -> float:
    """The highest second acceleration with which a plan goes no further than `room` metres."""
    later, seconds = max(speed + FIRST_PHASE * first, 0.0), STEPS * STEP - FIRST_PHASE
    left = max(room - 0.5 * FIRST_PHASE * (speed + later), 0.1)
    return (
        2.0 * (left - later * seconds) / seconds**2 if 2.0 * left > later * seconds else -later * later / (2.0 * left)
    )


@inline
def first_within(first: float, motion: Array, room: float) -> float:
    """No brisker than is comfortable, nor than lets it stop within `room` metres."""
    speed = max(1.0 * motion[SPEED], 0.0)
    briskest = max(_BRISKEST - _IN_A_TURN * motion[FRONT] * abs(1.0 * motion[CURVATURE]), 0.5 * _BRISKEST)
    return min(first, briskest, sqrt(2.0 * STOPPING * max(room - 1.3 * speed - 0.3, 0.0)) - speed)


@kernel
def _lay_plans(routes: Array, motion: Array, choices: Array, plans: Array, starts: Array) -> None:
    line, travel, fitted = scratch_table(0.0, LINE_ROWS, POINTS), scratch(0.0, STATES), scratch(0.0, RATES)
    path, speeds = scratch_table(0.0, 2, 2), scratch(0.0, STEPS)
    for b in range(len(plans)):
        room = lay_line(routes[b], line) - project(line, 0.0, 0.0)[0] - motion[b, FRONT]
        speed, curvature = max(1.0 * motion[b, SPEED], 0.0), 1.0 * motion[b, CURVATURE]
        path[0, 0], path[1, 0], slope = 0.0, ego_offset(line), min(_SIDEWAYS / max(speed, 1.0), _STEEPEST)
        for n in range(plans.shape[1]):
            path[0, 1], path[1, 1] = abs(choices[b, n, 0] - path[1, 0]) / slope, choices[b, n, 0]
            first = first_within(choices[b, n, 1], motion[b], room)
            first, second = smoothed(speed, 1.0 * motion[b, ACCELERATION], first, choices[b, n, 2])
            second = min(second, _to_stop_within(room, speed, first))
            travel[0] = 0.0
            for k in range(STEPS):  # it is steered without a later stop, which then changes nothing of the steering now
                time = (k + 0.5) * STEP
                speeds[k] = speed_at(speed, first, second, time)
                travel[k + 1] = travel[k] + steered_step(speed_at(speed, first, max(second, 0.0), time), k)
            fit_steering(line, travel, speed, curvature, path, _DELAY, fitted)
            starts[b, n, 0], starts[b, n, 1] = TRACKER_GAIN * max(first, -speed), fitted[0]
            write_poses(travel, fitted, curvature, speeds, plans[b, n])
