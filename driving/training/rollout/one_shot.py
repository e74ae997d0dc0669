"""Groups in one shot: each member is one plan, which the official scorer or a reward model judges."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from driving.envs.observations import Arrays, ObservationBuilder
from driving.metrics.pdm.frame import STEPS, Frame
from driving.metrics.pdm.motion import driven_states
from driving.models.decoder import LABEL
from driving.models.policy import finite
from driving.rewards.presets import MODELS_ALONE
from driving.rewards.reward import Reward
from driving.scenarios.stream import PREPARING
from driving.scene.actions import NAVSIM_TIMES
from driving.scene.scene import Scene
from driving.simulators.vector.simulator import VectorSimulator
from driving.simulators.vector.telemetry import measure
from driving.support.arrays import Array
from driving.training.common.buffer import SampleBuffer
from driving.training.data.datasets import DatasetRows
from driving.training.data.moments import Moments
from driving.training.rollout.groups import Groups
from driving.training.rollout.noise import CorrelatedNoise
from driving.training.rollout.reward_models import WithRewardModels
from driving.training.rollout.worker import RolloutWorker

_DATASET_MB = 500  # in each shard of the rollouts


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
    """Under reward models alone it calls no scorer, and its states may be the rows of datasets."""

    def __init__(self, worker: RolloutWorker) -> None:
        self._worker, self._observer = worker, WithRewardModels(worker.policy, worker.reward)
        self._moments = Moments(
            ObservationBuilder(self._observer, worker.threads), worker.reward.metric, worker.threads
        )
        self._rows, self._buffer, self._drawn = None, SampleBuffer(_DATASET_MB), 0
        if worker.datasets:
            self._rows = DatasetRows(worker.datasets, self._observer).stream(_DATASET_MB, worker.rng)

    def __call__(self, count: int) -> Groups:
        worker, reward, observer = self._worker, self._worker.reward, self._observer
        scenes = [] if self._rows else [worker.stream.draw() for _ in range(count)]
        seen = self._of_datasets(self._rows, count) if self._rows else self._moments.seen(scenes)
        sampled, own = SampledPlans(worker, observer.of_policy(seen)), None
        parts = observer.predict(seen, sampled.plans)
        if reward.preset != MODELS_ALONE:
            parts.update(self._moments.sub_scores(scenes, sampled.plans))
            frames = [one.frame for one in self._moments.prepared(scenes)]
            own = own_terms(reward, scenes, frames, sampled.plans, "replay")
        terms = reward.of_sub_scores(parts, own)
        totals, by_name = reward.total(terms), dict(zip(reward.names, np.moveaxis(terms, 2, 0)))
        return sampled.groups(totals, by_name, STEPS * totals.size, reward.metrics(terms[:, 0]))

    def _of_datasets(self, shards: Iterator[Arrays], count: int) -> Arrays:
        """A shard is read whenever as many rows have been drawn as were read."""
        self._drawn += count
        while self._buffer.added < self._drawn and (rows := next(shards, None)) is not None:
            self._buffer.add({key: part for key, part in rows.items() if not key.startswith((LABEL, "real."))})
        return self._buffer.sample(count, self._worker.rng)
