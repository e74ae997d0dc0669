"""Score Argoverse 2 sensor logs as we read them, and again after py123d has converted them.

    python benchmarks/py123d_scores.py LOGS

LOGS is a folder of sensor logs, such as `av2/sensor/val`. They need no images or lidar, but one needs its calibration.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.compute
import pyarrow.feather

import driving
from driving.logs.av2_forecasting import FORD_FUSION

PLANNERS = ("log-replay", "pdm-closed", "idm", "expert", "constant-velocity")
RUNS = {
    "closed loop": ({}, ("cls",)),
    "closed loop, IDM traffic": ({"traffic": "idm"}, ("cls",)),
    "one shot": ({"mode": "one-shot"}, ("pdms", "epdms")),
}


def convert(logs: Path, folder: Path, *overrides: str) -> Path:
    """Run py123d's own converter with its default settings, and give its data root."""
    calibration = next(logs.glob("*/calibration"))
    for log in sorted(path for path in logs.iterdir() if path.is_dir()):
        _complete(log, calibration, folder / "av2/sensor/val" / log.name)
    command = [sys.executable, "-m", "py123d.script.run_conversion", "dataset=av2-sensor"]
    command += ["dataset.parser.splits=[av2-sensor_val]", "execution=sequential_executor", *overrides]
    roots = {"AV2_DATA_ROOT": str(folder / "av2"), "PY123D_DATA_ROOT": str(folder / "py123d")}
    subprocess.run(command, cwd=folder, env={**os.environ, **roots}, check=True, stdout=sys.stderr.fileno())
    return folder / "py123d"


def _complete(log: Path, calibration: Path, copy: Path) -> None:
    """The converter takes its frames from the names of the lidar files, and needs a calibration and an image.

    So empty files stand for the images and the absent sweeps. No score reads those, or the calibration.
    """
    (copy / "sensors/lidar").mkdir(parents=True)
    for name in ("map", "city_SE3_egovehicle.feather"):
        (copy / name).symlink_to(log / name)
    (copy / "calibration").symlink_to(log / "calibration" if (log / "calibration").is_dir() else calibration)
    boxes = pyarrow.feather.read_table(next(log.glob("annotations*.feather")))
    # Argoverse's scenario mining adds the ego's box, for which py123d has no label.
    boxes = boxes.filter(pyarrow.compute.not_equal(boxes["category"], "EGO_VEHICLE"))
    pyarrow.feather.write_feather(boxes, copy / "annotations.feather")
    stamps = boxes["timestamp_ns"].unique().to_pylist()
    for camera in driving.load_rig(calibration):
        (copy / "sensors/cameras" / camera.name).mkdir(parents=True)
        (copy / "sensors/cameras" / camera.name / f"{stamps[0]}.jpg").touch()
    for stamp in stamps:
        name = f"sensors/lidar/{stamp}.feather"
        if (log / name).exists():
            (copy / name).symlink_to(log / name)
        else:
            (copy / name).touch()


def scores(
    scenes: Path | list[driving.Scene], planners: Sequence[str], folder: Path
) -> dict[tuple[str, str, str, str], float]:
    """The mean of each log's scenes, by run, score, planner and log."""
    found = defaultdict(list)
    for run, (options, names) in RUNS.items():
        for planner in planners:
            results = driving.bench(scenes, planner, out=folder, overwrite=True, workers=1, progress=False, **options)
            for scene in results["scenes"]:
                for name in names:
                    found[run, name, planner, scene["log"]].append(scene["scores"][name])
    return {key: float(np.mean(values)) for key, values in found.items()}


def with_mirrors(scenes: Path) -> list[driving.Scene]:
    """py123d adds 0.275 m for the mirrors to the width of Argoverse's car. Our readers do not."""
    wide = replace(FORD_FUSION, width=FORD_FUSION.width + 0.275)
    return [replace(scene, vehicle=wide) for scene in driving.load_scenes(scenes)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("logs", type=Path)
    parser.add_argument("--planner", action="append", help=f"may be repeated; {', '.join(PLANNERS)} by default")
    arguments = parser.parse_args()
    logs, planners = arguments.logs.resolve(), arguments.planner or PLANNERS
    with tempfile.TemporaryDirectory() as name:
        converted, run = convert(logs, Path(name)), Path(name) / "run"
        ours = scores(logs, planners, run)
        theirs = {"as_read": scores(converted, planners, run)}
        theirs["with_mirrors"] = scores(with_mirrors(converted), planners, run)
    for key, value in ours.items():
        others = "  ".join(f"{column} {found[key]:.4f}" for column, found in theirs.items())
        print("{:25} {:6} {:18} {:.8}".format(*key), f" ours {value:.4f}  {others}")
    summary = {}
    for column, found in theirs.items():
        gaps = {key: abs(found[key] - value) for key, value in ours.items()}
        largest = {run: max(gap for key, gap in gaps.items() if key[0] == run) for run in RUNS}
        summary[column] = {"within_0.02": sum(gap <= 0.02 for gap in gaps.values()), "largest_difference": largest}
    print(json.dumps({"comparisons": len(ours), **summary}))


if __name__ == "__main__":
    main()
