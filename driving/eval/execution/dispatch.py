"""Hand a benchmark's scenes to workers, keep what they finish, and charge a lost worker to the right scene."""

from __future__ import annotations

import contextlib
import uuid
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, Callable

from driving.compiled.cache import compile_listeners
from driving.eval.execution.resuming import Line, earlier_moments
from driving.eval.execution.runner import Job, Task, failed_entry, problem_entry, source_of
from driving.eval.modes.carla_loop import SERVER_GONE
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

    def _tasks(self, batch_size: int, least_jobs: int) -> Iterator[Task]:
        """A scene's moments stay together and in order, since each is scored against the one before."""
        jobs: list[Job] = []
        for _, group in groupby(self.jobs, key=lambda job: job.ref.key):
            jobs.extend(group)
            if len(jobs) >= least_jobs:
                yield Task(tuple(jobs), batch_size)
                jobs = []
        if jobs:
            yield Task(tuple(jobs), batch_size)

    def run(self, start: Callable[[deque[Task]], Any], batch_size: int, bar: Progress, least_jobs: int = 1) -> None:
        """`start` takes the queue of tasks, and returns a generator of messages."""
        tasks = self._queue
        tasks.extend(self._tasks(1, least_jobs))
        begun: dict[str, list[dict[str, Any]]] = {}  # by a task's first scene
        introduced = False
        try:
            with contextlib.closing(start(tasks)) as messages:
                for message in messages:
                    if message.kind == "planner" and not introduced:
                        introduced, self.privileged = True, message.content["privileged"]
                        if message.content["batched"]:
                            tasks.clear()
                            tasks.extend(self._tasks(batch_size, batch_size))
                    elif message.kind == "status":
                        bar.update(status=message.content)
                    elif message.kind == "timing":
                        self.plan_ms.append(message.content)
                    elif message.kind == "files":
                        self._journal.dependencies.add(*message.content)
                    elif message.kind == "batch":
                        ids = message.content.pop("ids")
                        batch = {"batch": uuid.uuid4().hex[:12], "batch_size": len(ids), **message.content}
                        self._batches.update(dict.fromkeys(ids, batch))
                    elif message.kind == "begin":
                        begun[message.task.jobs[0].ref.id], self._on_server = message.content, False
                    elif message.kind == "on server":
                        self._on_server = True
                    elif message.kind == "entry":
                        self._keep(message.content, bar)
                        if message.content["id"] == message.task.jobs[-1].ref.id and not self._left(message.task):
                            begun.pop(message.task.jobs[0].ref.id, None)
                    elif message.kind == "entries":
                        for entry in message.content:
                            self._keep(entry, bar)
                    elif message.kind == "again":
                        begun.pop(message.task.jobs[0].ref.id, None)
                        bar.update(-sum(bool(self.entries.pop(job.ref.id, None)) for job in message.task.jobs))
                    elif message.kind in ("fault", "lost"):
                        self._recover(message, begun, bar)
        except KeyboardInterrupt:
            if self._monitor is not None and begun:
                self._monitor.release(hurry=True)
            raise
        finally:
            compile_listeners.clear()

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
        _, kind, verdict = message
        if kind == "fault":
            return str(verdict)
        if verdict.guarded and (not self._on_server or monitor.release()):
            return None
        return "it closed the connection" if verdict.status == SERVER_GONE else f"its client {verdict}"

    def _recover(self, message: Message, begun: dict[str, list[dict[str, Any]]], bar: Progress) -> None:
        task, _, verdict = message
        if task is None:
            raise InputError(f"the planner {verdict} while it was being loaded. Check that it can be made on its own.")
        running = [entry for entry in begun.pop(task.jobs[0].ref.id, []) if entry["id"] not in self.entries]
        left = self._left(task)
        if message.kind == "lost" and verdict.abrupt and len(left) > 1:  # alone, each scene shows if it was the cause
            self._held.update({job.ref.id: Task((later,), 1) for job, later in zip(left, left[1:])})
            self._queue.appendleft(Task(left[:1], 1))
            return
        if self._monitor is not None and running and (fault := self._server_fault(self._monitor, message)):
            self._monitor.recover(running[0]["id"], fault, bar.say)
        elif task.batch_size == 1 and running:
            hint = " (--plan-timeout raises the limit)" if "answer" in verdict else ""
            self._keep(
                failed_entry(running[0], f"the planner {verdict}{hint}", self._headline), bar, timed_out=bool(hint)
            )
        elif task.batch_size == 1 and left:
            when = "" if verdict.abrupt else " while it read the scene"
            problem = Problem(left[0].ref.id, "failed", f"the worker {verdict}{when}")
            self._keep({**problem_entry(problem, self._headline), "source": source_of(left[0].ref)}, bar)
        if self._left(task):
            self._queue.appendleft(Task(self._left(task), 1))
