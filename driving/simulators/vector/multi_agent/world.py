"""A world: a scene's map, signals and bystanders, with a start, a route and a size for each controlled agent."""

from __future__ import annotations

import math

import numpy as np

from driving.compiled.pack import Pack
from driving.geometry.poses import DT
from driving.geometry.vehicle import AX, STEERING, VX
from driving.scene.lane_index import lane_index
from driving.scene.random_routes import open_lanes
from driving.scene.scene import Scene, replayed_tracks
from driving.scene.tracks import AgentKind, SignalState, Tracks
from driving.simulators.vector.multi_agent.surveying import survey
from driving.simulators.vector.multi_agent.trips import draw_trips, own_trip
from driving.simulators.vector.multi_agent.variations import narrow_junctions, stalled_pose, with_odd_limit
from driving.support.arrays import Array
from driving.traffic import cues
from driving.traffic.cues import Cue
from driving.traffic.steered.roadside import LIMIT
from driving.traffic.tables import FIRST_SAMPLE, LAST_SAMPLE, Way, make_traffic, way_along

WORLD_STEPS = 2000  # for which a world has signals
USUAL_SPEED = 11.0  # m/s, where the map has no limit
_PATIENCE, _SLOWEST = 60.0, 3.0  # an agent has so many seconds, and the time for its route at this speed


class World:
    """Agent 0 is the scene's ego. The others take the place of its moving vehicles and hazards.

    There are fewer than `agents` if the map has no room for more. For training, `stalled` more vehicles stand in lanes
    for good. A share `odd` of the agents then have a speed limit of their own, from a crawl to a highway's, and as many
    see narrower junctions than the map has.
    """

    def __init__(self, scene: Scene, agents: int, rng: np.random.Generator, stalled: int = 0, odd: float = 0.0) -> None:
        self.scene, log = scene, _bystanders(scene)
        own = own_trip(scene)
        standing = log.states[(log.kind != AgentKind.PEDESTRIAN) & log.valid.any(1)]
        standing = standing[np.arange(len(standing)), np.abs(standing).sum(-1).argmax(1), :2]
        taken = [scene.vehicle.centres(scene.ego[scene.start])[:2]]
        drawn = draw_trips(scene, stalled, standing, taken, rng)
        stand = np.reshape([stalled_pose(trip, rng) for trip in drawn], (-1, 3))
        self.stalled = stand[:, :2]
        drawn = [trip._replace(size=(trip.size[0], rng.uniform(1.8, 2.5), trip.size[2])) for trip in drawn]
        self.trips = [own, *draw_trips(scene, agents - 1, np.vstack([standing, self.stalled]), taken, rng)]
        for n in np.flatnonzero(rng.random(len(self.trips) - 1) < odd) if odd else ():
            self.trips[n + 1] = with_odd_limit(self.trips[n + 1], np.vstack([standing, *taken]), rng)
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
                narrow_junctions(roadside.road[first : last + 1], rng.uniform(1.4, 2.3, 2))
        self.deadlines = np.array([math.ceil((_PATIENCE + way.arc[-1] / _SLOWEST) / DT) for way in ways])  # steps
        ego = scene.ego[scene.start]
        self.ego = np.append(scene.vehicle.centres(ego), ego[[VX, AX, STEERING]])  # agent 0 may start off its route
        self.packs: tuple[Pack, ...] = self.traffic, roadside, scene.road_map.grid


def set_limits(road: Array, way: Way, limits: Array) -> None:
    """In a path's rows of a Roadside, from limits (n,) at the way's points, where those are known."""
    known = limits[np.searchsorted(way.arc, np.linspace(0.0, way.arc[-1], len(road))).clip(max=len(limits) - 1)]
    road[:, LIMIT] = np.where(np.isnan(known), road[:, LIMIT], known)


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
