"""Rows before they are sensed and drawn, and those that a drive gives as it is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from driving.augment.checks import CLEAR, FAULTS, Judge
from driving.augment.drives import Drive
from driving.augment.settings import Settings
from driving.geometry.poses import to_local
from driving.scene.perturbation import Perturbation
from driving.support.arrays import Array

UNPERTURBED = np.array(Perturbation())


class Failure(NamedTuple):
    """What a planner did from the state in which the expert took over."""

    cause: str
    time: float  # s from that state
    future: Array  # (span + 1, 3) ego frame
    scores: Array


class Sample(NamedTuple):
    drive: Drive
    step: int  # of the drive's scene
    history: Array  # (21, 11) world frame; the last row is now
    future: Array  # (span + 1, 3) ego frame, a step apart from now on
    scores: Array  # (SCORE_NAMES,)
    perturbation: Array = UNPERTURBED
    failure: Failure | None = None


def spread(rng: np.random.Generator, moments: int, count: int) -> Array:
    """`count` of 0..moments - 1, evenly spaced from a random phase. They repeat only if there are too few."""
    return np.minimum(((np.arange(count) + rng.random()) * (moments / max(count, 1))).astype(np.int64), moments - 1)


def sample_at(drive: Drive, judge: Judge, step: int, span: int) -> Sample:
    ego = drive.scene.ego
    history = drive.trail.histories(np.array([step]), UNPERTURBED[None])[0]
    history[-1], future = ego[step], to_local(ego[step : step + span + 1, :3], ego[step])
    return Sample(drive, step, history, future, judge.scores(judge.moment(step, history), future[None])[0])


def as_driven(
    drive: Drive, judge: Judge, moments: Array, settings: Settings, rejected: Counter[str] | None
) -> Iterator[Sample]:
    """A row at each of `moments`. With `rejected`, those that touch anything or leave the road are counted instead."""
    steps = drive.scene.start + moments
    faults = judge.faults(steps, drive.scene.ego[steps[:, None] + np.arange(settings.span + 1), :3])
    for step, fault in zip(steps.tolist(), faults.tolist()):
        if rejected is None or fault == CLEAR:
            yield sample_at(drive, judge, step, settings.span)
        else:
            rejected[str(FAULTS[fault])] += 1
