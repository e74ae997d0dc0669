"""Semantic terms for learners that need a reward at every step of a rollout, although only a sample was scored."""

from __future__ import annotations

import warnings

import numpy as np

from driving.rewards.semantic.client import AsyncRewardClient
from driving.simulators.vector.simulator import VectorSimulator
from driving.simulators.vector.telemetry import Telemetry
from driving.support.arrays import Array

_THIN = 0.05  # coverage


def estimates(values: Array, scored: Array, offered: Array, guess: Array) -> Array:
    """(T, B, K) whose expectation over the sample is the true value, from `values` where `scored` (T, B).

    Each is its row's last score, or at first `guess` (K,). A new score adds its difference from that, divided by its
    chance of having been drawn: Horvitz and Thompson's estimator. `offered` (T,) counts the rows that could be.
    """
    found, last, waiting = np.empty(values.shape), np.broadcast_to(guess, values.shape[1:]).copy(), 0
    for out, its_values, its_scored, count in zip(found, values, scored, offered):
        out[:], waiting = last, waiting + count
        if drawn := int(its_scored.sum()):  # these also stand for the steps just before that had no score
            out[its_scored] += waiting / drawn * (its_values - last)[its_scored]
            last[its_scored], waiting = its_values[its_scored], 0
    return found


class RewardEstimator:
    """A RewardModel around a client. Call `settle` after each rollout; answers that come later are not used."""

    def __init__(self, client: AsyncRewardClient) -> None:
        self.client, self._guess, self._warned = client, np.zeros(len(client.terms)), False
        self._offered: list[int] = []
        self._answers: list[tuple[Array, Array]] = []

    def before(self, simulator: VectorSimulator, rows: Array | None, frames: Array | None) -> None:
        self._answers.append(self.client.collect())
        self.client.before(simulator, rows, frames)
        if not self._offered:
            self._first, self._rows = self.client.first_id, len(simulator)
        self._offered.append(len(simulator) if rows is None else len(rows))

    def after(self, step: Telemetry, memory: Array, controls: Array | None, frames: Array | None) -> None:
        self.client.after(step, memory, controls, frames)

    def settle(self) -> tuple[Array, dict[str, float]]:
        """The terms (T, B, K) before their weights, and metrics to log."""
        ids, answers = map(np.concatenate, zip(*self._answers, self.client.collect()))
        offered, self._offered, self._answers = np.array(self._offered), [], []
        ours = ids >= self._first
        places = np.divmod(ids[ours] - self._first, self._rows)
        values = np.zeros((len(offered), self._rows, len(self._guess)))
        scored = np.zeros(values.shape[:2], bool)
        values[places], scored[places] = answers[ours], True
        found, coverage = estimates(values, scored, offered, self._guess), float(scored.sum() / offered.sum())
        self._guess = answers.mean(0) if len(answers) else self._guess
        if coverage < _THIN and not self._warned:
            self._warned = True
            warnings.warn(
                f"the scorer kept up with {coverage:.2%} of the steps, so its reward is mostly noise. Use a distilled "
                "scorer, --semantic synchronous=true, or sac.",
                stacklevel=2,
            )
        return found, {**self.client.metrics(), "semantic/coverage": coverage}
