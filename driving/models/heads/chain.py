"""A head that reaches its plan in several random steps. A sample's probability is that of all its steps."""

from __future__ import annotations

import torch
from torch import Tensor

from driving.models.heads.head import Head, NetworkOutput, Noise, Tensors

_CANDIDATES = 32  # samples, among which the nearest to a given plan is sought


class ChainHead(Head):
    kind, needs = "plan", ("by_path",)

    def steps(self, now: NetworkOutput, trace: Tensors) -> Tensor:
        """(B, n, ...) the parameters of each step's distribution, given the steps before it."""
        raise NotImplementedError

    def log_prob_of(self, steps: Tensor, trace: Tensors) -> Tensor:
        raise NotImplementedError

    def kl_of(self, steps: Tensor, others: Tensor, trace: Tensors) -> Tensor:
        """(B, n) the sum of the steps' divergences."""
        raise NotImplementedError

    def log_prob(self, now: NetworkOutput, trace: Tensors) -> Tensor:
        return self.log_prob_of(self.steps(now, trace), trace)

    def kl(self, now: NetworkOutput, reference: NetworkOutput, trace: Tensors) -> Tensor:
        return self.log_prob_and_kl(now, reference, trace)[1]

    def log_prob_and_kl(self, now: NetworkOutput, reference: NetworkOutput, trace: Tensors) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            others = self.steps(reference, trace)
        steps = self.steps(now, trace)
        return self.log_prob_of(steps, trace), self.kl_of(steps, others, trace).mean(1)

    def trace_of(self, now: NetworkOutput, actions: Tensor) -> Tensors:
        normals = torch.randn(len(actions), _CANDIDATES, self.noise_size, device=actions.device)
        samples, trace, _ = self.sample(now, Noise(normals))
        rows = torch.arange(len(actions), device=actions.device)[:, None]
        nearest = torch.cdist(actions.flatten(2), samples.flatten(2)).argmin(2)
        return {key: part[rows, nearest] for key, part in trace.items()}
