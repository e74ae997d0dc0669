"""Compare us with NAVSIM's own scripts, on a small OpenScene dataset that this writes.

    python benchmarks/navsim_stack.py FOLDER [--driving COMMAND] [--agents]

Run it from the repository's root, in an environment where NAVSIM 1.1 or 2.2 and `driving` are importable. NAVSIM caches
the dataset and scores a seeded agent; under 2.2 also with reactive traffic, and on two stages written through its
classes. COMMAND then runs the same agent through --planner-python. --agents compares the plans of NAVSIM's own agents.
"""

from __future__ import annotations

import argparse
import copy
import csv
import json
import os
import pickle
import shlex
import subprocess
import sys
import zlib
from pathlib import Path

import navsim
import numpy as np
import torch
from hydra.utils import instantiate
from navsim.agents.constant_velocity_agent import ConstantVelocityAgent
from navsim.common import dataclasses as types
from navsim.common.dataloader import SceneLoader
from omegaconf import OmegaConf
from PIL import Image

SCRIPTS = Path(navsim.__path__[0], "planning", "script")
V2 = hasattr(types.Scene, "save_to_disk")
FRAMES, REAL, FUTURE = 30, range(3, 17), 8 if V2 else 10


class Wanderer(ConstantVelocityAgent):
    """Bends and stretches a straight plan, by a draw that depends on all of its input."""

    def compute_trajectory(self, agent_input):
        parts = [np.hstack([s.ego_pose, s.ego_acceleration, s.driving_command]) for s in agent_input.ego_statuses]
        rng, times = np.random.default_rng(zlib.crc32(np.array(parts).tobytes())), np.arange(1, 9) / 2
        push, drift = rng.normal(size=2) * [0.5, 0.12] * rng.choice([0.1, 0.1, 1, 2])
        speed = agent_input.ego_statuses[-1].ego_velocity[0]
        heading = np.arctan2(2 * drift * times, np.maximum(speed + push * times, 1))
        poses = np.column_stack([speed * times + push * times**2 / 2, drift * times**2, heading])
        return types.Trajectory(poses.astype(np.float32))


def write_dataset(root: Path, rng: np.random.Generator) -> list[str]:
    """Vehicles on and beside the lanes, a walker, a cone, and labels that come and go."""
    sys.path.insert(0, ".")
    from tests import navsim_files as files
    from tests.nuplan_files import index_for_devkit

    traffic = {"follower": (-33, 0.3, 0, 9.5), "leader": (30, -0.2, 0, 7), "parked": (30, -3.2, 0, 0)}
    traffic |= {f"left{i}": (-45 + 17 * i, 3.5 + rng.normal(0, 0.4), 0, rng.uniform(5, 9)) for i in range(5)}
    traffic |= {f"oncoming{i}": (60 + 30 * i, 7, np.pi, 8) for i in range(3)}
    traffic |= {"walker": (61, -12, np.pi / 2, 1.0), "cone": (45, -1.9, 0, 0)}
    log = files.write_dataset(root, FRAMES, traffic)
    frames, blobs = pickle.loads(log.read_bytes()), root / "sensor_blobs" / "test"
    for k, frame in enumerate(frames):
        labels = frame["anns"]
        labels["gt_names"] = np.array([*labels["gt_names"][:-2], "pedestrian", "traffic_cone"])
        labels["gt_boxes"][-2:, 3:5] = 0.5
        kept = np.flatnonzero(rng.random(len(traffic)) > 0.1)
        frame["anns"] = {key: [v[i] for i in kept] if isinstance(v, list) else v[kept] for key, v in labels.items()}
        frame["ego_dynamic_state"][2:] = rng.normal(0, 0.1, 2).tolist()
        frame["ego2global_rotation"][1:3] = rng.normal(0, 0.005, 2)
        frame["traffic_lights"] = [(12, 17 <= k < 20)]
        for name in files.CAMERAS if k in REAL[:3] else ():
            path = blobs / frame["cams"][name]["data_path"]
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(256, size=(27, 48, 3), dtype=np.uint8)).resize((1920, 1080)).save(path)
        header = "VERSION 0.7\nFIELDS x y z intensity ring lidar_info\nSIZE 4 4 4 4 4 4\nTYPE F F F F F F\n"
        header += "COUNT 1 1 1 1 1 1\nWIDTH 5000\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS 5000\nDATA binary\n"
        (blobs / frame["lidar_path"]).parent.mkdir(exist_ok=True)
        (blobs / frame["lidar_path"]).write_bytes(header.encode() + rng.normal(0, 9, (5000, 6)).astype("f4").tobytes())
    files.dump(log, frames)
    index_for_devkit(root / "maps")
    types.NUPLAN_MAPS_ROOT = str(root / "maps")
    return [frame["token"] for frame in frames]


