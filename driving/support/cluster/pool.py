"""`run_in_workers`, on a cluster."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, Callable

from driving.support.cluster.bundle import FileBundle
from driving.support.cluster.connection import Cluster
from driving.support.cluster.workers import TRIES, RayWorkerPool, RetryCounter
from driving.support.pool import Message, WorkerExit

_STATUS_AFTER = 10.0  # s without a worker, before we say so


def run_on_cluster(
    cluster: Cluster,
    factory: Callable[..., Any],
    arguments: Sequence[Any],
    tasks: deque[Any],
    bundle: FileBundle | None = None,
    files_of: Callable[[Any], dict[str, bytes]] = lambda task: {},
) -> Iterator[Message]:
    """`files_of` gives the files that go with a task, by their paths here.

    A task whose worker was ended from outside is run again from its start, after a message of kind "again": the caller
    forgets what it has sent. The third time it is "lost".
    """
    retries: dict[int, tuple[Any, RetryCounter]] = {}  # holding a task keeps its id its own
    last_had_worker = time.monotonic()
    with contextlib.closing(RayWorkerPool(cluster, factory, arguments, bundle)) as pool:
        while tasks or any(worker.task is not None for worker in pool.workers):
            for worker in pool.workers:
                if worker.idle and tasks:
                    task = tasks.popleft()
                    pool.assign(worker, task, files_of(task))
            while len(pool.workers) < cluster.workers and len(tasks) > sum(m.task is None for m in pool.workers):
                pool.add_worker()
            if any(worker.node is not None for worker in pool.workers):
                last_had_worker = time.monotonic()
            elif time.monotonic() - last_had_worker > _STATUS_AFTER:
                yield Message(None, "status", "waiting for room on the Ray cluster")
            for worker, kind, content in pool.poll():
                if kind == "lost" and content.from_outside:
                    if retries.setdefault(id(worker.task), (worker.task, RetryCounter()))[1].allow_another_try(worker):
                        kind = "again"
                        tasks.appendleft(worker.task)
                    else:
                        last, content = (
                            content,
                            WorkerExit(f"{content} in each of {TRIES} tries, as when memory runs out"),
                        )
                        vars(content).update(vars(last))
                yield Message(worker.task, kind, content)
