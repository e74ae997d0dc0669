"""How hard a cued actor accelerates."""

from __future__ import annotations

import math

from driving.compiled.jit import helper, inline
from driving.geometry.boxes import Box
from driving.geometry.poses import DT, LEVEL_GAP
from driving.support.arrays import Array
from driving.traffic import cues
from driving.traffic.idm import idm_acceleration
from driving.traffic.tables import (
    ARC,
    BEND_SPEED,
    COS,
    DRIVING,
    EGO_SPEED,
    END_STOP,
    FIRST_SAMPLE,
    FIRST_STOP,
    LAST_SAMPLE,
    PAUSED,
    PHASE,
    PRESENT,
    RED,
    SIN,
    SPEED,
    STOOD_AT,
    STUCK,
    VX,
    VY,
    WAITED,
    WAKE,
    YELLOW,
    Traffic,
    X,
    Y,
    Z,
    agent_box,
    length_of,
    sample_at,
)

HARDEST_BRAKING = 8.0  # m/s²
_MIN_GAP, _HEADWAY, _ACCELERATION, _BRAKING = 1.5, 1.0, 2.0, 3.0  # m, s, m/s², m/s²
_FORESIGHT = 2.5  # s; how early a driver notices somebody who moves into its way
_CLEARANCE = 0.2  # m beside the ego and whatever moves
_BRUSH = -0.4  # m; a logged course has passed all that stands, even where the boxes say otherwise
_DAWDLING = 0.45  # of the cruising speed
_AIM_WINDOW = 2.5  # s; an actor that would miss the ego by less closes that gap
_PACING, _SLOWEST_PACE = 6.0, 1.0  # s that an actor keeps its pace after it would have met the ego; m/s
_AT_THE_LINE, _AT_THE_SIGN = 3.0, 1.0  # m

# The ego as traffic sees it: its box, speed, height and arc, and for how many steps it has stood.
Ego = tuple[Box, float, float, float, int]
NO_EGO: Ego = (1e30, 1e30, 1.0, 0.0, 0.0, 0.0), 0.0, 0.0, 0.0, 0


@inline
def _follow(speed: float, drag: float, gap: float, lead_speed: float) -> float:
    # A leader that pulls away asks for no more than the least gap.
    lead_speed = min(lead_speed, speed + 2.0 * _HEADWAY * (_ACCELERATION * _BRAKING) ** 0.5)
    return idm_acceleration(speed, drag, max(gap, 0.01), lead_speed, _MIN_GAP, _HEADWAY, _ACCELERATION, _BRAKING)


@helper
def wanted_speed(traffic: Traffic, d: int, arc: float) -> float:
    cue = traffic.cues[d]
    bend = traffic.samples[sample_at(traffic, int(cue[cues.PATH]), arc)[0], BEND_SPEED]
    speed = min(cue[cues.CRUISE], 1.4 * bend if cue[cues.AGILITY] else bend)
    return speed * _DAWDLING if arc < cue[cues.SLOW_UNTIL] else speed


@inline
def paced_speed(cue: Array, driver: Array, arc: float, step: float) -> float:
    """The most that an actor does for its `pace`. One that aims keeps its pace from that place on."""
    if cue[cues.PAUSE] < cues.FAR:
        keeps_pace = not driver[PAUSED]
    else:
        keeps_pace = arc > cue[cues.AIM] and step < driver[WAKE] + (cue[cues.REACTION] + _PACING) / DT
    return max(cue[cues.PACE] * driver[EGO_SPEED], _SLOWEST_PACE) if cue[cues.PACE] and keeps_pace else math.inf


@inline
def drift_towards(aim: float, left: float, speed: float) -> float:
    """m/s to the left."""
    most = min(0.2 * speed, 1.2)
    return min(max(1.5 * (aim - left), -most), most)


@inline
def _aimed(cue: Array, arc: float, target: float, ego: Ego) -> float:
    left, ego_time = cue[cues.AIM] - arc, (cue[cues.AIM_EGO] - ego[3]) / max(ego[1], 0.1)
    if left <= 0.0 or not 0.3 < ego_time < 6.0 or abs(left / target - ego_time) > _AIM_WINDOW:
        return target
    return min(max(left / ego_time, 0.45 * target), 1.3 * target)


