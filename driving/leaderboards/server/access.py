"""What every request passes before its body is read: its host, its origin, its rate, its token and its size."""

from __future__ import annotations

import socket
from collections.abc import Sequence
from typing import Callable

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from driving.leaderboards.hosts import as_address, is_loopback, without_port
from driving.leaderboards.http_errors import Forbidden, HttpError, TooLarge, Unauthorized
from driving.leaderboards.server.limits import SMALL_BODY, Limits, RateLimiter
from driving.leaderboards.store import tokens
from driving.leaderboards.store.database import Database

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = [(b"content-security-policy", _POLICY.encode()), (b"x-content-type-options", b"nosniff")]
_OF_PROXIES = ("forwarded", "x-forwarded-for", "x-real-ip")


class Access:
    """Who may reach a server that listens on `host`."""

    def __init__(self, host: str = "127.0.0.1", allowed_hosts: Sequence[str] = (), require_token: bool = False) -> None:
        self._names = {without_port(name) for given in allowed_hosts for name in given.split(",")} - {""}
        self._is_open = not is_loopback(host)
        # Another name for a server on loopback is a proxy's, and behind that is anyone.
        self.needs_token = require_token or self._is_open or not all(map(is_loopback, self._names))
        self._names |= {host.lower(), socket.gethostname().lower()} if self._is_open else set()

    def knows(self, host: str) -> bool:
        """Another site can point its own name at us, and so read our pages. It cannot do that with an address."""
        return is_loopback(host) or bool({host, "*"} & self._names) or (self._is_open and as_address(host) is not None)


class AccessMiddleware:
    def __init__(
        self,
        app: ASGIApp,
        database: Database,
        access: Access,
        limits: Limits,
        refuse: Callable[[Request, HttpError], Response],
    ) -> None:
        self._app, self._database, self._access, self._limits, self._refuse = app, database, access, limits, refuse
        self._reads, self._writes = (
            RateLimiter(limits.reads_a_minute, "reads"),
            RateLimiter(limits.writes_a_minute, "writes"),
        )
        self._steps = RateLimiter(limits.steps_a_minute, "steps")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        try:
            receive = await self._admit(scope, receive)
        except HttpError as refusal:
            return await self._refuse(Request(scope), refusal)(scope, receive, with_headers)
        await self._app(scope, receive, with_headers)

    async def _admit(self, scope: Scope, receive: Receive) -> Receive:
        headers, client = Headers(scope=scope), (scope.get("client") or ("",))[0]
        if not self._access.knows(host := without_port(headers.get("host", ""))):
            raise HttpError(f"this server is not known as {host[:100]!r}. Start it with that name as --allowed-host.")
        if scope["method"] in ("GET", "HEAD"):
            self._reads.spend(client)
            return receive
        is_step = "/batches/" in scope["path"]
        (self._steps if is_step else self._writes).spend(client)
        origin = headers.get("origin")
        is_foreign = origin is not None and origin.partition("://")[2].lower() != headers.get("host", "").lower()
        if is_foreign or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            raise Forbidden("another site's page may not write here")
        scope["state"] = {**scope.get("state", {}), "caller": await self._caller(headers)}
        return await _read_whole(headers, receive, self._limits.body_bytes if is_step else SMALL_BODY)

    async def _caller(self, headers: Headers) -> tokens.Caller:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return await run_in_threadpool(self._bearer, token.strip())
        if self._access.needs_token or any(name in headers for name in _OF_PROXIES):
            raise Unauthorized(
                "writing here needs a token. Ask the administrator for one, and set DRIVING_TOKEN to it."
            )
        return tokens.Caller()

    def _bearer(self, token: str) -> tokens.Caller:
        with self._database.reading() as connection:
            return tokens.bearer(connection, token)


async def _read_whole(headers: Headers, receive: Receive, limit: int) -> Receive:
    """A body need not say its length, so it is counted as it comes."""
    too_large = TooLarge(f"the request is larger than {limit} bytes. Send less, as with a smaller --batch-size.")
    if int(headers.get("content-length", 0)) > limit:
        raise too_large
    body, message = bytearray(), {"more_body": True}
    while message.get("more_body"):
        message = dict(await receive())
        if message["type"] == "http.disconnect":  # also when the request ran out of time
            raise HttpError("the request was cut short. Send it again.")
        body += message.get("body", b"")  # type: ignore[arg-type]
        if len(body) > limit:
            raise too_large
    unread = [{**message, "body": bytes(body)}]

    async def again() -> Message:
        return unread.pop() if unread else await receive()

    return again
