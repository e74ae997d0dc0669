"""Make boards, give them their baselines, and enter the runs of this machine."""

from __future__ import annotations

import contextlib
import math
import secrets
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from driving.eval.bench import bench
from driving.leaderboards import board_options, pinning
from driving.leaderboards.compact_rollouts import compact_rollouts, shared_order
from driving.leaderboards.http_errors import Conflict
from driving.leaderboards.names import is_board_name
from driving.leaderboards.provenance import describe_planner
from driving.leaderboards.store import attempts, boards
from driving.leaderboards.store.boards import Board, find_board
from driving.leaderboards.store.database import Database
from driving.leaderboards.store.entry_rollouts import StoredRollout
from driving.planners.builtin import BUILT_IN
from driving.scenarios.names import as_stored
from driving.scenarios.refs import SceneRef
from driving.support.errors import InputError
from driving.support.progress import Progress

_FIRST = "constant-velocity"  # its run shows which scenes can be scored, and their hashes
_FEW = 16  # scenes take less time in this process than workers take to start
_SEED_BITS = 96


class BoardFactory:
    def __init__(
        self, database: Database, workers: int | None = None, ray: str | None = None, progress: bool = False
    ) -> None:
        self._database, self._workers, self._ray, self._progress = database, workers, ray, progress

    def find_or_make(self, settings: Mapping[str, Any], *, requested: bool = False) -> Board:
        """The public board of these scenes and settings. `requested` marks one that a server made for a client."""
        with self._running(_FIRST, settings, settings["limit"]) as results:
            values = _board_values(settings, results, private=False, baselines=True)
            with self._database.writing() as connection:
                if board := find_board(connection, identity=values["identity"]):
                    boards.revise_board(connection, board, None, recipe=values["recipe"])
                else:
                    values["facts"]["requested"] = requested
                    name = boards.free_name(connection, board_options.usual_name(settings))
                    boards.add_board(connection, pinning.pins_from(results), name=name, replays=True, **values)
            return self._with_baselines(values["identity"], results)

    def create(
        self,
        name: str,
        settings: Mapping[str, Any],
        *,
        draw_seed: bool,
        private: bool,
        baselines: bool,
        replays: bool,
        quota: int | None,
        quota_days: float | None,
    ) -> Board:
        """Again with the same scenes, it changes only the rules and where the scenes are, not the suite version."""
        _check_rules(name, quota, quota_days)
        with self._database.reading() as connection:
            old = find_board(connection, name=name)
            old_pins = [] if old is None else boards.pins_of(connection, old)
        if old is not None:
            settings = {**settings, "suite_version": old.settings["suite_version"]}
        if draw_seed:
            settings = {**settings, "seed": old.settings["seed"] if old else secrets.randbits(_SEED_BITS)}
        with self._running(_FIRST, settings, settings["limit"]) as run:
            results = pinning.with_pinned_hashes(run, old_pins)
            values, pins = _board_values(settings, results, private, baselines), pinning.pins_from(results)
            values.update(replays=replays and not private, quota=quota, quota_days=quota_days)
            if private and not board_options.is_generated(settings):
                values["suite"] = name
            with self._database.writing() as connection:
                same = find_board(connection, identity=values["identity"])
                if same is not None and same.name != name:
                    raise Conflict(f"the board {same.name} has these scenes and settings. Use it, or remove it first.")
                if same is not None:
                    boards.revise_board(connection, same, pins, **values)
                elif find_board(connection, name=name):
                    raise Conflict(f"the board {name} has other scenes or settings. Give this one another name.")
                else:
                    boards.add_board(connection, pins, name=name, **values)
            return self._with_baselines(values["identity"], results)

    def missing_baselines(self, board: Board) -> list[str]:
        with self._database.reading() as connection:
            wanted = board.facts["baselines"]
            return [name for name in wanted if attempts.attempt_with_key(connection, _key(board, name)) is None]

    def add_baselines(self, board: Board, first: Mapping[str, Any] | None = None) -> None:
        """Those that it lacks, as after an interruption. `first` is the run that it was made from."""
        for name in self.missing_baselines(board):
            size = board.facts["scenes"]
            at_hand = name == _FIRST and first is not None
            with contextlib.nullcontext(first) if at_hand else self._running(name, board.settings, size) as results:
                assert results is not None
                entry = entry_of_run(self._database, board, results)
            with self._database.writing() as connection:
                if attempts.attempt_with_key(connection, key := _key(board, name)) is None:
                    planner = describe_planner(name, {}, None)
                    number = attempts.open_attempt(connection, board, key, name, "baseline", planner)
                    attempts.finish_attempt(connection, board, number, *entry)

    def _with_baselines(self, identity: str, first: Mapping[str, Any]) -> Board:
        with self._database.reading() as connection:
            board = find_board(connection, identity=identity)
        if board is None:
            raise Conflict("the board was removed while it was being made. Repeat the command.")
        self.add_baselines(board, first)
        return board

    @contextlib.contextmanager
    def _running(self, name: str, settings: Mapping[str, Any], size: int | None) -> Iterator[dict[str, Any]]:
        """A baseline's results, while their folder lasts. It has no cameras, so any images will do."""
        is_small = size is not None and size <= _FEW
        is_here = is_small or (self._workers == 1 and self._ray is None)
        options: dict[str, Any] = {"workers": self._workers, "ray": self._ray, "planner": name}
        options = {"planner": BUILT_IN[name]} if is_here else options
        with tempfile.TemporaryDirectory(prefix="driving-") as folder:
            with Progress(f"Baseline {name}", visible=self._progress and is_small) as bar:
                bar.say(f"Running the baseline {name}")
                options["progress"] = self._progress and not is_small
                results = bench(
                    out=folder, **{**settings, "scenes": as_stored(settings["scenes"]), "images": "boxes"}, **options
                )
            yield results


