"""The course of learned traffic."""

from __future__ import annotations

from torch import nn

from driving.models.traffic_files import IMITATION
from driving.scenarios.stream import scene_sources
from driving.training.courses.course import Course, training_sources
from driving.training.evaluation import Evaluation
from driving.training.job import Job
from driving.training.run import Run
from driving.training.traffic import rift
from driving.training.traffic.conduct import conduct
from driving.training.traffic.network import Drivers


def traffic_course(job: Job) -> Course:
    """A run that starts from another's folder is as like the logs as that run's imitation says."""
    sources, tested = (
        training_sources(job),
        Evaluation(scene_sources(job.eval_scenes, maps=job.selection["maps"]), "idm", 1),
    )
    drivers = Drivers.load(job.init) if job.init else Drivers()

    def learn(run: Run) -> None:
        if not run.resumed:
            beside = job.init and job.init.with_name(IMITATION)
            if job.init is None:
                rift.imitate(run, job.settings, sources)
                run.has_learned = True
            (Drivers.load(beside) if beside and beside.exists() else drivers).save(run.folder.path / IMITATION)
        rift.tune(run, job.settings, sources, Drivers.load(run.folder.path / IMITATION), job.style)

    def evaluate(_: Drivers) -> dict[str, float]:
        found = conduct(tested.scenes()[:64], drivers.packed())
        keys = {"collision_rate": "collided", "offroad_rate": "offroad", "speed": "speeds"}
        return {name: float(found[key].mean()) for name, key in keys.items() if len(found[key])}

    return Course(drivers, nn.Module(), evaluate, learn, sources)
