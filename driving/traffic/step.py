"""One step of traffic: replay the log, and let cued actors enter, move and leave."""

from __future__ import annotations

import numpy as np

from driving.compiled.jit import helper, inline, kernel
from driving.geometry.boxes import overlap
from driving.geometry.poses import DT, LEVEL_GAP, cos_sin, wrap
from driving.support.arrays import Array
from driving.traffic import cues
from driving.traffic.rules import HARDEST_BRAKING, NO_EGO, Ego, acceleration_of, drift_towards
from driving.traffic.tables import (
    ACCELERATION,
    AGENT_COLUMNS,
    AIM_LEFT,
    ARC,
    COS,
    DORMANT,
    DRIVER_COLUMNS,
    DRIVING,
    DUE,
    EGO_SPEED,
    GONE,
    HEADING,
    LEARNED,
    LEFT,
    NEVER,
    NEXT_HEADING,
    NEXT_SPEED,
    NEXT_X,
    NEXT_Y,
    PAUSED,
    PHASE,
    PRESENT,
    PUSH,
    SIN,
    SPEED,
    STEERED,
    STOOD_AT,
    STUCK,
    VX,
    VY,
    WAITED,
    WAITING,
    WAKE,
    WHEEL,
    Traffic,
    X,
    Y,
    Z,
    agent_box,
    length_of,
    log_row,
    sample_at,
)

_STOOD = 0.06  # m/s
_RESPONSE = 0.3  # of the way to a learned acceleration, in a step
_GRIDLOCK_STEPS = 200  # a scripted actor that stands this long, for no signal, is taken off the road
_MERCY_STEPS = 350  # streams pause while the ego has stood this long, since two of them may leave no common gap
_CATCH_UP = 1.5  # s by which a timed vehicle may enter late; its aim makes up for them
_WAITING_ZONE = 30.0  # m before a stream, in which an ego that stands is waiting for a gap


@helper
def advance_traffic(traffic: Traffic, step: int, agents: Array, drivers: Array, signals: Array, ego: Ego) -> None:
    """Bring the live agents, drivers and signals to `step`. Drivers decide at once, from the step before."""
    table, ego_arc = traffic.cues, ego[3]
    for d in range(len(table)):
        if step == 0:
            drivers[d, PHASE], agents[int(table[d, cues.AGENT]), PRESENT] = DORMANT, 0.0
        elif drivers[d, PHASE] == DRIVING and not drivers[d, STEERED]:
            _take_cues(table[d], drivers[d], step, ego)
            if drivers[d, LEARNED]:
                drivers[d, WAITED] = 0.0
                change = drivers[d, ACCELERATION] + _RESPONSE * (drivers[d, PUSH] - drivers[d, ACCELERATION])
            else:
                change = acceleration_of(traffic, d, step, agents, drivers, signals, ego)
            drivers[d, NEXT_SPEED] = max(drivers[d, SPEED] + DT * max(change, -HARDEST_BRAKING), 0.0)
            drivers[d, ACCELERATION] = (drivers[d, NEXT_SPEED] - drivers[d, SPEED]) / DT
    log = traffic.log[log_row(traffic, step)]
    for i in range(len(log)):
        if not traffic.driven[i]:
            for column in range(AGENT_COLUMNS):
                agents[i, column] = log[i, column]
    for s in range(traffic.signals.shape[1]):
        signals[s] = traffic.signals[min(step, len(traffic.signals) - 1), s]
    for n in range(len(traffic.holds)):
        if traffic.holds[n, 0] <= ego_arc < traffic.holds[n, 1]:
            signals[int(traffic.holds[n, 2])] = int(traffic.holds[n, 3])
    for d in range(len(table)):
        if drivers[d, PHASE] == DRIVING:
            _move(traffic, d, step, agents, drivers, ego_arc)
    for d in range(len(table)):
        if drivers[d, PHASE] == DORMANT and ego_arc >= table[d, cues.APPEAR]:
            late = max(-table[d, cues.START], 0.0) / max(table[d, cues.CRUISE], 0.1) / DT
            drivers[d, PHASE], drivers[d, DUE] = WAITING, max(step + late, table[d, cues.ENTRY_STEP])
            drivers[d, ARC] = max(table[d, cues.START], 0.0)
        if drivers[d, PHASE] == WAITING and step >= drivers[d, DUE]:
            _enter(traffic, d, step, agents, drivers, ego)


