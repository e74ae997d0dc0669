"""The tables of a scene's traffic: a log to replay, and cues that drive some agents instead."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from driving.compiled.jit import inline, kernel
from driving.compiled.pack import Pack, array, number
from driving.geometry.boxes import Box
from driving.geometry.polylines import arc_lengths, interpolate, line_poses
from driving.support.arrays import Array, for_kernel
from driving.traffic.cues import AGENT, STOP_COLUMNS, Cue, Stop, full_table

# Columns of a live agent, in the world frame.
X, Y, HEADING, VX, VY, Z, COS, SIN, PRESENT = range(9)
AGENT_COLUMNS = 9
# Columns of a path's samples: X, Y, HEADING, then this. Z, COS and SIN are as for an agent.
BEND_SPEED = 3
# Columns of a cue's live driver. DUE is the step of its next entry, and WAKE the one from which it may move.
ARC, SPEED, NEXT_SPEED, PHASE, DUE, WAKE, PAUSED, STUCK = range(8)
# While it is LEARNED, its ACCELERATION follows PUSH, and its offset from the path, LEFT, follows AIM_LEFT.
LEARNED, PUSH, ACCELERATION, AIM_LEFT, LEFT = range(8, 13)
EGO_SPEED = 13  # when it was released or paused, or now if that is still to come
WAITED = 14  # steps at a line where drivers take turns
STOOD_AT = 15  # the arc at which it last stood, which is what a stop sign asks for
# One that is STEERED is not bound to its path. Its pose after the next step is given, and so are ARC and LEFT.
STEERED, WHEEL, NEXT_X, NEXT_Y, NEXT_HEADING = range(16, 21)
DRIVER_COLUMNS = 21
DORMANT, WAITING, DRIVING, GONE = 0.0, 1.0, 2.0, 3.0
NEVER = 1e9  # a step
ON_LANES = 2  # in `Traffic.driven`: `nuplan_idm` moves it, or it is absent
# Columns of the table of paths.
FIRST_SAMPLE, LAST_SAMPLE, FIRST_STOP, END_STOP = range(4)

GREEN, YELLOW, RED = 1, 2, 3  # as in SignalState
_CORNERING = 2.5  # m/s², sideways
_TOP_SPEED = 100.0


class Way(NamedTuple):
    """A path, before it is sampled."""

    arc: Array  # (n,) m from 0, rising
    poses: Array  # (n, 4) x, y, unwrapped heading, z
    stops: Sequence[Any] = ()


def way_along(points: Array, stops: Sequence[Any] = ()) -> Way:
    """From points (n, 3) of x, y, z."""
    poses = np.column_stack([points[:, :2], np.unwrap(line_poses(points)[:, 2]), points[:, 2]])
    return Way(arc_lengths(points), poses, stops)


class Course(NamedTuple):
    """A path with a single plain IDM driver."""

    arc: Array
    poses: Array
    speed: float  # at entry, m/s
    target_speed: float
    entry_step: int = 0
    stops: Sequence[Stop] = ()
    stays: bool = False


class Traffic(Pack):
    log = array(float, 3)  # (T, A, AGENT_COLUMNS); its last step holds on, unless it repeats
    repeats = number(int)
    signals = array(np.uint8, 2)  # (T', S); its last step holds on
    holds = array(float, 2)  # (n, 4) between two ego arcs, a signal shows a state whatever its cycle
    halves = array(float, 2)  # (A, 2) half length and width
    driven = array(np.uint8, 1)  # (A,) 1 if it has a cue, or ON_LANES
    cues = array(float, 2)  # (D, CUE_COLUMNS)
    paths = array(np.int64, 2)  # (P, 4)
    density = array(float, 1)  # (P,) samples a metre
    samples = array(float, 2)  # (n, 8) evenly spaced along each path
    stops = array(float, 2)  # (N, STOP_COLUMNS)


traffic_at = Traffic.opener()


def make_traffic(
    states: Array,
    z: Array,
    valid: Array,
    size: Array,
    signals: Array,
    courses: Mapping[int, Course],
    paths: Sequence[Way] = (),
    cues: Any = (),
    holds: Any = (),
    repeats: bool = False,
) -> Traffic:
    """From states (A, T, 5), z and valid (A, T), sizes (A, 2+), signal states (S, T'), and courses by agent.

    The cues come first in the result, so their indices stay.
    """
    plain = [
        Cue(agent, len(paths) + i, course.target_speed, course.speed, entry_step=course.entry_step, stays=course.stays)
        for i, (agent, course) in enumerate(courses.items())
    ]
    table = np.concatenate([full_table(cues), full_table(plain)])
    ways = [*paths, *(Way(course.arc, course.poses, course.stops) for course in courses.values())]
    samples = [_sample(way) for way in ways]
    counts, stop_counts = (
        np.array(sizes, np.int64) for sizes in ([len(s) for s in samples], [len(p.stops) for p in ways])
    )
    ends, stop_ends = np.cumsum(counts), np.cumsum(stop_counts)
    traffic = Traffic.build(
        log=(states.shape[1], len(states), AGENT_COLUMNS),
        repeats=int(repeats),
        signals=signals.T,
        holds=np.reshape(holds, (-1, 4)),
        halves=size[:, :2] / 2,
        driven=(len(states),),
        cues=table,
        paths=np.column_stack([ends - counts, ends - 1, stop_ends - stop_counts, stop_ends]),
        density=(counts - 1) / np.array([way.arc[-1] for way in ways]),
        samples=np.concatenate([np.zeros((0, 8)), *samples]),
        stops=np.reshape([tuple(stop) for way in ways for stop in way.stops], (-1, STOP_COLUMNS)),
    )
    traffic.driven[table[:, AGENT].astype(np.int64)] = 1
    _fill_log(for_kernel(states), for_kernel(z), for_kernel(valid, bool), traffic.log)
    return traffic


@kernel
def _fill_log(states: Array, z: Array, valid: Array, log: Array) -> None:
    for i in range(len(states)):
        heading, cos, sin = 0.0, 1.0, 0.0
        for k in range(len(log)):
            if states[i, k, HEADING] != heading:
                heading = states[i, k, HEADING]
                cos, sin = math.cos(heading), math.sin(heading)
            for column in range(Z):
                log[k, i, column] = states[i, k, column]
            log[k, i, Z], log[k, i, COS], log[k, i, SIN], log[k, i, PRESENT] = z[i, k], cos, sin, valid[i, k]


def _sample(way: Way) -> Array:
    arc = np.linspace(0.0, way.arc[-1], math.ceil(way.arc[-1]) + 1)
    x, y, heading, z = interpolate(arc, way.arc, way.poses).T
    speed = bend_speeds(arc, heading, _CORNERING)
    return np.column_stack([x, y, heading, speed, np.zeros(len(arc)), z, np.cos(heading), np.sin(heading)])


def bend_speeds(arc: Array, heading: Array, cornering: float) -> Array:
    """The speeds that keep sideways acceleration under `cornering`, braking for a bend ahead at 1.5 m/s²."""
    curvature = np.abs(np.interp(arc + 3.0, arc, heading) - np.interp(arc - 3.0, arc, heading)) / 6.0
    squares = np.minimum(_TOP_SPEED**2, cornering / np.maximum(curvature, 1e-9))
    squares = np.minimum.accumulate((squares + 3.0 * arc)[::-1])[::-1] - 3.0 * arc
    return np.sqrt(np.maximum(squares, 1.0))


@inline
def log_row(traffic: Traffic, step: int) -> int:
    return step % len(traffic.log) if traffic.repeats else min(step, len(traffic.log) - 1)


@inline
def agent_box(traffic: Traffic, agents: Array, i: int) -> Box:
    return agents[i, X], agents[i, Y], agents[i, COS], agents[i, SIN], traffic.halves[i, 0], traffic.halves[i, 1]


@inline
def length_of(traffic: Traffic, path: int) -> float:
    return (traffic.paths[path, LAST_SAMPLE] - traffic.paths[path, FIRST_SAMPLE]) / traffic.density[path]


@inline
def sample_at(traffic: Traffic, path: int, arc: float) -> tuple[int, float]:
    """The sample before an arc length, and the share of the way to the next. It is held at the path's ends."""
    first, last = traffic.paths[path, FIRST_SAMPLE], traffic.paths[path, LAST_SAMPLE]
    position = min(max(arc * traffic.density[path], 0.0), last - first)
    row = min(first + int(position), last - 1)
    return row, position - (row - first)


@inline
def signal_at(traffic: Traffic, signal: int, step: int, ego_arc: float) -> int:
    state = int(traffic.signals[min(step, len(traffic.signals) - 1), signal])
    for n in range(len(traffic.holds)):
        if traffic.holds[n, 2] == signal and traffic.holds[n, 0] <= ego_arc < traffic.holds[n, 1]:
            state = int(traffic.holds[n, 3])
    return state
