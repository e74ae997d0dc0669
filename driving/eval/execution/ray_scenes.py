"""Where scenes are worked on: in processes here, or on a Ray cluster, whose nodes may lack this machine's files."""

from __future__ import annotations

import contextlib
import functools
import os
import socket
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Callable

from driving.compiled.threads import worker_count
from driving.eval.execution.messages import SourceFound, SourceUnreadable
from driving.eval.execution.planner_bundle import pack_planner
from driving.scenarios.generated.suites import SIZES
from driving.scenarios.loader import Loader
from driving.scenarios.parallel_listing import ListingWorkers
from driving.scenarios.refs import SceneRef
from driving.scene import store
from driving.scene.scene import Scene
from driving.support.cluster.bundle import FileBundle, of_task, of_this_machine
from driving.support.cluster.connection import Cluster, connect
from driving.support.cluster.pool import run_on_cluster
from driving.support.errors import InputError, UnscorableError, one_line
from driving.support.pool import Message, run_in_workers
from driving.support.worker import Link

_SENT = ("file", "scenario", "routes")  # the kinds of source that go with their tasks
_FIX = "Mount or copy the scenes and their maps at the same paths on every node."


def cluster_at(
    address: str | None, workers: int | None, gpus: float = 0.0, planner: Any = None
) -> contextlib.AbstractContextManager[Cluster | None]:
    """No cluster without an address."""
    if address is None:
        if gpus:
            raise InputError("--ray-gpus asks a cluster for GPUs. Add --ray ADDRESS, or drop it.")
        return contextlib.nullcontext()
    if planner is not None and not isinstance(planner, str):
        raise InputError("with ray each worker makes its own planner, so name it, as in 'file.py:NAME'.")
    return connect(address, None if workers is None else worker_count(workers), gpus)


def listing_workers(cluster: Cluster | None, processes: int) -> ListingWorkers:
    if cluster is None:
        return ListingWorkers(processes, functools.partial(run_in_workers, count=processes))
    return ListingWorkers(cluster.workers, functools.partial(run_on_cluster, cluster._replace(gpus=0.0)))


def pack_work(
    sources: Iterable[Any],
    present: Iterable[str | None],
    planner: Any = None,
    arguments: Mapping[str, Any] | None = None,
) -> tuple[FileBundle, Any, dict[str, Any]]:
    """The bundle, and the planner and its arguments as a node names them. The nodes must have `present` themselves."""
    read_there = [ref for ref in sources if isinstance(ref, SceneRef) and ref.kind not in (*_SENT, *SIZES)]
    # Each log is checked as it is read. These show most mistakes before any planner has loaded.
    first = {ref.path for ref in read_there[:1]} | {ref.path for ref in read_there if ref.kind == "store"}
    return pack_planner(planner, arguments or {}, [*filter(None, present), *filter(os.path.exists, first)])


def scene_files(sources: Iterable[Any]) -> dict[str, bytes]:
    return read_files({ref.path for ref in sources if isinstance(ref, SceneRef) and ref.kind in _SENT})


def read_files(paths: Iterable[Path | str]) -> dict[str, bytes]:
    return {str(path): Path(path).read_bytes() for path in paths if os.path.isfile(path)}


def run_scenes(
    cluster: Cluster,
    factory: Callable[..., Any],
    arguments: Sequence[Any],
    bundle: FileBundle,
    tasks: deque[Any],
    enclose: Callable[[Any], dict[str, bytes]] = lambda source: scene_files([source]),
) -> Iterator[Message]:
    """For handlers with a NodeLoader. A scene that only a node cannot read stops the run, and does not score 0."""
    loader, size_of = Loader(), functools.lru_cache(maxsize=1024)(_size)
    with contextlib.closing(run_on_cluster(cluster, factory, arguments, tasks, bundle, enclose)) as messages:  # type: ignore[type-var]
        for message in messages:
            if isinstance(message.content, SourceFound):
                node, path, size = message.content
                if size != size_of(path):
                    raise InputError(f"on the Ray node {node}, {path} {'differs' if size else 'is missing'}. {_FIX}")
            elif isinstance(message.content, SourceUnreadable):
                node, ref, reason = message.content
                if _can_load(loader, ref):
                    raise InputError(f"the Ray node {node} cannot read {ref.id}, as this machine can: {reason} {_FIX}")
            elif message.kind == "files":
                yield message._replace(content=(of_this_machine(message.content[0]), message.content[1]))
            else:
                yield message


def _can_load(loader: Loader, ref: SceneRef) -> bool:
    try:
        loader.load(ref._replace(moment=None, expected_hash=None))
    except Exception:  # the worker goes on to report it
        return False
    return True


def _size(path: str) -> int | None:
    """Of a file, or a store's data. Copies differ in their times."""
    file = next(filter(os.path.isfile, (path, os.path.join(path, store.DATA))), None)
    return None if file is None else os.path.getsize(file)


class NodeLoader(Loader):
    """Reads the copies that came with the task, and tells the driver what it finds of the other sources."""

    def __init__(self, link: Link) -> None:
        super().__init__()
        self._link, self._node = link, socket.gethostname()

    def build(self, ref: SceneRef) -> Scene:
        if ref.kind not in (*_SENT, *SIZES):
            self._link.post(SourceFound(self._node, ref.path, _size(ref.path)))
        copy = of_task(ref.path)
        try:
            return super().build(ref._replace(path=str(copy)) if ref.kind in _SENT and copy.exists() else ref)
        except Exception as error:
            error.args = tuple(arg.replace(str(copy), ref.path) if isinstance(arg, str) else arg for arg in error.args)
            if not isinstance(error, UnscorableError):
                self._link.post(SourceUnreadable(self._node, ref, one_line(error)))
            raise
