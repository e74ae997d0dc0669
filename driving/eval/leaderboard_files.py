"""A run's CARLA routes as the leaderboard's result JSON, and the failed ones as a route file."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from driving.metrics.rules import EMERGENCY, MIN_SPEED, OUTSIDE, SCENARIO_TIMEOUT
from driving.runs.folder import FAILED_ROUTES, FORMAT, LEADERBOARD, remove_leaderboard_files
from driving.runs.statistics import Entry
from driving.support.files import write_atomically, write_json

_LABELS = {
    "score_composed": "Avg. driving score",
    "score_route": "Avg. route completion",
    "score_penalty": "Avg. infraction penalty",
    "collisions_pedestrian": "Collisions with pedestrians",
    "collisions_vehicle": "Collisions with vehicles",
    "collisions_layout": "Collisions with layout",
    "red_light": "Red lights infractions",
    "stop_infraction": "Stop sign infractions",
    OUTSIDE: "Off-road infractions",
    "route_dev": "Route deviations",
    "route_timeout": "Route timeouts",
    "vehicle_blocked": "Agent blocked",
    EMERGENCY: "Yield emergency vehicles infractions",
    SCENARIO_TIMEOUT: "Scenario timeouts",
    MIN_SPEED: "Min speed infractions",
}


def write_leaderboard_files(folder: Path, results: Mapping[str, Any]) -> None:
    """Does nothing unless the run has CARLA routes. Routes that cannot share a file get `-2`, `-3` and so on."""
    remove_leaderboard_files(folder)
    entries = results["scenes"]
    groups = _groups([entry for entry in entries if "record" in entry])
    unread = [entry for entry in entries if entry["status"] == "failed" and "human" not in entry]
    only_routes = len(groups) == 1 and all("record" in entry for entry in entries if "human" in entry)
    for number, group in enumerate(groups, 1):
        suffix, sources = f"-{number}" * (number > 1), {_source(entry) for entry in group}
        planned = len(group) + sum(only_routes or _source(entry) in sources for entry in unread)
        write_json(folder / f"{LEADERBOARD}{suffix}.json", _result_file(group, planned, results["config"]))
        failed = [entry["route_xml"].strip() for entry in group if not entry["scores"].get("ds_success")]
        lines = ['<?xml version="1.0" encoding="UTF-8"?>', "<routes>", *failed, "</routes>", ""]
        write_atomically(folder / f"{FAILED_ROUTES}{suffix}.xml", "\n".join(lines))


def _source(entry: Entry) -> str:
    return str(entry.get("source", {}).get("path", ""))


def _groups(entries: Sequence[Entry]) -> list[list[Entry]]:
    """By rule set, and by route file too where ids clash."""
    ids = {(entry["rules"], entry["record"]["route_id"]) for entry in entries}
    groups: dict[tuple[str, str], list[Entry]] = {}
    for entry in entries:
        groups.setdefault((entry["rules"], _source(entry) if len(ids) < len(entries) else ""), []).append(entry)
    return list(groups.values())


def _record(index: int, entry: Entry) -> dict[str, Any]:
    # The mark is on every record, so that it survives other people's merging scripts.
    record = {"index": index, **entry["record"], "unofficial": True}
    if "junction_completion" in entry:
        record["meta"] = {**record["meta"], "junction_completion": entry["junction_completion"]}
    return record


def _result_file(entries: Sequence[Entry], planned: int, config: Mapping[str, Any]) -> dict[str, Any]:
    records, rules = [_record(index, entry) for index, entry in enumerate(entries)], entries[0]["rules"]
    overall = _global_record(records, planned)
    shown = {**overall["scores_mean"], **overall["infractions"]}
    if rules == "lb1":
        overall["scores"] = overall.pop("scores_mean")
    return {
        "unofficial": {
            "format": FORMAT,
            "note": "Made by driving, whose hazards are not the official code. Do not merge with official results.",
            "rules": rules,
            **{key: config.get(key) for key in ("version", "planner", "simulator", "seed")},
        },
        "_checkpoint": {"global_record": overall, "progress": [len(records), planned], "records": records},
        "entry_status": "Finished",
        "eligible": False,
        "sensors": [],
        "values": [str(shown[key]) for key in _LABELS if key in shown],
        "labels": [label for key, label in _LABELS.items() if key in shown],
    }


def _global_record(records: Sequence[Mapping[str, Any]], planned: int) -> dict[str, Any]:
    """Infractions are for each km driven; outside the lanes, in km."""
    columns = {key: [r["scores"][key] for r in records] + [0.0] * (planned - len(records)) for key in list(_LABELS)[:3]}
    driven = max(math.fsum(r["meta"]["route_length"] * r["scores"]["score_route"] / 1e5 for r in records), 0.001)
    rates = {cause: sum(len(r["infractions"][cause]) for r in records) / driven for cause in records[0]["infractions"]}
    rates[OUTSIDE] = math.fsum(float(text.split()[8]) for r in records for text in r["infractions"][OUTSIDE]) / 1000
    failures = [[r["route_id"], r["index"], r["status"]] for r in records if r["status"].startswith("Failed")]
    perfect = all(r["status"] == "Perfect" for r in records)
    return {
        "index": -1,
        "route_id": -1,
        "status": "Failed" if failures or planned > len(records) else "Perfect" if perfect else "Completed",
        "infractions": {cause: round(rate, 3) for cause, rate in rates.items()},
        "scores_mean": {key: round(statistics.fmean(values), 6) for key, values in columns.items()},
        "scores_std_dev": {
            key: round(statistics.stdev(values), 3) if planned > 1 else 0.0 for key, values in columns.items()
        },
        "meta": {
            "total_length": round(math.fsum(r["meta"]["route_length"] for r in records), 3),
            "duration_game": round(math.fsum(r["meta"]["duration_game"] for r in records), 1),
            "duration_system": 0.0,
            "exceptions": failures,
        },
    }
