"""What the learning benchmarks share: cached runs, their scores by scene, and a table of paired differences."""

import argparse
import functools
import itertools
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import driving
from driving.eval.rollout_scores import judge
from driving.models.devices import torch_threads
from driving.models.loading import load_policy
from driving.planners.guard import GuardedPlanner
from driving.planners.learned import weights_of
from driving.runs.rollouts import rollout_path
from driving.runs.statistics import interval, log_of
from driving.simulators.vector.telemetry import measure
from driving.support.files import cache_folder, read_json, write_json
from driving.support.worker import Link
from driving.training.evaluation import drive

EARLY = 80  # steps after a perturbed start
CITY_VAL = {"seed": 0, "limit": 1020}


class Minutes(float):
    """A budget of time."""


class Lab:
    def __init__(self, arguments):
        self.data, self.jobs, self.scale = arguments.data, arguments.jobs, arguments.scale
        self.cache = arguments.cache / f"scale-{self.scale:g}"
        self.limit = None if self.scale == 1 else max(int(230 * self.scale), 4)
        self.start = arguments.start
        self.rows, self.figures = [], {}

    @property
    def logs(self):
        """Those that settings were chosen on."""
        return [self.data / "av2", self.data / "scenarionet"]

    def train(self, runs):
        """`runs` maps a name to its algorithm, budget, seed and other arguments. Gives their folders.

        A budget is a number of steps, or `Minutes`.
        """
        cores = itertools.cycle(sorted(os.sched_getaffinity(0)))

        def pin():
            # The worker's runs inherit this. Otherwise one with `lag=1` takes time from the run beside it.
            if self.jobs > 1:
                os.sched_setaffinity(0, {next(cores)})

        def one(name):
            algorithm, budget, seed, *more = runs[name]
            timed, folder = isinstance(budget, Minutes), self.cache / name
            amount = budget * self.scale if timed else max(int(budget * self.scale), 1)
            command = ["train", algorithm, "--set", "evaluations=0", *more, "--out", folder, "--seed", seed]
            command += ["--minutes" if timed else "--steps", amount]
            command += ["--workers", 1] * (self.jobs > 1)
            points = (folder / "curves.jsonl").exists() and curves(folder)
            if not points or (points[-1]["seconds"] + 0.01 < 60 * amount if timed else points[-1]["steps"] < amount):
                subprocess.run([sys.executable, "-m", "driving", *map(str, command)], check=True, stdout=sys.stderr)
            return folder

        with ThreadPoolExecutor(self.jobs, initializer=pin) as pool:
            return list(pool.map(one, runs))

    def bench(self, planner, scenes="val", label=None, head=None, **options):
        """Arrays by score, a value for each scene."""
        name = "-".join(filter(None, [Path(planner).name, head, label or scenes]))
        options = {"limit": self.limit, "planner_args": {"head": head} if head else {}, **options}
        results = driving.bench(scenes, str(planner), out=self.cache / "bench" / name, **options)
        rows = [scene for scene in results["scenes"] if scene["status"] != "skipped"]
        assert all(scene["status"] == "ok" for scene in rows), f"{name} has failed scenes"
        drives = [np.load(rollout_path(Path(results["folder"]), scene["id"]))["ego"] for scene in rows]
        return {
            **columns([scene["scores"] for scene in rows]),
            "log": np.array([log_of(scene) for scene in rows]),
            "hazard": np.array([scene["id"].rpartition("-")[2] for scene in rows]),
            "early_failure": np.array(
                [100.0 * any(e.get("step", np.inf) <= EARLY for e in scene["events"]) for scene in rows]
            ),
            "speed": np.array([ego[:, 3].mean() for ego in drives]),
            "jerk": np.array([10 * np.abs(np.diff(ego[:, 5])).mean() for ego in drives]),
        }

    def one_shot(self, planner, scenes, label, **options):
        options = {
            "mode": "one-shot",
            "limit": self.limit,
            "out": self.cache / "bench" / f"{Path(planner).name}-{label}",
            **options,
        }
        rows = [one for one in driving.bench(scenes, str(planner), **options)["scenes"] if one["status"] != "skipped"]
        return {"pdms": np.array([one["scores"]["pdms"] for one in rows]), "log": np.array([*map(log_of, rows)])}

    def report(self, name, key, runs, against=None, base=None):
        """A row: each seed's mean; and the paired difference of the seeds' average from that of `base`.

        The scenes of one log are drawn together for its interval.
        """
        values = np.array([run[key] for run in runs])
        figure = {"mean": values.mean(), "seeds": values.mean(1).tolist()}
        cells = [name, key, f"{values.mean():.3g}", ", ".join(f"{value:.4g}" for value in figure["seeds"]), "", ""]
        if base is not None:
            changes = values.mean(0) - np.mean([run[key] for run in base], axis=0)
            low, high = interval(changes.tolist(), [*map(str, runs[0].get("log", range(len(changes))))]) or [np.nan] * 2
            figure.update(against=against, difference=changes.mean(), interval=[low, high])
            cells[4:] = against, f"{changes.mean():+.3g} ({low:+.3g} to {high:+.3g})"
        self.figures[" / ".join(filter(None, [name, key, against]))] = figure
        self.rows.append(cells)
        return figure

    def gain(self, key, scores, name, other):
        figure = self.report(name, key, scores[name], other, scores[other])
        return {"gain": figure["difference"], "interval": figure["interval"]}

    def generated(self, run, draw, head=None, scenes="train"):
        """By the trainers' evaluation: the same simulator and scorer, without a run's files. A seed names its draw."""
        count = self.limit or draw["limit"]
        path = self.cache / "generated" / f"{Path(run).name}-{head}-{draw['seed']}-{count}.json"
        if not path.exists():
            policy, rows = load_policy(weights_of(str(run))), []
            policy.use_head(head or policy.head.kind)
            for batch in batches_of(scenes, draw["seed"], count):
                rows += [judge(*pair).scores for pair in zip(batch, drive(policy, batch, "replay", 1))]
            write_json(path, {"rows": rows})
        return columns(read_json(path)["rows"])

    def city_val(self, runs):
        return [self.generated(run, CITY_VAL, scenes="city-val") for run in runs]

    def driven(self, label, make):
        """On `city-val`, of the planner that `make` gives. It gets many scenes at once, so it must keep no state but
        by their ids. The scores have `at_fault`, the collisions that it caused, and a wrapper's `plans` and `acted`."""
        count = self.limit or CITY_VAL["limit"]
        path = self.cache / "driven" / f"{label}-{count}.json"
        if not path.exists():
            scenes = [scene for batch in batches_of("city-val", CITY_VAL["seed"], count) for scene in batch]
            planner = GuardedPlanner(make(), Link(print), 0.0)
            with torch_threads(1):
                rows = [row for n in range(0, count, 60) for row in drive_and_count(planner, scenes[n : n + 60])]
            write_json(path, {"rows": rows})
        scores = columns(read_json(path)["rows"])
        return {**scores, "success": 100 - scores["failure"]}


