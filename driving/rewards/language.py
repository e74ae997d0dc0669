"""Rewards of written answers, for TRL's GRPOTrainer or any other trainer.

Each takes the `completions`, as texts or chat messages, and the columns of a commentary dataset as keywords, with a
value for each completion. It gives a float for each, or None where it does not apply. No text makes one raise.
"""

from __future__ import annotations

import functools
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Callable, Optional

import numpy as np

from driving.eval.scorer import Scorer
from driving.language.answers import VIEWS, read_answer, text_of
from driving.language.decisions import decisions_of, poses_through
from driving.language.questions import answer_scores
from driving.language.task import Prompt, is_whole, views_in
from driving.support.errors import InputError

Rewards = list[Optional[float]]
_DECISIONS = ("speed", "path")
_ACTION_WEIGHTS = {"keep": 0.8, "follow": 0.8, "accelerate": 0.9}  # AlphaDrive's; the others have 1
_DIVERSITY, _VIEW_COST = 0.4, 0.125


def accuracy_reward(completions: Sequence[Any], truth: Sequence[str], keys: Sequence[Any], **_: Any) -> Rewards:
    """1 for a right speed and 1 for a right path."""
    return _accuracy(completions, truth, keys, {})


def weighted_accuracy_reward(
    completions: Sequence[Any], truth: Sequence[str], keys: Sequence[Any], **_: Any
) -> Rewards:
    """The same, times AlphaDrive's action weights, which make the usual decisions worth less."""
    return _accuracy(completions, truth, keys, _ACTION_WEIGHTS)


def _accuracy(completions: Sequence[Any], truth: Sequence[str], keys: Sequence[Any], weights: Any) -> Rewards:
    return [
        sum((weights.get(true[key], 1.0) for key in _DECISIONS if answer.get(key) == true[key]), 0.0)
        if "speed" in asked
        else None
        for answer, true, asked in zip(map(read_answer, completions), map(json.loads, truth), keys)
    ]


def diversity_reward(completions: Sequence[Any], id: Sequence[str], keys: Sequence[Any], **_: Any) -> Rewards:
    """From 0.4, for decisions that no other answer to the row has, to -0.4 for those that all have, or for none."""
    decided = [tuple(map(read_answer(one).get, _DECISIONS)) for one in completions]
    alike, sizes = Counter(zip(id, decided)), Counter(id)
    shares = [1 if None in one else (alike[row, one] - 1) / max(sizes[row] - 1, 1) for row, one in zip(id, decided)]
    return [_DIVERSITY * (1 - 2 * share) if "speed" in asked else None for share, asked in zip(shares, keys)]


def format_reward(completions: Sequence[Any], keys: Sequence[Any], may_ask: Sequence[int], **_: Any) -> Rewards:
    """1 for an answer that has all that was asked for, or that asks for views where it may, and ends there."""
    return [
        float(text_of(one).rstrip("` \r\n").endswith("}") and is_whole(read_answer(one), asked, most))
        for one, asked, most in zip(completions, keys, may_ask)
    ]


def commentary_reward(completions: Sequence[Any], truth: Sequence[str], keys: Sequence[Any], **_: Any) -> Rewards:
    """From 0 to 1: the benchmark's answer score, for any question."""
    return [
        float(np.mean([*answer_scores(read_answer(one), json.loads(true), asked).values()]))
        for one, true, asked in zip(completions, truth, keys)
    ]


def consistency_reward(
    completions: Sequence[Any], keys: Sequence[Any], speed: Sequence[float], route: Sequence[Any], **_: Any
) -> Rewards:
    """Alpamayo-R1's: 1 if the waypoints come to both of the decisions that the answer states."""
    return [
        float("waypoints" in answer and decisions_of(answer["waypoints"], now, points).items() <= answer.items())
        if "waypoints" in asked
        else None
        for answer, asked, now, points in zip(map(read_answer, completions), keys, speed, route)
    ]


def view_cost(completions: Sequence[Any], may_ask: Sequence[int], **_: Any) -> Rewards:
    """DriveAgent-R1's: -0.125 for each view that is asked for."""
    return [-_VIEW_COST * len(views_in(read_answer(one), most)) for one, most in zip(completions, may_ask)]


def pdms_reward(scorer: Scorer) -> Callable[..., Rewards]:
    """The reward that gives the scorer's PDMS of an answer's waypoints, and 0 without any.

    It applies to rows that have a `moment`, which must be among the scorer's ids.
    """

    def pdms(
        completions: Sequence[Any], keys: Sequence[Any], speed: Sequence[float], moment: Sequence[Any], **_: Any
    ) -> Rewards:
        answers = [*map(read_answer, completions)]
        rewards: Rewards = [0.0 if its and "waypoints" in asked else None for its, asked in zip(moment, keys)]
        if rows := [n for n, one in enumerate(answers) if rewards[n] is not None and "waypoints" in one]:
            plans = np.array([poses_through(answers[n]["waypoints"], speed[n]) for n in rows])
            for n, total in zip(rows, scorer.score([moment[n] for n in rows], plans[:, None]).total[:, 0].tolist()):
                rewards[n] = total
        return rewards

    return pdms


def after_views(
    rewards: Sequence[Callable[..., Rewards]], answer: Callable[[list[Prompt]], Sequence[Any]]
) -> list[Callable[..., Rewards]]:
    """These rewards, for which a request for views counts as the answer that follows it.

    `answer` gives the model's texts for prompts, each of which has `text` and `frames`. It is called once a batch.
    """
    if not callable(answer):
        raise InputError("after_views needs a function from a list of prompts to the model's answers")
    kept: list[Any] = [None, None]  # the last batch's completions, and what follows from them

    def wrapped(reward: Callable[..., Rewards]) -> Callable[..., Rewards]:
        @functools.wraps(reward)
        def after(completions: Sequence[Any], **columns: Any) -> Rewards:
            if kept[0] is not completions:
                kept[:] = completions, final_answers(completions, columns, answer)
            return reward(completions=kept[1], **{**columns, "may_ask": [0] * len(completions)})

        return after

    return [*map(wrapped, rewards)]


def final_answers(
    completions: Sequence[Any], columns: Mapping[str, Any], answer: Callable[[list[Prompt]], Sequence[Any]]
) -> list[Any]:
    """The completions, with the second answer in place of each request for views. Equal requests are answered once."""
    requests = [
        (row, *views_in(read_answer(one), most))
        for row, one, most in zip(columns["id"], completions, columns["may_ask"])
    ]
    asking = {request: n for n, request in enumerate(requests) if request[1:]}
    prompts = [_second_prompt(columns, n, request[1:]) for request, n in asking.items()]
    answers = dict(zip(asking, answer(prompts) if prompts else ()))
    return [answers.get(request, one) for request, one in zip(requests, completions)]


def first_prompt(columns: Mapping[str, Any], n: int) -> Prompt:
    """Of row n. TRL passes the column `prompt` as `prompts`."""
    messages = columns["prompts" if "prompts" in columns else "prompt"][n]
    return Prompt(text_of(messages), tuple(map(np.asarray, columns["images"][n])) if "images" in columns else ())


def _second_prompt(columns: Mapping[str, Any], n: int, views: Sequence[str]) -> Prompt:
    texts, pictures = columns["view_texts"][n], columns["view_images"][n] if "view_images" in columns else None
    places = map(VIEWS.index, views)
    added = [Prompt(texts[place], (np.asarray(pictures[place]),) if pictures else ()) for place in places]
    return first_prompt(columns, n).with_views(added)
