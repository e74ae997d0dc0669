"""A run's rollouts, one file a scene. Agents that followed their log are left out, since the scene has them."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from driving.runs.folder import ROLLOUTS
from driving.scene.actions import Control, Plan
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene, replayed_tracks
from driving.scene.tracks import Signals, Tracks
from driving.support.arrays import Array, unchecked
from driving.support.files import read_npz, write_npz

FORMAT = 1
DRIVEN_MODES = ("closed-loop", "chained")  # whose runs store a drive; the others store plans
_ALL_PLANS = "plans.npz"
_AGENT_PARTS = ("states", "z", "valid")
_MOST_UNCOMPRESSED = 32_000  # bytes of agents and signals
_MOST_EXACT = 200_000  # states of agents; more are kept to a thousandth


def file_stem(scene_id: str) -> str:
    """A name that every file system takes, and that no other id shares."""
    readable = re.sub(r"[^A-Za-z0-9_.@+-]", "_", scene_id)[:100].lstrip(".")
    return f"{readable}-{hashlib.sha256(scene_id.encode()).hexdigest()[:10]}"


def rollout_path(folder: Path, scene_id: str) -> Path:
    return folder / ROLLOUTS / f"{file_stem(scene_id)}.npz"


def save_rollout(folder: Path, scene: Scene, origin: Mapping[str, Any], rollout: Rollout) -> None:
    logged, agents = replayed_tracks(scene, len(rollout.ego)), rollout.agents
    moved = np.flatnonzero((agents.states != logged.states).any((1, 2)) | (agents.valid != logged.valid).any(1))
    signals = rollout.signals.states.astype(np.int8)
    arrays = {"ego": rollout.ego, "ego_z": rollout.ego_z, "signals": signals, "agents": moved}
    parts = {name: getattr(agents, name)[moved] for name in _AGENT_PARTS}
    arrays.update({f"agent_{name}": part for name, part in _compact(parts).items()})
    # The ego's states and plans hardly shrink, and compressing them would take as long as driving them.
    compressed = parts["states"].nbytes + signals.nbytes > _MOST_UNCOMPRESSED
    arrays.update(_plan_arrays(rollout.plans))
    write_npz(rollout_path(folder, scene.id), {"kind": "rollout", "format": FORMAT, **origin}, arrays, compressed)


def _plan_arrays(answers: Sequence[Plan | Control | None]) -> dict[str, Array]:
    """`plan_sizes` (K,) has each step's number of poses: 0 for a Control, and -1 for no answer.

    Times that all plans share are written once.
    """
    if not answers:
        return {}
    plans = [answer for answer in answers if isinstance(answer, Plan)]
    poses, times = [plan.poses for plan in plans], [plan.times for plan in plans]
    alike = len({one.tobytes() for one in {id(one): one for one in times}.values()}) == 1
    sizes, controls = list(map(len, poses)), []
    if len(plans) < len(answers):
        sizes = [len(answer.times) if isinstance(answer, Plan) else -(answer is None) for answer in answers]
        controls = [(answer.acceleration, answer.steering) for answer in answers if isinstance(answer, Control)]
    return {
        "plan_sizes": np.array(sizes, np.int16),
        "plan_poses": np.concatenate([np.zeros((0, 3)), *poses]).astype(np.float32),
        "plan_times": times[0] if alike else np.concatenate([np.zeros(0), *times]),
        "controls": np.array(controls, float).reshape(-1, 2),
    }


def _plans_of(arrays: Mapping[str, Array]) -> tuple[Plan | Control | None, ...]:
    if "plan_sizes" not in arrays:
        return ()
    sizes, poses = arrays["plan_sizes"], arrays["plan_poses"].astype(float)
    times = np.resize(arrays["plan_times"], len(poses))
    controls = iter(arrays["controls"].tolist())
    return tuple(
        unchecked(Plan, poses=poses[end - size : end], times=times[end - size : end])
        if size > 0
        else (None if size else Control(*next(controls)))
        for size, end in zip(sizes.tolist(), np.cumsum(sizes.clip(0), dtype=np.int64).tolist())
    )


def _compact(parts: dict[str, Array]) -> dict[str, Array]:
    """A long route's agents as whole thousandths from each present state to the next, which compress well."""
    valid = parts["valid"]
    if valid.sum() <= _MOST_EXACT:
        return parts
    thousandths = np.rint(1000 * np.vstack([parts["states"][valid].T, parts["z"][valid]])).astype(np.int64)
    changes = np.diff(thousandths, prepend=0)
    return {"valid": valid, "changes": changes.astype(np.int32) if np.abs(changes).max() < 2**31 else changes}


