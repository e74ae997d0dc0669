"""The arrays of an ObservationSpec. Simulators, datasets and planners all get them from these two kernels."""

from __future__ import annotations

import math
import weakref
from dataclasses import replace

import numpy as np

from driving.compiled.jit import helper, inline, kernel
from driving.compiled.pack import Pack, array
from driving.compiled.wide import sqrt
from driving.geometry.polylines import arc_lengths
from driving.geometry.poses import LEVEL_GAP, cos_sin
from driving.scene.observation import SIGHT, STEEPEST, Observation, PolylineFeatures
from driving.scene.observation_spec import ObservationSpec
from driving.scene.road_map import DEFAULT_LANE_WIDTH, Lanes, RoadMap
from driving.scene.route import Route
from driving.scene.tracks import Signals, Tracks
from driving.support.arrays import Array, for_kernel

PAST_COLUMNS = 7  # of an agent at one step, in the world frame: x, y, heading, vx, vy, z, and whether it is present
_Z, _PRESENT = 5, 6
_LONGEST_PIECE = 30.0  # m
_ON_ROUTE = 0.25  # of its distance, by which a piece of the route ahead is ranked

_Origin = tuple[float, float, float, float]  # the rear axle's x, y, cos, sin


class LanePieces(Pack):
    """A map's centre lines, cut into N pieces of P evenly spaced points."""

    points = array(float, 3)  # (N, P, 5) world x, y, cos, sin and the lane's width
    bounds = array(float, 2)  # (N, 3) a circle around the piece
    traits = array(float, 2)  # (N, 3) speed limit or 0, in a junction, kind
    lane = array(np.int64, 1)  # (N,)


lane_pieces_at = LanePieces.opener()
_pieces: weakref.WeakKeyDictionary[Lanes, dict[int, LanePieces]] = weakref.WeakKeyDictionary()


def lane_pieces(lanes: Lanes, points: int) -> LanePieces:
    """Kept as long as the lanes."""
    known = _pieces.setdefault(lanes, {})
    return known.get(points) or known.setdefault(points, _cut(lanes, points))


def _along(line: Array, shares: Array) -> Array:
    """(..., 2) points at these shares of a line's length."""
    arcs = arc_lengths(line)
    return np.stack([np.interp(shares * arcs[-1], arcs, line[:, axis]) for axis in range(2)], axis=-1)


