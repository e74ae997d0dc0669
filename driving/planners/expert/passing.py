"""How the expert gets round what stands on or beside its route for the whole scene."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from driving.geometry.boxes import corners
from driving.geometry.grid import DRIVABLE, holders
from driving.geometry.poses import LEVEL_GAP, directions, shifted
from driving.scene.scene import Scene, replayed_tracks
from driving.scene.script import NO_SCRIPT, Detour
from driving.scene.tracks import AgentKind
from driving.support.arrays import Array
from driving.traffic.cues import AGENT

_CLEARANCE, _LEAST_CLEARANCE = 0.5, 0.2  # m beside what it passes
_NUDGE, _WIDEST = 1.3, 4.6  # m aside: up to the first it need not wait for a gap
_STILL = 1.0  # m within which a standing thing's labels wander
_REACH = 8.0  # m from the route


class _Obstacle(NamedTuple):
    """In metres along the route, and to its left."""

    begin: float
    end: float
    right: float
    left: float


def ways_round(scene: Scene, poses: Array, heights: Array, end: float) -> tuple[Array, Array]:
    """For a route's poses (n, 3), a metre apart: how far to the left of each to keep (n,), and the detours (m, 5) that
    need a gap, as in Script. What stands beyond the arc `end` may be waiting at a light, and is left alone."""
    vehicle, arcs, obstacles = scene.vehicle, np.arange(len(poses)), _standing(scene, poses, heights)
    nudges, detours = np.zeros((2, len(poses))), []  # type: ignore[var-annotated]
    for one in obstacles:
        half = vehicle.width / 2 + _CLEARANCE
        if one.right > half or one.left < -half:
            continue
        options = sorted((one.left + half, one.right - half), key=abs)
        shift = next((it for it in options if abs(it) < _WIDEST and _has_room(scene, poses, obstacles, one, it)), None)
        if shift is None or (abs(shift) > _NUDGE and one.end > end):
            continue
        if abs(shift) <= _NUDGE:
            apart = np.maximum(one.begin - vehicle.front - 2.0 - arcs, arcs - one.end - vehicle.rear)
            share = np.clip(1.0 - apart / (8.0 + 8.0 * abs(shift)), 0.0, 1.0)
            side = nudges[int(shift < 0)]
            np.maximum(side, abs(shift) * share * share * (3 - 2 * share), out=side)
        elif detours and one.begin < detours[-1][1] + 15.0 and shift * detours[-1][2] > 0:
            detours[-1][1:3] = max(detours[-1][1], one.end), max(detours[-1][2], shift, key=abs)
        else:
            detours.append([one.begin - 1.0, one.end, shift, -1, Detour.OVERTAKE])
    return nudges[0] - nudges[1], np.reshape(detours, (-1, 5))


def _standing(scene: Scene, poses: Array, heights: Array) -> list[_Obstacle]:
    """In the order in which the route meets them."""
    script = scene.script or NO_SCRIPT
    log = replayed_tracks(scene, script.repeat or max(min(scene.steps, scene.tracks.valid.shape[1] - scene.start), 1))
    seen = np.maximum(log.valid.sum(1), 1)[:, None]
    middles, z = log.states[..., :2].sum(1) / seen, log.z.sum(1) / seen[:, 0]
    wander = (np.linalg.norm(log.states[..., :2] - middles[:, None], axis=-1) * log.valid).max(1, initial=0.0)
    still = (log.valid.sum(1) >= min(10, log.valid.shape[1])) & (wander < _STILL) & (log.kind != AgentKind.PEDESTRIAN)
    still[script.cues[:, AGENT].astype(np.int64)] = False
    found = []
    for agent in np.flatnonzero(still):
        gaps = np.hypot(*(poses[:, :2] - middles[agent]).T) + _REACH * (np.abs(heights - z[agent]) > LEVEL_GAP)
        x, y = directions(log.states[agent, log.valid[agent], 2]).sum(0)
        box = corners(np.append(middles[agent], np.arctan2(y, x)), *log.size[agent, :2])
        # A route may pass it more than once.
        for stretch in np.split(near := np.flatnonzero(gaps < _REACH), np.flatnonzero(np.diff(near) > 1) + 1):
            if len(stretch):
                at = stretch[np.square(box[:, None] - poses[stretch, :2]).sum(-1).argmin(1)]
                ahead, left = (
                    ((box - poses[at, :2]) * directions(poses[at, 2] + turn)).sum(1) for turn in (0, np.pi / 2)
                )
                found.append(_Obstacle((at + ahead).min(), (at + ahead).max(), left.min(), left.max()))
    return sorted(found)


def _has_room(scene: Scene, poses: Array, obstacles: list[_Obstacle], passed: _Obstacle, shift: float) -> bool:
    """Whether there is road, and nothing else stands, where the ego would be beside an obstacle."""
    half, grid = scene.vehicle.width / 2, scene.road_map.grid
    # It may use up its clearance to squeeze by.
    far = shift + np.sign(shift) * (half + 2 * _LEAST_CLEARANCE - _CLEARANCE)
    beside = poses[np.clip([int(passed.begin), int(passed.end) + 1], 0, len(poses) - 1)]
    if not all((grid.roles[found] & DRIVABLE).any() for found in holders(grid, shifted(beside, 0.0, far))):
        return False
    low, high = sorted((shift, far))
    alongside = (one for one in obstacles if one.begin < passed.end + 3.0 and one.end > passed.begin - 3.0)
    return not any(one.right < high and one.left > low for one in alongside if one is not passed)
