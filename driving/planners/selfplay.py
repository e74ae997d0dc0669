"""A policy of the multi-agent simulator as a planner: it sees what one agent sees there, and answers with a Control."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Callable, NamedTuple

import numpy as np

from driving.compiled.jit import kernel
from driving.compiled.wide import WIDTH
from driving.geometry.poses import DT, directions, wrap_angles
from driving.geometry.vehicle import AX, STEERING
from driving.models.selfplay_files import SHIPPED, load_selfplay
from driving.scene.actions import Control
from driving.scene.observation import Observation
from driving.scene.route import Route
from driving.scene.segment_kinds import STOP_SIGN_LINE
from driving.scene.tracks import AgentKind, SignalState
from driving.simulators.vector.multi_agent.inference import choose_rows
from driving.simulators.vector.multi_agent.surveying import survey
from driving.simulators.vector.multi_agent.trips import stops_along
from driving.simulators.vector.multi_agent.world import USUAL_SPEED, set_limits
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.support.files import PathLike
from driving.traffic import tables
from driving.traffic.cues import STOP_SIGN, Cue
from driving.traffic.steered import bodies as body
from driving.traffic.steered.features import SIZE, describe
from driving.traffic.steered.motion import project, steering_towards
from driving.traffic.steered.roadside import Roadside
from driving.traffic.tables import Traffic, make_traffic, way_along

_AT_A_SIGN = 8.0  # m
_TURN_STEPS = 3  # over which another vehicle's turning is measured


class _Seat(NamedTuple):
    """The ego as the one driver of a Traffic."""

    traffic: Traffic
    roadside: Roadside
    driver: Array
    agent: Array


class AgentPlanner:
    """`act` takes features (B, F) to actions (B, 2) of that simulator. `speed` is for maps without limits."""

    def __init__(self, act: Callable[[Array], Array], by_offset: bool, speed: float = USUAL_SPEED) -> None:
        if isinstance(speed, bool) or not isinstance(speed, (int, float)) or not 0 < speed < 100:
            raise InputError(f"speed must be from 0 to 100 m/s, not {speed!r}")
        self._act, self._by_offset, self._speed = act, by_offset, float(speed)
        self._roads: weakref.WeakKeyDictionary[Route, tuple[Traffic, Roadside]] = weakref.WeakKeyDictionary()

    def plan(self, observation: Observation) -> Control:
        return self.plan_batch([observation])[0]

    def plan_batch(self, observations: Sequence[Observation]) -> list[Control]:
        seats, features = [self._seat(one) for one in observations], np.empty((len(observations), SIZE), np.float32)
        for seat, seen, out in zip(seats, observations, features):
            signals = np.array(seen.signals.states[:, -1], np.uint8)
            _describe(*seat, signals, _bodies(seen), len(seen.agents), out)
        return [
            Control(push, _steering(*seat, turn) if self._by_offset else turn)
            for seat, (push, turn) in zip(seats, self._act(features).tolist())
        ]

    def _seat(self, seen: Observation) -> _Seat:
        if seen.route not in self._roads:
            self._roads[seen.route] = self._road(seen)
        traffic, roadside = self._roads[seen.route]
        driver, agent, arc = np.zeros(tables.DRIVER_COLUMNS), np.zeros(tables.AGENT_COLUMNS), seen.route_progress
        agent[:3], agent[[tables.COS, tables.SIN]] = seen.vehicle.centres(seen.ego), directions(seen.ego[2])
        agent[tables.Z], arc = np.interp(arc, seen.route.arcs, seen.route.z), arc + seen.vehicle.centre_offset
        driver[[tables.ARC, tables.SPEED]] = arc, max(seen.speed, 0.0)
        driver[[tables.ACCELERATION, tables.WHEEL]], driver[tables.STOOD_AT] = seen.ego[[AX, STEERING]], -np.inf
        if ((traffic.stops[:, 1] == STOP_SIGN) & (np.abs(traffic.stops[:, 0] - arc) < _AT_A_SIGN)).any():
            lines = seen.features.segments
            if ((lines[:, 4] == STOP_SIGN_LINE) & (lines[:, 7] == SignalState.GREEN)).any():
                driver[tables.STOOD_AT] = arc + _AT_A_SIGN
        return _Seat(traffic, roadside, driver, agent)

    def _road(self, seen: Observation) -> tuple[Traffic, Roadside]:
        route, vehicle = seen.route, seen.vehicle
        distinct = np.diff(route.arcs, prepend=-1.0) > 0
        points = np.column_stack([route.centerline[:, :2], route.z])[distinct]
        way = way_along(points, stops_along(seen.road_map, seen.signals.lane, points, route.lanes, vehicle.length))
        cue, size = Cue(0, 0, self._speed, stays=route.goal is None), np.array([[vehicle.length, vehicle.width]])
        log = np.zeros((1, 1, 5)), np.zeros((1, 1)), np.zeros((1, 1), bool)
        traffic = make_traffic(*log, size, np.zeros((0, 1)), {}, [way], [cue])
        roadside = survey(seen.road_map, traffic, np.ones(1, np.uint8))
        roadside.axles[0] = vehicle.centre_offset, vehicle.wheelbase
        set_limits(roadside.road, way, route.speed_limit[distinct])
        return traffic, roadside


class SelfPlay(AgentPlanner):
    """A checkpoint of `driving train selfplay`. `weights` are those of its reward, and need no training."""

    def __init__(self, checkpoint: PathLike = SHIPPED, speed: float = USUAL_SPEED, **weights: Any) -> None:
        self._policy = load_selfplay(Path(checkpoint), weights)
        super().__init__(self._choose, True, speed)

    def _choose(self, features: Array) -> Array:
        actions = np.empty((len(features), 2))
        choose_rows(0, len(features), self._policy, features, actions)
        return actions


def _bodies(seen: Observation) -> Array:
    agents = seen.agents
    table, now = np.zeros((body.ROWS, len(agents) + WIDTH)), agents.states[:, -1]
    columns = now[:, :2], directions(now[:, 2]), agents.size[:, :2] / 2, now[:, 3:], agents.z[:, -1:]
    table[: body.CURVATURE, : len(agents)], table[body.AGENT] = np.hstack(columns).T, -1
    if (back := min(_TURN_STEPS, agents.valid.shape[1] - 1)) > 0:
        turned = wrap_angles(now[:, 2] - agents.states[:, -1 - back, 2]) * agents.valid[:, -1 - back]
        turned *= agents.kind == AgentKind.VEHICLE
        table[body.CURVATURE, : len(agents)] = turned / (DT * back * np.maximum(np.hypot(*now[:, 3:].T), 2.0))
    return table


@kernel
def _describe(
    traffic: Traffic,
    roadside: Roadside,
    driver: Array,
    agent: Array,
    signals: Array,
    bodies: Array,
    count: int,
    out: Array,
) -> None:
    found = project(traffic, 0, driver[tables.ARC], agent[tables.X], agent[tables.Y], 2)
    driver[tables.ARC], driver[tables.LEFT] = found[0], found[1]
    describe(traffic, roadside, 0, 0, driver, agent, signals, bodies, count, out)


@kernel
def _steering(traffic: Traffic, roadside: Roadside, driver: Array, agent: Array, aim: float) -> float:
    return steering_towards(traffic, roadside, 0, driver, agent[tables.HEADING], aim)
