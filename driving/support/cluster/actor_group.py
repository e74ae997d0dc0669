"""Long-lived objects on a cluster, which are called all at once."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any, Callable

from driving.support.cluster.bundle import FileBundle
from driving.support.cluster.connection import Cluster
from driving.support.cluster.workers import TRIES, RayWorker, RayWorkerPool, RetryCounter
from driving.support.errors import InputError
from driving.support.worker import Link

_SCHEDULING_WAIT = 10.0  # s that a call waits for Ray to place its own worker, before another may take it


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
        self._pool = RayWorkerPool(cluster, _CallHandler, (factory, arguments), bundle)
        self._workers = [self._pool.add_worker() for _ in range(cluster.workers)]

    def __len__(self) -> int:
        return len(self._workers)

    def call(self, arguments: Sequence[Any]) -> list[Any]:
        """The results, in order. Argument i goes to worker i, modulo their number. After an error, only `close`."""
        waiting, retries = list(range(len(arguments))), [RetryCounter() for _ in arguments]
        results: dict[int, Any] = {}
        while len(results) < len(arguments):
            for index, worker in enumerate(self._workers):
                if worker not in self._pool.workers:
                    self._workers[index] = self._pool.add_worker()
                elif worker.idle and (number := self._next_for(worker, waiting)) is not None:
                    waiting.remove(number)
                    self._pool.assign(worker, (number, arguments[number]), {})
            for worker, kind, content in self._pool.poll():
                if kind == "result":
                    results[worker.task[0]] = content
                elif worker.task is None:
                    raise InputError(f"a worker on the Ray node {worker.node} {content} as it started. See its logs.")
                elif (number := worker.task[0]) not in results:
                    if not retries[number].allow_another_try(worker):
                        raise InputError(f"a worker {content}, in each of {TRIES} tries. Check the nodes' memory.")
                    waiting.insert(0, number)
        return [results[number] for number in range(len(arguments))]

    def _next_for(self, worker: RayWorker, waiting: list[int]) -> int | None:
        owners = [(number, self._workers[number % len(self)]) for number in waiting]
        own = [number for number, owner in owners if owner is worker]
        unscheduled = [
            n for n, owner in owners if owner.node is None and time.monotonic() - owner.last_reply > _SCHEDULING_WAIT
        ]
        return next(iter(own + unscheduled), None)

    def close(self) -> None:
        self._pool.close()


class _CallHandler:
    def __init__(self, link: Link, factory: Callable[..., Any], arguments: Sequence[Any]) -> None:
        self._link, self._callable = link, factory(*arguments)

    def __call__(self, task: tuple[int, Any]) -> None:
        self._link.send("result", self._callable(task[1]))
