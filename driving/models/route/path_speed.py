"""`--network path-speed`: PerlAD (arXiv:2603.14908), in which imitation chooses the path, and RL its speed."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from driving.models.decoder import mlp, output_layer
from driving.models.heads.head import Tensors
from driving.models.route.grid_network import CHOICES, GridNetwork, two_hot, values_at
from driving.models.route.network import PATH_WIDTH, RouteNetwork
from driving.models.route.path_features import OFFSETS, PATH_SIZE
from driving.models.route.plans import FIRST_PHASE, SPEED

SPEEDS = (-1.0, 0.4, 1.2, 2.2, 3.3, 4.5, 5.8, 7.1, 8.4, 9.8, 11.2, 12.6, 14.0)  # m/s, a second on; the first stands
_HARDEST, _BRISKEST = -9.0, 2.2  # m/s²


class PathSpeedNetwork(RouteNetwork, GridNetwork):
    """A path, and one of 13 speeds on it. RL trains only the layers that give the speed, and the value."""

    explores = (False, True, False)

    def __init__(self) -> None:
        super().__init__()
        self.choice = output_layer(PATH_WIDTH, 1)
        self.speed = nn.Sequential(*mlp(PATH_WIDTH + PATH_SIZE, PATH_WIDTH), output_layer(PATH_WIDTH, len(SPEEDS)))

    def forward(self, inputs: Mapping[str, Tensor], wanted: tuple[str, ...]) -> Tensors:
        with torch.set_grad_enabled(torch.is_grad_enabled() and "imitation" in wanted):
            state, paths = self.encoded(inputs)
            choice = self.choice(paths).float()
        speeds = self.speed(torch.cat([paths, inputs["paths"].to(paths.dtype)], dim=-1)).float()
        answer = {"logits": (choice.log_softmax(1) + speeds.log_softmax(2))[..., None]}
        return {**answer, "value": self.value(state)[:, 0]} if "value" in wanted else answer

    def choices(self, places: Tensor, motion: Tensor) -> Tensor:
        return path_speed_choices(places, motion)

    def imitation_losses(self, outputs: Tensors, samples: Tensors) -> Tensors:
        return {"plan": path_speed_loss(outputs["logits"], samples)}


def path_speed_choices(places: Tensor, motion: Tensor) -> Tensor:
    """A plan makes for its speed within a second, and then settles on it."""
    missing = values_at(SPEEDS, places[..., 1]) - motion[:, SPEED, None]
    first = missing.clamp(_HARDEST, _BRISKEST)
    second = ((missing - FIRST_PHASE * first) / (4.0 - FIRST_PHASE)).clamp(max=1.2) * (missing > 0)
    return torch.stack([values_at(OFFSETS, places[..., 0]), first, second], dim=-1)


def path_speed_loss(logits: Tensor, samples: Tensors) -> Tensor:
    offset, first, _ = samples[CHOICES].unbind(1)
    wanted = two_hot(OFFSETS, offset)[:, :, None] * two_hot(SPEEDS, samples["motion"][:, SPEED] + first)[:, None]
    return functional.cross_entropy(logits.flatten(1), wanted.flatten(1))
