"""Do the hazards bite, and does the expert get through them?

    python benchmarks/hazards.py [SCENES...] [--maps DIR] [--seeds N...] [--limit N] [--no-blind]

Runs `expert`, and a planner that follows the route blindly, and prints each scenario type's share of successes as a
Markdown table. A success is the whole route with no infraction.
"""

import argparse
import json
import resource
import tempfile
from collections import defaultdict

import numpy as np

import driving
from driving.scenarios.hazards.catalogue import CATALOGUE


def run(arguments, seed, blind):
    with tempfile.TemporaryDirectory() as out:
        options = {"maps": arguments.maps, "limit": arguments.limit, "only": arguments.only, "seed": seed, "out": out}
        return driving.bench(arguments.scenes, "expert", planner_args={"blind": blind}, **options)


def success_by_type(runs):
    found = defaultdict(list)
    for scene in (scene for results in runs for scene in results["scenes"]):
        if len(scene.get("hazards", [])) == 1:
            found[scene["hazards"][0]].append(scene["scores"].get("ds_success", 0.0))
    return {kind: float(np.mean(values)) for kind, values in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="*", default=["val"])
    parser.add_argument("--maps")
    parser.add_argument("--only")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--no-blind", action="store_true")
    arguments = parser.parse_args()
    experts = [run(arguments, seed, False) for seed in arguments.seeds]
    blinds = [] if arguments.no_blind else [run(arguments, seed, True) for seed in arguments.seeds]
    expert, blind = success_by_type(experts), success_by_type(blinds)
    print("| Type | Adversary | Blind | `expert` |\n| --- | --- | --- | --- |")
    for kind in sorted(expert):
        shares = [f"{table[kind]:.0%}" if kind in table else "" for table in (blind, expert)]
        print(f"| {kind} | {'yes' if CATALOGUE[kind].adversary else 'no'} | {' | '.join(shares)} |")
    adversaries = [kind for kind in expert if CATALOGUE[kind].adversary]
    figures = {
        "expert_driving_score": [results["summary"]["driving_score"] for results in experts],
        "expert_success_rate": [results["success_rate"] for results in experts],
        "blind_driving_score": [results["summary"]["driving_score"] for results in blinds],
        "types_that_blind_mostly_passes": [kind for kind in adversaries if blind.get(kind, 0.0) >= 0.5],
        "types_that_expert_mostly_fails": [kind for kind in adversaries if expert[kind] <= 0.5],
        "expert_plan_ms": [results["timing"]["plan_ms"] for results in experts],
        "seconds": [results["timing"]["seconds"] for results in experts],
        "largest_process_mb": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
