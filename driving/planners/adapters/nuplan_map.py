"""A scene's map behind the vector part of nuPlan's `AbstractMap`."""
# mypy: disable-error-code="import-not-found, import-untyped"

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas
import shapely
from nuplan.common.maps import abstract_map_objects as abstract
from nuplan.common.maps.maps_datatypes import SemanticMapLayer as Layer
from nuplan.common.maps.maps_datatypes import StopLineType
from nuplan.common.maps.nuplan_map.polyline_map_object import NuPlanPolylineMapObject

from driving.support.errors import InputError

if TYPE_CHECKING:
    from driving.scene.observation import Observation
    from driving.support.arrays import Array

_SPACING = 0.25  # m between the points of nuPlan's lines, which planners rely on
_WIDEST_SPACING = 1.0  # m; a line whose points are this close is left as it is
_STOP_DEPTH = 0.5  # m either side of a stop line
_AREAS = (Layer.DRIVABLE_AREA, Layer.INTERSECTION, Layer.CARPARK_AREA, Layer.CROSSWALK)  # by AreaKind


class _Area:
    def __init__(self, number: int, polygon: Any) -> None:
        self.id, self.polygon = str(number), polygon

    def contains_point(self, point: Any) -> bool:
        return bool(shapely.contains_xy(self.polygon, point.x, point.y))


class _StopLine(_Area):
    stop_line_type: Any


class _Block(_Area):
    """Lanes that run side by side."""

    def __init__(self, number: int, lanes: list[_Lane]) -> None:
        super().__init__(number, shapely.union_all(shapely.buffer([lane.polygon for lane in lanes], 0.01)))
        self.interior_edges, self.children_stop_lines = lanes, [line for lane in lanes for line in lane.stop_lines]

    @property
    def incoming_edges(self) -> list[_Block]:
        return list(dict.fromkeys(edge.parent for lane in self.interior_edges for edge in lane.incoming_edges))

    @property
    def outgoing_edges(self) -> list[_Block]:
        return list(dict.fromkeys(edge.parent for lane in self.interior_edges for edge in lane.outgoing_edges))


class _Lane(_Area):
    parent: _Block
    adjacent_edges: tuple[Any, ...]  # to the left and right, or None

    def __init__(self, number: int, lanes: Any, signalled: bool) -> None:
        super().__init__(number, shapely.Polygon(lanes.outline[number]))
        self._points = {name: getattr(lanes, name)[number] for name in ("centre", "left", "right")}
        self._lines: dict[str, Any] = {}
        self._signalled, limit = signalled, float(lanes.speed_limit[number])
        self.speed_limit_mps = None if np.isnan(limit) else limit
        self.incoming_edges: list[_Lane] = []
        self.outgoing_edges: list[_Lane] = []
        self.stop_lines: list[_StopLine] = []

    def _line(self, name: str) -> Any:
        if name not in self._lines:
            points = self._points[name][:, :2]
            is_dense = np.hypot(*np.diff(points, axis=0).T).max() <= _WIDEST_SPACING
            line = shapely.LineString(points) if is_dense else shapely.segmentize(shapely.LineString(points), _SPACING)
            self._lines[name] = NuPlanPolylineMapObject(pandas.Series({"fid": self.id, "geometry": line}))
        return self._lines[name]

    baseline_path = property(lambda self: self._line("centre"))
    left_boundary = property(lambda self: self._line("left"))
    right_boundary = property(lambda self: self._line("right"))
    parallel_edges = property(lambda self: self.parent.interior_edges)

    def get_roadblock_id(self) -> str:
        return self.parent.id

    def has_traffic_lights(self) -> bool:
        return self._signalled

    def is_same_roadblock(self, other: _Lane) -> bool:
        return self.parent is other.parent

    def is_adjacent_to(self, other: _Lane) -> bool:
        return other in self.adjacent_edges


# Planners tell these apart with isinstance.
_PlainLane = abstract.Lane.register(type("_PlainLane", (_Lane,), {}))
_Connector = abstract.LaneConnector.register(type("_Connector", (_Lane,), {}))
abstract.RoadBlockGraphEdgeMapObject.register(_Block)
abstract.StopLine.register(_StopLine)


