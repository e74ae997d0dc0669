"""A model's answers to fixed rows, in open loop. A drive would take a hundred times as many."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, Callable

import numpy as np

from driving.language.answers import read_answer
from driving.language.questions import macro_f1
from driving.language.task import ACTION, Prompt, is_whole, views_in
from driving.rewards import language as rewards
from driving.training.language.rows import Batch


def answered(batch: Batch, answer: Callable[[list[Prompt]], Sequence[Any]]) -> dict[str, list[Any]]:
    """By name, a value for each row, or None where it does not apply. The rows that follow a view are left out."""
    rows = [row for row in batch.rows if not row["id"].endswith("after-views")]
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    first = answer([rewards.first_prompt(columns, n) for n in range(len(rows))])
    final = rewards.final_answers(first, columns, answer)
    read, true = [*map(read_answer, final)], [*map(json.loads, columns["truth"])]
    found: dict[str, list[Any]] = {
        "answer_score": rewards.commentary_reward(final, **columns),
        "unread": [float(not is_whole(one, keys, 0)) for one, keys in zip(read, columns["keys"])],
        "consistency": rewards.consistency_reward(final, **columns),
        "pdms": rewards.pdms_reward(batch.scorer)(final, **columns) if batch.scorer else [None] * len(rows),
        "views": [len(views_in(read_answer(one), n)) if n else None for one, n in zip(first, columns["may_ask"])],
    }
    for key in ("speed", "path"):
        found[key] = [
            (a.get(key), b[key]) if row["question"] == ACTION else None for a, b, row in zip(read, true, rows)
        ]
    return {**found, "scene_id": columns["scene_id"], "hidden_in": columns["hidden_in"]}


def decision_f1(found: dict[str, list[Any]]) -> float:
    """The mean of the speeds' and the paths' macro-F1."""
    return float(np.mean([macro_f1(*zip(*filter(None, found[key]))) for key in ("speed", "path")]))


def evaluate(batch: Batch, answer: Callable[[list[Prompt]], Sequence[Any]]) -> dict[str, float]:
    found = answered(batch, answer)
    names = ("answer_score", "unread", "consistency", "pdms", "views")
    values = {name: [one for one in found[name] if one is not None] for name in names}
    means = {name: float(np.mean(its)) for name, its in values.items() if its}
    return {**means, "macro_f1": decision_f1(found)} if any(found["speed"]) else means
