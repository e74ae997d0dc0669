"""What lies on and beside each of the paths along the route, now and if everybody keeps their speed.

It reads nothing but `Features` and the ego's size, and it knows nothing of the plans' speeds.
"""

from __future__ import annotations

import numpy as np

from driving.compiled.jit import helper, inline, kernel
from driving.compiled.threads import run_ranges
from driving.compiled.wide import scratch, scratch_table, sqrt
from driving.models.encoders.route_features import encode, squash
from driving.models.route.forecast import ACROSS, ALONG, ARC, ASIDE, COLUMNS, DRIFT, FORWARD, MOVING, TIMES, forecast
from driving.models.route.line import (
    COS,
    HEADING,
    LINE_ROWS,
    PIECES,
    POINTS,
    SIN,
    SPACING,
    X,
    Y,
    ego_offset,
    expected_offset,
    heading_at,
    lay_line,
)
from driving.models.route.plans import motion_of
from driving.scene.observation import Features
from driving.scene.segment_kinds import ROAD_EDGE
from driving.scene.tracks import AgentKind
from driving.support.arrays import Array, for_kernel

OFFSETS = (-3.8, -2.4, -1.4, -0.8, -0.35, 0.0, 0.35, 0.8, 1.4, 2.4, 3.8)  # m to the left of the route
PATHS = len(OFFSETS)
USUAL_SPEED = 15.0  # m/s, where the map has no limit or a higher one
_TIME_COUNT, _SWEEPS = len(TIMES), (0.0, 0.4, 0.4, 0.5, 0.5)  # s to either side of each time
_BANDS = (4.0, 10.0, 18.0, 30.0, 50.0)  # m ahead at which they end
_EDGE_BANDS = (2, 4, 7, 11)  # the same, in points of the line
_LANE_POINTS = (4, 10)
# Rows of the table of what is found, with a column for each path. Distances start at _FAR.
_GAP, _STANDING, _EDGE, _LANE = 0, 5, 10, 18  # by time; by band; by band and side; by point and direction
_PASSING, _BEHIND, _ONCOMING = 22, 23, 24
_SIGHTED = 25  # by band
_GAP_SPEED, _PASSING_ARC, _BEHIND_SPEED, _ONCOMING_SPEED, _LEADER_KIND = 29, 34, 35, 36, 37
_ROWS = 38
PATH_SIZE = 60
BOUNDS = len(TIMES) + 1  # of a path: the gap at each time, of which the first allows for braking; and a speed
BRAKING, _CORNERING = 3.0, 2.2  # m/s²
_MARGIN, _FAR = 0.15, 200.0  # m
_PEDESTRIAN, _BICYCLE = int(AgentKind.PEDESTRIAN), int(AgentKind.BICYCLE)
_WIDTH, _FRONT, _REAR = range(3)


def encode_paths(features: Features, vehicles: Array, threads: int = 1) -> dict[str, Array]:
    """`scene` and `agents` as from `encode`, `paths` (B, PATHS, PATH_SIZE), `bounds`, and what `lay_plans` needs."""
    ego, vehicles = np.array(features.ego, np.float32), for_kernel(vehicles, np.float32)
    ego[:, 4] = np.where(ego[:, 4] > 0, ego[:, 4], np.inf).clip(max=np.maximum(ego[:, 0], USUAL_SPEED))
    encoded = encode(Features(ego, *features[1:4]), threads)
    agents, segments, routes = (for_kernel(part, np.float32) for part in features[1:4])
    paths = np.empty((len(ego), PATHS, PATH_SIZE), np.float32)
    bounds = np.empty((len(ego), PATHS, BOUNDS), np.float32)
    run_ranges(_encode, len(ego), threads, 64, ego, agents, segments, routes, vehicles, paths, bounds)
    return {**encoded, "paths": paths, "bounds": bounds, "route": routes.copy(), "motion": motion_of(ego, vehicles)}


def stays_on_the_road(paths: Array) -> Array:
    """(B, PATHS) of encoded paths: they leave 0.1 m to the road's edges."""
    return np.max(paths[..., 31:39], axis=-1) < 1.4