def drive_and_count(planner, scenes):
    simulator = driving.VectorSimulator(scenes, threads=1)
    at_fault, touching = np.zeros(len(scenes)), np.zeros(len(scenes), bool)
    planner.reset(0)
    while len(rows := np.flatnonzero(~simulator.done).tolist()):
        answers = dict(zip(rows, planner.act(simulator, rows)))
        simulator.advance([answers.get(row) for row in range(len(scenes))])
        if simulator.collision[rows].any():
            at_fault[rows] += (measure(simulator).at_fault * ~touching)[rows]
        touching = simulator.collision
    for row, scene in enumerate(scenes):
        counts = {key: getattr(planner.wrapper, key)[scene.id] for key in ("plans", "acted") if planner.wrapper}
        yield {**judge(scene, simulator.rollout(row, copy=False)).scores, "at_fault": at_fault[row], **counts}


@functools.lru_cache(1)
def batches_of(name, seed, count):
    scenes = driving.load_scenes(name, seed=seed, limit=count)
    return [scenes[first : first + 230] for first in range(0, count, 230)]


def saved(scenes, folder):
    """As files, for a command."""
    folder.mkdir(parents=True, exist_ok=True)
    for scene in scenes:
        if not (path := folder / f"{scene.id}.scene.npz").exists():
            driving.save_scene(scene, path)
    return folder


def columns(rows):
    scores = {key: np.array([row.get(key, np.nan) for row in rows]) for key in {key for row in rows for key in row}}
    hits = sum(values for key, values in scores.items() if key.startswith("ds_collisions"))
    return {**scores, "collision": 100.0 * (hits > 0), "failure": 100.0 * (1 - scores["ds_success"])}


def curves(run):
    return [json.loads(line) for line in (run / "curves.jsonl").read_text().splitlines()]


def minutes_of(folders):
    return [curves(run)[-1]["seconds"] / 60 for run in folders]


def means(scores):
    """By arm and figure, each seed's."""
    return {
        arm: {key: [one[key].mean() for one in its] for key in its[0] if key != "log"} for arm, its in scores.items()
    }


def lab_parser(description, name):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=os.environ.get("DRIVING_TEST_DATA"))
    parser.add_argument("--cache", type=Path, default=cache_folder() / name)
    parser.add_argument("--start", type=Path)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1.0)
    return parser


def run_studies(description, name, studies, *needing_data):
    studies, parser = {study.__name__: study for study in studies}, lab_parser(description, name)
    parser.add_argument("studies", nargs="*", default=list(studies))
    arguments = parser.parse_args()
    if not set(arguments.studies) <= set(studies) or (
        set(needing_data) & set(arguments.studies) and not arguments.data
    ):
        parser.error(f"the studies are {', '.join(studies)}, and --data is needed by {' and '.join(needing_data)}")
    lab = Lab(arguments)
    for study in arguments.studies:
        studies[study](lab)
    header = [["Planner", "Figure", "Mean", "By seed", "Against", "Difference (95% interval)"], ["---"] * 6]
    print("\n".join(f"| {' | '.join(cells)} |" for cells in header + lab.rows))
    print(json.dumps(lab.figures))
