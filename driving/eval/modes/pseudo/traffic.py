"""The simulator's traffic for 4 s, around an ego whose drive is known."""

from __future__ import annotations

from typing import Any

import numpy as np

from driving.compiled.jit import inline, kernel
from driving.geometry.poses import DT, cos_sin, wrap
from driving.metrics.pdm.frame import AGENT_STEPS, STATES, STEPS
from driving.metrics.pdm.prepare import agents_in_play
from driving.models.selfplay_files import SelfPlayPolicy
from driving.models.traffic_files import NUPLAN_IDM, TrafficPolicy, load_traffic
from driving.scene.scene import Scene
from driving.simulators.vector.courses import logged_courses
from driving.simulators.vector.learned_traffic import EVERY, RECORD_SIZE, cast_of, take_turns
from driving.simulators.vector.multi_agent.as_traffic import roadside_of, steer_traffic
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.traffic.rules import Ego
from driving.traffic.step import advance_traffic
from driving.traffic.tables import AGENT_COLUMNS, DRIVER_COLUMNS, PRESENT, Traffic, make_traffic

_COURSE_STEPS = 2 * STEPS  # so that a vehicle that outruns its log still has a path


def check_traffic(traffic: str) -> None:
    """Of the traffic that follows rules, a frame has only that which keeps to the logged paths."""
    if traffic == NUPLAN_IDM:
        raise InputError(
            f"two-stage pseudo-simulation has no --traffic {traffic}. Use idm, replay, selfplay or a trained traffic."
        )


class FrameTraffic:
    """A `React` for every frame at this scene's start, wherever its ego is."""

    def __init__(self, scene: Scene, traffic: str) -> None:
        check_traffic(traffic)
        self._route, self._halves = scene.route, (scene.vehicle.length / 2, scene.vehicle.width / 2)
        logged = min(scene.tracks.valid.shape[1] - scene.start, _COURSE_STEPS)
        tracks = self.tracks = agents_in_play(scene, max(logged, STATES))
        courses = logged_courses(scene, tracks) if traffic != "replay" else {}
        signals = scene.signals.during(scene.start, STATES)
        self._traffic = make_traffic(tracks.states, tracks.z, tracks.valid, tracks.size, signals, courses)
        self._policy = load_traffic(traffic)
        prepare = roadside_of if isinstance(self._policy, SelfPlayPolicy) else cast_of
        self._cast = self._policy and prepare(scene, self._traffic)

    def __call__(self, boxes: Array) -> tuple[Array, Array]:
        traffic, route = self._traffic, self._route
        heights = route.z[route.index_at(route.progress(boxes))]
        out = np.zeros((len(self.tracks), AGENT_STEPS, AGENT_COLUMNS))
        agents, drivers = np.zeros((len(out), AGENT_COLUMNS)), np.zeros((len(traffic.cues), DRIVER_COLUMNS))
        signals = np.zeros(traffic.signals.shape[1], np.uint8)
        around = traffic, boxes, heights, *self._halves, agents, drivers, signals, out
        if self._policy is None:
            _run_around(0, STATES, *around)
        elif isinstance(self._policy, SelfPlayPolicy):
            for step in range(STATES):
                _run_around(step, step + 1, *around)
                ego = boxes[min(step, STATES - 2) :]
                _steer(
                    self._policy, traffic, self._cast, step, ego, heights[step], self._halves, agents, drivers, signals
                )
        else:
            records = np.empty((1, RECORD_SIZE))
            for first in range(0, STATES, EVERY):
                ego = boxes[first : first + 2] if first + 1 < STATES else boxes[-2:]
                _run_around(max(first - EVERY + 1, 0), first + 1, *around)
                _take_turns(
                    self._policy,
                    traffic,
                    self._cast,
                    first,
                    ego,
                    heights[first],
                    *self._halves,
                    agents,
                    drivers,
                    signals,
                    records,
                )
        return out[..., :5], out[..., PRESENT] > 0


@kernel
def _take_turns(
    policy: TrafficPolicy,
    traffic: Traffic,
    cast: Any,
    step: int,
    boxes: Array,
    height: float,
    half_length: float,
    half_width: float,
    agents: Array,
    drivers: Array,
    signals: Array,
    records: Array,
) -> None:
    take_turns(
        policy, traffic, cast, step, agents, drivers, signals, _ego(boxes, height, half_length, half_width), records
    )


@kernel
def _steer(
    policy: SelfPlayPolicy,
    traffic: Traffic,
    roadside: Any,
    step: int,
    boxes: Array,
    height: float,
    halves: tuple[float, float],
    agents: Array,
    drivers: Array,
    signals: Array,
) -> None:
    ego = _ego(boxes, height, halves[0], halves[1])
    curvature = wrap(boxes[1, 2] - boxes[0, 2]) / DT / max(ego[1], 1.0)
    steer_traffic(policy, traffic, roadside, step, agents, drivers, signals, ego, curvature)


@inline
def _ego(boxes: Array, height: float, half_length: float, half_width: float) -> Ego:
    """At the first of two poses."""
    cos, sin = cos_sin(boxes[0, 2])
    speed = ((boxes[1, 0] - boxes[0, 0]) * cos + (boxes[1, 1] - boxes[0, 1]) * sin) / DT
    return (boxes[0, 0], boxes[0, 1], cos, sin, half_length, half_width), speed, height, 0.0, 0


@kernel
def _run_around(
    begin: int,
    end: int,
    traffic: Traffic,
    boxes: Array,
    heights: Array,
    half_length: float,
    half_width: float,
    agents: Array,
    drivers: Array,
    signals: Array,
    out: Array,
) -> None:
    for step in range(begin, end):
        k = max(step - 1, 0)  # as in the simulator, drivers see the step before
        advance_traffic(traffic, step, agents, drivers, signals, _ego(boxes[k:], heights[k], half_length, half_width))
        for i in range(len(agents)):
            for column in range(AGENT_COLUMNS):
                out[i, step, column] = agents[i, column]
