"""The batches that are in memory. One that is dropped costs only the time to rebuild it."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from driving.leaderboards.http_errors import Busy
from driving.leaderboards.server.batch_run import BatchRun

_YIELDS_AFTER, _DROPPED_AFTER = 60.0, 900.0  # s of silence: to one that needs its room, and in any case


@dataclass
class CachedBatch:
    weight: int
    drive: BatchRun | None = None
    users: int = 0
    left_at: float = 0.0
    turn: threading.Lock = field(default_factory=threading.Lock)

    def clear(self) -> None:
        if self.drive is not None:
            self.drive.close()
        self.drive = None


class BatchCache:
    def __init__(self, capacity: int) -> None:
        self._capacity, self._lock = capacity, threading.Lock()
        self._seats: dict[tuple[str, int], CachedBatch] = {}  # by the attempt's digest, and the batch

    @contextlib.contextmanager
    def taken(self, attempt: str, batch: int, weight: int) -> Iterator[CachedBatch]:
        """Requests for one batch take turns. A seat that is left without a drive is given up."""
        with self._lock:
            if (attempt, batch) not in self._seats:
                self._make_room(weight)
                self._seats[attempt, batch] = CachedBatch(weight)
            seat = self._seats[attempt, batch]
            seat.users += 1
        try:
            with seat.turn:
                yield seat
        finally:
            with self._lock:
                seat.users, seat.left_at = seat.users - 1, time.monotonic()
                if seat.drive is None and not seat.users:
                    del self._seats[attempt, batch]

    def release(self, attempt: str) -> None:
        with self._lock:
            for key in [key for key, seat in self._seats.items() if key[0] == attempt and not seat.users]:
                self._seats.pop(key).clear()

    def _make_room(self, weight: int) -> None:
        taken = sum(seat.weight for seat in self._seats.values())
        for key, seat in sorted(self._seats.items(), key=lambda item: item[1].left_at):
            patience = _YIELDS_AFTER if taken + weight > self._capacity else _DROPPED_AFTER
            if not seat.users and time.monotonic() - seat.left_at > patience:
                self._seats.pop(key).clear()
                taken -= seat.weight
        if taken and taken + weight > self._capacity:
            raise Busy(f"the server is running its limit of {self._capacity} scenes. Try again shortly.")
