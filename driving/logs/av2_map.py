"""Argoverse 2's vector map, `log_map_archive_*.json`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import shapely

from driving.geometry.polylines import arc_lengths, resample
from driving.scene.road_map import AreaKind, LaneKind, LaneMark, Lanes, RoadMap
from driving.support.arrays import Array, checked
from driving.support.errors import InputError, one_line
from driving.support.files import read_json

_LANE_KINDS = {"BUS": LaneKind.BUS, "BIKE": LaneKind.BICYCLE}
_MAX_LANE_LENGTH = 10_000.0  # m


def read_map(path: Path) -> RoadMap:
    content = read_json(path)
    try:
        lanes = _lanes(list(content["lane_segments"].values()))
        roads = [_points(area["area_boundary"]) for area in content["drivable_areas"].values()]
        crossings = [
            np.concatenate([_points(crossing["edge1"]), _points(crossing["edge2"])[::-1]])
            for crossing in content.get("pedestrian_crossings", {}).values()
        ]
        junctions = _junctions(lanes)
        kinds = np.repeat(
            [AreaKind.ROAD, AreaKind.JUNCTION, AreaKind.CROSSWALK], [len(roads), len(junctions), len(crossings)]
        )
        return RoadMap(lanes, [*roads, *junctions, *crossings], kinds)  # type: ignore[arg-type]
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, shapely.errors.ShapelyError) as error:
        raise InputError(f"{path} is not an Argoverse 2 map ({one_line(error)}). Download it again.") from error


def _points(points: list[dict[str, float]]) -> Array:
    return checked("a line", [(point["x"], point["y"], point["z"]) for point in points], float, (None, 3))


def _lanes(segments: list[dict[str, Any]]) -> Lanes:
    index = {segment["id"]: i for i, segment in enumerate(segments)}
    left = [_points(segment["left_lane_boundary"]) for segment in segments]
    right = [_points(segment["right_lane_boundary"]) for segment in segments]
    # Only forecasting maps have centre lines, and those have no heights.
    centre = [centre_between(*sides) for sides in zip(left, right)]
    # Links that point outside the map's crop are dropped.
    links = {(index[s["id"]], index[other]) for s in segments for other in s["successors"] if other in index}
    links |= {(index[other], index[s["id"]]) for s in segments for other in s["predecessors"] if other in index}
    neighbours = np.array(
        [[index.get(s[f"{side}_neighbor_id"], -1) for side in ("left", "right")] for s in segments], np.int64
    ).reshape(-1, 2)
    chords = np.array([line[-1, :2] - line[0, :2] for line in centre]).reshape(-1, 2)
    neighbours[(chords[neighbours] * chords[:, None]).sum(-1) <= 0] = -1
    fields: dict[str, Any] = {
        "centre": centre,
        "left": left,
        "right": right,
        "links": sorted(links),
        "neighbours": neighbours,
        "in_junction": [segment["is_intersection"] for segment in segments],
        "kind": [_LANE_KINDS.get(segment["lane_type"], LaneKind.VEHICLE) for segment in segments],
        "marks": [[mark_named(s[f"{side}_lane_mark_type"]) for side in ("left", "right")] for s in segments],
    }
    return Lanes(**fields)


def centre_between(left: Array, right: Array) -> Array:
    length = max(arc_lengths(left)[-1], arc_lengths(right)[-1])
    if length > _MAX_LANE_LENGTH:
        raise ValueError(f"a lane is {length:.0f} m long")
    count = max(int(length / 1.5), len(left), len(right), 2)
    return (resample(left, count) + resample(right, count)) / 2


def mark_named(name: str) -> LaneMark:
    """Of one of Argoverse 2's types, which are py123d's too."""
    if "SOLID" in name:
        return LaneMark.SOLID_YELLOW if "YELLOW" in name else LaneMark.SOLID_WHITE
    if "DASH" in name:
        return LaneMark.DASHED_YELLOW if "YELLOW" in name else LaneMark.DASHED_WHITE
    return LaneMark.NONE


def _junctions(lanes: Lanes) -> list[Array]:
    """The map has none of its own, so each is a union of junction lanes, with its holes filled."""
    shapes = [shapely.make_valid(shapely.Polygon(lanes.outline[i])) for i in np.flatnonzero(lanes.in_junction)]
    parts = shapely.get_parts(shapely.union_all(shapes))
    return [np.array(part.exterior.coords)[:-1] for part in parts if part.geom_type == "Polygon" and part.area > 1.0]
