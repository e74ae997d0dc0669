"""A street between two junctions, for traffic that keeps to the right. Its lanes vary in width, split and merge."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from driving.geometry.polylines import bezier, line_poses, resample
from driving.geometry.poses import shifted
from driving.scene.road_map import AreaKind, LaneMark, Lanes
from driving.support.arrays import Array

_POINTS = 31  # along a street
_CUTS = (0, 9, 21, 30)  # of its lanes into pieces; the number of lanes changes in the middle one
_SHOULDER = 0.5  # m beside the outer lane, where nobody parks
_COUNTS, _COUNT_SHARES = ((1, 1), (2, 2), (1, 2), (2, 1)), (0.45, 0.3, 0.15, 0.1)
_BACK = np.array([0.0, 0.0, np.pi])


class Carriageway(NamedTuple):
    counts: tuple[int, int]  # of lanes at its start and at its end
    strip: float  # m between the outer lane and the kerb


class StreetPlan(NamedTuple):
    ways: tuple[Carriageway, Carriageway]  # from its first end, and back
    width: float  # m, of a lane at either end
    swell: float  # m by which a lane is wider in the middle
    median: float  # m from the street's middle to an inner lane
    speed: float  # m/s that its drivers keep to

    def edge(self, way: int, end: int) -> float:
        """Metres from the middle to a carriageway's kerb, at its start (0) or its end (1)."""
        return self.median + self.ways[way].counts[end] * self.width + self.ways[way].strip


class Mouth(NamedTuple):
    """Where a street meets a junction."""

    pose: Array  # (3,) in the street's middle, facing away from the junction
    inbound: list[int]  # lanes, from the middle outwards
    outbound: list[int]
    left: float  # m to the kerb beside the inbound lanes
    right: float


class Kerbside(NamedTuple):
    """The outer edge of a carriageway's outer lane."""

    poses: Array  # (n, 3) in the direction of travel
    widths: Array  # (n,) m, of that lane
    way: Carriageway


@dataclass
class MapBuilder:
    poses: list[Array] = field(default_factory=list)  # by lane, (n, 3)
    widths: list[Any] = field(default_factory=list)
    marks: list[tuple[LaneMark, LaneMark]] = field(default_factory=list)
    speeds: list[float] = field(default_factory=list)
    in_junction: list[bool] = field(default_factory=list)
    neighbours: list[list[int]] = field(default_factory=list)
    links: list[tuple[int, int]] = field(default_factory=list)
    areas: list[tuple[AreaKind, Array]] = field(default_factory=list)
    kerbsides: list[Kerbside] = field(default_factory=list)

    def lane(self, poses: Array, width: Any, speed: float, marks: tuple[LaneMark, LaneMark] | None = None) -> int:
        """One without marks is in a junction."""
        self.poses.append(poses)
        self.widths.append(width)
        self.speeds.append(speed)
        self.marks.append(marks or (LaneMark.NONE, LaneMark.NONE))
        self.in_junction.append(marks is None)
        self.neighbours.append([-1, -1])
        return len(self.poses) - 1

    def connect(self, before: int, after: int, width: float = 3.6) -> int:
        start, end = self.poses[before][-1], self.poses[after][0]
        poses = line_poses(bezier(start, end, 16))
        poses[0], poses[-1] = start, end
        lane = self.lane(poses, width, min(self.speeds[before], self.speeds[after]))
        self.links += [(before, lane), (lane, after)]
        return lane

    def side_by_side(self, lanes: list[int]) -> None:
        for left, right in zip(lanes, lanes[1:]):
            self.neighbours[left][1], self.neighbours[right][0] = right, left

    def lanes(self, limits: bool) -> Lanes:
        fields: dict[str, Any] = {
            name: [shifted(poses, 0.0, share * width)[:, :2] for poses, width in zip(self.poses, self.widths)]
            for name, share in (("centre", 0.0), ("left", 0.5), ("right", -0.5))
        }
        fields.update(links=self.links, neighbours=self.neighbours, marks=self.marks, in_junction=self.in_junction)
        return Lanes(**fields, speed_limit=np.where(limits, self.speeds, np.nan))


def draw_street(rng: np.random.Generator, narrow: bool) -> StreetPlan:
    """A `narrow` one has one lane each way."""
    first, second = (
        Carriageway(
            (1, 1) if narrow else _COUNTS[rng.choice(len(_COUNTS), p=_COUNT_SHARES)],
            rng.uniform(0.9, 2.6) if rng.random() < 0.65 else _SHOULDER,
        )
        for _ in range(2)
    )
    speed = float(rng.choice([30, 40, 50]) / 3.6)
    return StreetPlan((first, second), rng.uniform(3.1, 4.3), rng.uniform(-0.2, 0.5), rng.uniform(0.1, 0.4), speed)


def build_street(builder: MapBuilder, plan: StreetPlan, first: Array, second: Array) -> tuple[Mouth, Mouth]:
    """Between two poses (3,) that face into it."""
    spine = line_poses(resample(bezier(first, second + _BACK, 60), _POINTS))
    spine[0], spine[-1] = first, second + _BACK
    out, out_kerb = _carriageway(builder, plan, 0, spine)
    back, back_kerb = _carriageway(builder, plan, 1, spine[::-1] + _BACK)
    builder.areas.append((AreaKind.ROAD, np.concatenate([out_kerb, back_kerb])))
    return (
        Mouth(first, back[-1], out[0], plan.edge(1, 1), plan.edge(0, 0)),
        Mouth(second, out[-1], back[0], plan.edge(0, 1), plan.edge(1, 0)),
    )


def _carriageway(builder: MapBuilder, plan: StreetPlan, side: int, spine: Array) -> tuple[list[list[int]], Array]:
    """The lanes of each piece to the right of a spine, and the kerb (n, 2)."""
    way, index = plan.ways[side], np.arange(_POINTS)
    share = np.clip((index - _CUTS[1]) / (_CUTS[2] - _CUTS[1]), 0.0, 1.0)
    counts = way.counts[0] + (way.counts[1] - way.counts[0]) * share * share * (3 - 2 * share)
    widths = plan.width + plan.swell * np.sin(np.pi * index / index[-1]) ** 2
    pieces: list[list[int]] = []
    for begin, end, count in zip(_CUTS, _CUTS[1:], (way.counts[0], max(way.counts), way.counts[1])):
        part, lanes = slice(begin, end + 1), []
        for n in range(count):
            poses = line_poses(shifted(spine, 0.0, -plan.median - (np.minimum(n + 1, counts) - 0.5) * widths))
            poses[[0, -1], 2] = spine[[0, -1], 2]
            left = LaneMark.DASHED_WHITE if n else LaneMark.SOLID_YELLOW
            right = LaneMark.DASHED_WHITE if n < count - 1 else LaneMark.SOLID_WHITE
            lanes.append(builder.lane(poses[part], widths[part], plan.speed, (left, right)))
        if pieces:
            before = pieces[-1]
            pairs = range(max(len(before), count))
            builder.links += [(before[min(n, len(before) - 1)], lanes[min(n, count - 1)]) for n in pairs]
        builder.side_by_side(lanes)
        pieces.append(lanes)
    edge = plan.median + counts * widths
    builder.kerbsides.append(Kerbside(line_poses(shifted(spine, 0.0, -edge)), widths, way))
    return pieces, shifted(spine, 0.0, -edge - way.strip)[:, :2]
