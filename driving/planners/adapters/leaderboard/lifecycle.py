"""An `AutonomousAgent`'s life on one route, for the base classes of leaderboard 1.0, 2.x and Bench2Drive.

This module is portable: see `driving.planners.remote`. So it is told about the simulator in plain values.
"""

from __future__ import annotations

import inspect
import math
import os
import re
import time
from collections.abc import Mapping
from typing import Any

from driving.planners.adapters.leaderboard.hero import Hero
from driving.planners.adapters.leaderboard.navigation import road_options
from driving.planners.adapters.leaderboard.scenario_runner import ScenarioRunner
from driving.planners.adapters.leaderboard.variables import IS_BENCH2DRIVE, ROUTES, export
from driving.simulators.carla.client import import_carla, joined_world, to_transform
from driving.support.errors import InputError

_LONGEST_LAG = 1.0  # s for a client of our own to hear of a tick


def is_agent_class(candidate: Any) -> bool:
    return isinstance(candidate, type) and all(hasattr(candidate, name) for name in ("run_step", "sensors"))


class AgentLifecycle:
    """Makes a new agent for each route, as the leaderboard does. Without `noise`, GNSS and IMU are exact."""

    def __init__(self, agent_class: type, config: Any = "", noise: bool = True) -> None:
        import_carla()
        self._class, self._config, self.noise = agent_class, str(config), bool(noise)
        self._agent: Any = None

    def setup(self, route: Mapping[str, Any], server: Mapping[str, Any] | None, ego: Mapping[str, Any] | None) -> Any:
        """Returns the agent's description of its sensors. There is a CARLA `server`, or else the `ego` of a Hero."""
        self._own_world, self._hero = None, None if ego is None else Hero(ego)
        if server is not None:
            self._runner, host, port = ScenarioRunner(*self._join(server)), server["host"], server["port"]
        elif self._hero is not None:
            self._runner = ScenarioRunner(None, self._hero.get_world(), self._hero)
            host, port = "127.0.0.1", 0  # no server can have this port
        options = list(map(road_options(), route["options"]))
        plans = list(zip(route["gps"], options)), list(zip((to_transform(*at) for at in route["points"]), options))
        config = self._config
        export(ROUTES, route["file"])
        if hasattr(self._class, "get_hero"):  # Bench2Drive's agents split a name for their output off the path
            export(IS_BENCH2DRIVE, "True")
            config += "+" + _save_name(route["id"])
        required = _required_arguments(self._class)
        if required == 1:  # leaderboard 1.0, whose constructor calls `setup`
            self._agent = self._class(config)
            self._agent.set_global_plan(*plans)
        else:
            self._agent = self._class(host, port, False) if required else self._class()
            self._agent.set_global_plan(*plans)
            self._agent.setup(config)
        return self._agent.sensors()

    def _join(self, server: Mapping[str, Any]) -> tuple[Any, Any, Any]:
        """The client, the world and the ego: the simulator's own, or in another interpreter a second client's."""
        if "live" in server:
            return server["live"]
        client = import_carla().Client(server["host"], server["port"])
        client.set_timeout(server["timeout"])
        self._own_world = world = joined_world(client)
        return client, world, world.get_actor(server["hero"])

    def run_step(
        self, readings: Mapping[str, Any], frame: int, seconds: float, ego: Mapping[str, Any] | None
    ) -> tuple[Any, ...]:
        """Returns throttle, steer, brake, hand brake and reverse."""
        if self._hero is not None and ego is not None:
            self._hero.now = ego
        deadline = time.monotonic() + _LONGEST_LAG
        while self._own_world and self._own_world.get_snapshot().frame < frame and time.monotonic() < deadline:
            time.sleep(1e-4)
        self._runner.tick(frame, seconds)
        agent, data = self._agent, {name: (frame, reading) for name, reading in readings.items()}
        if _overrides_call(self._class):
            agent.sensor_interface.get_data = lambda *_, **__: data
            return _pedals_of(agent())
        # The base class's `__call__` adds only a line of output a tick.
        return _pedals_of(agent.run_step(data, seconds))

    def destroy(self) -> None:
        agent, self._agent = self._agent, None
        if hasattr(agent, "destroy"):
            agent.destroy()


def _save_name(scene_id: str) -> str:
    """New at each attempt, even within a second: the agents refuse a folder that exists."""
    return "_".join([re.sub(r"[^\w.-]", "_", scene_id)[:120], time.strftime("%m_%d_%H_%M_%S"), os.urandom(4).hex()])


def _required_arguments(agent_class: type) -> int:
    """Of the constructor: 1 under leaderboard 1.0, and 2 or more later. The base class has the last word."""
    for ancestor in reversed(agent_class.__mro__[:-1]):
        if "__init__" in vars(ancestor) and hasattr(ancestor, "run_step"):
            parameters = list(inspect.signature(vars(ancestor)["__init__"]).parameters.values())[1:]
            if parameters and ("host" in parameters[0].name or parameters[0].kind is parameters[0].VAR_POSITIONAL):
                return 2
            return sum(parameter.default is parameter.empty for parameter in parameters) or min(len(parameters), 1)
    return 0


def _overrides_call(agent_class: type) -> bool:
    return sum("__call__" in vars(ancestor) for ancestor in agent_class.__mro__) > 1


def _pedals_of(control: Any) -> tuple[Any, ...]:
    try:
        throttle, steer, brake = float(control.throttle), float(control.steer), float(control.brake)
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"an agent must return a carla.VehicleControl, not {type(control).__name__}") from None
    if not math.isfinite(throttle + steer + brake):
        raise InputError(f"the agent's control is not finite: throttle {throttle}, steer {steer}, brake {brake}")
    switches = (bool(getattr(control, name, False)) for name in ("hand_brake", "reverse"))
    return (throttle, steer, brake, *switches)
