"""NAVSIM's `submission.pkl`, read and written without NAVSIM."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from driving.logs.navsim.records import SAMPLING, STAND_INS, TRAJECTORY, interpreting
from driving.logs.pickles import read_pickle
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.support.files import write_atomically

ONE_STAGE, FIRST_STAGE, SECOND_STAGE = "predictions", "first_stage_predictions", "second_stage_predictions"
# What we call a field, and what the file does.
TEAM = {**{key: key for key in ("team_name", "authors", "email", "institution")}, "country": "country / region"}

Trajectory = tuple[Any, Any]  # poses (n, 3), and the seconds between them
_PROTOCOL = 3


def read_submission(path: Path) -> tuple[dict[str, Trajectory], dict[str, str]]:
    """The first seed's trajectories by token, unchecked, and the team."""
    content = read_pickle(path, STAND_INS, quick=True)
    with interpreting(path, "a NAVSIM submission", "Give a submission.pkl, or an .npz of token to (8, 3) poses."):
        stages = [content[key] for key in (ONE_STAGE, FIRST_STAGE, SECOND_STAGE) if key in content]
        if not stages:
            raise InputError(f"it has neither {ONE_STAGE} nor {FIRST_STAGE}")
        first_seeds = [stage if isinstance(stage, dict) else stage[0] for stage in stages if len(stage)]
        plans = {str(token): _unpacked(plan) for seed in first_seeds for token, plan in seed.items()}
        return plans, {ours: content[key] for ours, key in TEAM.items() if isinstance(content.get(key), str)}


def _unpacked(plan: Any) -> Trajectory:
    return getattr(plan, "poses", plan), getattr(getattr(plan, "trajectory_sampling", None), "interval_length", None)


def write_submission(path: Path, stages: Mapping[str, Mapping[str, Trajectory]], team: Mapping[str, str]) -> None:
    """The pickle is put together by hand: its classes are not here, and numpy 1 cannot load the arrays of numpy 2."""
    items = [(key, _plain(team.get(ours, ""))) for ours, key in TEAM.items()]
    for key, plans in stages.items():
        seed = _dict((token, _trajectory(*plan)) for token, plan in plans.items())
        items.append((key, pickle.EMPTY_LIST + seed + pickle.APPEND))
    write_atomically(path, pickle.PROTO + bytes([_PROTOCOL]) + _dict(items) + pickle.STOP)


def _plain(value: Any) -> bytes:
    return pickle.dumps(value, _PROTOCOL)[2:-1]


def _name(name: str) -> bytes:
    return pickle.GLOBAL + "\n".join([*name.rsplit(".", 1), ""]).encode()


def _dict(items: Iterable[tuple[str, bytes]]) -> bytes:
    return pickle.EMPTY_DICT + b"".join(_plain(key) + value + pickle.SETITEM for key, value in items)


def _tuple(*items: bytes) -> bytes:
    return pickle.MARK + b"".join(items) + pickle.TUPLE


def _object(name: str, fields: bytes) -> bytes:
    return _name(name) + pickle.EMPTY_TUPLE + pickle.NEWOBJ + fields + pickle.BUILD


_FLOAT64 = _name("numpy.dtype") + _plain(("f8", False, True)) + pickle.REDUCE
_FLOAT64 += _plain((3, "<", None, None, None, -1, -1, 0)) + pickle.BUILD
_NEW_ARRAY = _name("numpy.core.multiarray._reconstruct")
_NEW_ARRAY += _tuple(_name("numpy.ndarray"), _plain((0,)), _plain(b"b")) + pickle.REDUCE


def _trajectory(poses: Array, interval: float) -> bytes:
    values = _plain(np.asarray(poses, "<f8").tobytes())
    array = _NEW_ARRAY + _tuple(_plain(1), _plain((len(poses), 3)), _FLOAT64, _plain(False), values) + pickle.BUILD
    sampling = {"num_poses": len(poses), "time_horizon": round(len(poses) * interval, 9), "interval_length": interval}
    return _object(TRAJECTORY, _dict([("poses", array), ("trajectory_sampling", _object(SAMPLING, _plain(sampling)))]))
