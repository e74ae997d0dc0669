"""The scenario types of Bench2Drive and leaderboard 2, each as one of our behaviours."""

from __future__ import annotations

import difflib
from functools import partial
from typing import Any, Callable, NamedTuple

from driving.scenarios.hazards import block, cross, cut_in, in_lane, junctions
from driving.scenarios.hazards.director import Director
from driving.scenarios.hazards.flow import flow, runner
from driving.scenarios.hazards.hazard import Hazard, shown
from driving.support.errors import InputError


class Recipe(NamedTuple):
    build: Callable[[Director, Hazard], None]
    # What a generated road needs for it. `turns` are "near" (the kerb's side), "far" and "straight".
    shapes: tuple[str, ...] = ("bend",)
    turns: tuple[str, ...] = ("straight",)
    lanes: tuple[int, ...] = (1, 2)
    signals: bool | None = None  # None: either
    adversary: bool = True  # following the route blindly should fail


_JUNCTIONS, _ANY, _TURNS = ("cross", "t"), ("near", "far", "straight"), ("near", "far")
_SIDES = ("left", "right")


def _same_way(build: Callable[[Director, Hazard], None]) -> Recipe:
    return Recipe(build, lanes=(2, 3))


def _two_ways(build: Callable[..., None]) -> Recipe:
    return Recipe(partial(build, oncoming=True), lanes=(1,))


def _quiet(
    build: Callable[[Director, Hazard], None], signals: bool | None, shapes: tuple[str, ...] = _JUNCTIONS
) -> Recipe:
    return Recipe(build, shapes, _TURNS, signals=signals, adversary=False)


def _ramp(speeds: tuple[float, float], gaps: tuple[float, float]) -> Recipe:
    return Recipe(partial(flow, joins=True, speeds=speeds, gaps=gaps), ("ramp",), ("merge",), signals=False)


def _junction_flows(prefix: str, signals: bool) -> dict[str, Recipe]:
    across, into = partial(flow, origins=("opposite",), joins=False), partial(flow, origins=_SIDES, joins=True)
    return {
        f"{prefix}JunctionLeftTurn": Recipe(across, ("cross",), ("far",), signals=signals),
        f"{prefix}JunctionLeftTurnEnterFlow": Recipe(into, ("cross",), ("far",), signals=signals),
        f"{prefix}JunctionRightTurn": Recipe(into, ("cross",), ("near",), signals=signals),
    }


_OBSTACLES = {"Accident": "accident", "ConstructionObstacle": "works", "ParkedObstacle": "parked"}
_FAST: dict[str, Any] = {"speeds": (13.0, 16.0), "gaps": (25.0, 55.0)}

CATALOGUE: dict[str, Recipe] = {
    **{name: _same_way(partial(block.obstacle, what=what)) for name, what in _OBSTACLES.items()},
    **{f"{name}TwoWays": _two_ways(partial(block.obstacle, what=what)) for name, what in _OBSTACLES.items()},
    "VehicleOpensDoorTwoWays": _two_ways(partial(block.obstacle, what="door")),
    "HazardAtSideLane": _same_way(block.cyclists),
    "HazardAtSideLaneTwoWays": _two_ways(block.cyclists),
    "BlockedIntersection": Recipe(block.blocked_exit, _JUNCTIONS, _TURNS),
    "ParkingExit": Recipe(block.parking_exit),
    **_junction_flows("Signalized", True),
    **_junction_flows("NonSignalized", False),
    "EnterActorFlow": _ramp((11.0, 15.0), (17.0, 35.0)),
    "EnterActorFlowV2": _ramp((11.0, 15.0), (17.0, 35.0)),
    "MergerIntoSlowTraffic": _ramp((7.0, 10.0), (12.0, 30.0)),
    "MergerIntoSlowTrafficV2": _ramp((7.0, 10.0), (12.0, 30.0)),
    "HighwayExit": Recipe(partial(flow, speeds=(9.0, 13.0), gaps=(12.0, 30.0)), ("ramp",), ("exit",), (2,), False),
    "InterurbanActorFlow": Recipe(
        partial(flow, origins=("opposite",), joins=False, **_FAST), ("cross",), ("far",), signals=False
    ),
    "InterurbanAdvancedActorFlow": Recipe(
        partial(flow, joins=True, twice=True, **_FAST), ("cross",), ("far",), (1,), False
    ),
    "CrossingBicycleFlow": Recipe(
        partial(flow, joins=False, speeds=(6.0, 9.0), gaps=(6.0, 20.0), cycles=True), ("cross",), ("far", "straight")
    ),
    "OppositeVehicleRunningRedLight": Recipe(runner, ("cross",), signals=True),
    "OppositeVehicleTakingPriority": Recipe(runner, ("cross",), signals=False),
    "HighwayCutIn": Recipe(cut_in.from_ramp, ("ramp",), signals=False),
    "StaticCutIn": _same_way(cut_in.from_queue),
    "ParkingCutIn": Recipe(cut_in.from_parking),
    "InvadingTurn": Recipe(cut_in.invading, lanes=(1,)),
    "DynamicObjectCrossing": Recipe(cross.from_cover),
    "ParkingCrossingPedestrian": Recipe(partial(cross.from_cover, behind_car=True)),
    "PedestrianCrossing": Recipe(cross.at_crosswalk, _JUNCTIONS, _ANY),
    "VehicleTurningRoute": Recipe(partial(cross.after_turn, cycles=True), _JUNCTIONS, _TURNS),
    "VehicleTurningRoutePedestrian": Recipe(cross.after_turn, _JUNCTIONS, _TURNS),
    "HardBreakRoute": Recipe(in_lane.hard_brake),
    "YieldToEmergencyVehicle": _same_way(in_lane.emergency),
    "ControlLoss": Recipe(in_lane.control_loss, adversary=False),
    "SequentialLaneChange": Recipe(junctions.plain, turns=("change",), lanes=(3,), adversary=False),
    "T_Junction": _quiet(junctions.plain, None, ("t",)),
    "PriorityAtJunction": _quiet(junctions.green_light, True),
    "VanillaNonSignalizedTurn": _quiet(junctions.plain, False),
    "VanillaNonSignalizedTurnEncounterStopsign": _quiet(junctions.stop_sign, False),
    "VanillaSignalizedTurnEncounterGreenLight": _quiet(junctions.green_light, True),
    "VanillaSignalizedTurnEncounterRedLight": _quiet(junctions.red_light, True),
}


def known_type(name: str, where: str) -> str:
    """The catalogue's spelling of a type, given in any letter case."""
    spellings = {known.lower(): known for known in CATALOGUE}
    if name.lower() not in spellings:
        close = difflib.get_close_matches(name, CATALOGUE, 1)
        hint = f"Did you mean {close[0]}?" if close else "docs/hazards.md lists the types."
        raise InputError(f"{where} has the unknown scenario type {shown(name)}. {hint}")
    return spellings[name.lower()]
