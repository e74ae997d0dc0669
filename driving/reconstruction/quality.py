"""How alike two images (3, H, W) from 0 to 1 are."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

_WINDOW = (-(torch.arange(-5.0, 6.0) ** 2) / (2 * 1.5**2)).softmax(0)


def psnr(first: Tensor, second: Tensor) -> Tensor:
    return -10 * (first - second).square().mean().clamp(min=1e-10).log10()


def _blurred(maps: Tensor) -> Tensor:
    window = _WINDOW.to(maps).expand(len(maps), 1, -1)
    across = functional.conv2d(maps[None], window[:, :, None], groups=len(maps))
    return functional.conv2d(across, window[..., None], groups=len(maps))[0]


def ssim(drawn: Tensor, real: Tensor) -> Tensor:
    """Wang's, with a Gaussian window of 11 pixels that stays inside the image, averaged over the channels."""
    if min(real.shape[1:]) < len(_WINDOW):
        return drawn.new_zeros(())
    mean, squares, product = _blurred(torch.cat([drawn, drawn * drawn + real * real, drawn * real])).split(3)
    real_mean = _blurred(real)
    both, summed = mean * real_mean, mean * mean + real_mean * real_mean
    return ((2 * both + 1e-4) * (2 * (product - both) + 9e-4) / ((summed + 1e-4) * (squares - summed + 9e-4))).mean()
