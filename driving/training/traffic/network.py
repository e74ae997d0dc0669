"""The traffic's network in torch. `simulators.vector.learned_traffic` runs the same one, and a test compares them."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from driving.models.files import write_checkpoint
from driving.models.traffic_files import (
    ANCHORS,
    LATER,
    MODES,
    SHAPES,
    TRAFFIC,
    TrafficPolicy,
    load_traffic,
    traffic_policy,
)
from driving.simulators.vector.learned_traffic import ALLOWED
from driving.support.errors import InputError
from driving.traffic.candidates import KNOTS, OUTLOOK_SIZE

SCORING = ("context", "outlook", "score")


class Drivers:
    name, device = "traffic", torch.device("cpu")  # it is too small to gain from a GPU

    def __init__(self, layers: Mapping[str, Tensor] | None = None) -> None:
        first = {
            name: torch.randn(shape) * (0.1 if name == "plans" else 1.0) / shape[0] ** 0.5
            for name, shape in SHAPES.items()
        }
        self.network = nn.ParameterDict({name: nn.Parameter(one.clone()) for name, one in (layers or first).items()})

    @classmethod
    def load(cls, path: Path) -> Drivers:
        if not isinstance(policy := load_traffic(str(path)), TrafficPolicy):
            raise InputError(f"{path} is of self-play. Go on from it with `driving train selfplay --init`.")
        return cls({name: torch.tensor(getattr(policy, name), dtype=torch.float32) for name in SHAPES})

    def _through(self, name: str, values: Tensor) -> Tensor:
        return values @ self.network[name][:-1] + self.network[name][-1]

    def _trunk(self, states: Tensor) -> Tensor:
        return self._through("second", self._through("first", states).relu()).relu()

    def plans(self, states: Tensor) -> Tensor:
        """(B, MODES, KNOTS) accelerations."""
        changes = self._through("plans", self._trunk(states)).unflatten(1, (MODES, KNOTS)).tanh()
        anchor, leeway, _ = states.new_tensor(ANCHORS).T[..., None]
        first = anchor + leeway * changes[..., :1]
        return torch.cat(
            [first, first * 0.7 ** torch.arange(1, KNOTS) + LATER * (leeway > 0) * changes[..., 1:]], dim=2
        )

    def scores(self, states: Tensor, candidates: Tensor) -> Tensor:
        """(B, MODES) logits, very low for a candidate that may not be taken. Only the head has gradients."""
        outlook = self.network["outlook"]
        mixed = candidates[..., :OUTLOOK_SIZE] @ outlook[:OUTLOOK_SIZE] + outlook[OUTLOOK_SIZE:]
        mixed = mixed + self._through("context", self._trunk(states).detach())[:, None]
        return torch.where(candidates[..., ALLOWED] > 0, self._through("score", mixed.relu())[..., 0], -1e4)

    def packed(self) -> TrafficPolicy:
        return traffic_policy({name: layer.detach().numpy() for name, layer in self.network.items()})

    def save(self, path: Path, **about: Any) -> None:
        write_checkpoint(path, "traffic", about, self.network.state_dict())

    def save_in(self, folder: Path, **about: Any) -> None:
        self.save(folder / TRAFFIC, **about)
