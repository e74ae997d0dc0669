"""The one type that every reader makes, and every simulator and metric takes."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from driving.geometry.poses import LEVEL_GAP
from driving.geometry.vehicle import STATE_SIZE, Vehicle, states_from_poses
from driving.scene.carla_route import CarlaRoute
from driving.scene.navsim_token import Token
from driving.scene.nuplan_facts import NuplanFacts
from driving.scene.road_map import MAX_LINE_LENGTH, RoadMap
from driving.scene.route import Route
from driving.scene.script import Script
from driving.scene.tracks import Signals, Tracks, no_signals, no_tracks
from driving.support.arrays import AUTO, Array, checked, require_range, settle
from driving.support.errors import InputError

HISTORY_STEPS = 20
MAX_HISTORY_SECONDS = 60  # of a NAVSIM token: 1.5 s, and more where its log has a gap
MAX_STEPS = 100_000
MAX_ID_LENGTH = 500


@dataclass(frozen=True, eq=False)
class NavsimInputs:
    """What NAVSIM fixed when it cached a frame. The scorer uses these instead of deriving its own."""

    reference_plan: Array  # (41, 3) PDM-Closed's world poses at 0..4 s
    human_plan: Array  # (8, 3) ego frame, at 0.5..4 s
    history: Array  # (n, 7) the first seven state columns, oldest first; the last row is now
    history_time_us: Array  # (n,) relative to now

    def __post_init__(self) -> None:
        settle(self, "reference_plan", float, (41, 3))
        settle(self, "human_plan", float, (8, 3))
        times = settle(self, "history_time_us", np.int64, (len(settle(self, "history", float, (None, 7))),))
        if (np.diff(times) <= 0).any() or (len(times) and times[-1] - times[0] > MAX_HISTORY_SECONDS * 1_000_000):
            raise InputError(f"NavsimInputs.history_time_us must rise, over at most {MAX_HISTORY_SECONDS} s")


@dataclass(frozen=True, eq=False)
class Scene:
    """A stretch of driving at 10 Hz. Steps before `start` are history; the planner takes over at `start`."""

    id: str
    ego: Array  # (T, 11) the logged states; (T, 3) rear-axle poses are completed by differences
    road_map: RoadMap
    route: Route
    tracks: Tracks = field(default_factory=no_tracks)  # never the ego
    signals: Signals = field(default_factory=no_signals)
    vehicle: Vehicle = field(default_factory=Vehicle)
    start: int = HISTORY_STEPS
    steps: int = AUTO  # how many to simulate; to the end of `ego` by default
    log: str = ""  # scenes of one log are not independent, which intervals allow for; `id` by default
    navsim: NavsimInputs | None = None
    script: Script | None = None
    carla: CarlaRoute | None = None
    warnings: tuple[str, ...] = ()  # what could not be made as it was asked for
    token: Token | None = None
    nuplan: NuplanFacts | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.id, str) or not 0 < len(self.id) <= MAX_ID_LENGTH or not self.id.isprintable():
            raise InputError(f"Scene.id must be 1 to {MAX_ID_LENGTH} printable characters, not {self.id!r}")
        parts = {"road_map": RoadMap, "route": Route, "tracks": Tracks, "signals": Signals, "vehicle": Vehicle}
        for name, kind in parts.items():
            if not isinstance(getattr(self, name), kind):
                raise InputError(f"Scene.{name} must be a {kind.__name__}, not {type(getattr(self, name)).__name__}")
        ego = checked("Scene.ego", self.ego, float, (None, None))
        if ego.shape[1] == 3 and len(ego):
            ego = states_from_poses(ego, self.vehicle)
        steps = len(ego) - 1 - self.start if self.steps is None else self.steps
        self.__dict__.update(ego=ego, start=int(self.start), steps=int(steps), log=str(self.log) or self.id)
        settle(self, "ego", float, (None, STATE_SIZE))
        if not 0 <= self.start < len(ego):
            raise InputError(f"Scene.start is {self.start}, but Scene.ego has {len(ego)} steps")
        if not 0 <= self.steps <= MAX_STEPS:
            raise InputError(f"Scene.steps must be from 0 to {MAX_STEPS}, not {self.steps}")
        if self.road_map._line_length > MAX_LINE_LENGTH:
            raise InputError(
                f"the map's lines and outlines are {self.road_map._line_length / 1000:,.0f} km long together, and the "
                f"limit is {MAX_LINE_LENGTH / 1000:,.0f} km. Crop it, or check that its coordinates are in metres."
            )
        require_range("Route.lanes", self.route.lanes, 0, len(self.road_map.lanes))
        require_range("Signals.lane", self.signals.lane, 0, len(self.road_map.lanes))
        self.__dict__["warnings"] = tuple(map(str, self.warnings))
        if self.script is not None:
            self.script._check_against(len(self.tracks), len(self.signals.lane))
        if self.token is not None:
            require_range("Token.labelled_now", self.token.labelled_now, 0, len(self.tracks))
            require_range("Token.bare_lights", self.token.bare_lights, 0, len(self.road_map.lanes))
        if self.tracks.valid.any() and not self.tracks.z.any() and np.abs(self.route.z).min() > LEVEL_GAP:
            raise InputError("the route has heights but the tracks have none, so nothing could collide. Give Tracks.z.")

    @property
    def has_human(self) -> bool:
        """Whether the log covers the scene. One that does not needs a route with a goal."""
        return len(self.ego) > self.start + self.steps

    @property
    def human(self) -> Array:
        """The logged states from `start` to the scene's end, or to the log's if that comes first."""
        return self.ego[self.start : self.start + self.steps + 1]


def replayed_tracks(scene: Scene, count: int) -> Tracks:
    """The log over `count` steps from the scene's start. Nobody is in it after its end, unless it repeats."""
    repeat = scene.script and scene.script.repeat
    if repeat and count > repeat:
        return replayed_tracks(scene, repeat).select(steps=np.arange(count) % repeat)
    return scene.tracks.padded(scene.start + count).select(steps=slice(scene.start, None))


def start_arc(scene: Scene) -> float:
    """How far along its route the ego starts. A long route may pass that place again, so the first time counts."""
    line, ego = scene.route.centerline, scene.ego[scene.start]
    gaps = np.hypot(line[:, 0] - ego[0], line[:, 1] - ego[1]) + 5.0 * (np.cos(line[:, 2] - ego[2]) < 0)
    first = int(np.argmax(gaps < gaps.min() + 4.0))
    return float(scene.route.arcs[first + np.argmin(gaps[first : first + 60])])


def nearest_agents_only(scene: Scene, count: int) -> Scene:
    """Keep the agents that come nearest the logged ego. The ego is no track, so it always stays."""
    if len(scene.tracks) <= count:
        return scene
    if scene.token is not None:
        raise InputError("--max-agents would change NAVSIM's score of this token. Leave it out.")
    if scene.script is not None:
        raise InputError("--max-agents would break this scene's hazards. Leave it out.")
    tracks = scene.tracks.padded(scene.start + len(scene.human)).select(steps=slice(scene.start, None))
    gaps = np.linalg.norm(tracks.states[..., :2] - scene.vehicle.centres(scene.human)[:, :2], axis=-1)
    nearest = np.argsort(np.where(tracks.valid, gaps, np.inf).min(1), kind="stable")[:count]
    return replace(scene, tracks=scene.tracks.select(np.sort(nearest)))
