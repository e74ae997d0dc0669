"""Time NAVSIM 2.2's reactive scoring beside ours, in one process, on the busy junctions of our tests' synthetic town.

    python benchmarks/navsim_reactive.py FOLDER [--tokens N]

Run it from the repository's root, in an environment where NAVSIM 2.2 and `driving` are importable. NAVSIM caches the
tokens once, in FOLDER. Both then read each entry, and score a seeded plan and the human's among reactive traffic.
"""

from __future__ import annotations

import argparse
import json
import os
import sqlite3
import sys
import time
from pathlib import Path

import numpy as np
from hydra import compose, initialize_config_dir
from hydra.utils import instantiate
from navsim.common.dataclasses import Trajectory
from navsim.common.dataloader import MetricCacheLoader
from navsim.evaluate.pdm_score import pdm_score
from navsim_stack import SCRIPTS, official, write_split

import driving
from driving.eval.modes.tokens.mode import TokenShot
from driving.geometry.poses import to_local
from driving.logs.navsim.metric_cache import read_token
from driving.runs.navsim_tables import COLUMN_NAMES

sys.path.insert(0, ".")
from tests import navsim_files
from tests.nuplan_files import index_for_devkit
from tests.nuplan_town import write_town

PARTS = ("nc", "dac", "ddc", "tlc", "ep", "ttc", "lk", "hc")  # extended comfort needs a second token
_FRAMES = """SELECT frame.token, frame.timestamp, x, y, qw, qz, vx, vy, acceleration_x, acceleration_y, roadblock_ids
    FROM lidar_pc AS frame JOIN ego_pose ON ego_pose.token = ego_pose_token JOIN scene ON scene.token = scene_token
    ORDER BY frame.timestamp"""
_BOXES = """SELECT hex(track_token), name, x, y, yaw, box.length, box.width, vx, vy FROM lidar_box AS box
    JOIN track ON track.token = track_token JOIN category ON category.token = category_token WHERE lidar_pc_token = ?"""
_LIGHTS = "SELECT lane_connector_id, status = 'red' FROM traffic_light_status WHERE lidar_pc_token = ?"


def write_dataset(root: Path, count: int) -> None:
    """The town's log as an OpenScene log at 2 Hz, and a split of tokens around its two signalled junctions."""
    database, frames = sqlite3.connect(write_town(root)), []
    for k, (token, stamp, x, y, qw, qz, *motion, route) in enumerate(database.execute(_FRAMES).fetchall()[::10]):
        pose, rows = np.array([x, y, 2 * np.arctan2(qz, qw)]), database.execute(_BOXES, (token,)).fetchall()
        values = np.array([row[2:] for row in rows])
        local, velocity = to_local(values[:, :3], pose), to_local(values[:, 5:], pose * [0, 0, 1])
        level = np.zeros(len(rows))
        labels = {
            "gt_boxes": np.column_stack([local[:, :2], level, values[:, 3:5], level + 1.6, local[:, 2]]),
            "gt_velocity_3d": np.column_stack([velocity, level]),
            "gt_names": np.array([row[1] for row in rows]),
            "instance_tokens": [f"{row[0]}-{k}" for row in rows],
            "track_tokens": [row[0] for row in rows],
        }
        frames.append(navsim_files.frame_at(k, {}) | {"timestamp": stamp, "anns": labels, "ego_dynamic_state": motion})
        frames[-1] |= {"ego2global_translation": np.array([x, y, 0.0]), "ego2global_rotation": np.array([qw, 0, 0, qz])}
        frames[-1] |= {"roadblock_ids": route.split(), "traffic_lights": database.execute(_LIGHTS, (token,)).fetchall()}
    navsim_files.dump(root / "navsim_logs" / "test" / f"{frames[0]['log_name']}.pkl", frames)
    index_for_devkit(root / "maps")
    write_split(root, "town", [frames[k]["token"] for k in np.linspace(50, 130, count).astype(int)], [])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tokens", type=int, default=16)
    args = parser.parse_args()
    root, rng = args.folder.absolute(), np.random.default_rng(0)
    os.environ.update(OPENSCENE_DATA_ROOT=str(root), NAVSIM_EXP_ROOT=str(root), NUPLAN_MAPS_ROOT=str(root / "maps"))
    if not (root / "metric_cache").exists():
        write_dataset(root, args.tokens)
        official(root, "run_metric_caching", "town")
    with initialize_config_dir(str(SCRIPTS / "config" / "pdm_scoring"), version_base=None):
        config = compose("default_run_pdm_score")
    simulator, scorer = instantiate(config.simulator), instantiate(config.scorer)
    policy = instantiate(config.traffic_agents_policy.reactive, simulator.proposal_sampling)
    loader, mode = MetricCacheLoader(root / "metric_cache"), TokenShot(root, "idm", 0, root / "maps")
    seconds, gaps, vehicles, totals, times = [], [], [], [], np.arange(1, 9) / 2
    for token in [loader.tokens[0], *sorted(loader.tokens)]:  # the first warms both up
        clock = [time.process_time()]
        entry = loader.get_from_token(token)
        clock.append(time.process_time())
        poses = entry.human_trajectory.poses * [rng.uniform(0.5, 1.3), 1, 1]
        poses[:, 1] += rng.normal(0, 0.12) * times**2
        theirs = pdm_score(entry, Trajectory(poses), simulator.proposal_sampling, simulator, scorer, policy)[0]
        clock.append(time.process_time())
        scene = read_token(Path(loader.metric_cache_paths[token]))
        clock.append(time.process_time())
        mode.human(scene, None)
        ours = mode.finish(scene, None, {}, driving.Plan(poses)).scores
        seconds.append(np.diff([*clock, time.process_time()]))
        gaps.append(max(abs(ours[f"epdms_{part}"] - theirs[COLUMN_NAMES[part]].item()) for part in PARTS))
        vehicles.append(int((scene.tracks.kind[scene.token.labelled_now] == driving.AgentKind.VEHICLE).sum()))
        totals.append(round(ours["epdms"], 3))
    their_reading, their_scoring, reading, scoring = 1000 * np.mean(seconds[1:], axis=0)
    found = {"tokens": len(gaps) - 1, "vehicles": [min(vehicles), max(vehicles)], "epdms": totals[1:]}
    found |= {"largest_difference": max(gaps), "navsim_ms": their_scoring, "ours_ms": scoring}
    found |= {"speedup": their_scoring / scoring, "navsim_reading_ms": their_reading, "our_reading_ms": reading}
    print(json.dumps(found | {"speedup_with_reading": (their_reading + their_scoring) / (reading + scoring)}))


if __name__ == "__main__":
    main()
