"""Which lanes a drive was in, decided as nuplan-devkit decides it, since its scores depend on the details."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from driving.compiled.jit import kernel
from driving.geometry.grid import DRIVABLE, JUNCTION, LANE, PolygonGrid, polygons_at, roles_at
from driving.geometry.poses import wrap_angles
from driving.metrics.lane_lines import outline_distances
from driving.scene.lane_index import lane_index
from driving.scene.road_map import RoadMap
from driving.support.arrays import Array, for_kernel

_STICKY_DISTANCE = 5.0  # m; inside a junction, a connector this near stays the current one


@kernel
def _find_places(
    grid: PolygonGrid, poses: Array, period: int, lanes: Array, counts: Array, roles: Array, since: Array
) -> None:
    """`since` is the first of the poses, `period` apart and up to this one, that all lie in the same lanes."""
    for i in range(len(poses)):
        counts[i] = polygons_at(grid, grid.roles, LANE, poses[i, 0], poses[i, 1], lanes[i])
        roles[i] = roles_at(grid, grid.roles, DRIVABLE | JUNCTION, poses[i, 0], poses[i, 1]) | LANE * (counts[i] > 0)
        same = i >= period and counts[i] == counts[i - period]
        for n in range(min(counts[i], lanes.shape[1]) if same else 0):
            same &= lanes[i, n] == lanes[i - period, n]
        since[i] = since[i - period] if same else i


class Places:
    """What the map has at each of a series of poses (n, 3), of which each step has `period`.

    `roles` (n,) are those of the polygons at each. A drive changes lanes at few steps, so it is read in `runs`.
    """

    def __init__(self, road_map: RoadMap, poses: Array, period: int = 1) -> None:
        self._map, self.poses, self._period = road_map, for_kernel(poses), period
        counts, self.roles, since = np.empty((3, len(poses)), np.int64)
        lanes = np.empty((len(poses), 8), np.int64)
        _find_places(road_map.grid, self.poses, period, lanes, counts, self.roles, since)
        if counts.max() > lanes.shape[1]:
            lanes = np.empty((len(poses), counts.max()), np.int64)
            _find_places(road_map.grid, self.poses, period, lanes, counts, self.roles, since)
        self._since: list[int] = since.tolist()
        self._lanes: dict[int, list[int]] = {i: lanes[i, : counts[i]].tolist() for i in sorted(set(self._since))}

    def lanes(self, i: int) -> list[int]:
        """Those that hold a pose."""
        return self._lanes[self._since[i]]

    def runs(self) -> Iterator[range]:
        """The spans of steps over which each pose stays in the same lanes."""
        firsts = list(dict.fromkeys(i // self._period for i in self._lanes))
        return map(range, firsts, [*firsts[1:], len(self.poses) // self._period])

    def look_up(self, i: int) -> list[int]:
        """The one lane at a pose, or else all its connectors."""
        lanes = self._map.lanes
        plain = [lane for lane in self.lanes(i) if not lanes.in_junction[lane]]
        if len(plain) > 1:
            # nuPlan's lanes never overlap, and its devkit raises if they do. Other maps' lanes can.
            matches = lane_index(lanes).onto(self.poses[[i] * len(plain)], np.array(plain))
            turn = np.abs(wrap_angles(matches.heading - self.poses[i, 2]))
            return [plain[int(np.argmin(np.nan_to_num(matches.distance + 3.0 * turn, nan=np.inf)))]]
        return plain or self.lanes(i)

    def among(self, i: int, candidates: Sequence[int]) -> list[int]:
        """The candidates that hold a pose; or, of a single candidate, its successors that do."""
        found = [lane for lane in candidates if lane in self.lanes(i)]
        if not found and len(candidates) == 1:
            return [lane for lane in self._map.lanes.successors[candidates[0]] if lane in self.lanes(i)]
        return found


def driven_lanes(road_map: RoadMap, places: Places) -> list[list[int]]:
    """At each step: one lane, the connectors that it could be, or none."""
    connector = road_map.lanes.in_junction
    route: list[list[int]] = []
    for run in places.runs():
        for i in run:
            before = route[-1] if route else []
            current = places.among(i, before)
            if current == before and (current or not places.lanes(i)):  # so it is for the rest of the run
                route += [current] * (run.stop - i)
                break
            if not current:
                current = places.look_up(i)
                in_junction = connector[current[0]] if current else places.roles[i] & JUNCTION
                if i > 1 and before and connector[before[0]] and in_junction:
                    gaps = outline_distances(road_map.grid, before, places.poses[i]).tolist()
                    current = [lane for lane, gap in zip(before, gaps) if gap < _STICKY_DISTANCE] or current
            route.append(current)
    # With hindsight, keep the connectors that led to where the drive went.
    for i in range(len(route) - 2, -1, -1):
        current, after = route[i], route[i + 1]
        if len(current) > 1:
            if len(current) > len(after) and set(after) <= set(current):
                route[i] = after
            if after and not connector[after[0]]:
                route[i] = [lane for lane in current if lane in road_map.lanes.predecessors[after[0]]] or route[i]
    return route


def astray_steps(road_map: RoadMap, places: Places) -> Array:
    """(K + 1,) whether the ego is not wholly in one lane. `places` has its four corners at each step."""
    astray = np.empty(len(places.poses) // 4, bool)
    candidates: list[int] = []
    for run in places.runs():
        for step in run:
            corners, before = [], candidates
            for i in range(4 * step, 4 * step + 4):
                lanes = places.among(i, candidates)
                if not lanes:
                    lanes = places.look_up(i)
                    if step == 1:
                        candidates = list(dict.fromkeys(candidates + lanes))
                corners.append(lanes)
            astray[step : run.stop] = not _within_one_lane(road_map, corners)
            candidates = list(dict.fromkeys(lane for lanes in corners for lane in lanes))
            if step > 1 and candidates == before:  # so it is for the rest of the run
                break
    return astray


def _within_one_lane(road_map: RoadMap, corners: list[list[int]]) -> bool:
    """Whether all corners are in one lane, or in lanes that follow one another."""
    if not all(corners):
        return False
    front_left, rear_left, rear_right, front_right = map(set, corners)
    if front_left & rear_left & rear_right & front_right:
        return True
    lanes = road_map.lanes
    left_on, right_on = (rear.union(*(lanes.successors[i] for i in rear)) for rear in (rear_left, rear_right))
    left_back, right_back = (
        front.union(*(lanes.predecessors[i] for i in front)) for front in (front_left, front_right)
    )
    return bool((rear_left & right_on or rear_right & left_on) and left_back & right_on & right_back & left_on)
