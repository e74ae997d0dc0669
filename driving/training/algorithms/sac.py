"""SAC (Haarnoja et al. 2018, arXiv:1812.05905) on Stable-Baselines3's networks and buffer.

A teacher may guide it: by Found-RL's value margin and advantage weighting, and by imitation. `prior`, `critics` and
`resets` are the parts of FastRLAP (Stachowicz et al. 2023, arXiv:2304.09831).
"""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution
from stable_baselines3.sac.policies import SACPolicy
from torch import Tensor, nn
from torch.nn import functional

from driving.envs.batch import BatchEnv, Transition
from driving.envs.observations import Arrays, ObservationBuilder
from driving.models import flat
from driving.models.loading import network_name
from driving.models.policy import finite
from driving.planners.expert.planner import Expert
from driving.planners.tracked import stored_arguments
from driving.rewards.model import RewardModel
from driving.rewards.semantic.frames import captioned
from driving.scenarios.stream import SceneStream
from driving.simulators.vector.scheduler import SceneScheduler
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.support.settings import setting
from driving.training.common.buffer import SampleBuffer
from driving.training.common.critics import CriticEnsemble, follow
from driving.training.common.optimiser import Optimiser
from driving.training.common.replay import LateRewardBuffer
from driving.training.common.settings import LARGEST_BATCH, MOST_ROWS, Settings
from driving.training.config import TrainConfig
from driving.training.data.teachers import expert_intents, make_teacher
from driving.training.evaluation import Evaluation
from driving.training.policies import init_file, initial_policy
from driving.training.rollout.failure_resets import FailureResets
from driving.training.rollout.holding import Held, summed_steps
from driving.training.rollout.manager import reward_client
from driving.training.rollout.statistics import EpisodeStatistics
from driving.training.run import Run

_FITTING_BATCHES, _FITTING_ROWS = 40, 46  # of frames, for an embedding's components
_ACTIONS_AN_ITERATION = 10  # of each row
_LABELLED = 128  # transitions in a batch for guidance
_MOST_WEIGHT = 20.0
_HUGE_ERROR = 5.0  # of a critic, beyond which it counts linearly: a collision would drown all else
_PRIOR_MB = 4000
_STUCK = 6.0  # s of standing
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
    prior: int = setting(0, 0, 1e7)  # steps that the expert drives first. They are half of every batch.
    critics: int = setting(2, 2, 100)  # more than two are RLPD's ensemble
    resets: float = setting(0.0, 0, 1)  # the share of rows that start again before a failure

    def defaults_for(self, config: TrainConfig, ranks: int) -> dict[str, Any]:
        """A VLM's advice counts only where the critics agree."""
        return {"imitation_weight": 0.0} if config.model.teacher == "vlm" else {}


class ActorCritic(nn.Module):
    """What is learned beside the planner's network, whose layers the actor shares."""

    critic: Any  # Stable-Baselines3's pair, or a CriticEnsemble
    target: Any

    def __init__(self, network: flat.FlatNetwork, settings: Config) -> None:
        super().__init__()
        parts = SACPolicy(*_spaces(network), lambda _: settings.learning_rate, net_arch=[flat.WIDTH] * 2)
        self.actor, self.critic, self.target = parts.actor, parts.critic, parts.critic_target.requires_grad_(False)
        if settings.critics > 2:
            self.critic = CriticEnsemble(settings.critics, network.size + 2, flat.WIDTH)
            self.target = copy.deepcopy(self.critic).requires_grad_(False)
        self.actor.latent_pi, self.actor.mu = network.body, network.mean
        self.log_temperature = nn.Parameter(torch.tensor(math.log(settings.temperature)))


def _spaces(network: flat.FlatNetwork) -> tuple[Box, Box]:
    return Box(-np.inf, np.inf, (network.size,), np.float32), Box(-1.0, 1.0, (2,), np.float32)


