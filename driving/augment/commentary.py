"""Rows of prompts and true answers, in the form that TRL reads. docs/language.md describes the columns."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from driving.augment.pictures import PICTURE, picture_metadata
from driving.language.answers import NONE, PATHS, SPEEDS, VIEWS, write_answer
from driving.language.decisions import plans_for
from driving.language.description import Description, is_in_view
from driving.language.situation import RoadUser, Situation
from driving.language.task import ACTION, CAMERA, Prompt, Task
from driving.models.vlms import chat
from driving.planners.expert.commentator import Commentary, Commentator
from driving.rasterizer.rasterizer import Rasterizer
from driving.scene.actions import Plan
from driving.scene.moments import STRIDE, as_a_log, at_moment, moment_count
from driving.scene.scene import Scene
from driving.simulators.vector.simulator import VectorSimulator
from driving.simulators.vector.starts import perturb_rows
from driving.simulators.views import Views
from driving.support.errors import UnscorableError
from driving.support.png import encode_png

Row = dict[str, Any]
LOGGED, DRIVEN = KINDS = "logged", "driven"
_MISTAKES, _LONGEST_MISTAKE, _STRAYING = 0.08, 4, 0.25  # a share of the decisions; how many it lasts; also in its path
_IDLE_LOOKS = 0.15  # of the states without a hidden cause: those that also have a row after a view
_TEXTS = pa.list_(pa.string())
_MESSAGES = pa.list_(pa.struct([("role", pa.string()), ("content", pa.string())]))
_COLUMNS = {
    **dict.fromkeys(("id", "scene_id", "kind", "moment", "labelled_by", "question", "truth"), pa.string()),
    **dict.fromkeys(("prompt", "completion"), _MESSAGES),
    **dict.fromkeys(("keys", "hidden_in", "view_texts"), _TEXTS),
    **dict.fromkeys(("step", "may_ask"), pa.int32()),
    "speed": pa.float64(),
    "route": pa.list_(pa.list_(pa.float32())),
}


def has_moments(scene: Scene) -> bool:
    """Whether its logged driver met all that happens in it, so that PDMS can score a plan there."""
    log = as_a_log(scene)
    return log.navsim is None and log.has_human and log.script is None


class CommentaryRows:
    """A scene's states are half a second apart, and a share `kept` of them give rows."""

    def __init__(self, task: Task, traffic: str = "replay", splat: Any = None) -> None:
        self.task, self._traffic, self._commentator = task, traffic, Commentator()
        options = {"palette": "natural", "splat": splat, "device": "cpu", "threads": 1}
        self._rasterizer = Rasterizer(task.lenses, **options) if task.lenses else None
        pictures = ["images", *["view_images"] * bool(task.views)] if task.input == CAMERA else []
        self.metadata = picture_metadata(pictures)
        self._schema = pa.schema({**_COLUMNS, **dict.fromkeys(pictures, pa.list_(PICTURE))}, self.metadata)

    def logged(self, scene: Scene, rng: np.random.Generator, kept: float) -> Iterator[Row]:
        """At the moments of its log."""
        for moment in range(moment_count(scene) if has_moments(scene) else 0):
            if rng.random() < kept:
                simulator = VectorSimulator([at_moment(scene, moment)], threads=1)
                now, said = self._describe(simulator), self._comment(simulator)
                labels = {"kind": LOGGED, "moment": simulator.scenes[0].id, "step": moment * STRIDE}
                yield from self._rows({"scene_id": scene.id, **labels}, now, now, said, rng)

    def driven(self, scene: Scene, rng: np.random.Generator, kept: float, routine: float = 1.0) -> Iterator[Row]:
        """From a perturbed start, by the commentator's decisions and some wrong ones, up to the first collision.

        A state without a cause, or at rest, is kept only `routine` times as often.
        """
        if not scene.steps or not (scene.has_human or scene.route.goal is not None):
            raise UnscorableError("no future: the log ends before the scene does, and the route has no goal")
        simulator = VectorSimulator([scene], traffic=self._traffic, seed=int(rng.integers(2**31)), threads=1)
        perturb_rows(simulator, np.zeros(1, np.int64), 1.0, rng)
        earlier, wrong_until = None, 0
        for step in itertools.takewhile(lambda _: not (simulator.done[0] or simulator.collision[0]), itertools.count()):
            if step % STRIDE == 0:
                said = self._comment(simulator)
                is_routine = said.truth["cause"] == NONE or not np.any(said.truth["waypoints"][0])
                is_kept = rng.random() < kept * (routine if is_routine else 1.0)
                now = self._describe(simulator) if is_kept or self.task.views else None
                if now is not None and is_kept:
                    labels = {"scene_id": scene.id, "kind": DRIVEN, "moment": None, "step": step}
                    yield from self._rows(labels, now, earlier or now, said, rng)
                earlier = now
                if step >= wrong_until:
                    speed, path = said.truth["speed"], said.truth["path"]
                    if rng.random() < _MISTAKES:
                        wrong_until = step + STRIDE * int(rng.integers(1, _LONGEST_MISTAKE + 1))
                        speed, path = rng.choice(SPEEDS), rng.choice(PATHS) if rng.random() < _STRAYING else path
            situation = Situation.of_rollout(scene, simulator.rollout(copy=False))
            simulator.advance([Plan(plans_for([situation], [speed], [path])[0])])

    def _comment(self, simulator: VectorSimulator) -> Commentary:
        return self._commentator(simulator.scenes[0], simulator.rollout(copy=False))

    def _describe(self, simulator: VectorSimulator) -> Description:
        drawn = Views(simulator, self._rasterizer).draw() if self._rasterizer else {}
        return Description(replace(simulator.observe(), images={name: its[0] for name, its in drawn.items()}))

    def _rows(
        self, labels: Row, now: Description, earlier: Description, said: Commentary, rng: np.random.Generator
    ) -> Iterator[Row]:
        """One for each question. Where the cause is hidden, the model is to ask for views, and then to answer."""
        task, truth = self.task, said.truth
        hidden_in = self._views_of(said.cause)
        shared = {**labels, "labelled_by": "rules", "truth": json.dumps(truth), "hidden_in": hidden_in}
        shared.update(speed=round(now.situation.speed, 1), route=now.situation.route_points.tolist())

        def row(name: str, question: str, prompt: Prompt, answer: str, offered: Sequence[Prompt] = ()) -> Row:
            return {
                **shared,
                "id": f"{labels['scene_id']}/{labels['kind']}/{labels['step']}/{name}",
                "question": question,
                "keys": list(task.keys(question)),
                "prompt": chat(task.system, prompt.text),
                "completion": [{"role": "assistant", "content": answer}],
                "may_ask": task.views if offered else 0,
                "view_texts": [view.text for view in offered],
                "images": [*map(_picture, prompt.frames)],
                "view_images": [_picture(frame) for view in offered for frame in view.frames],
            }

        for name in task.questions:
            yield row(name, name, task.prompt(now, name, truth), write_answer(truth, [name]))
        prompt, answer = task.prompt(now, ACTION, truth), write_answer(truth, task.keys(ACTION))
        views = {name: task.view(name, now, earlier) for name in VIEWS if task.views}
        # Nothing shows from which side a hidden road user comes.
        wanted = ["left", "right"] if task.views > 1 and {"left", "right"} & set(hidden_in) else hidden_in[: task.views]
        request = write_answer({"look": wanted}, ["look"])
        yield row(ACTION, ACTION, prompt, request if wanted else answer, [*views.values()])
        if views and not hidden_in and rng.random() < _IDLE_LOOKS:
            wanted = ["left", "right"][: task.views] if rng.random() < 0.5 else [str(rng.choice(VIEWS))]
        if wanted:
            yield row("after-views", ACTION, prompt.with_views([views[name] for name in wanted]), answer)

    def _views_of(self, cause: RoadUser | None) -> list[str]:
        """Those that show a cause which the model is not shown unasked."""
        if cause is None or any(is_in_view(cause, name) for name in self.task.shown):
            return []
        return [name for name in VIEWS if name != "earlier" and is_in_view(cause, name)]

    def table(self, rows: Sequence[Row]) -> pa.Table:
        return pa.Table.from_pylist(rows, self._schema)


def _picture(frame: Any) -> dict[str, Any]:
    return {"bytes": encode_png(frame), "path": None}
