"""Which lanes a drive was in, decided as nuplan-devkit decides it, since its scores depend on the details.

A list of lanes is an array that starts with its length. `tests/metrics/lanes_twin.py` has these rules in plain Python.
"""

from __future__ import annotations

import math

import numpy as np

from driving.compiled.jit import helper, kernel, view
from driving.compiled.wide import scratch, scratch_table
from driving.geometry.boxes import corner
from driving.geometry.grid import JUNCTION, LANE, PolygonGrid, polygons_at, roles_at
from driving.geometry.poses import wrap
from driving.geometry.vehicle import Vehicle
from driving.metrics.lane_lines import (
    PREDECESSORS,
    SUCCESSORS,
    LaneLines,
    lane_lines,
    links_of,
    match_to,
    outline_distance,
)
from driving.scene.road_map import RoadMap
from driving.support.arrays import Array

LIST_SIZE = 64  # so at most 63 lanes count at one point
_CANDIDATES_SIZE = 8 * LIST_SIZE
_STICKY_DISTANCE = 5.0  # m; inside a junction, a connector this near stays the current one


@view
def members(lanes: Array) -> Array:
    return lanes[1 : 1 + lanes[0]]


@helper
def has(values: Array, value: int) -> bool:
    for one in values:  # noqa: SIM110 - numba compiles no generators
        if one == value:
            return True
    return False


@helper
def _append(lanes: Array, lane: int) -> None:
    if lanes[0] + 1 < len(lanes):
        lanes[0] += 1
        lanes[lanes[0]] = lane


@helper
def _filter(values: Array, allowed: Array, out: Array) -> int:
    """List the values that are allowed, and count them."""
    out[0] = 0
    for value in values:
        if has(allowed, value):
            _append(out, value)
    return out[0]


@view
def lanes_at(grid: PolygonGrid, x: float, y: float, out: Array) -> Array:
    """Those that hold a point, as a view of `out`."""
    return out[: min(polygons_at(grid, grid.roles, LANE, x, y, out), len(out))]


@helper
def _among(lines: LaneLines, here: Array, candidates: Array, out: Array) -> int:
    """List the candidates that are `here`; or, of a single candidate, its successors that are."""
    if not _filter(candidates, here, out) and len(candidates) == 1:
        _filter(links_of(lines, SUCCESSORS, candidates[0]), here, out)
    return out[0]


@helper
def _look_up(lines: LaneLines, here: Array, x: float, y: float, heading: float, out: Array) -> None:
    """List the one lane at a pose, or else all its connectors."""
    best, least = -1, math.inf
    for lane in here:
        if not lines.in_junction[lane]:
            # nuPlan's lanes never overlap, and its devkit raises if they do. Other maps' lanes can.
            distance, its_heading, _ = match_to(lines, lane, x, y)
            cost = distance + 3.0 * abs(wrap(its_heading - heading))
            if best < 0 or cost < least:
                best, least = lane, cost
    out[0], out[1] = 1, best
    if best < 0:
        _filter(here, here, out)


@kernel
def _find_driven(grid: PolygonGrid, lines: LaneLines, centres: Array, route: Array) -> None:
    room, kept, connector = scratch(0, LIST_SIZE), scratch(0, LIST_SIZE), lines.in_junction
    for k in range(len(centres)):
        x, y, current = centres[k, 0], centres[k, 1], route[k]
        here, before = lanes_at(grid, x, y, room), members(route[k - 1]) if k else room[:0]
        if _among(lines, here, before, current):
            continue
        _look_up(lines, here, x, y, centres[k, 2], current)
        in_junction = connector[current[1]] > 0 if current[0] else roles_at(grid, grid.roles, JUNCTION, x, y) > 0
        if k > 1 and len(before) and connector[before[0]] and in_junction:
            kept[0] = 0
            for lane in before:
                if outline_distance(grid, lane, x, y) < _STICKY_DISTANCE:
                    _append(kept, lane)
            if kept[0]:
                _filter(before, members(kept), current)
    # With hindsight, keep the connectors that led to where the drive went.
    for k in range(len(centres) - 2, -1, -1):
        current, after = members(route[k]), members(route[k + 1])
        if len(current) > 1:
            if (
                len(after)
                and not connector[after[0]]
                and _filter(current, links_of(lines, PREDECESSORS, after[0]), kept)
            ):
                _filter(members(kept), members(kept), route[k])
            elif len(current) > len(after) == _filter(after, current, kept):
                _filter(after, after, route[k])


def driven_lanes(road_map: RoadMap, centres: Array) -> Array:
    """(n, LIST_SIZE) for each of the world poses (n, 3), a list: one lane, the possible connectors, or none."""
    route = np.empty((len(centres), LIST_SIZE), np.int64)
    _find_driven(road_map.grid, lane_lines(road_map.lanes), centres, route)
    return route


@helper
def _reaches(lines: LaneLines, way: int, lanes: Array, target: int) -> bool:
    """Whether a lane is among some, or among their SUCCESSORS or PREDECESSORS."""
    found = False
    for lane in lanes:
        found |= lane == target or has(links_of(lines, way, lane), target)
    return found


@helper
def _within_one_lane(lines: LaneLines, corners: Array) -> bool:
    """Whether all corners are in one lane, or in lanes that follow one another."""
    front_left, rear_left = members(corners[0]), members(corners[1])
    rear_right, front_right = members(corners[2]), members(corners[3])
    rear_joins = all_join = False
    for lane in front_left:
        if has(rear_left, lane) and has(rear_right, lane) and has(front_right, lane):
            return True
    for side in range(1, 3):
        for lane in members(corners[side]):
            rear_joins |= _reaches(lines, SUCCESSORS, members(corners[3 - side]), lane)
    for front in front_left:
        before = links_of(lines, PREDECESSORS, front)
        for n in range(len(before) + 1):
            lane = before[n] if n < len(before) else front
            from_behind = _reaches(lines, SUCCESSORS, rear_left, lane) and _reaches(lines, SUCCESSORS, rear_right, lane)
            all_join |= from_behind and _reaches(lines, PREDECESSORS, front_right, lane)
    return rear_joins and all_join


@helper
def _merge(lanes: Array, candidates: Array) -> None:
    for lane in members(lanes):
        if not has(members(candidates), lane):
            _append(candidates, lane)


@kernel
def _find_astray(
    grid: PolygonGrid, lines: LaneLines, centres: Array, half_length: float, half_width: float, out: Array
) -> None:
    room, corners, candidates = scratch(0, LIST_SIZE), scratch_table(0, 4, LIST_SIZE), scratch(0, _CANDIDATES_SIZE)
    candidates[0] = 0
    for k in range(len(centres)):
        box = centres[k, 0], centres[k, 1], math.cos(centres[k, 2]), math.sin(centres[k, 2]), half_length, half_width
        for index in range(4):
            x, y = corner(box, index)
            here = lanes_at(grid, x, y, room)
            if not _among(lines, here, members(candidates), corners[index]):
                _look_up(lines, here, x, y, centres[k, 2], corners[index])
                if k == 1:
                    _merge(corners[index], candidates)
        out[k], candidates[0] = not _within_one_lane(lines, corners), 0
        for index in range(4):
            _merge(corners[index], candidates)


def astray_steps(road_map: RoadMap, vehicle: Vehicle, centres: Array) -> Array:
    """(n,) whether the ego's box, at these world poses (n, 3), is not wholly in one lane."""
    out = np.empty(len(centres), bool)
    _find_astray(road_map.grid, lane_lines(road_map.lanes), centres, vehicle.length / 2, vehicle.width / 2, out)
    return out
