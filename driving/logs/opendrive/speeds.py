"""A road's speed records: those of its types, and those of single lanes, which outrank them."""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterable
from xml.etree.ElementTree import Element

from driving.logs.xml_files import number

METRES_PER_SECOND = {"m/s": 1.0, "km/h": 1 / 3.6, "kmh": 1 / 3.6, "kph": 1 / 3.6, "mph": 0.44704}


class Speeds:
    """m/s along a road. NaN where the file says nothing, and infinity where it says that there is no limit."""

    def __init__(self, records: Iterable[tuple[float, Element | None]]) -> None:
        rows = sorted(((s, _speed(record)) for s, record in records), key=lambda row: row[0])
        self.starts, self._values = [s for s, _ in rows], [math.nan, *(speed for _, speed in rows)]

    @classmethod
    def of_road(cls, road: Element) -> Speeds:
        return cls((number(kind, "s", 0.0), kind.find("speed")) for kind in road.findall("type"))

    @classmethod
    def of_lane(cls, lane: Element, section_start: float) -> Speeds:
        return cls((section_start + number(record, "sOffset", 0.0), record) for record in lane.findall("speed"))

    def at(self, s: float, default: float = math.nan) -> float:
        speed = self._values[bisect.bisect_right(self.starts, s)]
        return default if math.isnan(speed) else speed

    def changes(self) -> list[float]:
        """Where the limit becomes another."""
        steps = zip(self.starts, self._values, self._values[1:])
        return [s for s, before, after in steps if before != after and not (math.isnan(before) and math.isnan(after))]


def _speed(record: Element | None) -> float:
    if record is None or record.get("max") == "undefined":
        return math.nan
    if record.get("max") == "no limit":
        return math.inf
    speed = number(record, "max", 0.0) * METRES_PER_SECOND.get(record.get("unit", "").lower(), 1.0)
    return speed if speed > 0 else math.nan
