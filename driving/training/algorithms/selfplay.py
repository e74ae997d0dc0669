"""Self-play after GigaFlow (Cusumano-Towner et al. 2025, arXiv:2502.03349), by dual-clip PPO.

One policy drives every vehicle, and sees each one's own reward weights. docs/selfplay.md lists where it departs.
"""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from driving.models.devices import torch_threads
from driving.models.selfplay_files import EVERY, checked_weights, read_selfplay, selfplay_file
from driving.scenarios.stream import SceneStream
from driving.simulators.vector.multi_agent.outcomes import drive_to_the_end, rates
from driving.simulators.vector.multi_agent.simulator import MOST_AGENTS, MultiAgentSimulator
from driving.support.errors import InputError
from driving.support.settings import setting
from driving.training.common.objectives import dual_clip_losses, generalised_advantages, importance_sample
from driving.training.common.optimiser import Optimiser
from driving.training.common.settings import LARGEST_BATCH, MOST_SAMPLES, USUAL_SHARDS, Settings
from driving.training.config import TrainConfig
from driving.training.run import Run
from driving.training.selfplay.network import SelfPlayModel
from driving.training.selfplay.rollouts import Rollout, Shard

_EVALUATED_WORLDS, _EVALUATED_AGENTS = 48, 16
_FIRST_STRICTNESS = 0.2


@dataclass(frozen=True)
class Config(Settings):
    KEPT_ON_RESUME = ("shards",)

    steps: int = setting(300_000_000, 1, 1e15)  # of one agent for 0.1 s
    learning_rate: float = setting(2e-3, 1e-12)
    batch_size: int = setting(1024, 1, LARGEST_BATCH)
    max_gradient: float = setting(0.5, 1e-6)
    shards: int = setting(1, 1, 1024)  # threads, each with `rows` worlds
    rows: int = setting(48, 1, 4096)
    agents: int = setting(24, 1, MOST_AGENTS)  # in a world, at most
    stalled: int = setting(4, 0, 100)  # vehicles that block a lane in a world, at most
    horizon: int = setting(40, 1, 200)  # decisions
    epochs: int = setting(1, 1, 100)
    keep: float = setting(0.5, 1e-3, 1)  # the share of decisions that are learned from
    discount: float = setting(0.975, 0, 1)
    smoothing: float = setting(0.6, 0, 1)  # GAE's lambda
    warm_up: float = setting(0.4, 1e-6, 1)  # of a run from scratch, over which the penalties grow to their weights
    clip: float = setting(0.2, 1e-6)
    dual_clip: float = setting(3.0, 1.000001)
    value_weight: float = setting(3.0)
    entropy_weight: float = setting(0.004)  # at the start; it falls to a fifth

    def __post_init__(self) -> None:
        if (size := self.shards * self.rows * self.agents * self.horizon) > MOST_SAMPLES:
            raise InputError(
                f"shards x rows x agents x horizon is {size:,}, and the limit is {MOST_SAMPLES:,}, since an iteration "
                "is held in memory. Lower one of them."
            )

    def defaults_for(self, config: TrainConfig, ranks: int) -> dict[str, Any]:
        fitting = MOST_SAMPLES // (self.rows * self.agents * self.horizon)
        return {"shards": min(config.resources.threads, USUAL_SHARDS, fitting)}


