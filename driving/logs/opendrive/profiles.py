"""A road's heights and its tilt across: elevation, superelevation, crossfall and shape."""

from __future__ import annotations

from itertools import groupby
from xml.etree.ElementTree import Element

import numpy as np

from driving.logs.opendrive.curves import Cubics
from driving.logs.xml_files import number
from driving.support.arrays import Array


class Surface:
    def __init__(self, road: Element) -> None:
        self._height = Cubics(road.findall("elevationProfile/elevation"))
        self._bank = Cubics(road.findall("lateralProfile/superelevation"))
        falls = road.findall("lateralProfile/crossfall")
        self._falls = [
            Cubics([f for f in falls if f.get("side", "both") in (side, "both")]) for side in ("right", "left")
        ]
        shapes = sorted(road.findall("lateralProfile/shape"), key=_start)
        self._shapes = [(s, Cubics(list(records), "t")) for s, records in groupby(shapes, _start)]
        self._is_tilted = any(number(r, name, 0.0, np.inf) for r in road.findall("lateralProfile/*") for name in "abcd")

    def place(self, s: Array, t: Array, level: list[bool], middle: int) -> tuple[Array, Array]:
        """Level metres to the left of the reference line, and heights, of lane edges at `t` (edges, n) on the surface.

        Edge `middle` is the centre lane. A `level` lane, between edges i and i + 1, does not follow the tilt.
        """
        if not self._is_tilted:
            return t, self._height(s)
        bank, (right, left) = self._bank(s), (np.tan(fall(s)) for fall in self._falls)
        above = self._shape(s, t) - np.abs(t) * np.where(t > 0, left, right)
        across, up = t * np.cos(bank) - above * np.sin(bank), t * np.sin(bank) + above * np.cos(bank)
        for lane in np.flatnonzero(level).tolist():
            inner, outer = (lane, lane + 1) if lane >= middle else (lane + 1, lane)
            beyond = slice(outer, None) if lane >= middle else slice(outer + 1)
            across[beyond] += t[outer] - t[inner] - (across[outer] - across[inner])
            up[beyond] -= up[outer] - up[inner]
        return across, self._height(s) + up

    def _shape(self, s: Array, t: Array) -> Array:
        """Metres above the banked plane, which change linearly from one cross-section to the next."""
        heights, starts = np.zeros_like(t), [start for start, _ in self._shapes]
        if starts:
            rank = np.interp(s, starts, np.arange(len(starts)))  # rises with s
            for index in range(int(rank[0]), int(np.ceil(rank[-1])) + 1):
                near = slice(*np.searchsorted(rank, [index - 1, index + 1]))
                heights[:, near] += (1 - np.abs(rank[near] - index)) * self._shapes[index][1](t[:, near])
        return heights


def _start(record: Element) -> float:
    return number(record, "s", 0.0)