@inline
def _take_cues(cue: Array, driver: Array, step: int, ego: Ego) -> None:
    if driver[WAKE] == NEVER or (cue[cues.PAUSE] < cues.FAR and not driver[PAUSED]):
        driver[EGO_SPEED] = ego[1]
    if driver[WAKE] == NEVER and ego[3] + max(ego[1], 0.0) * cue[cues.REACTION] >= cue[cues.RELEASE]:
        driver[WAKE] = step + cue[cues.DELAY]
    if not driver[PAUSED] and ego[3] >= cue[cues.PAUSE]:
        driver[WAKE], driver[PAUSED] = step + cue[cues.DELAY], 1.0


@inline
def _move(traffic: Traffic, d: int, step: int, agents: Array, drivers: Array, ego_arc: float) -> None:
    cue, driver = traffic.cues[d], drivers[d]
    if not driver[STEERED]:
        driver[ARC] += 0.5 * DT * (driver[SPEED] + driver[NEXT_SPEED])
    driver[SPEED], driver[STUCK] = driver[NEXT_SPEED], driver[STUCK] + 1.0 if driver[NEXT_SPEED] < 0.1 else 0.0
    if driver[SPEED] < _STOOD:
        driver[STOOD_AT] = driver[ARC]
    length = length_of(traffic, int(cue[cues.PATH]))
    if driver[ARC] > length and cue[cues.STAYS]:
        driver[ARC], driver[SPEED] = length, 0.0
    stuck = max(driver[STUCK], driver[WAITED]) > _GRIDLOCK_STEPS
    stuck = stuck and cue[cues.APPEAR] > -cues.FAR and not cue[cues.STAYS]
    if driver[ARC] > length or ego_arc >= cue[cues.VANISH] or stuck:
        agents[int(cue[cues.AGENT]), PRESENT] = 0.0
        driver[PHASE], driver[ARC] = WAITING if cue[cues.PERIOD] else GONE, 0.0
        # It stays away for a step at least, so that nobody sees it jump.
        driver[DUE] = max(driver[DUE], step + 2)
    else:
        _place(traffic, d, agents, drivers)
        if not driver[STEERED] and (driver[LEFT] or driver[AIM_LEFT]):
            _move_aside(driver, agents[int(cue[cues.AGENT])])


@inline
def _move_aside(driver: Array, agent: Array) -> None:
    cos, sin, drift = agent[COS], agent[SIN], drift_towards(driver[AIM_LEFT], driver[LEFT], driver[SPEED])
    driver[LEFT] += DT * drift
    agent[X], agent[Y] = agent[X] - driver[LEFT] * sin, agent[Y] + driver[LEFT] * cos
    agent[VX], agent[VY] = agent[VX] - drift * sin, agent[VY] + drift * cos
    agent[HEADING] = wrap(agent[HEADING] + drift / max(driver[SPEED], 1e-9))
    agent[COS], agent[SIN] = cos_sin(agent[HEADING])


@helper
def _place(traffic: Traffic, d: int, agents: Array, drivers: Array) -> None:
    i, rows = int(traffic.cues[d, cues.AGENT]), traffic.samples
    row, share = sample_at(traffic, int(traffic.cues[d, cues.PATH]), drivers[d, ARC])
    for column in (X, Y, HEADING, Z):
        agents[i, column] = rows[row, column] + share * (rows[row + 1, column] - rows[row, column])
    if drivers[d, STEERED]:
        agents[i, X], agents[i, Y], agents[i, HEADING] = (
            drivers[d, NEXT_X],
            drivers[d, NEXT_Y],
            drivers[d, NEXT_HEADING],
        )
    cos, sin = cos_sin(agents[i, HEADING])
    agents[i, HEADING], agents[i, COS], agents[i, SIN], agents[i, PRESENT] = wrap(agents[i, HEADING]), cos, sin, 1.0
    agents[i, VX], agents[i, VY] = drivers[d, SPEED] * cos, drivers[d, SPEED] * sin


