"""A training run's page: whether it is helping, what the reward is made of, and a chart of each logged value."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from driving.support.files import write_atomically

Points = Sequence[Mapping[str, float]]

_WIDTH, _HEIGHT = 300, 110
_SECTIONS = {
    "eval": "Evaluation",
    "episode": "Training episodes",
    "reward": "Reward terms, before weights",
    "semantic": "Semantic terms",
    "teacher": "Teacher",
    "loss": "Losses",
    "": "Diagnostics",
}
_LESS_IS_BETTER = (
    "collision_rate",
    "offroad_rate",
    "timeout_rate",
    "validation_loss",
    "error",
    "prediction_error",
    "unread",
)
_NEITHER = ("speed", "views", "acted", "by_chance", "best", "constant_velocity_error", "shuffled_error")
_RECENT = 0.1  # the share of the points, at either end, over which a term's part of the reward is averaged


def _short(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.4g}"


def _ticks(low: float, high: float) -> list[float]:
    """Three to six round values that span both."""
    if high - low <= 1e-3 * max(abs(low), abs(high)) or high - low < 1e-30:
        margin = 0.05 * abs(high) or 1.0
        low, high = low - margin, high + margin
    unit = 10 ** math.floor(math.log10((high - low) / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10) if (high - low) / (unit * factor) <= 4)
    return [step * n for n in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _chart(name: str, points: Points) -> dict[str, Any]:
    steps, values = np.array([(point["steps"], point[name]) for point in points if name in point], float).T
    last, levels = max(points[-1]["steps"], 1), _ticks(values.min(), values.max())

    def height(value: float) -> float:
        return round(_HEIGHT * (levels[-1] - value) / (levels[-1] - levels[0]), 1)

    return {
        "name": name.partition("/")[2] or name,
        "last": _short(values[-1]),
        "places": [(round(_WIDTH * x / last, 1), height(y)) for x, y in zip(steps.tolist(), values.tolist())],
        "labels": [f"{_short(y)} at step {x:,.0f}" for x, y in zip(steps, values)],
        "levels": [(height(level), _short(level)) for level in levels],
        "steps": [(_WIDTH * tick / last, _short(tick)) for tick in _ticks(0, last) if tick <= last and tick % 1 == 0],
        "start": height(values[0]) if steps[0] == 0 else None,
    }


def _scores(points: Points) -> list[dict[str, Any]]:
    """Each evaluated score, from the first evaluation to the last."""
    evaluated, rows = [point for point in points if any(key.startswith("eval/") for key in point)], []
    for key in [key for key in evaluated[0] if key.startswith("eval/") and key in evaluated[-1]] if evaluated else ():
        name, first, last = key.removeprefix("eval/"), evaluated[0][key], evaluated[-1][key]
        gain = 0.0 if name in _NEITHER else first - last if name in _LESS_IS_BETTER else last - first
        verdict = "better" if gain > 0 else "worse" if gain < 0 else ""
        figures = {"first": _short(first), "last": _short(last), "change": f"{last - first:+.3g}"}
        rows.append(
            {"name": name, **figures, "verdict": verdict, "from": evaluated[0]["steps"], "to": evaluated[-1]["steps"]}
        )
    return rows


def _shares(points: Points) -> list[dict[str, Any]]:
    """What each term adds to a step's reward, at the start and lately, and its share of the sizes of all."""
    points = [point for point in points if any(key.startswith("weighted/") for key in point)]
    count = math.ceil(_RECENT * len(points))
    rows: list[dict[str, Any]] = []
    for key in dict.fromkeys(key for point in points for key in point if key.startswith("weighted/")):
        values = [point[key] for point in points if key in point]
        rows.append({"name": key.partition("/")[2], "first": np.mean(values[:count]), "last": np.mean(values[-count:])})
    whole = sum(abs(row["last"]) for row in rows) or 1.0
    return sorted(({**row, "share": abs(row["last"]) / whole} for row in rows), key=lambda row: -row["share"])


def write_page(
    path: Path, config: Mapping[str, Any], points: Points, state: str, done: float, evaluated: str, **shown: Any
) -> None:
    """`state` is running, finished or stopped. `evaluated` says what the evaluation's scenes are.

    `shown` is what an algorithm adds: a world model's `imagined` rollouts.
    """
    sections: dict[str, list[dict[str, Any]]] = {key: [] for key in _SECTIONS}
    for name in dict.fromkeys(key for point in points for key in point):
        if name not in ("steps", "seconds") and not name.startswith("weighted/"):
            sections.get(name.partition("/")[0], sections[""]).append(_chart(name, points))
    pages = jinja2.Environment(loader=jinja2.PackageLoader("driving.training"), autoescape=True, trim_blocks=True)
    page = pages.get_template("curves.html").render(
        config=config,
        state=state,
        done=done,
        written=round(time.time()),
        last=points[-1] if points else {"steps": 0, "seconds": 0},
        evaluated=evaluated,
        scores=_scores(points),
        shares=_shares(points),
        sections={_SECTIONS[key]: charts for key, charts in sections.items() if charts},
        size=(_WIDTH, _HEIGHT),
        **shown,
    )
    write_atomically(path, page)
