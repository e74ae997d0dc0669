"""The sub-scores that compare eight rollouts with the map: DAC, DDC, TLC and LK.

A set of rollouts is an integer with one bit for each.
"""

from __future__ import annotations

import math

from driving.compiled.jit import helper, inline
from driving.compiled.wide import (
    WIDTH,
    Wide,
    bits,
    element,
    lowest_bit,
    scratch,
    scratch_table,
    splat,
    sqrt,
    where,
    with_element,
)
from driving.geometry.boxes import Box, corner, overlap, segment_box
from driving.geometry.grid import DRIVABLE, JUNCTION, LANE, ON_ROUTE, PolygonGrid, is_paved, polygons_at, roles_at
from driving.geometry.path import RADIUS, RUN, PathIndex, nearest_on
from driving.metrics.pdm.frame import BLOCK, BLOCKS, STATES, V2, Frame
from driving.metrics.pdm.motion import BOX_X, BOX_Y, X, Y, ego_boxes
from driving.support.arrays import Array

MAP_RADIUS = 100.0  # m; NAVSIM leaves out polygons beyond it
_LANE_TOLERANCE = 0.5  # m
_LANE_STEPS = 20
_MAX_LANES_AT_A_POINT = 64


@helper
def off_road(frame: Frame, grid: PolygonGrid, motion: Array, plans: int) -> int:
    """Those of `plans` with a corner outside the drivable polygons at some step."""
    failed = 0
    for k in range(STATES):
        # The grid's quick answer knows the whole map, and the frame may count only its part near the start.
        reach = abs(motion[X, k]) + abs(motion[Y, k]) + 4.0 * frame.half_length
        near = bits(reach < MAP_RADIUS)
        for index in range(4):
            xs, ys = corner(ego_boxes(frame, motion, k), index)
            pending = plans & ~failed
            while pending:
                plan = lowest_bit(pending)
                pending &= pending - 1
                x, y = element(xs, plan), element(ys, plan)
                if not (near >> plan & 1 and is_paved(grid, x, y)) and not roles_at(grid, frame.roles, DRIVABLE, x, y):
                    failed |= 1 << plan
    return failed


@helper
def astray(frame: Frame, grid: PolygonGrid, box: Box) -> bool:
    """Off the road, or in several lanes: two or more hold a corner, and none holds all four."""
    lanes = scratch_table(0, 4, _MAX_LANES_AT_A_POINT)
    counts = scratch(0, 4)
    for index in range(4):
        x, y = corner(box, index)
        if not roles_at(grid, frame.roles, DRIVABLE, x, y):
            return True
        counts[index] = min(polygons_at(grid, frame.roles, LANE, x, y, lanes[index]), _MAX_LANES_AT_A_POINT)
    first, several = -1, False
    for index in range(4):
        for i in range(counts[index]):
            lane, corners = lanes[index, i], 0
            for other in range(4):
                for j in range(counts[other]):
                    corners += lanes[other, j] == lane
            if corners == 4:
                return False
            several |= first >= 0 and lane != first
            first = lane
    return several


@helper
def wrong_way(frame: Frame, grid: PolygonGrid, motion: Array, plans: int, version: int, junction: Array) -> Wide:
    """DDC. Also fills `junction` (STATES,) with the plans whose centre is in one, under NAVSIM 2."""
    zero = worst = window = splat(0.0)
    moved = scratch(zero, STATES)
    wanted = ON_ROUTE | JUNCTION if version == V2 else ON_ROUTE
    for k in range(STATES):
        xs, ys = motion[BOX_X, k], motion[BOX_Y, k]
        oncoming, junction[k] = zero, 0
        for plan in range(WIDTH):
            if plans >> plan & 1:
                found = roles_at(grid, frame.roles, wanted, element(xs, plan), element(ys, plan))
                oncoming = with_element(oncoming, plan, 0.0 if found else 1.0)
                junction[k] |= (1 if found & JUNCTION else 0) << plan
        dx, dy = xs - motion[BOX_X, max(k - 1, 0)], ys - motion[BOX_Y, max(k - 1, 0)]
        moved[k] = oncoming * sqrt(dx * dx + dy * dy)
        window = zero
        for j in range(max(k - 10, 0), k + 1):
            window += moved[j]
        worst = max(worst, window)
    return where(worst < 2.0, 1.0, where(worst < 6.0, 0.5, 0.0))


