"""A steered vehicle moves by the ego's bicycle model, and is then found again on its path."""

from __future__ import annotations

import math

from driving.compiled.jit import helper, inline
from driving.geometry.poses import DT, cos_sin, wrap
from driving.geometry.vehicle import MAX_CONTROL, MAX_STEERING, actuate, move, tangent
from driving.support.arrays import Array
from driving.traffic import cues
from driving.traffic.steered.roadside import Roadside
from driving.traffic.tables import (
    ACCELERATION,
    ARC,
    COS,
    FIRST_SAMPLE,
    HEADING,
    LAST_SAMPLE,
    LEFT,
    NEXT_HEADING,
    NEXT_SPEED,
    NEXT_X,
    NEXT_Y,
    SIN,
    SPEED,
    STEERED,
    WHEEL,
    Traffic,
    X,
    Y,
    sample_at,
)

_LOCK, _WHEEL_STEP = 0.7, 0.12  # rad: the most steering, and the most change of it that is asked for in a step
_MOST_SIDEWAYS = 5.0  # m/s²
_STEEPEST = 1.2  # twice the angle at which it leaves its path, in rad


@inline
def project(
    traffic: Traffic, path: int, arc: float, x: float, y: float, rounds: int
) -> tuple[float, float, int, float]:
    """A point's arc length and offset to the left, searched from `arc`. The path goes straight on past its ends.

    Also gives the nearest sample, and by how many metres the search missed it.
    """
    rows, density = traffic.samples, traffic.density[path]
    first, last = traffic.paths[path, FIRST_SAMPLE], traffic.paths[path, LAST_SAMPLE]
    position, row, ahead, left = arc * density, first, 0.0, 0.0
    for _ in range(rounds):
        row = first + int(min(max(position + 0.5, 0.0), last - first))
        dx, dy = x - rows[row, X], y - rows[row, Y]
        ahead, left = dx * rows[row, COS] + dy * rows[row, SIN], dy * rows[row, COS] - dx * rows[row, SIN]
        position = row - first + ahead * density
    beyond = (row == first and ahead < 0.0) or (row == last and ahead > 0.0)
    return position / density, left, row, 0.0 if beyond else abs(ahead)


@inline
def heading_at(traffic: Traffic, path: int, arc: float) -> float:
    row, share = sample_at(traffic, path, arc)
    return float(
        traffic.samples[row, HEADING] + share * (traffic.samples[row + 1, HEADING] - traffic.samples[row, HEADING])
    )


@inline
def inset(traffic: Traffic, roadside: Roadside, d: int, arc: float) -> float:
    """The offset that centres on a bend all that the vehicle sweeps, since its nose swings wide."""
    path = int(traffic.cues[d, cues.PATH])
    bend = 0.125 * (heading_at(traffic, path, arc + 4.0) - heading_at(traffic, path, arc - 4.0))
    return float(min(max(0.35 * roadside.axles[d, 1] ** 2 * bend, -0.8), 0.8))


@helper
def steering_towards(traffic: Traffic, roadside: Roadside, d: int, driver: Array, heading: float, aim: float) -> float:
    """The steering angle that brings a vehicle `aim` metres to the left of its path, without overshoot."""
    path, speed, wheelbase = int(traffic.cues[d, cues.PATH]), driver[SPEED], roadside.axles[d, 1]
    axle, length = driver[ARC] - roadside.axles[d, 0], 2.2 + 0.75 * speed
    soon = axle + 0.2 * speed
    bend = 0.25 * (heading_at(traffic, path, soon + 2.0) - heading_at(traffic, path, soon - 2.0))
    aim += inset(traffic, roadside, d, driver[ARC] + 0.7 * length)
    slope = min(max((aim - driver[LEFT]) / length, -_STEEPEST), _STEEPEST)
    curvature = bend / max(1.0 - bend * driver[LEFT], 0.5)
    curvature += (slope - 2.0 * wrap(heading - heading_at(traffic, path, axle))) / length
    most = _MOST_SIDEWAYS / max(speed * speed, 1.0)
    wanted = min(max(math.atan(wheelbase * min(max(curvature, -most), most)), -_LOCK), _LOCK)
    return float(driver[WHEEL] + min(max(wanted - driver[WHEEL], -_WHEEL_STEP), _WHEEL_STEP))


@helper
def apply_control(
    traffic: Traffic, roadside: Roadside, d: int, driver: Array, agent: Array, push: float, steering: float
) -> None:
    """As for a `Control` of the ego. The next `advance_traffic` puts the vehicle where this has taken it."""
    offset, wheelbase, before = roadside.axles[d, 0], roadside.axles[d, 1], driver[SPEED]
    cos, sin = agent[COS], agent[SIN]
    turning = before * tangent(driver[WHEEL]) / wheelbase
    x, y, heading = move(agent[X] - offset * cos, agent[Y] - offset * sin, agent[HEADING], cos, sin, before, turning)
    push, turn = (
        min(max(push, -MAX_CONTROL), MAX_CONTROL),
        min(max(steering, -MAX_STEERING), MAX_STEERING) - driver[WHEEL],
    )
    speed, acceleration, driver[WHEEL] = actuate(before, driver[ACCELERATION], driver[WHEEL], push, turn / DT)
    driver[NEXT_SPEED], driver[ACCELERATION] = max(speed, 0.0), acceleration if speed >= 0.0 else -before / DT
    cos, sin = cos_sin(heading)
    driver[STEERED], driver[NEXT_X], driver[NEXT_Y], driver[NEXT_HEADING] = (
        1.0,
        x + offset * cos,
        y + offset * sin,
        heading,
    )
    found = project(traffic, int(traffic.cues[d, cues.PATH]), driver[ARC], driver[NEXT_X], driver[NEXT_Y], 2)
    driver[ARC], driver[LEFT] = found[0], found[1]
