"""What a steered driver sees, as one vector. Most of it is in the frame of its own path. docs/selfplay.md lists it."""

from __future__ import annotations

import math

from driving.compiled.jit import helper, inline
from driving.compiled.wide import WIDTH, lowest_bit, scratch, scratch_table, sqrt
from driving.geometry.boxes import Box
from driving.geometry.poses import LEVEL_GAP, wrap
from driving.geometry.vehicle import tangent
from driving.support.arrays import Array
from driving.traffic import cues, tables
from driving.traffic.steered import bodies as body
from driving.traffic.steered import roadside as road
from driving.traffic.steered.bodies import box_of, near_bits
from driving.traffic.steered.motion import heading_at, project
from driving.traffic.steered.roadside import Roadside
from driving.traffic.tables import ACCELERATION, ARC, GREEN, LEFT, RED, SPEED, STOOD_AT, WHEEL, YELLOW, Traffic

OFFSETS = (-3.4, -2.0, -1.1, -0.5, 0.0, 0.5, 1.1, 2.0, 3.4)  # m to the left of the path
TRIALS = (0.0, -4.0, -1.5, 1.0, 2.2)  # m/s²; each has the risk of keeping it up
CORRIDORS, NEIGHBOURS = len(OFFSETS) + 1, 6  # the last corridor is at the driver's present offset
CORRIDOR_SIZE, _NEIGHBOUR_SIZE = 4, 18
# Where each part begins.
OWN, LINE, ROAD = 0, 11, 18
CORRIDOR = ROAD + road.COLUMNS
NEIGHBOUR = CORRIDOR + CORRIDORS * CORRIDOR_SIZE
RISK = NEIGHBOUR + NEIGHBOURS * _NEIGHBOUR_SIZE
SIZE = RISK + len(TRIALS)
BRAKING = NEIGHBOUR - CORRIDOR_SIZE + 1  # what is needed at the present offset, in units of 4 m/s²

SIGN, SIGN_REACH = 4, 1.2  # a line's kind, after the signals' states; m before its place within which a stop counts
_LINE_SIGHT, _SIGHT, _SIGHT_AHEAD = 70.0, 48.0, 20.0  # m; others are seen within a circle about a point ahead
_MARGIN, _WARY = 0.15, 0.6  # m beside a corridor, and beside a forecast
_MOVING = 0.3  # m/s
_FORECASTS, _FORECAST_STEP = 11, 0.4  # s
ROOM_SCALE = 0.3
_ROAD_SCALES = (0.1, 3.0, 1.5, 1.0, *[ROOM_SCALE] * 6, *[1.0] * 5, 1 / road.FURTHEST_JUNCTION)
_GAP, _LEAD, _BEHIND = range(3)


def gap_of(nearness: Array) -> Array:
    """The metres that a corridor's first feature stands for."""
    return 16.0 / nearness.clip(min=1e-6) - 8.0


@inline
def _clipped(value: float, most: float) -> float:
    return min(max(value, -most), most)


@inline
def _nearness(distance: float, half: float) -> float:
    """1 at no distance, a half at `half`, and 0 at infinity."""
    return half / (half + max(distance, 0.0))


@inline
def _braking(closing: float, gap: float) -> float:
    """What is needed to stop closing within a gap, in units of 4 m/s²."""
    return min(max(closing, 0.0) ** 2 / (8.0 * max(gap, 0.3)), 2.0)


