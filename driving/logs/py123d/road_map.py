"""One of py123d's maps, of a log or of a whole city, from which each scene takes the part around its drive."""

from __future__ import annotations

import functools
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from driving.geometry.polylines import arc_lengths, line_poses, resample
from driving.geometry.poses import directions
from driving.logs.av2_map import centre_between, mark_named
from driving.logs.lane_graph import complete_links, find_junction_lanes, find_neighbours
from driving.logs.outlines import area_fields, closed, junction_area, polygons_in, shapes_of, surroundings
from driving.logs.py123d.tables import Modality, reading
from driving.scene.lane_index import lane_index
from driving.scene.road_map import AreaKind, LaneKind, Lanes, RoadMap
from driving.support.arrays import LARGEST_VALUE, Array, checked
from driving.support.errors import InputError, UnscorableError

_LANE_KINDS = {"BUS_LANE": LaneKind.BUS, "BIKE_LANE": LaneKind.BICYCLE}
_LAYERS = ("lane", "lane_group", "intersection", "generic_drivable", "carpark", "crosswalk", "stop_zone", "road_line")
_DERIVED_SPACING, _DERIVED_ERROR = 0.11, 0.05  # m
_MARK_REACH = 0.5  # m from a lane's side to its painted line


def count_lanes(path: Path) -> int:
    with reading(path):
        return len(_open(path).get_all_map_object_ids_in_layer("lane"))


def read_map(path: Path, drive: Array) -> tuple[RoadMap, dict[int, int]]:
    """The map near a drive (n, 2+), and the index of each of py123d's lane ids."""
    if not count_lanes(path):
        raise UnscorableError(f"no route: the map {path} has no lanes")
    with reading(path):
        source, region = _open(path), surroundings(drive)
        found = source.query(region, list(_LAYERS), predicate="intersects")
        near = {layer.name.lower(): sorted(its, key=lambda one: one.object_id) for layer, its in found.items()}
        has_heights = source.get_map_metadata().map_has_z
        centres = {lane.object_id: _line(lane.centerline, has_heights) for lane in near["lane"]}
        records = [lane for lane in near["lane"] if len(centres[lane.object_id]) > 1]
        if not records:
            raise InputError(f"{path} has no lane near the drive. Check that it is this log's map.")
        index = {lane.object_id: i for i, lane in enumerate(records)}
        lines: dict[str, Any] = {
            "left": [_line(lane.left_boundary, has_heights) for lane in records],
            "right": [_line(lane.right_boundary, has_heights) for lane in records],
            "outline": [shapely.get_coordinates(lane.shapely_polygon.exterior)[:-1] for lane in records],
        }
        lines["centre"] = [*map(_centre, (centres[name] for name in index), lines["left"], lines["right"])]
        bare = Lanes(**lines)
        junction_groups = {group.object_id for group in near["lane_group"] if group.intersection_id is not None}
        if source.get_all_map_object_ids_in_layer("intersection"):
            in_junction = np.array([lane.lane_group_id in junction_groups for lane in records])
        else:
            in_junction = find_junction_lanes(bare)
        limits = np.array([lane.speed_limit_mps for lane in records], float)
        fields: dict[str, Any] = {
            "links": _links(bare, records, index),
            "neighbours": _neighbours(bare, records, index, in_junction),
            "in_junction": in_junction,
            "speed_limit": np.where((limits > 0) & (limits < LARGEST_VALUE), limits, np.nan),
            "kind": [_LANE_KINDS.get(lane.lane_type.name, LaneKind.VEHICLE) for lane in records],
            "marks": _marks(bare, near["road_line"]),
        }
        lanes = Lanes(bare.centre, bare.left, bare.right, bare.outline, **fields)
        areas = area_fields(_areas(lanes, records, near, region))
        return RoadMap(lanes, **areas, **_stop_fields(lanes, near["stop_zone"], index)), index


def _open(path: Path) -> Any:
    status = path.stat()
    return _load(path, status.st_mtime_ns, status.st_size)


@functools.lru_cache(maxsize=4)
def _load(path: Path, _modified: int, _size: int) -> Any:
    """Up to four maps stay in memory: a split mixes that many cities."""
    from py123d.api.map.arrow.arrow_map_api import ArrowMapAPI
    from py123d.api.utils.arrow_helper import _get_store

    Modality(path).table.validate(full=True)
    try:
        return ArrowMapAPI(path)
    finally:  # py123d would hold up to 5,000 maps open, and never see that one has changed
        _get_store()._cache.pop(str(path), None)


def _line(polyline: Any, has_heights: bool) -> Array:
    """(n, 3) without repeated points."""
    points = polyline.array
    line = checked("a line", points if has_heights else points[:, :2], float, (None, None))
    line = line if has_heights else np.column_stack([line, np.zeros(len(line))])
    return line[np.diff(arc_lengths(line), prepend=-1.0) > 0]


def _centre(stored: Array, left: Array, right: Array) -> Array:
    """A dataset's own centre line is kept. Where it has none, py123d takes the middle of the sides every 0.1 m, which
    makes each corner of a side a sharp bend that planners brake for. That one is derived again, at our spacing."""
    count = len(stored)
    if arc_lengths(stored)[-1] > _DERIVED_SPACING * count:
        return stored
    middle = (resample(left, count) + resample(right, count)) / 2
    return centre_between(left, right) if np.abs(middle - stored)[:, :2].max() < _DERIVED_ERROR else stored


