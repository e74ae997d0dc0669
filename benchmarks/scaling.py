"""What a scene costs a worker and the driver, and so what 100,000 scenes take on 100 cores.

    python benchmarks/scaling.py [LOGS] [--planner pdm-closed] [--scenes 10000]

Run it from the repository's root, with the kernels compiled. LOGS is a folder of logs; without it, `demo` is used. All
times are CPU times. A few scenes are really run, and the worker's messages recorded. Two workers on the tests' local
Ray cluster then play those back under new ids, as fast as they can, so the driver does all its usual work for --scenes
scenes. A tenth as many are also played back with a call to Ray for each.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import itertools
import json
import resource
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

import driving
from driving.eval.execution.dispatch import Dispatcher
from driving.eval.execution.messages import (
    BatchBegun,
    BatchDriven,
    Job,
    PlannerLoaded,
    RolloutFile,
    ScenesFinished,
    Task,
)
from driving.eval.execution.ray_runner import run_on_nodes
from driving.eval.execution.runner import MODES, Runner, source_of
from driving.eval.report.page import write_report
from driving.eval.results import assemble_results
from driving.logs.readers import READERS, open_recording
from driving.runs.folder import write_results
from driving.runs.journal import RunJournal
from driving.runs.rollouts import rollout_path
from driving.scenarios.discovery import discover
from driving.scenarios.generated.suites import SIZES
from driving.scenarios.listing import Listing, list_scenes
from driving.scenarios.refs import stamp_of
from driving.support.cluster.bundle import pack
from driving.support.cluster.connection import connect
from driving.support.cluster.supervisor import longest_call
from driving.support.files import write_atomically
from driving.support.imports import uncollected
from driving.support.pool import run_here
from driving.support.progress import Progress

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.ray_cluster import local_cluster

SCENES, CORES, REAL, JOBS = 100_000, 100, 8, 16


@contextlib.contextmanager
def timed(costs: dict, name: str, count: int):
    """Milliseconds of this process, with all its threads, for each of `count` scenes."""
    began = time.process_time()
    yield
    costs[name] = round(1e3 * (time.process_time() - began) / count, 4)


def record(refs: list, config: dict, folder: Path, costs: dict) -> list:
    """Each scene's entry before and after its run, and its rollout."""
    settings = folder, config, config["planner"], {}, 30.0, None, 1
    with timed(costs, "worker", len(refs)):
        messages = list(run_here(Runner, settings, deque(Task((Job(ref),), 1) for ref in refs)))
    begun = {one["id"]: one for _, _, sent in messages if isinstance(sent, BatchBegun) for one in sent.entries}
    entries = [one for _, _, sent in messages if isinstance(sent, ScenesFinished) for one in sent.entries]
    entries = [entry for entry in entries if entry["status"] == "ok"]
    return [(begun[entry["id"]], entry, rollout_path(folder, entry["id"]).read_bytes()) for entry in entries]


def player(link, recorded: list):
    link.post(PlannerLoaded(privileged=False, batched=False))

    def play(task: Task) -> None:
        for ref, _ in task.jobs:
            before, after, rollout = recorded[int(ref.key) % len(recorded)]
            own = {"id": ref.id, "log": ref.key, "source": source_of(ref)}
            link.post(BatchBegun([{**before, **own}]))
            link.post(BatchDriven([ref.id], 1.0, [0.0] * 7, 0.001))
            link.post(RolloutFile(ref.id, rollout))
            link.post(ScenesFinished([{**after, **own}]))

    return play


def collect(cluster, recorded: list, refs: list, config: dict, folder: Path, most_jobs: int) -> dict:
    with contextlib.closing(RunJournal(folder, config, False)) as journal:
        dispatcher = Dispatcher(refs, journal, {}, MODES["closed-loop"].HEADLINE, None, 30.0)
        start = functools.partial(run_on_nodes, cluster, pack(), folder, player, [recorded])
        dispatcher.run(start, 1, Progress("", visible=False), most_jobs=most_jobs)
    return dispatcher.entries


