"""Calling a planner whose code may do anything."""

from __future__ import annotations

import contextlib
import random
import sys
import time
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Callable, cast

import numpy as np

from driving.planners.adapters.leaderboard.agent import LeaderboardAgent
from driving.planners.conventions import ConventionCheck
from driving.planners.language.grading import Grader
from driving.planners.language.speaker import Speaker
from driving.planners.remote import RemotePlanner, RunnerLostError
from driving.planners.saved import SavedPlans
from driving.planners.wrappers.wrapper import Wrapper, innermost, is_batched, is_privileged
from driving.rasterizer.rasterizer import Rasterizer
from driving.scene.actions import Control, Plan, as_action, as_plans
from driving.scene.camera import checked_views
from driving.scene.navsim_token import LogFrame
from driving.scene.observation import Observation
from driving.scene.observation_spec import spec_of
from driving.scene.polyline_features import with_polylines
from driving.scene.scene import Scene
from driving.simulators.pedals import Pedals
from driving.simulators.protocol import Simulator
from driving.simulators.sensors import CAMERA, parse_sensors
from driving.simulators.ticked import PedalSimulator, TickedSimulator
from driving.simulators.vector.simulator import VectorSimulator
from driving.simulators.views import Views
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.support.outages import OutageError
from driving.support.plugins import describe
from driving.support.worker import Link

LOAD_TIMEOUT = 600.0  # s to import and make a planner, or to set up an agent


class PlannerError(Exception):
    """The planner's code failed. The message is the scene's reason."""


