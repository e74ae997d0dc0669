"""Write a store: scenes, with every one-shot moment prepared for the scorer."""

from __future__ import annotations

import contextlib
import json
import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from driving.compiled.threads import worker_count
from driving.eval.execution.ray_scenes import NodeLoader, cluster_at, listing_workers, pack_work, run_scenes
from driving.eval.execution.runner import report_compiling
from driving.eval.modes.tokens.scoring import facts_of, prepare_any
from driving.metrics.pdm.prepare import PREPARED_VERSION
from driving.scenarios.listing import list_scenes, nothing_to_run
from driving.scenarios.loader import Loader
from driving.scenarios.names import Sources, absolute_names
from driving.scenarios.refs import Problem, SceneRef
from driving.scenarios.selection import tags_of
from driving.scenarios.splits import read_scenario_filter, split_hash
from driving.scene import store
from driving.scene.identity import hashes_of
from driving.scene.moments import at_moment, moment_count
from driving.scene.subsets import checked_subset
from driving.support.dependencies import ChangedError, changed_keys
from driving.support.errors import InputError, UnscorableError
from driving.support.files import PathLike, read_journal, read_json
from driving.support.pool import Message, run_in_workers
from driving.support.progress import Progress
from driving.support.replacing import Staging, claim_for_new_work
from driving.support.worker import Link


