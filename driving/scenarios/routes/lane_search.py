"""The way along a town's lanes through a route's keypoints.

Route files place their scenarios on the lanes that CARLA's planner picks, so this search picks as that one does: from
each keypoint's nearest lane to the next one's, by the length of the roads, with lane changes free.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import shapely

from driving.geometry.polylines import arc_lengths, interpolate
from driving.logs.opendrive.town import Town
from driving.logs.route_files import MAX_ROUTE_LENGTH
from driving.scene.lane_index import Matches, lane_index
from driving.scene.road_map import LaneKind, Lanes
from driving.support.arrays import Array
from driving.support.errors import InputError

_OFF_ROAD = 10.0  # m from a driving lane's centre; one of the leaderboard's own keypoints is 9.3 m off
_BLOCK = 100  # keypoints
_TIE = 0.02  # m; lanes whose distances from a keypoint differ by less are equally near
_LENIENT_TIE = 1.0  # m, when no way leads to the nearest
_BACKWARD_SLACK = 3.0  # m that a keypoint may lie behind the one before, without a drive around the block
_FORBIDDEN_CHANGE = 1000.0  # m of detour that is better than crossing a solid line


class Stretch(NamedTuple):
    """Part of a lane. The one before it is on a predecessor or, after a lane change, on a neighbour."""

    lane: int
    start: float  # m along the lane
    end: float
    change: int = 0  # it is entered by a change to the left (1) or to the right (-1)


class _Place(NamedTuple):
    """Where a keypoint falls on a lane."""

    excess: float  # m further from the keypoint than the nearest lane
    lane: int
    arc: float


class _Step(NamedTuple):
    lane: int
    change: int  # as in Stretch
    before: _Step | None


def drive_through(town: Town, keypoints: Array) -> tuple[list[Stretch], list[str]]:
    """From the first keypoint (n, 3) to the last, and a warning if any lie off the road."""
    gaps = np.zeros(len(keypoints))
    # Block by block, so that a route beyond the limit is refused without a look at the rest.
    blocks = (slice(first, first + _BLOCK) for first in range(0, len(keypoints), _BLOCK))
    rest = itertools.chain.from_iterable(_places(town.road_map.lanes, keypoints[part], gaps[part]) for part in blocks)
    _, lane, arc = next(rest)[0]
    stretches, length, counted = [Stretch(lane, arc, arc)], 0.0, 0
    for index, places in enumerate(rest, 1):
        if not (_drive_to(town, stretches, places, lenient=False) or _drive_to(town, stretches, places, lenient=True)):
            raise InputError(
                f"no lanes lead to {_named(keypoints, index)} from the one before. Move it, or check the town."
            )
        length += sum(stretch.end - stretch.start for stretch in stretches[counted:-1])
        counted = len(stretches) - 1
        if length + stretches[-1].end - stretches[-1].start > MAX_ROUTE_LENGTH:
            raise InputError(
                f"its way along the lanes passes the limit of {MAX_ROUTE_LENGTH / 1000:.0f} km before "
                f"{_named(keypoints, index)}. Split the route, or check the order of its keypoints."
            )
    if not gaps.any():
        return stretches, []
    furthest, others = _named(keypoints, int(gaps.argmax())), np.count_nonzero(gaps) - 1
    warning = f"{furthest} is {gaps.max():.0f} m off the road, and was moved to the nearest lane"
    return stretches, [warning + f", like {others} more. Check that the map is the route's town" * bool(others)]


def _named(keypoints: Array, index: int) -> str:
    """In the file's frame."""
    return f"keypoint {index + 1} (x={keypoints[index, 0]:.1f}, y={0.0 - keypoints[index, 1]:.1f})"


def _near_lanes(lanes: Lanes, keypoints: Array, gaps: Array) -> Matches:
    """The driving lanes by each keypoint. One that is off the road gets the nearest at any distance, as in CARLA."""
    index = lane_index(lanes)
    near = index.near(keypoints, _OFF_ROAD)
    near = near.where(lanes.kind[near.lane] == LaneKind.VEHICLE)
    off = np.setdiff1d(np.arange(len(keypoints)), near.point)
    if not len(off):
        return near
    driving, points = np.flatnonzero(lanes.kind == LaneKind.VEHICLE), shapely.points(keypoints[off, :2])
    tree = shapely.STRtree(index.lines[driving])
    _, gaps[off] = tree.query_nearest(points, return_distance=True, all_matches=False)
    point, lane = tree.query(points, "dwithin", gaps[off] + _LENIENT_TIE)
    snapped = index.onto(keypoints[off[point]], driving[lane])._replace(point=off[point])
    return Matches(*map(np.concatenate, zip(near, snapped)))


