"""Whose fault a contact is, by nuPlan's rule. CLS and Driving Score share it, so that they cannot disagree."""

from __future__ import annotations

import numpy as np

from driving.geometry.boxes import corners
from driving.metrics.contacts import BEHIND, FRONT, agent_speeds, ego_speeds
from driving.metrics.driven_lanes import Places, within_one_lane
from driving.scene.road_map import RoadMap
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.support.arrays import Array

_STOPPED_SPEED = 0.05  # m/s


def corner_places(scene: Scene, rollout: Rollout) -> Places:
    """Four a step."""
    centres = scene.vehicle.centres(rollout.ego)
    points = corners(centres, scene.vehicle.length, scene.vehicle.width).reshape(-1, 2)
    return Places(scene.road_map, np.column_stack([points, centres[:, 2].repeat(4)]))


def astray_steps(road_map: RoadMap, of_corners: list[list[list[int]]]) -> Array:
    """(K + 1,) whether the ego is not wholly in one lane."""
    return np.array([not within_one_lane(road_map, step) for step in of_corners])


def at_fault(rollout: Rollout, flags: Array, astray: Array) -> Array:
    """(A, K + 1) whether a contact that began at this step would be the ego's fault. `flags` are from `contacts`."""
    ran_into = (flags & BEHIND == 0) & ((flags & FRONT != 0) | astray)
    return np.asarray((ego_speeds(rollout) > _STOPPED_SPEED) & ((agent_speeds(rollout) <= _STOPPED_SPEED) | ran_into))
