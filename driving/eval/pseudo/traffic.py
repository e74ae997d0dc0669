"""The simulator's traffic for 4 s, around an ego whose drive is known."""

from __future__ import annotations

import numpy as np

from driving.compiled.jit import kernel
from driving.geometry.poses import DT, cos_sin
from driving.geometry.traffic import AGENT_COLUMNS, DRIVER_COLUMNS, PRESENT, Traffic, make_traffic
from driving.geometry.traffic_step import advance_traffic
from driving.metrics.pdm.frame import AGENT_STEPS, STATES, STEPS
from driving.metrics.pdm.prepare import agents_in_play
from driving.scene.scene import Scene
from driving.simulators.vector.courses import logged_courses
from driving.support.arrays import Array

_COURSE_STEPS = 2 * STEPS  # so that a vehicle that outruns its log still has a path


class FrameTraffic:
    """A `React` for every frame at this scene's start, wherever its ego is."""

    def __init__(self, scene: Scene, reactive: bool) -> None:
        self._route, self._halves = scene.route, (scene.vehicle.length / 2, scene.vehicle.width / 2)
        logged = min(scene.tracks.valid.shape[1] - scene.start, _COURSE_STEPS)
        tracks = self.tracks = agents_in_play(scene, max(logged, STATES))
        courses = logged_courses(scene, tracks) if reactive else {}
        signals = scene.signals._during(scene.start, STATES)
        self._traffic = make_traffic(tracks.states, tracks.z, tracks.valid, tracks.size, signals, courses)

    def __call__(self, boxes: Array) -> tuple[Array, Array]:
        traffic, route = self._traffic, self._route
        heights = route.z[route._index_at(route.progress(boxes))]
        out = np.zeros((len(self.tracks), AGENT_STEPS, AGENT_COLUMNS))
        agents, drivers = np.zeros((len(out), AGENT_COLUMNS)), np.zeros((len(traffic.cues), DRIVER_COLUMNS))
        signals = np.zeros(traffic.signals.shape[1], np.uint8)
        _run_around(traffic, boxes, heights, *self._halves, agents, drivers, signals, out)
        return out[..., :5], out[..., PRESENT] > 0


@kernel
def _run_around(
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
    for step in range(STATES):
        k = max(step - 1, 0)  # as in the simulator, drivers see the step before
        cos, sin = cos_sin(boxes[k, 2])
        speed = ((boxes[k + 1, 0] - boxes[k, 0]) * cos + (boxes[k + 1, 1] - boxes[k, 1]) * sin) / DT
        box = boxes[k, 0], boxes[k, 1], cos, sin, half_length, half_width
        advance_traffic(traffic, step, agents, drivers, signals, (box, speed, heights[k], 0.0, 0))
        for i in range(len(agents)):
            for column in range(AGENT_COLUMNS):
                out[i, step, column] = agents[i, column]
