"""Failed scenes count in the sub-scores of stored entries. The tables stay as they are."""

from __future__ import annotations

from alembic import op

from driving.leaderboards.store.recount import recount_sub_scores

revision = "2"
down_revision = "1"


def upgrade() -> None:
    recount_sub_scores(op.get_bind())
