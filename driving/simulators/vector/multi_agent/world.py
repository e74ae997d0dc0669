"""A world: a scene's map, signals and bystanders, with a start, a route and a size for each controlled agent."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from driving.compiled.pack import Pack
from driving.geometry.grid import DRIVABLE, holders
from driving.geometry.polylines import arc_lengths, interpolate, line_poses
from driving.geometry.poses import DT, shifted
from driving.geometry.vehicle import AX, STEERING, VX
from driving.scenarios.generated.city.bystanders import draw_size
from driving.scene.crossings import crossings, lane_starts, stop_sign_places
from driving.scene.lane_index import lane_index
from driving.scene.random_routes import open_lanes, random_drive
from driving.scene.road_map import RoadMap
from driving.scene.scene import Scene, replayed_tracks, start_arc
from driving.scene.tracks import AgentKind, SignalState, Tracks
from driving.simulators.vector.multi_agent.surveying import survey
from driving.support.arrays import Array
from driving.traffic import cues
from driving.traffic.cues import STOP_SIGN, Cue, Stop
from driving.traffic.steered.roadside import IN_JUNCTION, LIMIT, ROOM, ROOM_SPANS
from driving.traffic.tables import FIRST_SAMPLE, LAST_SAMPLE, Way, make_traffic, way_along

WORLD_STEPS = 2000  # for which a world has signals
NEAREST_GOAL = 100.0  # m in a straight line
USUAL_SPEED = 11.0  # m/s, where the map has no limit
_ROUTE_LENGTHS, _RUN_OUT = (125.0, 220.0), 8.0  # m; and the road that must follow a goal
_SPACING, _TRIES = 9.0, 40  # m between starts; draws for each agent
_NEIGHBOURHOOD = 250.0  # m from the ego, within which 16 agents start if there is room; more spread as thinly
_PATIENCE, _SLOWEST = 60.0, 3.0  # an agent has so many seconds, and the time for its route at this speed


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


class World:
    """Agent 0 is the scene's ego. The others take the place of its moving vehicles and hazards.

    There are fewer than `agents` if the map has no room for more. For training, `stalled` more vehicles stand in lanes
    for good. A share `odd` of the agents then have a speed limit of their own, from a crawl to a highway's, and as many
    see narrower junctions than the map has.
    """

    def __init__(self, scene: Scene, agents: int, rng: np.random.Generator, stalled: int = 0, odd: float = 0.0) -> None:
        self.scene, log = scene, _bystanders(scene)
        own = _own_trip(scene)
        standing = log.states[(log.kind != AgentKind.PEDESTRIAN) & log.valid.any(1)]
        standing = standing[np.arange(len(standing)), np.abs(standing).sum(-1).argmax(1), :2]
        taken = [scene.vehicle.centres(scene.ego[scene.start])[:2]]
        drawn = _draw_trips(scene, stalled, standing, taken, rng)
        stand = np.reshape([_stalled_pose(trip, rng) for trip in drawn], (-1, 3))
        self.stalled = stand[:, :2]
        drawn = [trip._replace(size=(trip.size[0], rng.uniform(1.8, 2.5), trip.size[2])) for trip in drawn]
        self.trips = [own, *_draw_trips(scene, agents - 1, np.vstack([standing, self.stalled]), taken, rng)]
        for n in np.flatnonzero(rng.random(len(self.trips) - 1) < odd) if odd else ():
            self.trips[n + 1] = _with_odd_limit(self.trips[n + 1], np.vstack([standing, *taken]), rng)
        count, steps = len(self.trips), log.valid.shape[1]
        states, z = np.zeros((count + len(drawn), steps, 5)), np.zeros((count + len(drawn), steps))
        states[count:, :, :3], z[count:] = stand[:, None], np.reshape([trip.points[0, 2] for trip in drawn], (-1, 1))
        ways = [way_along(trip.points, trip.stops) for trip in self.trips]
        usual = USUAL_SPEED * np.append(1.0, rng.uniform(0.7, 1.35, count - 1))
        self.traffic = make_traffic(
            np.concatenate([states, log.states]),
            np.concatenate([z, log.z]),
            np.concatenate([np.ones(z.shape, bool), log.valid]),
            np.concatenate([[trip.size for trip in self.trips + drawn], log.size]),
            _signals(scene),
            {},
            ways,
            [Cue(n, n, usual[n], trip.speed) for n, trip in enumerate(self.trips)],
            repeats=True,
        )
        roadside = survey(scene.road_map, self.traffic, np.ones(count, np.uint8))
        roadside.axles[0] = scene.vehicle.centre_offset, scene.vehicle.wheelbase
        for trip, way, (first, last) in zip(self.trips, ways, self.traffic.paths[:, [FIRST_SAMPLE, LAST_SAMPLE]]):
            set_limits(roadside.road[first : last + 1], way, trip.limits)
            if odd and rng.random() < odd:
                _narrow_junctions(roadside.road[first : last + 1], rng.uniform(1.4, 2.3, 2))
        self.deadlines = np.array([math.ceil((_PATIENCE + way.arc[-1] / _SLOWEST) / DT) for way in ways])  # steps
        ego = scene.ego[scene.start]
        self.ego = np.append(scene.vehicle.centres(ego), ego[[VX, AX, STEERING]])  # agent 0 may start off its route
        self.packs: tuple[Pack, ...] = self.traffic, roadside, scene.road_map.grid


def set_limits(road: Array, way: Way, limits: Array) -> None:
    """In a path's rows of a Roadside, from limits (n,) at the way's points, where those are known."""
    known = limits[np.searchsorted(way.arc, np.linspace(0.0, way.arc[-1], len(road))).clip(max=len(limits) - 1)]
    road[:, LIMIT] = np.where(np.isnan(known), road[:, LIMIT], known)


def _with_odd_limit(trip: Trip, others: Array, rng: np.random.Generator) -> Trip:
    """It starts near that limit, if it can then brake for a bend, a place to wait, and the `others` (n, 2)."""
    limit, poses = rng.uniform(2.0, 22.0), line_poses(trip.points)
    in_the_way = np.hypot(*(others[:, None] - poses[:, :2]).T).min(1) < 2.0
    in_the_way[:4] = False  # itself
    bends = np.abs(np.unwrap(poses[:, 2]) - poses[0, 2]) > 0.4
    room = min([float(np.argmax(np.append(in_the_way | bends, True))), *(stop.arc for stop in trip.stops)]) - 5.0
    speed = min(limit * rng.uniform(0.6, 1.0), math.sqrt(8.0 * max(room, 0.0)))
    return trip._replace(limits=np.full(len(poses), limit), speed=speed)


def _narrow_junctions(road: Array, room: Array) -> None:
    """In a path's rows of a Roadside, to `room` metres on the left and on the right."""
    inside = np.append(0, np.cumsum(road[:, IN_JUNCTION]))
    for n, span in enumerate(ROOM_SPANS):
        begin, end = (np.clip(np.arange(len(road)) + metres, 0, len(road)) for metres in span)
        rows, columns = inside[end] > inside[begin], slice(ROOM + 2 * n, ROOM + 2 * n + 2)
        road[rows, columns] = np.minimum(road[rows, columns], room)


