"""States beside a drive, with a past that leads to them and futures that lead back.

Both are the drive itself, played at another speed and moved sideways by a quintic in the distance from the perturbed
state. So positions, headings, speeds and steering agree with each other as well as the drive's own do.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from driving.compiled.jit import inline, kernel
from driving.compiled.wide import floor, scratch, sqrt
from driving.geometry.poses import DT, cos_sin, wrap
from driving.geometry.vehicle import (
    AX,
    AY,
    HEADING,
    STATE_SIZE,
    STEERING,
    STEERING_RATE,
    VX,
    VY,
    YAW_ACCELERATION,
    YAW_RATE,
    X,
    Y,
    tangent,
)
from driving.scene.scene import HISTORY_STEPS, Scene
from driving.support.arrays import Array, checked, for_kernel
from driving.support.errors import InputError

# The most that each part of a Perturbation may be. Beyond them the construction folds over in tight turns.
LIMITS = (5.0, math.radians(45), 1.0, math.radians(20))
_ARC, _COLUMNS = STATE_SIZE, STATE_SIZE + 1  # a Trail adds one column
_DRIFT_TIME, _SHORTEST_DRIFT = 3.0, 15.0  # s and m since the ego left the drive's path
_FULL_STEERING_SPEED = 7.0  # m/s
_LEAST_RADIUS_SHARE = 0.3  # of the drive's turning radius, inside a bend


class Perturbation(NamedTuple):
    """How a state differs from the drive's. Arrays of them have these columns."""

    left: float = 0.0  # m
    yaw: float = 0.0  # rad to the left
    speed: float = 0.0  # a share of the drive's speed: 0.2 is a fifth faster
    steering: float = 0.0  # rad to the left, of the front wheels


DEFAULT_RANGES = Perturbation(1.5, math.radians(15), 0.2, math.radians(5))


def draw_perturbations(rng: np.random.Generator, speeds: Any, ranges: Perturbation = DEFAULT_RANGES) -> Array:
    """(n, 4) uniform within +-`ranges`, for states at `speeds` (n,).

    Above 7 m/s the steering's range narrows, so that the sideways acceleration that it adds grows no further.
    """
    draws = rng.uniform(-1.0, 1.0, (len(speeds), len(ranges))) * ranges
    draws[:, 3] /= np.maximum(np.abs(speeds) / _FULL_STEERING_SPEED, 1.0) ** 2
    return draws


@dataclass(frozen=True, eq=False)
class Trail:
    """A drive to perturb. Beyond its ends it goes straight on."""

    table: Array  # (T, 12) states with unwrapped headings, and the metres driven forward
    wheelbase: float

    @classmethod
    def of(cls, states: Array, wheelbase: float) -> Trail:
        arcs = np.concatenate([[0.0], np.cumsum(DT * (states[1:, VX] + states[:-1, VX]) / 2)])
        table = for_kernel(np.column_stack([states, arcs]))
        table[:, HEADING] = np.unwrap(table[:, HEADING])
        return cls(table, wheelbase)

    def travel(self, steps: Array, count: int) -> Array:
        """(n,) metres that the drive gains in `count` steps from each of `steps`."""
        return self.table[np.minimum(steps + count, len(self.table) - 1), _ARC] - self.table[steps, _ARC]

    def histories(self, steps: Array, perturbations: Array, count: int = HISTORY_STEPS) -> Array:
        """(n, count + 1, 11) the steps that end in each perturbed state."""
        lengths = np.maximum(_DRIFT_TIME * np.abs(self.table[steps, VX]), _SHORTEST_DRIFT)
        paces = np.repeat(1.0 + perturbations[:, 2:3], count + 1, axis=1)
        return self._displaced(steps, perturbations, lengths, paces, 0.0, -1.0)[:, ::-1]

    def futures(self, steps: Array, perturbations: Array, lengths: Array, paces: Array, aim: float = 0.0) -> Array:
        """(n, K, 11) from each perturbed state on, `aim` metres left of the drive's path after `lengths` (n,) metres.

        `paces` (n, K) is the speed at each step, over the drive's at that place.
        """
        return self._displaced(steps, perturbations, lengths, paces, aim, 1.0)

    def _displaced(
        self, steps: Array, perturbations: Array, lengths: Array, paces: Array, aim: float, direction: float
    ) -> Array:
        out = np.empty((*paces.shape, STATE_SIZE))
        steps, perturbations, lengths, paces = map(for_kernel, (steps, perturbations, lengths, paces))
        _displace(self.table, steps, perturbations, lengths, paces, self.wheelbase, aim, direction, out)
        return out


