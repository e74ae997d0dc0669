"""A scene or a finished run as a picture or a video."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from driving.compiled.cache import compile_listeners
from driving.eval.modes.one_shot import at_every_step
from driving.eval.report.overlay import Overlay
from driving.eval.report.video import FRAME_RATE, STILL, require_writable, tiled, write_video
from driving.geometry.poses import shifted, to_world
from driving.logs.rigs import load_rig, named_cameras
from driving.planners.expert.planner import Expert
from driving.rasterizer.rasterizer import Rasterizer
from driving.rasterizer.splats.source import Coverage, require_within
from driving.runs.folder import MARKER, read_results
from driving.runs.rollouts import DRIVEN_MODES, load_plan, read_rollout, rollout_path
from driving.scenarios.listing import list_scenes, nothing_to_run
from driving.scenarios.loader import Loader
from driving.scenarios.names import Sources, source_names
from driving.scenarios.refs import Problem, SceneRef
from driving.scene.actions import Plan
from driving.scene.camera import MAX_SIDE, BirdsEye, Camera, View
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene, nearest_agents_only, replayed_tracks
from driving.scene.tracks import Signals
from driving.simulators.vector.simulator import VectorSimulator
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.support.files import PathLike
from driving.support.progress import Progress

VIEWS = ("both", "camera", "birds-eye")
MAX_SHIFT = 100.0  # m
_METRES_FROM_ABOVE = 70.0
_COLUMNS = 3


class _Drive(NamedTuple):
    scene: Scene
    rollout: Rollout
    driver: str
    is_one_shot: bool = False  # the ego follows its one plan

    def plan_at(self, step: int) -> Array | None:
        """(n, 3) world poses, from the ego's own."""
        ego, plans = self.rollout.ego[:, :3], self.rollout.plans
        if self.is_one_shot:
            return ego[step:]
        while 0 < step < len(plans) and plans[step] is None:  # within a stage of chained pseudo-simulation
            step -= 1
        plan = plans[step] if step < len(plans) else None
        if not isinstance(plan, Plan):
            return None
        return to_world(plan.poses if plan.times[0] == 0 else np.vstack([np.zeros(3), plan.poses]), ego[step])


def render(
    scenes: Sources | Scene,
    out: PathLike,
    *,
    shift: float = 0.0,
    yaw: float = 0.0,
    view: str = "both",
    splat: PathLike | None = None,
    rig: PathLike = "front",
    cameras: Sequence[str] = (),
    width: int = 640,
    palette: str = "natural",
    start: float = 0.0,
    seconds: float | None = None,
    only: str | None = None,
    other_egos: bool = False,
    seed: int = 0,
    maps: PathLike | None = None,
    overlay: bool = True,
    progress: bool = True,
) -> dict[str, Any]:
    """Write the first of the scenes to `out`, and return its `scene` id, `driver`, `frames` and `file`.

    A PNG shows the moment `start` s after the planner takes over, and a GIF or MP4 runs from there. The ego is moved
    `shift` m and `yaw` degrees to the left of its drive: a run's, else the log's, else the expert's. Without
    `overlay`, which is the plan, the agents' ids and the time, the pictures are exactly those of the cameras.
    """
    path = Path(out).expanduser()
    require_writable(path)
    _check(shift, yaw, view, width, start, seconds)
    views = _views(view, named_cameras(load_rig(rig), cameras), width)
    coverage: list[tuple[float, float]] = []  # of each frame's least covered camera
    rasterizer = Rasterizer(views, palette=palette, splat=splat, device="cpu")
    first = round(start * FRAME_RATE)
    length = 1 if path.suffix.lower() == STILL else math.inf if seconds is None else math.ceil(seconds * FRAME_RATE)
    with Progress("Drawing", visible=progress) as bar:
        listeners = compile_listeners[:]
        compile_listeners[:] = [lambda name: bar.update(status=f"compiling {name.strip('_')} (first run only)")]
        try:
            if isinstance(scenes, Scene):
                drive = _own_drive(scenes, seed, first + length)
            else:
                drive = _find_drive(scenes, first + length, only=only, other_egos=other_egos, seed=seed, maps=maps)
            steps = range(first, int(min(first + length, len(drive.rollout.ego))))
            if not steps:
                end = drive.rollout.step / FRAME_RATE
                raise InputError(f"--start {start:g} is past the end of {drive.scene.id}. Give at most {end:g}.")
            if rasterizer.splat is not None:
                require_within(rasterizer.splat, drive.scene)
            drawn_over = Overlay(views) if overlay else None
            frames = _frames(rasterizer, drawn_over, drive, steps, shift, math.radians(yaw), bar, coverage)
            write_video(path, frames, len(steps))
        finally:
            compile_listeners[:] = listeners
    drawn = {"scene": drive.scene.id, "driver": drive.driver, "frames": len(steps), "file": str(path)}
    if coverage and (warning := Coverage(*np.transpose(coverage)).warning()):
        warnings.warn(warning, stacklevel=2)
    return {**drawn, "coverage": [share for share, _ in coverage]} if coverage else drawn


