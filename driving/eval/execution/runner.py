"""What a benchmark's worker does: load scenes, run the planner on them, and send back their entries."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from driving.compiled.cache import compile_listeners, work_while_waiting
from driving.eval.execution.messages import (
    BatchBegun,
    BatchDriven,
    Job,
    PlannerLoaded,
    ScenesFinished,
    ServerFailed,
    Task,
)
from driving.eval.execution.warm_up import kernels_needed
from driving.eval.modes.carla_loop import CarlaLoop
from driving.eval.modes.closed_loop import ClosedLoop
from driving.eval.modes.one_shot import OneShot
from driving.eval.modes.pseudo.chained import Chained
from driving.eval.modes.pseudo.mode import Pseudo
from driving.eval.modes.real_images import RealImages
from driving.eval.modes.tokens.inputs import History, logged_images
from driving.eval.modes.tokens.mode import TokenShot
from driving.logs.navsim import openscene
from driving.metrics.outcome import Outcome
from driving.planners.adapters.leaderboard.variables import ROUTES, export
from driving.planners.builtin import HumanPlan, LogReplay
from driving.planners.conventions import ConventionCheck, is_frame_of
from driving.planners.guard import GuardedPlanner, PlannerError
from driving.planners.language.grading import Grader
from driving.planners.tracked import TrackedPlanner
from driving.rasterizer.splats.source import Coverage, require_within
from driving.rasterizer.splats.splat import load_splat
from driving.runs.rollouts import DRIVEN_MODES, rollout_path
from driving.scenarios.loader import Loader
from driving.scenarios.refs import Problem, SceneRef
from driving.scenarios.selection import type_fields
from driving.scene.camera import Camera, view_as_json
from driving.scene.identity import hashes_of
from driving.scene.scene import Scene, nearest_agents_only
from driving.simulators.carla.server import Server, ServerFault
from driving.simulators.vector.simulator import scene_seed
from driving.support.errors import InputError, UnscorableError
from driving.support.worker import Link

MODES: dict[str, Any] = {"closed-loop": ClosedLoop, "one-shot": OneShot, "pseudo": Pseudo, "chained": Chained}
_WITHOUT_HUMAN = ("driving_score",)  # the other scores measure progress against the logged drive
_Loaded = tuple[Job, Scene, dict[str, Any]]
_HUMANS_TOGETHER = 16
_COMPILE_ALLOWANCE = 300.0  # s; compiling our kernels is not the planner's time


def source_of(ref: SceneRef) -> dict[str, Any]:
    return {key: value for key, value in ref._asdict().items() if key != "expected_hash"}


def problem_entry(problem: Problem, headline: tuple[str, ...]) -> dict[str, Any]:
    return {**problem._asdict(), "scores": dict.fromkeys(headline, 0.0) if problem.status == "failed" else {}}


def failed_entry(begun: Mapping[str, Any], reason: str, headline: tuple[str, ...]) -> dict[str, Any]:
    """The planner's code failed. It gets 0 on each score that the scene has."""
    scores = {key: 0.0 for key in headline if key in (begun["human"] or _WITHOUT_HUMAN)}
    return {**begun, "status": "failed", "reason": reason, "scores": scores}


def report_compiling(link: Link) -> None:
    def listener(name: str) -> None:
        link.extend(_COMPILE_ALLOWANCE)
        link.send("status", f"compiling {name.strip('_')} (first run only)")

    compile_listeners[:] = [listener]


def guarded(
    link: Link, config: Mapping[str, Any], planner: Any, arguments: Mapping[str, Any], timeout: float
) -> TrackedPlanner:
    def adapt(loaded: Any) -> Any:
        return HumanPlan() if config["mode"] not in DRIVEN_MODES and isinstance(loaded, LogReplay) else loaded

    if isinstance(planner, str) and config.get("scenes"):
        export(ROUTES, config["scenes"][0])  # a leaderboard agent may read it as it is imported
    options = {"boxes_for_agents": config["images"] == "boxes", "splat": config.get("splat")}
    return TrackedPlanner(link, planner, arguments, config.get("planner_python"), timeout, adapt, **options)


