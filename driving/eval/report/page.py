"""A run's `report.html`: one page that needs nothing else."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from driving.eval.report.replay import short_replay, two_stage_replay
from driving.eval.stored_run import is_two_stage, stored_rollout, stored_scene, two_stage_drive
from driving.runs.breakdowns import tables_of, type_names
from driving.runs.folder import REPORT
from driving.runs.labels import (
    CAUSES,
    LABELS,
    OF_DRIVEN,
    PERCENTAGES,
    PREFIXES,
    ROUTE_FIGURES,
    ability_rows,
    cause_counts,
    driver_of,
    event_summary,
    failure_of,
    main_cause,
    number,
    plain_events,
)
from driving.runs.statistics import Entry
from driving.scenarios.loader import Loader
from driving.support.errors import InputError
from driving.support.files import write_atomically

_REPLAYS = 6
_MOST_ROWS = 1000
_BINS = 10


def write_report(folder: Path, results: Mapping[str, Any]) -> None:
    replays = make_replays(folder, results["config"], worth_replaying(results["scenes"], results["summary"], _REPLAYS))
    page = templates().get_template("report.html").render(report_values(results, replays), has_folder=True)
    write_atomically(folder / REPORT, page.encode(errors="replace"))


@functools.cache
def templates(*packages: str) -> jinja2.Environment:
    """The report's templates, and those of packages whose pages build on them."""
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(package) for package in (*packages, "driving.eval.report")])
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals.update(number=number, labels=LABELS, causes=CAUSES, of_driven=OF_DRIVEN)
    environment.globals.update(plain_events=plain_events, event_summary=event_summary, main_cause=main_cause)
    environment.globals.update(type_names=type_names)
    return environment


def report_values(results: Mapping[str, Any], replays: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """What `report.html` is rendered with."""
    headline = list(results["summary"])
    scored = _worst_first([scene for scene in results["scenes"] if scene["status"] != "skipped"], headline)
    return {
        "results": results,
        "headline": headline,
        "driver": driver_of(results["scenes"]),
        "no_success": cause_counts(results["scenes"]),
        "versions": results["versions"],
        "parts": {key: _parts(results, key) for key in headline},
        "histograms": {key: _histogram(scored, key) for key in headline},
        "successes": [
            bool(scene["scores"].get("ds_success")) for scene in scored if "driving_score" in scene["scores"]
        ],
        "without_events": sum(scene["status"] == "ok" and not scene["events"] for scene in scored),
        "figures": [key for key in ROUTE_FIGURES if results.get(key) is not None],
        "abilities": ability_rows(results),
        "hazards": sorted(results.get("hazards", {}).items(), key=lambda row: row[1]["driving_score"]),
        "breakdowns": tables_of(results, driver_of(results["scenes"])),
        "has_types": any(map(type_names, scored)),
        "warned": [scene for scene in results["scenes"] if scene.get("warnings")][:_MOST_ROWS],
        "rows": scored[:_MOST_ROWS],
        "hidden": max(len(scored) - _MOST_ROWS, 0),
        "problems": [scene for scene in results["scenes"] if scene["status"] != "ok"][:_MOST_ROWS],
        "by_cause": _by_cause(scored),
        "replays": replays,
    }


def _worst_first(scenes: Iterable[Entry], headline: Collection[str]) -> list[Entry]:
    def standing(scene: Entry) -> float:
        shares = [
            scene["scores"][key] / (100 if key == "driving_score" else 1) for key in headline if key in scene["scores"]
        ]
        return sum(shares) / len(shares) if shares else 1.0

    return sorted(scenes, key=standing)


def _histogram(scenes: Sequence[Entry], key: str) -> list[tuple[float, float, int]]:
    """The bounds of each tenth of a score's range, and how many scenes it holds. Empty if no scene has the score."""
    top = 100 if key in PERCENTAGES else 1
    values = [scene["scores"][key] for scene in scenes if key in scene["scores"]]
    counts = Counter(min(int(_BINS * value / top + 1e-9), _BINS - 1) for value in values)
    return [(top * n / _BINS, top * (n + 1) / _BINS, counts[n]) for n in range(_BINS)] if values else []


def _parts(results: Mapping[str, Any], key: str) -> list[str]:
    """A score's sub-scores, less those that have a card of their own."""
    found = {*results["human"], *results["sub_scores"]} - {"ds_success", "ds_efficiency", "ds_comfort"}
    return [part for part in LABELS if part in found and part.startswith(PREFIXES[key])]


def _by_cause(scenes: Sequence[Mapping[str, Any]]) -> list[tuple[str, int, int]]:
    """In how many scenes each cause occurs, for the planner and for the human."""
    counts: dict[str, list[int]] = {}
    for scene in scenes:
        if scene["status"] == "failed":
            counts.setdefault(failure_of(scene), [0, 0])[0] += 1
        for column, part in enumerate(("events", "human_events")):
            for cause in {event["cause"] for event in scene.get(part, ())}:
                counts.setdefault(cause, [0, 0])[column] += 1
    return sorted(((cause, *pair) for cause, pair in counts.items()), key=lambda row: (-row[1], row[0]))  # type: ignore[misc]


def worth_replaying(scenes: Iterable[Entry], headline: Collection[str], count: int) -> list[Entry]:
    """The worst scene of each main cause, then the second worst of each, and so on; shown worst first.

    A closed-loop scene counts once, since its one-shot moments look alike. Scenes without a cause come last.
    """
    distinct: dict[str, Entry] = {}
    for entry in _worst_first((scene for scene in scenes if scene["status"] == "ok"), headline):
        distinct.setdefault(entry["source"]["key"], entry)
    worst_first = list(distinct.values())
    seen: Counter[str | None] = Counter()
    ranks = []
    for place, entry in enumerate(worst_first):
        cause = main_cause(entry)
        ranks.append((cause is None, seen[cause], place))
        seen[cause] += 1
    return [worst_first[place] for place in sorted(place for *_, place in sorted(ranks)[:count])]


def make_replays(folder: Path, config: Mapping[str, Any], scenes: Sequence[Entry]) -> list[dict[str, Any]]:
    loader = Loader()
    replays: list[dict[str, Any]] = []
    for entry in scenes:
        try:
            scene = stored_scene(config, entry, loader)
            if is_two_stage(config, scene):
                data = two_stage_replay(two_stage_drive(folder, scene, config["traffic"]), entry["events"])
            else:
                data = short_replay(scene, stored_rollout(folder, config, scene), entry["events"])
            replays.append({"scene": entry, "data": data})
        except InputError as error:
            replays.append({"scene": entry, "error": str(error)})
    return replays
