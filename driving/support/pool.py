"""Worker processes that may hang or die without taking the work with them.

Workers start afresh rather than by fork, which CUDA and OpenMP do not survive, and they never import the caller's
main module, so scripts need no main guard.
"""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Callable, NamedTuple

from driving.support.gpus import HAS_GPU
from driving.support.worker import WATCH, Link

_START = (
    "import sys; sys.path[:] = [p for p in sys.path if p]; import json; sys.path[:] = json.loads(sys.argv[1]); "
    "from driving.support.worker import serve; serve(*sys.argv[2:])"
)
# Workers fill the cores already, and a library's sums can depend on its thread count.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_GPU = "CUDA_VISIBLE_DEVICES"
_KILLED = (-9, -15)  # by SIGKILL and SIGTERM
POLL = 0.1  # s
EXIT_GRACE = 2.0  # s for a worker's exit handlers


class Message(NamedTuple):
    """What a handler sent, or of kind "lost": its worker hung or died, and `content` is a WorkerExit."""

    task: Any  # None while the handler is being built
    kind: str
    content: Any


class WorkerExit(str):
    """How a worker was lost."""

    guarded = False  # it was inside a `Link.limit` block
    status = 0  # its process's return code
    from_outside = False  # it was killed, and not by us
    abrupt = False  # its last messages may have been lost with it


