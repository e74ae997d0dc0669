"""OpenScene's logs, and the synthetic frames of NAVSIM's two-stage splits: finding them, and their frames."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from driving.logs.navsim.records import STAND_INS, Call, interpreting
from driving.logs.navsim.splits import Split
from driving.logs.nuplan_sensors import AXLE_HEIGHT, BLOBS
from driving.logs.pickles import read_pickle
from driving.scene.camera import Camera
from driving.scene.navsim_token import LogFrame
from driving.support.arrays import checked
from driving.support.errors import InputError, one_line

KIND = "openscene"
SUFFIX = ".pkl"
ROOT_VARIABLE = "OPENSCENE_DATA_ROOT"  # NAVSIM's own
PAST_FRAMES = 3
LEAST_FUTURE_FRAMES = 8

_SYNTHETIC = "synthetic_scene_pickles"
_SECOND_STAGE, _SYNTHETIC_TOKEN_LENGTH = "openscene_meta_datas", 17
_LOG_FOLDERS = ("navsim_logs", "meta_datas", _SECOND_STAGE)
_CALIBRATION = ("sensor2lidar_rotation", "sensor2lidar_translation", "cam_intrinsic", "distortion")
_WHAT, _FIX = "an OpenScene log or synthetic scene", "Download or write it again."


class Frame(NamedTuple):
    token: str
    time_us: int
    shown: LogFrame
    roadblocks: Sequence[Any]  # the route
    lights: Sequence[tuple[Any, bool]]  # a connector's id, and whether it is red
    boxes: Any  # (n, 7) x, y, z, length, width, height, heading, in the ego frame
    velocities: Any  # (n, 3) along the ego's axes
    names: Sequence[str]
    tracks: Sequence[str]
    # A private split's file holds the frames of many logs, in short sequences.
    log: str = ""
    map_name: str = ""
    sequence: str = ""


class Recording(NamedTuple):
    log: str
    map_name: str
    frames: list[Frame]
    # After a synthetic scene's last frame: nuPlan's DetectionsTracks and TrafficLightStatuses at 2 Hz.
    later_objects: Sequence[Any] = ()
    later_lights: Sequence[Any] = ()
    labelled: bool = True  # a private split's frames have no annotations
    folder: Path = Path()

    @property
    def synthetic(self) -> bool:
        return self.frames[0].shown.synthetic

    def is_second_stage(self, token: str) -> bool:
        """A private split's synthetic frames are laid out as real ones. They have their folder, and a digit more."""
        return self.folder.name.lower() == _SECOND_STAGE or len(token) == _SYNTHETIC_TOKEN_LENGTH

    def _has_history(self, index: int) -> bool:
        frames = self.frames
        return index >= PAST_FRAMES and (
            self.labelled or frames[index - PAST_FRAMES].sequence == frames[index].sequence
        )

    def index_of(self, token: str) -> int | None:
        return next((i for i, frame in enumerate(self.frames) if frame.token == token and self._has_history(i)), None)

    def history(self, token: str) -> tuple[LogFrame, ...]:
        """A token's four frames, oldest first, or none if it is not here."""
        now = self.index_of(token)
        return () if now is None else tuple(frame.shown for frame in self.frames[now - PAST_FRAMES : now + 1])

    def tokens(self, split: Split) -> Iterator[str]:
        """Those that NAVSIM's scene filter takes."""
        if not self.labelled:
            # A split that has synthetic scenes with labels may have these copies of their frames too.
            if not (self.folder.parent / _SYNTHETIC).is_dir() or self.folder.name.lower() != _SECOND_STAGE:
                yield from (frame.token for i, frame in enumerate(self.frames) if self._has_history(i))
            return
        last = PAST_FRAMES if self.synthetic else len(self.frames) - 1 - split.future_frames
        for frame in self.frames[PAST_FRAMES : max(last + 1, 0) : split.frame_interval]:
            if len(frame.roadblocks) or not split.has_route:
                yield frame.token


