"""nuPlan's `map.gpkg`: a whole city, from which each scene takes the part around its drive."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from driving.geometry.polylines import Polylines, arc_lengths, line_poses
from driving.geometry.poses import shifted
from driving.logs.databases import open_database
from driving.logs.geopackage import Layer, read_layer
from driving.logs.outlines import area_fields, plain_rings, polygons_in, surroundings
from driving.logs.utm import is_utm
from driving.scene.lane_index import lane_index
from driving.scene.road_map import DEFAULT_LANE_WIDTH, AreaKind, LaneAreas, LaneKind, LaneMark, Lanes, RoadMap
from driving.support.arrays import LARGEST_VALUE, Array
from driving.support.errors import InputError

_SIDES = ("left_boundary_fid", "right_boundary_fid")
_LIGHTS = "traffic_light_stop_line_fids"
_CONNECTOR_SHAPES = "gen_lane_connectors_scaled_width_polygons"
_AREAS = {
    AreaKind.ROAD: ("road_segments", "lane_groups_polygons", "generic_drivable_areas"),
    AreaKind.JUNCTION: ("intersections",),
    AreaKind.CAR_PARK: ("carpark_areas",),
    AreaKind.CROSSWALK: ("crosswalks",),
}
_COLUMNS = {
    "lanes_polygons": ("lane_group_fid", "lane_index", "lane_type_fid", "speed_limit_mps", *_SIDES),
    "lane_connectors": ("lane_group_connector_fid", "exit_lane_fid", "entry_lane_fid", "speed_limit_mps", _LIGHTS),
    _CONNECTOR_SHAPES: ("lane_connector_fid", *_SIDES),
    "baseline_paths": ("lane_fid", "lane_connector_fid"),
    "lane_group_connectors": (),
    "boundaries": ("boundary_type_fid",),
    "stop_polygons": ("stop_polygon_type_fid", "lane_fids"),
    **{layer: () for layers in _AREAS.values() for layer in layers},
}
_MARKS: dict[int | None, LaneMark] = {0: LaneMark.DASHED_WHITE, 2: LaneMark.SOLID_WHITE}
_BICYCLE_LANE = 1
_STOP_SIGN, _STOP_LIGHT = 1, 2

_Key = tuple[bool, Any]  # whether it is a connector, and its id


class _Lane(NamedTuple):
    key: _Key
    centre: Array  # (n, 2)
    left: Array
    right: Array
    outline: Array
    marks: list[LaneMark]
    speed_limit: float
    kind: LaneKind
    roadblock: Any
    place: tuple[int, ...]  # in the roadblock; it rises to the right
    joins: tuple[Any, ...]  # a connector's lanes, before and after
    light_stops: list[Any]  # the ids of a connector's stop polygons, if it has a light


class _Stop(NamedTuple):
    middle: Array  # (2,)
    lanes: list[Any]
    is_sign: bool


class CityMap:
    def __init__(self, path: Path) -> None:
        self._path = path
        with open_database(path, "a nuPlan map") as database:
            system = database.execute("SELECT value FROM meta WHERE key = 'projectedCoordSystem'").fetchone()
            epsg = int(next(iter(re.findall(r"(?i)epsg:+(\d+)", str(system))), 0))
            if not is_utm(epsg):
                raise InputError(f"its projectedCoordSystem is no UTM zone on WGS 84: {str(system)[:80]}")
            layers = {name: read_layer(database, name, columns, epsg) for name, columns in _COLUMNS.items()}
            self._lanes, self._stops = _lanes(layers), _stops(layers["stop_polygons"])
            self._stop_areas = {fid: row["shape"] for fid, row in layers["stop_polygons"].items()}
            self._roadblock_areas = layers["lane_groups_polygons"], layers["lane_group_connectors"]
            if not self._lanes:
                raise InputError("it has no lanes_polygons with baseline_paths")
            self._lane_tree = shapely.STRtree([shapely.LineString(lane.centre) for lane in self._lanes])
            self._area_trees = {
                kind: shapely.STRtree(polygons_in(_shapes(row for name in names for row in layers[name].values())))
                for kind, names in _AREAS.items()
            }

    def __len__(self) -> int:
        return len(self._lanes)

    def _lanes_in(self, region: Any) -> list[_Lane]:
        return [self._lanes[i] for i in np.sort(self._lane_tree.query(region, predicate="intersects"))]

    def roadblocks_around(self, drive: Array) -> list[Any]:
        """The id of the roadblock of each lane that `around` gives."""
        return [lane.roadblock for lane in self._lanes_in(surroundings(drive))]

    @functools.cached_property
    def _outline_tree(self) -> Any:
        return shapely.STRtree([shapely.Polygon(lane.outline) for lane in self._lanes])

    def lanes_at(self, points: Array) -> list[list[tuple[Array, float]] | None]:
        """For each point (n, 2), the centre line and speed limit of the lanes that hold it, or in a junction of the
        connectors that do. None for one that is in neither a lane nor a junction."""
        places = shapely.points(points)
        point, lane = self._outline_tree.query(places, predicate="within")
        in_junction = self._area_trees[AreaKind.JUNCTION].query(places, predicate="within")[0]
        found: list[list[tuple[Array, float]] | None] = []
        for number in range(len(points)):
            holders = [self._lanes[i] for i in np.sort(lane[point == number])]
            plain = [its for its in holders if not its.key[0]]
            is_held = plain or number in in_junction
            found.append([(its.centre, its.speed_limit) for its in plain or holders] if is_held else None)
        return found

    def around(self, drive: Array) -> tuple[RoadMap, dict[int, int]]:
        """The map near a drive (n, 2+), and the lane of each connector's id."""
        region = surroundings(drive)
        return self._cropped(region, self._lanes_in(region))

    def for_scenario(self, drive: Array, route: list[int]) -> tuple[RoadMap, dict[int, int], list[int]]:
        """As `around`, with all the lanes of the route's roadblocks, and with its `LaneAreas`.

        The third part has the id of each lane's roadblock, or -1.
        """
        region = surroundings(drive)
        near = self._lane_tree.query(region, predicate="intersects")
        far = [i for block in route for i in self._roadblocks.get(block, ())] if len(near) else []
        chosen = [self._lanes[i] for i in sorted({*near.tolist(), *far})]
        road_map, connectors = self._cropped(region, chosen)
        lights = _lane_areas([_light_areas(lane, self._stop_areas) for lane in chosen])
        shapes = [self._roadblock_areas[lane.key[0]].get(lane.roadblock, {}).get("shape") for lane in chosen]
        areas = _lane_areas([[shape or shapely.Polygon(lane.outline)] for shape, lane in zip(shapes, chosen)])
        blocks = [-1 if lane.roadblock is None else lane.roadblock for lane in chosen]
        return replace(road_map, light_areas=lights, roadblock_areas=areas), connectors, blocks

    @functools.cached_property
    def _roadblocks(self) -> dict[Any, list[int]]:
        members: dict[Any, list[int]] = {}
        for i, lane in enumerate(self._lanes):
            members.setdefault(lane.roadblock, []).append(i)
        return members

    def _cropped(self, region: Any, chosen: list[_Lane]) -> tuple[RoadMap, dict[int, int]]:
        if not chosen:
            raise InputError(f"{self._path} has no lane near the drive. Give --maps the folder with this log's city.")
        index = {lane.key: i for i, lane in enumerate(chosen)}
        names = ("centre", "left", "right", "outline", "marks", "speed_limit", "kind")
        fields: dict[str, Any] = {name: [getattr(lane, name) for lane in chosen] for name in names}
        fields["in_junction"] = [lane.key[0] for lane in chosen]
        lanes = Lanes(**fields, links=_links(chosen, index), neighbours=_neighbours(chosen))
        areas = {
            kind: shapely.intersection(tree.geometries[np.sort(tree.query(region))], region)
            for kind, tree in self._area_trees.items()
        }
        road_map = RoadMap(lanes, **area_fields(areas), **_stop_fields(self._stops, lanes, index))
        return road_map, {fid: i for (is_connector, fid), i in index.items() if is_connector}


