"""How scores and causes are shown to people."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

PREFIXES = {
    "cls": "cls_",
    "driving_score": "ds_",
    "pdms": "pdms_",
    "epdms": "epdms_",
    "pseudo_epdms": "pseudo_epdms_",
    "chained_cls": "chained_cls_",
}

_PDM_PARTS = {
    "nc": "No at-fault collision",
    "dac": "Drivable area",
    "ddc": "Driving direction",
    "tlc": "Traffic lights",
    "ep": "Progress",
    "ttc": "Time to collision",
    "lk": "Lane keeping",
    "comfort": "Comfort",
    "hc": "History comfort",
    "ec": "Extended comfort",
}
LABELS = {
    "cls": "CLS",
    "cls_collisions": "No at-fault collision",
    "cls_drivable": "Drivable area",
    "cls_direction": "Driving direction",
    "cls_making_progress": "Making progress",
    "cls_progress": "Progress",
    "cls_ttc": "Time to collision",
    "cls_speed_limit": "Speed limit",
    "cls_comfort": "Comfort",
    "driving_score": "Driving Score",
    "ds_completion": "Route completion, %",
    "ds_penalty": "Penalty factor",
    "ds_outside_lanes": "Outside the lanes, %",
    "ds_collisions_pedestrian": "Pedestrians hit, a scene",
    "ds_collisions_vehicle": "Vehicles hit, a scene",
    "ds_collisions_layout": "Objects hit, a scene",
    "ds_red_light": "Red lights run, a scene",
    "ds_stop_infraction": "Stop signs run, a scene",
    "ds_scenario_timeouts": "Hazards timed out, a scene",
    "ds_yield_emergency_vehicle_infractions": "Emergency vehicles held up, a scene",
    "ds_success": "Success",
    "ds_efficiency": "Efficiency, %",
    "ds_comfort": "Comfort, %",
    "success_rate": "Success rate, %",
    "efficiency": "Efficiency, %",
    "comfort": "Comfort, %",
    "pdms": "PDMS",
    "epdms": "EPDMS",
    "pseudo_epdms": "Pseudo-EPDMS",
    "pseudo_epdms_stage_one": "Stage 1",
    "pseudo_epdms_stage_two": "Stage 2, weighted",
    **{f"{metric}_{part}": label for metric in ("pdms", "epdms", "pseudo_epdms") for part, label in _PDM_PARTS.items()},
    "pdms_ddc": "Direction (weight 0)",
    "chained_cls": "Chained CLS",
}
LABELS.update({f"chained_{key}": label for key, label in LABELS.items() if key.startswith(PREFIXES["cls"])})
# The leaderboard's names for its infractions, in plain words.
CAUSES = {
    "collisions_pedestrian": "contact with a pedestrian",
    "collisions_vehicle": "contact with a vehicle",
    "collisions_layout": "contact with an object",
    "red_light": "red light",
    "stop_infraction": "stop sign",
    "outside_route_lanes": "outside the lanes",
    "route_dev": "left the route",
    "vehicle_blocked": "blocked",
    "route_timeout": "route timed out",
    "tick_limit": "out of time",
    "fell_behind": "ended too far behind",
    "scenario_timeouts": "hazard timed out",
    "yield_emergency_vehicle_infractions": "held up an emergency vehicle",
    "min_speed_infractions": "slower than traffic",
}
# Causes that lower a score, but neither end a drive nor zero its score.
_MINOR = frozenset(
    (
        "time to collision",
        "discomfort",
        "speeding",
        "lane keeping",
        "plan changed between frames",
        "min_speed_infractions",
    )
)
ROUTE_FIGURES = ("success_rate", "efficiency", "comfort")
# Sub-scores that describe a drive, so that a failed scene has none. It counts as 0 in all the others.
OF_DRIVEN = frozenset(key for key in LABELS if key.startswith("ds_")) - {"ds_completion", "ds_success"}
PERCENTAGES = ("driving_score", "ds_completion", "ds_outside_lanes", "ds_efficiency", "ds_comfort", *ROUTE_FIGURES)
_SCRIPTED_LOG = re.compile(r"demo-\d+-\d{3,}|city(-val|-train)?-\d+-\d{3,}-Plain")


def driver_of(entries: Iterable[Mapping[str, Any]]) -> str:
    """What to call the driver whose scores are under the key `human`. In `demo` and the cities it is IDM.

    A scene's log tells, since its source is a file once it has been converted, and boards keep no sources.
    """
    scripted = {
        bool(_SCRIPTED_LOG.fullmatch(entry.get("log", entry["id"])))
        or entry.get("source", {}).get("kind") in ("demo", "avenues")
        for entry in entries
        if entry.get("human")
    }
    return "human or scripted driver" if len(scripted) > 1 else "scripted driver" if True in scripted else "human"


def causes_of(entry: Mapping[str, Any]) -> list[str]:
    """Why a scene that has a Driving Score is no success, in plain words."""
    scores = entry["scores"]
    if "driving_score" not in scores or scores.get("ds_success"):
        return []
    if entry["status"] == "failed":
        return [failure_of(entry)]
    causes = [event["cause"] for event in entry["events"] if event["cause"] != "min_speed_infractions"]
    # Suite version 1 has no event for falling behind.
    return list(dict.fromkeys(CAUSES[cause] for cause in causes if cause in CAUSES)) or [CAUSES["fell_behind"]]


def plain_events(events: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """With each cause in plain words."""
    return [{**event, "cause": CAUSES.get(event["cause"], event["cause"])} for event in events]


def event_summary(events: Iterable[Mapping[str, Any]]) -> str:
    """Each cause once, with its first moment: "red light at 3.2 s; contact with a vehicle at 5.0 s (3 times)"."""
    by_cause: dict[str, list[int | None]] = {}
    for event in events:
        by_cause.setdefault(event["cause"], []).append(event.get("step"))
    return "; ".join(
        CAUSES.get(cause, cause)
        + ("" if steps[0] is None else f" at {steps[0] / 10:.1f} s")
        + (f" ({len(steps)} times)" if len(steps) > 1 else "")
        for cause, steps in by_cause.items()
    )


def all_causes(entry: Mapping[str, Any]) -> list[str]:
    """In plain words, all that cost a scene points, also where it is a success; or why it has no drive."""
    if entry["status"] != "ok":
        return [failure_of(entry) if entry["status"] == "failed" else "skipped"]
    causes = [CAUSES.get(event["cause"], event["cause"]) for event in entry["events"]]
    return list(dict.fromkeys([*causes, *causes_of(entry)]))


def what_happened(entry: Mapping[str, Any]) -> str:
    """A scene's events, with its main cause first; or why it has no drive."""
    if entry["status"] != "ok":
        return f"{all_causes(entry)[0]}: {entry['reason']}"
    summary = event_summary(sorted(entry["events"], key=_importance))
    without_event = [cause for cause in causes_of(entry) if cause not in summary]
    return "; ".join(filter(None, [summary, *without_event])) or ("no events" if entry["scores"] else "not scored")


