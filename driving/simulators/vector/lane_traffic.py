"""`--traffic nuplan-idm`: nuPlan's reactive vehicles in the vector simulator, on any scene's lanes."""

from __future__ import annotations

import math

import numpy as np
import shapely

from driving.compiled.jit import kernel
from driving.geometry.boxes import corners
from driving.geometry.polylines import Polylines, with_spacing
from driving.geometry.poses import LEVEL_GAP
from driving.geometry.vehicle import VX, VY
from driving.scene.lane_index import lane_index
from driving.scene.road_map import AreaKind, LaneAreas, Lanes, RoadMap
from driving.scene.scene import Scene
from driving.scene.tracks import AgentKind
from driving.simulators.vector.state import STAGE, TRAFFIC, State, stage_at
from driving.simulators.vector.stepping import RESET, TRACK, ego_box
from driving.support.arrays import Array
from driving.support.errors import UnscorableError
from driving.traffic.nuplan_idm.snapping import boxes_of, snap
from driving.traffic.nuplan_idm.step import advance_vehicles, start_vehicles
from driving.traffic.nuplan_idm.tables import Junctions, LaneTraffic, lane_traffic_at, make_lane_traffic
from driving.traffic.tables import ON_LANES, PRESENT, Traffic, Z, traffic_at

_LANE_TRAFFIC = 4  # its column in a row's table of addresses
_WIDEST_SPACING = 1.0  # m; the devkit relies on the close points of nuPlan's lines
_STOP_DEPTH, _STOP_WIDTH = 0.5, 3.0  # m, of the area that stands for a stop line


def lane_traffic_of(scene: Scene, traffic: Traffic) -> LaneTraffic:
    """It takes the logged vehicles and bicycles out of `traffic`. Scripted actors stay, and are obstacles."""
    road_map, tracks, first = scene.road_map, scene.tracks, traffic.log[0]
    lanes = road_map.lanes
    if not np.diff(lanes.centre.offsets).any():
        raise UnscorableError("no lanes: --traffic nuplan-idm needs lanes with centre lines")
    replaced = np.isin(tracks.kind, (AgentKind.VEHICLE, AgentKind.BICYCLE)) & (traffic.driven == 0)
    present = (first[:, PRESENT] > 0) & (traffic.driven == 0)
    vehicles, others = np.flatnonzero(present & (tracks.kind == AgentKind.VEHICLE)), present & ~replaced
    ego = boxes_of(scene.vehicle.centres(scene.ego[scene.start]), np.array([scene.vehicle.length, scene.vehicle.width]))
    taken = [ego, *boxes_of(first[others], tracks.size[others])]
    holders = _lanes_of(road_map, vehicles, first)
    snapped, _ = snap(holders, lane_index(lanes).lines, lanes.speed_limit, first, tracks.size, taken)
    traffic.driven[replaced] = ON_LANES
    centres = with_spacing(lanes.centre, _WIDEST_SPACING)
    return make_lane_traffic(centres, lanes.speed_limit, snapped, np.flatnonzero(~replaced), _junctions(scene))


def _lanes_of(road_map: RoadMap, vehicles: Array, agents: Array) -> dict[int, list[int]]:
    """The lanes that hold each vehicle's centre, or in a junction the connectors that do."""
    lanes, index, found = road_map.lanes, lane_index(road_map.lanes), {}
    junctions = road_map.shapes[len(lanes) :][road_map.area_kind == AreaKind.JUNCTION]
    for agent in vehicles.tolist():
        point = agents[agent, :2]
        held = np.flatnonzero(shapely.contains_xy(road_map.shapes[: len(lanes)], *point) & (index.lengths > 0))
        held = held[np.abs(index.onto(np.tile(point, (len(held), 1)), held).z - agents[agent, Z]) <= LEVEL_GAP]
        if not lanes.in_junction[held].all():
            found[agent] = held[~lanes.in_junction[held]].tolist()
        elif len(held) and (not len(junctions) or shapely.contains_xy(junctions, *point).any()):
            found[agent] = held.tolist()
    return found


def _junctions(scene: Scene) -> Junctions:
    road_map, count = scene.road_map, len(scene.road_map.lanes)
    signal = np.full(count, -1)
    signal[scene.signals.lane] = np.arange(len(scene.signals.lane))
    areas = road_map.light_areas or _stop_strips(road_map.lanes, scene.signals.lane)
    return Junctions(
        road_map.lanes.links, signal, np.isin(np.arange(count), areas.links[:, 0]), areas.rings, areas.links
    )


def _stop_strips(lanes: Lanes, signalled: Array) -> LaneAreas:
    """For a map without stop polygons: a strip across the start of each lane that has a signal."""
    lit = signalled[lane_index(lanes).lengths[signalled] > 0]
    starts = lanes.centre.points[lanes.centre.offsets[lit], :2]
    poses = np.column_stack([starts, lane_index(lanes).onto(starts, lit).heading])
    rings = Polylines.of(list(corners(poses, _STOP_DEPTH, _STOP_WIDTH)), 2)
    return LaneAreas(rings, np.column_stack([lit, np.arange(len(lit))]))


@kernel
def drive_on_lanes(begin: int, end: int, addresses: Array, orders: Array, state: State) -> None:
    """Before the rows carry out their orders."""
    for b in range(begin, end):
        table, traffic = lane_traffic_at(addresses[b, _LANE_TRAFFIC]), traffic_at(addresses[b, TRAFFIC])
        agents, ego = state.agents[b], state.ego[b]
        if RESET <= orders[b] < TRACK:
            for i in range(len(traffic.driven)):
                agents[i, PRESENT] = 0.0
            start_vehicles(table, traffic, agents, state.lane_vehicles[b])
        elif orders[b] >= TRACK and not state.ended[b]:
            box = ego_box(stage_at(addresses[b, STAGE]), ego)
            seen = box, math.hypot(ego[VX], ego[VY]), state.ego_z[b], state.progress[b], state.standing[b]
            advance_vehicles(table, traffic, state.step[b] + 1, agents, state.lane_vehicles[b], seen)