def measure(source: str, planner: str, count: int, folder: Path) -> dict:
    costs: dict = {}
    small = driving.bench(source, planner, limit=1, workers=1, out=folder / "small", progress=False)
    config, real = small["config"], list_scenes(source, limit=REAL).refs
    record(real[:1], config, folder / "warm", {})  # loads the kernels
    recorded = record(real, config, folder / "real", costs)
    listed = len(list_scenes(source, limit=count).refs)
    with timed(costs, "listing", listed):
        list_scenes(source, limit=count)
    with timed(costs, "of_which_in_the_driver", listed):  # the workers read the logs, and it finds and stamps them
        for kind, path in itertools.islice(discover(source), listed) if source not in SIZES else ():
            stamp_of(open_recording(kind, path).files() if kind in READERS else [path])
    driving.convert(source, folder / "store", limit=2, workers=1, progress=False)
    index = folder / "store" / "index.jsonl"
    line = json.loads(index.read_text().splitlines()[0])
    index.write_text("".join(json.dumps({**line, "id": str(n), "rank": n}) + "\n" for n in range(count)))
    with timed(costs, "listing_a_store", count):
        list_scenes(folder / "store")

    refs, run = [real[0]._replace(key=str(number)) for number in range(count)], folder / "run"
    with local_cluster() as nodes, connect(nodes.address) as cluster:
        with timed(costs, "collecting_one_by_one", count // 10):
            collect(cluster, recorded, refs[: count // 10], config, folder / "singly", 1)
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        with timed(costs, "collecting", count):
            entries = collect(cluster, recorded, refs, config, run, JOBS)
    journal = RunJournal(folder / "parts", config, False)
    with contextlib.closing(journal), timed(costs, "of_which_journal", count):
        for entry in entries.values():
            journal.append({"privileged": False, "entry": entry})
    with timed(costs, "of_which_rollout_files", count // 10):
        for number in range(count // 10):
            write_atomically(rollout_path(folder / "parts", str(number)), recorded[number % len(recorded)][2])

    with uncollected():
        with timed(costs, "statistics", count):
            results = assemble_results(config, Listing(refs), entries, False, None, None)
        results["timing"] = small["timing"]
        with timed(costs, "report", count):
            write_report(run, results)  # its six replays, a fixed cost, find no such scenes
        with timed(costs, "results_files", count):
            write_results(run, results)
    size = sum(path.stat().st_size for path in run.rglob("*") if path.is_file())
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory  # kB on Linux
    return {
        "ms_a_scene": costs,
        "listed": listed,
        "disk_kb_a_scene": round(size / count / 1e3, 1),
        "memory_kb_a_scene": round(grown / count, 1),
    }


def estimate(costs: dict) -> dict:
    """Seconds. The workers list, then the driver collects while the workers run, and then writes."""
    seconds = {name: cost * SCENES / 1e3 for name, cost in costs.items()}
    jobs, running = JOBS, seconds["worker"] / CORES
    call = (costs["collecting_one_by_one"] - costs["collecting"]) * jobs / (jobs - 1) / 1e3
    # Real scenes take long enough for a worker to report in mid-task.
    driver = seconds["collecting"] + call * seconds["worker"] / longest_call(CORES)
    phases = {
        "listing": max(seconds["listing"] / CORES, seconds["of_which_in_the_driver"]),
        "running": max(running, driver),
        "writing": seconds["statistics"] + seconds["report"] + seconds["results_files"],
    }
    return {
        "seconds": {name: round(value) for name, value in {**phases, "total": sum(phases.values())}.items()},
        "cores_that_one_driver_feeds": round(seconds["worker"] / driver),
        "driver_seconds_while_running": round(driver),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("logs", nargs="?", default="demo")
    parser.add_argument("--planner", default="pdm-closed")
    parser.add_argument("--scenes", type=int, default=10_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        found = measure(args.logs, args.planner, args.scenes, Path(folder))
    print(json.dumps({**found, "estimate": estimate(found["ms_a_scene"])}))


if __name__ == "__main__":
    main()
