"""Loading a town in synchronous mode."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from driving.simulators.carla.server import Server
from driving.simulators.pedals import TICK
from driving.support.errors import InputError

LOADING_FACTOR = 5  # times the timeout: a large map takes minutes
_ACTIVE_DISTANCE = 650.0  # m around the ego in which a large map is awake, as in the leaderboard


def available_towns(client: Any) -> list[str]:
    return sorted({name for path in client.get_available_maps() if "_Tile_" not in (name := path.rpartition("/")[2])})


def _name_among(available: Sequence[str], town: str) -> str | None:
    """A town's layered form, with `_Opt`, has the same roads."""
    return next((name for name in (town, town.removesuffix("_Opt"), f"{town}_Opt") if name in available), None)


def require_towns(server: Server, available: Sequence[str], towns: Sequence[str]) -> None:
    """`towns` has one for each route."""
    lacking = Counter(town for town in towns if _name_among(available, town) is None)
    if lacking:
        named = ", ".join(f"{town} ({count})" if len(towns) > 1 else town for town, count in sorted(lacking.items()))
        share = f" of {sum(lacking.values())} of the {len(towns)} routes:" * (len(towns) > 1)
        raise InputError(
            f"{server} lacks the town{'s' * (len(lacking) > 1)}{share} {named}; it has {', '.join(available)}. "
            "Import CARLA's AdditionalMaps, or choose other routes with --only."
        )


def find_town(client: Any, server: Server, town: str) -> str:
    """The server's name for a town."""
    available = available_towns(client)
    require_towns(server, available, [town])
    return _name_among(available, town) or town


def load_town(client: Any, server: Server, town: str) -> Any:
    """A new episode even if the town is loaded already, so that no route depends on the one before.

    The client keeps the long timeout, since a large map loads its tiles only when there is a hero.
    """
    client.set_timeout(timeout := LOADING_FACTOR * server.timeout)
    _make_synchronous(client.get_world(), timeout)
    world = client.load_world(town, reset_settings=False)
    _make_synchronous(world, timeout)  # a large map resets its distances
    world.tick(timeout)
    return world


def _make_synchronous(world: Any, timeout: float) -> None:
    settings = world.get_settings()
    settings.synchronous_mode, settings.fixed_delta_seconds = True, TICK
    settings.substepping, settings.max_substep_delta_time, settings.max_substeps = True, 0.01, 10
    settings.tile_stream_distance = settings.actor_active_distance = _ACTIVE_DISTANCE
    settings.deterministic_ragdolls, settings.spectator_as_ego = True, False
    world.apply_settings(settings, timeout)
