"""The shortest way along a town's lanes through a route's keypoints."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from driving.geometry.polylines import arc_lengths, interpolate
from driving.logs.opendrive.town import Town
from driving.scene.lane_index import lane_index
from driving.scene.road_map import LaneKind, Lanes
from driving.support.arrays import Array
from driving.support.errors import InputError

MAX_KEYPOINT_DISTANCE = 8.0  # m from a driving lane's centre

_AS_NEAR = 0.5  # m; lanes overlap in junctions, so those that are nearly the nearest to a keypoint compete for it
_BACKWARD_SLACK = 3.0  # m that a keypoint may lie behind the one before, without a drive around the block
# Costs, in metres of driving.
_PER_METRE_OFF = 10.0
_LANE_CHANGE = 10.0
_FORBIDDEN_CHANGE = 5000.0  # across a solid line or in a junction, which CARLA's planner never does
_PER_METRE_OF_DELAY = 0.1  # CARLA's planner changes lanes at once
_DETOUR_WORTH_WAITING_FOR = 50.0


class Stretch(NamedTuple):
    """Part of a lane. The one before it is on a predecessor or, after a lane change, on a neighbour."""

    lane: int
    start: float  # m along the lane
    end: float
    change: int = 0  # it is entered by a change to the left (1) or to the right (-1)


class _Step(NamedTuple):
    """A place that the search has reached."""

    lane: int
    arc: float
    before: _Step | None
    left_at: float = 0.0  # m along the lane of the step before
    change: int = 0
    stays: bool = False  # it is further along the same lane


def drive_through(town: Town, keypoints: Array) -> list[Stretch]:
    """From the first keypoint (n, 3) to the last."""
    places = _places(town.road_map.lanes, keypoints)
    reached = [(cost, _Step(lane, arc, None)) for lane, (arc, cost) in places[0].items()]
    for index in range(1, len(keypoints)):
        reached = _search(town, reached, places[index])
        if not reached:
            raise InputError(
                f"no lanes lead to {_named(keypoints, index)} from the one before. Move it, or check the town."
            )
    return _stretches(min(reached, key=lambda pair: pair[0])[1])


def _named(keypoints: Array, index: int) -> str:
    """In the file's frame."""
    return f"keypoint {index + 1} (x={keypoints[index, 0]:.1f}, y={0.0 - keypoints[index, 1]:.1f})"


def _places(lanes: Lanes, keypoints: Array) -> list[dict[int, tuple[float, float]]]:
    """For each keypoint, the lanes that it may mean, each with the arc there and a cost."""
    near = lane_index(lanes).near(keypoints, MAX_KEYPOINT_DISTANCE)
    near = near.where(lanes.kind[near.lane] == LaneKind.VEHICLE)
    # Heights only tell a bridge from the road below: files often have rough ones, or none.
    distance = near.distance + np.clip(np.abs(near.z - keypoints[near.point, 2]) - 2.0, 0.0, 2.0) * 2
    nearest = np.full(len(keypoints), np.inf)
    np.minimum.at(nearest, near.point, distance)
    if np.isinf(nearest).any():
        raise InputError(
            f"{_named(keypoints, int(nearest.argmax()))} is off the map: no driving lane is within "
            f"{MAX_KEYPOINT_DISTANCE:.0f} m. Move it, or check the town."
        )
    places: list[dict[int, tuple[float, float]]] = [{} for _ in keypoints]
    for point, lane, arc, extra in zip(
        near.point, near.lane.tolist(), near.arc.tolist(), distance - nearest[near.point]
    ):
        if extra <= _AS_NEAR:
            places[point][lane] = arc, float(extra) * _PER_METRE_OFF
    return places


