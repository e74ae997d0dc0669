"""Reaching a CARLA server, and leaving it as others expect to find it."""

from __future__ import annotations

import contextlib
import re
import socket
from collections.abc import Iterator
from typing import Any, NamedTuple

from driving.simulators.carla.client import HERO_ROLE, OUR_ROLE, import_carla, joined_world
from driving.support.errors import InputError, one_line

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 2000
_CONNECT_TIMEOUT = 5.0  # s
_CLIENT_THREADS = 8  # with few, sensor callbacks that wait for the GIL hold up the snapshots


class ServerFault(Exception):
    """The server died, hung or refused. It is never the planner's fault."""


@contextlib.contextmanager
def as_faults(doing: str) -> Iterator[None]:
    """The client reports every failure of the server as a RuntimeError."""
    try:
        yield
    except RuntimeError as error:
        raise ServerFault(f"while {doing}: {one_line(error, 160)}") from error


class Server(NamedTuple):
    host: str = DEFAULT_HOST
    port: int = DEFAULT_PORT
    timeout: float = 60.0  # s for one answer

    def __str__(self) -> str:
        return f"the CARLA server at {self.host}:{self.port}"

    def open_socket(self) -> socket.socket:
        """A plain connection, which fails at once where the client would wait out its timeout."""
        try:
            return socket.create_connection((self.host, self.port), min(self.timeout, _CONNECT_TIMEOUT))
        except (OSError, UnicodeError) as error:
            raise ServerFault(getattr(error, "strerror", None) or str(error)) from error

    def connect(self) -> Any:
        """A `carla.Client`. It only warns about another release, whose data can then crash it, so we refuse that."""
        carla = import_carla()
        self.open_socket().close()
        with as_faults("connecting"):
            client = carla.Client(self.host, self.port, _CLIENT_THREADS)
            client.set_timeout(self.timeout)
            ours, theirs = client.get_client_version(), client.get_server_version()
        if _release(ours) and _release(theirs) not in (None, _release(ours)):
            raise InputError(
                f"{self} is version {theirs}, but the carla package is {ours}. "
                f"Run pip install carla=={_release(theirs)}, install the package that came with this server, "
                f"or run a {_release(ours)} one."
            )
        return client


def _release(version: str) -> str | None:
    """A build from source adds its commit, as in 0.9.16-3-gabc123, or has only that, which tells no release."""
    found = re.search(r"\d+\.\d+\.\d+", version)
    return found.group() if found else None


def release_world(client: Any) -> bool:
    """Destroy what a route spawned, and let the server run on its own again. Says whether the ego was still there."""
    carla, world = import_carla(), joined_world(client)
    settings = world.get_settings()
    roles = {actor.id: (actor.attributes.get("role_name"), actor.type_id) for actor in world.get_actors()}
    ours = [key for key, (role, _) in roles.items() if role in (HERO_ROLE, OUR_ROLE)]
    ours.sort(key=lambda key: not roles[key][1].startswith("sensor."))
    client.apply_batch_sync([carla.command.DestroyActor(key) for key in ours], False)
    world.freeze_all_traffic_lights(False)
    if settings.synchronous_mode:
        world.tick()
    settings.synchronous_mode, settings.fixed_delta_seconds, settings.spectator_as_ego = False, None, True
    world.apply_settings(settings)
    return any(role == HERO_ROLE for role, _ in roles.values())


def server_for(simulator: str, host: str, port: int) -> Server | None:
    """None for our own simulator."""
    if simulator not in ("vector", "carla"):
        raise InputError(f"unknown simulator {simulator!r}. Use vector or carla.")
    return Server(host, port) if simulator == "carla" else None
