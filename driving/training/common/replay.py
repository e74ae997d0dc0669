"""Stable-Baselines3's replay buffer, with room for answers that come late."""

from __future__ import annotations

from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from driving.support.arrays import Array


class LateRewardBuffer(ReplayBuffer):
    """Transitions are numbered as they are added, row by row. An answer for an overwritten one is dropped."""

    def __init__(self, *arguments: Any, awaits_rewards: bool, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.handle_timeout_termination = False  # only a failure counts as done
        self.added, self._awaits_rewards = 0, awaits_rewards
        self.scored = np.zeros(self.rewards.shape, bool)  # the reward is whole
        self.labelled = np.zeros(self.rewards.shape, bool)
        self.labels = np.zeros_like(self.actions)  # the teacher's

    def add(self, *transition: Any, **named: Any) -> None:
        self.scored[self.pos], self.labelled[self.pos] = not self._awaits_rewards, False
        super().add(*transition, **named)
        self.added += self.n_envs

    def fill_rewards(self, ids: Array, rewards: Array) -> None:
        kept, places = self._places(ids)
        self.rewards[places] += rewards[kept]
        self.scored[places] = True

    def fill_labels(self, ids: Array, labels: Array) -> None:
        kept, places = self._places(ids)
        self.labels[places], self.labelled[places] = labels[kept], True

    def draw(self, mask: Array, count: int, rng: np.random.Generator) -> tuple[Array, ...] | None:
        """An index of `count` transitions from those in a mask, if there are any."""
        among = np.flatnonzero(mask)
        return np.divmod(among[rng.integers(len(among), size=count)], self.n_envs) if len(among) else None

    def _places(self, ids: Array) -> tuple[Array, tuple[Array, ...]]:
        kept = (self.added - self.rewards.size <= ids) & (ids < self.added)
        return kept, np.divmod(ids[kept] % self.rewards.size, self.n_envs)
