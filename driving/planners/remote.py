"""A planner in another interpreter. `runner.py` is the other end.

The modules in PORTABLE are sent there as source. They must run on Python 3.7, and import no others of ours.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import shutil
import subprocess
import sys
import weakref
from collections.abc import Mapping
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np

from driving.planners import runner
from driving.scene.actions import Control, Plan
from driving.scene.camera import BirdsEye, Camera
from driving.scene.observation import Command
from driving.scene.observation_spec import ObservationSpec
from driving.scene.road_map import AreaKind, LaneKind, LaneMark, Lanes, RoadMap
from driving.scene.route import Route
from driving.scene.scene import Scene
from driving.support.arrays import unchecked
from driving.support.errors import InputError
from driving.support.file_reads import note_states
from driving.support.files import PathLike

PORTABLE = (
    *(f"support.{name}" for name in ("arrays", "errors", "file_reads", "gpus", "plugins")),
    *(
        "scene.actions",
        "scene.camera",
        "scene.observation_spec",
        "scene.tracks",
        "simulators.carla.client",
        "planners.factory",
    ),
    *(f"planners.adapters.{name}" for name in ("navsim_agent", "nuplan_map", "nuplan_planner")),
    *(
        f"planners.adapters.leaderboard.{name}"
        for name in ("hero", "lifecycle", "navigation", "scenario_runner", "variables")
    ),
)
_ENUMS = (AreaKind, Command, LaneKind, LaneMark)
_ANSWERS = {kind.__name__: kind for kind in (BirdsEye, Camera, Control, ObservationSpec, Plan)}
_PIPE_BYTES, _F_SETPIPE_SZ = 1 << 20, 1031
_EXIT_GRACE = 2.0  # s for the runner's exit handlers


class RunnerLostError(Exception):
    """The other interpreter has ended."""


def find_python(name: PathLike) -> str:
    """An interpreter, a command on PATH, or an environment's folder. A link is kept, since it names the environment."""
    path = Path(name).expanduser()
    inside = [path / "bin" / "python", path / "Scripts" / "python.exe", path / "python.exe"]
    found = next(filter(None, map(shutil.which, map(os.path.abspath, [*inside, path]))), shutil.which(path))
    if found is None:
        raise InputError(f"--planner-python {name} is no program. Give an interpreter, such as myenv/bin/python.")
    return os.path.abspath(found)


def _sources() -> dict[str, tuple[str, str]]:
    paths = {name: Path(__file__).parents[1].joinpath(*name.split(".")).with_suffix(".py") for name in PORTABLE}
    return {f"driving.{name}": (str(path), path.read_text(encoding="utf-8")) for name, path in paths.items()}


def _end(process: Any) -> int:
    for pipe in (process.stdin, process.stdout):
        with contextlib.suppress(OSError):
            pipe.close()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_EXIT_GRACE)
    process.kill()
    return int(process.wait())


class RemotePlanner:
    """Has the methods that the planner has. A runner that was lost is started again for the next scene.

    It belongs to its worker's process group, so a runner that hangs is ended with the worker.
    """

    _process: Any

    def __init__(self, python: str, where: Path | str, name: str, label: str, arguments: Mapping[str, Any]) -> None:
        self._python, self._order = python, (str(where), isinstance(where, Path), name, label, dict(arguments))
        self._kept: dict[int, Any] = {}  # holding them keeps their ids their own
        try:
            about = self._start()
        except RunnerLostError as error:
            raise InputError(f"{error} while the planner was being loaded. Check that it runs there.") from error
        self.is_agent: bool = about["is_agent"]
        vars(self).update(about["traits"])
        for method in ("setup", "run_step") if self.is_agent else about["methods"]:
            setattr(self, method, functools.partial(self._call, method))

    def _start(self) -> dict[str, Any]:
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONHOME"}
        try:
            self._process = subprocess.Popen(
                [self._python, runner.__file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
            )
        except OSError as error:
            raise InputError(f"cannot start {self._python} ({error.strerror}). Check --planner-python.") from error
        self._close = weakref.finalize(self, _end, self._process)
        if sys.platform == "linux":
            import fcntl

            with contextlib.suppress(OSError):  # so that an observation goes through in one piece
                fcntl.fcntl(self._process.stdin, _F_SETPIPE_SZ, _PIPE_BYTES)
        # An environment may print as it starts.
        if runner.GREETING not in iter(self._process.stdout.readline, b""):
            raise InputError(
                f"{self._python} ended with status {self._close()} before it could run a planner. Give "
                "--planner-python an interpreter with Python 3.7 or later and numpy."
            )
        enums = {kind.__name__: {member.name: member.value for member in kind} for kind in _ENUMS}
        runner.send(self._process.stdin, (_sources(), enums))
        return self._ask("load", *self._order)

    def _begin(self, seed: int) -> None:
        """Before each scene."""
        if self._process.poll() is not None:
            self._close()
            self._start()
        self._kept.clear()
        self._ask("begin", seed)

    def destroy(self) -> None:
        if self._close.alive:
            self._call("destroy")

    def _call(self, method: str, *arguments: Any) -> Any:
        answer = self._ask("call", method, *arguments)
        if method == "plan_batch":
            return [InputError(one) if isinstance(one, str) else one for one in answer]
        return InputError(answer) if method.startswith("plan") and isinstance(answer, str) else answer

    def _ask(self, order: str, *arguments: Any) -> Any:
        message = order, runner.pack(arguments, self._encode)
        try:
            runner.send(self._process.stdin, message)
            fine, answer, files = runner.receive(self._process.stdout)
        except (EOFError, OSError, ValueError):
            self._close()
            code = self._process.returncode
            ending = f"was killed by signal {-code}" if code < 0 else f"ended with status {code}"
            raise RunnerLostError(f"the interpreter {self._python} {ending}") from None
        note_states(files)
        if not fine:
            raise InputError(answer)
        return runner.unpack(answer, _decode)

    def _encode(self, value: Any) -> Any:
        name = type(value).__name__
        if isinstance(value, IntEnum):
            return "enum", name, int(value)
        if hasattr(value, "_asdict"):
            return "named", name, runner.pack(value._asdict(), self._encode)
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if not dataclasses.is_dataclass(value):
            raise InputError(f"a {name} cannot be sent to another interpreter. Give the planner plain values.")
        if id(value) in self._kept:
            return "kept", id(value)
        record = "record", name, runner.pack(_fields_of(value), self._encode)
        if not isinstance(value, (RoadMap, Route, Scene)):
            return record
        self._kept[id(value)] = value
        return "kept", id(value), record


def _fields_of(value: Any) -> dict[str, Any]:
    fields = {name: getattr(value, name) for name in value.__dataclass_fields__ if name != "live"}  # kernels' tables
    if isinstance(value, Route):
        fields["_line"] = np.vstack([value.arcs, *value.path_index.segments[:, :2].T, value.path_index.heading])
    if isinstance(value, Lanes):
        fields.update(successors=value.successors, predecessors=value.predecessors)
    return fields


def _decode(_tag: str, name: str, fields: Any) -> Any:
    """The same classes have checked these in the runner."""
    return unchecked(_ANSWERS[name], **runner.unpack(fields, _decode))
