"""How the ego stands to every agent at every step of a rollout."""

from __future__ import annotations

import math

import numpy as np

from driving.compiled.jit import kernel
from driving.geometry.boxes import bearing, front_edge, overlap
from driving.geometry.poses import DT, LEVEL_GAP, cos_sin
from driving.geometry.vehicle import VX, VY, Vehicle
from driving.scene.rollout import Rollout
from driving.scene.tracks import FIRST_STATIC_KIND
from driving.support.arrays import Array, for_kernel

# TOUCHING now, with the ego's FRONT edge; AHEAD or BEHIND the ego; touching SOON if both keep speed and heading.
TOUCHING, FRONT, AHEAD, BEHIND, SOON = 1, 2, 4, 8, 16
STANDING = 0.1  # m/s
REVERSING = 0.5  # m/s; a tracker that stops may roll back more slowly
_SOON_STEPS = 9  # nuPlan's bound is 0.95 s


def ego_speeds(rollout: Rollout) -> Array:
    return np.hypot(rollout.ego[:, VX], rollout.ego[:, VY])


def contacts(rollout: Rollout, vehicle: Vehicle, centres: Array) -> Array:
    """(A, K + 1) flags, for agents that touch the ego now or soon. `centres` (K + 1, 3) are the poses of its box."""
    agents = rollout.agents
    level = agents.valid & (np.abs(agents.z - rollout.ego_z) <= LEVEL_GAP)
    ego, flags = np.column_stack([centres, ego_speeds(rollout)]), np.zeros(level.shape, np.uint8)
    body = vehicle.length / 2, vehicle.width / 2, vehicle.centre_offset
    others = for_kernel(agents.states), for_kernel(agents.size / 2), agents.kind < FIRST_STATIC_KIND
    _contacts(for_kernel(ego), *body, *others, for_kernel(level, bool), flags)
    return flags


@kernel
def _contacts(
    ego: Array,
    half_length: float,
    half_width: float,
    offset: float,
    others: Array,
    halves: Array,
    moves: Array,
    level: Array,
    out: Array,
) -> None:
    for k in range(len(ego)):
        x, y, speed = ego[k, 0], ego[k, 1], ego[k, 3]
        cos, sin = cos_sin(ego[k, 2])
        for i in range(len(others)):
            its_x, its_y, vx, vy = others[i, k, 0], others[i, k, 1], others[i, k, 3], others[i, k, 4]
            reach = half_length + half_width + halves[i, 0] + halves[i, 1] + speed
            if not level[i, k] or max(abs(its_x - x), abs(its_y - y)) > reach + abs(vx) + abs(vy):
                continue
            its_speed = math.hypot(vx, vy) * moves[i]
            if math.hypot(its_x - x, its_y - y) > reach + its_speed:
                continue
            its_cos, its_sin = cos_sin(others[i, k, 2])
            side = bearing((x, y, cos, sin, half_length, half_width), offset, its_x, its_y)
            flags = AHEAD if side > 0 else BEHIND if side < 0 else 0
            for ahead in range(_SOON_STEPS + 1):
                mine, its = speed * ahead * DT, its_speed * ahead * DT
                box = x + mine * cos, y + mine * sin, cos, sin, half_length, half_width
                other = its_x + its * its_cos, its_y + its * its_sin, its_cos, its_sin, halves[i, 0], halves[i, 1]
                if overlap(box, other):
                    flags |= SOON if ahead else TOUCHING | (FRONT if overlap(front_edge(box), other) else 0)
            out[i, k] = flags
