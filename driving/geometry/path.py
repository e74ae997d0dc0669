"""A polyline prepared for exact, quick projection.

Runs of segments are bounded by capsules: the run's chord, and how far the run strays from it.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from driving.compiled.jit import helper, inline, kernel
from driving.compiled.pack import Pack, array
from driving.compiled.wide import Wide, bits, sqrt, where
from driving.geometry.polylines import arc_lengths
from driving.support.arrays import Array

RUN = 16  # segments in a capsule
# Columns of a segment or capsule. The last is a segment's distance from the start, and a capsule's radius.
X, Y, DX, DY, INVERSE_SQUARE, ARC = range(6)
RADIUS = ARC


class PathIndex(Pack):
    segments = array(float, 2)  # (N, 6); row i starts at point i, and the last row has no length
    capsules = array(float, 2)  # (ceil((N - 1) / RUN), 6)
    heading = array(float, 1)  # (N,) unwrapped
    z = array(float, 1)  # (N,)


path_at = PathIndex.opener()


def make_path(poses: Array, z: Any = 0.0) -> PathIndex:
    """From world poses (N, 3), N >= 2. Points may repeat."""
    xy, count = poses[:, :2], len(poses)
    segments = _rows(xy, np.diff(xy, axis=0, append=xy[-1:]), arc_lengths(xy))
    members = np.minimum(np.arange(0, count - 1, RUN)[:, None] + np.arange(RUN + 1), count - 1)
    capsules = _rows(xy[members[:, 0]], xy[members[:, -1]] - xy[members[:, 0]], np.zeros(len(members)))
    offsets, chords = xy[members] - capsules[:, None, :2], capsules[:, None, DX : DY + 1]
    share = np.clip((offsets * chords).sum(-1) * capsules[:, None, INVERSE_SQUARE], 0.0, 1.0)
    capsules[:, RADIUS] = np.linalg.norm(offsets - share[..., None] * chords, axis=-1).max(1) + 1e-7
    return PathIndex.build(segments=segments, capsules=capsules, heading=np.unwrap(poses[:, 2]), z=np.zeros(count) + z)


def _rows(starts: Array, steps: Array, last: Array) -> Array:
    squares = (steps * steps).sum(1)
    inverse = np.divide(1.0, squares, out=np.zeros(len(squares)), where=squares > 1e-24)
    return np.column_stack([starts, steps, inverse, last])


@inline
def nearest_on(rows: Array, index: int, x: Wide, y: Wide) -> tuple[Wide, Wide]:
    """The squared distance from a point to a segment or chord, and the share of its length at which that is."""
    dx, dy, ex, ey = x - rows[index, X], y - rows[index, Y], rows[index, DX], rows[index, DY]
    share = min(max((dx * ex + dy * ey) * rows[index, INVERSE_SQUARE], 0.0), 1.0)
    dx, dy = dx - share * ex, dy - share * ey
    return dx * dx + dy * dy, share


@inline
def path_length(path: PathIndex) -> float:
    return path.segments[len(path.segments) - 1, ARC]


@helper
def project(path: PathIndex, x: Wide, y: Wide) -> tuple[Wide, Wide]:
    """The arc length of the nearest point, and the distance to it. The first segment wins a tie."""
    segments, capsules = path.segments, path.capsules
    best = arc = x * 0.0
    best = best + math.inf
    bound = best
    widest = 0.0
    for run in range(len(capsules)):
        bound = min(bound, nearest_on(capsules, run, x, y)[0])
        widest = max(widest, capsules[run, RADIUS])
    bound = sqrt(bound) + widest
    for run in range(len(capsules)):
        reach = bound + capsules[run, RADIUS]
        if bits(nearest_on(capsules, run, x, y)[0] <= reach * reach):
            for i in range(run * RUN, min(run * RUN + RUN, len(segments) - 1)):
                square, share = nearest_on(segments, i, x, y)
                arc = where(square < best, segments[i, ARC] + share * (segments[i + 1, ARC] - segments[i, ARC]), arc)
                best = min(square, best)
    return arc, sqrt(best)


@helper
def segment_at(path: PathIndex, arc: float) -> int:
    """The first segment that ends at or beyond an arc length."""
    low, high = 0, len(path.segments) - 2
    while low < high:
        middle = (low + high) // 2
        if path.segments[middle + 1, ARC] < arc:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def walk_to(path: PathIndex, index: int, arc: float) -> int:
    """As `segment_at`, from a segment nearby."""
    while index < len(path.segments) - 2 and path.segments[index + 1, ARC] < arc:
        index += 1
    while index > 0 and path.segments[index, ARC] >= arc:
        index -= 1
    return index


@inline
def pose_on(path: PathIndex, index: int, arc: float) -> tuple[float, float, float]:
    """The pose at an arc length, held at the ends of the segment `index`."""
    rows = path.segments
    span = rows[index + 1, ARC] - rows[index, ARC]
    share = min(max((arc - rows[index, ARC]) / span, 0.0), 1.0) if span > 0.0 else 0.0
    heading = path.heading[index] + share * (path.heading[index + 1] - path.heading[index])
    return rows[index, X] + share * rows[index, DX], rows[index, Y] + share * rows[index, DY], heading


@helper
def follow(path: PathIndex, index: int, x: float, y: float) -> tuple[int, float]:
    """The locally nearest segment from `index` and its arc length, so a path that crosses itself is never cut short."""
    rows = path.segments
    best, share = nearest_on(rows, index, x, y)
    for step in (1, -1):
        i = index + step
        while 0 <= i < len(rows) - 1:
            if rows[i, INVERSE_SQUARE] > 0.0:
                square, its_share = nearest_on(rows, i, x, y)
                if square > best:
                    break
                index, best, share = i, square, its_share
            i += step
    return index, rows[index, ARC] + share * (rows[index + 1, ARC] - rows[index, ARC])


@kernel
def _project_points(path: PathIndex, points: Array, out: Array) -> None:
    for i in range(len(points)):
        out[0, i], out[1, i] = project(path, points[i, 0], points[i, 1])


def project_points(path: PathIndex, points: Array) -> tuple[Array, Array]:
    """Arc lengths (n,) and distances (n,) of points (n, 2+)."""
    out = np.empty((2, len(points)))
    _project_points(path, np.array(points[:, :2], dtype=np.float64, order="C"), out)
    return out[0], out[1]
