"""A leaderboard agent as the benchmark calls it: tells its life, here or elsewhere, about the simulator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from driving.geometry import vehicle as ego
from driving.geometry.poses import to_world
from driving.planners.adapters.leaderboard.global_plan import global_plan
from driving.planners.adapters.leaderboard.lifecycle import AgentLifecycle
from driving.simulators.carla.simulator import EGO_BLUEPRINT, CarlaSimulator
from driving.simulators.pedals import TICK, Pedals, clip
from driving.simulators.ticked import TickedSimulator


class LeaderboardAgent:
    def __init__(self, life: Any) -> None:
        """`life` is an AgentLifecycle, or a RemotePlanner that runs one."""
        self.life, self.noise = life, life.noise

    def setup(self, simulator: TickedSimulator, routes: str) -> Any:
        """`routes` is the scene's file. Returns the agent's description of its sensors."""
        self._simulator, server = simulator, None
        if isinstance(simulator, CarlaSimulator):
            server = {**simulator.server._asdict(), "hero": simulator.hero.id}
            if isinstance(self.life, AgentLifecycle):
                server["live"] = simulator.client, simulator.world, simulator.hero
        return self.life.setup({**global_plan(simulator.scenes[0]), "file": routes}, server, _hero_of(simulator))

    def run_step(self, readings: Mapping[str, Any]) -> Pedals:
        simulator = self._simulator
        moment = simulator.frame, TICK * (simulator.ticks + 1)
        throttle, steer, brake, *switches = self.life.run_step(readings, *moment, _hero_of(simulator))
        return Pedals(clip(throttle, 0.0, 1.0), clip(steer, -1.0, 1.0), clip(brake, 0.0, 1.0), *switches)

    def destroy(self) -> None:
        self.life.destroy()


def _hero_of(simulator: TickedSimulator) -> dict[str, Any] | None:
    """The centre of the vector simulator's ego, in our world frame. CARLA has an ego of its own."""
    if isinstance(simulator, CarlaSimulator):
        return None
    vehicle, state = simulator.scenes[0].vehicle, simulator.state
    offset, turn = vehicle.centre_offset, state[ego.YAW_RATE]
    acceleration = state[ego.AX] - offset * turn**2, state[ego.VX] * turn + offset * state[ego.YAW_ACCELERATION]
    vectors = to_world([(state[ego.VX], offset * turn), acceleration], np.array([0.0, 0.0, state[ego.HEADING]]))
    x, y, heading = vehicle.centres(state).tolist()
    return {
        "blueprint": EGO_BLUEPRINT,
        "size": [vehicle.length, vehicle.width, vehicle.height],
        "place": [x, y, simulator.z, heading],
        "velocity": vectors[0].tolist(),
        "acceleration": vectors[1].tolist(),
        "yaw_rate": float(turn),
        "pedals": list(simulator.pedals),
    }
