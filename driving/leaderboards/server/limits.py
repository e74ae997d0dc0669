"""How much a server takes from its clients."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from driving.leaderboards.http_errors import Busy
from driving.support.errors import InputError

SMALL_BODY = 256 << 10  # bytes of any request but a step
_MOST_CLIENTS = 10_000  # before those whose bucket is full again are forgotten


@dataclass(frozen=True)
class Limits:
    """docs/leaderboard.md explains each."""

    body_bytes: int = 32 << 20
    request_seconds: int = 30
    reads_a_minute: int = 1200
    steps_a_minute: int = 240_000
    writes_a_minute: int = 6000
    open_per_submitter: int = 32
    open_in_all: int = 256
    batch_size: int = 128
    live_scenes: int = 2048
    pixels: int = 20_000_000
    requested_boards: int = 50
    requested_scenes: int = 1000

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Limits:
        names = [field.name for field in fields(cls)]
        for name, value in given.items():
            if name not in names:
                raise InputError(f"--set {name} is no limit. Use {', '.join(names)}.")
            least = 0 if name == "requested_boards" else 1
            if not isinstance(value, (int, float)) or not least <= value < math.inf:
                raise InputError(f"--set {name} must be a number of {least} or more, not {value!r}")
        return cls(**{name: int(value) for name, value in given.items()})


class RateLimiter:
    """A token bucket for each client, which holds a minute's allowance and refills evenly."""

    def __init__(self, a_minute: int, what: str) -> None:
        self._allowance, self._what, self._lock = a_minute, what, threading.Lock()
        self._full_at: dict[Hashable, float] = {}

    def spend(self, client: Hashable) -> None:
        with self._lock:
            now = time.monotonic()
            if len(self._full_at) > _MOST_CLIENTS:
                self._full_at = {key: moment for key, moment in self._full_at.items() if moment > now}
            debt = max(self._full_at.get(client, now) - now, 0.0) + 60 / self._allowance
            if debt > 60 + 1e-9:
                raise Busy(f"more than {self._allowance} {self._what} a minute. Slow down.")
            self._full_at[client] = now + debt
