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
from driving.metrics.pdm.forecasting import MOST_AGENTS, choose_agents, extrapolate
from driving.metrics.pdm.frame import ABSENT, STATES, Frame, empty_frame
from driving.metrics.pdm.proposals import MAX_OBSTACLES, propose
from driving.metrics.pdm.scoring import JOINT, TOTAL, Prepared, score
from driving.scene.road_map import RoadMap
from driving.scene.route import Route
from driving.scene.tracks import Signals, SignalState, Tracks
from driving.support.arrays import Array, for_kernel

DENSE_TIMES = DT * np.arange(STATES)
FALLBACK_SPEED = 15.0  # m/s
_SPEED_SHARES = np.array([0.2, 0.4, 0.6, 0.8, 1.0])
_OFFSETS = (-1.0, 1.0)  # m to the left of the centerline
_NO_PAST = {"previous_ego": (0,), "history": (0, 3), "forgiven": (0,)}
_RED = int(SignalState.RED)

_side_paths: weakref.WeakKeyDictionary[Route, list[PathIndex]] = weakref.WeakKeyDictionary()
_marked: weakref.WeakKeyDictionary[Route, tuple[RoadMap, Array, dict[int, Array]]] = weakref.WeakKeyDictionary()


def route_roles(road_map: RoadMap, route: Route) -> Array:
    """(M,) the roles of the map's polygons, with the route's lanes marked."""
    roles = road_map.grid.roles.copy()
    roles[route.lanes] |= ON_ROUTE
    return roles


def _along_route(road_map: RoadMap, route: Route) -> tuple[Array, dict[int, Array]]:
    """`route_roles`, and the world centroid of each of the route's lanes. A planner needs them at every step."""
    known = _marked.get(route)
    if known is None or known[0] is not road_map:
        centroids = shapely.get_coordinates(shapely.centroid(road_map.shapes[route.lanes]))
        known = _marked[route] = road_map, route_roles(road_map, route), dict(zip(route.lanes.tolist(), centroids))
    return known[1:]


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

    `agents` and `signals` are read at their last step, which is now. Agents beyond `radius` metres are left out.
    """

    def __init__(
        self,
        ego: Array,
        vehicle: Vehicle,
        agents: Tracks,
        signals: Signals,
        road_map: RoadMap,
        route: Route,
        radius: float = 100.0,
    ) -> None:
        self._ego, self._route, self._grid = for_kernel(ego), route, road_map.grid
        now, chosen, kind = (
            np.empty((len(agents), 7)),
            np.empty(MOST_AGENTS, np.int64),
            for_kernel(agents.kind, np.int64),
        )
        now[:, :5], now[:, 5], now[:, 6] = agents.states[:, -1], agents.z[:, -1], agents.valid[:, -1]
        route_parts = route.path_index, route.height_range
        count, self._point = choose_agents(self._ego, vehicle.centre_offset, radius, *route_parts, now, kind, chosen)

        roles, centroids = _along_route(road_map, route)
        states = signals.states[:, -1].tolist() if len(signals.lane) else ()
        red = [lane for lane, state in zip(signals.lane.tolist(), states) if state == _RED and lane in centroids]
        if len(red) > MAX_OBSTACLES - count:
            gaps = [math.dist(centroids[lane], ego[:2]) for lane in red]
            red = [red[n] for n in np.sort(np.argsort(gaps)[: MAX_OBSTACLES - count])]
        self._leads = np.empty((count + len(red), 2))
        for row, lane in enumerate(red, count):
            self._leads[row] = centroids[lane]
        lights = {
            "roles": roles,
            "red_polygons": red,
            "red_active": np.ones((len(red), STATES), np.uint8) if red else (0, STATES),
        }
        self._frame = empty_frame(ego, vehicle, count, flags=(count,), halves=(count, 2), **_NO_PAST, **lights)
        extrapolate(self._frame, now, for_kernel(agents.size), kind, chosen, self._leads)

    def speed_limit(self, fallback: float) -> float:
        limit = float(self._route.speed_limit[self._point])
        return fallback if math.isnan(limit) else limit

    def follow(self, target_speed: float) -> Array:
        """World poses (41, 3) of plain IDM along the centerline."""
        poses = np.empty((1, STATES, 3))
        propose(
            self._frame, self._grid, self._route.path_index, self._leads, np.array([target_speed], float), False, poses
        )
        return poses[0]

    def proposals(self, speed_limit: float, states: int = STATES) -> Array:
        """World poses (15, states, 3): five speeds on the centerline, then 1 m to its right, then to its left."""
        route = self._route
        if route not in _side_paths:
            _side_paths[route] = [make_path(shifted(route.centerline, 0.0, left)) for left in _OFFSETS]
        poses = np.empty((3, len(_SPEED_SHARES), states, 3))
        speeds = _SPEED_SHARES * speed_limit
        for path, out in zip([route.path_index, *_side_paths[route]], poses):
            propose(self._frame, self._grid, path, self._leads, speeds, True, out)
        return poses.reshape(-1, states, 3)

    def scores(self, local_proposals: Array, version: int) -> Array:
        """(15,) of proposals in the ego frame, with progress measured against the best of them."""
        return self.score_rows(local_proposals, version)[TOTAL]

    def score_rows(self, local_proposals: Array, version: int, last_step: int | None = None) -> Array:
        """(SCORE_ROWS, G). After `last_step`, the agents are gone."""
        frame = self._frame
        if last_step is not None:
            frame = Frame(frame.buffer.copy())
            frame.boxes[:, last_step + 1 :, :2] = ABSENT
        prepared = Prepared(frame, self._grid, self._route.path_index)
        return score([prepared], local_proposals[None], DENSE_TIMES, version, JOINT)[:, 0]

    def best(self, version: int, fallback_speed: float = FALLBACK_SPEED) -> Array:
        """PDM-Closed's plan: poses (41, 3) in the ego frame, at DENSE_TIMES."""
        proposals = self.proposals(self.speed_limit(fallback_speed))
        _to_ego_frame(proposals, self._ego)
        return proposals[self.scores(proposals, version).argmax()]
