"""`--network diffusion`: DDPM (Ho et al. 2020, arXiv:2006.11239) over a plan's waypoints, in four steps.

For RL each step is a Gaussian action, as in DDPO (Black et al. 2023, arXiv:2305.13301). With `rules` it is the policy
of pSTL (Meng and Fan 2024, arXiv:2503.02924).
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from driving.models.decoder import mlp, output_layer
from driving.models.generative.curves import SIZE, TO_CODES, curves_of
from driving.models.generative.margins import surroundings
from driving.models.generative.network import CODES, HIDDEN, GenerativeNetwork, as_sample, known_of, laid
from driving.models.generative.rule_demonstrations import demonstrations_under_rules
from driving.models.generative.rules import RULE_FEATURES, UNRULED, rule_features, rules_from
from driving.models.heads.chain import ChainHead
from driving.models.heads.head import NetworkOutput, Noise, Sample, Tensors
from driving.scene.observation import Features
from driving.support.arrays import Array
from driving.support.errors import InputError

LEVELS = np.array([4.0, 1.0, 0.5, 0.25])  # the deviation of the noise before each step
KEPT = np.append(LEVELS[1:] / LEVELS[:-1], 0.0) ** 2  # the share of the noisy curve in a step's mean
DEVIATIONS = np.append(LEVELS[1:] * np.sqrt(1 - KEPT[:-1]), 0.25)  # of each step. The last only explores, in RL.
_SPREAD = 0.25  # of a curve, given the state; roughly
CURVES, RULES = "label.curves", "label.rules"  # (K, SIZE) demonstrations, and (K, 5) the rules of each
_SPREAD_SAMPLES = 6


class DenoisingHead(ChainHead):
    """Its trace is the `chain` (B, n, steps + 1, SIZE), from the first noise to the plan's curve."""

    noise_size = (len(LEVELS) + 1) * SIZE

    @staticmethod
    def mode(now: NetworkOutput) -> Tensor:
        normals = now.network.planning_noise(now.speed, DenoisingHead.noise_size)
        return laid(now, _as_codes(_denoised(now, normals)[1][:, :, -1]))[:, 0]

    def sample(self, now: NetworkOutput, noise: Noise) -> Sample:
        with torch.no_grad():
            chain, means = _denoised(now, noise.scale * noise.normals)
        trace = {"chain": chain}
        return as_sample(now, _as_codes(chain[:, :, -1]), trace, self.log_prob_of(means, trace))

    def steps(self, now: NetworkOutput, trace: Tensors) -> Tensor:
        noisy = trace["chain"][:, :, :-1]
        levels = torch.arange(len(LEVELS), device=noisy.device).repeat(noisy.shape[1])
        return _means(now, noisy.flatten(1, 2), levels).view_as(noisy)

    def log_prob_of(self, steps: Tensor, trace: Tensors) -> Tensor:
        return -self.kl_of(steps, trace["chain"][:, :, 1:], trace)

    def kl_of(self, steps: Tensor, others: Tensor, trace: Tensors) -> Tensor:
        return 0.5 * ((steps - others) / steps.new_tensor(DEVIATIONS)[:, None]).square().sum((2, 3))

    def entropy(self, now: NetworkOutput, trace: Tensors) -> Tensor:
        """Of a Gaussian with the spread of some plans, since the chain's own is constant."""
        normals = np.random.default_rng(0).standard_normal((_SPREAD_SAMPLES, self.noise_size))
        curves = _denoised(now, now.speed.new_tensor(normals).expand(len(now.speed), -1, -1))[1][:, :, -1]
        return 0.5 * (2 * np.pi * np.e * (curves.var(1) + DEVIATIONS[-1] ** 2)).log().sum(1)


def _as_codes(curves: Tensor) -> Tensor:
    return (curves @ curves.new_tensor(TO_CODES)).unflatten(-1, (-1, 2))


def _means(now: NetworkOutput, noisy: Tensor, levels: Tensor) -> Tensor:
    rules = now.inputs["rules"][:, None] if "rules" in now.inputs else None
    clean = now.network.denoise(known_of(now), noisy, levels, rules)
    return torch.lerp(clean, noisy, noisy.new_tensor(KEPT)[levels, None])


