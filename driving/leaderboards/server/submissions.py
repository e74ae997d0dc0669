"""Runs submissions: opens them within their limits, takes their answers step by step, and stores their results."""

from __future__ import annotations

import functools
import statistics
import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy.engine import Connection

from driving.eval.results import assemble_results
from driving.leaderboards import pinning, wire
from driving.leaderboards.board_options import scorer_versions
from driving.leaderboards.compact_rollouts import compact_rollouts, shared_order
from driving.leaderboards.http_errors import Conflict, Forbidden, HttpError, NotFound
from driving.leaderboards.keys import digest_of
from driving.leaderboards.server.batch_cache import BatchCache, CachedBatch
from driving.leaderboards.server.batch_run import Answer, BatchRun, Chain, Relay, ScenesChanged, chains_of, views_of
from driving.leaderboards.server.limits import Limits
from driving.leaderboards.store import attempts, boards, journal
from driving.leaderboards.store.attempts import Attempt
from driving.leaderboards.store.boards import Board
from driving.leaderboards.store.database import Database
from driving.leaderboards.store.journal import BatchJournal
from driving.leaderboards.store.standings import board_of, shown_attempt
from driving.leaderboards.store.tokens import Caller
from driving.planners.guard import PlannerError
from driving.runs.rollouts import rollout_path
from driving.runs.statistics import Entry
from driving.scenarios.listing import Listing
from driving.scenarios.loader import Loader
from driving.scenarios.refs import Problem, SceneRef
from driving.scene.actions import Control, Plan
from driving.scene.camera import Camera
from driving.scene.identity import hashes_of, same_scene
from driving.support.arrays import unchecked
from driving.support.errors import InputError, one_line
from driving.support.files import write_atomically

_PIXELS_A_SCENE = 500_000  # this many pixels take about as much memory as a scene


class _BoardScenes(NamedTuple):
    """A board's pinned scenes, in the order in which they are run."""

    pins: dict[str, Entry]
    chains: list[Chain]
    rollout_order: dict[str, int]

    def batches(self, setup: Mapping[str, Any]) -> range:
        """Where each begins among the chains."""
        return range(0, len(self.chains), setup["chains"])

    def batch(self, setup: Mapping[str, Any], number: int) -> list[Chain]:
        return self.chains[number * setup["chains"] :][: setup["chains"]]


