"""pSTL's demonstrations: from one logged plan, varied ones that are optimised to keep given rules."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from driving.models.decoder import TARGET
from driving.models.encoders.route_features import stop_gaps
from driving.models.generative.curves import SIZE, as_codes, curves_of
from driving.models.generative.rules import LATER, SIGNS, UNRULED, extremes, signals, within_limits
from driving.models.generative.waypoints import TIMES, encoded, lay_waypoints
from driving.models.route.path_features import OFFSETS, stays_on_the_road
from driving.models.route.plans import SPEED
from driving.support.arrays import Array

WIDENING = np.array([1.0, 1.0, 0.3, 0.3, 0.1])  # of the teacher's extremes, as in the paper
_MARGINS = np.array([0.4, 0.4, 0.12, 0.12, 0.15])  # by which a demonstration is to keep its rules
_ROUNDS, _CANDIDATES = 8, 5
_VARIETY = (1.0, 0.3)  # m/s and m; the deviation of a start from the teacher's plan, within a band
_STEPS = np.tile([1.0, 0.7, 0.4, 0.2], 2)  # of the search, by coefficient
_CORNERING = 3.0  # m/s²


def demonstrations_under_rules(
    samples: Mapping[str, Array], taught: Array, optimised: bool, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Curves (B, 3, SIZE) and their rules (B, 3, 5), from the teacher's curves (B, 1, SIZE).

    The first is the teacher's, under no rule. The second has rules that the teacher keeps, and the third random ones.
    Unless they are `optimised`, all three are the teacher's, and the third has rules as the second.
    """
    tightest = extremes(*signals(samples, samples[TARGET][:, None]))
    rules = np.repeat(tightest - SIGNS * WIDENING, 2, axis=1)
    curves = np.repeat(taught, 2, axis=1)
    if optimised:
        rules[:, 1] = _random_rules(samples["motion"][:, SPEED], rng)
    is_set = rng.random((*rules.shape[:2], 3))[..., [0, 0, 1, 1, 2]] < 0.6
    rules = np.where(is_set, within_limits(rules), UNRULED)
    for column in range(2 * optimised):
        curves[:, column] = _optimise(samples, taught[:, 0], rules[:, column], rng)
    return np.concatenate([taught, curves], axis=1), np.insert(rules, 0, UNRULED, axis=1)


def _random_rules(speed: Array, rng: np.random.Generator) -> Array:
    count = len(speed)
    middle, half = np.maximum(speed + rng.normal(0.0, 3.0, count), rng.uniform(1, 3, count)), rng.uniform(0.7, 3, count)
    aside, wide = rng.laplace(0.0, 0.9, count).clip(-4.0, 4.0), rng.uniform(0.2, 0.8, count)
    return np.column_stack([middle - half, middle + half, aside - wide, aside + wide, rng.uniform(0.2, 3.0, count)])


def _optimise(samples: Mapping[str, Array], taught: Array, rules: Array, rng: np.random.Generator) -> Array:
    """(B, SIZE) by random search. It starts from the teacher's curve, or from that moved into each band."""
    cost, rows = _Cost(samples, rules), np.arange(len(taught))
    speeds, offsets, _ = signals(samples, samples[TARGET][:, None])
    for values, column in ((speeds, 0), (offsets, 2)):
        low, high = (rules + SIGNS * _MARGINS)[:, column : column + 2].T[..., None, None]
        inside = (values + _VARIETY[column // 2] * rng.standard_normal(low.shape)).clip(low, np.maximum(low, high))
        values += (inside - values) * (rules != UNRULED)[:, column + 1, None, None] * np.minimum(TIMES / 2.5, 1.0)
    start = curves_of(encoded(np.stack([TIMES[0] * speeds.cumsum(2), offsets], axis=3), samples["motion"]))[:, 0]
    along = np.arange(SIZE) < SIZE // 2
    curves = np.stack([start, taught, np.where(along, start, taught), np.where(along, taught, start)], axis=1)
    for deviation in np.geomspace(1.0, 0.15, _ROUNDS):
        best = curves[rows, (cost(curves) + 0.03 * np.abs(curves - start[:, None]).sum(2)).argmin(1)]
        steps = deviation * _STEPS * rng.standard_normal((len(best), _CANDIDATES, SIZE))
        steps[:, 0], steps[:, 1::2, along], steps[:, 2::2, ~along] = 0.0, 0.0, 0.0
        curves = best[:, None] + steps
    return best


class _Cost:
    """How far plans break their rules. No band is worth leaving the road, running a light or nearing an agent for."""

    def __init__(self, samples: Mapping[str, Array], rules: Array) -> None:
        self._samples, taught = samples, samples[TARGET][:, None]
        speeds, offsets, gaps = signals(samples, taught)
        self._rules = np.where(rules == UNRULED, rules - SIGNS * 50.0, rules + SIGNS * _MARGINS).T[..., None, None]
        self._gaps = np.maximum(self._rules[4], gaps.clip(max=0.5))
        on_road = np.where(stays_on_the_road(samples["paths"]), OFFSETS, 0.0)[:, None]
        self._right = np.minimum(on_road.min(2), offsets.min(2))[..., None]
        self._left = np.maximum(on_road.max(2), offsets.max(2))[..., None]
        self._travel = np.maximum(TIMES[0] * speeds.sum(2), stop_gaps(samples["scene"]).min(1, keepdims=True) - 1.0)
        self._cornering = np.maximum(_sideways(taught, speeds).max(2, keepdims=True), _CORNERING)

    def __call__(self, curves: Array) -> Array:
        """(B, n) of curves (B, n, SIZE)."""
        plans = lay_waypoints(self._samples["route"], self._samples["motion"], as_codes(curves))
        speeds, offsets, gaps = signals(self._samples, plans)
        slowest, fastest, right, left, _ = self._rules
        bands = 0.5 * _outside(speeds[..., LATER], slowest, fastest) + _outside(offsets[..., LATER], right, left)
        unsafe = _outside(gaps, self._gaps, np.inf) + _outside(offsets, self._right, self._left)
        unsafe += 0.1 * _outside(_sideways(plans, speeds), 0.0, self._cornering)
        return bands + 20.0 * unsafe + 2.0 * (TIMES[0] * speeds.sum(2) - self._travel).clip(min=0.0)


def _sideways(plans: Array, speeds: Array) -> Array:
    """(B, n, 8) m/s²."""
    return np.abs(np.diff(plans[..., 2], prepend=0.0)) * speeds / TIMES[0]


def _outside(values: Array, low: Array | float, high: Array | float) -> Array:
    return np.maximum(np.maximum(low - values, values - high), 0.0).mean(2)
