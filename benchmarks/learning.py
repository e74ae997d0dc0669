"""The learning figures, with paired intervals.

    python benchmarks/learning.py [STUDY...] [--data DIR] [--cache DIR] [--start CHECKPOINT] [--jobs N] [--scale X]

STUDY is shipped, reinforcement, one_shot, folds, recovery, weights or hard; all by default, which takes some six hours
on two cores. Finished runs are kept in the cache, and an interrupted one resumes. `--data` holds `av2`, `scenarionet`,
`taf_bw` and `carla`. `--start` is the planner of `shipped` and `weights`, in place of `learned`.
`--jobs N` trains N runs at once on one thread each, so a run with a budget of minutes then gets less done.
`--scale` shrinks every budget and suite, to try the script.
"""

import numpy as np
from lab import Minutes, run_studies, saved

import driving
from driving.scene.camera import SMALL_CAMERA
from driving.simulators.vector.starts import perturbed_scene
from driving.training.registry import ALGORITHMS

SEEDS = range(2)
GRPO_STEPS = ALGORITHMS["grpo"].config.steps
MORE_IMITATION_RATE = 5e-4
FOLDS = 3
DATASET_SCENES = 920
RECOVERY_NETWORKS = {"camera": (10_000, 128), "path-speed": (6_000, 256)}  # updates, and their batch size
SEARCH = {"seed": 7, "limit": 1840}  # in which hard cases are found
UNSEEN = {"seed": 2000, "limit": 920}  # of those cases


def shipped(lab):
    planner = lab.start or "learned"
    for label, scenes in (("development", lab.logs), ("held-out", lab.data / "taf_bw")):
        for key, traffic in (("cls", "replay"), ("cls", "idm"), ("pdms", "")):
            options = {"other_egos": True, **({"traffic": traffic} if traffic else {})}
            score, name = lab.bench if traffic else lab.one_shot, f"{label}-{traffic or 'one-shot'}"
            own, *others = ([score(one, scenes, name, **options)] for one in (planner, "pdm-closed", "log-replay"))
            lab.report(f"learned, {name}", key, own, "pdm-closed", others[0])
            lab.report(f"learned, {name}", key, own, "log-replay", others[1])
    routes = lab.data / "carla/routes/bench2drive220.xml"
    for label, scenes, options in (("val", "val", {}), ("b2d", routes, {"maps": lab.data / "carla/maps"})):
        for key in ("driving_score", "failure"):
            lab.report(f"learned, {label}", key, [lab.bench(planner, scenes, label, **options)])
    for key in ("driving_score", "failure"):
        lab.report("learned, city-val", key, lab.city_val([planner]))


def imitations(lab):
    return lab.train({f"il-{seed}": ("il", Minutes(15), seed, "city-train") for seed in SEEDS})


def reinforcement(lab):
    starts, more = imitations(lab), {"il": ["--set", f"learning_rate={MORE_IMITATION_RATE}"], "grpo": [], "ppo": []}
    runs = {
        name: lab.train(
            {f"more-{name}-{s}": (name, Minutes(20), 10 + s, "city-train", "--init", starts[s], *flags) for s in SEEDS}
        )
        for name, flags in more.items()
    }
    scores = {name: lab.city_val(its) for name, its in {"start": starts, **runs}.items()}
    for key in ("failure", "collision", "driving_score"):
        lab.report("more imitation", key, scores["il"], "its start", scores["start"])
        for name in ("grpo", "ppo"):
            lab.report(name, key, scores[name], "more imitation", scores["il"])


def one_shot(lab):
    starts = imitations(lab)
    tuned = lab.train(
        {
            f"pdms-{s}": ("grpo", Minutes(5), 10 + s, "city-train", "--init", starts[s], "--preset", "pdms")
            for s in SEEDS
        }
    )
    before, after = ([lab.one_shot(run, "city-val", "pdms", only="Plain") for run in its] for its in (starts, tuned))
    lab.report("--preset pdms, city-val", "pdms", after, "imitation", before)