def read_rollout(folder: Path, scene: Scene) -> Rollout:
    _, arrays = read_npz(rollout_path(folder, scene.id), "rollout", FORMAT)
    logged = replayed_tracks(scene, len(arrays["ego"]))
    if "agent_changes" in arrays:
        columns = np.zeros((*arrays["agent_valid"].shape, 6))
        columns[arrays["agent_valid"]] = np.cumsum(arrays["agent_changes"], axis=1, dtype=np.int64).T / 1000
        arrays.update(agent_states=columns[..., :5], agent_z=columns[..., 5])
    parts = {name: getattr(logged, name).copy() for name in _AGENT_PARTS}
    for name, part in parts.items():
        part[arrays["agents"]] = arrays[f"agent_{name}"]
    agents = Tracks(size=logged.size, kind=logged.kind, ids=logged.ids, **parts)
    signals = Signals(scene.signals.lane, arrays["signals"])
    return Rollout(arrays["ego"], arrays["ego_z"], agents, signals, plans=_plans_of(arrays))


def read_transcript(folder: Path, scene_id: str, mode: str) -> list[dict[str, Any]]:
    """What a planner that answers in words said. A run of NAVSIM's tokens has no file for it."""
    path, kind = rollout_path(folder, scene_id), "rollout" if mode in DRIVEN_MODES else "plan"
    return list(read_npz(path, kind, FORMAT)[0].get("transcript", ())) if path.exists() else []


def save_plan(folder: Path, scene_id: str, origin: Mapping[str, Any], plan: Plan, **more: Array) -> None:
    """A one-shot rollout follows from its plan. Pseudo-simulation adds the plans of its other frames."""
    header = {"kind": "plan", "format": FORMAT, **origin}
    write_npz(rollout_path(folder, scene_id), header, {"poses": plan.poses, "times": plan.times, **more})


def save_all_plans(folder: Path, plans: Mapping[str, Array]) -> None:
    """A run of NAVSIM's tokens keeps its plans in one file, each as rows (n, 4) of x, y, heading and time."""
    offsets = np.cumsum([0, *map(len, plans.values())])
    arrays = {
        "ids": np.array(list(plans), str),
        "offsets": offsets,
        "rows": np.vstack([np.zeros((0, 4)), *plans.values()]),
    }
    write_npz(folder / ROLLOUTS / _ALL_PLANS, {"kind": "plans", "format": FORMAT}, arrays)


def load_all_plans(folder: Path) -> dict[str, Array]:
    """What `save_all_plans` was given. Other runs have none."""
    if not (folder / ROLLOUTS / _ALL_PLANS).exists():
        return {}
    _, arrays = read_npz(folder / ROLLOUTS / _ALL_PLANS, "plans", FORMAT)
    return dict(zip(arrays["ids"].tolist(), np.split(arrays["rows"], arrays["offsets"][1:-1])))


def _among_all_plans(folder: Path, scene_id: str) -> Plan | None:
    if not (folder / ROLLOUTS / _ALL_PLANS).exists():
        return None
    _, arrays = read_npz(folder / ROLLOUTS / _ALL_PLANS, "plans", FORMAT)
    for i in np.flatnonzero(arrays["ids"] == scene_id):
        rows = arrays["rows"][arrays["offsets"][i] : arrays["offsets"][i + 1]]
        return Plan(rows[:, :3], rows[:, 3])
    return None


def load_plan(folder: Path, scene_id: str) -> Plan | None:
    if not rollout_path(folder, scene_id).exists():
        return _among_all_plans(folder, scene_id)
    arrays = load_plan_arrays(folder, scene_id)
    return Plan(arrays["poses"], arrays["times"])


def load_plan_arrays(folder: Path, scene_id: str) -> dict[str, Array]:
    return read_npz(rollout_path(folder, scene_id), "plan", FORMAT)[1]
