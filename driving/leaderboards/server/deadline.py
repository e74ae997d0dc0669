"""A time limit on receiving a request. uvicorn has none, and an app never sees a request with unfinished headers."""

from __future__ import annotations

import asyncio
import json
from typing import Any

import h11
from uvicorn.protocols.http.h11_impl import H11Protocol


class TimedProtocol(H11Protocol):
    """Closes a connection whose request is not whole `seconds` after its first byte, or after connecting."""

    def __init__(self, *, seconds: float, **settings: Any) -> None:
        super().__init__(**settings)
        self._seconds = seconds
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._time(True)

    def connection_lost(self, exc: Exception | None) -> None:
        self._time(False)
        super().connection_lost(exc)

    def handle_events(self) -> None:
        super().handle_events()
        # Between two requests nothing is buffered, and uvicorn's keep-alive timer runs instead.
        is_between = self.timeout_keep_alive_task is not None and not self.conn.trailing_data[0]
        self._time(self.conn.their_state is h11.SEND_BODY or (self.conn.their_state is h11.IDLE and not is_between))

    def _time(self, receiving: bool) -> None:
        if receiving and self._timer is None:
            self._timer = self.loop.call_later(self._seconds, self._expire)
        elif not receiving and self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _expire(self) -> None:
        if self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE):  # no answer has begun
            detail = (
                f"the request did not arrive within {self._seconds:g} s, the server's limit request_seconds. Check "
                "the network, or send less, as with a smaller --batch-size."
            )
            body = json.dumps({"detail": detail}).encode()
            head = f"content-type: application/json\r\ncontent-length: {len(body)}\r\nconnection: close"
            self.transport.write(f"HTTP/1.1 408 Request Timeout\r\n{head}\r\n\r\n".encode() + body)
        self.transport.abort()  # `close` would wait for a client that does not read
