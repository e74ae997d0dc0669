"""The vector observation, restated along the route: what a small network would otherwise spend its size on.

It reads nothing but `Features`, so it knows no more than any planner does.
"""

from __future__ import annotations

import math

import numpy as np

from driving.compiled.jit import helper, inline, kernel
from driving.compiled.threads import run_ranges
from driving.compiled.wide import scratch_table, sqrt
from driving.scene.observation import Features
from driving.scene.segment_kinds import JUNCTION_LANE_CENTRE, LANE_CENTRE, ROAD_EDGE, STOP_SIGN_LINE
from driving.scene.tracks import AgentKind, SignalState
from driving.support.arrays import Array, for_kernel

AGENTS, AGENT_SIZE = 20, 26
_AIMS = (1, 2, 3, 4, 5, 6, 8, 10, 13)  # route points whose bearing is given
_STATIONS = (0, 1, 2, 3, 4, 6, 8, 11)  # route points at which the road is cut across
_EGO_SIZE, _AIM_SIZE, _STATION_SIZE, CONTROLS_SIZE = 11, 3, 7, 12
_FIRST_AIM = _EGO_SIZE
_FIRST_STATION = _FIRST_AIM + _AIM_SIZE * len(_AIMS)
_FIRST_CONTROL = _FIRST_STATION + _STATION_SIZE * len(_STATIONS)
SCENE_SIZE = _FIRST_CONTROL + CONTROLS_SIZE

_PIECES = 15  # of the route, between its 16 points
_X, _Y, _COS, _SIN, _LENGTH, _ARC = range(6)
_USUAL_LIMIT, _TOP_SPEED = 30 / 3.6, 14.0  # m/s, as on the generated roads
_CENTRE, _NOSE = 1.5, 4.0  # m from the rear axle, roughly
_WIDEST = 12.0  # m to either side of a station
_FAR = 1e3
_PEDESTRIAN, _BICYCLE = int(AgentKind.PEDESTRIAN), int(AgentKind.BICYCLE)
_GREEN, _YELLOW, _RED = int(SignalState.GREEN), int(SignalState.YELLOW), int(SignalState.RED)


def encode(features: Features, threads: int = 1) -> dict[str, Array]:
    """`scene` (B, SCENE_SIZE) and `agents` (B, AGENTS, AGENT_SIZE), float32 and of order one."""
    parts = [for_kernel(part, np.float32) for part in features[:4]]
    count = len(parts[0])
    scene, agents = np.zeros((count, SCENE_SIZE), np.float32), np.zeros((count, AGENTS, AGENT_SIZE), np.float32)
    run_ranges(_encode, count, threads, 128, *parts, scene, agents)
    return {"scene": scene, "agents": agents}


def urgency(agents: Array) -> Array:
    """(B, AGENTS) of encoded agents: more for those that will pass close soon, or are close ahead on the route."""
    passing = agents[..., 17] + 0.5 * agents[..., 16] + 0.5 * np.abs(agents[..., 0]) + (agents[..., 0] < -0.5)
    ahead = np.maximum(agents[..., 13], 0.0) + 0.7 * np.abs(agents[..., 11]) + 2.0 * (agents[..., 10] < 0.0)
    return agents[..., -1] * (10.0 - np.minimum(passing, ahead))


def stop_gaps(scene: Array) -> Array:
    """(B, 2) of encoded scenes: the metres to a red or yellow light, and to a stop sign that is owed; or far."""
    controls = scene[:, _FIRST_CONTROL:]
    squashed, applies = controls[:, [1, 4]], np.column_stack([controls[:, 9] + controls[:, 10], controls[:, 3]]) > 0
    return np.where(applies, _unsquashed(squashed), _FAR)


def junction_gaps(scene: Array) -> Array:
    """(B,) of encoded scenes: the metres to the next junction, or far."""
    applies, squashed = scene[:, _FIRST_CONTROL + 6 : _FIRST_CONTROL + 8].T
    return np.where(applies > 0, _unsquashed(squashed), _FAR)


def _unsquashed(gaps: Array) -> Array:
    return 10.0 * gaps / (2.0 - np.abs(gaps))


@inline
def squash(value: float, scale: float) -> float:
    """Fine near zero, and bounded by 2."""
    return 2.0 * value / (abs(value) + scale)


@kernel
def _encode(
    begin: int, end: int, egos: Array, agents: Array, segments: Array, routes: Array, scene: Array, tokens: Array
) -> None:
    pieces = scratch_table(0.0, _PIECES, 6)
    for b in range(begin, end):
        _lay_route(routes[b], pieces)
        _encode_ego(egos[b], routes[b], pieces, scene[b])
        _encode_road(segments[b], pieces, scene[b])
        _encode_controls(segments[b], pieces, egos[b, 0], scene[b])
        _encode_agents(agents[b], pieces, egos[b, 0], tokens[b])


