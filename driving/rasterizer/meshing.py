"""Turning a map's lines and flat polygons into segments and triangles with heights."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely

from driving.compiled.jit import helper, inline, kernel
from driving.geometry.polylines import Polylines
from driving.support.arrays import Array, expand, for_kernel

TOLERANCE = 0.03  # m that a simplified line may stray
_LONGEST = 24.0  # m; short pieces are culled better
_HEIGHT_SPACING = 4.0  # m between the points of a ring whose heights are looked up


def select(lines: Polylines, chosen: Array) -> Polylines:
    """The lines with these indices."""
    sizes = np.diff(lines.offsets)[chosen]
    owner, rank = expand(sizes)
    return Polylines(lines.points[lines.offsets[chosen][owner] + rank], np.append(0, np.cumsum(sizes)))


def joined(first: Polylines, second: Polylines) -> Polylines:
    offsets = np.concatenate([first.offsets, second.offsets[1:] + first.offsets[-1]])
    return Polylines(np.concatenate([first.points, second.points]), offsets)


def simplified(lines: Polylines) -> Polylines:
    """Lines in three dimensions, without the points that add nothing."""
    keep = np.zeros(len(lines.points), np.uint8)
    _mark_corners(for_kernel(lines.points), for_kernel(lines.offsets, np.int64), keep)
    return Polylines(lines.points[keep > 0], np.append(0, np.cumsum(keep, dtype=np.int64))[lines.offsets])


@kernel
def _mark_corners(points: Array, offsets: Array, keep: Array) -> None:
    for line in range(len(offsets) - 1):
        anchor, last = offsets[line], offsets[line + 1] - 1
        if anchor <= last:
            keep[anchor] = keep[last] = 1
        for end in range(anchor + 2, last + 1):
            if not _is_straight(points, anchor, end):
                anchor = end - 1
                keep[anchor] = 1


@inline
def _is_straight(points: Array, first: int, last: int) -> bool:
    x, y, z = points[first, 0], points[first, 1], points[first, 2]
    dx, dy, dz = points[last, 0] - x, points[last, 1] - y, points[last, 2] - z
    square = dx * dx + dy * dy + dz * dz
    for i in range(first + 1, last):
        px, py, pz = points[i, 0] - x, points[i, 1] - y, points[i, 2] - z
        t = min(max((px * dx + py * dy + pz * dz) / max(square, 1e-12), 0.0), 1.0)
        if (px - t * dx) ** 2 + (py - t * dy) ** 2 + (pz - t * dz) ** 2 > TOLERANCE**2:
            return False
    return square <= _LONGEST**2


def short_segments(ends: Array) -> Array:
    """Segments (n, 2, 3) with the long ones cut up, and without repeats or those of no length."""
    lengths = np.hypot(*(ends[:, 1, :2] - ends[:, 0, :2]).T)
    ends, lengths = ends[lengths > 1e-3], lengths[lengths > 1e-3]
    # Neighbouring lanes share a boundary, whichever way they run.
    keys = np.rint(100 * np.column_stack([ends.sum(1), np.abs(ends[:, 1] - ends[:, 0])])).astype(np.int64)
    slant = np.sign((ends[:, 1, :2] - ends[:, 0, :2]).prod(1)).astype(np.int64)
    single = np.unique(np.column_stack([keys, slant]).view("V56"), return_index=True)[1]
    ends, counts = ends[single], np.ceil(lengths[single] / _LONGEST).astype(np.int64)
    owner, rank = expand(counts)
    shares = (rank[:, None] + np.array([0.0, 1.0])) / counts[owner, None]
    return ends[owner, :1] + shares[..., None] * (ends[owner, 1:] - ends[owner, :1])


def dashes(lines: Polylines, length: float, period: float) -> Array:
    """Segments (n, 2, 3), centred on each line so that lanes which share it agree."""
    steps = np.hypot(*np.diff(lines.points[:, :2], axis=0, prepend=lines.points[:1, :2]).T)
    arcs, full = np.cumsum(steps + 1e-9), np.diff(lines.offsets) > 1
    first, last = arcs[lines.offsets[:-1][full]], arcs[lines.offsets[1:][full] - 1]
    counts = np.maximum(np.rint((last - first) / period), 1).astype(np.int64)
    owner, rank = expand(counts)
    spacing = ((last - first) / counts)[owner]
    at = (first[owner] + (rank + 0.5) * spacing)[:, None] + np.outer(np.minimum(spacing, length), [-0.5, 0.5])
    return np.stack([np.interp(at, arcs, column) for column in lines.points.T], -1) if len(at) else np.zeros((0, 2, 3))


def draped(rings: Array, guides: Polylines) -> Polylines:
    """Shapely rings as simplified closed lines, at the height of the nearest of the lines `guides`."""
    points, owner = shapely.get_coordinates(shapely.segmentize(rings, _HEIGHT_SPACING), return_index=True)
    points = np.column_stack([points, np.full(len(points), guides.points[0, 2] if len(guides.points) else 0.0)])
    if len(guides.points) and np.ptp(guides.points[:, 2]) > 0:
        guides = select(guides, np.flatnonzero(np.diff(guides.offsets) > 1))
        starts, flat = guides.offsets[:-1], guides.points[:, :2]
        bounds = np.hstack([np.minimum.reduceat(flat, starts), np.maximum.reduceat(flat, starts)])
        _find_heights(for_kernel(guides.points), for_kernel(guides.offsets, np.int64), for_kernel(bounds), points)
    return simplified(Polylines(points, np.searchsorted(owner, np.arange(len(rings) + 1))))


@kernel
def _find_heights(guides: Array, offsets: Array, bounds: Array, points: Array) -> None:
    nearest = 0
    for point in points:
        x, y, best = point[0], point[1], math.inf
        # The last point's line goes first, and rules out most of the others by their bounds.
        previous = nearest
        for turn in range(len(bounds) + 1):
            line = turn - 1 if turn else previous
            gap_x, gap_y = max(bounds[line, 0] - x, x - bounds[line, 2]), max(bounds[line, 1] - y, y - bounds[line, 3])
            if max(gap_x, gap_y, 0.0) ** 2 >= best:
                continue
            for i in range(offsets[line], offsets[line + 1] - 1):
                px, py = x - guides[i, 0], y - guides[i, 1]
                dx, dy = guides[i + 1, 0] - guides[i, 0], guides[i + 1, 1] - guides[i, 1]
                t = min(max((px * dx + py * dy) / max(dx * dx + dy * dy, 1e-12), 0.0), 1.0)
                square = (px - t * dx) ** 2 + (py - t * dy) ** 2
                if square < best:
                    best, nearest, point[2] = square, line, guides[i, 2] + t * (guides[i + 1, 2] - guides[i, 2])


def triangles(polygons: Array, guides: Polylines) -> Array:
    """(n, 3, 3) that cover valid shapely polygons, at the heights of `guides`."""
    rings = draped(shapely.get_exterior_ring(np.array(list(_without_holes(polygons)), object)), guides)
    points, count = for_kernel(rings.points), len(rings.points)
    corners = np.full((count, 3), -1, np.int64)
    _clip_ears(points, for_kernel(rings.offsets, np.int64), np.empty((count, 2), np.int64), np.empty(count), corners)
    return points[corners[corners[:, 0] >= 0]]


def _without_holes(shapes: Any) -> Iterator[Any]:
    for part in shapely.get_parts(shapes):
        if part.geom_type != "Polygon" or part.is_empty:
            continue
        if not part.interiors:
            yield part
            continue
        left, bottom, right, top = part.bounds
        cut = shapely.Polygon(part.interiors[len(part.interiors) // 2]).representative_point().x
        halves = shapely.box([left - 1, cut], bottom - 1, [cut, right + 1], top + 1)
        yield from _without_holes(shapely.intersection(part, halves))


@kernel
def _clip_ears(points: Array, offsets: Array, links: Array, costs: Array, corners: Array) -> None:
    """Cut each closed ring's ears, shortest cut first, so that triangles cross a road instead of running along it."""
    for ring in range(len(offsets) - 1):
        first, end = offsets[ring], offsets[ring + 1] - 1
        area = 0.0
        for i in range(first, end):
            area += _turn(points, first, i, i + 1)
        for i in range(first, end):
            before, after = i - 1 if i > first else end - 1, i + 1 if i + 1 < end else first
            links[i, 0], links[i, 1] = (before, after) if area > 0 else (after, before)
        for i in range(first, end):
            costs[i] = _cost_of_ear(points, links, i)
        for _ in range(end - first - 2):
            ear = first
            for i in range(first, end):
                ear = i if costs[i] < costs[ear] else ear
            before, after = links[ear, 0], links[ear, 1]
            if _turn(points, before, ear, after) > 0:
                corners[ear, 0], corners[ear, 1], corners[ear, 2] = before, ear, after
            links[before, 1], links[after, 0], costs[ear] = after, before, math.inf
            costs[before], costs[after] = _cost_of_ear(points, links, before), _cost_of_ear(points, links, after)


@inline
def _turn(points: Array, a: int, b: int, c: int) -> float:
    x, y = points[a, 0], points[a, 1]
    return (points[b, 0] - x) * (points[c, 1] - y) - (points[b, 1] - y) * (points[c, 0] - x)


@helper
def _cost_of_ear(points: Array, links: Array, ear: int) -> float:
    """The cut's squared length. What is no ear goes last, smallest first, in case simplifying has tangled the ring."""
    before, after = links[ear, 0], links[ear, 1]
    area = _turn(points, before, ear, after)
    blocked, other = area < 1e-6, links[after, 1]
    while not blocked and other != before:
        sides = _turn(points, before, ear, other), _turn(points, ear, after, other), _turn(points, after, before, other)
        blocked, other = min(sides[0], sides[1], sides[2]) > -1e-6, links[other, 1]
    if blocked:
        return 1e12 + abs(area)
    return (points[after, 0] - points[before, 0]) ** 2 + (points[after, 1] - points[before, 1]) ** 2
