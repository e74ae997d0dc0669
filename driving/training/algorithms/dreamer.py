"""DreamerV3 (Hafner et al. 2023, arXiv:2301.04104): a world model learns from replay, and an actor in its imagination.

The discrete actions and the replay of failures are Think2Drive's (Li et al. 2024, arXiv:2402.16720).
"""

from __future__ import annotations

import contextlib
import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchrl.modules import PercentileValueNorm, symlog
from torchrl.objectives import categorical_kl_terms

from driving.envs.batch import BatchEnv
from driving.envs.observations import ObservationBuilder
from driving.envs.on_carla import CarlaEnv
from driving.models.heads.head import Tensors
from driving.models.policy import NotFiniteError
from driving.models.world_model import STATE, UNIMIX, Networks, WorldModel
from driving.planners.dreamer import DreamerPlanner
from driving.scenarios.stream import SceneStream
from driving.simulators.vector.scheduler import SceneScheduler
from driving.support.errors import InputError
from driving.support.settings import setting
from driving.training.common.critics import follow
from driving.training.common.optimiser import Optimiser
from driving.training.common.settings import MOST_ROWS, Settings
from driving.training.dreamer.drives import Drives
from driving.training.dreamer.predictions import pictures, predict
from driving.training.dreamer.replay import SequenceReplay
from driving.training.evaluation import Evaluation
from driving.training.policies import init_file
from driving.training.rollout.statistics import EpisodeStatistics
from driving.training.run import Run

_REPRESENTATION, _FREE_NATS = 0.1, 1.0  # the weight of the KL that moves the posterior; the KL that costs nothing
_MOST_PREDICTED = 128  # scenes


@dataclass(frozen=True)
class Config(Settings):
    steps: int = setting(200_000, 1, 1e15)  # simulated
    learning_rate: float = setting(2e-3, 1e-12)  # of the world model
    actor_rate: float = setting(0.4, 1e-6, 100)  # times that, for the actor and the critic
    batch_size: int = setting(32, 1, 4096)  # sequences
    length: int = setting(16, 2, 1024)  # actions in a sequence
    rows: int = setting(16, 1, MOST_ROWS)
    max_gradient: float = setting(100.0, 1e-6)
    hold: int = setting(5, 1, 100)  # steps that an action lasts
    discount: float = setting(0.95, 0, 1)  # for each action
    smoothing: float = setting(0.95, 0, 1)  # the returns' lambda
    horizon: int = setting(15, 1, 100)  # actions that are imagined
    imagined: int = setting(128, 1, 1 << 14)  # of a batch's states, from which that starts
    entropy_weight: float = setting(0.01)
    tau: float = setting(0.02, 1e-6, 1)
    failing: float = setting(0.05, 0, 1)  # the share of sequences that end at a failure; more makes the model timid
    steps_an_update: float = setting(32.0, 0.01)
    memory_mb: int = setting(1000, 1)


def train(run: Run, settings: Config) -> None:
    config, budget, init = run.config, run.budget, init_file(run)
    device = config.resources.device
    model = WorldModel(settings.hold, device) if init is None else WorldModel.load(init, device)
    if model.hold != settings.hold:
        raise InputError(f"--init {config.model.init} holds an action for {model.hold} steps. Set that hold.")
    network, scale = model.network, PercentileValueNorm(device=model.device)
    slow = copy.deepcopy(network.critic).requires_grad_(False)
    behaviour = [*network.actor.parameters(), *network.critic.parameters()]
    optimiser = Optimiser(run, network, apart=behaviour, lr_multiplier=settings.actor_rate)
    evaluation = Evaluation(run)

    def evaluate() -> dict[str, float]:
        found = predict(model, evaluation.scenes[:_MOST_PREDICTED], config.reward, config.selection.traffic)
        run.shown["imagined"] = pictures(found)
        errors = {name: float(each.mean()) for name, each in found.errors().items() if len(each)}
        return {**evaluation.of_planner(DreamerPlanner(model)), **errors}

    run.start(model, evaluate, {"optimiser": optimiser}, extras=nn.ModuleList([slow, scale]), init=init)
    if budget.done >= 1:
        return
    env = _environment(run, model, settings)
    drives, statistics = Drives(env, model, run.rng), EpisodeStatistics(env)
    replay, everyone, updates_due = SequenceReplay(len(env), settings.memory_mb), np.arange(len(env)), 0.0
    replay.add(drives.records, everyone)

    for _ in run.iterations():
        statistics.add(held := drives.step())
        replay.add(drives.records, everyone)
        replay.end(ended := np.flatnonzero(held.transition.ended))
        drives.reset(ended)
        replay.add(drives.records, ended)
        budget.steps += (steps := int(held.steps.sum()))
        run.logger.log(statistics.metrics())

        updates_due += steps / settings.steps_an_update * (len(replay) >= 2 * settings.length)
        for _ in range(int(updates_due)):
            sequences = replay.sample(settings.batch_size, settings.length, settings.failing, run.rng)
            batch = {name: model.tensor(part) for name, part in sequences.items()}
            losses, states = model_losses(network, batch)
            starts = torch.randperm(states.shape[:2].numel(), device=model.device)[: settings.imagined]
            goes_on = batch["goes_on"].flatten()[starts]
            own, entropy = behaviour_losses(network, slow, scale, states.flatten(0, 1)[starts], goes_on, settings)
            optimiser.step({**losses, **own})
            follow(slow, network.critic, settings.tau)
            run.logger.log({"entropy": entropy})
        updates_due %= 1


