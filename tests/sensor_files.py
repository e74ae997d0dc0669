"""An Argoverse 2 sensor log with one camera, whose images say when they were taken."""

import numpy as np
import pyarrow as pa
import pyarrow.feather
from PIL import Image

from tests.builders import write_av2_map

FIRST_STAMP, CAMERA = 315_000_000_000_000_000, "ring_front_center"
LENS = {"sensor_name": CAMERA, "fx_px": 100.0, "fy_px": 110.0, "cx_px": 81.0, "cy_px": 58.0, "k1": -0.3}
LENS |= {"width_px": 160, "height_px": 120}


def _write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.feather.write_feather(pa.Table.from_pylist(rows), path)


def write_sensor_log(folder, steps=110, photographed=range(26)):
    """East at 5 m/s, 20 m behind a car. An image's red is its column, its green its row, and its blue 8 x its step."""
    stamps = (FIRST_STAMP + 100_000_000 * np.arange(steps)).tolist()
    level = {"qw": 1.0, "qx": 0.0, "qy": 0.0, "qz": 0.0}
    poses = [{"timestamp_ns": t, **level, "tx_m": k / 2, "ty_m": 0.0, "tz_m": 20.32} for k, t in enumerate(stamps)]
    box = {**level, "tx_m": 20.0, "ty_m": 0.0, "tz_m": 0.48, "length_m": 4.0, "width_m": 2.0, "height_m": 1.6}
    mount = {"sensor_name": CAMERA, "qw": 0.5, "qx": -0.5, "qy": 0.5, "qz": -0.5, "tx_m": 1.6, "ty_m": 0.0, "tz_m": 1.4}
    write_av2_map(folder / "map" / "log_map_archive_x____PIT_city_1.json")
    _write(folder / "city_SE3_egovehicle.feather", poses)
    labels = {"track_uuid": "car", "category": "REGULAR_VEHICLE"}
    _write(folder / "annotations.feather", [{"timestamp_ns": t, **labels, **box} for t in stamps])
    _write(folder / "calibration" / "intrinsics.feather", [LENS])
    _write(folder / "calibration" / "egovehicle_SE3_sensor.feather", [mount])
    images = folder / "sensors" / "cameras" / CAMERA
    images.mkdir(parents=True)
    column, row = np.meshgrid(np.arange(160), np.arange(120))
    for step in photographed:
        pixels = np.stack([column, row, np.full_like(row, 8 * step % 256)], -1).astype(np.uint8)
        Image.fromarray(pixels).save(images / f"{stamps[step] + 12_000_000}.jpg", quality=100, subsampling=0)
    return folder
