"""Closed loop: the planner drives each scene to its end, and the rollout is judged."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from driving.eval.modes.human_results import HumanResults
from driving.eval.rollout_scores import failure_details, judge
from driving.metrics import cls, driving_score
from driving.metrics.outcome import Outcome
from driving.metrics.pdm.pdm_closed import DENSE_TIMES
from driving.planners.builtin import logged_poses
from driving.planners.guard import GuardedPlanner, PlannerError
from driving.runs.rollouts import read_rollout, rollout_path, save_rollout
from driving.scenarios.refs import SceneRef
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.simulators.pedals import TICK
from driving.simulators.protocol import Simulator
from driving.simulators.ticked import PedalSimulator, TickedSimulator
from driving.simulators.vector.simulator import VectorSimulator
from driving.simulators.vector.starts import perturbed_scene
from driving.simulators.vector.state import Staged
from driving.support.errors import UnscorableError
from driving.support.file_reads import file_hash

_LEAST_STEPS = 10


class Takeover(NamedTuple):
    """The ego repeats its drive of a scene in a stored run, up to the step at which the planner takes over."""

    run: Path
    ref: SceneRef
    step: int

    def config(self) -> dict[str, Any]:
        drive = {"from_drive": file_hash(rollout_path(self.run, self.ref.id))} if self.step else {}
        return {"from_run": str(self.run), "from_scene": self.ref.id, "from_step": self.step, **drive}


def drive(simulator: Simulator, planner: GuardedPlanner, earlier: Sequence[Any] = ()) -> list[Rollout | PlannerError]:
    """Run every row to its end, or until its planner answers with something that is no action.

    `earlier` has the answers at the steps that the simulator has taken already.
    """
    count = len(simulator.scenes)
    errors: dict[int, PlannerError] = {}
    history: list[list[Any]] = [[answer] * count for answer in earlier]  # each step's actions
    while rows := [row for row, done in enumerate(simulator.done.tolist()) if not done and row not in errors]:
        actions: list[Any] = [None] * count
        try:
            answers = planner.act(simulator, rows)
        except PlannerError as error:
            raise PlannerError(f"{error}, at {len(history) / 10:g} s") from error
        for row, answer in zip(rows, answers):
            if isinstance(answer, PlannerError):
                errors[row] = PlannerError(f"{answer}, at {len(history) / 10:g} s")
            else:
                actions[row] = answer
        simulator.advance(actions)
        history.append(actions)

    def rollout(row: int) -> Rollout:
        driven = simulator.rollout(row)
        return replace(driven, plans=tuple(actions[row] for actions in history[: driven.step]))

    return [errors[row] if row in errors else rollout(row) for row in range(count)]


def drive_agent(simulator: TickedSimulator, planner: GuardedPlanner) -> Rollout:
    """Run a leaderboard agent to the end of one scene, at 20 Hz."""
    try:
        planner.set_up_agent(simulator)
        while not simulator.done[0]:
            simulator.tick(planner.run_agent(simulator))
    except PlannerError as error:
        raise PlannerError(f"{error}, at {simulator.ticks * TICK:g} s") from error
    finally:
        planner.destroy_agent()
    return simulator.rollout()


def _repeat(simulator: VectorSimulator, run: Path, steps: int) -> Sequence[Any]:
    """Put the one row's ego through its stored states, to which traffic reacts as it did. Gives the stored answers."""
    stored = read_rollout(run, simulator.scenes[0])
    for state in stored.ego[1 : steps + 1]:
        simulator.place(state[None])
    return stored.plans[:steps] or [None] * steps


class ClosedLoop:
    HEADLINE = ("cls", "driving_score")
    VERSIONS = (cls.VERSION, driving_score.VERSION)

    def __init__(
        self,
        folder: Path,
        traffic: str,
        seed: int,
        version: int,
        perturb: float = 0.0,
        after: tuple[Path, int] | None = None,
    ) -> None:
        """`after` is a stored run, and how many of its steps to repeat before the planner takes over."""
        self._folder, self._traffic, self._seed, self._version = folder, traffic, seed, version
        self._perturb, self._after = perturb, after
        self._cache = HumanResults(traffic, version)
        self._outcomes: weakref.WeakKeyDictionary[Scene, Outcome] = weakref.WeakKeyDictionary()  # of humans
        self._staged: weakref.WeakKeyDictionary[Scene, Staged] = weakref.WeakKeyDictionary()  # for the planner's drive

    def human(self, scene: Scene, previous: str | None) -> Outcome:
        if not scene.has_human:
            if scene.route.goal is None:
                raise UnscorableError("no future: the log ends before the scene does, and the route has no goal")
            return Outcome({}, [])
        if len(scene.human) <= _LEAST_STEPS:
            raise UnscorableError("no future: a closed-loop scene needs at least 1 s of logged drive after its start")
        if scene not in self._outcomes:
            self.drive_humans([scene])
        return self._outcomes.pop(scene)

    def drive_humans(self, scenes: Sequence[Scene]) -> None:
        """Ahead of `human`, for those of a batch that the cache lacks. Together they take less time."""
        found = {scene: self._cache.get(scene) for scene in scenes if scene.has_human and scene.steps >= _LEAST_STEPS}
        self._outcomes.update({scene: outcome for scene, outcome in found.items() if outcome is not None})
        if lacking := [scene for scene, outcome in found.items() if outcome is None]:
            simulator, count = self._simulator(lacking), max(scene.steps for scene in lacking) + len(DENSE_TIMES)
            self._staged.update(zip(lacking, simulator.staged))
            simulator.drive_along(np.array([logged_poses(scene, 0, count) for scene in lacking]), DENSE_TIMES)
            for row, scene in enumerate(lacking):
                self._outcomes[scene] = judge(scene, simulator.rollout(row, copy=False), self._version)
                self._cache.keep(scene, self._outcomes[scene])

    def failure_details(self, scene: Scene) -> dict[str, Any]:
        return failure_details(scene)

    def _simulator(self, scenes: Sequence[Scene]) -> VectorSimulator:
        return VectorSimulator(scenes, traffic=self._traffic, seed=self._seed, threads=1)

    def act(self, scenes: Sequence[Scene], planner: GuardedPlanner) -> list[Rollout | PlannerError]:
        if self._perturb:
            moved = [perturbed_scene(scene, self._perturb, self._seed) for scene in scenes]
            planner.source_paths.update({new: planner.source_paths[old] for old, new in zip(scenes, moved)})
            scenes = moved
        if not planner.is_agent:
            simulator = self._simulator(scenes)
            return drive(simulator, planner, _repeat(simulator, *self._after) if self._after else ())
        return [drive_agent(PedalSimulator(scene, traffic=self._traffic, seed=self._seed), planner) for scene in scenes]

    def finish(self, scene: Scene, previous: str | None, origin: dict[str, Any], rollout: Rollout) -> Outcome:
        # The file has a place only for the scene's own tracks. A wall that CARLA reported stays among the events.
        own = rollout.agents.select(slice(len(scene.tracks)))
        save_rollout(self._folder, scene, origin, replace(rollout, agents=own))
        return judge(scene, rollout, self._version)
