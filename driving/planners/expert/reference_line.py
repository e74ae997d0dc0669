"""The line that the expert follows: the centerline, its detours, and a smooth way back from wherever the ego is."""

from __future__ import annotations

import math

from driving.compiled.jit import helper, inline
from driving.geometry.poses import cos_sin, wrap
from driving.planners.expert import scene_context as road
from driving.planners.expert.scene_context import SceneContext
from driving.scene.script import Detour
from driving.support.arrays import Array
from driving.traffic import cues
from driving.traffic.tables import ARC, COS, DRIVING, PHASE, SIN, SPEED, WAKE, Traffic

POINTS = 160  # a metre apart along the route, from the ego's place on it
RAMP = 14.0  # m in which it changes lane
# Rows of a course.
X, Y, HEADING, LEFT = range(4)
_OVERTAKE, _MAKE_WAY = int(Detour.OVERTAKE), int(Detour.MAKE_WAY)
_SLACK = 0.5  # m, and a quarter of it in rad: smaller errors are left to the steering


@inline
def road_at(context: SceneContext, arc: float, column: int) -> float:
    arc = min(max(arc, 0.0), len(context.road) - 1.001)
    i = int(arc)
    return context.road[i, column] + (arc - i) * (context.road[i + 1, column] - context.road[i, column])


@inline
def _ease(share: float) -> float:
    share = min(max(share, 0.0), 1.0)
    return share * share * (3.0 - 2.0 * share)


@helper
def detour_span(
    context: SceneContext, traffic: Traffic, agents: Array, drivers: Array, n: int, arc: float, step: int
) -> tuple[float, float]:
    """The ego arcs between which it must be fully aside. They are empty when the detour is not needed."""
    begin, end, d, reason = (
        context.detours[n, 0],
        context.detours[n, 1],
        int(context.detours[n, 3]),
        context.detours[n, 4],
    )
    if reason == _OVERTAKE:
        if d >= 0:
            moved, speed = drivers[d, ARC], drivers[d, SPEED] if drivers[d, WAKE] <= step else 0.0
            pace = road_at(context, arc, road.SPEED)
            begin, end = begin + moved, end + moved
            end += speed * max(end + 3.0 - arc, 0.0) / max(pace - speed, 2.0)
        return begin - context.front, end + 2.0
    if reason == _MAKE_WAY:
        if drivers[d, PHASE] != DRIVING:
            return math.inf, -math.inf
        other = agents[int(traffic.cues[d, cues.AGENT])]
        lead = (other[0] - road_at(context, arc, road.X)) * other[COS] + (
            other[1] - road_at(context, arc, road.Y)
        ) * other[SIN]
        return (begin, arc + 3.0 * RAMP) if lead < 8.0 else (math.inf, -math.inf)
    return begin, end


@helper
def lay_course(context: SceneContext, spans: Array, count: int, ego: Array, arc: float, course: Array) -> None:
    """Fill `course` (4, POINTS), with the first `count` rows of `spans`: begin, end, metres to the left."""
    for i in range(POINTS):
        course[LEFT, i] = 0.0
        for n in range(count):
            share = min(_ease((arc + i - spans[n, 0]) / RAMP + 1.0), _ease((spans[n, 1] - arc - i) / RAMP + 1.0))
            if abs(share * spans[n, 2]) > abs(course[LEFT, i]):
                course[LEFT, i] = share * spans[n, 2]
    heading = road_at(context, arc, road.HEADING)
    error = lateral_offset(context, ego, arc) - course[LEFT, 0]
    turn = min(max(wrap(ego[2] - heading), -1.2), 1.2)
    slope = math.tan(turn) - (course[LEFT, 1] - course[LEFT, 0])
    error -= min(max(error, -_SLACK), _SLACK)
    slope -= min(max(slope, -_SLACK / 4.0), _SLACK / 4.0)
    length = max(3.0 + 1.8 * abs(ego[3]), 1.5 * abs(error))
    for i in range(POINTS):
        t = min(i / length, 1.0)
        course[LEFT, i] += error * (1.0 - _ease(t)) + slope * length * t * (1.0 - t) * (1.0 - t)
        cos, sin = cos_sin(road_at(context, arc + i, road.HEADING))
        course[X, i] = road_at(context, arc + i, road.X) - course[LEFT, i] * sin
        course[Y, i] = road_at(context, arc + i, road.Y) + course[LEFT, i] * cos
    for i in range(POINTS):
        before, after = max(i - 1, 0), min(i + 1, POINTS - 1)
        aside = (course[LEFT, after] - course[LEFT, before]) / (after - before)
        course[HEADING, i] = road_at(context, arc + i, road.HEADING) + math.atan(aside)


@inline
def lateral_offset(context: SceneContext, ego: Array, arc: float) -> float:
    cos, sin = cos_sin(road_at(context, arc, road.HEADING))
    return (ego[1] - road_at(context, arc, road.Y)) * cos - (ego[0] - road_at(context, arc, road.X)) * sin


@inline
def pose_along(course: Array, travel: float) -> tuple[float, float, float]:
    travel = min(max(travel, 0.0), POINTS - 1.001)
    i = int(travel)
    share = travel - i
    return (
        course[X, i] + share * (course[X, i + 1] - course[X, i]),
        course[Y, i] + share * (course[Y, i + 1] - course[Y, i]),
        course[HEADING, i] + share * (course[HEADING, i + 1] - course[HEADING, i]),
    )
