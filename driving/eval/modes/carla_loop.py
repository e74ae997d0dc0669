"""Closed loop on a CARLA server, inside a process that runs one route."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from driving.eval.execution.messages import EgoOnServer
from driving.eval.modes.closed_loop import ClosedLoop, drive, drive_agent
from driving.metrics.outcome import Outcome
from driving.planners.guard import GuardedPlanner, PlannerError
from driving.scenarios.loader import Loader
from driving.scenarios.refs import SceneRef
from driving.scene.camera import Camera
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.simulators.carla.server import Server
from driving.simulators.carla.simulator import CarlaSimulator
from driving.support.errors import InputError
from driving.support.worker import Link

SERVER_GONE = 75  # the exit status of a worker whose server hung up


class CarlaLoop(ClosedLoop):
    """Posts EgoOnServer once the ego stands in its town. Raises ServerFault when the server is to blame."""

    def __init__(self, folder: Path, traffic: str, seed: int, version: int, server: Server, link: Link) -> None:
        super().__init__(folder, traffic, seed, version)
        self._server, self._link = server, link
        self._warnings: list[str] = []

    def act(self, scenes: Sequence[Scene], planner: GuardedPlanner) -> list[Rollout | PlannerError]:
        (scene,) = scenes
        simulator = CarlaSimulator(scene, self._server, traffic=self._traffic, seed=self._seed)
        with _exit_if_gone(self._server), simulator:
            self._link.post(EgoOnServer())
            self._warnings = simulator.warnings
            answer: Rollout | PlannerError
            try:
                if planner.is_agent:
                    answer = drive_agent(simulator, planner)
                else:
                    simulator.mount_cameras([view for view in planner.cameras if isinstance(view, Camera)])
                    (answer,) = drive(simulator, planner)
            except PlannerError as error:
                answer = error
            if isinstance(answer, PlannerError):
                simulator.require_alive()  # a planner that talks to the server fails with it
        return [answer]

    def finish(self, scene: Scene, previous: str | None, origin: dict[str, Any], rollout: Rollout) -> Outcome:
        outcome = super().finish(scene, previous, origin, rollout)
        warnings = {"warnings": [*scene.warnings, *self._warnings]} if self._warnings else {}
        return outcome._replace(details={**outcome.details, **warnings})


def towns_of(refs: Iterable[SceneRef]) -> list[str]:
    """One for each scene that is in a CARLA town. A scene that cannot be read is reported when it is run."""
    towns, loader = [], Loader()
    for ref in refs:
        if ref.kind == "routes":
            towns.append(json.loads(ref.settings)["town"])
        elif ref.kind in ("file", "store", "scenario"):
            with contextlib.suppress(InputError):
                route = loader.load(ref).carla
                towns += [] if route is None else [route.town]
    return towns


@contextlib.contextmanager
def _exit_if_gone(server: Server) -> Iterator[None]:
    """The client notices a dead server only by a timeout, and cannot be interrupted. An idle socket knows at once."""
    line, finished = server.open_socket(), threading.Event()
    line.settimeout(None)

    def watch() -> None:
        with contextlib.suppress(OSError):
            line.recv(1)
        if not finished.is_set():
            os._exit(SERVER_GONE)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
        with line, contextlib.suppress(OSError):
            line.shutdown(socket.SHUT_RDWR)
