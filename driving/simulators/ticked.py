"""One scene whose ego is driven by pedals at 20 Hz, in a world that the vector simulator runs at 10 Hz."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from driving.geometry.vehicle import VX
from driving.rasterizer.rasterizer import Rasterizer
from driving.scene.observation import Observation
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.simulators import sensors
from driving.simulators.pedals import TICK, PedalModel, Pedals, disturbed
from driving.simulators.sensors import Sensor
from driving.simulators.vector.simulator import VectorSimulator, scene_seed
from driving.simulators.views import Views
from driving.support.arrays import Array
from driving.support.errors import InputError


class TickedSimulator(ABC):
    """Hazards, traffic and signals stay with the vector simulator, whatever moves the ego."""

    def __init__(self, scene: Scene, traffic: str, seed: int) -> None:
        self.vector = VectorSimulator([scene], traffic=traffic, seed=seed, threads=1)
        self.scenes: Sequence[Scene] = (scene,)
        self.ticks = 0
        self.state: Array = self.vector.ego[0]  # (11,) now, also between steps
        self.z = float(self.vector.rollout(0).ego_z[0])
        self.pedals = Pedals()  # the last that were applied
        self._sensors: Sequence[Sensor] = ()
        self._seed = scene_seed(seed, scene.id)
        self._random, self._noise = np.random.default_rng(self._seed), True

    @property
    def done(self) -> Array:
        return self.vector.done

    @property
    def ego(self) -> Array:
        return self.vector.ego

    @property
    def frame(self) -> int:
        """The number that this tick's sensor data carries."""
        return self.ticks + 1

    def observe(self, row: int = 0) -> Observation:
        return self.vector.observe(row)

    def rollout(self, row: int = 0, *, copy: bool = True) -> Rollout:
        return self.vector.rollout(row, copy=copy)

    def mount(self, wanted: Sequence[Sensor], noise: bool = True) -> None:
        """Attach sensors, before the first tick."""
        self._sensors, self._noise = wanted, noise

    def read(self) -> dict[str, Any]:
        """This tick's data by sensor id, in the leaderboard's formats."""
        return {sensor.id: self._read(sensor) for sensor in self._sensors}

    def tick(self, pedals: Pedals) -> None:
        """Advance by 0.05 s."""
        self.pedals = disturbed(pedals, *self.vector._disturbance(0))
        self.state = self._move(self.pedals)
        self.ticks += 1
        if self.ticks % 2 == 0:
            self.vector.place(self.state[None])
            self._after_step(self.vector.rollout(0, copy=False))

    @abstractmethod
    def _move(self, pedals: Pedals) -> Array:
        """The ego's state (11,) one tick on."""

    def _after_step(self, now: Rollout) -> None:
        self.z = float(now.ego_z[-1])

    def _read(self, sensor: Sensor) -> Any:
        if sensor.type == sensors.SPEEDOMETER:
            return {"speed": np.float64(self.state[VX])}
        if sensor.type == sensors.GNSS:
            exact, deviation = sensors.gnss_reading(self.scenes[0], sensor, self.state, self.z), sensors.GNSS_NOISE
        else:
            exact, deviation = sensors.imu_reading(self.scenes[0], sensor, self.state), sensors.IMU_NOISE
        return self._random.normal(exact, deviation) if self._noise else exact


class PedalSimulator(TickedSimulator):
    """The vector simulator as a leaderboard agent meets it."""

    SENSORS = (sensors.SPEEDOMETER, sensors.GNSS, sensors.IMU, sensors.CAMERA)

    def __init__(self, scene: Scene, *, traffic: str = "replay", seed: int = 0) -> None:
        super().__init__(scene, traffic, seed)
        self._model = PedalModel(scene.vehicle.wheelbase, self.state)
        self._views: Views | None = None
        self._images: dict[str, Array] = {}  # of this tick

    def mount(self, wanted: Sequence[Sensor], noise: bool = True) -> None:
        lacking = [f"{sensor.id!r} ({sensor.type})" for sensor in wanted if sensor.type not in self.SENSORS]
        if lacking:
            raise InputError(
                f"the agent asks for {', '.join(lacking)}, but the vector simulator has only "
                f"{', '.join(self.SENSORS)}. Use --simulator carla."
            )
        super().mount(wanted, noise)
        cameras = [sensors.sensor_camera(s, self.scenes[0].vehicle) for s in wanted if s.type == sensors.CAMERA]
        if cameras:
            self._views = Views(self.vector, Rasterizer(cameras, palette="natural", device="cpu", threads=1))

    def read(self) -> dict[str, Any]:
        self._images = {} if self._views is None else self._views._between_steps(self.state, TICK * (self.ticks % 2))
        return super().read()

    def _read(self, sensor: Sensor) -> Any:
        if sensor.type != sensors.CAMERA:
            return super()._read(sensor)
        image = self._images[str(sensor.id)]
        bgra = np.full((*image.shape[:2], 4), 255, np.uint8)
        for channel in range(3):
            bgra[..., channel] = image[..., 2 - channel]
        return bgra

    def _move(self, pedals: Pedals) -> Array:
        return self._model.move(self.state, pedals)
