"""A map's lanes for the closed-loop kernels. Lines are measured with the arithmetic of shapely, as nuPlan's are."""

from __future__ import annotations

import math
import weakref

import numpy as np

from driving.compiled.jit import helper, inline, kernel, view
from driving.compiled.pack import Pack, array
from driving.compiled.wide import sqrt
from driving.geometry.grid import PolygonGrid
from driving.geometry.polylines import arc_lengths
from driving.scene.road_map import DEFAULT_LANE_WIDTH, Lanes
from driving.support.arrays import Array

CENTRE, LEFT, RIGHT = range(3)
SUCCESSORS, PREDECESSORS = range(2)


class LaneLines(Pack):
    points = array(float, 2)  # (V, 3) world frame: all centre lines, then the left and the right boundaries
    offsets = array(np.int64, 2)  # (3, L + 1) into `points`, for those three
    arcs = array(float, 1)  # m along all centre lines, end to end
    lengths = array(float, 1)  # (L,) m
    bounds = array(float, 2)  # (L, 4) a centre line's least and greatest x, then y
    linked = array(np.int64, 2)  # (2, E) the lanes' successors, and their predecessors
    link_offsets = array(np.int64, 2)  # (2, L + 1) into those
    in_junction = array(np.uint8, 1)  # (L,) and so are the rest, as in Lanes
    kind = array(np.int64, 1)
    speed_limit = array(float, 1)


_made: weakref.WeakKeyDictionary[Lanes, LaneLines] = weakref.WeakKeyDictionary()


def lane_lines(lanes: Lanes) -> LaneLines:
    if lanes not in _made:
        centre, left, right, count = lanes.centre, lanes.left, lanes.right, len(lanes)
        sources, targets = lanes.links.T
        orders = sources.argsort(kind="stable"), targets.argsort(kind="stable")
        lines = LaneLines.build(
            points=np.concatenate([centre.points, left.points, right.points]),
            offsets=np.array([centre.offsets, left.offsets, right.offsets + len(left.points)]),
            arcs=arc_lengths(centre.points),
            lengths=(count,),
            bounds=(count, 4),
            linked=np.array([targets[orders[0]], sources[orders[1]]]),
            link_offsets=np.array(
                [ends[order].searchsorted(np.arange(count + 1)) for ends, order in zip((sources, targets), orders)]
            ),
            in_junction=lanes.in_junction,
            kind=lanes.kind,
            speed_limit=lanes.speed_limit,
        )
        lines.offsets[LEFT:] += len(centre.points)
        _measure(lines)
        _made[lanes] = lines
    return _made[lanes]


@inline
def _norm(dx: float, dy: float) -> float:
    return sqrt(dx * dx + dy * dy)


@kernel
def _measure(lines: LaneLines) -> None:
    points = lines.points
    for lane in range(len(lines.lengths)):
        first, box = lines.offsets[CENTRE, lane], lines.bounds[lane]
        box[0], box[1], box[2], box[3] = math.inf, -math.inf, math.inf, -math.inf
        for v in range(first, lines.offsets[CENTRE, lane + 1]):
            x, y, before = points[v, 0], points[v, 1], max(v - 1, first)
            box[0], box[1], box[2], box[3] = min(box[0], x), max(box[1], x), min(box[2], y), max(box[3], y)
            lines.lengths[lane] += _norm(x - points[before, 0], y - points[before, 1])


@view
def links_of(lines: LaneLines, way: int, lane: int) -> Array:
    """A lane's SUCCESSORS or PREDECESSORS."""
    return lines.linked[way, lines.link_offsets[way, lane] : lines.link_offsets[way, lane + 1]]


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
            share, distance = 0.0, _norm(x - ax, y - ay)
        elif share >= 1.0:
            share, distance = 1.0, _norm(x - bx, y - by)
        else:
            distance = abs(((ay - y) * dx - (ax - x) * dy) / square) * length
        if distance < nearest:
            nearest, arc, near_x, near_y = distance, start + share * length, ax + share * dx, ay + share * dy
        start += length
    return nearest, arc, near_x, near_y


@inline
def _closest_on(lines: LaneLines, line: int, lane: int, x: float, y: float) -> tuple[float, float, float, float]:
    return _closest(lines.points, lines.offsets[line, lane], lines.offsets[line, lane + 1], x, y)


@inline
def arc_on(lines: LaneLines, lane: int, x: float, y: float) -> float:
    """Metres along a lane to where it is nearest a point. NaN without a centre line."""
    return _closest_on(lines, CENTRE, lane, x, y)[1]


@helper
def match_to(lines: LaneLines, lane: int, x: float, y: float) -> tuple[float, float, float]:
    """The distance, heading and height of a lane's nearest place to a point, as `LaneIndex.onto` gives them."""
    points, arcs, v, last = lines.points, lines.arcs, lines.offsets[CENTRE, lane], lines.offsets[CENTRE, lane + 1] - 2
    if last < v:
        return math.inf, 0.0, 0.0
    arc = arcs[v] + arc_on(lines, lane, x, y)
    while v < last and arcs[v + 1] < arc:
        v += 1
    dx, dy = points[v + 1, 0] - points[v, 0], points[v + 1, 1] - points[v, 1]
    share = (arc - arcs[v]) / max(math.hypot(dx, dy), 1e-9)
    distance = math.hypot(points[v, 0] + share * dx - x, points[v, 1] + share * dy - y)
    return distance, math.atan2(dy, dx), points[v, 2] + share * (points[v + 1, 2] - points[v, 2])


@helper
def width_at(lines: LaneLines, lane: int, x: float, y: float) -> float:
    """A lane's width beside a point."""
    gap, _, left_x, left_y = _closest_on(lines, LEFT, lane, x, y)
    width = _closest_on(lines, RIGHT, lane, left_x, left_y)[0]
    return width if gap + width < math.inf else DEFAULT_LANE_WIDTH


@inline
def outline_distance(grid: PolygonGrid, polygon: int, x: float, y: float) -> float:
    return _closest(grid.vertices, np.int64(grid.offsets[polygon]), np.int64(grid.offsets[polygon + 1]), x, y)[0]  # type: ignore[arg-type]
