"""The expert as a planner."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence

import numpy as np

from driving.geometry.poses import to_local, wrap_angles
from driving.metrics.pdm.pdm_closed import DENSE_TIMES
from driving.planners.expert.decide import decide
from driving.planners.expert.scene_context import SceneContext, brief
from driving.scene.actions import Plan
from driving.scene.crossings import SIGN_ZONE
from driving.scene.rollout import Live, Rollout
from driving.scene.scene import Scene
from driving.simulators.vector.simulator import VectorSimulator
from driving.support.arrays import Array, unchecked
from driving.support.errors import InputError


class Expert:
    """It keeps nothing from step to step, so it can take over in any state. With `blind` it only follows the route."""

    def __init__(self, blind: bool = False, speed: float | None = None, cornering: float = 1.5) -> None:
        """`speed` is in m/s, where the map has no limit. `cornering` is in m/s²; at more, the tracker swings wide."""
        if not (0 < cornering < math.inf and (speed is None or 0 < speed < math.inf)):
            raise InputError(f"the expert's speed and cornering must be positive numbers, not {speed} and {cornering}")
        self._heeds, self._pace = not blind, (speed, cornering)
        self._briefings: weakref.WeakKeyDictionary[Scene, SceneContext] = weakref.WeakKeyDictionary()

    def plan_privileged(self, scene: Scene, state: Rollout) -> Plan:
        return unchecked(Plan, poses=self._local(scene, state, 0, ()), times=DENSE_TIMES)

    def course(self, scene: Scene, state: Rollout, without: Sequence[int] = ()) -> Array:
        """(41, 3) where it means to go, in the ego frame, if the agents with these indices were not there."""
        return self._local(scene, state, 1, without)

    def signs_ahead(self, scene: Scene, state: Rollout) -> tuple[float, float, int]:
        """The metres to the stop sign that it owes a stop and to the next signal, or infinity; and which signal."""
        context, live = self._context(scene), _live(state)
        arc, light = next(((arc, n) for arc, n in context.lights.tolist() if arc > live.ego_arc), (math.inf, 0))
        return _owed_stop(context, live) - live.ego_arc, arc - live.ego_arc, int(light)

    def _local(self, scene: Scene, state: Rollout, which: int, without: Sequence[int]) -> Array:
        ego, poses = state.ego[-1].copy(), np.empty((2, len(DENSE_TIMES), 3))
        self._decide(scene, _live(state), ego, state.step, poses, without)
        return to_local(poses[which], ego)

    def plan_rows(self, simulator: VectorSimulator, rows: Array) -> Array:
        """Poses (n, 41, 3) at DENSE_TIMES, in the ego frame, from a simulator that need not record."""
        return self.plans_and_courses(simulator, rows)[:, 0]

    def plans_and_courses(self, simulator: VectorSimulator, rows: Array) -> Array:
        """(n, 2, 41, 3). A plan overdoes its steering for the tracker's sake. Its course is where it means to go."""
        state, poses = simulator.state, np.empty((len(rows), 2, len(DENSE_TIMES), 3))
        steps, arcs, stood = state.step.tolist(), state.progress.tolist(), state.stood_at.tolist()
        for out, row in zip(poses, rows.tolist()):
            live = Live(simulator.staged[row].traffic, state.agents[row], state.drivers[row], arcs[row], stood[row])
            self._decide(simulator.scenes[row], live, state.ego[row], steps[row], out)
        poses -= state.ego[rows, None, None, :3]
        cos, sin = np.cos(state.ego[rows, None, None, 2]), np.sin(state.ego[rows, None, None, 2])
        x, y, heading = np.moveaxis(poses, -1, 0)
        return np.stack([cos * x + sin * y, cos * y - sin * x, wrap_angles(heading)], axis=-1)

    def _context(self, scene: Scene) -> SceneContext:
        if scene not in self._briefings:
            self._briefings[scene] = brief(scene, *self._pace)
        return self._briefings[scene]

    def _decide(self, scene: Scene, live: Live, ego: Array, step: int, out: Array, without: Sequence[int] = ()) -> None:
        context, removed = self._context(scene), np.zeros(len(live.agents), bool)
        for agent in without:
            removed[agent] = True
        sign, world = _owed_stop(context, live), (live.traffic, live.agents, live.drivers)
        decide(context, *world, ego, step, live.ego_arc, sign, self._heeds, removed, out)


def _live(state: Rollout) -> Live:
    if state.live is None:
        raise InputError("the expert needs the rollout of a running simulator")
    return state.live


def _owed_stop(context: SceneContext, live: Live) -> float:
    """The arc of the next stop sign, unless the ego has stood at it."""
    for line in context.signs.tolist():
        at_line = line - context.centre_offset
        if live.ego_arc < at_line + SIGN_ZONE and live.stood_arc < at_line - SIGN_ZONE:
            return float(line)
    return math.inf
