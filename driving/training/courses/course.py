"""What every algorithm gives the run that it is launched in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Callable, NamedTuple

from torch import nn

from driving.scenarios.hard_cases import hard_cases
from driving.scenarios.loading import as_scene_objects
from driving.scenarios.names import absolute_names
from driving.scenarios.stream import scene_sources
from driving.scenarios.suites import TYPES
from driving.scene.moments import at_moment, moment_count
from driving.support.errors import InputError
from driving.training.job import Job
from driving.training.run import Run

_TRAIN_SCENES = 46_000  # of the unbounded suite, unless --limit says otherwise


class Course(NamedTuple):
    """What an algorithm trains, and how. Making one checks every input, before anything is written."""

    model: Any
    extras: nn.Module
    evaluate: Callable[[Any], dict[str, float]]
    learn: Callable[[Run], None]
    sources: Sequence[Any]  # the scenes that it trains on, or references to them
    apart: tuple[Iterable[nn.Parameter], float] = ((), 1.0)  # as for Run
    faults: Sequence[Counter[str]] = ()
    conclude: Callable[[Run], None] = lambda run: None


def training_sources(job: Job) -> Any:
    moments = job.reward.one_shot and not job.reward.two_stages  # a one-shot scene ends before the second stage
    selection = {**job.selection, "one_shot": moments, "progress": job.progress}
    objects = as_scene_objects(job.scenes)
    if objects and moments:
        return [at_moment(scene, moment) for scene in objects for moment in range(moment_count(scene))]
    names = [] if objects else absolute_names(job.scenes)
    usual = _TRAIN_SCENES // len(TYPES) if selection["only"] else _TRAIN_SCENES  # as many as one type has among all
    if len(names) == 1 and hard_cases(names[0]) and not selection["limit"]:
        selection["limit"] = usual
    if names == ["train"] and not selection["limit"]:
        if job.reward.one_shot:
            raise InputError(f"{job.reward.preset} needs a logged human, which train lacks. Give logs, or demo.")
        selection["limit"] = usual
    return scene_sources(job.scenes, **selection)