@inline
def _lay_route(route: Array, pieces: Array) -> None:
    cos, sin, arc = 1.0, 0.0, 0.0
    for i in range(_PIECES):
        dx, dy = route[i + 1, 0] - route[i, 0], route[i + 1, 1] - route[i, 1]
        length = sqrt(1.0 * dx * dx + dy * dy)
        if length > 0.1:  # past the route's end, points repeat
            cos, sin = dx / length, dy / length
        pieces[i, _X], pieces[i, _Y], pieces[i, _COS], pieces[i, _SIN] = route[i, 0], route[i, 1], cos, sin
        pieces[i, _LENGTH], pieces[i, _ARC] = length, arc
        arc += length


@helper
def _project(pieces: Array, x: float, y: float) -> tuple[float, float, int]:
    """Metres along the route and to its left, and the piece. The route goes straight on at both ends."""
    best, arc, left, nearest = math.inf, 0.0, 0.0, 0
    for i in range(_PIECES):
        dx, dy = x - pieces[i, _X], y - pieces[i, _Y]
        along, aside = dx * pieces[i, _COS] + dy * pieces[i, _SIN], dy * pieces[i, _COS] - dx * pieces[i, _SIN]
        held = min(max(along, -_FAR if i == 0 else 0.0), _FAR if i == _PIECES - 1 else pieces[i, _LENGTH])
        square = (along - held) * (along - held) + aside * aside
        if square < best:
            best, arc, left, nearest = square, pieces[i, _ARC] + held, aside, i
    return arc, math.copysign(sqrt(best), left), nearest


@inline
def _encode_ego(ego: Array, route: Array, pieces: Array, out: Array) -> None:
    speed, limit = ego[0], min(ego[4], _TOP_SPEED) if ego[4] > 0.0 else _USUAL_LIMIT
    out[0], out[1], out[2], out[3] = speed / 5.0 - 1.0, min(speed, 1.0), ego[1] / 2.0, squash(ego[2], 0.2)
    out[4], out[5], out[6] = 3.0 * ego[3], limit / 5.0 - 2.0, squash(limit - speed, 3.0)
    out[7], out[8], out[9], out[10] = ego[6] / 2.0, squash(ego[6], 0.7), squash(ego[7], 0.15), 3.0 * ego[2]
    for n in range(len(_AIMS)):
        i, at = _AIMS[n], _FIRST_AIM + _AIM_SIZE * n
        x, y = route[i, 0], route[i, 1]
        out[at] = squash(y / max(sqrt(1.0 * x * x + y * y), 1.0), 0.25)
        turn = pieces[i, _SIN] * pieces[i - 1, _COS] - pieces[i, _COS] * pieces[i - 1, _SIN]
        out[at + 1], out[at + 2] = squash(turn, 0.2), squash(abs(turn), 0.1)


@inline
def _encode_road(segments: Array, pieces: Array, out: Array) -> None:
    """At each station, how near the road's edges, same-way lanes and oncoming lanes are, to the left and right."""
    for n in range(len(_STATIONS)):
        piece, at = pieces[_STATIONS[n]], _FIRST_STATION + _STATION_SIZE * n
        for row in segments:
            dx, dy = row[0] - piece[_X], row[1] - piece[_Y]
            first, step = dx * piece[_COS] + dy * piece[_SIN], row[2] * piece[_COS] + row[3] * piece[_SIN]
            if first * (first + step) >= 0.0 or row[4] > ROAD_EDGE:
                continue
            share = -first / step
            left = (dy + share * row[3]) * piece[_COS] - (dx + share * row[2]) * piece[_SIN]
            side, parallel = 0 if left > 0.0 else 1, step * step > 0.8 * (row[2] * row[2] + row[3] * row[3])
            if row[4] == ROAD_EDGE:
                out[at + side] = max(out[at + side], 2.0 - 2.0 * abs(left) / _WIDEST)
            elif parallel and abs(left) > 2.0:
                column = at + (2 if step > 0.0 else 4) + side
                out[column] = max(out[column], 1.5 - 1.5 * abs(left) / _WIDEST)
            elif row[4] == JUNCTION_LANE_CENTRE and abs(left) < 2.0:
                out[at + 6] = 1.0


@inline
def _encode_controls(segments: Array, pieces: Array, speed: float, out: Array) -> None:
    """The next signal's line, owed stop sign and junction on the route."""
    light = sign = junction = _FAR
    state = 0
    for row in segments:
        if row[4] == STOP_SIGN_LINE and row[7] != _GREEN:
            arc, left, i = _project(pieces, row[0] + 0.5 * row[2], row[1] + 0.5 * row[3])
            leftwards = row[3] * pieces[i, _COS] - row[2] * pieces[i, _SIN]
            if abs(left) < -0.5 * leftwards + 0.3 and arc > -2.0:  # a line runs from the left to the right
                sign = min(sign, arc)
        elif LANE_CENTRE <= row[4] <= JUNCTION_LANE_CENTRE and row[6] and (row[7] or row[4] == JUNCTION_LANE_CENTRE):
            arc, left, i = _project(pieces, 1.0 * row[0], 1.0 * row[1])
            if abs(left) > 1.9 or arc < -1.0 or _continues(segments, row):
                continue
            junction = min(junction, arc) if row[4] == JUNCTION_LANE_CENTRE else junction
            if row[7] and arc < light:
                light, state = arc, int(row[7])
    for n, arc in enumerate((light, sign, junction)):
        if arc < _FAR:
            at, gap = _FIRST_CONTROL + 3 * n, arc - _NOSE
            out[at], out[at + 1] = 1.0, squash(gap, 10.0)
            out[at + 2] = squash(speed * speed / (2.0 * max(gap, 0.5)), 2.5)  # the braking that it would take
    out[_FIRST_CONTROL + 9], out[_FIRST_CONTROL + 10] = 2.0 * (state == _YELLOW), 2.0 * (state == _RED)
    out[_FIRST_CONTROL + 11] = state == _GREEN


