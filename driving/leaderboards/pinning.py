"""What a board pins, and whether a run matches it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from driving.eval.execution.runner import MODES
from driving.eval.report.page import make_replays, worth_replaying
from driving.leaderboards.board_options import suite_mark, traffic_mark
from driving.leaderboards.keys import digest_of
from driving.leaderboards.store.boards import Board
from driving.runs.statistics import Entry, summarise
from driving.scene.identity import same_scene

REPLAYS = 12
_PIN = ("id", "source", "hash", "rounded_hash")
_PINNED = ("mode", "traffic", "images", "seed")


def pins_from(results: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A scene that could not be read or scored stays as it is in every entry, as it does in every `bench`."""
    return [
        {key: scene[key] for key in _PIN if key in scene} if "hash" in scene else scene for scene in results["scenes"]
    ]


def with_pinned_hashes(results: Mapping[str, Any], pins: Sequence[Entry]) -> dict[str, Any]:
    """So that a board that is made again on another processor keeps its identity."""
    pinned = {pin["id"]: pin for pin in pins if "hash" in pin}
    scenes = [
        {**scene, "hash": pin["hash"]}
        if "hash" in scene and (pin := pinned.get(scene["id"])) and same_scene(pin, scene)
        else scene
        for scene in results["scenes"]
    ]
    return {**results, "scenes": scenes}


def identity_of(settings: Mapping[str, Any], results: Mapping[str, Any], private: bool) -> str:
    scenes = sorted((scene["id"], scene.get("hash", scene["status"])) for scene in results["scenes"])
    marks = *suite_mark(settings), *traffic_mark(settings)
    return digest_of([scenes, [settings[key] for key in _PINNED], results["versions"], private, *marks])


def metric_of(results: Mapping[str, Any]) -> str:
    """The first of the scores that the most scenes have: CLS, unless some scenes lack a human."""
    return str(max(results["summary"], key=lambda key: sum(key in scene["scores"] for scene in results["scenes"])))


def matches_pin(pin: Entry, scene: Entry, images: str) -> bool:
    if "hash" not in pin:
        return "hash" not in scene and bool(scene["status"] == pin["status"])
    # Whether the log has a scene's real images depends on the cameras that a planner asks for.
    return ("hash" in scene and same_scene(pin, scene)) or (images == "real" and scene["status"] == "skipped")


def mismatch(board: Board, pins: Sequence[Entry], results: Mapping[str, Any]) -> str | None:
    """How a run is unlike its board, if it is."""
    if results["versions"] != board.facts["versions"]:
        return "the scores' versions have changed"
    if not set(traffic_mark(board.settings)) <= set(board.facts["scorer"]):
        return "the self-play traffic has changed"
    scenes = {scene["id"]: scene for scene in results["scenes"]}
    for pin in pins:
        if pin["id"] not in scenes:
            return f"the scene {pin['id']} is missing"
        if not matches_pin(pin, scene := scenes.pop(pin["id"]), board.settings["images"]):
            return f"the scene {pin['id']} has changed" + (f" ({scene['reason']})" if "hash" not in scene else "")
    return f"the scene {next(iter(scenes))} is new" if scenes else None


def as_entry(board: Board, pins: Sequence[Entry], results: Mapping[str, Any]) -> dict[str, Any]:
    """The results that are kept. No planner may skip a scene that the others drove, so it counts as 0."""
    driven = {pin["id"] for pin in pins if "hash" in pin}
    zeros = dict.fromkeys(board.facts["headline"], 0.0)
    scenes = [
        {**_without_source(scene), "status": "failed", "scores": zeros}
        if scene["status"] == "skipped" and scene["id"] in driven
        else _without_source(scene)
        for scene in results["scenes"]
    ]
    kept = {key: value for key, value in results.items() if key not in ("folder", "format")}
    if sum(scene["status"] == "skipped" for scene in scenes) != results["counts"]["skipped"]:
        kept.update(summarise(scenes, MODES[board.mode].HEADLINE))
    return {**kept, "config": {key: board.settings[key] for key in (*_PINNED, "suite_version")}, "scenes": scenes}


def _without_source(scene: Entry) -> dict[str, Any]:
    """A source is a path of the machine that ran the scene."""
    return {key: value for key, value in scene.items() if key != "source"}


def to_replay(board: Board, scenes: Sequence[Entry]) -> list[Entry]:
    """The same choice in any order of scenes, so that the worst of all are among the worst of their batches."""
    ordered = sorted(scenes, key=lambda scene: scene["id"])
    return worth_replaying(ordered, board.facts["headline"], REPLAYS) if board.replays else []


def replays_of(board: Board, folder: Path, scenes: Sequence[Entry]) -> list[dict[str, Any]]:
    """`folder` is a run's, with the rollouts of these scenes."""
    replays = make_replays(folder, {**board.settings, "max_agents": None}, scenes)
    return [{**replay, "scene": _without_source(replay["scene"])} for replay in replays if "data" in replay]


def published(board: Board, results: Mapping[str, Any]) -> dict[str, Any]:
    """Of a private board, only the means over all its scenes."""
    if not board.private:
        return dict(results)
    means = ("summary", "intervals", "sub_scores", "human", "counts", "success_rate", "efficiency", "comfort")
    kept = {key: results[key] for key in (*means, "unofficial", "privileged", "versions", "notes") if key in results}
    return {**kept, "config": {**results["config"], "seed": None}, "scenes": []}
