"""A cue is one actor's drive along one path. Logged vehicles, background traffic and hazards are all cues.

"Ego arc" is how far the ego's rear axle is along its route, which is what hazards are timed by.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from driving.support.arrays import Array

FAR = 1e7  # m; an arc that is never reached

# Whom an actor brakes for.
NOBODY, IN_ITS_WAY, ALL_IT_FORESEES = range(3)
# A stop's `signal`, where it has none.
UNTIL_STEP, GIVE_WAY, STOP_SIGN = -1, -2, -3


class Cue(NamedTuple):
    agent: int  # the track that it moves; cues whose ego arcs do not overlap may share one
    path: int
    cruise: float = 0.0  # m/s
    speed: float = 0.0  # at entry
    start: float = 0.0  # m along the path; below 0, it enters as late as it would have arrived from there
    entry_step: int = 0
    appear: float = -FAR  # the ego arcs between which it exists
    vanish: float = FAR
    period: int = 0  # steps after which it enters again, or 0
    stays: bool = False  # it halts at the path's end; otherwise it leaves the scene there
    heeds: int = ALL_IT_FORESEES
    agility: float = 0.0  # m/s² with which it reaches its speed; 0 is IDM's gentle way
    release: float = -FAR  # it stands until the ego is `reaction` seconds from this ego arc, and `delay` steps more
    reaction: float = 0.0
    delay: int = 0
    pause: float = FAR  # at this ego arc it brakes hard, and stands for `delay` steps
    slow_until: float = 0.0  # m along the path, up to which it dawdles
    aim: float = -1.0  # m along the path: it adjusts its speed to be there when the ego is at `aim_ego`
    aim_ego: float = 0.0
    insists_above: float = 3.0  # m/s; if it aims, it does not brake for an ego that is faster
    # Unless 0, it enters when the ego comes within so many seconds of `aim_ego`; but never if the ego is well within
    # them when it is due, or stops there.
    notice: float = 0.0
    # Unless 0, the share of the ego's speed that it keeps under: until its pause, or for a while after its release.
    pace: float = 0.0


(
    AGENT,
    PATH,
    CRUISE,
    ENTRY_SPEED,
    START,
    ENTRY_STEP,
    APPEAR,
    VANISH,
    PERIOD,
    STAYS,
    HEEDS,
    AGILITY,
    RELEASE,
    REACTION,
    DELAY,
    PAUSE,
    SLOW_UNTIL,
    AIM,
    AIM_EGO,
    INSISTS_ABOVE,
    NOTICE,
    PACE,
) = range(len(Cue._fields))
CUE_COLUMNS = len(Cue._fields)
SHORT_COLUMNS = INSISTS_ABOVE  # a table may end here, as those of suite version 1 do
_DEFAULTS = np.array(Cue(0, 0), float)[SHORT_COLUMNS:]


def full_table(cues: Any) -> Array:
    """(D, CUE_COLUMNS), from rows of either width."""
    table = np.asarray(cues, float) if len(cues) else np.zeros((0, CUE_COLUMNS))
    return table if table.shape[1] == CUE_COLUMNS else np.hstack([table, np.tile(_DEFAULTS, (len(table), 1))])


def shortest_table(table: Array) -> Array:
    """Without the last columns if no cue uses them, so that a scene has one hash however it was given."""
    return table if (full_table(table)[:, SHORT_COLUMNS:] != _DEFAULTS).any() else table[:, :SHORT_COLUMNS]


class Stop(NamedTuple):
    """A place on a path where an actor's centre waits."""

    arc: float
    signal: int = UNTIL_STEP
    # For UNTIL_STEP, the step. Otherwise the steps of giving way that earn the next turn; or 0, with which there are no
    # turns, and an actor that must halt here is never stuck.
    until: int = 0
    x: float = 0.0  # for GIVE_WAY, the circle that must be clear of crossing traffic
    y: float = 0.0
    radius: float = 0.0


STOP_COLUMNS = len(Stop._fields)
