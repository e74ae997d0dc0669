"""The built-in suite `demo`: generated roads with signals, vehicles and pedestrians, and an IDM driver as the human."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import shapely

from driving.geometry.boxes import corners
from driving.geometry.polylines import arc_lengths, interpolate
from driving.geometry.poses import DT, directions, shifted
from driving.geometry.vehicle import Vehicle
from driving.scenarios.generated.roads import ARM_LENGTH, Layout, random_layout
from driving.scene.centerline import route_along
from driving.scene.route import Route
from driving.scene.scene import HISTORY_STEPS, Scene
from driving.scene.tracks import AgentKind, Signals, SignalState, Tracks
from driving.support.arrays import Array
from driving.traffic import tables as traffic
from driving.traffic.cues import Stop
from driving.traffic.step import run_traffic
from driving.traffic.tables import Course, make_traffic

SIZE = 16
STEPS = 150
_WARM_UP = 30  # steps in which the traffic settles, before the history
_ALL_STEPS = _WARM_UP + HISTORY_STEPS + STEPS + 1
_YELLOW_STEPS, _CLEARING_STEPS = 30, 30
_SPACING = 18.0  # m; the least between two vehicles of a lane at the start
_EGO = Vehicle()


class _Agent(NamedTuple):
    kind: AgentKind
    size: tuple[float, float, float]
    course: Course | None = None
    states: Array | None = None  # (_ALL_STEPS, 5), for one without a course


def demo_id(seed: int, number: int) -> str:
    return f"demo-{seed}-{number:03d}"


def demo_scene(seed: int, number: int) -> Scene:
    rng = np.random.default_rng([seed, number])
    layout = random_layout(rng, (4, 2, 3, 4)[number % 4])
    home = int(rng.integers(len(layout.arms)))
    signals = _signals(rng, layout, home)
    chain = layout.arms[home].inbound[rng.integers(len(layout.arms[home].inbound))]
    place = ARM_LENGTH - layout.speed_limit * rng.uniform(7.5, 10.0)
    route, ego_course = _drive(rng, layout, signals, chain, place, _EGO.front, rng.uniform(0.85, 0.97))
    # The ego's course is its rear axle's, so its box there is made long enough to cover its nose.
    agents = [_Agent(AgentKind.VEHICLE, (2 * _EGO.front, _EGO.width, _EGO.height), ego_course)]
    agents += _vehicles(rng, layout, signals, chain, place) + _parked(rng, layout) + _pedestrians(rng, layout)
    while True:
        log = _simulate(agents, signals)
        clashing = _clashing(agents, log)
        if not clashing:
            break
        agents = [agent for i, agent in enumerate(agents) if i not in clashing]
    log = log[:, _WARM_UP:]
    others = agents[1:]
    tracks = Tracks(
        log[1:, :, :5],
        np.array([agent.size for agent in others]),
        np.array([agent.kind for agent in others]),
        log[1:, :, traffic.PRESENT] > 0,
    )
    signals = Signals(signals.lane, signals.states[:, _WARM_UP:])
    return Scene(demo_id(seed, number), log[0, :, :3], layout.road_map, route, tracks, signals, _EGO)


def _signals(rng: np.random.Generator, layout: Layout, home: int) -> Signals:
    """Arms get green in turn, so no streams cross. A road's two arms share their phase."""
    phases, green = len(layout.arms), int(rng.integers(100, 150))
    length = green + _YELLOW_STEPS + _CLEARING_STEPS
    # The ego's green begins between a while before it arrives and a few seconds after.
    begins = int(rng.integers(20, 120))
    lane: list[int] = []
    states: list[Array] = []
    for number, arm in enumerate(layout.arms):
        turn = (number - home) % phases if phases > 2 else 0
        clock = (np.arange(_ALL_STEPS) - begins - turn * length) % (phases * length)
        state = np.select(
            [clock < green, clock < green + _YELLOW_STEPS], [SignalState.GREEN, SignalState.YELLOW], SignalState.RED
        )
        for chain in arm.inbound:
            lane += layout.road_map.lanes.successors[chain[-1]]
        states += [state] * (len(lane) - len(states))
    return Signals(np.array(lane), np.array(states))


def _drive(
    rng: np.random.Generator, layout: Layout, signals: Signals, chain: list[int], place: float, nose: float, pace: float
) -> tuple[Route, Course]:
    """From `place` metres along a chain of lanes, by random turns, at `pace` times the speed limit."""
    lanes, sequence = layout.road_map.lanes, list(chain)
    while lanes.successors[sequence[-1]]:
        sequence.append(int(rng.choice(lanes.successors[sequence[-1]])))
    route = route_along(lanes, sequence)
    arc = arc_lengths(route.centerline)
    poses = np.column_stack([route.centerline[:, :2], np.unwrap(route.centerline[:, 2]), route.z])
    first = int(np.searchsorted(arc, place))
    speed, stops = pace * layout.speed_limit, []
    for signal in np.flatnonzero(np.isin(signals.lane, sequence)).tolist():
        line = route.progress(lanes.centre[signals.lane[signal]][:1])[0]
        stops.append(Stop(line - arc[first] - nose - 1.0, signal))
        speed = min(speed, np.sqrt(3.0 * max(stops[-1].arc, 0.0)))
    return route, Course(arc[first:] - arc[first], poses[first:], speed, pace * layout.speed_limit, stops=stops)


