"""Plans from three numbers: an offset from the route, an acceleration, and the acceleration that follows it."""

from __future__ import annotations

import numpy as np

from driving.compiled.jit import helper, inline, kernel
from driving.compiled.wide import scratch, scratch_table, sqrt
from driving.geometry.poses import cos_sin
from driving.models.route.line import LINE_ROWS, POINTS, ego_offset, heading_at, lay_line, project, towards
from driving.support.arrays import Array, for_kernel

# Columns of `motion`.
SPEED, ACCELERATION, STEERING, CURVATURE, WHEELBASE, FRONT = range(6)
TRACKER_GAIN = 10 / 11  # m/s² that it asks for each m/s that is missing at 1 s
FIRST_PHASE = 1.5  # s of the first acceleration. The tracker reads the speed at 1 s from the poses up to here.
_STEP, _STEPS = 0.25, 16  # s
# The steering turns at one rate between these steps. The tracker takes a plan's whole first second as one.
_KNOTS, _RATES = (0, 4, 6, 9, 12, 16), 5
_STATES, _TERMS = _STEPS + 1, _RATES + 1
_CRAWL = 2.0  # m/s; a slower plan is steered as if it went on at this
_STANDS = 0.3  # m/s; a plan that would be slower at 1 s stands
_RISE, _DROP, _EMERGENCY, _BRISKEST = 0.5, 0.55, -2.6, 2.2  # m/s²
_IN_A_TURN = 2.5  # m/s² less, for each radian that the car's own length turns by. Its nose accelerates more there.
_STOPPING = 2.0  # m/s² towards the route's end, where a log's map may end too
_SHARPEST = 0.3  # 1/m
_JERK_WEIGHT, _SLOW_SQUARE = 0.004, 25.0  # of the sideways jerk against an error in m; and the least m²/s² in it
_LEAD, _LEAD_TIME, _DELAY = 1.5, 0.3, 0.45  # m and s from the rear axle to the point that is fitted; s before a move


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
    later, seconds = max(speed + FIRST_PHASE * first, 0.0), _STEPS * _STEP - FIRST_PHASE
    left = max(room - 0.5 * FIRST_PHASE * (speed + later), 0.1)
    return (
        2.0 * (left - later * seconds) / seconds**2 if 2.0 * left > later * seconds else -later * later / (2.0 * left)
    )


@kernel
def _lay_plans(routes: Array, motion: Array, choices: Array, plans: Array, starts: Array) -> None:
    line, travel, fitted = scratch_table(0.0, LINE_ROWS, POINTS), scratch(0.0, _STATES), scratch(0.0, _RATES)
    for b in range(len(plans)):
        room = lay_line(routes[b], line) - project(line, 0.0, 0.0)[0] - motion[b, FRONT]
        speed, curvature = max(1.0 * motion[b, SPEED], 0.0), 1.0 * motion[b, CURVATURE]
        briskest = max(_BRISKEST - _IN_A_TURN * motion[b, FRONT] * abs(curvature), 0.5 * _BRISKEST)
        for n in range(plans.shape[1]):
            offset = choices[b, n, 0]
            first = min(choices[b, n, 1], briskest)
            first = min(first, sqrt(2.0 * _STOPPING * max(room - 1.3 * speed - 0.3, 0.0)) - speed)
            first, second = smoothed(speed, 1.0 * motion[b, ACCELERATION], first, choices[b, n, 2])
            second = min(second, _to_stop_within(room, speed, first))
            travel[0] = 0.0
            for k in range(_STEPS):  # without a later stop, which then changes nothing of the steering now
                time = (k + 0.5) * _STEP
                its = speed_at(speed, first, max(second, 0.0), time)
                travel[k + 1] = travel[k] + _STEP * max(its, _CRAWL * min(time / FIRST_PHASE, 1.0) ** 2, 0.01)
            _fit_steering(line, travel, speed, curvature, offset, False, fitted)
            if abs(curvature + _STEP * _KNOTS[1] * fitted[0]) > _SHARPEST:  # the later rates undo only what it turns
                _fit_steering(line, travel, speed, curvature, offset, True, fitted)
            starts[b, n, 0], starts[b, n, 1] = TRACKER_GAIN * max(first, -speed), fitted[0]
            _write_poses(travel, fitted, curvature, speed, first, second, plans[b, n])