def _check(shift: float, yaw: float, view: str, width: int, start: float, seconds: float | None) -> None:
    if view not in VIEWS:
        raise InputError(f"unknown --view {view!r}. Use {', '.join(VIEWS)}.")
    if not abs(shift) <= MAX_SHIFT:
        raise InputError(f"--shift must be from {-MAX_SHIFT:g} to {MAX_SHIFT:g} m, not {shift}")
    if not abs(yaw) <= 360:
        raise InputError(f"--yaw must be from -360 to 360 degrees, not {yaw}")
    if not 16 <= width <= MAX_SIDE // 2:
        raise InputError(f"--width must be from 16 to {MAX_SIDE // 2} pixels, not {width}")
    if not 0 <= start < 1e6:
        raise InputError(f"--start must be 0 or more seconds, not {start}")
    if seconds is not None and not 0 < seconds < 1e6:
        raise InputError(f"--seconds must be a positive number, not {seconds}")


def _views(view: str, rig: list[Camera], width: int) -> list[View]:
    """An upright camera gets `width` as its height."""
    cameras = [c.resized(max(round(width * c.width / max(c.width, c.height)), 1)) for c in rig if view != "birds-eye"]
    side = min((camera.height for camera in cameras), default=width)
    name = "+".join(["from above", *(camera.name for camera in cameras)])  # unlike any camera's
    return [*cameras, *[BirdsEye(name, side, side, side / _METRES_FROM_ABOVE)] * (view != "camera")]


def _frames(
    rasterizer: Rasterizer,
    overlay: Overlay | None,
    drive: _Drive,
    steps: range,
    shift: float,
    yaw: float,
    bar: Progress,
    coverage: list[Any],
) -> Iterator[Array]:
    for step in steps:
        pose = shifted(drive.rollout.ego[step], 0.0, shift) + np.array([0.0, 0.0, yaw])
        images = rasterizer.draw(drive.scene, step, pose, rollout=drive.rollout)
        coverage += sorted((float(one.share[0]), float(one.distance[0])) for one in rasterizer.coverage.values())[:1]
        if overlay is None:
            yield tiled(list(images.values()), _COLUMNS)
        else:
            yield tiled(overlay.draw(images, drive.scene, drive.rollout, step, pose, drive.plan_at(step)), _COLUMNS)
        bar.update(1)


def _find_drive(scenes: Sources, steps: float, **choice: Any) -> _Drive:
    """Of the first scene that can be loaded."""
    names = source_names(scenes)
    run = Path(names[0]).expanduser()
    config = read_results(run)["config"] if (run / MARKER).is_file() else None
    names = [str(run.absolute())] if config else names
    one_shot = config is not None and config["mode"] == "one-shot"
    listing = list_scenes(names, one_shot=one_shot, limit=None if config else 8, **choice)
    loader, problems = Loader(), []
    for ref in listing.refs:
        try:
            scene = loader.load(ref)
            return (
                _own_drive(scene, choice["seed"], steps) if config is None else _drive_in_run(run, config, ref, scene)
            )
        except InputError as error:
            problems.append(Problem.of(ref.id, error))
    raise nothing_to_run(problems)


def _drive_in_run(run: Path, config: dict[str, Any], ref: SceneRef, scene: Scene) -> _Drive:
    if not rollout_path(run, ref.id).exists():
        raise InputError(
            f"the run {run} has no drive of {ref.id}, since its planner failed there. Pick one with --only."
        )
    scene = scene if config.get("max_agents") is None else nearest_agents_only(scene, config["max_agents"])
    plan = None if config["mode"] in DRIVEN_MODES else load_plan(run, ref.id)
    if plan is None:
        return _Drive(scene, read_rollout(run, scene), config["planner"])
    ego = to_world(at_every_step(plan).poses, scene.ego[scene.start])
    return _Drive(scene, _among_log(scene, ego), config["planner"], is_one_shot=True)


def _own_drive(scene: Scene, seed: int, steps: float) -> _Drive:
    """Hazards act only in a simulator, and a generated route has no logged drive."""
    if scene.script is None and scene.has_human:
        return _Drive(scene, _among_log(scene, scene.human), "the log")
    simulator, expert = VectorSimulator([scene], seed=seed, threads=1), Expert()
    plans: list[Plan] = []
    while len(plans) < steps and not simulator.done[0]:
        plans.append(expert.plan_privileged(scene, simulator.rollout(copy=False)))
        simulator.step(plans[-1:])
    return _Drive(scene, replace(simulator.rollout(), plans=tuple(plans)), "expert")


def _among_log(scene: Scene, ego: Array) -> Rollout:
    signals = Signals(scene.signals.lane, scene.signals.during(scene.start, len(ego)))
    heights = scene.route.z[scene.route.index_at(scene.route.progress(ego))]
    return Rollout(ego, heights, replayed_tracks(scene, len(ego)), signals)