@helper
def next_line(traffic: Traffic, d: int, step: int, driver: Array, signals: Array) -> tuple[float, int]:
    """The metres to the next place where the driver may have to wait, and a signal's state, or SIGN; or else 0.

    A logged wait, and the end of a path where its vehicle stays, count as red lights.
    """
    cue, arc = traffic.cues[d], driver[ARC]
    path, passed = int(cue[cues.PATH]), -1.0 - traffic.halves[int(cue[cues.AGENT]), 0]
    nearest, kind = (tables.length_of(traffic, path) - arc, RED) if cue[cues.STAYS] else (math.inf, 0)
    for n in range(traffic.paths[path, tables.FIRST_STOP], traffic.paths[path, tables.END_STOP]):
        left, signal, shown = traffic.stops[n, 0] - arc, int(traffic.stops[n, 1]), 0
        if signal >= 0:
            shown = int(signals[signal])
        elif signal == cues.STOP_SIGN:
            shown = SIGN * (driver[STOOD_AT] < traffic.stops[n, 0] - SIGN_REACH)
        elif signal == cues.UNTIL_STEP:
            shown = RED * (step < traffic.stops[n, 2])
        # A green light must not hide a wait just behind it.
        if shown and left > passed and left + 15.0 * (shown == GREEN) < nearest + 15.0 * (kind == GREEN):
            nearest, kind = left, shown
    return (nearest, kind) if nearest < _LINE_SIGHT else (math.inf, 0)


@helper
def describe(
    traffic: Traffic,
    roadside: Roadside,
    d: int,
    step: int,
    driver: Array,
    agent: Array,
    signals: Array,
    bodies: Array,
    count: int,
    out: Array,
) -> float:
    """Fill the first SIZE numbers of `out`. Gives the gap to whatever is next ahead at the driver's present offset."""
    i, path, speed = int(traffic.cues[d, cues.AGENT]), int(traffic.cues[d, cues.PATH]), driver[SPEED]
    half_length, half_width = traffic.halves[i, 0], traffic.halves[i, 1]
    row = tables.sample_at(traffic, path, driver[ARC])[0]
    out[OWN], out[OWN + 1], out[OWN + 2] = 0.1 * speed, min(speed, 1.0), driver[ACCELERATION] / 3.0
    out[OWN + 3] = _clipped(speed * speed * tangent(driver[WHEEL]) / roadside.axles[d, 1] / 3.0, 3.0)
    out[OWN + 4], out[OWN + 5] = 3.0 * driver[WHEEL], _clipped(0.5 * driver[LEFT], 4.0)
    out[OWN + 6] = _clipped(4.0 * wrap(agent[tables.HEADING] - heading_at(traffic, path, driver[ARC])), 3.0)
    out[OWN + 7], out[OWN + 8] = _clipped(half_length - 2.4, 1.5), _clipped(5.0 * (half_width - 1.0), 1.0)
    out[OWN + 9] = _clipped((speed - roadside.road[row, road.LIMIT]) / 3.0, 2.0)
    out[OWN + 10] = _clipped((speed - traffic.samples[row, tables.BEND_SPEED]) / 3.0, 2.0)

    to_line, kind = next_line(traffic, d, step, driver, signals)
    halts = kind > GREEN
    out[LINE], out[LINE + 1] = halts * _nearness(to_line, 10.0), halts * _braking(speed, to_line)
    out[LINE + 2] = halts * (1.0 - _clipped(to_line, 4.0) / 4.0)
    out[LINE + 3], out[LINE + 4], out[LINE + 5] = kind == RED, kind == YELLOW, kind == SIGN
    out[LINE + 6] = (kind == GREEN) * _nearness(to_line, 20.0)
    for column in range(road.COLUMNS):
        out[ROAD + column] = roadside.road[row, column] * _ROAD_SCALES[column]

    corridors, threats, chosen = scratch_table(0.0, 3, CORRIDORS), scratch(0.0, NEIGHBOURS), scratch(0, NEIGHBOURS)
    for k in range(CORRIDORS):
        corridors[_GAP, k], corridors[_LEAD, k], corridors[_BEHIND, k] = math.inf, 0.0, math.inf
    for k in range(NEIGHBOURS):
        threats[k], chosen[k] = math.inf, -1
    own = agent[tables.X], agent[tables.Y], agent[tables.COS], agent[tables.SIN], half_length, half_width
    # Where it would be in 2 s, even if it stands now, since it must know what it would meet on setting off.
    goal = traffic.samples[tables.sample_at(traffic, path, driver[ARC] + 2.0 * max(speed, 4.0))[0]]
    own_vx, own_vy = 0.5 * (goal[tables.X] - own[0]), 0.5 * (goal[tables.Y] - own[1])
    for first in range(0, count, WIDTH):
        near = near_bits(bodies, first, count, own[0] + _SIGHT_AHEAD * own[2], own[1] + _SIGHT_AHEAD * own[3], _SIGHT)
        while near:
            n, near = first + lowest_bit(near), near & (near - 1)
            dx, dy = bodies[body.X, n] - own[0], bodies[body.Y, n] - own[1]
            distance = sqrt(dx * dx + dy * dy)
            if bodies[body.AGENT, n] == i or abs(bodies[body.Z, n] - agent[tables.Z]) > LEVEL_GAP + 0.1 * distance:
                continue
            _enter_in_corridors(traffic, path, driver, own, bodies, n, corridors)
            vx, vy = bodies[body.VX, n] - own_vx, bodies[body.VY, n] - own_vy
            time = min(max(-(dx * vx + dy * vy) / (vx * vx + vy * vy + 1e-6), 0.0), 4.0)
            threat = sqrt((dx + time * vx) ** 2 + (dy + time * vy) ** 2) + 0.15 * distance
            threat += 6.0 * (bodies[body.VX, n] ** 2 + bodies[body.VY, n] ** 2 < _MOVING * _MOVING)
            k = NEIGHBOURS
            while k > 0 and threats[k - 1] > threat:
                k -= 1
                if k + 1 < NEIGHBOURS:
                    threats[k + 1], chosen[k + 1] = threats[k], chosen[k]
            if k < NEIGHBOURS:
                threats[k], chosen[k] = threat, n
    for k in range(CORRIDORS):
        at, gap, lead = CORRIDOR + k * CORRIDOR_SIZE, corridors[_GAP, k], corridors[_LEAD, k]
        out[at], out[at + 1] = 2.0 * _nearness(gap, 8.0), _braking(speed - lead, gap - 0.5)
        out[at + 2], out[at + 3] = 0.1 * lead, _nearness(corridors[_BEHIND, k], 4.0)
    for k in range(len(TRIALS)):
        out[RISK + k] = 0.0
    for k in range(NEIGHBOURS):
        at = NEIGHBOUR + k * _NEIGHBOUR_SIZE
        for column in range(_NEIGHBOUR_SIZE):
            out[at + column] = 0.0
        if threats[k] < 20.0:
            _describe_neighbour(traffic, path, driver, own, bodies, chosen[k], out, at)
            out[at + _NEIGHBOUR_SIZE - 1] = 2.0 * _nearness(threats[k], 4.0)
    return float(corridors[_GAP, CORRIDORS - 1])


