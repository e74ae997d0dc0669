"""Where the others will be. The expert reads their logs and scripts instead of guessing."""

from __future__ import annotations

import math

from driving.compiled.jit import helper, inline
from driving.geometry.boxes import Box, overlap
from driving.geometry.poses import DT, LEVEL_GAP
from driving.planners.expert.scene_context import SceneContext
from driving.scene.tracks import AgentKind
from driving.support.arrays import Array
from driving.traffic import cues
from driving.traffic.rules import paced_speed, wanted_speed
from driving.traffic.tables import (
    ARC,
    COS,
    DRIVING,
    DUE,
    GONE,
    LEFT,
    NEVER,
    ON_LANES,
    PHASE,
    PRESENT,
    SIN,
    SPEED,
    VX,
    VY,
    WAITING,
    WAKE,
    Traffic,
    X,
    Y,
    Z,
    length_of,
    log_row,
    sample_at,
)

TICK = 0.2  # s between samples
TICKS = 60
MOST_AGENTS = 96
FORECAST_SIZE = TICKS * 6  # a box for each tick
_RANGE = 220.0  # m
_APPEARING = 30  # steps
_ABSENT = 1e9
_PEDESTRIAN = int(AgentKind.PEDESTRIAN)


@inline
def box_at(forecasts: Array, n: int, tick: int) -> Box:
    row = forecasts[n]
    return row[6 * tick], row[6 * tick + 1], row[6 * tick + 2], row[6 * tick + 3], row[6 * tick + 4], row[6 * tick + 5]


@inline
def _put(row: Array, tick: int, box: Box) -> None:
    row[6 * tick], row[6 * tick + 1], row[6 * tick + 2], row[6 * tick + 3], row[6 * tick + 4], row[6 * tick + 5] = box


@inline
def _in_range(ego: Box, ego_z: float, x: float, y: float, z: float, reach: float) -> bool:
    gap = math.hypot(x - ego[0], y - ego[1])
    return gap < reach and abs(z - ego_z) <= LEVEL_GAP + 0.1 * max(gap - 10.0, 0.0)


@helper
def forecast(
    context: SceneContext,
    traffic: Traffic,
    agents: Array,
    drivers: Array,
    step: int,
    ego: Box,
    ego_z: float,
    removed: Array,
    out: Array,
) -> int:
    """Fill rows of `out` with those who matter, and count them. Boxes are widened by the room that each deserves."""
    count = 0
    for d in range(len(traffic.cues)):
        phase = GONE if removed[int(traffic.cues[d, cues.AGENT])] else drivers[d, PHASE]
        if count < MOST_AGENTS and (
            phase == DRIVING or (phase == WAITING and drivers[d, DUE] < step + TICKS * TICK / DT)
        ):
            count += _forecast_cue(context, traffic, drivers[d], d, step, ego, ego_z, out[count])
    for i in range(len(traffic.halves)):
        if removed[i]:
            continue
        first = agents[i]
        if count < MOST_AGENTS and traffic.driven[i] == ON_LANES and first[PRESENT]:
            count += _forecast_straight(first, traffic.halves[i], ego, ego_z, out[count])
        if count == MOST_AGENTS or traffic.driven[i]:
            continue
        for ahead in range(5, _APPEARING + 1, 5):  # one that is not there now may be about to appear
            first = first if first[PRESENT] else traffic.log[log_row(traffic, step + ahead), i]
        if not first[PRESENT] or not _in_range(ego, ego_z, first[X], first[Y], first[Z], 80.0):
            continue
        room = 0.4 if context.kinds[i] == _PEDESTRIAN else 0.0
        for tick in range(TICKS):
            logged = traffic.log[log_row(traffic, step + 2 * (tick + 1)), i]
            x = logged[X] if logged[PRESENT] else _ABSENT
            _put(
                out[count],
                tick,
                (x, logged[Y], logged[COS], logged[SIN], traffic.halves[i, 0] + room, traffic.halves[i, 1] + room),
            )
        behind = (first[X] - ego[0]) * ego[2] + (first[Y] - ego[1]) * ego[3] < 0.0
        count += not (behind and _runs_into(out, count, ego))
    return count


@inline
def _forecast_straight(agent: Array, halves: Array, ego: Box, ego_z: float, row: Array) -> bool:
    """nuPlan's vehicles have no script. They keep their velocity, and those behind the ego brake for it."""
    for tick in range(TICKS):
        ahead = TICK * (tick + 1)
        x, y = agent[X] + ahead * agent[VX], agent[Y] + ahead * agent[VY]
        _put(row, tick, (x, y, agent[COS], agent[SIN], halves[0], halves[1]))
    behind = (agent[X] - ego[0]) * ego[2] + (agent[Y] - ego[1]) * ego[3] < -ego[4]
    return not behind and _in_range(ego, ego_z, agent[X], agent[Y], agent[Z], 80.0)


