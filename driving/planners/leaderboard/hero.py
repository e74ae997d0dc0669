"""The vector simulator's ego as a CARLA actor, in a world that holds nothing else."""

from __future__ import annotations

import fnmatch
import math
from typing import Any

import numpy as np

from driving.geometry import vehicle as ego
from driving.geometry.poses import to_world
from driving.simulators.carla.client import HERO_ROLE, import_carla, to_transform, to_vector
from driving.simulators.carla.simulator import EGO_BLUEPRINT
from driving.simulators.ticked import TickedSimulator


class _Partial:
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the vector simulator's {type(self).__name__} has no {name}. Use --simulator carla.")


class Hero(_Partial):
    """In CARLA's frame and units, about the centre of the box."""

    id, type_id, is_alive = 1, EGO_BLUEPRINT, True

    def __init__(self, simulator: TickedSimulator) -> None:
        carla, vehicle = import_carla(), simulator.scenes[0].vehicle
        self._simulator, self._vehicle = simulator, vehicle
        self.attributes = {"role_name": HERO_ROLE}
        extent = carla.Vector3D(vehicle.length / 2, vehicle.width / 2, vehicle.height / 2)
        self.bounding_box = carla.BoundingBox(carla.Location(z=extent.z), extent)

    def get_world(self) -> World:
        return World(self)

    def get_transform(self) -> Any:
        x, y, heading = self._vehicle.centres(self._simulator.state)
        return to_transform(x, y, self._simulator.z, heading)

    def get_location(self) -> Any:
        return self.get_transform().location

    def get_velocity(self) -> Any:
        state = self._simulator.state
        return self._in_world(state[ego.VX], self._vehicle.centre_offset * state[ego.YAW_RATE])

    def get_acceleration(self) -> Any:
        state, offset = self._simulator.state, self._vehicle.centre_offset
        forward = state[ego.AX] - offset * state[ego.YAW_RATE] ** 2
        return self._in_world(forward, state[ego.VX] * state[ego.YAW_RATE] + offset * state[ego.YAW_ACCELERATION])

    def get_angular_velocity(self) -> Any:
        return import_carla().Vector3D(0.0, 0.0, -math.degrees(self._simulator.state[ego.YAW_RATE]))

    def get_control(self) -> Any:
        return import_carla().VehicleControl(*self._simulator.pedals)

    def _in_world(self, forward: float, left: float) -> Any:
        return to_vector(*to_world([forward, left], np.array([0.0, 0.0, self._simulator.state[ego.HEADING]])))


class ActorList(list[Hero]):
    def filter(self, pattern: str) -> ActorList:
        return ActorList(actor for actor in self if fnmatch.fnmatchcase(actor.type_id, pattern))

    def find(self, actor_id: int) -> Hero | None:
        return next((actor for actor in self if actor.id == actor_id), None)


class World(_Partial):
    def __init__(self, hero: Hero) -> None:
        self._hero = hero

    def get_actors(self) -> ActorList:
        return ActorList([self._hero])

    def get_actor(self, actor_id: int) -> Hero | None:
        return self.get_actors().find(actor_id)
