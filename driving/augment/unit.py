"""The unit of work: one scene in, its shards out. Both are plain data, and the rows depend on nothing else."""

from __future__ import annotations

import itertools
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from driving.augment.checks import Judge
from driving.augment.columns import polyline_columns, sample_columns, tensors
from driving.augment.commentary import CommentaryRows
from driving.augment.cross_agent import cross_agent_rows
from driving.augment.drives import EXPERT, LOG, main_drive
from driving.augment.folder import FORMAT, PATH_KEY, split_of
from driving.augment.origin import Origin, origin_of
from driving.augment.pictures import Pictures
from driving.augment.recovery import Recoverer
from driving.augment.samples import Sample, as_driven, spread
from driving.augment.settings import CROSS_AGENT, KINDS, LOGGED, RECOVERY, TAKEOVER, Settings
from driving.augment.takeover import takeover_rows
from driving.eval.execution.ray_scenes import NodeLoader
from driving.eval.execution.runner import report_compiling
from driving.geometry.poses import DT
from driving.language.task import Task
from driving.planners.guard import GuardedPlanner, PlannerError
from driving.planners.tracked import TrackedPlanner
from driving.scenarios.loader import Loader
from driving.scenarios.refs import Problem, SceneRef
from driving.scene.moments import STRIDE
from driving.scene.observation_spec import ObservationSpec
from driving.scene.scene import Scene
from driving.simulators.vector.simulator import scene_seed
from driving.support.errors import InputError
from driving.support.outages import OutageError
from driving.support.worker import Link

_SHARD_BYTES = 32 << 20  # before compression; a scene with more has several shards
_BATCH_ROWS, _BATCH_PIXELS = 256, 50_000_000


class Recipe(NamedTuple):
    """All that a worker needs beside its scenes."""

    settings: Settings
    pictures: Pictures
    planner: Any  # as for `bench`, or None
    planner_args: Mapping[str, Any]
    planner_python: str | None
    plan_timeout: float
    observation: ObservationSpec | None
    commentary: Task | None  # in place of the other kinds of row


class SceneRows:
    """One scene's samples, kind by kind, and the counts of what was kept and rejected."""

    def __init__(self, scene: Scene, settings: Settings, planner: GuardedPlanner | None) -> None:
        self._scene, self._settings, self._planner = scene, settings, planner
        self._drive = main_drive(scene, settings.span, settings.traffic, settings.seed)
        self._judge = Judge(self._drive, settings.stride)
        self._recoverer = Recoverer(self._drive, self._judge, settings)
        self._kept: Counter[str] = Counter()
        self._rejected = {**{kind: Counter[str]() for kind in KINDS}, RECOVERY: self._recoverer.rejected}

    def __iter__(self) -> Iterator[tuple[str, Sample]]:
        mix, moments = self._settings.mix, self._drive.moments
        # No moment is logged twice, so a large share of `logged` means fewer rows in all.
        total = min(self._settings.density * DT * moments, moments / mix.get(LOGGED, 1e-9))
        quotas = {kind: max(round(total * share), 1) for kind, share in mix.items()}
        for kind in (kind for kind in (LOGGED, CROSS_AGENT, TAKEOVER, RECOVERY) if kind in mix):
            # A scene may be short of other vehicles. Recoveries then shrink too, and so keep their share.
            if kind == RECOVERY and (asked := quotas.get(LOGGED, 0) + quotas.get(CROSS_AGENT, 0)):
                quotas[kind] = round(quotas[kind] * (self._kept[LOGGED] + self._kept[CROSS_AGENT]) / asked)
            for sample in self._of_kind(kind, quotas[kind]):
                self._kept[kind] += 1
                yield kind, sample

    def _of_kind(self, kind: str, count: int) -> Iterator[Sample]:
        scene, drive, settings, rejected = self._scene, self._drive, self._settings, self._rejected[kind]
        rng = np.random.default_rng([scene_seed(settings.seed, scene.id), KINDS.index(kind)])
        if kind == LOGGED:
            moments = spread(rng, drive.moments, count)
            return as_driven(drive, self._judge, moments, settings, None if drive.driver == LOG else rejected)
        if kind == CROSS_AGENT:
            return cross_agent_rows(scene, drive, settings, rng, count, rejected)
        if kind == TAKEOVER:
            assert self._planner is not None
            return takeover_rows(scene, self._planner, settings, count, rejected)
        return self._recoverer.rows(rng, count)

    def path(self) -> list[list[float]]:
        """World x and y of the drive that recoveries return to, within 5 cm."""
        line = shapely.simplify(shapely.LineString(self._drive.scene.ego[:, :2]), 0.04)
        return list(shapely.get_coordinates(line).round(2).tolist())

    def counts(self) -> dict[str, Any]:
        rejected = {kind: dict(causes) for kind, causes in self._rejected.items() if causes}
        return {"driver": self._drive.driver, "rows": dict(self._kept), "rejected": rejected, **self._recoverer.far}


