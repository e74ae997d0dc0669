"""One-shot scenes in training: what is seen in them, and the official scorer's sub-scores of plans there."""

from __future__ import annotations

import weakref
from collections.abc import Sequence

from driving.envs.observations import Arrays, ObservationBuilder, joined
from driving.eval.modes.tokens.scoring import prepare_any
from driving.metrics.pdm.scoring import HUMAN_FILTER, METRICS, SUB_SCORES, Prepared, score
from driving.scenarios.stream import PREPARING
from driving.scene.actions import NAVSIM_TIMES
from driving.scene.scene import Scene
from driving.simulators.vector.simulator import VectorSimulator
from driving.support.arrays import Array
from driving.support.errors import InputError


class Moments:
    """It keeps what it has made of a scene for as long as that lives."""

    def __init__(self, observe: ObservationBuilder, metric: str, threads: int) -> None:
        self._observe, self._metric, self._threads = observe, metric, threads
        self._seen: weakref.WeakKeyDictionary[Scene, Arrays] = weakref.WeakKeyDictionary()
        self._prepared: weakref.WeakKeyDictionary[Scene, Prepared] = weakref.WeakKeyDictionary()

    def seen(self, scenes: Sequence[Scene]) -> Arrays:
        for scene in (scene for scene in scenes if scene not in self._seen):
            with PREPARING:
                self._seen[scene] = self._observe(VectorSimulator([scene], record=False))
        return joined([self._seen[scene] for scene in scenes])

    def prepared(self, scenes: Sequence[Scene]) -> list[Prepared]:
        for scene in (scene for scene in scenes if scene not in self._prepared):
            if not scene.has_human and scene.token is None:
                raise InputError(f"{self._metric} needs a logged human, and {scene.id} has none. Give logs.")
            with PREPARING:
                self._prepared[scene] = prepare_any(scene)
        return [self._prepared[scene] for scene in scenes]

    def sub_scores(self, scenes: Sequence[Scene], plans: Array) -> Arrays:
        """By name, (B, n) of plans (B, n, 8, 3)."""
        metric = self._metric
        rows = score(self.prepared(scenes), plans, NAVSIM_TIMES, METRICS[metric], HUMAN_FILTER, None, self._threads)
        return {name: rows[row] for name, row in SUB_SCORES[metric].items()}
