"""All that a scene's pictures share, as faces in chunks that can be culled whole."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import shapely

from driving.compiled.pack import Pack, array, number
from driving.geometry.polylines import Polylines, arc_lengths, interpolate
from driving.geometry.poses import LEVEL_GAP, directions
from driving.rasterizer import materials as m
from driving.rasterizer.meshing import TOLERANCE, dashes, draped, joined, select, short_segments, simplified, triangles
from driving.scene.road_map import AreaKind, LaneKind, LaneMark, Lanes, RoadMap
from driving.scene.scene import Scene
from driving.support.arrays import Array

_CELL = 24.0  # m; a chunk is the faces of one material in one cell
_DASH, _DASH_PERIOD = 3.0, 9.0  # m
_NARROWEST_ISLAND = 0.3  # m
_SIGNAL_DISTANCE, _SIGNAL_HEIGHT = 12.0, 5.0  # m into its lane, where a car at the line still sees it; m up
_SIGNAL_HALVES = np.array([0.25, 0.25, 0.5])  # m
_SIGN_HALF, _SIGN_HEIGHT = 0.38, 2.2  # m
_GRADE_SPAN = 4.0  # m each way
# A cube's faces, by its own axes. The first looks back along x.
_CUBE = np.array(
    [np.roll([[s, -1, -1], [s, 1, -1], [s, 1, 1], [s, -1, 1]], axis, 1) for axis in range(3) for s in (-1, 1)]
)


class Scenery(Pack):
    """Positions are in the world frame, less `origin`."""

    origin = array(float, 1)  # (3,)
    faces = array(np.float32, 3)  # (F, 4, 3) convex and flat; for a stroke: two ends, and the unit vector to its left
    tags = array(np.int32, 2)  # (F, 2) the material; then a signal's index, or a speed limit in cm/s
    chunks = array(np.int32, 2)  # (C, 3) material, first face and end
    spheres = array(np.float32, 2)  # (C, 4) the centre and radius of each chunk
    boxes = array(float, 2)  # (A + 1, 4) half length, width and height, and the material; the ego is last
    centre_offset = number(float)  # of the ego
    profile = array(float, 2)  # (n, 3) world height of the route at each metre, and its gradient along x and y
    track_ids: list[str]  # for splats; kernels do not see it


scenery_at = Scenery.opener()


class _Faces(NamedTuple):
    material: int
    corners: Array  # (n, 4, 3) world frame
    tags: Any = 0


class _Mesh(NamedTuple):
    faces: Array
    tags: Array
    sizes: Array  # (C,) faces in each chunk
    spheres: Array


_map_meshes: weakref.WeakKeyDictionary[RoadMap, _Mesh] = weakref.WeakKeyDictionary()
_sceneries: weakref.WeakKeyDictionary[Scene, Scenery] = weakref.WeakKeyDictionary()


def scenery_of(scene: Scene) -> Scenery:
    """Made on first use, and kept as long as the scene. Scenes on one map share most of the work."""
    scenery = _sceneries.get(scene)
    if scenery is None:
        scenery = _build(scene)
        scenery.track_ids = list(map(str, scene.tracks.ids.tolist()))
        scenery = _sceneries.setdefault(scene, scenery)  # another thread may hold the first one's address
    return scenery


def _build(scene: Scene) -> Scenery:
    road_map, vehicle, tracks = scene.road_map, scene.vehicle, scene.tracks
    origin = np.append(
        np.concatenate([road_map.polygons.points[:1], road_map.stop_lines[:1, 0, :2], scene.ego[:1, :2]])[0], 0.0
    )
    mesh = _map_meshes.get(road_map)
    if mesh is None:
        mesh = _map_meshes[road_map] = _chunked([*_surfaces(road_map), *_lines(road_map), *_stops(road_map)], origin)
    faces, tags, sizes, spheres = map(np.concatenate, zip(mesh, _chunked([*_route(scene), *_signals(scene)], origin)))
    ends = np.cumsum(sizes)
    sizes_of_boxes = np.vstack([tracks.size, [vehicle.length, vehicle.width, vehicle.height]])
    return Scenery.build(
        origin=origin,
        faces=faces,
        tags=tags,
        chunks=np.column_stack([tags[ends - sizes, 0], ends - sizes, ends]),
        spheres=spheres,
        boxes=np.column_stack([sizes_of_boxes / 2, np.append(m.BOX + tracks.kind, m.EGO)]),
        centre_offset=vehicle.centre_offset,
        profile=_profile(scene),
    )


def _chunked(parts: Iterable[_Faces], origin: Array) -> _Mesh:
    parts = [_Faces(m.ROAD, np.zeros((0, 4, 3))), *parts]
    corners = np.concatenate([part.corners for part in parts]) - origin
    material = np.concatenate([np.full(len(part.corners), part.material) for part in parts])
    tag = np.concatenate([np.broadcast_to(part.tags, len(part.corners)) for part in parts])
    cell = np.floor(corners[:, :, :2].mean(1) / _CELL).astype(np.int64) % (1 << 24)
    key = material << 48 | cell[:, 0] << 24 | cell[:, 1]
    order = np.argsort(key, kind="stable")
    corners, tags = corners[order], np.column_stack([material, tag])[order]
    starts = np.flatnonzero(np.diff(key[order], prepend=-1))
    low, high = np.minimum.reduceat(corners.min(1), starts), np.maximum.reduceat(corners.max(1), starts)
    spheres = np.column_stack([(low + high) / 2, np.linalg.norm(high - low, axis=1) / 2])
    strokes = (tags[:, 0] >= m.ROUTE) & (tags[:, 0] < m.STOP_SIGN)
    dx, dy, _ = (corners[strokes, 1] - corners[strokes, 0]).T
    corners[strokes, 2] = np.column_stack([-dy, dx, 0 * dx]) / np.maximum(np.hypot(dx, dy), 1e-9)[:, None]
    return _Mesh(corners.astype(np.float32), tags.astype(np.int32), np.diff(starts, append=len(tags)), spheres)


def _strokes(material: int, ends: Array, tags: Any = 0) -> _Faces:
    return _Faces(material, ends[:, [0, 1, 1, 0]], tags)


def _traced(material: int, lines: Polylines) -> _Faces:
    return _strokes(material, short_segments(lines.segments()[0]))


def _surfaces(road_map: RoadMap) -> Iterator[_Faces]:
    lanes, kind = road_map.lanes, road_map.area_kind
    guides = joined(joined(lanes.left, lanes.right), lanes.centre)
    # A little growth closes the cracks that simplifying would open between neighbours.
    shapes = shapely.buffer(shapely.make_valid(road_map.shapes[len(lanes) :]), TOLERANCE, join_style="mitre")
    parking = shapely.buffer(shapely.make_valid(road_map.shapes[: len(lanes)][lanes.kind == LaneKind.PARKING]), 0.0)
    crosswalks = shapes[kind == AreaKind.CROSSWALK]
    roads = _merged(shapes[kind <= AreaKind.JUNCTION])
    edges = shapely.get_rings(_merged(np.concatenate([roads, shapes[kind == AreaKind.CAR_PARK]])))
    # Merged roads make far fewer triangles, but would join a bridge to the road under it.
    if len(guides.points) and np.ptp(guides.points[:, 2]) > LEVEL_GAP:
        roads, junctions = shapes[kind == AreaKind.ROAD], shapes[kind == AreaKind.JUNCTION]
        roads = np.concatenate([roads, np.delete(junctions, shapely.STRtree(junctions).query(roads, "covers")[1])])
    for material, polygons in (
        (m.ROAD, roads),
        (m.SHOULDER, np.concatenate([shapes[kind == AreaKind.CAR_PARK], parking])),
        (m.CROSSWALK, crosswalks),
    ):
        yield _Faces(material, triangles(polygons, guides)[:, [0, 1, 2, 2]])
    yield _traced(m.CROSSWALK_EDGE, draped(shapely.get_rings(shapely.get_parts(crosswalks)), guides))
    yield _traced(m.ROAD_EDGE, draped(edges, guides))


def _merged(shapes: Array) -> Array:
    """The polygons of their union, without the slivers that are left between lanes."""
    parts = [part for part in shapely.get_parts(shapely.union_all(shapes)) if part.area]
    islands = [
        [ring for ring in part.interiors if 2 * shapely.Polygon(ring).area > _NARROWEST_ISLAND * ring.length]
        for part in parts
    ]
    return np.array([shapely.Polygon(part.exterior, holes) for part, holes in zip(parts, islands)], object)


def _lines(road_map: RoadMap) -> Iterator[_Faces]:
    lanes = road_map.lanes
    sides, marks = simplified(joined(lanes.left, lanes.right)), lanes.marks.T.ravel()

    def marked(*wanted: LaneMark) -> Polylines:
        return select(sides, np.flatnonzero(np.isin(marks, wanted)))

    yield _traced(m.LANE_EDGE, marked(LaneMark.NONE))
    yield _traced(m.BROKEN_LINE, marked(LaneMark.DASHED_WHITE, LaneMark.DASHED_YELLOW))
    yield _traced(m.WHITE_LINE, marked(LaneMark.SOLID_WHITE))
    yield _traced(m.YELLOW_LINE, marked(LaneMark.SOLID_YELLOW))
    for material, mark in ((m.WHITE_DASH, LaneMark.DASHED_WHITE), (m.YELLOW_DASH, LaneMark.DASHED_YELLOW)):
        yield _strokes(material, short_segments(dashes(marked(mark), _DASH, _DASH_PERIOD)))
    before, after = lanes.speed_limit[lanes.links.T]
    changed = np.unique(lanes.links[np.isfinite(after) & (before != after), 1])
    changed = changed[_has_sides(lanes, changed)]
    yield _strokes(m.SPEED_LINE, _entrances(lanes, changed), np.rint(100 * np.minimum(lanes.speed_limit[changed], 1e3)))


def _has_sides(lanes: Lanes, chosen: Array) -> Array:
    return (np.diff(lanes.left.offsets)[chosen] > 0) & (np.diff(lanes.right.offsets)[chosen] > 0)


def _entrances(lanes: Lanes, chosen: Array) -> Array:
    """(n, 2, 3) the left and right end of the line at which each lane starts."""
    return np.stack([side.points[side.offsets[chosen]] for side in (lanes.left, lanes.right)], axis=1)


def _stops(road_map: RoadMap) -> Iterator[_Faces]:
    signed = road_map.stop_lines[road_map.stop_sign]
    yield _strokes(m.STOP_LINE, road_map.stop_lines[~road_map.stop_sign])
    yield _strokes(m.STOP_SIGN_LINE, signed)
    right = signed[:, 1] - signed[:, 0]
    right /= np.maximum(np.linalg.norm(right, axis=1, keepdims=True), 1e-9)
    centres = signed[:, 1] + 2 * _SIGN_HALF * right + [0.0, 0.0, _SIGN_HEIGHT]
    across, up = _SIGN_HALF * _CUBE[0, :, 1:2], _SIGN_HALF * _CUBE[0, :, 2:] * [0, 0, 1]
    plates = centres[:, None] + across * right[:, None] + up
    yield _Faces(m.STOP_SIGN, plates)
    yield _Faces(m.HOUSING, plates + 0.05 * np.cross([0.0, 0.0, 1.0], right)[:, None])  # its back


def _route(scene: Scene) -> Iterator[_Faces]:
    route, road_map = scene.route, scene.road_map
    points = np.column_stack([route.centerline[:, :2], route.z])
    lanes = road_map.shapes[route.lanes[road_map.lanes.in_junction[route.lanes]]]
    junctions = np.concatenate([lanes, road_map.shapes[len(road_map.lanes) :][road_map.area_kind == AreaKind.JUNCTION]])
    inside = np.zeros(len(points), bool)
    inside[shapely.STRtree(junctions).query(shapely.points(points[:, :2]), "intersects")[0]] = True
    # Each stretch ends on the next one's first point.
    starts = np.flatnonzero(np.diff(inside, prepend=~inside[:1]))
    stretches = simplified(Polylines.of([points[a : b + 1] for a, b in zip(starts, [*starts[1:], len(points)])], 3))
    for material, wanted in ((m.ROUTE, False), (m.JUNCTION_ROUTE, True)):
        yield _traced(material, select(stretches, np.flatnonzero(inside[starts] == wanted)))


def _signals(scene: Scene) -> Iterator[_Faces]:
    lanes = scene.road_map.lanes
    shown = np.flatnonzero(_has_sides(lanes, scene.signals.lane))
    entrances = _entrances(lanes, scene.signals.lane[shown])
    yield _strokes(m.SIGNAL_LINE, entrances, shown)
    heads = np.zeros((len(shown), *_CUBE.shape))
    for head, (left, right), lane in zip(heads, entrances, scene.signals.lane[shown]):
        line = lanes.centre[lane] if len(lanes.centre[lane]) else lanes.right[lane]
        cos, sin = directions(np.arctan2(right[0] - left[0], left[1] - right[1]))
        head[:] = (_CUBE * _SIGNAL_HALVES) @ np.array([[cos, sin, 0.0], [-sin, cos, 0.0], [0.0, 0.0, 1.0]])
        head += interpolate(_SIGNAL_DISTANCE, arc_lengths(line), line) + np.array([0.0, 0.0, _SIGNAL_HEIGHT])
    yield _Faces(m.LAMP, heads[:, 0], shown)
    yield _Faces(m.HOUSING, heads[:, 1:].reshape(-1, 4, 3))


def _profile(scene: Scene) -> Array:
    route = scene.route
    arcs = np.arange(route.arcs[-1] + 2.0)
    behind, here, ahead = (np.interp(arcs + reach, route.arcs, route.z) for reach in (-_GRADE_SPAN, 0.0, _GRADE_SPAN))
    grade = (ahead - behind) / (2 * _GRADE_SPAN)
    return np.column_stack([here, grade[:, None] * directions(route.poses_at(arcs)[:, 2])])
