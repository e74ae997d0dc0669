"""How methods.py judges language models and semantic rewards. All drive or answer on `val`, and plans on `city-val`."""

import functools
from dataclasses import replace
from pathlib import Path

import numpy as np
from hazards import SPEEDS
from lab import means, minutes_of

import driving
from driving.augment.commentary import CommentaryRows
from driving.models.devices import torch_threads
from driving.planners.language.driver import question_for
from driving.scenarios.stream import scene_sources
from driving.support.files import read_json, write_json
from driving.training.language.evaluation import answered, decision_f1
from driving.training.language.rows import from_scenes

DRIVEN, ANSWERED = 46, {"val": 2000, "city-val": 800}  # scenes of `val`, and rows
CORRUPT = 0.2
RESAMPLES = 300


def drive(lab, planner, label, limit=None, **arguments):
    """Driving Score and the answer score, by scene. A scene in which the planner fails has 0."""
    out = lab.cache / "bench" / f"{Path(planner).name}-{label}"
    options = {"planner_args": arguments, "limit": lab.limit or limit, "workers": lab.jobs, "plan_timeout": 300}
    scenes = driving.bench("suite:val", str(planner), out=out, **options)["scenes"]
    scores = [[*scene.get("answers", {}).get("scores", {}).values()] or [0.0] for scene in scenes]
    return {
        "driving_score": np.array([scene["scores"]["driving_score"] for scene in scenes]),
        "success": np.array([100.0 * scene["scores"].get("ds_success", 0) for scene in scenes]),
        "answer_score": 100 * np.mean(scores, axis=1),
    }


def by_answers_and_driving(lab, everyone, folders, seeds, data):
    scores = {
        "commentator": [drive(lab, "commentator", "val")],
        "corrupted": [drive(lab, "commentator", "corrupted", corrupt=CORRUPT)],
        "all-wrong": [drive(lab, "commentator", "all-wrong", corrupt=1)],
        "waypoints": [drive(lab, "commentator", "waypoints", answer="waypoints")],
        "expert": [drive(lab, "expert", "val")],
    }
    return {
        **lab.gain("driving_score", scores, "commentator", "corrupted"),
        "answer_score": lab.gain("answer_score", scores, "commentator", "corrupted"),
        "over_expert": lab.gain("driving_score", scores, "commentator", "expert"),
        "arms": means(scores),
    }


@functools.lru_cache(1)
def rows_for(task, scenes, count, seed=0):
    """In a city, only the moments in which PDMS can score a plan."""
    in_a_city = scenes.startswith("city")
    sources = scene_sources(f"suite:{scenes}", seed=seed, **({"only": "Plain"} if in_a_city else {}), limit=230)
    return from_scenes(CommentaryRows(task), sources, np.random.default_rng(0))(count, only_moments=in_a_city)


def answers_of(lab, run, scenes, rows_of=None):
    """The values of `answered`. `rows_of` is a run whose task makes the rows, if its prompts are the same."""
    count = max(int(ANSWERED[scenes] * lab.scale), 20)
    path = lab.cache / "answers" / f"{run.name}-{scenes}-{count}.json"
    if not path.exists():
        write_json(path, answers_in(run, driving.load_planner(rows_of or run).task, scenes, count))
    return read_json(path)


def answers_in(run, task, scenes, count, seed=0):
    planner = driving.load_planner(run)
    if not planner.task.views and task.views:
        assert replace(task, views=0, cameras=task.shown) == planner.task
    with torch_threads(1):
        batch = rows_for(task, scenes, count, seed)
        return answered(batch, lambda prompts: planner.vlm.insisting([question_for(task, one) for one in prompts]))


def f1_gain(own, other):
    """Macro-F1 is no mean over rows, so the scenes are drawn again here."""
    ids, rng = np.array(own[0]["scene_id"]), np.random.default_rng(0)
    scenes = [np.flatnonzero(ids == name) for name in np.unique(ids)]

    def difference(rows):
        f1 = [
            [decision_f1({key: [its[key][n] for n in rows] for key in ("speed", "path")}) for its in arm]
            for arm in (own, other)
        ]
        return 100 * (np.mean(f1[0]) - np.mean(f1[1]))

    draws = (np.concatenate([scenes[n] for n in rng.integers(len(scenes), size=len(scenes))]) for _ in range(RESAMPLES))
    return {
        "gain": difference(range(len(ids))),
        "interval": np.percentile([*map(difference, draws)], [2.5, 97.5]).tolist(),
    }


