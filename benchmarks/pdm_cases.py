"""Score golden cases through the public scorer, or time it on them.

python benchmarks/pdm_cases.py CASE... --out DIR
python benchmarks/pdm_cases.py CASE... --time [--navsim COMMAND]...
"""

from __future__ import annotations

import argparse
import functools
import json
import subprocess
import tempfile
import time
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
from golden import case_scene

import driving

METRICS = ("pdms", "epdms")


def case_scores(path: Path) -> dict[str, np.ndarray]:
    """Reads only the case's inputs."""
    scene = case_scene(path)
    with np.load(path, allow_pickle=False) as case:
        plans, previous, human = case["plans"][None], case["prev_plans"][None], case["human_plan"][None, None]
    total, parts = driving.Scorer([scene], "pdms").score([scene.id], plans)
    out = {f"v1_{name}": value[0] for name, value in {**parts, "pdms": total}.items()}
    for prefix, human_filter in (("v2_", False), ("v2_filtered_", True)):
        scorer = driving.Scorer([scene], "epdms", human_filter=human_filter)
        total, parts = scorer.score([scene.id], plans, previous_plans=previous)
        totals = {"epdms": total, "epdms_no_ec": scorer.score([scene.id], plans).total}
        out.update({prefix + name: value[0] for name, value in {**parts, **totals}.items()})
    parts = driving.Scorer([scene], "epdms", human_filter=False).score([scene.id], human).parts
    out.update({f"v2_human_{name}": parts[name][0, 0] for name in ("nc", "dac", "ddc", "tlc", "ttc", "lk")})
    return {key: value for key, value in out.items() if not key.endswith(("_valid", "filtered_ec"))}


def seconds(work, clock=time.process_time, repeats: int = 15) -> float:
    """The median of several runs."""
    times = []
    for _ in range(repeats):
        began = clock()
        work()
        times.append(clock() - began)
    return float(np.median(times))


def per_plan_ms(scorer: driving.Scorer, plans: np.ndarray) -> float:
    """One call for each scene's 64 plans, going round the scenes."""

    def work() -> None:
        for _ in range(4):
            for scene_id, batch in zip(scorer.ids, plans):
                scorer.score([scene_id], batch[None])

    return 1e3 * seconds(work) / (4 * plans.shape[0] * plans.shape[1])


def moved(scene: driving.Scene, number: int) -> driving.Scene:
    """A copy a little to the east, so that the store can share nothing between copies."""

    def east(values: np.ndarray) -> np.ndarray:
        return values + 0.37 * number * (np.arange(values.shape[-1]) == 0)

    road, navsim = scene.road_map, scene.navsim
    lanes = replace(road.lanes, outline=[east(ring) for ring in road.lanes.outline])
    return replace(
        scene,
        id=f"{scene.id}-{number}",
        ego=east(scene.ego),
        road_map=replace(road, lanes=lanes, areas=[east(ring) for ring in road.areas]),
        route=replace(scene.route, centerline=east(scene.route.centerline)),
        tracks=replace(scene.tracks, states=east(scene.tracks.states)),
        navsim=replace(navsim, reference_plan=east(navsim.reference_plan), history=east(navsim.history)),
    )


def shuffled_ms(scenes: list[driving.Scene], plans: np.ndarray, size: int) -> float:
    """Wall time of a call with 8 plans, on a scene that this scorer has never read. The slower metric counts."""
    with tempfile.TemporaryDirectory() as folder:
        ids = []
        for number in range(size):
            scene = moved(scenes[number % len(scenes)], number)
            driving.save_scene(scene, Path(folder, "scenes", f"{number}.scene.npz"))
            ids.append(scene.id)
        driving.convert(Path(folder, "scenes"), Path(folder, "store"))
        print(f"store: {size} scenes, {Path(folder, 'store', 'data.bin').stat().st_size / 1e6:.0f} MB")
        times = []
        for metric in METRICS:
            scorer, rng = driving.Scorer(Path(folder, "store"), metric), np.random.default_rng(0)
            calls = [([ids[n]], plans[n % len(scenes), rng.choice(64, 8)][None]) for n in rng.permutation(size)]
            scorer.score(*calls[0])  # opens the store
            began = time.perf_counter()
            for call in calls[1:]:
                scorer.score(*call)
            times.append((time.perf_counter() - began) / (size - 1))
    return 1e3 * max(times)


def report_scaling(scorer: driving.Scorer, plans: np.ndarray) -> None:
    ids, batch = (np.resize(part, (256, *np.shape(part)[1:])) for part in (scorer.ids, plans))
    # In turns, so that a slow spell of the machine falls on both.
    calls = [functools.partial(scorer.score, ids.tolist(), batch, threads=n) for n in (1, 2)]
    one, two = np.median([[seconds(call, time.perf_counter, 1) for call in calls] for _ in range(41)], axis=0)
    peaks = []
    for count in (64, 8192):
        tracemalloc.start()  # kernels allocate nothing, so this sees all
        scorer.score(scorer.ids[:1], np.resize(plans[0], (1, count, 8, 3)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    extra = (peaks[1] - peaks[0]) / 1e6
    print(f"{scorer.metric}: two threads are {one / two:.2f} times one; 8,192 plans take {extra:.1f} MB more than 64")


def report_navsim(command: str, cases: list[Path], ours: dict[str, float]) -> None:
    arguments = subprocess.list2cmdline(["time", *map(str, cases), "--batches", "64"])
    output = subprocess.run(f"{command} {arguments}", shell=True, check=True, stdout=subprocess.PIPE).stdout
    rows = [json.loads(line) for line in output.splitlines()]
    theirs = np.mean([row["64_interpolate"] + row["64_simulate"] + row["64_score"] for row in rows])
    metric = "pdms" if rows[0]["version"] == "v1" else "epdms"
    print(f"{metric}: NAVSIM takes {theirs:.2f} ms a plan, {theirs / ours[f'{metric}_ms']:.0f} times as long")


def time_cases(cases: list[Path], store_size: int, navsim: list[str]) -> dict[str, float]:
    scenes = [case_scene(path) for path in cases]
    plans = np.array([np.resize(np.load(path)["plans"], (64, 8, 3)) for path in cases])
    result = {}
    for metric in METRICS:
        scorer = driving.Scorer(scenes, metric)
        scorer.score(scorer.ids, plans)
        result[f"{metric}_ms"] = per_plan_ms(scorer, plans)
        report_scaling(scorer, plans)
    for command in navsim:
        report_navsim(command, cases, result)
    return {**result, "shuffled_ms": shuffled_ms(scenes, plans, store_size)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", type=Path, help=".npz files, or folders of them")
    parser.add_argument("--out", type=Path, help="write each case's scores to a file of its name in this folder")
    parser.add_argument("--time", action="store_true")
    parser.add_argument("--store-size", type=int, default=1000, help="scenes in the store behind shuffled_ms")
    parser.add_argument("--navsim", action="append", default=[], help="a command that runs navsim_oracle.py")
    args = parser.parse_args()
    args.cases = [case for path in args.cases for case in (sorted(path.glob("*.npz")) if path.is_dir() else [path])]
    if not args.out and not args.time:
        parser.error("give --out DIR or --time")
    if args.out:
        if any(args.out.resolve() == path.resolve().parent for path in args.cases):
            parser.error("--out would overwrite the cases")
        args.out.mkdir(parents=True, exist_ok=True)
        for path in args.cases:
            np.savez(args.out / path.name, **case_scores(path))
    print(json.dumps(time_cases(args.cases, args.store_size, args.navsim) if args.time else {"cases": len(args.cases)}))


if __name__ == "__main__":
    main()