@inline
def _extents(box: Box, sample: Array) -> tuple[float, float]:
    """Half of how long and how wide a box is, along and across a path."""
    cos, sin = sample[tables.COS], sample[tables.SIN]
    along, across = abs(box[2] * cos + box[3] * sin), abs(box[3] * cos - box[2] * sin)
    return box[4] * along + box[5] * across, box[4] * across + box[5] * along


@inline
def _enter_in_corridors(
    traffic: Traffic, path: int, driver: Array, own: Box, bodies: Array, n: int, corridors: Array
) -> None:
    box = box_of(bodies, n)
    arc, left, row, missed = project(traffic, path, driver[ARC], box[0], box[1], 4)
    if missed > 3.0 or abs(left) > 9.0:
        return
    sample = traffic.samples[row]
    length, width = _extents(box, sample)
    gap, reach = abs(arc - driver[ARC]) - own[4] - length, own[5] + width + _MARGIN
    lead = bodies[body.VX, n] * sample[tables.COS] + bodies[body.VY, n] * sample[tables.SIN]
    for k in range(CORRIDORS):
        if abs(left - (OFFSETS[k] if k < len(OFFSETS) else driver[LEFT])) < reach:
            if arc < driver[ARC]:
                corridors[_BEHIND, k] = min(corridors[_BEHIND, k], gap - 2.0 * (lead - driver[SPEED]) * (gap > 0.0))
            elif gap < corridors[_GAP, k]:
                corridors[_GAP, k], corridors[_LEAD, k] = gap, lead


