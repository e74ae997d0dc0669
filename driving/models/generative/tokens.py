"""`--network tokens`: ReflectDrive-2, a masked discrete diffusion that drafts a plan and then edits it.

A plan is a row of 16 tokens, which are the binned codes of its waypoints. The last two are its goal.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from driving.models.decoder import output_layer
from driving.models.generative import binned
from driving.models.generative.margins import MARGINS, SURROUNDINGS, margins, surroundings
from driving.models.generative.network import CODES, HIDDEN, GenerativeNetwork, as_sample, known_of, laid
from driving.models.generative.waypoints import lay_waypoints
from driving.models.heads.chain import ChainHead
from driving.models.heads.head import NetworkOutput, Noise, Sample, Tensors, sampled_kl
from driving.scene.observation import Features
from driving.support.arrays import Array
from driving.support.errors import InputError

TOKENS, MASK = 16, binned.BINS
DRAFTS = (1, 1, 7, 7)  # the tokens that each round fills: the goal's offset, its distance, and then the surest
MOST_EDITS, _EDITED = 4, 8  # rounds, and the tokens that each replaces
_ASTRAY, _NEAR = 2, 1.3  # rows that the editor learns from in a state; the value of `margins` at 0.17 m


def _as_codes(tokens: Tensor) -> Tensor:
    """(..., 8, 2). A masked token has the code 0."""
    return (binned.code_of(tokens) * (tokens != MASK)).unflatten(-1, (-1, 2))


class TokenHead(ChainHead):
    """Its trace has the `rows` (B, n, rounds + 1, 16) before and after each round, the `places` (B, n, drawn) that
    were drawn, counted through all rounds, and the `margins` (B, n, rounds, MARGINS) that each round was shown."""

    noise_size = 2 * (TOKENS + MOST_EDITS * _EDITED)

    @staticmethod
    def mode(now: NetworkOutput) -> Tensor:
        trace, _ = _decoded(now, now.network.planning_noise(now.speed, TokenHead.noise_size))
        return laid(now, _as_codes(trace["rows"][:, :, -1]))[:, 0]

    def sample(self, now: NetworkOutput, noise: Noise) -> Sample:
        trace, log_probs = _decoded(now, noise.scale * noise.normals)
        return as_sample(now, _as_codes(trace["rows"][:, :, -1]), trace, log_probs)

    def steps(self, now: NetworkOutput, trace: Tensors) -> Tensor:
        """(B, n, drawn) the log-probability of each token that was drawn."""
        rows, places = trace["rows"], trace["places"]
        parts = now.network.parts(known_of(now), rows[:, :, :-1].flatten(1, 2), trace["margins"].flatten(1, 2))
        parts = _at(parts.view(*rows.shape[:2], -1, binned.PARTS), places)
        return binned.log_prob(parts, rows[:, :, 1:].flatten(2).gather(2, places))

    def log_prob_of(self, steps: Tensor, trace: Tensors) -> Tensor:
        return steps.sum(2)

    def kl_of(self, steps: Tensor, others: Tensor, trace: Tensors) -> Tensor:
        return sampled_kl(steps, others).sum(2)

    def entropy(self, now: NetworkOutput, trace: Tensors) -> Tensor:
        """Of the goal's two tokens, in an empty row."""
        empty = torch.full((len(now.speed), 1, TOKENS), MASK, device=now.speed.device)
        parts = now.network.parts(known_of(now), empty, now.speed.new_zeros(len(empty), 1, MARGINS))[:, 0, -2:, None]
        log_probs = binned.log_prob(parts, torch.arange(binned.BINS, device=empty.device))
        return -(log_probs.exp() * log_probs).sum((1, 2))


def _at(parts: Tensor, places: Tensor) -> Tensor:
    return parts.gather(2, places[..., None].expand(-1, -1, -1, binned.PARTS))


def _margins_of(known: Mapping[str, Tensor], rows: Tensor) -> Tensor:
    """(B, n, MARGINS) of whole rows (B, n, 16)."""
    seen = {key: known[key].cpu().numpy() for key in ("route", "motion", *SURROUNDINGS)}
    plans = lay_waypoints(seen["route"], seen["motion"], _as_codes(rows).cpu().numpy())
    return torch.as_tensor(margins(seen, plans), device=rows.device)


@torch.no_grad()
def _decoded(now: NetworkOutput, normals: Tensor) -> tuple[Tensors, Tensor]:
    """The trace, and its log-probabilities."""
    known, counts = known_of(now), (*DRAFTS, *[_EDITED] * now.network.edits)
    rows, shown, drawn = [torch.full((*normals.shape[:2], TOKENS), MASK, device=normals.device)], [], []
    log_probs, unknown = normals.new_zeros(normals.shape[:2]), normals.new_zeros(*normals.shape[:2], MARGINS)
    for number, noise in enumerate(normals.unflatten(2, (-1, 2))[:, :, : sum(counts)].split(counts, dim=2)):
        row, is_draft = rows[-1], number < len(DRAFTS)
        shown.append(unknown if is_draft else _margins_of(known, row))
        parts = now.network.parts(known, row, shown[-1])
        if number < 2:
            places = torch.full_like(row[..., :1], TOKENS - 1 - number)
        else:  # the surest of the masked tokens; or those that are least likely, against the likeliest
            order = binned.log_prob(parts, binned.draw(parts, parts.new_zeros(2)))
            order = order.masked_fill(row != MASK, -torch.inf) if is_draft else order - binned.log_prob(parts, row)
            places = order.argsort(dim=2, descending=True, stable=True)[..., : counts[number]]
        tokens = binned.draw(parts := _at(parts, places), noise)
        log_probs += binned.log_prob(parts, tokens).sum(2)
        rows.append(row.scatter(2, places, tokens))
        drawn.append(places + number * TOKENS)
    return {"rows": torch.stack(rows, 2), "places": torch.cat(drawn, 2), "margins": torch.stack(shown, 2)}, log_probs


