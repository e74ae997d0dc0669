"""What CLS and Driving Score both read of a rollout. They share the rule of fault, so that they cannot disagree."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from driving.metrics.contacts import BEHIND, FRONT, contacts, ego_speeds
from driving.metrics.driven_lanes import astray_steps
from driving.metrics.route_following import follow_route
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.scene.tracks import FIRST_STATIC_KIND
from driving.support.arrays import Array, for_kernel

_STOPPED_SPEED = 0.05  # m/s


class RolloutGeometry:
    """Each part is worked out when it is first needed."""

    def __init__(self, scene: Scene, rollout: Rollout) -> None:
        self.scene, self.rollout = scene, rollout
        self.centres = for_kernel(scene.vehicle.centres(rollout.ego))  # (K + 1, 3) world poses of the ego's box
        self.speeds = ego_speeds(rollout)  # (K + 1,) m/s

    @cached_property
    def contacts(self) -> Array:
        """(A, K + 1) flags."""
        return contacts(self.rollout, self.scene.vehicle, self.centres)

    @cached_property
    def progress(self) -> Array:
        """(K + 1,) metres of the rear axle along the route's centerline."""
        return follow_route(self.scene.route, self.rollout.ego)

    @cached_property
    def astray(self) -> Array:
        """(K + 1,) whether the ego is not wholly in one lane."""
        return astray_steps(self.scene.road_map, self.scene.vehicle, self.centres)

    def at_fault(self, agent: int, k: int) -> bool:
        """Whether a contact that began at this step is the ego's fault, by nuPlan's rule."""
        agents, flags = self.rollout.agents, int(self.contacts[agent, k])
        stands = agents.kind[agent] >= FIRST_STATIC_KIND or np.hypot(*agents.states[agent, k, 3:]) <= _STOPPED_SPEED
        ran_into = not flags & BEHIND and (flags & FRONT or self.astray[k])
        return bool(self.speeds[k] > _STOPPED_SPEED and (stands or ran_into))
