"""Long-lived objects on a cluster, which are called all at once."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any, Callable

from driving.support.cluster.bundle import FileBundle
from driving.support.cluster.connection import Cluster
from driving.support.cluster.workers import TRIES, Losses, RayWorker, RayWorkerPool
from driving.support.errors import InputError
from driving.support.worker import Link

_PLACING = 10.0  # s that a call waits for Ray to place its own worker, before another may take it


class ActorGroup:
    """`cluster.workers` workers, each holding the callable that `factory(*arguments)` makes there. Close it after use.

    A call may be repeated on a new worker, or go to another while its own has no place on the cluster. So its result
    must follow from its argument alone, and what an object keeps is only a cache.
    """

    def __init__(
        self,
        cluster: Cluster,
        factory: Callable[..., Any],
        arguments: Sequence[Any] = (),
        bundle: FileBundle | None = None,
    ) -> None:
        self._pool = RayWorkerPool(cluster, _Answerer, (factory, arguments), bundle)
        self._seats = [self._pool.add_worker() for _ in range(cluster.workers)]

    def __len__(self) -> int:
        return len(self._seats)

    def call(self, arguments: Sequence[Any]) -> list[Any]:
        """The results, in order. Argument i goes to worker i, modulo their number. After an error, only `close`."""
        waiting, losses = list(range(len(arguments))), [Losses() for _ in arguments]
        results: dict[int, Any] = {}
        while len(results) < len(arguments):
            for seat, worker in enumerate(self._seats):
                if worker not in self._pool.workers:
                    self._seats[seat] = self._pool.add_worker()
                elif worker.idle and (number := self._next_for(worker, waiting)) is not None:
                    waiting.remove(number)
                    self._pool.give(worker, (number, arguments[number]), {})
            for worker, kind, content in self._pool.listen():
                if kind == "result":
                    results[worker.task[0]] = content
                elif worker.task is None:
                    raise InputError(f"a worker on the Ray node {worker.node} {content} as it started. See its logs.")
                elif (number := worker.task[0]) not in results:
                    if not losses[number].allow_another_try(worker):
                        raise InputError(f"a worker {content}, in each of {TRIES} tries. Check the nodes' memory.")
                    waiting.insert(0, number)
        return [results[number] for number in range(len(arguments))]

    def _next_for(self, worker: RayWorker, waiting: list[int]) -> int | None:
        owners = [(number, self._seats[number % len(self)]) for number in waiting]
        own = [number for number, owner in owners if owner is worker]
        orphans = [n for n, owner in owners if owner.node is None and time.monotonic() - owner.heard > _PLACING]
        return next(iter(own + orphans), None)

    def close(self) -> None:
        self._pool.close()


class _Answerer:
    def __init__(self, link: Link, factory: Callable[..., Any], arguments: Sequence[Any]) -> None:
        self._link, self._held = link, factory(*arguments)

    def __call__(self, task: tuple[int, Any]) -> None:
        self._link.send("result", self._held(task[1]))
