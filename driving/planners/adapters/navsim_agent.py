"""A NAVSIM `AbstractAgent` as a planner. Its sensor files are read by NAVSIM's own code."""

from __future__ import annotations

import copy
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from driving.scene.actions import Plan
from driving.support.arrays import to_numpy
from driving.support.errors import InputError
from driving.support.gpus import worker_device

if TYPE_CHECKING:
    from driving.scene.navsim_token import LogFrame
    from driving.scene.observation import Observation

_FRAMES, _STRIDE = 4, 5  # of history, and the steps between them
_CAMERAS = ("CAM_F0", "CAM_L0", "CAM_L1", "CAM_L2", "CAM_R0", "CAM_R1", "CAM_R2", "CAM_B0")


def is_navsim_agent(candidate: Any) -> bool:
    return all(hasattr(candidate, name) for name in ("compute_trajectory", "get_sensor_config"))


def _place(agent: Any) -> None:
    """Move a network to the worker's GPU, if that has one.

    NAVSIM's `compute_trajectory` builds features on the CPU, and reads the answer of `forward` there. So `forward` is
    wrapped to move its inputs to the GPU, and its outputs back to where the inputs were.
    """
    device = worker_device() if callable(getattr(agent, "to", None)) else "cpu"
    if device == "cpu":
        return
    agent.to(device)
    if not hasattr(agent, "forward"):
        return
    forward = agent.forward

    def on_device(*arguments: Any, **named: Any) -> Any:
        origins: list[Any] = []
        arguments, named = _moved((arguments, named), device, origins)
        return _moved(forward(*arguments, **named), origins[0] if origins else "cpu", [])

    agent.forward = on_device


def _moved(value: Any, device: Any, origins: list[Any]) -> Any:
    """Tensors in dicts, lists and tuples. `origins` gets the device that each was on."""
    if isinstance(value, import_module("torch").Tensor):
        origins.append(value.device)
        return value.to(device)
    if isinstance(value, dict):
        value = copy.copy(value)
        for key in list(value):
            value[key] = _moved(value[key], device, origins)
    elif isinstance(value, (list, tuple)):
        items = [_moved(item, device, origins) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


class NavsimAgent:
    def __init__(self, agent: Any) -> None:
        if getattr(agent, "requires_scene", False):
            raise InputError("the agent requires NAVSIM's Scene, which holds the future. For the human use log-replay")
        self._agent, self._types = agent, import_module("navsim.common.dataclasses")
        agent.initialize()
        _place(agent)
        self._sensors = [agent.get_sensor_config().get_sensors_at_iteration(frame) for frame in range(_FRAMES)]
        self._logged_sensors = sorted({name for names in self._sensors for name in names})

    def plan(self, observation: Observation) -> Plan:
        types, frames = self._types, observation.frames
        statuses = self._logged_statuses(observation) if frames else self._derived_statuses(observation)
        cameras, lidars = zip(*map(self._sensed, frames or [None] * _FRAMES, self._sensors))
        trajectory = self._agent.compute_trajectory(types.AgentInput(statuses, list(cameras), list(lidars)))
        poses = to_numpy(trajectory.poses)
        return Plan(poses, trajectory.trajectory_sampling.interval_length * np.arange(1, len(poses) + 1))

    def _logged_statuses(self, observation: Observation) -> list[Any]:
        """NAVSIM gives a real frame's pose in float32, and a synthetic one's in float64."""
        geometry = import_module("navsim.planning.simulation.planner.pdm_planner.utils.pdm_geometry_utils")
        world = np.array([frame.pose for frame in observation.frames])
        poses = geometry.convert_absolute_to_relative_se2_array(self._types.StateSE2(*world[-1]), world)
        return [
            self._types.EgoStatus(
                pose if frame.synthetic else pose.astype(np.float32),
                *map(np.array, (frame.velocity, frame.acceleration, frame.command)),
            )
            for pose, frame in zip(poses, observation.frames)
        ]

    def _derived_statuses(self, observation: Observation) -> list[Any]:
        """Where the history is shorter than 1.5 s, its first state repeats."""
        history = observation.ego_history
        states = history[np.maximum(len(history) - 1 - _STRIDE * np.arange(_FRAMES)[::-1], 0)]
        rows = np.hstack([observation.to_ego_frame(states[:, :3]), states[:, 3:7]]).astype(np.float32)
        return [
            self._types.EgoStatus(*np.split(row, [3, 5]), np.eye(4, dtype=int)[observation.command]) for row in rows
        ]

    def _sensed(self, frame: LogFrame | None, wanted: list[str]) -> tuple[Any, Any]:
        """The files' paths are absolute, so they need no root."""
        cameras = {name: dict(frame.cameras.get(name, {})) if frame else {} for name in _CAMERAS}
        lidar = Path(frame.lidar) if frame and frame.lidar else None
        lacking = [name for name in wanted if not (lidar if name == "lidar_pc" else cameras.get(name.upper()))]
        if lacking:
            raise InputError(f"the agent asks for {', '.join(lacking)}, which this frame lacks")
        types = self._types
        return types.Cameras.from_camera_dict(Path(), cameras, wanted), types.Lidar.from_paths(Path(), lidar, wanted)
