"""One batch of a submission, while it runs.

The benchmark's own Runner runs it, in a thread that waits wherever `bench` would call the planner. It is deterministic
given the answers, so a batch that was lost is rebuilt from its journal.
"""

from __future__ import annotations

import functools
import hmac
import queue
import shutil
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby, zip_longest
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, Union

import numpy as np

from driving.eval.execution.messages import BatchBegun, Job, ScenesFinished, Task
from driving.eval.execution.runner import Runner
from driving.leaderboards.http_errors import Conflict
from driving.leaderboards.pinning import matches_pin
from driving.leaderboards.store.boards import Board
from driving.leaderboards.wire import Question, QuestionWriter
from driving.planners.guard import GuardedPlanner, PlannerError
from driving.runs.statistics import Entry
from driving.scenarios.loader import Loader
from driving.scenarios.refs import SceneRef
from driving.scene.actions import Control, Plan
from driving.scene.camera import View, view_from_json
from driving.scene.moments import moment_id
from driving.scene.observation import Observation
from driving.scene.scene import Scene
from driving.simulators.protocol import Simulator
from driving.support.arrays import unchecked
from driving.support.errors import InputError, one_line
from driving.support.worker import Link

Answer = Union[Plan, Control, PlannerError]
Chain = list[Job]  # a closed-loop scene, or its one-shot moments in order


class ScenesChanged(Conflict):
    """The client is told nothing of the scenes. `cause` is for the administrator."""

    def __init__(self, board: Board, cause: str) -> None:
        super().__init__(
            f"the scenes of the board {board.name} have changed or are out of the server's reach. Tell its "
            "administrator: the server's log has the cause. Then repeat the command; finished work is kept."
        )
        self.cause = f"board {board.name}: {cause}"


def alias(board: Board, name: str) -> str:
    """A scene's id holds its seed, and an agent's can name its log."""
    return hmac.new(board.secret.encode(), name.encode(), "sha256").hexdigest()[:16]


def chains_of(board: Board, pins: Sequence[Entry]) -> list[Chain]:
    listed = {pin["id"] for pin in pins if "source" in pin}
    jobs = []
    for ref in (SceneRef(**pin["source"]) for pin in pins if "hash" in pin):
        previous = moment_id(ref.key, ref.moment - 1) if ref.moment else None
        jobs.append(Job(ref, previous if previous in listed else None))
    chains = [list(chain) for _, chain in groupby(jobs, key=lambda job: job.ref.key)]
    # A generated scene's place in its suite tells its hazard.
    return sorted(chains, key=lambda chain: alias(board, chain[0].ref.key)) if board.private else chains


def views_of(setup: Mapping[str, Any]) -> list[View]:
    return [view_from_json(view) for view in setup["cameras"]]


class _PlanRequest(NamedTuple):
    simulator: Simulator
    rows: Sequence[int]
    reset: int | None


class _Closed(BaseException):
    """Unwinds a BatchRun's thread."""


class Relay(GuardedPlanner):
    """Stands in for the planner on the submitter's machine."""

    def __init__(self, setup: Mapping[str, Any]) -> None:
        super().__init__(SimpleNamespace(cameras=views_of(setup), palette=setup["palette"]), Link(print), 0.0)
        self.batched, self._seed = setup["batched"], None
        self.questions: queue.SimpleQueue[_PlanRequest | BaseException | None] = queue.SimpleQueue()
        self.answers: queue.SimpleQueue[list[Answer] | None] = queue.SimpleQueue()

    def reset(self, seed: int | None) -> None:
        self._seed = seed  # type: ignore[assignment]

    def _ask(self, simulator: Simulator, rows: Sequence[int]) -> list[Answer]:
        """It never raises PlannerError, after which a Runner would try the scenes again."""
        self.questions.put(_PlanRequest(simulator, rows, self._seed))
        self._seed, answers = None, self.answers.get()
        if answers is None:
            raise _Closed
        return answers


class _BatchLoader(Loader):
    """Keeps all the batch's scenes, since their moments are interleaved."""

    def __init__(self) -> None:
        super().__init__()
        self._built: dict[SceneRef, Scene] = {}

    def build(self, ref: SceneRef) -> Scene:
        whole = ref._replace(moment=None)
        if whole not in self._built:
            self._built[whole] = super().build(ref)
        return self._built[whole]


class BatchRun:
    """For one thread at a time. `entries` is whole, and `folder` has the rollouts, once it is `done`."""

    def __init__(
        self, board: Board, pins: Mapping[str, Entry], chains: Sequence[Chain], setup: Mapping[str, Any], folder: Path
    ) -> None:
        self._board, self._pins, self.folder = board, pins, folder
        self._relay, self._writer = Relay(setup), QuestionWriter()
        self._alias = functools.cache(functools.partial(alias, board))
        self.entries: list[Entry] = []
        self.step, self.plan_ms = -1, 0.0
        threading.Thread(target=self._run, args=(chains, setup["batch_size"]), daemon=True).start()
        self._wait()

    @property
    def done(self) -> bool:
        return self._request is None

    @property
    def rows(self) -> int:
        return 0 if self._request is None else len(self._request.rows)

    def advance(self, answers: list[Answer]) -> None:
        self._relay.answers.put(answers)
        self._wait()

    def question(self) -> bytes:
        assert self._request is not None
        observations = self._relay.observe(self._request.simulator, self._request.rows)
        if self._board.private:
            observations = [self._anonymised(observation) for observation in observations]
        return self._writer.write(Question(self.step, self._request.reset, observations))

    def close(self) -> None:
        self._relay.answers.put(None)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _anonymised(self, observation: Observation) -> Observation:
        ids = np.array([self._alias(name) for name in observation.agents.ids.tolist()], str)
        agents = unchecked(type(observation.agents), **{**vars(observation.agents), "ids": ids})
        return replace(observation, scene_id=self._alias(observation.scene_id), agents=agents)

    def _wait(self) -> None:
        request = self._relay.questions.get()
        if isinstance(request, BaseException):
            self.close()
            raise request
        self._request, self.step = request, self.step + 1
        if request is not None:
            self._writer.note(self.step, [request.simulator.scenes[row] for row in request.rows])

    def _run(self, chains: Sequence[Chain], batch_size: int) -> None:
        config = {**self._board.settings, "simulator": "vector", "max_agents": None}
        try:
            link = Link(self._on_message)
            runner = Runner(link, self.folder, config, self._relay, {}, 0.0, None, batch_size, loader=_BatchLoader())
            # A later moment shows the future of an earlier one, so it is not asked until that is answered.
            for jobs in zip_longest(*chains):
                runner(Task(tuple(filter(None, jobs)), len(jobs)))
            self._relay.questions.put(None)
        except _Closed:
            pass
        except (InputError, OSError) as error:  # its message may name a private scene
            is_public = isinstance(error, ScenesChanged)
            self._relay.questions.put(error if is_public else ScenesChanged(self._board, one_line(error)))
        except BaseException as error:
            self._relay.questions.put(error)

    def _on_message(self, message: tuple[str, Any]) -> None:
        _, content = message
        for entry in content.entries if isinstance(content, (BatchBegun, ScenesFinished)) else ():
            if not matches_pin(self._pins[entry["id"]], entry, self._board.settings["images"]):
                raise ScenesChanged(self._board, f"{entry['id']}: {entry['reason'] or 'its content has changed'}")
        if isinstance(content, ScenesFinished):
            self.entries += content.entries