def convert(
    scenes: Sources,
    out: PathLike,
    *,
    other_egos: bool = False,
    only: str | None = None,
    subset: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    maps: PathLike | None = None,
    split: PathLike | None = None,
    workers: int | None = None,
    ray: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> dict[str, Any]:
    """Resumes an interrupted store. Returns the counts `scenes` and `one_shot_scenes`, and the `problems`.

    `split` is a nuPlan scenario filter.
    """
    count, folder = worker_count(workers), Path(out).expanduser()
    source = {"scenes": absolute_names(scenes), "other_egos": other_egos, "only": only, "limit": limit, "seed": seed}
    source.update({"subset": checked_subset(subset)} if subset else {})
    scenario_filter = None if split is None else read_scenario_filter(split)
    source.update({} if scenario_filter is None else {"split_hash": split_hash(scenario_filter)})
    settings = {"prepared": PREPARED_VERSION, "source": source}
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(cluster_at(ray, workers))
        listing = list_scenes(
            scenes,
            other_egos=other_egos,
            only=only,
            subset=subset,
            limit=limit,
            seed=seed,
            maps=maps,
            split=scenario_filter,
            workers=listing_workers(cluster, count),
            progress=progress,
        )
        if any(Path(ref.path) == folder.absolute() for ref in listing.refs):
            raise InputError(f"{folder} is among the scenes to convert. Give --out a folder outside them.")
        ranks = {ref.id: rank for rank, ref in enumerate(listing.refs)}
        stack.enter_context(claim_for_new_work(folder, store.MARKER, "a store"))
        kept = [] if overwrite else _reusable(folder, settings, {ref.id: ref.revision for ref in listing.refs})
        writer = stack.enter_context(contextlib.closing(_Writer(folder, settings, kept)))
        done = {entry["id"] for entry in kept}
        tasks = deque(ref for ref in listing.refs if ref.id not in done)
        with Progress("Converting", len(listing.refs), len(done), visible=progress) as bar:
            if cluster is None:
                messages = run_in_workers(_Converter, (), tasks, count)
            else:
                bundle = pack_work(tasks, [None if maps is None else os.path.expanduser(maps)])[0]
                messages = run_scenes(cluster, _Converter, [True], bundle, tasks)
            listing.problems += _fill(writer, messages, ranks, bar)
        if not writer.entries:
            raise nothing_to_run(listing.problems)
        ranks.update(listing.ranks)
        failed = (problem for problem in listing.problems if problem.status == "failed")
        writer.finish([store.Failure(ranks[problem.id], problem.id, problem.reason) for problem in failed])
    return {
        "scenes": sum("token" not in entry for entry in writer.entries),
        "one_shot_scenes": sum(len(entry["frames"]) for entry in writer.entries),
        "problems": [problem._asdict() for problem in listing.problems],
    }


def _reusable(folder: Path, settings: dict[str, Any], revisions: dict[str, str]) -> list[dict[str, Any]]:
    """The entries of the store that the folder holds. Raises if it is of other scenes."""
    entries = read_journal(folder / store.INDEX)[0] if (folder / store.MARKER).exists() else []
    if entries:
        header = read_json(folder / store.MARKER)
        changes = [
            key for key in ("format", "prepared") if header.get(key) != {"format": store.FORMAT, **settings}[key]
        ]
        changes += changed_keys(header.get("source", {}), settings["source"])
        changes += ["its scenes' files"] * any(revisions.get(entry["id"]) != entry["stamp"] for entry in entries)
        if changes:
            raise ChangedError(folder, "a store", changes)
    return entries


class _Writer:
    """What the folder holds stays untouched until a scene has been stored. `entries` are those that it keeps."""

    def __init__(self, folder: Path, settings: dict[str, Any], entries: list[dict[str, Any]]) -> None:
        self._folder, self._settings, self.entries = folder, settings, entries
        self._staging = Staging(folder)
        self._store: store.StoreWriter | None = None

    def add(self, entry: dict[str, Any], scene: bytes, road: bytes, frames: list[list[bytes]]) -> None:
        if self._store is None:
            self._store = store.StoreWriter(self._folder if self.entries else self._staging.path, self._settings)
        put = self._store.put
        spans = {"scene": put(scene), "map": put(road), "frames": [[put(blob) for blob in frame] for frame in frames]}
        self._store.commit({**entry, **spans})
        if not self.entries:
            self._store.close(False)
            # The old index goes first, so that it never describes the new data. A scorer keeps what it has mapped.
            (self._folder / store.INDEX).unlink(missing_ok=True)
            self._staging.promote(())
            self._store = self._store.moved_to(self._folder)
        self.entries = self._store.entries

    def finish(self, failed: list[store.Failure]) -> None:
        (self._store or store.StoreWriter(self._folder, self._settings)).close(True, failed)
        self._store = None

    def close(self) -> None:
        try:
            if self._store is not None:
                self._store.close(False)
        finally:
            self._staging.discard()


def _fill(writer: _Writer, messages: Iterator[Message], ranks: dict[str, int], bar: Progress) -> list[Problem]:
    """Workers finish in any order, so each entry has its scene's rank."""
    problems, answered = [], set()
    with contextlib.closing(messages):  # type: ignore[type-var]
        for ref, kind, content in messages:
            if kind == "status":
                bar.update(status=content)
                continue
            if ref is None:
                raise RuntimeError(f"a worker {content} as it started")
            if kind == "again" or ref.id in answered:
                continue
            answered.add(ref.id)
            if kind == "scene":
                scene, road, moments, frames, extras = content
                entry = {"id": ref.id, "rank": ranks[ref.id], "stamp": ref.revision, "moments": moments, **extras}
                writer.add(entry, scene, road, frames)
            else:
                problems.append(content if kind == "problem" else Problem(ref.id, "failed", f"its worker {content}"))
            bar.update(1)
    return problems


class _Converter:
    def __init__(self, link: Link, on_node: bool = False) -> None:
        self._link, self._loader = link, NodeLoader(link) if on_node else Loader()
        report_compiling(link)

    def __call__(self, ref: SceneRef) -> None:
        frames: list[list[bytes]] = []
        shared: dict[bytes, bytes] = {}  # so that a grid is pickled once, not once a moment
        try:
            scene = self._loader.load(ref)
            with contextlib.suppress(UnscorableError):  # too short for PDMS, but good for closed loop
                for moment in range(moment_count(scene)):
                    blobs = [
                        pack.buffer.tobytes()
                        for pack in prepare_any(scene if scene.token else at_moment(scene, moment))
                    ]
                    frames.append([shared.setdefault(blob, blob) for blob in blobs])
        except Exception as error:
            self._link.send("problem", Problem.of(ref.id, error))
        else:
            extras: dict[str, Any] = {"log": scene.log, **({} if scene.token is None else {"token": facts_of(scene)})}
            extras["hashes"] = hashes_of(scene)
            if tags := [*tags_of(scene), *filter(None, [json.loads(ref.settings).get("route")])]:
                extras["tags"] = tags
            self._link.send("scene", (*store.scene_blobs(scene), moment_count(scene), frames, extras))
