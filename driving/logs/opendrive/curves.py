"""OpenDRIVE's functions of `s`, the distance along a road: its reference line, and piecewise cubics."""

from __future__ import annotations

from collections.abc import Sequence
from xml.etree.ElementTree import Element

import numpy as np

from driving.geometry.polylines import arc_lengths, interpolate
from driving.logs.xml_files import number
from driving.support.arrays import Array

MAX_ROAD_LENGTH = 50_000.0  # m
_STEEPEST = 1e60  # real files have huge coefficients, in records that hold for under a micrometre
_TABLE_STEP = 0.1  # m between the points of a curve that has no closed form
_ANNOTATIONS = ("userData", "include", "dataQuality")  # allowed inside any element


class Cubics:
    """Each record holds from its own start to the next one's. Without records the value is 0."""

    def __init__(self, records: Sequence[Element], start: str = "s", origin: float = 0.0) -> None:
        rows = [
            [origin + number(r, start, 0.0), *(number(r, name, 0.0, _STEEPEST) for name in "abcd")] for r in records
        ]
        self._table = np.array(sorted(rows, key=lambda row: row[0]) or [[0.0] * 5]).T
        self.starts = self._table[0]

    def __call__(self, s: Array) -> Array:
        start, a, b, c, d = self._table[:, np.maximum(np.searchsorted(self.starts, s, "right") - 1, 0)]
        along = s - start
        return a + along * (b + along * (c + along * d))


class ReferenceLine:
    def __init__(self, road: Element) -> None:
        pieces = sorted(road.findall("planView/geometry"), key=lambda piece: number(piece, "s", 0.0))
        if not pieces:
            raise ValueError("it has no <geometry>")
        self.starts = np.array([number(piece, "s", 0.0) for piece in pieces])
        self._origins = np.array([[number(piece, name, 0.0) for name in ("x", "y", "hdg")] for piece in pieces])
        self._curvatures = np.zeros(len(pieces))
        self._tables: dict[int, Array] = {}
        total = 0.0
        for index, piece in enumerate(pieces):
            length = number(piece, "length")
            total += length
            if length < 0 or total > MAX_ROAD_LENGTH:
                raise ValueError(f"its geometry must be 0 to {MAX_ROAD_LENGTH:.0f} m long")
            shape = next((child for child in piece if child.tag not in _ANNOTATIONS), piece)
            if shape.tag == "arc":
                self._curvatures[index] = number(shape, "curvature", 0.0)
            elif shape.tag != "line":
                self._tables[index] = _table(shape, max(length, 1e-9))

    def __call__(self, s: Array) -> Array:
        """World poses (n, 3)."""
        piece = np.maximum(np.searchsorted(self.starts, s, "right") - 1, 0)
        along = s - self.starts[piece]
        turn = self._curvatures[piece] * along
        chord = along * np.sinc(turn / (2 * np.pi))
        forward, left = chord * np.cos(turn / 2), chord * np.sin(turn / 2)
        order = np.argsort(piece, kind="stable")
        for on in np.split(order, np.flatnonzero(np.diff(piece[order])) + 1) if self._tables else ():
            if (table := self._tables.get(piece[on[0]])) is not None:
                forward[on], left[on], turn[on] = interpolate(along[on], table[:, 0], table[:, 1:]).T
        x, y, heading = self._origins[piece].T
        cos, sin = np.cos(heading), np.sin(heading)
        return np.column_stack([x + forward * cos - left * sin, y + forward * sin + left * cos, heading + turn])


def _table(shape: Element, length: float) -> Array:
    """(n, 4) distance along a piece, and the pose there in the frame of its start."""
    along = np.linspace(0.0, length, int(length / _TABLE_STEP) + 8)
    if shape.tag == "spiral":
        first, last = number(shape, "curvStart", 0.0), number(shape, "curvEnd", 0.0)
        heading = along * (first + (last - first) * along / (2 * length))
        steps = np.diff(along) * np.exp(0.5j * (heading[:-1] + heading[1:]))
        places = np.concatenate([[0.0], np.cumsum(steps)])
        return np.column_stack([along, places.real, places.imag, heading])
    if shape.tag == "poly3":
        parameter, u, v = along, [0.0, 0.0, 1.0, 0.0], [number(shape, name, 0.0) for name in "dcba"]
    elif shape.tag == "paramPoly3":
        parameter = along if shape.get("pRange") == "arcLength" else along / length
        u, v = ([number(shape, name + axis, 0.0) for name in "dcba"] for axis in "UV")
    else:
        raise ValueError(f"<{shape.tag}> is not a line, arc, spiral, poly3 or paramPoly3")
    points = np.column_stack([np.polyval(u, parameter), np.polyval(v, parameter)])
    heading = np.arctan2(np.polyval(np.polyder(v), parameter), np.polyval(np.polyder(u), parameter))
    return np.column_stack([arc_lengths(points), points, np.unwrap(heading)])
