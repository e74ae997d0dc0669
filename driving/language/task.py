"""What a model is shown and asked. A planner, a dataset and a training run that share a Task share their prompts."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from driving.language.answers import CHOICES, KINDS, LISTS, MOST_LISTED, PLACES, VIEWS, write_answer
from driving.language.description import CAMERAS, LEGEND, Description
from driving.language.questions import QUESTIONS
from driving.scene.camera import Camera
from driving.support.arrays import Array
from driving.support.errors import InputError, unknown_name

ACTION = "action"  # the last question, whose answer drives
CAMERA, TEXT = INPUTS = "camera", "text"
CONTROLS = "controls"
KEYS = {"decisions": ("cause", "speed", "path"), "waypoints": ("cause", "speed", "path", "waypoints"), CONTROLS: ()}
_SHOWN, _SHOWN_IN_A_VIEW = 4, 2  # road users in a text
_NAMING = f"A road user's name is one of {', '.join(KINDS)}, and then one of {', '.join(PLACES)}."
_FORMS = {
    "cause": "is why, as none, red light, stop sign, bend, limit, or a road user's name",
    "speed": f"is one of {', '.join(CHOICES['speed'])}",
    "path": "is follow to keep to the route, left or right for the lane beside it, or nudge left or nudge right",
    "waypoints": "lists your [x, y] after 1, 2, 3 and 4 s, in metres ahead of you and to your left",
    "objects": "is a list of names",
}


class Prompt(NamedTuple):
    text: str
    frames: tuple[Array, ...] = ()  # each (H, W, 3) uint8

    def with_views(self, views: Sequence[Prompt]) -> Prompt:
        """The second prompt, after the model has asked for these."""
        text = "\n".join([self.text, *(view.text for view in views), "Now answer."])
        return Prompt(text, (*self.frames, *(frame for view in views for frame in view.frames)))


def views_in(answer: Mapping[str, Any], most: int) -> list[str]:
    """Those that an answer asks for, as far as it may."""
    return list(answer.get("look", ())[:most])


def is_whole(answer: Mapping[str, Any], keys: Sequence[str], may_ask: int) -> bool:
    return set(keys) <= set(answer) or bool(views_in(answer, may_ask))


@dataclass(frozen=True)
class Task:
    input: str = CAMERA
    answer: str = "decisions"
    questions: tuple[str, ...] = ()
    cameras: tuple[str, ...] = ()  # that it is shown unasked; by default the front, or in text without `views` all
    views: int = 0  # that it may ask for, at most
    instructions: bool = True  # a tuned model does without them, and its prompts are a third as long

    @property
    def shown(self) -> tuple[str, ...]:
        return self.cameras or (tuple(CAMERAS) if self.input == TEXT and not self.views else ("front",))

    @property
    def lenses(self) -> tuple[Camera, ...]:
        """All that it may need pictures from."""
        return () if self.input == TEXT else tuple(CAMERAS[name] for name in (CAMERAS if self.views else self.shown))

    @property
    def system(self) -> str:
        """Without a system message, some chat templates add a long one."""
        return "" if self.instructions else "Drive."

    def keys(self, question: str) -> tuple[str, ...]:
        """What the answer to a question holds."""
        return KEYS[self.answer] if question == ACTION else (question,)

    def prompt(self, now: Description, question: str, known: Mapping[str, Any]) -> Prompt:
        """`known` has the answers so far. A question is shown its parents', and the last one all."""
        lines = [self._instructions(question)] if self.instructions else []
        lines.append(now.own_state(with_route=self.answer == "waypoints"))
        if self.input == TEXT:
            lines += [*now.signs(), *now.road_users(self.shown, _SHOWN)]
        parents = self.questions if question == ACTION else QUESTIONS[question].parents
        if given := [name for name in parents if name in known]:
            lines.append(f"You said {write_answer(known, given)}")
        if question != ACTION:
            lines.append(QUESTIONS[question].text)
        return Prompt("\n".join(lines), tuple(now.seen.images[name] for name in self.shown if self.input == CAMERA))

    def view(self, name: str, now: Description, earlier: Description) -> Prompt:
        """One that was asked for. `earlier` is from the time of the last answer."""
        source, camera = (earlier, "front") if name == "earlier" else (now, name)
        if self.input == CAMERA:
            return Prompt(f"Another picture is the {name} view.", (source.seen.images[camera],))
        return Prompt("\n".join([f"{name} view:", *(source.road_users([camera], _SHOWN_IN_A_VIEW) or ["nobody"])]))

    def choices(self, question: str, may_look: bool) -> list[str]:
        """Whole answers, for a small model that strays from the format. There are none where it answers in numbers."""
        keys = self.keys(question)
        if not keys or "waypoints" in keys:
            return []
        values = [CHOICES.get(key) or [[], *([name] for name in LISTS[key])] for key in keys]
        looks = [write_answer({"look": [view]}, ["look"]) for view in VIEWS if may_look]
        return [*(write_answer(dict(zip(keys, its)), keys) for its in itertools.product(*values)), *looks]

    def _instructions(self, question: str) -> str:
        seen = LEGEND if self.input == TEXT else f"The pictures are its views: {', '.join(self.shown)}."
        parts = ["You drive a car along a route. Units are m and m/s.", seen, _NAMING]
        if keys := self.keys(question):
            forms = (f"{json.dumps(key)} {_FORMS.get(key) or 'is one of ' + ', '.join(CHOICES[key])}" for key in keys)
            parts.append(f"Answer only with a JSON object, in which {'; '.join(forms)}.")
        if self.views and question == ACTION:
            parts.append(f'Or first ask for up to {self.views} of {", ".join(VIEWS)}, as in {{"look":["left"]}}.')
        return " ".join(parts)


def make_task(values: Mapping[str, Any], usual: Task) -> Task:
    """`usual`, with these of its fields as a user gave them."""
    known = {one.name: getattr(usual, one.name) for one in fields(Task)}
    for given, value in values.items():
        if (key := str(given).lower()) not in known:
            raise unknown_name("a language task has no setting", given, known)
        known[key] = _checked(key, value)
    task = Task(**known)
    if task.answer == CONTROLS and task != Task(CAMERA, CONTROLS):
        raise InputError("controls come from the front camera alone. Use answer=decisions or answer=waypoints.")
    return task


def _checked(key: str, value: Any) -> Any:
    if key in ("questions", "cameras"):
        allowed = tuple(QUESTIONS if key == "questions" else CAMERAS)
        given = value if isinstance(value, (list, tuple)) else str(value).split(",")
        names = {str(name).strip().lower() for name in given} - {"", "none"}
        if unknown := sorted(names - {"all", *allowed}):
            raise InputError(f"{key} has no {unknown[0]!r}. Use all, or some of {','.join(allowed)}.")
        return tuple(name for name in allowed if {name, "all"} & names)
    if key == "views":
        fits, wanted = type(value) is int and 0 <= value <= MOST_LISTED, f"a whole number from 0 to {MOST_LISTED}"
    elif key == "instructions":
        fits, wanted = isinstance(value, bool), "true or false"
    else:
        value, allowed = str(value).lower(), tuple(KEYS if key == "answer" else INPUTS)
        fits, wanted = value in allowed, " or ".join(allowed)
    if not fits:
        raise InputError(f"{key} must be {wanted}, not {value!r}")
    return value
