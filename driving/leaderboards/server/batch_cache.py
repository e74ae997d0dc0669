"""The batches that are in memory. One that is dropped costs only the time to rebuild it."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from driving.leaderboards.http_errors import Busy
from driving.leaderboards.server.batch_run import BatchRun

_EVICTED_AFTER, _EXPIRES_AFTER = 60.0, 900.0  # s idle: when the cache is full, and in any case


@dataclass
class CachedBatch:
    weight: int
    run: BatchRun | None = None
    users: int = 0
    last_used: float = 0.0
    lock: threading.Lock = field(default_factory=threading.Lock)

    def clear(self) -> None:
        if self.run is not None:
            self.run.close()
        self.run = None


class BatchCache:
    def __init__(self, capacity: int) -> None:
        self._capacity, self._lock = capacity, threading.Lock()
        self._batches: dict[tuple[str, int], CachedBatch] = {}  # by the attempt's digest, and the batch

    @contextlib.contextmanager
    def locked(self, attempt: str, batch: int, weight: int) -> Iterator[CachedBatch]:
        """Requests for one batch run one at a time. A batch that is left without a BatchRun is dropped."""
        with self._lock:
            if (attempt, batch) not in self._batches:
                self._evict(weight)
                self._batches[attempt, batch] = CachedBatch(weight)
            cached = self._batches[attempt, batch]
            cached.users += 1
        try:
            with cached.lock:
                yield cached
        finally:
            with self._lock:
                cached.users, cached.last_used = cached.users - 1, time.monotonic()
                if cached.run is None and not cached.users:
                    del self._batches[attempt, batch]

    def release(self, attempt: str) -> None:
        with self._lock:
            for key in [key for key, cached in self._batches.items() if key[0] == attempt and not cached.users]:
                self._batches.pop(key).clear()

    def _evict(self, weight: int) -> None:
        used = sum(cached.weight for cached in self._batches.values())
        for key, cached in sorted(self._batches.items(), key=lambda item: item[1].last_used):
            idle_limit = _EVICTED_AFTER if used + weight > self._capacity else _EXPIRES_AFTER
            if not cached.users and time.monotonic() - cached.last_used > idle_limit:
                self._batches.pop(key).clear()
                used -= cached.weight
        if used and used + weight > self._capacity:
            raise Busy(f"the server is running its limit of {self._capacity} scenes. Try again shortly.")