def find(folder: Path, names: list[str]) -> list[Path]:
    return [folder / name for name in names if name.lower().endswith(SUFFIX) and _is_recording(folder / name)]


def _is_recording(path: Path) -> bool:
    """One that is too damaged to tell counts by its place, so that it is named."""
    if is_synthetic(path) or {path.parent.name.lower(), path.parent.parent.name.lower()} & set(_LOG_FOLDERS):
        return True
    try:
        with path.open("rb") as file:
            head = file.read(1 << 16)
    except OSError:
        return False
    return b"ego2global_translation" in head or b"corresponding_original_scene" in head


def is_synthetic(path: Path) -> bool:
    return path.parent.name.lower() == _SYNTHETIC


def read_recording(path: Path) -> Recording:
    content, blobs = read_pickle(path, STAND_INS, quick=True), _sensor_folder(path)
    with interpreting(path, _WHAT, _FIX):
        if isinstance(content, dict):
            about, frames = content["scene_metadata"], [_synthetic_frame(raw, blobs) for raw in content["frames"]]
            if about["num_history_frames"] != PAST_FRAMES + 1 or len(frames) <= PAST_FRAMES:
                raise InputError(f"it needs {PAST_FRAMES + 1} history frames")
            frames[PAST_FRAMES] = frames[PAST_FRAMES]._replace(token=str(about["initial_token"]))
            objects, lights = (
                list(content[key] or ()) for key in ("extended_detections_tracks", "extended_traffic_light_data")
            )
            return Recording(str(about["log_name"]), str(about["map_name"]), frames, objects, lights)
        labelled = any(raw.get("anns") for raw in content)
        if not labelled:
            sequences = {name: number for number, name in enumerate({raw.get("scene_token"): 0 for raw in content})}
            content = sorted(content, key=lambda raw: (sequences[raw.get("scene_token")], raw.get("frame_idx", 0)))
        frames = [_logged_frame(raw, blobs, labelled) for raw in content]
        place = str(content[0]["log_name"]), str(content[0]["map_location"])
        return Recording(*place, frames, labelled=labelled, folder=path.absolute().parent)


def _sensor_folder(path: Path) -> Path:
    """`navsim_logs/test/x.pkl` has `sensor_blobs/test`, and `synthetic_scene_pickles/x.pkl` has `sensor_blobs`."""
    path = path.absolute()
    blobs = next((folder / BLOBS for folder in path.parents if (folder / BLOBS).is_dir()), path.parent)
    return blobs / path.parent.name if (blobs / path.parent.name).is_dir() else blobs


def _file(blobs: Path, name: Any) -> str | None:
    return None if not name else os.path.join(blobs, *(name.arguments if isinstance(name, Call) else [name]))


def _cameras(cameras: Mapping[str, Any], blobs: Path) -> dict[str, dict[str, Any]]:
    return {
        name.upper(): {"data_path": _file(blobs, camera["data_path"])}
        | {key: np.asarray(camera[key]) for key in _CALIBRATION}
        for name, camera in cameras.items()
        if camera
    }


def _logged_frame(raw: Mapping[str, Any], blobs: Path, labelled: bool) -> Frame:
    quaternion = checked("ego2global_rotation", raw["ego2global_rotation"], float, (4,))
    w, x, y, z = quaternion / np.linalg.norm(quaternion)
    # NAVSIM's yaw is pyquaternion's, which differs from the usual one in the sign of x y.
    pose = [*raw["ego2global_translation"][:2], np.arctan2(2 * (w * z - x * y), 1 - 2 * (y**2 + z**2))]
    motion = checked("ego_dynamic_state", raw["ego_dynamic_state"], np.float32, (4,))
    shown = LogFrame(
        checked("the ego's pose", pose, float, (3,)),
        motion[:2],
        motion[2:],
        np.asarray(raw["driving_command"]).reshape(4),
        _cameras(raw["cams"], blobs),
        _file(blobs, raw.get("lidar_path")),
    )
    keys = "gt_boxes", "gt_velocity_3d", "gt_names", "track_tokens"
    boxes, velocities, names, tracks = (raw["anns"][key] if labelled else () for key in keys)
    route, lights = (raw[key] if labelled else raw.get(key) for key in ("roadblock_ids", "traffic_lights"))
    route, lights = ([] if part is None else list(part) for part in (route, lights))
    place = (str(raw.get(key, "")) for key in ("log_name", "map_location", "scene_token"))
    return Frame(
        str(raw["token"]), int(raw["timestamp"]), shown, route, lights, boxes, velocities, names, tracks, *place
    )


