"""Traffic that replays a log, except for the vehicles that follow a course by IDM."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from driving.compiled.jit import helper, inline, kernel
from driving.compiled.pack import Pack, array
from driving.geometry.boxes import Box, overlap
from driving.geometry.idm import idm_acceleration
from driving.geometry.polylines import interpolate
from driving.geometry.poses import DT, LEVEL_GAP, cos_sin, wrap
from driving.support.arrays import Array

# Columns of a live agent, in the world frame.
X, Y, HEADING, VX, VY, Z, COS, SIN, PRESENT = range(9)
AGENT_COLUMNS = 9
# Columns of a driver.
ARC, SPEED, NEXT_SPEED, PHASE = range(4)
DRIVER_COLUMNS = 4
_WAITING, _DRIVING, _GONE = 0.0, 1.0, 2.0
# Columns of a course's samples: X, Y, HEADING, then these. Z, COS and SIN are as for an agent.
_TARGET = 3
# Columns of the table of courses.
_AGENT, _ENTRY_STEP, _FIRST_SAMPLE, _LAST_SAMPLE, _FIRST_STOP, _END_STOP, _STAYS = range(7)

YELLOW, RED = 2, 3  # as in SignalState
_MIN_GAP, _HEADWAY, _ACCELERATION, _BRAKING = 1.5, 1.0, 2.0, 3.0  # m, s, m/s², m/s²
_HARDEST_BRAKING = 8.0
_CORNERING = 2.5  # m/s², sideways
_FORESIGHT = 2.5  # s; how early a driver notices somebody who moves into its way
_CLEARANCE = 0.2  # m beside the ego and whatever moves
_BRUSH = -0.4  # m; a logged course has passed all that stands, even where the boxes say otherwise


class Stop(NamedTuple):
    """A place where the vehicle's centre waits: for a signal, or until a step."""

    arc: float
    signal: int = -1
    until: int = 0


class Course(NamedTuple):
    """Where one vehicle drives."""

    arc: Array  # (n,) m from 0, rising
    poses: Array  # (n, 4) x, y, unwrapped heading, z
    speed: float  # at entry, m/s
    target_speed: float
    entry_step: int = 0
    stops: Sequence[Stop] = ()
    stays: bool = False  # it halts at the end; otherwise it leaves the scene there


class Traffic(Pack):
    log = array(float, 3)  # (steps + 1, A, AGENT_COLUMNS)
    signals = array(np.uint8, 2)  # (steps + 1, S)
    halves = array(float, 2)  # (A, 2) half length and width
    driven = array(np.uint8, 1)  # (A,) it has a course
    courses = array(np.int64, 2)  # (D, 7)
    starts = array(float, 2)  # (D, 2) speed at entry, and samples a metre
    samples = array(float, 2)  # (P, 8) evenly spaced along each course
    stops = array(float, 2)  # (N, 3)


traffic_at = Traffic.opener()


def make_traffic(
    states: Array, z: Array, valid: Array, size: Array, signals: Array, courses: Mapping[int, Course]
) -> Traffic:
    """From states (A, T, 5), z and valid (A, T), sizes (A, 2+), signal states (S, T), and courses by agent."""
    heading = states[..., 2]
    log = np.concatenate([states, np.stack([z, np.cos(heading), np.sin(heading), valid], axis=-1)], axis=-1)
    table, starts, samples = [], [], [np.zeros((0, 8))]
    stops: list[Stop] = []
    first = 0
    for agent, course in courses.items():
        rows = _sample(course)
        last = first + len(rows) - 1
        table.append((agent, course.entry_step, first, last, len(stops), len(stops) + len(course.stops), course.stays))
        starts.append((course.speed, (len(rows) - 1) / course.arc[-1]))
        samples.append(rows)
        stops.extend(course.stops)
        first = last + 1
    return Traffic.build(
        log=log.transpose(1, 0, 2),
        signals=signals.T,
        halves=size[:, :2] / 2,
        driven=np.isin(np.arange(len(states)), list(courses)),
        courses=np.array(table, np.int64).reshape(-1, 7),
        starts=np.array(starts).reshape(-1, 2),
        samples=np.concatenate(samples),
        stops=np.array(stops, np.float64).reshape(-1, 3),
    )


def _sample(course: Course) -> Array:
    arc = np.linspace(0.0, course.arc[-1], math.ceil(course.arc[-1]) + 1)
    x, y, heading, z = interpolate(arc, course.arc, course.poses).T
    curvature = np.abs(np.interp(arc + 3.0, arc, heading) - np.interp(arc - 3.0, arc, heading)) / 6.0
    squares = np.minimum(course.target_speed**2, _CORNERING / np.maximum(curvature, 1e-9))
    # Slow down for a bend ahead at 1.5 m/s².
    squares = np.minimum.accumulate((squares + 3.0 * arc)[::-1])[::-1] - 3.0 * arc
    target = np.sqrt(np.maximum(squares, 1.0))
    return np.column_stack([x, y, heading, target, np.zeros(len(arc)), z, np.cos(heading), np.sin(heading)])


