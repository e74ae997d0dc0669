"""Savitzky-Golay filters as SciPy applies them, the half-sample shift of even windows included."""

from __future__ import annotations

import functools
import math

import numpy as np

from driving.geometry.poses import DT
from driving.support.arrays import Array


@functools.cache
def weights(window: int, degree: int, derivative: int) -> Array:
    """(window + 1, window). Row i reads the fitted polynomial at sample i; the last row, at the window's middle."""
    offsets = np.arange(window) - (window - 1) / 2
    fit = np.linalg.pinv(offsets[:, None] ** np.arange(degree + 1))
    at = np.append(offsets, 0.0)
    read = np.zeros((window + 1, degree + 1))
    for power in range(derivative, degree + 1):
        read[:, power] = math.perm(power, derivative) * at ** (power - derivative)
    return read @ fit / DT**derivative


@functools.lru_cache(maxsize=64)
def _filter(count: int, window: int, degree: int, derivative: int) -> tuple[Array, Array]:
    """(count, window) each: the weights of each sample's window, and the indices of its samples."""
    window = min(window, count)
    table, half = weights(window, min(degree, window - 1), derivative), window // 2
    sample = np.arange(count)
    start = np.where(sample < half, 0, np.where(sample >= count - half, count - window, sample - (window - 1) // 2))
    row = np.where((sample < half) | (sample >= count - half), sample - start, window)
    return table[row], start[:, None] + np.arange(window)


def smooth(values: Array, window: int, degree: int, derivative: int = 0) -> Array:
    """Filter samples (n, ...) that are one step apart. A short series shrinks the window."""
    factors, samples = _filter(len(values), window, degree, derivative)
    return np.einsum("nw,nw...->n...", factors, values[samples])
