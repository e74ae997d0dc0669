"""The vector simulator's data: a stage for each scene, which never changes, and the state of a batch."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from driving.compiled.pack import Pack, array, number
from driving.geometry.path import ARC
from driving.geometry.vehicle import STATE_SIZE
from driving.scene.observation import FEATURE_SHAPES
from driving.scene.polyline_features import PAST_COLUMNS, agents_past, lane_roles
from driving.scene.scene import HISTORY_STEPS, Scene, replayed_tracks, start_arc
from driving.scene.script import NO_SCRIPT
from driving.simulators.vector.courses import logged_courses
from driving.traffic.nuplan_idm.tables import VEHICLE_COLUMNS
from driving.traffic.tables import AGENT_COLUMNS, DRIVER_COLUMNS, Traffic, make_traffic

NEAREST_AGENTS, NEAREST_SEGMENTS, ROUTE_POINTS = (FEATURE_SHAPES[name][0] for name in ("agents", "segments", "route"))
# Columns of a row's table of addresses.
STAGE, TRAFFIC, GRID, PATH = range(4)


class Stage(Pack):
    steps = number(int)
    half_length = number(float)
    half_width = number(float)
    centre_offset = number(float)
    wheelbase = number(float)
    first_segment = number(int)  # of the route, under the ego at the start
    goal = number(float)  # m along the route, or infinite: then the scene never ends early
    route_length = number(float)  # m from the start to the goal, or to the centerline's end
    patience = number(int)
    seed = number(int)
    disturbances = array(float, 2)  # (n, 2) spans of the route
    ego = array(float, 1)  # (11,) at the start
    kinds = array(np.uint8, 1)  # (A,)
    past = array(float, 3)  # (HISTORY_STEPS, A, PAST_COLUMNS) the log before the start
    on_route = array(np.uint8, 1)  # (L + 1,) by lane
    signal_of = array(np.int64, 1)  # (L + 1,) by lane, or -1
    speed_limit = array(float, 1)  # (N,) by centerline point, or 0
    waypoints = array(float, 2)  # (n, 2) the centerline, a metre apart


stage_at = Stage.opener()


class Staged:
    """A scene's packs, which all its copies share."""

    def __init__(self, scene: Scene, reactive: bool) -> None:
        self.traffic, self.lane_vehicles = _traffic(scene, reactive), 0
        self.steps, script = scene.steps, scene.script or NO_SCRIPT
        route, vehicle, ego = scene.route, scene.vehicle, scene.ego[scene.start]
        start, (on_route, signal_of) = start_arc(scene), lane_roles(scene.road_map, route, scene.signals)
        stage = Stage.build(
            steps=scene.steps,
            half_length=vehicle.length / 2,
            half_width=vehicle.width / 2,
            centre_offset=vehicle.centre_offset,
            wheelbase=vehicle.wheelbase,
            first_segment=max(int(route.index_at(np.array([start]))[0]) - 1, 0),
            goal=np.inf if route.goal is None else route.goal,
            route_length=max((route.goal or route.arcs[-1]) - start, 1.0),
            patience=script.patience,
            seed=script.seed,
            disturbances=script.disturbances,
            ego=ego,
            kinds=scene.tracks.kind,
            past=agents_past(scene.tracks, scene.start, HISTORY_STEPS),
            on_route=on_route,
            signal_of=signal_of,
            speed_limit=np.nan_to_num(route.speed_limit),
            waypoints=route.poses_at(np.arange(route.path_index.segments[-1, ARC] + 2.0))[:, :2],
        )
        self.packs: tuple[Pack, ...] = stage, self.traffic, scene.road_map.grid, route.path_index


_staged: weakref.WeakKeyDictionary[Scene, weakref.WeakValueDictionary[bool, Staged]] = weakref.WeakKeyDictionary()


def stage_of(scene: Scene, reactive: bool) -> Staged:
    """Simulators that have a scene at the same time share its packs."""
    known = _staged.setdefault(scene, weakref.WeakValueDictionary())
    return known.get(reactive) or known.setdefault(reactive, Staged(scene, reactive))


def _traffic(scene: Scene, reactive: bool) -> Traffic:
    script = scene.script or NO_SCRIPT
    # A log that ends before the scene gets one more step, with nobody in it.
    steps = script.repeat or min(max(scene.tracks.valid.shape[1] - scene.start, 0), scene.steps) + 1
    tracks = replayed_tracks(scene, steps)
    signals = scene.signals.during(
        scene.start, max(min(scene.signals.states.shape[1] - scene.start, scene.steps + 1), 1)
    )
    courses = logged_courses(scene, tracks) if reactive else {}
    log = tracks.states, tracks.z, tracks.valid, tracks.size
    return make_traffic(*log, signals, courses, script.ways(), script.cues, script.holds, repeats=bool(script.repeat))


