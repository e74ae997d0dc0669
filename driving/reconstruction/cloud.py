"""The Gaussians that are being fitted: their optimiser, and how they grow and thin out."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from driving.rasterizer.splats.gaussians import Gaussians
from driving.rasterizer.splats.in_torch import rotation_matrices
from driving.rasterizer.splats.splat import FIRST_OBJECT, SKY, STATIC
from driving.reconstruction.footage import Survey
from driving.reconstruction.seeding import SKY_RADIUS
from driving.reconstruction.settings import Fitting

_RATES = Gaussians(1.0, 6e-3, 2e-3, 4e-2, 8e-3)
_LAST_MOVE_RATE = 0.03  # of the first
_SHEEN = 0.1  # of the colour's rate, for how it changes with the view
_FAINT = math.log(0.02 / 0.98)
_SLACK = np.array([[-0.1, -0.1, -0.3], [0.1, 0.1, 0.1]])  # m beyond an object's bounds
_SURELY_ABOVE = np.array([0.0, 0.0, 0.35])  # m; labelled heights are rough, and the road must stay
_OBJECT_REACH = 10.0  # m; counts as an object's distance


class Cloud:
    """`state` holds all that a resumed fit needs, each with a row for every Gaussian."""

    def __init__(self, state: Mapping[str, Tensor], survey: Survey, settings: Fitting) -> None:
        self._survey, self._settings = survey, settings
        self._path = torch.tensor(survey.path[:: len(survey.path) // 40 + 1, :3, 3]).to(state["means"])
        self._adopt(state)

    def _adopt(self, state: Mapping[str, Tensor]) -> None:
        self.gaussians = Gaussians(*(state[name].detach().contiguous().requires_grad_() for name in Gaussians._fields))
        self.parts = state["parts"]
        groups = [{"params": [values], "lr": rate} for values, rate in zip(self.gaussians, _RATES)]
        self._optimiser = torch.optim.Adam(groups, eps=1e-15, fused=True)
        for name, values in zip(Gaussians._fields, self.gaussians):
            moments = {key: state.get(f"{name}.{key}", torch.zeros_like(values)) for key in ("exp_avg", "exp_avg_sq")}
            self._optimiser.state[values] = {
                **moments,
                "step": values.new_tensor(1000.0 * (f"{name}.exp_avg" in state)),
            }
        # Far Gaussians take longer steps, so that all move alike in the picture.
        near = torch.cdist(state["means"].detach(), self._path).amin(1).clamp(3.0, SKY_RADIUS)
        self._reach = torch.where(self.parts >= FIRST_OBJECT, _OBJECT_REACH, near)
        self._pull, self._seen = torch.zeros_like(near), torch.zeros_like(near)

    def state(self) -> dict[str, Tensor]:
        state = {"parts": self.parts}
        for name, values in zip(Gaussians._fields, self.gaussians):
            moments = {f"{name}.{key}": self._optimiser.state[values][key] for key in ("exp_avg", "exp_avg_sq")}
            state.update({name: values.detach(), **moments})
        return state

    def spare_the_worlds_colours(self) -> None:
        """From the gradients so far."""
        self.gaussians.harmonics.grad[self.parts < FIRST_OBJECT] = 0.0

    @torch.no_grad()
    def step(self, done: float, eye: Tensor) -> None:
        """After the backward pass of a view from `eye` (3,)."""
        means, _, _, logits, harmonics = self.gaussians
        pull = means.grad.norm(dim=1)
        seen, distance = pull > 0, torch.where(self.parts == STATIC, (means - eye).norm(dim=1), self._reach)
        self._pull, self._seen = self._pull + pull * distance, self._seen + seen
        opacity = logits.sigmoid()
        logits.grad += self._settings.opacity_weight / len(logits) * seen * opacity * (1 - opacity)
        before, sheen = means.clone(), harmonics[:, 1:].clone()
        self._optimiser.param_groups[0]["lr"] = self._settings.move_rate * _LAST_MOVE_RATE**done
        for group, rate in list(zip(self._optimiser.param_groups, _RATES))[1:]:
            group["lr"] = rate * min(0.1 + 3 * (1 - done), 1.0)
        self._optimiser.step()
        self._optimiser.zero_grad()
        means.copy_(before.lerp_(means, self._reach[:, None]))
        harmonics[:, 1:] = sheen.lerp_(harmonics[:, 1:], _SHEEN)

    @torch.no_grad()
    def restrain(self) -> None:
        """Needles along the line of sight cost nothing on the path, and ruin views from beside it."""
        scales = self.gaussians.log_scales
        second = scales.sum(1) - scales.amax(1) - scales.amin(1)
        largest = torch.minimum(second + math.log(self._settings.most_stretch), (0.08 * self._reach).log())
        scales.copy_(torch.minimum(scales, largest[:, None]))

    @torch.no_grad()
    def regrow(self, wanted: int | None) -> None:
        """Drop the faint and the misplaced. Then split those that the images pull at most, until there are `wanted`."""
        state, kept = self.state(), (self.gaussians.logits > _FAINT) & self._in_place()
        pull = torch.where(kept, self._pull / (self._seen + 2), -1.0)
        spare = 0 if wanted is None else wanted - int(kept.sum())
        split = pull.topk(min(max(spare, 0), int((pull > 0).sum()) // 4)).indices
        scales, longest = state["log_scales"][split], state["log_scales"][split].argmax(1)
        along = torch.nn.functional.one_hot(longest, 3).to(scales)
        offsets = 0.75 * (rotation_matrices(state["quaternions"][split]) @ (along * scales.exp())[..., None])[..., 0]
        # Together the halves keep the whole's spread, and about its weight.
        state["log_scales"][split] = scales + math.log(0.9) + along * math.log(0.66 / 0.9)
        state["logits"][split] = (0.8 * state["logits"][split].sigmoid()).logit()
        twins = {name: values[split] for name, values in state.items()}
        state["means"][split] += offsets
        twins["means"] -= offsets
        self._adopt({name: torch.cat([values[kept], twins[name]]) for name, values in state.items()})

    def _in_place(self) -> Tensor:
        """An object's Gaussians stay in its box, and no others are where it has been: they would be its ghost."""
        means, parts = self.gaussians.means.detach().cpu().numpy(), self.parts.cpu().numpy()
        kept = parts <= SKY
        for part, mover in enumerate(self._survey.movers.moving, FIRST_OBJECT):
            low, high = mover.bounds + _SLACK
            kept[parts == part] = ((low <= means[parts == part]) & (means[parts == part] <= high)).all(1)
            low, high = mover.places[:, :2].min(0), mover.places[:, :2].max(0)
            near = ((low - mover.size[0] < means[:, :2]) & (means[:, :2] < high + mover.size[0])).all(1)
            near = (near & (parts == STATIC)).nonzero()[0]
            for time in mover.times[::2].tolist():
                kept[near[mover.holds(means[near] - _SURELY_ABOVE, time)]] = False
        return torch.from_numpy(kept).to(self.parts.device)
