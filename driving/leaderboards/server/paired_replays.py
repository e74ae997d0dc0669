"""Two entries' replays of one scene, drawn on request from their rollouts and the board's scene."""

from __future__ import annotations

import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from driving.eval.report.replay import replay_of, steps_around_failures, two_stage_replay
from driving.eval.stored_run import is_two_stage, stored_rollout, stored_scene, two_stage_drive
from driving.leaderboards.compact_rollouts import write_rollout
from driving.leaderboards.http_errors import Busy
from driving.leaderboards.server.comparison import ScenePair
from driving.leaderboards.store import attempts, boards, entry_rollouts, tables
from driving.leaderboards.store.boards import Board
from driving.leaderboards.store.database import Database
from driving.runs.statistics import Entry
from driving.scenarios.loader import Loader
from driving.support.errors import InputError, one_line

_LONGEST_WAIT = 5.0  # s
_DRAWING = threading.Lock()  # one scene at a time, so that readers cannot take the memory and cores of submissions


class PairedReplays:
    """An entry has a scene if it has its rollout, or one of the stored replays that its own page shows."""

    def __init__(self, database: Database, board: Board, numbers: Sequence[int]) -> None:
        self._database, self._board, self._numbers = database, board, numbers
        with database.reading() as connection:
            self._stored = [
                {
                    replay["scene"]["id"]: replay["data"]
                    for replay in attempts.stored(connection, tables.replays, number)
                }
                for number in numbers
            ]
            self._with_rollouts = [entry_rollouts.scenes_with_rollouts(connection, number) for number in numbers]
        self.is_scene_missing = False

    def playable(self) -> set[str]:
        """Once a scene's file has been found missing, only those that need none."""
        drawn = [set(), set()] if self.is_scene_missing else self._with_rollouts
        return (drawn[0] | set(self._stored[0])) & (drawn[1] | set(self._stored[1]))

    def replays(self, pair: ScenePair) -> list[dict[str, Any]]:
        """Of a playable scene: both entries' replays, or none."""
        try:
            drawn = self._draw(pair)
        except Busy:
            raise
        except (InputError, OSError) as error:  # its message has the server's paths
            print(f"board {self._board.name}: {one_line(error)}", file=sys.stderr, flush=True)
            self.is_scene_missing, drawn = True, {}
        both = [drawn.get(side) or stored.get(pair.id) for side, stored in enumerate(self._stored)]
        return [{"scene": scene, "data": data} for scene, data in zip(pair, both)] if all(both) else []

    def _draw(self, pair: ScenePair) -> dict[int, dict[str, Any]]:
        """By side, for those that have a rollout."""
        with self._database.reading() as connection:
            found = [entry_rollouts.stored_rollout(connection, number, pair.id) for number in self._numbers]
            contents = {side: content for side, content in enumerate(found) if content is not None}
            if self.is_scene_missing or not contents:
                return {}
            pin = next(pin for pin in boards.pins_of(connection, self._board) if pin["id"] == pair.id and "hash" in pin)
        if not _DRAWING.acquire(timeout=_LONGEST_WAIT):
            raise Busy("the server is drawing other replays. Reload the page shortly.")
        try:
            with tempfile.TemporaryDirectory(prefix="driving-") as scratch:
                folders = {side: Path(scratch, str(side)) for side in contents}
                for side, content in contents.items():
                    write_rollout(folders[side], pair.id, content)
                return _replays(self._board.settings, pin, pair, folders)
        finally:
            _DRAWING.release()


def _replays(
    config: Mapping[str, Any], pin: Entry, pair: ScenePair, folders: Mapping[int, Path]
) -> dict[int, dict[str, Any]]:
    scene = stored_scene(config, pin, Loader())
    if is_two_stage(config, scene):
        drives = {side: two_stage_drive(run, scene, config["traffic"]) for side, run in folders.items()}
        return {side: two_stage_replay(drive, pair[side]["events"]) for side, drive in drives.items()}
    rollouts = {side: stored_rollout(run, config, scene) for side, run in folders.items()}
    # Each is also shown where the other fails.
    parts = [steps_around_failures(rollout.ego, pair[side]["events"]) for side, rollout in rollouts.items()]
    steps = np.unique(np.concatenate([[0], *parts]))
    return {
        side: replay_of(scene, rollout, pair[side]["events"], steps[steps < len(rollout.ego)])
        for side, rollout in rollouts.items()
    }
