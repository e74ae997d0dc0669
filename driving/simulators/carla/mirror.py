"""Showing the scene's agents in CARLA, as actors without physics."""

from __future__ import annotations

from typing import Any

import numpy as np

from driving.geometry.poses import DT, wrap_angles
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.scene.tracks import AgentKind
from driving.simulators.carla.client import find_blueprint, import_carla, to_transform
from driving.simulators.carla.server import ServerFault
from driving.support.arrays import Array

_REACH = 200.0  # m from the ego
_LARGEST_TURN = 0.3  # rad in a step; more is a jump to another place
_WALKER_CENTRE = 0.93  # m; a walker's origin is its middle, and other actors' their underside
# Blueprints by their rough length (m).
_BLUEPRINTS = {
    AgentKind.VEHICLE: {
        2.2: "vehicle.yamaha.yzf",
        3.7: "vehicle.audi.a2",
        4.2: "vehicle.audi.tt",
        4.55: "vehicle.mini.cooper_s_2021",
        4.9: "vehicle.lincoln.mkz_2017",
        5.55: "vehicle.nissan.patrol_2021",
        5.9: "vehicle.mercedes.sprinter",
        7.9: "vehicle.carlamotors.european_hgv",
        10.3: "vehicle.mitsubishi.fusorosa",
    },
    AgentKind.PEDESTRIAN: {0.4: "walker.pedestrian.0001"},
    AgentKind.BICYCLE: {1.7: "vehicle.diamondback.century"},
    AgentKind.CONE: {0.4: "static.prop.constructioncone"},
    AgentKind.BARRIER: {1.2: "static.prop.streetbarrier"},
    AgentKind.SIGN: {2.4: "static.prop.trafficwarning"},
    AgentKind.OBJECT: {1.1: "static.prop.vendingmachine", 1.9: "static.prop.container"},
}
_EMERGENCY = "vehicle.dodge.charger_police_2020"


def headlights() -> int:
    state = import_carla().VehicleLightState
    return int(state.Position) | int(state.LowBeam)


class Mirror:
    """An actor exists while its track is present near the ego."""

    def __init__(self, client: Any, library: Any, scene: Scene, dark: bool) -> None:
        self._client, self._library, self._tracks, self._dark = client, library, scene.tracks, dark
        self._emergencies = set() if scene.script is None else set(scene.script.emergencies[:, 2].astype(int).tolist())
        self._actors: dict[int, int] = {}  # by track
        self.track_of: dict[int, int] = {}  # by actor id, of all that ever were

    def follow(self, now: Rollout) -> None:
        """Take the agents of the last step."""
        agents = now.agents
        states, before = agents.states[:, -1], agents.states[:, max(now.step - 1, 0)]
        near = agents.valid[:, -1] & (np.hypot(*(states[:, :2] - now.ego[-1, :2]).T) <= _REACH)
        turn = wrap_angles(states[:, 2] - before[:, 2]) * agents.valid[:, max(now.step - 1, 0)]
        height = agents.z[:, -1] + _WALKER_CENTRE * (agents.kind == AgentKind.PEDESTRIAN)
        self._present = np.flatnonzero(near).tolist()
        self._poses = np.column_stack([states[:, :2], height, states[:, 2]])
        self._rates = np.column_stack([states[:, 3:5], 0 * height, turn * (np.abs(turn) < _LARGEST_TURN) / DT])

    def show(self, ahead: float, commands: list[Any]) -> None:
        """Place the agents `ahead` seconds after the last step, in one batch with other commands.

        The world's next step needs the ego's, which CARLA has yet to compute, so agents go on at their velocity.
        """
        command, poses = import_carla().command, self._poses + ahead * self._rates
        new = [track for track in self._present if track not in self._actors]
        gone = [self._actors.pop(track) for track in sorted(set(self._actors) - set(self._present))]
        batch = [self._spawn(track, poses[track], rank) for rank, track in enumerate(new)]
        batch += [command.DestroyActor(actor) for actor in gone]
        batch += [command.ApplyTransform(actor, to_transform(*poses[track])) for track, actor in self._actors.items()]
        answers = self._client.apply_batch_sync(batch + commands, False)
        for track, answer in zip(new, answers):
            if answer.has_error():
                raise ServerFault(f"it would not spawn the agent {self._tracks.ids[track]}: {answer.error}")
            self._actors[track], self.track_of[answer.actor_id] = answer.actor_id, track

    def _spawn(self, track: int, pose: Array, rank: int) -> Any:
        carla = import_carla()
        command, choices = carla.command, _BLUEPRINTS[AgentKind(self._tracks.kind[track])]
        name = choices[min(choices, key=lambda length: abs(length - self._tracks.size[track, 0]))]
        name = _EMERGENCY if track in self._emergencies else name
        # A spawn fails on any overlap, so it happens in the air, each at a height of its own.
        aloft = to_transform(pose[0], pose[1], pose[2] + 100.0 + 6.0 * rank, pose[3])
        spawn = command.SpawnActor(find_blueprint(self._library, name), aloft)
        spawn = spawn.then(command.SetSimulatePhysics(command.FutureActor, False))
        spawn = spawn.then(command.ApplyTransform(command.FutureActor, to_transform(*pose)))
        lights = headlights() * self._dark | int(carla.VehicleLightState.Special1) * (name == _EMERGENCY)
        if lights and name.startswith("vehicle."):
            spawn = spawn.then(command.SetVehicleLightState(command.FutureActor, carla.VehicleLightState(lights)))
        return spawn
