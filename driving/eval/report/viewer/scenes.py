"""What the viewer shows of one scene: each run's scores, its replay and its cameras."""

from __future__ import annotations

import functools
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from driving.eval.report.replay import replay_of, two_stage_replay
from driving.eval.report.viewer.cameras import PlannerCameras
from driving.eval.report.viewer.scene_list import Row, Run, are_unlike
from driving.eval.stored_run import TwoStageDrive, is_two_stage, stored_rollout, stored_scene, two_stage_drive
from driving.runs.labels import LABELS, PREFIXES, event_summary, number, plain_events, what_happened
from driving.runs.rollouts import DRIVEN_MODES, read_transcript
from driving.runs.statistics import Entry
from driving.scenarios.loader import Loader
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.support.errors import InputError

PART_STEPS = 1200  # a longer drive is sent in parts, so that a route of any length opens as quickly
_KEPT_DRIVES = 6


class _Drive(NamedTuple):
    scene: Scene
    rollout: Rollout
    stages: TwoStageDrive | None
    cameras: PlannerCameras
    transcript: list[dict[str, Any]]


class SceneReader:
    """For one thread at a time. It keeps the last few drives, since their cameras are drawn a step at a time."""

    def __init__(self, runs: Sequence[Run], rows: Sequence[Row]) -> None:
        self._runs, self._rows, self._loader = runs, rows, Loader()
        self._drive = functools.lru_cache(_KEPT_DRIVES)(self._read_drive)

    def scene(self, row: int, step: int) -> dict[str, Any]:
        """With the part of each drive that holds this step, or else the last part."""
        entries = self._rows[row]
        drives: dict[int, _Drive] = {}
        runs = [_described(entry) for entry in entries]
        for column, entry in enumerate(entries):
            if entry and entry["status"] == "ok":
                try:
                    drives[column] = self._drive(row, column)
                except InputError as error:
                    runs[column]["error"] = str(error)
        last = max((drive.rollout.step for drive in drives.values()), default=0)
        first = min(step, last) // PART_STEPS * PART_STEPS
        for column, drive in drives.items():
            runs[column].update(_played(self._runs[column], self._entry(row, column), drive, first))
        return {
            "runs": runs,
            "scores": _score_table(entries),
            "unlike": are_unlike(entries),
            "firstStep": first,
            "lastStep": last,
            "partSteps": PART_STEPS,
        }

    def camera(self, row: int, column: int, camera: int, step: int) -> bytes:
        """A PNG of what the planner saw when it gave the plan that is shown at this step."""
        drive = self._drive(row, column)
        if drive.stages is not None:
            return drive.cameras.png(camera, drive.stages.frame_at(step))
        if self._runs[column].results["config"]["mode"] not in DRIVEN_MODES:
            return drive.cameras.png(camera, drive.scene)
        return drive.cameras.png(camera, drive.scene, drive.rollout, min(max(step, 0), drive.rollout.step))

    def _entry(self, row: int, column: int) -> Entry:
        entry = self._rows[row][column]
        if not entry or entry["status"] != "ok":
            raise InputError("the run has no drive of this scene.")
        return entry

    def _read_drive(self, row: int, column: int) -> _Drive:
        run, entry = self._runs[column], self._entry(row, column)
        config = run.results["config"]
        scene = stored_scene(config, entry, self._loader)
        stages = two_stage_drive(run.folder, scene, config["traffic"]) if is_two_stage(config, scene) else None
        rollout = stored_rollout(run.folder, config, scene) if stages is None else stages.rollout
        cameras = PlannerCameras(run.folder, config, entry, scene, self._loader)
        transcript = read_transcript(run.folder, scene.id, config["mode"]) if "answers" in entry else []
        return _Drive(scene, rollout, stages, cameras, transcript)


def _described(entry: Entry | None) -> dict[str, Any]:
    if entry is None:
        return {"status": "absent", "why": "not in this run", "notes": []}
    return {
        "status": entry["status"],
        "why": what_happened(entry),
        "events": plain_events(entry.get("events", ())),
        "driverEvents": event_summary(entry.get("human_events", ())),
        "notes": [*entry.get("warnings", ()), *filter(None, [entry.get("note")])],
    }


def _played(run: Run, entry: Entry, drive: _Drive, first: int) -> dict[str, Any]:
    """A drive that has ended before step `first` gives its last frame."""
    config, last = run.results["config"], drive.rollout.step
    if drive.stages is not None:
        data = two_stage_replay(drive.stages, entry["events"])
    else:
        steps = np.arange(min(first, last), min(first + PART_STEPS, last + 1))
        data = replay_of(drive.scene, drive.rollout, entry["events"], steps)
    can_rerun = config["mode"] == "closed-loop" and config.get("simulator", "vector") == "vector"
    return {
        "data": data,
        "lastStep": last,
        "cameras": [view.name for view in drive.cameras.views],
        "camerasNote": drive.cameras.note,
        "transcript": _during(drive.transcript, first),
        "rerun": rerun_command(run.name, entry["id"]) if can_rerun else None,
    }


def _during(transcript: Sequence[dict[str, Any]], first: int) -> list[dict[str, Any]]:
    """The exchanges of the part that begins at this step, and the one that is in force there."""
    before = [one for one in transcript if one["step"] < first]
    return [*before[-1:], *(one for one in transcript if first <= one["step"] < first + PART_STEPS)]


def rerun_command(run: str, scene_id: str) -> tuple[str, str]:
    """The command's text before and after its step, for a POSIX shell."""
    names = shlex.join([run, scene_id])
    if run.startswith("-") or scene_id.startswith("-"):
        return "driving rerun --step ", f" -- {names}"
    return f"driving rerun {names} --step ", ""


def _score_table(entries: Row) -> list[dict[str, Any]]:
    """A row for each score and sub-score, with each run's value and then the logged driver's."""
    columns: list[Entry] = [entry["scores"] if entry else {} for entry in entries]
    columns.append(next((entry["human"] for entry in entries if entry and entry.get("human")), {}))
    return [
        {"label": label, "headline": key in PREFIXES, "values": [number(key, its.get(key)) for its in columns]}
        for score, prefix in PREFIXES.items()
        for key, label in LABELS.items()
        if (key == score or key.startswith(prefix)) and any(key in its for its in columns[:-1])
    ]
