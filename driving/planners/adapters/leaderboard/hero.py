"""The vector simulator's ego as a CARLA actor, in a world that holds nothing else."""

from __future__ import annotations

import fnmatch
import math
from collections.abc import Mapping
from typing import Any

from driving.simulators.carla.client import HERO_ROLE, import_carla, to_transform, to_vector


class _Partial:
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the vector simulator's {type(self).__name__} has no {name}. Use --simulator carla.")


class Hero(_Partial):
    """In CARLA's frame and units, about the centre of the box. `now` is replaced at each tick."""

    id, is_alive = 1, True

    def __init__(self, now: Mapping[str, Any]) -> None:
        carla = import_carla()
        self.now, self.type_id, self.attributes = now, now["blueprint"], {"role_name": HERO_ROLE}
        extent = carla.Vector3D(*(side / 2 for side in now["size"]))
        self.bounding_box = carla.BoundingBox(carla.Location(z=extent.z), extent)

    def get_world(self) -> World:
        return World(self)

    def get_transform(self) -> Any:
        return to_transform(*self.now["place"])

    def get_location(self) -> Any:
        return self.get_transform().location

    def get_velocity(self) -> Any:
        return to_vector(*self.now["velocity"])

    def get_acceleration(self) -> Any:
        return to_vector(*self.now["acceleration"])

    def get_angular_velocity(self) -> Any:
        return import_carla().Vector3D(0.0, 0.0, -math.degrees(self.now["yaw_rate"]))

    def get_control(self) -> Any:
        return import_carla().VehicleControl(*self.now["pedals"])


class ActorList(list):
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