def train(run: Run, settings: Config) -> None:
    name = run.config.model.init
    init = selfplay_file(name) if name else None
    if name and init is None:
        raise InputError(f"--init must be selfplay, or the folder of `driving train selfplay`, not {name}")
    weights = checked_weights({**(read_selfplay(init)[0] if init else {}), **run.config.weights})
    model, budget, threads = SelfPlayModel(weights, init), run.budget, run.config.resources.threads
    optimiser, unseen = Optimiser(run, model.network), []  # type: ignore[var-annotated]

    def evaluate() -> dict[str, float]:
        if not unseen:
            stream = SceneStream(run.scenes.evaluation[:_EVALUATED_WORLDS], np.random.default_rng(0))
            scenes = dict.fromkeys(stream.draw(fresh=True) for _ in run.scenes.evaluation[:_EVALUATED_WORLDS])
            unseen.append(MultiAgentSimulator(list(scenes), _EVALUATED_AGENTS, action="offset", threads=threads))
        return rates(drive_to_the_end(unseen[0], model.packed()))

    run.start(model, evaluate, {"optimiser": optimiser}, init=init, described={"weights": weights})
    if budget.done >= 1:
        return
    sizes = settings.rows, settings.agents, settings.stalled
    shards = [
        Shard(run.scenes.train, np.random.default_rng(seed), *sizes)
        for seed in run.rng.integers(2**62, size=settings.shards)
    ]
    pool = run.stack.enter_context(ThreadPoolExecutor(min(threads, len(shards))))

    def collect(shard: Shard, seed: int) -> tuple[dict[str, Tensor], Rollout]:
        # Under the full penalties, a policy that cannot drive yet learns to stand still, and never leaves that.
        grown = 1.0 if init else min(budget.done / settings.warm_up, 1.0)
        rollout = shard.collect(model, settings.horizon, _FIRST_STRICTNESS + (1 - _FIRST_STRICTNESS) * grown)
        return _samples(rollout, settings, np.random.default_rng(seed)), rollout

    for _ in run.iterations():
        with torch_threads(1):
            parts, rollouts = zip(*pool.map(collect, shards, run.rng.integers(2**62, size=len(shards))))
        batch = {key: torch.cat([part[key] for part in parts]) for key in parts[0]}
        for rollout in rollouts:
            budget.steps += EVERY * int(rollout.driving.sum())
            run.logger.log(rollout.metrics)
        shares = batch["weights"] / batch["weights"].sum()
        gains = batch["advantages"] - shares @ batch["advantages"]
        batch["advantages"] = gains / ((shares @ gains.square()).sqrt() + 1e-8)
        for rows, shares in run.minibatches(batch.pop("weights"), settings.epochs):
            old = {key: column.index_select(0, rows) for key, column in batch.items()}
            pushes, offsets, values = model(old["inputs"])
            log_probs = pushes.gather(1, old["actions"][:, :1]) + offsets.gather(1, old["actions"][:, 1:])
            log_ratios = log_probs[:, 0] - old["log_probs"]
            entropy = -shares @ ((pushes.exp() * pushes).sum(1) + (offsets.exp() * offsets).sum(1))
            clipped = shares @ dual_clip_losses(log_ratios, old["advantages"], settings.clip, settings.dual_clip)
            losses = {
                "policy": clipped - settings.entropy_weight * (1 - 0.8 * budget.done) * entropy,
                "value": settings.value_weight * shares @ (values - old["returns"]).square(),
            }
            optimiser.step(losses)
            run.logger.log({"entropy": entropy})
            run.logger.log_ratios(log_ratios, settings.clip)


def _samples(rollout: Rollout, settings: Config, rng: np.random.Generator) -> dict[str, Tensor]:
    """An importance sample of the decisions, with their advantages and returns.

    An agent does not see its goal or time limit. Either cuts its drive short, so its last value stands for the rest.
    """
    values = rollout.values[:-1]
    following = torch.where(rollout.ended, values * ~rollout.failed, rollout.values[1:])
    advantages = generalised_advantages(
        rollout.rewards, values, following, rollout.ended, settings.discount, settings.smoothing
    )
    taken = rollout.driving.reshape(-1).nonzero()[:, 0]
    kept, weights = importance_sample(advantages.reshape(-1)[taken].numpy(), settings.keep, rng)
    columns = {"inputs": rollout.inputs, "actions": rollout.actions, "log_probs": rollout.log_probs}
    columns.update(advantages=advantages, returns=advantages + values)
    rows = taken[torch.from_numpy(kept)]
    return {
        **{key: one.flatten(0, 1).index_select(0, rows) for key, one in columns.items()},
        "weights": torch.from_numpy(weights),
    }
