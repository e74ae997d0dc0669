"""Hand a benchmark's scenes to workers, keep what they finish, and charge a lost worker to the right scene."""

from __future__ import annotations

import contextlib
import uuid
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, Callable

from driving.compiled.cache import compile_listeners, work_while_waiting
from driving.eval.execution.messages import (
    BatchBegun,
    BatchDriven,
    EgoOnServer,
    Entry,
    Job,
    PlannerLoaded,
    ScenesFinished,
    ServerFailed,
    Task,
)
from driving.eval.execution.resuming import Line, earlier_moments
from driving.eval.execution.runner import failed_entry, problem_entry, source_of
from driving.eval.modes.carla_loop import SERVER_GONE
from driving.logs.readers import READERS
from driving.runs.journal import RunJournal
from driving.scenarios.refs import Problem, SceneRef
from driving.simulators.carla.monitor import ServerMonitor
from driving.support.errors import InputError
from driving.support.pool import Message
from driving.support.progress import Progress


class Dispatcher:
    def __init__(
        self,
        refs: Sequence[SceneRef],
        journal: RunJournal,
        kept: Mapping[str, Line],
        headline: tuple[str, ...],
        monitor: ServerMonitor | None,
        timeout: float,
    ) -> None:
        """`kept` has the journal's lines that are reused, by scene id."""
        self._journal, self._headline, self._monitor, self._timeout = journal, headline, monitor, timeout
        self._on_server = False  # the route that is running has its ego in CARLA
        self._queue: deque[Task] = deque()
        self._held: dict[str, Task] = {}  # each until the scene that is its key has finished
        self._batches: dict[str, dict[str, Any]] = {}  # by scene id, what its line says of its batch
        self.privileged = any(line["privileged"] for line in kept.values())
        self.plan_ms: list[float] = []
        self.entries: dict[str, dict[str, Any]] = {scene: line["entry"] for scene, line in kept.items()}
        earlier = earlier_moments(refs)
        self.jobs = [Job(ref, earlier.get(ref.id)) for ref in refs if ref.id not in self.entries]

    def _tasks(self, batch_size: int, workers: int, most_jobs: int) -> Iterator[Task]:
        """Long tasks save messages, and short ones at the end keep all workers busy.

        A scene's moments stay together and in order, since each is scored against the one before. So do the scenes of
        a log while there are many left, since each worker that gets one of them reads it.
        """
        jobs: list[Job] = []
        left = len(self.jobs)
        for _, group in groupby(self.jobs, key=lambda job: job.ref.key):
            scene = list(group)
            share = (left + len(jobs)) // workers
            usual = batch_size if batch_size > 1 else min(share // 4, most_jobs)
            in_a_log = jobs and scene[0].ref.kind in READERS and scene[0].ref.path == jobs[-1].ref.path
            if jobs and len(jobs) >= (min(share, 4 * most_jobs - 3) if in_a_log and batch_size == 1 else usual):
                yield Task(tuple(jobs), batch_size)
                jobs = []
            jobs += scene
            left -= len(scene)
        if jobs:
            yield Task(tuple(jobs), batch_size)

    def run(
        self, start: Callable[[deque[Task]], Any], batch_size: int, bar: Progress, workers: int = 1, most_jobs: int = 1
    ) -> None:
        """`start` takes the queue of tasks, and returns a generator of messages."""
        tasks = self._queue
        tasks.extend(self._tasks(1, workers, most_jobs))
        begun: dict[str, list[Entry]] = {}  # by a task's first scene
        introduced = False
        try:
            with contextlib.closing(start(tasks)) as messages:
                for message in messages:
                    task, kind, content = message
                    if isinstance(content, PlannerLoaded) and not introduced:
                        introduced, self.privileged = True, content.privileged
                        if content.batched:
                            tasks.clear()
                            tasks.extend(self._tasks(batch_size, workers, most_jobs))
                    elif isinstance(content, BatchBegun):
                        begun[task.jobs[0].ref.id], self._on_server = content.entries, False
                    elif isinstance(content, EgoOnServer):
                        self._on_server = True
                    elif isinstance(content, BatchDriven):
                        self.plan_ms.append(content.plan_ms)
                        batch = {"batch": uuid.uuid4().hex[:12], "batch_size": len(content.ids)}
                        batch.update(answers=content.answers, slowest=content.slowest)
                        self._batches.update(dict.fromkeys(content.ids, batch))
                    elif isinstance(content, ScenesFinished):
                        for entry in content.entries:
                            self._keep(entry, bar)
                        if task.jobs[-1].ref.id in self.entries and not self._left(task):
                            begun.pop(task.jobs[0].ref.id, None)
                    elif isinstance(content, ServerFailed) or kind == "lost":
                        self._recover(message, begun, bar)
                    elif kind == "again":
                        begun.pop(task.jobs[0].ref.id, None)
                        bar.update(-sum(bool(self.entries.pop(job.ref.id, None)) for job in task.jobs))
                    elif kind == "status":
                        bar.update(status=content)
                    elif kind == "files":
                        self._journal.dependencies.add(*content)
        except KeyboardInterrupt:
            if self._monitor is not None and begun:
                self._monitor.release(hurry=True)
            raise
        finally:
            compile_listeners.clear()
            work_while_waiting.clear()

    def _keep(self, entry: dict[str, Any], bar: Progress, **more: Any) -> None:
        facts = {"privileged": self.privileged, "plan_timeout": self._timeout, **self._batches.pop(entry["id"], {})}
        self._journal.append({**facts, **more, "entry": entry})
        self.entries[entry["id"]] = entry
        bar.update(1)
        if entry["id"] in self._held:
            self._queue.appendleft(self._held.pop(entry["id"]))

    def _left(self, task: Task) -> tuple[Job, ...]:
        return tuple(job for job in task.jobs if job.ref.id not in self.entries)

    def _server_fault(self, monitor: ServerMonitor, message: Message) -> str | None:
        """The planner is to blame only for a worker lost inside its call, on a server that outlived it."""
        ending = message.content
        if isinstance(ending, ServerFailed):
            return ending.reason
        if ending.guarded and (not self._on_server or monitor.release()):
            return None
        return "it closed the connection" if ending.status == SERVER_GONE else f"its client {ending}"

    def _recover(self, message: Message, begun: dict[str, list[dict[str, Any]]], bar: Progress) -> None:
        task, _, ending = message
        if task is None:
            raise InputError(f"the planner {ending} while it was being loaded. Check that it can be made on its own.")
        running = [entry for entry in begun.pop(task.jobs[0].ref.id, []) if entry["id"] not in self.entries]
        left = self._left(task)
        # Scenes are read ahead of the planner. Alone, each shows if it was the cause.
        if message.kind == "lost" and len(left) > 1 and (ending.abrupt or (task.batch_size == 1 and not running)):
            self._held.update({job.ref.id: Task((later,), 1) for job, later in zip(left, left[1:])})
            self._queue.appendleft(Task(left[:1], 1))
            return
        if self._monitor is not None and running and (fault := self._server_fault(self._monitor, message)):
            self._monitor.recover(running[0]["id"], fault, bar.say)
        elif task.batch_size == 1 and running:
            hint = " (--plan-timeout raises the limit)" if "answer" in ending else ""
            self._keep(
                failed_entry(running[0], f"the planner {ending}{hint}", self._headline), bar, timed_out=bool(hint)
            )
        elif task.batch_size == 1 and left:
            when = "" if ending.abrupt else " while it read the scene"
            problem = Problem(left[0].ref.id, "failed", f"the worker {ending}{when}")
            self._keep({**problem_entry(problem, self._headline), "source": source_of(left[0].ref)}, bar)
        if self._left(task):
            self._queue.appendleft(Task(self._left(task), 1))
