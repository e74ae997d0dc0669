"""A vision-language model as a driver of controls, with Found-RL's question; and the planner `vlm`."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Callable

import numpy as np

from driving.language.description import FRONT
from driving.language.task import ACTION, CONTROLS, TEXT, Task, make_task
from driving.models.vlms import SMOL_LM, SMOL_VLM, NoAnswer, Question, WatchedVlm, load_vlm
from driving.planners.language.driver import HZ, LanguageDriver
from driving.planners.language.speaker import BatchedSpeaker, Exchange, Speaker, positive
from driving.scene.actions import BRAKE, THROTTLE, Control
from driving.scene.observation import Command, Features, Observation
from driving.simulators.vector.sensing import COMMAND_COLUMN
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.support.gpus import worker_device

CAMERA = FRONT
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


def vlm_planner(
    model: str | None = None,
    url: str | None = None,
    hz: float | None = None,
    device: str | None = None,
    timeout: float = 30.0,
    **settings: Any,
) -> Speaker:
    """`settings` are a Task's. With none of them it asks for controls, and with any, by default for decisions."""
    task = make_task(settings, Task() if settings else Task(answer=CONTROLS))
    model = model or (SMOL_LM if task.input == TEXT else SMOL_VLM)
    if task.answer == CONTROLS:
        return VlmDriver(model, url, 1.0 if hz is None else hz, device, timeout)
    hz = positive("hz", HZ if hz is None else hz)
    return LanguageDriver(_load(model, url, device, timeout), task, hz)


def _load(model: str, url: str | None, device: str | None, timeout: float) -> WatchedVlm:
    return load_vlm(str(model), url, device or ("cpu" if url else worker_device()), positive("timeout", timeout))


class VlmDriver(BatchedSpeaker):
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
        super().__init__(hz)
        self._vlm, self._has_warned, self._unread = _load(model, url, device, timeout), False, 0
        self._controls: dict[str, Control | InputError] = {}

    def plan_batch(self, observations: Sequence[Observation]) -> list[Any]:
        """A scene fails, rather than drive on a control that the model did not mean for now."""
        due = [seen for seen in observations if self._is_due(seen.scene_id, round(10 * seen.time))]
        questions = [_question(seen.images[CAMERA.name], situation(seen.features)) for seen in due]
        for seen, answer in zip(due, self._vlm.insisting(questions)):
            self._controls[seen.scene_id] = self._control(seen, answer)
        return [self._controls[seen.scene_id] for seen in observations]

    def _control(self, seen: Observation, answer: str | NoAnswer) -> Control | InputError:
        control, exchange = (
            None if isinstance(answer, NoAnswer) else read_control(answer),
            Exchange(round(10 * seen.time)),
        )
        exchange.note(ACTION, answer, control is not None)
        self._keep(seen.scene_id, exchange)
        if isinstance(answer, NoAnswer):
            return InputError(f"{answer}. {answer.fix}")
        if control is not None:
            return Control(*control)
        if all(one.unread for one in self.transcripts[seen.scene_id][-1 - _MOST_HELD :]):
            return InputError(_NO_NUMBERS)
        if not self._has_warned:
            self._has_warned = True
            print(f"Warning: {_NO_NUMBERS}. The last control is held for up to {_MOST_HELD} of these.", file=sys.stderr)
        return self._controls[seen.scene_id]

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
