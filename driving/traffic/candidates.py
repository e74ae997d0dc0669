"""What a learned driver knows, and what would come of each of its candidate plans."""

from __future__ import annotations

import math

from driving.compiled.jit import helper, inline
from driving.compiled.wide import scratch_table, sqrt
from driving.geometry.boxes import overlap
from driving.geometry.poses import DT, LEVEL_GAP
from driving.support.arrays import Array
from driving.traffic import cues
from driving.traffic.rules import Ego, busy, drift_towards, in_the_way, wanted_speed
from driving.traffic.tables import (
    ACCELERATION,
    ARC,
    COS,
    DRIVING,
    END_STOP,
    FIRST_STOP,
    LEFT,
    PHASE,
    PRESENT,
    RED,
    SIN,
    SPEED,
    VX,
    VY,
    YELLOW,
    Traffic,
    X,
    Y,
    Z,
    agent_box,
    length_of,
    sample_at,
)

STATE_SIZE, KNOTS = 12, 4  # a plan is an acceleration for each second, and then an offset from the path
# Columns of a candidate's outlook. Those from HIT on are 0 if it never happens, and else near 1 the sooner it does.
PUSH, ASIDE, PACE, HASTE, DELAY, JOLT, EFFORT, CROWDING, HIT, HIT_EGO, CROSS_EGO, OVERRUN = range(12)
OUTLOOK_SIZE = 12
TICKS, _TICK = 20, 0.2  # of a forecast; s
NEIGHBOURS = 14  # and two more for the ego: as it goes on, and as it brakes
FORECAST_ROWS = (NEIGHBOURS + 2) * TICKS
_FAR, _BRUSH = 100.0, 0.3  # m
_EGO_REACTION, _EGO_BRAKING = 0.6, 3.0  # s and m/s²: what can be asked of it


@inline
def _squash(value: float, scale: float) -> float:
    return 2.0 * value / (abs(value) + scale)


@helper
def _next_stop(traffic: Traffic, d: int, step: int, agents: Array, drivers: Array, signals: Array, ego: Ego) -> tuple:
    """The metres to where it must wait, and for how many seconds more."""
    cue, arc, speed = traffic.cues[d], drivers[d, ARC], drivers[d, SPEED]
    path = int(cue[cues.PATH])
    nearest, lasts = length_of(traffic, path) - arc if cue[cues.STAYS] else _FAR, _FAR
    for n in range(traffic.paths[path, FIRST_STOP], traffic.paths[path, END_STOP]):
        left, signal, seconds = traffic.stops[n, 0] - arc, int(traffic.stops[n, 1]), _FAR
        if not -1.0 < left < nearest:
            continue
        if signal == cues.UNTIL_STEP:
            seconds = DT * (traffic.stops[n, 2] - step)
        elif signal == cues.GIVE_WAY:
            seconds *= left < 30.0 and busy(traffic, n, int(cue[cues.AGENT]), agents, ego)
        else:
            seconds *= signals[signal] == RED or (signals[signal] == YELLOW and speed * speed < 6.0 * (left + 1.0))
        if seconds > 0.0:
            nearest, lasts = left, seconds
    return min(nearest, _FAR), lasts


