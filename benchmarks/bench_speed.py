"""Time the whole `driving bench` command beside that of an earlier commit.

    python benchmarks/bench_speed.py LOGS... [--parts store logs threads first-run listing] [--scores-as COMMIT]

Each side has a cache of its own. Before a timed run, one of two scenes warms its kernels, and then the cache loses all
else: the humans' results and the logs that were read. Both read the same store. All parts take about 30 minutes.
"""

from __future__ import annotations

import argparse
import io
import json
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np

REPOSITORY = Path(__file__).resolve().parents[1]
PARTS = ("store", "logs", "threads", "first-run", "listing")
PLANNERS = """
import numpy as np

TIMES = 0.5 * np.arange(1, 9)


class One:
    def plan(self, observation):
        return np.outer(TIMES, [observation.speed, 0.0, 0.0])


class Batch:
    def plan_batch(self, observations):
        return [np.outer(TIMES, [observation.speed, 0.0, 0.0]) for observation in observations]
"""


class Side:
    """One version of the package, with its own cache."""

    def __init__(self, tree: Path, folder: Path, name: str) -> None:
        self.folder, self.cache, self.out = folder, folder / f"home-{name}" / "cache", folder / f"run-{name}"
        self.environment = {**os.environ, "PYTHONPATH": str(tree), "DRIVING_HOME": str(self.cache.parent)}
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def run(self, *arguments: object) -> float:
        command, began = [sys.executable, "-m", "driving", *map(str, arguments)], time.perf_counter()
        done = subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
        return time.perf_counter() - began

    def bench(self, *arguments: object, keep: tuple[str, ...] = ("kernels",)) -> float:
        if keep:  # the other side's run may have pushed this one's libraries and kernels out of memory
            self.run("bench", *arguments, "--limit", 2, "--out", self.out, "--overwrite")
        for path in [self.out, *(one for one in self.cache.glob("*") if one.name not in keep)]:
            shutil.rmtree(path, ignore_errors=True)
        os.sync()
        return self.run("bench", *arguments, "--out", self.out)

    def scores(self) -> list:
        scenes = json.loads((self.out / "results.json").read_text())["scenes"]
        return [[scene.get(key) for key in ("id", "scores", "events", "human", "human_events")] for scene in scenes]


def checkout(commit: str, folder: Path) -> Path:
    archive = subprocess.run(["git", "archive", commit, "driving"], cwd=REPOSITORY, capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder / commit)
    return folder / commit


def compare(sides: list[Side], repeats: int, *arguments: object, keep: tuple[str, ...] = ("kernels",)) -> dict:
    """Medians of runs that take turns, since a machine's speed drifts. The third side only gives its scores."""
    before, now, *reference = sides
    pairs: list[list[float]] = []
    while len(pairs) < repeats and sum(map(sum, pairs)) < 100:  # s; a slow case is repeated less
        pairs.append([side.bench(*arguments, keep=keep) for side in (before, now)])
    old, new = (statistics.median(seconds) for seconds in zip(*pairs))
    figures = {
        "scenes": sum(bool(scene[1]) for scene in now.scores()),
        "seconds_before": round(old, 2),
        "seconds": round(new, 2),
        "times_as_fast": round(old / new, 2),
        "each_pair": [round(first / second, 2) for first, second in pairs],
    }
    for side in reference:
        side.bench(*arguments)
        figures["same_scores"] = side.scores() == now.scores()
    return figures


def threads(logs: list[str], batch: int) -> dict:
    """The simulator alone, as `benchmarks/simulator.py` steps it."""
    from simulator import batch_with_controls, rates

    import driving

    rows, controls = batch_with_controls(driving.load_scenes(logs), batch)
    pairs = np.array(list(islice(zip(*(rates(rows, controls, "replay", count) for count in (1, 2))), 25)))
    (one, two), ratio = np.median(pairs, axis=0), float(np.median(pairs[:, 1] / pairs[:, 0]))
    return {"one_thread": round(one), "two_threads": round(two), "times_as_fast": round(ratio, 2)}


def listing(logs: list[str], folder: Path, count: int = 2000) -> dict:
    """Links to Argoverse 2's forecasting logs, under new ids."""
    from driving.eval.execution.ray_scenes import listing_workers
    from driving.logs.av2_forecasting import files
    from driving.scenarios.listing import list_scenes

    found = [files(Path(ref.path)) for ref in list_scenes(logs).refs if ref.kind == "av2-forecasting"]
    for number in range(count):
        place, (log, road_map) = folder / "many" / str(number), found[number % len(found)]
        place.mkdir(parents=True)
        (place / f"scenario_{number}.parquet").symlink_to(log)
        (place / f"log_map_archive_{number}.json").symlink_to(road_map)
    seconds = {}
    for name, workers in (("one_process", None), ("two_workers", listing_workers(None, 2))):
        began = time.perf_counter()
        assert len(list_scenes(folder / "many", workers=workers).refs) == count
        seconds[name] = round(time.perf_counter() - began, 2)
    return {"logs": count, **seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("logs", nargs="+", type=os.path.abspath)
    parser.add_argument("--against", default="34f4b51", help="the earlier commit")
    parser.add_argument("--scores-as", metavar="COMMIT", help="a commit whose scores and events must be the same")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--scenes", type=int, default=1000, help="in the store")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="to keep the store and the kernels in between calls")
    args, results = parser.parse_args(), {}

    def note(name: str, figures: dict) -> None:
        results[name] = figures
        print(name, figures, file=sys.stderr, flush=True)

    with tempfile.TemporaryDirectory() as temporary:
        folder = (args.folder or Path(temporary)).absolute()
        before, now = Side(checkout(args.against, folder), folder, args.against), Side(REPOSITORY, folder, "now")
        sides = [before, now, *(Side(checkout(one, folder), folder, one) for one in filter(None, [args.scores_as]))]
        (folder / "trivial.py").write_text(PLANNERS)
        for side in (before, now):
            side.bench("demo")
        if "first-run" in args.parts:
            note("first run", compare(sides, args.repeats, keep=()))
        if "store" in args.parts:
            store = folder / f"store-{args.scenes}"
            now.run("data", "convert", "demo", "--limit", args.scenes, "--out", store)
            now.bench(store, "--planner", "constant-velocity")
            for planner in ("constant-velocity", "trivial.py:Batch", "trivial.py:One", "pdm-closed"):
                note(f"store, {planner}", compare(sides, args.repeats, store, "--planner", planner))
        if "logs" in args.parts:
            for side in (before, now):
                side.bench(*args.logs, "--other-egos")
            for planner in ("trivial.py:One", "pdm-closed"):
                run = *args.logs, "--other-egos", "--planner", planner
                note(f"logs, {planner}", compare(sides, args.repeats, *run))
        if "threads" in args.parts:
            for batch in (256, 1024):
                note(f"threads, {batch} rows", threads(args.logs, batch))
        if "listing" in args.parts:
            note("listing", listing(args.logs, Path(temporary)))
    print(json.dumps(results))


if __name__ == "__main__":
    main()
