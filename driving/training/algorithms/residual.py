"""Residual off-policy RL (ResFiT; Ankile et al. 2025, arXiv:2509.19301): TD3 corrects a frozen base planner.

`expert` gives the demonstrations, as the corrections that would make the base's plan its own.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from driving.models.encoders.compact import WIDTH
from driving.models.heads.head import Tensors
from driving.planners.expert.planner import Expert
from driving.planners.wrappers.base import Base
from driving.planners.wrappers.corrections import INTENT_SIZE
from driving.planners.wrappers.network import WrapperNetwork
from driving.planners.wrappers.residual import Residual
from driving.support.arrays import Array
from driving.support.settings import setting
from driving.training.common.buffer import SampleBuffer
from driving.training.common.critics import CriticEnsemble, follow
from driving.training.common.optimiser import Optimiser
from driving.training.common.settings import LARGEST_BATCH, Settings
from driving.training.common.transitions import MultiStepReturns
from driving.training.common.wrapping import described, initial_network, wrapper_model
from driving.training.data.teachers import expert_intents
from driving.training.evaluation import Evaluation
from driving.training.policies import init_file
from driving.training.rollout.base_drives import MOST_ROWS, BaseDrive, BaseDrives
from driving.training.rollout.statistics import EpisodeStatistics
from driving.training.run import Run

_CRITIC_WIDTH = 64
_VALUE_UNIT = 10.0  # of reward, in which the critics answer
_PERSISTENCE = 0.7  # of the noise, from one decision to the next
_OUT_OF_REACH = 1.0  # m beyond `sideways`, where the expert is passing something that the base waits behind


@dataclass(frozen=True)
class Config(Settings):
    steps: int = setting(600_000, 1, 1e15)  # simulated
    learning_rate: float = setting(1e-3, 1e-12)
    batch_size: int = setting(256, 1, LARGEST_BATCH)
    rows: int = setting(64, 1, MOST_ROWS)
    weight_decay: float = setting(0.05)
    max_gradient: float = setting(5.0, 1e-6)
    slower: float = setting(5.0, 0, 10)  # m/s that a correction may take off the base's plan
    faster: float = setting(1.0, 0, 10)
    sideways: float = setting(1.2, 0, 4)  # m
    noise: float = setting(0.1, 0, 2)  # in units of those limits
    discount: float = setting(0.93, 0, 1)  # for each decision
    span: int = setting(3, 1, 100)  # decisions in a return
    tau: float = setting(0.02, 1e-6, 1)
    critics: int = setting(10, 2, 100)
    steps_an_update: float = setting(80.0, 0.01)
    memory_mb: int = setting(1000, 1)
    demonstrations: float = setting(0.2, 0, 1)  # the share of episodes in which the expert corrects
    imitation_weight: float = setting(1.0)
    value_weight: float = setting(1.0)
    size_weight: float = setting(0.05)  # of a correction's cost, so that the base is left alone where it does well
    warm_up: float = setting(0.2, 0, 1)  # the share of the run before the actor follows the critics


class Critics(nn.Module):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.online = CriticEnsemble(count, WIDTH + 2, _CRITIC_WIDTH)
        self.target = copy.deepcopy(self.online).requires_grad_(False)


def train(run: Run, settings: Config) -> None:
    spec, budget, device = run.config.model.base, run.budget, run.ranks.device
    assert spec is not None
    base, network, critics = Base(spec), initial_network(run), Critics(settings.critics).to(device)
    limits = {"slower": settings.slower, "faster": settings.faster, "sideways": settings.sideways}
    model, planner = wrapper_model(run, spec, network, limits), Residual(base, network, **limits)
    optimiser, evaluation = Optimiser(run, network, critics), Evaluation(run)
    run.start(
        model,
        lambda: evaluation.of_planner(planner),
        {"optimiser": optimiser},
        extras=critics,
        init=init_file(run),
        described=described(model),
    )

    rng, drives, expert, buffer = run.rng, iter(BaseDrives(run, base)), Expert(), SampleBuffer(settings.memory_mb)
    returns, drive, updates_due = MultiStepReturns(settings.span, settings.discount), None, 0.0
    for _ in run.iterations():
        if drive is None or not len(drive.rows):
            drive = next(drives)
            statistics, states = EpisodeStatistics(drive.env), drive.states(drive.rows)
            is_shown = rng.random(len(drive.env)) < settings.demonstrations
            noise = rng.standard_normal((len(drive.env), 2))
        rows = drive.rows
        noise = _PERSISTENCE * noise + (1 - _PERSISTENCE**2) ** 0.5 * rng.standard_normal(noise.shape)
        labels = planner.actions(expert_corrections(expert, drive, states, settings.sideways))
        actions = np.where(is_shown[rows, None], labels, np.tanh(network.outputs(states)))
        actions = (actions + settings.noise * noise[rows]).clip(-1.0, 1.0)
        held = drive.hold(planner.corrections(actions))
        following, transition = drive.states(rows), held.transition
        taken = {"state": states, "action": actions.astype(np.float32), "label": labels.astype(np.float32)}
        buffer.add(returns.add(rows, taken, held.rewards, following, transition.terminated, transition.ended))
        states, steps = following[~transition.ended], int(held.steps.sum())
        budget.steps += steps
        statistics.add(held, ~is_shown[rows], rows)
        run.logger.log(statistics.metrics())

        updates_due += steps / settings.steps_an_update * (len(buffer) > 0)
        for _ in range(int(updates_due)):
            batch = buffer.tensors(settings.batch_size, rng, device)
            optimiser.step(residual_losses(network, critics, batch, settings, budget.done >= settings.warm_up))
            follow(critics.target, critics.online, settings.tau)
        updates_due %= 1


def expert_corrections(expert: Expert, drive: BaseDrive, states: Array, sideways: float) -> Array:
    """(n, 2) in m/s and m, for the drive's rows."""
    corrections = (expert_intents(expert, drive.env.simulator, drive.rows) - states[:, -INTENT_SIZE:])[:, :2]
    is_apart = np.abs(corrections[:, 1]) > sideways + _OUT_OF_REACH
    corrections[is_apart] = np.minimum(corrections[is_apart], 0.0) * [1.0, 0.0]
    return corrections


