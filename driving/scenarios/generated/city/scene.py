"""A scene in a city: a route, who is about, a hazard or none, and the reference drive."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely

from driving.geometry.boxes import corners
from driving.geometry.polylines import interpolate
from driving.geometry.poses import DT, shifted
from driving.geometry.vehicle import Vehicle
from driving.scenarios.generated.city import bystanders
from driving.scenarios.generated.city.bystanders import LOG_STEPS
from driving.scenarios.generated.city.drivers import SIGHT, add_traffic, round_parked, stops_of
from driving.scenarios.generated.city.hazards import place_hazard
from driving.scenarios.generated.city.layout import City, draw_city
from driving.scenarios.hazards.director import Director, NoRoomError
from driving.scenarios.hazards.site import Site
from driving.scenarios.hazards.timing import TIMINGS
from driving.scene.centerline import route_along
from driving.scene.lane_index import lane_index
from driving.scene.random_routes import Drive, open_lanes, random_drive
from driving.scene.scene import HISTORY_STEPS, Scene
from driving.scene.script import Script
from driving.scene.tracks import Signals, Tracks
from driving.support.arrays import Array
from driving.traffic import cues
from driving.traffic.step import run_traffic
from driving.traffic.tables import PRESENT, VX, VY, Way, make_traffic, way_along

MOST_STEPS = 2000
_LONGEST_REFERENCE = 900  # steps; a scene whose reference driver takes longer, or collides, is drawn again
_LEAD_IN, _RUN_OUT = 20.0, 35.0  # m of route before the start, and after the goal
_SPARE = 20.0  # s in a time limit, beyond one and a half reference drives and a cycle of each signal
_VEHICLE = Vehicle()
_SIZE = _VEHICLE.length, _VEHICLE.width, _VEHICLE.height


class _Trip(NamedTuple):
    drive: Drive
    start: float  # m along it, of the ego's centre
    goal: float


def city_scene(scene_id: str, rng: np.random.Generator, hazard: str | None) -> Scene:
    while True:
        city = draw_city(rng)
        cars, people = bystanders.parked_cars(city, rng), bystanders.pedestrians(city, rng)
        for _ in range(40):
            try:
                return _scene(scene_id, city, _draw_trip(city, rng), cars, people, hazard, rng)
            except NoRoomError:
                continue


def _draw_trip(city: City, rng: np.random.Generator) -> _Trip:
    """Through two junctions or more, from one street to another."""
    lanes = city.road_map.lanes
    lane = int(rng.choice(open_lanes(lanes)))
    arc = rng.uniform(0.0, lane_index(lanes).lengths[lane])
    drive = random_drive(lanes, lane, arc, rng.uniform(190.0, 330.0) + _LEAD_IN + _RUN_OUT, rng)
    goal = drive.length - _RUN_OUT
    inside = lanes.in_junction[drive.lanes_at(np.arange(0.0, goal + 2.0))]
    if goal < 170.0 + _LEAD_IN or inside[: int(_LEAD_IN) + 8].any() or inside[-10:].any() or np.diff(inside).sum() < 4:
        raise NoRoomError("the route is too plain")
    # The route begins with its first lane, so all arcs count from there.
    return _Trip(Drive(drive.lanes, drive.starts + arc, drive.length + arc), _LEAD_IN + arc, goal + arc)


def _scene(
    scene_id: str, city: City, trip: _Trip, cars: Array, people: Array, hazard: str | None, rng: np.random.Generator
) -> Scene:
    lanes, (drive, start, goal) = city.road_map.lanes, trip
    route = replace(route_along(lanes, drive.lanes), goal=goal)
    signalled = np.array(list(city.controls.signals), np.int64)
    director = Director(
        Site(city.road_map, route), _VEHICLE, start - _VEHICLE.centre_offset, signalled, rng, TIMINGS[2]
    )
    line, stops = drive.points(lanes), stops_of(city, drive, _VEHICLE.length)
    entry = drive.starts[np.argmax(lanes.in_junction[drive.lanes])]
    cruise = float(city.speeds[drive.lanes].min()) * rng.uniform(0.9, 1.0)
    fastest = min(cruise, math.sqrt(3.0 * max(entry - start - 8.0, 0.0)))
    speed = director.start_speed = 0.0 if rng.random() < 0.35 else rng.uniform(0.5, 1.0) * fastest
    if hazard is not None:
        cars = place_hazard(director, hazard, cars)
    near = shapely.LineString(route.centerline[::8, :2])
    cars, people = (its[shapely.distance(near, shapely.points(its[:, :2])) < SIGHT] for its in (cars, people))
    path = round_parked(line, cars, _SIZE, city.mirror)
    aside = np.hypot(*(path - line)[:, :2].T)
    if aside[: int(start) + 12].max() > 1.2 or aside[int(goal) - 5 : int(goal) + 5].max() > 1.2:
        raise NoRoomError("a parked car blocks the start or the goal")
    add_traffic(director, city, cars, drive, start, rng)
    tracks, script = director.finish(
        bystanders.bystander_tracks(city, cars, people, rng), [hazard] if hazard else [], int(rng.integers(2**31)), 600
    )
    cycles = [np.resize(cycle, HISTORY_STEPS + MOST_STEPS + 1) for cycle in city.controls.signals.values()]
    signals = Signals(signalled, np.reshape(cycles, (-1, HISTORY_STEPS + MOST_STEPS + 1)))
    cue = cues.Cue(len(tracks), len(script.paths), cruise, speed, start)
    way = way_along(path, stops)
    played = _play(tracks, script, signals, cue, way)
    arcs = start + np.append(0.0, np.hypot(*np.diff(played[-1, :, :2], axis=0).T).cumsum())
    arrives = int(np.argmax(arcs > goal + 3.0))
    if arrives <= LOG_STEPS or _collides(played[:, : arrives + 1], tracks.size):
        raise NoRoomError("the reference driver does not get there, or too soon")
    arcs = np.append(start + speed * DT * np.arange(-HISTORY_STEPS, 0), arcs[: arrives + 1]) - _VEHICLE.centre_offset
    ego = shifted(interpolate(arcs, way.arc, way.poses[:, :3]), np.minimum(arcs, 0.0))
    waits = sum(len(city.controls.signals.get(lane, ())) for lane in drive.lanes) + (_SPARE + director.waits) / DT
    steps = min(math.ceil(1.5 * arrives + waits), MOST_STEPS)
    tracks = _with_logs(tracks, script.background, played, rng)
    script = replace(script, repeat=LOG_STEPS)
    return Scene(scene_id, ego, city.road_map, route, tracks, signals, _VEHICLE, steps=steps, script=script)


def _play(tracks: Tracks, script: Script, signals: Signals, reference: cues.Cue, way: Way) -> Array:
    """(A + 1, T, AGENT_COLUMNS) from the start on, with the reference driver last. Hazards stay away."""
    table = cues.full_table(script.cues)
    table = np.vstack([table[np.isin(table[:, cues.AGENT], script.background)], reference])
    log = tracks.select(steps=slice(HISTORY_STEPS, None))
    logged, z, valid = (
        np.concatenate([part, np.zeros_like(part, shape=(1, *part.shape[1:]))])
        for part in (log.states, log.z, log.valid)
    )
    size, states = np.vstack([tracks.size, _SIZE]), signals.states[:, HISTORY_STEPS:]
    traffic = make_traffic(logged, z, valid, size, states, {}, [*script.ways(), way], table, repeats=True)
    return run_traffic(traffic, _LONGEST_REFERENCE)


def _collides(played: Array, size: Array) -> bool:
    """Whether the last agent touches another. One on foot may walk into it while it stands."""
    own, others = played[-1], played[:-1]
    near = (np.abs(others[..., :2] - own[:, :2]).max(-1) < 7.0) & (others[..., PRESENT] > 0)
    agent, step = np.nonzero(near & ((np.hypot(own[:, VX], own[:, VY]) > 0.05) | (size[:, :1] > 1.0)))
    mine = shapely.polygons(corners(own[step, :3], *_SIZE[:2]))
    return bool(shapely.intersects(mine, shapely.polygons(corners(others[agent, step, :3], *size[agent, :2].T))).any())


def _with_logs(tracks: Tracks, vehicles: Array, played: Array, rng: np.random.Generator) -> Tracks:
    """The traffic around the reference driver as a log, for one shot. Before the start each keeps its velocity."""
    states, valid, driven = tracks.states.copy(), tracks.valid.copy(), played[vehicles, :LOG_STEPS]
    before = np.repeat(driven[:, :1], HISTORY_STEPS, axis=1)
    before[..., :2] += before[..., [VX, VY]] * DT * np.arange(-HISTORY_STEPS, 0)[:, None]
    driven = np.concatenate([before, driven], axis=1)
    states[vehicles], valid[vehicles] = bystanders.jittered(driven[..., :5], rng), driven[..., PRESENT] > 0
    return replace(tracks, states=states, valid=valid)
