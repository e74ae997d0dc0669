"""The share of logged 4 s targets that end within the lanes that a planner is shown.

    python benchmarks/lane_reach.py LOGS...

Every half second of every drive counts, those of other vehicles included. A target is within the lanes if its last pose
is at most half a lane's width from a centre line. A driver may also leave the mapped lanes, so the share is given
for the whole map too.
"""

import json
import sys

import numpy as np

import driving
from driving.geometry.poses import to_local
from driving.scene.polyline_features import polylines_at

SPECS = {
    "default": driving.ObservationSpec(radius=90),
    "polyline and the example": driving.ObservationSpec(lanes=32, lane_points=6, radius=90),
    "whole map": driving.ObservationSpec(lanes=2048, lane_points=30, radius=300),
}


def is_within(point, lanes, mask):
    valid = mask[:, 1:] & mask[:, :-1]
    starts, steps = lanes[:, :-1][valid], np.diff(lanes[..., :2], axis=1)[valid]
    along = (((point - starts[:, :2]) * steps).sum(1) / np.square(steps).sum(1).clip(1e-9)).clip(0, 1)
    return bool((np.hypot(*(starts[:, :2] + along[:, None] * steps - point).T) <= starts[:, 4] / 2).any())


def main(logs):
    found = {name: [] for name in SPECS}
    for scene in driving.load_scenes(logs, other_egos=True):
        for step in range(scene.start, len(scene.ego) - 40, 5):
            ego, end = (*scene.ego[step, :3], 0.0, 0.0), to_local(scene.ego[step + 40, :2], scene.ego[step])
            for name, spec in SPECS.items():
                lanes = polylines_at(spec, scene.road_map, scene.route, scene.tracks, scene.signals, step, ego)[2:]
                found[name].append(is_within(end, *lanes))
    on_map = np.array(found["whole map"])
    shares = {name: {"all": np.mean(its), "on_map": np.mean(its, where=on_map)} for name, its in found.items()}
    print(json.dumps({"targets": len(on_map), **shares}))


if __name__ == "__main__":
    main(sys.argv[1:])
