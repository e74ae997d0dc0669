"""The rollouts that an entry stores, so that any two entries of a board can be played on the same scenes."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from driving.leaderboards import wire
from driving.leaderboards.keys import digest_of
from driving.leaderboards.store.boards import Board
from driving.leaderboards.store.entry_rollouts import MOST_BYTES, StoredRollout
from driving.runs.rollouts import FORMAT, load_all_plans, rollout_path
from driving.runs.statistics import Entry
from driving.support.arrays import Array
from driving.support.files import read_npz, write_npz

MOST_SCENES = 1000
_PRECISION = 1e-3  # m, rad, s and their rates
_COARSER = {"plan_poses": 1e-2}  # plans are most of a rollout, and are only drawn
_LARGEST = 1e9  # a plan may hold any finite number


def shared_order(board: Board, pins: Sequence[Entry]) -> dict[str, int]:
    """The position of each scene whose rollout is stored. By hash, so that those of a large board are a fair sample."""
    scenes = sorted((pin["id"] for pin in pins if "hash" in pin), key=digest_of) if board.replays else []
    return {scene: position for position, scene in enumerate(scenes[:MOST_SCENES])}


def compact_rollouts(
    mode: str, order: Mapping[str, int], folder: Path, scenes: Sequence[Entry]
) -> Iterator[StoredRollout]:
    """Of those `scenes` of the run in `folder` that `order` has, until an entry would be full."""
    driven = [scene["id"] for scene in scenes if scene["status"] == "ok" and scene["id"] in order]
    kind, size = "rollout" if mode == "closed-loop" else "plan", 0
    token_plans = load_all_plans(folder) if driven else {}
    for scene in sorted(driven, key=order.__getitem__):
        if (path := rollout_path(folder, scene)).exists():
            header, arrays = read_npz(path, kind, FORMAT)
        elif scene in token_plans:
            header, arrays = {"format": FORMAT}, {"poses": token_plans[scene][:, :3], "times": token_plans[scene][:, 3]}
        else:
            continue
        content = _compressed({"kind": kind, "format": header["format"]}, arrays)
        if (size := size + len(content)) > MOST_BYTES:
            return
        yield StoredRollout(scene, order[scene], content)


def write_rollout(folder: Path, scene: str, content: bytes) -> None:
    """As a file of a run in `folder`."""
    stored = wire.loads(zlib.decompress(content))
    rounded = {name: _decoded(**fields) for name, fields in stored["rounded"].items()}
    write_npz(rollout_path(folder, scene), stored["header"], {**stored["exact"], **rounded})


def _compressed(header: Mapping[str, Any], arrays: Mapping[str, Array]) -> bytes:
    """One-shot plans stay exact, since their replays simulate them again."""
    rounded = {
        name: _encoded(values, _COARSER.get(name, _PRECISION))
        for name, values in arrays.items()
        if header["kind"] == "rollout" and values.dtype.kind == "f" and values.size
    }
    exact = {name: values for name, values in arrays.items() if name not in rounded}
    return zlib.compress(wire.dumps({"header": header, "exact": exact, "rounded": rounded}))


def _encoded(values: Array, unit: float) -> dict[str, Any]:
    """Second differences along each column are small, and their bytes compress well when sorted by significance."""
    columns = np.moveaxis(np.nan_to_num(values.astype(float)).clip(-_LARGEST, _LARGEST), -1, 0)
    changes = np.diff(np.rint(columns.ravel() / unit).astype("<i8"), 2, prepend=[0, 0])
    zigzag = (changes << 1) ^ (changes >> 63)
    planes = zigzag.view(np.uint8).reshape(-1, 8).T
    return {"shape": columns.shape, "unit": unit, "planes": planes[: max((int(zigzag.max()).bit_length() + 7) // 8, 1)]}


def _decoded(shape: Sequence[int], unit: float, planes: Array) -> Array:
    zigzag = (planes.astype(np.int64) << 8 * np.arange(len(planes))[:, None]).sum(0)
    changes = (zigzag >> 1) ^ -(zigzag & 1)
    return np.ascontiguousarray(np.moveaxis(unit * changes.cumsum().cumsum().reshape(shape), 0, -1))
