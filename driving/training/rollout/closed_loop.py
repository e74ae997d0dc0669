"""Groups in closed loop: the environment is forked at each start state, and every member drives on."""

from __future__ import annotations

import numpy as np
import torch

from driving.envs.batch import BatchEnv
from driving.envs.observations import rows_of
from driving.models.heads.head import Sample
from driving.support.arrays import Array
from driving.training.rollout.groups import Groups
from driving.training.rollout.holding import CRAWL, hold_action
from driving.training.rollout.noise import CorrelatedNoise
from driving.training.rollout.start_states import DECISION, StartStateSampler
from driving.training.rollout.vade import StartStateBandit
from driving.training.rollout.worker import RolloutWorker, concatenated

_STOOD = 4.0  # m in a whole rollout
_DEADLOCK = 5.0  # of the term progress
_LASTING = 0.4  # a step's penalty beyond this is for an event, not for a state


class ClosedLoopSampler:
    """A member samples its actions for `exploring` steps. After that the policy drives as the planner would."""

    def __init__(self, worker: RolloutWorker) -> None:
        self._worker, self._starts = worker, StartStateSampler(worker)
        self._bandit = StartStateBandit(worker.rng)

    def __call__(self, count: int) -> Groups:
        worker = self._worker
        policy, settings, reward, estimator = worker.policy, worker.settings, worker.reward, worker.estimator
        known, hold = self._bandit.choose(int(settings.vade * count)), settings.hold
        found, steps = self._starts(count - sum(len(rows) for _, rows in known))
        starts = BatchEnv.joined(known + found)
        groups = np.repeat(np.arange(count), settings.group_size)
        env, rows = starts.fork(groups), np.arange(len(groups))
        env.reward_model, observation = estimator, env.observe()
        noise = CorrelatedNoise(len(env), policy, settings.persistence, worker.rng, antithetic=True)
        returns = np.zeros((len(env), 1 + len(reward.names)))  # of the reward, and of each term
        discounts, decisions, failed = [], [], np.zeros(len(env), bool)
        standing = np.zeros(len(env))
        for step in range(0, settings.horizon, hold):
            inputs, explores = policy.tensors(observation), step < settings.exploring
            if explores or policy.head.needs:
                sample = policy.head.sample(policy.forward(inputs), noise.marginal(rows[:, None], float(explores)))
            else:
                sample = Sample(torch.as_tensor(policy.act(inputs))[:, None], {}, torch.empty(0))
            if explores and step % DECISION < hold:
                decisions.append((inputs, sample.trace, sample.log_probs, rows))
            if explores and (step + hold) % DECISION < hold:
                noise.advance()
            held = hold_action(env, sample, hold, rows)
            transition, steps = held.transition, steps + int(held.steps.sum())
            earned = np.column_stack([held.rewards, transition.reward_terms])
            returns[rows] += settings.discount**step * earned
            standing[rows] += settings.discount**step * held.standing(env.telemetry.speed[rows])
            failed[rows] |= held.failed
            discounts.append(np.bincount(rows, minlength=len(env)) * settings.discount**step)
            if step + hold >= settings.horizon:  # a member at a halt would go on paying, or a deadlock looks cheap
                halted = ~transition.terminated & (env.telemetry.speed[rows] < CRAWL)
                returns[rows[halted]] += settings.horizon * (earned[halted] / hold).clip(-_LASTING, 0.0)
            # When one member reaches the scene's end its group stops, or arriving first would earn less.
            arrived = groups[rows[transition.truncated & env.simulator.done[rows]]]
            going = ~transition.terminated & ~np.isin(groups[rows], arrived)
            observation = transition.observation if going.all() else rows_of(transition.observation, going)
            if not len(rows := rows[going]):
                break
        gained = env.simulator.progress - starts.simulator.progress[groups]
        stood = _stood_needlessly(failed.reshape(count, -1), gained.reshape(count, -1)).ravel()
        progress = 1 + reward.names.index("progress")  # what it would still have gained is beyond the horizon
        lost = settings.standing * standing + _DEADLOCK * stood
        returns[:, 0] -= reward.weights["progress"] * lost
        returns[:, progress] -= lost
        total, terms, metrics = returns[:, 0], dict(zip(reward.names, returns.T[1:])), self._starts.statistics.metrics()
        failures = (failed | stood).reshape(count, -1)
        metrics["mixed_groups"] = float(np.mean(failures.any(1) & ~failures.all(1)))
        if settings.vade:
            self._bandit.note(starts, failures)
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


def _stood_needlessly(failed: Array, gained: Array) -> Array:
    """(B, G) the members that stood, where another `gained` metres without a failure."""
    return ~failed & (gained < _STOOD) & ((gained * ~failed).max(1, keepdims=True) > 3 * _STOOD)
