"""A slow model in a worker process, which its caller never waits for.

Questions and answers lie in a ring of records in a file that both map. Each counter has one writer.
"""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import queue
import tempfile
import time
import weakref
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Callable, NamedTuple, Protocol

import numpy as np

from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.support.pool import POLL, Worker
from driving.support.worker import Link

Fields = Mapping[str, tuple[Any, tuple[int, ...]]]  # by name, the dtype and shape of a part of a question

_ASKED, _TAKEN, _ANSWERED, _NANOSECONDS_EACH = range(4)
_HEADER = 64  # bytes
_MOST_RECORDS, _MOST_BYTES = 8192, 96 << 20
_NAP = 0.001  # s
_LONGEST_BATCH = 900.0  # s
_MOST_LOSSES = 4  # in a row


class Model(Protocol):
    about: Any  # what its caller should know once it has loaded

    def __call__(self, questions: Mapping[str, Array], fault: Callable[[str], None]) -> Array:
        """(n, width) answers. One that cannot be given is NaN, and `fault` is told why."""


class Pace(NamedTuple):
    synchronous: bool = False  # the model runs in the caller's process, and answers everything at once
    batch_size: int = 256
    wait: float = 0.01  # s after which a partial batch goes
    lag: float = 0.5  # s of the model's work that may be queued


