"""The figures of semantic rewards.

    python benchmarks/semantic.py [STUDY...] [--data DIR] [--cache DIR] [--start SCORER] [--jobs N] [--scale X]

STUDY is speed, scorer, guidance or vlm; all by default. methods.py measures the terms themselves. The options are
those of learning.py. `--start` is the scorer for speed, and is `distilled` by default.
"""

import json
import os
import time

import numpy as np
import torch
from lab import curves, run_studies

import driving
from driving.models.scorer_names import SIGLIP, view_of
from driving.rewards.reward import Reward
from driving.rewards.semantic.client import AsyncRewardClient
from driving.rewards.semantic.frames import painter
from driving.simulators.vector.telemetry import measure
from driving.training.registry import ALGORITHMS

ROWS, SECONDS = 256, 8.0
SAC_STEPS = ALGORITHMS["sac"].config.steps


def steps_a_second(scenes, scorer, scoring, seconds, **semantic):
    """Of a bare simulator that draws every row's frame, on one core. The worker has the other."""
    reward, cores = Reward("default", {"semantic": 1}, {"scorer": scorer, **semantic}), sorted(os.sched_getaffinity(0))
    simulator = driving.VectorSimulator((scenes * ROWS)[:ROWS], threads=1, record=False)
    views, memory = driving.Views(simulator, painter(view_of(scorer, None), 1)), reward.memory(ROWS)
    os.sched_setaffinity(0, cores[1:2])
    client = AsyncRewardClient(reward.semantics, reward.late, 1, 0, own_frames=True) if scoring else None
    os.sched_setaffinity(0, cores[:1])
    controls, frames, steps = np.tile([0.5, 0.0], (ROWS, 1)), views.draw(), 0
    measure(simulator)
    began = time.perf_counter()
    while time.perf_counter() - began < seconds:
        if client:
            client.before(simulator)
        simulator.step(controls)
        step, steps = measure(simulator), steps + ROWS
        reward.total(reward.compute(step, memory))
        views.draw(out=frames)
        if client:
            client.after(step, memory, controls, frames["semantic"])
            client.collect()
        simulator.reset(simulator.state.step > 60)
    figures = {
        "steps_a_second": steps / (time.perf_counter() - began),
        **(client.service.figures() if client else {}),
    }
    os.sched_setaffinity(0, cores)
    return figures


def speed(lab):
    torch.set_num_threads(1)
    scenes, seconds = driving.load_scenes("hazards"), SECONDS * lab.scale
    for scorer in (str(lab.start or "distilled"), SIGLIP):
        plain = steps_a_second(scenes, scorer, False, seconds)["steps_a_second"]
        for mode, synchronous in (("asynchronous", False), ("synchronous", True)):
            found = steps_a_second(scenes, scorer, True, seconds, synchronous=synchronous, range=[0, 1])
            for key, value in {**found, "share_of_plain": found["steps_a_second"] / plain}.items():
                lab.report(f"{scorer}, {mode}", key, [{key: [value]}])


def scorer(lab):
    (run,) = lab.train({"clip": ("clip", ALGORITHMS["clip"].config.steps, 0, "--eval", "val")})
    figures = {**json.loads((run / "metrics.json").read_text()), "training_seconds": curves(run)[-1]["seconds"]}
    figures["real_logs_auc"] = driving.probe(run, driving.load_scenes(lab.data / "av2", other_egos=True))["auc"]
    for key in [key for key in figures if key.endswith(("auc", "seconds"))]:
        lab.report("train clip", key, [{key: [figures[key]]}])


def returns(run):
    """(20,) the mean return of the training episodes that ended in each twentieth of a run."""
    steps, values = np.array([(p["steps"], p["episode/return"]) for p in curves(run) if "episode/return" in p]).T
    bins = np.minimum((20 * steps / steps[-1]).astype(int), 19)
    return np.array([values[bins == n].mean() if (bins == n).any() else np.nan for n in range(20)])


def guidance(lab):
    runs = {
        name: lab.train({f"sac-{name}-{seed}": ("sac", SAC_STEPS, seed, *flags) for seed in range(3)})
        for name, flags in (("plain", []), ("expert", ["--teacher", "expert"]))
    }
    by_name = {name: np.array([returns(run) for run in its]) for name, its in runs.items()}
    goal = np.nanmean(by_name["plain"][:, -2:])
    for name, its in by_name.items():
        lab.report(f"sac, {name}", "final_return", [{"final_return": [np.nanmean(one[-2:])]} for one in its])
        shares = [next(((n + 2) / 20 for n in range(19) if one[n : n + 2].mean() >= goal), np.inf) for one in its]
        lab.report(f"sac, {name}", "share_to_reach", [{"share_to_reach": [share]} for share in shares])
    plain, guided = ([lab.bench(run) for run in its] for its in runs.values())
    lab.report("sac, plain", "driving_score", plain)
    lab.report("sac, expert", "driving_score", guided, "plain", plain)


def vlm(lab):
    (run,) = lab.train({"sac-vlm": ("sac", SAC_STEPS, 0, "--teacher", "vlm", "--set", "labels=1000")})
    figures = {"final_return": np.nanmean(returns(run)[-2:])}
    figures |= {key: max(point.get(f"teacher/{key}", 0) for point in curves(run)) for key in ("labels", "faults")}
    for key, value in figures.items():
        lab.report("sac, vlm", key, [{key: [value]}])
    lab.report("sac, vlm", "driving_score", [lab.bench(run)])
    driven = lab.bench("vlm", limit=5, plan_timeout=300)
    for key in ("driving_score", "ds_completion"):
        lab.report("vlm, 5 scenes", key, [driven])


if __name__ == "__main__":
    run_studies(__doc__, "semantic", (speed, scorer, guidance, vlm), "scorer")
