"""A submission through a server: choose the board, open or resume the attempt, and hand its batches to workers."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Callable

from driving.compiled.cache import compile_listeners
from driving.compiled.threads import worker_count
from driving.eval.options import check_options
from driving.leaderboards.board_options import require_agreement
from driving.leaderboards.client.connection import Connection
from driving.leaderboards.client.record import Record, record_of
from driving.leaderboards.client.worker import BatchTask, Repeat, SubmissionWorker
from driving.leaderboards.keys import new_key
from driving.leaderboards.wire import FORMAT
from driving.planners.remote import find_python
from driving.planners.tracked import can_change, named_files
from driving.scenarios.generated.suites import SIZES
from driving.scenarios.names import source_names
from driving.support.dependencies import Dependencies, answers_differ, our_code
from driving.support.errors import InputError
from driving.support.files import PathLike
from driving.support.gpus import devices_for
from driving.support.pool import Message, run_here, run_in_workers
from driving.support.progress import Progress

_ON_REQUEST = ("suite", "mode", "traffic", "images", "seed", "limit")
_MOST_CRASHES = 3  # workers lost in one batch, outside the planner's calls


def submit_to_server(
    connection: Connection,
    name: str,
    about: Mapping[str, Any],
    board_name: str | None,
    options: Mapping[str, Any],
    *,
    planner: Any,
    planner_args: Mapping[str, Any],
    planner_python: PathLike | None,
    gpus: Sequence[int | str],
    workers: int | None,
    batch_size: int,
    plan_timeout: float,
    overwrite: bool,
    progress: bool,
    extra_files: Sequence[PathLike],
) -> dict[str, Any]:
    named, devices = isinstance(planner, str), devices_for(gpus)
    if not named and (devices or planner_python is not None):
        raise InputError("planner_python and gpus need a process for the planner, so name it, as in 'file.py:NAME'.")
    check_options(options.get("mode", "closed-loop"), options.get("traffic", "replay"), None, batch_size, plan_timeout)
    count = worker_count(len(devices) if devices and workers is None else workers) if named else 1
    python = None if planner_python is None else find_python(planner_python)
    board = _choose_board(connection, board_name, dict(options), progress)
    if board["mode"] != "pseudo":  # there a batch is made of one scene's frames
        batch_size = min(batch_size, math.ceil(board["scenes"] / count))
    request = {"format": FORMAT, "board": board["name"], "name": name, "planner": about, "batch_size": batch_size}
    config = {"mode": board["mode"], "images": board["images"], "planner_python": python}
    setup = connection.for_worker() if named else connection, config, planner, planner_args, plan_timeout
    tasks: deque[Any] = deque(["a worker must load the planner before the attempt counts"])

    def start(queued: deque[Any]) -> Any:
        return (
            run_in_workers(SubmissionWorker, setup, queued, count, gpus=devices)
            if named
            else run_here(SubmissionWorker, setup, queued)
        )

    # We cannot tell whether a planner that is an object has changed, so its attempt is never resumed.
    command = [connection.url, connection.token, board["name"], name, about, python, our_code()] if named else None
    try:
        with record_of(command) as record, contextlib.closing(start(tasks)) as messages:
            restart = overwrite or _is_stale(record, plan_timeout, start if can_change(planner, planner_args) else None)
            dependencies = Dependencies()
            dependencies.add(named_files(planner, planner_args, extra_files) if named else {})
            capabilities = _planner_capabilities(messages, dependencies)
            opened = _open(connection, {**request, **capabilities}, record, dependencies, restart)
            key = record.facts["key"]
            tasks.clear()
            tasks.extend(BatchTask(opened["id"], key, *batch) for batch in opened["batches"])
            total, left = opened["scenes"], sum(task.scenes for task in tasks)
            with Progress(name, total, total - left, visible=progress) as bar:
                resumed = "; resuming it (--overwrite begins another)" * opened["resumed"]
                bar.say(f"Attempt {opened['id']}: {name} on {total} scenes of the board {board['name']}{resumed}")
                _supervise(_recorded(messages, connection, record, plan_timeout), tasks, bar)
                entry = connection.ask("POST", f"/submissions/{opened['id']}/finish", key=key)
    finally:
        compile_listeners.clear()
    return {**entry, "url": f"{connection.url}/entries/{entry['id']}"}


def _choose_board(connection: Connection, name: str | None, options: dict[str, Any], progress: bool) -> Any:
    boards = connection.ask("GET", "/boards?top=0").get("boards")
    if not isinstance(boards, list):
        raise InputError(f"{connection.url} does not answer as a leaderboard does. Check --server.")
    suites = source_names(options.get("suite", "suite:demo"))
    if name is None and len(suites) == 1 and suites[0] in SIZES:
        if extra := [f"--{key.replace('_', '-')}" for key in options if key not in _ON_REQUEST]:
            raise InputError(f"only the server's administrator makes a board with {extra[0]}. Drop it, or use --board.")
        return _requested_board(connection, {**options, "suite": suites[0]}, progress)
    if name is not None:
        found = [board for board in boards if board["name"] == name]
    else:
        # The server has its own copy of the scenes, and knows them by their folder's name.
        name = "+".join(Path(os.path.abspath(suite)).name for suite in suites)
        del options["suite"]
        alike = [board for board in boards if all(board.get(key) == value for key, value in options.items())]
        found = [board for board in boards if board["name"] == name] or [b for b in alike if b["suite"] == name]
        newest = max((board.get("suite_version", 1) for board in found), default=1)
        found = [board for board in found if board.get("suite_version", 1) == newest]
    if len(found) != 1:
        known = ", ".join(board["name"] for board in found or boards) or "none yet"
        raise InputError(
            f"{connection.url} has {'several boards' if found else 'no board'} for {name!r}. Give --board one of its "
            f"boards ({known}), or --suite one of {', '.join(SIZES)}. Its administrator makes boards of other scenes."
        )
    require_agreement(found[0], options)
    return found[0]


def _requested_board(connection: Connection, options: Mapping[str, Any], progress: bool) -> Any:
    with Progress("The server is running the new board's baselines", visible=progress):
        while (board := connection.ask("POST", "/boards", options)["board"]) is None:
            time.sleep(0.5)
    return board


def _is_stale(record: Record, plan_timeout: float, start: Callable[[deque[Any]], Any] | None) -> bool:
    """Whether the open attempt has answers that this planner would not give. A server lets none be given again."""
    if plan_timeout > (record.facts.get("timed_out") or math.inf) or record.dependencies.changed():
        return True
    if start is None or record.facts.get("answers") is None:
        return False

    def answer_again() -> Sequence[float]:
        with contextlib.closing(start(deque([Repeat(record.question)]))) as messages:
            return next((content[1] for _, kind, content in messages if kind == "sample"), [-1.0])

    return answers_differ(record.facts["answers"], answer_again)


def _open(
    connection: Connection, request: Mapping[str, Any], record: Record, dependencies: Dependencies, restart: bool
) -> Mapping[str, Any]:
    """A key is on disk before it is sent to the server, so no attempt is opened twice. A refusal changes nothing."""
    old = record.facts.get("key")
    if old is not None and not restart:
        opened = connection.ask("POST", "/submissions", request, old)
        if opened["status"] in ("open", "finished"):
            record.dependencies.add(dependencies.files, at_load=True)
            record.keep(record.dependencies)
            return opened
    record.update(next_key=record.facts.get("next_key") or new_key())
    opened = connection.ask("POST", "/submissions", request, record.facts["next_key"])
    if opened["status"] != "open":  # asked for more than a day ago
        record.update(next_key=None)
        return _open(connection, request, record, dependencies, True)
    replaced = record.facts.get("replaced", []) + ([] if old is None else [[record.facts["id"], old]])
    blank = dict.fromkeys(("next_key", "timed_out", "question", "answers"))
    record.update(key=record.facts["next_key"], id=opened["id"], replaced=replaced, **blank)
    record.keep(dependencies)
    return {**opened, "resumed": False}


def _recorded(
    messages: Iterator[Message], connection: Connection, record: Record, plan_timeout: float
) -> Iterator[Message]:
    """Earlier attempts of this command are abandoned once this one has stored a batch."""
    for message in messages:
        if message.kind == "files":
            record.dependencies.add(*message.content)
        elif message.kind == "sample":
            record.note_sample(*message.content)
        elif message.kind == "lost" and "answer" in message.content:
            record.update(timed_out=min(plan_timeout, record.facts.get("timed_out") or math.inf))
        elif message.kind == "done" and record.facts["replaced"]:
            for number, key in record.facts["replaced"]:
                with contextlib.suppress(InputError):  # it has ended by itself
                    if connection.ask("GET", f"/entries/{number}")["status"] == "open":
                        connection.ask("DELETE", f"/entries/{number}", key=key)
            record.update(replaced=[])
        yield message


def _planner_capabilities(messages: Iterator[Message], dependencies: Dependencies) -> dict[str, Any]:
    while (message := next(messages)).kind != "planner":
        if message.kind == "lost":
            raise _load_error(message)
        if message.kind == "files":
            dependencies.add(*message.content)
    return dict(message.content)


def _load_error(message: Message) -> InputError:
    return InputError(f"the planner {message.content} while it was being loaded. Check that it can be made on its own.")


def _supervise(messages: Iterator[Message], tasks: deque[BatchTask], bar: Progress) -> None:
    """Fail the scene that a lost worker was planning for, and queue its batch again."""
    asked: dict[int, Any] = {}
    crashes: Counter[int] = Counter()
    for message in messages:
        task, kind, content = message
        if kind == "status":
            bar.update(status=content)
        elif kind == "asking":
            asked[task.batch] = content
        elif kind == "done":
            asked.pop(task.batch, None)
            bar.update(task.scenes)
        elif kind == "lost" and task is None:
            raise _load_error(message)
        elif kind == "lost":
            if not content.guarded:
                crashes[task.batch] += 1
                if crashes[task.batch] == _MOST_CRASHES:
                    raise InputError(f"a worker {content}, again and again. Repeat the command, with fewer --workers.")
            elif (call := asked.pop(task.batch, None)) is None:
                task = task._replace(alone=True)
            else:
                cause = f"the planner {content}" + " (--plan-timeout raises the limit)" * ("answer" in content)
                task = task._replace(lost=(*task.lost, *((call[0], scene, cause) for scene in call[1])))
            tasks.appendleft(task)
