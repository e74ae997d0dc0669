"""A run's rollouts, one file a scene. Agents that followed their log are left out, since the scene has them."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from driving.runs.folder import ROLLOUTS
from driving.scene.actions import Plan
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.scene.tracks import Signals, Tracks
from driving.support.files import read_npz, write_npz

FORMAT = 1
_AGENT_PARTS = ("states", "z", "valid")


def file_stem(scene_id: str) -> str:
    """A name that every file system takes, and that no other id shares."""
    readable = re.sub(r"[^A-Za-z0-9_.@+-]", "_", scene_id)[:100].lstrip(".")
    return f"{readable}-{hashlib.sha256(scene_id.encode()).hexdigest()[:10]}"


def rollout_path(folder: Path, scene_id: str) -> Path:
    return folder / ROLLOUTS / f"{file_stem(scene_id)}.npz"


def logged_agents(scene: Scene, states: int) -> Tracks:
    return scene.tracks._padded(scene.start + states).select(steps=slice(scene.start, None))


def save_rollout(folder: Path, scene: Scene, origin: Mapping[str, Any], rollout: Rollout) -> None:
    logged, agents = logged_agents(scene, len(rollout.ego)), rollout.agents
    moved = np.flatnonzero((agents.states != logged.states).any((1, 2)) | (agents.valid != logged.valid).any(1))
    arrays = {"ego": rollout.ego, "ego_z": rollout.ego_z, "signals": rollout.signals.states, "agents": moved}
    arrays.update({f"agent_{name}": getattr(agents, name)[moved] for name in _AGENT_PARTS})
    write_npz(rollout_path(folder, scene.id), {"kind": "rollout", "format": FORMAT, **origin}, arrays)


def load_rollout(folder: Path, scene: Scene) -> Rollout:
    _, arrays = read_npz(rollout_path(folder, scene.id), "rollout", FORMAT)
    logged = logged_agents(scene, len(arrays["ego"]))
    parts = {name: getattr(logged, name).copy() for name in _AGENT_PARTS}
    for name, part in parts.items():
        part[arrays["agents"]] = arrays[f"agent_{name}"]
    agents = Tracks(size=logged.size, kind=logged.kind, ids=logged.ids, **parts)
    return Rollout(arrays["ego"], arrays["ego_z"], agents, Signals(scene.signals.lane, arrays["signals"]))


def save_plan(folder: Path, scene_id: str, origin: Mapping[str, Any], plan: Plan) -> None:
    """A one-shot rollout follows from its plan."""
    header = {"kind": "plan", "format": FORMAT, **origin}
    write_npz(rollout_path(folder, scene_id), header, {"poses": plan.poses, "times": plan.times})


def load_plan(folder: Path, scene_id: str) -> Plan | None:
    path = rollout_path(folder, scene_id)
    return Plan(**read_npz(path, "plan", FORMAT)[1]) if path.exists() else None