@inline
def _describe_neighbour(
    traffic: Traffic, path: int, driver: Array, own: Box, bodies: Array, n: int, out: Array, at: int
) -> None:
    box, vx, vy, speed = box_of(bodies, n), bodies[body.VX, n], bodies[body.VY, n], driver[SPEED]
    dx, dy = box[0] - own[0], box[1] - own[1]
    x, y, close = dx * own[2] + dy * own[3], dy * own[2] - dx * own[3], 2.0 / (5.0 + sqrt(dx * dx + dy * dy))
    out[at], out[at + 1], out[at + 2], out[at + 3] = 0.05 * x, 0.05 * y, close * x, close * y
    out[at + 4], out[at + 5] = box[2] * own[2] + box[3] * own[3], box[3] * own[2] - box[2] * own[3]
    out[at + 6], out[at + 7] = 0.15 * (vx * own[2] + vy * own[3]), 0.15 * (vy * own[2] - vx * own[3])
    out[at + 8] = min(0.4 * box[4], 2.0)
    arc, left, row, _ = project(traffic, path, driver[ARC], box[0], box[1], 3)
    sample = traffic.samples[row]
    side = math.copysign(1.0, left - driver[LEFT])
    out[at + 9] = side * _nearness(abs(left - driver[LEFT]) - own[5] - _extents(box, sample)[1], 1.5)
    out[at + 10] = _clipped(0.4 * side * (vx * sample[tables.SIN] - vy * sample[tables.COS]), 2.0)
    out[at + 11] = 0.15 * (vx * sample[tables.COS] + vy * sample[tables.SIN] - speed)
    curvature, pace = bodies[body.CURVATURE, n], sqrt(vx * vx + vy * vy)
    out[at + 16] = _clipped(10.0 * curvature, 2.0)
    if arc < driver[ARC] and abs(left - driver[LEFT]) < 1.5:  # it follows, and must keep its own distance
        return
    # If it keeps its speed, and its turn fades: when and where it is in the driver's way.
    first = True
    for k in range(_FORECASTS if pace > _MOVING else 0):
        time = k * _FORECAST_STEP
        arc, left, row, missed = project(traffic, path, arc, box[0], box[1], 2 if first else 1)
        length, width = _extents(box, traffic.samples[row])
        aside = abs(left - driver[LEFT]) - own[5] - width
        if missed < 8.0 and aside < _WARY and arc > driver[ARC] - own[4] - length:
            ahead, reach = arc - driver[ARC], own[4] + length
            if first:
                gap, first = ahead - reach, False
                out[at + 12], out[at + 13] = _nearness(time, 1.5), 2.0 * _nearness(gap, 8.0)
                out[at + 14], out[at + 15] = _clipped(0.5 * (gap / max(speed, 1.0) - time), 1.5), _braking(speed, gap)
            weight = 2.0 * _nearness(time, 2.0) * min(1.0 - aside / _WARY, 1.0)
            for trial in range(len(TRIALS)):
                moving = min(time, speed / -TRIALS[trial]) if TRIALS[trial] < 0.0 else time
                apart = abs(ahead - moving * (speed + 0.5 * TRIALS[trial] * moving)) - reach
                out[RISK + trial] = max(out[RISK + trial], weight * min(1.0 - apart / (2.0 + time), 1.0))
        turn = _clipped(curvature * pace * _FORECAST_STEP, 0.5)
        cos, sin, curvature = 1.0 - 0.5 * turn * turn, turn - turn * turn * turn / 6.0, 0.8 * curvature
        x, y = box[0] + _FORECAST_STEP * vx, box[1] + _FORECAST_STEP * vy
        box = x, y, cos * box[2] - sin * box[3], sin * box[2] + cos * box[3], box[4], box[5]
        vx, vy = cos * vx - sin * vy, sin * vx + cos * vy
