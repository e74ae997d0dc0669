"""AR(1) exploration noise, one stream for each rollout."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from driving.models.heads.head import Noise
from driving.models.policy import Policy
from driving.support.arrays import Array


class CorrelatedNoise:
    """The car's lags would swallow noise that is new at every step, so a share `persistence` of it carries over.

    With `antithetic`, each second stream starts as the opposite of the one before, since such pairs differ most.
    """

    def __init__(
        self, streams: int, policy: Policy, persistence: float, rng: np.random.Generator, antithetic: bool = False
    ) -> None:
        self._persistence, self._std, self._rng = persistence, math.sqrt(1 - persistence**2), rng
        self._device, self._generator = policy.device, torch.Generator(policy.device)
        self._generator.manual_seed(int(rng.integers(2**62)))
        self._normals = rng.standard_normal((streams, policy.head.noise_size), np.float32)
        if antithetic:
            self._normals[1::2] = -self._normals[: streams - 1 : 2]

    def advance(self) -> None:
        self._carried = self._persistence * self._normals
        self._normals = self._carried + self._std * self._rng.standard_normal(self._normals.shape, np.float32)

    def marginal(self, streams: Array, scale: Any = 1.0) -> Noise:
        """Of the streams numbered (B, n), as independent draws."""
        return Noise(self._tensor(self._normals[streams]), self._generator, scale=self._tensor(scale))

    def conditional(self) -> Noise:
        """Of each stream, with n = 1, given its state before the last `advance`."""
        normals, mean = self._tensor(self._normals[:, None]), self._tensor(self._carried[:, None])
        return Noise(normals, self._generator, mean, self._std)

    def _tensor(self, values: Any) -> torch.Tensor:
        return torch.as_tensor(values, device=self._device)
