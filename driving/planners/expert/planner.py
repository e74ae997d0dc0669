"""The expert as a planner."""

from __future__ import annotations

import math
import weakref

import numpy as np

from driving.geometry.poses import to_local
from driving.geometry.vehicle import VX
from driving.metrics.pdm.pdm_closed import DENSE_TIMES
from driving.planners.expert.briefing import Briefing, brief
from driving.planners.expert.decide import decide
from driving.scene.actions import Plan
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.support.arrays import unchecked
from driving.support.errors import InputError

_STOOD = 0.08  # m/s
_SIGN_ZONE = 3.8  # m from its line, within which the ego's centre must have stood
_MEMORY = 1200  # steps


class Expert:
    """It keeps nothing from step to step, so it can take over in any state. With `blind` it only follows the route."""

    def __init__(self, blind: bool = False) -> None:
        self._heeds = not blind
        self._briefings: weakref.WeakKeyDictionary[Scene, Briefing] = weakref.WeakKeyDictionary()

    def plan_privileged(self, scene: Scene, state: Rollout) -> Plan:
        live = state._live
        if live is None:
            raise InputError("the expert needs the rollout of a running simulator")
        if scene not in self._briefings:
            self._briefings[scene] = brief(scene)
        briefing, ego, poses = self._briefings[scene], state.ego[-1].copy(), np.empty((len(DENSE_TIMES), 3))
        sign = _owed_stop(scene, briefing, state, live.ego_arc)
        decide(
            briefing, live.traffic, live.agents, live.drivers, ego, state.step, live.ego_arc, sign, self._heeds, poses
        )
        return unchecked(Plan, poses=to_local(poses, ego), times=DENSE_TIMES)


def _owed_stop(scene: Scene, briefing: Briefing, state: Rollout, arc: float) -> float:
    """The arc of the next stop sign, unless the ego has stood at it."""
    centre = arc + scene.vehicle.centre_offset
    for line in briefing.signs[(briefing.signs > centre - _SIGN_ZONE) & (briefing.signs < centre + 100.0)].tolist():
        recent = state.ego[-_MEMORY:]
        stood = scene.vehicle.centres(recent[np.abs(recent[:, VX]) < _STOOD])
        x, y, heading = scene.route.poses_at(np.array([line]))[0]
        if not (np.abs(to_local(stood[:, :2], np.array([x, y, heading]))).max(1, initial=0.0) < _SIGN_ZONE).any():
            return line
    return math.inf