@kernel
def _encode(
    begin: int,
    end: int,
    egos: Array,
    agents: Array,
    segments: Array,
    routes: Array,
    vehicles: Array,
    out: Array,
    bounds: Array,
) -> None:
    line, found = scratch_table(0.0, LINE_ROWS, POINTS), scratch_table(0.0, _ROWS, PATHS)
    right, left = scratch_table(0.0, POINTS, PATHS), scratch_table(0.0, POINTS, PATHS)
    far_right, far_left = scratch_table(0.0, POINTS, PATHS), scratch_table(0.0, POINTS, PATHS)
    offsets, later = scratch_table(0.0, POINTS, PATHS), scratch_table(0.0, _TIME_COUNT, COLUMNS)
    for b in range(begin, end):
        speed = max(1.0 * egos[b, 0], 0.0)
        lay_line(routes[b], line)
        for row in range(_ROWS):
            for p in range(PATHS):
                found[row, p] = _FAR if row < _GAP_SPEED else 0.0
        width, front = 1.0 * vehicles[b, _WIDTH], 1.0 * vehicles[b, _FRONT]
        start, slope = ego_offset(line), -min(max(heading_at(line, 0.0), -0.8), 0.8)
        for i in range(POINTS):
            for p in range(PATHS):
                offsets[i, p] = expected_offset(start, slope, OFFSETS[p], speed, SPACING * i)
        _sweep(line, offsets, width, front, right, left)
        _sweep(line, offsets, width, front + max(speed, 3.0), far_right, far_left)  # what it heads at, a second away
        _find_road(line, segments[b], right, left, found)
        for agent in agents[b]:
            if agent[9] and forecast(line, segments[b], agent, later):
                _find_agent(line, agent, later, speed, vehicles[b], right, left, found)
                _find_sighted(agent, later[0], far_right, far_left, found)
        fastest = _fastest(line, speed, 1.0 * egos[b, 4])
        for p in range(PATHS):
            _write(found, p, start, speed, fastest, out[b, p])
            for t in range(len(TIMES)):
                bounds[b, p, t] = found[_GAP + t, p]
            bounds[b, p, 0] += max(found[_GAP_SPEED, p], 0.0) ** 2 / (2.0 * BRAKING)
            bounds[b, p, BOUNDS - 1] = fastest


@helper
def _fastest(line: Array, speed: float, limit: float) -> float:
    """The speed, a second on, from which the bends ahead can be taken with gentle braking."""
    square = limit * limit
    for i in range(1, PIECES - 1):
        curvature = abs(line[HEADING, i + 1] - line[HEADING, i - 1]) / (2.0 * SPACING)
        square = min(square, _CORNERING / max(curvature, 1e-4) + 3.0 * max(SPACING * i - speed, 0.0))
    return sqrt(square)


@helper
def _sweep(line: Array, offsets: Array, width: float, front: float, right: Array, left: Array) -> None:
    """(POINTS, PATHS) how far to either side of the line the ego reaches. In a turn its nose swings wide."""
    for i in range(POINTS):
        axle = max(SPACING * i - front, 0.0)
        at, ahead = int(axle / SPACING), SPACING * i - axle
        swing, pieces = 0.5 * ahead * (heading_at(line, axle) - heading_at(line, SPACING * i)), i - at
        for p in range(PATHS):
            nose = offsets[at, p] + pieces * (offsets[min(at + 1, PIECES), p] - offsets[at, p]) + swing
            right[i, p], left[i, p] = min(offsets[i, p], nose) - 0.5 * width, max(offsets[i, p], nose) + 0.5 * width


