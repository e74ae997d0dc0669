"""The expert's choice: the fastest of a few speed profiles that touches nobody, and that keeps the rules."""

from __future__ import annotations

import math

from driving.compiled.jit import helper, inline, kernel
from driving.compiled.wide import scratch_table, sqrt
from driving.geometry.boxes import overlap
from driving.geometry.poses import DT, cos_sin
from driving.geometry.tracker import LOOK_AHEAD
from driving.geometry.vehicle import AX, HEADING, STEERING, VX, X, Y, move, tangent
from driving.planners.expert import scene_context as road
from driving.planners.expert.forecast import FORECAST_SIZE, MOST_AGENTS, TICK, TICKS, box_at, forecast
from driving.planners.expert.reference_line import (
    POINTS,
    RAMP,
    detour_span,
    lateral_offset,
    lay_course,
    pose_along,
    road_at,
)
from driving.planners.expert.scene_context import SceneContext
from driving.scene.script import Detour
from driving.support.arrays import Array
from driving.traffic import cues
from driving.traffic.tables import DRIVING, NEVER, PHASE, RED, WAKE, Traffic, signal_at

_SHARES = (1.0, 0.8, 0.6, 0.45, 0.3, 0.18, 0.09)  # of the road's speed
_HORIZON = 30  # ticks
_SURGE, _BRAKING = 2.2, 2.0  # m/s a second from now that it asks for, at most; and m/s² towards a known stop
_WARY_SPEED = 8.0  # m/s, near an actor that waits for the ego
_STEERING_RATE, _LOCK = 1.0, 0.9  # rad/s and rad, in a plan
_PURSUIT, _PURSUIT_TIME, _STEERING_GAIN = 3.5, 0.8, 4.0  # m and s to the point that it steers for; 1/s
_MOST_SPANS = 4
_OVERTAKE, _MAKE_WAY = int(Detour.OVERTAKE), int(Detour.MAKE_WAY)
_HARD, _EASY = 0, 1  # ways to stop

# A speed profile: its top speed, the ticks after which it stops, how hard, and the distance at which it must stand.
_Profile = tuple[float, int, int, float]


@inline
def _reference(context: SceneContext, arc: float, travel: float, speed: float, tick: int, profile: _Profile) -> float:
    """The speed that the tracker is asked to have one second later."""
    top, go_ticks, manner, stop = profile
    left = stop - travel - 1.15 * speed
    wanted = min(min(top, speed + _SURGE), road_at(context, arc + travel + speed, road.SPEED))
    wanted = min(wanted, sqrt(2.0 * _BRAKING * left) if left > 0.3 else 0.0)
    if tick >= go_ticks:
        return 0.0 if manner == _HARD else min(wanted, max(speed - 2.6, 0.0))
    return wanted


@helper
def _clear_for(
    context: SceneContext,
    course: Array,
    forecasts: Array,
    count: int,
    ego: Array,
    arc: float,
    profile: _Profile,
    ticks: int,
    until: float,
    caution: float,
) -> int:
    """For how many ticks a profile touches nobody, through the tracker's lag. TICKS, if it gets `until` metres on."""
    travel, speed, acceleration = 0.0, max(ego[VX], 0.0), ego[AX]
    for tick in range(ticks):
        acceleration += 0.55 * (
            10.0 / 11.0 * (_reference(context, arc, travel, speed, tick, profile) - speed) - acceleration
        )
        travel += TICK * speed
        speed = max(speed + TICK * acceleration, 0.0)
        # Its box here, and again as far along its course as the room that it wants ahead.
        for room in (-caution * min(0.3 * speed, 1.0), caution * min(1.5 + 0.45 * speed, 4.0)):
            x, y, heading = pose_along(course, travel + room)
            cos, sin = cos_sin(heading)
            x, y = x + context.centre_offset * cos, y + context.centre_offset * sin
            box = x, y, cos, sin, context.half_length, context.half_width + caution * min(0.04 * speed, 0.2)
            for n in range(count):
                other = box_at(forecasts, n, tick)
                reach = box[4] + other[4] + 3.0
                if abs(other[0] - x) < reach and abs(other[1] - y) < reach and overlap(box, other):
                    return tick
        if travel > until:
            return TICKS
    return ticks


