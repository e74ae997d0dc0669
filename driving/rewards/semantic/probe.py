"""Whether a scorer tells safe frames from dangerous ones, and the range of its contrast."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from driving.models.scorer_names import DISTILLED, SMALL, scorer_file, view_of
from driving.rewards.semantic.frames import matched_pairs
from driving.rewards.semantic.options import Semantics, make_semantics
from driving.scenarios.names import Sources
from driving.scenarios.stream import scene_sources
from driving.scene.camera import View
from driving.scene.scene import Scene
from driving.scene.versions import SUITE_VERSION
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.support.files import PathLike, cache_folder, read_json, text_hash, write_json
from driving.support.plugins import require_extra

if TYPE_CHECKING:
    from driving.models.scorers import Scorer

NEAR_CHANCE = 0.7  # AUC
_MOST_PAIRS = 10_000


def auc(safe: Array, dangerous: Array) -> float:
    """How often a safe frame scores more than a dangerous one, of all such combinations. A tie counts half."""
    ordered = np.sort(dangerous)
    below = np.searchsorted(ordered, safe, "left") + np.searchsorted(ordered, safe, "right")
    return float(below.mean() / 2 / len(ordered))


def contrast_axis(scorer: Scorer, positive: Sequence[str], negative: Sequence[str]) -> Array:
    """(D,). An embedding's product with it is its mean cosine to the positive goals, less that to the negative."""
    return scorer.sentences(positive).mean(0) - scorer.sentences(negative).mean(0)


def figures_of(embeddings: Sequence[Array], axis: Array) -> dict[str, Any]:
    """From those of the safe frames and of the dangerous ones. If they part well, the range joins their medians."""
    safe, dangerous = (part @ axis for part in embeddings)
    low, high = np.percentile([safe, dangerous], [25, 75]).tolist()
    return {"auc": auc(safe, dangerous), "pairs": len(safe), "range": [low, max(high, low + 1e-6)]}


def usual_pairs(view: View) -> int:
    return 500 if view.width == SMALL else 64


def calibration(scorer: Scorer, options: Semantics) -> dict[str, Any]:
    """As `probe` on generated scenes, and kept in the cache folder."""
    from driving.models.pretrained import model_stamp

    view, stamp = view_of(options.scorer, options.view), model_stamp(str(scorer_file(options.scorer) or options.scorer))
    path = (
        cache_folder()
        / "probes-1"
        / text_hash(json.dumps([stamp, repr(view), options.positive, options.negative, SUITE_VERSION]))
    )
    with contextlib.suppress(InputError):
        return read_json(path)
    figures = _measure(scorer, options, scene_sources("suite:train", limit=46), usual_pairs(view), 0)
    with contextlib.suppress(OSError):
        write_json(path, figures)
    return figures


def _measure(scorer: Scorer, options: Semantics, sources: Sequence[Any], pairs: int, seed: int) -> dict[str, Any]:
    frames = matched_pairs(sources, view_of(options.scorer, options.view), pairs, seed)
    return figures_of([*map(scorer.images, frames)], contrast_axis(scorer, options.positive, options.negative))


def probe(
    scorer: PathLike = DISTILLED,
    scenes: Sources | Sequence[Scene] = "suite:hazards",
    *,
    positive: str | Sequence[str] = Semantics.positive,
    negative: str | Sequence[str] = Semantics.negative,
    view: str | None = None,
    pairs: int | None = None,
    maps: PathLike | None = None,
    only: str | None = None,
    limit: int | None = None,
    other_egos: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> dict[str, Any]:
    """A scorer's `auc` on matched safe and dangerous frames, the number of `pairs`, and the `range` of its contrast."""
    options = make_semantics({"scorer": scorer, "positive": positive, "negative": negative, "view": view})
    if pairs is not None and not 1 <= pairs <= _MOST_PAIRS:
        raise InputError(f"--pairs must be from 1 to {_MOST_PAIRS}, not {pairs}")
    sources = scene_sources(scenes, maps=maps, only=only, limit=limit, other_egos=other_egos)
    require_extra("train", "a semantic scorer", "torch", "safetensors")
    from driving.models.scorers import load_scorer

    pairs = pairs or usual_pairs(view_of(options.scorer, options.view))
    return _measure(load_scorer(options.scorer, device), options, sources, pairs, seed)
