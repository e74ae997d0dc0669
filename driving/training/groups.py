"""A GRPO group: a state's best proposals, and noisy copies of the very best."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from driving.models.policy import Inputs
from driving.models.profiles import INTERVAL, to_poses, to_profile, turn_scale
from driving.support.arrays import Array
from driving.training.settings import Grpo


class Members(NamedTuple):
    """The first `proposals` of a group have no noise."""

    modes: Tensor  # (B, G) the proposal that each drives
    nudges: Tensor  # (B, G, 2) what is added to its speed (m/s) and its turning (in `turn_scale`)
    proposals: int


class Groups(NamedTuple):
    inputs: Inputs
    answer: Inputs  # the policy's, when they were made
    members: Members
    returns: Array  # (B, G)
    terms: dict[str, Array]  # (B, G) each term's return, before its weight
    steps: int  # that were simulated


def choose_members(scores: Tensor, settings: Grpo) -> Members:
    modes = scores.topk(min(settings.proposals, scores.shape[1]), dim=1).indices
    # In opposite pairs, so that their mean is the plan itself.
    noise = settings.noise * torch.randn(len(modes), (settings.samples + 1) // 2, 2, device=scores.device)
    nudges = torch.cat([noise.new_zeros(*modes.shape, 2), noise, -noise], dim=1)
    return Members(torch.cat([modes, modes[:, :1].expand(-1, 2 * noise.shape[1])], dim=1), nudges, modes.shape[1])


def nudged(plans: Tensor, nudges: Tensor) -> Tensor:
    """Plans (..., 8, 3), each with its nudge (..., 2) added in every half second."""
    distances, turns = to_profile(plans)
    faster = (distances + INTERVAL * nudges[..., :1]).clamp(min=0.0)
    changed = to_poses(faster, turns + turn_scale(distances) * nudges[..., 1:])
    return torch.where(nudges.any(-1)[..., None, None], changed, plans)


def movement(plans: Tensor, before: Tensor) -> Tensor:
    """(..., 8, 2) how far plans are from earlier ones in each half second, in the units of a nudge."""
    (distances, turns), (old_distances, old_turns) = to_profile(plans), to_profile(before)
    return torch.stack([(distances - old_distances) / INTERVAL, (turns - old_turns) / turn_scale(old_distances)], -1)