def folds(lab):
    """Imitation of the logged drives and then GRPO, in folds that hold each log out once."""
    scenes = driving.load_scenes(lab.logs, other_egos=True)
    logs, scores = sorted({scene.log for scene in scenes}), {}
    for fold in range(FOLDS):
        held = logs[fold::FOLDS]
        train = saved([scene for scene in scenes if scene.log not in held], lab.cache / f"fold-{fold}-train")
        test = saved([scene for scene in scenes if scene.log in held], lab.cache / f"fold-{fold}-test")
        starts = lab.train({f"fold-{fold}-il-{s}": ("il", Minutes(2), s, train, "--perturb", 1) for s in SEEDS})
        for name, flags in (("pdms", ["--preset", "pdms"]), ("cls", ["--perturb", 1])):
            tuned = lab.train(
                {f"fold-{fold}-{name}-{s}": ("grpo", Minutes(2), s, train, "--init", starts[s], *flags) for s in SEEDS}
            )
            for stage, runs in (("il", starts), ("grpo", tuned)):
                for seed, run in enumerate(runs):
                    found = lab.one_shot(run, test, name) if name == "pdms" else lab.bench(run, test, name, perturb=1.0)
                    scores.setdefault((name, stage, seed), []).append(found)
    for name in ("pdms", "cls"):
        before, after = (
            [
                {key: np.concatenate([one[key] for one in scores[name, stage, s]]) for key in (name, "log")}
                for s in SEEDS
            ]
            for stage in ("il", "grpo")
        )
        lab.report("grpo on real logs, held-out folds", name, after, "imitation", before)


def recovery(lab):
    """`path-speed` reads the features and no image, so its failures are those that a better camera would leave."""
    mixes, limit = {"logged": {"logged": 1}, "recovery": {"logged": 1, "recovery": 1}}, int(DATASET_SCENES * lab.scale)
    rows = {"cameras": [SMALL_CAMERA], "density": 5, "validation": 0, "limit": max(limit, 4)}
    for name, mix in mixes.items():
        driving.augment_scenes("train", lab.cache / name, mix=mix, **rows)
    starts = {
        suite: [perturbed_scene(scene, 1.0, 0) for scene in driving.load_scenes(suite, limit=lab.limit or 230)]
        for suite in ("val", "demo")
    }
    for network, (steps, batch_size) in RECOVERY_NETWORKS.items():
        flags = ["--network", network, "--set", f"batch_size={batch_size}", "--set", "memory_mb=4000"]
        runs = [
            lab.train({f"{network}-{name}-{s}": ("il", steps, s, lab.cache / name, *flags) for s in SEEDS})
            for name in mixes
        ]
        for suite, scenes in starts.items():
            logged, mixed = ([lab.bench(run, scenes, f"perturbed-{suite}") for run in its] for its in runs)
            for key in ("failure", "early_failure", "driving_score"):
                lab.report(f"{network}, logged rows, {suite}", key, logged)
                lab.report(f"{network}, half recoveries, {suite}", key, mixed, "logged rows", logged)


def weights(lab):
    start, benched = lab.start or "learned", {}
    for weight in ("comfort=1", "comfort=8", "progress=8"):
        plan = {
            f"{weight}-{s}": ("grpo", GRPO_STEPS // 4, 20 + s, "--init", start, "--reward", weight) for s in range(2)
        }
        benched[weight] = [lab.bench(run) for run in lab.train(plan)]
    for weight, key in (("comfort=8", "jerk"), ("progress=8", "speed")):
        lab.report("default weights", key, benched["comfort=1"])
        lab.report(weight, key, benched[weight], "default weights", benched["comfort=1"])


def hard(lab):
    found = lab.bench("learned", "train", "search", **{**SEARCH, "limit": lab.limit or SEARCH["limit"]})
    search, hazards = lab.cache / "bench/learned-search", found["hazard"][found["driving_score"] < 90]
    plan = {f"hard-{s}": ("grpo", GRPO_STEPS // 2, 30 + s, f"hard:{search}", "--init", "learned") for s in range(2)}
    planners = ["learned", *lab.train(plan)]
    before, *after = (lab.generated(planner, UNSEEN, scenes=f"hard100:{search}") for planner in planners)
    lab.report(f"learned, unseen draws of {len(hazards)} hard cases", "failure", [before])
    lab.report("tuned on hard cases, the same", "failure", after, "learned", [before])
    on_val = [lab.bench(planner) for planner in planners]
    before, *after = ({"driving_score": one["driving_score"][~np.isin(one["hazard"], hazards)]} for one in on_val)
    lab.report("tuned on hard cases, val's other hazards", "driving_score", after, "learned", [before])


if __name__ == "__main__":
    run_studies(
        __doc__, "learning", (shipped, reinforcement, one_shot, folds, recovery, weights, hard), "shipped", "folds"
    )
