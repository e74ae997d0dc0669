"""Whole episodes, end to end in one ring, from which sequences are drawn."""

from __future__ import annotations

from collections import deque

import numpy as np

from driving.envs.observations import Arrays, joined, rows_of
from driving.support.arrays import Array
from driving.training.common.buffer import SampleBuffer


class SequenceReplay:
    """As in Think2Drive, a share of the sequences end at a failure, since those are few and matter most."""

    def __init__(self, rows: int, megabytes: float) -> None:
        self._ring, self._failures = SampleBuffer(megabytes), deque[int]()
        self._episodes: list[list[Arrays]] = [[] for _ in range(rows)]

    def __len__(self) -> int:
        return len(self._ring)

    def add(self, records: Arrays, rows: Array) -> None:
        """The records of all rows, of which these (n,) are new."""
        for row in rows.tolist():
            self._episodes[row].append(rows_of(records, slice(row, row + 1)))

    def end(self, rows: Array) -> None:
        for row in rows.tolist():
            self._ring.add(episode := joined(self._episodes[row]))
            self._episodes[row].clear()
            if not episode["goes_on"][-1]:
                self._failures.append(self._ring.added)

    def sample(self, count: int, length: int, failing: float, rng: np.random.Generator) -> Arrays:
        """(length, count, ...) records. It must hold at least `length`."""
        ring = self._ring
        earliest = ring.added - len(ring) + length
        while self._failures and self._failures[0] < earliest:
            self._failures.popleft()
        ends = rng.integers(earliest, ring.added + 1, count)
        if self._failures:
            ends = np.where(rng.random(count) < failing, rng.choice(self._failures, count), ends)
        return rows_of(ring.contents(), (ends + np.arange(-length, 0)[:, None]) % ring.capacity)
