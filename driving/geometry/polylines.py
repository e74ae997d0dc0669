"""Polylines in numpy: many in one array, resampling, headings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np

from driving.geometry.poses import directions, wrap_angles
from driving.support.arrays import Array, checked, settle
from driving.support.errors import InputError


@dataclass(frozen=True, eq=False)
class Polylines:
    """Lines or rings of different lengths; `lines[i]` is one of them."""

    points: Array  # (V, 2 or 3) m
    offsets: Array  # (n + 1,) where each starts in `points`

    def __post_init__(self) -> None:
        points, offsets = settle(self, "points", float, (None, None)), settle(self, "offsets", np.int64, (None,))
        if not len(offsets) or offsets[0] != 0 or offsets[-1] != len(points) or (np.diff(offsets) < 0).any():
            raise InputError("Polylines.offsets must rise from 0 to the number of points")

    @classmethod
    def of(cls, lines: Polylines | Sequence[Any], columns: int, name: str = "lines") -> Polylines:
        """From a list of (n, 2) or (n, 3) arrays. A missing z is 0, and an unwanted one is dropped."""
        if not isinstance(lines, Polylines):
            parts = [checked(f"{name}[{i}]", line, float, (None, None)) for i, line in enumerate(lines)]
            points = np.concatenate([np.zeros((0, columns))] + [_with_columns(p, columns, name) for p in parts])
            return cls(points, np.cumsum([0] + [len(part) for part in parts]))
        if lines.points.shape[1] == columns:
            return lines
        return cls(_with_columns(lines.points, columns, name), lines.offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: SupportsIndex) -> Array:
        index = range(len(self))[index]
        return self.points[self.offsets.item(index) : self.offsets.item(index + 1)]

    def __iter__(self) -> Iterator[Array]:
        offsets = self.offsets.tolist()
        return (self.points[first:end] for first, end in zip(offsets, offsets[1:]))

    def segments(self) -> tuple[Array, Array]:
        """Every segment's two ends (S, 2, columns), and its line (S,)."""
        owner = np.repeat(np.arange(len(self)), np.diff(self.offsets))
        first = np.flatnonzero(owner[:-1] == owner[1:])
        return np.stack([self.points[first], self.points[first + 1]], axis=1), owner[first]


def _with_columns(points: Array, columns: int, name: str) -> Array:
    if len(points) and points.shape[1] not in (2, 3):
        raise InputError(f"{name} must hold points of 2 or 3 numbers, not {points.shape[1]}")
    result = np.zeros((len(points), columns))
    result[:, : points.shape[1]] = points[:, :columns]
    return result


def arc_lengths(points: Array) -> Array:
    """Planar distance along a line to each of its points."""
    steps, arcs = points[1:, :2] - points[:-1, :2], np.zeros(max(len(points), 1))
    arcs[1:] = np.hypot(steps[:, 0], steps[:, 1]).cumsum()
    return arcs


def interpolate(at: Any, known: Array, values: Array) -> Array:
    """`np.interp` on each column."""
    result = np.empty((*np.shape(at), values.shape[1]))
    for column in range(values.shape[1]):
        result[..., column] = np.interp(at, known, values[:, column])
    return result


def resample(points: Array, count: int) -> Array:
    """`count` evenly spaced points, both ends among them."""
    lengths = arc_lengths(points)
    return interpolate(np.linspace(0.0, lengths[-1], count), lengths, points)


def resample_every(points: Array, spacing: float) -> Array:
    """Evenly spaced points at most `spacing` apart."""
    return resample(points, max(2, int(np.ceil(arc_lengths(points)[-1] / spacing)) + 1))


def with_spacing(lines: Polylines, most: float) -> Polylines:
    """Each segment that is longer than `most` metres is cut into equal ones. Points that repeat are dropped."""
    points, ends = lines.points, lines.offsets[1:][np.diff(lines.offsets) > 0] - 1
    steps = np.diff(points, axis=0, append=points[-1:])
    pieces = np.ceil(np.hypot(steps[:, 0], steps[:, 1]) / most).astype(np.int64)
    pieces[ends] = 1
    firsts = np.append(0, np.cumsum(pieces))
    source = np.repeat(np.arange(len(points)), pieces)
    share = (np.arange(len(source)) - firsts[source]) / pieces[source]
    return Polylines(points[source] + share[:, None] * steps[source], firsts[lines.offsets])


def line_poses(points: Array) -> Array:
    """(n, 3) x, y and the heading of the tangent, of a line of two points or more."""
    xy, tangent, poses = points[:, :2], np.empty((len(points), 2)), np.empty((len(points), 3))
    tangent[0], tangent[1:-1], tangent[-1] = xy[1] - xy[0], (xy[2:] - xy[:-2]) / 2, xy[-1] - xy[-2]
    poses[:, :2], poses[:, 2] = xy, np.arctan2(tangent[:, 1], tangent[:, 0])
    return poses


def bezier(start: Array, end: Array, count: int) -> Array:
    """(count, 2) points of a cubic from one pose to another; close to an arc of a circle where one fits."""
    handle = np.hypot(*(end[:2] - start[:2])) / (1.5 + 1.5 * np.cos(wrap_angles(end[2] - start[2]) / 2))
    near, far = start[:2] + handle * directions(start[2]), end[:2] - handle * directions(end[2])
    t = np.linspace(0.0, 1.0, count)[:, None]
    return (1 - t) ** 3 * start[:2] + 3 * (1 - t) ** 2 * t * near + 3 * (1 - t) * t**2 * far + t**3 * end[:2]
