"""A network whose plans are a grid of offsets from a line, by speeds on them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from driving.models.decoder import CONTROL, TARGET, LaidNetwork
from driving.models.route.labels import choices_of
from driving.models.route.plans import lay_plans
from driving.support.arrays import Array

CHOICES = "label.choices"  # (3,) the teacher's, beside the network's inputs


class GridNetwork(LaidNetwork):
    """It gives `logits` (B, paths, speeds, continuations). Its line is its own output `route`, or else that input."""

    explores: tuple[bool, bool, bool]  # the axes of the grid that RL samples

    def choices(self, places: Tensor, motion: Tensor) -> Tensor:
        """(B, n, 3) what `lay_plans` takes, at places (B, n, 3) on the grid's axes, which need not be whole."""
        raise NotImplementedError

    def lay(self, known: Mapping[str, Tensor], places: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What `lay_plans` gives, and the choices. `known` has `route` and `motion`."""
        parts = known["route"], known["motion"], self.choices(places, known["motion"])
        plans, starts = lay_plans(*(part.detach().cpu().numpy() for part in parts))
        return torch.as_tensor(plans).to(places), torch.as_tensor(starts).to(places), parts[2]

    def labels(self, samples: Mapping[str, Array], rng: np.random.Generator) -> dict[str, Array]:
        routes = samples["route"] if "route" in samples else samples["label.route"]
        return {CHOICES: choices_of(routes, samples["motion"], samples[TARGET], samples[CONTROL])}


def values_at(grid: Sequence[float], places: Tensor) -> Tensor:
    """By linear interpolation, and held at the ends."""
    table, places = places.new_tensor(grid), places.clamp(0, len(grid) - 1)
    low = places.long().clamp(max=max(len(grid) - 2, 0))
    return torch.lerp(table[low], table[(low + 1).clamp(max=len(grid) - 1)], places - low)


def two_hot(grid: Sequence[float], values: Tensor) -> Tensor:
    """(B, len(grid)) the weights on the two nearest points of a rising grid whose mean is each value (B,)."""
    table = values.new_tensor(grid)
    shares = ((values[:, None] - table[:-1]) / table.diff()).clamp(0, 1)
    return -torch.cat([torch.ones_like(shares[:, :1]), shares, torch.zeros_like(shares[:, :1])], dim=1).diff()
