"""The encoder of the scene and of each path, for networks whose plans lie along the observation's route."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from driving.models.decoder import WIDTH, LaidNetwork, mlp, output_layer
from driving.models.encoders.route_features import AGENT_SIZE, SCENE_SIZE
from driving.models.encoders.vector import pooled_agents
from driving.models.route.path_features import PATH_SIZE, encode_paths
from driving.scene.observation import Features
from driving.support.arrays import Array

PATH_WIDTH = 128


class RouteNetwork(LaidNetwork):
    """Its line is the observation's route."""

    def __init__(self) -> None:
        super().__init__()
        self.agents = mlp(AGENT_SIZE, 64, 96, 128)
        self.scene = mlp(SCENE_SIZE, 128)
        self.trunk = mlp(128 + 128 + PATH_SIZE, WIDTH, WIDTH)
        self.context, self.path = nn.Linear(WIDTH, PATH_WIDTH), nn.Linear(PATH_SIZE, PATH_WIDTH)
        self.paths = mlp(PATH_WIDTH, PATH_WIDTH)
        self.value = nn.Sequential(*mlp(WIDTH, 64), output_layer(64, 1))

    def prepare(self, features: Features, images: Mapping[str, Array], vehicles: Array) -> dict[str, Array]:
        return encode_paths(features, vehicles, torch.get_num_threads())

    def encoded(self, inputs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The state (B, WIDTH), and each path in it (B, paths, PATH_WIDTH)."""
        paths = inputs["paths"]
        parts = pooled_agents(self.agents, inputs["agents"]), self.scene(inputs["scene"]), paths[:, paths.shape[1] // 2]
        state = self.trunk(torch.cat(parts, dim=1))
        return state, self.paths((self.path(paths) + self.context(state)[:, None]).relu_())
