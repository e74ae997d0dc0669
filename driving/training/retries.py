"""Where PPO's episodes start: some rows drive again from the seconds before a failure."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np

from driving.simulators.vector.simulator import VectorSimulator
from driving.support.arrays import Array
from driving.training.episodes import Episodes

_EVERY = 10  # steps between the states that are kept
_BACK = (2, 3, 4, 6)  # of those before a failure, from which it is tried again
_KEPT = 1024  # states
_ENOUGH = 64  # states, so that every row that may retry does
_LONGEST = 100  # steps of a retry
_GRAVE = -10.0  # a step's reward, at which it counts as a failure though the episode goes on


class _State(NamedTuple):
    simulator: VectorSimulator
    memory: Array  # the reward's


class Retries:
    """A good policy fails too seldom to learn from. These starts are still driven on-policy, with new noise."""

    def __init__(self, episodes: Episodes, share: float, rng: np.random.Generator) -> None:
        self._episodes, self._rng, rows = episodes, rng, len(episodes.simulator)
        self._may_retry = np.arange(rows) < int(share * rows)
        self._retrying, self._ages, self._clock = np.zeros(rows, bool), np.zeros(rows, int), 0
        self._past: deque[tuple[int, _State]] = deque(maxlen=max(_BACK))
        self._starts: deque[_State] = deque(maxlen=_KEPT)

    def note(self, failed: Array, rewards: Array) -> Array:
        """Call it after each `earn`. Gives the rows (B,) whose episodes have ended."""
        self._clock, self._ages = self._clock + 1, self._ages + 1
        for row in np.flatnonzero((failed | (rewards < _GRAVE)) & ~self._retrying):
            for clock, state in (self._past[-back] for back in _BACK if back <= len(self._past)):
                if self._clock - clock <= self._ages[row]:
                    self._starts.append(_State(state.simulator.fork([row]), state.memory[row].copy()))
        self._episodes.ended |= self._retrying & (self._ages >= _LONGEST)
        return self._episodes.ended

    def restart(self) -> None:
        episodes, ended = self._episodes, self._episodes.ended
        again = ended & self._may_retry & (self._rng.random(len(ended)) * _ENOUGH < len(self._starts))
        episodes.restart(counted=~self._retrying, renewed=~again)
        if len(rows := np.flatnonzero(again)):
            starts = [self._starts[index] for index in self._rng.integers(len(self._starts), size=len(rows))]
            episodes.simulator.adopt(rows.tolist(), [start.simulator for start in starts])
            episodes.memory[rows] = [start.memory for start in starts]
        self._retrying[ended], self._ages[ended] = again[ended], 0
        if self._may_retry.any() and self._clock % _EVERY == 0:
            self._past.append((self._clock, _State(episodes.simulator.fork(), episodes.memory.copy())))