@helper
def describe(
    traffic: Traffic, d: int, step: int, agents: Array, drivers: Array, signals: Array, ego: Ego, out: Array
) -> tuple:
    """Fill `out` (STATE_SIZE,), and give its next stop."""
    i, arc, speed = int(traffic.cues[d, cues.AGENT]), drivers[d, ARC], drivers[d, SPEED]
    stop, lasts = _next_stop(traffic, d, step, agents, drivers, signals, ego)
    box = ego[0]
    gap, lead = in_the_way(traffic, d, arc, speed, box, ego[1] * box[2], ego[1] * box[3], ego[2], 0.2)
    for j in range(len(traffic.halves)):
        if j != i and agents[j, PRESENT] and abs(agents[j, X] - agents[i, X]) + abs(agents[j, Y] - agents[i, Y]) < _FAR:
            margin = 0.2 if traffic.driven[j] else -_BRUSH
            box = agent_box(traffic, agents, j)
            its, pace = in_the_way(traffic, d, arc, speed, box, agents[j, VX], agents[j, VY], agents[j, Z], margin)
            gap, lead = (its, pace) if its < gap else (gap, lead)
    gap, lead = (max(gap, 0.1), lead) if gap < _FAR else (_FAR, speed)
    out[0], out[1], out[2] = speed / 6.0 - 1.0, min(speed, 1.0), traffic.cues[d, cues.CRUISE] / 6.0 - 1.0
    out[3] = _squash(wanted_speed(traffic, d, arc) - speed, 3.0)
    out[4] = _squash(wanted_speed(traffic, d, arc + 5.0 + 2.0 * speed) - speed, 3.0)
    out[5], out[6] = 2.0 - _squash(max(stop, 0.0), 15.0), _squash(speed * speed / (2.0 * max(stop, 0.5)), 2.0)
    out[7] = _squash(min(lasts, 20.0), 3.0) * (stop < _FAR)
    out[8], out[9] = 2.0 - _squash(gap, 12.0), _squash(lead - speed, 3.0)
    out[10], out[11] = _squash(max(speed * speed - lead * lead, 0.0) / (2.0 * gap), 2.0), _squash(speed / gap, 0.7)
    return stop, lasts


@inline
def _pose_on(traffic: Traffic, d: int, arc: float, left: float) -> tuple[float, float, float, float]:
    rows, (row, share) = traffic.samples, sample_at(traffic, int(traffic.cues[d, cues.PATH]), arc)
    cos, sin = rows[row, COS], rows[row, SIN]
    x, y = (
        rows[row, X] + share * (rows[row + 1, X] - rows[row, X]),
        rows[row, Y] + share * (rows[row + 1, Y] - rows[row, Y]),
    )
    beyond = max(arc - length_of(traffic, int(traffic.cues[d, cues.PATH])), 0.0)
    return x + beyond * cos - left * sin, y + beyond * sin + left * cos, cos, sin


@helper
def forecast(traffic: Traffic, d: int, agents: Array, drivers: Array, ego: Ego, boxes: Array) -> int:
    """Into `boxes` (FORECAST_ROWS, 6): the ego's two futures, and its neighbours' at their present speeds.

    Gives how many futures there are. A vehicle that follows this one is left out, since it must keep its own distance.
    """
    i, mine = int(traffic.cues[d, cues.AGENT]), ego[0]
    speed = max(ego[1], 0.0) * (abs(ego[2] - agents[i, Z]) <= LEVEL_GAP)
    for tick in range(TICKS):
        time = _TICK * (tick + 1)
        braking = min(max(time - _EGO_REACTION, 0.0), speed / _EGO_BRAKING)
        braked = speed * (min(time, _EGO_REACTION) + braking) - 0.5 * _EGO_BRAKING * braking * braking
        for future, way in enumerate((speed * time, braked)):
            box = boxes[future * TICKS + tick]
            box[0], box[1], box[2], box[3] = mine[0] + way * mine[2], mine[1] + way * mine[3], mine[2], mine[3]
            box[4], box[5] = mine[4] + 0.2, mine[5] + 0.2
    ranks, count = scratch_table(0.0, NEIGHBOURS, 2), 0
    for j in range(len(traffic.halves)):
        if j == i or not agents[j, PRESENT] or abs(agents[j, Z] - agents[i, Z]) > LEVEL_GAP:
            continue
        dx, dy = agents[j, X] - agents[i, X], agents[j, Y] - agents[i, Y]
        ahead, aside = dx * agents[i, COS] + dy * agents[i, SIN], dy * agents[i, COS] - dx * agents[i, SIN]
        pace = sqrt(agents[j, VX] * agents[j, VX] + agents[j, VY] * agents[j, VY])
        follows = agents[j, COS] * agents[i, COS] + agents[j, SIN] * agents[i, SIN] > 0.7 and abs(aside) < 1.8
        rank = sqrt(0.25 * ahead * ahead + aside * aside) - 2.0 * pace
        if (ahead < 0.0 and (follows or (pace < 0.5 and ahead < -4.0))) or rank > 12.0 + 2.0 * drivers[d, SPEED]:
            continue
        place = count
        if count == NEIGHBOURS:
            place = 0
            for n in range(NEIGHBOURS):
                place = n if ranks[n, 0] > ranks[place, 0] else place
            if ranks[place, 0] <= rank:
                continue
        ranks[place, 0], ranks[place, 1], count = rank, j, min(count + 1, NEIGHBOURS)
    for n in range(count):
        j, cue = int(ranks[n, 1]), -1
        for other in range(len(traffic.cues) * traffic.driven[j]):
            cue = other if traffic.cues[other, cues.AGENT] == j and drivers[other, PHASE] == DRIVING else cue
        margin = 0.1 if cue >= 0 or abs(agents[j, VX]) + abs(agents[j, VY]) > 0.5 else -_BRUSH
        for tick in range(TICKS):
            time, box = _TICK * (tick + 1), boxes[(n + 2) * TICKS + tick]
            if cue >= 0:
                arc = drivers[cue, ARC] + time * drivers[cue, SPEED]
                box[0], box[1], box[2], box[3] = _pose_on(traffic, cue, arc, drivers[cue, LEFT])
            else:
                box[0], box[1] = agents[j, X] + time * agents[j, VX], agents[j, Y] + time * agents[j, VY]
                box[2], box[3] = agents[j, COS], agents[j, SIN]
            box[4], box[5] = max(traffic.halves[j, 0] + margin, 0.0), max(traffic.halves[j, 1] + margin, 0.0)
    return count + 2


