"""Shapes as closed rings in kernels: the strip around a line, and the distance between two shapes.

A shape is an array (n, 2) of one or more closed rings that turn the same way, with a row of NaN between two rings.
Every comparison with NaN is false, so loops over edges need no test for those rows.
"""

from __future__ import annotations

import math

from driving.compiled.jit import helper, inline
from driving.compiled.wide import scratch, sqrt
from driving.geometry.boxes import Box, corner, overlap, segment_box, squared_distance_to_point
from driving.support.arrays import Array

MOST_POINTS = 1024  # of a shape
BOX_POINTS = 5
# As shapely's buffer has them, since official scores come from its outlines.
_ROUND_STEP = math.pi / 32  # rad between the points of a round join
_SAME_POINT = 1e-3  # of the half width: a join this short is one point
_NOTCH = 1 / 81  # of the half width: how far an inner join reaches inwards, where its two sides do not cross


@inline
def _put(ring: Array, count: int, x: float, y: float) -> int:
    ring[count, 0], ring[count, 1] = x, y
    return count + 1


@helper
def write_box(box: Box, ring: Array) -> int:
    """Clockwise, in the first BOX_POINTS rows."""
    for n in range(BOX_POINTS):
        ring[n, 0], ring[n, 1] = corner(box, (4 - n) % 4)
    return BOX_POINTS


@helper
def append_strip(line: Array, half_width: float, shape: Array, count: int) -> int:
    """Add a clockwise ring around a line (n, 2) of distinct points, with flat ends. Returns the shape's new length.

    The shape needs room for 2 n + 4 more points. Joins are rounded as far as the rest of it allows.
    """
    first = count = _put(shape, count, math.nan, math.nan)
    count = _append_left_side(line, 0, 1, half_width, shape[: len(shape) - len(line) - 2], count)
    count = _append_left_side(line, len(line) - 1, -1, half_width, shape[: len(shape) - 1], count)
    return _put(shape, count, shape[first, 0], shape[first, 1])


@helper
def _append_left_side(line: Array, start: int, way: int, width: float, ring: Array, count: int) -> int:
    x, y = line[start, 0], line[start, 1]
    cos = sin = length = 0.0
    for n in range(len(line) - 1):
        dx, dy = line[start + way * (n + 1), 0] - x, line[start + way * (n + 1), 1] - y
        last_cos, last_sin, last_length, length = cos, sin, length, sqrt(dx * dx + dy * dy)
        cos, sin = dx / length, dy / length
        turn, along = last_cos * sin - last_sin * cos, last_cos * cos + last_sin * sin
        overlap_length, spare = width * turn / (1.0 + along), len(ring) - count - (len(line) - n)
        if n == 0:
            count = _put(ring, count, x - width * sin, y + width * cos)
        elif 0.0 < overlap_length <= min(length, last_length):
            ahead = -overlap_length
            count = _put(ring, count, x - width * last_sin + ahead * last_cos, y + width * last_cos + ahead * last_sin)
        else:
            count = _put(ring, count, x - width * last_sin, y + width * last_cos)
            if (along < 0.0 or abs(turn) >= _SAME_POINT) and spare > 32:
                if turn > 0.0:
                    inner = width * (1.0 - _NOTCH)
                    count = _put(ring, count, x - inner * last_sin, y + inner * last_cos)
                    count = _put(ring, count, x - inner * sin, y + inner * cos)
                elif along < 0.0 or -turn > _ROUND_STEP:
                    count = _append_arc(x, y, width, math.atan2(last_cos, -last_sin), turn, along, ring, count)
                count = _put(ring, count, x - width * sin, y + width * cos)
        x, y = line[start + way * (n + 1), 0], line[start + way * (n + 1), 1]
    return _put(ring, count, x - width * sin, y + width * cos)


@inline
def _append_arc(
    x: float, y: float, radius: float, start: float, turn: float, along: float, ring: Array, count: int
) -> int:
    angle = math.atan2(abs(turn), along)
    pieces = int(angle / _ROUND_STEP + 0.5)
    for piece in range(1, pieces):
        at = start - angle * piece / pieces
        count = _put(ring, count, x + radius * math.cos(at), y + radius * math.sin(at))
    return count


@helper
def bounds_along(points: Array, cos: float, sin: float, margin: float) -> Box:
    """The box with this heading that holds the points (n, 2), and a margin around them."""
    x, y = points[0, 0], points[0, 1]
    back = front = right = left = 0.0
    for n in range(1, len(points)):
        dx, dy = points[n, 0] - x, points[n, 1] - y
        ahead, aside = dx * cos + dy * sin, dy * cos - dx * sin
        back, front = ahead if ahead < back else back, ahead if ahead > front else front
        right, left = aside if aside < right else right, aside if aside > left else left
    ahead, aside = 0.5 * (back + front), 0.5 * (right + left)
    half_length, half_width = 0.5 * (front - back) + margin, 0.5 * (left - right) + margin
    return x + ahead * cos - aside * sin, y + ahead * sin + aside * cos, cos, sin, half_length, half_width