def _places(lanes: Lanes, keypoints: Array, gaps: Array) -> list[list[_Place]]:
    """For each keypoint, the lanes that it may mean, the nearest first. `gaps` gets how far any are off the road."""
    near = _near_lanes(lanes, keypoints, gaps)
    # Heights only tell a bridge from the road below: files often have rough ones, or none.
    distance = near.distance + 2 * np.clip(np.abs(near.z - keypoints[near.point, 2]) - 2.0, 0.0, 4.0)
    nearest = np.full(len(keypoints), np.inf)
    np.minimum.at(nearest, near.point, distance)
    places: list[list[_Place]] = [[] for _ in keypoints]
    for point, *place in zip(
        near.point, (distance - nearest[near.point]).tolist(), near.lane.tolist(), near.arc.tolist()
    ):
        places[point].append(_Place(*place))
    return [sorted(options) for options in places]


def _drive_to(town: Town, stretches: list[Stretch], places: list[_Place], lenient: bool) -> bool:
    """Extends the stretches to a keypoint, if a way leads there. A lenient one may cross any mark."""
    lanes, here = town.road_map.lanes, stretches[-1]
    targets = {place.lane: place.arc for place in places if place.excess <= (_LENIENT_TIE if lenient else _TIE)}
    lengths = lane_index(lanes).lengths
    behind = [
        lane
        for lane, arc in targets.items()
        if lanes.blocks[lane] == lanes.blocks[here.lane]
        and _abreast(lanes, lane, arc, here.lane) < here.end - _BACKWARD_SLACK
    ]
    if behind:
        sources = [_Step(lane, 0, _Step(here.lane, 0, None)) for lane in lanes.successors[here.lane]]
    else:
        sources = [_Step(lane, 0, None) for lane in [here.lane, *_other_branches(lanes, stretches)]]
    steps = _search(town, sources, targets, lenient)
    if not steps:
        return False
    if steps[0].lane != here.lane:
        stretches[-1] = here._replace(lane=steps[0].lane, end=min(here.end, float(lengths[steps[0].lane])))
    for step in steps[1:]:
        last = stretches[-1]
        if not step.change:
            stretches[-1] = last._replace(end=float(lengths[last.lane]))
        arc = _abreast(lanes, last.lane, last.end, step.lane) if step.change else 0.0
        stretches.append(Stretch(step.lane, arc, arc, step.change))
    last = stretches[-1]
    stretches[-1] = last._replace(end=max(last.end, targets[last.lane]))
    return True


def _other_branches(lanes: Lanes, stretches: list[Stretch]) -> list[int]:
    """Lanes that fork from the same place as the last one. A keypoint among them does not settle which is taken."""
    here = stretches[-1]
    if here.change or not lanes.in_junction[here.lane]:
        return []
    roots = [stretches[-2].lane] if len(stretches) > 1 else lanes.predecessors[here.lane]
    return [lane for root in roots for lane in lanes.successors[root] if lane != here.lane]


def _search(town: Town, sources: list[_Step], targets: Collection[int], lenient: bool) -> list[_Step]:
    """A* between the starts of lanes. Empty if no target can be reached."""
    lanes, order = town.road_map.lanes, itertools.count()
    starts = lanes.centre.points, lanes.centre.offsets

    def start_of(lane: int) -> list[float]:
        return starts[0][starts[1][lane]].round().tolist()

    goal = start_of(next(iter(targets)))
    queue = [(0.0, next(order), 0.0, step) for step in sources]
    cheapest = {step.lane: 0.0 for step in sources}
    while queue:
        _, _, cost, step = heapq.heappop(queue)
        if step.lane in targets:
            steps = [step]
            while steps[-1].before is not None:
                steps.append(steps[-1].before)
            return steps[::-1]
        if cost > cheapest[step.lane]:
            continue
        length = float(math.ceil(town.road_length[step.lane]))
        moves = [(length, lane, 0) for lane in lanes.successors[step.lane]]
        for side, change in ((1, -1), (0, 1)):
            lane = int(lanes.neighbours[step.lane, side])
            allowed = town.may_cross[step.lane, side] and not lanes.in_junction[step.lane]
            if lane >= 0 and (allowed or lenient):
                moves.append((0.0 if allowed else _FORBIDDEN_CHANGE, lane, change))
        for extra, lane, change in moves:
            if cost + extra < cheapest.get(lane, math.inf):
                cheapest[lane] = cost + extra
                estimate = cost + extra + math.dist(start_of(lane), goal)
                heapq.heappush(queue, (estimate, next(order), cost + extra, _Step(lane, change, step)))
    return []


def _abreast(lanes: Lanes, lane: int, arc: float, other: int) -> float:
    """Metres along another lane of the same section, whose points are abreast of this one's."""
    return float(np.interp(arc, arc_lengths(lanes.centre[lane]), arc_lengths(lanes.centre[other])))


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
