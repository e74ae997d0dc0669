"""GRPO (Shao et al. 2024, arXiv:2402.03300): a rollout's advantage is its return against others from the same state.

`median_baseline` makes it MC-GRPO, and `terms_apart` GDPO. `vade` and `vcpo` name their papers.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from driving.models.heads.head import Head, NetworkOutput, Tensors
from driving.models.policy import Policy
from driving.rewards.reward import Reward
from driving.support.errors import InputError
from driving.support.settings import setting
from driving.training.common.objectives import dual_clip_losses, group_advantages
from driving.training.common.optimiser import Optimiser
from driving.training.common.settings import MOST_SAMPLES, RolloutSettings
from driving.training.common.vcpo import effective_share, group_minibatches, vcpo_losses
from driving.training.config import TrainConfig
from driving.training.evaluation import Evaluation
from driving.training.policies import exploring_policy, init_file, rollout_settings, set_precision
from driving.training.rollout.closed_loop import ClosedLoopSampler
from driving.training.rollout.groups import Groups
from driving.training.rollout.manager import RolloutManager
from driving.training.rollout.one_shot import OneShotSampler
from driving.training.rollout.two_stages import TwoStageSampler
from driving.training.rollout.worker import RolloutBatch, RolloutWorker
from driving.training.run import Run

_FAILURE = {False: 50.0, True: 1.0}  # roughly what one costs, in closed loop and in one shot
_FEWEST_GROUPS, _MOST_MEMBERS = 8, 1 << 18
# The defaults that differ in one shot, where no later plan corrects one that veers.
_IN_ONE_SHOT = {"groups": 64, "group_size": 16, "kl": 0.01, "noise": 0.5, "turning_noise": 0.1}
# Those that differ for a network whose plans lie along the route: in closed loop, and in one shot.
_ALONG_THE_ROUTE: dict[bool, dict[str, Any]] = {
    False: {"hold": 5, "learning_rate": 3e-4, "standing": 0.1},
    True: {"learning_rate": 2e-4},
}


@dataclass(frozen=True)
class Config(RolloutSettings):
    KEPT_ON_RESUME = ("shards", "learning_rate", "epochs", "evenness", *_IN_ONE_SHOT)

    steps: int = setting(20_000_000, 1, 1e15)  # simulated, in groups and in finding their states
    learning_rate: float = setting(1.5e-4, 1e-12)
    discount: float = setting(0.995, 0, 1)
    kl: float = setting(0.02)
    epochs: int = setting(1, 1, 100)
    noise: float = setting(0.4, 1e-3, 100)
    turning_noise: float = setting(0.5, 1e-3, 100)
    standing: float = setting(0.15)
    persistence: float = setting(0.8, 0, 0.999)  # of the noise, from one half second to the next
    horizon: int = setting(90, 1, 1000)
    exploring: int = setting(40, 1, 1000)  # of those steps, in which a member samples its actions
    groups: int = setting(144, 1, 1 << 14)  # in a shard
    group_size: int = setting(4, 2, 256)
    scouting: int = setting(60, 1, 10_000)  # steps driven to find each group's state
    evenness: float = setting(0.04, 1e-9)  # the sampling weight of a state that no failure follows
    floor: float = setting(0.2, 1e-9)  # added to a group's deviation, in costs of a failure
    median_baseline: bool = False
    terms_apart: bool = False
    vade: float = setting(0.0, 0, 0.95)  # the share of groups that return to earlier states, as VADE chooses them
    vcpo: bool = False

    def sizes(self) -> dict[str, tuple[int, int]]:
        members = self.groups * self.group_size
        return {
            "groups x group_size": (members, _MOST_MEMBERS),
            "groups x group_size x horizon": (members * self.horizon, 8 * MOST_SAMPLES),  # one step in five is kept
            "rows x horizon": (self.rows * self.horizon, 8 * MOST_SAMPLES),  # one state in ten is kept
            "groups x scouting": (self.groups * self.scouting, 8 * MOST_SAMPLES),
        }

    def defaults_for(self, config: TrainConfig, ranks: int) -> dict[str, Any]:
        own = _IN_ONE_SHOT if config.reward.one_shot else {} if config.reward.late else {"hold": 2}
        return {**super().defaults_for(config, ranks), **own}


C = TypeVar("C", bound=Config)


def train(run: Run, settings: Config) -> None:
    policy, reference, settings = prepared(run, settings)
    optimiser = Optimiser(run, policy.network, policy.head)
    rollouts, evaluation = RolloutManager(run, settings, policy, collect), Evaluation(run)
    run.start(policy, lambda: evaluation(policy), {"optimiser": optimiser}, extras=policy.head, init=init_file(run))
    for batch in rollouts:
        update(run, settings, policy, reference, optimiser, batch)


def prepared(run: Run, settings: C) -> tuple[Policy, Policy | None, C]:
    """The policy, its frozen start if it is pretrained, and the settings with their defaults for it."""
    if run.config.reward.one_shot and run.config.selection.perturb:
        raise InputError(f"{run.config.reward.preset} scores plans from logged states. Drop --perturb, or the preset.")
    policy, reference = exploring_policy(run, settings, usual_head="plan")
    settings = rollout_settings(run, policy, settings, _ALONG_THE_ROUTE[run.config.reward.one_shot])
    set_precision(run, policy, settings, pays=True)
    return policy, reference, settings


def update(
    run: Run, settings: Config, policy: Policy, reference: Policy | None, optimiser: Optimiser, batch: RolloutBatch
) -> None:
    evenly = torch.ones_like(batch.columns["log_probs"][:, 0])
    minibatches = group_minibatches(run, batch) if settings.vcpo else run.minibatches(evenly, settings.epochs)
    for rows, shares in minibatches:
        inputs, trace, old = batch.rows(rows)
        with torch.no_grad():
            pretrained = reference.forward(inputs) if reference is not None and settings.kl else None
        now = policy.forward(inputs)
        losses, log_ratios = grpo_losses(policy.head, now, pretrained, trace, old, settings)
        rate_scale = 1.0
        if settings.vcpo:
            rate_scale = math.sqrt(np.mean(run.ranks.gather(effective_share(log_ratios, old["members"]))))
            run.logger.log({"rate_scale": rate_scale})
        with torch.no_grad():
            run.logger.log({"entropy": policy.head.entropy(now, trace).mean()})
        optimiser.step({name: shares @ each for name, each in losses.items()}, rate_scale)
        run.logger.log_ratios(log_ratios, settings.clip)


def grpo_losses(
    head: Head, now: NetworkOutput, reference: NetworkOutput | None, trace: Tensors, old: Tensors, settings: Config
) -> tuple[Tensors, Tensor]:
    """The losses (N,) of each state, and the log-ratios (N, n) of its actions."""
    if reference is None:
        log_probs, anchor = head.log_prob(now, trace), {}
    else:
        log_probs, kl = head.log_prob_and_kl(now, reference, trace)
        anchor = {"kl_to_init": settings.kl * kl}
    log_ratios = log_probs - old["log_probs"]
    if settings.vcpo:
        losses = {"policy": vcpo_losses(now, log_ratios, old).mean(1)}
    else:
        losses = {"policy": dual_clip_losses(log_ratios, old["advantages"], settings.clip, settings.dual_clip).mean(1)}
    return {**losses, **anchor}, log_ratios


def collect(worker: RolloutWorker) -> Iterator[RolloutBatch]:
    """A member's advantage goes to each action that it sampled."""
    settings, reward = worker.settings, worker.reward
    sampler: Any = TwoStageSampler if reward.two_stages else OneShotSampler if reward.one_shot else ClosedLoopSampler
    sample_groups, steps_a_group = sampler(worker), settings.scouting + settings.horizon * settings.group_size
    while True:
        groups = sample_groups(min(settings.groups, max(worker.steps_left // steps_a_group, _FEWEST_GROUPS)))
        advantages = advantages_of(groups, reward, settings).flatten()[groups.members]
        metrics = {**groups.metrics, "spread_in_a_group": float(np.ptp(groups.returns, axis=1).mean())}
        # Numbered from a random start, so that no two shards share a number.
        members = torch.as_tensor(groups.members + settings.group_size * int(worker.rng.integers(2**52)))
        columns = {"log_probs": groups.log_probs, "advantages": advantages, "members": members}
        columns["groups"] = members // settings.group_size
        yield RolloutBatch(groups.inputs, groups.trace, columns, groups.steps, metrics)


def advantages_of(groups: Groups, reward: Reward, settings: Config) -> Tensor:
    """(B, G) of each member against its group. The floor keeps a metre of progress from weighing as much as a crash."""
    compare = functools.partial(group_advantages, baseline="median" if settings.median_baseline else "mean")
    floor = settings.floor * _FAILURE[reward.one_shot]
    if not settings.terms_apart:
        return compare(torch.tensor(groups.returns), floor=floor).float()
    # GDPO: each term is normalised within its group, and their weighted sum across the batch.
    parts = [
        reward.importance(name) * compare(torch.tensor(one), floor=0.1 * floor) for name, one in groups.terms.items()
    ]
    total = torch.stack(parts).sum(0)
    return (total / (total.std(unbiased=False) + 1e-5)).float()
