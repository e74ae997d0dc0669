"""Savitzky-Golay filters as SciPy applies them, the half-sample shift of even windows included."""

from __future__ import annotations

import functools
import math

import numpy as np

from driving.compiled.jit import helper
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


def weights_for(count: int, window: int, degree: int, derivative: int = 0) -> Array:
    """A short series shrinks the window."""
    window = min(window, count)
    return weights(window, min(degree, window - 1), derivative)


@helper
def smooth_into(table: Array, values: Array, out: Array) -> None:
    """`smooth` of one series (n,) by `weights_for` it, for kernels."""
    count, window = len(values), table.shape[1]
    for k in range(count):
        start = 0 if k < window // 2 else count - window if k >= count - window // 2 else k - (window - 1) // 2
        row, total = k - start if k < window // 2 or k >= count - window // 2 else window, 0.0
        for i in range(window):
            total += table[row, i] * values[start + i]
        out[k] = total


@functools.lru_cache(maxsize=64)
def _filter(count: int, window: int, degree: int, derivative: int) -> tuple[Array, Array]:
    """(count, window) each: the weights of each sample's window, and the indices of its samples."""
    table = weights_for(count, window, degree, derivative)
    window, half = table.shape[1], table.shape[1] // 2
    sample = np.arange(count)
    start = np.where(sample < half, 0, np.where(sample >= count - half, count - window, sample - (window - 1) // 2))
    row = np.where((sample < half) | (sample >= count - half), sample - start, window)
    return table[row], start[:, None] + np.arange(window)


def smooth(values: Array, window: int, degree: int, derivative: int = 0) -> Array:
    """Filter samples (n, ...) that are one step apart. A short series shrinks the window."""
    factors, samples = _filter(len(values), window, degree, derivative)
    return np.einsum("nw,nw...->n...", factors, values[samples])
