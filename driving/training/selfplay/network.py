"""The self-play network in torch. `simulators.vector.multi_agent.inference` runs the same one without it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from driving.models.files import write_checkpoint
from driving.models.selfplay_files import (
    KIND,
    LAYERS,
    PUSHES,
    SELFPLAY,
    SelfPlayPolicy,
    read_selfplay,
    selfplay_policy,
)
from driving.traffic.steered.features import OFFSETS


class SelfPlayModel:
    """`weights` are those that its checkpoint drives by, unless the user gives others."""

    name = KIND

    def __init__(self, weights: Mapping[str, float], init: Path | None = None) -> None:
        self.weights = dict(weights)
        self._layers = {name: nn.Linear(inputs, outputs) for name, (outputs, inputs) in LAYERS.items()}
        self.network = nn.ModuleDict(self._layers)
        for name, layer in self._layers.items():
            nn.init.orthogonal_(layer.weight, 0.01 if name == "last" else 1.0)
            nn.init.zeros_(layer.bias)
        # Equal chances would brake to a halt, and swerve off the road.
        prior = torch.cat([0.4 * torch.tensor(PUSHES), -0.7 * torch.tensor(OFFSETS).abs()])
        self._layers["last"].bias.data[:-1] = prior
        if init is not None:
            self.network.load_state_dict({name: torch.tensor(one) for name, one in read_selfplay(init)[1].items()})

    def __call__(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The log-probabilities of the accelerations (B, 8) and of the offsets (B, 9), and the values (B,)."""
        first, second, last = self._layers.values()
        pushes, offsets, values = last(second(first(inputs).relu_()).relu_()).split([len(PUSHES), len(OFFSETS), 1], 1)
        return pushes.log_softmax(1), offsets.log_softmax(1), values[:, 0]

    def packed(self) -> SelfPlayPolicy:
        return selfplay_policy(
            {name: one.cpu().numpy() for name, one in self.network.state_dict().items()}, self.weights
        )

    def save_in(self, folder: Path, **about: Any) -> None:
        write_checkpoint(folder / SELFPLAY, KIND, {**about, "weights": self.weights}, self.network.state_dict())
