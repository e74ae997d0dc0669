"""PDM-Closed (Dauner et al., 2023) as NAVSIM runs it: forecast, propose 15 plans, simulate, and keep the best."""

from __future__ import annotations

import math
import weakref

import numpy as np
import shapely

from driving.compiled.jit import kernel
from driving.geometry.grid import ON_ROUTE
from driving.geometry.path import PathIndex, make_path
from driving.geometry.poses import DT, seen_from, shifted
from driving.geometry.vehicle import Vehicle
from driving.metrics.pdm.frame import AGENT_STEPS, OVERLAPS_AT_START, STATES, make_frame
from driving.metrics.pdm.proposals import MAX_OBSTACLES, propose
from driving.metrics.pdm.scoring import JOINT, TOTAL, Prepared, score
from driving.scene.road_map import RoadMap
from driving.scene.route import Route
from driving.scene.tracks import FIRST_STATIC_KIND, Signals, SignalState, Tracks
from driving.support.arrays import Array, for_kernel

DENSE_TIMES = DT * np.arange(STATES)
FALLBACK_SPEED = 15.0  # m/s
_SPEED_SHARES = np.array([0.2, 0.4, 0.6, 0.8, 1.0])
_OFFSETS = (-1.0, 1.0)  # m to the left of the centerline
_RADIUS = 100.0  # m
_MOST_OF_KIND = np.array([50, 25, 10, 50])  # vehicles, pedestrians, bicycles, static objects
_RED = int(SignalState.RED)

_side_paths: weakref.WeakKeyDictionary[Route, list[PathIndex]] = weakref.WeakKeyDictionary()
_marked: weakref.WeakKeyDictionary[Route, tuple[RoadMap, Array, Array]] = weakref.WeakKeyDictionary()


def route_roles(road_map: RoadMap, route: Route) -> Array:
    """(M,) the roles of the map's polygons, with the route's lanes marked."""
    roles = road_map.grid.roles.copy()
    roles[route.lanes] |= ON_ROUTE
    return roles


def _along_route(road_map: RoadMap, route: Route) -> tuple[Array, Array]:
    """`route_roles`, and world centroids (L, 2) of the route's lanes. A planner needs them at every step."""
    known = _marked.get(route)
    if known is None or known[0] is not road_map:
        centroids = np.zeros((len(road_map.lanes), 2))
        centroids[route.lanes] = shapely.get_coordinates(shapely.centroid(road_map.shapes[route.lanes]))
        known = _marked[route] = road_map, route_roles(road_map, route), centroids
    return known[1:]


@kernel
def _extrapolate(now: Array, moves: Array, states: Array, leads: Array) -> None:
    """From world states (A, 5): `states` (A, AGENT_STEPS, 5), and `leads` (A, 2), velocities along the headings."""
    for i in range(len(now)):
        cos, sin, speed = math.cos(now[i, 2]), math.sin(now[i, 2]), math.hypot(now[i, 3], now[i, 4]) * moves[i]
        leads[i, 0], leads[i, 1] = cos * speed, sin * speed
        sign = 1.0 if cos * now[i, 3] + sin * now[i, 4] > 0 else -1.0
        for k in range(AGENT_STEPS):
            for column in range(5):
                states[i, k, column] = now[i, column]
            for axis in range(2):
                states[i, k, axis] += sign * leads[i, axis] * (DT * (k // 2 * 2))  # NAVSIM forecasts every other step


@kernel
def _to_ego_frame(poses: Array, ego: Array) -> None:
    """World poses (G, T, 3), in place."""
    for g in range(len(poses)):
        for k in range(poses.shape[1]):
            poses[g, k, 0], poses[g, k, 1], poses[g, k, 2] = seen_from(
                ego, poses[g, k, 0], poses[g, k, 1], poses[g, k, 2]
            )


class Forecast:
    """The next 5 s as PDM-Closed expects them: all keep their speed and heading, and red stays red.

    `agents` and `signals` are read at their last step, which is now.
    """

    def __init__(
        self, ego: Array, vehicle: Vehicle, agents: Tracks, signals: Signals, road_map: RoadMap, route: Route
    ) -> None:
        self._ego, self._route, self._grid = ego, route, road_map.grid
        chosen = _nearest_agents(agents, ego, vehicle, route)
        now, kind = for_kernel(agents.states[chosen, -1]), agents.kind[chosen]
        states, leads = np.empty((len(chosen), AGENT_STEPS, 5)), np.empty((len(chosen), 2))
        _extrapolate(now, kind < FIRST_STATIC_KIND, states, leads)

        roles, centroids = _along_route(road_map, route)
        red = signals.lane[signals.states[:, -1] == _RED] if len(signals.lane) else signals.lane
        red = red[roles[red] & ON_ROUTE != 0]
        if len(red):
            gaps = np.hypot(centroids[red, 0] - ego[0], centroids[red, 1] - ego[1])
            red = red[np.sort(gaps.argsort()[: MAX_OBSTACLES - len(chosen)])]
            leads = np.concatenate([leads, centroids[red]])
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
        proposals = self.proposals(self.speed_limit(fallback_speed))
        _to_ego_frame(proposals, self._frame.ego)
        return proposals[self.scores(proposals, version).argmax()]


def _nearest_agents(agents: Tracks, ego: Array, vehicle: Vehicle, route: Route) -> Array:
    """By kind, and then nearest first."""
    points, ahead = agents.states[:, -1, :2], vehicle.centre_offset
    x, y = ego[0] + ahead * math.cos(ego[2]), ego[1] + ahead * math.sin(ego[2])
    gaps = np.hypot(points[:, 0] - x, points[:, 1] - y)
    (near,) = (agents.valid[:, -1] & (gaps <= _RADIUS)).nonzero()
    near = near[route.on_level(points[near], agents.z[near, -1])]
    group = np.minimum(agents.kind[near], FIRST_STATIC_KIND)
    order = np.lexsort((gaps[near], group))
    near, group = near[order], group[order]
    return near[np.arange(len(near)) - group.searchsorted(group) < _MOST_OF_KIND[group]]
