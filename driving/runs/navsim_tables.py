"""NAVSIM's result CSV: writing a run as one, and reading one as a run."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from driving.runs.folder import NAVSIM_TABLES, as_text
from driving.runs.statistics import Entry, mean
from driving.support.errors import InputError, one_line
from driving.support.files import write_atomically

MAX_BYTES = 256 << 20
SUFFIXES = (".csv", ".tsv", ".txt")
TWO_STAGES, TWO_STAGE_VERSION = "pseudo_epdms", "NAVSIM 2.2"

COLUMN_NAMES = {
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
    metric: {**{COLUMN_NAMES[part]: f"{metric}_{part}" for part in parts}, "score": metric}
    for metric, parts in _PARTS.items()
}
_AVERAGES = {"pdms": "average", "epdms": "average_all_frames"}
_STAGES = ("_stage_one", "_stage_two")
_COMBINED = "extended_pdm_score_combined"
# The two-stage score's row in the versions before the stages had columns of their own.
_OLDER_COMBINED = {"pseudo_closed_loop": "NAVSIM 2.0", "extended_pdm_score": "NAVSIM 2.1"}
_SUMMARY_WORDS = re.compile(
    r"(?<![a-z])(average|avg|mean|total|overall|summary|combined|e?pdms?|score|pseudo)(?![a-z])"
)
_NUMBER = r"\d+(?:[.,](\d+))?(e\+?\d+)?"  # what a spreadsheet makes of a token that has no letter but one e
_TOKEN = re.compile(rf"[0-9a-f]{{16,17}}|{_NUMBER}")
_FALSE = ("false", "0", "0.0", "falsch", "faux", "falso", "onwaar")  # a spreadsheet writes it in its own language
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
    """As much of a run's results as the table tells. A token that is not valid has failed, and scores 0.

    The two-stage score is its summary row's: the tokens' rows lack the groups and weights that it is made from.
    """
    header, *lines = _lines(path)
    has_stages = any(name.endswith(_STAGES) for name in header)
    metric = (
        "epdms" if has_stages or {COLUMN_NAMES["lk"], COLUMN_NAMES["hc"], COLUMN_NAMES["tlc"]} & set(header) else "pdms"
    )
    keys = {name + stage: key for name, key in _COLUMNS[metric].items() for stage in ("", *_STAGES)}
    for cells in lines:
        if len(cells) < len(header) or any(cells[len(header) :]):
            raise InputError(f"{path}: the row {','.join(cells)[:60]!r} does not have {len(header)} cells. {_FIX}")
    rows = [dict(zip(header, cells)) for cells in lines if _as_header(cells) != header]
    tokens = [row["token"].removeprefix("'") for row in rows]
    scenes: dict[str, dict[str, Any]] = {}
    summaries: dict[str, _Summary] = {}
    for token, row, is_summary in zip(tokens, rows, _summary_rows(tokens)):
        values = {name: _number(path, token, name, cell) for name, cell in row.items() if name in keys and cell}
        values = {name: value for name, value in values.items() if not math.isnan(value)}
        valid = "score" in values and row.get("valid", "").lower() not in _FALSE
        if is_summary:
            stages = tuple(stage for stage in _STAGES if any(name.endswith(stage) for name in values))
            summaries[re.sub(r"\W+", "_", token.lower())] = _Summary(values.get("score"), valid, stages)
        elif token in scenes or not token:
            raise InputError(f"{path} has {f'the token {token} twice' if token else 'a row without a token'}. {_FIX}")
        else:
            scores = {keys[name]: value for name, value in values.items()} if valid else {metric: 0.0}
            scenes[token] = {"id": token, "status": "ok" if valid else "failed", "scores": scores}
    if not scenes:
        raise InputError(f"{path} has no tokens. {_FIX}")
    version, summary = _two_stage_scores(summaries, has_stages)
    if version is None:
        summary = {metric: mean([scene["scores"][metric] for scene in scenes.values()])}
    return {
        "config": {"mode": "one-shot" if version is None else "pseudo"},
        "summary": summary,
        "versions": {} if version is None else {TWO_STAGES: version},
        "scenes": list(scenes.values()),
        "from_table": True,
    }


class _Summary(NamedTuple):
    score: float | None
    valid: bool
    stages: tuple[str, ...]  # whose columns it fills


def _summary_rows(tokens: Sequence[str]) -> list[bool]:
    """Each version of NAVSIM, and each fork, has its own names for these. They are words, and tokens are not."""
    names = [token.lower() for token in tokens]
    is_token = [bool(_TOKEN.fullmatch(name)) for name in names]
    has_digit = [bool(re.search(r"\d", re.sub(r"stage.?[12]", "", name))) for name in names]
    tokens_share, digits_share = (sum(flags) / max(len(names), 1) for flags in (is_token, has_digit))

    def is_summary(row: int) -> bool:
        name, is_named = names[row], bool(_SUMMARY_WORDS.search(names[row]))
        if not name:
            return 0 < row == len(names) - 1
        if not has_digit[row]:
            return is_named or digits_share >= 0.5
        return tokens_share >= 0.9 or (tokens_share >= 0.5 and (is_named or " " in name))

    return [not is_token[row] and is_summary(row) for row in range(len(names))]


def _two_stage_scores(summaries: Mapping[str, _Summary], has_stages: bool) -> tuple[str | None, dict[str, float]]:
    """The version that the table's layout is of, or None for one stage; and the scores that its summary rows give."""
    if has_stages:
        keys: dict[tuple[str, ...], str] = {_STAGES: TWO_STAGES}
        keys.update({(stage,): TWO_STAGES + stage for stage in _STAGES})
        found: dict[str | None, float | None] = {}
        # Later rows win. A plain mean that someone added fills both stages' columns too, so it comes first.
        for name in sorted(summaries, key=lambda name: ("combined" in name, not re.search("average|mean", name))):
            found[TWO_STAGES if "combined" in name else keys.get(summaries[name].stages)] = summaries[name].score
        return TWO_STAGE_VERSION, {key: score for key in keys.values() if (score := found.get(key)) is not None}
    for name, row in summaries.items():
        if name in _OLDER_COMBINED or "combined" in name:
            version = _OLDER_COMBINED.get(name, TWO_STAGE_VERSION)
            if row.valid and row.score is not None:
                return version, {TWO_STAGES: row.score}
            # These versions write an invalid row for a split of one stage too. There all frames are the expert's.
            if len({other.score for name, other in summaries.items() if name.startswith("average")}) > 1:
                return version, {}
    return None, {}


