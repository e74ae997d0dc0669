"""The learning figures, each on all of `val`, with paired intervals.

    python benchmarks/learning.py [STUDY...] [--data DIR] [--cache DIR] [--start CHECKPOINT] [--jobs N] [--scale X]

STUDY is imitation, reinforcement, recovery, weights, transfer or hard; all by default, which takes some six hours on
two cores. Finished runs are kept in the cache, and an interrupted one resumes. `--data` holds `av2` and `carla`, for
transfer. `--start` saves training the imitation runs, if their best is at hand.
`--jobs N` trains N runs at once on one thread each: quicker in all, but then speeds mean nothing.
`--scale` shrinks every budget and `val`, to try the script.
"""

import runpy
from pathlib import Path

import numpy as np
from lab import curves, run_studies

import driving
from driving.scene.camera import SMALL_CAMERA
from driving.simulators.vector.starts import perturbed_scene
from driving.training.registry import ALGORITHMS

LONG = {name: spec.config.steps for name, spec in ALGORITHMS.items()}  # the commands' defaults
SHORT = {"vector": 12_000, "camera": 6000, "grpo": LONG["grpo"] // 4}
BATCH = {"vector": 512, "camera": 128}
DATASET_SCENES = 368
CHOICE = {"seed": 99, "limit": 920}  # of `train`, on which settings and checkpoints are chosen
FRESH = {"seed": 1000, "limit": 1840}  # `val` has too few failures to tell good planners apart
SEARCH = {"seed": 7, "limit": 1840}  # in which hard cases are found
UNSEEN = {"seed": 2000, "limit": 920}  # of those cases
MORE_IMITATION_RATE = 5e-4


def imitations(lab):
    return lab.train({f"il-{seed}": ("il", LONG["il"], seed) for seed in range(3)})


def best_imitation(lab):
    return lab.start or max(imitations(lab), key=lambda run: lab.generated(run, CHOICE)["driving_score"].mean())


def imitation(lab):
    expert = [lab.bench("expert")]
    lab.report("expert", "driving_score", expert)
    for head in ("plan", "control"):
        runs = [lab.bench(run, head=head) for run in imitations(lab)]
        lab.report(f"imitation, {head} head", "driving_score", runs, "expert", expert)


def reinforcement(lab):
    start = best_imitation(lab)
    more = {"il": ["--set", f"learning_rate={MORE_IMITATION_RATE}"]}
    runs = {
        name: lab.train(
            {f"more-{name}-{s}": (name, LONG[name], 10 + s, "--init", start, *more.get(name, [])) for s in range(3)}
        )
        for name in ("il", "grpo", "ppo")
    }
    for name, head, keys in (("grpo", "plan", ["driving_score"]), ("ppo", "control", ["collision", "ds_completion"])):
        bases = {"its start": [start], "further imitation": runs["il"]}
        for against, folders in bases.items():
            base, own = ([lab.bench(run, head=head) for run in group] for group in (folders, runs[name]))
            for key in keys:
                lab.report(name, key, own, against, base)
            base, own = ([lab.generated(run, FRESH, head) for run in group] for group in (folders, runs[name]))
            for key in keys:
                lab.report(f"{name}, {FRESH['limit']} more scenes", key, own, against, base)
    ends = [curves(run)[-1] for run in runs["ppo"]]
    lab.report("ppo", "steps_per_second", [{"steps_per_second": [end["steps"] / end["seconds"]]} for end in ends])


def recovery(lab):
    starts = [perturbed_scene(scene, 1.0, 0) for scene in driving.load_scenes("val", limit=lab.limit)]
    mixes = {"logged": {"logged": 1}, "recovery": {"logged": 1, "recovery": 1}}
    for name, mix in mixes.items():
        limit = max(int(DATASET_SCENES * lab.scale), 4)
        driving.augment_scenes(
            "train", lab.cache / name, mix=mix, cameras=[SMALL_CAMERA], density=5, validation=0, limit=limit
        )
    for network in ("vector", "camera"):
        benched, flags = {}, ["--network", network, "--set", f"batch_size={BATCH[network]}", "--set", "memory_mb=2000"]
        for name in mixes:
            plan = {f"{network}-{name}-{s}": ("il", SHORT[network], s, lab.cache / name, *flags) for s in range(2)}
            benched[name] = [lab.bench(run, starts, "perturbed") for run in lab.train(plan)]
        for key in ("failure", "early_failure"):
            lab.report(f"{network}, logged rows", key, benched["logged"])
            lab.report(f"{network}, half recoveries", key, benched["recovery"], "logged rows", benched["logged"])


def weights(lab):
    start, benched = best_imitation(lab), {}
    for weight in ("comfort=1", "comfort=8", "progress=8"):
        plan = {f"{weight}-{s}": ("grpo", SHORT["grpo"], 20 + s, "--init", start, "--reward", weight) for s in range(2)}
        benched[weight] = [lab.bench(run) for run in lab.train(plan)]
    for weight, key in (("comfort=8", "jerk"), ("progress=8", "speed")):
        lab.report("default weights", key, benched["comfort=1"])
        lab.report(weight, key, benched[weight], "default weights", benched["comfort=1"])


def transfer(lab):
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples/own_grpo_loop.py"))["main"]
    scenes, before, after = driving.load_scenes(lab.data / "av2", other_egos=True), [], []
    logs = sorted({scene.log for scene in scenes})
    for seed in range(2):  # each half of the logs is tested after training on the other
        halves = [[scene for scene in scenes if logs.index(scene.log) % 2 == half] for half in range(2)]
        folds = [example(halves[i], halves[1 - i], max(int(300 * lab.scale), 1), seed) for i in range(2)]
        for runs, column in ((before, 1), (after, 2)):
            by_log = {log: [] for log in logs}
            for fold in folds:
                for scene_id, value in zip(fold[0], fold[column]):
                    by_log[next(log for log in logs if scene_id.startswith(log))].append(value)
            runs.append({"pdms": [np.mean(values) for values in by_log.values()]})
    lab.report("own loop, by log", "pdms", after, "its start", before)
    lab.report("learned", "driving_score", [lab.bench("learned")])
    lab.report("learned, Argoverse 2", "cls", [lab.bench("learned", lab.data / "av2", "av2")])
    routes = lab.bench("learned", lab.data / "carla/routes/bench2drive220.xml", "b2d", maps=lab.data / "carla/maps")
    lab.report("learned, Bench2Drive's routes", "driving_score", [routes])


def hard(lab):
    found = lab.bench("learned", "train", "search", **{**SEARCH, "limit": lab.limit or SEARCH["limit"]})
    search, hazards = lab.cache / "bench/learned-search", found["hazard"][found["driving_score"] < 90]
    plan = {f"hard-{s}": ("grpo", LONG["grpo"] // 2, 30 + s, f"hard:{search}", "--init", "learned") for s in range(2)}
    planners = ["learned", *lab.train(plan)]
    before, *after = (lab.generated(planner, UNSEEN, scenes=f"hard100:{search}") for planner in planners)
    lab.report(f"learned, unseen draws of {len(hazards)} hard cases", "failure", [before])
    lab.report("tuned on hard cases, the same", "failure", after, "learned", [before])
    on_val = [lab.bench(planner) for planner in planners]
    before, *after = ({"driving_score": one["driving_score"][~np.isin(one["hazard"], hazards)]} for one in on_val)
    lab.report("tuned on hard cases, val's other hazards", "driving_score", after, "learned", [before])


if __name__ == "__main__":
    run_studies(__doc__, "learning", (imitation, reinforcement, recovery, weights, transfer, hard), "transfer")
