"""`--network camera`: it finds its line in the images, and chooses an offset from it and a speed."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from driving.models.decoder import CONTROL, WIDTH, mlp, output_layer
from driving.models.encoders.camera import IMAGE_SIZE, image_layers, image_maps
from driving.models.encoders.route_features import CONTROLS_SIZE
from driving.models.heads.head import Tensors
from driving.models.profiles import steering_scale
from driving.models.route.grid_network import GridNetwork
from driving.models.route.path_features import PATH_SIZE, PATHS, encode_paths
from driving.models.route.path_speed import SPEEDS, path_speed_choices, path_speed_loss
from driving.models.route.plans import SPEED, STEERING
from driving.scene.camera import Camera
from driving.scene.observation import Features
from driving.support.arrays import Array

_BY_POINT = (1.0, 1.0, 0.7, 0.4, 0.2, 0.1, 0.05)  # the weights of the line's points, 5 m apart; then it goes straight
_POINTS, _SPACING = 16, 5.0
STATUS_SIZE = 6


def status_of(features: Features) -> Array:
    """(B, STATUS_SIZE) the speed, the speed limit, the command and the route's point 40 m on."""
    ego = features.ego
    parts = ego[:, 0] / 5.0, ego[:, 0].clip(max=1.0), ego[:, 4] / 10.0, ego[:, 5] - 1.0, features.route[:, 8] / 20.0
    return np.column_stack(parts)


class CameraPathNetwork(GridNetwork):
    """Beside the images it gets its speed, the speed limit, the command and the route's point 40 m on.

    It does not see its own steering or acceleration. From logs it would learn to go on with those, and not to look.
    """

    explores = (True, True, False)

    def __init__(self, cameras: list[Camera]) -> None:
        super().__init__()
        self.cameras, self.image, self.status = cameras, image_layers(), mlp(STATUS_SIZE, 64)
        self.trunk = mlp(IMAGE_SIZE * len(cameras) + 64, WIDTH, WIDTH)
        self.line, self.grid = output_layer(WIDTH, len(_BY_POINT)), output_layer(WIDTH, PATHS + len(SPEEDS))
        self.scene = output_layer(WIDTH, PATH_SIZE + CONTROLS_SIZE)
        self.control = nn.Sequential(*mlp(WIDTH + 2, 64), output_layer(64, 2))
        self.value = nn.Sequential(*mlp(WIDTH, 64), output_layer(64, 1))

    def prepare(self, features: Features, images: Mapping[str, Array], vehicles: Array) -> dict[str, Array]:
        """A policy keeps the labels from `forward`. They are the route, and what lies on it."""
        encoded = encode_paths(features, vehicles)
        return {
            "status": status_of(features),
            "motion": encoded["motion"],
            **{f"image.{camera.name}": images[camera.name] for camera in self.cameras},
            "label.route": encoded["route"],
            "label.scene": np.column_stack([encoded["paths"][:, PATHS // 2], encoded["scene"][:, -CONTROLS_SIZE:]]),
        }

    def forward(self, inputs: Mapping[str, Tensor], wanted: tuple[str, ...]) -> Tensors:
        seen, motion = image_maps(self.image, self.cameras, inputs), inputs["motion"]
        state = self.trunk(torch.cat([seen.flatten(1), self.status(inputs["status"])], dim=1))
        with torch.autocast(state.device.type, enabled=False):
            state = state.float()
            paths, speeds = self.grid(state).split([PATHS, len(SPEEDS)], dim=1)
            push, turn = self.control(torch.cat([state, motion[:, 1:3] * motion.new_tensor([0.5, 4.0])], 1)).unbind(1)
            return {
                "logits": (paths[:, :, None] + speeds[:, None])[..., None],
                "route": _points(self.line(state)),
                "control": torch.stack([2.0 * push, motion[:, STEERING] + steering_scale(motion[:, SPEED]) * turn], 1),
                "value": self.value(state)[:, 0],
                "scene": self.scene(state),
                "image_features": seen,
            }

    def choices(self, places: Tensor, motion: Tensor) -> Tensor:
        return path_speed_choices(places, motion)

    def imitation_losses(self, outputs: Tensors, samples: Tensors) -> Tensors:
        errors = (outputs["route"] - samples["label.route"])[:, : len(_BY_POINT)].abs().sum(2)
        push, turn = (outputs["control"] - samples[CONTROL]).abs().unbind(1)
        return {
            "plan": path_speed_loss(outputs["logits"], samples),
            "line": 0.6 * (errors @ errors.new_tensor(_BY_POINT)).mean(),
            "scene": 3.0 * functional.smooth_l1_loss(outputs["scene"], samples["label.scene"], beta=0.3),
            "control": 0.2 * (0.5 * push + turn / steering_scale(samples["motion"][:, SPEED])).mean(),
        }


def _points(line: Tensor) -> Tensor:
    """(B, 16, 2) as the observation's route, from its start's offset and the turn before each piece."""
    headings = functional.pad(0.2 * line[:, 1:], (0, _POINTS - line.shape[1])).cumsum(1)
    directions = torch.stack([headings.cos(), headings.sin()], dim=2)
    start = line[:, :1, None] * torch.stack([-directions[:, :1, 1], directions[:, :1, 0]], dim=2)
    return torch.cat([start, _SPACING * directions], dim=1).cumsum(1)
