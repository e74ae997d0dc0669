"""The steering that follows a path beside the route's line, and the poses that it leads to."""

from __future__ import annotations

from driving.compiled.jit import helper, inline
from driving.compiled.wide import scratch, scratch_table
from driving.geometry.poses import cos_sin
from driving.models.route.line import ego_offset, heading_at
from driving.support.arrays import Array

STEP, STEPS = 0.25, 16  # s
# The steering turns at one rate between these steps. The tracker takes a plan's whole first second as one.
_KNOTS, RATES = (0, 4, 6, 9, 12, 16), 5
STATES, _TERMS = STEPS + 1, RATES + 1
_CRAWL, _CRAWLS_AT = 2.0, 1.5  # m/s and s; a slower plan is steered as if it sped up to this by then
_SHARPEST = 0.3  # 1/m
_JERK_WEIGHT, _SLOW_SQUARE = 0.004, 25.0  # of the sideways jerk against an error in m; and the least m²/s² in it
_LEAD, _LEAD_TIME = 1.5, 0.3  # m and s from the rear axle to the point that is fitted


@inline
def steered_step(speed: float, step: int) -> float:
    """The metres for which a step at this speed is steered."""
    return STEP * max(speed, _CRAWL * min((step + 0.5) * STEP / _CRAWLS_AT, 1.0) ** 2, 0.01)


@helper
def fit_steering(
    line: Array, travel: Array, speed: float, curvature: float, path: Array, delay: float, rates: Array
) -> None:
    """The rates of curvature (RATES,) that keep the car's centre nearest a path, `delay` seconds late.

    `travel` (STATES,) is in m. `path` (2, K) has rising arcs from 0, and the offsets there.
    """
    _fit(line, travel, speed, curvature, path, delay, False, rates)
    if abs(curvature + STEP * _KNOTS[1] * rates[0]) > _SHARPEST:  # the later rates undo only what it turns
        _fit(line, travel, speed, curvature, path, delay, True, rates)


@inline
def _offset_on(path: Array, arc: float) -> float:
    """Held at the ends."""
    offset = path[1, 0]
    for k in range(1, path.shape[1]):
        share = (arc - path[0, k - 1]) / max(path[0, k] - path[0, k - 1], 1e-9)
        offset += min(max(share, 0.0), 1.0) * (path[1, k] - path[1, k - 1])
    return offset


@helper
def _fit(
    line: Array,
    travel: Array,
    speed: float,
    curvature: float,
    path: Array,
    delay: float,
    keeps_first: bool,
    rates: Array,
) -> None:
    """By linear least squares along the line."""
    # By each rate, and last at rates of 0: the car's curvature, heading and offset, and its error.
    bend, heading = scratch(0.0, _TERMS), scratch(0.0, _TERMS)
    left, error = scratch(0.0, _TERMS), scratch(0.0, _TERMS)
    normal, start = scratch_table(0.0, RATES, _TERMS), ego_offset(line)
    for i in range(_TERMS):
        bend[i] = heading[i] = left[i] = 0.0
        for j in range(RATES):
            normal[j, i] = 0.0
    bend[RATES], left[RATES], arc, knot, along = curvature, start, 0.0, 0, heading_at(line, 0.0)
    lead = _LEAD + _LEAD_TIME * speed
    for k in range(STEPS):
        knot += k == _KNOTS[knot + 1]
        step = travel[k + 1] - travel[k]
        # The inside of a bend is shorter than the line.
        inwards = (heading_at(line, arc + step) - along) / step * _offset_on(path, arc)
        arc += step / (1.0 - min(max(inwards, -0.5), 0.5))
        before, along = along, heading_at(line, arc)
        for i in range(_TERMS):
            change = STEP * (i == knot)
            if keeps_first and knot == 0:
                change = (i == RATES) * (_steered(bend[i], rates[0], STEP) - bend[i])
            turn = step * (bend[i] + 0.5 * change)
            left[i] += step * (heading[i] + 0.5 * turn)
            heading[i], bend[i] = heading[i] + turn, bend[i] + change
        left[RATES] -= step * 0.5 * (before + along)
        for i in range(_TERMS):
            error[i] = left[i] + lead * heading[i]
        error[RATES] -= lead * along + _offset_on(path, arc + lead - delay * speed)
        for i in range(RATES):
            for j in range(_TERMS):
                normal[i, j] += error[i] * error[j]
        normal[knot, knot] += _JERK_WEIGHT * ((step / STEP) ** 2 + _SLOW_SQUARE) ** 2
    for i in range(RATES - 1, 0, -1):  # from the last rate, so that the later ones can make up for the first's gain
        for other in range(i):
            factor = normal[other, i] / normal[i, i]
            for j in range(_TERMS):
                normal[other, j] -= factor * normal[i, j]
    for i in range(RATES):
        known, seconds = normal[i, RATES], STEP * (_KNOTS[i + 1] - _KNOTS[i])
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
def write_poses(travel: Array, rates: Array, curvature: float, speeds: Array, out: Array) -> None:
    """(8, 3) along the fitted path, at the plan's own `speeds` (STEPS,)."""
    headings, knot = scratch(0.0, STATES), 0
    headings[0] = 0.0
    for k in range(STEPS):
        knot += k == _KNOTS[knot + 1]
        before, curvature = curvature, _steered(curvature, rates[knot], STEP)
        headings[k + 1] = headings[k] + (travel[k + 1] - travel[k]) * 0.5 * (before + curvature)
    x = y = heading = driven = 0.0
    at = 0
    for k in range(STEPS):
        step = STEP * speeds[k]
        driven += step
        while at < STEPS - 1 and travel[at + 1] < driven:
            at += 1
        share = (driven - travel[at]) / (travel[at + 1] - travel[at])
        turned = headings[at] + share * (headings[at + 1] - headings[at])
        cos, sin = cos_sin(0.5 * (heading + turned))
        x, y, heading = x + step * cos, y + step * sin, turned
        out[k // 2, 0], out[k // 2, 1], out[k // 2, 2] = x, y, heading
