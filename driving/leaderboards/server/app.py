"""Put the server together, and run it."""

from __future__ import annotations

import contextlib
import functools
import gc
import socket
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from driving import __version__
from driving.leaderboards.http_errors import Unavailable
from driving.leaderboards.names import printable
from driving.leaderboards.server import api, pages
from driving.leaderboards.server.access import Access, AccessMiddleware
from driving.leaderboards.server.batch_run import ScenesChanged
from driving.leaderboards.server.deadline import TimedProtocol
from driving.leaderboards.server.limits import Limits
from driving.leaderboards.server.submissions import SubmissionManager
from driving.leaderboards.server.suite_boards import SuiteBoardBuilder
from driving.leaderboards.store.database import Database
from driving.support.errors import InputError

_ABOUT = (
    "To submit: open a submission, begin each of its batches, answer each batch's questions until it is done, and "
    "finish. Every request may be repeated. Writing needs a token unless the server listens on loopback alone."
)
# A request makes thousands that die with it, and a full collection would hold up every client for 0.1 s.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_EXTRA_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "2"}}


def _answer_error(request: Request, error: Exception) -> Response:
    """A request's own content is never sent back: it may hold NaN, or be huge."""
    status, message = getattr(error, "status", 400), str(error)
    headers = dict(_EXTRA_HEADERS.get(status, {}))
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        status, message = 422, f"{'.'.join(map(str, first['loc']))[:200]}: {first['msg']}"
    elif isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, dict(error.headers or {})
    elif isinstance(error, ScenesChanged):
        print(error.cause, file=sys.stderr, flush=True)
    elif isinstance(error, Unavailable):
        print(message, file=sys.stderr, flush=True)
        message = "the server cannot reach its database. Try again shortly."
    message = printable(message, 1000)
    if request.scope["path"].startswith("/api/"):
        return JSONResponse({"detail": message}, status, headers)
    response = pages.page("error.html", status, code=status, message=message)
    response.headers.update(headers)
    return response


def make_app(database: Database, access: Access, limits: Limits) -> FastAPI:
    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with contextlib.closing(app.state.submissions):
            yield

    about: dict[str, Any] = {"title": "driving leaderboard", "version": __version__, "description": _ABOUT}
    app = FastAPI(docs_url=None, redoc_url=None, lifespan=lifespan, **about)  # FastAPI's own pages load from a CDN
    app.state.database, app.state.limits = database, limits
    app.state.submissions, app.state.suite_boards = (
        SubmissionManager(database, limits),
        SuiteBoardBuilder(database, limits),
    )
    app.include_router(api.router)
    app.include_router(pages.router)
    for kind in (InputError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _answer_error)
    app.add_middleware(AccessMiddleware, database=database, access=access, limits=limits, refuse=_answer_error)
    plain_schema = app.openapi

    def with_tokens() -> dict[str, Any]:
        schema = plain_schema()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return schema

    app.openapi = with_tokens  # type: ignore[method-assign]
    return app


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError, TypeError) as error:
        raise InputError(f"cannot listen on {host} port {port} ({error}). Give another --host or --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each small answer waits 40 ms
    return listener


def http_server(app: FastAPI) -> uvicorn.Server:
    quiet: dict[str, Any] = {"log_level": "warning", "access_log": False, "server_header": False}
    timeouts: dict[str, Any] = {"timeout_keep_alive": 75, "timeout_graceful_shutdown": 5}
    protocol: Any = functools.partial(TimedProtocol, seconds=app.state.limits.request_seconds)
    return uvicorn.Server(uvicorn.Config(app, http=protocol, proxy_headers=False, ws="none", **quiet, **timeouts))


def serve(
    database: Database,
    host: str,
    port: int,
    allowed_hosts: Sequence[str],
    require_token: bool,
    limits: Mapping[str, Any],
) -> None:
    access = Access(host, [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts, require_token)
    checked = Limits.of(limits)
    with listen(host, port) as listener, contextlib.suppress(KeyboardInterrupt):
        server = http_server(make_app(database, access, checked))
        shown = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}.get(host, host)
        print(
            f"Serving {database.label} at http://{f'[{shown}]' if ':' in shown else shown}:{listener.getsockname()[1]}"
        )
        if access.needs_token:
            print("Writing needs a token: `driving leaderboard token issue NAME` makes one.")
        sys.stdout.flush()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        server.run([listener])