@inline
def acceleration_of(
    traffic: Traffic, d: int, step: int, agents: Array, drivers: Array, signals: Array, ego: Ego
) -> float:
    cue, arc, speed = traffic.cues[d], drivers[d, ARC], drivers[d, SPEED]
    if step < drivers[d, WAKE] or cue[cues.CRUISE] <= 0.0:
        drivers[d, STUCK] = 0.0
        return -HARDEST_BRAKING
    i, path = int(cue[cues.AGENT]), int(cue[cues.PATH])
    target = min(wanted_speed(traffic, d, arc), paced_speed(cue, drivers[d], arc, step))
    if cue[cues.AGILITY]:
        drag, change = 0.0, min(max(4.0 * (_aimed(cue, arc, target, ego) - speed), -4.0), cue[cues.AGILITY])
    else:
        drag = (speed / target) ** 4
        change = max(_ACCELERATION * (1.0 - drag), -_BRAKING)
    if cue[cues.HEEDS] == cues.NOBODY:
        return change
    if cue[cues.STAYS]:
        change = min(change, _follow(speed, drag, length_of(traffic, path) - arc + _MIN_GAP, 0.0))
    at_line = held = takes_turns = crossed = False
    for n in range(traffic.paths[path, FIRST_STOP], traffic.paths[path, END_STOP]):
        left, signal = traffic.stops[n, 0] - arc, int(traffic.stops[n, 1])
        if left <= -1.0:
            continue
        if signal == cues.UNTIL_STEP:
            halts = step < traffic.stops[n, 2]
        elif signal == cues.STOP_SIGN:
            halts = drivers[d, STOOD_AT] < traffic.stops[n, 0] - _AT_THE_SIGN
            left -= 0.3  # so that it does not creep up to the line
        elif signal == cues.GIVE_WAY:
            at_line |= left < _AT_THE_LINE and traffic.stops[n, 2] > 0.0
            halts = left < 30.0 and speed * speed <= 8.0 * (left + 1.0)
            halts = halts and (busy(traffic, n, i, agents, ego) or _out_of_turn(traffic, n, d, agents, drivers, ego))
        else:
            braking = HARDEST_BRAKING if signals[signal] == RED else _BRAKING if signals[signal] == YELLOW else 0.0
            halts = braking > 0.0 and speed * speed <= 2.0 * braking * (left + 1.0)
        if halts:
            change, held = min(change, _follow(speed, drag, left + _MIN_GAP, 0.0)), True
            takes_turns |= signal != cues.UNTIL_STEP and traffic.stops[n, 2] > 0.0
    drivers[d, WAITED] = drivers[d, WAITED] + 1.0 if at_line else 0.0
    x, y, cos, sin = agents[i, X], agents[i, Y], agents[i, COS], agents[i, SIN]
    sight = 15.0 + speed * (2.0 + speed / (2.0 * _BRAKING))
    for j in range(len(traffic.halves)):
        dx, dy = agents[j, X] - x, agents[j, Y] - y
        if (dx * cos + dy * sin > 0.0) & (dx * dx + dy * dy < sight * sight) & (agents[j, PRESENT] > 0.0):
            vx, vy = agents[j, VX], agents[j, VY]
            margin = _CLEARANCE if traffic.driven[j] or vx * vx + vy * vy > 0.25 else _BRUSH
            gap, lead = in_the_way(traffic, d, arc, speed, agent_box(traffic, agents, j), vx, vy, agents[j, Z], margin)
            if gap < sight:
                change = min(change, _follow(speed, drag, gap, lead))
                crossed |= gap < _AT_THE_LINE and agents[j, COS] * cos + agents[j, SIN] * sin < 0.5
    box = ego[0]
    dx, dy = box[0] - x, box[1] - y
    # One that aims at the ego insists on its right of way, until the ego has slowed or is through.
    insists = cue[cues.AIM] >= 0.0 and ego[1] > cue[cues.INSISTS_ABOVE] and ego[3] < cue[cues.AIM_EGO] + 3.0
    if not insists and dx * cos + dy * sin > 0.0 and dx * dx + dy * dy < sight * sight:
        gap, lead = in_the_way(traffic, d, arc, speed, box, ego[1] * box[2], ego[1] * box[3], ego[2], _CLEARANCE)
        if gap < sight:
            change = min(change, _follow(speed, drag, gap, lead))
            crossed |= gap < _AT_THE_LINE and box[2] * cos + box[3] * sin < 0.5
    # A stop further on excuses standing in a queue, but not standing nose to nose in a junction.
    if held and not (crossed and takes_turns):
        drivers[d, STUCK] = 0.0
    return change


