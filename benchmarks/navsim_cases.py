"""Write scenes as golden-case inputs for the official scorer, and compare its answers with ours.

    python benchmarks/navsim_cases.py SCENES... --navsim COMMAND_FOR_1.1 --navsim COMMAND_FOR_2.2

A COMMAND runs navsim_oracle.py. Our side goes from the scene to the score, PDM-Closed's reference included. The plans
are random. The SCENES name `doctor` prints the official values behind `driving doctor` instead.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import tempfile
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np

import driving
from driving.eval.check_scene import check_plans, check_scene
from driving.geometry.grid import DRIVABLE, JUNCTION
from driving.geometry.poses import to_world, wrap_angles
from driving.metrics.pdm import prepare
from driving.metrics.pdm.frame import V1, V2
from driving.metrics.pdm.pdm_closed import FALLBACK_SPEED
from driving.scene.moments import at_moment


def random_plans(scene: driving.Scene, rng: np.random.Generator, count: int) -> np.ndarray:
    """The human's plan, bent and stretched by anything from centimetres to tens of metres."""
    growth = np.linspace(1 / 8, 1, 8)[:, None]
    scale = 10 ** rng.uniform(-1.3, 0.7, (count, 1, 1))
    noise = rng.normal(size=(count, 1, 2)) * growth**2 * [6.0, 2.0] + rng.normal(size=(count, 8, 2)) * 0.03
    points = prepare.human_plan(scene)[:, :2] + scale * noise
    steps = np.diff(points, axis=1, prepend=0.0)
    return np.dstack([points, np.arctan2(steps[..., 1], np.abs(steps[..., 0]) + 0.2)])


def case_of(scene: driving.Scene, plans: np.ndarray, previous: np.ndarray, version: int) -> dict[str, np.ndarray]:
    start, road, frame = scene.start, scene.road_map, prepare.prepare(scene).frame
    kept = np.flatnonzero(frame.roles)
    junction = np.append(road.lanes.in_junction, np.zeros(len(road.areas), bool))
    layer = np.select([frame.roles & JUNCTION > 0, frame.roles & DRIVABLE > 0], [2, 4], junction)
    rings = [road.polygons[i] for i in kept]
    tracks = scene.tracks.padded(start + 51).select(steps=slice(start, None))
    lights = np.isin(scene.signals.lane, np.intersect1d(scene.route.lanes, kept))
    forecast = prepare.forecast(scene)
    return {
        "vehicle": np.array(astuple(scene.vehicle)[:4]),
        "ego_state": frame.ego,
        "prev_ego_state": frame.previous_ego,
        "history_states": scene.ego[start - 15 : start + 1 : 5, :7],
        "history_time_us": np.arange(-1_500_000, 1, 500_000),
        "plans": plans,
        "prev_plans": previous,
        "human_plan": prepare.human_plan(scene),
        "reference_plan": to_world(forecast.best(version), frame.ego),
        "agent_states": tracks.states,
        "agent_valid": tracks.valid,
        "agent_size": tracks.size[:, :2],
        "agent_type": tracks.kind,
        "polygon_xy": np.concatenate(rings),
        "polygon_offsets": np.cumsum([0] + [len(ring) for ring in rings]),
        "polygon_layer": layer[kept],
        "polygon_on_route": np.isin(kept, scene.route.lanes),
        "centerline": scene.route.centerline,
        "red_light_polygon": np.searchsorted(kept, scene.signals.lane[lights]),
        "red_light_active": scene.signals.during(start, 51)[lights] == driving.SignalState.RED,
        "speed_limit": np.array(forecast.speed_limit(np.nan)),
    }


def official(command: str, case: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "case.npz"), Path(folder, "out.npz")
        np.savez(source, **case)
        subprocess.run(f'{command} score "{source}" --out "{target}"', shell=True, check=True)
        return dict(np.load(target))


def differences(scene: driving.Scene, commands: list[str], rng: np.random.Generator, count: int) -> dict[str, float]:
    plans, previous = random_plans(scene, rng, count), random_plans(scene, rng, count)
    forecast, found = prepare.forecast(scene), {}
    for command, version, metric in zip(commands, (V1, V2), ("pdms", "epdms")):
        theirs = official(command, case_of(scene, plans, previous, version))
        total, parts = driving.Scorer([scene], metric).score([scene.id], plans[None], previous_plans=previous[None])
        for name, ours in {metric: total, **parts}.items():
            key = f"v1_{name}" if version == V1 else "v2_ec" if name == "ec" else f"v2_filtered_{name}"
            if key in theirs:
                found[key] = float(np.abs(ours[0] - theirs[key]).max())
        gaps = forecast.proposals(forecast.speed_limit(FALLBACK_SPEED)) - theirs["pdmc_proposals"]
        found["pdmc_proposals"] = float(max(np.abs(gaps[..., :2]).max(), np.abs(wrap_angles(gaps[..., 2])).max()))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="+")
    parser.add_argument("--navsim", action="append", required=True)
    parser.add_argument("--plans", type=int, default=64)
    args = parser.parse_args()
    if args.scenes == ["doctor"]:
        scene, plans = check_scene(), check_plans()
        v1, v2 = (official(command, case_of(scene, plans, plans, v)) for command, v in zip(args.navsim, (V1, V2)))
        totals = {"pdms": v1["v1_pdms"], "epdms": v2["v2_filtered_epdms_no_ec"]}
        print(json.dumps({metric: values.round(9).tolist() for metric, values in totals.items()}))
        return
    rng, scores, proposals = np.random.default_rng(0), [], []
    for scene in driving.load_scenes(args.scenes):
        scene = replace(at_moment(scene, int(rng.integers(7))), vehicle=driving.Vehicle())  # NAVSIM has one vehicle
        found = differences(scene, args.navsim, rng, args.plans)
        print(scene.id, {key: value for key, value in found.items() if value > 1e-6} or "equal", flush=True)
        proposals.append(found.pop("pdmc_proposals"))
        scores.append(max(found.values()))
    equal = sum(gap <= 1e-6 for gap in proposals)
    print(json.dumps({"scenes": len(scores), "largest_score_difference": max(scores), "equal_proposals": equal}))


if __name__ == "__main__":
    main()
