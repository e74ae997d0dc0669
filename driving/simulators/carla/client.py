"""The `carla` package, and the change between its left-handed frame and ours."""

from __future__ import annotations

import math
from importlib import import_module
from typing import Any

from driving.support.errors import InputError, one_line

HERO_ROLE, OUR_ROLE = "hero", "driving"  # the `role_name` of the ego, and of all else that we spawn
INSTALL = "Run pip install '.[carla]' in driving's folder (Python 3.9 to 3.12, on Linux or Windows)."


def import_carla() -> Any:
    try:
        return import_module("carla")
    except ImportError as error:
        raise InputError(f"this needs the carla package ({one_line(error)}). {INSTALL}") from error


def to_transform(x: float, y: float, z: float, heading: float) -> Any:
    carla = import_carla()
    return carla.Transform(carla.Location(float(x), -float(y), float(z)), carla.Rotation(yaw=-math.degrees(heading)))


def from_transform(transform: Any) -> tuple[float, float, float, float]:
    """Our x, y, z and heading."""
    location = transform.location
    return location.x, -location.y, location.z, -math.radians(transform.rotation.yaw)


def to_vector(x: float, y: float) -> Any:
    return import_carla().Vector3D(float(x), -float(y), 0.0)


def find_blueprint(library: Any, name: str, role: str = OUR_ROLE) -> Any:
    try:
        blueprint = library.find(name)
    except IndexError:
        raise InputError(f"the CARLA server has no blueprint {name}. Use a complete build of CARLA 0.9.") from None
    if blueprint.has_attribute("role_name"):
        blueprint.set_attribute("role_name", role)
    return blueprint


def joined_world(client: Any) -> Any:
    """A new client knows of no actor before its first snapshot, which a synchronous server sends only at a tick."""
    world = client.get_world()
    if world.get_settings().synchronous_mode:
        world.tick()
    return world
