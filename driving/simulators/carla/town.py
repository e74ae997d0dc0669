"""Loading a town in synchronous mode."""

from __future__ import annotations

from typing import Any

from driving.simulators.carla.server import Server
from driving.simulators.pedals import TICK
from driving.support.errors import InputError

_LOADING_FACTOR = 5  # times the timeout: a large map takes minutes
_ACTIVE_DISTANCE = 650.0  # m around the ego in which a large map is awake, as in the leaderboard


def find_town(client: Any, server: Server, town: str) -> str:
    """The server's name for a town. Its layered form, with `_Opt`, has the same roads."""
    available = sorted({path.rpartition("/")[2] for path in client.get_available_maps()})
    for name in (town, town.removesuffix("_Opt"), f"{town}_Opt"):
        if name in available:
            return name
    raise InputError(
        f"{server} lacks the town {town}; it has {', '.join(name for name in available if '_Tile_' not in name)}. "
        "Import CARLA's AdditionalMaps, or choose other routes with --only."
    )


def load_town(client: Any, server: Server, town: str) -> Any:
    """A new episode even if the town is loaded already, so that no route depends on the one before."""
    _make_synchronous(client.get_world())
    client.set_timeout(_LOADING_FACTOR * server.timeout)
    world = client.load_world(town, reset_settings=False)
    _make_synchronous(world)  # a large map resets its distances
    world.tick(_LOADING_FACTOR * server.timeout)
    client.set_timeout(server.timeout)
    return world


def _make_synchronous(world: Any) -> None:
    settings = world.get_settings()
    settings.synchronous_mode, settings.fixed_delta_seconds = True, TICK
    settings.substepping, settings.max_substep_delta_time, settings.max_substeps = True, 0.01, 10
    settings.tile_stream_distance = settings.actor_active_distance = _ACTIVE_DISTANCE
    settings.deterministic_ragdolls, settings.spectator_as_ego = True, False
    world.apply_settings(settings)