def restore_tokens(table: Mapping[str, Any], known: Collection[str]) -> None:
    """Give back their names to tokens that a spreadsheet took for numbers, as 1.23457E+15, from the `known` ones."""
    own = {scene["id"] for scene in table["scenes"]}
    unmatched = [token for token in known if token not in own and re.fullmatch(_NUMBER, token.lower())]
    values = {token: float(token.replace(",", ".")) for token in unmatched}
    for scene in table["scenes"] if values else ():
        if scene["id"] not in known and (found := re.fullmatch(_NUMBER, scene["id"].lower())):
            value = float(found[0].replace(",", "."))
            precision = 10.0 ** -min(len(found[1] or ""), 14) if found[2] else 1e-14
            fits = [token for token, its in values.items() if math.isclose(its, value, rel_tol=precision)]
            if len(fits) == 1:
                scene["id"] = fits[0]
                del values[fits[0]]


def _as_header(cells: Sequence[str]) -> list[str]:
    return [cell.lower().replace(" ", "_") for cell in cells]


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
                header = _as_header(cells)
                if "token" in header and "score" in header:
                    return [header, *lines[first + 1 :]]
    except (OSError, ValueError, csv.Error) as error:
        raise InputError(f"{path} is not a readable CSV file ({one_line(error)}). {_FIX}") from error
    raise InputError(f"{path} is not NAVSIM's result table in UTF-8: it has no columns token and score. {_FIX}")


def _number(path: Path, token: str, column: str, cell: str) -> float:
    """No score has thousands, so a comma is a decimal one."""
    try:
        value = float(cell.removesuffix("%").replace(",", ".")) / (100 if cell.endswith("%") else 1)
    except ValueError:
        value = math.nan if cell.startswith("#") else math.inf  # a spreadsheet's errors, such as #N/A
    if value < 0 or value > 1 + 1e-9:
        raise InputError(f"{path}: {column} of {token[:60]} is {cell[:60]!r}, not a number from 0 to 1. {_FIX}")
    return value