def residual_losses(
    network: WrapperNetwork, critics: Critics, batch: Tensors, settings: Config, follows_critics: bool
) -> Tensors:
    """The critics' loss trains the encoder too. The actor's value does not, as in ResFiT."""
    with torch.no_grad():
        onward = network.encoder(batch["following"])[0]
        smoothing = (settings.noise * torch.randn_like(batch["action"])).clamp(-0.3, 0.3)
        to_come = critics.target.least_of_two(onward, (network.head(onward).tanh() + smoothing).clamp(-1.0, 1.0))
    state = network.encoder(batch["state"])[0]
    values = critics.online(state, batch["action"])
    losses = {"critic": critic_loss(values, batch["return"] / _VALUE_UNIT, batch["discount"], to_come)}
    unsquashed = network.head(state)
    own = unsquashed.tanh()
    losses["imitation"] = settings.imitation_weight * functional.smooth_l1_loss(own, batch["label"], beta=0.5)
    losses["size"] = settings.size_weight * unsquashed.square().mean()
    if follows_critics and settings.value_weight:
        worth = critics.target(state.detach(), network.head(state.detach()).tanh())
        losses["actor"] = -settings.value_weight * worth.mean()
    return losses


def critic_loss(values: Tensor, returns: Tensor, discounts: Tensor, to_come: Tensor) -> Tensor:
    """Of values (B, critics), against the same target (B,) for each."""
    return (values - (returns + discounts * to_come)[:, None]).square().mean()
