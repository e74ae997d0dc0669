"""One shard of an iteration's rollouts. Its results are deterministic, given its seed and the weights."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from typing import Any, Callable, NamedTuple

import numpy as np
import torch
from torch import Tensor

from driving.envs.batch import BatchEnv
from driving.envs.observations import ObservationBuilder
from driving.models.heads.head import Tensors
from driving.models.policy import Policy
from driving.rewards.reward import Reward
from driving.rewards.semantic.estimator import RewardEstimator
from driving.scenarios.stream import SceneStream
from driving.scene.scene import Scene
from driving.simulators.vector.scheduler import SceneScheduler
from driving.training.data.datasets import Dataset

_FEWEST_ROWS = 16


class RolloutBatch(NamedTuple):
    """N states, with n sampled actions in each."""

    inputs: Tensors  # (N, ...) the policy's
    trace: Tensors  # (N, n, ...) of the actions
    columns: Tensors  # (N, ...) whatever else the algorithm needs, such as advantages
    steps: int  # that were simulated
    metrics: dict[str, float]  # to log

    def rows(self, rows: Tensor) -> tuple[Tensors, Tensors, Tensors]:
        """Some rows of the inputs, the trace and the columns."""
        inputs, trace, columns = ({key: one.index_select(0, rows) for key, one in table.items()} for table in self[:3])
        return inputs, trace, columns


def concatenated(tables: Sequence[Tensors]) -> Tensors:
    return tables[0] if len(tables) == 1 else {key: torch.cat([table[key] for table in tables]) for key in tables[0]}


class RolloutTask(NamedTuple):
    """What every worker of a run is given."""

    collect: Callable[[RolloutWorker], Iterator[RolloutBatch]]  # the algorithm's; it yields once for each iteration
    sources: Sequence[Any]
    settings: Any
    traffic: str
    perturb: float
    datasets: Sequence[Dataset] = ()


class RolloutWorker:
    """What an algorithm's `collect` works with. `estimator` has the semantic terms, if there are any."""

    steps_left: int  # of this shard's share of the budget

    def __init__(
        self,
        task: RolloutTask,
        policy: Policy,
        reward: Reward,
        estimator: RewardEstimator | None,
        seed: Sequence[int],
        threads: int,
        loaded: weakref.WeakValueDictionary[int, Scene] | None = None,
    ) -> None:
        self.policy, self.reward, self.estimator, self.threads = policy, reward, estimator, threads
        self.settings, self.traffic, self._perturb = task.settings, task.traffic, task.perturb
        self.datasets = task.datasets
        self.rng = np.random.default_rng(seed)
        self.stream = SceneStream(task.sources, self.rng, task.settings.focus, task.settings.fresh, loaded)
        self.observe = ObservationBuilder(policy, threads)
        self._batches = task.collect(self)

    def make_env(self, steps_a_row: int) -> BatchEnv:
        """A short run gets no more rows than leave each so many steps."""
        rows = min(self.settings.rows, max(self.steps_left // steps_a_row, _FEWEST_ROWS))
        scheduler = SceneScheduler(self.stream, rows, traffic=self.traffic, threads=self.threads, perturb=self._perturb)
        return BatchEnv(scheduler, self.reward, self.observe)

    @torch.no_grad()
    def __call__(self, steps_left: int) -> RolloutBatch:
        self.steps_left = steps_left
        return next(self._batches)
