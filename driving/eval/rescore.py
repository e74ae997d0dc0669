"""Driving Score from leaderboard result files, recomputed from completion and infraction messages."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from driving.metrics.outcome import Event
from driving.metrics.rules import RULES, Rules, efficiency, is_success, penalty, rules_named
from driving.runs.abilities import TRAFFIC_SIGNS, Trial, abilities
from driving.runs.folder import LEADERBOARD, MARKER
from driving.runs.result_files import MAX_ROUTES, NotAResultFileError, Record, ResultFile, read_result_file
from driving.runs.statistics import mean
from driving.support.errors import InputError
from driving.support.files import PathLike

BENCH2DRIVE_ROUTES = 220

_ROUNDING = 0.011  # of a route's score; messages keep two decimals of each percentage
_MERGED = "merged.json"
_NOT_DRIVEN = ("Failed - Simulation crashed", "Started")


def rescore(
    *files: PathLike, rules: str | None = None, routes: int | None = None, stop_factor: float | None = None
) -> dict[str, Any]:
    """Merge result files, or folders of them, and score them. Scores and rates are from 0 to 100.

    Without `rules` they are told from the files. `routes` is the divisor: 220 for Bench2Drive, and otherwise the
    number that the files planned. `stop_factor` replaces the factor for a stop sign; longest6 v1 uses 1.0.
    """
    if not files:
        raise InputError("rescore needs at least one result file")
    if routes is not None and not 1 <= routes <= MAX_ROUTES:
        raise InputError(f"--routes must be from 1 to {MAX_ROUTES}, not {routes}")
    notes: list[str] = []
    shards = _told_apart([shard for name in files for shard in _read(Path(name).expanduser(), notes)])
    records, repeated = _merge(shards)
    chosen = rules_named(_detect(shards, records, notes) if rules is None else rules, stop_factor)
    total = routes or (BENCH2DRIVE_ROUTES if chosen.name == "bench2drive" else _planned(shards))
    if total < len(records):
        raise InputError(
            f"{_names(shards)}: {len(records)} different routes cannot be averaged over {total}. "
            f"Give --routes {len(records)} or more."
        )
    rows = [_score(record, chosen) for record in records]
    speeds = [row["efficiency"] for row in rows if row["efficiency"] is not None]
    results = {
        "driving_score": mean([row["driving_score"] for row in rows]) * len(rows) / total,
        "success_rate": 100 * sum(row["success"] for row in rows) / total,
        "route_completion": mean([row["completion"] for row in rows]) * len(rows) / total,
        "penalty": mean([row["penalty"] for row in rows]),
        "efficiency": mean(speeds) if speeds else None,
        **abilities([_trial(record, row["success"]) for record, row in zip(records, rows) if record.hazard]),
        "rules": chosen.name,
        "stop_factor": stop_factor,
        "unofficial": records[0].unofficial,
        "routes": total,
        "records": len(rows),
        "successes": sum(row["success"] for row in rows),
        "missing_routes": total - len(rows),
        "repeated_routes": repeated,
        "differs_from_stored": [record.route_id for record in records if _differs(record, chosen)],
        "infractions": dict(Counter(event.cause for record in records for event in _events(record))),
        "files": [str(shard.path) for shard in shards],
    }
    return {**results, "notes": notes + _notes_on(results, records, chosen), "route_scores": rows}


def _read(path: Path, notes: list[str]) -> list[ResultFile]:
    """A folder's own result files or, if it has none, those of the folders below it, such as one for each route."""
    if not path.is_dir():
        return [read_result_file(path)]
    for pattern in [f"{LEADERBOARD}*.json"] if (path / MARKER).exists() else ["*.json", "*/**/*.json"]:
        files = [file for file in sorted(path.glob(pattern)) if file.is_file() and not file.name.startswith(".")]
        shards, others = [], []
        for file in files:
            try:
                shards.append(read_result_file(file))
            except InputError as error:
                # Bench2Drive's tool never reads its own output, so a damaged one is no loss.
                if not isinstance(error, NotAResultFileError) and (len(files) == 1 or _MERGED not in file.name):
                    raise
                others.append(file)
        if shards:
            if others:
                more = f", like {len(others) - 1} more" if len(others) > 1 else ""
                notes.append(f"{others[0]} is not a result file, and was left out{more}.")
            return shards
    raise InputError(f"{path} holds no leaderboard result JSON. Give a folder of shards, or a run of CARLA routes.")


def _told_apart(shards: Sequence[ResultFile]) -> list[ResultFile]:
    """Merged files come last, since they may be stale. Different routes that share an id get `#2` and so on."""
    routes: dict[str, list[Record]] = {}

    def renamed(record: Record) -> Record:
        known = routes.setdefault(record.route_id, [])
        place = next((place for place, other in enumerate(known) if _is_same_route(record, other)), len(known))
        if place == len(known):
            known.append(record)
        elif known[place].length is None:
            known[place] = record
        return record._replace(route_id=f"{record.route_id}#{place + 1}") if place else record

    ordered = sorted(shards, key=lambda shard: shard.merged)
    return [shard._replace(records=list(map(renamed, shard.records))) for shard in ordered]


