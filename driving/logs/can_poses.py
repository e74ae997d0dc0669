"""Mending the ego's poses in ScenarioNet's nuScenes scenarios.

The converter takes every fifth message of the CAN bus, whatever its time. So each lost message puts the ego further
ahead of its step, by metres in all, and where the messages run out it jumps back to the annotated poses.
"""

from __future__ import annotations

import numpy as np

from driving.geometry.polylines import interpolate
from driving.geometry.poses import directions, wrap_angles
from driving.geometry.savgol import smooth
from driving.support.arrays import Array

_MESSAGES = 5  # a step
_WINDOW = 9  # steps
_LEAST_TRAVEL = 0.1  # m a step, for a lost message to show
_TAIL = 15  # steps within which the messages run out


def retimed(poses: Array) -> Array:
    """Poses (T, 3) along the same path, each at its own step."""
    if len(poses) <= _TAIL:
        return poses
    poses = np.column_stack([poses[:, :2], np.unwrap(poses[:, 2])])
    travel = (np.diff(poses[:, :2], axis=0) * directions(poses[:-1, 2])).sum(1)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(travel, _WINDOW // 2, "reflect"), _WINDOW)
    usual = np.median(windows, axis=1)
    # How many steps really passed between each two poses.
    spans = np.divide(travel, usual, out=np.ones(len(travel)), where=np.abs(usual) > _LEAST_TRAVEL)
    spans = np.rint(_MESSAGES * spans) / _MESSAGES
    times = np.concatenate([[0.0], np.cumsum(spans)])
    if (np.abs(spans[-_TAIL:] - 1) > 0.5).any():
        times += len(travel) - times[-1]  # The last pose is an annotated one, and so on time.
    rising = np.diff(np.maximum.accumulate(times), prepend=-np.inf) > 0
    times, poses, steps = times[rising], poses[rising], np.arange(len(poses))
    mended = interpolate(steps, times, poses)
    mended[:, :2] += np.minimum(steps - times[0], 0.0)[:, None] * usual[0] * directions(poses[0, 2])
    return np.column_stack([smooth(mended[:, :2], 7, 2), wrap_angles(mended[:, 2])])
