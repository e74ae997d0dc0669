"""The self-play network in a kernel. `training.selfplay.network` is the same one in torch."""

from __future__ import annotations

import math

import numpy as np

from driving.compiled.jit import helper, inline, kernel
from driving.compiled.wide import scratch
from driving.models.selfplay_files import FIRST_WIDTH, INPUTS, OUTPUTS, PUSHES, SECOND_WIDTH, SelfPlayPolicy
from driving.support.arrays import Array
from driving.traffic.steered.features import OFFSETS, SIZE

_ZERO, _LOWEST = np.float32(0.0), np.float32(-np.inf)


@inline
def linear_layer(weights: Array, values: Array, out: Array, least: float | np.float32) -> None:
    """`weights` (inputs + 1, outputs) end with the bias. The sums are in a fixed order, so any batch gives the same."""
    count, width = weights.shape[0] - 1, weights.shape[1]
    for j in range(width):
        out[j] = weights[count, j]
    for i in range(count):
        value = values[i]
        for j in range(width if value else 0):
            out[j] += value * weights[i, j]
    for j in range(width):
        out[j] = max(out[j], least)


@inline
def _likeliest(logits: Array, first: int, choices: tuple[float, ...]) -> float:
    """The mean of the likeliest choice and the two beside it. The mean of all could lie between two ways out."""
    best = 0
    for k in range(len(choices)):
        best = k if logits[first + k] > logits[first + best] else best
    total = mass = 0.0
    for k in range(max(best - 1, 0), min(best + 2, len(choices))):
        share = math.exp(logits[first + k] - logits[first + best])
        total, mass = total + share * choices[k], mass + share
    return total / mass


@helper
def choose(policy: SelfPlayPolicy, features: Array) -> tuple[float, float]:
    """An acceleration (m/s²), and an offset to the left of the route (m)."""
    inputs, first = scratch(_ZERO, INPUTS), scratch(_ZERO, FIRST_WIDTH)
    second, logits = scratch(_ZERO, SECOND_WIDTH), scratch(_ZERO, OUTPUTS)
    for i in range(INPUTS):
        inputs[i] = features[i] if i < SIZE else policy.style[i - SIZE]
    linear_layer(policy.first, inputs, first, _ZERO)
    linear_layer(policy.second, first, second, _ZERO)
    linear_layer(policy.last, second, logits, _LOWEST)
    return _likeliest(logits, 0, PUSHES), _likeliest(logits, len(PUSHES), OFFSETS)


@kernel
def choose_rows(begin: int, end: int, policy: SelfPlayPolicy, features: Array, out: Array) -> None:
    """From features (n, SIZE) to commands (n, 2)."""
    for row in range(begin, end):
        out[row, 0], out[row, 1] = choose(policy, features[row])
