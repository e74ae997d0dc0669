"""Derive the route of a logged drive: match it to lanes, check the match, and extend it past the drive's end."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator
from typing import Any, Callable

import numpy as np

from driving.geometry.polylines import arc_lengths, line_poses
from driving.geometry.poses import shifted, wrap_angles
from driving.scene.centerline import route_along, route_through
from driving.scene.lane_index import Matches, lane_index
from driving.scene.road_map import LaneKind, Lanes, RoadMap
from driving.scene.route import Route
from driving.support.arrays import Array, checked
from driving.support.errors import UnscorableError

_SAMPLE_SPACING = 2.0  # m
_MATCH_RADIUS = 5.0  # m
_MATCH_ANGLE = math.radians(60)
_LEAST_MATCHED_SHARE = 0.8
_EXTENSION = 250.0  # m past the drive's end, so that the route does not tell where that is
_SUCCESSOR_COST, _CHANGE_COST, _LONGEST_HOP = 0.1, 3.0, 6.5

_Edges = Callable[[int], Iterator[tuple[int, float]]]


def derive_route(road_map: RoadMap, poses: Any) -> Route:
    """The route of a drive, from its world poses (T, 3) or states.

    If no chain of lanes fits, as in a car park, the route is the drive itself and has `follows_lanes` False.
    """
    drive = checked("poses", np.asarray(poses)[..., :3], float, (None, 3))
    lanes = road_map.lanes
    if not len(drive) or not len(lanes.centre.points):
        raise UnscorableError("no route: a route needs a drive, and a map with lanes")
    samples = _spaced(drive)
    matches = lane_index(lanes).near(samples, _MATCH_RADIUS)
    error = np.abs(wrap_angles(matches.heading - samples[matches.point, 2]))
    matches, error = matches.where(error < _MATCH_ANGLE), error[error < _MATCH_ANGLE]
    cost = np.minimum(matches.distance**2, 9.0) / 2 + 4 * error**2 + (lanes.kind[matches.lane] >= LaneKind.BICYCLE) * 3
    driven = _match(lanes, matches, cost, len(samples))
    if driven is None:
        return _route_of_drive(lanes, samples, matches)
    sequence = _fewest_changes(lanes, driven)
    start_arc = float(lane_index(lanes).onto(drive[:1], np.array(sequence[:1])).arc[0])
    return route_along(lanes, _extended(lanes, sequence), start_arc, also=_extended(lanes, driven))


def _spaced(drive: Array) -> Array:
    kept = [drive[0]]
    for pose in drive[1:]:
        if math.hypot(pose[0] - kept[-1][0], pose[1] - kept[-1][1]) >= _SAMPLE_SPACING:
            kept.append(pose)
    return np.array(kept)


def _search(start: int, edges: _Edges, limit: float = math.inf) -> dict[int, tuple[float, list[int]]]:
    """The cheapest way from a lane to each that it reaches, cheapest first."""
    found: dict[int, tuple[float, list[int]]] = {}
    queue = [(0.0, [start])]
    while queue:
        cost, way = heapq.heappop(queue)
        if way[-1] not in found:
            found[way[-1]] = cost, way
            for lane, step in edges(way[-1]):
                if cost + step <= limit:
                    heapq.heappush(queue, (cost + step, [*way, lane]))
    return found


def _moves(lanes: Lanes, lane: int) -> Iterator[tuple[int, bool]]:
    """The lanes that can follow this one, and whether that is a lane change."""
    lengths = lane_index(lanes).lengths
    yield from ((other, False) for other in lanes.successors[lane] if lengths[other] > 0)
    yield from ((other, True) for other in lanes.neighbours[lane].tolist() if other >= 0 and lengths[other] > 0)


def _match(lanes: Lanes, matches: Matches, cost: Array, count: int) -> list[int] | None:
    """The connected lanes that best explain the samples, by Viterbi's method."""
    matched = np.unique(matches.point)
    if len(matched) < _LEAST_MATCHED_SHARE * count or matched[0] != 0:
        return None
    lengths = lane_index(lanes).lengths
    candidates = set(matches.lane.tolist())

    def edges(lane: int) -> Iterator[tuple[int, float]]:
        for other, change in _moves(lanes, lane):
            # A lane that no sample is near can only have been stepped over if it is short.
            unseen = 0.0 if other in candidates else lengths[other] / _SAMPLE_SPACING
            yield other, (_CHANGE_COST if change else _SUCCESSOR_COST) + unseen

    hops = {lane: _search(lane, edges, _LONGEST_HOP) for lane in candidates}
    best: dict[int, tuple[float, list[int]]] = {}
    for point in matched:
        here = matches.point == point
        reached = {}
        for lane, own in zip(matches.lane[here].tolist(), cost[here].tolist()):
            ways = [
                (total + hops[a][lane][0], way + hops[a][lane][1][1:])
                for a, (total, way) in best.items()
                if lane in hops[a]
            ]
            if ways or point == 0:
                total, way = min(ways, default=(0.0, [lane]))
                reached[lane] = total + own, way
        if not reached:
            return None
        best = reached
    return min(best.values())[1]


def _fewest_changes(lanes: Lanes, driven: list[int]) -> list[int]:
    """As PDM-Closed's centerline, keep to the first lane; unlike it, change lanes where the route is lost otherwise."""
    blocks = set(lanes.blocks[driven].tolist())
    if all(following in lanes.successors[lane] for lane, following in zip(driven, driven[1:])):
        return driven

    def edges(lane: int) -> Iterator[tuple[int, float]]:
        for other, change in _moves(lanes, lane):
            if other in driven or (lanes.blocks[other] in blocks and lanes.kind[other] < LaneKind.BICYCLE):
                yield other, (100.0 + 20.0 * lanes.in_junction[lane] if change else 1.0) + (other not in driven)

    goal = lanes.blocks[driven[-1]]
    return next((way for lane, (_, way) in _search(driven[0], edges).items() if lanes.blocks[lane] == goal), driven)


def _extended(lanes: Lanes, sequence: list[int]) -> list[int]:
    """Go on by the straightest successors."""
    sequence, added = list(sequence), 0.0
    while added < _EXTENSION:
        heading = line_poses(lanes.centre[sequence[-1]])[-1, 2]
        options = [
            (
                lanes.kind[lane] >= LaneKind.BICYCLE,
                abs(wrap_angles(line_poses(lanes.centre[lane])[-1, 2] - heading)),
                lane,
            )
            for lane, change in _moves(lanes, sequence[-1])
            if not change and lane not in sequence
        ]
        if not options:
            break
        sequence.append(min(options)[2])
        added += lane_index(lanes).lengths[sequence[-1]]
    return sequence


def _route_of_drive(lanes: Lanes, samples: Array, matches: Matches) -> Route:
    line = np.vstack([shifted(samples[0], -5.0), samples, shifted(samples[-1], 15.0)])[:, :2]
    points = lanes.centre.points
    heights = [points[np.argmin(np.hypot(*(points[:, :2] - point).T)), 2] for point in line]
    rows = np.column_stack([line, heights, np.full(len(line), np.nan)])
    return route_through(
        rows[np.diff(arc_lengths(line), prepend=-1.0) > 0], np.unique(matches.lane), follows_lanes=False
    )
