"""Collects what hazards and traffic ask for, and compiles it to tracks and a Script."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import shapely

from driving.geometry.polylines import arc_lengths
from driving.geometry.vehicle import Vehicle
from driving.scenarios.hazards.site import Site
from driving.scenarios.hazards.timing import Timing
from driving.scene.crossings import crossings, lane_starts
from driving.scene.script import Detour, Script
from driving.scene.tracks import AgentKind, Tracks
from driving.support.arrays import Array
from driving.traffic.cues import FAR, GIVE_WAY, NOBODY, Cue, Stop


class Body(NamedTuple):
    name: str
    kind: AgentKind
    size: tuple[float, float, float]


CAR = Body("car", AgentKind.VEHICLE, (4.6, 1.9, 1.5))
VAN = Body("van", AgentKind.VEHICLE, (5.6, 2.1, 2.3))
EMERGENCY_VEHICLE = Body("emergency", AgentKind.VEHICLE, (5.9, 2.2, 2.4))
CYCLIST = Body("cyclist", AgentKind.BICYCLE, (1.8, 0.7, 1.7))
PEDESTRIAN = Body("pedestrian", AgentKind.PEDESTRIAN, (0.6, 0.6, 1.75))
CONE = Body("cone", AgentKind.CONE, (0.4, 0.4, 0.8))
BARRIER = Body("barrier", AgentKind.BARRIER, (0.5, 2.2, 1.2))
KIOSK = Body("kiosk", AgentKind.OBJECT, (1.6, 1.0, 2.2))
DOOR = Body("door", AgentKind.OBJECT, (1.2, 0.2, 1.1))
_CLAIMED = 2.6  # m to each side of a claimed path


class NoRoomError(Exception):
    """The road lacks what a hazard needs."""


class Director:
    """Actors exist between two ego arcs, `window`, which the caller sets before it adds them."""

    def __init__(
        self, site: Site, vehicle: Vehicle, start: float, signalled: Array, rng: np.random.Generator, timing: Timing
    ) -> None:
        self.timing = timing
        self.waits = 0.0  # s for which the hazards can hold up a careful driver
        self.start_speed = 0.0
        self.start = start  # the ego arc at which the scene begins
        self.site, self.vehicle, self.signalled, self.rng = site, vehicle, signalled, rng
        self.window = (-FAR, FAR)
        self.paths: list[Array] = []
        self._cues: list[tuple[Body, bool, Cue]] = []
        self._stops: list[tuple[float, ...]] = []
        self._claims: list[tuple[tuple[float, float], Any]] = []
        self._emergencies: list[tuple[float, float, int]] = []
        self.spans: dict[str, list[tuple[float, ...]]] = {
            "two_way": [],
            "blocking": [],
            "disturbances": [],
            "holds": [],
        }
        self._detours: list[tuple[float, ...]] = []
        self.stop_signs: list[float] = []  # route arcs where the map must get one
        self.red_until: dict[int, int] = {}  # by signal: the step before which it is red, and after which green
        self.parked_start: float | None = None  # m to the left of the route, if the ego starts parked

    def time_to(self, arc: float) -> float:
        """Roughly the seconds that the ego needs from the window's beginning to an arc."""
        cruise, begin = 0.85 * self.site.speed(arc), max(self.window[0], self.start)
        speed, distance = min(self.start_speed, cruise) if begin == self.start else cruise, max(arc - begin, 0.0)
        speeding_up = min((cruise - speed) / 2.0, (math.sqrt(speed**2 + 4.0 * distance) - speed) / 2.0)  # at 2 m/s²
        return speeding_up + (distance - speeding_up * (speed + speeding_up)) / cruise

    def ahead(self, arc: float, distance: float = 0.0) -> float:
        """The arc so far on, which the ego must reach."""
        if arc + distance > (self.site.route.goal or self.site.length):
            raise NoRoomError("it would be beyond the route's end")
        return arc + distance

    def path(self, points: Array, *, claims: bool = True) -> int:
        """Background traffic keeps off a claimed path while it is in use."""
        self.paths.append(points)
        if claims:
            self.claim(points)
        return len(self.paths) - 1

    def claim(self, points: Array) -> None:
        self._claims.append((self.window, shapely.LineString(points[:, :2])))

    def is_claimed(self, points: Array) -> bool:
        lines = [line for (begin, end), line in self._claims if begin < self.window[1] and end > self.window[0]]
        return bool(lines) and bool((shapely.distance(lines, shapely.LineString(points[:, :2])) < _CLAIMED).any())

    def unclaimed_length(self, points: Array) -> float:
        """Metres along a path to where it first meets one that is ever claimed."""
        near = np.zeros(len(points), bool)
        for _, line in self._claims:
            near |= shapely.distance(line, shapely.points(points[:, :2])) < _CLAIMED
        return float(arc_lengths(points)[np.argmax(near)]) if near.any() else math.inf

    def actor(self, body: Body, path: int, **settings: Any) -> int:
        """Adds a cue, and returns its index. `settings` are a Cue's fields, and `background`."""
        background = settings.pop("background", False)
        self._cues.append((body, background, Cue(0, path, appear=self.window[0], vanish=self.window[1], **settings)))
        return len(self._cues) - 1

    def prop(self, body: Body, arc: float, left: float, turn: float = 0.0) -> None:
        """Something that stands beside or on the route."""
        self.actor(body, self.path(self.site.line(arc, left, turn, 1.0)), heeds=NOBODY)

    def detour(self, begin: float, end: float, left: float, reason: Detour, cue: int = -1) -> None:
        self._detours.append((begin, end, left, cue, reason))

    def emergency(self, begin: float, end: float, cue: int) -> None:
        self._emergencies.append((begin, end, cue))

    def stop(self, path: int, stop: Stop) -> None:
        self._stops.append((path, *stop))

    def add_stops(self, path: int) -> None:
        """Make a path's drivers obey signals, and give way where a junction has none."""
        points = self.paths[path]
        margin = CAR.size[0] / 2 + 3.5  # well back, to leave room for those who turn in
        lines = crossings(points, self._signal_places)
        for arc, signal in lines:
            self.stop(path, Stop(arc - margin, signal, self.timing.turn_steps))
        for arc, index in crossings(points, self._mouths[0]):
            if all(abs(arc - line) > 3.0 for line, _ in lines):
                x, y, radius = self._mouths[1][index]
                self.stop(path, Stop(arc - margin, GIVE_WAY, self.timing.turn_steps, x, y, radius))
                lines.append((arc, -1))

    @cached_property
    def _signal_places(self) -> Array:
        return lane_starts(self.site.lanes, self.signalled)

    @cached_property
    def _mouths(self) -> tuple[Array, Array]:
        """Each lane that enters a junction: its start (n, 4), and that junction's circle (n, 3)."""
        lanes, labels = self.site.lanes, self.site.junction_of
        entries = np.unique(
            lanes.links[~lanes.in_junction[lanes.links[:, 0]] & lanes.in_junction[lanes.links[:, 1]], 1]
        )
        starts, circles = lane_starts(lanes, entries), np.zeros((len(entries), 3))
        for label in np.unique(labels[entries]):
            mine = labels[entries] == label
            centre = starts[mine, :2].mean(0)
            circles[mine] = *centre, np.hypot(*(starts[mine, :2] - centre).T).max()
        return starts, circles

    def finish(self, tracks: Tracks, hazards: Sequence[str], seed: int, patience: int) -> tuple[Tracks, Script]:
        """Cues that are never on the road together share a track, so a long route needs no more than a short one."""
        slots: list[tuple[Body, bool]] = []
        free_from: list[float] = []
        agent_of = {}
        for index, (body, background, cue) in sorted(enumerate(self._cues), key=lambda item: item[1][2].appear):
            slot = next(
                (s for s, at in enumerate(free_from) if at <= cue.appear and slots[s] == (body, background)), None
            )
            if slot is None:
                slot = len(slots)
                slots.append((body, background))
                free_from.append(0.0)
            free_from[slot], agent_of[index] = cue.vanish + 10.0, len(tracks) + slot
        count, steps = len(slots), tracks.valid.shape[1]
        all_tracks = Tracks(
            np.concatenate([tracks.states, np.zeros((count, steps, 5))]),
            np.concatenate([tracks.size, np.reshape([body.size for body, _ in slots], (-1, 3))]),
            np.append(tracks.kind, [body.kind for body, _ in slots]),
            np.concatenate([tracks.valid, np.zeros((count, steps), bool)]),
            np.concatenate([tracks.z, np.zeros((count, steps))]),
            np.array([*tracks.ids, *(f"{body.name}-{slot}" for slot, (body, _) in enumerate(slots))], str),
        )
        tables: dict[str, Any] = {
            "paths": self.paths,
            "cues": [cue._replace(agent=agent_of[index]) for index, (_, _, cue) in enumerate(self._cues)],
            "stops": self._stops,
            "hazards": list(hazards),
            "background": [len(tracks) + slot for slot, (_, background) in enumerate(slots) if background],
            "emergencies": [(begin, end, agent_of[cue]) for begin, end, cue in self._emergencies],
            "detours": self._detours,
            **self.spans,
        }
        return all_tracks, Script(**tables, seed=seed, patience=patience)


def length_of(path: Array) -> float:
    return float(arc_lengths(path)[-1])
