"""A failure monitor: a classifier of the states from which a base planner fails within some seconds.

The idea is that of reachability monitors (arXiv:2309.13475). The labels come from the simulator.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn import functional

from driving.envs.observations import Arrays, joined
from driving.planners.wrappers.base import Base
from driving.planners.wrappers.monitor import BRAKING, Monitor
from driving.planners.wrappers.wrapper import HOLD
from driving.support.arrays import Array
from driving.support.settings import setting
from driving.training.common.buffer import SampleBuffer
from driving.training.common.optimiser import Optimiser
from driving.training.common.settings import LARGEST_BATCH, Settings
from driving.training.common.wrapping import described, initial_network, wrapper_model
from driving.training.evaluation import Evaluation
from driving.training.policies import init_file
from driving.training.rollout.base_drives import MOST_ROWS, BaseDrive, BaseDrives
from driving.training.run import Run

_WIDEST = 2.0  # m of margin, beyond which the simulator does not measure
_LONGEST_BRAKING, _AFTER_BRAKING = 10, 4  # decisions in a fork; the latter have the whole horizon after them


@dataclass(frozen=True)
class Config(Settings):
    steps: int = setting(600_000, 1, 1e15)  # simulated
    learning_rate: float = setting(1e-3, 1e-12)
    batch_size: int = setting(256, 1, LARGEST_BATCH)
    rows: int = setting(64, 1, MOST_ROWS)
    weight_decay: float = setting(0.1)
    horizon: int = setting(25, 1, 200)  # steps within which a failure counts
    threshold: float = setting(0.3, 0, 1)  # the chance of a failure at which the monitor falls back
    forks: int = setting(4, 0, 100)  # of each drive that fails
    reuse: float = setting(12.0, 0.1)
    memory_mb: int = setting(1000, 1)
    margin_weight: float = setting(1.0)


def train(run: Run, settings: Config) -> None:
    spec, device = run.config.model.base, run.ranks.device
    assert spec is not None
    base, network = Base(spec), initial_network(run)
    model = wrapper_model(run, spec, network, {"threshold": settings.threshold})
    optimiser, evaluation = Optimiser(run, network), Evaluation(run)
    planner = Monitor(base, network, settings.threshold)
    if init_file(run) is None:
        network.get_parameter("head.2.bias").data[0] = -4.0  # so that it starts by leaving the base alone
    run.start(
        model,
        lambda: evaluation.of_planner(planner),
        {"optimiser": optimiser},
        init=init_file(run),
        described=described(model),
    )

    samples, buffer, updates_due = _samples(run, BaseDrives(run, base), settings), SampleBuffer(settings.memory_mb), 0.0
    for _ in run.iterations():
        labelled, steps = next(samples)
        buffer.add(labelled)
        run.budget.steps += steps
        updates_due += settings.reuse * steps / HOLD / settings.batch_size
        for _ in range(int(updates_due) if len(buffer) else 0):
            batch = buffer.tensors(settings.batch_size, run.rng, device)
            failure, margin = monitor_losses(network(batch["state"]), batch["fails"], batch["margin"])
            optimiser.step({"failure": failure, "margin": settings.margin_weight * margin})
            run.logger.log({"failing_share": batch["fails"].mean()})
        updates_due %= 1


def monitor_losses(outputs: Tensor, fails: Tensor, margins: Tensor) -> tuple[Tensor, Tensor]:
    """Outputs (B, 2) are a logit of failure, and the least margin. Near misses are many more than failures."""
    failure = functional.binary_cross_entropy_with_logits(outputs[:, 0], fails)
    return failure, functional.binary_cross_entropy_with_logits(outputs[:, 1], margins / _WIDEST)


def _samples(run: Run, drives: BaseDrives, settings: Config) -> Iterator[tuple[Arrays, int]]:
    """After each decision, the states whose labels are now known, and the steps that were simulated.

    The base drives alone. Before its failures, forks brake for a while and then let it go on, since the monitor must
    also know when to let go.
    """
    rng = run.rng
    for drive in drives:
        yield from _labelled(drive, np.zeros(len(drive.env), int), np.inf, settings.horizon)
        flags = np.array(drive.flags)
        if not len(failed := np.flatnonzero(flags.any(0))):
            continue
        for _ in range(settings.forks):
            failures = np.array([rng.choice(np.flatnonzero(flags[:, row])) for row in failed])
            steps = np.maximum(failures - rng.integers(HOLD, settings.horizon + 2 * HOLD, len(failed)), 0)
            fork = drives.drive_from(drives.rewound(drive, failed, steps))
            braking = rng.integers(1, _LONGEST_BRAKING + 1, len(failed))
            yield from _labelled(fork, braking, _AFTER_BRAKING + settings.horizon / HOLD, settings.horizon)


def _labelled(drive: BaseDrive, braking: Array, length: float, horizon: int) -> Iterator[tuple[Arrays, int]]:
    """Each row brakes for so many decisions (B,), and is then the base's for up to `length` more."""
    decision, waiting, lasts = 0, [], np.zeros(len(drive.env), int)
    while len(rows := drive.rows):
        is_braking = decision < braking[rows]
        if len(own := rows[~is_braking]):
            waiting.append((HOLD * decision, own, drive.states(own)))
        held = drive.hold(np.outer(is_braking, [BRAKING, 0.0]))
        lasts[rows] = HOLD * decision + held.steps
        decision += 1
        drive.rows = drive.rows[decision < braking[drive.rows] + length]
        known = [one for one in waiting if one[0] + horizon <= HOLD * decision or not len(drive.rows)]
        waiting = waiting[len(known) :]
        parts = [failure_labels(drive, *one, horizon, lasts) for one in known]
        yield joined(parts), int(held.steps.sum())


def failure_labels(drive: BaseDrive, step: int, rows: Array, states: Array, horizon: int, lasts: Array) -> Arrays:
    """Of the states at a step. One that neither fails nor has the whole horizon after it is left out."""
    fails = np.any(drive.flags[step : step + horizon], axis=0)[rows]
    margins = np.min(drive.clearances[step : step + horizon], axis=0)[rows].clip(0.0, _WIDEST) * ~fails
    is_known = fails | (lasts[rows] >= step + horizon) | drive.env.simulator.done[rows]
    columns = {"state": states, "fails": fails.astype(np.float32), "margin": margins.astype(np.float32)}
    return {key: column[is_known] for key, column in columns.items()}
