"""A speaker's answers against the commentator's, for a benchmark."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from driving.language.questions import answer_scores
from driving.planners.conventions import is_frame_of
from driving.planners.expert.commentator import Commentator
from driving.planners.language.speaker import Exchange, Speaker
from driving.simulators.protocol import Simulator


class Grader:
    """The truth is added after the planner has answered, so it never reaches the model."""

    def __init__(self, speaker: Speaker) -> None:
        self._speaker, self._commentator = speaker, Commentator()
        self._transcripts: dict[str, list[Exchange]] = {}  # the speaker's own end at a reset, as between two stages

    def after_step(self, simulator: Simulator, rows: Sequence[int]) -> None:
        for row in rows:
            exchange = self._speaker.last((scene := simulator.scenes[row]).id)
            kept = self._transcripts.setdefault(scene.id, [])
            if exchange is None or (kept and kept[-1] is exchange):
                continue
            kept.append(exchange)
            if exchange.asked and exchange.truth is None:
                state = simulator.rollout(row, copy=False)
                exchange.truth = self._commentator(scene, state).truth if state.live is not None else {}

    def counts(self, scene_id: str) -> dict[str, Any]:
        """A scene's exchanges, texts, unread texts and views; and by question, the mean score."""
        named = self._transcripts.items()
        exchanges = [one for name, its in named if is_frame_of(name, scene_id) for one in its]
        scored = [*filter(None, map(_scores, exchanges))]
        sums = sum(map(Counter, scored), Counter())
        return {
            "exchanges": len(exchanges),
            "texts": sum(len(one.said) for one in exchanges),
            "unread": sum(one.unread for one in exchanges),
            "views": sum(len(one.views) for one in exchanges),
            "scores": {key: sums[key] / len(scored) for key in (scored[0] if scored else ())},
        }

    def transcript(self, scene_id: str) -> list[dict[str, Any]]:
        """For a rollout's file. `truth` has the commentator's answer to what was wrong."""
        return [
            {"step": one.step, "said": one.said, "unread": one.unread, "truth": _corrections(one)}
            for one in self._transcripts.get(scene_id, ())
        ]


def _scores(exchange: Exchange) -> dict[str, float]:
    return answer_scores(exchange.answer, exchange.truth, exchange.asked) if exchange.truth else {}


def _corrections(exchange: Exchange) -> str:
    truth = exchange.truth or {}
    keys = [key for key in exchange.asked if key in truth and key != "waypoints"]
    wrong = {key: truth[key] for key in keys if exchange.answer.get(key) != truth[key]}
    return json.dumps(wrong) if wrong else ""
