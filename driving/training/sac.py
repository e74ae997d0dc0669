"""SAC on Stable-Baselines3's policy and buffer, with guidance from a teacher: Found-RL's two kinds, and imitation."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution
from stable_baselines3.common.utils import polyak_update
from stable_baselines3.sac.policies import SACPolicy
from torch import Tensor, nn
from torch.nn import functional

from driving.models import flat
from driving.models.policy import Policy, finite
from driving.rewards.semantic.watcher import Watcher
from driving.support.arrays import Array
from driving.training.episodes import Episodes
from driving.training.replay import BackFilled
from driving.training.run import Run
from driving.training.settings import Sac
from driving.training.sight import Sight

_SPACES = Box(-np.inf, np.inf, (flat.SIZE,), np.float32), Box(-1.0, 1.0, (2,), np.float32)
_ACTIONS_A_TURN = 10  # of each row
_LABELLED = 128  # transitions in a batch for guidance
_MOST_WEIGHT = 20.0
_HUGE_ERROR = 5.0  # of a critic, beyond which it counts linearly: a collision would drown all else
_ALMOST = 0.99  # the likelihood of a squashed action has no bound at 1


class Agent(nn.Module):
    """What is learned beside the planner's network, whose layers the actor shares."""

    def __init__(self, network: flat.FlatNetwork, settings: Sac) -> None:
        super().__init__()
        parts = SACPolicy(*_SPACES, lambda _: settings.learning_rate, net_arch=[flat.WIDTH] * 2)
        self.actor, self.critic, self.target = parts.actor, parts.critic, parts.critic_target.requires_grad_(False)
        self.actor.latent_pi, self.actor.mu = network.body, network.mean
        self.log_temperature = nn.Parameter(torch.tensor(math.log(settings.temperature)))


def margin_loss(of_teacher: Tensor, of_taken: Tensor, margin: float, two_sided: bool) -> Tensor:
    """VMR, over labelled transitions alone. The values are (n, critics).

    Its `two_sided` form also pulls the teacher's action down to a bad one, so the critics cannot tell them apart.
    """
    shortfall = of_taken.detach() + margin - of_teacher
    return (shortfall if two_sided else shortfall.relu()).square().mean(0).sum()


def guidance_loss(log_probs: Tensor, advantages: Tensor, softness: float) -> Tensor:
    """AWAG: the teacher's actions (n,) that the critics prefer become likelier."""
    better = advantages.detach() > 0
    weights = (advantages.detach() / softness).exp().clamp(max=_MOST_WEIGHT) * better
    return -(weights * log_probs).sum() / better.sum().clamp(min=1)


def _values(critic: nn.Module, seen: Tensor, actions: Tensor) -> Tensor:
    return torch.cat(critic(seen, actions), dim=1)


def plain_losses(agent: Agent, buffer: BackFilled, index: Any, settings: Sac) -> dict[str, Tensor]:
    parts = buffer.observations, buffer.actions, buffer.rewards, buffer.next_observations, buffer.dones
    seen, taken, rewards, following, failed = (buffer.to_torch(part[index], copy=False) for part in parts)
    temperature = agent.log_temperature.detach().exp()
    with torch.no_grad():
        onward, log_probs = agent.actor.action_log_prob(following)
        to_come = _values(agent.target, following, onward).amin(1) - temperature * log_probs
        returns = rewards + settings.discount * (1 - failed) * to_come
    values = _values(agent.critic, seen, taken)
    own, log_probs = agent.actor.action_log_prob(seen)
    agent.critic.requires_grad_(False)  # the actor's loss must not move it
    worth = _values(agent.critic, seen, own).amin(1)
    agent.critic.requires_grad_(True)
    return {
        "critic": 2 * functional.huber_loss(values, returns[:, None].expand_as(values), delta=_HUGE_ERROR),
        "actor": (temperature * log_probs - worth).mean(),
        "temperature": -agent.log_temperature * (log_probs.detach().mean() - settings.negative_entropy),
    }


