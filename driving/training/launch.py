"""Run a job's course in its folder."""

from __future__ import annotations

import contextlib
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from driving.models.devices import torch_threads
from driving.models.policy import NotFiniteError, network_name
from driving.models.traffic_files import traffic_config
from driving.planners.tracked import stored_arguments
from driving.rasterizer.splats.splat import splat_config
from driving.scenarios.loading import as_scene_objects
from driving.scenarios.names import absolute_names
from driving.scene.files import scene_hash
from driving.support.errors import InputError
from driving.support.file_reads import file_hash
from driving.support.progress import Progress
from driving.support.replacing import claim_for_new_work
from driving.support.secrets import without_secrets
from driving.training.courses.policy import policy_course
from driving.training.courses.scorer import scorer_course
from driving.training.courses.traffic import traffic_course
from driving.training.datasets import find_datasets
from driving.training.folder import TrainingFolder, suite_version_of
from driving.training.inputs import Inputs
from driving.training.job import MARKER, Job
from driving.training.run import Run


def launch(job: Job) -> dict[str, Any]:
    job = job._replace(selection={**job.selection, "suite_version": suite_version_of(job.folder, job.overwrite)})
    with _torch_state(job), contextlib.ExitStack() as stack:
        datasets = find_datasets(job.scenes)
        if datasets and job.algorithm != "il":
            raise InputError(f"{job.algorithm} needs scenes to drive, and a dataset has none. Use il, or give scenes.")
        special = {"clip": scorer_course, "traffic": traffic_course}.get(job.algorithm)
        course = special(job) if special else policy_course(job, datasets, stack)
        config = _config(job, course.model.name)
        inputs = Inputs(job, course.model.name, course.sources, datasets)
        stack.enter_context(claim_for_new_work(job.folder, MARKER, "a training run"))
        folder = stack.enter_context(contextlib.closing(TrainingFolder(job.folder, config, inputs, job.overwrite)))
        run = Run(job, config, folder, course.model, course.extras, course.evaluate, course.apart)
        bar = run.bar = stack.enter_context(Progress(job.algorithm, 100, int(100 * run.done), visible=job.progress))
        stopped = None
        if run.resumed:
            doing = "Resuming from" if run.done < 1 else "Nothing is left to do after"
            bar.say(f"{doing} step {run.steps:,} of {job.folder} (--overwrite starts again)")
        try:
            if run.done < 1:
                bar.update(status="loading scenes")
                course.learn(run)
            course.conclude(run)
        except NotFiniteError as error:
            kept = "is as it was" if folder.is_staged else "keeps the last good checkpoint"
            stopped = f"{error} at step {run.steps:,}. The folder {kept}; lower learning_rate."
    figures = {"steps": run.steps, "seconds": run.seconds, "evaluation": run.evaluation}
    return {"folder": str(job.folder), **figures, "faults": dict(sum(course.faults, Counter())), "stopped": stopped}


@contextlib.contextmanager
def _torch_state(job: Job) -> Iterator[None]:
    """The caller gets its threads and its random numbers back."""
    with torch_threads(job.threads), torch.random.fork_rng([]):
        torch.manual_seed(job.selection["seed"] % 2**63)
        yield


def _config(job: Job, network: str) -> dict[str, Any]:
    objects, rewarded = as_scene_objects(job.scenes), job.algorithm not in ("il", "clip", "traffic")
    config = {
        "algorithm": job.algorithm,
        "scenes": [scene_hash(scene) for scene in objects] if objects else absolute_names(job.scenes),
        **job.selection,
        **traffic_config(job.traffic),
        **splat_config(job.splat),
        "network": network,
        "init": job.init and file_hash(job.init),
        "preset": job.reward.preset if rewarded else None,
        "weights": job.reward.weights if rewarded else job.style,
        "settings": asdict(job.settings),
    }
    if job.reward.late:
        config["semantic"] = without_secrets(asdict(job.reward.semantics))
    if job.algorithm == "sac":
        teacher = job.teacher if isinstance(job.teacher, (str, type(None))) else network_name(job.teacher)
        config.update(teacher=teacher, planner_args=stored_arguments(job.teacher_arguments))
    return dict(
        json.loads(
            json.dumps(config, default=lambda value: value.item() if isinstance(value, np.generic) else str(value))
        )
    )
