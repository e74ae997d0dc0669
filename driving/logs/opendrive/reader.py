"""From an OpenDRIVE file to a town."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
import shapely

from driving.logs.opendrive.curves import ReferenceLine
from driving.logs.opendrive.furniture import LIGHT, LIGHTS, SPEED_SIGN, STATIC_SPEED_SIGN, Furniture
from driving.logs.opendrive.network import Connection, Network, read_connections
from driving.logs.opendrive.roads import Road, lane_length, read_road
from driving.logs.opendrive.rules import find_stops, speed_limits
from driving.logs.opendrive.town import VERSION_1, Town
from driving.logs.xml_files import XmlFormat, read_parts
from driving.scene.road_map import AreaKind, LaneKind
from driving.scene.versions import SUITE_VERSION
from driving.support.arrays import LARGEST_VALUE, Array
from driving.support.errors import InputError

MAX_FILE_BYTES = 512 << 20  # unpacked
MAX_POINTS = 20_000_000  # on all lanes' centre lines
MAX_LANE_LENGTH = 20_000_000.0  # m of all lanes, sidewalks among them

# Nothing that we read from a map is outside ASCII, and CARLA takes any bytes in its names.
_FORMAT = XmlFormat("an OpenDRIVE map", "OpenDRIVE", ("header", "road", "junction"), MAX_FILE_BYTES, "iso-8859-1")
_LOOK_AHEAD = 50_000  # elements
_CARLA_TOWN = re.compile(r"(?i)town\d\d(hd)?(_opt)?\.")
_CARLA_VENDORS = ("VectorZero", "MathWorks")
_DEFAULT_GEO_ORIGIN = {"lat": 42.0, "lon": 2.0}  # the leaderboard's
_LARGEST_PAVED_GAP = 150.0  # m²; a larger hole between a junction's lanes is an island


def read_opendrive(path: Path) -> Town:
    """A plain or gzipped `.xodr` file."""
    return Town.from_arrays(read_town_arrays(path))


def read_town_arrays(path: Path) -> dict[str, Array]:
    """What `Town.from_arrays` takes, and the cache stores."""
    roads: dict[str, Road] = {}
    connections: list[Connection] = []
    furniture, geo_origin, points = Furniture(), list(_DEFAULT_GEO_ORIGIN.values()), 0
    of_carla = False
    for element in _within_limits(path):
        with _named(path, element):
            if element.tag == "header":
                geo_origin = _geo_origin(element)
                of_carla = has_carla_name(path) and element.get("vendor") in _CARLA_VENDORS
            elif element.tag == "junction":
                connections += read_connections(element)
            elif element.find("lanes/laneSection") is not None:
                line = ReferenceLine(element)
                road = read_road(element, line, not of_carla)
                if roads.setdefault(road.id, road) is not road:
                    raise ValueError("an earlier road has the same id")
                furniture.add(element, road, line)
                points += sum(lane.lines.shape[1] for section in road.sections for lane in section.values())
        if points > MAX_POINTS:
            raise InputError(f"{path} needs more than {MAX_POINTS:,} points to draw its lanes. Split the map.")
    network = Network(roads, connections)
    if not any(lane.kind == LaneKind.VEHICLE for lane in network.lanes):
        raise InputError(f"{path} has no driving lane. Correct the map, or export it again.")
    lines = np.concatenate([lane.lines for lane in network.lanes], axis=1)
    outlines = [ring for road in roads.values() for ring in road.pavement] + furniture.crosswalks
    if max(np.abs(part).max() for part in [lines, *outlines]) > LARGEST_VALUE / 2:
        raise InputError(f"{path} has points beyond {LARGEST_VALUE / 2:g} m. Correct the map, or export it again.")
    rings, kinds = _areas(list(roads.values()), furniture)
    origin = np.round((lines[0].min(axis=0) + lines[0].max(axis=0)) / 2)
    return {
        "origin": origin,
        "geo_origin": np.array(geo_origin),
        "lane_lines": (lines - origin).astype(np.float32),
        "area_points": (np.concatenate(rings) - origin[:2]).astype(np.float32),
        "area_offsets": np.cumsum([0, *map(len, rings)]),
        "area_kind": kinds,
        **_lane_arrays(network),
        **_rule_arrays(network, furniture, of_carla, SUITE_VERSION),
        **(_rule_arrays(network, furniture, of_carla, 1) if of_carla else {}),
    }


def has_carla_name(path: Path) -> bool:
    """With the vendor in its header, this tells one of CARLA's own towns."""
    return bool(_CARLA_TOWN.match(path.name))


