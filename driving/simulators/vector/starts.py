"""Perturbed starts, for `--perturb`."""

from __future__ import annotations

import numpy as np

from driving.scene.perturbation import DEFAULT_RANGES, Perturbation, Trail, draw_perturbations, perturbed_start
from driving.scene.scene import Scene
from driving.simulators.vector.simulator import VectorSimulator, scene_seed
from driving.support.arrays import Array
from driving.support.errors import InputError

LARGEST_SCALE = 3.0  # three times the default ranges is as far as a perturbation's construction holds
_TRIES = 8


def checked_scale(scale: float) -> float:
    if isinstance(scale, bool) or not isinstance(scale, (int, float, np.number)) or not 0 <= scale <= LARGEST_SCALE:
        raise InputError(f"--perturb must be a number from 0 to {LARGEST_SCALE:g}, not {scale!r}")
    return float(scale)


def perturb_rows(simulator: VectorSimulator, rows: Array, scale: float, rng: np.random.Generator) -> Array:
    """Move the egos of rows (n,) that have just been reset, and give their perturbations (n, 4).

    A start that touches an agent or leaves the road is drawn again. A row with no such start stays as it was.
    """
    ranges = Perturbation(*(scale * np.array(DEFAULT_RANGES)))
    scenes = [simulator.scenes[row] for row in rows.tolist()]
    trails = [Trail.of(scene.ego[scene.start :][:2], scene.vehicle.wheelbase) for scene in scenes]
    speeds, drawn, left = simulator.features.ego[rows, 0], np.zeros((len(rows), len(ranges))), np.arange(len(rows))
    for _ in range(_TRIES):
        drawn[left] = draw_perturbations(rng, speeds[left], ranges)
        states = [trails[n].histories(np.zeros(1, np.int64), drawn[n][None], 0)[0, -1] for n in left]
        simulator.start_from(rows[left], np.array(states))
        if not len(left := left[(simulator.collision | simulator.offroad)[rows[left]]]):
            return drawn
    drawn[left] = 0.0
    simulator.reset(rows[left])
    return drawn


def perturbed_scene(scene: Scene, scale: float, seed: int) -> Scene:
    """A copy to drive, whose start depends only on the seed and the scene's id. Score the drive on the original."""
    rng = np.random.default_rng(scene_seed(seed, scene.id))
    (drawn,) = perturb_rows(VectorSimulator([scene], threads=1, record=False), np.zeros(1, np.int64), scale, rng)
    return perturbed_start(scene, drawn) if drawn.any() else scene
