"""Listing and downloading the files of a public S3 bucket, over a connection that may fail."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Callable, NamedTuple, TypeVar
from urllib.parse import quote
from xml.etree import ElementTree

import httpx

from driving.support.errors import InputError, one_line

PAUSES = (0.25, 0.5, 1.0, 2.0, 4.0)  # s before each further try
MAX_PAGE_BYTES = 16 << 20

_TIMEOUT = httpx.Timeout(30.0, connect=10.0)
_LONGEST_PAUSE = 60.0  # s, whatever the server asks for
_TEMPORARY = (408, 429, 500, 502, 503, 504)

T = TypeVar("T")


class RemoteFile(NamedTuple):
    key: str
    size: int  # bytes


class DownloadError(InputError):
    """The message is only the address and the cause."""


class Setback(Exception):
    """A failure that another try may not meet."""

    def __init__(self, cause: str, pause: float = 0.0) -> None:
        super().__init__(cause)
        self.pause = pause


class Bucket:
    """Threads may share one."""

    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        # Sizes and ranges count the bytes as they are stored.
        self._client = httpx.Client(timeout=_TIMEOUT, headers={"Accept-Encoding": "identity"})
        self.stopped = threading.Event()  # makes the downloads that are under way give up

    def close(self) -> None:
        self._client.close()

    def files(self, prefix: str) -> Iterator[RemoteFile]:
        """In the order of their keys. A page is asked for only when it is needed."""
        query, tokens = {"list-type": "2", "prefix": prefix}, set()
        while True:
            found, token = self._retried(f"{self._url}/", lambda: parse_listing(self._page(query)))
            yield from found
            if token is None:
                return
            if token in tokens:
                raise DownloadError(f"{self._url}/: its listing goes round in a circle")
            tokens.add(token)
            query["continuation-token"] = token

    def download(self, file: RemoteFile, target: Path) -> None:
        """The file gets its name only once it is whole. Until then it is hidden, and a later call goes on from it."""
        draft, url = target.with_name(f".{target.name}.part"), f"{self._url}/{quote(file.key)}"
        target.parent.mkdir(parents=True, exist_ok=True)
        self._retried(url, lambda: self._complete(url, draft, file.size))
        os.replace(draft, target)

    def _retried(self, url: str, attempt: Callable[[], T]) -> T:
        pauses = iter(PAUSES)
        while True:
            try:
                return attempt()
            except (Setback, httpx.RequestError) as error:
                pause = next(pauses, None)
                if pause is None or self.stopped.wait(max(pause, getattr(error, "pause", 0.0))):
                    cause = str(error) if isinstance(error, Setback) else one_line(error, 160)
                    raise DownloadError(f"{url}: {cause}, after {len(PAUSES) + 1} tries") from error

    def _go_on(self) -> None:
        """Once stopped, a download must not touch its file, which a later call may be writing."""
        if self.stopped.is_set():
            raise Setback("stopped")

    def _page(self, query: dict[str, str]) -> bytes:
        with self._client.stream("GET", f"{self._url}/", params=query) as response:
            _require_success(response)
            content = bytearray()
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > MAX_PAGE_BYTES:
                    raise DownloadError(f"{self._url}/: a page of its listing is over {MAX_PAGE_BYTES >> 20} MiB")
        return bytes(content)

    def _complete(self, url: str, draft: Path, size: int) -> None:
        have = draft.stat().st_size if draft.exists() else 0
        have = have if have < size else 0
        with self._client.stream("GET", url, headers={"Range": f"bytes={have}-"} if have else {}) as response:
            self._go_on()
            partial, span = response.status_code == 206, response.headers.get("Content-Range")
            if response.status_code == 416 or (partial and span != f"bytes {have}-{size - 1}/{size}"):
                draft.unlink(missing_ok=True)
                raise Setback("the server sent another part than was asked for")
            _require_success(response)
            have = have if partial else 0
            with draft.open("ab" if partial else "wb") as file:
                for chunk in response.iter_bytes():
                    self._go_on()
                    have += file.write(chunk)
                    if have > size:
                        break
        if have != size:
            draft.unlink()  # The answer was complete, so it was not this file.
            raise Setback(f"the server sent {'more' if have > size else 'less'} than the {size} bytes that it lists")


def _require_success(response: httpx.Response) -> None:
    cause, pause = f"HTTP {response.status_code} {response.reason_phrase}", response.headers.get("Retry-After", "")
    if response.status_code in _TEMPORARY:
        raise Setback(cause, min(float(pause), _LONGEST_PAUSE) if pause.isdecimal() else 0.0)
    if not response.is_success:
        raise DownloadError(f"{response.url.copy_with(query=None)}: {cause}")


def parse_listing(content: bytes) -> tuple[list[RemoteFile], str | None]:
    """The files on a page of ListObjectsV2, and the next page's token."""
    try:
        # Entities, which can swell without bound, need a DOCTYPE; so that none hides, the text is taken as UTF-8.
        text = content.decode("utf-8-sig")
        root = None if "<!DOCTYPE" in text else ElementTree.fromstring(text)
        if root is None or root.tag.rpartition("}")[2] != "ListBucketResult":
            raise ValueError("it is another document")
        entries = root.findall("{*}Contents")
        files = [RemoteFile(entry.findtext("{*}Key", ""), int(entry.findtext("{*}Size", ""))) for entry in entries]
        token = root.findtext("{*}NextContinuationToken") or None
        if token is None and root.findtext("{*}IsTruncated") == "true":
            raise ValueError("it is cut short, and names no next page")
    except (ValueError, LookupError, ElementTree.ParseError) as error:
        raise Setback(f"the answer is no bucket listing ({one_line(error, 80)})") from error
    return files, token