def _is_same_route(one: Record, other: Record) -> bool:
    if one.town and other.town and one.town != other.town:
        return False
    return not (one.length and other.length) or math.isclose(one.length, other.length, rel_tol=0.01, abs_tol=2.0)


def _names(shards: Sequence[ResultFile]) -> str:
    return str(shards[0].path) + (f" and {len(shards) - 1} more" if len(shards) > 1 else "")


def _merge(shards: Sequence[ResultFile]) -> tuple[list[Record], list[str]]:
    """A route's first record counts, unless the simulator failed in it. Also returns the ids that came again."""
    kinds = {record.unofficial: shard.path for shard in shards for record in shard.records}
    if not kinds:
        raise InputError(f"{_names(shards)}: no route has a record yet. Let the evaluator finish one first.")
    if len(kinds) > 1:
        raise InputError(
            f"{kinds[True]} has unofficial records, made by driving, and {kinds[False]} has official ones. "
            "They never merge: rescore each kind by itself."
        )
    kept: dict[str, Record] = {}
    repeated = []
    for record, is_copy in ((r, shard.merged and not shards[0].merged) for shard in shards for r in shard.records):
        if record.route_id in kept and not is_copy:
            repeated.append(record.route_id)
        if record.route_id not in kept or kept[record.route_id].status in _NOT_DRIVEN:
            kept[record.route_id] = record
    return list(kept.values()), list(dict.fromkeys(repeated))


def _planned(shards: Sequence[ResultFile]) -> int:
    """Shards add up. Files that share a route are tries at the same routes, so the largest plan counts."""
    groups: list[tuple[set[str], int]] = []
    for shard in shards:
        ids = {record.route_id for record in shard.records}
        planned = shard.planned - (len(shard.records) - len(ids))
        for group in [group for group in groups if group[0] & ids]:
            groups.remove(group)
            ids, planned = ids | group[0], max(planned, group[1])
        groups.append((ids, max(planned, len(ids))))
    return sum(planned for _, planned in groups)


def _detect(shards: Sequence[ResultFile], records: Sequence[Record], notes: list[str]) -> str:
    found = {shard.rules: shard.path for shard in shards if shard.records}
    if len(found) > 1:
        first, second = (f"{path} looks like {name or 'lb2'}" for name, path in list(found.items())[:2])
        raise InputError(f"{first}, and {second}. Rescore them apart, or choose one rule set with --rules.")
    ((name, path),) = found.items()
    if name is None:
        name = min(("lb2.0", "lb2.1"), key=lambda rules: sum(_differs(record, RULES[rules]) for record in records))
        notes.append(f"Leaderboard 2.0 and 2.1 files look alike; {name} fits the stored scores. --rules chooses.")
    if name not in RULES:
        raise InputError(f"{path} names the unknown rules {name[:40]!r}. Upgrade driving, or give --rules.")
    return name


def _events(record: Record) -> list[Event]:
    return [Event(cause, percent=percent) for cause, percents in record.infractions.items() for percent in percents]


def _score(record: Record, rules: Rules) -> dict[str, Any]:
    events = _events(record)
    factor = penalty(rules, events)
    return {
        "route_id": record.route_id,
        "status": record.status,
        "driving_score": record.completion * factor,
        "completion": record.completion,
        "penalty": factor,
        "success": is_success(record.status in ("Completed", "Perfect"), events),
        "efficiency": efficiency(events) if rules.logs_every_part else None,
    }


def _differs(record: Record, rules: Rules) -> bool:
    score = record.completion * penalty(rules, _events(record))
    return record.stored_score is not None and abs(score - record.stored_score) > _ROUNDING


def _trial(record: Record, success: bool) -> Trial:
    ran_a_sign = bool(record.infractions.get("red_light") or record.infractions.get("stop_infraction"))
    return Trial(record.hazard or "", success, record.completion, ran_a_sign, record.junction_completion)


def _notes_on(results: dict[str, Any], records: Sequence[Record], rules: Rules) -> list[str]:
    notes = []
    if results["unofficial"]:
        notes.append("Unofficial: these routes ran with driving's own hazards, not the leaderboard's code.")
    if results["missing_routes"]:
        notes.append(
            f"{results['missing_routes']} of {results['routes']} routes are missing, and count as 0. "
            f"--routes {results['records']} scores only those that have a record."
        )
    if repeated := results["repeated_routes"]:
        notes.append(f"{len(repeated)} routes are repeated, such as {repeated[0]}. Each counts once, by its first run.")
    if differing := results["differs_from_stored"]:
        note = f"The stored score differs on {len(differing)} routes, such as {differing[0]}."
        if not rules.additive and not any(_differs(record, rules_named(rules.name, 1.0)) for record in records):
            note += " It agrees under --stop-factor 1.0, which longest6 v1 uses."
        notes.append(note)
    if unknown := [cause for cause in results["infractions"] if cause not in rules.causes]:
        notes.append(f"{rules.title} has no penalty for: {', '.join(unknown)}.")
    if results["ability_counts"][TRAFFIC_SIGNS]["routes"] and results["abilities"][TRAFFIC_SIGNS] is None:
        notes.append(f"{TRAFFIC_SIGNS}, and so the mean ability, needs the map: the records do not place the junction.")
    return notes
