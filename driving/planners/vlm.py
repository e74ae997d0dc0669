"""A vision-language model as a driver, with Found-RL's question."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Mapping
from typing import Callable

import numpy as np

from driving.models.vlms import SMOL_VLM, NoAnswer, Question, load_vlm
from driving.scene.actions import BRAKE, THROTTLE, Control
from driving.scene.camera import Camera
from driving.scene.observation import Command, Features, Observation
from driving.simulators.vector.sensing import COMMAND_COLUMN
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.support.gpus import worker_device

CAMERA = Camera("front", 512, 288)
LOCK = 1.22  # rad at a steer of 1, as in CARLA
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NAMES = ("throttle", "steer", "brake")
_NO_NUMBERS = "the VLM's answer has no three numbers"
_TARGET = 4  # the route's point at 20 m
_MOST_HELD = 2  # answers in a row without a control, over which a driver holds its last one
_MOST_UNREAD = 20  # the same, for a teacher


def situation(features: Features) -> Array:
    """(..., 4) the speed, the command, and the route's target ahead and to the left."""
    return np.concatenate([features.ego[..., [0, COMMAND_COLUMN]], features.route[..., _TARGET, :]], axis=-1)


def read_control(answer: str) -> tuple[float, float] | None:
    """m/s² and rad, from numbers under their names, or else from exactly three. None unless the answer is whole."""
    answer = answer.rpartition("</think>")[2]
    if "<think>" in answer or any(answer.count(start) > answer.count(end) for start, end in ("{}", "[]")):
        return None
    objects = [one for one in re.findall(r"\{[^{}]*\}", answer) if all(name in one.lower() for name in _NAMES)]
    answer = objects[-1] if objects else answer
    named = [re.search(rf"{name}\w*[\"'\s:=*]*({_NUMBER})(,\d|\s*%)?", answer, re.IGNORECASE) for name in _NAMES]
    numbers = [found[1] for found in named if found and not found[2]] if any(named) else re.findall(_NUMBER, answer)
    if len(numbers) != 3:
        return None
    throttle, steer, brake = np.clip([float(number) for number in numbers], (0, -1, 0), 1).tolist()
    return THROTTLE * throttle if throttle > brake else -BRAKE * brake, -LOCK * steer


class VlmDriver:
    """`model` runs here, or behind the endpoint `url`. It is asked `hz` times a second, and its control is held."""

    cameras, palette = (CAMERA,), "natural"

    def __init__(
        self,
        model: str = SMOL_VLM,
        url: str | None = None,
        hz: float = 1.0,
        device: str | None = None,
        timeout: float = 30.0,
    ) -> None:
        for name, value in (("hz", hz), ("timeout", timeout)):
            if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 < value < math.inf:
                raise InputError(f"{name} must be a positive number, not {value!r}")
        device = device or ("cpu" if url else worker_device())
        self._vlm, self._period = load_vlm(str(model), url, device, timeout), 1 / hz
        self._has_warned = False
        self.reset()

    def reset(self) -> None:
        self._control: Control | None = None
        self._due, self._unread = 0.0, 0

    def plan(self, observation: Observation) -> Control:
        """Raises, and so fails the scene, rather than drive on a control that the model did not mean for now."""
        if self._control is not None and observation.time < self._due - 1e-6:
            return self._control
        (answer,) = self._vlm([_question(observation.images[CAMERA.name], situation(observation.features))], True)
        if isinstance(answer, NoAnswer):
            raise InputError(f"{answer}. {answer.fix}")
        if (control := self._read(answer)) is not None:
            self._control = Control(*control)
        elif self._control is None or self._unread > _MOST_HELD:
            raise InputError(_NO_NUMBERS)
        elif not self._has_warned:
            self._has_warned = True
            print(f"Warning: {_NO_NUMBERS}. The last control is held for up to {_MOST_HELD} of these.", file=sys.stderr)
        self._due = observation.time + self._period
        return self._control

    def controls(self, seen: Mapping[str, Array], fault: Callable[[str], None]) -> Array:
        """A teacher's labels (n, 2), or NaN where there is no answer."""
        controls = np.full((len(seen["frame"]), 2), np.nan)
        for row, answer in enumerate(self._vlm([*map(_question, seen["frame"], seen["situation"])])):
            if isinstance(answer, NoAnswer):
                fault(str(answer))
            elif (control := self._read(answer)) is None:
                fault(_NO_NUMBERS)
            else:
                controls[row] = control
        if self._unread >= _MOST_UNREAD:
            raise InputError(f"{_NO_NUMBERS}, {self._unread} times in a row. Use a model that can answer in JSON.")
        return controls

    def _read(self, answer: str) -> tuple[float, float] | None:
        control = read_control(answer)
        self._unread = self._unread + 1 if control is None else 0
        return control


def _question(frame: Array, its_situation: Array) -> Question:
    speed, command, ahead, left = its_situation.tolist()
    text = (
        f"You drive the car that took this picture. Its speed is {speed:.1f} m/s. The route's next target is "
        f"{ahead:.1f} m ahead and {abs(left):.1f} m to the {'left' if left > 0 else 'right'}. The command is: go "
        f"{Command(int(command)).name.lower()}. Answer only with JSON that has throttle from 0 to 1, steer from -1 "
        "(left) to 1 (right), and brake from 0 to 1."
    )
    return Question([frame], text, ' {"throttle": ', "}", (', "steer": ', ', "brake": '))