def as_scores(found, keys, rows=slice(None)):
    return {"log": np.array(found["scene_id"])[rows], **{key: np.array(found[key], float)[rows] for key in keys}}


def by_decisions(lab, everyone, folders, seeds, data):
    name, control, *others = everyone
    found = {arm: [answers_of(lab, run, "val") for run in folders[arm]] for arm in everyone}
    driven = {arm: [drive(lab, run, "val", DRIVEN) for run in folders[arm]] for arm in (name, *others)}
    blind = {speed: drive(lab, "blind", f"{speed}-{DRIVEN}", DRIVEN, speed=speed) for speed in SPEEDS}
    best = max(blind, key=lambda speed: blind[speed]["driving_score"].mean())
    driven.update(blind=[blind[best]], commentator=[drive(lab, "commentator", f"val-{DRIVEN}", DRIVEN)])
    return {
        **f1_gain(found[name], found[control]),
        "over_others": {other: f1_gain(found[name], found[other]) for other in others},
        "macro_f1": {arm: [100 * decision_f1(one) for one in its] for arm, its in found.items()},
        "rows": means({arm: [as_scores(one, ("answer_score", "unread")) for one in its] for arm, its in found.items()}),
        "over_blind": {arm: lab.gain("driving_score", driven, arm, "blind") for arm in (name, *others)},
        "blind_speed": best,
        "arms": means(driven),
        "minutes": {arm: minutes_of(runs) for arm, runs in folders.items()},
    }


def by_consistency(lab, everyone, folders, seeds, data):
    (name, control, *_), keys = everyone, ("consistency", "pdms", "answer_score", "unread")
    scores = {arm: [as_scores(answers_of(lab, run, "city-val"), keys) for run in folders[arm]] for arm in everyone}
    return {
        **lab.gain("consistency", scores, name, control),
        "pdms": lab.gain("pdms", scores, name, control),
        "arms": means(scores),
        "minutes": {arm: minutes_of(runs) for arm, runs in folders.items()},
    }


def by_views(lab, everyone, folders, seeds, data):
    """`gain` is in the answer score, from 0 to 1, where the cause lies outside the front view."""
    (name, control, *_), keys = everyone, ("answer_score", "views")
    found = {arm: [answers_of(lab, run, "val", folders[name][0]) for run in folders[arm]] for arm in everyone}
    is_hidden = np.array([*map(bool, found[name][0]["hidden_in"])])
    hidden, plain, both = (
        {arm: [as_scores(one, keys, rows) for one in its] for arm, its in found.items()}
        for rows in (is_hidden, ~is_hidden, slice(None))
    )
    driven = {arm: [drive(lab, run, "val", DRIVEN) for run in folders[arm]] for arm in (name, control)}
    return {
        **lab.gain("answer_score", hidden, name, control),
        "all_rows": lab.gain("answer_score", both, name, control),
        "hidden": {"share": is_hidden.mean(), **means(hidden)},
        "elsewhere": means(plain),
        "closed_loop": {**lab.gain("driving_score", driven, name, control), "arms": means(driven)},
        "minutes": {arm: minutes_of(runs) for arm, runs in folders.items()},
    }


def by_driving_score(lab, pairs, folders):
    """For each pair of an arm and the same run without its term. The first pair's gain is the method's."""
    keys = ("driving_score", "collision", "ds_completion")
    benched = {arm: [lab.bench(run, "suite:val", "val") for run in runs] for arm, runs in folders.items()}
    scores = {arm: [{key: one[key] for key in (*keys, "log")} for one in its] for arm, its in benched.items()}
    gains = {f"{arm} / {other}": {key: lab.gain(key, scores, arm, other) for key in keys} for arm, other in pairs}
    return {**next(iter(gains.values()))["driving_score"], "pairs": gains, "arms": means(scores)}
