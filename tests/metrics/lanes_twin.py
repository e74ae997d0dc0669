"""The twin of `driving.metrics.driven_lanes` and `route_progress`, on lists and shapely."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import shapely

from driving.geometry.grid import JUNCTION, holders
from driving.geometry.poses import wrap_angles
from driving.scene.lane_index import lane_index
from driving.scene.road_map import Lanes, RoadMap
from driving.support.arrays import Array

_STICKY_DISTANCE = 5.0  # m; inside a junction, a connector this near stays the current one


class Places:
    """What the map has at each of a series of poses (n, 3)."""

    def __init__(self, road_map: RoadMap, poses: Array) -> None:
        self._map, self.poses = road_map, poses
        polygons, roles, count = holders(road_map.grid, poses), road_map.grid.roles.tolist(), len(road_map.lanes)
        self.lanes = [[p for p in here if p < count] for here in polygons]
        self.in_junction = [any(roles[p] & JUNCTION for p in here) for here in polygons]

    def look_up(self, i: int) -> list[int]:
        """The one lane at a pose, or else all its connectors."""
        lanes = self._map.lanes
        plain = [lane for lane in self.lanes[i] if not lanes.in_junction[lane]]
        if len(plain) > 1:
            # nuPlan's lanes never overlap, and its devkit raises if they do. Other maps' lanes can.
            matches = lane_index(lanes).onto(self.poses[[i] * len(plain)], np.array(plain))
            turn = np.abs(wrap_angles(matches.heading - self.poses[i, 2]))
            return [plain[int(np.argmin(np.nan_to_num(matches.distance + 3.0 * turn, nan=np.inf)))]]
        return plain or self.lanes[i]

    def among(self, i: int, candidates: Sequence[int]) -> list[int]:
        """The candidates that hold a pose; or, of a single candidate, its successors that do."""
        found = [lane for lane in candidates if lane in self.lanes[i]]
        if not found and len(candidates) == 1:
            return [lane for lane in self._map.lanes.successors[candidates[0]] if lane in self.lanes[i]]
        return found


def driven_lanes(road_map: RoadMap, places: Places) -> list[list[int]]:
    """At each step: one lane, the connectors that it could be, or none."""
    connector = road_map.lanes.in_junction
    route: list[list[int]] = []
    for i in range(len(places.poses)):
        before = route[-1] if route else []
        current = places.among(i, before)
        if not current:
            current = places.look_up(i)
            if (
                i > 1
                and before
                and connector[before[0]]
                and (connector[current[0]] if current else places.in_junction[i])
            ):
                gaps = shapely.distance(road_map.shapes[before], shapely.Point(places.poses[i, :2]))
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


def corner_lanes(places: Places) -> list[list[list[int]]]:
    """At each step, the lanes of each of the four corners. `places` has four poses a step."""
    steps = []
    candidates: list[int] = []
    for step in range(len(places.poses) // 4):
        corners = []
        for i in range(4 * step, 4 * step + 4):
            lanes = places.among(i, candidates)
            if not lanes:
                lanes = places.look_up(i)
                if step == 1:
                    candidates = list(dict.fromkeys(candidates + lanes))
            corners.append(lanes)
        steps.append(corners)
        candidates = list(dict.fromkeys(lane for lanes in corners for lane in lanes))
    return steps


def within_one_lane(road_map: RoadMap, corners: list[list[int]]) -> bool:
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


def reference_lanes(lanes: Lanes, driven: list[list[int]]) -> list[int]:
    """One lane for each roadblock that the human passed: the first that it was seen in."""
    distinct: list[list[int]] = []
    for current in driven:
        if current and not (distinct and set(current) & set(distinct[-1])):
            distinct.append(current)
    chain: list[int] = []
    for first, *_ in distinct:
        if lane_index(lanes).lengths[first] and not (chain and lanes.blocks[chain[-1]] == lanes.blocks[first]):
            chain.append(first)
    return chain


def progress_along(lanes: Lanes, chain: list[int], places: Places) -> float:
    index, blocks = lane_index(lanes), lanes.blocks.tolist()
    lines = index.lines[chain]
    arcs = shapely.line_locate_point(lines[:, None], shapely.points(places.poses[:, :2]))
    ends, starts = shapely.get_point(lines, -1), shapely.get_point(lines, 0)
    total, current, last_arc = 0.0, 0, arcs[0, 0]
    for i in range(1, len(places.poses)):
        here = {blocks[lane] for lane in places.lanes[i]}
        reached = next((n for n in range(current, len(chain)) if blocks[chain[n]] in here), None)
        if reached is None:
            continue
        if reached > current:
            skipped = np.arange(current + 1, reached)
            entered = shapely.line_locate_point(lines[skipped], ends[skipped - 1])
            total += (shapely.line_locate_point(lines[skipped], starts[skipped + 1]) - entered).sum()
            total += index.lengths[chain[current]] - last_arc
            last_arc = lines[reached].project(ends[current])
        total += arcs[reached, i] - last_arc
        current, last_arc = reached, arcs[reached, i]
    return float(total)
