"""NAVSIM 2.2's aggregation of pseudo-simulation's two stages.

A group has two sides: now, and 0.5 s earlier. A side has a real frame, and then one frame for each start state.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from driving.metrics.pdm.scoring import SUB_SCORES
from driving.support.arrays import Array

COLUMNS = (*SUB_SCORES["epdms"], "epdms")
_MULTIPLIERS = 4  # the first columns
_POINTS = np.array([5.0, 5.0, 2.0, 2.0, 2.0])  # of the next five
_VARIANCE = 0.1  # m²
_LEAST_SUM = 1e-8


class Group(NamedTuple):
    """The last axis of every score is COLUMNS, and each column is aggregated on its own."""

    frames: Array  # (2, 1 + n, 10)
    weights: Array  # (2, n) of the start states

    @property
    def stage_one(self) -> Array:
        """(2, 10) by side."""
        return self.frames[:, 0]

    @property
    def stage_two(self) -> Array:
        """(2, 10) by side."""
        weights = np.broadcast_to(self.weights[..., None], self.frames[:, 1:].shape).copy()
        return np.average(self.frames[:, 1:], 1, weights)  # divided by their sum again, so that ones give exactly 1

    @property
    def combined(self) -> Array:
        """(10,)."""
        return (self.stage_one * self.stage_two).mean(0)


def start_weights(ends: Array, starts: Array) -> Array:
    """(..., n) from where plans end (..., 2) and where the start states are (..., n, 2).

    They are equal when no start state is within about 1.92 m.
    """
    raw = np.exp(-np.square(starts - ends[..., None, :]).sum(-1) / (2 * _VARIANCE))
    raw = np.where(raw.sum(-1, keepdims=True) > _LEAST_SUM, raw, 1.0)
    return raw / raw.sum(-1, keepdims=True)


def aggregate(parts: Array, extended_comfort: Array, ends: Array, starts: Array) -> Group:
    """From the first eight COLUMNS (2, 1 + n, 8), and the EC (1 + n,) that a frame shares with its other side.

    `ends` (2, 2) are the last points of the real frames' plans as submitted, and `starts` (2, n, 2) the rear axles.
    """
    parts = np.dstack([parts, np.broadcast_to(extended_comfort, parts.shape[:2])])
    totals = parts[..., :_MULTIPLIERS].prod(-1) * ((parts[..., _MULTIPLIERS:] * _POINTS).sum(-1) / _POINTS.sum())
    return Group(np.dstack([parts, totals]), start_weights(ends, starts))
