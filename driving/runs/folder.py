"""A run's folder: the names of its files, and its results."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from driving.runs.labels import causes_of
from driving.support.errors import InputError
from driving.support.files import (
    read_json,
    require_format,
    write_atomically,
)

FORMAT = 1
MARKER, JOURNAL = "driving-run.json", "journal.jsonl"
RESULTS, TABLE, REPORT = "results.json", "scenes.csv", "report.html"
ROLLOUTS, SCENES = "rollouts", "scenes"  # the latter has copies of scenes that were given as objects
LEADERBOARD, FAILED_ROUTES = "leaderboard", "failed_routes"  # stems of the files that a run of CARLA routes adds
NAVSIM_TABLES, SUBMISSION = {"pdms": "navsim_pdms.csv", "epdms": "navsim_epdms.csv"}, "submission.pkl"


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
    causes = ["causes"] * ("driving_score" in results["summary"])
    types = [key for key in ("scenario_type", "derived_tags") if any(key in scene for scene in scenes)]
    table.writerow(["id", "status", "reason", *columns, *(f"human_{key}" for key in of_human), *lists, *causes, *types])
    for scene in scenes:
        texts = [as_text(scene[key] or "") for key in ("id", "status", "reason")]
        human = [scene.get("human", {}).get(key) for key in of_human]
        joined = [as_text("; ".join(scene.get(key, ()))) for key in lists]
        joined += [as_text("; ".join(causes_of(scene))) for _ in causes]
        joined += [
            as_text(scene.get(key, "") if key == "scenario_type" else "; ".join(scene.get(key, ()))) for key in types
        ]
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
