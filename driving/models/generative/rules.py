"""pSTL's rules, and how well a plan keeps them.

Rules are five numbers: the least and the most speed (m/s), the least and the most offset (m to the left of the route),
and the least clearance (m). The bands hold from 3 s on, so that the car can reach them, and the clearance always.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from driving.models.generative.margins import clearances
from driving.models.generative.waypoints import TIMES, waypoints_of
from driving.models.route.plans import SPEED
from driving.support.arrays import Array
from driving.support.errors import InputError

UNRULED = np.array([0.0, 40.0, -8.0, 8.0, 0.0], np.float32)
SIGNS = np.array([1.0, -1.0, 1.0, -1.0, 1.0])  # of a lower bound, and of an upper one
RULE_FEATURES = 10
LATER = slice(5, None)  # the poses from 3 s on
_MOST_CLEARANCE, _MOST_OFFSET = 3.0, 5.0  # m


def rules_from(speed: Any = None, offset: Any = None, clearance: Any = None) -> Array:
    """(5,) from a planner's arguments."""
    rules = UNRULED.copy()
    if speed is not None:
        rules[:2] = _band("speed", speed, 0.0, UNRULED[1], "4,6")
    if offset is not None:
        rules[2:4] = _band("offset", offset, -_MOST_OFFSET, _MOST_OFFSET, "-0.8,-0.2")
    if clearance is not None:
        if type(clearance) not in (int, float) or not 0 <= clearance <= _MOST_CLEARANCE:
            raise InputError(f"clearance must be from 0 to {_MOST_CLEARANCE:g} m, not {clearance!r}")
        rules[4] = clearance
    return rules


def within_limits(rules: Array) -> Array:
    """(..., 5) float32. A bound that no plan could break becomes unset."""
    return rules.clip(UNRULED[[0, 0, 2, 2, 4]], [*UNRULED[[1, 1, 3, 3]], _MOST_CLEARANCE]).astype(np.float32)


def _band(name: str, given: Any, least: float, most: float, example: str) -> tuple[float, float]:
    try:
        low, high = map(float, given.strip("()[] ").split(",") if isinstance(given, str) else given)
    except (TypeError, ValueError):
        low = high = math.nan
    if not least <= low < high <= most:
        raise InputError(
            f"{name} must be a lower and a higher number from {least:g} to {most:g}, not {given!r}. "
            f"Write it as in {name}={example}."
        )
    return low, high


def rule_features(rules: Tensor, motion: Tensor) -> Tensor:
    """(B, n, RULE_FEATURES) of rules (B, n, 5): which are set, and their values. Speeds are less the present one."""
    is_set = rules != rules.new_tensor(UNRULED)
    values = rules - motion[:, SPEED, None, None] * rules.new_tensor([1, 1, 0, 0, 0])
    return torch.cat([is_set, is_set * (values * rules.new_tensor([0.5, 0.5, 2, 2, 2])).asinh()], dim=2)


def signals(seen: Mapping[str, Array], plans: Array) -> tuple[Array, Array, Array]:
    """The speeds, offsets and clearances (B, n, 8) of plans (B, n, 8, 3)."""
    travel, offsets = np.moveaxis(waypoints_of(seen["route"], plans), -1, 0)
    return np.diff(travel, prepend=0.0) / TIMES[0], offsets, clearances(seen, plans)


def extremes(speeds: Array, offsets: Array, gaps: Array) -> Array:
    """(B, n, 5) the tightest rules that these signals keep."""
    speeds, offsets = speeds[..., LATER], offsets[..., LATER]
    return np.stack([speeds.min(-1), speeds.max(-1), offsets.min(-1), offsets.max(-1), gaps.min(-1)], axis=-1)


def robustness(seen: Mapping[str, Array], plans: Array, rules: Array) -> Array:
    """(B, n) the least margin by which each plan keeps the rules (..., 5) that are set. Below 0 it breaks one."""
    return np.where(rules == UNRULED, np.inf, SIGNS * (extremes(*signals(seen, plans)) - rules)).min(-1)
