"""What --planner-python adds to a step, and whether the scores stay the same.

    python benchmarks/planner_python.py PYTHON... [--scenes demo] [--limit 4]

examples/my_planner.py drives in closed loop, in this process and in each PYTHON. The time is that of the planner's
call, from a finished observation to its checked answer, in the quickest of three rounds. The CPU time is that of both
processes over all rounds, the runner's start included, and tells more on a busy machine.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
from pathlib import Path

import driving
from driving.eval.modes.closed_loop import drive
from driving.planners.guard import GuardedPlanner
from driving.planners.loading import load_planner
from driving.planners.remote import find_python
from driving.support.worker import Link

PLANNER = f"{Path(__file__).parents[1] / 'examples' / 'my_planner.py'}:RouteFollower"
VERSIONS = "import sys, numpy; print('Python', sys.version.split()[0], 'numpy', numpy.__version__)"


def measure(scenes: list[driving.Scene], python: str | None) -> tuple[float, float, list]:
    """Milliseconds a step, by the clock and of CPU, and each scene's scores."""
    began = sum(os.times()[:4])
    planner, rounds = GuardedPlanner(load_planner(PLANNER, {}, python), Link(print), 0.0), []
    for _ in range(3):
        planner.seconds, planner.plans, scores = 0.0, 0, []
        for scene in scenes:
            planner.reset(0)
            (rollout,) = drive(driving.VectorSimulator([scene], threads=1), planner)
            scores.append(driving.score_rollout(scene, rollout))
        rounds.append(1e3 * planner.seconds / planner.plans)
    if python is not None:
        planner._planner._close()
    return min(rounds), 1e3 * (sum(os.times()[:4]) - began) / (3 * planner.plans), scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pythons", nargs="+")
    parser.add_argument("--scenes", default="demo")
    parser.add_argument("--limit", type=int, default=4)
    args = parser.parse_args()
    scenes = driving.load_scenes(args.scenes, limit=args.limit)
    measure(scenes[:1], None)  # loads the kernels
    (own, own_cpu, expected), found = measure(scenes, None), {}
    for python in map(find_python, args.pythons):
        took, cpu, scores = measure(scenes, python)
        name = subprocess.check_output([python, "-c", VERSIONS], text=True).strip()
        found[name] = {
            "added_ms": round(took - own, 3),
            "added_cpu_ms": round(cpu - own_cpu, 3),
            "same_scores": scores == expected,
        }
    print(json.dumps({"in_process_ms": round(own, 3), **found}))


if __name__ == "__main__":
    main()