def loader(root: Path, tokens: list[str], sensors) -> SceneLoader:
    chosen = types.SceneFilter(4, FUTURE, 1, tokens=tokens)
    return SceneLoader(root / "navsim_logs" / "test", root / "sensor_blobs" / "test", chosen, sensor_config=sensors)


def write_second_stage(root: Path, tokens: list[str], rng: np.random.Generator) -> list:
    """Three groups, each with three pairs of start states around where the human is 4 s on."""
    from navsim.planning.scenario_builder.navsim_scenario import NavSimScenario

    folder, scenes = root / "navhard_two_stage" / "synthetic_scene_pickles", loader(root, tokens, no_sensors())
    folder.mkdir(parents=True)
    groups = []
    for now in (4, 7, 10):
        pairs = []
        for number in range(3):
            shift = np.append(rng.normal(0, 0.45, 2), 0.0)
            pairs.append([f"{tokens[now - side]}{number}" for side in (0, 1)])
            for side, name in enumerate(pairs[-1]):
                scene = scenes.get_scene_from_token(tokens[now - side + 8])
                later = NavSimScenario(scene, types.NUPLAN_MAPS_ROOT, "nuplan-maps-v1.0")
                frames, about = copy.deepcopy(scene.frames[:4]), copy.copy(scene.scene_metadata)
                for frame in frames:
                    frame.ego_status.ego_pose += shift
                    frame.ego_status.ego_acceleration += rng.normal(0, 0.05, 2).astype(np.float32)
                frames[3].token = about.scene_token = about.initial_token = name
                about.corresponding_original_scene, about.num_future_frames = tokens[now - side + 8], 0
                lights = [list(later.get_traffic_light_status_at_iteration(k)) for k in range(1, 9)]
                objects = [later.get_tracked_objects_at_iteration(k) for k in range(1, 9)]
                statuses = list(map(types.TrafficLightStatuses, lights))
                types.Scene(about, scene.map_api, frames, statuses, objects).save_to_disk(folder)
        groups.append([tokens[now], tokens[now - 1], pairs])
    return groups


def no_sensors():
    return types.SensorConfig.build_no_sensors()


def write_split(root: Path, name: str, tokens: list[str], groups: list) -> Path:
    folder = root / "config" / "train_test_split"
    (folder / "scene_filter").mkdir(parents=True, exist_ok=True)
    chosen = {"_target_": "navsim.common.dataclasses.SceneFilter", "_convert_": "all", "num_history_frames": 4}
    chosen |= {"num_future_frames": FUTURE, "frame_interval": 1, "log_names": None, "tokens": tokens}
    split = {"defaults": [{"scene_filter": name}], "data_split": "test"}
    if groups:
        synthetic = [token for _, _, pairs in groups for pair in pairs for token in pair]
        chosen |= {"include_synthetic_scenes": True, "reactive_synthetic_initial_tokens": synthetic}
        split["reactive_all_mapping"] = groups
    OmegaConf.save(chosen, folder / "scene_filter" / f"{name}.yaml")
    OmegaConf.save(split, folder / f"{name}.yaml")
    return folder / f"{name}.yaml"


def official(root: Path, script: str, split: str, *overrides: str) -> None:
    command = [sys.executable, SCRIPTS / f"{script}.py", "--config-dir", root / "config", f"train_test_split={split}"]
    subprocess.run([*command, "worker=sequential", *overrides], check=True, stdout=subprocess.DEVNULL)


def rows_of(folder: Path, pattern: str) -> dict[str, dict[str, str]]:
    with next(folder.glob(pattern)).open() as file:
        return {row["token"]: row for row in csv.DictReader(file)}


def table_gap(theirs: Path, ours: Path) -> dict:
    """Over every cell of every row, the summaries included. An empty cell must be empty in both."""
    a, b = rows_of(theirs, "*.csv"), rows_of(ours, "navsim_*.csv")
    assert set(a) == set(b) and all(list(a[token]) == list(b[token]) for token in a), "other tokens or columns"
    assert all(row["valid"] == "True" for row in a.values()), "NAVSIM failed on a token"
    cells = np.array([[[float(c or -1) for c in list(its[token].values())[3:]] for token in a] for its in (a, b)])
    assert 0 < cells[0, -1, -1] < 1, "a final score of 0 or 1 would hide a wrong weighting"
    return {"rows": len(a), "score": cells[0, -1, -1], "largest_difference": np.abs(cells[0] - cells[1]).max()}


