"""One `road` element as sampled lanes and pavement. OpenDRIVE's frame is ours."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from driving.logs.opendrive.curves import MAX_ROAD_LENGTH, Cubics, ReferenceLine
from driving.logs.opendrive.profiles import Surface
from driving.logs.opendrive.speeds import Speeds
from driving.logs.xml_files import number
from driving.scene.road_map import LaneKind, LaneMark
from driving.support.arrays import Array

TOLERANCE = 0.005  # m between a sampled line and the curve
MAX_LANES_ABREAST = 64
MAX_SECTIONS = 2_000  # of one road
MAX_LANE_LENGTH = 500_000.0  # m of all the lanes of one road
MAX_WIDTH = 500.0  # m from the reference line to a lane's edge

_FINE_STEP = 0.25  # m
_FINE_STEPS_PER_SEGMENT = 16  # at most
_OVERLAP = 0.1  # m that pavement reaches into the next section, so that no crack opens between them
_SHORTEST_PIECE = 1.0  # m of a section that is cut where its speed limit changes
_DRIVING = ("driving", "entry", "exit", "onramp", "offramp", "connectingramp", "sliplane", "mwyentry", "mwyexit")
_KINDS = {
    **dict.fromkeys(_DRIVING, LaneKind.VEHICLE),
    "bus": LaneKind.BUS,
    "biking": LaneKind.BICYCLE,
    "parking": LaneKind.PARKING,
}
_PAVED = {*_KINDS, "shoulder", "bidirectional", "stop"}


@dataclass(eq=False)
class Lane:
    """One lane of one section. Pairs are (left, right) as its driver sees them."""

    id: int
    kind: LaneKind
    forward: bool  # it runs the way that `s` grows
    span: tuple[float, float]  # the section's range of `s`
    lines: Array  # (3, n, 3) centre, left and right; x, y, z in the direction of travel
    marks: tuple[LaneMark, LaneMark]
    may_cross: tuple[bool, bool]  # somewhere along it, the mark allows a lane change
    speed: float  # m/s from the file's speed records, as in Speeds
    touches: tuple[list[int], list[int]]  # ids of the lanes that it meets at the section's start and end

    def share_at(self, s: float) -> float:
        """How much of the lane a driver has behind them at `s`."""
        start, end = self.span
        share = min(max((s - start) / max(end - start, 1e-9), 0.0), 1.0)
        return share if self.forward else 1.0 - share


@dataclass(eq=False)
class Road:
    id: str
    junction: str | None
    keeps_right: bool
    ends: list[dict[str, str]]  # the attributes of its predecessor and its successor; empty without one
    sections: list[dict[int, Lane]] = field(default_factory=list)
    pavement: list[Array] = field(default_factory=list)  # (n, 2) open rings

    def lanes_at(self, s: float) -> list[Lane]:
        """The driving lanes."""
        sections = [list(section.values()) for section in self.sections if section]
        begun = [lanes for lanes in sections if lanes[0].span[0] <= s] or sections[:1]
        return [lane for lanes in begun[-1:] for lane in lanes if lane.kind == LaneKind.VEHICLE]


class _Piece(NamedTuple):
    """A lane section, or the part of it that has one speed limit."""

    section: Element
    whole: tuple[float, float]  # the section's range of `s`
    span: tuple[float, float]
    speed_at: float  # the `s` at which its lanes' own speed records are read


def lane_length(element: Element) -> float:
    """Metres of lane that a road asks to have drawn, known before any is. Refuses a road that is beyond the limits."""
    sections = _sections(element)
    if any(len(section.findall("*/lane")) > MAX_LANES_ABREAST for section, _ in sections):
        raise ValueError(f"it has more than {MAX_LANES_ABREAST} lanes abreast")
    length = sum(len(section.findall("*/lane")) * (end - start) for section, (start, end) in sections)
    if length > MAX_LANE_LENGTH:
        raise ValueError(f"its lanes are more than {MAX_LANE_LENGTH / 1000:.0f} km long together")
    return max(length, sum(number(piece, "length") for piece in element.findall("planView/geometry")))


def _sections(element: Element) -> list[tuple[Element, tuple[float, float]]]:
    """Each with its range of `s`."""
    sections = sorted(element.findall("lanes/laneSection"), key=lambda section: number(section, "s", 0.0))
    bounds = [*(number(section, "s", 0.0) for section in sections), number(element, "length")]
    if min(bounds) < -TOLERANCE or max(bounds) > MAX_ROAD_LENGTH:
        raise ValueError(f"its length and sections must lie within 0 to {MAX_ROAD_LENGTH:.0f} m")
    if len(sections) > MAX_SECTIONS:
        raise ValueError(f"it has more than {MAX_SECTIONS:,} lane sections")
    return [(section, (start, max(start, end))) for section, start, end in zip(sections, bounds, bounds[1:])]


def read_road(element: Element, line: ReferenceLine, cut_at_speeds: bool) -> Road:
    """A lane has one speed limit, so `cut_at_speeds` starts a new section wherever a speed record changes it."""
    junction = element.get("junction", "").strip() or "-1"
    links = [element.find(f"link/{end}") for end in ("predecessor", "successor")]
    ends = [{} if link is None else dict(link.attrib) for link in links]
    road = Road(element.get("id", ""), None if junction == "-1" else junction, element.get("rule") != "LHT", ends)
    surface, speeds, offset = Surface(element), Speeds.of_road(element), Cubics(element.findall("lanes/laneOffset"))
    pieces, changes = [], speeds.changes()
    for section, (start, end) in _sections(element):
        bounds = [start]
        if cut_at_speeds:
            own = [s for lane in section.findall("*/lane") for s in Speeds.of_lane(lane, start).changes()]
            for s in sorted(changes + own):
                if bounds[-1] + _SHORTEST_PIECE <= s <= end - _SHORTEST_PIECE:
                    bounds.append(s)
        for span in zip(bounds, [*bounds[1:], end]):
            pieces.append(_Piece(section, (start, end), span, sum(span) / 2 if cut_at_speeds else start))
        if max(len(pieces), len(changes)) > MAX_SECTIONS:
            raise ValueError(f"it has more than {MAX_SECTIONS:,} lane sections or changes of speed limit")
    for piece in pieces:
        _add_section(road, piece, line, surface, offset, speeds)
    return road


def _add_section(
    road: Road, piece: _Piece, line: ReferenceLine, surface: Surface, offset: Cubics, speeds: Speeds
) -> None:
    section, whole, span, speed_at = piece
    by_id = {int(number(lane, "id")): lane for lane in section.findall("*/lane")}
    ids = sorted(filter(None, by_id))  # from right to left; lane i lies between edges i and i + 1
    lanes, on_the_right = [by_id[lane_id] for lane_id in ids], sum(i < 0 for i in ids)
    paved = [lane.get("type", "").lower() in _PAVED for lane in lanes]
    road.sections.append({})
    if not any(paved):
        return
    # The end is taken from just inside, where the next section's records do not hold yet.
    s = np.linspace(span[0], max(span[0], span[1] - 1e-7), int((span[1] - span[0]) / _FINE_STEP) + 2)
    level = [lane.get("level") in ("true", "1") for lane in lanes]
    lateral, z = surface.place(s, _edge_offsets(lanes, on_the_right, whole[0], s, offset(s)), level, on_the_right)
    x, y, heading = line(s).T
    edges = np.stack(np.broadcast_arrays(x - lateral * np.sin(heading), y + lateral * np.cos(heading), z), -1)
    places, middle = np.flatnonzero(paved), (span[0] + span[1]) / 2
    edges = edges[:, _needed(edges[places[0] : places[-1] + 2])]
    for is_paved, group in groupby(range(len(ids)), paved.__getitem__):
        if is_paved:
            run = list(group)
            road.pavement.append(_ring(edges[run[0], :, :2], edges[run[-1] + 1, :, :2], heading[[0, -1]]))
    for place, lane_id in enumerate(ids):
        element = by_id[lane_id]
        kind = _KINDS.get(element.get("type", "").lower())
        if kind is None:
            continue
        forward = (lane_id < 0) == road.keeps_right
        low, high = edges[place], edges[place + 1]
        lines = np.stack([(low + high) / 2, high, low] if forward else [(low + high) / 2, low, high])
        # A lane's own mark is on its outer edge.
        above, below = (by_id.get(lane_id + 1), element) if lane_id < 0 else (element, by_id.get(lane_id - 1))
        sides = [_mark(above, "increase", whole), _mark(below, "decrease", whole)]
        (left, left_open), (right, right_open) = sides if forward else sides[::-1]
        before, after = (
            [int(number(link, "id", 0.0)) for link in element.findall(f"link/{end}")]
            for end in ("predecessor", "successor")
        )
        road.sections[-1][lane_id] = Lane(
            id=lane_id,
            kind=kind,
            forward=forward,
            span=span,
            lines=lines if forward else lines[:, ::-1],
            marks=(left, right),
            may_cross=(left_open, right_open),
            speed=Speeds.of_lane(element, whole[0]).at(speed_at, speeds.at(middle)),
            touches=(before if span[0] == whole[0] else [lane_id], after if span[1] == whole[1] else [lane_id]),
        )


def _edge_offsets(lanes: list[Element], on_the_right: int, origin: float, s: Array, middle: Array) -> Array:
    """(lanes + 1, n) metres to the left of the reference line."""
    sides = []
    for sign, outwards in ((-1, lanes[:on_the_right][::-1]), (1, lanes[on_the_right:])):
        edges = [middle]
        for lane in outwards:
            widths, borders = lane.findall("width"), lane.findall("border")
            if borders and not widths:
                edges.append(Cubics(borders, "sOffset", origin)(s))
            else:
                edges.append(edges[-1] + sign * Cubics(widths, "sOffset", origin)(s))
        sides.append(edges)
    offsets = np.array(sides[0][:0:-1] + sides[1])
    if np.abs(offsets).max() > MAX_WIDTH:
        raise ValueError(f"a lane lies more than {MAX_WIDTH:.0f} m from its reference line")
    return offsets


def _needed(lines: Array) -> Array:
    """Indices of the points that keep all these lines (m, n, 3) within the tolerance."""
    count = lines.shape[1]
    every = np.arange(count)
    kept = np.linspace(0, count - 1, (count - 2) // _FINE_STEPS_PER_SEGMENT + 2).round().astype(np.int64)
    while True:
        segment = np.minimum(np.searchsorted(kept, every, "right"), len(kept) - 1)
        first, last = kept[segment - 1], kept[segment]
        share = ((every - first) / (last - first))[:, None]
        error = np.abs(lines[:, first] * (1 - share) + lines[:, last] * share - lines).max(axis=(0, 2))
        middles = ((first + last) // 2)[(error > TOLERANCE) & (last - first > 1)]
        if not len(middles):
            return kept
        kept = np.union1d(kept, middles)


def _ring(right: Array, left: Array, end_headings: Array) -> Array:
    sides = np.stack([right, left])
    sides[:, [0, -1]] += np.column_stack([np.cos(end_headings), np.sin(end_headings)]) * [[-_OVERLAP], [_OVERLAP]]
    return np.concatenate([sides[0], sides[1, ::-1]])


def _mark(owner: Element | None, crossing: str, span: tuple[float, float]) -> tuple[LaneMark, bool]:
    """The paint that covers most of an edge, and whether any of it may be crossed towards higher or lower ids."""
    records = [] if owner is None else owner.findall("roadMark")
    if not records:
        return LaneMark.NONE, True
    starts = [*(number(record, "sOffset", 0.0) for record in records), span[1] - span[0]]
    covered: dict[LaneMark, float] = {}
    for record, start, end in zip(records, starts, starts[1:]):
        pattern, yellow = record.get("type", ""), record.get("color") == "yellow"
        paint = LaneMark.NONE
        if "solid" in pattern:
            paint = LaneMark.SOLID_YELLOW if yellow else LaneMark.SOLID_WHITE
        elif "broken" in pattern or "botts" in pattern:
            paint = LaneMark.DASHED_YELLOW if yellow else LaneMark.DASHED_WHITE
        covered[paint] = covered.get(paint, 0.0) + end - start
    may_cross = any(record.get("laneChange", "both") in ("both", crossing) for record in records)
    return max(covered, key=covered.__getitem__), may_cross