def guided_losses(agent: Agent, buffer: BackFilled, index: Any, settings: Sac) -> dict[str, Tensor]:
    seen, taken, labels = (
        buffer.to_torch(part[index]) for part in (buffer.observations, buffer.actions, buffer.labels)
    )
    advised = flat.as_actions(labels, seen).clamp(-_ALMOST, _ALMOST)
    of_teacher, (means, log_deviations, _) = (
        _values(agent.critic, seen, advised),
        agent.actor.get_action_dist_params(seen),
    )
    distribution = SquashedDiagGaussianDistribution(2).proba_distribution(means, log_deviations)
    with torch.no_grad():
        of_taken, of_own = (_values(agent.critic, seen, actions) for actions in (taken, distribution.sample()))
    advantages = of_teacher.amin(1) - of_own.amin(1)
    return {
        "margin": settings.margin_weight * margin_loss(of_teacher, of_taken, settings.margin, settings.two_sided),
        "guidance": settings.guidance_weight
        * guidance_loss(distribution.log_prob(advised), advantages, settings.softness),
        "imitation": settings.imitation_weight * (means.tanh() - advised).abs().sum(1).mean(),
    }


def improve(run: Run[Policy], settings: Sac, episodes: Episodes, watcher: Watcher | None, teacher: Any) -> None:
    policy, simulator, rng = run.policy, episodes.simulator, run.rng
    agent, sight, rows = run.extras, Sight(simulator, policy), len(simulator)
    assert isinstance(agent, Agent)
    stride = rows * settings.hold
    size = min(settings.buffer_size, run.steps_left // settings.hold + rows)
    buffer = BackFilled(size, *_SPACES, device=policy.device, n_envs=rows, awaits_rewards=watcher is not None)
    labelling = min(settings.guided, 1.0)  # the share of the run over which the labels are spread
    owed, asked = 0.0, min(run.done / labelling, 1.0) * settings.labels
    seen = sight()["flat"]

    def hold(actions: Tensor) -> tuple[Array, ...]:
        """A transition's start, end, action, reward and failure. It ends with its episode; its first step is scored."""
        nonlocal seen
        start, following = seen, seen.copy()
        rewards, failed, going = np.zeros(rows), np.zeros(rows, bool), np.ones(rows, bool)
        for step in range(settings.hold):
            controls = finite(flat.as_controls(actions, buffer.to_torch(seen)))
            if watcher is not None and not step:
                watcher.before(simulator)
            simulator.step(controls)
            earned, seen = episodes.earn(), sight()["flat"]
            if watcher is not None and not step:
                watcher.after(episodes.telemetry, episodes.memory, controls)
            following[going], failed[going] = seen[going], earned.failed[going]
            rewards += going * earned.total
            going &= ~episodes.ended
            episodes.restart()
            if episodes.ended.any():
                seen = sight()["flat"]
        return start, following, actions.cpu().numpy(), rewards, failed

    @torch.no_grad()
    def drive(fading: float) -> None:
        nonlocal asked
        actions = agent.actor(buffer.to_torch(seen))
        due = math.ceil(min(run.done / labelling + 0.05, 1.0) * settings.labels - asked)
        if teacher is not None and fading and due > 0:
            asked += teacher.ask(simulator, rng.permutation(rows)[:due], buffer.added)
        buffer.add(*hold(actions), [])
        if watcher is not None:
            ids, terms = watcher.collect()
            buffer.fill_rewards(ids, settings.hold * terms @ watcher.weights)
        if teacher is not None:
            buffer.fill_labels(*teacher.collect())

    def learn(fading: float) -> None:
        if (index := buffer.draw(buffer.scored, settings.batch_size, rng)) is None:
            return
        losses = plain_losses(agent, buffer, index, settings)
        if teacher is not None and fading and (index := buffer.draw(buffer.labelled, _LABELLED, rng)) is not None:
            losses.update({name: fading * one for name, one in guided_losses(agent, buffer, index, settings).items()})
        run.update(torch.stack(list(losses.values())).sum())
        run.log({f"loss/{name}": loss for name, loss in losses.items()})
        polyak_update(agent.critic.parameters(), agent.target.parameters(), settings.tau)

    for _ in run:
        for _ in range(min(_ACTIONS_A_TURN, math.ceil(run.steps_left / stride))):
            fading = min(max(1.5 * (1 - run.done / settings.guided), 0.0), 1.0)
            drive(fading)
            run.steps += stride
            owed += stride / settings.steps_an_update * (buffer.added >= settings.batch_size)
            for _ in range(int(owed)):
                learn(fading)
            owed %= 1
        run.log({**episodes.figures(), "temperature": agent.log_temperature.exp()})
        run.log({} if watcher is None else watcher.figures())
        if teacher is not None:
            run.log({"teacher/labels": buffer.labelled.sum(), "teacher/faults": sum(teacher.faults.values())})
