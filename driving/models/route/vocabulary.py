"""`--network vocabulary`: Hydra-NeXt (Li et al. 2025, arXiv:2503.12030), with a vocabulary along the route."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from driving.models.decoder import output_layer
from driving.models.heads.head import Tensors
from driving.models.heads.plan_grid import medians
from driving.models.route.bounds import TERMS, all_bounds, reaches
from driving.models.route.control import ControlDecoder
from driving.models.route.grid_network import CHOICES, GridNetwork, two_hot, values_at
from driving.models.route.network import PATH_WIDTH, RouteNetwork
from driving.models.route.path_features import OFFSETS
from driving.scene.observation import Features
from driving.support.arrays import Array

FIRST = (-9.0, -5.5, -3.8, -2.6, -1.7, -1.0, -0.45, 0.0, 0.45, 1.0, 1.6, 2.1)  # m/s², for 1.5 s
SECOND = (-2.0, 0.0, 1.2)  # m/s², after that
GRIDS = (OFFSETS, FIRST, SECOND)
SHAPE = tuple(map(len, GRIDS))
# The scorer's sub-scores, and the weight of each one's log-probability beside imitation's.
SUB_SCORES = {"nc": 6.0, "dac": 4.0, "ttc": 6.0, "comfort": 2.0, "ep": 6.0, "ddc": 0.3}
# Labels beside the network's inputs: some plans' numbers (n,), or -1 in an unscored state; and their sub-scores (n, 6).
SCORED, SCORES = "label.scored", "label.scores"


class VocabularyNetwork(RouteNetwork, GridNetwork):
    """For each of 396 plans it predicts whether the teacher takes it, and the sub-scores that the scorer gives it."""

    explores = (True, True, True)
    weights: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.plans = output_layer(PATH_WIDTH, (1 + len(SUB_SCORES)) * SHAPE[1] * SHAPE[2])
        self.gates = output_layer(PATH_WIDTH, (1 + len(SUB_SCORES)) * TERMS)
        with torch.no_grad():  # so that sub-scores which are never taught, as from a dataset, favour no plan
            for layer in (self.plans, self.gates):
                layer.weight[len(layer.weight) // (1 + len(SUB_SCORES)) :] = 0.0
        self.control = ControlDecoder()
        self.register_buffer("weights", torch.tensor(list(SUB_SCORES.values())))

    def prepare(self, features: Features, images: Mapping[str, Array], vehicles: Array) -> dict[str, Array]:
        inputs = super().prepare(features, images, vehicles)
        return {**inputs, "bounds": all_bounds(inputs), "reaches": reaches(inputs["motion"], FIRST, SECOND)}

    def forward(self, inputs: Mapping[str, Tensor], wanted: tuple[str, ...]) -> Tensors:
        state, paths = self.encoded(inputs)
        # Each logit also gets a learned share of how far its plan goes past each of its path's bounds.
        excess = inputs["reaches"][:, None] - inputs["bounds"][..., None]
        excess = excess.div_(excess.abs().add_(1.0)).add_(1.0)  # softsign, in place since the table is large
        own, gates = (layer(paths).unflatten(2, (1 + len(SUB_SCORES), -1)) for layer in (self.plans, self.gates))
        every = torch.baddbmm(own.flatten(0, 1), gates.flatten(0, 1), excess.flatten(0, 1), alpha=-4.0).view_as(own)
        imitation, sub_scores = every[:, :, 0].float().unflatten(2, SHAPE[1:]), every[:, :, 1:].float()
        if "imitation" in wanted:
            return {"state": state, "imitation": imitation, "sub_scores": sub_scores}
        answer = {"value": self.value(state)[:, 0]} if "value" in wanted else {}
        with torch.autocast(state.device.type, enabled=False):
            vetoes = (self.weights[:, None] * functional.logsigmoid(sub_scores)).sum(2)
            answer["logits"] = logits = imitation + vetoes.view_as(imitation)
            if "control" in wanted:
                plans, starts, _ = self.lay(inputs, medians(logits))
                answer["control"] = self.control(state.float(), inputs["motion"], plans[:, 0], starts[:, 0])
        return answer

    def choices(self, places: Tensor, motion: Tensor) -> Tensor:
        return torch.stack([values_at(grid, its) for grid, its in zip(GRIDS, places.unbind(-1))], dim=-1)

    def imitation_losses(self, outputs: Tensors, samples: Tensors) -> Tensors:
        path, first, second = (two_hot(grid, its) for grid, its in zip(GRIDS, samples[CHOICES].unbind(1)))
        wanted = path[:, :, None, None] * first[:, None, :, None] * second[:, None, None]
        losses = {"plan": functional.cross_entropy(outputs["imitation"].flatten(1), wanted.flatten(1))}
        if SCORED in samples:
            known, numbers = samples[SCORED][:, :1, None] >= 0, samples[SCORED].long().clamp(min=0)
            rows, each = torch.arange(len(numbers), device=numbers.device)[:, None], SHAPE[1] * SHAPE[2]
            predicted = outputs["sub_scores"][rows, numbers // each, :, numbers % each]
            errors = functional.binary_cross_entropy_with_logits(predicted, samples[SCORES], reduction="none")
            losses["sub_scores"] = 2.0 * (errors * known).mean(1).sum() / known.sum().clamp(min=1)
        return {**losses, **self.control.losses(outputs["state"], samples)}