@inline
def _red_light(context: SceneContext, traffic: Traffic, step: int, arc: float, speed: float) -> float:
    """How far on it must stand for a signal: one that is red at any time before its tail would be across."""
    for n in range(len(context.lights)):
        to_line = context.lights[n, 0] - arc
        if to_line > 90.0:
            break
        can_stop = to_line + 0.5 > 1.25 * speed
        crossing = (to_line + 4.0) / max(speed, 3.0) + 1.5
        for ahead in range(0, min(int(crossing / DT), 80) + 1, 5):
            if can_stop and signal_at(traffic, int(context.lights[n, 1]), step + ahead, arc) == RED:
                return to_line - context.front - 1.0
    return math.inf


@inline
def _wary_speed(traffic: Traffic, drivers: Array, arc: float, removed: Array) -> float:
    top = math.inf
    for d in range(len(traffic.cues)):
        waits = drivers[d, PHASE] == DRIVING and drivers[d, WAKE] == NEVER
        if waits and traffic.cues[d, cues.HEEDS] == cues.NOBODY and not removed[int(traffic.cues[d, cues.AGENT])]:
            ahead = traffic.cues[d, cues.RELEASE] - arc - 3.0 * _WARY_SPEED
            top = min(top, sqrt(_WARY_SPEED**2 + 3.0 * max(ahead, 0.0)))
    return top


@kernel
def decide(
    context: SceneContext,
    traffic: Traffic,
    agents: Array,
    drivers: Array,
    ego: Array,
    step: int,
    arc: float,
    sign: float,
    heeds: bool,
    removed: Array,
    out: Array,
) -> None:
    """World poses `out` (2, 41, 3): its plan, and the course that the plan steers for.

    `sign` is the arc of a sign that it owes a stop. If not `heeds`, it is blind. It ignores the agents that are
    `removed` (A,).
    """
    course, forecasts = scratch_table(0.0, 4, POINTS), scratch_table(0.0, MOST_AGENTS, FORECAST_SIZE)
    spans = scratch_table(0.0, _MOST_SPANS, 3)
    cos, sin = cos_sin(ego[HEADING])
    body = (
        ego[X] + context.centre_offset * cos,
        ego[Y] + context.centre_offset * sin,
        cos,
        sin,
        context.half_length,
        context.half_width,
    )
    speed, top, stop, count, taken = max(ego[VX], 0.0), 100.0, math.inf, 0, 0
    if heeds:
        height = road_at(context, arc, road.Z)
        count = forecast(context, traffic, agents, drivers, step, body, height, removed, forecasts)
        stop = min(_red_light(context, traffic, step, arc, speed), sign - arc - context.front)
        top = min(top, _wary_speed(traffic, drivers, arc, removed))
    for n in range(len(context.detours) if heeds else 0):
        begin, end = detour_span(context, traffic, agents, drivers, n, arc, step)
        if taken == _MOST_SPANS or end + RAMP < arc or begin - RAMP > arc + 100.0:
            continue
        left, cue, reason = context.detours[n, 2], int(context.detours[n, 3]), context.detours[n, 4]
        if cue >= 0 and removed[int(traffic.cues[cue, cues.AGENT])]:
            continue
        spans[taken, 0], spans[taken, 1], spans[taken, 2] = begin, end, left
        taken += 1
        if reason == _MAKE_WAY:
            top = min(top, 6.0)
        aside = lateral_offset(context, ego, arc) / left
        if reason == _OVERTAKE and aside < 0.15 and arc < begin:
            # Go only when the whole pass is clear; until then wait where there is still room to pull out.
            lay_course(context, spans, taken, ego, arc, course)
            passing = (top, TICKS, _EASY, stop)
            if (
                _clear_for(context, course, forecasts, count, ego, arc, passing, TICKS, end + RAMP - arc, 1.0) < TICKS
                or begin - arc > 55.0
            ):
                taken -= 1
                stop = min(stop, begin - RAMP - 1.0 - arc)
    lay_course(context, spans, taken, ego, arc, course)
    top = min(top, max(road_at(context, arc, road.SPEED), road_at(context, arc + 25.0, road.SPEED)))
    _write_plan(context, course, ego, arc, _choose(context, course, forecasts, count, ego, arc, top, stop), out)