def _denoised(now: NetworkOutput, normals: Tensor) -> tuple[Tensor, Tensor]:
    """The chain from normals (B, n, noise_size), and its steps' means (B, n, steps, SIZE)."""
    first, *later = normals.split(SIZE, dim=2)
    chain, means = [LEVELS[0] * first], []
    for level, added in enumerate(later):
        means.append(_means(now, chain[-1], torch.full(first.shape[1:2], level, device=first.device)))
        chain.append(means[-1] + DEVIATIONS[level] * added)
    return torch.stack(chain, dim=2), torch.stack(means, dim=2)


class DiffusionNetwork(GenerativeNetwork):
    """With `rules` it reads a speed band, an offset band and a clearance. It learns those from plans that are
    optimised to keep them, or with `optimised` off from the teacher's alone."""

    head = DenoisingHead

    def __init__(self, rules: bool = False, optimised: bool = True) -> None:
        if not (isinstance(rules, bool) and isinstance(optimised, bool)):
            raise InputError("rules and optimised must be true or false")
        super().__init__(len(LEVELS) + HIDDEN // 2 * rules)
        self.clean, self.optimised, self.rules = output_layer(HIDDEN, SIZE), optimised, UNRULED
        self.ruled = mlp(RULE_FEATURES, HIDDEN // 2, HIDDEN // 2) if rules else None

    def configure(self, seed: int | None = None, **others: Any) -> None:
        rules = {key: others.pop(key) for key in ("speed", "offset", "clearance") if key in others}
        if rules and self.ruled is None:
            raise InputError(f"this network has no {next(iter(rules))}. Train it with --network-arg rules=true.")
        super().configure(seed, **others)
        self.rules = rules_from(**rules)

    def prepare(self, features: Features, images: Mapping[str, Array], vehicles: Array) -> dict[str, Array]:
        inputs = super().prepare(features, images, vehicles)
        if self.ruled is None:
            return inputs
        return {**inputs, "rules": np.tile(self.rules, (len(vehicles), 1)), **surroundings(features, vehicles)}

    def denoise(self, known: Mapping[str, Tensor], noisy: Tensor, levels: Tensor, rules: Tensor | None) -> Tensor:
        """The clean curves behind noisy ones (B, n, SIZE) at levels (n,), under rules (B, n or 1, 5)."""
        variances = noisy.new_tensor(LEVELS**2)[levels, None]
        more = [functional.one_hot(levels, len(LEVELS)).to(noisy).expand(len(noisy), -1, -1)]
        if self.ruled is not None and rules is not None:
            more.append(self.ruled(rule_features(rules, known["motion"])).expand(-1, len(levels), -1))
        hidden = self.read(known, _as_codes(noisy / (1 + variances)), torch.cat(more, dim=2))
        return noisy * _SPREAD**2 / (_SPREAD**2 + variances) + self.clean(hidden)

    def labels(self, samples: Mapping[str, Array], rng: np.random.Generator) -> dict[str, Array]:
        taught = curves_of(super().labels(samples, rng)[CODES][:, None])
        if self.ruled is None:
            return {CURVES: taught}
        return dict(zip((CURVES, RULES), demonstrations_under_rules(samples, taught, self.optimised, rng)))

    def imitation_losses(self, outputs: Tensors, samples: Tensors) -> Tensors:
        clean, device = samples[CURVES].repeat_interleave(len(LEVELS), dim=1), samples[CURVES].device
        levels = torch.arange(clean.shape[1], device=device) % len(LEVELS)
        normals = torch.randn(clean.shape, generator=self.imitation_generator(device), device=device)
        rules = samples[RULES].repeat_interleave(len(LEVELS), dim=1) if RULES in samples else None
        noisy = clean + clean.new_tensor(LEVELS)[levels, None] * normals
        denoised = self.denoise({**samples, **outputs}, noisy, levels, rules)
        return {"plan": 4.0 * functional.smooth_l1_loss(denoised, clean, beta=0.1)}
