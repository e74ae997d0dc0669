"""Comfort in closed loop: nuPlan's, and Bench2Drive's, which it also calls smoothness."""

from __future__ import annotations

import math

import numpy as np

from driving.compiled.jit import helper, kernel
from driving.compiled.wide import rint
from driving.geometry.poses import wrap
from driving.geometry.savgol import smooth_into, weights_for
from driving.geometry.vehicle import AX, AY, HEADING, VX, YAW_ACCELERATION, YAW_RATE, Vehicle
from driving.metrics import comfort_bounds as bounds
from driving.support.arrays import Array, for_kernel

_BLOCK = 20
_UNBOUNDED = (-math.inf, math.inf)
# Window, degree and derivative of nuPlan's filters: for accelerations, jerks, the yaw rate and its change.
_NUPLAN_FILTERS = (8, 2, 0), (15, 2, 1), (5, 2, 1), (5, 3, 2)


@helper
def _first_outside(table: Array, values: Array, limits: tuple[float, float], rounded: bool, out: Array) -> int:
    """Filter a series into `out`. Gives its first step that is not within the limits, or its length."""
    smooth_into(table, values, out)
    first = len(out)
    for k in range(len(out) - 1, -1, -1):
        out[k] = rint(out[k] * 1e8) / 1e8 if rounded else out[k]
        first = first if limits[0] < out[k] < limits[1] else k
    return first


@kernel
def _first_discomfort(ego: Array, centre_offset: float, filters: tuple[Array, ...], work: Array) -> int:
    ahead, sideways, magnitude, heading, once, twice = work[0], work[1], work[2], work[3], work[4], work[5]
    for k in range(len(ego)):
        # nuPlan's shift to the box's centre adds both terms along x.
        ahead[k] = ego[k, AX] + centre_offset * (ego[k, YAW_RATE] ** 2 + ego[k, YAW_ACCELERATION])
        sideways[k], magnitude[k] = ego[k, AY], math.hypot(ego[k, AX], ego[k, AY])
        heading[k] = heading[k - 1] + wrap(ego[k, HEADING] - ego[k - 1, HEADING]) if k else ego[k, HEADING]
    first = _first_outside(filters[0], ahead, bounds.LONGITUDINAL_ACCELERATION, True, once)
    first = min(first, _first_outside(filters[1], once, bounds.LONGITUDINAL_JERK, True, twice))
    first = min(first, _first_outside(filters[0], sideways, bounds.LATERAL_ACCELERATION, True, once))
    _first_outside(filters[0], magnitude, _UNBOUNDED, True, once)
    first = min(first, _first_outside(filters[1], once, bounds.JERK, True, twice))
    first = min(first, _first_outside(filters[2], heading, bounds.YAW_RATE, True, once))
    return min(first, _first_outside(filters[3], heading, bounds.YAW_ACCELERATION, True, once))


def first_discomfort(ego: Array, vehicle: Vehicle) -> int | None:
    """The first of the states (n, 11) that is beyond one of nuPlan's bounds."""
    filters = tuple(weights_for(len(ego), *shape) for shape in _NUPLAN_FILTERS)
    step = _first_discomfort(for_kernel(ego), vehicle.centre_offset, filters, np.empty((6, len(ego))))
    return step if step < len(ego) else None


@kernel
def _count_smooth(ego: Array, level: Array, slope: Array, work: Array) -> int:
    ahead, sideways, magnitude, turn, once, twice = work[0], work[1], work[2], work[3], work[4], work[5]
    size, count = work.shape[1], 0
    for block in range(len(ego) // size):
        for k in range(size):
            state = ego[block * size + k]
            # The bicycle model leaves its lateral acceleration at 0, so it is taken from the turn.
            ahead[k], sideways[k], turn[k] = state[AX], state[VX] * state[YAW_RATE], state[YAW_RATE]
            magnitude[k] = math.hypot(ahead[k], sideways[k])
        first = _first_outside(level, ahead, bounds.LONGITUDINAL_ACCELERATION, False, once)
        first = min(first, _first_outside(slope, once, bounds.LONGITUDINAL_JERK, False, twice))
        first = min(first, _first_outside(level, sideways, bounds.LATERAL_ACCELERATION, False, once))
        _first_outside(level, magnitude, _UNBOUNDED, False, once)
        first = min(first, _first_outside(slope, once, bounds.JERK, False, twice))
        first = min(first, _first_outside(level, turn, bounds.YAW_RATE, False, once))
        count += min(first, _first_outside(slope, once, bounds.YAW_ACCELERATION, False, twice)) == size
    return count


def smoothness(ego: Array) -> float:
    """The share of blocks of 20 states (n, 11) that stay within every bound. A short last block is dropped."""
    size = min(len(ego), _BLOCK)
    filters = weights_for(size, 7, 2), weights_for(size, 7, 2, 1)
    return _count_smooth(for_kernel(ego), *filters, np.empty((6, size))) / (len(ego) // size)
