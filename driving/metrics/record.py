"""A CARLA route's result as a record of the leaderboard's result file."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from driving.geometry.poses import DT
from driving.metrics.outcome import Event
from driving.metrics.route_walk import Walk
from driving.metrics.rules import EMERGENCY, MIN_SPEED, OUTSIDE, SCENARIO_TIMEOUT, TICK_LIMIT, Rules, penalty
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene

_FAILURES = {
    "route_dev": "Failed - Agent deviated from the route",
    "vehicle_blocked": "Failed - Agent got blocked",
    "route_timeout": "Failed - Agent timed out",
    TICK_LIMIT: "Failed - TickRuntime",
}
# Other people's parsers read these by the position of their words, so they keep the leaderboard's shape.
_MESSAGES = {
    "collisions_pedestrian": "Agent collided against object with type=walker and id={agent} at {place}",
    "collisions_vehicle": "Agent collided against object with type=vehicle and id={agent} at {place}",
    "collisions_layout": "Agent collided against object with type=static and id={agent} at {place}",
    "red_light": "Agent ran a red light 0 at {place}",
    "stop_infraction": "Agent ran a stop with id=0 at {place}",
    OUTSIDE: "Agent went outside its route lanes for about {metres:.1f} meters ({percent}% of the completed route)",
    MIN_SPEED: "Average speed is {percent}% of the surrounding traffic's one",
    EMERGENCY: "Agent failed to yield to an emergency vehicle",
    SCENARIO_TIMEOUT: "Agent timed out a scenario",
    "route_dev": "Agent deviated from the route at {place}",
    "vehicle_blocked": "Agent got blocked at {place}",
    "route_timeout": "Route timeout.",
}


def crashed_record(scene: Scene, rules: Rules, length: float) -> dict[str, Any]:
    assert scene.carla is not None
    hazards = [] if scene.script is None else scene.script.hazards.tolist()
    return {
        "route_id": f"RouteScenario_{scene.carla.route_id}" + "_rep0" * (rules.name != "lb1"),
        **({"scenario_name": f"{hazards[0]}_1"} if len(hazards) == 1 else {}),
        "town_name": scene.carla.town,
        "status": "Failed - Agent crashed",
        "num_infractions": 0,
        "infractions": {cause: [] for cause in rules.causes},
        "scores": {"score_route": 0.0, "score_penalty": 1.0, "score_composed": 0.0},
        # No wall-clock time, so that a run's records are the same every time.
        "meta": {"route_length": round(length, 3), "duration_game": 0.0, "duration_system": 0.0},
    }


def driven_record(scene: Scene, rollout: Rollout, rules: Rules, walk: Walk, events: Sequence[Event]) -> dict[str, Any]:
    record, factor = crashed_record(scene, rules, walk.length), penalty(rules, events)
    for event in events:
        step = event.step or 0
        x, y, _ = scene.vehicle.centres(rollout.ego[step])
        place = f"(x={x:.3f}, y={-y:.3f}, z={rollout.ego_z[step]:.3f})"  # CARLA's frame
        metres = walk.metres[-1] * (event.percent or 0.0) / 100
        message = _MESSAGES[event.cause].format(agent=event.agent, percent=event.percent, place=place, metres=metres)
        record["infractions"][event.cause].append(message)
    if walk.completion < 100:
        status = _FAILURES.get(walk.ending or "", "Failed")
    else:
        status = "Completed" if events or rules.name == "lb1" else "Perfect"
    scores = {"score_route": walk.completion, "score_penalty": factor, "score_composed": walk.completion * factor}
    record.update(status=status, num_infractions=len(events), scores={k: round(v, 6) for k, v in scores.items()})
    record["meta"]["duration_game"] = round((len(walk.metres) - 1) * DT, 1)
    return record