class TokenNetwork(GenerativeNetwork):
    """One network fills a row that has masked tokens, and corrects a row that has none, in `edits` rounds."""

    head = TokenHead

    def __init__(self, edits: int = 2) -> None:
        super().__init__(TOKENS + 1 + MARGINS)
        self.tokens, self.edits = output_layer(HIDDEN, binned.PARTS * TOKENS), _checked(edits)
        with torch.no_grad():
            self.tokens.bias.view(TOKENS, -1)[:, 3] = -1.0  # one component starts broad, so that they differ

    def configure(self, seed: int | None = None, **others: Any) -> None:
        edits = _checked(others.pop("edits", self.edits))
        if edits and not self.edits:
            raise InputError("this network was not trained to edit. Drop edits.")
        self.edits = edits
        super().configure(seed, **others)

    def prepare(self, features: Features, images: Mapping[str, Array], vehicles: Array) -> dict[str, Array]:
        return {**super().prepare(features, images, vehicles), **surroundings(features, vehicles)}

    def parts(self, known: Mapping[str, Tensor], rows: Tensor, shown: Tensor) -> Tensor:
        """(B, n, 16, PARTS) of each token's distribution, given rows (B, n, 16) and their margins."""
        codes, masked = _as_codes(rows), rows == MASK
        hidden = self.read(known, codes, torch.cat([masked, ~masked.any(2, keepdim=True), shown], dim=2))
        parts = self.tokens(hidden).unflatten(2, (TOKENS, -1))
        # Where there is a token, the first component keeps it.
        kept = torch.stack([codes.flatten(2), torch.full_like(parts[..., 0], 10.0)], dim=3).repeat_interleave(2, dim=3)
        keeps = ~masked[..., None] & masked.new_tensor([True, False, True, False, False, False])
        return torch.where(keeps, functional.pad(kept, (0, 2)), parts)

    def imitation_losses(self, outputs: Tensors, samples: Tensors) -> Tensors:
        """Three rows in each state are masked as in the draft's rounds. The editor's lessons follow them."""
        codes, known, device = samples[CODES], {**samples, **outputs}, samples[CODES].device
        clean, generator = binned.tokens_of(codes.flatten(1))[:, None], self.imitation_generator(device)
        chances = torch.rand(len(codes), TOKENS, generator=generator, device=device)
        masked = torch.ones(len(codes), 3, TOKENS, dtype=torch.bool, device=device)
        masked[:, 1:, -1], masked[:, 2, -2] = False, False
        masked[:, 2, :-2] = chances[:, :-2] < 0.5 + chances[:, -1:]
        rows, shown = torch.where(masked, MASK, clean), codes.new_zeros(len(codes), 3, MARGINS)
        targets = clean.expand_as(rows)
        if self.edits:
            more = zip((rows, shown, targets), _edit_lessons(known, codes, generator))
            rows, shown, targets = (torch.cat(pair, dim=1) for pair in more)
        entropies = -binned.log_prob(self.parts(known, rows, shown), targets)
        goal = entropies[:, 0, -2:].mean() + entropies[:, 1, -2].mean()
        losses = {"goal": goal, "draft": (entropies[:, 2] * masked[:, 2]).mean()}
        return {**losses, "edit": entropies[:, 3:].mean()} if self.edits else losses


def _edit_lessons(known: Mapping[str, Tensor], codes: Tensor, generator: torch.Generator | None) -> tuple[Tensor, ...]:
    """Rows (B, n, 16) that stray from the teacher's codes (B, 8, 2), their margins, and what they are to become.

    One that comes nearer to something than the teacher does is to become the teacher's. Any other is to stay.
    """
    shift, slope = torch.randn(2, len(codes), 1 + _ASTRAY, 1, 2, generator=generator, device=codes.device)
    times = torch.linspace(0.2, 1.0, 8, device=codes.device)[:, None]
    astray = 0.2 * shift + 0.5 * slope * times + codes.new_tensor([0.4, 0.0]) * times
    astray[:, 0] = 0.0
    rows = binned.tokens_of((codes[:, None] + astray).flatten(2))
    shown = _margins_of(known, rows)
    is_worse = (shown[:, 1:] > (shown[:, :1] + 0.1).clamp(min=_NEAR)).any(2, keepdim=True)
    return rows[:, 1:], shown[:, 1:], torch.where(is_worse, rows[:, :1], rows[:, 1:])


def _checked(edits: Any) -> int:
    if type(edits) is not int or not 0 <= edits <= MOST_EDITS:
        raise InputError(f"edits must be a whole number from 0 to {MOST_EDITS}, not {edits!r}")
    return edits