def load_city(path: Path) -> CityMap:
    """Up to four cities stay in memory, as many as nuPlan has: one takes seconds to read, and a split mixes them."""
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"cannot read the map {path} ({error.strerror}). Restore the file.") from error
    return _load(path, status.st_mtime_ns, status.st_size)


@functools.lru_cache(maxsize=4)
def _load(path: Path, _modified: int, _size: int) -> CityMap:
    return CityMap(path)


def as_id(value: Any) -> int | None:
    """Ids turn up as integers, floats and text."""
    return None if value is None or str(value).strip().lower() in ("", "nan") else int(float(value))


def _shapes(rows: Iterable[dict[str, Any]]) -> Array:
    return np.array([row["shape"] for row in rows], object)


def _lanes(layers: dict[str, Layer]) -> list[_Lane]:
    plain, connectors = layers["lanes_polygons"], layers["lane_connectors"]
    centres: dict[_Key, Array] = {}
    for row in layers["baseline_paths"].values():
        line = shapely.get_coordinates(row["shape"])
        line = line[np.diff(arc_lengths(line), prepend=-1.0) > 0]
        if len(line) > 1:
            centres[False, as_id(row["lane_fid"])] = centres[True, as_id(row["lane_connector_fid"])] = line
    widened = {as_id(row["lane_connector_fid"]): row for row in layers[_CONNECTOR_SHAPES].values()}
    places: dict[Any, int] = {fid: as_id(row["lane_index"]) or 0 for fid, row in plain.items()}
    lanes = []
    for key, row in [*(((False, f), r) for f, r in plain.items()), *(((True, f), r) for f, r in connectors.items())]:
        if key not in centres:
            continue
        is_connector, fid = key
        joins = (as_id(row["exit_lane_fid"]), as_id(row["entry_lane_fid"])) if is_connector else ()
        limit = float(row["speed_limit_mps"] or 0)
        served = [plain.get(lane, {}) for lane in joins or (fid,)]
        for_bicycles = any(as_id(lane.get("lane_type_fid")) == _BICYCLE_LANE for lane in served)
        lanes.append(
            _Lane(
                key,
                centres[key],
                *_edges(centres[key], widened.get(fid, {}) if is_connector else row, layers["boundaries"]),
                speed_limit=limit if 0 < limit < LARGEST_VALUE else np.nan,
                kind=LaneKind.BICYCLE if for_bicycles else LaneKind.VEHICLE,
                roadblock=as_id(row["lane_group_connector_fid" if is_connector else "lane_group_fid"]),
                place=tuple(places.get(lane, 0) for lane in joins or (fid,)),
                joins=joins,
                light_stops=[as_id(fid) for fid in str(row.get(_LIGHTS) or "").split(",")],
            )
        )
    return lanes


