"""PPO (Schulman et al. 2017, arXiv:1707.06347) with the dual clip of Ye et al. 2020 (arXiv:1912.09729).

It departs from them in three ways: its noise is correlated in time, some episodes start just before an earlier
failure, and it learns from an importance sample of its steps.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from driving.envs.observations import rows_of
from driving.models.policy import Policy
from driving.support.arrays import Array
from driving.support.settings import setting
from driving.training.common.objectives import dual_clip_losses, generalised_advantages, importance_sample
from driving.training.common.optimiser import Optimiser
from driving.training.common.settings import LARGEST_BATCH, MOST_ROWS, MOST_SAMPLES, RolloutSettings
from driving.training.evaluation import Evaluation
from driving.training.policies import exploring_policy, init_file, rollout_settings, set_precision
from driving.training.rollout.failure_resets import FailureResets
from driving.training.rollout.holding import hold_action
from driving.training.rollout.manager import RolloutManager
from driving.training.rollout.noise import CorrelatedNoise
from driving.training.rollout.statistics import EpisodeStatistics
from driving.training.rollout.worker import RolloutBatch, RolloutWorker, concatenated
from driving.training.run import Run

_VALUE_UNIT = 10.0  # of return
_VALUE_LR_MULTIPLIER = 20.0  # imitation leaves the value head untrained
_STEPS_A_ROW = 100
_SHARD_BYTES = 128 << 20  # of inputs in a batch, beyond which there are fewer rows by default
# The defaults that differ for a network whose plans lie along the route.
_ALONG_THE_ROUTE = {
    "hold": 5,
    "horizon": 100,
    "rows": 256,
    "keep": 0.6,
    "kl": 0.03,
    "learning_rate": 2e-4,
    "persistence": 0.93,
    "standing": 0.15,
}


@dataclass(frozen=True)
class Config(RolloutSettings):
    KEPT_ON_RESUME = ("shards", "rows", "horizon", "epochs", "batch_size", "learning_rate")

    steps: int = setting(30_000_000, 1, 1e15)  # simulated
    learning_rate: float = setting(1.2e-4, 1e-12)
    batch_size: int = setting(1024, 1, LARGEST_BATCH)
    rows: int = setting(768, 1, MOST_ROWS)
    epochs: int = setting(1, 1, 100)
    kl: float = setting(0.05)
    fresh: float = setting(0.03, 1e-3, 1)
    keep: float = setting(0.2, 1e-3, 1)  # the share of steps that are learned from, mostly those with large advantages
    retries: float = setting(0.5, 0, 0.95)  # the share of rows that start again from before a failure
    persistence: float = setting(0.85, 0, 0.999)  # of the noise, from step to step
    horizon: int = setting(48, 1, 10_000)
    smoothing: float = setting(0.98, 0, 1)  # GAE's lambda
    value_weight: float = setting(0.2)
    entropy_weight: float = setting(0.0)
    warm_up: float = setting(0.04, 0, 1)  # of the run, in which a pretrained policy is held and its value is learned

    def sizes(self) -> dict[str, tuple[int, int]]:
        return {"rows x horizon": (self.rows * self.horizon, MOST_SAMPLES)}


def train(run: Run, settings: Config) -> None:
    policy, reference = exploring_policy(run, settings, usual_head="control")
    policy.require("value")
    settings = rollout_settings(run, policy, settings, _ALONG_THE_ROUTE)
    if "rows" not in run.config.settings:
        fitting = max(_SHARD_BYTES // (math.ceil(settings.horizon / settings.hold) * policy.input_bytes), 16)
        run.settings = settings = replace(settings, rows=min(settings.rows, fitting))
    set_precision(run, policy, settings, pays=True)
    untrained = policy.value_parameters() if reference else []
    optimiser = Optimiser(run, policy.network, policy.head, apart=untrained, lr_multiplier=_VALUE_LR_MULTIPLIER)
    rollouts, evaluation = RolloutManager(run, settings, policy, collect), Evaluation(run)
    run.start(policy, lambda: evaluation(policy), {"optimiser": optimiser}, extras=policy.head, init=init_file(run))
    head, budget = policy.head, run.budget

    for batch in rollouts:
        weights = batch.columns["weights"]
        batch.columns["advantages"] = _standardised(run, batch.columns["advantages"], weights)
        warming_up = reference is not None and budget.done < settings.warm_up <= 1 - batch.steps / settings.steps
        for rows, shares in run.minibatches(weights, settings.epochs):
            inputs, trace, old = batch.rows(rows)
            now = policy.forward(inputs, "value")
            log_ratios = head.log_prob(now, trace)[:, 0] - old["log_probs"]
            entropy = shares @ head.entropy(now, trace)
            clipped = shares @ dual_clip_losses(log_ratios, old["advantages"], settings.clip, settings.dual_clip)
            losses = {
                "policy": (clipped - settings.entropy_weight * entropy) * (not warming_up),
                "value": settings.value_weight * shares @ (now.outputs["value"] - old["returns"]).square(),
            }
            if reference is not None and (settings.kl or warming_up):
                with torch.no_grad():
                    pretrained = reference.forward(inputs)
                kl = shares @ head.kl(now, pretrained, trace)
                losses["kl_to_init"] = (1.0 if warming_up else settings.kl) * kl
                run.logger.log({"kl_to_init": kl})
            optimiser.step(losses)
            run.logger.log({"entropy": entropy})
            run.logger.log_ratios(log_ratios, settings.clip)


def _standardised(run: Run, advantages: Tensor, weights: Tensor) -> Tensor:
    """By their weighted mean and deviation over all ranks."""
    powers = advantages.double()[:, None] ** torch.arange(3, device=advantages.device)
    count, total, squares = np.sum(run.ranks.gather((weights.double() @ powers).tolist()), axis=0)
    mean = total / count
    return (advantages - mean) / (math.sqrt(max(squares / count - mean**2, 0.0)) + 1e-8)


def collect(worker: RolloutWorker) -> Iterator[RolloutBatch]:
    """Each batch drives every row for `horizon` steps. Episodes go on from one batch to the next."""
    policy, settings, rng, estimator = worker.policy, worker.settings, worker.rng, worker.estimator
    env = worker.make_env(_STEPS_A_ROW)
    env.reward_model, observation = estimator, env.observe()
    noise = CorrelatedNoise(len(env), policy, settings.persistence**settings.hold, rng)
    resets, statistics = FailureResets(env, settings.retries, settings.hold, rng), EpisodeStatistics(env)
    while True:
        seen, samples, outcomes, at_limits, steps = [], [], [], [], 0
        for _ in range(0, min(settings.horizon, math.ceil(worker.steps_left / len(env))), settings.hold):
            seen.append(policy.tensors(observation))
            now = policy.forward(seen[-1], "value")
            noise.advance()
            sample = policy.head.sample(now, noise.conditional())
            held = resets.note(hold_action(env, sample, settings.hold))
            transition, observation, steps = held.transition, held.transition.observation, steps + int(held.steps.sum())
            statistics.add(held, counted=~resets.retrying)
            samples.append((sample.trace, sample.log_probs[:, 0], now.outputs["value"]))
            standing = held.standing(env.telemetry.speed)
            rewards = held.rewards - settings.standing * worker.reward.weights["progress"] * standing
            outcomes.append((rewards, transition.terminated, transition.truncated))
            at_limits.append(policy.tensors(rows_of(observation, transition.truncated)))
            resets.reset(transition)

        traces, log_probs, values = zip(*samples)
        rewards, terminated, truncated = map(np.array, zip(*outcomes))
        metrics = statistics.metrics()
        if estimator is not None:
            late_terms, late_metrics = estimator.settle()
            rewards, metrics = rewards + late_terms @ estimator.client.weights, {**metrics, **late_metrics}
        last = _values(policy, concatenated([policy.tensors(observation), *at_limits]), len(env))
        advantages, returns = _advantages(rewards, torch.stack(values).cpu(), last, terminated, truncated, settings)
        metrics["explained_variance"] = float(1 - advantages.var(unbiased=False) / returns.var(unbiased=False))

        kept, weights = importance_sample(advantages.numpy(), settings.keep, rng)
        by_step = [torch.as_tensor(np.flatnonzero(its), device=policy.device) for its in kept]
        inputs, trace = (concatenated([*map(rows_of, tables, by_step)]) for tables in (seen, traces))
        columns = {"log_probs": torch.stack(log_probs).cpu(), "advantages": advantages, "returns": returns}
        columns = {**rows_of(columns, torch.as_tensor(kept)), "weights": torch.as_tensor(weights)}
        yield RolloutBatch(inputs, trace, columns, steps, metrics)


def _values(policy: Policy, inputs: dict[str, Tensor], batch_size: int) -> Tensor:
    pieces = zip(*(part.split(batch_size) for part in inputs.values()))
    return torch.cat([policy.run(dict(zip(inputs, piece)), "value").outputs["value"] for piece in pieces]).cpu()


def _advantages(
    rewards: Array, values: Tensor, last: Tensor, terminated: Array, truncated: Array, settings: Config
) -> tuple[Tensor, Tensor]:
    """GAE and the returns (T, B). `last` has the values after the last step (B,), and then those at each truncation.

    A time limit is no failure: the drive would have gone on earning, so its value is bootstrapped.
    """
    rows, failed, cut = values.shape[1], torch.as_tensor(terminated), torch.as_tensor(truncated)
    following = torch.cat([values[1:], last[None, :rows]])
    following[failed], following[cut] = 0.0, last[rows:]
    scaled = torch.as_tensor(rewards / _VALUE_UNIT, dtype=torch.float32)
    discount, smoothing = settings.discount**settings.hold, settings.smoothing**settings.hold
    advantages = generalised_advantages(scaled, values, following, failed | cut, discount, smoothing)
    return advantages, advantages + values
