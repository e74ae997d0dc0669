"""A vector simulator whose rows go on to new scenes, for training."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from driving.scenarios.stream import PREPARING, SceneStream
from driving.scene.perturbation import Perturbation
from driving.scene.scene import Scene
from driving.simulators.vector.segments import segments_of
from driving.simulators.vector.simulator import VectorSimulator
from driving.simulators.vector.starts import perturb_rows
from driving.simulators.vector.state import Staged
from driving.support.arrays import Array


class SceneScheduler:
    """Each start is perturbed at the scale `perturb`, and `perturbations` (B, 4) has those of the present episodes."""

    def __init__(
        self,
        stream: SceneStream,
        rows: int,
        *,
        traffic: Any,
        threads: int | None,
        record: bool = False,
        perturb: float = 0.0,
    ) -> None:
        self.stream, self._perturb = stream, perturb
        scenes = stream.first_draws(rows)
        with PREPARING:
            self.simulator = VectorSimulator(scenes, traffic=traffic, threads=threads, record=record)
            self.simulator.reset()  # so that the maps' segments are made here too
        self._staged: weakref.WeakKeyDictionary[Scene, Staged] = weakref.WeakKeyDictionary(
            zip(scenes, self.simulator.staged)
        )
        self.perturbations = np.zeros((rows, len(Perturbation._fields)))
        self._perturb_rows(np.arange(rows))

    def restart(self, rows: Array) -> None:
        """Give these rows (n,) their next scenes."""
        if not len(rows):
            return
        scenes = [self.stream.draw() for _ in rows]
        for scene in scenes:
            if scene not in self._staged:
                with PREPARING:
                    self._staged[scene] = self.simulator._stage(scene)
                    segments_of(scene.road_map)
        self.simulator._replace(rows.tolist(), scenes, [self._staged[scene] for scene in scenes])
        self._perturb_rows(rows)

    def _perturb_rows(self, rows: Array) -> None:
        if self._perturb:
            self.perturbations[rows] = perturb_rows(self.simulator, rows, self._perturb, self.stream.rng)
