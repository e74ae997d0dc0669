"""A scene with hazards on a generated road."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from driving.geometry.poses import wrap_angles
from driving.geometry.vehicle import Vehicle
from driving.scenarios.generated.roads import ARM_LENGTH, Layout, RoadPlan, build_layout, mirrored
from driving.scenarios.hazards.catalogue import CATALOGUE
from driving.scenarios.hazards.compose import compose
from driving.scenarios.hazards.hazard import Hazard
from driving.scenarios.hazards.site import Site
from driving.scene.centerline import route_along
from driving.scene.scene import Scene
from driving.support.errors import InputError

SHAPES = ("bend", "t", "cross", "ramp")
TURNS = ("straight", "near", "far", "merge", "exit", "change")
_MOST_STEPS = 2000
_CHANGING_LANE = 30.0  # s, to wait for a gap
_RAMP_ANGLE = 0.6  # rad


@dataclass(frozen=True)
class Setting:
    shape: str
    turn: str
    lanes: int  # each way
    signals: bool
    side: str  # of the road that traffic keeps to
    speed_limit: float  # m/s
    bend: float  # rad; the most that an arm turns by
    density: float
    start_speed: float  # as a share of the limit
    length: float  # m of route


def draw_setting(rng: np.random.Generator, hazard_type: str | None) -> Setting:
    """One that suits the hazard."""
    recipe = CATALOGUE[hazard_type or "ControlLoss"]
    shape = str(rng.choice(recipe.shapes))
    return Setting(
        shape=shape,
        turn=str(rng.choice(recipe.turns)),
        lanes=int(rng.choice(recipe.lanes)),
        signals=bool(rng.random() < 0.5) if recipe.signals is None else recipe.signals,
        side="left" if rng.random() < 0.25 else "right",
        speed_limit=float(rng.choice([30, 40, 50]) / 3.6),
        bend=1.3 if shape == "bend" else 0.15 if shape == "ramp" else 0.4,
        density=float(rng.uniform(0.3, 1.3)),
        start_speed=float(rng.choice([0.0, rng.uniform(0.4, 0.8)])),
        length=float(rng.uniform(150.0, 180.0) if shape == "bend" else rng.uniform(120.0, 150.0)),
    )


def _layout(rng: np.random.Generator, setting: Setting) -> Layout:
    """A ramp is the arm after the first, on the side where traffic from it merges into the outer lane."""
    jitter = rng.uniform(-0.15, 0.15, 4) * (setting.shape in ("t", "cross"))
    ramp = np.pi - _RAMP_ANGLE if setting.turn == "exit" else _RAMP_ANGLE
    bearings = {
        "bend": np.array([0.0, np.pi]),
        "t": np.pi / 2 * np.arange(3) + jitter[:3],
        "cross": np.pi / 2 * np.arange(4) + jitter,
        "ramp": np.array([0.0, ramp, np.pi]),
    }[setting.shape] + rng.uniform(-np.pi, np.pi)
    bends = rng.uniform(-setting.bend, setting.bend, len(bearings))
    plan = RoadPlan(
        bearings, bends, setting.lanes, rng.uniform(3.4, 3.8), True, setting.speed_limit, parking_lanes=True
    )
    return build_layout(plan)


def _sequence(rng: np.random.Generator, layout: Layout, setting: Setting, outer: bool) -> tuple[list[int], list[int]]:
    """The route's lanes in right-hand traffic, and for an exit those of the lane that it must cross."""
    lanes, arms = layout.road_map.lanes, layout.arms
    if setting.shape == "ramp":
        pairs = [{"merge": (1, 2), "exit": (0, 1)}.get(setting.turn, (0, 2))]
    else:
        wanted = {"near": -np.pi / 2, "far": np.pi / 2}.get(setting.turn, 0.0)
        turns = {
            (i, j): arms[j].spine[0, 2] - arms[i].spine[0, 2] - np.pi
            for i in range(len(arms))
            for j in range(len(arms))
        }
        pairs = [pair for pair, turn in turns.items() if abs(wrap_angles(turn - wanted)) < 0.7]
    options = [
        (number, connector)
        for i, j in pairs
        for number, chain in enumerate(arms[i].inbound)
        for connector in lanes.successors[chain[-1]]
        if any(lanes.successors[connector][0] == out[0] for out in arms[j].outbound)
    ]
    if not options or (setting.turn in ("merge", "exit") and setting.shape != "ramp"):
        raise InputError(f"a road of shape {setting.shape!r} has no turn {setting.turn!r}")
    options = [option for option in options if not outer or option[0] == max(options)[0]]
    number, connector = options[rng.integers(len(options))]
    arm = next(arm for arm in arms if connector in lanes.successors[arm.inbound[number][-1]])
    sequence = [*arm.inbound[number], connector]
    while lanes.successors[sequence[-1]]:
        sequence.append(lanes.successors[sequence[-1]][0])
    if setting.turn == "exit" and number > 0:
        return [*arm.inbound[number - 1], *sequence[len(arm.inbound[number]) - 1 :]], arm.inbound[number]
    if setting.turn == "change":
        out = next(other for other in arms if other is not arm).outbound
        if number < len(out) - 1:
            sequence = [*arm.inbound[number], connector, out[number][0], *out[number + 1]]
        else:
            sequence = [*arm.inbound[number], connector, out[number][0], *out[max(number - 1, 0)][number == 0 :]]
    return sequence, []


