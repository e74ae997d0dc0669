"""The course of a planner, by imitation, GRPO, PPO or SAC."""

from __future__ import annotations

import contextlib
import copy
from typing import Any

import numpy as np
from torch import nn

from driving.models.policy import Policy, load_policy, make_policy
from driving.models.scorer_names import view_of
from driving.models.trust import trust
from driving.rewards.semantic.ledger import Ledger
from driving.rewards.semantic.watcher import Watcher
from driving.scenarios.stream import SceneStream, scene_sources
from driving.scene.camera import Camera
from driving.simulators.vector.fleet import Fleet
from driving.support.errors import InputError
from driving.support.plugins import require_extra
from driving.training import grpo, ppo
from driving.training.alignment import domain_classifier
from driving.training.courses.course import Course, training_sources
from driving.training.crew import Crew, Shard
from driving.training.datasets import Rows
from driving.training.demonstrations import demonstrations
from driving.training.episodes import Episodes
from driving.training.evaluation import Evaluation
from driving.training.imitation import imitate
from driving.training.job import Job
from driving.training.on_ray import shards_on
from driving.training.run import Run
from driving.training.teachers import PlannerTeacher, VlmTeacher

_VALUE_HASTE = 20.0  # times the learning rate: imitation leaves the value head untrained


def policy_course(job: Job, datasets: list[Any], stack: contextlib.ExitStack) -> Course:
    settings, policy, seed = job.settings, _policy(job, datasets), job.selection["seed"]
    reference = copy.deepcopy(policy) if job.init else None
    sources, rows = ([], Rows(datasets, policy)) if datasets else (training_sources(job), None)
    tested = (
        sources if job.splat and job.eval_scenes in ("hazards", "suite:hazards") else None
    )  # the splat shows no other place
    tested = tested or scene_sources(job.eval_scenes, maps=job.selection["maps"])
    evaluation = Evaluation(tested, job.traffic, job.threads)
    watcher = teacher = None
    policy.splat = job.splat
    scored = [view_of(job.reward.semantics.scorer, job.reward.semantics.view)] if job.reward.late else []
    if job.splat and not any(isinstance(view, Camera) for view in (*policy.cameras, *scored)):
        raise InputError("nothing here has a camera, so --splat would do nothing. Use a camera network or scorer.")
    if job.reward.late and job.cluster is None:
        watcher = Watcher(job.reward.semantics, job.reward.late, job.threads, seed, splat=job.splat)
        stack.callback(watcher.service.close)
    if job.teacher == "vlm":
        teacher = VlmTeacher(job.teacher_arguments, job.reward.semantics.synchronous, np.random.default_rng(seed))
        stack.callback(teacher.close)
    elif job.teacher is not None:
        teacher = PlannerTeacher(job.teacher, job.teacher_arguments)  # type: ignore[assignment]

    def learn(run: Run) -> None:
        if rows is not None:
            return imitate(run, settings, rows.stream(settings.memory_mb, run.rng))
        if job.algorithm in ("grpo", "ppo"):
            return _in_shards(job, run, sources, reference, Ledger(watcher) if watcher else None)
        count, record = min(settings.rows, max(run.steps_left, 16)), bool(teacher and teacher.needs_the_past)
        fleet = Fleet(SceneStream(sources, run.rng), count, traffic=job.traffic, threads=job.threads, record=record)
        if job.algorithm == "il":
            return imitate(run, settings, demonstrations(fleet, policy, settings.expert_share, run.rng))
        from driving.training import sac

        sac.improve(run, settings, Episodes(fleet, job.reward), watcher, teacher)

    apart = policy.value_parameters() if job.init else [], _VALUE_HASTE
    faults = [helper.faults for helper in (watcher and watcher.service, teacher) if helper]
    return Course(policy, _extras(job, policy, rows), evaluation, learn, sources, apart, faults)


def _in_shards(job: Job, run: Run, sources: Any, reference: Policy | None, ledger: Ledger | None) -> None:
    settings = job.settings
    improve: Any = ppo.improve if job.algorithm == "ppo" else grpo.improve
    if job.cluster is not None:
        with shards_on(job.cluster, job, run, sources, reference) as fill:
            return improve(run, settings, Crew(run, settings.shards, fill))
    parts = sources, job.reward, settings, job.traffic, job.threads, run.policy, run.extras, reference, ledger
    shards = [Shard(*parts) for _ in range(settings.shards)]
    return improve(run, settings, Crew(run, len(shards), lambda orders: [*map(Shard.__call__, shards, orders)]))


def _policy(job: Job, datasets: list[Any]) -> Policy:
    if job.init is None:
        usual = "flat" if job.algorithm == "sac" else "vector"
        policy = make_policy(job.network or usual, datasets[0].cameras if datasets else (), job.device)
    else:
        policy = load_policy(job.init, job.network, job.device)
    trust(policy.name, trained=job.network is not None)
    if job.algorithm == "sac" and policy.name != "flat":
        raise InputError(f"--init {job.init} was not trained by sac, which has its own network. Make it the --teacher.")
    if job.algorithm == "ppo":
        policy.use_head("control", "value")
    else:
        policy.use_head("plan" if job.algorithm == "grpo" or "plans" in policy.outputs else "control")
    return policy


def _extras(job: Job, policy: Policy, rows: Rows | None) -> nn.Module:
    if job.algorithm == "sac":
        require_extra("train", "sac", "stable_baselines3")
        from driving.training.sac import Agent

        return Agent(policy.network, job.settings)  # type: ignore[arg-type]
    if job.algorithm != "il":
        return ppo.extras_for(job.settings, job.init is not None)
    if rows is not None and rows.has_real_images and policy.feature_channels:
        return domain_classifier(policy.feature_channels)
    return nn.Module()
