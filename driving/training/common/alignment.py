"""RAP's losses, which move a real image's features towards its raster's."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


def domain_classifier(channels: int) -> nn.Module:
    return nn.Sequential(nn.Linear(channels, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 1))


def alignment_losses(real: Tensor, raster: Tensor, classifier: nn.Module, progress: float) -> tuple[Tensor, Tensor]:
    """The spatial and the global loss of paired feature maps (n, C, H, W). Neither moves the raster's."""
    raster, pooled = raster.detach(), real.mean((2, 3))
    strength = 2 / (1 + math.exp(-10 * progress)) - 1
    reversed_gradient = pooled.detach() - strength * (pooled - pooled.detach())
    logits = classifier(torch.cat([reversed_gradient, raster.mean((2, 3))]))[:, 0]
    is_real = torch.cat([torch.ones_like(pooled[:, 0]), torch.zeros_like(pooled[:, 0])])
    return functional.mse_loss(real, raster), functional.binary_cross_entropy_with_logits(logits, is_real)