@inline
def busy(traffic: Traffic, n: int, i: int, agents: Array, ego: Ego) -> bool:
    """Whether crossing traffic moves through a junction, or the ego is in it, at it, or within 3 s of it."""
    x, y, radius = traffic.stops[n, 3], traffic.stops[n, 4], traffic.stops[n, 5]
    cos, sin = agents[i, COS], agents[i, SIN]
    taken = _yields_to_ego(traffic, n, cos, sin, ego)
    for j in range(len(traffic.halves)):
        dx, dy = agents[j, X] - x, agents[j, Y] - y
        if dx * dx + dy * dy < radius * radius and agents[j, PRESENT]:
            moving = agents[j, VX] * agents[j, VX] + agents[j, VY] * agents[j, VY] > 0.25
            taken |= moving and agents[j, COS] * cos + agents[j, SIN] * sin < 0.9
    return taken


@inline
def _yields_to_ego(traffic: Traffic, n: int, cos: float, sin: float, ego: Ego) -> bool:
    x, y, radius, box = traffic.stops[n, 3], traffic.stops[n, 4], traffic.stops[n, 5], ego[0]
    approaching = (x - box[0]) * box[2] + (y - box[1]) * box[3] > 0.0
    near = math.hypot(x - box[0], y - box[1]) < radius + (4.0 + 3.0 * ego[1] if approaching else 0.0)
    return near and box[2] * cos + box[3] * sin < 0.9


@helper
def _out_of_turn(traffic: Traffic, n: int, d: int, agents: Array, drivers: Array, ego: Ego) -> bool:
    """Whether somebody at another mouth of the junction has waited longer, and only for it to clear.

    Without turns, steady traffic on one road would keep the other waiting for ever.
    """
    stops, i = traffic.stops, int(traffic.cues[d, cues.AGENT])
    for other in range(len(traffic.cues) if stops[n, 2] else 0):
        if drivers[other, PHASE] != DRIVING or drivers[other, WAITED] <= max(stops[n, 2], drivers[d, WAITED]):
            continue
        j, path = int(traffic.cues[other, cues.AGENT]), int(traffic.cues[other, cues.PATH])
        cos, sin = agents[j, COS], agents[j, SIN]
        if cos * agents[i, COS] + sin * agents[i, SIN] >= 0.9 or _yields_to_ego(traffic, n, cos, sin, ego):
            continue
        for m in range(traffic.paths[path, FIRST_STOP], traffic.paths[path, END_STOP]):
            same_junction = stops[m, 3] == stops[n, 3] and stops[m, 4] == stops[n, 4]
            if same_junction and -1.0 < stops[m, 0] - drivers[other, ARC] < _AT_THE_LINE:
                return True
    return False


@helper
def in_the_way(
    traffic: Traffic, d: int, arc: float, speed: float, box: Box, vx: float, vy: float, z: float, margin: float
) -> tuple[float, float]:
    """The gap to a box that is on a driver's path, or will get there first, and its speed along the path."""
    i, path = int(traffic.cues[d, cues.AGENT]), int(traffic.cues[d, cues.PATH])
    rows, density = traffic.samples, traffic.density[path]
    first, last = traffic.paths[path, FIRST_SAMPLE], traffic.paths[path, LAST_SAMPLE]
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
        if traffic.cues[d, cues.HEEDS] != cues.ALL_IT_FORESEES or closing < 0.3 or clearance > closing * _FORESIGHT:
            return math.inf, 0.0
        # Whoever reaches the shared place first goes first.
        time = clearance / closing
        if gap + lead * time < speed * time:
            return math.inf, 0.0
        gap += min(lead, 0.0) * time
    return gap, max(lead, 0.0)
