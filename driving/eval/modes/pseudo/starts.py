"""The second stage's start states: chosen from the grid, checked, and cached. No planner has a part in them."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from driving.eval.modes.pseudo.grid import ROW_SPACING, Grid, distances
from driving.geometry.polylines import arc_lengths, interpolate
from driving.geometry.poses import to_local
from driving.geometry.vehicle import AX, AY, VX
from driving.metrics import comfort_bounds as bounds
from driving.metrics.pdm.frame import OVERLAPS_AT_START, STATES, STEPS, V2
from driving.metrics.pdm.pdm_closed import DENSE_TIMES
from driving.metrics.pdm.prepare import agents_in_play, lay_out
from driving.metrics.pdm.scoring import DAC, DDC, NC, TLC, Prepared, score
from driving.scene.files import scene_hash
from driving.scene.moments import STRIDE, route_from
from driving.scene.scene import HISTORY_STEPS, Scene
from driving.scene.tracks import Signals, Tracks
from driving.support.arrays import Array
from driving.support.errors import InputError, UnscorableError
from driving.support.files import cache_folder, read_npz, write_npz

# Raise this whenever a scene's start states would change. It names the score, and the cache's folder.
VERSION = 1
FEWEST, MOST = 5, 12

_SPREAD = np.array([12.0, 1.5])  # m along and across, over which the chosen points thin out
_UNITS = np.array([ROW_SPACING, 1.0])  # m along and across that make two points equally unlike
_BRAKING = 4.0  # m/s²
_MULTIPLIERS = [NC, DAC, DDC, TLC]


class Starts(NamedTuple):
    points: Array  # (n, 2) metres ahead of the human's position at 4 s along its path, and to the left
    drives: Array  # (n, 61, 11) states: 2 s of history, the start state, and 4 s that lead back to the human's path


def later(scene: Scene) -> Scene:
    """A real frame's scene at its second stage, with no more than 2 s of history."""
    first = scene.start + scene.steps - HISTORY_STEPS
    span = slice(first, first + HISTORY_STEPS + 2 * STEPS)
    return replace(
        scene,
        ego=scene.ego[span],
        route=route_from(scene, scene.start + scene.steps),
        tracks=scene.tracks.select(steps=span),
        signals=Signals(scene.signals.lane, scene.signals.during(first, span.stop - first)),
        start=HISTORY_STEPS,
        steps=STEPS,
    )


def sides(scene: Scene) -> tuple[Scene, Scene]:
    """Now, and 0.5 s earlier."""
    return scene, replace(scene, id=f"{scene.id}@-0.5", start=scene.start - STRIDE)


def find_starts(scene: Scene, second: Scene) -> Starts:
    """From the cache, or else made and put there. `second` is `later(scene)`."""
    name = scene_hash(scene)
    path = cache_folder() / f"starts-{VERSION}" / name[:2] / f"{name}.npz"
    try:
        starts = Starts(**read_npz(path, "starts", VERSION)[1])
    except InputError:
        starts = _generate(scene, second)
        with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
            write_npz(path, {"kind": "starts", "format": VERSION}, starts._asdict())
    if len(starts.points) < FEWEST:
        raise UnscorableError(f"only {len(starts.points)} start states are valid, and pseudo-simulation needs {FEWEST}")
    return starts


def _generate(scene: Scene, second: Scene) -> Starts:
    """The human's own point comes first. Each next is the least like those before, and rather near than far."""
    grid, real = Grid(scene), lay_out(scene, agents_in_play(scene))
    human = grid.drive(0.0, 0.0)[:STATES]
    # What the human does on the way there is allowed, since it may be a fault of the map or of the labels.
    least, most_effort = _multipliers(real, human[None])[0], np.maximum(_effort(human), 1.0)
    tracks = [agents_in_play(side) for side in sides(second)]
    closeness = np.exp(-0.5 * np.square(grid.points / _SPREAD).sum(1))
    unlikeness = np.full(len(grid.points), np.ptp(grid.points / _UNITS, axis=0).sum())
    chosen: list[int] = []
    drives = []
    while len(chosen) < MOST and unlikeness.any():
        index = int(np.argmax(np.where(unlikeness > 0, closeness * unlikeness, -1.0)))
        unlikeness[index], drive = 0.0, grid.drive(*grid.points[index])
        if (_effort(drive[:STATES]) > most_effort).any() or (_multipliers(real, drive[None, :STATES]) < least).any():
            continue
        drive = drive[scene.steps - HISTORY_STEPS :]
        if all(map(_has_a_way_on, sides(replace(second, ego=drive)), tracks)):
            chosen.append(index)
            drives.append(drive)
            unlikeness = np.minimum(unlikeness, np.hypot(*((grid.points - grid.points[index]) / _UNITS).T))
    return Starts(grid.points[chosen], np.array(drives))


def _effort(states: Array) -> Array:
    """(3,) the hardest braking, speeding up and cornering, as shares of nuPlan's bounds on comfort."""
    limits = [*bounds.LONGITUDINAL_ACCELERATION, bounds.LATERAL_ACCELERATION[1]]
    return np.array([states[:, AX].min(), states[:, AX].max(), np.abs(states[:, AY]).max()]) / limits


def _multipliers(prepared: Prepared, drives: Array) -> Array:
    """(n, 4) NC, DAC, DDC and TLC of following world poses (n, STATES, 3+)."""
    plans = to_local(drives[..., :3], prepared.frame.ego)
    return score([prepared], plans[None], DENSE_TIMES, V2)[_MULTIPLIERS, 0].T


def _has_a_way_on(scene: Scene, tracks: Tracks) -> bool:
    """The ego touches nobody, and breaks no multiplier by driving on, or else by braking."""
    prepared, onward = lay_out(scene, tracks), scene.ego[scene.start : scene.start + STATES, :3].copy()
    if (prepared.frame.flags & OVERLAPS_AT_START).any():
        return False
    onward[:, 2] = np.unwrap(onward[:, 2])
    braking = interpolate(distances(max(scene.ego[scene.start, VX], 0.0), -_BRAKING), arc_lengths(onward), onward)
    return bool((_multipliers(prepared, np.array([onward, braking])) == 1).all(1).any())
