"""A benchmark on a Ray cluster. A node writes rollouts in its scratch folder, and sends each before its entry."""

from __future__ import annotations

import contextlib
import functools
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Callable

from driving.eval.execution.messages import RolloutFile, ScenesFinished, Task
from driving.eval.execution.ray_scenes import NodeLoader, read_files, run_scenes, scene_files
from driving.eval.execution.runner import Runner
from driving.runs.rollouts import rollout_path
from driving.support.cluster.bundle import FileBundle, of_task
from driving.support.cluster.connection import Cluster
from driving.support.files import write_atomically
from driving.support.pool import Message
from driving.support.worker import Link


class NodeRunner(Runner):
    def __init__(self, link: Link, folder: Path, *settings: Any) -> None:
        scratch = of_task(folder)

        def send_rollouts(kind: str, message: Any) -> None:
            for entry in message.entries if isinstance(message, ScenesFinished) else ():
                path = rollout_path(scratch, entry["id"])
                link.post(RolloutFile(entry["id"], path.read_bytes() if path.exists() else None))

        super().__init__(link.preceded_by(send_rollouts), scratch, *settings, loader=NodeLoader(link))  # type: ignore[misc]


def run_on_nodes(
    cluster: Cluster,
    bundle: FileBundle,
    folder: Path,
    factory: Callable[..., Any],
    arguments: Sequence[Any],
    tasks: deque[Task],
) -> Iterator[Message]:
    messages = run_scenes(cluster, factory, arguments, bundle, tasks, functools.partial(_files_for, folder))
    with contextlib.closing(messages):  # type: ignore[type-var]
        for message in messages:
            if not isinstance(file := message.content, RolloutFile):
                yield message
            elif file.content is None:
                rollout_path(folder, file.scene_id).unlink(missing_ok=True)
            else:
                write_atomically(rollout_path(folder, file.scene_id), file.content)


def _files_for(folder: Path, task: Task) -> dict[str, bytes]:
    """A task that begins within a scene is scored against the plan for the moment before."""
    earlier = {job.previous for job in task.jobs if job.previous} - {job.ref.id for job in task.jobs}
    return {**scene_files(job.ref for job in task.jobs), **read_files(rollout_path(folder, one) for one in earlier)}
