"""Time `driving augment`, replay the recoveries that it stored, and see whether its memory grows.

    python benchmarks/augment.py SCENES...

Rates count the whole command, from its start to its exit, and are the median of three runs.
"""

from __future__ import annotations

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import shapely

import driving
from driving.augment.checks import Judge
from driving.augment.drives import main_drive
from driving.augment.folder import read_header
from driving.augment.recovery import FAR_DRAWS, FAR_KEPT, Recoverer
from driving.augment.settings import Settings
from driving.geometry.polylines import interpolate
from driving.geometry.poses import DT, to_local, to_world
from driving.geometry.vehicle import VX
from driving.scene.perturbation import draw_perturbations

# Prints the peak memory of the process that writes, and of the largest worker.
PEAKS = """import resource, sys, driving
driving.augment_scenes("train", sys.argv[1], limit=int(sys.argv[2]), workers=2, overwrite=True, progress=False)
print(*(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)))"""


def settings_of(folder: Path) -> Settings:
    config = read_header(folder)["config"]
    return Settings(**{name: config[name] for name in Settings.__dataclass_fields__})


def rows_per_second(scenes: list[str], folder: Path, *flags: str) -> float:
    command = [sys.executable, "-m", "driving", "augment", *scenes, "--out", str(folder), "--overwrite", *flags]
    runs = []
    for _ in range(3):
        began, before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([*command, "--workers", "2"], check=True, capture_output=True)
        runs.append((time.perf_counter() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before))
    seconds, processor = statistics.median_low(runs)
    summary = read_header(folder)["summary"]
    print(f"{' '.join(flags) or 'no images'}: {summary['kinds']} in {seconds:.1f} s, {processor:.1f} s of processor")
    return summary["rows"] / seconds


def replay(folder: Path, scenes: list[driving.Scene]) -> dict[str, np.ndarray]:
    """Put an ego in each recovery's stored state, and let the simulator track the stored target to its end.

    Gives, by row, whether it touched nothing and kept to the road, and the metres from the logged path at which it
    and the target itself end.
    """
    settings, found = settings_of(folder), {"safe": [], "ends": [], "target_ends": []}
    times, dense_times = np.append(0.0, settings.times), DT * np.arange(settings.reach + 1)
    for source in scenes:
        chosen = [("kind", "=", "recovery"), ("scene_id", "=", source.id)]
        if not (rows := pq.read_table(folder, columns=["step", "state", "target"], filters=chosen).to_pylist()):
            continue
        scene, starts, courses = main_drive(source, settings.span, settings.traffic, settings.seed).scene, [], []
        scene = replace(scene, route=replace(scene.route, goal=None))
        for row in rows:
            ego, target = scene.ego.copy(), np.array([[0.0, 0.0, 0.0], *row["target"]])
            ego[row["step"]], target[:, 2] = row["state"], np.unwrap(target[:, 2])
            starts.append(replace(scene, ego=ego, start=row["step"], steps=settings.reach))
            courses.append(to_world(interpolate(dense_times, times, target), ego[row["step"]]))
        simulator = driving.VectorSimulator(starts, record=False, threads=1)
        safe = ~simulator.collision & ~simulator.offroad
        for k in range(settings.reach):
            ahead = dense_times[: len(dense_times) - k]
            simulator.step([driving.Plan(to_local(c[k:], ego), ahead) for c, ego in zip(courses, simulator.ego)])
            safe &= ~simulator.collision & ~simulator.offroad
        path = shapely.LineString(scene.ego[:, :2])
        found["safe"] += safe.tolist()
        found["ends"] += shapely.distance(path, shapely.points(simulator.ego[:, :2])).tolist()
        found["target_ends"] += shapely.distance(path, shapely.points([course[-1, :2] for course in courses])).tolist()
    return {name: np.array(values) for name, values in found.items()}


def kept_of_full_range(scenes: list[driving.Scene], settings: Settings) -> tuple[float, float]:
    """The share of far draws that is kept if the ranges never narrow: at all moments, and at those that cover 10 m."""
    counts, rng = [Counter(), Counter()], np.random.default_rng(settings.seed)
    for scene in scenes:
        drive = main_drive(scene, settings.span, settings.traffic, settings.seed)
        steps = np.repeat(scene.start + np.arange(drive.moments), 4)
        moving = drive.trail.travel(steps, settings.reach) >= 10.0
        for count, chosen in zip(counts, (steps[~moving], steps[moving])):
            recoverer = Recoverer(drive, Judge(drive, settings.stride), settings)
            list(recoverer.recover(chosen, draw_perturbations(rng, drive.scene.ego[chosen, VX], settings.ranges)))
            count.update(recoverer.far)
    everywhere, on_the_move = counts[0] + counts[1], counts[1]
    return everywhere[FAR_KEPT] / everywhere[FAR_DRAWS], on_the_move[FAR_KEPT] / on_the_move[FAR_DRAWS]


def peak_megabytes(folder: Path, scenes: int) -> list[int]:
    done = subprocess.run([sys.executable, "-c", PEAKS, str(folder), str(scenes)], check=True, capture_output=True)
    peaks = [round(int(peak) / (2**20 if sys.platform == "darwin" else 2**10)) for peak in done.stdout.split()]
    print(f"{read_header(folder)['summary']['rows']:,} rows of `train`: {peaks[0]} MB, and {peaks[1]} MB a worker")
    return peaks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="+")
    parser.add_argument("--memory", type=int, nargs="*", default=[10, 100], metavar="N", help="sizes of `train`")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        folder = Path(scratch, "dataset")
        peak_megabytes(folder, 1)  # compiling takes memory too
        # First, since a child starts with the peak of its parent.
        result = {"peak_mb": {size: peak_megabytes(folder, size) for size in args.memory}}
        result["camera_rows_per_s"] = rows_per_second(args.scenes, folder, "--rig", "front")
        result["rows_per_s"] = rows_per_second(args.scenes, folder)
        summary, scenes = read_header(folder)["summary"], driving.load_scenes(args.scenes)
        replayed = replay(folder, scenes)
        result["recovery_share"] = summary["kinds"]["recovery"] / summary["rows"]
        result["far_kept"] = summary[FAR_KEPT] / summary[FAR_DRAWS]
        full_range = kept_of_full_range(scenes, settings_of(folder))
        result["far_kept_full_range"], result["far_kept_full_range_moving"] = full_range
        result["safe"] = replayed["safe"].mean()
        result["returned"] = (replayed["ends"] <= 0.5).mean()
        result["targets_returned"] = (replayed["target_ends"] <= 0.5).mean()
    print(json.dumps(result))


if __name__ == "__main__":
    main()
