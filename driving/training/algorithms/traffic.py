"""Imitation of the whole network, and then RIFT: only the scoring head learns, from all of its candidates at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from driving.models.traffic_files import ANCHORS, IMITATION, traffic_file
from driving.planners.expert.planner import Expert
from driving.scenarios.stream import SceneStream
from driving.simulators.vector.learned_traffic import ALLOWED, EVERY, split_records
from driving.simulators.vector.scheduler import SceneScheduler
from driving.support.errors import InputError
from driving.support.settings import setting
from driving.traffic.candidates import JOLT
from driving.traffic.tables import LEARNED
from driving.training.common.objectives import dual_clip_loss
from driving.training.common.optimiser import Optimiser
from driving.training.common.settings import LARGEST_BATCH, MOST_ROWS, MOST_SAMPLES, Settings
from driving.training.evaluation import Evaluation
from driving.training.run import Run
from driving.training.traffic.conduct import conduct
from driving.training.traffic.demonstrations import TrafficDemonstrations, drive_as_expert
from driving.training.traffic.network import Drivers
from driving.training.traffic.rewards import style_of, terms_of

_BY_SECOND = (1.0, 0.5, 0.3, 0.2)
_ON_THE_PATH = int((ANCHORS[:, 2] == 0).sum())  # the candidates that a logged vehicle can have taken
_LONGEST_ROUND = 200  # steps
_RULED_OUT = -5.0  # a log probability


@dataclass(frozen=True)
class Config(Settings):
    steps: int = setting(400_000, 1, 1e15)  # simulated, in tuning
    learning_rate: float = setting(2e-3, 1e-12)
    batch_size: int = setting(256, 1, LARGEST_BATCH)
    rows: int = setting(64, 1, MOST_ROWS)
    max_gradient: float = setting(0.5, 1e-6)
    scenes: int = setting(400, 1, 1e9)  # at most, to imitate
    imitation_updates: int = setting(3000, 1, 1e9)  # of the plans, and again of the scores
    decisions: int = setting(1024, 1, MOST_SAMPLES)  # in a round
    epochs: int = setting(4, 1, 100)
    clip: float = setting(0.2, 1e-6)
    dual_clip: float = setting(3.0, 1.000001)


def train(run: Run, settings: Config) -> None:
    """A run that starts from another's folder is as like the logs as that run's imitation says."""
    style, init = style_of(run.config.weights), run.config.model.init and traffic_file(run.config.model.init)
    drivers, evaluation = Drivers.load(init) if init else Drivers(), Evaluation(run)
    optimiser = Optimiser(run, drivers.network)

    def evaluate() -> dict[str, float]:
        found = conduct(evaluation.scenes[:64], drivers.packed())
        keys = {"collision_rate": "collided", "offroad_rate": "offroad", "speed": "speeds"}
        return {name: float(found[key].mean()) for name, key in keys.items() if len(found[key])}

    run.start(drivers, evaluate, {"optimiser": optimiser}, init=init or None, described={"weights": style})
    if not run.resumed:
        beside = init and init.with_name(IMITATION)
        if not init:
            imitate(run, settings, drivers)
        (Drivers.load(beside) if beside and beside.exists() else drivers).save(run.folder.path / IMITATION)
    if run.budget.done < 1:
        tune(run, settings, drivers, optimiser, style)


def _tensors(records: Sequence[np.ndarray]) -> list[Tensor]:
    return [torch.tensor(part, dtype=torch.float32) for part in split_records(np.concatenate(records))]


def imitate(run: Run, settings: Config, drivers: Drivers) -> None:
    """First the plans, of which the nearest learns. Then their scores, since those read what the plans lead to."""
    stream, demonstrations = SceneStream(run.scenes.train, run.rng), []
    for number in range(min(len(run.scenes.train), settings.scenes)):
        run.bar.update(status=f"reading scene {number + 1}")
        demonstrations.append(TrafficDemonstrations(stream.draw(fresh=True)))
    targets = torch.tensor(np.concatenate([one.targets for one in demonstrations]), dtype=torch.float32)
    if not len(targets):
        raise InputError("these scenes have no moving vehicle to imitate. Give logs, or demo.")
    known, targets = targets.isfinite() * targets.new_tensor(_BY_SECOND), targets.nan_to_num()
    nearest = (targets[:, :1] - targets.new_tensor(ANCHORS[:_ON_THE_PATH, 0])).abs().argmin(1)

    def of_plans(rows: Tensor) -> Tensor:
        plans = drivers.plans(states[rows])[torch.arange(len(rows)), nearest[rows]]
        return (known[rows] * (plans - targets[rows]).abs()).sum(1).mean()

    def of_scores(rows: Tensor) -> Tensor:
        seen = candidates[rows]
        seen[::2, :, JOLT] = 0.0  # as in Pluto, or it would only go on as it was going
        return functional.cross_entropy(drivers.scores(states[rows], seen), nearest[rows])

    for name, loss_of in (("plans", of_plans), ("scores", of_scores)):
        run.bar.update(status=f"imitating: {name}")
        states, candidates = _tensors([one.records(drivers.packed()) for one in demonstrations])
        run.logger.log({f"loss/imitation_{name}": _minimise(drivers, loss_of, len(targets), settings)})


def _minimise(drivers: Drivers, loss_of: Callable[[Tensor], Tensor], count: int, settings: Config) -> Tensor:
    optimiser = torch.optim.AdamW(drivers.network.parameters(), 5e-3, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, settings.imitation_updates)
    for _ in range(settings.imitation_updates):
        optimiser.zero_grad()
        loss_of(torch.randint(count, (settings.batch_size,))).backward()
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        return loss_of(torch.randint(count, (8192,)))


def advantages_among(returns: Tensor, allowed: Tensor) -> Tensor:
    """(B, MODES) against the mean and deviation of the candidates that may be taken."""
    shares = allowed / allowed.sum(1, keepdim=True)
    gains = (returns - (shares * returns).sum(1, keepdim=True)) * allowed
    return gains / ((shares * gains.square()).sum(1, keepdim=True).sqrt() + 1e-5)


def tune(run: Run, settings: Config, drivers: Drivers, optimiser: Optimiser, style: Mapping[str, float]) -> None:
    """`expert` drives the ego."""
    imitation, expert = Drivers.load(run.folder.path / IMITATION), Expert()
    stream, rows = SceneStream(run.scenes.train, run.rng), min(settings.rows, max(run.budget.steps_left // 50, 1))
    scheduler = SceneScheduler(stream, rows, traffic=drivers.packed(), threads=run.config.resources.threads)
    simulator = scheduler.simulator
    for _ in run.iterations(save_first=run.config.model.init is None):
        simulator.traffic_policy, simulator.keeps_records, records = drivers.packed(), True, []
        for _ in range(_LONGEST_ROUND):
            deciding = simulator.state.step % EVERY == 0
            drive_as_expert(simulator, expert)
            records.append(simulator.records[deciding[:, None] & (simulator.state.drivers[..., LEARNED] > 0)])
            scheduler.restart(np.flatnonzero(simulator.done | simulator.collision))
            run.budget.steps += rows
            if sum(map(len, records)) >= settings.decisions or run.budget.steps_left <= 0:
                break
        states, candidates = _tensors(records)
        if not len(states):
            continue
        with torch.no_grad():
            allowed, old = candidates[..., ALLOWED], drivers.scores(states, candidates).log_softmax(1)
            terms = terms_of(candidates, imitation.scores(states, candidates).log_softmax(1))
            returns = torch.stack([style[name] * terms[name] for name in style]).sum(0)
            advantages = advantages_among(returns, allowed)
        run.logger.log(
            {f"reward/{name}": values.gather(1, old.argmax(1, True)).mean() for name, values in terms.items()}
        )
        # Pushing down what is ruled out already would drown the rare decisions that are still wrong.
        open_questions = (allowed > 0) & ((advantages > 0) | (old > _RULED_OUT))
        for some, _ in run.minibatches(torch.ones(len(states)), settings.epochs):
            new, counts = drivers.scores(states[some], candidates[some]).log_softmax(1), open_questions[some]
            parts = new[counts], old[some][counts], advantages[some][counts]
            optimiser.step({"policy": dual_clip_loss(*parts, clip=settings.clip, dual_clip=settings.dual_clip)})
            run.logger.log_ratios(parts[0] - parts[1], settings.clip)
