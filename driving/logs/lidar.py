"""Lidar sweeps: KITTI's `.bin`, Argoverse 2's `.feather`, nuPlan's `.pcd`, and py123d's records."""

from __future__ import annotations

import numpy as np

from driving.logs.tables import read_columns
from driving.scene.sensor_log import SensorFile, SensorRecord
from driving.support.arrays import Array
from driving.support.errors import InputError, one_line

_MOST_BYTES = 1 << 30
_KINDS = {"F": "f", "U": "u", "I": "i"}  # of a PCD's fields
_KITTI_TURN = 0.1  # s, clockwise; it faces forward at its stamp


def read_sweep(path: SensorFile) -> tuple[Array, Array]:
    """Points (n, 3), and (n,) the seconds after its stamp at which the sensor stood where each is measured from."""
    if isinstance(path, SensorRecord):
        points = path.read()
        return points, np.zeros(len(points))
    suffix = path.suffix.lower()
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError("it has over 1 GiB")
        if suffix == ".feather":
            points = np.column_stack(list(read_columns(path, ("x", "y", "z")).values()))
        else:
            content = path.read_bytes()
            points = np.frombuffer(content, "<f4").reshape(-1, 4)[:, :3] if suffix == ".bin" else _from_pcd(content)
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is not a usable lidar sweep ({one_line(error)}). Download it again.") from error
    with np.errstate(invalid="ignore"):
        points = points[np.isfinite(points).all(1)].astype(float)
    # The others are corrected for the car's motion already.
    return points, (suffix == ".bin") * -_KITTI_TURN * np.arctan2(points[:, 1], points[:, 0]) / (2 * np.pi)


def _from_pcd(content: bytes) -> Array:
    head, found, body = content.partition(b"DATA binary\n")
    if not found:
        raise ValueError("only PCD's plain binary form is read")
    header = {words[0]: words[1:] for line in head.decode("latin-1").splitlines() if (words := line.split())}
    fields = zip(header["FIELDS"], header["TYPE"], header["SIZE"], header.get("COUNT", "1" * len(header["FIELDS"])))
    record = np.dtype([(name, f"<{_KINDS[kind]}{int(size)}", (int(count),)) for name, kind, size, count in fields])
    records = np.frombuffer(body, record, int(header["POINTS"][0]))
    return np.column_stack([records[name][:, 0] for name in "xyz"])