class StoredEntry(NamedTuple):
    results: dict[str, Any]
    replays: list[dict[str, Any]]  # of its worst scenes
    rollouts: list[StoredRollout]


def entry_of_run(database: Database, board: Board, results: Mapping[str, Any]) -> StoredEntry:
    """What a board keeps of a run. Raises Conflict if the run is not of that board."""
    with database.reading() as connection:
        pins = boards.pins_of(connection, board)
    if cause := pinning.mismatch(board, pins, results):
        raise Conflict(f"the run is unlike the board {board.name}: {cause}. Restore that, or make a new board.")
    folder, scenes = Path(results["folder"]), results["scenes"]
    return StoredEntry(
        pinning.as_entry(board, pins, results),
        pinning.replays_of(board, folder, pinning.to_replay(board, scenes)),
        list(compact_rollouts(board.mode, shared_order(board, pins), folder, scenes)),
    )


def _key(board: Board, baseline: str) -> str:
    return f"{board.secret} {baseline}"


def _check_rules(name: str, quota: int | None, quota_days: float | None) -> None:
    if not is_board_name(name):
        raise InputError(f"a board's name is up to 64 letters, digits, '-', '_' and '.', not {name!r}. Give another.")
    if quota is not None and not 0 <= quota <= attempts.LARGEST_ID:
        raise InputError(f"--quota must be from 0 to {attempts.LARGEST_ID}, not {quota}")
    if quota_days is not None and (quota is None or not 0 < quota_days < math.inf):
        raise InputError("--quota-days must be a positive number, and needs --quota N.")


def _board_values(
    settings: Mapping[str, Any], results: Mapping[str, Any], private: bool, baselines: bool
) -> dict[str, Any]:
    driven = [scene for scene in results["scenes"] if "hash" in scene]
    names = [_FIRST, "blind", "idm", "pdm-closed"] + ["log-replay"] * all(scene["human"] for scene in driven)
    names += ["expert"] * (settings["mode"] == "closed-loop")
    facts = {
        "metric": pinning.metric_of(results),
        "headline": list(results["summary"]),
        "versions": results["versions"],
        "scorer": board_options.scorer_versions(settings),
        "scenes": len(results["scenes"]) - results["counts"]["skipped"],
        "baselines": names if baselines else [],
        "servable": not SceneRef(**driven[0]["source"]).is_token,
        "requested": False,
    }
    return {
        "identity": pinning.identity_of(settings, results, private),
        "recipe": board_options.settings_digest(settings),
        "suite": board_options.suite_label(settings),
        "settings": dict(settings),
        "facts": facts,
        "private": private,
    }
