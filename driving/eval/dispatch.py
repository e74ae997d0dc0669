"""Hand a benchmark's scenes to workers, keep what they finish, and charge a lost worker to the right scene."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, Callable

from driving.compiled.cache import compile_listeners
from driving.eval.runner import Job, Task, failed_entry, problem_entry, source_of
from driving.runs.folder import RunJournal
from driving.scenarios.listing import Problem, SceneRef
from driving.scene.moments import moment_id
from driving.support.errors import InputError
from driving.support.pool import Message
from driving.support.progress import Progress


class Dispatcher:
    def __init__(self, refs: Sequence[SceneRef], journal: RunJournal, headline: tuple[str, ...]) -> None:
        self._journal, self._headline = journal, headline
        self.privileged = False
        self.plan_ms: list[float] = []
        sources = {ref.id: source_of(ref) for ref in refs}
        self.entries: dict[str, dict[str, Any]] = {}
        for line in journal.finished:
            self.privileged |= line["privileged"]
            # A scene whose source has changed is run again.
            if line["entry"]["source"] == sources.get(line["entry"]["id"]):
                self.entries[line["entry"]["id"]] = line["entry"]
        earlier = {ref.id: moment_id(ref.key, ref.moment - 1) for ref in refs if ref.moment}
        self.jobs = [
            Job(ref, earlier[ref.id] if earlier.get(ref.id) in sources else None)
            for ref in refs
            if ref.id not in self.entries
        ]

    def _tasks(self, batch_size: int) -> Iterator[Task]:
        """A scene's moments stay together and in order, since each is scored against the one before."""
        jobs: list[Job] = []
        for _, group in groupby(self.jobs, key=lambda job: job.ref.key):
            jobs.extend(group)
            if len(jobs) >= batch_size:
                yield Task(tuple(jobs), batch_size)
                jobs = []
        if jobs:
            yield Task(tuple(jobs), batch_size)

    def run(self, start: Callable[[deque[Task]], Any], batch_size: int, bar: Progress) -> None:
        """`start` takes the queue of tasks, and returns a generator of messages."""
        tasks = deque(self._tasks(1))
        begun: dict[str, list[dict[str, Any]]] = {}  # by a task's first scene
        introduced = False
        try:
            with contextlib.closing(start(tasks)) as messages:
                for message in messages:
                    if message.kind == "planner" and not introduced:
                        introduced, self.privileged = True, message.content["privileged"]
                        self._journal.begin()
                        if message.content["batched"]:
                            tasks.clear()
                            tasks.extend(self._tasks(batch_size))
                    elif message.kind == "status":
                        bar.update(status=message.content)
                    elif message.kind == "timing":
                        self.plan_ms.append(message.content)
                    elif message.kind == "begin":
                        begun[message.task.jobs[0].ref.id] = message.content
                    elif message.kind == "entry":
                        self._keep(message.content, bar)
                        if message.content["id"] == message.task.jobs[-1].ref.id and not self._left(message.task):
                            begun.pop(message.task.jobs[0].ref.id, None)
                    elif message.kind == "lost":
                        self._recover(message, begun, tasks, bar)
        finally:
            compile_listeners.clear()

    def _keep(self, entry: dict[str, Any], bar: Progress) -> None:
        self._journal.append({"privileged": self.privileged, "entry": entry})
        self.entries[entry["id"]] = entry
        bar.update(1)

    def _left(self, task: Task) -> tuple[Job, ...]:
        return tuple(job for job in task.jobs if job.ref.id not in self.entries)

    def _recover(
        self, message: Message, begun: dict[str, list[dict[str, Any]]], tasks: deque[Task], bar: Progress
    ) -> None:
        task, _, verdict = message
        if task is None:
            raise InputError(f"the planner {verdict} while it was being loaded. Check that it can be made on its own.")
        running = [entry for entry in begun.pop(task.jobs[0].ref.id, []) if entry["id"] not in self.entries]
        left = self._left(task)
        if task.batch_size == 1 and running:
            hint = " (--plan-timeout raises the limit)" if "answer" in verdict else ""
            self._keep(failed_entry(running[0], f"the planner {verdict}{hint}", self._headline), bar)
        elif task.batch_size == 1 and left:
            problem = Problem(left[0].ref.id, "failed", f"the worker {verdict} while it read the scene")
            self._keep({**problem_entry(problem, self._headline), "source": source_of(left[0].ref)}, bar)
        if self._left(task):
            tasks.appendleft(Task(self._left(task), 1))
