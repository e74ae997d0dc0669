"""Sensors as the CARLA leaderboard describes them, and those whose data follows from the ego's state."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from driving.geometry import vehicle as ego
from driving.geometry.poses import shifted, to_local
from driving.scene.camera import Camera
from driving.scene.scene import Scene
from driving.support.arrays import Array
from driving.support.errors import InputError

CAMERA, LIDAR, RADAR = "sensor.camera.rgb", "sensor.lidar.ray_cast", "sensor.other.radar"
GNSS, IMU, SPEEDOMETER, OPENDRIVE = (
    "sensor.other.gnss",
    "sensor.other.imu",
    "sensor.speedometer",
    "sensor.opendrive_map",
)
TYPES = (CAMERA, LIDAR, RADAR, GNSS, IMU, SPEEDOMETER, OPENDRIVE)

# The leaderboard's standard deviations, for each value of a reading.
GNSS_NOISE = np.full(3, 5e-6)
IMU_NOISE = np.array([0.001, 0.001, 0.015, 0.001, 0.001, 0.001, 0.0])

_SETTINGS = {CAMERA: ("width", "height", "fov"), RADAR: ("horizontal_fov", "vertical_fov")}
_EARTH_RADIUS = 6378137.0  # m
_GRAVITY = 9.81  # m/s²


class Sensor(NamedTuple):
    """In CARLA's vehicle frame: from the ground under the box's centre, x forward, y right, z up; m and degrees."""

    id: str
    type: str
    settings: Mapping[str, float]
    x: float = 0.0
    y: float = 0.0
    z: float = 0.0
    roll: float = 0.0
    pitch: float = 0.0
    yaw: float = 0.0


def parse_sensors(descriptions: Any) -> list[Sensor]:
    """From what an agent's `sensors()` returns."""
    if not isinstance(descriptions, Sequence) or not all(isinstance(item, Mapping) for item in descriptions):
        raise InputError(f"the agent's sensors() must return a list of dicts, not {descriptions!r}")
    sensors = [_parse(description) for description in descriptions]
    ids = [sensor.id for sensor in sensors]
    for name in ids:
        if ids.count(name) > 1:
            raise InputError(f"the agent's sensors() has the id {name!r} twice. Give each sensor its own.")
    return sensors


def _parse(description: Mapping[str, Any]) -> Sensor:
    kind = description.get("type")
    if kind not in TYPES or "id" not in description:
        raise InputError(f"the agent's sensor {description} needs an id, and a type among {', '.join(TYPES)}.")
    # Leaderboard 1.0 gives a radar one angle for both.
    given = {**dict.fromkeys(_SETTINGS[RADAR], description.get("fov")), **description}
    given = {**dict.fromkeys(Sensor._fields[3:], 0.0), **given}

    def number(key: str) -> float:
        try:
            value = float(given.get(key))  # type: ignore[arg-type]
        except (TypeError, ValueError):
            value = math.nan
        if not math.isfinite(value) or (value <= 0 and key not in Sensor._fields):
            raise InputError(f"the agent's sensor {description['id']!r} has no usable {key}. Set it in sensors().")
        return value

    settings = {key: number(key) for key in _SETTINGS.get(kind, ())}
    return Sensor(description["id"], kind, settings, *map(number, Sensor._fields[3:]))


def camera_sensor(camera: Camera, vehicle: ego.Vehicle) -> Sensor:
    settings = {"width": camera.width, "height": camera.height, "fov": math.degrees(camera.fov)}
    angles = {"pitch": -math.degrees(camera.pitch), "yaw": -math.degrees(camera.yaw), "roll": math.degrees(camera.roll)}
    return Sensor(camera.name, CAMERA, settings, camera.x - vehicle.centre_offset, -camera.y, camera.z, **angles)


def sensor_camera(sensor: Sensor, vehicle: ego.Vehicle) -> Camera:
    """The inverse of `camera_sensor`."""
    width, height, fov = (sensor.settings[key] for key in _SETTINGS[CAMERA])
    place = sensor.x + vehicle.centre_offset, -sensor.y, sensor.z
    angles = np.radians([-sensor.yaw, -sensor.pitch, sensor.roll])
    return Camera(str(sensor.id), int(width), int(height), math.radians(fov), *place, *angles)


def to_gps(scene: Scene, x: float, y: float) -> tuple[float, float]:
    """Latitude and longitude of a world point, by the Mercator projection that the leaderboard's plans use."""
    latitude, longitude = (0.0, 0.0) if scene.carla is None else np.radians(scene.carla.geo_origin)
    radius = _EARTH_RADIUS * math.cos(latitude)
    northing = math.tan(math.pi / 4 + latitude / 2) * math.exp(y / radius)
    return math.degrees(2 * math.atan(northing) - math.pi / 2), math.degrees(longitude + x / radius)


def gnss_reading(scene: Scene, sensor: Sensor, state: Array, z: float) -> Array:
    """(3,) latitude, longitude, altitude. CARLA 0.9.16's own receiver has north the other way from the plans."""
    x, y, _ = shifted(state, scene.vehicle.centre_offset + sensor.x, -sensor.y)
    return np.array([*to_gps(scene, x, y), z + sensor.z])


def imu_reading(scene: Scene, sensor: Sensor, state: Array) -> Array:
    """(7,) accelerometer, gyroscope and compass, in CARLA's frame. The sensor is taken to be level."""
    ahead, left = scene.vehicle.centre_offset + sensor.x, -sensor.y
    turning, spin_up, yaw = state[ego.YAW_RATE], state[ego.YAW_ACCELERATION], -math.radians(sensor.yaw)
    felt = [
        state[ego.AX] - turning**2 * ahead - spin_up * left,
        state[ego.VX] * turning - turning**2 * left + spin_up * ahead,
    ]
    forward, leftward = to_local(felt, np.array([0.0, 0.0, yaw]))
    compass = (math.pi / 2 - state[ego.HEADING] - yaw) % (2 * math.pi)
    return np.array([forward, -leftward, _GRAVITY, 0.0, 0.0, -turning, compass])
