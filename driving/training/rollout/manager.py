"""The rollouts of each iteration, from workers in threads or on Ray."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable

import numpy as np

from driving.models.devices import set_up_thread
from driving.models.policy import Policy, differentiable_in_eval
from driving.rewards.semantic.client import AsyncRewardClient
from driving.rewards.semantic.estimator import RewardEstimator
from driving.support.errors import InputError
from driving.training.common.settings import RolloutSettings
from driving.training.rollout.on_ray import RayWorkers
from driving.training.rollout.worker import RolloutBatch, RolloutTask, RolloutWorker, concatenated
from driving.training.run import Run

Pending = Callable[[], list[RolloutBatch]]  # waits for the rollouts that were started


def reward_client(run: Run) -> AsyncRewardClient | None:
    """For the semantic terms, if there are any. It is closed with the run."""
    config, reward = run.config, run.config.reward
    if not reward.late:
        return None
    threads, splat = config.resources.threads, config.selection.splat
    client = AsyncRewardClient(reward.semantics, reward.late, threads, config.seed, splat=splat)
    run.stack.callback(client.service.close)
    run.faults.append(client.service.faults)
    return client


class RolloutManager:
    """Make it before `run.start`. Iterating gives this rank's batch of each iteration, and counts and logs it."""

    def __init__(
        self,
        run: Run,
        settings: RolloutSettings,
        policy: Policy,
        collect: Callable[[RolloutWorker], Iterator[RolloutBatch]],
    ) -> None:
        if settings.shards % run.ranks.count:
            raise InputError(f"{settings.shards} shards do not divide among {run.ranks.count} ranks. Set a multiple.")
        self._run, self._settings, self._policy, selection = run, settings, policy, run.config.selection
        self._task = RolloutTask(
            collect, run.scenes.train, settings, selection.traffic, selection.perturb, run.scenes.datasets
        )
        client = None if run.config.resources.cluster else reward_client(run)
        self._estimator = None if client is None else RewardEstimator(client)

    def __iter__(self) -> Iterator[RolloutBatch]:
        run, settings, budget = self._run, self._settings, self._run.budget
        if budget.done >= 1:
            return
        each, seed = settings.shards // run.ranks.count, int(run.rng.integers(2**62))
        seeds = [(seed, shard) for shard in range(run.ranks.index * each, (run.ranks.index + 1) * each)]
        if run.config.resources.cluster is None:
            workers: Any = LocalWorkers(run, self._task, self._policy, self._estimator, seeds)
        else:
            workers = RayWorkers(run, self._task, self._policy, seeds)
        batches: list[RolloutBatch] = []
        for _ in run.iterations():
            with differentiable_in_eval(self._policy.network):
                batches = batches or workers.start(math.ceil(budget.steps_left / settings.shards))()
                batch = self._joined(batches)
                left = math.ceil((budget.steps_left - batch.steps) / settings.shards)
                batches, pending = [], workers.start(left) if settings.lag and left > 0 else None
                yield batch
                batches = pending() if pending else []
            budget.steps += batch.steps
            run.logger.log(batch.metrics)

    def _joined(self, batches: Sequence[RolloutBatch]) -> RolloutBatch:
        """The samples are this rank's. The steps and the metrics are those of all ranks."""
        reports = [one for its in self._run.ranks.gather([batch[3:] for batch in batches]) for one in its]
        names = dict.fromkeys(name for _, metrics in reports for name in metrics)
        metrics = {name: float(np.mean([its[name] for _, its in reports if name in its])) for name in names}
        tables = zip(*((batch.inputs, batch.trace, batch.columns) for batch in batches))
        inputs, trace, columns = (concatenated([*map(self._policy.tensors, its)]) for its in tables)
        return RolloutBatch(inputs, trace, columns, sum(steps for steps, _ in reports), metrics)


class LocalWorkers:
    """Workers that run beside each other, or beside the update, each have a thread and a copy of the policy."""

    def __init__(
        self,
        run: Run,
        task: RolloutTask,
        policy: Policy,
        estimator: RewardEstimator | None,
        seeds: Sequence[Sequence[int]],
    ) -> None:
        threads = run.config.resources.threads
        at_once = 1 if estimator else min(len(seeds), threads)  # the semantic terms have one queue
        self._policy, self._pool, loaded = policy, None, weakref.WeakValueDictionary()  # type: ignore[var-annotated]
        if at_once > 1 or task.settings.lag:
            self._pool = ThreadPoolExecutor(at_once, "rollouts", set_up_thread, (threads // at_once, policy.device))
            run.stack.callback(self._pool.shutdown, cancel_futures=True)
        self._workers = [
            RolloutWorker(
                task,
                policy.copy() if self._pool else policy,
                run.config.reward,
                estimator,
                seed,
                threads // at_once,
                loaded,
            )
            for seed in seeds
        ]

    def start(self, steps_left: int) -> Pending:
        """With the policy's present weights."""
        if self._pool is None:
            return lambda: [worker(steps_left) for worker in self._workers]
        for worker in self._workers:
            worker.policy.network.load_state_dict(self._policy.network.state_dict())
            worker.policy.head.load_state_dict(self._policy.head.state_dict())
        futures = [self._pool.submit(worker, steps_left) for worker in self._workers]
        return lambda: [future.result() for future in futures]