class Runner:
    """Posts PlannerLoaded once; then for each batch BatchBegun, BatchDriven, and ScenesFinished or ServerFailed."""

    def __init__(
        self,
        link: Link,
        folder: Path,
        config: Mapping[str, Any],
        planner: Any,
        arguments: Mapping[str, Any],
        timeout: float,
        server: Server | None,
        batch_size: int,
        token_kinds: frozenset[str] = frozenset(),
        loader: Loader | None = None,
    ) -> None:
        """`token_kinds` has the kinds of the sources in a run of NAVSIM's tokens, and is empty in any other."""
        self._link, self._folder, self._config, self._loader = link, folder, config, loader or Loader()
        report_compiling(link)
        work_while_waiting[:] = kernels_needed(config)
        is_guarded = isinstance(planner, GuardedPlanner)
        self._planner: GuardedPlanner = planner if is_guarded else guarded(link, config, planner, arguments, timeout)
        self._tracked = self._planner if isinstance(self._planner, TrackedPlanner) else None
        self._real_images = RealImages(self._planner.cameras)
        _require_fit(self._planner, config)
        settings, version = (folder, config["traffic"], config["seed"]), config["suite_version"]
        pseudo = config["mode"] == "pseudo" and not token_kinds  # there a batch is made of one scene's frames
        mode = functools.partial(Pseudo, batch_size=batch_size) if pseudo else MODES[config["mode"]]
        if config["mode"] == "closed-loop":
            after = (Path(config["from_run"]), config["from_step"]) if config.get("from_step") else None
            mode = functools.partial(ClosedLoop, version=version, perturb=config.get("perturb", 0.0), after=after)
        if token_kinds and config["mode"] == "chained":
            raise InputError("NAVSIM's tokens are single frames, and cannot be driven in stages. Use --mode one-shot.")
        if token_kinds:
            mode = functools.partial(TokenShot, maps=config["maps"] and Path(config["maps"]))
        self._has_lens = any(isinstance(view, Camera) for view in self._planner.cameras)
        needs_frames = bool(token_kinds) and (self._planner.reads_frames or self._has_lens)
        self._history = History(self._loader, config.get("openscene"), needs_frames)
        has_frames = token_kinds == {openscene.KIND} or (token_kinds and self._history.dataset is not None)
        if self._planner.logged_sensors and not has_frames:
            raise InputError(
                f"the agent asks for {', '.join(self._planner.logged_sensors)}, which come with OpenScene's logs. Give "
                "those as SCENES, or a metric cache with --openscene DIR, and use --mode one-shot."
            )
        self._mode: Any = mode(*settings) if server is None else CarlaLoop(*settings, version, server, link)
        link.post(PlannerLoaded(self._planner.privileged, self._planner.batched and not pseudo))

    def __call__(self, task: Task) -> None:
        for loaded in self._batches(task):
            self._run([begun for item in loaded if (begun := self._begin(*item))])

    def _batches(self, task: Task) -> Iterator[Iterable[_Loaded]]:
        """In closed loop their humans have driven: together, also where the planner takes one scene at a time."""
        size, ahead = task.batch_size, []
        for first in range(0, len(task.jobs), size):
            loaded = filter(None, map(self._load, task.jobs[first : first + size]))
            if not isinstance(self._mode, ClosedLoop):
                yield loaded
                continue
            ahead.append(list(loaded))
            scenes = [scene for batch in ahead for _, scene, _ in batch]
            # A scene without a human gains nothing by waiting, and may hold a whole town.
            may_wait = size == 1 and len(scenes) < _HUMANS_TOGETHER and all(scene.has_human for scene in scenes)
            if not may_wait or first + size >= len(task.jobs):
                with contextlib.suppress(Exception):  # alone, each scene shows whether it was the cause
                    self._mode.drive_humans(scenes)
                yield from ahead
                ahead = []

    def _load(self, job: Job) -> _Loaded | None:
        """With the scene's origin."""
        rollout_path(self._folder, job.ref.id).unlink(missing_ok=True)
        try:
            scene = self._loader.load(job.ref)
            origin = {"log": scene.log, "source": source_of(job.ref), **hashes_of(scene), **type_fields(scene)}
            if self._config["max_agents"] is not None:
                scene = nearest_agents_only(scene, self._config["max_agents"])
        except Exception as error:
            self._report(job, error)
            return None
        return job, scene, origin

    def _report(self, job: Job, error: Exception) -> None:
        """The scene is named and counted, so one odd log does not end a run of thousands."""
        entry = problem_entry(Problem.of(job.ref.id, error), self._mode.HEADLINE)
        self._link.post(ScenesFinished([{**entry, "source": source_of(job.ref)}]))

    def _begin(self, job: Job, scene: Scene, origin: dict[str, Any]) -> _Loaded | None:
        """With the entry that the planner will fill."""
        try:
            if "splat" in self._config:
                require_within(load_splat(self._config["splat"]), scene)
            human: Outcome = self._mode.human(scene, job.previous)
            details = self._mode.failure_details(scene)
            if frames := self._history.of(job.ref, scene):
                self._planner.frames[scene] = frames
            elif scene.token is not None and self._planner.reads_frames:
                details["derived_input"] = True
            with self._tracked.reading() if self._tracked else contextlib.nullcontext():
                self._find_photos(job.ref, scene)
            self._planner.source_paths[scene] = job.ref.path
        except Exception as error:
            self._report(job, error)
            return None
        entry: dict[str, Any] = {"id": scene.id, "status": "ok", "reason": None, "scores": {}, "events": []}
        if not scene.route.follows_lanes:
            details["note"] = "no lanes fit the logged drive, so it is the route itself"
        details.update(self._image_source(scene))
        if scene.warnings:
            details["warnings"] = list(scene.warnings)
        return job, scene, {**entry, "human": human.scores, "human_events": plain_events(human), **details, **origin}

    def _find_photos(self, ref: SceneRef, scene: Scene) -> None:
        """Only a one-shot ego stands where the log's cameras did."""
        wish, planner = self._config["images"], self._planner
        if (
            (self._config["mode"] == "one-shot" or ref.is_token)
            and wish != "boxes"
            and self._has_lens
            and "splat" not in self._config
        ):
            with contextlib.suppress(*[UnscorableError] * (wish == "auto")):
                if ref.is_token:
                    planner.photos[scene] = logged_images(planner.frames.get(scene, ()), planner.cameras)
                else:
                    planner.photos[scene] = self._real_images.of(ref, scene)

    def _image_source(self, scene: Scene) -> dict[str, str]:
        planner = self._planner
        has_lens = planner.is_agent or any(isinstance(view, Camera) for view in planner.cameras)
        source = (
            "real"
            if scene in planner.photos
            else "carla"
            if has_lens and self._config["simulator"] == "carla"
            else "splat"
            if "splat" in self._config
            else "boxes"
        )
        return {"images": source} if planner.has_cameras else {}

    def _run(self, batch: list[_Loaded]) -> None:
        if not batch:
            return
        self._link.post(BatchBegun([entry for _, _, entry in batch]))
        planner, scenes = self._planner, [scene for _, scene, _ in batch]
        planner.seconds, planner.plans, planner.coverage = 0.0, 0, {}
        planner.conventions = conventions = ConventionCheck()
        planner.grader = Grader(planner.speaker) if planner.speaker else None
        if self._tracked:
            self._tracked.restart_counts()
        try:
            planner.reset(scene_seed(self._config["seed"], scenes[0].id))
            answers = self._mode.act(scenes, planner)
        except PlannerError as error:
            if len(batch) > 1:  # alone, each scene shows whether it was the cause
                for item in batch:
                    self._run([item])
                return
            answers = [error]
        except ServerFault as fault:
            self._link.post(ServerFailed(str(fault)))
            return
        plan_ms, sums = 1e3 * planner.seconds / max(planner.plans, 1), self._tracked.sums if self._tracked else []
        self._link.post(BatchDriven([entry["id"] for _, _, entry in batch], plan_ms, sums, planner.slowest))
        for (job, scene, entry), answer in zip(batch, answers):
            entry.update({**self._image_source(scene), **_coverage_of(entry, planner), **_acted_in(entry, planner)})
            if planner.grader is not None:
                entry["answers"] = planner.grader.counts(scene.id)
            if isinstance(answer, PlannerError):
                self._link.post(
                    ScenesFinished([failed_entry(conventions.hinted(entry), str(answer), self._mode.HEADLINE)])
                )
                continue
            origin = {key: entry[key] for key in ("id", "source", "hash")}
            if planner.cameras:
                origin.update(cameras=[view_as_json(view) for view in planner.cameras], palette=planner.palette)
            if planner.grader is not None:
                origin["transcript"] = planner.grader.transcript(scene.id)
            outcome = self._mode.finish(scene, job.previous, origin, answer)
            scored = {**entry, "scores": outcome.scores, "events": plain_events(outcome), **outcome.details}
            self._link.post(ScenesFinished([conventions.hinted(scored)]))


