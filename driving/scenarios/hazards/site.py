"""The road as a hazard sees it: places along the route, the lanes beside it, and the junctions that it passes."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from driving.geometry.grid import JUNCTION, holders
from driving.geometry.polylines import arc_lengths, interpolate, resample_every
from driving.geometry.poses import LEVEL_GAP, directions, shifted, to_local, wrap_angles
from driving.scene.lane_index import lane_index
from driving.scene.road_map import LaneKind, RoadMap
from driving.scene.route import Route
from driving.support.arrays import Array

DEFAULT_SPEED, TOP_SPEED = 30 / 3.6, 14.0  # m/s that a driver is expected to do: without a limit, and at most
UPSTREAM, DOWNSTREAM = 80.0, 60.0  # m of a path through a junction, before and after it
_TOUCHING = 2.0  # m between two paths whose vehicles would collide


class Side(NamedTuple):
    """A lane beside the route."""

    left: float  # m from the centerline
    lane: int
    arc: float  # m along that lane
    oncoming: bool


class Passage(NamedTuple):
    """The route's way through a junction, in metres along it."""

    enter: float
    leave: float


class Meeting(NamedTuple):
    """A path, and where it first touches the route."""

    path: Array  # (n, 3) x, y, z
    arc: float  # m along the path
    route_arc: float
    joins: bool  # it goes on along the route
    origin: str = ""  # at a junction: "left", "right", "opposite" or "same"


