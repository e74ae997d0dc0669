"""NAVSIM 1's comfort, and NAVSIM 2's history comfort (HC) and extended comfort (EC), of eight rollouts.

Each function returns the rollouts that pass, one bit each.
"""

from __future__ import annotations

import math

import numpy as np

from driving.compiled.jit import helper, inline
from driving.compiled.wide import ALL, Wide, bits, rint, scratch, splat, sqrt
from driving.geometry import vehicle
from driving.geometry.poses import DT
from driving.geometry.savgol import weights
from driving.metrics import comfort_bounds as bounds
from driving.metrics.pdm.frame import MAX_HISTORY, STATES, Frame
from driving.metrics.pdm.motion import ACCELERATION, HEADING, YAW_ACCELERATION, YAW_RATE
from driving.support.arrays import Array

EC_GAP = 5  # steps between two frames
_LONGEST = MAX_HISTORY + STATES

_SMOOTH, _JERK = weights(8, 2, 0), weights(15, 2, 1)
_YAW_RATE, _YAW_ACCELERATION, _EC_YAW_ACCELERATION = weights(5, 2, 1), weights(5, 3, 2), weights(5, 2, 2)
# NAVSIM 1's window is the whole rollout, so its filter is one parabola.
_TIMES = DT * (np.arange(STATES) - STATES // 2)
_PARABOLA = np.ascontiguousarray(np.linalg.pinv(_TIMES[:, None] ** np.arange(3)))


@inline
def _rounded(value: Wide) -> Wide:
    return rint(value * 1e8) / 1e8


@inline
def _inside(low: Wide, high: Wide, limits: tuple[float, float]) -> int:
    return bits((_rounded(low) > limits[0]) & (_rounded(high) < limits[1]))


@helper
def _filter(signal: Array, count: int, table: Array, out: Array) -> tuple[Wide, Wide]:
    """Filter `count` samples with a table from `weights`, and return the least and greatest result."""
    window = table.shape[1]
    half = window // 2
    low, high = splat(math.inf), splat(-math.inf)
    for i in range(count):
        start = 0 if i < half else count - window if i >= count - half else i - (window - 1) // 2
        row = i - start if i < half or i >= count - half else window
        total = splat(0.0)
        for j in range(window):
            total += table[np.uint64(row), j] * signal[np.uint64(start + j)]
        out[i] = _rounded(total)
        low, high = min(low, total), max(high, total)
    return low, high


@helper
def _filtered_inside(signal: Array, count: int, table: Array, out: Array, limits: tuple[float, float]) -> int:
    low, high = _filter(signal, count, table, out)
    return _inside(low, high, limits)


@helper
def _parabola_inside(signal: Array, slope: bool, limits: tuple[float, float]) -> int:
    a = b = c = splat(0.0)
    for k in range(STATES):
        a, b, c = a + _PARABOLA[0, k] * signal[k], b + _PARABOLA[1, k] * signal[k], c + _PARABOLA[2, k] * signal[k]
    if slope:
        a, b, c = b, 2.0 * c, splat(0.0)
    low, high = splat(math.inf), splat(-math.inf)
    for k in range(STATES):
        value = a + _TIMES[k] * (b + _TIMES[k] * c)
        low, high = min(low, value), max(high, value)
    return _inside(low, high, limits)


@inline
def _magnitude(start: Array, motion: Array, k: int) -> Wide:
    """Of the acceleration. The model's lateral part is zero after the first step."""
    return splat(math.hypot(start[vehicle.AX], start[vehicle.AY])) if k == 0 else abs(motion[ACCELERATION, k])


@helper
def comfortable(frame: Frame, motion: Array) -> int:
    zero = splat(0.0)
    signal, smoothed = scratch(zero, STATES), scratch(zero, STATES)
    passed = _parabola_inside(motion[ACCELERATION], False, bounds.LONGITUDINAL_ACCELERATION)
    _filter(motion[ACCELERATION], STATES, _SMOOTH, smoothed)
    passed &= _parabola_inside(smoothed, True, bounds.LONGITUDINAL_JERK)
    for k in range(STATES):
        signal[k] = splat(frame.ego[vehicle.AY]) if k == 0 else zero
    passed &= _parabola_inside(signal, False, bounds.LATERAL_ACCELERATION)
    for k in range(STATES):
        signal[k] = _magnitude(frame.ego, motion, k)
    _filter(signal, STATES, _SMOOTH, smoothed)
    passed &= _parabola_inside(smoothed, True, bounds.JERK)
    passed &= _filtered_inside(motion[HEADING], STATES, _YAW_ACCELERATION, smoothed, bounds.YAW_ACCELERATION)
    return passed & _filtered_inside(motion[HEADING], STATES, _YAW_RATE, smoothed, bounds.YAW_RATE)


@helper
def comfortable_with_history(frame: Frame, motion: Array) -> int:
    history, zero = frame.history, splat(0.0)
    past, count = len(history), len(history) + STATES
    if past == 0:
        return ALL
    ahead, aside, magnitude = scratch(zero, _LONGEST), scratch(zero, _LONGEST), scratch(zero, _LONGEST)
    heading, smoothed, unused = scratch(zero, _LONGEST), scratch(zero, _LONGEST), scratch(zero, _LONGEST)
    for i in range(past):
        ahead[i], aside[i], heading[i] = splat(history[i, 0]), splat(history[i, 1]), splat(history[i, 2])
        magnitude[i] = sqrt(ahead[i] * ahead[i] + aside[i] * aside[i])
    for k in range(STATES):
        # nuPlan's shift to the box's centre adds both terms along x.
        turning = motion[YAW_RATE, k] * motion[YAW_RATE, k] + motion[YAW_ACCELERATION, k]
        ahead[past + k] = motion[ACCELERATION, k] + frame.centre_offset * turning
        aside[past + k] = splat(frame.ego[vehicle.AY]) if k == 0 else zero
        magnitude[past + k], heading[past + k] = _magnitude(frame.ego, motion, k), motion[HEADING, k]
    passed = _filtered_inside(ahead, count, _SMOOTH, smoothed, bounds.LONGITUDINAL_ACCELERATION)
    passed &= _filtered_inside(smoothed, count, _JERK, unused, bounds.LONGITUDINAL_JERK)
    # Past a window's length of zeros, the lateral signal stays zero.
    passed &= _filtered_inside(aside, past + 16, _SMOOTH, unused, bounds.LATERAL_ACCELERATION)
    _filter(magnitude, count, _SMOOTH, smoothed)
    passed &= _filtered_inside(smoothed, count, _JERK, unused, bounds.JERK)
    passed &= _filtered_inside(heading, count, _YAW_ACCELERATION, unused, bounds.YAW_ACCELERATION)
    return passed & _filtered_inside(heading, count, _YAW_RATE, unused, bounds.YAW_RATE)


@helper
def _rms_within(signal: Array, table: Array, out: Array, limit: float) -> int:
    count = STATES - EC_GAP
    _filter(signal, count, table, out)
    total = splat(0.0)
    for k in range(count):
        total += out[k] * out[k]
    return bits(sqrt(total / count) <= limit)


@helper
def consistent(frame: Frame, motion: Array, previous: Array) -> int:
    """EC, against the rollouts of the frame before. The filters are linear, so they run on the difference."""
    zero = splat(0.0)
    magnitude, heading = scratch(zero, STATES), scratch(zero, STATES)
    smoothed, unused = scratch(zero, STATES), scratch(zero, STATES)
    for k in range(STATES - EC_GAP):
        magnitude[k] = _magnitude(frame.ego, motion, k) - abs(previous[ACCELERATION, k + EC_GAP])
        heading[k] = motion[HEADING, k] - previous[HEADING, k + EC_GAP]
    passed = _rms_within(magnitude, _SMOOTH, smoothed, 0.7)
    passed &= _rms_within(smoothed, _JERK, unused, 0.5)
    passed &= _rms_within(heading, _YAW_RATE, unused, 0.1)
    return passed & _rms_within(heading, _EC_YAW_ACCELERATION, unused, 0.1)
