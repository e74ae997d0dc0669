"""Reading the CARLA leaderboard's result files, and Bench2Drive's."""

from __future__ import annotations

import json
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

from driving.support.errors import InputError, one_line

MAX_BYTES = 256 << 20
MAX_ROUTES = 1_000_000

_WITH_PERCENTAGE = ("outside_route_lanes", "min_speed_infractions")
# Early versions of leaderboard 2.0 wrote the speed's percentage without its sign.
_PERCENTAGE = re.compile(r"(?<![\w.])(\d{1,30}(?:\.\d{0,30})?(?:e[-+]?\d{1,3})?|inf)(?: ?%| of the surrounding)")
_BENCH2DRIVE_KEYS = ("scenario_name", "weather_id", "save_name")


class NotAResultFileError(InputError):
    """JSON of some other kind."""


class Record(NamedTuple):
    route_id: str
    status: str
    completion: float  # %
    infractions: dict[str, list[float | None]]  # for each message, the percentage in it
    hazard: str | None
    junction_completion: float | None  # only in our own files; see runs.abilities
    stored_score: float | None  # never summed: it tells rule sets apart, and shows where a file disagrees
    unofficial: bool
    length: float | None  # m; with the town, it tells apart routes that share an id
    town: str | None


class ResultFile(NamedTuple):
    path: Path
    records: list[Record]
    planned: int  # routes that its evaluator was given
    rules: str | None  # what its shape shows. Leaderboard 2.0 and 2.1 look alike, and give None.
    merged: bool  # Bench2Drive's tool made it from other files


def read_result_file(path: Path) -> ResultFile:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give a leaderboard result JSON, or a folder of them.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MiB. Split its records into shards, and give them all.")
    try:
        content = json.loads(path.read_bytes() or b"{}")  # the evaluator empties its file as it starts
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not readable JSON ({one_line(error)}). Restore or replace the file.") from error
    content = content if isinstance(content, dict) else {}
    checkpoint = content.get("_checkpoint")
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get("records"), list):
        ours = "scenes" in content and "summary" in content
        fix = "Give the leaderboard.json of a run of routes." if ours else "Give the evaluator's --checkpoint file."
        raise NotAResultFileError(f"{path} is not a leaderboard result file: it has no _checkpoint.records. {fix}")
    records, raws = [], []
    for index, raw in enumerate(checkpoint["records"]):
        if _is_summary(raw):
            continue
        try:
            raws.append(raw)
            records.append(_record(raw, bool(content.get("unofficial"))))
        except InputError as error:
            name = raw.get("route_id") if isinstance(raw, dict) else None
            which = f"record {index}" + (f" ({name[:80]!r})" if isinstance(name, str) else "")
            raise InputError(f"{path}: {which} {error}. Restore the file, or remove that record.") from error
    progress = checkpoint.get("progress")
    total = _number(progress[1]) if isinstance(progress, list) and len(progress) == 2 else None
    planned = max(int(total) if total is not None and total <= MAX_ROUTES else 0, len(records))
    rules = _apparent_rules(content, raws)
    if rules == "lb1" and total is not None and len(records) <= total:
        records = _with_repetitions(records, [_number(raw.get("index")) for raw in raws])
    return ResultFile(path, records, planned, rules, "driving score" in content)


def _is_summary(raw: Any) -> bool:
    """The evaluator's global record, under any name: it has rates of infractions, where a route's has messages."""
    rates = raw.get("infractions") if isinstance(raw, dict) else None
    return isinstance(rates, dict) and len(rates) > 1 and all(_number(rate) is not None for rate in rates.values())


def _with_repetitions(records: list[Record], indices: list[float | None]) -> list[Record]:
    """Leaderboard 1.0's --repetitions give a route one id and several indices. Later ones get 2.0's suffix."""
    seen: dict[str, dict[float | None, int]] = {}
    named = []
    for record, index in zip(records, indices):
        tries = seen.setdefault(record.route_id, {})
        repetition = tries.setdefault(index, len(tries))
        named.append(record._replace(route_id=f"{record.route_id}_rep{repetition}") if repetition else record)
    return named


def _number(value: Any) -> float | None:
    if isinstance(value, bool) or not isinstance(value, (int, float, str)):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def _record(raw: Any, unofficial: bool) -> Record:
    if not isinstance(raw, dict):
        raise InputError("is not an object")
    for key, kinds in (("route_id", (str, int)), ("status", str), ("scores", dict), ("infractions", dict)):
        if not isinstance(raw.get(key), kinds):
            raise InputError(f"has no usable {key}")
    completion = _number(raw["scores"].get("score_route"))
    if completion is None or not 0 <= completion <= 100.001:
        raise InputError("has no scores.score_route from 0 to 100")
    name, meta = raw.get("scenario_name"), raw.get("meta")
    return Record(
        route_id=str(raw["route_id"]),
        status=raw["status"],
        completion=min(completion, 100.0),
        infractions={cause: _percentages(cause, messages) for cause, messages in raw["infractions"].items()},
        hazard=re.sub(r"_\d{1,9}$", "", name) if isinstance(name, str) else None,
        junction_completion=_number(meta.get("junction_completion")) if isinstance(meta, dict) else None,
        stored_score=_number(raw["scores"].get("score_composed")),
        unofficial=unofficial or bool(raw.get("unofficial")),
        length=(_number(meta.get("route_length")) or None) if isinstance(meta, dict) and completion else None,
        town=raw["town_name"] if isinstance(raw.get("town_name"), str) else None,
    )


def _percentages(cause: str, messages: Any) -> list[float | None]:
    if not isinstance(messages, list):
        raise InputError(f"has no list of messages under {cause[:80]!r}")
    if cause not in _WITH_PERCENTAGE:
        return [None] * len(messages)
    found = [_PERCENTAGE.search(message) if isinstance(message, str) else None for message in messages]
    if not all(found):
        raise InputError(f"has a message under {cause} without its percentage")
    return [float(match[1]) for match in found if match]


def _apparent_rules(content: dict[str, Any], records: list[dict[str, Any]]) -> str | None:
    ours = content.get("unofficial")
    if isinstance(ours, dict) and isinstance(ours.get("rules"), str):
        return str(ours["rules"])
    if "driving score" in content or any(key in record for record in records for key in _BENCH2DRIVE_KEYS):
        return "bench2drive"
    return None if any("min_speed_infractions" in record["infractions"] for record in records) else "lb1"
