"""Frames with known answers, from the expert's drives: captioned ones to learn from, and matched pairs to test on."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from driving.metrics.pdm.pdm_closed import DENSE_TIMES
from driving.planners.expert.planner import Expert
from driving.rasterizer.rasterizer import Rasterizer
from driving.rewards.semantic import alignment
from driving.rewards.semantic.staging import Moments
from driving.scenarios.stream import SceneStream
from driving.scene.camera import View
from driving.scene.tracks import AgentKind
from driving.simulators.vector.scheduler import SceneScheduler
from driving.simulators.vector.sensing import COMMAND_COLUMN
from driving.simulators.views import Views
from driving.support.arrays import Array
from driving.support.errors import InputError

_REARRANGED = 0.6  # of the frames; the expert is seldom in danger
_PAIR_ROWS, _PAIR_STRIDE, _BARREN = 46, 15, 40


class Captioned(NamedTuple):
    frames: Array  # (n, H, W, 3) uint8
    danger: Array  # (n,) from 0 to 1
    cause: Array  # (n,) an index into sentences.CAUSES
    condition: Array  # (n,) the command and the speed, as in `alignment`
    choice: Array  # (n,) the expert's, or -1 in a rearranged frame


def painter(view: View, threads: int | None, splat: Any = None) -> Rasterizer:
    return Rasterizer(view, palette="natural", splat=splat, device="cpu", threads=threads)


def _drives(
    sources: Sequence[Any], view: View, rows: int, stride: int, rng: np.random.Generator, threads: int
) -> Iterator[tuple[Views, Array]]:
    """Every `stride` steps: the simulator's views, and the controls (B, 2) that the expert is about to apply."""
    scheduler = SceneScheduler(SceneStream(sources, rng), rows, traffic="replay", threads=threads)
    simulator, expert, everyone = scheduler.simulator, Expert(), np.arange(rows)
    views = Views(simulator, painter(view, threads))
    for step in itertools.count(1):
        controls = simulator.as_controls(everyone, expert.plan_rows(simulator, everyone), DENSE_TIMES)
        if step % stride == 0:
            yield views, controls
        simulator.step(controls)
        scheduler.restart(np.flatnonzero(simulator.done))


def _pick(rng: np.random.Generator, allowed: Array) -> tuple[Array, Array]:
    """The rows that have an `allowed` (n, A) agent, and one of those in each."""
    rows = np.flatnonzero(allowed.any(1))
    return rows, (allowed * rng.uniform(0.1, 1, allowed.shape))[rows].argmax(1) if len(rows) else rows


def captioned(
    sources: Sequence[Any], view: View, rows: int, rng: np.random.Generator, threads: int
) -> Iterator[Captioned]:
    """Endless batches. In some frames the ego is off its line, and an agent is put near it."""
    for views, controls in _drives(sources, view, rows, 2, rng, threads):
        moments, changed = Moments(views, np.arange(rows)), rng.random(rows) < _REARRANGED
        off_line = changed * (rng.random(rows) < 0.5)
        moments.shift_ego(off_line * rng.normal(0, 1.2, rows), off_line * rng.normal(0, 0.2, rows))
        liked = moments.kinds == rng.choice(4, rows, p=(0.4, 0.25, 0.15, 0.2))[:, None]
        chosen, agents = _pick(rng, changed[:, None] & np.where(liked.any(1, keepdims=True), liked, moments.kinds >= 0))
        count = len(chosen)
        yaw = np.where(rng.random(count) < 0.6, rng.normal(0, 0.2, count), rng.uniform(-np.pi, np.pi, count))
        moments.place(chosen, agents, rng.triangular(-9, 0, 24, count), rng.normal(0, 2.8, count), yaw)
        ego = views.simulator.features.ego
        condition = alignment.conditions(ego[:, COMMAND_COLUMN], ego[:, 0])
        yield Captioned(
            moments.draw(), *moments.danger(), condition, np.where(changed, -1, alignment.choices(controls))
        )


def matched_pairs(sources: Sequence[Any], view: View, count: int, seed: int = 0) -> Array:
    """(2, count, H, W, 3): safe, then dangerous. The two differ only in where one vehicle is.

    It is at most 3 m ahead; or else beside that place, a lane away, or over 15 m ahead.
    """
    rng, rows = np.random.default_rng(seed), min(_PAIR_ROWS, max(len(sources), 8))
    found: list[Array] = []
    for tried, (views, _) in enumerate(_drives(sources, view, rows, _PAIR_STRIDE, rng, 1)):
        moments = Moments(views, np.arange(rows))
        chosen, agents = _pick(rng, (moments.kinds == AgentKind.VEHICLE) & (rng.random((rows, 1)) < count / 400 + 0.1))
        n = len(chosen)
        gap, left, yaw = rng.uniform(-0.5, 3, n), rng.uniform(-0.8, 0.8, n), rng.uniform(-0.2, 0.2, n)
        aside, far = rng.choice([-1, 1], n) * rng.uniform(3.6, 4.6, n), rng.random(n) < 0.5
        moments.place(chosen, agents, np.where(far, rng.uniform(15, 18, n), gap), np.where(far, left, aside), yaw)
        safe, kept = moments.draw(), chosen[moments.danger()[0][chosen] == 0]
        moments.place(chosen, agents, gap, left, yaw)
        found += list(np.stack([safe, moments.draw()], axis=1)[kept])
        if len(found) >= count or (tried > _BARREN and not found):
            break
    if not found:
        raise InputError("these scenes have no safe moment with a vehicle to move. Give others.")
    return np.stack(found[:count], axis=1)