@inline
def _continues(segments: Array, row: Array) -> bool:
    """Whether a like segment of the route ends where this one starts."""
    for other in segments:
        joined = abs(other[0] + other[2] - row[0]) + abs(other[1] + other[3] - row[1]) < 0.05
        if joined and other[6] and other[4] == row[4] and (other[7] > 0.0) == (row[7] > 0.0):
            return True
    return False


@inline
def _encode_agents(agents: Array, pieces: Array, speed: float, out: Array) -> None:
    """Those that are nearest, or will be in 3 s; what lies behind counts as further."""
    ranks = scratch_table(0.0, 1, 32)[0]
    for n, row in enumerate(agents):
        x, y = row[0] + 3.0 * (row[4] - speed), row[1] + 3.0 * row[5]
        now = sqrt(1.0 * row[0] * row[0] + row[1] * row[1]) - 2.0 * min(row[0], 0.0)
        ranks[n] = min(now, sqrt(x * x + y * y) - 2.0 * min(row[0], x, 0.0)) if row[9] else math.inf
    taken = 0
    for n, row in enumerate(agents):
        before = 0
        for other in range(len(agents)):
            before += (ranks[other] < ranks[n]) | ((ranks[other] == ranks[n]) & (other < n))
        if row[9] and before < AGENTS:
            _encode_agent(row, pieces, speed, out[taken])
            taken += 1


@inline
def _encode_agent(row: Array, pieces: Array, ego_speed: float, out: Array) -> None:
    x, y, cos, sin, vx, vy = 1.0 * row[0], 1.0 * row[1], row[2], row[3], row[4], row[5]
    arc, left, i = _project(pieces, x, y)
    speed, along = sqrt(1.0 * vx * vx + vy * vy), cos * pieces[i, _COS] + sin * pieces[i, _SIN]
    across = sin * pieces[i, _COS] - cos * pieces[i, _SIN]
    reach = 0.5 * (row[6] * abs(across) + row[7] * abs(along))
    out[0], out[1], out[2], out[3] = squash(x - _CENTRE, 12.0), squash(y, 4.0), cos, sin
    out[4], out[5], out[6] = speed / 6.0, min(speed, 1.0), ego_speed / 6.0
    out[7], out[8], out[9] = row[6] / 3.0, row[8] == _PEDESTRIAN, row[8] > _BICYCLE
    out[10], out[11], out[12] = arc / 30.0, squash(arc - _NOSE - 0.5 * row[6], 10.0), squash(left, 4.0)
    out[13], out[14], out[15] = squash(abs(left) - reach - 1.15, 1.5), along, across * (1.0 if left < 0.0 else -1.0)
    # The closest approach, if both keep their velocities.
    dx, ux = x - _CENTRE, vx - ego_speed
    time = min(max(-(dx * ux + y * vy) / max(ux * ux + vy * vy, 0.01), 0.0), 12.0)
    out[16], out[17] = squash(time, 3.0), squash(sqrt((dx + time * ux) ** 2 + (y + time * vy) ** 2), 4.0)
    # Where its straight way comes nearest the route ahead, and when each of the two gets there.
    nearest, its_way, our_way = _FAR, 0.0, 0.0
    for j in range(10):
        dx, dy = pieces[j, _X] - x, pieces[j, _Y] - y
        ahead = dx * cos + dy * sin
        miss = abs(dy * cos - dx * sin) + max(-ahead - 3.0, 0.0)
        if miss + 0.05 * pieces[j, _ARC] < nearest + 0.05 * our_way:
            nearest, its_way, our_way = miss, ahead, pieces[j, _ARC]
    its_time = its_way / max(speed, 1.0)
    out[18], out[19], out[20] = squash(nearest, 4.0), squash(its_time, 4.0), squash(our_way, 15.0)
    out[21] = squash(its_time - (our_way - _CENTRE) / max(ego_speed, 3.0), 2.0)
    out[22] = squash(ego_speed * ego_speed / (2.0 * max(arc - _NOSE - 0.5 * row[6], 0.5)), 3.0) * (arc > 0.0)
    out[23], out[24], out[25] = (speed * along - ego_speed) / 6.0, squash(abs(y), 3.0), 1.0
