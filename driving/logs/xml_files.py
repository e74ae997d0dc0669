"""Other people's XML: read as a stream, plain or gzipped, and never with entities."""

from __future__ import annotations

import contextlib
import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from driving.support.arrays import LARGEST_VALUE
from driving.support.errors import InputError, one_line

MAX_DEPTH = 32
MAX_PART_BYTES = 16 << 20
MAX_PART_ELEMENTS = 200_000

_CHUNK_BYTES = 1 << 18
_ONE_BYTE = re.compile(r"iso-8859-\d+|latin-?\d|(windows-|cp)125\d", re.IGNORECASE)
_READ_ERRORS = (OSError, EOFError, zlib.error, expat.ExpatError, LookupError)


class XmlFormat(NamedTuple):
    what: str  # as in "a route file"
    root: str | None  # None: any
    parts: tuple[str, ...]  # the elements to read, at any depth
    max_bytes: int  # unpacked
    encoding: str | None = None  # in place of the declared one; expat knows UTF-16 all the same


def read_parts(path: Path, form: XmlFormat) -> Iterator[Element]:
    """One at a time, so that a large file is never in memory whole."""
    splitter = _Splitter(path, form)
    total = unfinished = 0
    try:
        size = path.stat().st_size
        for chunk in _chunks(path):
            total, unfinished = total + len(chunk), unfinished + len(chunk)
            if max(size, total) > form.max_bytes:
                raise InputError(
                    f"{path} holds more than {form.max_bytes >> 20} MiB, the limit for {form.what}. Split it."
                )
            if unfinished > MAX_PART_BYTES:
                raise InputError(f"{path} has an element of more than {MAX_PART_BYTES >> 20} MiB. Split or remove it.")
            splitter.parser.Parse(chunk, not chunk)
            if splitter.finished:
                parts, splitter.finished, unfinished = splitter.finished, [], 0
                yield from parts
    except _READ_ERRORS as error:
        raise InputError(
            f"{path} is not readable XML ({one_line(error)}). Correct the file, and save it as UTF-8."
        ) from error


def first_elements(path: Path) -> list[tuple[str, dict[str, str]]]:
    """The tags and attributes at the start of a file, up to its first fault. Any byte passes for a character."""
    found: list[tuple[str, dict[str, str]]] = []
    parser = expat.ParserCreate("iso-8859-1")
    parser.StartElementHandler = lambda tag, attributes: found.append((tag, attributes))

    def doctype(root: str, _system: Any, _public: Any, has_declarations: bool) -> None:
        found.append((root, {}))
        if has_declarations:
            raise expat.ExpatError

    parser.StartDoctypeDeclHandler = doctype
    with contextlib.suppress(*_READ_ERRORS):
        parser.Parse(next(_chunks(path)))
    return found


def _declared_encoding(path: Path) -> str:
    """An editor that saves UTF-8 as UTF-16, or back, leaves the declaration, so expat is left to tell those apart."""
    declared, parser = ["utf-8"], expat.ParserCreate("iso-8859-1")
    parser.XmlDeclHandler = lambda _version, encoding, _standalone: declared.append(encoding or "utf-8")
    with contextlib.suppress(*_READ_ERRORS):
        parser.Parse(next(_chunks(path))[:1000])
    return declared[-1] if _ONE_BYTE.fullmatch(declared[-1]) else "utf-8"


def number(element: Element, name: str, default: float | None = None, largest: float = LARGEST_VALUE) -> float:
    """A finite attribute; an empty one is absent. The ValueError names it, and the caller adds the file."""
    text = element.get(name)
    if not text:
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


def _chunks(path: Path) -> Iterator[bytes]:
    """The last is empty."""
    with path.open("rb") as raw:
        file: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        if start := file.read(_CHUNK_BYTES).lstrip():  # CARLA allows blank lines before the declaration
            yield start
        yield from iter(lambda: file.read(_CHUNK_BYTES), b"")
        yield b""


class _Splitter:
    """Builds a tree for each part."""

    def __init__(self, path: Path, form: XmlFormat) -> None:
        self._path, self._form = path, form
        self._depth = self._elements = 0
        self._part_depth = 0  # of the part that is open, or 0
        self._builder = TreeBuilder()
        self.finished: list[Element] = []
        self.parser = expat.ParserCreate(form.encoding or _declared_encoding(path))
        self.parser.buffer_text = True
        self.parser.StartDoctypeDeclHandler = self._doctype
        self.parser.StartElementHandler = self._start
        self.parser.EndElementHandler = self._end

    def _doctype(self, _root: str, _system: Any, _public: Any, has_declarations: bool) -> None:
        if has_declarations:
            raise InputError(f"{self._path} has a DOCTYPE that can declare entities, which are unsafe. Remove it.")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        self._elements += 1
        if self._depth == 1 and self._form.root not in (None, tag):
            raise InputError(
                f"{self._path} is not {self._form.what}: its root is <{tag[:40]}>, not <{self._form.root}>. "
                "Check the path."
            )
        if self._depth > MAX_DEPTH:
            raise InputError(f"{self._path} nests elements more than {MAX_DEPTH} deep. Correct or replace the file.")
        if self._elements > MAX_PART_ELEMENTS:
            raise InputError(f"{self._path} has more than {MAX_PART_ELEMENTS:,} elements inside one. Split it.")
        if not self._part_depth:
            if tag not in self._form.parts:
                return
            self._builder, self._part_depth, self._elements = TreeBuilder(), self._depth, 0
            self.parser.CharacterDataHandler = self._builder.data
        self._builder.start(tag, attributes)

    def _end(self, tag: str) -> None:
        if self._part_depth:
            element = self._builder.end(tag)
            if self._depth == self._part_depth:
                self._part_depth = self._elements = 0
                self.parser.CharacterDataHandler = None
                self.finished.append(element)
        self._depth -= 1
