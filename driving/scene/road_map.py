"""The static map: lanes, areas and stop lines, in the world frame."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
import shapely

from driving.geometry.grid import DRIVABLE, JUNCTION, LANE, PolygonGrid, make_grid
from driving.geometry.polylines import Polylines, line_poses
from driving.geometry.poses import shifted
from driving.support.arrays import AUTO, Array, require_range, settle
from driving.support.errors import InputError

DEFAULT_LANE_WIDTH = 3.5  # m
MAX_LINE_LENGTH = 20_000_000.0  # m of all the lines and outlines of a scene's map


class LaneKind(IntEnum):
    VEHICLE = 0
    BUS = 1
    BICYCLE = 2
    PARKING = 3


class LaneMark(IntEnum):
    NONE = 0
    DASHED_WHITE = 1
    SOLID_WHITE = 2
    DASHED_YELLOW = 3
    SOLID_YELLOW = 4


class AreaKind(IntEnum):
    """All but crosswalks are drivable."""

    ROAD = 0
    JUNCTION = 1
    CAR_PARK = 2
    CROSSWALK = 3


@dataclass(frozen=True, eq=False)
class Lanes:
    """L lanes. Lines run in the direction of travel, and may be given as lists of (n, 2) or (n, 3) arrays.

    A lane that is known only by its outline has an empty centre line.
    """

    centre: Polylines  # x, y, z (m)
    left: Polylines = AUTO  # boundary; 1.75 m from the centre by default
    right: Polylines = AUTO
    outline: Polylines = AUTO  # x, y; an open ring, between the boundaries by default
    links: Array = AUTO  # (E, 2) a lane and one of its successors
    neighbours: Array = AUTO  # (L, 2) the lanes to the left and right that run the same way, or -1
    in_junction: Array = AUTO  # (L,) bool
    speed_limit: Array = AUTO  # (L,) m/s, NaN if unknown
    kind: Array = AUTO  # (L,) LaneKind
    marks: Array = AUTO  # (L, 2) LaneMark on the left and right

    def __post_init__(self) -> None:
        centre = self.__dict__["centre"] = Polylines.of(self.centre, 3, "Lanes.centre")
        count = len(centre)
        if (np.diff(centre.offsets) == 1).any():
            raise InputError("Lanes.centre has a line of one point; each needs two or more")
        for name, side in (("left", 0.5), ("right", -0.5)):
            lines = getattr(self, name)
            lines = [_beside(line, side * DEFAULT_LANE_WIDTH) for line in centre] if lines is None else lines
            self.__dict__[name] = Polylines.of(lines, 3, f"Lanes.{name}")
        rings: Any = self.outline
        if rings is None:
            rings = [np.concatenate([left, right[::-1]]) for left, right in zip(self.left, self.right)]
        self.__dict__["outline"] = _rings(rings, "Lanes.outline")
        if not len(self.left) == len(self.right) == len(self.outline) == count:
            raise InputError(f"Lanes.left, .right and .outline need one line for each of the {count} lanes")
        require_range("Lanes.links", settle(self, "links", np.int64, (None, 2), 0), 0, count)
        require_range("Lanes.neighbours", settle(self, "neighbours", np.int64, (count, 2), -1), -1, count)
        require_range("Lanes.kind", settle(self, "kind", np.int64, (count,), 0), 0, len(LaneKind))
        require_range("Lanes.marks", settle(self, "marks", np.int64, (count, 2), 0), 0, len(LaneMark))
        settle(self, "in_junction", bool, (count,), False)
        if (settle(self, "speed_limit", float, (count,), np.nan, allow_nan=True) <= 0).any():
            raise InputError("Lanes.speed_limit must be positive, or NaN where it is unknown")

    def __len__(self) -> int:
        return len(self.centre)

    @cached_property
    def successors(self) -> list[list[int]]:
        return _adjacency(self.links, len(self))

    @cached_property
    def predecessors(self) -> list[list[int]]:
        return _adjacency(self.links[:, ::-1], len(self))

    @cached_property
    def blocks(self) -> Array:
        """(L,) a label shared by lanes that run side by side: nuPlan's roadblock."""
        labels = np.arange(len(self))
        lane, side = np.nonzero(self.neighbours >= 0)
        other = self.neighbours[lane, side]
        while (labels[lane] != labels[other]).any():
            np.minimum.at(labels, lane, labels[other])
            np.minimum.at(labels, other, labels[lane])
        return labels


