"""What the networks that read whole plans share: a plan is encoded together with what lies on its path."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from driving.models.decoder import TARGET, WIDTH, mlp
from driving.models.generative.waypoints import MOST_CODE, TIMES, UNITS, codes_of, lay_waypoints
from driving.models.heads.head import Head, NetworkOutput, Sample, Tensors
from driving.models.route.bounds import TERMS, all_bounds, reaches_of
from driving.models.route.network import PATH_WIDTH, RouteNetwork
from driving.models.route.path_features import OFFSETS, PATHS
from driving.models.route.plans import SPEED
from driving.scene.observation import Features
from driving.support.arrays import Array
from driving.support.errors import InputError

HIDDEN = 128
CODES = "label.codes"  # (8, 2) the teacher's
DRAWN = "waypoints.codes"  # in a trace: (B, n, 8, 2) the plan's
_SUMMARY = 12  # features of each path in the context


class PlanReader(RouteNetwork):
    """`forward` encodes a state once. `read` then encodes any number of plans in it, each with `more` features."""

    def __init__(self, more: int) -> None:
        super().__init__()
        self.summary, self.on_path = mlp(PATH_WIDTH, _SUMMARY), nn.Linear(PATH_WIDTH, HIDDEN)
        self.whole = nn.Linear(WIDTH + PATHS * _SUMMARY, HIDDEN)
        self.plan, self.reader = nn.Linear(2 * len(TIMES) + TERMS + more, HIDDEN), mlp(HIDDEN, HIDDEN, HIDDEN)

    def prepare(self, features: Features, images: Mapping[str, Array], vehicles: Array) -> dict[str, Array]:
        inputs = super().prepare(features, images, vehicles)
        return {**inputs, "bounds": all_bounds(inputs)}

    def forward(self, inputs: Mapping[str, Tensor], wanted: tuple[str, ...]) -> Tensors:
        state, paths = self.encoded(inputs)
        context = self.whole(torch.cat([state, self.summary(paths).flatten(1)], dim=1))
        answer = {"by_path": context[:, None] + self.on_path(paths)}  # (B, PATHS, HIDDEN)
        return {**answer, "value": self.value(state)[:, 0]} if "value" in wanted else answer

    def read(self, known: Mapping[str, Tensor], codes: Tensor, more: Tensor) -> Tensor:
        """(B, n, HIDDEN) of codes (B, n, 8, 2). `known` has the inputs and `forward`'s outputs."""
        values, times = codes.detach().clamp(-MOST_CODE, MOST_CODE).sinh(), codes.new_tensor(TIMES)
        travel = known["motion"][:, SPEED, None, None].clamp(min=0.0) * times + 0.5 * times**2 * values[..., 0]
        offsets = codes.new_tensor(OFFSETS) / UNITS[1]
        paths = torch.bucketize(values[..., -1, 1].contiguous(), 0.5 * (offsets[1:] + offsets[:-1]))
        paths = (paths + PATHS * torch.arange(len(codes), device=codes.device)[:, None]).flatten()
        bounds, on_path = (known[key].flatten(0, 1).index_select(0, paths) for key in ("bounds", "by_path"))
        excess = nn.functional.softsign(
            reaches_of(travel.clamp(min=0.0).cummax(-1)[0]) - bounds.view(*codes.shape[:2], -1)
        )
        own = self.plan(torch.cat([codes.flatten(2), 2.0 * excess + 2.0, more], dim=2))
        return self.reader((own + on_path.view_as(own)).relu_())


class GenerativeNetwork(PlanReader):
    """Its `head` draws a plan's codes in several steps, from standard normal noise."""

    head: type[Head]
    seed: int | None = None  # of the noise with which it plans. Without one, that noise is zero.

    def configure(self, seed: int | None = None, **others: Any) -> None:
        """With a planner's arguments."""
        if others:
            raise InputError(f"this network has no {next(iter(others))}. Drop that; docs/generative.md says which has.")
        if seed is not None and (type(seed) is not int or not 0 <= seed < 2**63):
            raise InputError(f"seed must be a whole number from 0, not {seed!r}")
        self.seed = seed

    def planning_noise(self, like: Tensor, size: int) -> Tensor:
        """(len(like), 1, size), the same in every state so that a drive is smooth."""
        normals = np.zeros(size) if self.seed is None else np.random.default_rng(self.seed).standard_normal(size)
        return like.new_tensor(normals).expand(len(like), 1, size)

    def labels(self, samples: Mapping[str, Array], rng: np.random.Generator) -> dict[str, Array]:
        return {CODES: codes_of(samples["route"], samples["motion"], samples[TARGET][:, None])[:, 0]}

    def imitation_generator(self, device: torch.device) -> torch.Generator | None:
        """In validation, the noise is the same at each call."""
        return None if self.training else torch.Generator(device).manual_seed(0)


def known_of(now: NetworkOutput) -> Tensors:
    return {**now.inputs, **now.outputs}


def laid(now: NetworkOutput, codes: Tensor) -> Tensor:
    """Plans (B, n, 8, 3)."""
    parts = now.inputs["route"], now.inputs["motion"], codes
    return torch.as_tensor(lay_waypoints(*(part.detach().cpu().numpy() for part in parts))).to(codes)


def as_sample(now: NetworkOutput, codes: Tensor, trace: Tensors, log_probs: Tensor) -> Sample:
    return Sample(laid(now, codes), {**trace, DRAWN: codes}, log_probs)
