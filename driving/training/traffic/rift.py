"""Imitation of the whole network, and then RIFT: only the scoring head learns, from all of its candidates at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from driving.models.traffic_files import ANCHORS
from driving.planners.expert.planner import Expert
from driving.scenarios.stream import SceneStream
from driving.simulators.vector.fleet import Fleet
from driving.simulators.vector.learned_traffic import ALLOWED, EVERY, split_records
from driving.support.errors import InputError
from driving.traffic.candidates import JOLT
from driving.traffic.tables import LEARNED
from driving.training.objectives import dual_clip_loss
from driving.training.run import Run
from driving.training.settings import Rift
from driving.training.traffic.lessons import Lessons, drive_as_expert
from driving.training.traffic.network import Drivers
from driving.training.traffic.rewards import terms_of

_BY_SECOND = (1.0, 0.5, 0.3, 0.2)
_ON_THE_PATH = int((ANCHORS[:, 2] == 0).sum())  # the candidates that a logged vehicle can have taken
_LONGEST_ROUND = 200  # steps
_RULED_OUT = -5.0  # a log probability


def _tensors(records: Sequence[np.ndarray]) -> list[Tensor]:
    return [torch.tensor(part, dtype=torch.float32) for part in split_records(np.concatenate(records))]


def imitate(run: Run[Drivers], settings: Rift, sources: Sequence[Any]) -> None:
    """First the plans, of which the nearest learns. Then their scores, since those read what the plans lead to."""
    drivers, stream, lessons = run.policy, SceneStream(sources, run.rng), []
    for number in range(min(len(sources), settings.scenes)):
        run.bar.update(status=f"reading scene {number + 1}")
        lessons.append(Lessons(stream.draw(fresh=True)))
    targets = torch.tensor(np.concatenate([one.targets for one in lessons]), dtype=torch.float32)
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
        states, candidates = _tensors([one.records(drivers.packed()) for one in lessons])
        run.log({f"loss/imitation_{name}": _minimise(drivers, loss_of, len(targets), settings)})


def _minimise(drivers: Drivers, loss_of: Callable[[Tensor], Tensor], count: int, settings: Rift) -> Tensor:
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


def tune(run: Run[Drivers], settings: Rift, sources: Sequence[Any], first: Drivers, style: Mapping[str, float]) -> None:
    """`expert` drives the ego. `first` is the network as imitation left it."""
    drivers, expert, rows = run.policy, Expert(), min(settings.rows, max(run.steps_left // 50, 1))
    fleet = Fleet(SceneStream(sources, run.rng), rows, traffic=drivers.packed(), threads=torch.get_num_threads())
    simulator = fleet.simulator
    for _ in run:
        simulator.traffic_policy, simulator.keeps_records, records = drivers.packed(), True, []
        for _ in range(_LONGEST_ROUND):
            deciding = simulator.state.step % EVERY == 0
            drive_as_expert(simulator, expert)
            records.append(simulator.records[deciding[:, None] & (simulator.state.drivers[..., LEARNED] > 0)])
            fleet.restart(np.flatnonzero(simulator.done | simulator.collision))
            run.steps += rows
            if sum(map(len, records)) >= settings.decisions or run.steps_left <= 0:
                break
        states, candidates = _tensors(records)
        if not len(states):
            continue
        with torch.no_grad():
            allowed, old = candidates[..., ALLOWED], drivers.scores(states, candidates).log_softmax(1)
            terms = terms_of(candidates, first.scores(states, candidates).log_softmax(1))
            returns = torch.stack([style[name] * terms[name] for name in style]).sum(0)
            advantages = advantages_among(returns, allowed)
        run.log({f"reward/{name}": values.gather(1, old.argmax(1, True)).mean() for name, values in terms.items()})
        # Pushing down what is ruled out already would drown the rare decisions that are still wrong.
        open_questions = (allowed > 0) & ((advantages > 0) | (old > _RULED_OUT))
        for some in run.batches(len(states), settings.epochs):
            new, counts = drivers.scores(states[some], candidates[some]).log_softmax(1), open_questions[some]
            parts = new[counts], old[some][counts], advantages[some][counts]
            run.update(loss := dual_clip_loss(*parts, clip=settings.clip, dual_clip=settings.dual_clip))
            run.log({"loss/policy": loss})
            run.log_change((parts[0] - parts[1]).detach(), settings.clip)
