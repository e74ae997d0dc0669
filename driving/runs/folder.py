"""A run's folder: its settings, a journal of finished scenes to resume from, and the results."""

from __future__ import annotations

import csv
import io
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from driving.support.errors import InputError
from driving.support.files import Journal, read_journal, read_json, require_format, write_atomically, write_json

FORMAT = 1
MARKER, JOURNAL, RESULTS, TABLE, REPORT, ROLLOUTS = (
    "driving-run.json",
    "journal.jsonl",
    "results.json",
    "scenes.csv",
    "report.html",
    "rollouts",
)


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


def open_journal(folder: Path, config: Mapping[str, Any], overwrite: bool) -> Journal:
    """The journal of this run, with the scenes that it has finished. Another run's results are never lost unasked."""
    if (folder / MARKER).exists() and not overwrite:
        stored = _stored_config(folder)
        changed = [key for key in {**stored, **config} if stored.get(key) != config.get(key)]
        if changed and (read_journal(folder / JOURNAL)[0] or (folder / RESULTS).exists()):
            raise InputError(
                f"{folder} holds a run that differs in {', '.join(changed)}. Use a new --out, or add --overwrite."
            )
        overwrite = bool(changed)
    if overwrite:
        clear(folder)
    write_json(folder / MARKER, {"format": FORMAT, "config": config})
    return Journal(folder / JOURNAL)


def clear(folder: Path) -> None:
    for name in (RESULTS, JOURNAL, TABLE, REPORT):
        (folder / name).unlink(missing_ok=True)
    shutil.rmtree(folder / ROLLOUTS, ignore_errors=True)


def write_results(folder: Path, results: Mapping[str, Any]) -> None:
    scenes = results["scenes"]
    columns = list(dict.fromkeys([*results["summary"], *(key for scene in scenes for key in scene["scores"])]))
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["id", "status", "reason", *columns, *(f"human_{key}" for key in results["summary"])])
    for scene in scenes:
        texts = [_as_text(scene[key] or "") for key in ("id", "status", "reason")]
        human = [scene.get("human", {}).get(key) for key in results["summary"]]
        table.writerow([*texts, *(scene["scores"].get(key) for key in columns), *human])
    write_atomically(folder / TABLE, text.getvalue().encode(errors="replace"))
    write_json(folder / RESULTS, {"format": FORMAT, **results})


def _as_text(cell: str) -> str:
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