@inline
def _choose(
    context: SceneContext, course: Array, forecasts: Array, count: int, ego: Array, arc: float, top: float, stop: float
) -> _Profile:
    """If nothing is clear with room to spare, try without; and then take what stays clear longest."""
    best, longest = (0.0, 0, _HARD, stop), -1
    for caution in (1.0, 0.2):
        for option in range(2 * len(_SHARES) + 2):
            if option < 2 * len(_SHARES):  # keep going, or go for 0.8 s and then stop gently
                profile = (top * _SHARES[option // 2], 4 if option % 2 else TICKS, _EASY, stop)
            else:
                profile = (top, 0, _HARD if option % 2 else _EASY, stop)
            if caution < 1.0:  # cut it fine only to brake or to get away, whichever is clear
                profile = (top, 0, _HARD, stop) if option == 0 else profile
            clear = _clear_for(context, course, forecasts, count, ego, arc, profile, _HORIZON, math.inf, caution)
            if clear >= _HORIZON:
                return profile
            if caution < 1.0 and clear > longest + 2:
                best, longest = profile, clear
    return best


@inline
def _write_plan(context: SceneContext, course: Array, ego: Array, arc: float, profile: _Profile, out: Array) -> None:
    """A drive along the course by pure pursuit, from the ego's own pose and steering.

    The tracker reads a plan's first second as one steady change of speed and of steering. Given the bare course, it
    weaves by a metre after each turn. So that second is made of the very changes that are wanted now.
    """
    x, y, heading, steering, speed = ego[X], ego[Y], ego[HEADING], ego[STEERING], max(ego[VX], 0.0)
    travel = change = rate = 0.0
    for k in range(out.shape[1]):
        out[0, k, 0], out[0, k, 1], out[0, k, 2] = x, y, heading
        cos, sin = cos_sin(heading)
        goal_x, goal_y, _ = pose_along(course, travel + _PURSUIT + _PURSUIT_TIME * speed)
        dx, dy = goal_x - x, goal_y - y
        wanted = math.atan(2.0 * context.wheelbase * (dy * cos - dx * sin) / max(dx * dx + dy * dy, 1.0))
        if k % LOOK_AHEAD == 0:
            change = (_reference(context, arc, travel, speed, k // 2, profile) - speed) / LOOK_AHEAD
        if k == 0:  # at a crawl the tracker obeys only a part
            rate = _STEERING_GAIN * (wanted - steering) * (1.0 + 5.0 / (1.0 + speed * speed))
        elif k >= LOOK_AHEAD:
            rate = _STEERING_GAIN * (wanted - steering)
        here_x, here_y, along = pose_along(course, travel)
        out[1, k, 0], out[1, k, 1], out[1, k, 2] = here_x, here_y, along
        along_cos, along_sin = cos_sin(along)
        travel += (x - here_x) * along_cos + (y - here_y) * along_sin + DT * speed
        x, y, heading = move(x, y, heading, cos, sin, speed, speed * tangent(steering) / context.wheelbase)
        steering = min(max(steering + DT * min(max(rate, -_STEERING_RATE), _STEERING_RATE), -_LOCK), _LOCK)
        speed = max(speed + change, 0.0)
