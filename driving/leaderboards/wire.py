"""Observations and plans between a server and its client: JSON, and raw arrays behind it. Nothing is unpickled.

docs/formats.md describes the bytes.
"""

from __future__ import annotations

import base64
import hashlib
import json
import struct
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from driving.geometry.vehicle import Vehicle
from driving.scene.actions import Plan
from driving.scene.files import flatten, unflatten
from driving.scene.observation import Command, Features, Observation
from driving.scene.road_map import RoadMap
from driving.scene.route import Route
from driving.scene.scene import Scene
from driving.scene.tracks import Signals, Tracks
from driving.support.arrays import Array, unchecked
from driving.support.errors import InputError

FORMAT = 1
MEDIA_TYPE = "application/octet-stream"
_LENGTH = struct.Struct("<Q")
_ALIGNMENT = 16
_ARRAY = "\0"  # the key of an array's place, which no name of a user's can be
_PLAIN = ("scene_id", "seed", "time", "ego_history", "route_progress", "images")
_SENT_ONCE = ("road_map", "route")


def dumps(content: Any) -> bytes:
    chunks: list[bytes] = []
    size = 0

    def place(array: Array) -> dict[str, Any]:
        nonlocal size
        offset, padding = size, -array.nbytes % _ALIGNMENT
        chunks.extend((array.tobytes(), bytes(padding)))
        size += array.nbytes + padding
        return {_ARRAY: (array.dtype.str, array.shape, offset)}

    head = json.dumps(content, default=place, separators=(",", ":"), check_circular=False).encode()
    head += b" " * (-(_LENGTH.size + len(head)) % _ALIGNMENT)
    return b"".join([_LENGTH.pack(len(head)), head, *chunks])


def loads(message: bytes) -> Any:
    """Raises ValueError for anything that `dumps` did not make."""
    buffer = bytearray(message)  # so that the arrays can be written to

    def array_at(fields: dict[str, Any]) -> Any:
        if _ARRAY not in fields:
            return fields
        dtype, shape, offset = fields[_ARRAY]
        if not isinstance(dtype, str) or np.dtype(dtype).kind not in "biufU" or offset < 0:
            raise ValueError("an array is not of numbers or text")
        return np.ndarray(shape, dtype, buffer, start + offset)

    try:
        start = _LENGTH.size + _LENGTH.unpack_from(message)[0]
        return json.loads(message[_LENGTH.size : start], object_hook=array_at)
    except (struct.error, TypeError, OverflowError, RecursionError, SyntaxError) as error:
        raise ValueError(f"a damaged message: {error}") from error


DONE = dumps({"format": FORMAT, "done": True})


def packed_plan(plan: Plan) -> str:
    return base64.b64encode(np.column_stack([plan.poses, plan.times]).astype("<f8").tobytes()).decode()


def unpacked_plan(text: str) -> Plan:
    try:
        rows = np.frombuffer(base64.b64decode(text), "<f8").reshape(-1, 4)
    except ValueError as error:
        raise InputError("a packed plan must be whole rows of four float64, in base64") from error
    return Plan(rows[:, :3], rows[:, 3])


class Question(NamedTuple):
    step: int  # counts the questions of a batch
    reset: int | None  # the seed, if the planner must be reset first
    observations: list[Observation]


@dataclass
class _Part:
    """Has the names that a scene gives these."""

    road_map: RoadMap | None = None
    route: Route | None = None


def _flat(name: str, part: Any) -> dict[str, Any]:
    header, arrays = flatten(_Part(**{name: part}))  # type: ignore[arg-type]
    return {**header, **arrays}


class QuestionWriter:
    """For one batch. A map or a route goes with the first question that has it, and then by its key alone."""

    def __init__(self) -> None:
        self._keys: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._first_step: dict[str, int] = {}

    def note(self, step: int, scenes: Sequence[Scene]) -> None:
        """Every question must be noted, also one that is not written."""
        for name, part in ((name, getattr(scene, name)) for scene in scenes for name in _SENT_ONCE):
            if part not in self._keys:
                self._keys[part] = hashlib.sha256(dumps(_flat(name, part))).hexdigest()[:20]
                self._first_step.setdefault(self._keys[part], step)

    def write(self, question: Question) -> bytes:
        parts: dict[str, dict[str, Any]] = {name: {} for name in _SENT_ONCE}
        observations = []
        for observation in question.observations:
            fields = {name: getattr(observation, name) for name in _PLAIN}
            fields.update(
                vehicle=vars(observation.vehicle), agents=vars(observation.agents), signals=vars(observation.signals)
            )
            fields.update(command=int(observation.command), features=observation.features._asdict())
            for name in _SENT_ONCE:
                key = fields[name] = self._keys[getattr(observation, name)]
                if self._first_step[key] == question.step and key not in parts[name]:
                    parts[name][key] = _flat(name, getattr(observation, name))
            observations.append(fields)
        head = {"format": FORMAT, "done": False, "step": question.step, "reset": question.reset}
        return dumps({**head, "parts": parts, "observations": observations})


class QuestionReader:
    """For one batch, from its first question on."""

    def __init__(self) -> None:
        self._parts: dict[str, Any] = {}

    def read(self, message: bytes) -> Question | None:
        """None when the batch is done."""
        content = loads(message)
        if content["done"]:
            return None
        for name in _SENT_ONCE:
            self._parts.update({key: unflatten(flat, name) for key, flat in content["parts"][name].items()})
        return Question(content["step"], content["reset"], [self._observation(one) for one in content["observations"]])

    def _observation(self, fields: Mapping[str, Any]) -> Observation:
        return Observation(
            **{name: fields[name] for name in _PLAIN},
            **{name: self._parts[fields[name]] for name in _SENT_ONCE},
            vehicle=unchecked(Vehicle, **fields["vehicle"]),
            agents=unchecked(Tracks, **fields["agents"]),
            signals=unchecked(Signals, **fields["signals"]),
            command=Command(fields["command"]),
            features=Features(**fields["features"]),
        )
