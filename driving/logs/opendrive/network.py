"""Which lane leads to which, and which run side by side."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element

from driving.geometry.polylines import arc_lengths
from driving.logs.opendrive.roads import Lane, Road
from driving.logs.xml_files import number
from driving.scene.road_map import LaneKind

SHORTEST_LANE = 0.05  # m; links pass over a shorter one, whose direction would be mostly rounding error

_START, _END = 0, 1
_CONTACTS = {"start": (_START,), "end": (_END,)}
_EITHER = (_START, _END)  # without a contactPoint; the lanes' directions then leave only one


class Connection(NamedTuple):
    """A way into a junction."""

    junction: str
    incoming: str
    connecting: str
    contacts: tuple[int, ...]  # the end of the connecting road that the incoming one touches
    lanes: list[tuple[int, int]]  # ids on the incoming and the connecting road


def read_connections(junction: Element) -> list[Connection]:
    return [
        Connection(
            junction.get("id", ""),
            way.get("incomingRoad", ""),
            way.get("connectingRoad") or way.get("linkedRoad", ""),
            _CONTACTS.get(way.get("contactPoint", ""), _EITHER),
            [(int(number(link, "from", 0.0)), int(number(link, "to", 0.0))) for link in way.findall("laneLink")],
        )
        for way in junction.findall("connection")
    ]


class Network:
    def __init__(self, roads: dict[str, Road], connections: list[Connection]) -> None:
        placed = [
            (lane, road, section) for road in roads.values() for section in road.sections for lane in section.values()
        ]
        self.length = {lane: float(arc_lengths(lane.lines[0])[-1]) for lane, _, _ in placed}  # m
        self.in_junction = {lane: road.junction is not None for lane, road, _ in placed}
        self.neighbours = {lane: _neighbours(lane, section) for lane, _, section in placed}
        self.lanes = [lane for lane, length in self.length.items() if length >= SHORTEST_LANE]
        self._next: dict[Lane, dict[Lane, None]] = {lane: {} for lane in self.length}  # ordered sets
        for one, one_end, other, other_end in _contacts(roads, connections):
            if one is not None and other is not None and one.kind == other.kind:
                leaves_one, leaves_other = one.forward == (one_end == _END), other.forward == (other_end == _END)
                if leaves_one != leaves_other:
                    source, target = (one, other) if leaves_one else (other, one)
                    self._next[source][target] = None
        self.successors = {lane: self.standing_for(list(self._next[lane])) for lane in self.lanes}
        self.predecessors: dict[Lane, list[Lane]] = {lane: [] for lane in self.lanes}
        for lane, successors in self.successors.items():
            for successor in successors:
                self.predecessors[successor].append(lane)

    def standing_for(self, lanes: list[Lane]) -> list[Lane]:
        """These lanes, with each that is too short replaced by those that follow it."""
        found = list(lanes)
        for lane in found:
            if self.length[lane] < SHORTEST_LANE:
                found += [following for following in self._next[lane] if following not in found]
        return [lane for lane in found if self.length[lane] >= SHORTEST_LANE]


def _neighbours(lane: Lane, section: dict[int, Lane]) -> list[Lane | None]:
    leftwards = 1 if lane.forward else -1
    beside = [section.get(lane.id + leftwards), section.get(lane.id - leftwards)]
    return [other if other and other.kind == lane.kind == LaneKind.VEHICLE else None for other in beside]


def _contacts(
    roads: dict[str, Road], connections: list[Connection]
) -> Iterator[tuple[Lane | None, int, Lane | None, int]]:
    """Pairs of lanes that touch, each with the end of its section where they do."""

    def outermost(road_id: str, end: int) -> dict[int, Lane]:
        road = roads.get(road_id)
        return road.sections[-end] if road and road.sections else {}

    def kind_of(link: dict[str, str]) -> str:
        return link.get("elementType") or ("road" if link.get("elementId") in roads else "junction")

    for road in roads.values():
        for place, section in enumerate(road.sections):
            for end, beyond in ((_START, place - 1), (_END, place + 1)):
                link = road.ends[end]
                if 0 <= beyond < len(road.sections):
                    touched = [(road.sections[beyond], 1 - end)]
                elif kind_of(link) == "road":
                    ends = _CONTACTS.get(link.get("contactPoint", ""), _EITHER)
                    touched = [(outermost(link.get("elementId", ""), other_end), other_end) for other_end in ends]
                else:
                    continue
                for (others, other_end), lane in itertools.product(touched, section.values()):
                    for other_id in lane.touches[end]:
                        yield lane, end, others.get(other_id), other_end
    for way in connections:
        links = roads[way.incoming].ends if way.incoming in roads else []
        for (end, link), contact in itertools.product(enumerate(links), way.contacts):
            if kind_of(link) == "junction" and link.get("elementId") == way.junction:
                incoming, connecting = outermost(way.incoming, end), outermost(way.connecting, contact)
                for source, target in way.lanes:
                    yield incoming.get(source), end, connecting.get(target), contact
