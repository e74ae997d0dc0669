"""From a log's own timestamps to our steps of 0.1 s."""

from __future__ import annotations

import numpy as np

from driving.geometry.poses import DT
from driving.support.arrays import Array
from driving.support.errors import InputError

LONGEST_GAP = 2.0  # s between two records; nothing is made up across a longer one

_SLACK = 1e-3  # steps; timestamps are often float32


class Resampling:
    """For each of our steps, the records before and after it."""

    def __init__(self, times: Array, max_steps: int) -> None:
        """`times` (n,) in s, with n of 2 or more."""
        gaps = np.diff(times)
        if not (gaps > 0).all():
            raise InputError("its timestamps do not rise")
        if np.median(gaps) > LONGEST_GAP:
            raise InputError(f"its steps are {np.median(gaps):g} s apart, and the limit is {LONGEST_GAP:g} s")
        places = (times - times[0]) / DT
        if not places[-1] + _SLACK < max_steps:
            raise InputError(f"it lasts {places[-1] * DT:g} s, and the limit is {max_steps} steps of {DT} s")
        steps = np.arange(int(places[-1] + _SLACK) + 1)
        self.before = np.searchsorted(places, steps + _SLACK, "right") - 1
        self._after = np.maximum(np.minimum(np.searchsorted(places, steps - _SLACK), len(times) - 1), self.before)
        span = places[self._after] - places[self.before]
        self._share = ((steps - places[self.before]) / np.maximum(span, _SLACK) * (span > 0))[:, None]
        self._bridged = span <= LONGEST_GAP / DT + _SLACK

    def valid(self, valid: Array) -> Array:
        return valid[self.before] & valid[self._after] & self._bridged

    def values(self, values: Array) -> Array:
        """Rows (n, k) as rows (steps, k), on straight lines."""
        return values[self.before] + self._share * (values[self._after] - values[self.before])