class SceneMap:
    """A lane's id is its index. It is a connector if it lies in a junction or has a signal."""

    map_name = "driving"

    def __init__(self, observation: Observation) -> None:
        road, signalled = observation.road_map, set(observation.signals.lane.tolist())
        if not len(road.lanes) or not np.diff(road.lanes.centre.offsets).all():
            raise InputError("a nuPlan planner needs the lanes' centre lines, and this scene's map has only outlines")
        connects = [bool(inside) or i in signalled for i, inside in enumerate(road.lanes.in_junction)]
        lanes = [(_Connector if its else _PlainLane)(i, road.lanes, i in signalled) for i, its in enumerate(connects)]
        self._layers: dict[Any, dict[str, Any]] = {layer: {} for layer in Layer}
        self._count = len(lanes)
        for before, after in road.lanes.links.tolist():
            lanes[before].outgoing_edges.append(lanes[after])
            lanes[after].incoming_edges.append(lanes[before])
        for lane, beside, connector in zip(lanes, road.lanes.neighbours.tolist(), connects):
            lane.adjacent_edges = tuple(lanes[i] if i >= 0 else None for i in beside)
            self._layers[Layer.LANE_CONNECTOR if connector else Layer.LANE][lane.id] = lane
        for ring, kind in zip(road.areas, road.area_kind.tolist()):
            area = self._add(_AREAS[kind], _Area, shapely.Polygon(ring))
            if _AREAS[kind] != Layer.CROSSWALK:
                self._layers[Layer.DRIVABLE_AREA][area.id] = area
        self._add_stop_lines(road.stop_lines, road.stop_sign, lanes)
        for members in _side_by_side(road.lanes.neighbours):
            layer = Layer.ROADBLOCK_CONNECTOR if connects[members[0]] else Layer.ROADBLOCK
            block = self._add(layer, _Block, [lanes[i] for i in members])
            if road.roadblock_areas is not None:
                rings, links = road.roadblock_areas.rings, road.roadblock_areas.links
                block.polygon = shapely.union_all(
                    [shapely.Polygon(rings[n]) for n in links[links[:, 0] == members[0], 1]]
                )
            for i in members:
                lanes[i].parent = block
        self.route_roadblock_ids = _route_blocks(observation, lanes)

    def _add(self, layer: Any, kind: type, content: Any) -> Any:
        self._count += 1
        made = self._layers[layer][str(self._count)] = kind(self._count, content)
        return made

    def _add_stop_lines(self, lines: Array, are_signs: Array, lanes: list[_Lane]) -> None:
        for ends, is_sign in zip(lines[..., :2], are_signs):
            stop = self._add(Layer.STOP_LINE, _StopLine, shapely.LineString(ends).buffer(_STOP_DEPTH, cap_style="flat"))
            stop.stop_line_type = StopLineType.STOP_SIGN if is_sign else StopLineType.TRAFFIC_LIGHT
            for lane in lanes:
                if lane.has_traffic_lights() and np.hypot(*(lane._points["centre"][0, :2] - ends.mean(0))) < 5.0:
                    lane.stop_lines.append(stop)

    def initialize_all_layers(self) -> None:
        """They are all in memory already."""

    def get_available_map_objects(self) -> list[Any]:
        return list(self._layers)

    def get_map_object(self, object_id: Any, layer: Any) -> Any:
        return self._layers[layer].get(str(object_id))

    def get_all_map_objects(self, point: Any, layer: Any) -> list[Any]:
        return [item for item in self._layers[layer].values() if item.contains_point(point)]

    def get_one_map_object(self, point: Any, layer: Any) -> Any:
        return next(iter(self.get_all_map_objects(point, layer)), None)

    def is_in_layer(self, point: Any, layer: Any) -> bool:
        return bool(self.get_all_map_objects(point, layer))

    def get_proximal_map_objects(self, point: Any, radius: float, layers: list[Any]) -> dict[Any, list[Any]]:
        patch = shapely.box(point.x - radius, point.y - radius, point.x + radius, point.y + radius)
        return {layer: [it for it in self._layers[layer].values() if patch.intersects(it.polygon)] for layer in layers}

    def get_distance_to_nearest_map_object(self, point: Any, layer: Any) -> tuple[str | None, float]:
        place = shapely.Point(point.x, point.y)
        gaps = [(name, float(place.distance(item.polygon))) for name, item in self._layers[layer].items()]
        return min(gaps, key=lambda gap: gap[1]) if gaps else (None, np.nan)


def _side_by_side(neighbours: Array) -> list[list[int]]:
    groups = [[lane] for lane in range(len(neighbours))]
    for lane, side in zip(*np.nonzero(neighbours >= 0)):
        merged = sorted({*groups[lane], *groups[neighbours[lane, side]]})
        for member in merged:
            groups[member] = merged
    return [group for lane, group in enumerate(groups) if group[0] == lane]


def _route_blocks(observation: Observation, lanes: list[_Lane]) -> list[str]:
    """A nuPlan scenario's own. Any other's are in the order of travel, from the one that the ego is in."""
    if observation.route.roadblocks is not None:
        return [lanes[lane].parent.id for lane in observation.route.roadblocks.tolist()]
    spans: dict[str, Array] = {}
    for lane in observation.route.lanes.tolist():
        ends = observation.route.progress(observation.road_map.lanes.centre[lane][[0, -1], :2])
        spans[lanes[lane].parent.id] = np.append(spans.get(lanes[lane].parent.id, ()), ends)
    ahead = [name for name, arcs in spans.items() if arcs.max() > observation.route_progress]
    return sorted(ahead, key=lambda name: spans[name].mean())
