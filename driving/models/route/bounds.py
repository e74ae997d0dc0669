"""How far and how fast each speed profile goes, in the terms in which a path's bounds are given.

With their differences, a network need not learn arithmetic before it can learn which of the bounds matter.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from driving.compiled.jit import kernel
from driving.models.encoders.route_features import stop_gaps
from driving.models.route.forecast import TIMES
from driving.models.route.path_features import BOUNDS, BRAKING, PATHS
from driving.models.route.plans import ACCELERATION, FIRST_PHASE, SPEED, smoothed, speed_at
from driving.support.arrays import Array, for_kernel

TERMS = BOUNDS + 2  # a path's own, a light and a stop sign
_UNITS = np.array([3.0] * len(TIMES) + [1.0, 2.0, 2.0], np.float32)  # m, or m/s
_STEP, _HEADWAY = 0.25, 0.5  # s


def all_bounds(encoded: Mapping[str, Array]) -> Array:
    """(B, PATHS, TERMS) from what `encode_paths` gives."""
    stops = np.repeat(stop_gaps(encoded["scene"])[:, None], PATHS, axis=1)
    return np.concatenate([encoded["bounds"], stops], axis=2, dtype=np.float32) / _UNITS


def reaches(motion: Array, firsts: tuple[float, ...], seconds: tuple[float, ...]) -> Array:
    """(B, TERMS, firsts x seconds) for each pair of accelerations."""
    out = np.empty((len(motion), TERMS, len(firsts) * len(seconds)), np.float32)
    _reaches(for_kernel(motion, np.float32), np.array(firsts), np.array(seconds), out)
    return out / _UNITS[:, None]


def reaches_of(travel: Tensor) -> Tensor:
    """(..., TERMS) of plans that have gone `travel` (..., 8) metres at each half second."""
    halves = functional.pad(travel, (1, 0))
    speeds = halves[..., 2:] - halves[..., :-2]  # at 0.5 to 3.5 s
    gaps = travel[..., :-1] + _HEADWAY * speeds
    stop = travel[..., 2] + speeds[..., 2].square() / (2.0 * BRAKING)
    by_time = 0.5 * (gaps[..., 0] + gaps[..., 1]), gaps[..., 2], gaps[..., 4], gaps[..., 6]  # at TIMES
    return torch.stack([stop, *by_time, speeds[..., 1], stop, stop], dim=-1) / travel.new_tensor(_UNITS)


@kernel
def _reaches(motion: Array, firsts: Array, seconds: Array, out: Array) -> None:
    for b in range(len(out)):
        speed, acceleration = max(1.0 * motion[b, SPEED], 0.0), 1.0 * motion[b, ACCELERATION]
        for n in range(out.shape[2]):
            first, second = smoothed(speed, acceleration, firsts[n // len(seconds)], seconds[n % len(seconds)])
            time, travel = 0.0, 0.0
            for t in range(1, len(TIMES)):
                while time < TIMES[t]:
                    travel += _STEP * speed_at(speed, first, second, time + 0.5 * _STEP)
                    time += _STEP
                then = speed_at(speed, first, second, time)
                out[b, t, n] = travel + _HEADWAY * then
                if time == FIRST_PHASE:  # where it would stand if it braked now
                    out[b, 0, n] = out[b, BOUNDS, n] = out[b, BOUNDS + 1, n] = travel + then * then / (2.0 * BRAKING)
            out[b, BOUNDS - 1, n] = speed_at(speed, first, second, 1.0)
