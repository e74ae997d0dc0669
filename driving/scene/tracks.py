"""Everything on the road except the ego, and the traffic signals, over time."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from driving.support.arrays import AUTO, Array, checked, require_range, settle, unchecked
from driving.support.errors import InputError

MAX_AGENTS = 20_000


class AgentKind(IntEnum):
    """nuPlan's classes. The first three move; the rest are static objects."""

    VEHICLE = 0
    PEDESTRIAN = 1
    BICYCLE = 2
    CONE = 3
    BARRIER = 4
    SIGN = 5
    OBJECT = 6


FIRST_STATIC_KIND = int(AgentKind.CONE)


class SignalState(IntEnum):
    UNKNOWN = 0
    GREEN = 1
    YELLOW = 2
    RED = 3


@dataclass(frozen=True, eq=False)
class Tracks:
    """A boxes over T steps, in the world frame. Values at steps where a box is absent are zeroed."""

    states: Array  # (A, T, 5) centre x, y (m), heading (rad), vx, vy (m/s)
    size: Array  # (A, 3) length, width, height (m)
    kind: Array = AUTO  # (A,) AgentKind; vehicles by default
    valid: Array = AUTO  # (A, T) present at that step; always by default
    z: Array = AUTO  # (A, T) height of the box's underside (m); 0 by default
    ids: Array = AUTO  # (A,) text; "0", "1", ... by default

    def __post_init__(self) -> None:
        states = checked("Tracks.states", self.states, float, (None, None, 5), allow_nan=True)
        count, steps = states.shape[:2]
        if count > MAX_AGENTS:
            raise InputError(f"{count} tracks exceed the limit of {MAX_AGENTS}. Cut the log into shorter scenes.")
        valid = settle(self, "valid", bool, (count, steps), True)
        z = settle(self, "z", float, (count, steps), 0.0, allow_nan=True)
        ids = np.arange(count).astype(str) if self.ids is None else self.ids
        states, z = states.copy(), z.copy()
        states[~valid], z[~valid] = 0.0, 0.0
        for part in (states, z):
            part.setflags(write=False)
        self.__dict__.update(states=states, z=z, ids=ids)
        settle(self, "states", float, (count, steps, 5))
        settle(self, "z", float, (count, steps))
        settle(self, "ids", str, (count,))
        if (settle(self, "size", float, (count, 3)) <= 0).any():
            raise InputError("Tracks.size must be positive")
        require_range("Tracks.kind", settle(self, "kind", np.int64, (count,), 0), 0, len(AgentKind))

    def __len__(self) -> int:
        return len(self.states)

    def select(self, agents: Any = slice(None), steps: Any = slice(None)) -> Tracks:
        """Some agents (by indices or mask) over some steps."""
        parts = {name: getattr(self, name)[:, steps][agents] for name in ("states", "valid", "z")}
        parts.update({name: getattr(self, name)[agents] for name in ("size", "kind", "ids")})
        return unchecked(Tracks, **parts)

    def padded(self, steps: int) -> Tracks:
        """Over exactly this many steps; nobody is present after the tracks' own end."""
        missing = steps - self.states.shape[1]
        if missing <= 0:
            return self.select(steps=slice(steps))
        parts = {name: np.pad(getattr(self, name), ((0, 0), (0, missing))) for name in ("valid", "z")}
        parts["states"] = np.pad(self.states, ((0, 0), (0, missing), (0, 0)))
        return unchecked(Tracks, **{**vars(self), **parts})


@dataclass(frozen=True, eq=False)
class Signals:
    """S signals over T steps. Each guards the start of one lane, and keeps its last state after step T."""

    lane: Array  # (S,) index into the map's lanes
    states: Array  # (S, T) SignalState

    def __post_init__(self) -> None:
        states = settle(self, "states", np.int8, (len(settle(self, "lane", np.int64, (None,))), None))
        require_range("Signals.states", states, 0, len(SignalState))
        if len(states) and not states.shape[1]:
            raise InputError("Signals.states needs at least one step")

    def during(self, first: int, count: int) -> Array:
        """(S, count) states from step `first` on."""
        if not len(self.lane):
            return np.zeros((0, count), np.int64)
        return self.states[:, np.minimum(np.arange(first, first + count), self.states.shape[1] - 1)]


def no_tracks() -> Tracks:
    return Tracks(np.zeros((0, 1, 5)), np.zeros((0, 3)))


def no_signals() -> Signals:
    return Signals(np.zeros(0, np.int64), np.zeros((0, 1), np.int64))
