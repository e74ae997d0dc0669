"""The commentator's own answers as a planner: the most that a model could get from them."""

from __future__ import annotations

import numpy as np

from driving.language.answers import CHOICES, NAMES, Answer, write_answer
from driving.language.questions import QUESTIONS
from driving.language.situation import Situation
from driving.language.task import ACTION, KEYS
from driving.planners.expert.commentator import Commentator
from driving.planners.language.driver import HZ
from driving.planners.language.speaker import Exchange, Speaker, held_plans
from driving.scene.actions import Plan
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.simulators.vector.simulator import scene_seed
from driving.support.errors import InputError


class CommentatorDriver(Speaker):
    """`corrupt` is the share of its closed answers that are replaced by a wrong one."""

    def __init__(self, hz: float = HZ, answer: str = "decisions", corrupt: float = 0.0) -> None:
        super().__init__(hz)
        if not KEYS.get(answer):
            raise InputError(f"answer must be decisions or waypoints, not {answer!r}")
        if isinstance(corrupt, bool) or not isinstance(corrupt, (int, float)) or not 0 <= corrupt <= 1:
            raise InputError(f"corrupt must be a share from 0 to 1, not {corrupt!r}")
        self._commentator, self._keys, self._corrupt = Commentator(), KEYS[answer], corrupt

    def plan_privileged(self, scene: Scene, state: Rollout) -> Plan:
        now = Situation.of_rollout(scene, state)
        if self._is_due(scene.id, state.step):
            truth = self._commentator(scene, state).truth
            answer = self._corrupted(truth, np.random.default_rng([scene_seed(0, scene.id), state.step]))
            exchange = Exchange(state.step, [*QUESTIONS, *self._keys], answer=answer, truth=truth)
            for name, keys in (*((name, [name]) for name in QUESTIONS), (ACTION, self._keys)):
                exchange.note(name, write_answer(answer, keys), True)
            exchange.drive_by(now, self.last(scene.id))
            self._keep(scene.id, exchange)
        return held_plans(self.transcripts[scene.id][-1:], [now], [state.step])[0]

    def _corrupted(self, truth: Answer, rng: np.random.Generator) -> Answer:
        answer = dict(truth)
        for key, choices in {**CHOICES, "objects": [[name] for name in NAMES]}.items():
            if rng.random() < self._corrupt:
                wrong = [one for one in choices if one != truth[key]]
                answer[key] = wrong[rng.integers(len(wrong))]
        return answer
