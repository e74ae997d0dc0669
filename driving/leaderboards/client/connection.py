"""Requests to a server. Every one may be repeated, so they are, until a server that went away is back."""

from __future__ import annotations

import contextlib
import json
import math
import os
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import httpx

from driving.leaderboards.hosts import is_loopback
from driving.leaderboards.keys import read_secret
from driving.leaderboards.names import printable
from driving.support.errors import InputError, one_line
from driving.support.files import PathLike

KEY_HEADER = "Submission-Key"
_WAIT, _FIRST_WAIT = 300.0, 10.0  # s; a server that has never answered is more likely a slip in its URL
_SLOWEST_ANSWER = 900.0  # s; the first may wait for kernels to compile, and for a batch of scenes to load
_LONGEST_PAUSE = 2.0
_RETRIED = (408, 429, 502, 503, 504)


@dataclass
class Connection:
    url: str
    token: str | None = field(repr=False)
    wait: float
    first_wait: float

    @classmethod
    @contextlib.contextmanager
    def to(cls, url: str, token: str | None, token_file: PathLike | None, wait: float | None) -> Iterator[Connection]:
        if wait is not None and not 0 <= wait < math.inf:
            raise InputError(f"--wait must be 0 or more seconds, not {wait}")
        waits = (_WAIT, _FIRST_WAIT) if wait is None else (wait, wait)
        connection = cls(_checked_url(url), _find_token(token, token_file), *waits)
        try:
            yield connection
        finally:
            if "_client" in vars(connection):
                connection._client.close()

    def for_worker(self) -> Connection:
        return Connection(self.url, self.token, self.wait, self.wait)

    @cached_property
    def _client(self) -> httpx.Client:
        url = httpx.URL(self.url)
        return httpx.Client(
            headers={"Authorization": f"Bearer {self.token}"} if self.token else {},
            timeout=httpx.Timeout(_SLOWEST_ANSWER, connect=10.0),
            trust_env=not is_loopback(url.host),  # a proxy cannot reach this machine's loopback
        )

    def send(self, method: str, path: str, body: Any = None, key: str | None = None) -> httpx.Response:
        headers = {"Content-Type": "application/json", **({KEY_HEADER: key} if key else {})}
        content = None if body is None else json.dumps(body, separators=(",", ":"))
        failing_since, pause = None, 0.05
        while True:
            try:
                response = self._client.request(method, f"{self.url}/api{path}", content=content, headers=headers)
                self.first_wait = self.wait
                if response.status_code not in _RETRIED:
                    break
                cause = _error_message(response)
            except httpx.RequestError as error:
                cause = one_line(error)
            if failing_since is None:
                failing_since = time.monotonic()
                if self.first_wait:
                    print(f"Waiting for {self.url} ({cause})", file=sys.stderr, flush=True)
            if time.monotonic() - failing_since >= self.first_wait:
                fix = "Check --server and that it runs, and repeat the command; finished work is kept."
                raise InputError(f"{self.url} does not answer ({cause}). {fix}")
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        if not response.is_success:
            raise InputError(f"{self.url}: {_error_message(response)}")
        return response

    def ask(self, method: str, path: str, body: Any = None, key: str | None = None) -> Mapping[str, Any]:
        """For answers in JSON."""
        with contextlib.suppress(json.JSONDecodeError, UnicodeDecodeError):
            if isinstance(answer := self.send(method, path, body, key).json(), dict):
                return answer
        raise InputError(f"{self.url} does not answer as a leaderboard does. Check --server.")


def _error_message(response: httpx.Response) -> str:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        return printable(str(response.json()["detail"]), 1000)
    if response.is_redirect:
        return f"it redirects to {printable(response.headers.get('location', ''), 200)}. Give --server that address."
    return f"it answered with status {response.status_code}. Check that --server names a leaderboard."


def _checked_url(url: str) -> str:
    with contextlib.suppress(httpx.InvalidURL, ValueError):
        parsed = httpx.URL(url.strip())
        is_plain = not (parsed.query or parsed.fragment or parsed.userinfo) and (parsed.port or 0) < 2**16
        if parsed.scheme in ("http", "https") and parsed.host and is_plain:
            return str(parsed).rstrip("/")
    raise InputError("--server is not a server's address. Write it as in --server http://127.0.0.1:8000.")


def _find_token(token: str | None, file: PathLike | None) -> str | None:
    """Flags come before the environment."""
    if not token and file is None:
        token, file = os.environ.get("DRIVING_TOKEN"), os.environ.get("DRIVING_TOKEN_FILE") or None
    token = token.strip() if token else None if file is None else read_secret(file, "--token-file")
    if token and not (token.isascii() and token.isprintable()):
        raise InputError("the token has characters that no token has. Copy it again.")
    return token or None
