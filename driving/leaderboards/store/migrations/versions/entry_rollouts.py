"""Entries store compact rollouts. Those that exist have none."""

from __future__ import annotations

from alembic import op
from sqlalchemy import Column, ForeignKey, Integer, LargeBinary, Text

revision = "3"
down_revision = "2"


def upgrade() -> None:
    attempt = ForeignKey("attempts.id", ondelete="CASCADE")
    op.create_table(
        "entry_rollouts",
        Column("attempt_id", Integer, attempt, primary_key=True, autoincrement=False),
        Column("scene", Text, primary_key=True),
        Column("position", Integer, nullable=False),
        Column("content", LargeBinary, nullable=False),
    )