def _cut(lanes: Lanes, points: int) -> LanePieces:
    tables, owners = [np.zeros((0, points, 5))], []
    for lane, (centre, left, right) in enumerate(zip(lanes.centre, lanes.left, lanes.right)):
        if not len(centre) or not (length := arc_lengths(centre)[-1]):
            continue
        count = math.ceil(length / _LONGEST_PIECE)
        shares = (np.arange(count)[:, None] + np.linspace(0.0, 1.0, points)) / count
        steps = _along(centre, shares + 0.25 / length) - _along(centre, shares - 0.25 / length)
        heading = np.arctan2(steps[..., 1:], steps[..., :1])
        width = np.full_like(heading, DEFAULT_LANE_WIDTH)
        if len(left) and len(right):
            across = _along(left, shares) - _along(right, shares)
            width = np.abs(across[..., 1:] * np.cos(heading) - across[..., :1] * np.sin(heading))
        tables.append(np.concatenate([_along(centre, shares), np.cos(heading), np.sin(heading), width], axis=-1))
        owners += [lane] * count
    table, owner = np.concatenate(tables), np.array(owners, np.int64)
    middles = table[:, points // 2, :2]
    reach = np.linalg.norm(table[..., :2] - middles[:, None], axis=-1).max(1)
    traits = np.column_stack([np.nan_to_num(lanes.speed_limit), lanes.in_junction, lanes.kind])[owner]
    return LanePieces.build(points=table, bounds=np.column_stack([middles, reach]), traits=traits, lane=owner)


def lane_roles(road_map: RoadMap, route: Route, signals: Signals) -> tuple[Array, Array]:
    """(L + 1,) each: whether a lane is on the route, and its signal's index or -1. The last row is for no lane."""
    on_route, signal_of = np.zeros(len(road_map.lanes) + 1, np.uint8), np.full(len(road_map.lanes) + 1, -1, np.int64)
    on_route[route.lanes], signal_of[signals.lane] = 1, np.arange(len(signals.lane))
    return on_route, signal_of


def agents_past(tracks: Tracks, end: int, steps: int) -> Array:
    """(steps, A, PAST_COLUMNS) of the steps before `end`, oldest first. Nobody is present outside the tracks' own."""
    first = max(end - steps, 0)
    states, z, valid = (part[:, first:end] for part in (tracks.states, tracks.z, tracks.valid))
    past = np.zeros((steps, len(tracks), PAST_COLUMNS))
    past[first - (end - steps) :][: valid.shape[1]] = np.dstack([states, z, valid]).transpose(1, 0, 2)
    return past


class PolylineBuffers(Pack):
    """The four arrays for a batch, which start as zeros, and room for ranking."""

    agent_history = array(np.float32, 4)
    agent_history_mask = array(np.uint8, 3)
    lanes = array(np.float32, 4)
    lanes_mask = array(np.uint8, 3)
    chosen = array(np.int64, 2)
    ranks = array(float, 2)

    @classmethod
    def empty(cls, spec: ObservationSpec, count: int) -> PolylineBuffers:
        room = count, max(spec.agents, spec.lanes)
        return cls.build(**{name: (count, *shape) for name, shape in spec.shapes.items()}, chosen=room, ranks=room)

    def arrays(self) -> tuple[Array, Array, Array, Array]:
        return self.agent_history, self.agent_history_mask.view(bool), self.lanes, self.lanes_mask.view(bool)


@inline
def _rotated(origin: _Origin, x: float, y: float) -> tuple[float, float]:
    return x * origin[2] + y * origin[3], y * origin[2] - x * origin[3]


@inline
def _keep_lowest(chosen: Array, ranks: Array, count: int, most: int, index: int, rank: float) -> int:
    """Insert into the first `count` entries, which are sorted. Gives the new count."""
    if count == most and rank >= ranks[most - 1]:
        return count
    place = min(count, most - 1)
    while place > 0 and ranks[place - 1] > rank:
        chosen[place], ranks[place] = chosen[place - 1], ranks[place - 1]
        place -= 1
    chosen[place], ranks[place] = index, rank
    return min(count + 1, most)


@helper
def write_agents(
    past: Array, now: int, halves: Array, kinds: Array, ego: tuple, radius: float, out: PolylineBuffers, b: int
) -> None:
    """`past` (H, A, PAST_COLUMNS) is a ring whose row `now` is the present. `ego` is x, y, heading, z, and the metres
    from the rear axle to the centre."""
    cos, sin = cos_sin(ego[2])
    origin, chosen, ranks, count = (ego[0], ego[1], cos, sin), out.chosen[b], out.ranks[b], 0
    most, steps = out.agent_history.shape[1], out.agent_history.shape[2]
    for i in range(len(halves)):
        x, y = _rotated(origin, past[now, i, 0] - ego[0], past[now, i, 1] - ego[1])
        distance = sqrt(x * x + y * y)
        in_sight = distance <= radius and (x - ego[4]) ** 2 + y * y <= SIGHT * SIGHT
        if past[now, i, _PRESENT] and in_sight and abs(past[now, i, _Z] - ego[3]) <= LEVEL_GAP + STEEPEST * distance:
            count = _keep_lowest(chosen, ranks, count, most, i, distance)
    for n in range(count):
        i = chosen[n]
        for k in range(steps):
            state, row = past[(now + len(past) + k + 1 - steps) % len(past), i], out.agent_history[b, n, k]
            if state[_PRESENT]:
                row[0], row[1] = _rotated(origin, state[0] - ego[0], state[1] - ego[1])
                row[2], row[3] = cos_sin(state[2] - ego[2])
                row[4], row[5] = _rotated(origin, state[3], state[4])
                row[6], row[7], row[8] = 2.0 * halves[i, 0], 2.0 * halves[i, 1], kinds[i]
                out.agent_history_mask[b, n, k] = 1


@helper
def write_lanes(
    pieces: LanePieces,
    on_route: Array,
    signal_of: Array,
    signals: Array,
    ego: tuple,
    radius: float,
    out: PolylineBuffers,
    b: int,
) -> None:
    """The nearest pieces. Those of the route ahead count as nearer, so that a dense map does not crowd them out."""
    cos, sin = cos_sin(ego[2])
    origin, chosen, ranks, count = (ego[0], ego[1], cos, sin), out.chosen[b], out.ranks[b], 0
    for i in range(len(pieces.lane)):
        x, y = _rotated(origin, pieces.bounds[i, 0] - ego[0], pieces.bounds[i, 1] - ego[1])
        if x * x + y * y > (radius + pieces.bounds[i, 2]) ** 2:
            continue
        nearest = math.inf
        for k in range(pieces.points.shape[1]):
            nearest = min(nearest, (pieces.points[i, k, 0] - ego[0]) ** 2 + (pieces.points[i, k, 1] - ego[1]) ** 2)
        if nearest <= radius * radius:
            rank = sqrt(nearest) * (_ON_ROUTE if on_route[pieces.lane[i]] and x > 0.0 else 1.0)
            count = _keep_lowest(chosen, ranks, count, out.lanes.shape[1], i, rank)
    for n in range(count):
        i, lane = chosen[n], pieces.lane[chosen[n]]
        signal = signals[signal_of[lane]] if signal_of[lane] >= 0 else 0
        for k in range(pieces.points.shape[1]):
            point, row = pieces.points[i, k], out.lanes[b, n, k]
            dx, dy = point[0] - ego[0], point[1] - ego[1]
            if dx * dx + dy * dy <= radius * radius:
                row[0], row[1] = _rotated(origin, dx, dy)
                row[2], row[3] = _rotated(origin, point[2], point[3])
                row[4], row[5], row[6], row[7] = point[4], pieces.traits[i, 0], signal, on_route[lane]
                row[8], row[9], out.lanes_mask[b, n, k] = pieces.traits[i, 1], pieces.traits[i, 2], 1


@kernel
def _write_one(
    past: Array,
    halves: Array,
    kinds: Array,
    pieces: LanePieces,
    on_route: Array,
    signal_of: Array,
    signals: Array,
    ego: tuple,
    radius: float,
    out: PolylineBuffers,
) -> None:
    write_agents(past, len(past) - 1, halves, kinds, ego, radius, out, 0)
    write_lanes(pieces, on_route, signal_of, signals, ego, radius, out, 0)


def polylines_at(
    spec: ObservationSpec, road_map: RoadMap, route: Route, tracks: Tracks, signals: Signals, step: int, ego: tuple
) -> list[Array]:
    """The four arrays, without a batch axis, at one step of tracks and signals. `ego` is as for `write_agents`."""
    out, pieces = PolylineBuffers.empty(spec, 1), lane_pieces(road_map.lanes, spec.lane_points)
    past, halves = agents_past(tracks, step + 1, spec.history), for_kernel(tracks.size[:, :2] / 2)
    kinds, lights = tracks.kind.astype("u1"), signals.during(step, 1)[:, 0].astype("u1")
    on_route, signal_of = lane_roles(road_map, route, signals)
    _write_one(past, halves, kinds, pieces, on_route, signal_of, lights, tuple(map(float, ego)), spec.radius, out)
    return [part[0] for part in out.arrays()]


def with_polylines(seen: Observation, spec: ObservationSpec | None) -> Observation:
    if spec is None:
        return seen
    z = seen.route.z[seen.route.index_at(np.array([seen.route_progress]))[0]]
    ego, now = (*seen.ego[:3], z, seen.vehicle.centre_offset), seen.agents.valid.shape[1] - 1
    added = polylines_at(spec, seen.road_map, seen.route, seen.agents, seen.signals, now, ego)
    return replace(seen, features=PolylineFeatures(*seen.features[:4], *added))  # type: ignore[arg-type]