class Worker:
    """One process. What it is sent, and the contents that it puts in `inbox`, are pickles."""

    def __init__(self, variables: Mapping[str, str], folder: Path | None = None, imports: Sequence[str] = ()) -> None:
        """It imports these modules, and then waits for `begin`."""
        self.surroundings = _surroundings(variables)
        self.gpu = variables.get(_GPU)
        self.task: Any = None
        self.idle = False
        self.ending = ""
        self._watch, self._watch_path = tempfile.mkstemp(prefix="driving-")
        os.write(self._watch, bytes(WATCH.size))
        self._call, self._since = 0, 0.0
        self.process: Any = subprocess.Popen(
            [sys.executable, "-c", _START, json.dumps([str(entry) for entry in sys.path]), self._watch_path, *imports],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**_ONE_THREAD, **os.environ, **variables},
            cwd=folder,
            start_new_session=True,
        )

    def begin(self, handler: bytes, inbox: queue.SimpleQueue[tuple[Worker, str, bytes]]) -> Worker:
        threading.Thread(target=self._read, args=(inbox,), daemon=True).start()
        self.send(handler)
        return self

    def send(self, content: bytes) -> None:
        with contextlib.suppress(OSError):  # a dead worker is reported by its reader
            self.process.stdin.write(content)
            self.process.stdin.flush()

    def dismiss(self) -> None:
        self.send(pickle.dumps(None))

    def _read(self, inbox: queue.SimpleQueue[tuple[Worker, str, bytes]]) -> None:
        with self.process.stdout, contextlib.suppress(Exception):
            while True:
                kind, content = pickle.load(self.process.stdout)
                inbox.put((self, kind, content))
        inbox.put((self, "lost", pickle.dumps(None)))

    def check(self) -> None:
        """Kill a worker that is overdue, and the children of one that has died: they would hold its pipe open."""
        call, limit = self._watched()
        if call != self._call:
            self._call, self._since = call, time.monotonic()
        elif limit and time.monotonic() - self._since > limit and not self.ending:
            self.ending = f"did not answer within {limit:g} s"
        if self.ending or self.process.poll() is not None:
            self._kill()

    def _watched(self) -> tuple[int, float]:
        os.lseek(self._watch, 0, os.SEEK_SET)
        return WATCH.unpack(os.read(self._watch, WATCH.size))

    def _kill(self) -> None:
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                self.process.kill()
            else:
                os.killpg(self.process.pid, signal.SIGKILL)

    def close(self, patience: float) -> WorkerExit:
        """End the process, and say how it went."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        self._kill()
        code = self.process.wait()
        by_status = f"was killed by signal {-code}" if code < 0 else f"ended its process with status {code}"
        ending = WorkerExit(self.ending or by_status)
        ending.guarded, ending.status = self._watched()[1] > 0, code
        ending.from_outside = code in _KILLED and not self.ending
        os.close(self._watch)
        for cleanup in (self.process.stdin.close, lambda: os.unlink(self._watch_path)):
            with contextlib.suppress(OSError):
                cleanup()
        return ending


_spares: list[Worker] = []


def _surroundings(variables: Mapping[str, str]) -> tuple[Any, ...]:
    return {**os.environ, **variables}, list(sys.path), os.getcwd()


@contextlib.contextmanager
def workers_ahead(count: int, module: str) -> Iterator[None]:
    """Workers for `run_in_workers` import a module meanwhile, so that this process need not wait for that later."""
    _spares.extend(Worker({}, imports=[module]) for _ in range(count))
    try:
        yield
    finally:
        while _spares:
            spare = _spares.pop()
            spare.close(0.0)
            spare.process.stdout.close()


def _new_worker(variables: Mapping[str, str]) -> Worker:
    return _spares.pop() if _spares and _spares[-1].surroundings == _surroundings(variables) else Worker(variables)


def run_in_workers(
    factory: Callable[..., Any],
    arguments: Sequence[Any],
    tasks: deque[Any],
    count: int,
    fresh: bool = False,
    gpus: Sequence[str] = (),
) -> Iterator[Message]:
    """In each worker, `factory(link, *arguments)` makes a handler, which is called with one task at a time.

    The caller may change `tasks` between messages, and should close this generator when it stops early.
    With `fresh`, each task gets a new process. With `gpus`, a worker sees only the one that the fewest others have.
    """
    inbox: queue.SimpleQueue[tuple[Worker, str, bytes]] = queue.SimpleQueue()
    workers: list[Worker] = []
    patience, checked = 0.0, 0.0
    try:
        while tasks or any(worker.task is not None for worker in workers):
            for worker in workers:
                if worker.idle and tasks:
                    worker.idle, worker.task = False, tasks.popleft()
                    worker.send(pickle.dumps(worker.task))
            while len(workers) < count and len(tasks) > sum(worker.task is None for worker in workers):
                gpu = min(gpus, key=[worker.gpu for worker in workers].count, default=None)
                variables = {} if gpu is None else {_GPU: gpu, **HAS_GPU}
                workers.append(_new_worker(variables).begin(pickle.dumps((factory, arguments)), inbox))
            if time.monotonic() - checked > POLL:
                checked = time.monotonic()
                for worker in workers:
                    worker.check()
            try:
                worker, kind, pickled = inbox.get(timeout=POLL)
            except queue.Empty:
                continue
            if worker not in workers:  # the last word of one that was retired
                continue
            content = pickle.loads(pickled)
            if kind == "error":
                raise content
            if kind == "idle" and fresh and worker.task is not None:
                workers.remove(worker)
                worker.dismiss()
                worker.close(EXIT_GRACE)
            elif kind == "idle":
                worker.idle, worker.task = True, None
            elif kind == "lost":
                workers.remove(worker)
                ending = worker.close(EXIT_GRACE)
                if not worker.idle:
                    yield Message(worker.task, kind, ending)
            else:
                yield Message(worker.task, kind, content)
        for worker in workers:
            worker.dismiss()
        patience = EXIT_GRACE
    finally:
        for worker in workers:
            worker.close(patience if worker.idle else 0.0)


def run_here(factory: Callable[..., Any], arguments: Sequence[Any], tasks: deque[Any]) -> Iterator[Message]:
    """As `run_in_workers`, in this process, and so without time limits."""
    sent: deque[tuple[str, Any]] = deque()
    handler, task = factory(Link(sent.append), *arguments), None
    while True:
        while sent:
            yield Message(task, *sent.popleft())
        if not tasks:
            return
        task = tasks.popleft()
        handler(task)