class SubmissionManager:
    def __init__(self, database: Database, limits: Limits) -> None:
        self._database, self._limits, self._cache = database, limits, BatchCache(limits.live_scenes)
        self._scratch = tempfile.TemporaryDirectory(prefix="driving-")
        self._scenes_cache = functools.lru_cache(16)(self._read_scenes)

    def close(self) -> None:
        self._scratch.cleanup()

    def open(
        self,
        caller: Caller,
        key: str,
        board_name: str,
        name: str,
        planner: Mapping[str, Any],
        requested: Mapping[str, Any],
    ) -> dict[str, Any]:
        """A key that is known gives its own attempt again."""
        with self._database.reading() as connection:
            board = boards.board_named(connection, board_name)
        scenes, setup = self._scenes_of(board), self._setup(board, requested)
        _require_scenes(board, scenes)
        with self._database.writing() as connection:
            attempts.sweep(connection)
            attempt = attempts.attempt_with_key(connection, key)
            resumed = attempt is not None
            if attempt is None:
                self._require_within_limits(connection, board, caller)
                number = attempts.open_attempt(connection, board, key, name, "server", planner, caller.name, setup)
                attempt = attempts.attempt_numbered(connection, number)
            if (attempt.owner, attempt.board_id, attempt.origin) != (caller.name, board.id, "server"):
                raise Forbidden("this key belongs to another submission")
            done = journal.done_batches(connection, attempt.id)
        numbers = range(len(scenes.batches(attempt.setup))) if attempt.status == "open" else ()
        left = [(n, sum(map(len, scenes.batch(attempt.setup, n)))) for n in numbers if n not in done]
        count = sum(map(len, scenes.chains))
        return {"id": attempt.id, "status": attempt.status, "resumed": resumed, "scenes": count, "batches": left}

    def exchange(
        self, caller: Caller, key: str, number: int, batch: int, step: int, answers: Sequence[Answer], plan_ms: float
    ) -> bytes:
        """The question that follows the answers to `step`, which is -1 at a batch's start.

        A step that has answers keeps them, so that repeating it changes nothing and shows nothing new.
        """
        with self._database.reading() as connection:
            attempt = _own_attempt(connection, caller, key, number)
            board = board_of(connection, attempt)
        if attempt.status == "finished":
            return wire.DONE
        scenes = self._scenes_of(board)
        if batch >= len(scenes.batches(attempt.setup)):
            raise NotFound(f"submission {number} has no batch {batch}")
        batch_journal, chains = BatchJournal(self._database, number, batch), scenes.batch(attempt.setup, batch)
        weight = len(chains) + attempt.setup["pixels"] // _PIXELS_A_SCENE
        with self._cache.locked(attempt.digest, batch, weight) as cached:
            if cached.run is None or cached.run.step != step:
                if (recorded := batch_journal.length()) is None:
                    cached.clear()
                    return wire.DONE
                if step > recorded:
                    raise Conflict(f"step {step} has not been asked. This batch is at step {recorded}.")
                if cached.run is None or cached.run.step > step + 1:
                    cached.clear()
                    cached.run = BatchRun(board, scenes.pins, chains, attempt.setup, self._new_folder())
                while not cached.run.done and cached.run.step < step:
                    _advance(cached, batch_journal.answers(cached.run.step))
            run = cached.run
            if run.step == step and not run.done:
                if len(answers) != run.rows:
                    raise HttpError(f"step {step} has {run.rows} observations, and got {len(answers)} answers")
                _advance(cached, batch_journal.record(step, _encoded(answers, plan_ms)))
            if not run.done:
                return run.question()
            chosen = [entry["id"] for entry in pinning.to_replay(board, run.entries)]
            files = {scene: rollout_path(run.folder, scene).read_bytes() for scene in chosen}
            compact = list(compact_rollouts(board.mode, scenes.rollout_order, run.folder, run.entries))
            batch_journal.close({"scenes": run.entries, "plan_ms": run.plan_ms}, files, compact)
            cached.clear()
            return wire.DONE

    def finish(self, caller: Caller, key: str, number: int) -> dict[str, Any]:
        """No score is told before this, and this ranks the entry, so nobody can withhold a bad one."""
        with self._database.reading() as connection:
            attempt = _own_attempt(connection, caller, key, number)
            if attempt.status == "finished":
                return shown_attempt(connection, number)
            board, outcomes = board_of(connection, attempt), journal.outcomes(connection, number)
        scenes = self._scenes_of(board)
        if left := len(scenes.batches(attempt.setup)) - len(outcomes):
            raise Conflict(f"{left} batches of submission {number} are not done")
        if not any("hash" in scene for outcome in outcomes for scene in outcome["scenes"]):
            self.remove(caller, key, number)
            raise Conflict("no scene has real images from the planner's cameras. Use the log's own, from load_rig.")
        results = _results(board, scenes, outcomes, time.time() - attempt.opened)
        entry = pinning.as_entry(board, list(scenes.pins.values()), results)
        replays = self._replays(board, number, results["scenes"])
        with self._database.writing() as connection:
            attempts.finish_attempt(connection, board, number, entry, replays)
        with self._database.reading() as connection:
            return shown_attempt(connection, number)

    def remove(self, caller: Caller, key: str | None, number: int) -> str:
        with self._database.writing() as connection:
            attempt = attempts.attempt_numbered(connection, number)
            is_owner = attempt.owner == caller.name and (caller.name is not None or digest_of(key) == attempt.digest)
            if not (is_owner or caller.admin):
                raise Forbidden(f"only its owner or an administrator removes entry {number}. Use the token of one.")
            status = attempts.withdraw(connection, number)
        self._cache.release(attempt.digest)
        return status

    def _scenes_of(self, board: Board) -> _BoardScenes:
        if not board.facts["servable"]:
            raise Conflict(f"the board {board.name} is of NAVSIM's tokens. Submit without --server, at its database.")
        if board.facts["scorer"] != scorer_versions(board.settings):
            raise Conflict(f"the board {board.name} was scored by another version of driving. Use a new board.")
        return self._scenes_cache(board.secret, board.revised)

    def _read_scenes(self, secret: str, _revised: float) -> _BoardScenes:
        with self._database.reading() as connection:
            if (board := boards.find_board(connection, secret=secret)) is None:
                raise NotFound("the board has been removed")
            pins = boards.pins_of(connection, board)
        return _BoardScenes({pin["id"]: pin for pin in pins}, chains_of(board, pins), shared_order(board, pins))

    def _setup(self, board: Board, requested: Mapping[str, Any]) -> dict[str, Any]:
        """Adds the `pixels` of an observation, and how many `chains` make a batch."""
        try:
            views = views_of(requested)
        except TypeError as error:
            raise HttpError(f"a camera has unknown fields ({one_line(error)}). Use the server's version.") from error
        pixels = sum(view.width * view.height for view in views)
        if pixels > self._limits.pixels:
            raise HttpError(
                f"the cameras have {pixels} pixels, and the limit is {self._limits.pixels}. Use smaller ones."
            )
        if board.settings["images"] == "real" and not any(isinstance(view, Camera) for view in views):
            raise HttpError(f"the board {board.name} shows real images, so its planners must list a driving.Camera.")
        Relay(requested)  # refuses what cannot be drawn
        size = min(requested["batch_size"], self._limits.batch_size, self._limits.pixels // max(pixels, 1))
        chains = size if requested["batched"] and board.mode != "pseudo" else 1
        return {**requested, "batch_size": size, "chains": chains, "pixels": pixels}

    def _require_within_limits(self, connection: Connection, board: Board, caller: Caller) -> None:
        count = functools.partial(attempts.count_attempts, connection, origin="server")
        since = time.time() - board.quota_days * attempts.DAY if board.quota_days else 0.0
        if board.quota is not None and count(since, board_id=board.id, owner=caller.name) >= board.quota:
            period = f" in {board.quota_days:g} days" if board.quota_days else ""
            raise Forbidden(f"the quota of the board {board.name} is used up: {board.quota} attempts{period}.")
        if count(status="open", owner=caller.name) >= self._limits.open_per_submitter:
            raise Conflict(
                f"you have {self._limits.open_per_submitter} open submissions, which is the limit. Finish one, or end "
                "one with `driving leaderboard remove ID`."
            )
        if count(status="open") >= self._limits.open_in_all:
            raise Conflict(
                f"the server has {self._limits.open_in_all} open submissions, which is its limit. Try later."
            )

    def _new_folder(self) -> Path:
        return Path(self._scratch.name, uuid.uuid4().hex)

    def _replays(self, board: Board, number: int, scenes: Sequence[Entry]) -> list[dict[str, Any]]:
        chosen = pinning.to_replay(board, scenes)
        with tempfile.TemporaryDirectory(dir=self._scratch.name) as folder:
            with self._database.reading() as connection:
                for scene in chosen:
                    if content := journal.kept_rollout(connection, number, scene["id"]):
                        write_atomically(rollout_path(Path(folder), scene["id"]), content)
            return pinning.replays_of(board, Path(folder), chosen)


def _own_attempt(connection: Connection, caller: Caller, key: str, number: int) -> Attempt:
    attempt = attempts.attempt_numbered(connection, number)
    if attempt.digest != digest_of(key) or attempt.owner != caller.name or attempt.origin != "server":
        raise Forbidden(f"submission {number} was opened with another key or token")
    if attempt.status not in ("open", "finished"):
        raise Conflict(f"submission {number} is {attempt.status}. Repeat the command to begin another.")
    return attempt


def _require_scenes(board: Board, scenes: _BoardScenes) -> None:
    """So that a board whose scenes are elsewhere costs nobody an attempt."""
    ref = scenes.chains[0][0].ref
    try:
        found = hashes_of(Loader().load(ref))
    except (InputError, OSError) as error:
        raise ScenesChanged(board, one_line(error)) from error
    pin = scenes.pins[ref.id]
    if not same_scene(pin, {**found, "source": pin["source"]}):
        raise ScenesChanged(board, f"{ref.id}: its content has changed")


def _encoded(answers: Sequence[Answer], plan_ms: float) -> bytes:
    return wire.dumps([plan_ms, [str(one) if isinstance(one, PlannerError) else vars(one) for one in answers]])


def _advance(cached: CachedBatch, encoded: bytes) -> None:
    """Always by what the journal holds, so that a batch that is rebuilt cannot differ."""
    assert cached.run is not None
    cached.run.plan_ms, answers = wire.loads(encoded)
    actions = [
        PlannerError(one) if isinstance(one, str) else unchecked(Plan if "poses" in one else Control, **one)
        for one in answers
    ]
    try:
        cached.run.advance(actions)
    except BaseException:
        cached.clear()
        raise


def _results(
    board: Board, scenes: _BoardScenes, outcomes: Sequence[Mapping[str, Any]], seconds: float
) -> dict[str, Any]:
    """As in a run's `results.json`."""
    driven = {entry["id"]: entry for outcome in outcomes for entry in outcome["scenes"]}
    pins = scenes.pins.values()
    listing = Listing(
        [SceneRef(**pin["source"]) for pin in pins if "source" in pin],
        [Problem(pin["id"], pin["status"], pin["reason"]) for pin in pins if "source" not in pin],
    )
    config, finished = {**board.settings, "max_agents": None}, {**scenes.pins, **driven}
    timing = {"seconds": seconds, "plan_ms": statistics.median(outcome["plan_ms"] for outcome in outcomes)}
    return {**assemble_results(config, listing, finished, False, None, None), "timing": timing}  # type: ignore[arg-type]
