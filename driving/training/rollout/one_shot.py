"""Groups in one shot: each member is one plan, which the official scorer judges."""

from __future__ import annotations

import weakref
from collections.abc import Sequence

import numpy as np

from driving.envs.observations import Arrays
from driving.eval.modes.tokens.scoring import prepare_any
from driving.metrics.pdm.frame import STEPS, Frame
from driving.metrics.pdm.motion import driven_states
from driving.metrics.pdm.scoring import HUMAN_FILTER, METRICS, SUB_SCORES, Prepared, score
from driving.models.policy import finite
from driving.rewards.reward import Reward
from driving.scenarios.stream import PREPARING
from driving.scene.actions import NAVSIM_TIMES
from driving.scene.scene import Scene
from driving.simulators.vector.simulator import VectorSimulator
from driving.simulators.vector.telemetry import measure
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.training.rollout.groups import Groups
from driving.training.rollout.noise import CorrelatedNoise
from driving.training.rollout.worker import RolloutWorker


class SampledPlans:
    """A group of plans in each of B states. `plans` (B, 1 + G, 8, 3) has the planner's own first."""

    def __init__(self, worker: RolloutWorker, observation: Arrays) -> None:
        policy, size = worker.policy, worker.settings.group_size
        self._inputs = policy.tensors(observation)
        now = policy.forward(self._inputs)
        self._members = np.arange(len(now.speed) * size).reshape(-1, size)
        noise = CorrelatedNoise(self._members.size, policy, 0.0, worker.rng, antithetic=True)
        self._sample = policy.head.sample(now, noise.marginal(self._members))
        own = finite(policy.head.mode(now)) if policy.head.needs else policy.act(self._inputs)
        self.plans = np.concatenate([own[:, None], finite(self._sample.actions)], axis=1)

    def groups(self, totals: Array, terms: dict[str, Array], steps: int, metrics: dict[str, float]) -> Groups:
        """From the reward and each term (B, 1 + G) of `plans`."""
        sample, terms = self._sample, {name: values[:, 1:] for name, values in terms.items()}
        return Groups(self._inputs, sample.trace, sample.log_probs, self._members, totals[:, 1:], terms, steps, metrics)


def own_terms(
    reward: Reward, scenes: Sequence[Scene], frames: Sequence[Frame], plans: Array, traffic: str
) -> Array | None:
    """(B, G, len(own)) the means of the user's terms over the 4 s that the scorer drives of plans (B, G, 8, 3)."""
    if not reward.own:
        return None
    states = np.concatenate([driven_states(frame, its, NAVSIM_TIMES) for frame, its in zip(frames, plans)])
    with PREPARING:
        starts = VectorSimulator(scenes, traffic=traffic, threads=1, record=False)
    simulator = starts.fork(np.repeat(np.arange(len(plans)), plans.shape[1]))
    sums, counts = np.zeros((len(states), len(reward.own))), np.zeros((len(states), 1))
    for step in range(1, STEPS + 1):
        going = ~simulator.done[:, None]
        simulator.place(states[:, step])
        sums, counts = sums + going * reward.compute_own(measure(simulator)), counts + going
    return (sums / np.maximum(counts, 1)).reshape(*plans.shape[:2], -1)


class OneShotSampler:
    def __init__(self, worker: RolloutWorker) -> None:
        self._worker = worker
        self._ready: weakref.WeakKeyDictionary[Scene, tuple[Prepared, Arrays]] = weakref.WeakKeyDictionary()

    def _prepared(self, scene: Scene) -> tuple[Prepared, Arrays]:
        if scene not in self._ready:
            if not scene.has_human:
                raise InputError(
                    f"{self._worker.reward.preset} needs a logged human, and {scene.id} has none. Give logs."
                )
            with PREPARING:
                self._ready[scene] = prepare_any(scene), self._worker.observe(VectorSimulator([scene], record=False))
        return self._ready[scene]

    def __call__(self, count: int) -> Groups:
        worker, reward, metric = self._worker, self._worker.reward, self._worker.reward.preset
        scenes = [worker.stream.draw() for _ in range(count)]
        prepared, seen = zip(*map(self._prepared, scenes))
        sampled = SampledPlans(worker, {name: np.concatenate([one[name] for one in seen]) for name in seen[0]})
        rows = score(prepared, sampled.plans, NAVSIM_TIMES, METRICS[metric], HUMAN_FILTER, None, worker.threads)
        own = own_terms(reward, scenes, [one.frame for one in prepared], sampled.plans, "replay")
        terms = reward.of_sub_scores({name: rows[row] for name, row in SUB_SCORES[metric].items()}, own)
        totals, by_name = reward.total(terms), dict(zip(reward.names, np.moveaxis(terms, 2, 0)))
        return sampled.groups(totals, by_name, STEPS * totals.size, reward.metrics(terms[:, 0]))