def _search(
    town: Town, sources: list[tuple[float, _Step]], targets: dict[int, tuple[float, float]]
) -> list[tuple[float, _Step]]:
    """Dijkstra's search, for the targets that cost little more than the cheapest."""
    order = itertools.count()
    queue = [(cost, next(order), step, False) for cost, step in sources]
    heapq.heapify(queue)
    origin = queue[0][0]
    seen: set[tuple[int, int]] = set()
    found: dict[int, tuple[float, _Step]] = {}
    give_up = np.inf
    while queue and len(found) < len(targets) and queue[0][0] <= give_up:
        cost, _, step, arrived = heapq.heappop(queue)
        if arrived:
            found.setdefault(step.lane, (cost, step))
            give_up = min(give_up, cost + _DETOUR_WORTH_WAITING_FOR)
        elif (step.lane, round(step.arc)) not in seen:
            seen.add((step.lane, round(step.arc)))
            arc, penalty = targets.get(step.lane, (-np.inf, 0.0))
            if arc >= step.arc - _BACKWARD_SLACK:
                end = max(arc, step.arc)
                arrival = _Step(step.lane, end, step, end, stays=True)
                heapq.heappush(queue, (cost + abs(arc - step.arc) + penalty, next(order), arrival, True))
            for extra, following in _moves(town, step, cost - origin):
                heapq.heappush(queue, (cost + extra, next(order), following, False))
    return list(found.values())


def _moves(town: Town, step: _Step, driven: float) -> Iterator[tuple[float, _Step]]:
    lanes = town.road_map.lanes
    lengths = lane_index(lanes).lengths
    length = float(lengths[step.lane])
    for successor in lanes.successors[step.lane]:
        yield length - step.arc, _Step(successor, 0.0, step, length)
    for side, neighbour in enumerate(lanes.neighbours[step.lane].tolist()):
        change = 1 - 2 * side
        if neighbour >= 0 and step.change != -change:
            allowed = town.may_cross[step.lane, side] and not lanes.in_junction[step.lane]
            cost = _LANE_CHANGE + _PER_METRE_OF_DELAY * min(driven, 200.0) if allowed else _FORBIDDEN_CHANGE
            yield cost, _Step(neighbour, _abreast(lanes, step.lane, step.arc, neighbour), step, step.arc, change)


def _abreast(lanes: Lanes, lane: int, arc: float, neighbour: int) -> float:
    """Lanes of one section have their points abreast."""
    if not arc:
        return 0.0
    return float(np.interp(arc, arc_lengths(lanes.centre[lane]), arc_lengths(lanes.centre[neighbour])))


def _stretches(last: _Step) -> list[Stretch]:
    stretches = []
    step: _Step | None = last
    end = last.arc
    while step is not None:
        if not step.stays:
            stretches.append(Stretch(step.lane, step.arc, end, step.change))
            end = step.left_at
        step = step.before
    return stretches[::-1]


def run_on(lanes: Lanes, lane: int, arc: float, distance: float, avoid: set[int]) -> list[Stretch]:
    """The straightest way from a place, forwards or, for a negative distance, backwards; in driving order.

    It does not enter a lane in `avoid`, so that a route's ends do not lie on top of the rest.
    """
    lengths, forwards, left = lane_index(lanes).lengths, distance > 0, abs(distance)
    stretches, visited = [], {lane, *avoid}
    while True:
        far = min(arc + left, float(lengths[lane])) if forwards else max(arc - left, 0.0)
        stretches.append(Stretch(lane, min(arc, far), max(arc, far)))
        left -= abs(far - arc)
        onward = [
            other for other in (lanes.successors if forwards else lanes.predecessors)[lane] if other not in visited
        ]
        if left < 1e-6 or not onward:
            return stretches if forwards else stretches[::-1]
        lane = min(onward, key=lambda other: _bend(lanes.centre[other]))
        arc = 0.0 if forwards else float(lengths[lane])
        visited.add(lane)


def _bend(line: Array) -> float:
    steps = np.diff(line[:, 0] + 1j * line[:, 1])
    return float(abs(np.angle(steps[-1] * steps[0].conjugate())))


def poses_on(lanes: Lanes, lane: int, arcs: Array) -> Array:
    """(n, 4) x, y, z and heading at these metres along a lane."""
    line = lanes.centre[lane]
    known, steps = arc_lengths(line), np.diff(line, axis=0)
    headings = np.unwrap(np.arctan2(steps[:, 1], steps[:, 0]))
    return np.column_stack([interpolate(arcs, known, line), np.interp(arcs, (known[:-1] + known[1:]) / 2, headings)])