def _edges(centre: Array, row: dict[str, Any], boundaries: Layer) -> tuple[Array, Array, Array, list[LaneMark]]:
    """A lane's left side, right side, outline and marks."""
    sides, marks = [], []
    for column, offset in zip(_SIDES, (DEFAULT_LANE_WIDTH / 2, -DEFAULT_LANE_WIDTH / 2)):
        boundary = boundaries.get(as_id(row.get(column)), {})
        side = shapely.get_coordinates(boundary.get("shape"))
        if len(side) < 2:
            side = shifted(line_poses(centre), 0.0, offset)[:, :2]
        gaps = [np.hypot(*(side[ends] - centre[[0, -1]]).T).sum() for ends in ([0, -1], [-1, 0])]
        sides.append(side if gaps[0] <= gaps[1] else side[::-1])
        marks.append(_MARKS.get(as_id(boundary.get("boundary_type_fid")), LaneMark.NONE))
    largest = max(shapely.get_parts(row.get("shape")), key=shapely.area, default=None)
    ring = shapely.get_coordinates(shapely.get_exterior_ring(largest))[:-1]
    return sides[0], sides[1], ring if len(ring) > 2 else np.concatenate([sides[0], sides[1][::-1]]), marks


def _links(lanes: list[_Lane], index: dict[_Key, int]) -> Array:
    links = []
    for i, lane in enumerate(lanes):
        if lane.joins:
            before, after = (index.get((False, fid), -1) for fid in lane.joins)
            links += [(before, i), (i, after)]
    return np.array(sorted(link for link in links if min(link) >= 0), np.int64).reshape(-1, 2)


