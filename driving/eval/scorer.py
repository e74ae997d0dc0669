"""PDMS or EPDMS as a reward, in the user's own loop."""

from __future__ import annotations

import difflib
import functools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Callable, NamedTuple

import numpy as np

from driving.compiled.threads import worker_count
from driving.eval.modes.tokens.scoring import prepare_any
from driving.geometry.grid import PolygonGrid
from driving.geometry.path import PathIndex
from driving.metrics.pdm.frame import Frame
from driving.metrics.pdm.prepare import PREPARED_VERSION
from driving.metrics.pdm.scoring import HUMAN_FILTER, METRICS, SUB_SCORES, TOTAL, VALID, Prepared, score
from driving.scenarios.listing import list_scenes
from driving.scenarios.loader import Loader
from driving.scenarios.loading import as_scene_objects, warn_of
from driving.scenarios.names import Sources, absolute_names
from driving.scenarios.refs import SceneRef
from driving.scene import store
from driving.scene.moments import at_moment, moment_count, moment_id
from driving.scene.navsim_token import METRICS_OF
from driving.scene.scene import Scene
from driving.support.arrays import Array, to_numpy
from driving.support.errors import InputError

_USUAL_INTERVALS = {8: 0.5, 40: 0.1}  # by the number of poses
_REMEMBERED_SCENES = 1024


class Scores(NamedTuple):
    total: Array  # (B, G) float64
    parts: dict[str, Array]  # (B, G) each: the sub-scores, and `valid`


class Scorer:
    """Scores plans on one-shot scenes, by id. It can be pickled, forked, and called from several threads.

    From a store, a scene costs no more than reading it. Any other is prepared on first use, in some milliseconds.
    """

    def __init__(
        self,
        scenes: Sources | Sequence[Scene],
        metric: str = "pdms",
        *,
        threads: int | None = 1,
        human_filter: bool = True,
    ) -> None:
        if metric not in METRICS:
            raise InputError(f"unknown metric {metric!r}. Use {' or '.join(METRICS)}.")
        self.metric, self._human_filter = metric, human_filter
        self._threads = worker_count(threads, "threads")
        objects = as_scene_objects(scenes)
        self._sources: dict[str, SceneRef | tuple[Scene, int]] = {}
        for scene in objects:
            self._sources.update(
                {moment_id(scene.id, moment): (scene, moment) for moment in range(moment_count(scene))}
            )
        if not objects:
            listing = list_scenes(absolute_names(scenes), one_shot=True)  # type: ignore[arg-type]
            warn_of(listing.problems)
            self._sources.update({ref.id: ref for ref in listing.refs})
        self._open()

    def _open(self) -> None:
        self._loader = Loader()
        self._store: Callable[[str], store.Store] = functools.cache(lambda path: store.Store(Path(path)))
        self._derived: Callable[[str], Prepared] = functools.lru_cache(_REMEMBERED_SCENES)(self._derive)

    def _derive(self, scene_id: str) -> Prepared:
        scene = self.scene(scene_id)
        if scene.token is not None:
            self._require_metric(scene_id, scene.token.origin)
        return prepare_any(scene)

    def _require_metric(self, scene_id: str, origin: str) -> None:
        if METRICS_OF[origin] and self.metric not in METRICS_OF[origin]:  # a private split has none
            raise InputError(
                f"{scene_id} is from a NAVSIM {origin} cache, which lacks what {self.metric} needs. "
                f"Give metric={METRICS_OF[origin][0]!r}."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_loader", "_store", "_derived")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()

    @functools.cached_property
    def ids(self) -> list[str]:
        """A scene's own id is its first moment; `id@0.5`, `id@1.0`, ... follow."""
        return list(self._sources)

    def scene(self, scene_id: str) -> Scene:
        """The one-shot scene with this id, to build a network's input from."""
        source = self._source(scene_id)
        return self._loader.load(source) if isinstance(source, SceneRef) else at_moment(*source)

    def _source(self, scene_id: str) -> SceneRef | tuple[Scene, int]:
        source = self._sources.get(scene_id) if isinstance(scene_id, str) else None
        if source is None:
            close = difflib.get_close_matches(str(scene_id), self.ids[:2000], 1) or self.ids
            raise InputError(f"unknown scene id {scene_id!r}. Take ids from Scorer.ids, such as {close[0]!r}.")
        return source

    def _prepared(self, scene_id: str) -> Prepared:
        source = self._source(scene_id)
        if isinstance(source, SceneRef) and source.kind == "store":
            opened = self._store(source.path)
            if facts := opened.entries.get(source.key, {}).get("token"):
                self._require_metric(scene_id, facts["origin"])
            if prepared := stored_frame(opened, source):
                return prepared
        return self._derived(scene_id)

    def score(
        self,
        ids: Sequence[str],
        plans: Any,
        *,
        interval: float | None = None,
        previous_plans: Any = None,
        threads: int | None = None,
    ) -> Scores:
        """Score plans (B, G, T, 3): the rear axle's x, y and heading in the ego frame, at interval, 2 interval, ...

        `interval` is 0.5 s for 8 poses and 0.1 s for 40, and must be given otherwise. `previous_plans`, made 0.5 s
        earlier in that moment's frame, add extended comfort to EPDMS. A plan with NaN or infinity scores 0.
        """
        poses = _as_plans("plans", plans)
        if isinstance(ids, (str, os.PathLike)) or len(ids) != len(poses):
            raise InputError(f"ids must be a list of {len(poses)} scene ids, one for each row of plans {poses.shape}")
        earlier = None if previous_plans is None else _as_plans("previous_plans", previous_plans)
        if earlier is not None and earlier.shape != poses.shape:
            raise InputError(f"previous_plans must have the shape of plans, {poses.shape}, not {earlier.shape}")
        interval = _USUAL_INTERVALS.get(poses.shape[2]) if interval is None else interval
        if interval is None or not 0 < interval < math.inf:
            raise InputError(f"plans of {poses.shape[2]} poses need interval=SECONDS, the positive time between poses")
        rows = score(
            [self._prepared(scene_id) for scene_id in ids],
            poses,
            interval * np.arange(1, poses.shape[2] + 1),
            METRICS[self.metric],
            HUMAN_FILTER if self._human_filter else 0,
            earlier,
            self._threads if threads is None else worker_count(threads, "threads"),
        )
        parts = {
            name: rows[row] for name, row in SUB_SCORES[self.metric].items() if name != "ec" or earlier is not None
        }
        return Scores(rows[TOTAL], {**parts, "valid": rows[VALID]})


def stored_frame(opened: store.Store, ref: SceneRef) -> Prepared | None:
    """None if the store lacks it, or was prepared by another version."""
    frames = opened.entries.get(ref.key, {}).get("frames", ())
    if opened.header.get("prepared") != PREPARED_VERSION or (ref.moment or 0) >= len(frames):
        return None
    frame, grid, path = map(opened.blob, frames[ref.moment or 0])
    return Prepared(Frame(frame), PolygonGrid(grid), PathIndex(path))


def _as_plans(name: str, value: Any) -> Array:
    try:
        plans = np.asarray(to_numpy(value), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array or tensor of numbers: {error}") from error
    if plans.ndim != 4 or plans.shape[3] != 3 or not plans.shape[2]:
        raise InputError(f"{name} must have shape (scenes, plans, poses, 3), not {plans.shape}")
    return plans
