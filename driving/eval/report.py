"""A run's `report.html`: one page that needs nothing else."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from driving.eval.notes import versions_for
from driving.eval.replay import replay_of, two_stage_replay
from driving.runs.folder import REPORT
from driving.runs.labels import CAUSES, LABELS, PREFIXES, ROUTE_FIGURES, ability_rows, number
from driving.scenarios.listing import SceneRef
from driving.scenarios.loading import Loader
from driving.scene.scene import nearest_agents_only
from driving.support.errors import InputError
from driving.support.files import write_atomically

_REPLAYS = 6
_MOST_ROWS = 1000


def write_report(folder: Path, results: Mapping[str, Any]) -> None:
    headline = list(results["summary"])
    scored = [scene for scene in results["scenes"] if scene["status"] != "skipped"]

    def standing(scene: Mapping[str, Any]) -> float:
        shares = [
            scene["scores"][key] / (100 if key == "driving_score" else 1) for key in headline if key in scene["scores"]
        ]
        return sum(shares) / len(shares) if shares else 1.0

    scored.sort(key=standing)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("driving.eval"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals.update(number=number, labels=LABELS, causes=CAUSES)
    page = environment.get_template("report.html").render(
        results=results,
        headline=headline,
        versions=versions_for(results["versions"], results["scenes"]),
        parts={key: _parts(results, key) for key in headline},
        figures=[key for key in ROUTE_FIGURES if results.get(key) is not None],
        abilities=ability_rows(results),
        hazards=sorted(results.get("hazards", {}).items(), key=lambda row: row[1]["driving_score"]),
        warned=[scene for scene in results["scenes"] if scene.get("warnings")][:_MOST_ROWS],
        rows=scored[:_MOST_ROWS],
        hidden=max(len(scored) - _MOST_ROWS, 0),
        problems=[scene for scene in results["scenes"] if scene["status"] != "ok"][:_MOST_ROWS],
        by_cause=_by_cause(scored),
        replays=_replays(folder, results["config"], [scene for scene in scored if scene["status"] == "ok"]),
    )
    write_atomically(folder / REPORT, page.encode(errors="replace"))


def _parts(results: Mapping[str, Any], key: str) -> list[str]:
    """A score's sub-scores, less those that have a card of their own."""
    found = {*results["human"], *results["sub_scores"]} - {"ds_success", "ds_efficiency", "ds_comfort"}
    return [part for part in LABELS if part in found and part.startswith(PREFIXES[key])]


def _by_cause(scenes: Sequence[Mapping[str, Any]]) -> list[tuple[str, int, int]]:
    """In how many scenes each cause occurs, for the planner and for the human."""
    counts: dict[str, list[int]] = {}
    for scene in scenes:
        if scene["status"] == "failed":
            counts.setdefault("planner failed" if "human" in scene else "scene unreadable", [0, 0])[0] += 1
        for column, part in enumerate(("events", "human_events")):
            for cause in {event["cause"] for event in scene.get(part, ())}:
                counts.setdefault(cause, [0, 0])[column] += 1
    return sorted(((cause, *pair) for cause, pair in counts.items()), key=lambda row: (-row[1], row[0]))  # type: ignore[misc]


def _replays(folder: Path, config: Mapping[str, Any], worst_first: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """One for each closed-loop scene, since neighbouring one-shot moments look alike."""
    loader, shown = Loader(), set()
    replays: list[dict[str, Any]] = []
    for entry in worst_first:
        ref = SceneRef(**entry["source"], expected_hash=entry["hash"])
        if ref.key in shown:
            continue
        shown.add(ref.key)
        try:
            scene = loader.load(ref)
            if config["max_agents"] is not None:
                scene = nearest_agents_only(scene, config["max_agents"])
            if config["mode"] == "pseudo":
                data = two_stage_replay(folder, scene, entry, config["traffic"] == "idm")
            else:
                data = replay_of(folder, scene, entry, config["mode"] == "one-shot")
            replays.append({"scene": entry, "data": data})
        except InputError as error:
            replays.append({"scene": entry, "error": str(error)})
        if len(replays) == _REPLAYS:
            break
    return replays
