"""The graph of questions before the last answer, after Bench2Drive-VL, and the score of each answer."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from driving.language.answers import CHOICES, MOST_LISTED, NONE


class Question(NamedTuple):
    text: str
    parents: tuple[str, ...] = ()  # whose answers it is shown


# Each is answered under its own name.
QUESTIONS = {
    "objects": Question(f"Which road users matter, the most important first? List up to {MOST_LISTED}."),
    "signs": Question("Which signal or sign is next on the route?"),
    "limit": Question("Are you under, at or over the speed that the limit and the bends allow?"),
    "motion": Question("How does the most important road user move?", ("objects",)),
    "change_lane": Question("Must you drive in another lane than the route's?", ("objects", "motion")),
    "conflict": Question("Does a road user keep you from driving on freely?", ("objects", "motion", "change_lane")),
    "brake": Question("Must you brake, or stay at rest?", ("conflict", "signs", "limit")),
}
# By the true and the given decision: a wrong speed costs more if it is too fast.
_RISKS = {("stop", "keep"): 0.5, ("stop", "accelerate"): 0.25, ("decelerate", "accelerate"): 0.8}
_RISKS.update({("keep", "accelerate"): 1.2, ("keep", "decelerate"): 1.1})


def waves(names: Sequence[str]) -> Iterator[list[str]]:
    """These questions in groups, each of which needs only the answers of those before it."""
    left = list(names)
    while left:
        yield (wave := [name for name in left if not set(QUESTIONS[name].parents) & set(left)])
        left = [name for name in left if name not in wave]


def answer_scores(answer: Mapping[str, Any], truth: Mapping[str, Any], asked: Sequence[str]) -> dict[str, float]:
    """From 0 to 1 for each key that was asked for. `speed` and `path` count as one `action`, and waypoints as none."""
    scores = {key: float(answer.get(key) == truth[key]) for key in asked if key in CHOICES}
    if "objects" in asked:
        scores["objects"] = _ranking_score(answer["objects"], truth) if "objects" in answer else 0.0
    if "speed" in scores:
        right = (scores.pop("speed") + scores.pop("path")) / 2
        scores["action"] = min(right * _RISKS.get((truth["speed"], answer.get("speed", NONE)), 1.0), 1.0)
    return scores


def _ranking_score(given: Sequence[str], truth: Mapping[str, Any]) -> float:
    """NDCG times weighted F1. The cause weighs three times as much as its rank alone would."""
    true = truth["objects"]
    if not true or not given:
        return float(not true and not given)
    weights = {name: (1.25 * len(true) - n) * (3 if name == truth["cause"] else 1) for n, name in enumerate(true)}
    found = [weights.get(name, 0.0) for name in given]
    gains = [sum(one / math.log2(n + 2) for n, one in enumerate(its)) for its in (found, weights.values())]
    wrong = found.count(0.0) * min(weights.values())
    return gains[0] / gains[1] * 2 * sum(found) / (sum(found) + wrong + sum(weights.values()))


def macro_f1(given: Sequence[Any], true: Sequence[Any]) -> float:
    """The mean F1 over the classes that are true at least once."""
    pairs = list(zip(given, true))
    scores = [2 * pairs.count((one, one)) / (list(given).count(one) + list(true).count(one)) for one in set(true)]
    return math.fsum(scores) / len(scores)
