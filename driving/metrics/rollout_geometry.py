"""What CLS and Driving Score both read of a rollout. They share the rule of fault, so that they cannot disagree."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from driving.geometry.boxes import corners
from driving.metrics.contacts import BEHIND, FRONT, agent_speeds, contacts, ego_speeds
from driving.metrics.driven_lanes import Places, astray_steps
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.support.arrays import Array

_STOPPED_SPEED = 0.05  # m/s


class RolloutGeometry:
    """Each part is worked out when it is first needed."""

    def __init__(self, scene: Scene, rollout: Rollout) -> None:
        self.scene, self.rollout = scene, rollout
        self.centres = scene.vehicle.centres(rollout.ego)  # (K + 1, 3) world poses of the ego's box
        self.speeds = ego_speeds(rollout)  # (K + 1,) m/s

    @cached_property
    def contacts(self) -> Array:
        """(A, K + 1) flags."""
        return contacts(self.rollout, self.scene.vehicle, self.centres)

    @cached_property
    def corners(self) -> Places:
        """Four a step."""
        points = corners(self.centres, self.scene.vehicle.length, self.scene.vehicle.width).reshape(-1, 2)
        return Places(self.scene.road_map, np.column_stack([points, self.centres[:, 2].repeat(4)]), 4)

    @cached_property
    def astray(self) -> Array:
        """(K + 1,) whether the ego is not wholly in one lane."""
        return astray_steps(self.scene.road_map, self.corners)

    @cached_property
    def at_fault(self) -> Array:
        """(A, K + 1) whether a contact that began at this step would be the ego's fault, by nuPlan's rule."""
        ran_into = (self.contacts & BEHIND == 0) & ((self.contacts & FRONT != 0) | self.astray)
        return np.asarray((self.speeds > _STOPPED_SPEED) & ((agent_speeds(self.rollout) <= _STOPPED_SPEED) | ran_into))
