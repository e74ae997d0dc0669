"""How much of a run's steps and time is spent."""

from __future__ import annotations

import math


class Budget:
    """An algorithm adds to `steps`. `seconds` leaves out evaluations and checkpoints."""

    def __init__(self, steps: int, minutes: float | None) -> None:
        self._most_steps, self._most_seconds = steps, math.inf if minutes is None else 60 * minutes
        self.steps, self.seconds = 0, 0.0

    @property
    def done(self) -> float:
        """The share that is spent, from 0 to 1."""
        return min(max(self.steps / self._most_steps, self.seconds / self._most_seconds), 1.0)

    @property
    def steps_left(self) -> int:
        return self._most_steps - self.steps
