"""The map as short segments, for the vector observation."""

from __future__ import annotations

import weakref

import numpy as np
import shapely

from driving.compiled.jit import helper, inline
from driving.compiled.pack import Pack, array
from driving.compiled.wide import WIDTH, Wide, bits, count_bits, load, lowest_bit
from driving.scene.lane_index import lane_index
from driving.scene.road_map import AreaKind, RoadMap
from driving.scene.segment_kinds import (
    CROSSWALK_EDGE,
    JUNCTION_LANE_CENTRE,
    LANE_CENTRE,
    ROAD_EDGE,
    STOP_LINE,
    STOP_SIGN_LINE,
)
from driving.support.arrays import Array

_LONGEST = 10.0  # m
_TOLERANCE = 0.15  # m that a segment may stray from its line
_RANGE = 128.0  # m


class Segments(Pack):
    middle_x = array(float, 1)  # padded with far points to a multiple of WIDTH
    middle_y = array(float, 1)
    rows = array(float, 2)  # (N, 6) start x, y, step x, y, kind, speed limit or 0
    lane = array(np.int64, 1)  # (N,) or the number of lanes, where it is no lane's


segments_at = Segments.opener()

_made: weakref.WeakKeyDictionary[RoadMap, Segments] = weakref.WeakKeyDictionary()


def segments_of(road_map: RoadMap) -> Segments:
    if road_map not in _made:
        _made[road_map] = _make(road_map)
    return _made[road_map]


def _make(road_map: RoadMap) -> Segments:
    lanes = road_map.lanes
    areas, crossing = road_map.shapes[len(lanes) :], road_map.area_kind == AreaKind.CROSSWALK
    # A small buffer mends bad rings, and closes the cracks between polygons that should meet.
    road = shapely.union_all(shapely.buffer(areas[~crossing], 0.02, quad_segs=1))
    edges, crosswalks = shapely.get_rings(shapely.get_parts(road)), shapely.get_exterior_ring(areas[crossing])
    stop_lines = [shapely.LineString(line[:, :2]) for line in road_map.stop_lines]
    lines = np.array([*lane_index(lanes).lines, *edges, *crosswalks, *stop_lines], object)
    lines[~(shapely.length(lines) > 0)] = None  # a line of no length has no segment, and GEOS refuses to split it
    kinds = np.concatenate(
        [
            np.where(lanes.in_junction, JUNCTION_LANE_CENTRE, LANE_CENTRE),
            np.repeat([ROAD_EDGE, CROSSWALK_EDGE], [len(edges), len(crosswalks)]),
            np.where(road_map.stop_sign, STOP_SIGN_LINE, STOP_LINE),
        ]
    )
    points, owner = shapely.get_coordinates(
        shapely.segmentize(shapely.simplify(lines, _TOLERANCE), _LONGEST), return_index=True
    )
    first = np.flatnonzero(owner[:-1] == owner[1:])
    start, step, lane = points[first], points[first + 1] - points[first], np.minimum(owner[first], len(lanes))
    middle = np.pad(start + step / 2, ((0, -len(first) % WIDTH), (0, 0)), constant_values=1e30)
    rows = np.column_stack([start, step, kinds[owner[first]], np.nan_to_num(np.append(lanes.speed_limit, 0.0))[lane]])
    return Segments.build(middle_x=middle[:, 0], middle_y=middle[:, 1], rows=rows, lane=lane)


@inline
def _squares(segments: Segments, first: int, x: float, y: float) -> Wide:
    dx, dy = load(segments.middle_x, first) - x, load(segments.middle_y, first) - y
    return dx * dx + dy * dy


@helper
def choose_segments(segments: Segments, x: float, y: float, chosen: Array) -> None:
    """Fill `chosen` with the segments whose middles are nearest a point, to 0.25 m, and then with -1."""
    inner, outer = 0.0, _RANGE
    while outer - inner > 0.25:
        radius, count = 0.5 * (inner + outer), 0
        for first in range(0, len(segments.middle_x), WIDTH):
            count += count_bits(bits(_squares(segments, first, x, y) < radius * radius))
        if count > len(chosen):
            outer = radius
        else:
            inner = radius
    count = 0
    for low, high in ((0.0, inner), (inner, outer)):
        for first in range(0, len(segments.middle_x), WIDTH):
            squares = _squares(segments, first, x, y)
            ring = bits((squares >= low * low) & (squares < high * high))
            while ring and count < len(chosen):
                chosen[count] = first + lowest_bit(ring)
                ring &= ring - 1
                count += 1
    for i in range(count, len(chosen)):
        chosen[i] = -1
