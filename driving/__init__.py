"""Closed-loop benchmarks and fast official scores for autonomous-driving planners.

Only the names in `__all__` are public; docs/api.md describes them. They load on first use, so importing is quick.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from driving.augment.generate import augment_scenes
    from driving.eval.bench import bench
    from driving.eval.convert import convert
    from driving.eval.doctor import doctor
    from driving.eval.report.render import render
    from driving.eval.report.viewer.server import Viewer, view
    from driving.eval.rerun import rerun
    from driving.eval.rescore import rescore
    from driving.eval.rollout_scores import score_rollout
    from driving.eval.scorer import Scorer, Scores
    from driving.eval.stored_run import load_rollout
    from driving.geometry.vehicle import Vehicle
    from driving.language.answers import read_answer
    from driving.leaderboards.leaderboard import Leaderboard
    from driving.leaderboards.submitting import submit
    from driving.logs.fetch import fetch
    from driving.logs.rigs import load_rig, load_sensor_log
    from driving.models.embedding import Embedding
    from driving.planners.loading import load_planner
    from driving.rasterizer.rasterizer import Rasterizer
    from driving.rasterizer.splats.splat import Splat, load_splat
    from driving.reconstruction.fit import fit_splat
    from driving.rewards.language import (
        accuracy_reward,
        after_views,
        commentary_reward,
        consistency_reward,
        diversity_reward,
        format_reward,
        pdms_reward,
        view_cost,
        weighted_accuracy_reward,
    )
    from driving.rewards.semantic.probe import probe
    from driving.runs.compare import compare
    from driving.scenarios.info import info
    from driving.scenarios.loading import load_scenes
    from driving.scene.actions import Control, Plan
    from driving.scene.camera import BirdsEye, Camera
    from driving.scene.files import save_scene
    from driving.scene.observation import Command, Features, Observation
    from driving.scene.observation_spec import ObservationSpec
    from driving.scene.road_map import AreaKind, LaneKind, LaneMark, Lanes, RoadMap
    from driving.scene.rollout import Rollout
    from driving.scene.route import Route
    from driving.scene.routing import derive_route
    from driving.scene.scene import Scene
    from driving.scene.sensor_log import SensorLog
    from driving.scene.tracks import AgentKind, Signals, SignalState, Tracks
    from driving.simulators.vector.multi_agent.simulator import MultiAgentSimulator
    from driving.simulators.vector.multi_agent.stepping import AgentStatus
    from driving.simulators.vector.simulator import VectorSimulator
    from driving.simulators.vector.telemetry import Telemetry
    from driving.simulators.views import Views
    from driving.support.errors import InputError
    from driving.training.common.objectives import dual_clip_loss, group_advantages
    from driving.training.train import train

_MODULES = {
    "AgentKind": "scene.tracks",
    "AgentStatus": "simulators.vector.multi_agent.stepping",
    "AreaKind": "scene.road_map",
    "BirdsEye": "scene.camera",
    "Camera": "scene.camera",
    "Command": "scene.observation",
    "Control": "scene.actions",
    "Embedding": "models.embedding",
    "Features": "scene.observation",
    "InputError": "support.errors",
    "LaneKind": "scene.road_map",
    "LaneMark": "scene.road_map",
    "Lanes": "scene.road_map",
    "Leaderboard": "leaderboards.leaderboard",
    "MultiAgentSimulator": "simulators.vector.multi_agent.simulator",
    "Observation": "scene.observation",
    "ObservationSpec": "scene.observation_spec",
    "Plan": "scene.actions",
    "Rasterizer": "rasterizer.rasterizer",
    "RoadMap": "scene.road_map",
    "Rollout": "scene.rollout",
    "Route": "scene.route",
    "Scene": "scene.scene",
    "Scorer": "eval.scorer",
    "Scores": "eval.scorer",
    "SensorLog": "scene.sensor_log",
    "SignalState": "scene.tracks",
    "Signals": "scene.tracks",
    "Splat": "rasterizer.splats.splat",
    "Telemetry": "simulators.vector.telemetry",
    "Tracks": "scene.tracks",
    "VectorSimulator": "simulators.vector.simulator",
    "Vehicle": "geometry.vehicle",
    "Viewer": "eval.report.viewer.server",
    "Views": "simulators.views",
    "accuracy_reward": "rewards.language",
    "after_views": "rewards.language",
    "augment_scenes": "augment.generate",
    "bench": "eval.bench",
    "commentary_reward": "rewards.language",
    "compare": "runs.compare",
    "consistency_reward": "rewards.language",
    "convert": "eval.convert",
    "derive_route": "scene.routing",
    "diversity_reward": "rewards.language",
    "doctor": "eval.doctor",
    "dual_clip_loss": "training.common.objectives",
    "fetch": "logs.fetch",
    "fit_splat": "reconstruction.fit",
    "format_reward": "rewards.language",
    "group_advantages": "training.common.objectives",
    "info": "scenarios.info",
    "load_planner": "planners.loading",
    "load_rig": "logs.rigs",
    "load_rollout": "eval.stored_run",
    "load_scenes": "scenarios.loading",
    "load_sensor_log": "logs.rigs",
    "load_splat": "rasterizer.splats.splat",
    "pdms_reward": "rewards.language",
    "probe": "rewards.semantic.probe",
    "read_answer": "language.answers",
    "render": "eval.report.render",
    "rerun": "eval.rerun",
    "rescore": "eval.rescore",
    "save_scene": "scene.files",
    "score_rollout": "eval.rollout_scores",
    "submit": "leaderboards.submitting",
    "train": "training.train",
    "view": "eval.report.viewer.server",
    "view_cost": "rewards.language",
    "weighted_accuracy_reward": "rewards.language",
}

__all__ = [
    "AgentKind",
    "AgentStatus",
    "AreaKind",
    "BirdsEye",
    "Camera",
    "Command",
    "Control",
    "Embedding",
    "Features",
    "InputError",
    "LaneKind",
    "LaneMark",
    "Lanes",
    "Leaderboard",
    "MultiAgentSimulator",
    "Observation",
    "ObservationSpec",
    "Plan",
    "Rasterizer",
    "RoadMap",
    "Rollout",
    "Route",
    "Scene",
    "Scorer",
    "Scores",
    "SensorLog",
    "SignalState",
    "Signals",
    "Splat",
    "Telemetry",
    "Tracks",
    "VectorSimulator",
    "Vehicle",
    "Viewer",
    "Views",
    "accuracy_reward",
    "after_views",
    "augment_scenes",
    "bench",
    "commentary_reward",
    "compare",
    "consistency_reward",
    "convert",
    "derive_route",
    "diversity_reward",
    "doctor",
    "dual_clip_loss",
    "fetch",
    "fit_splat",
    "format_reward",
    "group_advantages",
    "info",
    "load_planner",
    "load_rig",
    "load_rollout",
    "load_scenes",
    "load_sensor_log",
    "load_splat",
    "pdms_reward",
    "probe",
    "read_answer",
    "render",
    "rerun",
    "rescore",
    "save_scene",
    "score_rollout",
    "submit",
    "train",
    "view",
    "view_cost",
    "weighted_accuracy_reward",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'driving' has no attribute {name!r}")
    return getattr(import_module(f"driving.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
