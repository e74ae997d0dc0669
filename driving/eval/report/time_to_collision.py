"""The time to collision that the player plots. The scores keep their own, which only ask if it is under a bound."""

from __future__ import annotations

import numpy as np

from driving.geometry.poses import LEVEL_GAP, directions
from driving.geometry.vehicle import VX, Vehicle
from driving.scene.tracks import FIRST_STATIC_KIND, Tracks
from driving.support.arrays import Array

HORIZON = 5.0  # s


def times_to_collision(vehicle: Vehicle, ego: Array, ego_z: Array, agents: Tracks) -> Array:
    """(A, T) seconds until each agent's box meets the ego's, if both keep their speed and heading.

    `ego` (T, 11) and `ego_z` (T,) are over the agents' steps. The time is 0 for boxes that touch, and infinite beyond
    HORIZON, on another level, and for an agent whose centre is behind the ego's rear axle.
    """
    centres, size = vehicle.centres(ego), agents.size[:, :2] / 2
    speeds = np.hypot(agents.states[..., 3], agents.states[..., 4]) * (agents.kind < FIRST_STATIC_KIND)[:, None]
    offsets = agents.states[..., :2] - centres[:, :2]
    reach = HORIZON * (speeds + np.abs(ego[:, VX])) + vehicle.length + size.sum(1)[:, None]
    near = np.hypot(offsets[..., 0], offsets[..., 1]) <= reach
    agent, step = np.nonzero(agents.valid & near & (np.abs(agents.z - ego_z) <= LEVEL_GAP))
    offset, ours, theirs = offsets[agent, step], directions(centres[step, 2]), directions(agents.states[agent, step, 2])
    velocity = speeds[agent, step, None] * theirs - ego[step, VX, None] * ours
    axes = np.stack([ours, ours[:, ::-1] * [-1, 1], theirs, theirs[:, ::-1] * [-1, 1]])  # (4, n, 2)
    halves = vehicle.length / 2, vehicle.width / 2, size[agent, 0], size[agent, 1]

    def along(vectors: Array) -> Array:
        return axes[..., 0] * vectors[:, 0] + axes[..., 1] * vectors[:, 1]

    # The boxes meet while their extents overlap on all four separating axes.
    extent, gap = sum(half * np.abs(along(axis)) for half, axis in zip(halves, axes)), along(offset)
    rate = along(velocity)
    rate[np.abs(rate) < 1e-9] = 1e-9
    bounds = np.stack([(-extent - gap) / rate, (extent - gap) / rate])
    enter, leave = np.maximum(bounds.min(0).max(0), 0.0), bounds.max(0).min(0)
    counted = (enter <= np.minimum(leave, HORIZON)) & ((gap[0] > -vehicle.centre_offset) | (enter == 0))
    times = np.full(agents.valid.shape, np.inf)
    times[agent[counted], step[counted]] = enter[counted]
    return times
