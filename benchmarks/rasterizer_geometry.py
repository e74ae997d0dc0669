"""How well the rasterizer's depth and instances agree with an Argoverse 2 log's lidar and annotations.

    python benchmarks/rasterizer_geometry.py LOG

The log needs its calibration and a lidar sweep. What is expected comes straight from its files, by this script's own
arithmetic. What is drawn goes through the reader, the scene and the rasterizer, at the ring cameras' full size.
"""

from __future__ import annotations

import argparse
import itertools
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.feather

import driving
from driving.logs.rigs import load_sensor_log

DEPTH_SLACK, PIXEL_SLACK = 0.1, 2.0
CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))


class Placed(NamedTuple):
    row: dict
    rotation: np.ndarray
    position: np.ndarray

    @classmethod
    def of(cls, row: dict) -> Placed:
        w, axis = row["qw"], np.array([row["qx"], row["qy"], row["qz"]])
        turned = [v + 2 * np.cross(axis, np.cross(axis, v) + w * v) for v in np.eye(3)]
        return cls(row, np.column_stack(turned), np.array([row["tx_m"], row["ty_m"], row["tz_m"]]))

    @property
    def size(self) -> np.ndarray:
        return np.array([self.row["length_m"], self.row["width_m"], self.row["height_m"]])

    def local(self, points: np.ndarray) -> np.ndarray:
        return (points - self.position) @ self.rotation

    def pixels(self, points: np.ndarray) -> np.ndarray:
        """Column, row and depth in a camera. What is behind it lands far off to its side."""
        x, y, z = np.moveaxis(self.local(points), -1, 0)
        lens, ahead = self.row, np.maximum(z, 1e-3)
        return np.stack([lens["fx_px"] * x / ahead + lens["cx_px"], lens["fy_px"] * y / ahead + lens["cy_px"], z], -1)

    def holds(self, pixels: np.ndarray) -> np.ndarray:
        size = self.row["width_px"] - 1, self.row["height_px"] - 1
        return (pixels[..., 2] > 0.2) & ((pixels[..., :2] >= 0) & (pixels[..., :2] <= size)).all(-1)


class Check:
    def __init__(self, log: Path) -> None:
        (self.scene,), self._sensors = driving.load_scenes(log), load_sensor_log(log)
        self._times = self._sensors.times_of(self.scene).tolist()
        self._boxes = pyarrow.feather.read_table(log / "annotations.feather")
        mounts, lenses = (
            {row["sensor_name"]: row for row in pyarrow.feather.read_table(log / "calibration" / name).to_pylist()}
            for name in ("egovehicle_SE3_sensor.feather", "intrinsics.feather")
        )
        self._cameras = {name: Placed.of(mounts[name] | lenses[name]) for name in lenses if name.startswith("ring")}

    def _boxes_at(self, time: int) -> list[Placed]:
        return [
            Placed.of(row) for row in self._boxes.filter(self._boxes["timestamp_ns"].to_numpy() == time).to_pylist()
        ]

    def _drawn(self, scene: driving.Scene, time: int) -> Iterator[tuple[Placed, tuple]]:
        for camera in self._sensors.cameras:
            if camera.name in self._cameras:
                rasterizer, pose = driving.Rasterizer(camera, device="cpu"), self._sensors.poses_at([time])[0]
                yield (
                    self._cameras[camera.name],
                    rasterizer.draw_layers(scene, self._times.index(time), pose)[camera.name],
                )

    def depth_excess(self, scene: driving.Scene) -> np.ndarray:
        """Metres by which the drawn depth lies beyond each lidar point in a box, in each camera that sees the point."""
        excess = []
        for time, file in self._sensors.lidar.items():
            sweep = pyarrow.feather.read_table(file)
            points = np.column_stack([sweep[axis].to_numpy() for axis in "xyz"]).astype(float)
            inside = np.zeros(len(points), bool)
            for box in self._boxes_at(time):
                near = np.flatnonzero(np.abs(points[:, 0] - box.position[0]) < box.size.sum())
                inside[near] |= (np.abs(box.local(points[near])) <= box.size / 2).all(1)
            for camera, layers in self._drawn(scene, time):
                pixels = camera.pixels(points[inside])
                column, row, depth = pixels[camera.holds(pixels)].T
                excess.append(layers.depth[np.rint(row).astype(int), np.rint(column).astype(int)] - depth)
        return np.concatenate(excess)

    def bound_errors(self, scene: driving.Scene, stride: int) -> np.ndarray:
        """Pixels between the bounds of each unoccluded box's mask and its corners', on the worst of the four sides.

        A box is unoccluded if it is wholly in the image, and no box that reaches nearer than its far end overlaps it.
        """
        errors, track_of = [], {name: i for i, name in enumerate(scene.tracks.ids)}
        for time in self._times[::stride]:
            boxes = self._boxes_at(time)
            corners = np.array([(CORNERS * box.size) @ box.rotation.T + box.position for box in boxes])
            for camera, layers in self._drawn(scene, time):
                pixels = camera.pixels(corners)
                low, high = pixels.min(1), pixels.max(1)
                for i in np.flatnonzero(camera.holds(pixels).all(1)):
                    hiders = (low <= high[i]).all(1) & (high[:, :2] >= low[i, :2]).all(1) & (high[:, 2] > 0)
                    if hiders.sum() == 1:
                        mask = layers.instances == track_of[boxes[i].row["track_uuid"]]
                        columns, rows = np.flatnonzero(mask.any(0)), np.flatnonzero(mask.any(1))
                        found = [columns[0], rows[0], columns[-1], rows[-1]] if len(rows) else np.inf
                        errors.append(np.abs(found - np.append(low[i, :2], high[i, :2])).max())
        return np.array(errors)


def spoilt(scene: driving.Scene, scale: float = 1.0, turn: float = 0.0) -> driving.Scene:
    """With every box scaled about its centre, or turned by radians."""
    tracks = scene.tracks
    z = tracks.z - (scale - 1) * tracks.size[:, 2:] / 2
    states = tracks.states + np.array([0, 0, turn, 0, 0])
    return replace(scene, tracks=replace(tracks, states=states, size=scale * tracks.size, z=z))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("log", type=Path)
    parser.add_argument("--stride", type=int, default=5, help="steps between the frames whose masks are checked")
    args = parser.parse_args()
    check, result = Check(args.log), {}
    for name, change in (
        ("as_logged", {}),
        ("doubled", {"scale": 2}),
        ("halved", {"scale": 0.5}),
        ("turned", {"turn": np.pi / 2}),
    ):
        scene = spoilt(check.scene, **change)
        excess, errors = check.depth_excess(scene), check.bound_errors(scene, args.stride)
        result[name] = {"lidar_share": (excess <= DEPTH_SLACK).mean(), "mask_share": (errors <= PIXEL_SLACK).mean()}
        print(f"{name}: {len(excess)} lidar points, {len(errors)} boxes, median error {np.median(errors):.2f} px")
    print(json.dumps(result))


if __name__ == "__main__":
    main()