def perturbed_start(scene: Scene, perturbation: Any) -> Scene:
    """The scene with its ego perturbed at `start`, and a history that leads there. The log's future stays as it is.

    The new state may be off the road or touch an agent: a simulator's `offroad` and `collision` tell at once.
    """
    change = checked("perturbation", perturbation, float, (len(LIMITS),))
    if (np.abs(change) > LIMITS).any():
        raise InputError(f"{Perturbation(*change.tolist())} is too large. Keep within +-{np.round(LIMITS, 2)}.")
    history = Trail.of(scene.ego, scene.vehicle.wheelbase).histories(np.array([scene.start]), change[None])[0]
    ego, count = scene.ego.copy(), min(scene.start, HISTORY_STEPS) + 1
    ego[scene.start + 1 - count : scene.start + 1] = history[-count:]
    return replace(scene, ego=ego, navsim=None)


@inline
def _sample(table: Array, at: float, out: Array) -> None:
    """The drive at a fractional step."""
    inside = min(max(at, 0.0), len(table) - 1.0)
    before = int(floor(inside))
    after, share = min(before + 1, len(table) - 1), inside - before
    for column in range(_COLUMNS):
        out[column] = table[before, column] + share * (table[after, column] - table[before, column])
    if at != inside:
        beyond = (at - inside) * DT * out[VX]
        cos, sin = cos_sin(out[HEADING])
        out[X], out[Y], out[_ARC] = out[X] + beyond * cos, out[Y] + beyond * sin, out[_ARC] + beyond
        for column in range(VY, STATE_SIZE):
            out[column] = 0.0


@inline
def _fading(offset: float, slope: float, bend: float, distance: float, length: float) -> tuple[float, float, float]:
    """A quintic and its two derivatives. They have these values at distance 0, and vanish at +-`length`."""
    reach = math.copysign(length, distance)
    u, a, b, c = min(distance / reach, 1.0), offset, slope * reach, 0.5 * bend * reach * reach
    d, e, f = -10.0 * a - 6.0 * b - 3.0 * c, 15.0 * a + 8.0 * b + 3.0 * c, -6.0 * a - 3.0 * b - c
    return (
        a + u * (b + u * (c + u * (d + u * (e + u * f)))),
        (b + u * (2.0 * c + u * (3.0 * d + u * (4.0 * e + u * 5.0 * f)))) / reach,
        (2.0 * c + u * (6.0 * d + u * (12.0 * e + u * 20.0 * f))) / (reach * reach),
    )


@kernel
def _displace(
    table: Array,
    steps: Array,
    perturbations: Array,
    lengths: Array,
    paces: Array,
    wheelbase: float,
    aim: float,
    direction: float,
    out: Array,
) -> None:
    """Frenet's formulas along the drive, less the change of its curvature. `direction` -1 goes back in time."""
    here, count = scratch(0.0, _COLUMNS), paces.shape[1]
    for n in range(len(steps)):
        at, offset = steps[n], perturbations[n, 0]
        _sample(table, at, here)
        origin, curvature = here[_ARC], tangent(here[STEERING]) / wheelbase
        along = max(1.0 - curvature * offset, _LEAST_RADIUS_SHARE)
        slope = along * tangent(perturbations[n, 1])
        square, wanted = along * along + slope * slope, tangent(here[STEERING] + perturbations[n, 3]) / wheelbase
        bend = ((wanted * sqrt(square) - curvature) * square - curvature * slope * slope) / along
        for k in range(count):
            _sample(table, at, here)
            left, its_slope, its_bend = _fading(offset - aim, slope, bend, here[_ARC] - origin, lengths[n])
            left, curvature = left + aim, tangent(here[STEERING]) / wheelbase
            along = max(1.0 - curvature * left, _LEAST_RADIUS_SHARE)
            square = along * along + its_slope * its_slope
            own = (curvature + (its_bend * along + curvature * its_slope * its_slope) / square) / sqrt(square)
            pace, following = paces[n, k], paces[n, min(k + 1, count - 1)]
            speed, state = pace * here[VX], out[n, k]
            cos, sin = cos_sin(here[HEADING])
            state[X], state[Y] = here[X] - left * sin, here[Y] + left * cos
            state[HEADING] = wrap(here[HEADING] + math.atan2(its_slope, along))
            state[VX], state[VY] = speed, pace * here[VY]
            state[AX] = pace * pace * here[AX] + direction * (following - pace) / DT * here[VX]
            state[AY] = pace * pace * here[AY] + speed * speed * (own - curvature)
            state[STEERING], state[STEERING_RATE] = math.atan(wheelbase * own), pace * here[STEERING_RATE]
            state[YAW_RATE] = pace * here[YAW_RATE] + speed * (own - curvature)
            state[YAW_ACCELERATION] = pace * pace * here[YAW_ACCELERATION]
            at += direction * 0.5 * (pace + following) / sqrt(square)
