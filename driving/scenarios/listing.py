"""List the scenes that SCENES names, without building them."""

from __future__ import annotations

import fnmatch
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Union

from driving.logs.log import cuts
from driving.logs.readers import READERS
from driving.runs.folder import read_results
from driving.scenarios import demo
from driving.scenarios.discovery import Source, discover
from driving.scene.files import load_scene
from driving.scene.moments import count_moments, moment_count, moment_id
from driving.scene.store import INDEX, Store
from driving.support.errors import InputError, UnscorableError, one_line
from driving.support.files import PathLike
from driving.support.progress import Progress

Sources = Union[PathLike, Sequence[PathLike]]


class SceneRef(NamedTuple):
    """Enough to load a scene in any process."""

    kind: str  # "demo", or as in Source
    path: str
    key: str  # the closed-loop scene's id
    moments: int  # how many one-shot scenes that holds
    stamp: str  # changes when the source's files do
    moment: int | None = None  # which of them this is
    expected_hash: str | None = None

    @property
    def id(self) -> str:
        return moment_id(self.key, self.moment or 0)


class Problem(NamedTuple):
    """A scene that cannot be run."""

    id: str
    status: str  # "failed" or "skipped"
    reason: str

    @classmethod
    def of(cls, scene_id: str, error: Exception) -> Problem:
        return cls(scene_id, "skipped" if isinstance(error, UnscorableError) else "failed", one_line(error))


@dataclass
class Listing:
    refs: list[SceneRef] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def source_names(scenes: Sources) -> list[str]:
    names = [scenes] if isinstance(scenes, (str, os.PathLike)) else list(scenes)
    if not names or not all(isinstance(name, (str, os.PathLike)) for name in names):
        raise InputError("scenes must be a suite's name or a path, a list of those, or a list of Scene objects")
    return [os.fspath(name) for name in names]


def absolute_names(scenes: Sources) -> list[str]:
    return [name if name == "demo" else os.path.abspath(os.path.expanduser(name)) for name in source_names(scenes)]


def nothing_to_run(problems: Sequence[Problem]) -> InputError:
    failed = [problem for problem in problems if problem.status == "failed"]
    first = (failed or problems)[0]
    others = f" (Nor can the other {len(problems) - 1} be used.)" if len(problems) > 1 else ""
    if failed:
        return InputError(first.reason + others)
    return InputError(f"no scene can be scored. {first.id}: {first.reason}. Give other logs.{others}")


def list_scenes(
    scenes: Sources,
    *,
    one_shot: bool = False,
    other_egos: bool = False,
    only: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    maps: PathLike | None = None,
    progress: bool = False,
) -> Listing:
    """Raises InputError unless there is at least one scene to run."""
    if limit is not None and limit < 1:
        raise InputError(f"--limit must be 1 or more, not {limit}")
    if seed < 0:
        raise InputError(f"--seed must be 0 or more, not {seed}")
    listing, names = Listing(), source_names(scenes)
    origins: dict[str, str] = {}
    with Progress("Finding scenes", visible=progress) as bar:
        for item in _items(names, one_shot, other_egos, demo.SIZE if only or not limit else limit, seed):
            if only and not (only.lower() in item.id.lower() or fnmatch.fnmatchcase(item.id.lower(), only.lower())):
                continue
            if item.id in origins:
                where = item.path if isinstance(item, SceneRef) else "another source"
                reason = f"{where} repeats the scene from {origins[item.id]}"
                listing.problems.append(Problem(f"{item.id} (repeat {len(listing.problems) + 1})", "skipped", reason))
            elif isinstance(item, Problem):
                listing.problems.append(item)
                origins[item.id] = "a log that cannot be used"
            else:
                listing.refs.append(item)
                origins[item.id] = item.path
                bar.update(1)
                if len(listing.refs) == limit:
                    break
    if not listing.refs and listing.problems:
        raise nothing_to_run(listing.problems)
    if not listing.refs:
        raise InputError(f"--only {only!r} matches no scene id in {', '.join(names)}. `driving data info` lists them.")
    return listing


def _items(
    names: list[str], one_shot: bool, other_egos: bool, demo_size: int, seed: int
) -> Iterator[SceneRef | Problem]:
    for name in names:
        if name == "demo":
            moments = count_moments(demo.STEPS, demo.STEPS)
            refs = (SceneRef("demo", f"{seed}/{n}", demo.demo_id(seed, n), moments, "") for n in range(demo_size))
            yield from _expanded(refs, one_shot)
            continue
        for source in discover(name):
            if source.kind == "run":
                yield from _of_run(source.path, one_shot)
                continue
            try:
                yield from _expanded(_of_source(source, other_egos), one_shot)
            except InputError as error:
                yield Problem.of(
                    READERS[source.kind].log_id(source.path) if source.kind in READERS else source.path.name, error
                )


def _expanded(refs: Iterable[SceneRef], one_shot: bool) -> Iterator[SceneRef]:
    for ref in refs:
        yield from (ref._replace(moment=moment) for moment in range(ref.moments)) if one_shot else (ref,)


def _stamp(files: Iterable[Path]) -> str:
    try:
        return " ".join(f"{status.st_size}:{status.st_mtime_ns}" for status in map(os.stat, files))
    except OSError as error:
        raise InputError(f"cannot read {error.filename} ({error.strerror}). Restore the file.") from error


def _of_source(source: Source, other_egos: bool) -> list[SceneRef]:
    kind, path = source
    if kind == "file":
        scene = load_scene(path)
        return [SceneRef(kind, str(path), scene.id, moment_count(scene), _stamp([path]))]
    if kind == "store":
        entries, stamp = Store(path).entries, _stamp([path / INDEX])
        return [SceneRef(kind, str(path), key, entry["moments"], stamp) for key, entry in entries.items()]
    reader = READERS[kind]
    stamp = _stamp(reader.files(path))
    return [SceneRef(kind, str(path), cut.id, cut.moments, stamp) for cut in cuts(reader.read_log(path), other_egos)]


def _of_run(folder: Path, one_shot: bool) -> Iterator[SceneRef]:
    """A run's scenes, from their sources. In the run's own mode, each must still have the same content."""
    results = read_results(folder)
    entries = [entry for entry in results["scenes"] if "source" in entry and entry["status"] != "skipped"]
    refs = [SceneRef(**entry["source"]) for entry in entries]
    if one_shot == (results["config"]["mode"] == "one-shot"):
        yield from (ref._replace(expected_hash=entry.get("hash")) for ref, entry in zip(refs, entries))
    else:
        yield from _expanded(dict.fromkeys(ref._replace(moment=None) for ref in refs), one_shot)
