"""What stands beside a road or is painted on it: lights, stop signs, speed signs and crosswalks."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from driving.logs.opendrive.curves import ReferenceLine
from driving.logs.opendrive.roads import Lane, Road
from driving.logs.opendrive.speeds import METRES_PER_SECOND
from driving.logs.xml_files import number
from driving.support.arrays import Array

LIGHT, STOP_SIGN, SPEED_SIGN = "1000001", "206", "274"  # signal types
# Lights for cars, round or with arrows. The catalogue's others are for pedestrians, cyclists and trams.
LIGHTS = (LIGHT, "1000008", "1000009", "1000010", "1000011", "1000012", "1000020")
STATIC_SPEED_SIGN = "static"  # an object named like Speed_STATIC_120


class Posting(NamedTuple):
    """A signal, and one lane that must obey it."""

    signal: str  # its key in Furniture
    lane: Lane
    share: float  # how far along the lane it stands, 0..1


@dataclass
class Furniture:
    """Gathered road by road, because a road may refer to a signal that a later one defines."""

    types: dict[str, str] = field(default_factory=dict)  # by signal id, or another key where ids repeat
    speeds: dict[str, float] = field(default_factory=dict)  # m/s, by the key of a speed sign
    postings: list[Posting] = field(default_factory=list)
    crosswalks: list[Array] = field(default_factory=list)  # (n, 2) open rings

    def of_type(self, *signal_types: str) -> list[Posting]:
        return [posting for posting in self.postings if self.types.get(posting.signal) in signal_types]

    def add(self, element: Element, road: Road, line: ReferenceLine) -> None:
        for signal in [*element.findall("signals/signal"), *element.findall("signals/signalReference")]:
            s, key = number(signal, "s", 0.0), self._define(signal) if signal.tag == "signal" else signal.get("id", "")
            self._post(key, s, [lane for lane in road.lanes_at(s) if _governs(signal, lane)])
        for thing in element.findall("objects/object"):
            self._add_object(thing, road, line)

    def _define(self, signal: Element) -> str:
        """Returns its key. Some editors give all signals one id, and a reference then means the first."""
        key, kind = signal.get("id", ""), signal.get("type", "").replace(".", "")  # the catalogue writes 1.000.001
        key = f"signal {len(self.types)}" if key in self.types else key
        self.types[key] = kind
        if kind == SPEED_SIGN:
            speed = number(signal, "value", 0.0) * METRES_PER_SECOND.get(signal.get("unit", "").lower(), 1 / 3.6)
            self.types[key], self.speeds[key] = kind if speed > 0 else "", speed
        return key

    def _post(self, signal: str, s: float, lanes: list[Lane]) -> None:
        self.postings += [Posting(signal, lane, lane.share_at(s)) for lane in lanes]

    def _add_object(self, thing: Element, road: Road, line: ReferenceLine) -> None:
        """CARLA's towns keep their speed signs, and the STOP painted on a lane, as objects known by name."""
        name, signal = thing.get("name", ""), f"object {len(self.types)}"
        posted = re.match(r"(?i)speed_(static_)?([1-9]\d{0,2})(?!\d)", name)
        if posted:
            s = number(thing, "s", 0.0)
            forward = np.cos(number(thing, "hdg", 0.0)) > 0
            self.types[signal] = STATIC_SPEED_SIGN if posted[1] else SPEED_SIGN
            self.speeds[signal] = int(posted[2]) / 3.6
            self._post(signal, s, [lane for lane in road.lanes_at(s) if lane.forward == forward])
        elif name.startswith("Stencil_STOP") and road.junction is None:
            s, place = number(thing, "s", 0.0), _poses(line, [thing])[0, :2]
            self.types[signal] = STOP_SIGN
            self._post(signal, s, [lane for lane in road.lanes_at(s) if _is_on(lane, place)])
        elif thing.get("type") == "crosswalk" or "Crosswalk" in name:
            ring = _outline(thing, line)
            if len(ring) >= 3:
                self.crosswalks.append(ring)


def _governs(signal: Element, lane: Lane) -> bool:
    ranges = [sorted((number(v, "fromLane", 0.0), number(v, "toLane", 0.0))) for v in signal.findall("validity")]
    if ranges:
        return any(low <= lane.id <= high for low, high in ranges)
    return signal.get("orientation") != ("-" if lane.forward else "+")


def _is_on(lane: Lane, place: Array) -> bool:
    centre, left, _ = lane.lines[..., :2]
    nearest = np.linalg.norm(centre - place, axis=1).argmin()
    across = left[nearest] - centre[nearest]
    return bool(abs((place - centre[nearest]) @ across) < across @ across)


def _poses(line: ReferenceLine, elements: list[Element]) -> Array:
    """(n, 3) world x, y and the road's heading, of elements that have `s` and `t`."""
    s, t = np.array([[number(element, "s", 0.0), number(element, "t", 0.0)] for element in elements]).T
    x, y, heading = line(s).T
    return np.column_stack([x - t * np.sin(heading), y + t * np.cos(heading), heading])


def _outline(thing: Element, line: ReferenceLine) -> Array:
    on_road = thing.findall(".//cornerRoad")
    if on_road:
        return _poses(line, on_road)[:, :2]
    corners = np.array([complex(number(c, "u", 0.0), number(c, "v", 0.0)) for c in thing.findall(".//cornerLocal")])
    length, width = number(thing, "length", 0.0), number(thing, "width", 0.0)
    if not len(corners) and length > 0 and width > 0:
        corners = (length * np.array([1, 1, -1, -1]) + 1j * width * np.array([-1, 1, 1, -1])) / 2
    if len(corners) > 1 and abs(corners[0] - corners[-1]) < 1e-6:
        corners = corners[:-1]
    x, y, heading = _poses(line, [thing])[0]
    turned = corners * np.exp(1j * (heading + number(thing, "hdg", 0.0)))
    return np.column_stack([x + turned.real, y + turned.imag])
