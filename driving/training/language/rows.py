"""Commentary to train and to evaluate on, made from scenes as it is needed, or read from `augment`'s datasets."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import numpy as np
import pyarrow as pa

from driving.augment.commentary import CommentaryRows, Row, has_moments
from driving.augment.reading import read_shard
from driving.eval.scorer import Scorer
from driving.scenarios.stream import SceneStream
from driving.scene.scene import Scene
from driving.support.errors import InputError, UnscorableError

_KEPT = 0.6  # of a scene's states, since neighbours are much alike
_MOST_BARREN = 200  # scenes in a row that give no row


class Batch(NamedTuple):
    rows: Any  # a datasets.Dataset
    scorer: Scorer | None  # of the rows that have a moment


def from_scenes(maker: CommentaryRows, sources: Sequence[Any], rng: np.random.Generator) -> Callable[..., Batch]:
    """A function that gives so many new rows; and if asked, only those in which PDMS can score a plan."""
    stream = SceneStream(sources, rng, kept=1)

    def draw(count: int, routine: float = 1.0, only_moments: bool = False) -> Batch:
        rows: list[Row] = []
        logged: dict[str, Scene] = {}
        barren = 0
        while len(rows) < count:
            scene, before = stream.draw(fresh=True), len(rows)
            with contextlib.suppress(UnscorableError):
                rows += maker.logged(scene, rng, _KEPT / 3)
                rows += () if only_moments else maker.driven(scene, rng, _KEPT, routine)
            logged.update({scene.id: scene} if has_moments(scene) else {})
            if (barren := 0 if len(rows) > before else barren + 1) > _MOST_BARREN:
                lack = "logged human, which pdms needs" if only_moments else "drive to comment on"
                raise InputError(f"these scenes have no {lack}. Give logs, or city-train with --only Plain.")
        table = maker.table(rows).take(rng.permutation(len(rows))[:count])
        return Batch(_dataset(table), Scorer([*logged.values()]) if logged else None)

    return draw


def from_shards(paths: Sequence[Path], rng: np.random.Generator) -> Callable[..., Batch]:
    """The same, in passes over a dataset's shards, whose rows are taken as they are."""

    def tables() -> Iterator[pa.Table]:
        while True:
            yield from (read_shard(paths[n]) for n in rng.permutation(len(paths)))

    endless = tables()

    def draw(count: int, routine: float = 1.0, only_moments: bool = False) -> Batch:
        parts = [next(endless)]
        while sum(map(len, parts)) < count:
            parts.append(next(endless))
        table = pa.concat_tables(parts)
        return Batch(_dataset(table.take(rng.permutation(len(table))[:count])), None)

    return draw


def _dataset(table: pa.Table) -> Any:
    # Without a fingerprint it would hash the table.
    return datasets.Dataset(table, fingerprint="commentary")