@helper
def _find_road(line: Array, segments: Array, right: Array, left: Array, found: Array) -> None:
    """The road's edges and the lanes, where they cross the line's normals."""
    band = 0
    for i in range(1, _EDGE_BANDS[-1] + 1):
        band += i > _EDGE_BANDS[band]
        cos, sin = 0.5 * (line[COS, i - 1] + line[COS, i]), 0.5 * (line[SIN, i - 1] + line[SIN, i])
        lanes = _LANE if i == _LANE_POINTS[0] else _LANE + 2 if i == _LANE_POINTS[1] else 0
        for row in segments:
            dx, dy = row[0] - line[X, i], row[1] - line[Y, i]
            first, step = dx * cos + dy * sin, row[2] * cos + row[3] * sin
            if first * (first + step) >= 0.0 or row[4] > ROAD_EDGE:
                continue
            share = -first / step
            aside = (dy + share * row[3]) * cos - (dx + share * row[2]) * sin
            if row[4] == ROAD_EDGE:
                at = _EDGE + 2 * band + (aside < 0.0)
                for p in range(PATHS):
                    found[at, p] = min(found[at, p], right[i, p] - aside if aside < 0.0 else aside - left[i, p])
            elif lanes and step * step > 0.8 * (row[2] * row[2] + row[3] * row[3]):
                at = lanes + (step < 0.0)
                for p in range(PATHS):
                    found[at, p] = min(found[at, p], abs(aside - OFFSETS[p]))


@helper
def _find_agent(
    line: Array, agent: Array, later: Array, speed: float, vehicle: Array, right: Array, left: Array, found: Array
) -> None:
    """`later` is its forecast."""
    pace, front, rooms = sqrt(1.0 * agent[4] ** 2 + agent[5] ** 2), 1.0 * vehicle[_FRONT], scratch(0.0, PATHS)
    is_following = later[0, ARC] < 0.0 and abs(later[0, ASIDE] - ego_offset(line)) < 1.5
    for t in range(len(TIMES)):
        time, arc, aside, forward = TIMES[t] * (pace > MOVING), later[t, ARC], later[t, ASIDE], later[t, FORWARD]
        long, wide = _extents(agent, later[t])
        wide += _SWEEPS[t] * abs(later[t, DRIFT]) * (pace > MOVING)
        if abs(aside) - wide > 8.0:
            continue
        if t == 0:
            _find_in_lane(arc, aside, long, wide, forward, vehicle, found)
        if arc + long < 0.0 or (is_following and forward > 0.0):
            continue
        _rooms(arc - long, arc + long, aside - wide, aside + wide, right, left, rooms)
        for p in range(PATHS):
            if rooms[p] < _MARGIN and arc - long - front < found[_GAP + t, p]:
                found[_GAP + t, p], found[_GAP_SPEED + t, p] = arc - long - front, forward
                found[_LEADER_KIND, p] = agent[8] if t == 0 else found[_LEADER_KIND, p]
        if pace < 1.0 and t == 0:
            for band in range(len(_BANDS)):
                if arc - long < _BANDS[band] and (band == 0 or arc + long > _BANDS[band - 1]):
                    for p in range(PATHS):
                        found[_STANDING + band, p] = min(found[_STANDING + band, p], rooms[p])
        elif pace >= 1.0 and abs(arc - 1.5 - speed * time) < long + 3.0 + _SWEEPS[t] * abs(speed - forward):
            for p in range(PATHS):
                if rooms[p] < found[_PASSING, p]:
                    found[_PASSING, p], found[_PASSING_ARC, p] = rooms[p], arc


@helper
def _find_sighted(agent: Array, now: Array, right: Array, left: Array, found: Array) -> None:
    """How near to each path's line of sight a standing thing is. The time to collision counts what lies on it."""
    if abs(agent[4]) + abs(agent[5]) > 1.0 or not 0.0 < agent[0] < _BANDS[3] + 10.0:
        return
    arc, aside, (long, wide), rooms = now[ARC], now[ASIDE], _extents(agent, now), scratch(0.0, PATHS)
    _rooms(arc - long, arc + long, aside - wide, aside + wide, right, left, rooms)
    for band in range(4):
        if arc - long < _BANDS[band + 1] and arc + long > _BANDS[band]:
            for p in range(PATHS):
                found[_SIGHTED + band, p] = min(found[_SIGHTED + band, p], rooms[p])


@inline
def _extents(agent: Array, then: Array) -> tuple[float, float]:
    """Half of its box along the line, and across it, at a row of its forecast."""
    along, across = then[ALONG], then[ACROSS]
    return 0.5 * (agent[6] * along + agent[7] * across), 0.5 * (agent[6] * across + agent[7] * along)


