"""How like real streets the generated suites are, and how hard `city-val` is.

    python benchmarks/city.py streets LOGS... [--limit N]
    python benchmarks/city.py planners [--suite city-val] [--limit N] [--cache DIR]

`streets` measures each scene around its logged or reference drive, over 15 s at most; `train` has neither, and is
measured around `expert`. `planners` gives success rates. The blind follower ignores everything but its route.
"""

import argparse
import functools
import json
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from hazards import blind_scores

import driving
from driving.augment.drives import main_drive
from driving.geometry.path import project_points
from driving.metrics.lane_lines import lane_lines
from driving.scenarios.listing import list_scenes
from driving.scenarios.loader import Loader
from driving.scene.lane_index import lane_index
from driving.scene.moments import logged_steps
from driving.scene.scene import replayed_tracks
from driving.scene.versions import SUITE_VERSION
from driving.support.files import cache_folder

PLANNERS = ("expert", "selfplay", "log-replay", "pdm-closed", "learned", "idm", "constant-velocity")
SPEEDS = [2, 3, 4, 5, 6, 8, 10, 13, 17]


def measures(scene):
    if logged_steps(scene) < 10:
        scene = main_drive(scene, 1, "replay", 0).scene
    steps, lanes = min(logged_steps(scene), 150), scene.road_map.lanes
    ego, log = scene.human[:steps], replayed_tracks(scene, steps)
    steps = len(ego)
    near = log.valid & (np.linalg.norm(log.states[..., :2] - ego[:, :2], axis=-1) < 40.0)
    seen, cars = near.any(1), log.kind == driving.AgentKind.VEHICLE
    middles = log.states[..., :2].sum(1) / np.maximum(log.valid.sum(1), 1)[:, None]
    wander = np.linalg.norm(log.states[..., :2] - middles[:, None], axis=-1) * log.valid
    standing = cars & seen & (wander.max(1, initial=0.0) < 1.0)
    arcs, aside = project_points(scene.route.path_index, middles[standing])
    ahead = (arcs > scene.route.progress(ego[:1])[0]) & (arcs < scene.route.progress(ego[-1:])[0])
    clearance = (aside - log.size[standing, 1] / 2 - scene.vehicle.width / 2)[ahead]
    found = lane_index(lanes).near(ego, 2.0)
    under = np.unique(found.best(found.distance).lane)
    plain = under[~lanes.in_junction[under]]
    widths = driving.RoadMap(lanes).shapes[plain]
    widths = np.array([one.area for one in widths]) / lane_lines(lanes).lengths[plain]
    return {
        "Moving vehicles within 40 m": near[cars & ~standing].sum() / steps,
        "Standing vehicles within 40 m": near[standing].sum() / steps,
        "Pedestrians within 40 m": near[log.kind == driving.AgentKind.PEDESTRIAN].sum() / steps,
        "Passes a standing vehicle within 0.5 m of the centerline's box, %": 100.0 * (clearance < 0.5).any(),
        "Tracks that appear or vanish, %": 100.0 * (~log.valid[seen].all(1)).mean() if seen.any() else np.nan,
        "Wander of standing vehicles, cm": 100 * wander[standing].sum() / max(log.valid[standing].sum(), 1) or np.nan,
        "Starts at rest, %": 100.0 * (abs(ego[0, 3]) < 0.5),
        "Mean speed, m/s": ego[:, 3].mean(),
        "Has speed limits, %": 100.0 * np.isfinite(scene.route.speed_limit).any(),
        "Has signals, %": 100.0 * (len(scene.signals.lane) > 0),
        "Lane width, m": widths.mean() if len(widths) else np.nan,
    }


def streets(arguments):
    sources = {"Real logs": driving.load_scenes(arguments.logs, other_egos=True)}
    sources["`train`"] = driving.load_scenes("train", limit=arguments.limit or 200)
    sources["`city-train`"] = driving.load_scenes("city-train", only="Plain", limit=arguments.limit or 200)
    rows = {name: [measures(scene) for scene in scenes] for name, scenes in sources.items()}
    keys = list(rows["Real logs"][0])
    figures = {key: {name: float(np.nanmean([row[key] for row in its])) for name, its in rows.items()} for key in keys}
    print("| |", " | ".join(rows), "|\n|" + " --- |" * 4)
    for key, values in figures.items():
        print("|", key, "|", " | ".join(f"{value:.1f}" for value in values.values()), "|")
    return figures


def blind(ref, speeds):
    return [success for _, success in blind_scores(Loader().load(ref), speeds, np.inf, SUITE_VERSION)]


def planners(arguments):
    figures, options = {}, {"limit": arguments.limit, "seed": arguments.seed}
    for name in arguments.planners:
        out = arguments.cache / f"{arguments.suite}-{arguments.seed}-{arguments.limit}-{name}"
        results = driving.bench(arguments.suite, name, out=out, workers=arguments.workers, **options)
        plain = [100 * one["scores"].get("ds_success", 0.0) for one in results["scenes"] if not one["hazards"]]
        figures[name] = {"success": results["success_rate"], "plain": float(np.mean(plain)), **results["summary"]}
        print(f"| `{name}` |", " | ".join(f"{value:.1f}" for value in figures[name].values()), "|", flush=True)
    if arguments.speeds:
        with ProcessPoolExecutor(arguments.workers) as pool:
            drive = functools.partial(blind, speeds=arguments.speeds)
            rates = np.mean(list(pool.map(drive, list_scenes(arguments.suite, **options).refs, chunksize=8)), axis=0)
        figures["blind"] = dict(zip(["limit", *map(str, arguments.speeds)], rates.tolist()))
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=["streets", "planners"])
    parser.add_argument("logs", nargs="*")
    parser.add_argument("--suite", default="city-val")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--planners", nargs="*", default=PLANNERS)
    parser.add_argument("--speeds", type=float, nargs="*", default=SPEEDS, help="of the blind follower, in m/s")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--cache", type=Path, default=cache_folder() / "city-benchmark")
    arguments = parser.parse_args()
    print(json.dumps((streets if arguments.study == "streets" else planners)(arguments)))


if __name__ == "__main__":
    main()
