"""A scorer's embedding of its view, as an observation. After BLIP-FusePPO, which observes a caption's tokens."""

from __future__ import annotations

import os
from collections.abc import Mapping

import numpy as np

from driving.models.scorer_names import DISTILLED, view_of
from driving.support.arrays import Array
from driving.support.files import PathLike
from driving.support.plugins import require_extra

_MOST_REMEMBERED = 2048  # embeddings, for shuffling


class Embedding:
    """`view` must be drawn in `palette`. `shuffled` is a control: each frame gets the embedding of an earlier one."""

    palette = "natural"

    def __init__(self, scorer: PathLike = DISTILLED, *, shuffled: bool = False, device: str = "cpu") -> None:
        require_extra("train", "an embedding", "torch", "safetensors")
        from driving.models.scorers import load_scorer

        self.view, self._embed = view_of(os.fspath(scorer), None), load_scorer(os.fspath(scorer), device).images
        self.size = self._embed(np.zeros((1, self.view.height, self.view.width, 3), np.uint8)).shape[1]
        self._past = np.zeros((_MOST_REMEMBERED * bool(shuffled), self.size), np.float32)
        self._count, self._rng = 0, np.random.default_rng(0)

    def __call__(self, images: Mapping[str, Array]) -> Array:
        """(B, size) float32 of unit length, from a batch of images by their views' names."""
        embeddings = self._embed(images[self.view.name])
        if not len(self._past):
            return embeddings
        self._past[(self._count + np.arange(len(embeddings))) % len(self._past)] = embeddings
        self._count += len(embeddings)
        return self._past[self._rng.integers(min(self._count, len(self._past)), size=len(embeddings))]