@contextlib.contextmanager
def _named(path: Path, element: Element) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        where = f"{element.tag} {element.get('id', '')}".strip()
        raise InputError(f"{path}, {where}: {error}. Correct the map, or export it again.") from error


def _within_limits(path: Path) -> Iterator[Element]:
    """The map's parts. Roads are measured well ahead of being drawn, so that a huge map is refused at once."""
    ahead: list[Element] = []
    length, count = 0.0, 0
    for element in read_parts(path, _FORMAT):
        with _named(path, element):
            length += lane_length(element) if element.tag == "road" else 0.0
        if length > MAX_LANE_LENGTH:
            raise InputError(f"{path} has more than {MAX_LANE_LENGTH / 1000:,.0f} km of lanes. Split the map.")
        ahead.append(element)
        count += len(list(element.iter()))
        if count > _LOOK_AHEAD:
            yield from ahead
            ahead, count = [], 0
    yield from ahead


def _geo_origin(header: Element) -> list[float]:
    found = dict(re.findall(r"\+(lat|lon)_0=(\S+)", header.findtext("geoReference", "")))
    origin = [float(found.get(name, default)) for name, default in _DEFAULT_GEO_ORIGIN.items()]
    if not all(abs(degrees) <= 360 for degrees in origin):
        raise ValueError("the geoReference's lat_0 and lon_0 are not in degrees")
    return origin


def _lane_arrays(network: Network) -> dict[str, Array]:
    lanes = network.lanes
    index = {lane: place for place, lane in enumerate(lanes)}
    links = [(index[lane], index[other]) for lane in lanes for other in network.successors[lane]]
    beside = [[index.get(other, -1) if other else -1 for other in network.neighbours[lane]] for lane in lanes]
    return {
        "lane_offsets": np.cumsum([0, *(lane.lines.shape[1] for lane in lanes)]),
        "links": np.array(links, np.int64).reshape(-1, 2),
        "neighbours": np.array(beside),
        "in_junction": np.array([network.in_junction[lane] for lane in lanes]),
        "kind": np.array([lane.kind for lane in lanes]),
        "marks": np.array([lane.marks for lane in lanes]),
        "may_cross": np.array([lane.may_cross for lane in lanes]),
        "road_length": np.array([lane.span[1] - lane.span[0] for lane in lanes]),
    }


def _rule_arrays(network: Network, furniture: Furniture, of_carla: bool, version: int) -> dict[str, Array]:
    lights, signs = ((LIGHT,), (SPEED_SIGN,)) if version == 1 else (LIGHTS, (SPEED_SIGN, STATIC_SPEED_SIGN))
    stops, prefix = find_stops(network, furniture, lights), VERSION_1 if version == 1 else ""
    return {
        f"{prefix}speed_limit": np.array(speed_limits(network, furniture, signs, signs_only=of_carla)),
        f"{prefix}signalled": np.array([lane in stops.signalled for lane in network.lanes]),
        f"{prefix}stop_lines": stops.lines,
        f"{prefix}stop_sign": stops.is_sign,
    }


def _areas(roads: list[Road], furniture: Furniture) -> tuple[list[Array], Array]:
    """Open rings (n, 2), and the AreaKind of each."""
    pavement: dict[str | None, list[Array]] = {}
    for road in roads:
        pavement.setdefault(road.junction, []).extend(road.pavement)
    plain = pavement.pop(None, [])
    junctions = [ring for rings in pavement.values() for ring in _junction_rings(rings)]
    counts = [len(plain), len(junctions), len(furniture.crosswalks)]
    kinds = np.repeat([AreaKind.ROAD, AreaKind.JUNCTION, AreaKind.CROSSWALK], counts)
    return [*plain, *junctions, *furniture.crosswalks], kinds


def _junction_rings(pavement: list[Array]) -> list[Array]:
    """One outline where that is possible. A ring cannot have a hole, so around an island the pieces stay apart."""
    whole = shapely.union_all(shapely.make_valid([shapely.Polygon(ring) for ring in pavement]))
    parts = [part for part in shapely.get_parts(whole) if part.geom_type == "Polygon" and not part.is_empty]
    holes = [shapely.Polygon(hole) for part in parts for hole in part.interiors]
    gaps = [hole for hole in holes if hole.area <= _LARGEST_PAVED_GAP]
    if parts and len(gaps) == len(holes):
        return [shapely.get_coordinates(part.exterior)[:-1] for part in parts]
    return pavement + [shapely.get_coordinates(gap)[:-1] for gap in gaps]
