"""The driver's side of the workers on a cluster: start them, give them tasks, and receive their messages."""

from __future__ import annotations

import pickle
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Callable

from driving.support.cluster.bundle import FileBundle, pack
from driving.support.cluster.connection import Cluster
from driving.support.cluster.supervisor import SupervisorActor, code_version, longest_call
from driving.support.errors import InputError, one_line
from driving.support.pool import WorkerExit

TRIES = 3  # of a task whose worker is taken from it
_WAIT, _LAST_WAIT = 0.2, 3.0  # s


@dataclass(eq=False)
class RayWorker:
    actor: Any
    last_reply: float  # when it last answered, or was created
    node: str | None = None  # its host's name, once Ray has scheduled it
    ready: bool = False  # its handler has been built
    idle: bool = False
    task: Any = None


class RayWorkerPool:
    """In each worker, `factory(link, *arguments)` makes a handler, as in `run_in_workers`."""

    def __init__(
        self, cluster: Cluster, factory: Callable[..., Any], arguments: Sequence[Any], bundle: FileBundle | None
    ) -> None:
        self._ray, self._code, self._longest_call = cluster.ray, code_version(), longest_call(cluster.workers)
        self._supervisor = self._ray.remote(num_cpus=1, num_gpus=cluster.gpus)(SupervisorActor)
        self._has_gpu = cluster.gpus > 0
        self._setup = self._ray.put((self._ray.cloudpickle.dumps((factory, arguments)), bundle or pack()))
        self.workers: list[RayWorker] = []
        self._calls: dict[Any, RayWorker] = {}  # by their results' references; a worker has at most one
        self._closing: dict[Any, RayWorker] = {}
        self._failed_starts, self._most_failed_starts = 0, TRIES * cluster.workers

    def add_worker(self) -> RayWorker:
        worker = RayWorker(self._supervisor.remote(self._has_gpu), time.monotonic())
        self._calls[worker.actor.identify.remote()] = worker
        self.workers.append(worker)
        return worker

    def assign(self, worker: RayWorker, task: Any, files: dict[str, bytes]) -> None:
        worker.idle, worker.task = False, task
        self._calls[worker.actor.assign.remote(pickle.dumps(task), files)] = worker

    def poll(self) -> Iterator[tuple[RayWorker, str, Any]]:
        """Waits a moment, and yields kinds and contents. After "lost", with its WorkerExit, a worker has left."""
        done, others = self._ray.wait(list(self._calls), timeout=_WAIT)
        if done and others:
            done += self._ray.wait(others, num_returns=len(others), timeout=0)[0]
        for call in done:
            worker = self._calls.pop(call)
            for kind, content in self._answer(worker, call):
                if kind == "error":
                    where = f"on the Ray node {worker.node}, {content}"
                    raise InputError(where) if isinstance(content, InputError) else _same_kind(content, where)
                if kind == "lost":
                    self._release(worker, content)
                if kind == "lost" and not worker.ready and content.from_outside:
                    continue
                if kind == "idle":
                    worker.ready, worker.idle, worker.task, self._failed_starts = True, True, None, 0
                else:
                    yield worker, kind, content

    def _answer(self, worker: RayWorker, call: Any) -> list[tuple[str, Any]]:
        try:
            answer = self._ray.get(call)
        except self._ray.exceptions.RayError as error:
            if worker.node is None and (getattr(error, "actor_init_failed", False) or "No module named" in str(error)):
                raise InputError(
                    f"a Ray node cannot import driving {self._code}: {str(error).strip().splitlines()[-1]}. Install "
                    "it on every node, in the environment that runs Ray."
                ) from error
            if isinstance(error, self._ray.exceptions.RayTaskError):
                raise
            cause = WorkerExit(f"was lost with its Ray worker ({one_line(error, 100)})")
            cause.from_outside = cause.abrupt = True
            return [("lost", cause)]
        worker.last_reply = time.monotonic()
        if worker.node is None:
            worker.node, code = answer
            if code != self._code:
                raise InputError(
                    f"the Ray node {worker.node} has driving {code}, and this machine has {self._code}. Install the "
                    "same code on both."
                )
            self._calls[worker.actor.start.remote(self._setup, self._longest_call)] = worker
            return []
        if not answer or answer[-1][0] not in ("idle", "lost", "error"):
            self._calls[worker.actor.collect.remote()] = worker
        return [(kind, pickle.loads(content)) for kind, content in answer]

    def _release(self, worker: RayWorker, cause: WorkerExit) -> None:
        self.workers.remove(worker)
        self._closing[worker.actor.close.remote(False)] = worker
        self._failed_starts += not worker.ready
        if self._failed_starts >= self._most_failed_starts:
            raise InputError(
                f"{self._failed_starts} Ray workers in a row ended as they started; the last {cause}. Check the "
                "nodes' memory and logs."
            )

    def close(self) -> None:
        """Leaves nothing running, and no scratch folder on a node that answers."""
        self._closing.update({one.actor.close.remote(one.idle): one for one in self.workers if one.node is not None})
        try:
            if self._closing:
                self._ray.wait(
                    list(self._closing), num_returns=len(self._closing), timeout=self._longest_call + _LAST_WAIT
                )
        finally:
            for worker in {*self.workers, *self._closing.values()}:
                self._ray.kill(worker.actor)
            self.workers, self._calls, self._closing = [], {}, {}


def _same_kind(error: Exception, message: str) -> Exception:
    return OSError(message) if isinstance(error, OSError) else RuntimeError(message)


class RetryCounter:
    """Counts how often a task's worker has been taken from it."""

    def __init__(self) -> None:
        self.count, self._last = 0, float("-inf")

    def allow_another_try(self, worker: RayWorker) -> bool:
        # A node takes its idle workers with it, and that shows only as each is given the task.
        if worker.last_reply > self._last:
            self.count, self._last = self.count + 1, time.monotonic()
        return self.count < TRIES
