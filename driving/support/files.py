"""Where we keep things, and writing files so that a crash never leaves half of one."""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import os
import sys
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, Union

import numpy as np
import platformdirs

from driving.support.arrays import Array
from driving.support.errors import InputError, one_line
from driving.support.imports import uncollected

PathLike = Union[str, "os.PathLike[str]"]

MAX_UNPACKED_BYTES = 4 << 30
LOCK_FILE = ".lock"


def cache_folder() -> Path:
    home = os.environ.get("DRIVING_HOME")
    return Path(home).expanduser() / "cache" if home else platformdirs.user_cache_path("driving")


def data_folder() -> Path:
    """For what is not safe to delete, as the cache is."""
    home = os.environ.get("DRIVING_HOME")
    return Path(home).expanduser() if home else platformdirs.user_data_path("driving")


def text_hash(text: str) -> str:
    """To name a file in the cache."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def child(folder: Path, *names: str) -> Path:
    """A path inside it, in whatever letter case each of its parts has there."""
    for name in names:
        children = folder.iterdir() if folder.is_dir() else ()
        folder = next((one for one in children if one.name.lower() == name.lower()), folder / name)
    return folder


def write_atomically(path: Path, content: bytes | str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        os.replace(draft, path)
    except BaseException as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        if isinstance(error, OSError) and error.errno and error.filename is None:  # as when the disk is full
            error.filename = str(path)
        raise


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """A JSON object from a file in UTF-8, -16 or -32, with or without a byte order mark."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not readable JSON ({one_line(error)}). Restore or replace the file.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} does not hold a JSON object. Restore or replace the file.")
    return content


def require_format(path: Path, found: Any, supported: int) -> None:
    if found != supported:
        fix = "Upgrade driving." if isinstance(found, int) and found > supported else "It was not written by driving."
        raise InputError(f"{path} has format {found!r}, and this version reads format {supported}. {fix}")


def write_npz(path: Path, header: Mapping[str, Any], arrays: Mapping[str, Array], compressed: bool = True) -> None:
    """Arrays, and a JSON header as the text array `header`."""
    content = io.BytesIO()
    members: dict[str, Any] = {"header": np.array(json.dumps(header)), **arrays}
    (np.savez_compressed if compressed else np.savez)(content, **members)
    write_atomically(path, content.getvalue())


def read_npz(path: Path, kind: str, version: int) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header and arrays of a file from `write_npz`, whose header says that it is of this kind and version."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB")
        with np.load(path, allow_pickle=False) as content:
            arrays = {name: _member(content, name) for name in content}
        header = json.loads(str(arrays.pop("header", "{}")))
    except Exception as error:  # zipfile, zlib and numpy's header parser each raise their own
        raise InputError(f"{path} is not a readable {kind} file ({one_line(error)}). Write it again.") from error
    if not isinstance(header, dict) or header.get("kind") != kind:
        raise InputError(f"{path} is not a {kind} file: it has no such header. See docs/formats.md.")
    require_format(path, header.get("format"), version)
    return header, arrays


def _member(content: Mapping[str, Array], name: str) -> Array:
    """numpy parses headers with `ast`, which some Pythons fail if another thread parses too (CPython's gh-106905)."""
    while True:
        try:
            return content[name]
        except SystemError as error:
            if "recursion depth mismatch" not in str(error):
                raise


def read_journal(path: Path) -> tuple[list[dict[str, Any]], int]:
    """The entries of a file of JSON lines, and their length in bytes. A line cut short by a crash is left out."""
    content = path.read_bytes() if path.exists() else b""
    whole = content[: content.rfind(b"\n") + 1]
    try:
        with uncollected():
            return [json.loads(line) for line in whole.splitlines()], len(whole)
    except ValueError as error:
        raise InputError(f"{path} is damaged ({one_line(error)}). Make it again, with --overwrite.") from error


class Journal:
    """A file of JSON lines that grows by whole lines, so that interrupted work can go on from it."""

    def __init__(self, path: Path) -> None:
        self.entries, length = read_journal(path)
        self._file = path.open("ab")
        self._file.truncate(length)

    def append(self, entry: Mapping[str, Any]) -> None:
        self._file.write(json.dumps(entry, allow_nan=False).encode() + b"\n")
        self._file.flush()

    def close(self) -> None:
        self._file.close()


@contextlib.contextmanager
def claim_folder(folder: Path, marker: str, what: str) -> Iterator[None]:
    """Hold an output folder against other writers. It must be new, empty, or hold our file `marker`."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    if folder.exists() and not (folder / marker).exists() and any(p.name[0] != "." for p in folder.iterdir()):
        raise InputError(f"{folder} holds other files, and is not {what}. Give --out a new or empty folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / LOCK_FILE).open("a")
    except OSError as error:
        raise InputError(f"cannot write to {folder} ({error.strerror}). Give --out a writable folder.") from error
    with lock:
        if not try_lock(lock):
            raise InputError(f"another process is writing to {folder}. Wait, or use another --out.")
        yield


def try_lock(file: IO[Any]) -> bool:
    """False if another process has the file locked. The lock lasts until the file is closed."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # some network file systems have no locks
            return not isinstance(error, BlockingIOError)
    return True
