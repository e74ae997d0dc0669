"""Which files the user's code reads and imports. This module is portable: see `driving.planners.remote`."""

from __future__ import annotations

import builtins
import contextlib
import hashlib
import io
import os
import re
import stat
import sys
import sysconfig
import threading
from collections.abc import Iterable, Mapping
from typing import Any, Callable

# A file's `size`, `modified` time and maybe `sha256`; or one of the next two.
State = Mapping[str, Any]
ABSENT: State = {"absent": True}
OUTPUT: State = {"output": True}  # the code writes it, so it is no input

WEIGHTS = re.compile(r"\.(safetensors|onnx|pt|pth|ckpt|bin|h5|hdf5|keras|gguf|engine|plan|tflite|pb|npz|npy)$", re.I)
# Compiled libraries open these without Python seeing it.
_OPENED_NATIVELY = (b".safetensors", b".onnx", b".pt", b".h5", b".hdf5", b".gguf", b".tflite")
_TEXTS = (".py", ".json", ".toml", ".txt", ".yaml", ".yml")
LARGEST_HASHED, MOST_HASHED = 256 << 20, 4 << 30  # bytes of one file, and of all; beyond, size and time must do

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_STANDARD = sysconfig.get_path("stdlib") + os.sep
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/")
_INSTALLED = re.compile(r"[/\\](site|dist)-packages[/\\]")
_NO_INPUT = re.compile(r"__pycache__|\.(dist|egg)-info[/\\]|python\d+\.zip$")
_WRITING = os.O_WRONLY | os.O_CREAT  # not O_RDWR alone, with which numpy maps an array

_active: list[FileReads] = []
_thread = threading.local()  # `busy` while the hook itself reads a file
_hooked: list[bool] = []


def file_hash(path: str | os.PathLike[str]) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            digest.update(block)
    return digest.hexdigest()


def state_of(path: str, largest_hashed: float = LARGEST_HASHED) -> State | None:
    """None for what is no regular file."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return None
        state: dict[str, Any] = {"size": status.st_size, "modified": status.st_mtime_ns}
        return {**state, "sha256": file_hash(path)} if status.st_size <= largest_hashed else state
    except (OSError, ValueError):
        return ABSENT


def is_installed(path: str) -> bool:
    return bool(_INSTALLED.search(path)) or path.startswith(_STANDARD)


def is_users(path: str) -> bool:
    """Whether code from this file is neither ours nor a library's."""
    return not (is_installed(path) or path.startswith((_PACKAGE, "<frozen")))


class FileReads:
    """Notes each file that is opened or imported inside its `with` blocks, as the file is at that moment.

    With `users_only`, a file counts if it is the user's source, or if such source opened it.
    """

    def __init__(self, skipped: Iterable[str | os.PathLike[str]] = (), users_only: bool = False) -> None:
        self._skipped = (*_SYSTEM, _PACKAGE, *(os.path.abspath(folder) + os.sep for folder in skipped))
        self._users_only, self._room = users_only, MOST_HASHED
        self._known: dict[str, State] = {}
        self._new: dict[str, State] = {}
        self._modules = set(sys.modules)
        self.on_output: Callable[[], None] = lambda: None  # a file that counted as an input is written

    def __enter__(self) -> FileReads:
        if not _hooked:
            _hooked.append(True)
            getattr(sys, "addaudithook", _wrap_open)(_hear)
        _active.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _active.remove(self)

    def take(self) -> dict[str, State]:
        """What has been noted since the last call, by absolute path."""
        if not hasattr(sys, "addaudithook") and len(sys.modules) != len(self._modules):
            imported, self._modules = set(sys.modules) - self._modules, set(sys.modules)
            for file in (getattr(sys.modules.get(name), "__dict__", {}).get("__file__") for name in imported):
                if isinstance(file, str):
                    self.note(file)
        new, self._new = self._new, {}
        return new

    def note(self, file: str | os.PathLike[str], is_output: bool = False) -> None:
        path = os.path.abspath(file)
        known = self._known.get(path)
        is_standard = path.startswith(_STANDARD) and not _INSTALLED.search(path)
        if known == OUTPUT or is_standard or path.startswith(self._skipped) or _NO_INPUT.search(path):
            return
        was_busy, _thread.busy = getattr(_thread, "busy", False), True
        try:
            state = OUTPUT if is_output else state_of(path, -1)
            if state is None or (known is not None and all(known.get(key) == state[key] for key in state)):
                return
            if "size" in state and state["size"] <= min(LARGEST_HASHED, self._room):
                self._room -= state["size"]
                state = state_of(path) or state
            named = _weights_named_by(path) if "size" in state else []
        finally:
            _thread.busy = was_busy
        self._known[path] = self._new[path] = state
        if is_output and known is not None:
            self.on_output()
        for weights in named:
            self.note(weights)


def _weights_named_by(path: str) -> list[str]:
    """Those that the user's source or config names, or that lie by a Hugging Face model's config."""
    folder = os.path.dirname(path)
    found = weights_in(folder) if os.path.basename(path) == "config.json" else []
    if path.endswith(_TEXTS) and not is_installed(path):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            words = set(re.split(rb"[\s\"'`=,(){}\[\]]+", file.read(1 << 20)))
            names = (os.path.expanduser(os.fsdecode(word)) for word in words if word.endswith(_OPENED_NATIVELY))
            found += [os.path.join(base, name) for name in names for base in (folder, os.curdir)]
    return [name for name in found if os.path.isfile(name)]


def weights_in(folder: str) -> list[str]:
    with contextlib.suppress(OSError):
        return sorted(os.path.join(folder, name) for name in os.listdir(folder) if WEIGHTS.search(name))
    return []


def note_read(file: str | os.PathLike[str]) -> None:
    """For a file that compiled code is about to open."""
    for reads in _active[-1:]:
        if not reads._users_only:
            reads.note(file)


def note_states(states: Mapping[str, State]) -> None:
    """What another interpreter has read on this one's behalf."""
    for reads in _active[-1:]:
        reads._new.update(states)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if not _active or event not in ("open", "exec", "import", "os.rename", "ctypes.dlopen"):
        return
    is_code, is_output = event in ("exec", "import"), event == "os.rename"
    if event == "open":
        file, is_output = arguments[0], bool(arguments[2] & _WRITING)
    elif event == "exec":
        file = getattr(arguments[0], "co_filename", None)
    else:  # a compiled module, a library, or a file's new name
        file = arguments[event != "ctypes.dlopen"]
    if getattr(_thread, "busy", False) or not isinstance(file, (str, bytes, os.PathLike)):
        return
    reads, path = _active[-1], os.fsdecode(file)
    if event not in ("open", "os.rename") and not os.path.isfile(path):
        return
    if not reads._users_only or (is_users(os.path.abspath(path)) if is_code else _is_users_call()):
        reads.note(path, is_output)


def _is_users_call() -> bool:
    """Whether the user's code is nearer on the stack than ours or an import."""
    frame: Any = sys._getframe(2)
    while frame is not None and is_installed(frame.f_code.co_filename) and _PACKAGE not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame is not None and is_users(frame.f_code.co_filename)


def _wrap_open(hear: Any) -> None:
    """Python 3.7 has no audit hooks."""
    plain = builtins.open

    def heard(file: Any, mode: str = "r", *arguments: Any, **options: Any) -> Any:
        hear("open", (file, mode, _WRITING * bool(set(mode) & set("wax"))))
        return plain(file, mode, *arguments, **options)

    builtins.open = io.open = heard  # type: ignore[assignment]
