"""The closed set of answers, and how a model's text is read as one. Text is parsed as JSON, and never run."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

SPEEDS = ("accelerate", "keep", "decelerate", "stop")
OFFSETS = {"follow": 0.0, "left": 3.5, "right": -3.5, "nudge left": 1.0, "nudge right": -1.0}  # m left of the route
PATHS = tuple(OFFSETS)
KINDS, PLACES = ("vehicle", "pedestrian", "cyclist", "obstacle"), ("ahead", "left", "right", "behind")
NAMES = tuple(f"{kind} {place}" for kind in KINDS for place in PLACES)
NONE, RED_LIGHT, STOP_SIGN = "none", "red light", "stop sign"
VIEWS = ("left", "right", "rear", "zoom", "earlier")  # that a model may ask for
CHOICES: dict[str, tuple[str, ...]] = {
    "motion": (NONE, "standing", "same way", "oncoming", "crossing"),
    "signs": (NONE, "green light", "yellow light", RED_LIGHT, STOP_SIGN),
    "limit": ("under", "at", "over"),
    **dict.fromkeys(("change_lane", "conflict", "brake"), ("no", "yes")),
    "cause": (NONE, *NAMES, RED_LIGHT, STOP_SIGN, "bend", "limit"),
    "speed": SPEEDS,
    "path": PATHS,
}
LISTS = {"objects": NAMES, "look": VIEWS}
MOST_LISTED, MOST_WAYPOINTS = 3, 40
LONGEST = 20_000  # characters; a longer text is not read
_FARTHEST = 250.0  # m, of a waypoint
_FLAT_OBJECT = re.compile(r"\{[^{}]*\}")

Answer = dict[str, Any]


def read_answer(text: Any) -> Answer:
    """The valid fields of the last JSON object that follows a model's reasoning. Empty if there are none.

    `text` may also be a list of chat messages, of which the last is read.
    """
    text = text_of(text)
    said = text.rpartition("</think>")[2]
    objects = [] if len(text) > LONGEST or "<think>" in said else list(_FLAT_OBJECT.finditer(said))
    if not objects or "{" in said[objects[-1].end() :]:  # it began another, and was cut
        return {}
    try:
        fields = json.loads(objects[-1][0])
    except (ValueError, RecursionError):
        return {}
    read = {key.strip().lower(): _value(key.strip().lower(), value) for key, value in fields.items()}
    return {key: value for key, value in read.items() if value is not None}


def write_answer(answer: Mapping[str, Any], keys: Sequence[str]) -> str:
    return json.dumps({key: answer[key] for key in keys}, separators=(",", ":"))


def text_of(completion: Any) -> str:
    if isinstance(completion, (list, tuple)):
        completion = completion[-1].get("content") if completion else ""
    if isinstance(completion, list):
        completion = "".join(part.get("text") or "" for part in completion)
    return completion if isinstance(completion, str) else ""


def _value(key: str, value: Any) -> Any:
    if key in CHOICES:
        return _among(CHOICES[key], value)
    if key in LISTS:
        items = [_among(LISTS[key], item) for item in (value if isinstance(value, list) else [value])]
        return None if None in items or len(items) > MOST_LISTED else list(dict.fromkeys(items))
    if key == "waypoints" and isinstance(value, list) and 0 < len(value) <= MOST_WAYPOINTS:
        return value if all(map(_is_point, value)) else None
    return None


def _among(choices: Sequence[str], value: Any) -> str | None:
    word = ("no", "yes")[value] if isinstance(value, bool) else " ".join(str(value).replace("_", " ").lower().split())
    return word if word in choices else None


def _is_point(point: Any) -> bool:
    is_pair = isinstance(point, list) and len(point) == 2
    return is_pair and all(type(one) in (int, float) and abs(one) <= _FARTHEST and not math.isnan(one) for one in point)
