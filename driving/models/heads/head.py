"""What every action distribution provides."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

Tensors = dict[str, Tensor]


class NetworkOutput(NamedTuple):
    """One call of a network on B states."""

    network: Any
    inputs: Tensors
    outputs: Tensors  # float32
    speed: Tensor  # (B,) m/s of the ego


class Noise(NamedTuple):
    """The randomness of n samples in each of B states."""

    normals: Tensor  # (B, n, noise_size), each standard normal
    generator: torch.Generator | None = None  # for a head that draws its own
    # Correlated noise has this mean and deviation, given its past. The density of an action is conditional on that.
    mean: Tensor | float = 0.0
    std: float = 1.0
    scale: Tensor | float = 1.0  # (B, 1, 1): 1 samples from the distribution, and 0 gives its mode


class Sample(NamedTuple):
    actions: Tensor  # (B, n, 8, 3) plans in the ego frame, or (B, n, 2) accelerations and steering angles
    trace: Tensors  # (B, n, ...) what `log_prob` needs to know of each action
    log_probs: Tensor  # (B, n), up to a constant


def sampled_kl(log_probs: Tensor, of_reference: Tensor) -> Tensor:
    """An estimate from each sample, which is never negative."""
    log_ratio = (of_reference - log_probs).clamp(max=10.0)
    return log_ratio.exp() - 1 - log_ratio


class Head(nn.Module):
    """A distribution of actions. Its own parameters are trained with the network's, and a planner needs none."""

    kind: str  # "plan" or "control"
    needs: tuple[str, ...]  # of the network's outputs
    noise_size = 0

    @staticmethod
    def mode(now: NetworkOutput) -> Tensor:
        """(B, ...) the actions that a planner takes."""
        raise NotImplementedError

    def sample(self, now: NetworkOutput, noise: Noise) -> Sample:
        raise NotImplementedError

    def log_prob(self, now: NetworkOutput, trace: Tensors) -> Tensor:
        """(B, n) of earlier samples, with gradients."""
        raise NotImplementedError

    def trace_of(self, now: NetworkOutput, actions: Tensor) -> Tensors:
        """That of the nearest samples to actions (B, n, ...) which came from elsewhere."""
        raise NotImplementedError

    def kl(self, now: NetworkOutput, reference: NetworkOutput, trace: Tensors) -> Tensor:
        """(B,) the divergence from a reference network. By default it is estimated from the samples, as in GRPO."""
        with torch.no_grad():
            of_reference = self.log_prob(reference, trace)
        return sampled_kl(self.log_prob(now, trace), of_reference).mean(1)

    def log_prob_and_kl(self, now: NetworkOutput, reference: NetworkOutput, trace: Tensors) -> tuple[Tensor, Tensor]:
        """Both, for a head in which they share most of the work."""
        return self.log_prob(now, trace), self.kl(now, reference, trace)

    def entropy(self, now: NetworkOutput, trace: Tensors) -> Tensor:
        """(B,). By default it is estimated from the samples."""
        log_probs = self.log_prob(now, trace)
        # The value is the estimate, and the gradient is that of the score function.
        return -(log_probs.detach() * (1 + log_probs - log_probs.detach())).mean(1)
