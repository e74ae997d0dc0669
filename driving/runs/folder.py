"""A run's folder: its settings, a journal of finished scenes to resume from, and the results."""

from __future__ import annotations

import contextlib
import csv
import io
import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from driving.support.errors import InputError
from driving.support.files import (
    LOCK_FILE,
    Journal,
    read_journal,
    read_json,
    require_format,
    write_atomically,
    write_json,
)

FORMAT = 1
MARKER, JOURNAL = "driving-run.json", "journal.jsonl"
RESULTS, TABLE, REPORT = "results.json", "scenes.csv", "report.html"
ROLLOUTS, SCENES = "rollouts", "scenes"  # the latter has copies of scenes that were given as objects
LEADERBOARD, FAILED_ROUTES = "leaderboard", "failed_routes"  # stems of the files that a run of CARLA routes adds
NAVSIM_TABLES, SUBMISSION = {"pdms": "navsim_pdms.csv", "epdms": "navsim_epdms.csv"}, "submission.pkl"


def _stored_config(folder: Path) -> dict[str, Any]:
    header = read_json(folder / MARKER)
    require_format(folder / MARKER, header.get("format"), FORMAT)
    return dict(header.get("config", {}))


def default_folder(name: str, config: Mapping[str, Any]) -> Path:
    """`runs/NAME`, `runs/NAME-2`, ...: the first that is free, or that holds this run unfinished."""
    number = 1
    while True:
        folder = Path("runs", name if number == 1 else f"{name}-{number}")
        unfinished = (folder / MARKER).exists() and not (folder / RESULTS).exists()
        if not folder.exists() or (unfinished and _stored_config(folder) == config):
            return folder
        number += 1


class RunJournal:
    """The scenes that a run has finished. What the folder holds stays untouched until `begin`."""

    def __init__(self, folder: Path, config: Mapping[str, Any], overwrite: bool) -> None:
        self._folder, self._config = folder, config
        self._journal: Journal | None = None
        self.finished: list[dict[str, Any]] = []
        self._stale = overwrite
        if not (folder / MARKER).exists():
            self._mark()
        elif not overwrite:
            stored, self.finished = _stored_config(folder), read_journal(folder / JOURNAL)[0]
            changed = [key for key in {**stored, **config} if stored.get(key) != config.get(key)]
            if changed and (self.finished or (folder / RESULTS).exists()):
                fix = "Use a new --out, or add --overwrite."
                raise InputError(f"{folder} holds a run that differs in {', '.join(changed)}. {fix}")

    def _mark(self) -> None:
        write_json(self._folder / MARKER, {"format": FORMAT, "config": self._config})

    def begin(self) -> None:
        """The planner has loaded, so the run will go ahead."""
        if self._stale:
            self._clear()
        (self._folder / RESULTS).unlink(missing_ok=True)
        self._mark()
        self._journal = Journal(self._folder / JOURNAL)

    def append(self, line: Mapping[str, Any]) -> None:
        assert self._journal is not None
        self._journal.append(line)

    def close(self) -> None:
        if self._journal is not None:
            self._journal.close()

    def _clear(self) -> None:
        for name in (RESULTS, JOURNAL, TABLE, REPORT, SUBMISSION, *NAVSIM_TABLES.values()):
            (self._folder / name).unlink(missing_ok=True)
        remove_leaderboard_files(self._folder)
        shutil.rmtree(self._folder / ROLLOUTS, ignore_errors=True)

    def discard_if_empty(self) -> None:
        """A run that could not start leaves nothing in the next one's way."""
        self.close()
        with contextlib.suppress(OSError, InputError):
            lines = read_journal(self._folder / JOURNAL)[0]
            if not (self._folder / RESULTS).exists() and not any("human" in line["entry"] for line in lines):
                self._clear()
                shutil.rmtree(self._folder / SCENES, ignore_errors=True)
                for name in (MARKER, LOCK_FILE):
                    (self._folder / name).unlink()
                self._folder.rmdir()


def remove_leaderboard_files(folder: Path) -> None:
    for path in folder.iterdir():
        if re.fullmatch(rf"{LEADERBOARD}(-\d+)?\.json|{FAILED_ROUTES}(-\d+)?\.xml", path.name):
            path.unlink()


def write_results(folder: Path, results: Mapping[str, Any]) -> None:
    scenes = results["scenes"]
    columns = list(dict.fromkeys([*results["summary"], *(key for scene in scenes for key in scene["scores"])]))
    text = io.StringIO()
    table = csv.writer(text)
    of_human = [key for key in results["summary"] if key in results["human"]]
    lists = [key for key in ("hazards", "warnings") if any(scene.get(key) for scene in scenes)]
    table.writerow(["id", "status", "reason", *columns, *(f"human_{key}" for key in of_human), *lists])
    for scene in scenes:
        texts = [as_text(scene[key] or "") for key in ("id", "status", "reason")]
        human = [scene.get("human", {}).get(key) for key in of_human]
        joined = [as_text("; ".join(scene.get(key, ()))) for key in lists]
        table.writerow([*texts, *(scene["scores"].get(key) for key in columns), *human, *joined])
    write_atomically(folder / TABLE, text.getvalue().encode(errors="replace"))
    # A line for each scene: indenting thousands of them would take seconds.
    head = json.dumps(
        {"format": FORMAT, **{k: v for k, v in results.items() if k != "scenes"}}, indent=1, allow_nan=False
    )
    lines = ",\n  ".join(json.dumps(scene, allow_nan=False) for scene in scenes)
    write_atomically(folder / RESULTS, f'{head[:-2]},\n "scenes": [\n  {lines}\n ]\n}}\n')


def as_text(cell: str) -> str:
    """Spreadsheets run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def read_results(run: Path) -> dict[str, Any]:
    """From a run's folder, or its results file."""
    path = run if run.is_file() else run / RESULTS
    if not path.exists():
        if (run / MARKER).exists():
            raise InputError(f"the run {run} has not finished. Repeat its `driving bench` command to resume it.")
        raise InputError(f"{run} is not a run folder. Give the --out folder of a `driving bench`.")
    results = read_json(path)
    require_format(path, results.get("format"), FORMAT)
    scenes = results.get("scenes")
    whole = isinstance(scenes, list) and all(
        isinstance(scene, dict) and {"id", "status"} <= set(scene) and isinstance(scene.get("scores"), dict)
        for scene in scenes
    )
    if not whole or not all(isinstance(results.get(key), dict) for key in ("config", "summary")):
        raise InputError(f"{path} lacks its config, summary or scenes. Repeat the `driving bench` that wrote it.")
    return results