@helper
def runs_red_light(frame: Frame, grid: PolygonGrid, motion: Array) -> int:
    """The plans whose box overlaps a polygon while it is red."""
    failed = 0
    vertices = grid.vertices
    for light in range(len(frame.red_polygons)):
        first, last = grid.offsets[frame.red_polygons[light]], grid.offsets[frame.red_polygons[light] + 1] - 1
        hull = _hull(vertices, first, last)
        for k in range(STATES):
            box = ego_boxes(frame, motion, k)
            if not frame.red_active[light, k] or not bits(overlap(box, hull)) & ~failed:
                continue
            inside = 0
            for v in range(first, last):
                ax, ay, bx, by = vertices[v, 0], vertices[v, 1], vertices[v + 1, 0], vertices[v + 1, 1]
                failed |= bits(overlap(box, segment_box(ax, ay, bx, by)))
                spans = bits(box[1] < ay) ^ bits(box[1] < by)
                inside ^= spans & bits((box[0] - ax) < (box[1] - ay) * ((bx - ax) / (by - ay)))
            failed |= inside
    return failed


@inline
def _hull(vertices: Array, first: int, last: int) -> Box:
    """A box around a ring, along its longest edge."""
    axis = segment_box(vertices[first, 0], vertices[first, 1], vertices[first, 0], vertices[first, 1])
    for v in range(first, last):
        edge = segment_box(vertices[v, 0], vertices[v, 1], vertices[v + 1, 0], vertices[v + 1, 1])
        if edge[4] > axis[4]:
            axis = edge
    x, y, cos, sin = axis[0], axis[1], axis[2], axis[3]
    back = front = right = left = 0.0
    for v in range(first, last):
        dx, dy = vertices[v, 0] - x, vertices[v, 1] - y
        back, front = min(back, dx * cos + dy * sin), max(front, dx * cos + dy * sin)
        right, left = min(right, dy * cos - dx * sin), max(left, dy * cos - dx * sin)
    ahead, aside = 0.5 * (front + back), 0.5 * (left + right)
    x, y = x + ahead * cos - aside * sin, y + ahead * sin + aside * cos
    return x, y, cos, sin, 0.5 * (front - back) + 1e-6, 0.5 * (left - right) + 1e-6


@helper
def leaves_lane(path: PathIndex, motion: Array, junction: Array) -> int:
    """The plans that stay over 0.5 m from the centerline for 2 s, not counting time in junctions."""
    near = scratch(0, STATES)
    for k in range(STATES):
        near[k] = junction[k]
    for block in range(BLOCKS):
        begin, end = block * BLOCK, min(block * BLOCK + BLOCK, STATES)
        x, y = motion[BOX_X, (begin + end) // 2], motion[BOX_Y, (begin + end) // 2]
        spread = splat(0.0)
        for k in range(begin, end):
            dx, dy = motion[BOX_X, k] - x, motion[BOX_Y, k] - y
            spread = max(spread, dx * dx + dy * dy)
        spread = sqrt(spread) + _LANE_TOLERANCE
        for run in range(len(path.capsules)):
            reach = spread + path.capsules[run, RADIUS]
            if bits(nearest_on(path.capsules, run, x, y)[0] <= reach * reach):
                for k in range(begin, end):
                    near[k] |= _near_run(path, run, motion[BOX_X, k], motion[BOX_Y, k], near[k])
    failed = 0
    for plan in range(WIDTH):
        streak = longest = 0
        for k in range(STATES):
            if not junction[k] >> plan & 1:
                streak = 0 if near[k] >> plan & 1 else streak + 1
                longest = max(longest, streak)
        failed |= (longest >= _LANE_STEPS) << plan
    return failed


@inline
def _near_run(path: PathIndex, run: int, x: Wide, y: Wide, settled: int) -> int:
    square, radius = nearest_on(path.capsules, run, x, y)[0], path.capsules[run, RADIUS]
    inner, outer = max(_LANE_TOLERANCE - radius, 0.0), _LANE_TOLERANCE + radius
    near = bits(square < inner * inner)
    if bits(square <= outer * outer) & ~near & ~settled:
        square = splat(math.inf)
        for i in range(run * RUN, min(run * RUN + RUN, len(path.segments) - 1)):
            square = min(square, nearest_on(path.segments, i, x, y)[0])
        near = bits(square <= _LANE_TOLERANCE * _LANE_TOLERANCE)
    return near
