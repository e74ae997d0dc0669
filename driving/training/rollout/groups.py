"""Groups: rollouts that start from one state, and differ only in the actions that were sampled."""

from __future__ import annotations

from typing import NamedTuple

from torch import Tensor

from driving.models.heads.head import Tensors
from driving.support.arrays import Array


class Groups(NamedTuple):
    """B groups of G members, which sampled n actions in each of N states."""

    inputs: Tensors  # (N, ...)
    trace: Tensors  # (N, n, ...)
    log_probs: Tensor  # (N, n)
    members: Array  # (N, n) whose each action is, as an index into the flattened returns
    returns: Array  # (B, G)
    terms: dict[str, Array]  # (B, G) each term's return, before its weight
    steps: int  # that were simulated
    metrics: dict[str, float]  # to log
