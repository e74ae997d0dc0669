"""The route of the vector observation as a smooth line, and the paths that run beside it."""

from __future__ import annotations

import math

from driving.compiled.jit import helper, inline
from driving.compiled.wide import sqrt
from driving.geometry.poses import wrap
from driving.support.arrays import Array

SPACING, PIECES = 2.5, 30  # m; the observation's points are twice as far apart
# Rows of a line, in the ego frame. Each of its PIECES + 1 columns is a point, with the direction to the next one.
X, Y, COS, SIN, HEADING = range(5)
LINE_ROWS, POINTS = 5, PIECES + 1
_FAR = 1e3


@helper
def lay_line(route: Array, line: Array) -> float:
    """From points (16, 2). Gives the arc at which the route ends, or infinity. Beyond that the line goes straight."""
    end, cos, sin = math.inf, 1.0, 0.0
    line[X, 0], line[Y, 0] = route[0, 0], route[0, 1]
    for i in range(1, len(route)):
        dx, dy = 1.0 * route[i, 0] - route[i - 1, 0], 1.0 * route[i, 1] - route[i - 1, 1]
        length, after = sqrt(dx * dx + dy * dy), min(i + 1, len(route) - 1)
        repeats = after > i and abs(route[after, 0] - route[i, 0]) + abs(route[after, 1] - route[i, 1]) < 0.01
        if end == math.inf and length > 0.5:
            cos, sin = dx / length, dy / length
        if end == math.inf and (repeats or length < 0.01):
            end = 2.0 * SPACING * (i - 1) + length
        step = length if end == math.inf and length > 0.5 else 2.0 * SPACING
        line[X, 2 * i], line[Y, 2 * i] = line[X, 2 * i - 2] + step * cos, line[Y, 2 * i - 2] + step * sin
    for axis in range(2):  # cubic midpoints, since a chord of 5 m cuts a tight turn by 0.4 m
        row = line[axis]
        row[1] = (3.0 * row[0] + 6.0 * row[2] - row[4]) / 8.0
        for i in range(3, PIECES - 1, 2):
            row[i] = (9.0 * (row[i - 1] + row[i + 1]) - row[i - 3] - row[i + 3]) / 16.0
        row[PIECES - 1] = 0.5 * (row[PIECES - 2] + row[PIECES])
    heading = 0.0
    for i in range(POINTS):
        piece = min(i, PIECES - 1)
        dx, dy = line[X, piece + 1] - line[X, piece], line[Y, piece + 1] - line[Y, piece]
        length = max(sqrt(dx * dx + dy * dy), 1e-6)
        heading += wrap(math.atan2(dy, dx) - heading)
        line[COS, i], line[SIN, i], line[HEADING, i] = dx / length, dy / length, heading
    return end


@inline
def heading_at(line: Array, arc: float) -> float:
    """Unwrapped. A piece's heading is that of its middle."""
    place = min(max(arc / SPACING - 0.5, -0.5), PIECES - 1.0)
    i = max(int(place), 0)
    return line[HEADING, i] + (place - i) * (line[HEADING, i + 1] - line[HEADING, i])


@inline
def ego_offset(line: Array) -> float:
    """Metres to the left of the line."""
    return line[X, 0] * line[SIN, 0] - line[Y, 0] * line[COS, 0]


@helper
def project(line: Array, x: float, y: float) -> tuple[float, float, int]:
    """Metres along the line and to its left, and the piece. The line goes straight on at both ends."""
    best, nearest = math.inf, 0
    for i in range(PIECES):
        dx, dy = x - 0.5 * (line[X, i] + line[X, i + 1]), y - 0.5 * (line[Y, i] + line[Y, i + 1])
        if dx * dx + dy * dy < best:
            best, nearest = dx * dx + dy * dy, i
    dx, dy = x - line[X, nearest], y - line[Y, nearest]
    along, left = dx * line[COS, nearest] + dy * line[SIN, nearest], dy * line[COS, nearest] - dx * line[SIN, nearest]
    along = min(max(along, -_FAR if nearest == 0 else 0.0), _FAR if nearest == PIECES - 1 else SPACING)
    return SPACING * nearest + along, left, nearest


@inline
def expected_offset(start: float, slope: float, offset: float, speed: float, travel: float) -> float:
    """About where the car is on that path, as fitted to the tracker's response. It starts at `slope` to the line."""
    lag = 1.5 + 0.8 * speed
    drifted = start + slope * lag * travel / (travel + lag)
    length = 4.7 + 2.0 * speed + abs(offset - start) * (0.7 + 0.08 * speed)
    share = min(max((travel - 0.48 * speed) / length, 0.0), 1.0)
    return drifted + (offset - drifted) * share * share * (3.0 - 2.0 * share)