class State(Pack):
    """Every array has the batch as its first axis. A, D, V, S and T are the largest in the batch."""

    step = array(np.int64, 1)
    ego = array(float, 2)  # (B, 11)
    ended = array(np.uint8, 1)
    standing = array(np.int64, 1)  # steps since the ego last moved
    stood_at = array(float, 1)  # the progress at which it last stood, which is what a stop sign asks for
    before = array(float, 2)  # (B, 3) its progress, and its forward and sideways acceleration, one step ago
    ego_z = array(float, 1)
    route_segment = array(np.int64, 1)
    progress = array(float, 1)  # m along the centerline
    collision = array(np.int64, 1)  # an agent that the ego overlaps, or -1
    offroad = array(np.uint8, 1)
    disturbance = array(float, 2)  # (B, 2) added to the next acceleration and steering angle
    agents = array(float, 3)  # (B, A, AGENT_COLUMNS)
    drivers = array(float, 3)  # (B, D, DRIVER_COLUMNS)
    lane_vehicles = array(float, 3)  # (B, V, VEHICLE_COLUMNS) of nuPlan's traffic
    signals = array(np.uint8, 2)  # (B, S)
    agent_past = array(float, 4)  # (B, H, A, PAST_COLUMNS) a ring by step; H is 0 unless history is kept
    # Kept between steps only to save work: each is a function of the state above.
    agent_order = array(np.int64, 2)  # (B, A) nearest first
    agent_squares = array(float, 2)  # (B, A) their squared distances
    segment_cell = array(float, 2)  # (B, 2) the point that `segments` were chosen for
    segments = array(np.int64, 2)  # (B, NEAREST_SEGMENTS)
    # The steps so far. T is 0 when nothing is recorded.
    ego_trace = array(float, 3)  # (B, T, 12) state and z
    agent_trace = array(float, 4)  # (B, T, A, 6) state and z
    presence_trace = array(np.uint8, 3)  # (B, T, A)
    signal_trace = array(np.uint8, 3)  # (B, T, S)


class Inputs(Pack):
    """What the kernels are told of each row."""

    addresses = array(np.int64, 2)  # (B, 4 or more) of its scene's packs
    segments = array(np.int64, 1)  # the address of its map's segments, or 0 until its features are asked for
    orders = array(np.int64, 1)
    commands = array(float, 2)  # (B, 11); most orders read two


class FeatureBuffers(Pack):
    ego = array(np.float32, 2)
    agents = array(np.float32, 3)
    segments = array(np.float32, 3)
    route = array(np.float32, 3)


def empty_state(staged: list[Staged], record: bool, history: int) -> State:
    batch = len(staged)
    agents = max(len(s.traffic.halves) for s in staged)
    signals = max(s.traffic.signals.shape[1] for s in staged)
    steps = max(s.steps for s in staged) + 1 if record else 0
    return State.build(
        **dict.fromkeys(
            ("step", "ended", "standing", "stood_at", "ego_z", "route_segment", "progress", "collision", "offroad"),
            (batch,),
        ),
        before=(batch, 3),
        ego=(batch, STATE_SIZE),
        disturbance=(batch, 2),
        agents=(batch, agents, AGENT_COLUMNS),
        drivers=(batch, max(len(s.traffic.cues) for s in staged), DRIVER_COLUMNS),
        lane_vehicles=(batch, max(s.lane_vehicles for s in staged), VEHICLE_COLUMNS),
        signals=(batch, signals),
        agent_past=(batch, history, agents, PAST_COLUMNS),
        agent_order=(batch, agents),
        agent_squares=(batch, agents),
        segment_cell=(batch, 2),
        segments=(batch, NEAREST_SEGMENTS),
        ego_trace=(batch, steps, STATE_SIZE + 1),
        agent_trace=(batch, steps, agents, 6),
        presence_trace=(batch, steps, agents),
        signal_trace=(batch, steps, signals),
    )


def copy_rows(source: Pack, rows: Any, target: Pack, places: Any) -> None:
    """Between states whose padding may differ."""
    for field in source.fields:
        old, new = getattr(source, field.name), getattr(target, field.name)
        shared = tuple(slice(min(lengths)) for lengths in zip(old.shape[1:], new.shape[1:]))
        new[(places, *shared)] = old[(rows, *shared)]


def has_room(state: State, staged: Staged) -> bool:
    traffic = staged.traffic
    return (
        len(traffic.halves) <= state.agents.shape[1]
        and len(traffic.cues) <= state.drivers.shape[1]
        and staged.lane_vehicles <= state.lane_vehicles.shape[1]
        and traffic.signals.shape[1] <= state.signals.shape[1]
        and not 0 < state.ego_trace.shape[1] <= staged.steps
    )


def empty_features(batch: int) -> FeatureBuffers:
    return FeatureBuffers.build(**{name: (batch, *shape) for name, shape in FEATURE_SHAPES.items()})
