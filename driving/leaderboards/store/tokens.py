"""Named tokens. Only their hashes are kept."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.engine import Connection

from driving.leaderboards.http_errors import Conflict, NotFound, Unauthorized
from driving.leaderboards.keys import digest_of, new_key
from driving.leaderboards.names import checked_name
from driving.leaderboards.store.attempts import iso_time
from driving.leaderboards.store.tables import tokens


class Caller(NamedTuple):
    name: str | None = None  # of the token, if one was shown
    admin: bool = False


def issue(connection: Connection, name: str, admin: bool, replace: bool) -> str:
    """A name keeps its entries and its used quota from one token to the next."""
    name, token = checked_name(name, "a token's name"), f"driving_{new_key()}"
    old = connection.execute(select(tokens).where(tokens.c.name == name)).first()
    if old is not None and old.revoked is None and not replace:
        raise Conflict(f"{name} has a token already. Add --replace to revoke it and issue another.")
    connection.execute(tokens.delete().where(tokens.c.name == name))
    connection.execute(tokens.insert().values(name=name, digest=digest_of(token), admin=admin, issued=time.time()))
    return token


def revoke(connection: Connection, name: str) -> None:
    chosen = tokens.update().where(tokens.c.name == checked_name(name, "a token's name"))
    if not connection.execute(chosen.values(revoked=time.time())).rowcount:
        raise NotFound(f"no token is named {name!r}. `driving leaderboard token list` names them.")


def listed(connection: Connection) -> list[dict[str, Any]]:
    return [
        {"name": row.name, "admin": row.admin, "issued": iso_time(row.issued), "revoked": iso_time(row.revoked)}
        for row in connection.execute(select(tokens).order_by(tokens.c.issued))
    ]


def bearer(connection: Connection, token: str) -> Caller:
    row = connection.execute(select(tokens).where(tokens.c.digest == digest_of(token))).first()
    if row is None or row.revoked is not None:
        raise Unauthorized("this token is unknown or revoked. Ask the administrator for another.")
    return Caller(row.name, row.admin)
