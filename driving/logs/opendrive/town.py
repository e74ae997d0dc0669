"""A whole OpenDRIVE map, and its form as plain arrays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from driving.geometry.polylines import Polylines
from driving.scene.road_map import Lanes, RoadMap
from driving.scene.versions import SUITE_VERSION
from driving.support.arrays import Array, expand, settle

# Begins the names of the arrays that suite version 1 takes instead, in CARLA's own towns. They lack the few arrow
# lights and static speed signs, so that stored runs keep their scenes.
VERSION_1 = "v1."

_LANE_FIELDS = ("links", "neighbours", "in_junction", "speed_limit", "kind", "marks")


@dataclass(frozen=True, eq=False)
class Town:
    road_map: RoadMap
    signalled: Array  # (L,) bool: a traffic light guards the start of this junction lane
    may_cross: Array  # (L, 2) bool: the marks allow a change to the left and to the right
    road_length: Array  # (L,) m along the road's reference line, so the same for lanes abreast
    geo_origin: Array  # (2,) latitude and longitude, in degrees

    def __post_init__(self) -> None:
        settle(self, "signalled", bool, (len(self.road_map.lanes),))
        settle(self, "may_cross", bool, (len(self.road_map.lanes), 2))
        settle(self, "road_length", float, (len(self.road_map.lanes),))
        settle(self, "geo_origin", float, (2,))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], version: int = SUITE_VERSION) -> Town:
        """Points are float32 offsets from `origin`. A lane's three lines have the same number of them."""
        if version == 1:
            arrays = {name: arrays.get(VERSION_1 + name, array) for name, array in arrays.items()}
        offsets, origin = arrays["lane_offsets"], arrays["origin"]
        centre, left, right = (Polylines(points + origin, offsets) for points in arrays["lane_lines"])
        lanes = Lanes(centre, left, right, _outlines(left, right), **{name: arrays[name] for name in _LANE_FIELDS})
        areas = Polylines(arrays["area_points"] + origin[:2], arrays["area_offsets"])
        road_map = RoadMap(lanes, areas, arrays["area_kind"], arrays["stop_lines"], arrays["stop_sign"])
        return cls(road_map, arrays["signalled"], arrays["may_cross"], arrays["road_length"], arrays["geo_origin"])


def _outlines(left: Polylines, right: Polylines) -> Polylines:
    sizes = np.diff(left.offsets)
    lane, rank = expand(sizes)
    points = np.empty((2 * len(lane), 2))
    points[2 * left.offsets[lane] + rank] = left.points[:, :2]
    points[2 * left.offsets[lane + 1] - 1 - rank] = right.points[:, :2]
    return Polylines(points, 2 * left.offsets)
