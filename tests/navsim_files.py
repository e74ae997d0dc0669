"""Small OpenScene logs, synthetic scenes and splits on the map of `nuplan_files`, and edited metric caches."""

import lzma
import pickle

import numpy as np
from PIL import Image

from driving.geometry.poses import to_local, to_world
from tests.nuplan_files import CITY, FIRST_STAMP, LOG, ORIGIN, write_map

CAMERAS = ("CAM_F0", "CAM_L0", "CAM_L1", "CAM_L2", "CAM_R0", "CAM_R1", "CAM_R2", "CAM_B0")
SPEED = 8.0
# In the road frame at time 0: x, y, heading and speed.
TRAFFIC = {"leader": (30.0, 0.0, 0.0, 8.0), "beside": (-10.0, 3.5, 0.0, 9.0), "parked": (20.0, -6.0, 0.0, 0.0)}


def token(frame):
    return f"{0xA000 + frame:016x}"


def frame_at(k, traffic=TRAFFIC, ego=None):
    """The ego leaves x = -20 along lane 2. Connector 12 is red for the first 2 s."""
    seconds = k / 2
    pose = to_world([-20 + SPEED * seconds, 0, 0] if ego is None else ego, ORIGIN)
    boxes, velocities = [], []
    for x, y, heading, speed in traffic.values():
        moved = [x + speed * seconds * np.cos(heading), y + speed * seconds * np.sin(heading), heading]
        x, y, turn = to_local(to_world(moved, ORIGIN), pose)
        boxes.append([x, y, 0.5, 4.5, 1.9, 1.6, turn])
        velocities.append([speed * np.cos(turn), speed * np.sin(turn), 0.0])
    calibration = {
        "sensor2lidar_rotation": np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]]),
        "sensor2lidar_translation": np.array([1.7, 0.0, 1.5]),
        "cam_intrinsic": np.array([[51.5, 0, 32], [0, 51.5, 18], [0, 0, 1]]),
        "distortion": np.zeros(5),
    }
    return {
        "token": token(k),
        "timestamp": FIRST_STAMP + 500_000 * k + 137 * (k % 3),
        "log_name": LOG,
        "scene_token": "scene",
        "map_location": CITY,
        "roadblock_ids": ["20", "30", "21"],
        "traffic_lights": [(12, seconds < 2)],
        "driving_command": np.array([k % 2, 1 - k % 2, 0, 0]),
        "ego2global_translation": np.append(pose[:2], 230.0),
        "ego2global_rotation": np.array([np.cos(pose[2] / 2), 0, 0, np.sin(pose[2] / 2)]),
        "ego_dynamic_state": [SPEED, 0.0, 0.0, 0.0],
        "lidar_path": f"{LOG}/MergedPointCloud/{k}.pcd",
        "cams": {name: {"data_path": f"{LOG}/{name}/{k}.jpg", **calibration} for name in CAMERAS},
        "anns": {
            "gt_boxes": np.reshape(boxes, (-1, 7)),
            "gt_velocity_3d": np.reshape(velocities, (-1, 3)),
            "gt_names": np.array(["vehicle"] * len(boxes)),
            "instance_tokens": [f"{name}-{k}" for name in traffic],
            "track_tokens": list(traffic),
        },
    }


def dump(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(content))
    return path


def write_dataset(root, count=16, traffic=TRAFFIC):
    """Frame k's front image is a grey of 10 k. Returns the log."""
    write_map(root / "maps", spacing=2.0)
    frames = [frame_at(k, traffic) for k in range(count)]
    for k, frame in enumerate(frames):
        path = root / "sensor_blobs" / "test" / frame["cams"]["CAM_F0"]["data_path"]
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (64, 36), (10 * k,) * 3).save(path)
    return dump(root / "navsim_logs" / "test" / f"{LOG}.pkl", frames)


def write_synthetic(root, name, now, start):
    """A scene at the time of frame `now`, whose ego has come straight to `start` in the road frame."""
    frames = []
    for k in range(now - 3, now + 9):
        ego = [start[0] + SPEED * min(k - now, 0) / 2, start[1], 0.0]
        raw = frame_at(k, ego=ego)
        labels = raw["anns"]
        frames.append(
            {key: raw[key] for key in ("token", "timestamp", "roadblock_ids", "traffic_lights")}
            | {"lidar_path": None, "camera_dict": {name.lower(): {} for name in CAMERAS}}
            | {"annotations": {key.removeprefix("gt_"): value for key, value in labels.items()}}
        )
        frames[-1]["ego_status"] = {
            "ego_pose": to_world(ego, ORIGIN),
            "ego_velocity": np.array([SPEED, 0], np.float32),
            "ego_acceleration": np.zeros(2, np.float32),
            "driving_command": raw["driving_command"],
        }
    about = {"log_name": LOG, "map_name": CITY, "initial_token": name, "num_history_frames": 4}
    later = {"extended_traffic_light_data": None, "extended_detections_tracks": None}
    return dump(
        root / "synthetic_scene_pickles" / f"scene-{name}.pkl", {"scene_metadata": about, "frames": frames, **later}
    )


def write_split(folder, tokens, groups=()):
    (folder / "scene_filter").mkdir(parents=True, exist_ok=True)
    listed = "".join(f"  - '{name}'\n" for name in tokens)
    (folder / "scene_filter" / "small.yaml").write_text(
        "_target_: navsim.common.dataclasses.SceneFilter\n_convert_: all\nnum_history_frames: 4\n"
        f"num_future_frames: 8\nframe_interval: 1\nmax_scenes: null\nlog_names:\ntokens:\n{listed}"
    )
    mapping = f"reactive_all_mapping: {[[*real, [list(pair) for pair in pairs]] for real, *pairs in groups]}\n"
    (folder / "small.yaml").write_text("defaults:\n  - scene_filter: small\n" + mapping * bool(groups))
    return folder / "small.yaml"


def edit_cache(path, old, new):
    content = lzma.decompress(path.read_bytes())
    assert old in content and len(old) == len(new)
    path.write_bytes(lzma.compress(content.replace(old, new), preset=0))
