"""From frames and their context to the semantic terms. This is what the service's worker runs."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Callable

import numpy as np

from driving.models.scorers import load_scorer
from driving.models.vlms import NoAnswer, Question, load_vlm
from driving.rewards.semantic import alignment
from driving.rewards.semantic.options import Semantics
from driving.rewards.semantic.probe import calibration, contrast_axis
from driving.rewards.semantic.sentences import ACTIONS
from driving.support.arrays import Array

_SPEEDING, _MOVING = 0.009, 0.02  # a step's cost for each (m/s)² in full danger, and its gain for moving in none
_CRAWL = 2.0  # m/s
_MOST_DESCRIPTIONS = 4096
_DESCRIBE = "These frames are from a car's front camera, oldest first. In one short sentence, what is the risk ahead?"


def caution(safety: Array, speed: Array) -> Array:
    """Our own term. Ordinary frames are seldom wholly safe, so danger begins at a safety of a half.

    With the cost alone, a policy waits for ever beside whatever looks dangerous. With a cost of standing in place of
    the gain, it would rather crash than wait.
    """
    danger = np.maximum(1.0 - 2.0 * safety, 0.0)
    return _MOVING * (1.0 - danger) * np.minimum(np.abs(speed) / _CRAWL, 1.0) - _SPEEDING * danger * speed**2


def synthesis(safety: Array, speed: Array, keeping: Array, top_speed: float) -> Array:
    """VLM-RL's reward, in which the score sets a desired speed. `keeping` is the product of its three lane factors."""
    return np.maximum(1.0 - np.abs(speed - safety * top_speed) / top_speed, 0.0) * keeping


class Shapers:
    """Answers with a column for each of `terms`. `client.py` makes the questions."""

    def __init__(self, options: Semantics, terms: Sequence[str]) -> None:
        self._options, self._terms = options, terms
        self._scorer = scorer = load_scorer(options.scorer, options.device)
        self._axis, self._positive = (
            contrast_axis(scorer, options.positive, options.negative),
            scorer.sentences(options.positive).mean(0),
        )
        self.about = {"range": options.range} if options.range else calibration(scorer, options)
        self._rng, self._past = np.random.default_rng(0), np.zeros(0)
        if "drivevlm_rl" in terms:
            self._vlm = load_vlm(options.vlm, options.url, options.device, options.timeout)
            self._gated, self._described = 0, deque[tuple[Array, Array]](maxlen=_MOST_DESCRIPTIONS)
            scorer.passing_sentence(_DESCRIBE)  # so that a text tower which does not load is known now
        if "found_rl" in terms:
            self._actions, self._bonus = scorer.sentences(ACTIONS), alignment.Bonus()

    def __call__(self, questions: Mapping[str, Array], fault: Callable[[str], None]) -> Array:
        values = {}
        if "frame" in questions:
            embeddings, (speed, keeping) = self._scorer.images(questions["frame"]), questions["motion"].T
            contrast = (embeddings @ self._axis).astype(float)
            contrast = self._shuffled(contrast) if self._options.shuffled else contrast
            safety = self._safety(contrast)
            values["semantic"] = caution(safety, speed)
            values["vlm_rl"] = synthesis(safety, speed, keeping, self._options.top_speed)
            if "drivevlm_rl" in self._terms:
                both = self._safety(contrast + self._dynamic(embeddings, questions, fault))
                values["drivevlm_rl"] = synthesis(both, speed, keeping, self._options.top_speed)
        if "found_rl" in self._terms:
            condition, taken = questions["action"].T
            cosines = self._scorer.images(questions["frame_before"]) @ self._actions.T
            logits = self._scorer.scale * cosines.reshape(len(taken), -1, alignment.CHOICES)
            values["found_rl"] = self._bonus(alignment.margins(logits[np.arange(len(taken)), condition], taken))
        return np.column_stack([values[name] for name in self._terms])

    def _safety(self, contrast: Array) -> Array:
        low, high = self.about["range"]
        return np.clip((contrast - low) / (high - low), 0.0, 1.0)

    def _shuffled(self, contrast: Array) -> Array:
        self._past = np.append(self._past, contrast)[-10_000:]
        return self._rng.choice(self._past, len(contrast))

    def _dynamic(self, embeddings: Array, questions: Mapping[str, Array], fault: Callable[[str], None]) -> Array:
        """Where the gate is open, a VLM's description of the risk is a second negative goal.

        A frame that is not described itself takes the description of the most similar one that was.
        """
        dynamic, gated = np.zeros(len(embeddings)), np.flatnonzero(questions["gate"])
        recent = questions["recent"] if "recent" in questions else questions["frame"][:, None]
        is_due = (self._gated + np.arange(len(gated))) % self._options.describe_every == 0
        self._gated, asked = self._gated + len(gated), gated[is_due]
        for row, said in zip(asked, self._vlm([Question(list(recent[row]), _DESCRIBE, ending=".") for row in asked])):
            if isinstance(said, NoAnswer) or not any(map(str.isalpha, said)):
                fault(str(said) if isinstance(said, NoAnswer) else "the VLM's description has no words")
                dynamic[row] = np.nan
            else:
                axis = self._positive - self._scorer.passing_sentence(said.strip()[:1000])
                dynamic[row] = embeddings[row] @ axis
                self._described.append((embeddings[row], axis))
        if len(others := gated[~is_due]) and self._described:
            frames, axes = map(np.array, zip(*self._described))
            dynamic[others] = (embeddings[others] * axes[(embeddings[others] @ frames.T).argmax(1)]).sum(1)
        return dynamic
