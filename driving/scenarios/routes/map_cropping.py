"""The part of a map that lies near a line."""

from __future__ import annotations

import weakref

import numpy as np
import shapely

from driving.geometry.polylines import Polylines
from driving.scene.road_map import Lanes, RoadMap
from driving.support.arrays import Array, expand

_trees: weakref.WeakKeyDictionary[Polylines, shapely.STRtree] = weakref.WeakKeyDictionary()


def crop_map(road_map: RoadMap, points: Array, reach: float) -> tuple[RoadMap, Array]:
    """Whole lanes and areas whose bounds come within `reach` of a point (n, 2+), in x and in y.

    Also each old lane's new index (L,), or -1.
    """
    boxes = shapely.box(*(points[:, :2] - reach).T, *(points[:, :2] + reach).T)
    lanes = road_map.lanes
    kept, areas = _touching(lanes.outline, boxes), _touching(road_map.areas, boxes)
    renumbered = np.full(len(lanes) + 1, -1)  # the spare entry maps "no neighbour" to itself
    renumbered[kept] = np.arange(len(kept))
    links = renumbered[lanes.links]
    cropped = Lanes(
        centre=_take(lanes.centre, kept),
        left=_take(lanes.left, kept),
        right=_take(lanes.right, kept),
        outline=_take(lanes.outline, kept),
        links=links[(links >= 0).all(axis=1)],
        neighbours=renumbered[lanes.neighbours[kept]],
        in_junction=lanes.in_junction[kept],
        speed_limit=lanes.speed_limit[kept],
        kind=lanes.kind[kept],
        marks=lanes.marks[kept],
    )
    # A stop line goes with its lane, which may reach far beyond the boxes.
    _, stops = shapely.STRtree(shapely.points(road_map.stop_lines[:, :, :2].mean(axis=1))).query(
        shapely.box(*(_bounds(cropped.outline) + np.array([-0.1, -0.1, 0.1, 0.1])).T)
    )
    stops = np.unique(stops)
    area_lines, area_kind = _take(road_map.areas, areas), road_map.area_kind[areas]
    return RoadMap(cropped, area_lines, area_kind, road_map.stop_lines[stops], road_map.stop_sign[stops]), renumbered[
        :-1
    ]


def _bounds(lines: Polylines) -> Array:
    """(n, 4) least x and y, then greatest."""
    points, starts = lines.points[:, :2], lines.offsets[:-1]
    return np.column_stack([np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)])


def _touching(lines: Polylines, boxes: Array) -> Array:
    if lines not in _trees:
        _trees[lines] = shapely.STRtree(shapely.box(*_bounds(lines).T))
    return np.unique(_trees[lines].query(boxes)[1])


def _take(lines: Polylines, chosen: Array) -> Polylines:
    sizes = np.diff(lines.offsets)[chosen]
    owner, rank = expand(sizes)
    return Polylines(lines.points[lines.offsets[chosen][owner] + rank], np.concatenate([[0], np.cumsum(sizes)]))
