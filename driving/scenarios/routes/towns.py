"""Finding a town's OpenDRIVE file, and reading it only once."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from pathlib import Path

from driving.logs.opendrive.reader import has_carla_name, read_town_arrays
from driving.logs.opendrive.town import Town
from driving.scene.versions import SUITE_VERSION
from driving.support.errors import InputError
from driving.support.file_reads import file_hash
from driving.support.files import cache_folder, child, read_npz, write_npz

CACHE_VERSION = 2  # raise it whenever the reader's output changes

_SUFFIXES = (".xodr", ".xodr.gz")


def find_town(name: str, maps: Path) -> Path:
    """In any letter case. A layered town, such as Town10HD_Opt, has the roads of the plain one."""
    plain = name[:-4] if name.lower().endswith("_opt") else name
    try:
        # CARLA's own Maps folder has them in OpenDrive/, and each large town's in a folder of its own.
        folders = [child(maps, plain, "OpenDrive"), child(maps, "OpenDrive")]
        paths = [path for folder in [*filter(Path.is_dir, folders), maps] for path in sorted(folder.iterdir())]
        files = {path.name.lower(): path for path in paths if path.is_file()}
    except OSError as error:
        raise InputError(
            f"cannot look for the town {name} in {maps} ({error.strerror}). Give --maps the folder with {plain}.xodr."
        ) from error
    for stem in (name, plain, f"{plain}_Opt"):
        for suffix in _SUFFIXES:
            if (stem + suffix).lower() in files:
                return files[(stem + suffix).lower()]
    raise InputError(
        f"the town {name} is not in {maps}. Put {plain}.xodr or {plain}.xodr.gz there, or give --maps another folder. "
        "CARLA keeps these files under CarlaUE4/Content/Carla/Maps."
    )


def load_town(path: Path, version: int = SUITE_VERSION) -> Town:
    """From memory, else from the cache, else from the file."""
    try:
        status = path.stat()
        return _load(path.parent.resolve() / path.name, status.st_mtime_ns, status.st_size, version)
    except OSError as error:
        raise InputError(f"cannot read the map {path} ({error.strerror}). Check the file.") from error


def forget_towns() -> None:
    """Free the towns that are kept in memory."""
    _load.cache_clear()


@functools.lru_cache(maxsize=2)
def _load(path: Path, _modified: int, _size: int, version: int) -> Town:
    cached = cache_folder() / "towns" / f"{file_hash(path)[:32]}{'-carla' * has_carla_name(path)}-{CACHE_VERSION}.npz"
    town = _from_cache(cached, version)
    if town is not None:
        return town
    with _one_at_a_time(cached.with_suffix(".lock")):
        town = _from_cache(cached, version)
        if town is None:
            arrays = read_town_arrays(path)
            town = Town.from_arrays(arrays, version)
            with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
                write_npz(cached, {"kind": "town", "format": CACHE_VERSION}, arrays)
    return town


def _from_cache(path: Path, version: int) -> Town | None:
    """None if it is absent or damaged."""
    try:
        return Town.from_arrays(read_npz(path, "town", CACHE_VERSION)[1], version)
    except (ValueError, LookupError, TypeError):
        return None


@contextlib.contextmanager
def _one_at_a_time(lock_file: Path) -> Iterator[None]:
    """Lets a second worker wait for the first one's result. Without a lock both read the map, to the same effect."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):
                lock_file.parent.mkdir(parents=True, exist_ok=True)
                fcntl.flock(stack.enter_context(lock_file.open("w")), fcntl.LOCK_EX)
        yield
