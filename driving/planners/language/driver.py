"""A language model as a driver: it answers questions, may ask for views, and gives decisions or waypoints."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from driving.language.answers import read_answer
from driving.language.description import Description
from driving.language.questions import waves
from driving.language.task import ACTION, Prompt, Task, is_whole, make_task, views_in
from driving.models.vlms import Question, WatchedVlm
from driving.planners.language.speaker import BatchedSpeaker, Exchange, held_plans
from driving.scene.actions import Plan
from driving.scene.observation import Observation, completed
from driving.support.errors import InputError
from driving.support.gpus import worker_device
from driving.support.plugins import require_extra

HZ = 2.0
_MOST_UNREAD = 20  # exchanges in a row without an action, after which a scene fails


def question_for(task: Task, prompt: Prompt, choices: Sequence[str] = ()) -> Question:
    return Question(prompt.frames, prompt.text, ending="}", system=task.system, choices=choices)


class LanguageDriver(BatchedSpeaker):
    """If `constrained`, a local model can only say whole answers."""

    palette = "natural"

    def __init__(self, vlm: WatchedVlm, task: Task, hz: float = HZ, constrained: bool = True) -> None:
        super().__init__(hz)
        self.vlm, self.task, self.cameras = vlm, task, task.lenses
        self._choices: Any = functools.cache(task.choices) if constrained else lambda *_: []
        self.reset()

    def reset(self) -> None:
        super().reset()
        self._earlier: dict[str, Description] = {}
        self._unread: dict[str, int] = {}

    def plan_batch(self, observations: Sequence[Observation]) -> list[Plan | InputError]:
        shown, steps = [*map(Description, observations)], [round(10 * seen.time) for seen in observations]
        self._talk([(now, Exchange(step)) for now, step in zip(shown, steps) if self._is_due(now.seen.scene_id, step)])
        latest = [self.transcripts[seen.scene_id][-1] for seen in observations]
        failure = InputError(f"the model's last {_MOST_UNREAD} answers had no {self.task.answer} in whole JSON")
        return [
            failure if self._unread[seen.scene_id] >= _MOST_UNREAD else plan
            for seen, plan in zip(observations, held_plans(latest, [now.situation for now in shown], steps))
        ]

    def _talk(self, turns: Sequence[tuple[Description, Exchange]]) -> None:
        """All scenes are asked at once, and so are all questions that do not need each other's answers."""
        task = self.task
        for wave in (*waves(task.questions), [ACTION]):
            asked = [(one, name, task.prompt(now, name, one.answer)) for now, one in turns for name in wave]
            self._ask(asked, may_look=wave == [ACTION] and task.views > 0)
        again = []
        for (now, exchange), (_, _, prompt) in zip(turns, asked):
            earlier = self._earlier.get(now.seen.scene_id, now)
            if views := [task.view(name, now, earlier) for name in exchange.views]:
                again.append((exchange, ACTION, prompt.with_views(views)))
        self._ask(again, may_look=False)
        for now, exchange in turns:
            scene_id = now.seen.scene_id
            exchange.asked = [*task.questions, *task.keys(ACTION)]
            drives = exchange.drive_by(now.situation, self.last(scene_id))
            self._unread[scene_id] = 0 if drives else self._unread.get(scene_id, 0) + 1
            self._keep(scene_id, exchange)
            if task.views:
                completed(now.seen)
                self._earlier[scene_id] = now

    def _ask(self, asked: Sequence[tuple[Exchange, str, Prompt]], may_look: bool) -> None:
        task = self.task
        questions = [question_for(task, prompt, self._choices(name, may_look)) for _, name, prompt in asked]
        for (exchange, name, _), said in zip(asked, self.vlm.insisting(questions)):
            answer, keys = read_answer(said), task.keys(name)
            if views := views_in(answer, task.views * may_look):
                exchange.views = views
            else:
                exchange.answer.update({key: answer[key] for key in keys if key in answer})
            exchange.note(name, said, is_whole(answer, keys, task.views * may_look))


def tuned_driver(
    checkpoint: Path, hz: float = HZ, device: str | None = None, model: str | None = None, **changes: Any
) -> LanguageDriver:
    """A run of `train language`. `model` is where its pretrained model is now, and `changes` are to its task."""
    require_extra("language", "a tuned language model", "torch", "transformers", "peft")
    from driving.models.tuned_language import TunedLanguageModel

    tuned = TunedLanguageModel.load(checkpoint, device or worker_device(), model)
    task = make_task({**tuned.task, **changes}, Task())
    return LanguageDriver(WatchedVlm(tuned.vlm), task, hz, constrained=False)
