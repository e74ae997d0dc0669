"""Looking after a server between routes. The client can crash its process, so each errand runs in a child."""

from __future__ import annotations

import contextlib
import time
from collections import Counter, deque
from collections.abc import Sequence
from typing import Any, Callable

from driving.simulators.carla.server import Server, ServerFault, as_faults, release_world
from driving.simulators.carla.town import available_towns, require_towns
from driving.support.errors import InputError
from driving.support.pool import run_in_workers
from driving.support.worker import Link

RETRIES = 3  # of one route
_POLL = 0.5  # s
_PARTING_TIMEOUT = 10.0  # s


class _ServerTasks:
    def __init__(self, link: Link, server: Server) -> None:
        self._link, self._server = link, server

    def __call__(self, errand: str) -> None:
        try:
            client = self._server.connect()
            with as_faults("asking for its world"):
                client.get_world()
                self._link.send("done", release_world(client) if errand == "release" else available_towns(client))
        except ServerFault as fault:
            self._link.send("fault", str(fault))


def _run(server: Server, errand: str) -> Any:
    """The errand "release" gives whether the ego was there, and "greet" the server's towns."""
    messages = list(run_in_workers(_ServerTasks, (server,), deque([errand]), 1))
    _, kind, content = messages[0]
    if kind != "done":
        raise ServerFault(content if kind == "fault" else f"its client {content}")
    return content


class ServerMonitor:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._faults: Counter[str] = Counter()
        self._towns: list[str] = []

    def require_server(self) -> None:
        try:
            self._towns = _run(self._server, "greet")
        except ServerFault as fault:
            raise InputError(f"cannot reach {self._server} ({fault}). Start it, or check --host and --port.") from None

    def require_towns(self, towns: Sequence[str]) -> None:
        """After `require_server`. `towns` has one for each route."""
        require_towns(self._server, self._towns, towns)

    def release(self, *, hurry: bool = False) -> bool:
        """Clean up after a route whose process could not. Says whether the server had kept that route running."""
        timeout = min(self._server.timeout, _PARTING_TIMEOUT) if hurry else self._server.timeout
        with contextlib.suppress(ServerFault):
            return _run(self._server._replace(timeout=timeout), "release")
        return False

    def recover(self, scene_id: str, reason: str, say: Callable[[str], None]) -> None:
        """Returns when the route can be tried again, and raises InputError if it cannot."""
        self._faults[scene_id] += 1
        count, server = self._faults[scene_id], self._server
        failure = f"{server} failed on {scene_id} ({reason})"
        resume = "Restart it and repeat the command: finished routes are kept, and this one is not scored."
        if count > RETRIES:
            self.release(hurry=True)
            raise InputError(f"{failure}, as it did on {RETRIES} tries before. {resume}")
        say(f"Waiting up to {server.timeout:g} s for retry {count} of {RETRIES}: {failure}")
        deadline = time.monotonic() + server.timeout
        while time.monotonic() < deadline:
            with contextlib.suppress(ServerFault):
                server.open_socket().close()
                _run(server, "greet")
                return
            time.sleep(_POLL)
        raise InputError(f"{failure}, and was not back within {server.timeout:g} s (--server-timeout). {resume}")
