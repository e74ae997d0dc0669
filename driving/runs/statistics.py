"""Means and their intervals."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from driving.runs.abilities import Trial, abilities
from driving.runs.breakdowns import SCENARIO_TYPES, groups_of, untyped
from driving.runs.labels import OF_DRIVEN, PREFIXES

_RESAMPLES = 2000

Entry = Mapping[str, Any]  # one of a result's `scenes`


def mean(values: Sequence[float]) -> float:
    """The same bits in any order."""
    return math.fsum(values) / len(values)


def interval(values: Sequence[float], logs: Sequence[str]) -> list[float] | None:
    """The mean's 95% bootstrap interval. Scenes of one log are drawn together, so a single log gives none."""
    order = np.lexsort((values, logs))
    _, group = np.unique(np.array(logs)[order], return_inverse=True)
    sums, counts = np.bincount(group, np.array(values)[order]), np.bincount(group)
    if len(sums) < 2:
        return None
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(sums), size=len(sums)) for _ in range(_RESAMPLES))
    return np.percentile([sums[draw].sum() / counts[draw].sum() for draw in draws], [2.5, 97.5]).tolist()


def log_of(entry: Entry) -> str:
    return str(entry.get("log", entry["id"]))


def summarise(entries: Sequence[Entry], headline: Sequence[str]) -> dict[str, Any]:
    """Failed scenes count as 0."""
    summary, intervals = {}, {}
    for key in headline:
        scored = [entry for entry in entries if key in entry["scores"]]
        if scored:
            values = [entry["scores"][key] for entry in scored]
            summary[key], intervals[key] = mean(values), interval(values, [log_of(entry) for entry in scored])
    return {
        "summary": summary,
        "intervals": intervals,
        "sub_scores": sub_scores(entries, headline),
        "human": _means(entries, "human"),
        "counts": {
            status: sum(entry["status"] == status for entry in entries) for status in ("ok", "failed", "skipped")
        },
        **(_route_summary(entries) if "driving_score" in summary else {}),
        **_breakdowns(entries, headline),
    }


def _breakdowns(entries: Sequence[Entry], headline: Sequence[str]) -> dict[str, Any]:
    """nuPlan's aggregator takes each type's mean, and weighs those by their scenarios, which gives the plain mean."""
    unread = [entries[place] for place in untyped(entries)]
    return {
        key: {
            name: _group_summary([entries[place] for place in places], unread * (key == SCENARIO_TYPES), headline)
            for name, places in groups.items()
        }
        for key, groups in groups_of(entries).items()
    }


def _group_summary(found: list[Entry], missing: list[Entry], headline: Sequence[str]) -> dict[str, Any]:
    """Any of the `missing` may belong to the group, so all count as 0 in it: losing a scene never raises its mean."""
    return {
        "scenes": len(found),
        **_means(found + missing, "scores", headline),
        **({"sub_scores": sub_scores(found + missing, headline)} if "scenario_type" in found[0] else {}),
        "human": _means(found, "human", headline),
        **({"missing": len(missing), "of_found": _means(found, "scores", headline)} if missing else {}),
    }


def score_in(entry: Entry, key: str) -> float | None:
    """A scene's score or sub-score as means count it. A failed scene has 0 in the parts of each score that it has."""
    scores = entry["scores"]
    if key in scores or entry["status"] != "failed" or key in OF_DRIVEN:
        return scores.get(key)  # type: ignore[no-any-return]
    is_part = any(key.startswith(PREFIXES[score]) for score in scores if score in PREFIXES)
    # The logged drive shows which parts a scene has: its first moment has no extended comfort.
    return 0.0 if is_part and key in (entry.get("human") or (key,)) else None


def sub_scores(entries: Sequence[Entry], headline: Collection[str]) -> dict[str, float]:
    keys = dict.fromkeys(key for entry in entries for key in entry["scores"] if key not in headline)
    return {key: mean([value for entry in entries if (value := score_in(entry, key)) is not None]) for key in keys}


def is_unofficial(entries: Sequence[Entry]) -> bool:
    """Whether any scene is a CARLA route or has hazards, which look like the leaderboard's and are ours."""
    return any("record" in entry or "hazards" in entry for entry in entries)


def _route_summary(entries: Sequence[Entry]) -> dict[str, Any]:
    """Bench2Drive's figures, in percent. A failed scene is no success, and has no efficiency or comfort."""
    scored = [entry for entry in entries if "driving_score" in entry["scores"]]
    means = _means(scored, "scores")
    by_hazard: dict[str, list[Entry]] = {}
    for entry in scored:
        for hazard in entry.get("hazards", ()):
            by_hazard.setdefault(hazard, []).append(entry)
    return {
        "unofficial": is_unofficial(entries),
        "success_rate": _success_rate(scored),
        "efficiency": means.get("ds_efficiency"),
        "comfort": means.get("ds_comfort"),
        **abilities([_trial(entry) for entry in scored if len(entry.get("hazards", ())) == 1]),
        "hazards": {
            hazard: {
                "scenes": len(its),
                "driving_score": mean([entry["scores"]["driving_score"] for entry in its]),
                "success_rate": _success_rate(its),
            }
            for hazard, its in sorted(by_hazard.items())
        },
    }


def _success_rate(entries: Sequence[Entry]) -> float:
    return 100 * sum(bool(entry["scores"].get("ds_success")) for entry in entries) / len(entries)


def _trial(entry: Entry) -> Trial:
    scores = entry["scores"]
    return Trial(
        hazard=entry["hazards"][0],
        success=bool(scores.get("ds_success")),
        completion=scores.get("ds_completion", 0.0),
        ran_a_sign=bool(scores.get("ds_red_light") or scores.get("ds_stop_infraction")),
        junction_completion=entry.get("junction_completion"),
    )


def _means(entries: Sequence[Entry], part: str, keys: Sequence[str] | None = None) -> dict[str, float]:
    columns: dict[str, list[float]] = {}
    for scores in (entry.get(part, {}) for entry in entries):
        for key in scores if keys is None else filter(scores.__contains__, keys):
            columns.setdefault(key, []).append(scores[key])
    return {key: mean(values) for key, values in columns.items()}