@helper
def holds(shape: Array, x: float, y: float) -> bool:
    winding = 0
    for n in range(len(shape) - 1):
        ax, ay, bx, by = shape[n, 0] - x, shape[n, 1] - y, shape[n + 1, 0] - x, shape[n + 1, 1] - y
        if ay <= 0.0 < by and ax * by > ay * bx:
            winding += 1
        elif by <= 0.0 < ay and ax * by < ay * bx:
            winding -= 1
    return winding != 0


@helper
def touches_box(shape: Array, box: Box) -> bool:
    for n in range(len(shape) - 1):
        ax, ay, bx, by = shape[n, 0], shape[n, 1], shape[n + 1, 0], shape[n + 1, 1]
        a, b = (ax - box[0]) * box[2] + (ay - box[1]) * box[3], (bx - box[0]) * box[2] + (by - box[1]) * box[3]
        beside = (a <= box[4] or b <= box[4]) and (a >= -box[4] or b >= -box[4])
        if beside and overlap(box, segment_box(ax, ay, bx, by)):
            return True
    return holds(shape, box[0], box[1])


@helper
def gap_between(first: Array, first_bounds: Box, second: Array, second_bounds: Box) -> float:
    """The distance between two shapes, given a box around each. It is 0 if they share a point."""
    if overlap(first_bounds, second_bounds) and (
        holds(first, second[0, 0], second[0, 1]) or holds(second, first[0, 0], first[0, 1])
    ):
        return 0.0
    # One good pair of a point and a shape bounds the answer, so that few edges are left to compare.
    likely, least = 0, math.inf
    for n in range(len(first)):
        square = squared_distance_to_point(second_bounds, first[n, 0], first[n, 1])
        if square < least and first[n, 0] == first[n, 0]:
            likely, least = n, square
    best = math.inf
    for n in range(len(second) - 1):
        square = _squared_gap_to_edge(second, n, first[likely, 0], first[likely, 1])
        best = square if square < best else best
    near, count, reach = scratch(0, MOST_POINTS), 0, sqrt(best)
    for n in range(len(second) - 1):
        if count < MOST_POINTS and _may_reach(second, n, first_bounds, reach):
            near[count], count = n, count + 1
    for i in range(len(first) - 1):
        for j in near[: count if _may_reach(first, i, second_bounds, reach) else 0]:
            if _edges_cross(first, i, second, j):
                return 0.0
            for end in range(2):
                best = min(best, _squared_gap_to_edge(first, i, second[j + end, 0], second[j + end, 1]))
                best = min(best, _squared_gap_to_edge(second, j, first[i + end, 0], first[i + end, 1]))
    return sqrt(best)


@inline
def _may_reach(shape: Array, n: int, box: Box, reach: float) -> bool:
    dx, dy = shape[n + 1, 0] - shape[n, 0], shape[n + 1, 1] - shape[n, 1]
    limit = reach + 0.5 * (abs(dx) + abs(dy))
    return squared_distance_to_point(box, shape[n, 0] + 0.5 * dx, shape[n, 1] + 0.5 * dy) <= limit * limit


@inline
def _squared_gap_to_edge(shape: Array, n: int, x: float, y: float) -> float:
    dx, dy, px, py = shape[n + 1, 0] - shape[n, 0], shape[n + 1, 1] - shape[n, 1], x - shape[n, 0], y - shape[n, 1]
    along, square = px * dx + py * dy, dx * dx + dy * dy
    share = 0.0 if along <= 0.0 else 1.0 if along >= square else along / square
    px, py = px - share * dx, py - share * dy
    return px * px + py * py


@inline
def _edges_cross(first: Array, i: int, second: Array, j: int) -> bool:
    return _parts(first, i, second, j) and _parts(second, j, first, i)


@inline
def _parts(first: Array, i: int, second: Array, j: int) -> bool:
    """Whether the line through one edge has the other's ends on its two sides."""
    x, y = first[i, 0], first[i, 1]
    dx, dy = first[i + 1, 0] - x, first[i + 1, 1] - y
    start, end = (
        dx * (second[j, 1] - y) - dy * (second[j, 0] - x),
        dx * (second[j + 1, 1] - y) - dy * (second[j + 1, 0] - x),
    )
    return start * end < 0.0
