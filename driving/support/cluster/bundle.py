"""Files that are sent to a node. They are written under a scratch folder there, which stands for the driver's root."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from driving.support.errors import InputError
from driving.support.file_reads import ABSENT, State, is_installed, state_of

MOST_BYTES = 100 << 20
SCRATCH_VARIABLE = "DRIVING_NODE_SCRATCH"
FOR_RUN, FOR_TASK = "run", "task"  # the two roots in a worker's scratch folder


def under_root(root: Path, path: Path | str) -> Path:
    return root.joinpath(*Path(path).parts[1:])


def of_task(path: Path | str) -> Path:
    """In a worker on a node: the path of a file that came with the task."""
    return under_root(Path(os.environ[SCRATCH_VARIABLE], FOR_TASK), path)


def as_the_driver_sees(states: dict[str, State]) -> dict[str, State]:
    """Of the files that a worker has read. A node's libraries are its own, and so is what it lacks."""
    if SCRATCH_VARIABLE not in os.environ:
        return states
    root = os.path.join(os.environ[SCRATCH_VARIABLE], FOR_RUN)
    kept = {path: state for path, state in states.items() if state != ABSENT and not is_installed(path)}
    return {path.removeprefix(root): state for path, state in kept.items()}


def of_this_machine(states: dict[str, State]) -> dict[str, State]:
    """In the driver: those of a node's files that it can check later. A copy has a time of its own."""
    here = {path: state for path, state in states.items() if os.path.isfile(path)}
    unhashed = (path for path, state in here.items() if "size" in state and "sha256" not in state)
    return {**here, **{path: state_of(path, -1) or ABSENT for path in unhashed}}


def write_files(root: Path, files: dict[str, bytes]) -> None:
    for path, content in files.items():
        copy = under_root(root, path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)


class Shipped:
    """Among a factory's arguments, a path in the bundle. It arrives as the text of its path there, and `suffix`."""

    def __init__(self, path: Path, suffix: str = "", kind: type = str) -> None:
        self._parts = os.path.abspath(path), suffix, kind

    def __reduce__(self) -> tuple[Any, ...]:
        return _path_on_node, self._parts


def _path_on_node(path: str, suffix: str, kind: type) -> Any:
    copy = under_root(Path(os.environ[SCRATCH_VARIABLE], FOR_RUN), path)
    return kind(f"{copy if copy.exists() else path}{suffix}")


class FileBundle(NamedTuple):
    """What every worker needs. All paths are the driver's, and absolute."""

    folder: str  # the working directory
    files: dict[str, bytes]
    needed: dict[str, int | None]  # what a node must have itself: a file's size, or None for anything
    wanted: list[str]  # too large to send, and perhaps never opened

    def unpack(self, root: Path) -> Path:
        """Returns the folder to work in. A node that has the same files uses its own, and the files beside them."""
        for path, size in self.needed.items():
            if not os.path.exists(path) or size not in (None, os.path.getsize(path)):
                raise InputError(
                    f"{path} {'differs' if os.path.exists(path) else 'is missing'}. Folders, logs and files over "
                    f"{MOST_BYTES >> 20} MB in all are not sent. Mount or copy it at that path on every node."
                )
        if os.path.isdir(self.folder) and all(_has_content(path, content) for path, content in self.files.items()):
            return Path(self.folder)
        write_files(root, self.files)
        under_root(root, self.folder).mkdir(parents=True, exist_ok=True)
        for path in sorted([*self.needed, *self.wanted]):
            link = under_root(root, path)
            if os.path.exists(path) and not link.exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path)
        return under_root(root, self.folder)


def _has_content(path: str, content: bytes) -> bool:
    try:
        return os.path.getsize(path) == len(content) and Path(path).read_bytes() == content
    except OSError:
        return False


def pack(files: Iterable[Path] = (), optional: Iterable[Path] = (), present: Iterable[Path | str] = ()) -> FileBundle:
    """`files` are sent, smallest first, or else must be on the nodes, as `present` must. `optional` go if they fit."""
    bundle, room = FileBundle(os.getcwd(), {}, {os.path.abspath(path): None for path in present}, []), MOST_BYTES
    for group, is_needed in ((files, True), (optional, False)):
        for size, path in sorted({(os.path.getsize(path), os.path.abspath(path)) for path in group}):
            if path in bundle.files:
                continue
            if size <= room and os.path.isfile(path) and os.access(path, os.R_OK):
                bundle.files[path], room = Path(path).read_bytes(), room - size
            elif is_needed:
                bundle.needed[path] = size
            else:
                bundle.wanted.append(path)
    return bundle