def plan_gaps(root: Path, tokens: list[str], bench) -> dict[str, float]:
    """Each agent is made from NAVSIM's own YAML file, with random weights. Our plans come from our submission."""
    gaps = {}
    for name in ("constant_velocity_agent", "ego_status_mlp_agent", "transfuser_agent"):
        path, arguments = SCRIPTS / "config" / "common" / "agent" / f"{name}.yaml", {}
        if name != "constant_velocity_agent":
            arguments["checkpoint_path"] = str(root / f"{name}.ckpt")
        if name == "transfuser_agent":
            arguments["config"] = {"image_architecture": "resnet18"}
        agent = instantiate(OmegaConf.merge(OmegaConf.load(path), arguments))
        if arguments:
            torch.save({"state_dict": agent.state_dict()}, arguments["checkpoint_path"])
        agent.initialize()
        flags = [f"--planner-arg={key}={json.dumps(value)}" for key, value in arguments.items()]
        out = bench(
            name, root / "navsim_logs", "--mode=one-shot", f"--limit={len(tokens)}", f"--planner={path}", *flags
        )
        submission = pickle.loads((out / "submission.pkl").read_bytes())
        (ours,), scenes = (
            submission["first_stage_predictions" if V2 else "predictions"],
            loader(root, tokens, agent.get_sensor_config()),
        )
        theirs = [agent.compute_trajectory(scenes.get_agent_input_from_token(token)).poses for token in tokens]
        assert all(isinstance(plan, types.Trajectory) for plan in ours.values())
        gaps[name] = float(np.abs(np.array(theirs) - [ours[token].poses for token in tokens]).max())
    return gaps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--driving", default="driving")
    parser.add_argument("--agents", action="store_true")
    args = parser.parse_args()
    root, rng = args.folder.absolute(), np.random.default_rng(0)
    paths = os.pathsep.join([str(Path(__file__).absolute().parent), os.environ.get("PYTHONPATH", "")])
    os.environ.update(OPENSCENE_DATA_ROOT=str(root), NAVSIM_EXP_ROOT=str(root), NUPLAN_MAPS_ROOT=str(root / "maps"))
    os.environ.update(PYTHONPATH=paths, OMP_NUM_THREADS="1")
    torch.set_num_threads(1)

    def bench(name: str, *arguments) -> Path:
        flags = f"--planner-python={sys.executable}", f"--out={root / 'ours' / name}", "--workers=1"
        subprocess.run([*shlex.split(args.driving), "bench", *arguments, *flags], check=True, stdout=sys.stderr)
        return root / "ours" / name

    tokens = write_dataset(root, rng)
    real = [tokens[k] for k in REAL]
    if args.agents:
        print(json.dumps(plan_gaps(root, real[:3], bench)))
        return
    write_split(root, "one", real, [])
    runs = {"one_stage": ("run_pdm_score_one_stage" if V2 else "run_pdm_score", "one", [], ["--mode=one-shot"])}
    if V2:
        groups = write_second_stage(root, tokens, rng)
        write_split(root, "all", real, groups)
        write_split(root, "two", [token for group in groups for token in group[:2]], groups)
        runs["reactive"] = (
            "run_pdm_score_one_stage",
            "one",
            ["traffic_agents=reactive"],
            ["--mode=one-shot", "--traffic=idm"],
        )
        runs["two_stages"] = "run_pdm_score", "two", [], ["--mode=pseudo"]
    official(root, "run_metric_caching", "all" if V2 else "one")
    found = {}
    for name, (script, split, overrides, flags) in runs.items():
        output = f"output_dir={root / 'theirs' / name}", "experiment_name=check"
        official(root, script, split, "agent._target_=navsim_stack.Wanderer", *output, *overrides)
        flags += [f"--split={root / 'config' / 'train_test_split' / split}.yaml", "--planner=navsim_stack:Wanderer"]
        found[name] = table_gap(root / "theirs" / name, bench(name, root / "metric_cache", *flags))
        print(name, found[name], flush=True)
    print(json.dumps(found))


if __name__ == "__main__":
    main()
