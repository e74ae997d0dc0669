"""Listing many logs, each of which must be read, on all workers."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Callable, NamedTuple

from driving.scenarios.discovery import Source
from driving.scenarios.refs import Problem, SceneRef, Tagged, stamp_of
from driving.scenarios.sources.registry import new_sources
from driving.scenarios.sources.source import ListOptions, SceneSource
from driving.support.errors import InputError
from driving.support.pool import Message
from driving.support.worker import Link

ANY_SCENES: list[str] = []  # the tags of a file that cannot be read, and may hold what --only asks for
_ALONE = 1.5  # s of listing in this process, which is what it costs to start workers
_TASK_SECONDS = 0.25
_MOST_IN_A_TASK = 64


class ListingWorkers(NamedTuple):
    size: int
    start: Callable[[Any, Any, deque[Any]], Iterator[Message]]  # from a factory, its arguments and the tasks


class _Listed(NamedTuple):
    """What a worker found in one path. The caller stamps the files, since a node's copies have times of their own."""

    items: list[Tagged]
    files: list[Path]


def list_path(source: SceneSource, path: Path, options: ListOptions) -> Iterator[Tagged]:
    try:
        yield from source.list(path, options)
    except InputError as error:
        yield Problem.of(source.label(path), error), ANY_SCENES if source.HAS_TYPES else ()


def list_logs(
    found: Iterator[Source], sources: dict[str, SceneSource], options: ListOptions, workers: ListingWorkers | None
) -> Iterator[Tagged]:
    """In the order of `found`, which is read only a little ahead of what the caller takes."""
    began, count = time.monotonic(), 0
    for kind, path in found:
        yield from list_path(sources[kind], path, options)
        count, seconds = count + 1, time.monotonic() - began
        if workers is not None and workers.size > 1 and seconds > _ALONE:
            # Workers pay only if as much again is left.
            ahead = list(itertools.islice(found, count + 1))
            if len(ahead) > count:
                size = min(max(int(_TASK_SECONDS * count / seconds), 1), _MOST_IN_A_TASK)
                yield from _on_workers(itertools.chain(ahead, found), size, sources, options, workers)
            else:
                yield from list_logs(iter(ahead), sources, options, None)


def _on_workers(
    found: Iterator[Source], size: int, sources: dict[str, SceneSource], options: ListOptions, workers: ListingWorkers
) -> Iterator[Tagged]:
    chunks = enumerate(iter(lambda: tuple(itertools.islice(found, size)), ()))
    waiting = deque(itertools.islice(chunks, 4 * workers.size))  # in the order to yield them
    tasks, answers = deque(waiting), {}
    with contextlib.closing(workers.start(_Lister, (options,), tasks)) as messages:  # type: ignore[type-var]
        for task, kind, content in messages:
            if kind == "lost" and task is None:
                break
            if kind in ("listed", "lost"):
                answers[task[0]] = content if kind == "listed" else [None] * len(task[1])
                for chunk in itertools.islice(chunks, 1):
                    waiting.append(chunk)
                    tasks.append(chunk)
            while waiting and waiting[0][0] in answers:
                number, chunk_of = waiting.popleft()
                for source, listed in zip(chunk_of, answers.pop(number)):
                    yield from _stamped(listed) or list_path(sources[source.kind], source.path, options)
    left = itertools.chain.from_iterable(chunk for _, chunk in itertools.chain(waiting, chunks))
    yield from list_logs(left, sources, options, None)


def _stamped(listed: _Listed | None) -> list[Tagged] | None:
    """None for a path that is listed again here: a worker may have failed only because its node lacks the files."""
    if listed is None or any(isinstance(item, Problem) and item.status == "failed" for item, _ in listed.items):
        return None
    with contextlib.suppress(InputError):
        stamp = stamp_of(listed.files)
        return [
            (item._replace(stamp=stamp) if isinstance(item, SceneRef) else item, tags) for item, tags in listed.items
        ]
    return None


class _Lister:
    def __init__(self, link: Link, options: ListOptions) -> None:
        self._link, self._options, self._sources = link, options, new_sources()

    def __call__(self, task: tuple[int, tuple[Source, ...]]) -> None:
        self._link.send("listed", [self._list(self._sources[kind], path) for kind, path in task[1]])

    def _list(self, source: SceneSource, path: Path) -> _Listed | None:
        if not path.exists():
            return None
        items = list(list_path(source, path, self._options))
        refs = [item for item, _ in items if isinstance(item, SceneRef)]
        return _Listed(items, list(source.files(refs[0])) if refs else [])