class Service:
    """Call `admit`, `submit` the admitted, and `collect` now and then. `make(*arguments)` gives the Model."""

    def __init__(
        self,
        make: Callable[..., Model],
        arguments: Sequence[Any],
        fields: Fields,
        width: int,
        pace: Pace,
        rng: np.random.Generator,
    ) -> None:
        self.faults: Counter[str] = Counter()  # by cause
        self.restarts = 0
        self._pace, self._rng, self._width = pace, rng, width
        self._offered = self._answers = self._collected = self._losses = 0
        self._lags = 0.0
        self._ready: list[tuple[Array, Array]] = []
        self._closing = contextlib.ExitStack()
        self.close = weakref.finalize(self, self._closing.close)
        if pace.synchronous:
            self._model = make(*arguments)
            self.about = self._model.about
            return
        parts = [("id", np.int64), ("time", float), ("answer", float, (width,))]
        record = np.dtype([*parts, *((name, *kind) for name, kind in fields.items())], align=True)
        handle, path = tempfile.mkstemp(prefix="driving-")
        self._closing.callback(_remove, path)
        with os.fdopen(handle, "wb") as file:
            file.write(bytes(_HEADER + record.itemsize * min(max(_MOST_BYTES // record.itemsize, 4), _MOST_RECORDS)))
        self._counters, self._ring = _mapped(path, record)
        self._handler = pickle.dumps((_Server, (make, arguments, path, record, list(fields), pace)))
        self._inbox: queue.SimpleQueue[tuple[Worker, str, bytes]] = queue.SimpleQueue()
        self._workers: list[Worker] = []
        self._closing.callback(_stop, self._workers)
        self._start()
        try:
            while not hasattr(self, "about"):
                self._hear(POLL)
        except BaseException:
            self.close()
            raise

    def admit(self, count: int) -> Array:
        """Which of `count` questions to ask: all if the model keeps up, and else a uniform random sample."""
        self._offered += count
        if self._pace.synchronous:
            return np.arange(count)
        asked, _, answered, each = self._counters.tolist()
        limit = max(1e9 * self._pace.lag / each, 2.0) if each else 2.0
        room = min(limit - (asked - answered), len(self._ring) - (asked - self._collected))
        taken = max(math.ceil(room / 2), 0)  # so that the next call finds room too
        return np.arange(count) if taken >= count else np.sort(self._rng.permutation(count)[:taken])

    def submit(self, ids: Array, questions: Mapping[str, Array]) -> None:
        """No more than were last admitted."""
        if not len(ids):
            return
        if self._pace.synchronous:
            return self._ready.append((ids, self._model(questions, lambda cause: self.faults.update([cause]))))
        slots = (self._counters[_ASKED] + np.arange(len(ids))) % len(self._ring)
        for name, values in {"id": ids, "time": time.monotonic(), **questions}.items():
            self._ring[name][slots] = values
        self._counters[_ASKED] += len(ids)

    def collect(self) -> tuple[Array, Array]:
        """The ids (m,) and answers (m, width) that are new. Those that failed are left out."""
        if self._pace.synchronous:
            parts, self._ready = [(np.zeros(0, np.int64), np.zeros((0, self._width))), *self._ready], []
            ids, answers = map(np.concatenate, zip(*parts))
            lags = np.zeros(len(ids))
        else:
            self._hear(0.0)
            answered = int(self._counters[_ANSWERED])
            slots, self._collected = np.arange(self._collected, answered) % len(self._ring), answered
            ids, answers = self._ring["id"][slots], self._ring["answer"][slots]
            lags = time.monotonic() - self._ring["time"][slots]
        good = np.isfinite(answers).all(1)
        self._answers, self._lags = self._answers + int(good.sum()), self._lags + float(lags[good].sum())
        self._losses = 0 if good.any() else self._losses
        return ids[good], answers[good]

    def figures(self) -> dict[str, float]:
        """The share that was answered since the last call, and the seconds that it took; and all faults so far."""
        figures = {"coverage": self._answers / max(self._offered, 1), "faults": float(sum(self.faults.values()))}
        if self._answers:
            figures["lag"] = self._lags / self._answers
        self._offered, self._answers, self._lags = 0, 0, 0.0
        return figures

    def _start(self) -> None:
        self._workers[:] = [Worker({}).begin(self._handler, self._inbox)]
        self._workers[0].send(pickle.dumps("serve"))

    def _hear(self, patience: float) -> None:
        self._workers[0].check()
        while True:
            try:
                worker, kind, pickled = self._inbox.get(patience > 0, patience or None)
            except queue.Empty:
                return
            content, patience = pickle.loads(pickled), 0.0
            if kind == "error":
                raise content
            if kind == "about":
                self.about = content
            elif kind == "fault":
                self.faults[content] += 1
            elif kind == "lost":
                self._restart(worker.close(0.0))

    def _restart(self, verdict: str) -> None:
        """The batch that it held is given up, since that may be what killed it."""
        self._workers.clear()
        self._losses, self.restarts = self._losses + 1, self.restarts + 1
        if self._losses >= _MOST_LOSSES:
            raise InputError(f"the model's process {verdict}, {self._losses} times in a row. Does it fit in memory?")
        slots = np.arange(self._counters[_ANSWERED], self._counters[_TAKEN]) % len(self._ring)
        self._ring["answer"][slots] = np.nan
        self.faults[f"the model's process {verdict}"] += max(len(slots), 1)
        self._counters[_ANSWERED] = self._counters[_TAKEN]
        self._start()


def _mapped(path: str, record: np.dtype) -> tuple[Array, Array]:
    whole = np.asarray(np.memmap(path, np.uint8, "r+"))
    return whole[:32].view(np.int64), whole[_HEADER:].view(record)


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def _stop(workers: list[Worker]) -> None:
    while workers:
        workers.pop().close(0.0)


class _Server:
    def __init__(
        self,
        link: Link,
        make: Callable[..., Model],
        arguments: Sequence[Any],
        path: str,
        record: np.dtype,
        names: list[str],
        pace: Pace,
    ) -> None:
        self._link, self._model, self._names, self._pace = link, make(*arguments), names, pace
        self._counters, self._ring = _mapped(path, record)
        link.send("about", self._model.about)

    def __call__(self, _: Any) -> None:
        counters, ring, pace = self._counters, self._ring, self._pace
        while True:
            first, waiting = counters[_ANSWERED] % len(ring), counters[_ASKED] - counters[_ANSWERED]
            if not waiting or (waiting < pace.batch_size and time.monotonic() - ring["time"][first] < pace.wait):
                time.sleep(_NAP)
                continue
            batch, began = ring[first : first + min(waiting, pace.batch_size)], time.monotonic()
            counters[_TAKEN] = counters[_ANSWERED] + len(batch)
            with self._link.limit(_LONGEST_BATCH):
                questions = {name: batch[name] for name in self._names}
                batch["answer"] = self._model(questions, lambda cause: self._link.send("fault", cause))
            each = 1e9 * (time.monotonic() - began) / len(batch)
            counters[_NANOSECONDS_EACH] = max(0.7 * (counters[_NANOSECONDS_EACH] or each) + 0.3 * each, 1)
            counters[_ANSWERED] = counters[_TAKEN]
