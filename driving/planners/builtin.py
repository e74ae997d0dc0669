"""The built-in planners."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from driving.geometry.poses import DT, shifted, to_local
from driving.geometry.vehicle import VX
from driving.metrics.pdm.frame import V1, V2
from driving.metrics.pdm.pdm_closed import DENSE_TIMES, FALLBACK_SPEED, Forecast
from driving.metrics.pdm.prepare import human_plan
from driving.planners.expert.planner import Expert
from driving.planners.learned import Learned
from driving.planners.pdm_nuplan import closed_loop_plan
from driving.planners.selfplay import SelfPlay
from driving.scenarios.hazards.site import DEFAULT_SPEED
from driving.scene.actions import NAVSIM_TIMES, Plan, as_plans
from driving.scene.observation import Observation
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.support.arrays import Array
from driving.support.errors import InputError


def _speed(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 < value < math.inf:
        raise InputError(f"{name} must be a positive number of m/s, not {value!r}")
    return float(value)


def _forecast(seen: Observation) -> Forecast:
    return Forecast(seen.ego, seen.vehicle, seen.agents, seen.signals, seen.road_map, seen.route)


class ConstantVelocity:
    """Straight on, at the present speed."""

    def plan(self, observation: Observation) -> Plan:
        return self.plan_batch([observation])[0]

    def plan_batch(self, observations: Sequence[Observation]) -> list[Plan]:
        poses = np.zeros((len(observations), len(NAVSIM_TIMES), 3))
        poses[..., 0] = np.multiply.outer([observation.speed for observation in observations], NAVSIM_TIMES)
        return as_plans(poses)


class Blind:
    """Follows the route at `speed`, or else at the speed limit, and ignores all agents, signals and signs."""

    def __init__(self, speed: float | None = None) -> None:
        self._speed = None if speed is None else _speed("speed", speed)

    def plan(self, observation: Observation) -> Plan:
        route, here = observation.route, observation.route_progress
        limit = float(route.speed_limit[route.index_at(np.array([here]))[0]])
        speed = self._speed or (DEFAULT_SPEED if math.isnan(limit) else limit)
        return Plan(observation.route_ahead(speed * NAVSIM_TIMES), NAVSIM_TIMES)


class Idm:
    """IDM along the route's centerline, at the speed limit, or at `speed` where the map has none."""

    def __init__(self, speed: float = 10.0) -> None:
        self._speed = _speed("speed", speed)

    def plan(self, observation: Observation) -> Plan:
        forecast = _forecast(observation)
        return Plan(observation.to_ego_frame(forecast.follow(forecast.speed_limit(self._speed))), DENSE_TIMES)


class PdmClosed:
    """PDM-Closed as in NAVSIM `version` 1 or 2, or as its paper drives it in closed loop (`version` "nuplan").

    It assumes `speed` where there is no limit.
    """

    def __init__(self, speed: float = FALLBACK_SPEED, version: int | str = 1) -> None:
        if version not in (1, 2, "nuplan"):
            raise InputError(f"version must be 1, 2 or nuplan, not {version!r}")
        self._speed, self._version = _speed("speed", speed), version

    def plan(self, observation: Observation) -> Plan:
        if self._version == "nuplan":
            return closed_loop_plan(observation, self._speed)
        return Plan(_forecast(observation).best(V1 if self._version == 1 else V2, self._speed), DENSE_TIMES)


class LogReplay:
    """The logged drive, through the same tracker as any plan. Past the log's end it keeps its speed and heading."""

    def plan_privileged(self, scene: Scene, state: Rollout) -> Plan:
        return Plan(to_local(logged_poses(scene, state.step, len(DENSE_TIMES)), state.ego[-1]), DENSE_TIMES)


def logged_poses(scene: Scene, first: int, count: int) -> Array:
    """(count, 3) the world poses that LogReplay follows, from step `first` on."""
    steps = scene.start + first + np.arange(count)
    logged = np.minimum(steps, len(scene.ego) - 1)
    return shifted(scene.ego[logged], (steps - logged) * DT * scene.ego[-1, VX])


class HumanPlan:
    """`log-replay` in one shot: NAVSIM's human agent, with its eight poses."""

    def plan_privileged(self, scene: Scene, state: Rollout) -> Plan:
        if scene.token is not None and not scene.token.has_human:
            raise InputError("a synthetic frame and a NAVSIM 1.1 cache hold no logged drive")
        return Plan(human_plan(scene), NAVSIM_TIMES)


def _vlm(**arguments: Any) -> Any:
    from driving.planners.vlm import vlm_planner  # its HTTP client is slow to import

    return vlm_planner(**arguments)


def _commentator(**arguments: Any) -> Any:
    from driving.planners.language.commentator import CommentatorDriver

    return CommentatorDriver(**arguments)


def _fast_slow(**arguments: Any) -> Any:
    from driving.planners.wrappers.fast_slow import FastSlow  # it loads other planners, so it imports this module

    return FastSlow(**arguments)


FAST_SLOW = "fast-slow"
BUILT_IN: dict[str, Any] = {
    "constant-velocity": ConstantVelocity,
    "blind": Blind,
    "idm": Idm,
    "pdm-closed": PdmClosed,
    "log-replay": LogReplay,
    "expert": Expert,
    "learned": Learned,
    "selfplay": SelfPlay,
    "vlm": _vlm,
    "commentator": _commentator,
    FAST_SLOW: _fast_slow,
}
STATELESS = frozenset(BUILT_IN) - {"vlm", "commentator", FAST_SLOW}