def _environment(run: Run, model: WorldModel, settings: Config) -> BatchEnv:
    config, selection, stream = run.config, run.config.selection, SceneStream(run.scenes.train, run.rng)
    builder, threads = ObservationBuilder(model), config.resources.threads
    if selection.server is not None:
        opened = run.stack.enter_context(contextlib.ExitStack())
        return CarlaEnv(stream, selection.server, selection.traffic, opened, config.reward, builder)
    scheduler = SceneScheduler(
        stream, settings.rows, traffic=selection.traffic, threads=threads, perturb=selection.perturb
    )
    return BatchEnv(scheduler, config.reward, builder)


def model_losses(network: Networks, batch: Tensors) -> tuple[Tensors, Tensor]:
    """Of sequences of records (T, B, ...). Gives their states (T, B, STATE) too, without gradients."""
    actions = batch["action"].clone()
    actions[0] = -1  # nothing is known of what came before
    steps = [(batch["flat"].new_zeros(actions.shape[1], STATE), torch.empty(0), torch.empty(0))]
    for taken, embedded in zip(actions, network.embed(batch["flat"])):
        steps.append(network.observe(steps[-1][0], taken, embedded))  # type: ignore[arg-type]
    states, prior, posterior = map(torch.stack, zip(*steps[1:]))
    if not states.isfinite().all():
        raise NotFiniteError("the world model's state is not finite")
    dynamics, representation = categorical_kl_terms(posterior, prior, _FREE_NATS, UNIMIX)
    led = actions >= 0  # a first state knows no action, and so not its results
    losses = {
        "observation": (network.decoder(states) - symlog(batch["flat"])).square().sum(2).mean(),
        "motion": ((network.motion(states) - batch["motion"]).square().sum(2) * led).mean(),
        "reward": (network.two_hot.loss(network.reward(states), batch["reward"]) * led).mean(),
        "continuation": functional.binary_cross_entropy_with_logits(network.goes_on(states)[..., 0], batch["goes_on"]),
        "dynamics": dynamics,
        "representation": _REPRESENTATION * representation,
    }
    return losses, states.detach()


def lambda_returns(rewards: Tensor, discounts: Tensor, values: Tensor, smoothing: float) -> Tensor:
    """(H, B) of the states before H actions. The arguments (H, B) are those of the states after them."""
    returns = [values[-1]]
    for reward, discount, value in zip(rewards.flip(0), discounts.flip(0), values.flip(0)):
        returns.append(reward + discount * torch.lerp(value, returns[-1], smoothing))
    return torch.stack(returns[:0:-1])


def behaviour_losses(
    network: Networks, slow: nn.Module, scale: PercentileValueNorm, starts: Tensor, goes_on: Tensor, settings: Config
) -> tuple[Tensors, Tensor]:
    """The actor's and the critic's, on rollouts that are imagined from `starts` (B, STATE). Gives the entropy too."""
    two_hot = network.two_hot
    with torch.no_grad():
        imagined, taken = [starts], []
        for _ in range(settings.horizon):
            taken.append(torch.multinomial(network.log_probs(imagined[-1]).exp(), 1))
            imagined.append(network.imagine(imagined[-1], taken[-1][:, 0])[0])
        states = torch.stack(imagined)
    logits, log_probs = network.critic(states), network.log_probs(states[:-1])
    with torch.no_grad():
        rewards, values = two_hot.decode(network.reward(states[1:])), two_hot.decode(logits)
        discounts = settings.discount * network.goes_on(states[1:])[..., 0].sigmoid()
        returns = lambda_returns(rewards, discounts, values[1:], settings.smoothing)
        weights = torch.cat([goes_on[None], discounts[:-1]]).cumprod(0)
        scale.update(returns[..., None])
        targets = two_hot.encode(returns) + two_hot.encode(two_hot.decode(slow(states[:-1])))
    entropy = -(log_probs.exp() * log_probs).sum(2)
    gains = log_probs.gather(2, torch.stack(taken))[..., 0] * (returns - values[:-1]) / scale.scale()
    losses = {
        "actor": -(weights * (gains + settings.entropy_weight * entropy)).mean(),
        "critic": -(weights * (targets * logits[:-1].log_softmax(2)).sum(2)).mean(),
    }
    return losses, entropy.mean()
