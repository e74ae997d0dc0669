"""PDM-Closed (Dauner et al., 2023) as NAVSIM runs it: forecast, propose 15 plans, simulate, and keep the best."""

from __future__ import annotations

import weakref

import numpy as np
import shapely

from driving.geometry.grid import ON_ROUTE
from driving.geometry.path import PathIndex, make_path
from driving.geometry.poses import DT, directions, shifted, to_local
from driving.geometry.vehicle import Vehicle
from driving.metrics.pdm.frame import AGENT_STEPS, OVERLAPS_AT_START, STATES, make_frame
from driving.metrics.pdm.proposals import MAX_OBSTACLES, propose
from driving.metrics.pdm.scoring import JOINT, TOTAL, Prepared, score
from driving.scene.road_map import RoadMap
from driving.scene.route import Route
from driving.scene.tracks import FIRST_STATIC_KIND, Signals, SignalState, Tracks
from driving.support.arrays import Array

DENSE_TIMES = DT * np.arange(STATES)
FALLBACK_SPEED = 15.0  # m/s
_SPEED_SHARES = np.array([0.2, 0.4, 0.6, 0.8, 1.0])
_OFFSETS = (-1.0, 1.0)  # m to the left of the centerline
_RADIUS = 100.0  # m
_MOST_OF_KIND = (50, 25, 10, 50)  # vehicles, pedestrians, bicycles, static objects
_FORECAST_TIMES = DT * (np.arange(AGENT_STEPS) // 2 * 2)

_side_paths: weakref.WeakKeyDictionary[Route, list[PathIndex]] = weakref.WeakKeyDictionary()


def route_roles(road_map: RoadMap, route: Route) -> Array:
    """(M,) the roles of the map's polygons, with the route's lanes marked."""
    roles = road_map.grid.roles.copy()
    roles[route.lanes] |= ON_ROUTE
    return roles


class Forecast:
    """The next 5 s as PDM-Closed expects them: all keep their speed and heading, and red stays red.

    `agents` and `signals` are read at their last step, which is now.
    """

    def __init__(
        self, ego: Array, vehicle: Vehicle, agents: Tracks, signals: Signals, road_map: RoadMap, route: Route
    ) -> None:
        self._ego, self._route, self._grid = ego, route, road_map.grid
        chosen = _nearest_agents(agents, vehicle.centres(ego), route)
        now, kind = agents.states[chosen, -1], agents.kind[chosen]
        facing = directions(now[:, 2])
        leads = facing * np.where(kind < FIRST_STATIC_KIND, np.hypot(now[:, 3], now[:, 4]), 0.0)[:, None]
        velocity = np.where((facing * now[:, 3:]).sum(1, keepdims=True) > 0, leads, -leads)
        states = np.repeat(now[:, None], AGENT_STEPS, axis=1)
        states[..., :2] += velocity[:, None] * _FORECAST_TIMES[:, None]

        roles = route_roles(road_map, route)
        red = signals.lane[signals.states[:, -1] == SignalState.RED] if len(signals.lane) else signals.lane
        red = red[roles[red] & ON_ROUTE != 0]
        if len(red):
            centroids = shapely.get_coordinates(shapely.centroid(road_map.shapes[red]))
            nearest = np.sort(np.argsort(np.hypot(*(centroids - ego[:2]).T))[: MAX_OBSTACLES - len(chosen)])
            red, leads = red[nearest], np.concatenate([leads, centroids[nearest]])
        self._leads = leads
        self._frame = make_frame(
            ego,
            vehicle,
            states,
            np.ones(states.shape[:2], bool),
            agents.size[chosen],
            kind,
            previous_ego=(0,),
            history=(0, 3),
            forgiven=(0,),
            roles=roles,
            red_polygons=red,
            red_active=np.ones((len(red), STATES)),
        )
        # Both versions ignore what overlaps the ego now. Empty bounds hide it from the scorer.
        self._frame.bounds[self._frame.flags & OVERLAPS_AT_START != 0] = np.nan

    def speed_limit(self, fallback: float) -> float:
        route = self._route
        limit = float(route.speed_limit[route.index_at(route.progress(self._ego[None]))[0]])
        return fallback if np.isnan(limit) else limit

    def follow(self, target_speed: float) -> Array:
        """World poses (41, 3) of plain IDM along the centerline."""
        poses = np.empty((1, STATES, 3))
        propose(
            self._frame, self._grid, self._route.path_index, self._leads, np.array([target_speed], float), False, poses
        )
        return poses[0]

    def proposals(self, speed_limit: float) -> Array:
        """World poses (15, 41, 3): five speeds on the centerline, then 1 m to its right, then to its left."""
        route = self._route
        if route not in _side_paths:
            _side_paths[route] = [make_path(shifted(route.centerline, 0.0, left)) for left in _OFFSETS]
        poses = np.empty((3, len(_SPEED_SHARES), STATES, 3))
        for path, out in zip([route.path_index, *_side_paths[route]], poses):
            propose(self._frame, self._grid, path, self._leads, _SPEED_SHARES * speed_limit, True, out)
        return poses.reshape(-1, STATES, 3)

    def scores(self, local_proposals: Array, version: int) -> Array:
        """(15,) of proposals in the ego frame, with progress measured against the best of them."""
        prepared = Prepared(self._frame, self._grid, self._route.path_index)
        return score([prepared], local_proposals[None], DENSE_TIMES, version, JOINT)[TOTAL, 0]

    def best(self, version: int, fallback_speed: float = FALLBACK_SPEED) -> Array:
        """PDM-Closed's plan: poses (41, 3) in the ego frame, at DENSE_TIMES."""
        proposals = to_local(self.proposals(self.speed_limit(fallback_speed)), self._ego)
        return proposals[np.argmax(self.scores(proposals, version))]


def _nearest_agents(agents: Tracks, centre: Array, route: Route) -> Array:
    points = agents.states[:, -1, :2]
    gaps = np.hypot(points[:, 0] - centre[0], points[:, 1] - centre[1])
    near = np.flatnonzero(agents.valid[:, -1] & (gaps <= _RADIUS))
    near = near[route.on_level(points[near], agents.z[near, -1])]
    near = near[np.argsort(gaps[near], kind="stable")]
    group = np.minimum(agents.kind[near], FIRST_STATIC_KIND)
    return np.concatenate([near[group == index][:most] for index, most in enumerate(_MOST_OF_KIND)])