def _stalled_pose(trip: Trip, rng: np.random.Generator) -> Array:
    """Where it starts, or a little further on, and not quite in the middle of its lane."""
    pose = line_poses(trip.points)[int(rng.integers(12)) * (rng.random() < 0.3)]
    return np.append(shifted(pose, 0.0, rng.normal(0.0, 0.35))[:2], pose[2] + rng.normal(0.0, 0.04))


def _bystanders(scene: Scene) -> Tracks:
    """A log that repeats, without its script's actors. Of any other log, what stands clear of the lanes' middles."""
    if scene.script is not None and scene.script.repeat:
        log = replayed_tracks(scene, scene.script.repeat)
        return log.select(~np.isin(np.arange(len(log)), scene.script.cues[:, cues.AGENT]))
    log = replayed_tracks(scene, max(scene.tracks.valid.shape[1] - scene.start, 1))
    moved = (np.hypot(*(log.states[..., :2] - log.states[:, :1, :2]).T).T * log.valid).max(1)
    kept = log.valid[:, 0] & (moved < 1.0) & (log.kind != AgentKind.PEDESTRIAN)
    found = lane_index(scene.road_map.lanes).near(log.states[:, 0], 1.2)
    kept[
        found.point[
            np.isin(found.lane, open_lanes(scene.road_map.lanes)) | scene.road_map.lanes.in_junction[found.lane]
        ]
    ] = False
    still = log.select(kept, slice(1))
    return Tracks(still.states * [1, 1, 1, 0, 0], still.size, still.kind, z=still.z)


def _signals(scene: Scene) -> Array:
    """(S, WORLD_STEPS + 1) the scene's, over and over. One that is never green there is unknown."""
    states = scene.signals.states[:, min(scene.start, scene.signals.states.shape[1] - 1) :]
    states = states * (states == SignalState.GREEN).any(1, keepdims=True)
    return np.asarray(states[:, np.arange(WORLD_STEPS + 1) % states.shape[1]])


def _own_trip(scene: Scene) -> Trip:
    route, vehicle = scene.route, scene.vehicle
    start = min(start_arc(scene) + vehicle.centre_offset, route.arcs[-1] - 1.0)
    end = route.goal if route.goal is not None else min(start + _ROUTE_LENGTHS[1], route.arcs[-1] - _RUN_OUT)
    arcs = np.linspace(start, max(end, start + 1.0), max(int(end - start), 0) + 2)
    points = interpolate(arcs, route.arcs, np.column_stack([route.centerline[:, :2], route.z]))
    stops = stops_along(scene.road_map, scene.signals.lane, points, route.lanes, vehicle.length)
    size, speed = (vehicle.length, vehicle.width, vehicle.height), max(float(scene.ego[scene.start, VX]), 0.0)
    return Trip(points, route.speed_limit[route.index_at(arcs)], size, speed, stops)


def _is_on_the_road(road_map: RoadMap, points: Array) -> bool:
    """With the vehicle's length to spare at both ends. A log's lanes can go on where its drivable area is cut off."""
    ends = shifted(line_poses(points)[[0, -1]], np.array([-4.0, 4.0]))
    found = holders(road_map.grid, np.vstack([ends[:, :2], points[::10, :2]]))
    return all(any(road_map.grid.roles[polygon] & DRIVABLE for polygon in polygons) for polygons in found)


def _draw_trips(scene: Scene, count: int, standing: Array, taken: list[Array], rng: np.random.Generator) -> list[Trip]:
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
        if not _is_on_the_road(scene.road_map, points):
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