@helper
def _runs_into(forecasts: Array, n: int, ego: Box) -> bool:
    """Whether it would reach the place where the ego is now, other than head on."""
    for tick in range(TICKS):
        box = box_at(forecasts, n, tick)
        if overlap(box, ego):
            return box[2] * ego[2] + box[3] * ego[3] > -0.6
    return False


@inline
def _forecast_cue(
    context: SceneContext, traffic: Traffic, driver: Array, d: int, step: int, ego: Box, ego_z: float, row: Array
) -> bool:
    """A box spans from where the actor gets at its present speed to where it gets at the speed that it wants."""
    cue, rows = traffic.cues[d], traffic.samples
    i, path = int(cue[cues.AGENT]), int(cue[cues.PATH])
    here = sample_at(traffic, path, driver[ARC])[0]
    if not _in_range(ego, ego_z, rows[here, X], rows[here, Y], rows[here, Z], _RANGE if cue[cues.CRUISE] else 120.0):
        return False
    waiting = driver[PHASE] == WAITING
    dx, dy = rows[here, X] - ego[0], rows[here, Y] - ego[1]
    ahead, aside = dx * ego[2] + dy * ego[3], abs(dy * ego[2] - dx * ego[3])
    if waiting and (driver[DUE] <= step or math.hypot(dx, dy) < 25.0):  # it will not enter until there is room
        return False
    leads = ahead > 0.0 and rows[here, COS] * ego[2] + rows[here, SIN] * ego[3] > 0.7
    # The one that the ego follows may brake.
    slowing = 2.5 * TICK if leads and aside < 1.5 + 0.05 * ahead and not waiting else 0.0
    enters = max(driver[DUE] - step, 0.0) * DT if waiting else 0.0
    wakes = 0.0 if waiting else max(driver[WAKE] - step, 0.0) * DT
    slow = fast = cue[cues.ENTRY_SPEED] if waiting else driver[SPEED]
    near = far = driver[ARC]
    # An ordinary driver that stands is waiting for something, and is not expected to start.
    urge = cue[cues.AGILITY] if cue[cues.AGILITY] else 1.0 if fast > 0.5 else 0.0
    held_up = cue[cues.HEEDS] != cues.NOBODY and fast < 1.5 and math.hypot(dx, dy) < 12.0
    urge = 0.0 if held_up else urge
    length, stays = length_of(traffic, path), cue[cues.STAYS] > 0.0
    room = 0.5 if context.kinds[i] == _PEDESTRIAN else 0.15 if fast > 0.5 else 0.0
    hits = head_on = False
    for tick in range(TICKS):
        time = (tick + 1) * TICK
        if time > enters:
            if time <= wakes or driver[WAKE] == NEVER:
                slow = fast = max(fast - 8.0 * TICK, 0.0)
            else:
                wanted = min(wanted_speed(traffic, d, far), paced_speed(cue, driver, far, step + time / DT))
                fast = min(fast + urge * TICK, max(wanted, fast))
                slow = (
                    max(min(slow, wanted) - slowing, 0.0) if cue[cues.HEEDS] else min(slow + urge * TICK, 0.8 * wanted)
                )
            near, far = min(near + slow * TICK, length + 1.0), min(far + fast * TICK, length + 1.0)
        # Long boxes would cut the corners of a turn.
        half = min(0.5 * (far - near), 5.0)
        at, share = sample_at(traffic, path, near + half)
        x, y = (
            rows[at, X] + share * (rows[at + 1, X] - rows[at, X]),
            rows[at, Y] + share * (rows[at + 1, Y] - rows[at, Y]),
        )
        x, y = x - driver[LEFT] * rows[at, SIN], y + driver[LEFT] * rows[at, COS]
        x = _ABSENT if time <= enters or (near > length and not stays) else x
        box = x, y, rows[at, COS], rows[at, SIN], traffic.halves[i, 0] + half + room, traffic.halves[i, 1] + room
        _put(row, tick, box)
        if not hits and overlap(box, ego):
            hits, head_on = True, box[2] * ego[2] + box[3] * ego[3] < -0.6
    # One that has the ego in its way will brake for it; waiting for that one would leave both standing.
    return not (hits and cue[cues.HEEDS] and not head_on and not leads and not held_up)
