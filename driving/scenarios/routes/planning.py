"""From a route file's keypoints to a route on a piece of its town."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np

from driving.logs.route_files import RouteSpec
from driving.scenarios.routes.lane_search import drive_through, poses_on, run_on
from driving.scenarios.routes.lines import Trace, dense_route, smooth_line
from driving.scenarios.routes.map_cropping import crop_map
from driving.scenarios.routes.towns import find_town, load_town
from driving.scene.carla_route import CarlaRoute
from driving.scene.centerline import route_through
from driving.scene.lane_index import lane_index
from driving.scene.road_map import LaneKind, Lanes, RoadMap
from driving.scene.route import Route
from driving.scene.versions import SUITE_VERSION
from driving.support.arrays import Array
from driving.support.errors import InputError

LEAD_IN = 40.0  # m of centerline before the first keypoint
RUN_OUT = 150.0  # m past the last
MAP_REACH = 200.0  # m of map around the route; more than those two, so that it holds the whole centerline

_SHORTEST_ROUTE = 1.0  # m
_PARKING_REACH = 5.0  # m from the route's start


@dataclass(frozen=True, eq=False)
class PlannedRoute:
    """Lane indices are those of `road_map`."""

    road_map: RoadMap  # the town near the route
    route: Route  # its goal is the last keypoint
    start: float  # m along the centerline to the first keypoint
    sequence: list[int]  # the lanes under the whole centerline; each succeeds the one before, or runs beside it
    signalled: Array  # (n,) the first lanes of junctions whose start a traffic light guards
    carla: CarlaRoute
    start_pose: Array  # (4,) x, y, z, heading of the ego's centre
    warnings: list[str]


def plan_route(spec: RouteSpec, maps: Path, version: int = SUITE_VERSION) -> PlannedRoute:
    """`maps` is the folder of OpenDRIVE files."""
    town = load_town(find_town(spec.town, maps), version)
    lanes = town.road_map.lanes
    try:
        stretches, warnings = drive_through(town, spec.keypoints)
        driven = Trace(lanes, stretches)
        if driven.bounds[-1] < _SHORTEST_ROUTE:
            raise InputError(f"its keypoints are less than {_SHORTEST_ROUTE:.0f} m apart along the lane. Move them.")
    except InputError as error:
        raise InputError(f"route {spec.id} on {spec.town}: {error}") from error
    whole, start = _extended(driven)
    line, start_arc, goal_arc = smooth_line(whole, start, start + driven.bounds[-1])
    points, options = dense_route(driven)

    road_map, renumbered = crop_map(town.road_map, np.concatenate([points[::20], points[-1:]]), MAP_REACH)
    sequence = [lane for lane, _ in groupby(renumbered[whole.lane_ids].tolist())]
    blocks = road_map.lanes.blocks
    route = route_through(line, np.flatnonzero(np.isin(blocks, blocks[sequence])))
    signalled = renumbered[town.signalled]
    return PlannedRoute(
        road_map=road_map,
        route=Route(route.centerline, route.lanes, route.speed_limit, route.z, goal=goal_arc),
        start=start_arc,
        sequence=sequence,
        signalled=signalled[signalled >= 0],
        carla=CarlaRoute(spec.town, spec.id, spec.rules, points, options, town.geo_origin, spec.xml),
        start_pose=_start_pose(spec, lanes, points[0]),
        warnings=warnings,
    )


def _extended(driven: Trace) -> tuple[Trace, float]:
    """With a lead-in and a run-out, and the length of the former."""
    first, last, used = driven.stretches[0], driven.stretches[-1], set(driven.lane_ids.tolist())
    before = run_on(driven.lanes, first.lane, first.start, -LEAD_IN, used)
    after = run_on(driven.lanes, last.lane, last.end, RUN_OUT, used | {stretch.lane for stretch in before})
    whole = Trace(driven.lanes, [*before, *driven.stretches, *after])
    return whole, float(whole.bounds[len(before)])


def _start_pose(spec: RouteSpec, lanes: Lanes, on_route: Array) -> Array:
    """The route's first point, unless a ParkingExit there moves the ego to the parking lane on its side."""
    heading = on_route[3]
    for scenario in spec.scenarios:
        gap = np.inf if scenario.trigger is None else np.hypot(*(scenario.trigger - on_route)[:2])
        if scenario.type == "ParkingExit" and gap < 2 * _PARKING_REACH:
            leftwards = 1.0 if scenario.parameters.get("direction") == "left" else -1.0
            side = leftwards * np.array([-np.sin(heading), np.cos(heading), 0.0])
            near = lane_index(lanes).near((on_route[:3] + side * _PARKING_REACH / 2)[None], _PARKING_REACH / 2)
            near = near.where(lanes.kind[near.lane] == LaneKind.PARKING)
            if len(near.lane):
                best = near.distance.argmin()
                return np.append(poses_on(lanes, near.lane[best], near.arc[[best]])[0, :3], heading)
    return on_route.copy()
