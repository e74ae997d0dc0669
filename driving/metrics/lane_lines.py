"""Measuring along and across lanes. The arithmetic is that of shapely, which nuplan-devkit measures with."""

from __future__ import annotations

import math
import weakref
from typing import NamedTuple

import numpy as np

from driving.compiled.jit import helper, inline, kernel
from driving.compiled.pack import Pack, array
from driving.compiled.wide import sqrt
from driving.geometry.grid import PolygonGrid
from driving.geometry.polylines import arc_lengths
from driving.geometry.poses import LEVEL_GAP
from driving.scene.road_map import DEFAULT_LANE_WIDTH, LaneKind, Lanes
from driving.support.arrays import Array, for_kernel


class LaneLines(Pack):
    points = array(float, 2)  # (V, 3) world frame: all centre lines, then the left and the right boundaries
    offsets = array(np.int64, 2)  # (3, L + 1) into `points`, for those three
    arcs = array(float, 1)  # m along all centre lines, end to end
    lengths = array(float, 1)  # (L,) m
    bounds = array(float, 2)  # (L, 4) a centre line's least and greatest x, then y


class Nearest(NamedTuple):
    """For each point: the lane or -1, and of its centre line's nearest place the distance (m) and heading."""

    lane: Array
    distance: Array
    heading: Array


_made: weakref.WeakKeyDictionary[Lanes, LaneLines] = weakref.WeakKeyDictionary()


def lane_lines(lanes: Lanes) -> LaneLines:
    if lanes not in _made:
        parts = lanes.centre, lanes.left, lanes.right
        firsts = np.cumsum([0, len(parts[0].points), len(parts[1].points)])
        lines = LaneLines.build(
            points=np.concatenate([part.points for part in parts]),
            offsets=[first + part.offsets for first, part in zip(firsts, parts)],
            arcs=arc_lengths(lanes.centre.points),
            lengths=(len(lanes),),
            bounds=(len(lanes), 4),
        )
        _measure(lines)
        _made[lanes] = lines
    return _made[lanes]


@inline
def _length(dx: float, dy: float) -> float:
    return sqrt(dx * dx + dy * dy)


@kernel
def _measure(lines: LaneLines) -> None:
    points = lines.points
    for lane in range(len(lines.lengths)):
        first, box = lines.offsets[0, lane], lines.bounds[lane]
        box[0], box[1], box[2], box[3] = math.inf, -math.inf, math.inf, -math.inf
        for v in range(first, lines.offsets[0, lane + 1]):
            x, y, before = points[v, 0], points[v, 1], max(v - 1, first)
            box[0], box[1], box[2], box[3] = min(box[0], x), max(box[1], x), min(box[2], y), max(box[3], y)
            lines.lengths[lane] += _length(x - points[before, 0], y - points[before, 1])


@helper
def _closest(points: Array, first: int, end: int, x: float, y: float) -> tuple[float, float, float, float]:
    """Of the line through points first..end - 1: the distance, arc length, x and y of its nearest place to a point."""
    nearest, arc, near_x, near_y, start = math.inf, math.nan, x, y, 0.0
    for v in range(first, end - 1):
        ax, ay, bx, by = points[v, 0], points[v, 1], points[v + 1, 0], points[v + 1, 1]
        dx, dy = bx - ax, by - ay
        square = dx * dx + dy * dy
        length, share = sqrt(square), ((x - ax) * dx + (y - ay) * dy) / square
        if not share > 0.0:
            share, distance = 0.0, _length(x - ax, y - ay)
        elif share >= 1.0:
            share, distance = 1.0, _length(x - bx, y - by)
        else:
            distance = abs(((ay - y) * dx - (ax - x) * dy) / square) * length
        if distance < nearest:
            nearest, arc, near_x, near_y = distance, start + share * length, ax + share * dx, ay + share * dy
        start += length
    return nearest, arc, near_x, near_y


