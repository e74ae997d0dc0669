"""A route on a CARLA server, which moves the ego and renders its sensors."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from driving.geometry import vehicle as ego
from driving.geometry.poses import DT, directions, shifted, to_local, wrap_angles
from driving.rasterizer.photos import enclosing_pinhole, retaken
from driving.scene.actions import Control, as_action
from driving.scene.camera import Camera
from driving.scene.observation import Observation
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.simulators import sensors
from driving.simulators.carla.client import (
    HERO_ROLE,
    find_blueprint,
    from_transform,
    import_carla,
    to_transform,
    to_vector,
)
from driving.simulators.carla.contacts import Contact, with_contacts
from driving.simulators.carla.controller import STANDING, Controller
from driving.simulators.carla.devices import DECODERS, Device
from driving.simulators.carla.lights import Lights
from driving.simulators.carla.mirror import Mirror, headlights
from driving.simulators.carla.server import Server, ServerFault, as_faults, release_world
from driving.simulators.carla.town import LOADING_FACTOR, find_town, load_town
from driving.simulators.carla.weather import Weather
from driving.simulators.pedals import TICK, Pedals, clip
from driving.simulators.sensors import Sensor
from driving.simulators.ticked import TickedSimulator
from driving.support.arrays import Array
from driving.support.errors import InputError

EGO_BLUEPRINT = "vehicle.lincoln.mkz_2020"
_DROP = 0.5  # m above the road at which the ego is spawned
_SETTLING_TICKS = 20
_SUBSCRIBING = 0.1  # s that a sensor gets, a tick, to send its first data
_LAST_REPORTS = 0.1  # s for collisions of the last frame to arrive
_BACKING = 0.5  # m behind the ego at which a plan must end to get the reverse gear
_PARKED = Pedals(brake=1.0)


class CarlaSimulator(TickedSimulator):
    """A `Simulator` of one row. Use it in a `with` block; any call may raise ServerFault."""

    def __init__(self, scene: Scene, server: Server, *, traffic: str = "replay", seed: int = 0) -> None:
        if scene.carla is None:
            raise InputError(
                f"the scene {scene.id} is not in a CARLA town, so CARLA cannot run it. "
                "Give a route file with --maps, or use --simulator vector."
            )
        super().__init__(scene, traffic, seed)
        self.server, self._route, self._weather = server, scene.carla, Weather(scene.carla)
        self._timeout = LOADING_FACTOR * server.timeout  # until the ego has driven a tick, and its tiles have loaded
        self.warnings: list[str] = []
        self._controller = Controller(scene.vehicle.wheelbase, self.state)
        self._span = scene.route.progress(scene.carla.points[[0, -1], :2])
        if scene.route.goal is not None:
            self._span = np.array([self.vector.progress[0], scene.route.goal])
        self._devices: dict[str, Device] = {}
        self._cameras: list[tuple[Camera, Camera, Sensor]] = []  # a planner's, and what CARLA takes for it
        self._listeners: list[Any] = []
        self._collisions: list[tuple[int, int, str]] = []  # a frame, and the other actor's id and type
        self._step_at: dict[int, int] = {}  # by frame: the step that it follows
        self._opendrive: str | None = None

    def __enter__(self) -> CarlaSimulator:
        self.client = self.server.connect()
        with as_faults("listing its towns"):
            town = find_town(self.client, self.server, self._route.town)
        try:
            with as_faults(f"loading {town}"):
                self.world = load_town(self.client, self.server, town)
                self._populate()
        except BaseException as error:
            self.__exit__(type(error))
            raise
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        # A listening sensor can abort the interpreter as it exits.
        for listener in self._listeners:
            with contextlib.suppress(RuntimeError):
                listener.stop()
        if failure is not ServerFault:  # or each call would wait out the timeout
            with contextlib.suppress(RuntimeError):  # a finished route stays finished
                release_world(self.client)

    def _populate(self) -> None:
        carla, scene, now = import_carla(), self.scenes[0], self.vector.rollout(0, copy=False)
        self._library = self.world.get_blueprint_library()
        x, y, heading = scene.vehicle.centres(self.state)
        blueprint = find_blueprint(self._library, EGO_BLUEPRINT, HERO_ROLE)
        self.hero = self.world.spawn_actor(blueprint, to_transform(x, y, self.z + _DROP, heading))
        blueprint = find_blueprint(self._library, "sensor.other.collision")
        self._listeners.append(self.world.spawn_actor(blueprint, carla.Transform(), attach_to=self.hero))
        hits = self._collisions
        self._listeners[0].listen(lambda hit: hits.append((hit.frame, hit.other_actor.id, hit.other_actor.type_id)))
        self._frame = self.world.tick(self._timeout)
        self._mirror = Mirror(self.client, self._library, scene, self._weather.needs_headlights)
        self._lights = Lights(self.world, scene)
        if self._lights.missing:
            self.warnings.append(f"CARLA has no light for {self._lights.missing} of the signals on the route")
        self._after_step(now)
        if self._weather.needs_headlights:
            lights = carla.command.SetVehicleLightState(self.hero.id, carla.VehicleLightState(headlights()))
            self.client.apply_batch_sync([lights], False)
        for _ in range(_SETTLING_TICKS):
            self._run_frame(_PARKED, 0.0)

    @property
    def frame(self) -> int:
        return self._frame

    def mount(self, wanted: Sequence[Sensor], noise: bool = True) -> None:
        super().mount(wanted, noise)
        with as_faults("mounting sensors"):
            for sensor in wanted:
                if sensor.type in DECODERS:
                    self._devices[sensor.id] = Device(self.world, self._library, self.hero, sensor, self._seed, noise)
                    self._listeners.append(self._devices[sensor.id].actor)
                elif sensor.type == sensors.OPENDRIVE:
                    self._opendrive = self.world.get_map().to_opendrive()
            deadline = time.monotonic() + self._timeout
            while silent := [name for name, device in self._devices.items() if not device.has_delivered(_SUBSCRIBING)]:
                if time.monotonic() > deadline:
                    raise ServerFault(f"the sensor {silent[0]!r} never sent any data")
                self._run_frame(_PARKED, 0.0)
            self._run_frame(_PARKED, 0.0)

    def mount_cameras(self, cameras: Sequence[Camera]) -> None:
        """For `observe`. CARLA's are plain pinholes, so any other lens is cut from a wider one."""
        for camera in cameras:
            pinhole = enclosing_pinhole(camera)
            self._cameras.append((camera, pinhole, sensors.camera_sensor(pinhole, self.scenes[0].vehicle)))
        self.mount([sensor for _, _, sensor in self._cameras])

    def require_alive(self) -> None:
        """Raises ServerFault unless the server still runs this route."""
        with as_faults("checking on it"):
            self.world.get_settings()
            if self.client.get_world().id != self.world.id:
                raise ServerFault("it restarted, or another client loaded a town")

    def observe(self, row: int = 0) -> Observation:
        images = {
            camera.name: retaken(self._read(sensor)[..., 2::-1], pinhole, camera)
            for camera, pinhole, sensor in self._cameras
        }
        return replace(super().observe(row), images=images)

    def advance(self, actions: Sequence[Any]) -> None:
        """Advance by 0.1 s under the one row's Plan or Control."""
        if actions[0] is None or self.done[0]:
            return
        action, state, reverse = as_action(actions[0]), self.vector.ego[0], False
        if isinstance(action, Control):
            steering = clip(action.steering, -ego.MAX_STEERING, ego.MAX_STEERING)
            acceleration, steering_rate = action.acceleration, (steering - state[ego.STEERING]) / DT
        else:
            acceleration, steering_rate = self.vector._commands(0, action)
            reverse = bool(action.poses[-1, 0] < -_BACKING and state[ego.VX] < STANDING)
        pedals = self._controller.pedals(state, acceleration, steering_rate, reverse)
        self.tick(pedals)
        self.tick(pedals)

    def rollout(self, row: int = 0, *, copy: bool = True) -> Rollout:
        """A copy also has what the collision sensor reported."""
        rollout = super().rollout(row, copy=copy)
        if not copy:
            return rollout
        time.sleep(_LAST_REPORTS)  # that sensor is silent without a contact, so there is no frame to wait for
        contacts = [
            Contact(self._step_at[frame], type_id, self._mirror.track_of.get(actor))
            for frame, actor, type_id in list(self._collisions)
            if frame in self._step_at
        ]
        return with_contacts(rollout, self.scenes[0].vehicle, contacts)

    def _read(self, sensor: Sensor) -> Any:
        if sensor.id in self._devices:
            return self._devices[sensor.id].data_of(self._frame, self.server.timeout)
        return {"opendrive": self._opendrive} if sensor.type == sensors.OPENDRIVE else super()._read(sensor)

    def _after_step(self, now: Rollout) -> None:
        start, end = self._span
        self._mirror.follow(now)
        with as_faults("setting lights and weather"):
            self._lights.show(now.signals.states[:, -1])
            self._weather.show(self.world, 100 * (self.vector.progress[0] - start) / max(end - start, 1.0))

    def _move(self, pedals: Pedals) -> Array:
        with as_faults("ticking"):
            if self.ticks == 1:
                self._timeout = self.server.timeout
                self.client.set_timeout(self._timeout)
            rolling_start = self.ticks == 0 and abs(self.state[ego.VX]) > STANDING
            if rolling_start:
                self.hero.set_target_velocity(to_vector(*self.state[ego.VX] * directions(self.state[ego.HEADING])))
            self._run_frame(pedals, TICK * (1 + self.ticks % 2))
            self._step_at[self._frame] = self.ticks // 2
            snapshot = self.world.get_snapshot()
        body = snapshot.find(self.hero.id)
        if body is None or snapshot.frame != self._frame:
            raise ServerFault("it lost the ego" if body is None else "another client is ticking it")
        return self._state_of(body, pedals)

    def _run_frame(self, pedals: Pedals, ahead: float) -> None:
        carla = import_carla()
        # Only ever by batch: `apply_control` skips a control that equals its own last one.
        control = carla.command.ApplyVehicleControl(self.hero.id, carla.VehicleControl(*pedals))
        self._mirror.show(ahead, [control])
        self._frame = self.world.tick(self._timeout)

    def _state_of(self, body: Any, pedals: Pedals) -> Array:
        """(11,) from CARLA's box centre. Rates are differences since the last step, as CARLA's own are noisy."""
        offset, velocity = self.scenes[0].vehicle.centre_offset, body.get_velocity()
        x, y, self.z, heading = from_transform(body.get_transform())
        state, before, elapsed = np.zeros(ego.STATE_SIZE), self.vector.ego[0], TICK * (1 + self.ticks % 2)
        state[:3] = shifted(np.array([x, y, wrap_angles(heading)]), -offset)
        state[ego.YAW_RATE] = -math.radians(body.get_angular_velocity().z)
        state[[ego.VX, ego.VY]] = to_local([velocity.x, -velocity.y], np.array([0.0, 0.0, heading]))
        state[ego.VY] -= offset * state[ego.YAW_RATE]
        self._controller.learn_steering(pedals.steer, state[ego.VX], state[ego.YAW_RATE])
        state[ego.STEERING] = clip(-pedals.steer * self._controller.full_steer, -ego.MAX_STEERING, ego.MAX_STEERING)
        rates, of = (
            [ego.AX, ego.AY, ego.STEERING_RATE, ego.YAW_ACCELERATION],
            [ego.VX, ego.VY, ego.STEERING, ego.YAW_RATE],
        )
        state[rates] = (state[of] - before[of]) / elapsed
        if not np.isfinite(state).all():
            raise ServerFault("its physics gave the ego a state that is not finite")
        return state
