"""Where an agent will be, along the route and beside it, if it keeps its speed."""

from __future__ import annotations

from driving.compiled.jit import helper, inline
from driving.compiled.wide import sqrt
from driving.models.route.line import COS, SIN, project
from driving.scene.segment_kinds import JUNCTION_LANE_CENTRE, LANE_CENTRE
from driving.scene.tracks import AgentKind
from driving.support.arrays import Array

TIMES = (0.0, 0.75, 1.5, 2.5, 3.5)  # s
# Columns of a forecast. Each pair is along the line and across it: m, m/s, and from 0 to 1 how the box is turned.
ARC, ASIDE, FORWARD, DRIFT, ALONG, ACROSS = range(6)
COLUMNS = 6
MOVING = 0.4  # m/s
_DRIFTS_FOR = 1.5  # s that a vehicle keeps moving across its lane
_HALF_LANE, _JOINED = 1.6, 0.3  # m
_PEDESTRIAN = int(AgentKind.PEDESTRIAN)


@helper
def forecast(line: Array, segments: Array, agent: Array, out: Array) -> bool:
    """`out` (TIMES, COLUMNS), unless the agent is too far from the line to matter.

    A vehicle on the route goes on along it, and one that runs beside it keeps to its own lane. The rest go straight.
    """
    x, y, cos, sin, vx, vy = 1.0 * agent[0], 1.0 * agent[1], 1.0 * agent[2], 1.0 * agent[3], agent[4], agent[5]
    pace, now = sqrt(1.0 * vx * vx + vy * vy), out[0]
    _place(line, x, y, cos, sin, 1.0 * vx, 1.0 * vy, now)
    if abs(now[ASIDE]) > 9.0 + 4.0 * pace:
        return False
    follows = now[ALONG] > 0.9 and abs(now[ASIDE]) < 9.0 and agent[8] != _PEDESTRIAN
    if follows and pace > 1.0 and abs(now[ASIDE]) > _HALF_LANE and _in_its_lane(line, segments, agent, out):
        return True
    for t in range(1, len(TIMES)):
        time = TIMES[t] * (pace > MOVING)
        if follows or not time:
            for column in range(COLUMNS):
                out[t, column] = now[column]
            out[t, ARC] += time * now[FORWARD]
            out[t, ASIDE] += min(time, _DRIFTS_FOR) * now[DRIFT]
            out[t, DRIFT] *= time < _DRIFTS_FOR
        else:
            _place(line, x + time * vx, y + time * vy, cos, sin, 1.0 * vx, 1.0 * vy, out[t])
    return True


@helper
def _place(line: Array, x: float, y: float, cos: float, sin: float, vx: float, vy: float, out: Array) -> None:
    out[ARC], out[ASIDE], piece = project(line, x, y)
    its_cos, its_sin = line[COS, piece], line[SIN, piece]
    out[FORWARD], out[DRIFT] = vx * its_cos + vy * its_sin, vy * its_cos - vx * its_sin
    out[ALONG], out[ACROSS] = abs(cos * its_cos + sin * its_sin), abs(sin * its_cos - cos * its_sin)


@helper
def _in_its_lane(line: Array, segments: Array, agent: Array, out: Array) -> bool:
    """Fills the forecast, if the agent is in an observed lane. Past the last segment it runs beside the line."""
    index = _lane_at(segments, 1.0 * agent[0], 1.0 * agent[1], 1.0 * agent[2], 1.0 * agent[3], _HALF_LANE, -1)
    if index < 0:
        return False
    x, y, cos, sin, length = _segment(segments, index)
    dx, dy = agent[0] - x, agent[1] - y
    at, left = dx * cos + dy * sin, dy * cos - dx * sin
    speed, drift = agent[4] * cos + agent[5] * sin, agent[5] * cos - agent[4] * sin
    for t in range(1, len(TIMES)):
        at += (TIMES[t] - TIMES[t - 1]) * speed
        while index >= 0 and at > length:
            index = _lane_at(segments, x + length * cos, y + length * sin, cos, sin, _JOINED, index)
            if index >= 0:
                at -= length
                x, y, cos, sin, length = _segment(segments, index)
        on, aside = min(at, length), left + min(TIMES[t], _DRIFTS_FOR) * drift
        _place(line, x + on * cos - aside * sin, y + on * sin + aside * cos, cos, sin, speed * cos, speed * sin, out[t])
        out[t, ARC] += (at - on) * (1.0 if out[t, FORWARD] > 0.0 else -1.0)
    return True


@inline
def _segment(segments: Array, index: int) -> tuple[float, float, float, float, float]:
    """Its start, its direction and its length."""
    row = segments[index]
    length = max(sqrt(1.0 * row[2] * row[2] + row[3] * row[3]), 1e-3)
    return 1.0 * row[0], 1.0 * row[1], row[2] / length, row[3] / length, length


@helper
def _lane_at(segments: Array, x: float, y: float, cos: float, sin: float, reach: float, after: int) -> int:
    """The straightest lane segment within `reach` of a point, or -1. One that comes `after` another starts there."""
    best, straightest = -1, 0.8
    for index in range(len(segments)):
        row = segments[index]
        dx, dy = x - row[0], y - row[1]
        if after >= 0 and (abs(dx) + abs(dy) > reach or index == after):
            continue
        if LANE_CENTRE <= row[4] <= JUNCTION_LANE_CENTRE:
            _, _, its_cos, its_sin, length = _segment(segments, index)
            at, aligned = dx * its_cos + dy * its_sin, cos * its_cos + sin * its_sin
            if -_JOINED <= at < length and abs(dy * its_cos - dx * its_sin) < reach and aligned > straightest:
                best, straightest = index, aligned
    return best