def _synthetic_frame(raw: Mapping[str, Any], blobs: Path) -> Frame:
    status = raw["ego_status"]
    shown = LogFrame(
        checked("ego_pose", status["ego_pose"], float, (3,)),
        np.asarray(status["ego_velocity"]).reshape(2),
        np.asarray(status["ego_acceleration"]).reshape(2),
        np.asarray(status["driving_command"]).reshape(4),
        _cameras(raw["camera_dict"], blobs),
        _file(blobs, raw["lidar_path"]),
        synthetic=True,
    )
    objects = (raw["annotations"][key] for key in ("boxes", "velocity_3d", "names", "track_tokens"))
    route = list(raw["roadblock_ids"])
    return Frame(str(raw["token"]), int(raw["timestamp"]), shown, route, raw["traffic_lights"], *objects)


def logged_camera(frame: LogFrame, name: str) -> Camera:
    """OpenScene's lidar frame is the rear axle's. The image gives the size."""
    camera, pose = frame.cameras[name], np.eye(4)
    try:
        with Image.open(camera["data_path"]) as image:
            width, height = image.size
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{camera['data_path']} is not a usable image ({one_line(error)}). Download it.") from error
    pose[:3, :3], pose[:3, 3] = camera["sensor2lidar_rotation"], camera["sensor2lidar_translation"]
    pose[2, 3] += AXLE_HEIGHT
    return Camera.from_matrices(name, width, height, camera["cam_intrinsic"], pose, camera["distortion"])


def read_cameras(path: Path) -> list[Camera]:
    """Of the first frame whose images are there."""
    frames = [frame.shown for frame in read_recording(path).frames]
    present = (frame for frame in frames if all(os.path.exists(c["data_path"]) for c in frame.cameras.values()))
    frame = next((frame for frame in present if frame.cameras), frames[0])
    return [logged_camera(frame, name) for name in frame.cameras]


class Dataset:
    """The logs and synthetic scenes under a folder, by token. It remembers the last log that it read."""

    def __init__(self, root: Path) -> None:
        self._root, self._read = root, functools.lru_cache(1)(read_recording)
        self._logs: dict[str, Path] = {}
        self._synthetic: dict[str, Path] = {}
        for folder, children, names in os.walk(root, followlinks=True):
            deep = len(Path(folder).relative_to(root).parts) >= 3
            children[:] = [] if deep else sorted(name for name in children if BLOBS not in name and name != "maps")
            for path in (Path(folder, name) for name in sorted(names) if name.lower().endswith(SUFFIX)):
                (self._synthetic if is_synthetic(path) else self._logs).setdefault(path.stem, path)
        self._unread = list(self._synthetic.values())

    def history(self, log: str, token: str, synthetic: bool) -> tuple[LogFrame, ...]:
        path = self._synthetic_file(token) if synthetic else self._logs.get(log)
        frames = () if path is None else self._read(path).history(token)
        if not frames:
            where = f"{_SYNTHETIC} folder" if synthetic else f"log {log}{SUFFIX}"
            raise InputError(f"{self._root} has no {where} with this token. Give --openscene the dataset's folder.")
        return frames

    def _synthetic_file(self, token: str) -> Path | None:
        """A file is named after its scene, which need not be its token."""
        while token not in self._synthetic and self._unread:
            path = self._unread.pop()
            try:
                self._synthetic[read_recording(path).frames[PAST_FRAMES].token] = path
            except (InputError, IndexError):  # its own token is reported as not found
                continue
        return self._synthetic.get(token)
