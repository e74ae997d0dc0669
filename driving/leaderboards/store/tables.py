"""The tables. A change here needs a revision in `migrations/versions`, and REVISION set to it.

Times are seconds since 1970. A `content` is compressed JSON, unless it says otherwise.
"""

from __future__ import annotations

import json
import zlib
from typing import Any

from sqlalchemy import JSON, Boolean, Column, Float, ForeignKey, Index, Integer, LargeBinary, MetaData, Table, Text

REVISION = "3"
VERSION_TABLE = "leaderboard_version"

metadata = MetaData()


def _needed(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _key(name: str, parent: str | None = None) -> Column[int]:
    """Numbers are given under the store's lock, so that an import has no sequences to mend."""
    link = [ForeignKey(parent, ondelete="CASCADE")] if parent else []
    return Column(name, Integer, *link, primary_key=True, autoincrement=False)


boards = Table(
    "boards",
    metadata,
    _key("id"),
    Column("name", Text, nullable=False, unique=True),
    Column("identity", Text, nullable=False, unique=True),  # a hash of all that the board pins
    _needed("recipe", Text),  # a hash of the flags that last led to it
    _needed("suite", Text),
    _needed("settings", JSON),  # the keyword arguments of `bench`
    _needed("facts", JSON),  # metric, versions, scorer, scenes, baselines, servable, requested
    _needed("private", Boolean),
    _needed("replays", Boolean),
    Column("quota", Integer),
    Column("quota_days", Float(53)),
    _needed("secret", Text),  # for the aliases of private scenes
    _needed("created", Float(53)),
    _needed("revised", Float(53)),
)
pins = Table("pins", metadata, _key("board_id", "boards.id"), _needed("content", LargeBinary))
tokens = Table(
    "tokens",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", Text, nullable=False, unique=True),
    _needed("admin", Boolean),
    _needed("issued", Float(53)),
    Column("revoked", Float(53)),
)
# Every attempt has a row. One that has finished is an entry of its board.
attempts = Table(
    "attempts",
    metadata,
    _key("id"),
    Column("board_id", Integer, ForeignKey("boards.id", ondelete="CASCADE"), nullable=False),
    Column("digest", Text, nullable=False, unique=True),  # of the key that it was opened with
    _needed("name", Text),
    Column("owner", Text),  # a token's name
    _needed("origin", Text),  # local, server or baseline
    _needed("status", Text),  # open, finished, abandoned or removed
    _needed("opened", Float(53)),
    _needed("touched", Float(53)),
    Column("score", Float(53)),  # the board's metric, and its interval
    Column("low", Float(53)),
    Column("high", Float(53)),
    Column("plan_ms", Float(53)),
    _needed("privileged", Boolean),
    _needed("planner", JSON),  # see `provenance.describe_planner`
    _needed("setup", JSON),  # what the server needs to know of the planner
    _needed("figures", JSON),  # scores, intervals, sub_scores, counts
    Index("attempts_by_board", "board_id", "status", "score", "low", "high"),
    Index("attempts_by_submitter", "board_id", "owner", "name"),
)
# An entry's scores and sub-scores again, to sort by.
scores = Table(
    "scores",
    metadata,
    _key("attempt_id", "attempts.id"),
    Column("name", Text, primary_key=True),
    _needed("value", Float(53)),
    Index("scores_by_name", "name", "attempt_id", "value"),
)
results = Table("results", metadata, _key("attempt_id", "attempts.id"), _needed("content", LargeBinary))
replays = Table("replays", metadata, _key("attempt_id", "attempts.id"), _needed("content", LargeBinary))
entry_rollouts = Table(
    "entry_rollouts",
    metadata,
    _key("attempt_id", "attempts.id"),
    Column("scene", Text, primary_key=True),
    _needed("position", Integer),
    _needed("content", LargeBinary),  # see `compact_rollouts`
)

# The rest hold an open attempt's work, and are emptied when it ends.
steps = Table(
    "steps",
    metadata,
    _key("attempt_id", "attempts.id"),
    _key("batch"),
    _key("step"),
    _needed("content", LargeBinary),  # the planner's answers, in the wire format
)
batches = Table("batches", metadata, _key("attempt_id", "attempts.id"), _key("batch"), _needed("content", LargeBinary))
rollouts = Table(
    "rollouts",
    metadata,
    _key("attempt_id", "attempts.id"),
    Column("scene", Text, primary_key=True),
    _needed("content", LargeBinary),  # the file of a run folder
)


def packed(content: Any) -> bytes:
    return zlib.compress(json.dumps(content, allow_nan=False, separators=(",", ":")).encode())


def unpacked(content: bytes) -> Any:
    return json.loads(zlib.decompress(content))
