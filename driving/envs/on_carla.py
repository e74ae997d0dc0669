"""A BatchEnv of one row, whose ego and cameras are CARLA's."""

from __future__ import annotations

from collections.abc import Sequence

from driving.envs.batch import BatchEnv
from driving.envs.observations import Arrays, ObservationBuilder
from driving.rewards.model import RewardModel
from driving.rewards.reward import Reward
from driving.scene.actions import Control
from driving.scene.camera import Camera
from driving.simulators.carla.simulator import CarlaSimulator
from driving.support.arrays import Array


class CarlaEnv(BatchEnv):
    """It lasts one episode. `cameras` are observed, and `scored` is the reward model's."""

    def __init__(
        self,
        carla: CarlaSimulator,
        reward: Reward,
        builder: ObservationBuilder,
        reward_model: RewardModel | None,
        cameras: Sequence[Camera],
        scored: Camera | None,
    ) -> None:
        super().__init__(carla.vector, reward, builder, reward_model)
        self._carla, self._cameras, self._scored = carla, cameras, scored
        carla.mount_cameras([*cameras, *filter(None, [scored])])

    def observe(self, rows: Array | None = None) -> Arrays:
        images = self._carla.observe().images
        return {**super().observe(rows), **{camera.name: images[camera.name][None] for camera in self._cameras}}

    def _advance(self, actions: Array, rows: Array) -> None:
        self._carla.advance([Control(*actions[0])])

    def _frames(self) -> Array | None:
        return None if self._scored is None else self._carla.observe().images[self._scored.name][None]