@inline
def agent_box(traffic: Traffic, agents: Array, i: int) -> Box:
    return agents[i, X], agents[i, Y], agents[i, COS], agents[i, SIN], traffic.halves[i, 0], traffic.halves[i, 1]


@helper
def advance_traffic(
    traffic: Traffic, step: int, agents: Array, drivers: Array, signals: Array, ego: Box, ego_speed: float, ego_z: float
) -> None:
    """Bring the live agents, drivers and signals to `step`. Drivers decide at once, from the step before."""
    courses = traffic.courses
    for d in range(len(courses)):
        if step == 0:
            drivers[d, PHASE] = _WAITING
            agents[courses[d, _AGENT], PRESENT] = 0.0
        elif drivers[d, PHASE] == _DRIVING:
            change = _acceleration(traffic, d, step, agents, drivers, signals, ego, ego_speed, ego_z)
            drivers[d, NEXT_SPEED] = max(drivers[d, SPEED] + DT * max(change, -_HARDEST_BRAKING), 0.0)
    log = traffic.log[step]
    for i in range(len(log)):
        if not traffic.driven[i]:
            for column in range(AGENT_COLUMNS):
                agents[i, column] = log[i, column]
    for s in range(traffic.signals.shape[1]):
        signals[s] = traffic.signals[step, s]
    for d in range(len(courses)):
        if drivers[d, PHASE] == _DRIVING:
            drivers[d, ARC] += 0.5 * DT * (drivers[d, SPEED] + drivers[d, NEXT_SPEED])
            drivers[d, SPEED] = drivers[d, NEXT_SPEED]
            _place(traffic, d, agents, drivers)
    for d in range(len(courses)):
        if drivers[d, PHASE] == _WAITING and step >= courses[d, _ENTRY_STEP]:
            drivers[d, ARC], drivers[d, SPEED] = 0.0, traffic.starts[d, 0]
            if step == 0 or _entry_is_clear(traffic, d, agents, ego, ego_z):
                drivers[d, PHASE] = _DRIVING
                _place(traffic, d, agents, drivers)


@helper
def _place(traffic: Traffic, d: int, agents: Array, drivers: Array) -> None:
    i, first, last = traffic.courses[d, _AGENT], traffic.courses[d, _FIRST_SAMPLE], traffic.courses[d, _LAST_SAMPLE]
    position = drivers[d, ARC] * traffic.starts[d, 1]
    if position > last - first:
        if not traffic.courses[d, _STAYS]:
            drivers[d, PHASE], agents[i, PRESENT] = _GONE, 0.0
            return
        position, drivers[d, SPEED] = float(last - first), 0.0
        drivers[d, ARC] = position / traffic.starts[d, 1]
    rows, row = traffic.samples, min(first + int(position), last - 1)
    share = position - (row - first)
    for column in (X, Y, HEADING, Z):
        agents[i, column] = rows[row, column] + share * (rows[row + 1, column] - rows[row, column])
    cos, sin = cos_sin(agents[i, HEADING])
    agents[i, HEADING], agents[i, COS], agents[i, SIN], agents[i, PRESENT] = wrap(agents[i, HEADING]), cos, sin, 1.0
    agents[i, VX], agents[i, VY] = drivers[d, SPEED] * cos, drivers[d, SPEED] * sin


@inline
def _entry_is_clear(traffic: Traffic, d: int, agents: Array, ego: Box, ego_z: float) -> bool:
    """A vehicle that enters late waits until it would not land on the ego or another driver, or just behind one."""
    i, row = traffic.courses[d, _AGENT], traffic.samples[traffic.courses[d, _FIRST_SAMPLE]]
    room = 0.25 * traffic.starts[d, 0] ** 2 / _HARDEST_BRAKING
    x, y = row[X] + room * row[COS], row[Y] + room * row[SIN]
    box = x, y, row[COS], row[SIN], traffic.halves[i, 0] + room + 0.5, traffic.halves[i, 1]
    clear = abs(row[Z] - ego_z) > LEVEL_GAP or not overlap(box, ego)
    for other in range(len(traffic.courses)):
        j = traffic.courses[other, _AGENT]
        if agents[j, PRESENT] and abs(row[Z] - agents[j, Z]) <= LEVEL_GAP:
            clear &= not overlap(box, agent_box(traffic, agents, j))
    return clear


@inline
def _follow(speed: float, drag: float, gap: float, lead_speed: float) -> float:
    # A leader that pulls away asks for no more than the least gap.
    lead_speed = min(lead_speed, speed + 2.0 * _HEADWAY * (_ACCELERATION * _BRAKING) ** 0.5)
    return idm_acceleration(speed, drag, max(gap, 0.01), lead_speed, _MIN_GAP, _HEADWAY, _ACCELERATION, _BRAKING)


