"""Finding the lanes near points."""

from __future__ import annotations

import weakref
from typing import NamedTuple

import numpy as np
import shapely

from driving.geometry.polylines import arc_lengths
from driving.scene.road_map import Lanes
from driving.support.arrays import Array


class Matches(NamedTuple):
    """Pairs of a point and a lane, each with the nearest place on that lane's centre line."""

    point: Array
    lane: Array
    distance: Array  # m
    arc: Array  # m from the lane's start
    heading: Array
    z: Array

    def where(self, chosen: Array) -> Matches:
        return Matches(*(column[chosen] for column in self))

    def best(self, cost: Array) -> Matches:
        """Each point's cheapest pair, in the order of the points."""
        order = np.lexsort((self.lane, cost, self.point))
        return self.where(order[np.diff(self.point[order], prepend=-1) != 0])


class LaneIndex:
    def __init__(self, lanes: Lanes) -> None:
        centre = self._centre = lanes.centre
        sizes = np.diff(centre.offsets)
        self.lines = np.full(len(lanes), None, object)  # shapely, None for a lane without a centre line
        if len(centre.points):
            shapely.linestrings(centre.points[:, :2], indices=np.repeat(np.arange(len(lanes)), sizes), out=self.lines)
        self.lengths = np.nan_to_num(shapely.length(self.lines))
        self._tree = shapely.STRtree(self.lines)
        self._arcs = arc_lengths(centre.points)  # along all lanes, end to end

    def near(self, points: Array, radius: float) -> Matches:
        """Every lane whose centre line passes within `radius` of one of the points (n, 2+)."""
        x, y = points[:, 0], points[:, 1]
        point, lane = self._tree.query(shapely.box(x - radius, y - radius, x + radius, y + radius))
        matches = self.onto(points[point], lane)._replace(point=point)
        return matches.where(matches.distance <= radius)

    def onto(self, points: Array, lane: Array) -> Matches:
        """Each point (n, 2+) against its own lane (n,)."""
        arc = shapely.line_locate_point(self.lines[lane], shapely.points(points[:, :2]))
        first, last = self._centre.offsets[lane], self._centre.offsets[lane + 1] - 2
        segment = np.clip(np.searchsorted(self._arcs, self._arcs[first] + arc) - 1, first, last)
        start, step = self._centre.points[segment], self._centre.points[segment + 1] - self._centre.points[segment]
        share = (self._arcs[first] + arc - self._arcs[segment]) / np.maximum(np.hypot(step[:, 0], step[:, 1]), 1e-9)
        place = start + share[:, None] * step
        distance = np.hypot(place[:, 0] - points[:, 0], place[:, 1] - points[:, 1])
        return Matches(np.arange(len(lane)), lane, distance, arc, np.arctan2(step[:, 1], step[:, 0]), place[:, 2])


_indexes: weakref.WeakKeyDictionary[Lanes, LaneIndex] = weakref.WeakKeyDictionary()


def lane_index(lanes: Lanes) -> LaneIndex:
    if lanes not in _indexes:
        _indexes[lanes] = LaneIndex(lanes)
    return _indexes[lanes]
