"""Groups in one shot: the official scorer judges every member's plan."""

from __future__ import annotations

import weakref

import numpy as np

from driving.metrics.pdm.prepare import prepare
from driving.metrics.pdm.scoring import HUMAN_FILTER, METRICS, SUB_SCORES, Prepared, score
from driving.models.policy import Policy
from driving.rewards.reward import Reward
from driving.scenarios.stream import SceneStream
from driving.scene.actions import NAVSIM_TIMES
from driving.scene.scene import Scene
from driving.simulators.vector.simulator import VectorSimulator
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.training.groups import Groups, OneChoice
from driving.training.settings import Grpo
from driving.training.sight import Sight

_STEPS = 40  # that the scorer simulates of a plan


class Shots:
    def __init__(
        self,
        stream: SceneStream,
        policy: Policy,
        reward: Reward,
        settings: Grpo,
        rng: np.random.Generator,
        threads: int,
    ) -> None:
        self._stream, self._policy, self._reward, self._settings = stream, policy, reward, settings
        self._rng, self._threads = rng, threads
        self._ready: weakref.WeakKeyDictionary[Scene, tuple[Prepared, dict[str, Array]]] = weakref.WeakKeyDictionary()

    def _prepared(self, scene: Scene) -> tuple[Prepared, dict[str, Array]]:
        if scene not in self._ready:
            if not scene.has_human:
                raise InputError(f"{self._reward.preset} needs a logged human, and {scene.id} has none. Give logs.")
            self._ready[scene] = prepare(scene), Sight(VectorSimulator([scene], record=False), self._policy)()
        return self._ready[scene]

    def __call__(self, count: int) -> Groups:
        policy, metric = self._policy, self._reward.preset
        prepared, seen = zip(*(self._prepared(self._stream.draw()) for _ in range(count)))
        inputs = policy.tensors({name: np.concatenate([one[name] for one in seen]) for name in seen[0]})
        chosen = OneChoice(inputs, policy, self._settings, self._rng)
        rows = score(prepared, chosen.plans, NAVSIM_TIMES, METRICS[metric], HUMAN_FILTER, None, self._threads)
        earned = self._reward.judge({name: rows[row] for name, row in SUB_SCORES[metric].items()})
        return chosen.judged({"total": earned.total, **earned.terms}, _STEPS * earned.total.size)