def train(run: Run, settings: Config) -> None:
    config, selection, budget = run.config, run.config.selection, run.budget
    policy = initial_policy(run, usual="flat")
    if not isinstance(policy.network, flat.FlatNetwork):
        raise InputError(
            f"--init {config.model.init} was not trained by sac, which has its own network. Make it the --teacher."
        )
    if settings.prior and config.reward.late:
        raise InputError("the expert's prior drives would lack the semantic terms. Drop those, or prior.")
    if (embedding := policy.network.embedding) is not None and config.model.init is None:
        batches = captioned(run.scenes.train, embedding.view, _FITTING_ROWS, np.random.default_rng(config.seed), 1)
        policy.network.fit_components(np.concatenate([next(batches).frames for _ in range(_FITTING_BATCHES)]))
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
    prior = _prior_data(run, env, settings) if settings.prior and budget.done < 1 else None
    observation, statistics, stride = env.observe(), EpisodeStatistics(env), rows * settings.hold
    resets = FailureResets(env, settings.resets, settings.hold, rng)
    size = min(settings.buffer_size, max(budget.steps_left, 0) // settings.hold + rows)
    spaces = _spaces(policy.network)
    buffer = LateRewardBuffer(size, *spaces, device=policy.device, n_envs=rows, awaits_rewards=client is not None)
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
            held = _hold(env, observation, actions, settings.hold, client)
            if settings.resets:  # a car that is stuck has nothing more to teach
                held = resets.note(held.truncated_at(env.telemetry.standing > _STUCK))
            statistics.add(held, ~resets.retrying)
            buffer.add(*_columns(observation, actions.cpu().numpy(), held), [])
            resets.reset(held.transition)
            observation = held.transition.observation
            if client is not None:
                ids, terms = client.collect()
                buffer.fill_rewards(ids, settings.hold * terms @ client.weights)
            if teacher is not None:
                buffer.fill_labels(*teacher.collect())
            budget.steps += stride

            updates_due += stride / settings.steps_an_update * (buffer.added >= settings.batch_size)
            for _ in range(int(updates_due)):
                shown = 0 if prior is None else settings.batch_size // 2
                if (index := buffer.draw(buffer.scored, settings.batch_size - shown, rng)) is None:
                    break
                parts = buffer.observations, buffer.next_observations, buffer.actions, buffer.rewards, buffer.dones
                batch = [buffer.to_torch(part[index], copy=False) for part in parts]
                if prior is not None:
                    batch = [torch.cat(pair) for pair in zip(batch, prior.tensors(shown, rng, policy.device).values())]
                losses = plain_losses(agent, *batch, settings=settings)
                if teacher and guidance and (index := buffer.draw(buffer.labelled, _LABELLED, rng)) is not None:
                    guided = guided_losses(agent, buffer, index, settings)
                    losses.update({name: guidance * loss for name, loss in guided.items()})
                optimiser.step(losses)
                follow(agent.target, agent.critic, settings.tau)
            updates_due %= 1
        run.logger.log({**statistics.metrics(), "temperature": agent.log_temperature.exp()})
        run.logger.log({} if client is None else client.metrics())
        if teacher is not None:
            run.logger.log({"teacher/labels": buffer.labelled.sum(), "teacher/faults": sum(teacher.faults.values())})


def _hold(env: BatchEnv, observation: Arrays, actions: Tensor, steps: int, reward_model: RewardModel | None) -> Held:
    """Drive by the same actions for some steps, of which the reward model sees the first. A row that ends waits."""
    following = {name: part.copy() for name, part in observation.items()}

    def step(number: int, rows: Array) -> Transition:
        env.reward_model = None if number else reward_model
        controls = finite(flat.as_controls(actions, torch.as_tensor(following["flat"], device=actions.device)))
        transition = env.step(controls[rows], rows if number else None)
        for name, part in transition.observation.items():
            following[name][rows] = part
        return transition

    held = summed_steps(env, len(env), steps, step)
    return held._replace(transition=held.transition._replace(observation=following))


def _columns(observation: Arrays, actions: Array, held: Held) -> tuple[Array, ...]:
    """In the order of a replay buffer's `add`. A time limit is no termination, so the value at it is bootstrapped."""
    return observation["flat"], held.transition.observation["flat"], actions, held.rewards, held.transition.terminated


def _prior_data(run: Run, env: BatchEnv, settings: Config) -> SampleBuffer:
    """The expert's drives, by the nearest actions that the actor has. They are at most half of the run's steps."""
    buffer, steps = SampleBuffer(_PRIOR_MB, settings.prior // settings.hold + len(env)), 0
    expert, observation = Expert(), env.observe()
    while steps < min(settings.prior, settings.steps / 2):
        change, offset = expert_intents(expert, env.simulator, np.arange(len(env))).T[:2]
        actions = flat.actions_for(env.simulator.features.ego[:, 0] + change, offset)
        held = _hold(env, observation, torch.as_tensor(actions), settings.hold, None)
        buffer.add({str(n): part.astype(np.float32) for n, part in enumerate(_columns(observation, actions, held))})
        env.reset(np.flatnonzero(held.transition.ended), observation := held.transition.observation)
        steps += len(env) * settings.hold
    run.budget.steps += steps * (not run.resumed)
    return buffer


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
    """(B, critics)."""
    return critic(seen, actions) if isinstance(critic, CriticEnsemble) else torch.cat(critic(seen, actions), dim=1)


def plain_losses(agent: ActorCritic, *batch: Tensor, settings: Config) -> dict[str, Tensor]:
    """An ensemble's target has no entropy, and its actor follows the critics' mean, as in FastRLAP."""
    seen, following, taken, rewards, failed = batch
    temperature, is_ensemble = agent.log_temperature.detach().exp(), settings.critics > 2
    with torch.no_grad():
        onward, log_probs = agent.actor.action_log_prob(following)
        if is_ensemble:
            to_come = agent.target.least_of_two(following, onward)
        else:
            to_come = _values(agent.target, following, onward).amin(1) - temperature * log_probs
        returns = rewards + settings.discount * (1 - failed) * to_come
    values = _values(agent.critic, seen, taken)
    own, log_probs = agent.actor.action_log_prob(seen)
    agent.critic.requires_grad_(False)  # the actor's loss must not move it
    worth = (torch.mean if is_ensemble else torch.amin)(_values(agent.critic, seen, own), 1)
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
