"""How traffic behaves around the expert: the vehicles that a network would drive, whoever drives them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from driving.compiled.jit import inline, kernel
from driving.geometry.boxes import Box, overlap
from driving.geometry.grid import DRIVABLE, PolygonGrid, roles_at
from driving.geometry.poses import DT, LEVEL_GAP, directions
from driving.planners.expert.planner import Expert
from driving.scene.scene import Scene
from driving.simulators.vector.learned_traffic import REACH, cast_of
from driving.simulators.vector.simulator import VectorSimulator
from driving.support.arrays import Array
from driving.traffic import cues
from driving.traffic.tables import COS, PRESENT, SIN, VX, VY, Traffic, X, Y, Z, agent_box
from driving.training.traffic.demonstrations import drive_as_expert

_BRUSH = 0.3  # m of overlap that labelled boxes have by mistake
_FOLLOWING, _LONGEST_HEADWAY = 2.0, 6.0  # m/s and s; a vehicle that is slower or further behind follows nobody
_SPAN = 10  # steps over which an acceleration is taken, so that a label's jitter counts little


def conduct(scenes: Sequence[Scene], traffic: Any) -> dict[str, Array]:
    """By vehicle, `collided` and `offroad`, and its `scene`'s number; and by step too, `speeds`, `accelerations`, and
    the `headways` (s) of those that follow a vehicle.

    A vehicle counts while it is within the network's reach. It is off the road only where its own path is not.
    """
    found: dict[str, list[Array]] = defaultdict(list)
    simulator, expert = VectorSimulator(scenes, traffic=traffic, threads=1), Expert()
    while not simulator.done.all():
        drive_as_expert(simulator, expert)
    for row, (scene, staged) in enumerate(zip(scenes, VectorSimulator(scenes, traffic="idm", threads=1).staged)):
        rollout, table = simulator.rollout(row, copy=False), staged.traffic
        watched = np.unique(table.cues[cast_of(scene, table).playing > 0, cues.AGENT]).astype(np.int64)
        tracks, centres = rollout.agents, scene.vehicle.centres(rollout.ego)
        parts = tracks.states, tracks.z[..., None], directions(tracks.states[..., 2]), tracks.valid[..., None]
        agents = np.ascontiguousarray(np.concatenate(parts, axis=-1).transpose(1, 0, 2))
        halves = np.tile([scene.vehicle.length / 2, scene.vehicle.width / 2], (len(centres), 1))
        egos = np.column_stack([centres[:, :2], directions(centres[:, 2]), halves, rollout.ego_z])
        touching, off = np.zeros((2, len(agents), len(watched)), np.uint8)
        gaps = np.empty(off.shape)
        _inspect(table, scene.road_map.grid, watched, agents, egos, touching, off, gaps)
        near = tracks.valid[watched].T & (np.linalg.norm(agents[:, watched, :2] - egos[:, None, :2], axis=-1) < REACH)
        for step, column in np.argwhere(off):
            path = table.samples[
                np.linalg.norm(table.samples[:, :2] - agents[step, watched[column], :2], axis=1).argmin()
            ]
            off[step, column] = np.hypot(*(path[:2] - agents[step, watched[column], :2])) > 0.75
        counted = near.any(0)
        # One that enters on top of another has not collided with it.
        begins = (touching[1:] > touching[:-1]) & near[1:] & near[:-1]
        speeds = np.where(near, np.hypot(agents[:, watched, VX], agents[:, watched, VY]), np.nan)
        changes = (speeds[_SPAN:] - speeds[:-_SPAN]) / (_SPAN * DT)
        found["collided"].append(begins.any(0)[counted])
        found["offroad"].append((near & (off > 0)).any(0)[counted])
        found["scene"].append(np.full(counted.sum(), row))
        found["speeds"].append(speeds[near])
        found["accelerations"].append(changes[np.isfinite(changes)])
        headways = gaps / np.where(speeds > _FOLLOWING, speeds, np.nan)
        found["headways"].append(headways[headways < _LONGEST_HEADWAY])
    return {key: np.concatenate(parts) for key, parts in found.items()}


@kernel
def _inspect(
    traffic: Traffic,
    grid: PolygonGrid,
    watched: Array,
    agents: Array,
    egos: Array,
    touching: Array,
    off: Array,
    gaps: Array,
) -> None:
    for step in range(len(agents)):
        now, e = agents[step], egos[step]
        for column, i in enumerate(watched):
            if now[i, PRESENT]:
                halves = traffic.halves[i]
                box = now[i, X], now[i, Y], now[i, COS], now[i, SIN], halves[0] - _BRUSH, halves[1] - _BRUSH
                hit = abs(e[6] - now[i, Z]) <= LEVEL_GAP and overlap(box, (e[0], e[1], e[2], e[3], e[4], e[5]))
                gap = _gap_to(agent_box(traffic, now, i), (e[0], e[1], e[2], e[3], e[4], e[5]))
                for j in range(len(now)):
                    if j != i and now[j, PRESENT] and abs(now[j, Z] - now[i, Z]) <= LEVEL_GAP:
                        hit |= overlap(box, agent_box(traffic, now, j))
                        gap = min(gap, _gap_to(agent_box(traffic, now, i), agent_box(traffic, now, j)))
                touching[step, column], gaps[step, column] = hit, gap
                off[step, column] = not roles_at(grid, grid.roles, DRIVABLE, box[0], box[1])


@inline
def _gap_to(box: Box, other: Box) -> float:
    """From bumper to bumper, if the other is a vehicle straight ahead that points the same way; or else infinity."""
    dx, dy = other[0] - box[0], other[1] - box[1]
    gap, aside = dx * box[2] + dy * box[3] - box[4] - other[4], dy * box[2] - dx * box[3]
    leads = gap > 0.0 and abs(aside) < 1.75 and box[2] * other[2] + box[3] * other[3] > 0.8 and other[4] > 1.0
    return gap if leads else math.inf