@kernel
def _project(lines: LaneLines, lanes: Array, points: Array, arcs: Array, widths: Array) -> None:
    """Fills `arcs` or `widths`, whichever has a length."""
    offsets = lines.offsets
    for i in range(len(arcs)):
        arcs[i] = _closest(lines.points, offsets[0, lanes[i]], offsets[0, lanes[i] + 1], points[i, 0], points[i, 1])[1]
    for i in range(len(widths)):
        lane = lanes[i]
        gap, _, x, y = _closest(lines.points, offsets[1, lane], offsets[1, lane + 1], points[i, 0], points[i, 1])
        width = _closest(lines.points, offsets[2, lane], offsets[2, lane + 1], x, y)[0]
        widths[i] = width if gap + width < math.inf else DEFAULT_LANE_WIDTH


def arcs_on(lanes: Lanes, lane: Array, points: Array) -> Array:
    """(n,) metres along lanes (n,) to where each is nearest its point (n, 2+). NaN without a centre line."""
    arcs = np.empty(len(points))
    _project(lane_lines(lanes), for_kernel(lane, np.int64), for_kernel(points), arcs, arcs[:0])
    return arcs


def widths_at(lanes: Lanes, lane: Array, points: Array) -> Array:
    """(n,) of lanes (n,), each beside its point (n, 2+)."""
    widths = np.empty(len(points))
    _project(lane_lines(lanes), for_kernel(lane, np.int64), for_kernel(points), widths[:0], widths)
    return widths


@kernel
def _find_nearest(lines: LaneLines, usable: Array, places: Array, radius: float, found: Array, out: Array) -> None:
    points, arcs, guess = lines.points, lines.arcs, 0
    for i in range(len(places)):
        x, y, best = places[i, 0], places[i, 1], radius
        found[i] = -1
        for n in range(len(usable)):
            lane = n + guess - len(usable) * (n + guess >= len(usable))  # the last point's first, to rule out the rest
            box, first, end = lines.bounds[lane], lines.offsets[0, lane], lines.offsets[0, lane + 1]
            if not usable[lane] or max(max(box[0] - x, x - box[1]), max(box[2] - y, y - box[3])) > best + 1e-6:
                continue
            arc, v = arcs[first] + _closest(points, first, end, x, y)[1], first
            while v < end - 2 and arcs[v + 1] < arc:
                v += 1
            dx, dy = points[v + 1, 0] - points[v, 0], points[v + 1, 1] - points[v, 1]
            share = (arc - arcs[v]) / max(math.hypot(dx, dy), 1e-9)
            distance = math.hypot(points[v, 0] + share * dx - x, points[v, 1] + share * dy - y)
            level = abs(points[v, 2] + share * (points[v + 1, 2] - points[v, 2]) - places[i, 2]) <= LEVEL_GAP
            if level and (distance < best or (distance == best and not 0 <= found[i] < lane)):
                found[i], best, out[0, i], out[1, i] = lane, distance, distance, math.atan2(dy, dx)
        guess = max(found[i], 0)


def nearest_lanes(lanes: Lanes, places: Array, radius: float) -> Nearest:
    """For places (n, 3), among the lanes for cars on their level. The lower index wins a tie."""
    found, out = np.empty(len(places), np.int64), np.zeros((2, len(places)))
    _find_nearest(lane_lines(lanes), lanes.kind != LaneKind.BICYCLE, for_kernel(places), radius, found, out)
    return Nearest(found, *out)


@kernel
def _outline_distances(grid: PolygonGrid, polygons: Array, x: float, y: float, out: Array) -> None:
    for i in range(len(polygons)):
        first, end = np.int64(grid.offsets[polygons[i]]), np.int64(grid.offsets[polygons[i] + 1])
        out[i] = _closest(grid.vertices, first, end, x, y)[0]  # type: ignore[arg-type]


def outline_distances(grid: PolygonGrid, polygons: list[int], point: Array) -> Array:
    """(n,) metres from a point (2+,) to the outlines of a map's polygons."""
    out = np.empty(len(polygons))
    _outline_distances(grid, np.array(polygons, np.int64), point[0], point[1], out)
    return out
