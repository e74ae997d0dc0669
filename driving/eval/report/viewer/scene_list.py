"""The viewer's list of scenes. It needs only `results.json`, and imports nothing that is slow to load."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Optional

from driving.runs.breakdowns import type_names
from driving.runs.folder import REPORT, RESULTS, read_results
from driving.runs.labels import LABELS, PERCENTAGES, all_causes, driver_of, what_happened
from driving.runs.statistics import Entry
from driving.support.errors import InputError
from driving.support.files import PathLike

Row = Sequence[Optional[Entry]]  # a scene's entry in each run that has it
# A log takes about a second to read, so the page asks for these ahead.
_SLOW_SOURCES = ("scenarionet", "nuplan", "nuplan-scenario")


class Run(NamedTuple):
    name: str  # the folder as the user gave it
    folder: Path
    results: dict[str, Any]


def read_run(run: PathLike) -> Run:
    """From a run's folder, its results or its report."""
    path = Path(run).expanduser()
    folder = path.parent if path.name in (RESULTS, REPORT) and path.is_file() else path
    if folder.is_file():
        raise InputError(f"{path} is a file. Give the --out folder of a `driving bench`.")
    return Run(str(folder), folder.absolute(), read_results(folder))


def rows_of(runs: Sequence[Run]) -> list[Row]:
    """Two runs' scenes are paired by id. A skipped scene that repeats an id has a row of its own."""
    modes = [run.results["config"]["mode"] for run in runs]
    if len(set(modes)) > 1:
        raise InputError(f"{runs[0].name} is {modes[0]} and {runs[1].name} is {modes[1]}. View each on its own.")
    rows: list[list[Entry | None]] = []
    by_id: dict[str, list[Entry | None]] = {}
    for column, run in enumerate(runs):
        for entry in run.results["scenes"]:
            row = by_id.get(entry["id"])
            if row is None or row[column] is not None:
                row = [None] * len(runs)
                rows.append(row)
                by_id.setdefault(entry["id"], row)
            row[column] = entry
    if len(runs) > 1 and not any(all(row) for row in rows):
        raise InputError(f"{runs[0].name} and {runs[1].name} have no scene in common. View each on its own.")
    return list(rows)


def scene_list(runs: Sequence[Run], rows: Sequence[Row]) -> dict[str, Any]:
    keys = list(dict.fromkeys(key for run in runs for key in run.results["summary"]))
    config = runs[0].results["config"]
    return {
        "mode": config["mode"],
        "driver": driver_of(runs[0].results["scenes"]),
        "scores": [_score(key, runs) for key in keys],
        "runs": [
            {
                "name": run.name,
                "planner": run.results["config"]["planner"],
                "means": [run.results["summary"].get(key) for key in keys],
                "scenes": len(run.results["scenes"]),
            }
            for run in runs
        ],
        "rows": [_row(row, keys) for row in rows],
    }


def _score(key: str, runs: Sequence[Run]) -> dict[str, Any]:
    """Scores of different versions have no difference, as in `compare`."""
    versions = {run.results.get("versions", {}).get(key) for run in runs}
    label, digits = LABELS.get(key, key), 1 if key in PERCENTAGES else 3
    return {"key": key, "label": label, "digits": digits, "comparable": len(versions) == 1}


def _row(row: Row, keys: Sequence[str]) -> dict[str, Any]:
    first = next(entry for entry in row if entry)
    kind = first.get("source", {}).get("kind", "unknown")
    return {
        "id": first["id"],
        "types": first.get("hazards") or _types(row, kind),
        "runs": [entry and _outcome(entry, keys) for entry in row],
        **({"slow": True} if kind in _SLOW_SOURCES else {}),
        **({"unlike": True} if are_unlike(row) else {}),
    }


def _types(row: Row, kind: str) -> list[str]:
    """A scenario's type says more than its source. Derived tags go beside that."""
    read = next((entry for entry in row if entry and type_names(entry)), {})
    return [kind] * ("scenario_type" not in read) + type_names(read)


def _outcome(entry: Entry, keys: Sequence[str]) -> dict[str, Any]:
    return {
        "status": entry["status"],
        "scores": [entry["scores"].get(key) for key in keys],
        "causes": all_causes(entry),
        "why": what_happened(entry),
    }


def are_unlike(row: Row) -> bool:
    """Whether two runs have different scenes under this id."""
    read = [entry for entry in row if entry and "hash" in entry]
    if len(read) < 2 or read[0]["hash"] == read[1]["hash"]:
        return False
    from driving.scene.identity import same_scene  # it loads numba

    return not same_scene(*read)