def _car(rng: np.random.Generator) -> tuple[float, float, float]:
    return (
        (7.0, 2.3, 2.9)
        if rng.random() < 0.08
        else (rng.uniform(4.1, 5.0), rng.uniform(1.8, 2.0), rng.uniform(1.4, 1.8))
    )


def _vehicles(
    rng: np.random.Generator, layout: Layout, signals: Signals, ego_chain: list[int], ego_place: float
) -> list[_Agent]:
    agents, mean_gap = [], rng.uniform(30.0, 80.0)
    for arm in layout.arms:
        for chain in arm.inbound + arm.outbound:
            from_junction = np.cumsum(_SPACING + rng.exponential(mean_gap, 4))
            for distance in from_junction[from_junction < 170.0]:
                place = ARM_LENGTH - distance if chain in arm.inbound else distance
                if chain is not ego_chain or abs(place - ego_place) > _SPACING:
                    size = _car(rng)
                    course = _drive(rng, layout, signals, chain, place, size[0] / 2, rng.uniform(0.7, 1.0))[1]
                    agents.append(_Agent(AgentKind.VEHICLE, size, course))
    return agents


def _parked(rng: np.random.Generator, layout: Layout) -> list[_Agent]:
    agents = []
    for arm in layout.arms if layout.parking else []:
        for point in rng.choice(np.arange(4, 26, 2), 3, replace=False):
            side = rng.choice([-1.0, 1.0])
            x, y, heading = shifted(arm.spine[point], 0.0, side * (layout.half_width + 1.6))
            states = np.tile([x, y, heading + np.pi * (side > 0), 0.0, 0.0], (_ALL_STEPS, 1))
            agents.append(_Agent(AgentKind.VEHICLE, _car(rng), states=states))
    return agents


def _pedestrians(rng: np.random.Generator, layout: Layout) -> list[_Agent]:
    """Each waits at a kerb, and crosses at a moment of its own choosing."""
    agents, kerb = [], layout.half_width + 3.6
    for _ in range(int(rng.integers(2, 6))):
        middle, side = layout.crosswalk(int(rng.integers(len(layout.arms)))), rng.choice([-1.0, 1.0])
        ends = shifted(np.array([middle, middle]), rng.uniform(-1.0, 1.0), np.array([side, -side]) * kerb)[:, :2]
        speed, begins = rng.uniform(1.1, 1.7), rng.uniform(0.0, 16.0)
        walked = speed * (DT * np.arange(_ALL_STEPS) - begins)
        heading = np.full(_ALL_STEPS, middle[2] - side * np.pi / 2)
        velocity = (speed * ((walked > 0) & (walked < 2 * kerb)))[:, None] * directions(heading)
        states = np.column_stack([interpolate(walked, np.array([0.0, 2 * kerb]), ends), heading, velocity])
        agents.append(_Agent(AgentKind.PEDESTRIAN, (0.6, 0.6, 1.75), states=states))
    return agents


def _simulate(agents: list[_Agent], signals: Signals) -> Array:
    states = np.array([np.zeros((_ALL_STEPS, 5)) if agent.states is None else agent.states for agent in agents])
    courses = {i: agent.course for i, agent in enumerate(agents) if agent.course is not None}
    flat, sizes = np.zeros(states.shape[:2]), np.array([agent.size for agent in agents])
    return run_traffic(make_traffic(states, flat, flat == 0, sizes, signals.states, courses))


def _clashing(agents: list[_Agent], log: Array) -> set[int]:
    """Of each pair that touches, the later agent, which is never the ego."""
    size = np.array([agent.size for agent in agents]) + 0.3
    first, second = np.triu_indices(len(agents), 1)
    offsets = log[first, ::2, :2] - log[second, ::2, :2]
    present = (log[first, ::2, traffic.PRESENT] > 0) & (log[second, ::2, traffic.PRESENT] > 0)
    reach = (np.hypot(size[first, 0], size[first, 1]) + np.hypot(size[second, 0], size[second, 1])) / 2
    pair, step = np.nonzero(present & (np.hypot(offsets[..., 0], offsets[..., 1]) < reach[:, None]))
    boxes = [shapely.polygons(corners(log[i, 2 * step], size[i, 0], size[i, 1])) for i in (first[pair], second[pair])]
    return set(second[pair][shapely.intersects(*boxes)].tolist())
