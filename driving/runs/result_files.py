"""Reading the CARLA leaderboard's result files, and Bench2Drive's."""

from __future__ import annotations

import math
import re
from pathlib import Path
from typing import Any, NamedTuple

from driving.support.errors import InputError
from driving.support.files import read_json

MAX_BYTES = 256 << 20
MAX_ROUTES = 1_000_000

_WITH_PERCENTAGE = ("outside_route_lanes", "min_speed_infractions")
_PERCENTAGE = re.compile(r"(?<![\w.])(\d{1,30}(?:\.\d{0,30})?(?:e[-+]?\d{1,3})?|inf) ?%")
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


class ResultFile(NamedTuple):
    path: Path
    records: list[Record]
    planned: int  # routes that its evaluator was given
    rules: str | None  # what its shape shows. Leaderboard 2.0 and 2.1 look alike, and give None.


def read_result_file(path: Path) -> ResultFile:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give a leaderboard result JSON, or a folder of them.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MiB. Split its records into shards, and give them all.")
    content = read_json(path)
    checkpoint = content.get("_checkpoint")
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get("records"), list):
        ours = "scenes" in content and "summary" in content
        fix = "Give the leaderboard.json of a run of routes." if ours else "Give the evaluator's --checkpoint file."
        raise NotAResultFileError(f"{path} is not a leaderboard result file: it has no _checkpoint.records. {fix}")
    records = []
    for index, raw in enumerate(checkpoint["records"]):
        try:
            records.append(_record(raw, bool(content.get("unofficial"))))
        except InputError as error:
            name = raw.get("route_id") if isinstance(raw, dict) else None
            which = f"record {index}" + (f" ({name[:80]!r})" if isinstance(name, str) else "")
            raise InputError(f"{path}: {which} {error}. Restore the file, or remove that record.") from error
    progress = checkpoint.get("progress")
    total = _number(progress[1]) if isinstance(progress, list) and len(progress) == 2 else None
    planned = max(int(total) if total is not None and total <= MAX_ROUTES else 0, len(records))
    return ResultFile(path, records, planned, _apparent_rules(content, checkpoint["records"]))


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