@dataclass(frozen=True, eq=False)
class LaneAreas:
    """Polygons that belong to lanes."""

    rings: Polylines  # x, y; open
    links: Array  # (n, 2) a lane and one of its rings

    def __post_init__(self) -> None:
        rings = self.__dict__["rings"] = _rings(self.rings, "LaneAreas.rings")
        require_range("LaneAreas.links", settle(self, "links", np.int64, (None, 2))[:, 1], 0, len(rings))

    def of(self, lane: int) -> list[Array]:
        return [self.rings[ring] for ring in self.links[self.links[:, 0] == lane, 1]]


@dataclass(frozen=True, eq=False)
class RoadMap:
    lanes: Lanes
    areas: Polylines = AUTO  # x, y; open rings that may be concave and overlap; the lanes' outlines by default
    area_kind: Array = AUTO  # (M,) AreaKind; road by default
    stop_lines: Array = AUTO  # (N, 2, 3) each line's left and right end, as a driver sees them
    stop_sign: Array = AUTO  # (N,) the line belongs to a stop sign
    # Only a nuPlan scenario has these:
    light_areas: LaneAreas | None = None  # the stop polygons of each connector that has a light
    roadblock_areas: LaneAreas | None = None  # the polygon of each lane's roadblock

    def __post_init__(self) -> None:
        self.__dict__["areas"] = self.lanes.outline if self.areas is None else _rings(self.areas, "RoadMap.areas")
        kinds = settle(self, "area_kind", np.int64, (len(self.areas),), 0)
        require_range("RoadMap.area_kind", kinds, 0, len(AreaKind))
        settle(self, "stop_sign", bool, (len(settle(self, "stop_lines", float, (None, 2, 3), 0.0)),), False)
        for areas in filter(None, (self.light_areas, self.roadblock_areas)):
            require_range("LaneAreas.links", areas.links[:, 0], 0, len(self.lanes))

    @cached_property
    def _line_length(self) -> float:
        """Metres of all lines and outlines, which observations and pictures cut into short pieces."""
        lanes, total = self.lanes, float(np.linalg.norm(np.diff(self.stop_lines[..., :2], axis=1), axis=-1).sum())
        for lines in (lanes.centre, lanes.left, lanes.right, lanes.outline, self.areas):
            x, y, lengths = lines.points[:, 0], lines.points[:, 1], np.zeros(len(lines.points) + 1)
            lengths[1:-1] = np.sqrt((x[1:] - x[:-1]) ** 2 + (y[1:] - y[:-1]) ** 2)
            lengths[lines.offsets] = 0.0  # from one line to the next
            total += float(lengths.sum())
        return total

    @cached_property
    def polygons(self) -> Polylines:
        """The lanes' outlines and then the areas, so a lane's index is its polygon's."""
        lanes, areas = self.lanes.outline, self.areas
        offsets = np.concatenate([lanes.offsets, areas.offsets[1:] + lanes.offsets[-1]])
        return Polylines(np.concatenate([lanes.points, areas.points]), offsets)

    @cached_property
    def grid(self) -> PolygonGrid:
        area_roles = np.array([DRIVABLE, DRIVABLE | JUNCTION, DRIVABLE, 0])[self.area_kind]
        return make_grid(self.polygons, np.concatenate([np.full(len(self.lanes), LANE), area_roles]))

    @cached_property
    def shapes(self) -> Array:
        """The polygons for shapely."""
        polygons = self.polygons
        if not len(polygons):
            return np.empty(0, object)
        owners = np.repeat(np.arange(len(polygons)), np.diff(polygons.offsets))
        # A copy, because shapely 2.0.0 refuses a read-only array.
        return shapely.polygons(shapely.linearrings(polygons.points.copy(), indices=owners))


def _beside(line: Array, left: float) -> Array:
    return np.column_stack([shifted(line_poses(line), 0.0, left)[:, :2], line[:, 2]]) if len(line) else line


def _rings(rings: Any, name: str) -> Polylines:
    result = Polylines.of(rings, 2, name)
    if (np.diff(result.offsets) < 3).any():
        raise InputError(f"{name} has a polygon of fewer than three points")
    return result


def _adjacency(pairs: Array, count: int) -> list[list[int]]:
    lists: list[list[int]] = [[] for _ in range(count)]
    for source, target in pairs.tolist():
        lists[source].append(target)
    return lists
