"""An `AutonomousAgent`'s life on one route, for the base classes of leaderboard 1.0, 2.x and Bench2Drive."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Mapping
from typing import Any

from driving.planners.leaderboard.global_plan import global_plan
from driving.planners.leaderboard.hero import Hero
from driving.planners.leaderboard.scenario_runner import ScenarioRunner
from driving.simulators.carla.client import import_carla
from driving.simulators.carla.simulator import CarlaSimulator
from driving.simulators.pedals import TICK, Pedals, clip
from driving.simulators.ticked import TickedSimulator
from driving.support.errors import InputError


def is_agent_class(candidate: Any) -> bool:
    return isinstance(candidate, type) and all(hasattr(candidate, name) for name in ("run_step", "sensors"))


class LeaderboardAgent:
    """Makes a new agent for each route, as the leaderboard does. Without `noise`, GNSS and IMU are exact."""

    def __init__(self, agent_class: type, config: Any = "", noise: bool = True) -> None:
        import_carla()
        self._class, self._config, self.noise = agent_class, str(config), bool(noise)
        self._agent: Any = None

    def setup(self, simulator: TickedSimulator) -> Any:
        """Returns the agent's description of its sensors."""
        scene, self._simulator = simulator.scenes[0], simulator
        if isinstance(simulator, CarlaSimulator):
            self._runner = ScenarioRunner(simulator.client, simulator.world, simulator.hero)
            host, port = simulator.server.host, simulator.server.port
        else:
            hero = Hero(simulator)
            self._runner = ScenarioRunner(None, hero.get_world(), hero)
            host, port = "127.0.0.1", 0  # no server can have this port
        config = self._config
        if hasattr(self._class, "get_hero"):  # Bench2Drive's agents split a name for their output off the path
            config += "+" + re.sub(r"[^\w.-]", "_", scene.id)
        required = _required_arguments(self._class)
        if required == 1:  # leaderboard 1.0, whose constructor calls `setup`
            self._agent = self._class(config)
            self._agent.set_global_plan(*global_plan(scene))
        else:
            self._agent = self._class(host, port, False) if required else self._class()
            self._agent.set_global_plan(*global_plan(scene))
            self._agent.setup(config)
        return self._agent.sensors()

    def run_step(self, readings: Mapping[str, Any]) -> Pedals:
        agent, frame, seconds = self._agent, self._simulator.frame, TICK * (self._simulator.ticks + 1)
        self._runner.tick(frame, seconds)
        data = {name: (frame, reading) for name, reading in readings.items()}
        if _overrides_call(self._class):
            agent.sensor_interface.get_data = lambda *_, **__: data
            return _pedals_of(agent())
        # The base class's `__call__` adds only a line of output a tick.
        return _pedals_of(agent.run_step(data, seconds))

    def destroy(self) -> None:
        agent, self._agent = self._agent, None
        if hasattr(agent, "destroy"):
            agent.destroy()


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


def _pedals_of(control: Any) -> Pedals:
    try:
        throttle, steer, brake = float(control.throttle), float(control.steer), float(control.brake)
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"an agent must return a carla.VehicleControl, not {type(control).__name__}") from None
    if not math.isfinite(throttle + steer + brake):
        raise InputError(f"the agent's control is not finite: throttle {throttle}, steer {steer}, brake {brake}")
    switches = (bool(getattr(control, name, False)) for name in ("hand_brake", "reverse"))
    return Pedals(clip(throttle, 0.0, 1.0), clip(steer, -1.0, 1.0), clip(brake, 0.0, 1.0), *switches)
