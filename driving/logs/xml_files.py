"""Other people's XML: read as a stream, in any Unicode encoding, plain or gzipped, and never with entities."""

from __future__ import annotations

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from driving.support.arrays import LARGEST_VALUE
from driving.support.errors import InputError, one_line

MAX_DEPTH = 32
MAX_CHILD_BYTES = 16 << 20  # one child of the root is in memory at a time

_CHUNK_BYTES = 1 << 18
_WIDE_STARTS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16, whose mark it starts with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
    b"<\0": "utf-16-le",
    b"\0<": "utf-16-be",
}
_READ_ERRORS = (OSError, EOFError, zlib.error, expat.ExpatError, ValueError, LookupError)


def read_children(path: Path, root: str, what: str, max_bytes: int) -> Iterator[Element]:
    """The children of the root element, one at a time. `what` names the kind of file, as in "a route file"."""
    splitter = _Splitter(path, root, what)
    total = unfinished = 0
    try:
        for chunk in _chunks(path):
            total, unfinished = total + len(chunk), unfinished + len(chunk)
            if total > max_bytes:
                raise InputError(f"{path} holds more than {max_bytes >> 20} MiB, the limit for {what}. Split it.")
            if unfinished > MAX_CHILD_BYTES:
                raise InputError(f"{path} has an element of more than {MAX_CHILD_BYTES >> 20} MiB. Split or remove it.")
            splitter.parser.Parse(chunk, not chunk)
            if splitter.finished:
                children, splitter.finished, unfinished = splitter.finished, [], 0
                yield from children
    except InputError:
        raise
    except _READ_ERRORS as error:
        raise InputError(f"{path} is not readable XML ({one_line(error)}). Correct or replace the file.") from error


def root_tag(path: Path) -> str | None:
    """The root element's name, from the start of the file alone, which need not be well formed. None if it has none."""
    try:
        start = next(_chunks(path))
    except _READ_ERRORS:
        return None
    text = start if isinstance(start, str) else start.decode("latin-1")
    if not text.lstrip().startswith("<"):
        return None
    # A DOCTYPE names the root too, so such a file is recognised, and then refused with the reason.
    found = re.search(r"<(?:!DOCTYPE\s+)?([A-Za-z_][\w.:-]*)", re.sub(r"(?s)<!--.*?(?:-->|\Z)", "", text))
    return found[1] if found else None


def number(element: Element, name: str, default: float | None = None, largest: float = LARGEST_VALUE) -> float:
    """A finite attribute. The ValueError names it, and the caller adds the file."""
    text = element.get(name)
    if text is None:
        if default is None:
            raise ValueError(f"<{element.tag}> has no `{name}`")
        return default
    try:
        value = float(text)
    except ValueError:
        value = float("nan")
    if not abs(value) <= largest:
        raise ValueError(f"<{element.tag}> has {name}={text[:40]!r}, which is not a number within {largest:g}")
    return value


def _chunks(path: Path) -> Iterator[bytes | str]:
    """The last is empty. Text where the bytes show the encoding, because editors leave the declaration as it was."""
    with path.open("rb") as raw:
        file: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        chunk = file.read(_CHUNK_BYTES)
        encoding = next((name for start, name in _WIDE_STARTS.items() if chunk.startswith(start)), None)
        if encoding is None and re.match(rb"(?i)<\?xml[^>]*utf-?(16|32)", chunk):
            encoding = "utf-8"
        decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
        while chunk:
            content = decoder.decode(chunk) if decoder else chunk
            if content:
                yield content
            chunk = file.read(_CHUNK_BYTES)
        yield decoder.decode(b"", final=True) if decoder else b""


class _Splitter:
    """Builds a tree for each child of the root."""

    def __init__(self, path: Path, root: str, what: str) -> None:
        self._path, self._root, self._what = path, root, what
        self._depth = 0
        self._builder = TreeBuilder()
        self.finished: list[Element] = []
        self.parser = expat.ParserCreate()
        self.parser.buffer_text = True
        self.parser.StartDoctypeDeclHandler = self._refuse_doctype
        self.parser.StartElementHandler = self._start
        self.parser.EndElementHandler = self._end

    def _refuse_doctype(self, *_: Any) -> None:
        raise InputError(f"{self._path} has a DOCTYPE, which can declare entities that are unsafe to read. Remove it.")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth == 1:
            if tag != self._root:
                raise InputError(
                    f"{self._path} is not {self._what}: its root is <{tag[:40]}>, not <{self._root}>. Check the path."
                )
            return
        if self._depth == 2:
            self._builder = TreeBuilder()
            self.parser.CharacterDataHandler = self._builder.data
        elif self._depth > MAX_DEPTH:
            raise InputError(f"{self._path} nests elements more than {MAX_DEPTH} deep. Correct or replace the file.")
        self._builder.start(tag, attributes)

    def _end(self, tag: str) -> None:
        self._depth -= 1
        if self._depth:
            element = self._builder.end(tag)
            if self._depth == 1:
                self.parser.CharacterDataHandler = None
                self.finished.append(element)
