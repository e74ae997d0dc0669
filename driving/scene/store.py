"""A folder of prepared scenes, memory-mapped and indexed by id.

`data.bin` holds blobs, each written once however many scenes share it. `index.jsonl` has a line for each scene,
added after its blobs, so an interrupted store is whole up to its last line.
"""

from __future__ import annotations

import hashlib
import json
import math
import mmap
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from driving.compiled.jit import kernel
from driving.compiled.pack import ALIGNMENT
from driving.scene.files import flatten, unflatten
from driving.scene.road_map import RoadMap
from driving.scene.scene import Scene
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.support.files import Journal, read_journal, read_json, require_format, write_json

FORMAT = 1
MARKER, INDEX, DATA = "store.json", "index.jsonl", "data.bin"

Span = list[int]  # a blob's offset, length and checksum


class Failure(NamedTuple):
    """A scene or a log that could not be converted."""

    rank: float  # it comes before the scenes of this rank and later
    id: str
    reason: str


@kernel
def _checksum(words: Array) -> int:
    """Fletcher's sums over 64-bit words: as fast as memory, where a CRC would cost more than the scoring."""
    plain = weighted = np.uint64(len(words))
    for word in words:
        plain += word
        weighted += plain
    return np.int64((plain ^ (weighted * np.uint64(0x9E3779B97F4A7C15))) >> np.uint64(1))  # type: ignore[return-value]


def _encode(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> bytes:
    table = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
    parts = [json.dumps([header, table]).encode(), b"\n", *(array.tobytes() for array in arrays.values())]
    return zlib.compress(b"".join(parts), 1)


def _decode(blob: Array) -> dict[str, Any]:
    content = zlib.decompressobj().decompress(blob.data)
    offset = content.index(b"\n") + 1
    values, table = json.loads(content[:offset])
    for name, dtype, shape in table:
        values[name] = np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape).copy()
        values[name].setflags(write=False)  # so that the scene need not copy it again
        offset += values[name].nbytes
    return values


def scene_blobs(scene: Scene) -> tuple[bytes, bytes]:
    """A scene without its map, and the map."""
    header, arrays = flatten(scene)
    road = {name: arrays.pop(name) for name in list(arrays) if name.startswith("road_map.")}
    return _encode(header, arrays), _encode({}, road)


class StoreWriter:
    """Appends to a new or interrupted store."""

    def __init__(self, folder: Path, settings: Mapping[str, Any]) -> None:
        self._folder, self._header = folder, {"format": FORMAT, **settings}
        write_json(folder / MARKER, {**self._header, "complete": False})
        self._index = Journal(folder / INDEX)
        self.entries = self._index.entries
        self._data = (folder / DATA).open("ab")
        self._data.write(bytes(-self._data.tell() % ALIGNMENT))
        self._known: dict[bytes, Span] = {}

    def moved_to(self, folder: Path) -> StoreWriter:
        """Goes on with this closed store, whose files are now there."""
        writer = StoreWriter(folder, self._header)
        writer._known = self._known
        return writer

    def put(self, blob: bytes) -> Span:
        key = hashlib.sha256(blob).digest()
        if key not in self._known:
            padded = blob + bytes(-len(blob) % ALIGNMENT)
            self._known[key] = [self._data.tell(), len(padded), _checksum(np.frombuffer(padded, np.uint64))]
            self._data.write(padded)
        return self._known[key]

    def commit(self, entry: dict[str, Any]) -> None:
        self._data.flush()
        self._index.append(entry)
        self.entries.append(entry)

    def close(self, complete: bool, failed: Sequence[Failure] = ()) -> None:
        self._data.close()
        self._index.close()
        listed = [failure._asdict() for failure in sorted(failed)]
        write_json(self._folder / MARKER, {**self._header, "complete": complete, "failed": listed})


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.header = read_json(folder / MARKER)
        require_format(folder / MARKER, self.header.get("format"), FORMAT)
        if not self.header.get("complete"):
            raise InputError(f"{folder} was not converted to the end. Run the same `driving data convert` again.")
        try:
            self.entries = {e["id"]: e for e in sorted(read_journal(folder / INDEX)[0], key=lambda e: e["rank"])}
            self.failed = [Failure(**failure) for failure in self.header.get("failed", ())]
            self.failed += [Failure(math.inf, *pair) for pair in self.header.get("failed_tokens", {}).items()]
            with (folder / DATA).open("rb") as file:
                self._bytes = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise self._damaged() from error
        self._verified: set[int] = set()
        self._last_map: tuple[Span, RoadMap] | None = None

    def _damaged(self) -> InputError:
        return InputError(f"the store {self.folder} is damaged or cut short. Convert it again, with --overwrite.")

    def blob(self, span: Span) -> Array:
        """Mapped bytes. Kernels trust them, so each blob is checked on its first use."""
        offset, length, checksum = span
        blob = self._bytes[offset : offset + length]
        if offset not in self._verified:
            if not 0 < length == len(blob) or length % ALIGNMENT or _checksum(blob.view(np.uint64)) != checksum:
                raise self._damaged()
            self._verified.add(offset)
        return blob

    def scene(self, scene_id: str) -> Scene:
        entry = self.entries.get(scene_id)
        if entry is None:
            raise InputError(f"the store {self.folder} no longer holds {scene_id!r}. Convert its source again.")
        last = self._last_map
        if last is None or last[0] != entry["map"]:
            last = self._last_map = entry["map"], unflatten(_decode(self.blob(entry["map"])), "road_map")
        return unflatten({**_decode(self.blob(entry["scene"])), "road_map": last[1]})
