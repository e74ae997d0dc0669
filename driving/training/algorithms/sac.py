"""SAC (Haarnoja et al. 2018, arXiv:1812.05905) on Stable-Baselines3's networks and buffer.

A teacher may guide it: by Found-RL's value margin and advantage weighting, and by imitation.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution
from stable_baselines3.common.utils import polyak_update
from stable_baselines3.sac.policies import SACPolicy
from torch import Tensor, nn
from torch.nn import functional

from driving.envs.batch import BatchEnv
from driving.envs.observations import Arrays, ObservationBuilder
from driving.models import flat
from driving.models.loading import network_name
from driving.models.policy import finite
from driving.planners.tracked import stored_arguments
from driving.rewards.model import RewardModel
from driving.scenarios.stream import SceneStream
from driving.simulators.vector.scheduler import SceneScheduler
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.support.settings import setting
from driving.training.common.optimiser import Optimiser
from driving.training.common.replay import LateRewardBuffer
from driving.training.common.settings import LARGEST_BATCH, MOST_ROWS, Settings
from driving.training.config import TrainConfig
from driving.training.data.teachers import make_teacher
from driving.training.evaluation import Evaluation
from driving.training.policies import init_file, initial_policy
from driving.training.rollout.holding import Held
from driving.training.rollout.manager import reward_client
from driving.training.rollout.statistics import EpisodeStatistics
from driving.training.run import Run

_SPACES = Box(-np.inf, np.inf, (flat.SIZE,), np.float32), Box(-1.0, 1.0, (2,), np.float32)
_ACTIONS_AN_ITERATION = 10  # of each row
_LABELLED = 128  # transitions in a batch for guidance
_MOST_WEIGHT = 20.0
_HUGE_ERROR = 5.0  # of a critic, beyond which it counts linearly: a collision would drown all else
_ALMOST = 0.99  # the likelihood of a squashed action has no bound at 1


@dataclass(frozen=True)
class Config(Settings):
    steps: int = setting(1_000_000, 1, 1e15)  # simulated
    learning_rate: float = setting(5e-4, 1e-12)
    batch_size: int = setting(256, 1, LARGEST_BATCH)
    rows: int = setting(32, 1, MOST_ROWS)
    max_gradient: float = setting(100.0, 1e-6)
    hold: int = setting(5, 1, 100)  # steps that an action lasts
    discount: float = setting(0.95, 0, 1)  # for each action
    tau: float = setting(0.02, 1e-6, 1)
    buffer_size: int = setting(300_000, 1, 1e8)
    steps_an_update: float = setting(32.0, 0.01)
    temperature: float = setting(0.02, 1e-9)  # at the start
    negative_entropy: float = setting(2.0, -2)  # that the temperature aims at
    labels: int = setting(10**12, 1, 1e15)  # at most
    # Of the run. Guidance is whole for a third of that, and then fades. At 1 the run would end just as the actor
    # is let go, and finds the critics' errors.
    guided: float = setting(1.2, 1e-6, 10)
    margin: float = setting(0.03)
    margin_weight: float = setting(1.0)
    two_sided: bool = False
    guidance_weight: float = setting(0.01)
    softness: float = setting(2.0, 1e-6)
    imitation_weight: float = setting(30.0)

    def defaults_for(self, config: TrainConfig, ranks: int) -> dict[str, Any]:
        """A VLM's advice counts only where the critics agree."""
        return {"imitation_weight": 0.0} if config.model.teacher == "vlm" else {}


class ActorCritic(nn.Module):
    """What is learned beside the planner's network, whose layers the actor shares."""

    def __init__(self, network: flat.FlatNetwork, settings: Config) -> None:
        super().__init__()
        parts = SACPolicy(*_SPACES, lambda _: settings.learning_rate, net_arch=[flat.WIDTH] * 2)
        self.actor, self.critic, self.target = parts.actor, parts.critic, parts.critic_target.requires_grad_(False)
        self.actor.latent_pi, self.actor.mu = network.body, network.mean
        self.log_temperature = nn.Parameter(torch.tensor(math.log(settings.temperature)))


