"""The Ray actor. It runs no task itself, but keeps a worker process, as the driver does without a cluster.

So a planner that hangs or crashes takes only that process, and a supervisor that is lost is the cluster's fault.
Tasks and messages pass through as bytes, which spares it their imports.
"""

from __future__ import annotations

import pickle
import queue
import shutil
import socket
import tempfile
import time
from pathlib import Path

import driving
from driving.support.cluster.bundle import FOR_RUN, FOR_TASK, SCRATCH_VARIABLE, FileBundle, write_files
from driving.support.dependencies import our_code
from driving.support.errors import InputError
from driving.support.gpus import HAS_GPU
from driving.support.pool import EXIT_GRACE, POLL, Worker

_ENOUGH_BYTES = 8 << 20

Messages = list[tuple[str, bytes]]  # kinds, and their pickled contents


def longest_call(workers: int) -> float:
    """Seconds between a busy worker's reports. Each costs the driver a few milliseconds."""
    return min(max(workers / 25, 1.0), 4.0)


def code_version() -> str:
    return f"{driving.__version__} ({our_code()[:8]})"


class SupervisorActor:
    def __init__(self, has_gpu: bool = False) -> None:
        self._variables = HAS_GPU if has_gpu else {}  # Ray sets CUDA_VISIBLE_DEVICES
        self._inbox: queue.SimpleQueue[tuple[Worker, str, bytes]] = queue.SimpleQueue()
        self._worker: Worker | None = None
        self._scratch: Path | None = None
        self._longest_call = 0.0

    def identify(self) -> tuple[str, str]:
        """Every version must answer this call alike, so that a mismatch can be named."""
        return socket.gethostname(), code_version()

    def start(self, setup: tuple[bytes, FileBundle], seconds_a_call: float) -> Messages:
        (handler, bundle), self._longest_call = setup, seconds_a_call
        try:
            self._scratch = Path(tempfile.mkdtemp(prefix="driving-"))
            folder = bundle.unpack(self._scratch / FOR_RUN)
            variables = {SCRATCH_VARIABLE: str(self._scratch), **self._variables}
            self._worker = Worker(variables, folder).begin(handler, self._inbox)
        except (InputError, OSError) as error:
            return [("error", pickle.dumps(error))]
        return self.collect()

    def assign(self, task: bytes, files: dict[str, bytes]) -> Messages:
        assert self._worker is not None and self._scratch is not None
        shutil.rmtree(self._scratch / FOR_TASK, ignore_errors=True)
        try:
            write_files(self._scratch / FOR_TASK, files)
        except OSError as error:
            return [("error", pickle.dumps(error))]
        self._worker.send(task)
        return self.collect()

    def collect(self) -> Messages:
        """What the worker sends until it is done. A call costs the driver more than a message does."""
        assert self._worker is not None
        worker = self._worker
        messages: Messages = []
        size, deadline = 0, time.monotonic() + self._longest_call
        while size < _ENOUGH_BYTES and time.monotonic() < deadline:
            worker.check()
            try:
                _, kind, content = self._inbox.get(timeout=POLL)
            except queue.Empty:
                continue
            if kind == "lost":
                content, self._worker = pickle.dumps(worker.close(EXIT_GRACE)), None
            messages.append((kind, content))
            size += len(content)
            if kind in ("idle", "lost", "error"):
                break
        return messages

    def close(self, graceful: bool) -> None:
        import ray

        if self._worker is not None:
            self._worker.dismiss()
            self._worker.close(EXIT_GRACE if graceful else 0.0)
        if self._scratch is not None:
            shutil.rmtree(self._scratch, ignore_errors=True)
        ray.actor.exit_actor()
