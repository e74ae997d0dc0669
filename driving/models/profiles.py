"""A plan as how far it goes and how far it turns in each half second, which is all that the tracker reads."""

from __future__ import annotations

import torch
from torch import Tensor

POSES, INTERVAL = 8, 0.5  # s


def to_poses(distances: Tensor, turns: Tensor) -> Tensor:
    """Poses (..., 8, 3) in the ego frame, from metres and radians (..., 8)."""
    headings = turns.cumsum(-1)
    midway = headings - turns / 2
    return torch.stack([(distances * midway.cos()).cumsum(-1), (distances * midway.sin()).cumsum(-1), headings], -1)


def to_profile(poses: Tensor) -> tuple[Tensor, Tensor]:
    """The inverse of `to_poses`. What a plan moves sideways is lost, as it is on the tracker."""
    steps = torch.diff(poses, dim=-2, prepend=torch.zeros_like(poses[..., :1, :]))
    turns = torch.remainder(steps[..., 2] + torch.pi, 2 * torch.pi) - torch.pi
    midway = poses[..., 2] - turns / 2
    return steps[..., 0] * midway.cos() + steps[..., 1] * midway.sin(), turns


def turn_scale(distances: Tensor) -> Tensor:
    """The radians of turning that matter as much as 1 m/s does: a fixed curvature when slow, and then a yaw rate."""
    return 0.03 * distances.detach().abs().clamp(0.25, 1.5)


def steering_scale(speed: Tensor) -> Tensor:
    """A large change of the steering angle in one step (rad), at this speed."""
    return 0.12 / (2.0 + speed.abs())