@inline
def _enter(traffic: Traffic, d: int, step: int, agents: Array, drivers: Array, ego: Ego) -> None:
    cue, driver = traffic.cues[d], drivers[d]
    if ego[3] >= cue[cues.VANISH]:
        driver[PHASE] = GONE
        return
    if cue[cues.PERIOD] and cue[cues.AGILITY] and ego[4] > _MERCY_STEPS:
        return
    if cue[cues.NOTICE]:
        left = cue[cues.AIM_EGO] - ego[3]
        near = left <= max(ego[1], 0.0) * cue[cues.NOTICE]
        early = left <= max(ego[1], 0.0) * (cue[cues.NOTICE] - _CATCH_UP) and step < driver[DUE] + 1.0
        if early or (ego[4] > 0 and left < _WAITING_ZONE):
            driver[PHASE] = GONE
        if driver[PHASE] == GONE or not near:
            return
    unconditional = cue[cues.HEEDS] == cues.NOBODY or (step == 0 and not cue[cues.PERIOD])
    if unconditional or _entry_is_clear(traffic, d, driver[ARC], agents, ego):
        driver[PHASE], driver[SPEED], driver[PAUSED], driver[STUCK] = DRIVING, cue[cues.ENTRY_SPEED], 0.0, 0.0
        driver[LEARNED] = driver[ACCELERATION] = driver[AIM_LEFT] = driver[LEFT] = driver[WAITED] = 0.0
        driver[STEERED], driver[WHEEL], driver[STOOD_AT] = 0.0, 0.0, -cues.FAR
        driver[WAKE], driver[EGO_SPEED] = NEVER if cue[cues.RELEASE] > -cues.FAR else 0.0, ego[1]
        driver[DUE] = step + cue[cues.PERIOD] - driver[ARC] / max(cue[cues.CRUISE], 0.1) / DT
        _place(traffic, d, agents, drivers)
    elif cue[cues.PERIOD] and driver[ARC] > 0.0:  # its place in the stream is taken, so it sits this round out
        driver[DUE], driver[ARC] = step + cue[cues.PERIOD] - driver[ARC] / cue[cues.CRUISE] / DT, 0.0


@inline
def _entry_is_clear(traffic: Traffic, d: int, arc: float, agents: Array, ego: Ego) -> bool:
    """An actor waits until it would not land on the ego or another driver, or just behind one."""
    cue = traffic.cues[d]
    i, row = int(cue[cues.AGENT]), traffic.samples[sample_at(traffic, int(cue[cues.PATH]), arc)[0]]
    room = 0.25 * cue[cues.ENTRY_SPEED] ** 2 / HARDEST_BRAKING
    x, y = row[X] + room * row[COS], row[Y] + room * row[SIN]
    box = x, y, row[COS], row[SIN], traffic.halves[i, 0] + room + 0.5, traffic.halves[i, 1]
    mine = ego[0]
    if cue[cues.PERIOD]:  # it need not appear just here, so it also keeps out of the ego's next 2 s
        lead = max(ego[1], 0.0)
        mine = mine[0] + lead * mine[2], mine[1] + lead * mine[3], mine[2], mine[3], mine[4] + lead + 6.0, mine[5]
    clear = abs(row[Z] - ego[2]) > LEVEL_GAP or not overlap(box, mine)
    for j in range(len(traffic.halves)):
        if traffic.driven[j] and agents[j, PRESENT] and abs(row[Z] - agents[j, Z]) <= LEVEL_GAP:
            clear &= not overlap(box, agent_box(traffic, agents, j))
    return clear


@kernel
def _run(traffic: Traffic, agents: Array, drivers: Array, signals: Array, out: Array) -> None:
    for step in range(len(out)):
        advance_traffic(traffic, step, agents, drivers, signals, NO_EGO)
        for i in range(len(agents)):
            for column in range(AGENT_COLUMNS):
                out[step, i, column] = agents[i, column]


def run_traffic(traffic: Traffic, steps: int | None = None) -> Array:
    """So many steps, or all of the log's (A, T, AGENT_COLUMNS), with no ego."""
    out = np.empty((steps or len(traffic.log), *traffic.log.shape[1:]))
    drivers = np.zeros((len(traffic.cues), DRIVER_COLUMNS))
    _run(traffic, np.zeros(out.shape[1:]), drivers, np.zeros(traffic.signals.shape[1], np.uint8), out)
    return out.transpose(1, 0, 2)
