"""Bench2Drive's five abilities: success rates over groups of hazard types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

TRAFFIC_SIGNS = "Traffic_Signs"

_OBSTACLES = ("Accident", "ConstructionObstacle", "HazardAtSideLane", "ParkedObstacle")
_JUNCTION_FLOWS = tuple(
    f"{control}Junction{turn}"
    for control in ("Signalized", "NonSignalized")
    for turn in ("LeftTurn", "RightTurn", "LeftTurnEnterFlow")
)
_AT_JUNCTIONS = (
    "BlockedIntersection",
    "OppositeVehicleRunningRedLight",
    "OppositeVehicleTakingPriority",
    "PedestrianCrossing",
    "VehicleTurningRoute",
    "VehicleTurningRoutePedestrian",
)
ABILITIES = {
    "Overtaking": (*_OBSTACLES, *(f"{name}TwoWays" for name in _OBSTACLES), "VehicleOpensDoorTwoWays"),
    "Merging": (
        *_JUNCTION_FLOWS,
        "CrossingBicycleFlow",
        "EnterActorFlow",
        "HighwayCutIn",
        "HighwayExit",
        "InterurbanActorFlow",
        "InterurbanAdvancedActorFlow",
        "MergerIntoSlowTraffic",
        "MergerIntoSlowTrafficV2",
        "ParkingExit",
        "SequentialLaneChange",
    ),
    "Emergency_Brake": (
        *_AT_JUNCTIONS,
        "ControlLoss",
        "DynamicObjectCrossing",
        "HardBreakRoute",
        "ParkingCrossingPedestrian",
        "ParkingCutIn",
        "StaticCutIn",
    ),
    "Give_Way": ("InvadingTurn", "YieldToEmergencyVehicle"),
    TRAFFIC_SIGNS: (
        *_JUNCTION_FLOWS,
        *_AT_JUNCTIONS,
        "CrossingBicycleFlow",
        "EnterActorFlow",
        "T_Junction",
        "VanillaNonSignalizedTurn",
        "VanillaNonSignalizedTurnEncounterStopsign",
        "VanillaSignalizedTurnEncounterGreenLight",
        "VanillaSignalizedTurnEncounterRedLight",
    ),
}


class Trial(NamedTuple):
    """A route with one type of hazard."""

    hazard: str
    success: bool
    completion: float  # %
    ran_a_sign: bool  # or a red light
    junction_completion: float | None  # % at 8 points past the first junction's start; only the map can tell

    @property
    def cleared_the_sign(self) -> bool:
        past = self.junction_completion is not None and self.completion > self.junction_completion
        return past and not self.ran_a_sign


def abilities(trials: Sequence[Trial]) -> dict[str, Any]:
    """`abilities` in percent, None where the routes cannot tell, and the `ability_counts` behind them."""
    rates: dict[str, float | None] = {}
    counts = {}
    for name, types in ABILITIES.items():
        its = [trial for trial in trials if trial.hazard in types]
        successes = sum(trial.success for trial in its)
        counts[name] = {"successes": successes, "routes": len(its)}
        rates[name] = 100 * successes / len(its) if its else None
        if name == TRAFFIC_SIGNS and its:
            rates[name] = None
            if all(trial.junction_completion is not None for trial in its):
                cleared = counts[name]["cleared"] = sum(trial.cleared_the_sign for trial in its)
                rates[name] = 100 * (successes + cleared) / (2 * len(its))
    known = [rate for rate in rates.values() if rate is not None]
    mean = sum(known) / len(known) if len(known) == len(rates) else None
    return {"abilities": {**rates, "mean": mean}, "ability_counts": counts}
