"""Advantages and the dual-clip loss. They take torch tensors, but importing them needs no torch."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from driving.support.arrays import Array
from driving.support.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

_LARGEST_LOG_RATIO = 20.0
_EVEN_SHARE = 0.25  # of the samples that are kept, those drawn without regard to their advantage
_FEWEST_SAMPLES = 1024  # that are kept of a shard, if it has so many


def group_advantages(rewards: Tensor, *, baseline: str = "mean", floor: float = 1e-5) -> Tensor:
    """Rewards (..., G) against their own group: (reward - baseline) / (standard deviation + floor).

    `baseline` is "mean", or "median" as in MC-GRPO.
    """
    if baseline not in ("mean", "median"):
        raise InputError(f"baseline must be mean or median, not {baseline!r}")
    if not floor > 0:
        raise InputError(f"floor must be above 0, not {floor}")
    # Against a member first, so that equal rewards give exactly 0 however large they are.
    rewards = rewards - rewards[..., :1] + 0.0
    deviation = rewards.std(-1, unbiased=False, keepdim=True)
    centre = rewards.mean(-1, keepdim=True) if baseline == "mean" else rewards.quantile(0.5, dim=-1, keepdim=True)
    return (rewards - centre) / (deviation + floor)


def dual_clip_loss(
    log_probs: Tensor,
    old_log_probs: Tensor,
    advantages: Tensor,
    *,
    clip: float = 0.2,
    dual_clip: float = 3.0,
    weights: Tensor | None = None,
) -> Tensor:
    """PPO's clipped loss, in which a negative advantage costs at most `dual_clip` times its size.

    All have one shape. The result is their mean, weighted if `weights` are given.
    """
    if not (clip > 0 and dual_clip > 1):
        raise InputError(f"clip must be above 0 and dual_clip above 1, not {clip} and {dual_clip}")
    if not log_probs.shape == old_log_probs.shape == advantages.shape:
        shapes = ", ".join(str(tuple(part.shape)) for part in (log_probs, old_log_probs, advantages))
        raise InputError(f"log_probs, old_log_probs and advantages must have one shape, not {shapes}")
    losses = dual_clip_losses(log_probs - old_log_probs.detach(), advantages.detach(), clip, dual_clip)
    return losses.mean() if weights is None else (weights * losses).sum() / weights.expand_as(losses).sum()


def dual_clip_losses(log_ratios: Tensor, advantages: Tensor, clip: float, dual_clip: float) -> Tensor:
    """That of each action (Ye et al. 2020, arXiv:1912.09729)."""
    ratios = log_ratios.clamp(max=_LARGEST_LOG_RATIO).exp()
    gains = (ratios * advantages).minimum(ratios.clamp(1 - clip, 1 + clip) * advantages)
    return -gains.where(advantages >= 0, gains.maximum(dual_clip * advantages))


def generalised_advantages(
    rewards: Tensor, values: Tensor, next_values: Tensor, ended: Tensor, discount: float, gae_lambda: float
) -> Tensor:
    """GAE over (T, B). `next_values` is 0 after a failure, and the last state's value after a time limit."""
    advantages = rewards + discount * next_values - values
    for t in range(len(rewards) - 2, -1, -1):
        advantages[t] += discount * gae_lambda * ~ended[t] * advantages[t + 1]
    return advantages


def importance_sample(advantages: Array, keep: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """A mask of about the share `keep` of the steps, and the weights (n,) that leave the gradient unbiased.

    Most steps have almost no advantage, and so add almost nothing to the gradient.
    """
    sizes = np.abs(advantages - advantages.mean())
    keep = max(keep, min(_FEWEST_SAMPLES / sizes.size, 1.0))
    chances = keep * (_EVEN_SHARE + (1 - _EVEN_SHARE) * sizes / sizes.mean()) if keep < 1 and sizes.any() else keep
    chances = np.broadcast_to(np.minimum(chances, 1.0), sizes.shape)
    kept = rng.random(sizes.shape) < chances
    return kept, (1 / chances[kept]).astype(np.float32)
