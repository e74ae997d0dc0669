"""Bench2Drive's comfort, which it also calls smoothness."""

from __future__ import annotations

import numpy as np

from driving.geometry.savgol import smooth
from driving.geometry.vehicle import AX, VX, YAW_RATE
from driving.metrics import comfort_bounds as bounds
from driving.support.arrays import Array

_BLOCK, _WINDOW, _DEGREE = 20, 7, 2


def smoothness(ego: Array) -> float:
    """The share of blocks of 20 states (n, 11) that stay within every bound. A short last block is dropped."""
    size = min(len(ego), _BLOCK)
    blocks = ego[: len(ego) // size * size].reshape(-1, size, ego.shape[1]).transpose(1, 0, 2)
    # The bicycle model leaves its lateral acceleration at 0, so it is taken from the turn.
    ahead, sideways, turn = blocks[..., AX], blocks[..., VX] * blocks[..., YAW_RATE], blocks[..., YAW_RATE]
    ahead, sideways, magnitude, turn = (
        smooth(values, _WINDOW, _DEGREE) for values in (ahead, sideways, np.hypot(ahead, sideways), turn)
    )
    signals = (
        (ahead, bounds.LONGITUDINAL_ACCELERATION),
        (sideways, bounds.LATERAL_ACCELERATION),
        (turn, bounds.YAW_RATE),
        (smooth(magnitude, _WINDOW, _DEGREE, 1), bounds.JERK),
        (smooth(ahead, _WINDOW, _DEGREE, 1), bounds.LONGITUDINAL_JERK),
        (smooth(turn, _WINDOW, _DEGREE, 1), bounds.YAW_ACCELERATION),
    )
    return float(np.all([(values > low) & (values < high) for values, (low, high) in signals], axis=(0, 1)).mean())