@inline
def _rooms(begin: float, end: float, low: float, high: float, right: Array, left: Array, out: Array) -> None:
    """(PATHS,) the metres sideways between each path and a stretch beside the line. Below 0 they overlap."""
    for p in range(PATHS):
        out[p] = _FAR
    first = min(max(int(begin / SPACING + 0.5), 0), PIECES)
    for i in range(first, min(max(int(end / SPACING + 0.5), first), PIECES) + 1):
        for p in range(PATHS):
            out[p] = min(out[p], max(low - left[i, p], right[i, p] - high))


@inline
def _find_in_lane(
    arc: float, aside: float, long: float, wide: float, forward: float, vehicle: Array, found: Array
) -> None:
    """Who comes from behind or from ahead, at the offset that a path leads to."""
    for p in range(PATHS):
        if abs(aside - OFFSETS[p]) - wide < 0.5 * vehicle[_WIDTH] + 0.3:
            behind = -arc - long - vehicle[_REAR]
            if arc < vehicle[_FRONT] and forward > 0.5 and behind < found[_BEHIND, p]:
                found[_BEHIND, p], found[_BEHIND_SPEED, p] = behind, forward
            if arc > 0.0 and forward < -0.5 and arc < found[_ONCOMING, p]:
                found[_ONCOMING, p], found[_ONCOMING_SPEED, p] = arc, -forward


@inline
def _near(distance: float, scale: float) -> float:
    """0 far away, 2 at no distance, and up to 4 below that."""
    return 2.0 - squash(distance, scale) if distance < _FAR else 0.0


@helper
def _write(found: Array, p: int, start: float, speed: float, limit: float, out: Array) -> None:
    offset = OFFSETS[p]
    out[0], out[1], out[2], out[3] = offset / 2.0, squash(abs(offset), 1.0), squash(offset - start, 1.5), speed / 6.0
    out[4], out[5] = squash(abs(offset - start), 1.0), squash(limit - speed, 3.0)
    for t in range(len(TIMES)):
        gap, other, at = found[_GAP + t, p], found[_GAP_SPEED + t, p], 6 + 4 * t
        out[at], out[at + 1] = _near(gap, 8.0), other / 6.0
        out[at + 2] = _near(gap - speed * TIMES[t], 5.0) if gap < _FAR else 0.0
        # The braking that it would take to be no faster than that agent when the gap is gone.
        closing = max(speed - max(other, 0.0), 0.0)
        out[at + 3] = squash(closing * closing / (2.0 * max(gap - other * TIMES[t] - 1.0, 0.3)), 2.0) * (gap < _FAR)
    for band in range(len(_BANDS)):
        out[26 + band] = _near(found[_STANDING + band, p], 0.6) - 0.3 * (found[_STANDING + band, p] < _FAR)
    for n in range(2 * len(_EDGE_BANDS)):
        out[31 + n] = _near(min(found[_EDGE + n, p], 4.0), 0.6) - 0.3
    for n in range(2 * len(_LANE_POINTS)):
        out[39 + n] = 1.0 - min(found[_LANE + n, p], 3.5) / 2.0
    out[43], out[44] = _near(found[_PASSING, p], 0.6), found[_PASSING_ARC, p] / 15.0
    behind, chaser = found[_BEHIND, p], found[_BEHIND_SPEED, p]
    out[45], out[46] = _near(behind, 10.0), (chaser - speed) / 5.0 * (behind < _FAR)
    out[47] = _near(max(behind, 0.0) / max(chaser - speed, 0.3), 4.0) * (behind < _FAR)
    ahead, oncoming = found[_ONCOMING, p], found[_ONCOMING_SPEED, p]
    out[48], out[49] = _near(ahead, 40.0), oncoming / 6.0
    out[50] = _near(ahead / (oncoming + max(speed, 4.0)), 4.0) * (ahead < _FAR)
    kind, gap = found[_LEADER_KIND, p], found[_GAP, p]
    out[51], out[52], out[53] = kind == _PEDESTRIAN, kind == _BICYCLE, kind > _BICYCLE
    out[54], out[55] = _near(gap / max(speed, 1.0), 1.5) * (gap < _FAR), min(speed, 1.0)
    for band in range(4):
        out[56 + band] = _near(min(found[_SIGHTED + band, p], 4.0), 0.6) - 0.3