@helper
def foresee(
    traffic: Traffic, d: int, driver: Array, plan: Array, stop: tuple, boxes: Array, futures: int, out: Array
) -> None:
    """Fill `out` (OUTLOOK_SIZE,) by driving a plan (KNOTS + 1,) for 4 s among the forecast's `boxes`."""
    arc, speed, push, left = driver[ARC], driver[SPEED], driver[ACCELERATION], driver[LEFT]
    halves = traffic.halves[int(traffic.cues[d, cues.AGENT])]
    for column in range(OUTLOOK_SIZE):
        out[column] = 0.0
    out[PUSH], out[ASIDE] = plan[0] / 3.0, abs(plan[KNOTS]) / 1.5
    out[JOLT] = abs(max(plan[0], -2.0 * speed) - push) / 3.0
    for tick in range(TICKS):
        push += 0.5 * (plan[tick * KNOTS // TICKS] - push)
        faster = max(speed + _TICK * push, 0.0)
        arc, out[EFFORT] = arc + 0.5 * _TICK * (speed + faster), out[EFFORT] + abs(faster - speed) / _TICK / 2.0 / TICKS
        speed, soon = faster, 1.0 - tick / (TICKS + 4)
        left += _TICK * drift_towards(plan[KNOTS], left, speed)
        spare = wanted_speed(traffic, d, arc) - speed
        out[PACE] += speed / 10.0 / TICKS
        out[HASTE], out[DELAY] = out[HASTE] + max(-spare, 0.0) / 3.0 / TICKS, out[DELAY] + max(spare, 0.0) / 5.0 / TICKS
        if arc - driver[ARC] > stop[0] + 0.5 and _TICK * tick < stop[1]:
            out[OVERRUN] = max(out[OVERRUN], soon)
        x, y, cos, sin = _pose_on(traffic, d, arc, left)
        room = 0.75 + 0.35 * speed  # half of what it likes ahead of it
        own, roomy = (
            (x, y, cos, sin, halves[0], halves[1]),
            (x + room * cos, y + room * sin, cos, sin, halves[0] + room, halves[1]),
        )
        crowded = False
        for future in range(futures):
            row = boxes[future * TICKS + tick]
            box = row[0], row[1], row[2], row[3], row[4], row[5]
            if math.fabs(box[0] - x) + math.fabs(box[1] - y) < 1.5 * (2 * room + halves[0] + box[4]) + 3.0 and overlap(
                roomy, box
            ):
                crowded |= future != 1
                column = CROSS_EGO if future == 0 else HIT_EGO if future == 1 else HIT
                out[column] = max(out[column], soon * overlap(own, box))
        out[CROWDING] += 2.0 * crowded * soon / TICKS
