"""A py123d log's calibration and poses, and its images and lidar sweeps, however they are stored."""

from __future__ import annotations

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from driving.logs.py123d.drive import Drive
from driving.logs.py123d.layout import file_of
from driving.logs.py123d.tables import Modality, matrices, open_modality, reading
from driving.scene.camera import Camera
from driving.scene.sensor_log import SensorFile, SensorLog, SensorRecord
from driving.support.arrays import Array
from driving.support.errors import InputError, UnscorableError

_LIDARS = ("lidar.lidar_merged", "lidar.lidar_top")  # in the order of preference
_ROOT_VARIABLES = {"av2-sensor": "AV2_DATA_ROOT", "nuplan": "NUPLAN_SENSOR_ROOT"}  # the others are named by a rule


def read_cameras(log: Path) -> list[Camera]:
    cameras = list(_cameras(Drive(log)).values())
    if not cameras:
        raise InputError(f"{log} has no pinhole camera. py123d keeps a camera only if it converts its images.")
    return cameras


def read_sensors(log: Path) -> SensorLog:
    """Needs no map and no boxes."""
    drive = Drive(log)
    cameras, dataset = _cameras(drive), drive.about.dataset
    images = {camera.name: _images(log, key, camera, dataset) for key, camera in cameras.items()}
    keys = [*filter(drive.has, _LIDARS), *sorted(file.stem for file in log.glob("lidar.*.arrow"))]
    lidar = _sweeps(log, keys[0], dataset) if keys else {}
    return replace(drive.motion, cameras=tuple(cameras.values()), images=images, lidar=lidar, lidar_pose=drive.imu_pose)


def _cameras(drive: Drive) -> dict[str, Camera]:
    """By modality. A `Camera` has no model of a fisheye or f-theta lens."""
    cameras = {}
    for key in sorted(file.stem for file in drive.log.glob("camera.*.arrow")):
        with open_modality(drive.log, key) as modality:
            lens = modality.metadata()
            if lens.camera_model.name == "PINHOLE" and lens.intrinsics is not None:
                mount = drive.imu_pose @ matrices([lens.camera_to_imu_se3.array])[0]
                distortion = () if lens.is_undistorted or lens.distortion is None else lens.distortion.array
                parts = lens.width, lens.height, lens.intrinsics.camera_matrix, mount, distortion
                cameras[key] = Camera.from_matrices(lens.camera_name, *parts)
    return cameras


def _sensor_root(dataset: str) -> Path | None:
    """Where the dataset's own files are, which a log may only name."""
    from py123d.common.runtime import get_dataset_paths

    return get_dataset_paths().get_sensor_root(dataset)


def _relative_paths(modality: Modality) -> list[str] | None:
    """None if the records are stored with the log."""
    is_text = modality.table.schema.field(f"{modality.path.stem}.data").type == "string"
    return modality.column("data").to_pylist() if is_text else None


def _report_absent(what: str, name: str, dataset: str) -> Array:
    root, variable = _sensor_root(dataset), _ROOT_VARIABLES.get(dataset, f"{dataset}_data_root")
    place = f"which is not in {root}" if root else "in its dataset's folder"
    raise UnscorableError(
        f"no real {what}: the log only names the file {name}, {place}. "
        f"Set py123d's variable {variable.upper().replace('-', '_')} as for the conversion, or convert with the "
        f"{what} stored in the log."
    )


def _images(log: Path, key: str, camera: Camera, dataset: str) -> dict[int, SensorFile]:
    images: dict[int, SensorFile] = {}
    with open_modality(log, key) as modality:
        root, names, metadata = _sensor_root(dataset), _relative_paths(modality), modality.metadata()
        for row, time in enumerate(modality.stamps().tolist()):
            if names is None:
                read = functools.partial(_read_image, modality, metadata, row, dataset, camera)
                images[time] = SensorRecord(f"{time}.png", read)
            elif root and (root / names[row]).is_file():
                images[time] = (root / names[row]).absolute()
            else:
                images[time] = SensorRecord(
                    f"{time}.png", functools.partial(_report_absent, "images", names[row], dataset)
                )
    return images


def _read_image(modality: Modality, metadata: Any, row: int, dataset: str, camera: Camera) -> Array:
    from py123d.api.scene.arrow.modalities.arrow_camera import ArrowCameraReader

    in_video = modality.table.schema.field(f"{modality.path.stem}.data").type == "int32"
    with reading(modality.path.with_suffix(".mp4") if in_video else modality.path):
        table = modality.table.slice(row, 1)
        table.validate(full=True)
        image = ArrowCameraReader.read_column_at_index(
            0, table, metadata, "data", dataset, deserialize=True, log_dir=modality.path.parent
        )
        if image is None or image.dtype != np.uint8 or image.shape != (camera.height, camera.width, 3):
            raise ValueError(f"its image {row} is not one of {camera.width} x {camera.height} in 8-bit colour")
        return image


def _sweeps(log: Path, key: str, dataset: str) -> dict[int, SensorFile]:
    """Like the other readers, it leaves out a sweep whose file is not in the dataset's folder."""
    sweeps: dict[int, SensorFile] = {}
    with open_modality(log, key) as modality:
        root, names, metadata = _sensor_root(dataset), _relative_paths(modality), modality.metadata()
        for row, time in enumerate(modality.stamps().tolist()):
            if names is not None and root is None:
                sweeps[time] = SensorRecord(str(time), functools.partial(_report_absent, "lidar", names[row], dataset))
            elif names is None or (root and names[row] and (root / names[row]).is_file()):
                file = root / names[row] if root and names else file_of(log, key)
                sweeps[time] = SensorRecord(
                    str(time), functools.partial(_read_sweep, modality, metadata, row, dataset, file)
                )
    return sweeps


def _read_sweep(modality: Modality, metadata: Any, row: int, dataset: str, file: Path) -> Array:
    from py123d.api.scene.arrow.modalities.arrow_lidar import ArrowLidarReader

    with reading(file):
        table = modality.table.slice(row, 1)
        table.validate(full=True)
        sweep = ArrowLidarReader.read_at_index(0, table, metadata, dataset)
        points = np.zeros((0, 3)) if sweep is None else np.asarray(sweep.point_cloud_3d, float)
        return points[np.isfinite(points).all(1)]