def _links(lanes: Lanes, records: list[Any], index: dict[int, int]) -> Array:
    links = {(i, index[other]) for i, lane in enumerate(records) for other in lane.successor_ids if other in index}
    links |= {(index[other], i) for i, lane in enumerate(records) for other in lane.predecessor_ids if other in index}
    named = np.array(sorted(links), np.int64).reshape(-1, 2)
    return named if len(named) else complete_links(lanes, named)


def _neighbours(lanes: Lanes, records: list[Any], index: dict[int, int], in_junction: Array) -> Array:
    """Those that the map names. A lane group that names none, as of nuPlan's connectors, is one row of neighbours."""
    neighbours = np.array([[index.get(lane.left_lane_id, -1), index.get(lane.right_lane_id, -1)] for lane in records])
    groups = defaultdict(list)
    for i, lane in enumerate(records):
        groups[lane.lane_group_id].append(i)
    groups.pop(None, None)
    for members in groups.values():
        if len(members) > 1 and (neighbours[members] < 0).all():
            ends = np.array([lanes.centre[i][[0, -1], :2] for i in members])
            to_left = directions(line_poses(lanes.centre[members[0]])[[0, -1], 2] + np.pi / 2)
            row = np.array(members)[np.argsort(-((ends - ends[0]) * to_left).sum((1, 2)), kind="stable")]
            neighbours[row[1:], 0], neighbours[row[:-1], 1] = row[:-1], row[1:]
    if (neighbours < 0).all():
        return find_neighbours(lanes, in_junction)
    chords = np.array([line[-1, :2] - line[0, :2] for line in lanes.centre])
    neighbours[(chords[neighbours] * chords[:, None]).sum(-1) <= 0] = -1  # it runs the other way
    return neighbours


def _marks(lanes: Lanes, lines: list[Any]) -> Array:
    """(L, 2) the painted line that is nearest the middle of each side, if paint runs along that side."""
    sides = np.array([_as_shape(side) for pair in zip(lanes.left, lanes.right) for side in pair], object)
    probes = shapely.line_interpolate_point(sides[:, None], [0.5, 0.2, 0.8], normalized=True)
    tree = shapely.STRtree([line.shapely_linestring for line in lines])
    probe, line = tree.query_nearest(probes.ravel(), _MARK_REACH, all_matches=False)
    marks = np.zeros(probes.shape, np.int64)
    marks.flat[probe] = [mark_named(lines[i].road_line_type.name) for i in line]
    return (marks[:, 0] * marks.all(1)).reshape(-1, 2)


def _as_shape(side: Array) -> Any:
    """The inner side of a turn can be one point."""
    return shapely.LineString(side if len(side) > 1 else side[[0, 0]])


def _areas(lanes: Lanes, records: list[Any], near: dict[str, list[Any]], region: Any) -> dict[AreaKind, Any]:
    """Some datasets draw the whole road as drivable areas. In others, those only add to the lanes."""

    def drawn(objects: list[Any]) -> Array:
        shapes = polygons_in(np.array([one.shapely_polygon for one in objects], object))
        return polygons_in(shapely.intersection(shapely.force_2d(shapes), region))

    road, junctions, outlines = drawn(near["generic_drivable"]), drawn(near["intersection"]), shapes_of(lanes.outline)
    paved = shapely.union_all([*road, *junctions])
    shapely.prepare(paved)
    loose = np.flatnonzero(~shapely.covers(paved, shapely.intersection(lane_index(lanes).lines, region)))
    names = {records[lane].lane_group_id for lane in loose}
    groups = drawn([group for group in near["lane_group"] if group.object_id in names])
    road = np.append(road, polygons_in(closed(np.append(outlines[loose], groups))))
    return {
        AreaKind.ROAD: road,
        AreaKind.JUNCTION: junctions
        if len(junctions)
        else junction_area(outlines[lanes.in_junction], shapely.union_all(road)),
        AreaKind.CAR_PARK: drawn(near["carpark"]),
        AreaKind.CROSSWALK: drawn(near["crosswalk"]),
    }


def _stop_fields(lanes: Lanes, zones: list[Any], index: dict[int, int]) -> dict[str, Any]:
    """A line across each lane of a sign's or a light's stop zone, through its middle."""
    centres, lines, is_sign = lane_index(lanes).lines, [], []
    for zone in zones:
        if zone.stop_zone_type.name not in ("STOP_SIGN", "TRAFFIC_LIGHT"):
            continue
        served = [index[name] for name in zone.lane_ids if name in index]
        if not zone.lane_ids:  # as in nuScenes
            served = np.flatnonzero(shapely.intersects(zone.shapely_polygon, centres) & ~lanes.in_junction).tolist()
        for lane in served:
            place = centres[lane].interpolate(centres[lane].project(zone.shapely_polygon.centroid))
            sides = _as_shape(lanes.left[lane]), _as_shape(lanes.right[lane])
            lines.append([side.interpolate(side.project(place)).coords[0] for side in sides])
            is_sign.append(zone.stop_zone_type.name == "STOP_SIGN")
    return {"stop_lines": np.reshape(lines, (-1, 2, 3)), "stop_sign": is_sign}