def _neighbours(lanes: list[_Lane]) -> Array:
    """Each roadblock is a row of neighbours, so that a route holds whole roadblocks, as nuPlan's do."""
    neighbours = np.full((len(lanes), 2), -1)
    rows = sorted(
        ((lane.key[0], lane.roadblock), lane.place, i) for i, lane in enumerate(lanes) if lane.roadblock is not None
    )
    for (block, _, left), (next_block, _, right) in zip(rows, rows[1:]):
        if block == next_block:
            neighbours[left, 1], neighbours[right, 0] = right, left
    return neighbours


def _stops(layer: Layer) -> list[_Stop]:
    return [
        _Stop(
            shapely.get_coordinates(row["shape"].centroid)[0],
            [as_id(fid) for fid in str(row["lane_fids"] or "").split(",")],
            as_id(row["stop_polygon_type_fid"]) == _STOP_SIGN,
        )
        for row in layer.values()
        if as_id(row["stop_polygon_type_fid"]) in (_STOP_SIGN, _STOP_LIGHT)
    ]


def _lane_areas(shapes_by_lane: list[list[Any]]) -> LaneAreas:
    """Lanes that share a shape share its rings."""
    rings: list[Array] = []
    links, places = [], {}
    for lane, shapes in enumerate(shapes_by_lane):
        for shape in shapes:
            if id(shape) not in places:
                first = len(rings)
                rings += plain_rings(shape)
                places[id(shape)] = range(first, len(rings))
            links += [(lane, ring) for ring in places[id(shape)]]
    return LaneAreas(Polylines.of(rings, 2), np.array(links, np.int64).reshape(-1, 2))


def _light_areas(lane: _Lane, shapes: dict[Any, Any]) -> list[Any]:
    """Of a connector's stop polygons, those that its centre line touches, or else the one nearest its start."""
    if not any(fid in shapes for fid in lane.light_stops):
        return []
    areas = np.array([shapes[fid] for fid in lane.light_stops if fid in shapes], object)
    nearest = areas[np.argsort(shapely.distance(areas, shapely.Point(lane.centre[0])), kind="stable")[:1]]
    return list(areas[shapely.intersects(areas, shapely.LineString(lane.centre))]) or list(nearest)


def _stop_fields(stops: list[_Stop], lanes: Lanes, index: dict[_Key, int]) -> dict[str, Any]:
    """A line across each lane of a stop polygon, through its middle."""
    lines, is_sign = [], []
    for stop in stops:
        for lane in (index[False, fid] for fid in stop.lanes if (False, fid) in index):
            match = lane_index(lanes).onto(stop.middle[None], np.array([lane]))
            place = lane_index(lanes).lines[lane].interpolate(match.arc[0])
            ends = [shapely.shortest_line(place, shapely.LineString(side[lane])) for side in (lanes.left, lanes.right)]
            lines.append([[*shapely.get_coordinates(end)[1], 0.0] for end in ends])
            is_sign.append(stop.is_sign)
    return {"stop_lines": np.reshape(lines, (-1, 2, 3)), "stop_sign": is_sign}
