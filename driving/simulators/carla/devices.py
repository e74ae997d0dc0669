"""The sensors that the server renders, with their data matched to frames."""

from __future__ import annotations

import contextlib
import queue
from typing import Any, Callable

import numpy as np

from driving.simulators import sensors
from driving.simulators.carla.client import find_blueprint, import_carla
from driving.simulators.carla.server import ServerFault
from driving.simulators.sensors import Sensor
from driving.support.arrays import Array

# As the leaderboard sets them.
_LIDAR = {
    "range": 85,
    "rotation_frequency": 10,
    "channels": 64,
    "upper_fov": 10,
    "lower_fov": -30,
    "points_per_second": 600000,
    "atmosphere_attenuation_rate": 0.004,
    "dropoff_general_rate": 0.45,
    "dropoff_intensity_limit": 0.8,
    "dropoff_zero_intensity": 0.4,
}
_RADAR = {"points_per_second": 1500, "range": 100}
_IMU_NOISE = [f"noise_{part}_stddev_{axis}" for part in ("accel", "gyro") for axis in "xyz"]


def _image(data: Any) -> Array:
    return np.frombuffer(data.raw_data, np.uint8).reshape(data.height, data.width, 4).copy()


def _points(data: Any) -> Array:
    return np.frombuffer(data.raw_data, np.float32).reshape(-1, 4).copy()


def _motion(data: Any) -> Array:
    vectors = data.accelerometer, data.gyroscope
    return np.array([*(getattr(vector, axis) for vector in vectors for axis in "xyz"), data.compass])


DECODERS: dict[str, Callable[[Any], Array]] = {
    sensors.CAMERA: _image,
    sensors.LIDAR: _points,
    sensors.RADAR: lambda data: _points(data)[:, ::-1],
    sensors.IMU: _motion,
}


def _attributes(sensor: Sensor, seed: int, noise: bool) -> dict[str, Any]:
    settings = sensor.settings
    if sensor.type == sensors.CAMERA:
        return {"image_size_x": int(settings["width"]), "image_size_y": int(settings["height"]), "fov": settings["fov"]}
    if sensor.type == sensors.IMU:
        return {**dict(zip(_IMU_NOISE, (sensors.IMU_NOISE * noise).tolist())), "noise_seed": seed % 2**31}
    return {**settings, **(_LIDAR if sensor.type == sensors.LIDAR else _RADAR)}


class Device:
    def __init__(self, world: Any, library: Any, hero: Any, sensor: Sensor, seed: int, noise: bool) -> None:
        carla, blueprint = import_carla(), find_blueprint(library, sensor.type)
        for key, value in _attributes(sensor, seed, noise).items():
            blueprint.set_attribute(key, str(value))
        rotation = carla.Rotation(pitch=sensor.pitch, yaw=sensor.yaw, roll=sensor.roll)
        place = carla.Transform(carla.Location(sensor.x, sensor.y, sensor.z), rotation)
        self._name, decode = sensor.id, DECODERS[sensor.type]
        arrivals: queue.SimpleQueue[tuple[int, Array]] = queue.SimpleQueue()
        self._arrivals = arrivals
        self._latest: tuple[int, Any] = (-1, None)
        self.actor = world.spawn_actor(blueprint, place, attach_to=hero)
        # The callback runs on a thread of the client, and its buffer is gone afterwards.
        self.actor.listen(lambda data: arrivals.put((data.frame, decode(data))))

    def has_delivered(self, patience: float) -> bool:
        """`listen` returns before the subscription exists, so the first frames may never come."""
        with contextlib.suppress(queue.Empty):
            if self._latest[0] < 0:
                self._latest = self._arrivals.get(timeout=patience)
        return self._latest[0] >= 0

    def data_of(self, frame: int, timeout: float) -> Array:
        """Older frames are dropped."""
        with contextlib.suppress(queue.Empty):
            while self._latest[0] < frame:
                self._latest = self._arrivals.get(timeout=timeout)
        if self._latest[0] != frame:
            raise ServerFault(f"the sensor {self._name!r} sent nothing for frame {frame}")
        return self._latest[1]