@inline
def _acceleration(
    traffic: Traffic,
    d: int,
    step: int,
    agents: Array,
    drivers: Array,
    signals: Array,
    ego: Box,
    ego_speed: float,
    ego_z: float,
) -> float:
    course, arc, speed = traffic.courses[d], drivers[d, ARC], drivers[d, SPEED]
    i, density = course[_AGENT], traffic.starts[d, 1]
    drag = (speed / traffic.samples[course[_FIRST_SAMPLE] + int(arc * density), _TARGET]) ** 4
    change = max(_ACCELERATION * (1.0 - drag), -_BRAKING)
    if course[_STAYS]:
        left = (course[_LAST_SAMPLE] - course[_FIRST_SAMPLE]) / density - arc
        change = min(change, _follow(speed, drag, left + _MIN_GAP, 0.0))
    for n in range(course[_FIRST_STOP], course[_END_STOP]):
        left, signal = traffic.stops[n, 0] - arc, int(traffic.stops[n, 1])
        if signal < 0:
            halts = step < traffic.stops[n, 2]
        else:
            braking = _HARDEST_BRAKING if signals[signal] == RED else _BRAKING if signals[signal] == YELLOW else 0.0
            halts = braking > 0.0 and speed * speed <= 2.0 * braking * (left + 1.0)
        if halts and left > -1.0:
            change = min(change, _follow(speed, drag, left + _MIN_GAP, 0.0))
    x, y, cos, sin = agents[i, X], agents[i, Y], agents[i, COS], agents[i, SIN]
    sight = 15.0 + speed * (2.0 + speed / (2.0 * _BRAKING))
    for j in range(len(traffic.halves)):
        dx, dy = agents[j, X] - x, agents[j, Y] - y
        if (dx * cos + dy * sin > 0.0) & (dx * dx + dy * dy < sight * sight) & (agents[j, PRESENT] > 0.0):
            vx, vy = agents[j, VX], agents[j, VY]
            margin = _CLEARANCE if traffic.driven[j] or vx * vx + vy * vy > 0.25 else _BRUSH
            box = agent_box(traffic, agents, j)
            gap, lead = _in_the_way(traffic, d, arc, speed, box, vx, vy, agents[j, Z], margin)
            if gap < sight:
                change = min(change, _follow(speed, drag, gap, lead))
    dx, dy = ego[0] - x, ego[1] - y
    if dx * cos + dy * sin > 0.0 and dx * dx + dy * dy < sight * sight:
        gap, lead = _in_the_way(traffic, d, arc, speed, ego, ego_speed * ego[2], ego_speed * ego[3], ego_z, _CLEARANCE)
        if gap < sight:
            change = min(change, _follow(speed, drag, gap, lead))
    return change


@helper
def _in_the_way(
    traffic: Traffic, d: int, arc: float, speed: float, box: Box, vx: float, vy: float, z: float, margin: float
) -> tuple[float, float]:
    """The gap to a box that is on a driver's course, or will get there first, and its speed along the course."""
    rows, density = traffic.samples, traffic.starts[d, 1]
    i, first, last = traffic.courses[d, _AGENT], traffic.courses[d, _FIRST_SAMPLE], traffic.courses[d, _LAST_SAMPLE]
    position, row, ahead, aside = arc * density, first, 0.0, 0.0
    for _ in range(3):
        row = first + int(min(max(position + 0.5, 0.0), last - first))
        dx, dy = box[0] - rows[row, X], box[1] - rows[row, Y]
        ahead, aside = dx * rows[row, COS] + dy * rows[row, SIN], dy * rows[row, COS] - dx * rows[row, SIN]
        position = row - first + ahead * density
    cos, sin = rows[row, COS], rows[row, SIN]
    along, across = abs(box[2] * cos + box[3] * sin), abs(box[3] * cos - box[2] * sin)
    gap = position / density - arc - traffic.halves[i, 0] - (box[4] * along + box[5] * across)
    clearance = abs(aside) - traffic.halves[i, 1] - (box[4] * across + box[5] * along) - margin
    if position <= arc * density or abs(ahead) > 10.0 or abs(z - rows[row, Z]) > LEVEL_GAP:
        return math.inf, 0.0
    lead, closing = vx * cos + vy * sin, (vx * sin - vy * cos) * math.copysign(1.0, aside)
    if clearance > 0.0:
        if closing < 0.3 or clearance > closing * _FORESIGHT:
            return math.inf, 0.0
        # Whoever reaches the shared place first goes first.
        time = clearance / closing
        if gap + lead * time < speed * time:
            return math.inf, 0.0
        gap += min(lead, 0.0) * time
    return gap, max(lead, 0.0)


@kernel
def _run(traffic: Traffic, agents: Array, drivers: Array, signals: Array, out: Array) -> None:
    for step in range(len(out)):
        advance_traffic(traffic, step, agents, drivers, signals, (1e30, 1e30, 1.0, 0.0, 0.0, 0.0), 0.0, 0.0)
        for i in range(len(agents)):
            for column in range(AGENT_COLUMNS):
                out[step, i, column] = agents[i, column]


def run_traffic(traffic: Traffic) -> Array:
    """All steps (A, T, AGENT_COLUMNS), with no ego."""
    out = np.empty(traffic.log.shape)
    drivers = np.zeros((len(traffic.courses), DRIVER_COLUMNS))
    _run(traffic, np.zeros(out.shape[1:]), drivers, np.zeros(traffic.signals.shape[1], np.uint8), out)
    return out.transpose(1, 0, 2)