def main_cause(entry: Mapping[str, Any]) -> str | None:
    """In plain words, the first serious thing that went wrong in a drive, or else the first minor one."""
    first = min(entry["events"], key=_importance, default=None)
    return next(iter(causes_of(entry)), None) if first is None else CAUSES.get(first["cause"], first["cause"])


def _importance(event: Mapping[str, Any]) -> tuple[bool, float, bool]:
    # Of one step's events, Driving Score's say more than CLS's: they name what was hit.
    cause = event["cause"]
    return cause.removesuffix(" in stage 2") in _MINOR, event.get("step", math.inf), cause not in CAUSES


def failure_of(entry: Mapping[str, Any]) -> str:
    return "planner failed" if "human" in entry else "scene unreadable"


def cause_counts(entries: Iterable[Mapping[str, Any]]) -> list[tuple[str, int]]:
    """Each cause of a scene that is no success, and how many scenes have it; the commonest first."""
    counts = Counter(cause for entry in entries for cause in causes_of(entry))
    return sorted(counts.items(), key=lambda row: (-row[1], row[0]))


def _counted(count: Mapping[str, int]) -> str:
    return f"{count['successes']}/{count['routes']}" + (f", {count['cleared']} cleared" if "cleared" in count else "")


def ability_rows(results: Mapping[str, Any]) -> list[tuple[str, float | None, str]]:
    """The label, the rate and the count of successes of each ability that has routes, and then their mean."""
    rows = [
        (name.replace("_", " "), results["abilities"][name], _counted(count))
        for name, count in results.get("ability_counts", {}).items()
        if count["routes"]
    ]
    return [*rows, ("Mean", results["abilities"]["mean"], "")] if rows else []


def number(key: str, value: float | None, sign: str = "") -> str:
    return "-" if value is None else f"{value:{sign}.{1 if key in PERCENTAGES else 3}f}"
