"""An agent's start, route and size, drawn on any map."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from driving.geometry.grid import DRIVABLE, holders
from driving.geometry.polylines import arc_lengths, interpolate, line_poses
from driving.geometry.poses import shifted
from driving.geometry.vehicle import VX
from driving.scenarios.generated.city.bystanders import draw_size
from driving.scene.crossings import crossings, lane_starts, stop_sign_places
from driving.scene.lane_index import lane_index
from driving.scene.random_routes import open_lanes, random_drive
from driving.scene.road_map import RoadMap
from driving.scene.scene import Scene, start_arc
from driving.support.arrays import Array
from driving.traffic.cues import STOP_SIGN, Stop

NEAREST_GOAL = 100.0  # m in a straight line
_ROUTE_LENGTHS, _RUN_OUT = (125.0, 220.0), 8.0  # m; and the road that must follow a goal
_SPACING, _TRIES = 9.0, 40  # m between starts; draws for each agent
_NEIGHBOURHOOD = 250.0  # m from the ego, within which 16 agents start if there is room; more spread as thinly


class Trip(NamedTuple):
    """One agent's task."""

    points: Array  # (n, 3) x, y, z of its route, which ends at its goal
    limits: Array  # (n,) m/s, NaN where unknown
    size: tuple[float, float, float]  # m
    speed: float  # at the start
    stops: list[Stop]


def stops_along(road_map: RoadMap, signal_lanes: Array, points: Array, route_lanes: Array, length: float) -> list[Stop]:
    """Where the centre of a vehicle of this length waits, for the signals of its route's lanes and for stop signs."""
    own = np.flatnonzero(np.isin(signal_lanes, route_lanes))
    lights = crossings(points, lane_starts(road_map.lanes, signal_lanes[own]), 1.9)
    signs = crossings(points, *stop_sign_places(road_map))
    return [
        *(Stop(arc - length / 2 - 1.0, int(own[index])) for arc, index in lights),
        *(Stop(arc - 2.6, STOP_SIGN) for arc, _ in signs),
    ]


def own_trip(scene: Scene) -> Trip:
    route, vehicle = scene.route, scene.vehicle
    start = min(start_arc(scene) + vehicle.centre_offset, route.arcs[-1] - 1.0)
    if (end := route.goal) is None:
        ahead = np.arange(start, min(start + _ROUTE_LENGTHS[1] + _RUN_OUT, route.arcs[-1]), 2.0)
        is_off = np.append(~_on_the_road(scene.road_map, route.poses_at(ahead)), True)
        end = float(ahead[max(int(is_off.argmax()) - 1, 0)]) - _RUN_OUT
    arcs = np.linspace(start, max(end, start + 1.0), max(int(end - start), 0) + 2)
    points = interpolate(arcs, route.arcs, np.column_stack([route.centerline[:, :2], route.z]))
    stops = stops_along(scene.road_map, scene.signals.lane, points, route.lanes, vehicle.length)
    size, speed = (vehicle.length, vehicle.width, vehicle.height), max(float(scene.ego[scene.start, VX]), 0.0)
    return Trip(points, route.speed_limit[route.index_at(arcs)], size, speed, stops)


def _on_the_road(road_map: RoadMap, points: Array) -> Array:
    """(n,) of points (n, 2+). A log's lanes can go on where its drivable area is cut off."""
    roles = road_map.grid.roles
    return np.array([any(roles[n] & DRIVABLE for n in found) for found in holders(road_map.grid, points[:, :2])], bool)


def draw_trips(scene: Scene, count: int, standing: Array, taken: list[Array], rng: np.random.Generator) -> list[Trip]:
    """Each starts clear of what is `standing` (n, 2) and of the starts `taken`, to which it adds its own."""
    lanes, trips = scene.road_map.lanes, []  # type: ignore[var-annotated]
    free, lengths = open_lanes(lanes), lane_index(lanes).lengths
    if not len(free):
        return trips
    reach = _NEIGHBOURHOOD * math.sqrt(max((count + 1) / 16, 1.0))
    far = np.hypot(*(lanes.centre.points[lanes.centre.offsets[free], :2] - taken[0]).T) > reach
    shares = lengths[free] * np.where(far, 0.02, 1.0)
    for lane in rng.choice(free, _TRIES * count, p=shares / shares.sum()).tolist():
        arc = rng.uniform(0.0, lengths[lane])
        drive = random_drive(lanes, lane, arc, rng.uniform(*_ROUTE_LENGTHS) + _RUN_OUT, rng)
        drive = drive._replace(length=drive.length - _RUN_OUT)
        inside = lanes.in_junction[drive.lanes] & (drive.starts < drive.length - 10.0)
        if drive.length < NEAREST_GOAL or not inside.any() or drive.starts[inside][0] < 5.0 or arc < 4.0:
            continue
        points = drive.points(lanes)
        gaps = np.hypot(*(standing[:, None] - points[:25:2, :2]).T).min(1, initial=np.inf)  # every 2 m
        crowded = np.hypot(*(np.array(taken) - points[0, :2]).T).min() < _SPACING
        if crowded or gaps[0] < 4.2 or gaps[:5].min() < 2.3 or math.dist(points[0, :2], points[-1, :2]) < NEAREST_GOAL:
            continue
        ends = shifted(line_poses(points)[[0, -1]], np.array([-4.0, 4.0]))
        if not _on_the_road(scene.road_map, np.vstack([ends, points[::10]])).all():
            continue
        size = draw_size(rng)
        stops = stops_along(scene.road_map, scene.signals.lane, points, np.array(drive.lanes), size[0])
        # Slowly enough to stop for a junction, or for another agent that starts just ahead.
        speed = min(rng.uniform(-2.0, 4.0), math.sqrt(max(drive.starts[inside][0] - 5.0, 0.0)))
        trips.append(Trip(points, lanes.speed_limit[drive.lanes_at(arc_lengths(points))], size, max(speed, 0.0), stops))
        taken.append(points[0, :2])
        if len(trips) == count:
            break
    return trips