class GuardedPlanner:
    def __init__(
        self, planner: Any, link: Link, timeout: float, boxes_for_agents: bool = False, splat: Any = None
    ) -> None:
        self._boxes_for_agents = boxes_for_agents
        self._planner, self._link, self._timeout = planner, link, timeout
        self.privileged, self.batched = is_privileged(planner), is_batched(planner)
        self.wrapper = planner if isinstance(planner, Wrapper) else None
        self.speaker = next((one for one in innermost(planner) if isinstance(one, Speaker)), None)
        self.grader: Grader | None = None  # set by a caller that wants the speaker's answers scored
        self.is_agent = isinstance(planner, LeaderboardAgent)
        self.saved = planner if isinstance(planner, SavedPlans) else None  # looked up, with nothing to observe
        self.cameras = checked_views(getattr(planner, "cameras", None) or (), "the planner's cameras")
        self.cameras = () if self.privileged and not self.wrapper else self.cameras  # it gets no Observation
        self._spec = spec_of(planner)
        self.palette = palette = getattr(planner, "palette", "rap") if self.cameras else "rap"
        # Made now, so that a lens which cannot be drawn is refused before any scene.
        self._rasterizers = [
            Rasterizer(view, palette=palette, splat=splat, device="cpu", threads=1) for view in self.cameras
        ]
        # By frame's id: the share that the splat covers and the distance from its path, for each step and camera.
        self.coverage: dict[str, dict[str, list[tuple[float, float]]]] = {}
        self.has_cameras = bool(self.cameras)  # an agent names its own when it is set up
        self.photos: weakref.WeakKeyDictionary[Scene, Mapping[str, Array]] = weakref.WeakKeyDictionary()  # real images
        self.frames: weakref.WeakKeyDictionary[Scene, tuple[LogFrame, ...]] = weakref.WeakKeyDictionary()
        sensors = getattr(planner, "_logged_sensors", None)  # only NAVSIM's agents have them
        self.reads_frames, self.logged_sensors = sensors is not None, tuple(sensors or ())
        self.seconds, self.plans, self.slowest = 0.0, 0, 0.0  # of its calls; the slowest's seconds
        self.conventions: ConventionCheck | None = None  # set by a caller that wants hints at units and frames
        self.source_paths: weakref.WeakKeyDictionary[Scene, str] = weakref.WeakKeyDictionary()  # an agent's ROUTES

    def reset(self, seed: int | None) -> None:
        """Before each scene. Seeding the global generators makes a planner that uses them repeatable."""
        if seed is not None:
            self._reseed(seed)
        if hasattr(self._planner, "reset"):
            self._call("reset")

    def _reseed(self, seed: int) -> None:
        random.seed(seed)
        np.random.seed(seed)
        if "torch" in sys.modules:
            sys.modules["torch"].manual_seed(seed)
        planners = [self._planner.life] if self.is_agent else innermost(self._planner)
        for remote in (one for one in planners if isinstance(one, RemotePlanner)):
            try:
                with self._link.limit(LOAD_TIMEOUT):
                    remote._begin(seed)
            except (InputError, RunnerLostError) as error:
                raise PlannerError(str(error)) from error

    def act(self, simulator: Simulator, rows: Sequence[int]) -> list[Plan | Control | PlannerError]:
        """An answer for each row. Raises if the planner does; an answer that is no action fails only its row."""
        answers = self._ask(simulator, rows)
        if self.grader is not None:
            self.grader.after_step(simulator, rows)
        if (conventions := self.conventions) is not None:
            scenes, egos = simulator.scenes, None
            for row, answer in zip(rows, answers):
                if isinstance(answer, Plan) and conventions.is_due(scenes[row].id):
                    egos = simulator.ego if egos is None else egos
                    conventions.add(scenes[row].id, answer, egos[row], scenes[row].route)
        return answers

    def _ask(self, simulator: Simulator, rows: Sequence[int]) -> list[Plan | Control | PlannerError]:
        if not self.privileged:
            return self.answer(self.observe(simulator, rows))
        privileges = [(simulator.scenes[row], simulator.rollout(row, copy=False)) for row in rows]
        if self.wrapper is not None:
            answers = self._call("plan_batch", self.observe(simulator, rows), privileges)
        else:
            answers = [self._call("plan_privileged", *privilege) for privilege in privileges]
        self.plans += len(rows)
        return [_checked(answer) for answer in answers]

    def answer(self, observations: list[Observation]) -> list[Plan | Control | PlannerError]:
        """As `act`, for observations that were made elsewhere."""
        count = len(observations)
        if self._spec is not None:
            observations = [with_polylines(seen, self._spec) for seen in observations]
        if self.batched:
            # A language model takes as long again for each scene.
            limit = self._timeout * count if self.speaker is not None else 0.0
            answers = self._call("plan_batch", observations, finish=_as_list, timeout=limit)
            if len(answers) != count:
                raise PlannerError(f"plan_batch returned {len(answers)} answers for {count} observations")
        else:
            answers = [self._call("plan", observation) for observation in observations]
        self.plans += count
        return [_checked(answer) for answer in answers]

    def observe(self, simulator: Simulator, rows: Sequence[int]) -> list[Observation]:
        """The rasterizer draws each view that neither the simulator nor the log has a picture for."""
        observations = [simulator.observe(row) for row in rows]
        # They are changed in place, since a copy would build all their parts.
        for row, seen in zip(rows, observations) if self.frames else ():
            vars(seen)["frames"] = self.frames.get(simulator.scenes[row], ())
        if not self.cameras:
            return observations
        images = [
            {**seen.images, **self.photos.get(simulator.scenes[row], {})} for row, seen in zip(rows, observations)
        ]
        world = simulator.vector if isinstance(simulator, TickedSimulator) else cast(VectorSimulator, simulator)
        for view, rasterizer in zip(self.cameras, self._rasterizers):
            lacking = [i for i, taken in enumerate(images) if view.name not in taken]
            views = Views(world, rasterizer)
            for i, image in zip(lacking, views.draw([rows[i] for i in lacking])[view.name] if lacking else ()):
                images[i][view.name] = image
            for i, figures in zip(lacking, zip(*rasterizer.coverage.pop(view.name, ()))):
                self.coverage.setdefault(simulator.scenes[rows[i]].id, {}).setdefault(view.name, []).append(figures)
        for seen, taken in zip(observations, images):
            vars(seen)["images"] = {view.name: taken[view.name] for view in self.cameras}
        return observations

    def set_up_agent(self, simulator: TickedSimulator) -> None:
        """A sensor that the simulator lacks would fail every scene, so it raises InputError."""
        routes = self.source_paths.get(simulator.scenes[0], simulator.scenes[0].log)
        descriptions = self._call("setup", simulator, routes, timeout=max(LOAD_TIMEOUT, self._timeout))
        self.seconds = 0.0
        wanted = parse_sensors(descriptions)
        simulator.mount(wanted, self._planner.noise)
        names = [repr(sensor.id) for sensor in wanted if sensor.type == CAMERA]
        self.has_cameras = bool(names)
        if names and isinstance(simulator, PedalSimulator) and not self._boxes_for_agents:
            raise InputError(
                f"the agent asks for the camera {', '.join(names)}, and expects CARLA's images. Use --simulator carla, "
                "or add --images boxes to give it rasterized boxes, which it was not trained on."
            )

    def run_agent(self, simulator: TickedSimulator) -> Pedals:
        self.plans += 1
        return self._call("run_step", simulator.read())

    def destroy_agent(self) -> None:
        """As in the leaderboard, a failure here does not undo the drive."""
        try:
            self._call("destroy", timeout=max(LOAD_TIMEOUT, self._timeout))
        except PlannerError as error:
            print(f"Warning: the agent's {error}", file=sys.stderr)

    def _call(
        self, method: str, *arguments: Any, finish: Callable[[Any], Any] | None = None, timeout: float = 0.0
    ) -> Any:
        began = time.perf_counter()
        self._link.set_limit(timeout or self._timeout)
        try:
            answer = getattr(self._planner, method)(*arguments)
            return answer if finish is None else finish(answer)
        except (KeyboardInterrupt, OutageError):
            raise
        except RunnerLostError as error:
            raise PlannerError(f"{error} during {method}") from error
        except BaseException as error:
            raise PlannerError(f"{method} raised {describe(error)}") from error
        finally:
            self._link.set_limit(0.0)
            seconds = time.perf_counter() - began
            self.seconds += seconds
            if not timeout and seconds > self.slowest:  # setting up an agent has a limit of its own
                self.slowest = seconds


def _as_list(answers: Any) -> list[Any]:
    if getattr(answers, "ndim", 0) == 3 or (type(answers) is list and set(map(type, answers)) == {np.ndarray}):
        with contextlib.suppress(InputError):  # else each is checked alone, and fails only its own scene
            return as_plans(answers)
    return list(answers)


def _checked(answer: Any) -> Plan | Control | PlannerError:
    if type(answer) is Plan:
        return answer
    if isinstance(answer, InputError):
        return PlannerError(str(answer))
    try:
        return as_action(answer)
    except Exception as error:
        return PlannerError(describe(error))
