"""Groups in one shot: the official scorer judges every member's plan."""

from __future__ import annotations

import weakref

import numpy as np
import torch

from driving.metrics.pdm.prepare import prepare
from driving.metrics.pdm.scoring import HUMAN_FILTER, METRICS, SUB_SCORES, Prepared, score
from driving.models.policy import Policy, finite
from driving.rewards.reward import Reward
from driving.scenarios.stream import SceneStream
from driving.scene.actions import NAVSIM_TIMES
from driving.scene.scene import Scene
from driving.simulators.vector.simulator import VectorSimulator
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.training.groups import Groups, choose_members, nudged
from driving.training.settings import Grpo
from driving.training.sight import Sight

_STEPS = 40  # that the scorer simulates of a plan


class Shots:
    def __init__(self, stream: SceneStream, policy: Policy, reward: Reward, settings: Grpo, threads: int) -> None:
        self._stream, self._policy, self._reward, self._settings = stream, policy, reward, settings
        self._threads = threads
        self._ready: weakref.WeakKeyDictionary[Scene, tuple[Prepared, dict[str, Array]]] = weakref.WeakKeyDictionary()

    def _prepared(self, scene: Scene) -> tuple[Prepared, dict[str, Array]]:
        if scene not in self._ready:
            if not scene._has_human:
                raise InputError(f"{self._reward.preset} needs a logged human, and {scene.id} has none. Give logs.")
            self._ready[scene] = prepare(scene), Sight(VectorSimulator([scene], record=False), self._policy)()
        return self._ready[scene]

    @torch.no_grad()
    def __call__(self, count: int, rng: np.random.Generator) -> tuple[Groups, dict[str, float]]:
        policy, metric = self._policy, self._reward.preset
        prepared, seen = zip(*(self._prepared(self._stream.draw()) for _ in range(count)))
        inputs = policy.tensors({name: np.concatenate([one[name] for one in seen]) for name in seen[0]})
        policy.network.eval()
        answer = policy(inputs, "plans")
        members = choose_members(answer["scores"], self._settings)
        plans = finite(nudged(answer["plans"][torch.arange(count)[:, None], members.modes], members.nudges))
        rows = score(prepared, plans, NAVSIM_TIMES, METRICS[metric], HUMAN_FILTER, None, self._threads)
        earned = self._reward.judge({name: rows[row] for name, row in SUB_SCORES[metric].items()})
        best = {
            f"reward/{name}": values[:, 0].mean() for name, values in {"total": earned.total, **earned.terms}.items()
        }
        return Groups(inputs, answer, members, earned.total, earned.terms, _STEPS * earned.total.size), best