@helper
def _fit_steering(
    line: Array, travel: Array, speed: float, curvature: float, offset: float, keeps_first: bool, rates: Array
) -> None:
    """The rates of curvature that keep the car's centre nearest the path, by linear least squares along the line."""
    # By each rate, and last at rates of 0: the car's curvature, heading and offset, and its error.
    bend, heading = scratch(0.0, _TERMS), scratch(0.0, _TERMS)
    left, error = scratch(0.0, _TERMS), scratch(0.0, _TERMS)
    normal, start = scratch_table(0.0, _RATES, _TERMS), ego_offset(line)
    for i in range(_TERMS):
        bend[i] = heading[i] = left[i] = 0.0
        for j in range(_RATES):
            normal[j, i] = 0.0
    bend[_RATES], left[_RATES], arc, knot, along = curvature, start, 0.0, 0, heading_at(line, 0.0)
    lead = _LEAD + _LEAD_TIME * speed
    for k in range(_STEPS):
        knot += k == _KNOTS[knot + 1]
        step = travel[k + 1] - travel[k]
        # The inside of a bend is shorter than the line.
        inwards = (heading_at(line, arc + step) - along) / step * towards(start, offset, speed, arc)
        arc += step / (1.0 - min(max(inwards, -0.5), 0.5))
        before, along = along, heading_at(line, arc)
        for i in range(_TERMS):
            change = _STEP * (i == knot)
            if keeps_first and knot == 0:
                change = (i == _RATES) * (_steered(bend[i], rates[0], _STEP) - bend[i])
            turn = step * (bend[i] + 0.5 * change)
            left[i] += step * (heading[i] + 0.5 * turn)
            heading[i], bend[i] = heading[i] + turn, bend[i] + change
        left[_RATES] -= step * 0.5 * (before + along)
        for i in range(_TERMS):
            error[i] = left[i] + lead * heading[i]
        error[_RATES] -= lead * along + towards(start, offset, speed, arc + lead - _DELAY * speed)
        for i in range(_RATES):
            for j in range(_TERMS):
                normal[i, j] += error[i] * error[j]
        normal[knot, knot] += _JERK_WEIGHT * ((step / _STEP) ** 2 + _SLOW_SQUARE) ** 2
    for i in range(_RATES - 1, 0, -1):  # from the last rate, so that the later ones can make up for the first's gain
        for other in range(i):
            factor = normal[other, i] / normal[i, i]
            for j in range(_TERMS):
                normal[other, j] -= factor * normal[i, j]
    for i in range(_RATES):
        known, seconds = normal[i, _RATES], _STEP * (_KNOTS[i + 1] - _KNOTS[i])
        for j in range(i):
            known += normal[i, j] * rates[j]
        if i:
            rates[i] = (_steered(curvature, -known / normal[i, i], seconds) - curvature) / seconds
        elif not keeps_first:  # in closed loop the tracker obeys two thirds of a change of steering, less at a crawl
            rates[0] = -1.25 * (1.0 + 6.0 / (1.0 + travel[4] * travel[4])) * known / normal[0, 0]
        curvature = _steered(curvature, rates[i], seconds)


@inline
def _steered(curvature: float, rate: float, seconds: float) -> float:
    return min(max(curvature + rate * seconds, -_SHARPEST), _SHARPEST)


@helper
def _write_poses(
    travel: Array, rates: Array, curvature: float, speed: float, first: float, second: float, out: Array
) -> None:
    """Along the fitted path, at the plan's own speeds."""
    headings, knot = scratch(0.0, _STATES), 0
    headings[0] = 0.0
    for k in range(_STEPS):
        knot += k == _KNOTS[knot + 1]
        before, curvature = curvature, _steered(curvature, rates[knot], _STEP)
        headings[k + 1] = headings[k] + (travel[k + 1] - travel[k]) * 0.5 * (before + curvature)
    x = y = heading = driven = 0.0
    at = 0
    for k in range(_STEPS):
        step = _STEP * speed_at(speed, first, second, (k + 0.5) * _STEP)
        driven += step
        while at < _STEPS - 1 and travel[at + 1] < driven:
            at += 1
        share = (driven - travel[at]) / (travel[at + 1] - travel[at])
        turned = headings[at] + share * (headings[at + 1] - headings[at])
        cos, sin = cos_sin(0.5 * (heading + turned))
        x, y, heading = x + step * cos, y + step * sin, turned
        out[k // 2, 0], out[k // 2, 1], out[k // 2, 2] = x, y, heading