def train(run: Run, settings: Config) -> None:
    config, selection, budget = run.config, run.config.selection, run.budget
    policy = initial_policy(run, usual="flat")
    if not isinstance(policy.network, flat.FlatNetwork):
        raise InputError(
            f"--init {config.model.init} was not trained by sac, which has its own network. Make it the --teacher."
        )
    agent = ActorCritic(policy.network, settings).to(policy.device)
    optimiser, evaluation = Optimiser(run, policy.network, agent), Evaluation(run)
    client, teacher, named = reward_client(run), make_teacher(run), config.model.teacher
    described = {
        "teacher": named if named is None or isinstance(named, str) else network_name(named),
        "planner_args": stored_arguments(config.model.teacher_args),
    }
    run.start(
        policy,
        lambda: evaluation(policy),
        {"optimiser": optimiser},
        extras=agent,
        init=init_file(run),
        described=described,
    )

    rng, rows, threads = run.rng, min(settings.rows, max(budget.steps_left, 16)), config.resources.threads
    options: dict[str, Any] = {"traffic": selection.traffic, "threads": threads, "perturb": selection.perturb}
    scheduler = SceneScheduler(
        SceneStream(run.scenes.train, rng), rows, record=bool(teacher and teacher.needs_the_past), **options
    )
    env = BatchEnv(scheduler, config.reward, ObservationBuilder(policy, threads))
    observation, statistics, stride = env.observe(), EpisodeStatistics(env), rows * settings.hold
    size = min(settings.buffer_size, max(budget.steps_left, 0) // settings.hold + rows)
    buffer = LateRewardBuffer(size, *_SPACES, device=policy.device, n_envs=rows, awaits_rewards=client is not None)
    labelling = min(settings.guided, 1.0)  # the share of the run over which the labels are spread
    updates_due, asked = 0.0, min(budget.done / labelling, 1.0) * settings.labels

    for _ in run.iterations():
        for _ in range(min(_ACTIONS_AN_ITERATION, math.ceil(budget.steps_left / stride))):
            guidance = min(max(1.5 * (1 - budget.done / settings.guided), 0.0), 1.0)
            with torch.no_grad():
                actions = agent.actor(buffer.to_torch(observation["flat"]))
            labels_due = math.ceil(min(budget.done / labelling + 0.05, 1.0) * settings.labels - asked)
            if teacher is not None and guidance and labels_due > 0:
                asked += teacher.ask(env.simulator, rng.permutation(rows)[:labels_due], buffer.added)
            observation, stored = _hold(env, observation, actions, settings.hold, client, statistics)
            buffer.add(*stored, [])
            if client is not None:
                ids, terms = client.collect()
                buffer.fill_rewards(ids, settings.hold * terms @ client.weights)
            if teacher is not None:
                buffer.fill_labels(*teacher.collect())
            budget.steps += stride

            updates_due += stride / settings.steps_an_update * (buffer.added >= settings.batch_size)
            for _ in range(int(updates_due)):
                if (index := buffer.draw(buffer.scored, settings.batch_size, rng)) is None:
                    break
                losses = plain_losses(agent, buffer, index, settings)
                if teacher and guidance and (index := buffer.draw(buffer.labelled, _LABELLED, rng)) is not None:
                    guided = guided_losses(agent, buffer, index, settings)
                    losses.update({name: guidance * loss for name, loss in guided.items()})
                optimiser.step(losses)
                polyak_update(agent.critic.parameters(), agent.target.parameters(), settings.tau)
            updates_due %= 1
        run.logger.log({**statistics.metrics(), "temperature": agent.log_temperature.exp()})
        run.logger.log({} if client is None else client.metrics())
        if teacher is not None:
            run.logger.log({"teacher/labels": buffer.labelled.sum(), "teacher/faults": sum(teacher.faults.values())})


def _hold(
    env: BatchEnv,
    observation: Arrays,
    actions: Tensor,
    steps: int,
    reward_model: RewardModel | None,
    statistics: EpisodeStatistics,
) -> tuple[Arrays, tuple[Array, ...]]:
    """Drive by the same actions for some steps, of which the reward model sees the first.

    Gives the next observation, and for the buffer: start, end, action, reward and termination. A transition ends with
    its episode. A time limit is no termination, so the value at it is bootstrapped.
    """
    start, end = observation["flat"], observation["flat"].copy()
    rewards, terminated, going = np.zeros(len(env)), np.zeros(len(env), bool), np.ones(len(env), bool)
    for step in range(steps):
        env.reward_model = None if step else reward_model
        transition = env.step(
            finite(flat.as_controls(actions, torch.as_tensor(observation["flat"], device=actions.device)))
        )
        observation, earned = transition.observation, env.reward.total(transition.reward_terms)
        statistics.add(Held(transition, earned, np.ones(len(env), int)))
        end[going], terminated[going] = observation["flat"][going], transition.terminated[going]
        rewards += going * earned
        going &= ~transition.ended
        env.reset(np.flatnonzero(transition.ended), observation)
    return observation, (start, end, actions.cpu().numpy(), rewards, terminated)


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


def plain_losses(agent: ActorCritic, buffer: LateRewardBuffer, index: Any, settings: Config) -> dict[str, Tensor]:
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


def guided_losses(agent: ActorCritic, buffer: LateRewardBuffer, index: Any, settings: Config) -> dict[str, Tensor]:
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
