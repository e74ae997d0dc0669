"""Write a store: scenes, with every one-shot moment prepared for the scorer."""

from __future__ import annotations

import contextlib
import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from driving.compiled.threads import worker_count
from driving.eval.runner import report_compiling
from driving.eval.spreading import NodeLoader, cluster_at, pack_work, run_scenes
from driving.eval.tokens.scoring import facts_of, prepare_any
from driving.metrics.pdm.prepare import PREPARED_VERSION
from driving.scenarios.listing import Sources, absolute_names, list_scenes, nothing_to_run
from driving.scenarios.loading import Loader
from driving.scenarios.refs import Problem, SceneRef
from driving.scene import store
from driving.scene.moments import at_moment, moment_count
from driving.support.errors import InputError, UnscorableError
from driving.support.files import PathLike, claim_folder, read_journal, read_json
from driving.support.pool import Message, run_in_workers
from driving.support.progress import Progress
from driving.support.worker import Link


def convert(
    scenes: Sources,
    out: PathLike,
    *,
    other_egos: bool = False,
    only: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    maps: PathLike | None = None,
    workers: int | None = None,
    ray: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> dict[str, Any]:
    """Resumes an interrupted store. Returns the counts `scenes` and `one_shot_scenes`, and the `problems`."""
    count, folder = worker_count(workers), Path(out).expanduser()
    listing = list_scenes(
        scenes, other_egos=other_egos, only=only, limit=limit, seed=seed, maps=maps, progress=progress
    )
    if any(Path(ref.path) == folder.absolute() for ref in listing.refs):
        raise InputError(f"{folder} is among the scenes to convert. Give --out a folder outside them.")
    source = {"scenes": absolute_names(scenes), "other_egos": other_egos, "only": only, "limit": limit, "seed": seed}
    settings = {"prepared": PREPARED_VERSION, "source": source}
    with cluster_at(ray, workers) as cluster, claim_folder(folder, store.MARKER, "a store"):
        _make_room(folder, settings, {ref.id: ref.stamp for ref in listing.refs}, overwrite)
        writer, complete = store.StoreWriter(folder, settings), False
        of_tokens = all(ref.is_token for ref in listing.refs)
        try:
            done = {entry["id"] for entry in writer.entries}
            tasks = deque(ref for ref in listing.refs if ref.id not in done)
            ranks = {ref.id: rank for rank, ref in enumerate(listing.refs)}  # workers finish in any order
            with Progress("Converting", len(listing.refs), len(done), visible=progress) as bar:
                if cluster is None:
                    messages = run_in_workers(_Converter, (), tasks, count)
                else:
                    parcel = pack_work(tasks, [None if maps is None else os.path.expanduser(maps)])[0]
                    messages = run_scenes(cluster, _Converter, [True], parcel, tasks)
                listing.problems += _fill(writer, messages, ranks, bar)
            complete = bool(writer.entries)
        finally:
            failed = {problem.id: problem.reason for problem in listing.problems if problem.status == "failed"}
            writer.close(complete, failed if of_tokens else None)
    if not complete:
        raise nothing_to_run(listing.problems)
    return {
        "scenes": sum("token" not in entry for entry in writer.entries),
        "one_shot_scenes": sum(len(entry["frames"]) for entry in writer.entries),
        "problems": [problem._asdict() for problem in listing.problems],
    }


def _make_room(folder: Path, settings: dict[str, Any], stamps: dict[str, str], overwrite: bool) -> None:
    if not (folder / store.MARKER).exists():
        return
    if not overwrite and (entries := read_journal(folder / store.INDEX)[0]):
        header = read_json(folder / store.MARKER)
        same = all(header.get(key) == value for key, value in {"format": store.FORMAT, **settings}.items())
        if same and all(stamps.get(entry["id"]) == entry["stamp"] for entry in entries):
            return
        raise InputError(f"{folder} is a store of other scenes or settings. Use a new --out, or add --overwrite.")
    # Unlinked, not truncated: a scorer may have the old data mapped.
    for name in (store.INDEX, store.DATA):
        (folder / name).unlink(missing_ok=True)


def _fill(
    writer: store.StoreWriter, messages: Iterator[Message], ranks: dict[str, int], bar: Progress
) -> list[Problem]:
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
                spans = {"scene": writer.put(scene), "map": writer.put(road)}
                prepared = [[writer.put(blob) for blob in frame] for frame in frames]
                writer.commit(
                    {
                        "id": ref.id,
                        "rank": ranks[ref.id],
                        "stamp": ref.stamp,
                        "moments": moments,
                        **spans,
                        "frames": prepared,
                        **extras,
                    }
                )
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
            extras = {} if scene.token is None else {"token": facts_of(scene)}
            self._link.send("scene", (*store.scene_blobs(scene), moment_count(scene), frames, extras))