class Augmenter:
    """For each scene it sends its "shard"s, as a split and Parquet bytes, and then "done" with
    its counts, or a "problem"."""

    def __init__(self, link: Link, recipe: Recipe, on_node: bool = False) -> None:
        self._link, self._settings, self._pictures = link, recipe.settings, recipe.pictures
        self._loader = NodeLoader(link) if on_node else Loader()
        self._observation = recipe.observation
        self._commentary = recipe.commentary and CommentaryRows(
            recipe.commentary, recipe.settings.traffic, recipe.pictures.splat
        )
        report_compiling(link)
        self._planner = None
        if recipe.planner is not None:
            self._planner = TrackedPlanner(
                link, recipe.planner, recipe.planner_args, recipe.planner_python, recipe.plan_timeout
            )
            if self._planner.is_agent:
                raise InputError("a leaderboard agent cannot be rewound for takeovers. Give --planner a planner.")

    def __call__(self, source: SceneRef | Scene) -> None:
        if self._planner is not None:
            self._planner.restart_counts()
        try:
            scene = source if isinstance(source, Scene) else self._loader.load(source)
            split = split_of(scene.log, self._settings.validation)
            self._pictures.require_fit(scene)
            counts = self._send_commentary(scene, split) if self._commentary else self._send_rows(source, scene, split)
        except OutageError:
            raise
        except PlannerError as error:
            self._link.send("problem", Problem(source.id, "failed", f"the planner's {error}"))
        except Exception as error:  # named and counted, so one odd log does not end a run of thousands
            self._link.send("problem", Problem.of(source.id, error))
        else:
            answers = {} if self._planner is None else {"answers": self._planner.sums}
            self._link.send("done", {"log": scene.log, "split": split, **counts, **answers})

    def _send_rows(self, source: SceneRef | Scene, scene: Scene, split: str) -> dict[str, Any]:
        rows = SceneRows(scene, self._settings, self._planner)
        labels = {"scene_id": scene.id, "log": scene.log, "split": split}
        origin = origin_of(source, scene, self._loader, [view.name for view in self._pictures.views])
        metadata = {PATH_KEY: json.dumps(rows.path()), **self._pictures.metadata()}
        for shard in _shards(self._batches(rows, labels, origin), metadata):
            self._link.send("shard", (split, shard))
        return rows.counts()

    def _send_commentary(self, scene: Scene, split: str) -> dict[str, Any]:
        assert self._commentary
        maker, kinds = self._commentary, Counter[str]()
        rng, kept = (
            np.random.default_rng(scene_seed(self._settings.seed, scene.id)),
            self._settings.density * STRIDE * DT,
        )
        rows = itertools.chain(maker.logged(scene, rng, kept), maker.driven(scene, rng, kept))

        def batches() -> Iterator[pa.RecordBatch]:
            while some := list(itertools.islice(rows, _BATCH_ROWS)):
                kinds.update(row["kind"] for row in some)
                yield from maker.table(some).to_batches()

        for shard in _shards(batches(), maker.metadata):
            self._link.send("shard", (split, shard))
        return {"driver": EXPERT, "rows": dict(kinds), "rejected": {}}

    def _batches(self, rows: SceneRows, labels: Mapping[str, str], origin: Origin) -> Iterator[pa.RecordBatch]:
        size, done = min(max(_BATCH_PIXELS // max(self._pictures.row_pixels, 1), 1), _BATCH_ROWS), 0
        for (kind, _), group in itertools.groupby(rows, key=lambda row: (row[0], row[1].drive)):
            while samples := [sample for _, sample in itertools.islice(group, size)]:
                columns = {name: pa.array([text] * len(samples)) for name, text in {**labels, "kind": kind}.items()}
                columns["row"] = tensors(done + np.arange(len(samples)), np.int32)
                columns.update(sample_columns(samples, self._settings, origin.log_step))
                columns.update(polyline_columns(samples, self._observation) if self._observation else {})
                columns.update(self._pictures.columns(samples, origin.images if kind == LOGGED else {}))
                done += len(samples)
                yield pa.RecordBatch.from_pydict(columns)


def _shards(batches: Iterator[pa.RecordBatch], metadata: Mapping[str, str]) -> Iterator[bytes]:
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        size += batch.nbytes
        if size >= _SHARD_BYTES:
            yield _parquet(held, metadata)
            held, size = [], 0
    if held:
        yield _parquet(held, metadata)


def _parquet(batches: list[pa.RecordBatch], metadata: Mapping[str, str]) -> bytes:
    table = pa.Table.from_batches(batches).replace_schema_metadata({"driving.format": str(FORMAT), **metadata})
    labels, sink = [field.name for field in table.schema if field.type == pa.string()], pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", use_dictionary=labels, write_statistics=labels)
    return sink.getvalue().to_pybytes()