def _require_fit(planner: GuardedPlanner, config: Mapping[str, Any]) -> None:
    if planner.is_agent and config["mode"] != "closed-loop":
        raise InputError(f"a leaderboard agent gives controls, and {config['mode']} scoring needs a plan. Drop --mode.")
    if planner.is_agent and config.get("from_step"):
        raise InputError("a leaderboard agent cannot take over in the middle of a drive. Drop --step.")
    if "splat" in config and not any(isinstance(view, Camera) for view in planner.cameras):
        raise InputError("--splat needs a planner that lists a driving.Camera in its `cameras`. Drop --splat.")
    if config["images"] == "real" and not any(isinstance(view, Camera) for view in planner.cameras):
        raise InputError("--images real needs a planner that lists a driving.Camera in its `cameras`. Drop --images.")


def _acted_in(entry: Mapping[str, Any], planner: GuardedPlanner) -> dict[str, Any]:
    """A wrapper's plans in this scene, and in how many of them it acted."""
    if (wrapper := planner.wrapper) is None:
        return {}
    names = [name for name in wrapper.plans if is_frame_of(name, entry["id"])]
    return {"wrapper": {key: sum(getattr(wrapper, key)[name] for name in names) for key in ("plans", "acted")}}


def _coverage_of(entry: Mapping[str, Any], planner: GuardedPlanner) -> dict[str, Any]:
    """Each camera's share of every frame."""
    if not planner.coverage:
        return {}
    frames: dict[str, list[tuple[float, float]]] = {}
    for name, cameras in planner.coverage.items():
        for camera, figures in cameras.items() if is_frame_of(name, entry["id"]) else ():
            frames[camera] = frames.get(camera, []) + figures
    if not frames:
        return {}
    by_camera = np.array(list(frames.values()))
    warning = Coverage(by_camera[..., 0].min(0), by_camera[0, :, 1]).warning()
    warnings = [*entry.get("warnings", ()), *filter(None, [warning])]
    shares = dict(zip(frames, by_camera[..., 0].round(3).tolist()))
    return {"coverage": shares, **({"warnings": warnings} if warnings else {})}


def plain_events(outcome: Outcome) -> list[dict[str, Any]]:
    return [{key: value for key, value in event._asdict().items() if value is not None} for event in outcome.events]