def generated_scene(
    scene_id: str, rng: np.random.Generator, setting: Setting, hazards: Sequence[Hazard], version: int
) -> Scene:
    """The hazards' arcs count from the ego's start, which is some 60 m before a junction."""
    layout = _layout(rng, setting)
    # Kerbside hazards need the outer lane.
    outer = setting.turn != "change" and (
        setting.shape in ("bend", "ramp") or any("Pedestrian" in h.type for h in hazards)
    )
    sequence, crossed = _sequence(rng, layout, setting, outer)
    road_map = layout.road_map if setting.side == "right" else mirrored(layout.road_map)
    lanes = road_map.lanes
    if setting.shape == "bend":
        # Its middle is plain road.
        lanes = replace(lanes, in_junction=np.zeros(len(lanes), bool))
        kept = np.flatnonzero(road_map.area_kind < 2)
        road_map = replace(road_map, lanes=lanes, areas=[road_map.areas[i] for i in kept], area_kind=0 * kept)  # type: ignore[arg-type]
    signalled = np.flatnonzero(lanes.in_junction & setting.signals)
    if not len(signalled):
        road_map = replace(road_map, stop_lines=road_map.stop_lines[:0], stop_sign=road_map.stop_sign[:0])
    before = rng.uniform(70.0, 110.0) if setting.shape == "bend" or crossed else rng.uniform(50.0, 70.0)
    start = max(ARM_LENGTH - before, 30.0)
    route = route_along(lanes, sequence)
    route = replace(route, goal=min(start + setting.length, route.arcs[-1] - 30.0))
    placed = [hazard._replace(arc=hazard.arc + start) for hazard in hazards]
    if crossed:
        ends = {"start_actor_flow": lanes.centre[crossed[2]][0], "end_actor_flow": lanes.centre[crossed[-1]][-1]}
        placed = [h._replace(parameters={**{k: tuple(v) for k, v in ends.items()}, **h.parameters}) for h in placed]
    speed = setting.start_speed * setting.speed_limit
    return compose(
        scene_id,
        Site(road_map, route),
        placed,
        rng,
        vehicle=Vehicle(),
        start=start,
        signalled=signalled,
        steps=_MOST_STEPS,
        waits=_CHANGING_LANE * (setting.turn in ("change", "exit")),
        version=version,
        speed=speed,
        density=setting.density,
    )
