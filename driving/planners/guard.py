"""Calling a planner whose code may do anything."""

from __future__ import annotations

import random
import sys
import time
from collections.abc import Sequence
from typing import Any, Callable

import numpy as np

from driving.planners.leaderboard.agent import LeaderboardAgent
from driving.planners.loading import describe
from driving.scene.actions import Control, Plan, as_action
from driving.scene.camera import Camera
from driving.simulators.pedals import Pedals
from driving.simulators.protocol import Simulator
from driving.simulators.sensors import parse_sensors
from driving.simulators.ticked import TickedSimulator
from driving.support.errors import InputError
from driving.support.worker import Link

LOAD_TIMEOUT = 600.0  # s to import and make a planner, or to set up an agent


class PlannerError(Exception):
    """The planner's code failed. The message is the scene's reason."""


class GuardedPlanner:
    def __init__(self, planner: Any, link: Link, timeout: float) -> None:
        self._planner, self._link, self._timeout = planner, link, timeout
        self.privileged = callable(getattr(planner, "plan_privileged", None))
        self.batched = not self.privileged and callable(getattr(planner, "plan_batch", None))
        self.is_agent = isinstance(planner, LeaderboardAgent)
        self.cameras = _cameras_of(planner)
        self.seconds, self.plans = 0.0, 0

    def reset(self, seed: int) -> None:
        """Before each scene. Seeding the global generators makes a planner that uses them repeatable."""
        random.seed(seed)
        np.random.seed(seed)
        if "torch" in sys.modules:
            sys.modules["torch"].manual_seed(seed)
        if hasattr(self._planner, "reset"):
            self._call("reset")

    def act(self, simulator: Simulator, rows: Sequence[int]) -> list[Plan | Control | PlannerError]:
        """An answer for each row. Raises if the planner does; an answer that is no action fails only its row."""
        if self.privileged:
            calls = [("plan_privileged", simulator.scenes[row], simulator.rollout(row, copy=False)) for row in rows]
            answers = [self._call(*call) for call in calls]
        elif self.batched:
            answers = self._call("plan_batch", [simulator.observe(row) for row in rows], finish=list)
            if len(answers) != len(rows):
                raise PlannerError(f"plan_batch returned {len(answers)} answers for {len(rows)} observations")
        else:
            answers = [self._call("plan", simulator.observe(row)) for row in rows]
        self.plans += len(rows)
        return [_checked(answer) for answer in answers]

    def set_up_agent(self, simulator: TickedSimulator) -> None:
        """A sensor that the simulator lacks would fail every scene, so it raises InputError."""
        descriptions = self._call("setup", simulator, timeout=max(LOAD_TIMEOUT, self._timeout))
        self.seconds = 0.0
        simulator.mount(parse_sensors(descriptions), self._planner.noise)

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
        self, method: str, *arguments: Any, finish: Callable[[Any], Any] = lambda answer: answer, timeout: float = 0.0
    ) -> Any:
        began = time.perf_counter()
        try:
            with self._link.limit(timeout or self._timeout):
                return finish(getattr(self._planner, method)(*arguments))
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            raise PlannerError(f"{method} raised {describe(error)}") from error
        finally:
            self.seconds += time.perf_counter() - began


def _cameras_of(planner: Any) -> list[Camera]:
    cameras = getattr(planner, "cameras", None) or []
    if not isinstance(cameras, (list, tuple)) or not all(isinstance(camera, Camera) for camera in cameras):
        raise InputError(f"a planner's `cameras` must be a list of driving.Camera, not {cameras!r}")
    if len({camera.name for camera in cameras}) < len(cameras):
        raise InputError("two of the planner's cameras have the same name. Give each its own.")
    return list(cameras)


def _checked(answer: Any) -> Plan | Control | PlannerError:
    try:
        return as_action(answer)
    except Exception as error:
        return PlannerError(describe(error))
