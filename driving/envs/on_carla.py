"""A BatchEnv of one row, whose ego and cameras are CARLA's."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from driving.envs.batch import BatchEnv
from driving.envs.observations import Arrays, ObservationBuilder
from driving.rewards.model import RewardModel
from driving.rewards.reward import Reward
from driving.scenarios.stream import SceneStream
from driving.scene.actions import Control
from driving.scene.camera import Camera
from driving.simulators.carla.server import Server
from driving.simulators.carla.simulator import CarlaSimulator
from driving.simulators.vector.simulator import VectorSimulator
from driving.support.arrays import Array


class CarlaEnv(BatchEnv):
    """An episode holds the server until the next, or until `opened` is closed, which it has to itself.

    `cameras` are observed, and `scored` is the reward model's.
    """

    def __init__(
        self,
        stream: SceneStream,
        server: Server,
        traffic: str,
        opened: contextlib.ExitStack,
        reward: Reward,
        builder: ObservationBuilder,
        reward_model: RewardModel | None = None,
        cameras: Sequence[Camera] = (),
        scored: Camera | None = None,
    ) -> None:
        self._stream, self._server, self._traffic, self._opened = stream, server, traffic, opened
        self._cameras, self._scored = cameras, scored
        super().__init__(self._begin(), reward, builder, reward_model)

    def _begin(self) -> VectorSimulator:
        self._opened.close()
        carla = CarlaSimulator(self._stream.draw(fresh=True), self._server, traffic=self._traffic)
        self._carla = self._opened.enter_context(carla)
        carla.mount_cameras([*self._cameras, *filter(None, [self._scored])])
        return carla.vector

    def reset(self, rows: Array, observation: Arrays | None = None) -> None:
        if len(rows):
            self.simulator, self._memory = self._begin(), self.reward.memory(1)
            if observation is not None:
                observation.update(self.observe())

    def observe(self, rows: Array | None = None) -> Arrays:
        images = self._carla.observe().images
        return {**super().observe(rows), **{camera.name: images[camera.name][None] for camera in self._cameras}}

    def _advance(self, actions: Array, rows: Array) -> None:
        self._carla.advance([Control(*actions[0])])

    def _frames(self) -> Array | None:
        return None if self._scored is None else self._carla.observe().images[self._scored.name][None]
