"""What the page that compares two entries shows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from driving.leaderboards.http_errors import NotFound
from driving.leaderboards.server import comparison
from driving.leaderboards.server.comparison import ScenePair
from driving.leaderboards.server.paired_replays import PairedReplays
from driving.leaderboards.store.boards import Board
from driving.leaderboards.store.database import Database


def compare_values(
    database: Database,
    board: Board,
    numbers: Sequence[int],
    results: Sequence[Mapping[str, Any]],
    scene: str | None,
    scene_type: str | None,
) -> dict[str, Any]:
    """`scene_type` narrows the scenes, and `scene` is the one to play. A private board gives only the means."""
    by_score = {key: pairs for key in board.facts["headline"] if (pairs := comparison.scene_pairs(results, key))}
    values = {"differences": {key: comparison.mean_difference(pairs, key) for key, pairs in by_score.items()}}
    if board.private:
        return values
    pairs = [pair for pair in by_score[board.metric] if scene_type is None or scene_type in pair.types]
    if not pairs:
        raise NotFound(f"the board {board.name} has no scene of that type.")
    played = _played(PairedReplays(database, board, numbers), pairs, scene) if board.replays else {"playable": set()}
    return {
        **values,
        **played,
        "wins": {key: comparison.win_counts(its, key) for key, its in by_score.items()},
        "types": comparison.by_type(by_score[board.metric], board.metric),
        "scene_count": len(pairs),
        "scenes": comparison.listed_scenes(pairs, played["playable"]),
    }


def _played(source: PairedReplays, pairs: Sequence[ScenePair], scene: str | None) -> dict[str, Any]:
    """The scene that was asked for, or else the first that both entries have."""
    wanted = [pair for pair in pairs if scene in (None, pair.id)]
    if not wanted:
        raise NotFound("these entries have no such scene.")
    replays: list[dict[str, Any]] = []
    playable = source.playable()
    for pair in wanted:
        if pair.id in playable:
            replays, playable = source.replays(pair), source.playable()
            if replays:
                break
    order = [pair.id for pair in pairs if pair.id in playable]
    place = order.index(replays[0]["scene"]["id"]) if replays else 0
    return {
        "replays": replays,
        "playable": set(order),
        "is_scene_missing": source.is_scene_missing,
        "previous": order[place - 1] if place else None,
        "next": order[place + 1] if replays and place + 1 < len(order) else None,
    }