class Site:
    def __init__(self, road_map: RoadMap, route: Route) -> None:
        self.road_map, self.route, self.lanes, self.index = road_map, route, road_map.lanes, lane_index(road_map.lanes)
        self.length = float(route.arcs[-1])
        self._through: dict[Passage, list[tuple[int, Array]]] = {}

    def pose(self, arc: float, left: float = 0.0) -> Array:
        """(3,) beside the centerline, which is taken to go straight on past its ends."""
        return self._poses(np.array([arc]), left)[0]

    def _poses(self, arcs: Array, left: Array | float) -> Array:
        return shifted(self.route.poses_at(arcs), arcs - np.clip(arcs, 0.0, self.length), left)

    def height(self, arc: Array | float) -> Array:
        return np.asarray(np.interp(arc, self.route.arcs, self.route.z))

    def along(self, begin: float, end: float, offsets: tuple[list[float], list[float]] | float = 0.0) -> Array:
        """A path (n, 3) beside the route. `offsets` is metres to the left, or arcs and the offsets to ease between."""
        arcs = np.linspace(begin, end, max(int(abs(end - begin)), 1) + 1)
        if isinstance(offsets, tuple):
            knot = np.interp(arcs, offsets[0], np.arange(len(offsets[0])))
            share = knot % 1
            left = np.interp(knot - share + share * share * (3 - 2 * share), np.arange(len(offsets[1])), offsets[1])
        else:
            left = np.full(len(arcs), offsets)
        return np.column_stack([self._poses(arcs, left)[:, :2], self.height(arcs)])

    def line(self, arc: float, left: float, turn: float, length: float) -> Array:
        """A straight path from beside the route, `turn` radians off its heading."""
        x, y, heading = self.pose(arc, left)
        ends = np.array([x, y]) + np.array([[0.0], [length]]) * directions(heading + turn)
        return np.column_stack([ends, np.full(2, self.height(arc))])

    def speed(self, arc: float) -> float:
        limit = self.route.speed_limit[self.route.index_at(np.array([arc]))[0]]
        return DEFAULT_SPEED if np.isnan(limit) else float(min(limit, TOP_SPEED))

    def arc_of(self, point: Array, begin: float, end: float) -> tuple[float, float]:
        """The nearest place on a stretch of the route, and the distance to it."""
        first, last = self.route.index_at(np.array([begin, end]))
        gaps = np.hypot(*(self.route.centerline[first : last + 1, :2] - point[:2]).T)
        return float(self.route.arcs[first + np.argmin(gaps)]), float(gaps.min())

    def sides(self, arc: float) -> list[Side]:
        """The driving lanes within 8 m, nearest first; not the route's own."""
        pose = self.pose(arc)
        found = self.index.near(pose[None], 8.0)
        turn = np.abs(wrap_angles(found.heading - pose[2]))
        parallel = (np.abs(turn - np.pi / 2) > 1.2) & (np.abs(found.z - self.height(arc)) <= LEVEL_GAP)
        usable = parallel & (found.distance > 2.2) & (self.lanes.kind[found.lane] < LaneKind.BICYCLE)
        sides = []
        for lane, own_arc, oncoming in zip(found.lane[usable], found.arc[usable], turn[usable] > np.pi / 2):
            centre = self.lanes.centre[lane]
            ahead, left = to_local(interpolate(own_arc, arc_lengths(centre), centre[:, :2]), pose)
            if abs(ahead) < 1.0:
                sides.append(Side(float(left), int(lane), float(own_arc), bool(oncoming)))
        return sorted(sides, key=lambda side: abs(side.left))

    def kerb(self, arc: float, wanted: object = None) -> float:
        """+1 for the left and -1 for the right: the side asked for, or else the one away from oncoming traffic."""
        if wanted in ("left", "right"):
            return 1.0 if wanted == "left" else -1.0
        return next((-float(np.sign(side.left)) for side in self.sides(arc) if side.oncoming), -1.0)

    def chain(self, lane: int, arc: float, before: float, after: float) -> tuple[Array, float]:
        """A path by the straightest lanes through a place on a lane, and how far along it that place is."""
        behind, ahead = (
            self._extend(lane, before - arc, -1),
            self._extend(lane, after + arc - self.index.lengths[lane], 1),
        )
        points = np.concatenate([self.lanes.centre[i] for i in [*behind[::-1], lane, *ahead]])
        arcs = arc_lengths(points)
        here = float(arcs[sum(len(self.lanes.centre[i]) for i in behind)]) + arc
        begin, end = max(here - before, 0.0), min(here + after, arcs[-1])
        return interpolate(np.linspace(begin, end, int(end - begin) + 2), arcs, points), here - begin

    def _extend(self, lane: int, length: float, way: int) -> list[int]:
        added: list[int] = []
        while length > 0:
            links = self.lanes.successors if way > 0 else self.lanes.predecessors
            options = [other for other in links[lane] if other not in added and self.index.lengths[other] > 0]
            if not options:
                break
            lane = min(options, key=lambda other: (self.lanes.kind[other] >= LaneKind.BICYCLE, self._bend(other)))
            added.append(lane)
            length -= self.index.lengths[lane]
        return added

    def _bend(self, lane: int) -> float:
        line = self.lanes.centre[lane]
        first, last = line[1] - line[0], line[-1] - line[-2]
        return float(abs(wrap_angles(np.arctan2(last[1], last[0]) - np.arctan2(first[1], first[0]))))

    def lane_at(self, point: Array) -> tuple[int, float] | None:
        """The driving lane under a point (3,), and how far along it."""
        found = self.index.near(point[None], 3.0)
        found = found.where(
            (np.abs(found.z - point[2]) <= LEVEL_GAP) & (self.lanes.kind[found.lane] < LaneKind.BICYCLE)
        )
        found = found.best(found.distance)
        return (int(found.lane[0]), float(found.arc[0])) if len(found.lane) else None

    def meeting(self, path: Array, begin: float, end: float) -> Meeting | None:
        """Where a path first touches a stretch of the route."""
        path, stretch = resample_every(path, 1.0), self.along(begin, min(end, self.length))
        gaps = np.hypot(path[:, None, 0] - stretch[:, 0], path[:, None, 1] - stretch[:, 1])
        gaps[np.abs(path[:, None, 2] - stretch[:, 2]) > LEVEL_GAP] = np.inf
        touching = np.flatnonzero(gaps.min(1) < _TOUCHING)
        if not len(touching):
            return None
        # A crossing meets where it is nearest, and a merge where it begins.
        first = touching[0] + int(np.argmin(gaps[touching[0] : touching[0] + 4].min(1)))
        route_arc = begin + float(np.argmin(gaps[first])) / (len(stretch) - 1) * (min(end, self.length) - begin)
        step = path[min(first + 1, len(path) - 1)] - path[max(first - 1, 0)]
        aligned = bool(step[:2] @ directions(self.pose(route_arc)[2]) > 0)
        return Meeting(path, float(arc_lengths(path)[first]), route_arc, aligned and len(touching) > 14)

    @cached_property
    def passages(self) -> list[Passage]:
        grid, arcs = self.road_map.grid, np.arange(0.0, self.length, 1.0)
        inside = np.array([(grid.roles[found] & JUNCTION).any() for found in holders(grid, self.route.poses_at(arcs))])
        edges = np.flatnonzero(np.diff(inside, prepend=False, append=False)).tolist()
        passages: list[Passage] = []
        for enter, leave in zip(edges[0::2], edges[1::2]):
            if passages and enter - passages[-1].leave < 3:
                enter = int(passages.pop().enter)
            passages.append(Passage(float(enter), float(leave)))
        return [passage for passage in passages if passage.leave - passage.enter > 3]

    def next_passage(self, arc: float) -> Passage | None:
        return next((passage for passage in self.passages if passage.leave > arc and passage.enter < arc + 150), None)

    @cached_property
    def junction_of(self) -> Array:
        """(L,) a label shared by the lanes of one junction, and -1 for other lanes."""
        lanes, inside = self.lanes, self.lanes.in_junction
        parents: dict[tuple[str, int], tuple[str, int]] = {}

        def root(node: tuple[str, int]) -> tuple[str, int]:
            while parents.setdefault(node, node) != node:
                node = parents[node]
            return node

        for before, after in lanes.links[inside[lanes.links].any(1)].tolist():
            first = ("lane", before) if inside[before] else ("mouth in", int(lanes.blocks[before]))
            second = ("lane", after) if inside[after] else ("mouth out", int(lanes.blocks[after]))
            parents[root(first)] = root(second)
        labels: dict[tuple[str, int], int] = {}
        return np.array(
            [labels.setdefault(root(("lane", i)), len(labels)) if inside[i] else -1 for i in range(len(lanes))], int
        )

    def junction_lanes(self, passage: Passage) -> Array:
        found = self.index.near(self.along(passage.enter, passage.leave)[::3], 4.0)
        level = np.abs(found.z - self.height(passage.enter)) <= 2 * LEVEL_GAP
        labels = self.junction_of[found.lane[level]]
        return np.flatnonzero(np.isin(self.junction_of, labels[labels >= 0]))

    def paths_through(self, passage: Passage) -> list[tuple[int, Array]]:
        """Every way through a junction: its first lane there, and a path from well before it to well after."""
        if passage not in self._through:
            lanes = self.lanes
            entries = [
                lane
                for lane in self.junction_lanes(passage).tolist()
                if lanes.kind[lane] < LaneKind.BICYCLE
                and any(not lanes.in_junction[i] for i in lanes.predecessors[lane])
            ]
            reach = passage.leave - passage.enter + DOWNSTREAM
            self._through[passage] = [(lane, self.chain(lane, 0.0, UPSTREAM, reach)[0]) for lane in entries]
        return self._through[passage]

    def origin(self, lane: int, passage: Passage) -> str:
        """Where traffic that enters a junction by this lane comes from, for the ego."""
        step = self.lanes.centre[lane][1] - self.lanes.centre[lane][0]
        entry = self.pose(passage.enter)
        turn = float(wrap_angles(np.arctan2(step[1], step[0]) - entry[2]))
        if abs(turn) > 2.5:
            return "opposite"
        if abs(turn) < 0.3 and abs(to_local(self.lanes.centre[lane][0, :2], entry)[1]) < 2.0:
            return "same"
        return "left" if to_local(self.lanes.centre[lane][0, :2], entry)[1] > 0 else "right"

    def conflicts(self, passage: Passage) -> list[Meeting]:
        """The ways through a junction that touch the ego's, straightest first."""
        found = []
        for lane, path in sorted(self.paths_through(passage), key=lambda way: self._bend(way[0])):
            origin, meeting = self.origin(lane, passage), self.meeting(path, passage.enter, passage.leave + 30.0)
            if meeting is not None and origin != "same" and meeting.route_arc < passage.leave + 5.0:
                found.append(meeting._replace(origin=origin))
        return found
