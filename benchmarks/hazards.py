"""Do the hazards bite at every speed, and does the expert get through them?

    python benchmarks/hazards.py [SCENES...] [--maps DIR] [--seeds N...] [--speeds V...] [--ramp A] [--no-expert]

Drives each scene as `blind` does, at the speed limit and at each of the speeds, and runs `expert`. It prints Markdown
tables by speed and by scenario type. A success is the whole route with no infraction.
"""

import argparse
import tempfile

import numpy as np

import driving
from driving.geometry.poses import DT, to_local
from driving.geometry.vehicle import VX
from driving.metrics.driving_score import driving_score
from driving.scenarios.hazards.catalogue import CATALOGUE
from driving.scenarios.hazards.site import DEFAULT_SPEED
from driving.scene.versions import SUITE_VERSION

SPEEDS = [1, 1.5, 2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 7, 8.5, 10, 12, 14, 17, 20, 25]
TIMES = DT * np.arange(1, 41)


def blind_scores(scene, speeds, ramp, version):
    """(1 + n, 2) Driving Score and success in percent: at the limit, then at each speed. All drive in one batch."""
    route, simulator = scene.route, driving.VectorSimulator([scene] * (1 + len(speeds)), threads=1)
    while not simulator.done.all():
        ego, progress = simulator.ego, simulator.progress
        limit = np.nan_to_num(route.speed_limit[route.index_at(progress[:1])], nan=DEFAULT_SPEED)
        now, wanted = ego[:, VX, None], np.append(limit, speeds)[:, None]
        ahead = DT * np.cumsum(np.clip(wanted, now - ramp * TIMES, now + ramp * TIMES), axis=1)[:, 4::5]
        poses = route.poses_at((progress[:, None] + ahead).ravel()).reshape(len(ego), 8, 3)
        simulator.step(np.array([to_local(plan, state) for plan, state in zip(poses, ego)]))
    rows = [driving_score(scene, simulator.rollout(row), version).scores for row in range(len(simulator))]
    return [(row["driving_score"], 100 * row["ds_success"]) for row in rows]


def expert_scenes(arguments, options):
    with tempfile.TemporaryDirectory() as out:
        results = driving.bench(arguments.scenes, "expert", out=out, workers=arguments.workers, **options)
    score, success = results["summary"]["driving_score"], results["success_rate"]
    print(f"`expert`, seed {options['seed']}: Driving Score {score:.1f}, success {success:.1f}%\n")
    return [(scene.get("hazards"), 100 * scene["scores"].get("ds_success", 0.0)) for scene in results["scenes"]]


def print_row(*cells):
    print("|", " | ".join(cells), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="*", default=["val"])
    parser.add_argument("--maps")
    parser.add_argument("--only")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--speeds", type=float, nargs="*", default=SPEEDS, help="m/s")
    parser.add_argument("--ramp", type=float, default=np.inf, help="m/s² with which it reaches its speed")
    parser.add_argument("--suite-version", type=int, default=SUITE_VERSION)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--no-expert", action="store_true")
    arguments = parser.parse_args()
    kinds, blind, expert = [], [], []
    for seed in arguments.seeds:
        options = {name: getattr(arguments, name) for name in ("maps", "only", "limit", "suite_version")}
        for scene in driving.load_scenes(arguments.scenes, seed=seed, **options):
            kinds.append(scene.script.hazards.tolist())
            blind.append(blind_scores(scene, arguments.speeds, arguments.ramp, arguments.suite_version))
        expert += [] if arguments.no_expert else expert_scenes(arguments, {**options, "seed": seed})
    blind = np.array(blind)
    print_row("`blind` at, m/s", "The limit", *(f"{speed:g}" for speed in arguments.speeds))
    print_row(*["---"] * (2 + len(arguments.speeds)))
    for name, means in zip(("Driving Score", "Success, %"), blind.mean(0).T):
        print_row(name, *(f"{mean:.1f}" for mean in means))
    print("\n| Successes, % | `blind` at the limit | At its best speed | `expert` |\n| --- | --- | --- | --- |")
    for kind in sorted(kind for kind in CATALOGUE if [kind] in kinds):
        successes = blind[[found == [kind] for found in kinds], :, 1].mean(0)
        experts = [success for found, success in expert if found == [kind]]
        name = kind if CATALOGUE[kind].adversary else f"{kind} (no adversary)"
        print_row(name, f"{successes[0]:.0f}", f"{successes.max():.0f}", f"{np.mean(experts):.0f}" if experts else "")


if __name__ == "__main__":
    main()
