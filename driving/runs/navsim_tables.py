"""NAVSIM's result CSV: writing a run as one, and reading one as a run."""

from __future__ import annotations

import csv
import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from driving.runs.folder import NAVSIM_TABLES, as_text
from driving.runs.statistics import Entry, mean
from driving.support.errors import InputError, one_line
from driving.support.files import write_atomically

MAX_BYTES = 256 << 20
TWO_STAGES = "pseudo_epdms"

_NAMES = {
    "nc": "no_at_fault_collisions",
    "dac": "drivable_area_compliance",
    "ddc": "driving_direction_compliance",
    "tlc": "traffic_light_compliance",
    "ep": "ego_progress",
    "ttc": "time_to_collision_within_bound",
    "lk": "lane_keeping",
    "hc": "history_comfort",
    "ec": "two_frame_extended_comfort",
    "comfort": "comfort",
}
_PARTS = {
    "pdms": ("nc", "dac", "ep", "ttc", "comfort", "ddc"),
    "epdms": ("nc", "dac", "ddc", "tlc", "ep", "ttc", "lk", "hc", "ec"),
}
# Each metric's columns in NAVSIM's order, with our keys.
_COLUMNS = {
    metric: {**{_NAMES[part]: f"{metric}_{part}" for part in parts}, "score": metric}
    for metric, parts in _PARTS.items()
}
_AVERAGES = {"pdms": "average", "epdms": "average_all_frames"}
_STAGES = ("_stage_one", "_stage_two")
_COMBINED = "extended_pdm_score_combined"
_SUMMARY_ROWS = {*_AVERAGES.values(), _COMBINED, *(f"extended_pdm_score{stage}" for stage in _STAGES)}
_FIX = "Give the CSV that NAVSIM's run_pdm_score wrote."


def write_table(folder: Path, metric: str, entries: Sequence[Entry]) -> None:
    """NAVSIM's average leaves a failed token out. Ours counts it as 0."""
    rows = [_row(entry, _COLUMNS[metric]) for entry in entries]
    average: dict[str, Any] = {"token": _AVERAGES[metric], "valid": all(row["valid"] for row in rows)}
    for name in _COLUMNS[metric]:
        values = [row.get(name, 0.0) for row in rows if name in row or not row["valid"]]
        average[name] = mean(values) if any(name in row for row in rows) or name == "score" else None
    _write(folder / NAVSIM_TABLES[metric], list(_COLUMNS[metric]), [*rows, average])


def write_two_stage_table(folder: Path, entries: Sequence[Entry], means: Sequence[Mapping[str, float]]) -> None:
    """`means` has the first stage's, the second's and the combined scores, by the keys of EPDMS."""
    parts = {name: key for name, key in _COLUMNS["epdms"].items() if name != "score"}
    stages = [{name + stage: key for name, key in parts.items()} for stage in _STAGES]
    rows = [_row(entry, {**stages[bool(entry.get("synthetic"))], "score": "epdms"}) for entry in entries]
    valid = all(row["valid"] for row in rows)
    cells = [{name: its[key] for name, key in columns.items()} for columns, its in zip(stages, means)]
    tokens = [*(f"extended_pdm_score{stage}" for stage in _STAGES), _COMBINED]
    for token, values, its in zip(tokens, [*cells, cells[0] | cells[1]], means):
        rows.append({"token": token, "valid": valid, **values, "score": its["epdms"]})
    _write(folder / NAVSIM_TABLES["epdms"], [*stages[0], *stages[1], "score"], rows)


def _row(entry: Entry, columns: Mapping[str, str]) -> dict[str, Any]:
    scores = entry["scores"] if entry["status"] == "ok" else {}
    cells = {name: scores[key] for name, key in columns.items() if key in scores}
    return {"token": as_text(entry["id"]), "valid": entry["status"] == "ok", **cells}


def _write(path: Path, columns: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> None:
    text = io.StringIO()
    table = csv.DictWriter(text, ["", "token", "valid", *columns], lineterminator="\n")
    table.writeheader()
    table.writerows({"": number, **row} for number, row in enumerate(rows))
    write_atomically(path, text.getvalue().encode(errors="replace"))


def read_table(path: Path) -> dict[str, Any]:
    """As much of a run's results as the table tells. A token that is not valid has failed, and scores 0."""
    header, *lines = _lines(path)
    two_stages = any(name.endswith(_STAGES) for name in header)
    metric = "epdms" if two_stages or {_NAMES["lk"], _NAMES["hc"], _NAMES["tlc"]} & set(header) else "pdms"
    keys = {name + stage: key for name, key in _COLUMNS[metric].items() for stage in ("", *_STAGES)}
    scenes: dict[str, dict[str, Any]] = {}
    summary = {}
    for cells in lines:
        row = dict(zip(header, cells))
        if len(cells) < len(header) or any(cells[len(header) :]):
            raise InputError(f"{path}: the row {','.join(cells)[:60]!r} does not have {len(header)} cells. {_FIX}")
        token = row["token"].removeprefix("'")
        scores = {keys[name]: _number(path, token, name, cell) for name, cell in row.items() if name in keys and cell}
        scores = {key: value for key, value in scores.items() if not math.isnan(value)}
        if token == _COMBINED and metric in scores:
            summary[TWO_STAGES] = scores[metric]
        if token.lower() in _SUMMARY_ROWS or cells == header:
            continue
        if token in scenes or not token:
            raise InputError(f"{path} has {f'the token {token} twice' if token else 'a row without a token'}. {_FIX}")
        valid = metric in scores and row.get("valid", "").lower() not in ("false", "0", "0.0")
        scenes[token] = {
            "id": token,
            "status": "ok" if valid else "failed",
            "scores": scores if valid else {metric: 0.0},
        }
    if not scenes:
        raise InputError(f"{path} has no tokens. {_FIX}")
    summary[metric] = mean([scene["scores"][metric] for scene in scenes.values()])
    config = {"mode": "pseudo" if two_stages else "one-shot"}
    return {"config": config, "summary": summary, "scenes": list(scenes.values()), "from_table": True}


def _lines(path: Path) -> list[list[str]]:
    """From the header on, with the header in lower case and no empty rows."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        for delimiter in ",;\t":
            rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            lines = [cells for row in rows if any(cells := [cell.strip() for cell in row])]
            for first, cells in enumerate(lines[:20]):
                header = [cell.lower().replace(" ", "_") for cell in cells]
                if "token" in header and "score" in header:
                    return [header, *lines[first + 1 :]]
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"{path} is not a readable CSV file ({one_line(error)}). {_FIX}") from error
    raise InputError(f"{path} is not NAVSIM's result table in UTF-8: it has no columns token and score. {_FIX}")


def _number(path: Path, token: str, column: str, cell: str) -> float:
    """No score has thousands, so a comma is a decimal one."""
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        value = math.inf
    if value < 0 or value > 1 + 1e-9:
        raise InputError(f"{path}: {column} of {token[:60]} is {cell[:60]!r}, not a number from 0 to 1. {_FIX}")
    return value
