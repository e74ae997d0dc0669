"""A token's distribution: a mixture of two logistics, cut into bins, as in PixelCNN++ (Salimans et al. 2017).

Bins have an order, which a free logit for each would have to learn. Its `parts` (..., 6) are the two components' codes,
sharpnesses and logits.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from driving.models.generative.waypoints import MOST_CODE

BINS, PARTS = 49, 6
_BIN = 2 * MOST_CODE / (BINS - 1)
_OPEN = 1e4  # the outer bins reach this much further


def tokens_of(codes: Tensor) -> Tensor:
    return ((codes + MOST_CODE) / _BIN).round().clamp(0, BINS - 1).nan_to_num().long()


def code_of(tokens: Tensor) -> Tensor:
    return _BIN * tokens - MOST_CODE


def _components(parts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(..., 2) the means, the inverse scales and the logits."""
    means, sharpness, logits = parts.split(2, dim=-1)
    return means, (5.0 - functional.softplus(3.0 - sharpness)).exp(), logits


def log_prob(parts: Tensor, tokens: Tensor) -> Tensor:
    """(...)."""
    (means, rates, logits), tokens = _components(parts), tokens[..., None]
    high = rates * (code_of(tokens) + 0.5 * _BIN + _OPEN * (tokens == BINS - 1) - means)
    low = rates * (code_of(tokens) - 0.5 * _BIN - _OPEN * (tokens == 0) - means)
    masses = functional.logsigmoid(high) + functional.logsigmoid(-low) + (-(low - high).expm1()).log()
    return torch.logaddexp(*(masses + logits).unbind(-1)) - torch.logaddexp(*logits.unbind(-1))


def draw(parts: Tensor, normals: Tensor) -> Tensor:
    """Tokens (...) from standard normals (..., 2). Zeros give the middle of the likelier component."""
    means, rates, logits = _components(parts)
    choice, within = torch.special.ndtr(normals.clamp(-4.5, 4.5)).logit().unbind(-1)
    codes = means + within[..., None] / rates
    return tokens_of(torch.where(logits[..., 0] - logits[..., 1] >= choice, codes[..., 0], codes[..., 1]))
