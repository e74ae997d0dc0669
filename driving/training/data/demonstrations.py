"""States with the teacher's answer, for imitation: the logged human's, or else the expert's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from driving.envs.batch import BatchEnv
from driving.envs.observations import Arrays, ObservationBuilder, rows_of
from driving.geometry.poses import DT, to_local
from driving.geometry.vehicle import STATE_SIZE, VX
from driving.metrics.pdm.pdm_closed import DENSE_TIMES
from driving.models.decoder import CONTROL, TARGET, LaidNetwork
from driving.models.policy import Policy
from driving.models.route.path_features import USUAL_SPEED
from driving.models.route.vocabulary import VocabularyNetwork
from driving.planners.expert.planner import Expert
from driving.scenarios.stream import SceneStream
from driving.scene.perturbation import Perturbation, Trail
from driving.scene.scene import Scene
from driving.simulators.vector.scheduler import SceneScheduler
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.training.config import TrainConfig
from driving.training.data.sub_scores import sub_score_labels

_EVERY = 3  # steps between labels; neighbours say much the same
_SCORED_EVERY = 9  # steps between the states in which a vocabulary's plans are scored
_STRIDE = 5  # steps between a plan's poses
_TEACHER = "teacher"
_RECOVERY_TIME, _SHORTEST_RECOVERY = 3.0, 15.0  # s and m, from a perturbed start back to the logged drive
_CORNERING = 2.2  # m/s², which the tracker keeps to the road on plans along the route
_PATIENCE = 100  # steps without a label


class Teaching(NamedTuple):
    expert_share: float  # of the episodes that the expert teaches, those that it drives itself
    dagger: bool  # the expert teaches in logs too
    perturb: float


def expert_for(policy: Policy) -> tuple[Expert, int]:
    """And which of its `plans_and_courses` the policy learns. Laid plans are not its own, and follow its course."""
    return (Expert(False, USUAL_SPEED, _CORNERING), 1) if isinstance(policy.network, LaidNetwork) else (Expert(), 0)


def demonstrations(
    config: TrainConfig,
    sources: Sequence[Any],
    count: int,
    policy: Policy,
    teaching: Teaching,
    threads: int,
    rng: np.random.Generator,
) -> Iterator[Arrays]:
    """Endless batches of samples, from `count` scenes at once.

    A logged ego is put where it was, so that each state is the one that its label came from. Where the expert teaches,
    the network's own heads drive most episodes (DAgger).
    """
    expert, which = expert_for(policy)
    kinds = ["plan"] if isinstance(policy.network, LaidNetwork) else policy.kinds  # its control is too slow to drive
    stream = SceneStream(sources, rng)
    scheduler = SceneScheduler(
        stream, count, traffic=config.selection.traffic, threads=threads, perturb=teaching.perturb
    )
    env = BatchEnv(scheduler, config.reward, ObservationBuilder(policy, threads))
    simulator, observation, drivers = env.simulator, env.observe(), np.full(count, _TEACHER)
    drives = [_logged_drive(*pair, teaching) for pair in zip(simulator.scenes, scheduler.perturbations)]
    clock, unlabelled = np.arange(count), 0
    while unlabelled <= _PATIENCE:
        clock += 1
        labelled, logged = clock % _EVERY == 0, np.array([len(drive) > 0 for drive in drives])
        asked = np.flatnonzero((labelled | (drivers == _TEACHER)) & ~logged)
        plans, known, states = _logged_plans(drives, simulator.state.step)
        taught = expert.plans_and_courses(simulator, asked)
        plans[asked], known[asked] = taught[:, 0], True
        rows, controls = np.flatnonzero(known), np.zeros((count, 2))
        unlabelled = 0 if len(rows) else unlabelled + 1
        if len(rows):
            controls[rows] = simulator.as_controls(rows, plans[rows], DENSE_TIMES)
        plans[asked] = taught[:, which]
        labels = {TARGET: plans[:, _STRIDE::_STRIDE].astype(np.float32), CONTROL: controls.astype(np.float32)}
        if isinstance(policy.network, VocabularyNetwork):
            scored = np.flatnonzero(known & (clock % _SCORED_EVERY == 0))
            labels.update(sub_score_labels(policy, simulator, scored, observation, plans, rng))
        yield rows_of({**observation, **labels}, labelled & known)

        for kind in kinds:
            if len(rows := np.flatnonzero(drivers == kind)):
                actions = policy.act(policy.tensors(rows_of(observation, rows)), kind)
                controls[rows] = simulator.as_controls(rows, actions) if kind == "plan" else actions
        states[~logged, :2] = controls[~logged]
        transition = env.place(states, logged)
        ended = np.flatnonzero(np.where(logged, simulator.done | ~known, transition.ended | simulator.collision))
        env.reset(ended, observation := transition.observation)
        for row in ended.tolist():
            drives[row] = _logged_drive(simulator.scenes[row], scheduler.perturbations[row], teaching)
            drivers[row] = _TEACHER if len(drives[row]) or rng.random() < teaching.expert_share else rng.choice(kinds)
    raise InputError("no scene has 4 s of logged drive to imitate. Give longer ones.")


def _logged_plans(drives: Sequence[Array], steps: Array) -> tuple[Array, Array, Array]:
    """Each row's next 4 s (B, 41, 3) in the ego frame, whether it has them (B,), and its next state (B, 11)."""
    plans, known = np.zeros((len(drives), len(DENSE_TIMES), 3)), np.zeros(len(drives), bool)
    states = np.zeros((len(drives), STATE_SIZE))
    for row in (row for row, drive in enumerate(drives) if len(drive)):
        future = drives[row][steps[row] :][: len(DENSE_TIMES)]
        states[row], known[row] = future[:2][-1], len(future) == len(DENSE_TIMES)
        if known[row]:
            plans[row] = to_local(future[:, :3], future[0])
    return plans, known, states


def _logged_drive(scene: Scene, perturbation: Array, teaching: Teaching) -> Array:
    """(T, 11) from the scene's start, or empty if the expert teaches. From a perturbed start it returns to the log."""
    states = scene.ego[scene.start :][: len(scene.ego) * (scene.has_human and not teaching.dagger)]
    if not len(states) or not perturbation.any():
        return states
    fading = np.maximum(1.0 - DT * np.arange(len(states)) / _RECOVERY_TIME, 0.0)
    length = np.maximum(_RECOVERY_TIME * np.abs(states[:1, VX]), _SHORTEST_RECOVERY)
    paces = 1.0 + Perturbation(*perturbation).speed * fading
    return Trail.of(states, scene.vehicle.wheelbase).futures(
        np.zeros(1, np.int64), perturbation[None], length, paces[None]
    )[0]
