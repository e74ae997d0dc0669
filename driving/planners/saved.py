"""Plans that were made elsewhere, as a planner."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from driving.logs.navsim.submissions import Trajectory, read_submission
from driving.scene.actions import NAVSIM_TIMES, Plan
from driving.scene.observation import Observation
from driving.support.arrays import Array, checked
from driving.support.errors import InputError, one_line
from driving.support.files import MAX_UNPACKED_BYTES

_SUFFIXES = (".npz", ".pkl")
_FIX = "Write it with numpy.savez(path, **{token: poses}), where poses has the shape (8, 3)."


def plans_file(spec: Any) -> Path | None:
    """The file of saved plans that a PLANNER argument names, if it names one."""
    if not isinstance(spec, str) or not spec.lower().endswith(_SUFFIXES):
        return None
    path = Path(spec).expanduser().absolute()
    if not path.is_file():
        raise InputError(f"the saved plans {path} do not exist. Give --planner an .npz or a submission.pkl.")
    return path


class SavedPlans:
    """By scene id. A plan that is missing or malformed fails only its own scene."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._plans, self.team = (_read_npz(path), {}) if path.suffix.lower() == ".npz" else read_submission(path)
        if not self._plans:
            raise InputError(f"{path} holds no plans. {_FIX}")

    @property
    def ids(self) -> list[str]:
        return list(self._plans)

    def plan(self, observation: Observation) -> Plan:
        return self.plan_of(observation.scene_id)

    def plan_of(self, scene_id: str) -> Plan:
        if scene_id not in self._plans:
            raise InputError(f"{self.path.name} has no plan for it")
        poses, interval = self._plans[scene_id]
        name = f"its plan in {self.path.name}"
        if interval is None:
            return Plan(checked(name, poses, float, (8, 3)), NAVSIM_TIMES)
        poses = checked(name, poses, float, (None, 3))
        return Plan(poses, checked(f"the interval of {name}", interval, float, ()) * np.arange(1, len(poses) + 1))

    def plan_or_error(self, scene_id: str) -> Plan | InputError:
        try:
            return self.plan_of(scene_id)
        except InputError as error:
            return error

    def require_use_for(self, ids: list[str]) -> None:
        """Raises if not one of these scenes could be scored."""
        known = [scene_id for scene_id in ids if scene_id in self._plans]
        if not known:
            raise InputError(
                f"{self.path} has plans only for unknown tokens, such as {self.ids[0]!r}; the scenes have ids such as "
                f"{ids[0]!r}. Give the SCENES that the plans were made for."
            )
        if all(isinstance(self.plan_or_error(scene_id), InputError) for scene_id in known):
            raise InputError(f"no plan can be used. For {known[0]}, {self.plan_or_error(known[0])}. {_FIX}")


def _read_npz(path: Path) -> dict[str, Trajectory]:
    """Its plans have no interval of their own."""
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB")
            arrays = _arrays(map(archive.read, archive.infolist()))
            return {name.removesuffix(".npy"): (array, None) for name, array in zip(archive.namelist(), arrays)}
    except Exception as error:  # zipfile, zlib and numpy's header parser each raise their own
        raise InputError(f"{path} is not a readable file of plans ({one_line(error)}). {_FIX}") from error


def _arrays(files: Iterable[bytes]) -> Iterator[Array]:
    """Parsing a header takes longer than scoring a plan, so one that repeats the last is not parsed again."""
    header, last = b"", np.empty(0)
    for content in files:
        if header and last.flags.c_contiguous and content[: -last.nbytes] == header:
            yield np.frombuffer(content, last.dtype, offset=len(header)).reshape(last.shape)
        else:
            last = np.lib.format.read_array(io.BytesIO(content))
            header = content[: -last.nbytes] if content.endswith(last.tobytes()) else b""
            yield last
