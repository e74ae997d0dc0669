"""A city's scripted drivers: paths that keep clear of parked cars, and the places on them to wait."""

from __future__ import annotations

import numpy as np
import shapely

from driving.geometry.polylines import arc_lengths, line_poses
from driving.geometry.poses import directions, shifted
from driving.scenarios.generated.city.bystanders import draw_size
from driving.scenarios.generated.city.layout import City
from driving.scenarios.hazards.director import CYCLIST, Body, Director
from driving.scene.lane_index import lane_index
from driving.scene.random_routes import Drive, open_lanes, random_drive
from driving.scene.tracks import AgentKind
from driving.support.arrays import Array
from driving.traffic.cues import GIVE_WAY, STOP_SIGN, Stop

SIGHT = 50.0  # m from the ego's route, within which a scene has anybody
_CLEARANCE = 0.3  # m beside a parked car
_TURN_STEPS = 30
_WINDOW = (-1e4, 1e6)  # ego arcs; all of them, but as a window, so that a jammed vehicle is taken off the road


def round_parked(points: Array, cars: Array, size: tuple[float, ...], away: float) -> Array:
    """A path (n, 3), moved `away` (1 is to its left) wherever a vehicle of this size would touch one of `cars`."""
    poses, arcs = line_poses(points), arc_lengths(points)
    offsets = cars[:, None, :2] - poses[:, :2]
    nearest = np.square(offsets).sum(-1).argmin(1)
    offsets, heading = offsets[np.arange(len(cars)), nearest], poses[nearest, 2]
    ahead, left = ((offsets * directions(heading + turn)).sum(1) for turn in (0.0, np.pi / 2))
    needed = away * left + (cars[:, 4] + size[1]) / 2 + _CLEARANCE
    shift = np.zeros(len(points))
    for car in np.flatnonzero((needed > 0) & (away * left < 0.5) & (np.abs(ahead) < 8.0)):
        apart = np.abs(arcs - arcs[nearest[car]] - ahead[car]) - (cars[car, 3] + size[0]) / 2 - 1.0
        share = np.clip(1.0 - apart / (11.0 + 4.0 * needed[car]), 0.0, 1.0)
        shift = np.maximum(shift, needed[car] * share * share * (3 - 2 * share))
    return np.column_stack([shifted(poses, 0.0, away * shift)[:, :2], points[:, 2]])


def stops_of(city: City, drive: Drive, length: float) -> list[Stop]:
    """For a vehicle of this length. Signals are numbered in the order of the city's controls."""
    controls, stops = city.controls, []
    for lane, arc in zip(drive.lanes[1:], drive.starts[1:] - length / 2):
        if lane in controls.signals:
            stops.append(Stop(arc - 1.5, list(controls.signals).index(lane), _TURN_STEPS))
        if lane in controls.signs:
            stops.append(Stop(arc + length / 2 - 3.0, STOP_SIGN))
        if lane in controls.give_way:
            x, y, radius = controls.give_way[lane]
            stops.append(Stop(arc - 0.3, GIVE_WAY, _TURN_STEPS, x, city.mirror * y, radius))
    return stops


def add_traffic(
    director: Director, city: City, cars: Array, own: Drive, start: float, rng: np.random.Generator
) -> None:
    """Around an ego whose centre is `start` metres along its `own` drive: a queue ahead of it, and others anywhere."""
    lanes, lengths = city.road_map.lanes, lane_index(city.road_map.lanes).lengths
    director.window, route = _WINDOW, shapely.LineString(director.site.route.centerline[::8, :2])
    ego, taken = director.site.pose(start)[:2], [car[:2] for car in cars[_block_a_lane(city, cars)]]
    shapely.prepare(route)

    def place(lane: int, arc: float, queued: bool) -> None:
        drive = random_drive(lanes, lane, arc, rng.uniform(140.0, 320.0), rng)
        drive = drive._replace(length=min(drive.length, director.unclaimed_length(drive.points(lanes)) - 8.0))
        if drive.length < 45.0:
            return
        cycles = not queued and rng.random() < 0.04
        body = CYCLIST if cycles else Body("car", AgentKind.VEHICLE, draw_size(rng))
        points = round_parked(drive.points(lanes), cars, body.size, city.mirror)
        crowded = any(np.hypot(*(points[0, :2] - other)) < (7.0 if queued else 10.0) for other in taken)
        crowded |= not queued and np.hypot(*(points[0, :2] - ego)) < 22.0 + 2.0 * director.start_speed
        near = shapely.distance(route, shapely.points(points[::15, :2])) < SIGHT
        if crowded or near.mean() < 0.5:
            return
        taken.append(points[0, :2])
        path, stops = director.path(points, claims=False), stops_of(city, drive, body.size[0])
        for stop in stops:
            director.stop(path, stop)
        cruise = rng.uniform(4.5, 6.5) if cycles else rng.uniform(0.75, 1.05) * city.speeds[drive.lanes].mean()
        room = min([stop.arc for stop in stops], default=np.inf)
        speed = 0.0 if queued else min(0.6 * cruise, np.sqrt(3.0 * max(room, 0.0)))
        period = 0 if queued else int(rng.integers(150, 400))
        director.actor(body, path, background=True, cruise=cruise, speed=speed, period=period)

    if director.start_speed == 0.0:
        for arc in start + 8.0 * np.arange(1, 1 + rng.integers(4)):
            index = int(np.searchsorted(own.starts, arc + 4.0)) - 1
            if not lanes.in_junction[own.lanes[: index + 1]].any():
                index = int(np.searchsorted(own.starts, arc)) - 1
                place(own.lanes[index], arc - own.starts[index], queued=True)
    free = open_lanes(lanes)
    count = int(lengths[free].sum() * rng.uniform(0.015, 0.075))
    for lane in rng.choice(free, count, p=lengths[free] / lengths[free].sum()).tolist():
        ends_here = any(lanes.in_junction[other] for other in lanes.successors[lane])
        place(lane, rng.uniform(0.0, max(lengths[lane] - 8.0 * ends_here, 0.0)), queued=False)


def _block_a_lane(city: City, cars: Array) -> Array:
    return np.unique(lane_index(city.road_map.lanes).near(cars, 1.3).point)
