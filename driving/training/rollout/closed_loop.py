"""Groups in closed loop: the environment is forked at each start state, and every member drives on."""

from __future__ import annotations

import numpy as np
import torch

from driving.envs.observations import rows_of
from driving.models.policy import finite
from driving.training.rollout.groups import Groups
from driving.training.rollout.noise import CorrelatedNoise
from driving.training.rollout.start_states import DECISION, StartStateSampler
from driving.training.rollout.worker import RolloutWorker, concatenated

_CRAWL = 1.5  # m/s
_LASTING = 0.4  # a step's penalty beyond this is for an event, not for a state


class ClosedLoopSampler:
    """A member samples its actions for `exploring` steps. After that the policy drives as the planner would."""

    def __init__(self, worker: RolloutWorker) -> None:
        self._worker, self._starts = worker, StartStateSampler(worker)

    def __call__(self, count: int) -> Groups:
        worker = self._worker
        policy, settings, reward, estimator = worker.policy, worker.settings, worker.reward, worker.estimator
        starts, steps = self._starts(count)
        groups = np.repeat(np.arange(count), settings.group_size)
        env, rows = starts.fork(groups), np.arange(len(groups))
        env.reward_model, observation = estimator, env.observe()
        noise = CorrelatedNoise(len(env), policy, settings.persistence, worker.rng, antithetic=True)
        returns = np.zeros((len(env), 1 + len(reward.names)))  # of the reward, and of each term
        discounts, decisions = [], []
        for step in range(settings.horizon):
            inputs = policy.tensors(observation)
            if step < settings.exploring:
                sample = policy.head.sample(policy.forward(inputs), noise.marginal(rows[:, None]))
                actions = finite(sample.actions[:, 0])
                if step % DECISION == 0:
                    decisions.append((inputs, sample.trace, sample.log_probs, rows))
                if step % DECISION == DECISION - 1:
                    noise.advance()
            else:
                actions = policy.act(inputs)
            transition, steps = env.step(actions, rows), steps + len(rows)
            earned = np.column_stack([reward.total(transition.reward_terms), transition.reward_terms])
            returns[rows] += settings.discount**step * earned
            discounts.append(np.bincount(rows, minlength=len(env)) * settings.discount**step)
            if step == settings.horizon - 1:  # a member at a halt would go on paying, or a deadlock looks cheap
                halted = ~transition.terminated & (env.telemetry.speed[rows] < _CRAWL)
                returns[rows[halted]] += settings.horizon * earned[halted].clip(-_LASTING, 0.0)
            # When one member reaches the scene's end its group stops, or arriving first would earn less.
            arrived = groups[rows[transition.truncated & env.simulator.done[rows]]]
            going = ~transition.terminated & ~np.isin(groups[rows], arrived)
            observation = transition.observation if going.all() else rows_of(transition.observation, going)
            if not len(rows := rows[going]):
                break
        total, terms, metrics = returns[:, 0], dict(zip(reward.names, returns.T[1:])), self._starts.statistics.metrics()
        if estimator is not None:
            estimates, late_metrics = estimator.settle()
            late = np.einsum("tb,tbk->kb", discounts, estimates)
            total, metrics = total + estimator.client.weights @ late, {**metrics, **late_metrics}
            terms.update(zip(estimator.client.terms, late))
        seen, traces, log_probs, members = zip(*decisions)
        return Groups(
            concatenated(seen),
            concatenated(traces),
            torch.cat(log_probs),
            np.concatenate(members)[:, None],
            total.reshape(count, -1),
            {name: values.reshape(count, -1) for name, values in terms.items()},
            steps,
            metrics,
        )
