"""Each kind of traffic, on logs that it was not trained on.

    python benchmarks/traffic.py SCENES... [--cache DIR] [--egos N] [--reward NAME=WEIGHT]... [--no-planners]

The logs are split in two, and each half is tested with the RIFT traffic that the other trained. Each log gives up
to N scenes, with other vehicles as the ego. Vehicles are watched around `expert`; see `training/traffic/conduct.py`.
The aggressive style goes on from the tuned one. Runs are kept in the cache, and resume.
"""

import argparse
import itertools
import json
from pathlib import Path

import numpy as np

import driving
from driving.runs.statistics import interval
from driving.support.files import cache_folder
from driving.training.traffic.conduct import conduct

# Chosen on nuScenes logs: about the strongest in which `expert` has no infraction in four scenes of five.
AGGRESSIVE = {"aggression": 3.5, "collision": 0.95, "courtesy": 0.0, "ttc": 0.3, "realism": 0.3, "lane_keeping": 0.3}
SHIPPED = ("replay", "idm", "selfplay")
PLANNERS = ("idm", "pdm-closed", "expert")
QUANTILES = np.linspace(0.0005, 0.9995, 1000)


def wasserstein(first, second):
    return float(np.abs(np.quantile(first, QUANTILES) - np.quantile(second, QUANTILES)).mean())


def halves_of(names, egos):
    logs = itertools.groupby(driving.load_scenes(names, other_egos=True), lambda scene: scene.log)
    logs = [list(scenes)[:egos] for _, scenes in logs]
    return [list(itertools.chain(*logs[half::2])) for half in range(2)]


def trained(scenes, folder, weights):
    options = {"settings": {"evaluations": 0}, "eval_scenes": scenes[:1]}
    driving.train("traffic", scenes, out=folder / "tuned", weights=weights, **options)
    driving.train("traffic", scenes, out=folder / "aggressive", init=folder / "tuned", weights=AGGRESSIVE, **options)
    learned = {"imitation": "tuned/imitation.safetensors", "tuned": "tuned", "aggressive": "aggressive"}
    return {**{name: name for name in SHIPPED}, **{name: str(folder / path) for name, path in learned.items()}}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="+", metavar="SCENES")
    parser.add_argument("--cache", type=Path, default=cache_folder() / "traffic-benchmark")
    parser.add_argument("--egos", type=int, default=8)
    parser.add_argument("--reward", action="append", default=[])
    parser.add_argument("--no-planners", action="store_true")
    args = parser.parse_args()
    halves = halves_of(args.scenes, args.egos)
    if not all(halves):
        parser.error("it takes two logs or more")
    weights = {name: float(weight) for name, weight in (pair.split("=") for pair in args.reward)}
    folds = [(halves[1 - n], trained(halves[n], args.cache / f"half-{n}", weights)) for n in range(2)]
    figures = {"scenes": sum(map(len, halves)), "logs": len({scene.log for half in halves for scene in half})}
    for name in folds[0][1]:
        parts = [conduct(scenes, kinds[name]) for scenes, kinds in folds]
        logs = [scenes[row].log for (scenes, _), part in zip(folds, parts) for row in part["scene"]]
        found = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        if name == "replay":
            humans = found
        figures[name] = {
            "vehicles": len(logs),
            "collision_rate": found["collided"].mean(),
            "collision_interval": interval(found["collided"].astype(float).tolist(), logs),
            "offroad_rate": found["offroad"].mean(),
            "speed_distance": wasserstein(found["speeds"], humans["speeds"]),
            "acceleration_distance": wasserstein(found["accelerations"], humans["accelerations"]),
            "headway_distance": wasserstein(found["headways"], humans["headways"]),
        }
        for planner in () if args.no_planners else PLANNERS:
            runs = [
                driving.bench(scenes, planner, traffic=kinds[name], out=args.cache / f"half-{n}" / f"{name}-{planner}")
                for n, (scenes, kinds) in enumerate(folds)
            ]
            rows = [scene["scores"] for run in runs for scene in run["scenes"] if scene["status"] == "ok"]
            routed = [row for row in rows if "driving_score" in row]  # a human that stood has no route to complete
            figures[name][planner] = {
                "driving_score": np.mean([row["driving_score"] for row in routed]),
                "cls": np.mean([row["cls"] for row in rows]),
                "completed": np.mean([row["ds_completion"] > 99 for row in routed]),
                "without_infraction": np.mean([row["driving_score"] >= row["ds_completion"] for row in routed]),
            }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
