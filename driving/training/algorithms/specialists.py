"""Specialists for a generalist's hard cases, after R2SE (Liu et al. 2025, arXiv:2506.09800).

GRPO trains low-rank adapters of the frozen network. Their mean drives, and each learns from its own share of that.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from driving.models.adapters import MEAN, Adapters
from driving.models.heads.head import Tensors
from driving.models.loading import is_state_dict
from driving.models.policy import Policy
from driving.planners.wrappers.base import Base
from driving.planners.wrappers.records import BaseSpec
from driving.planners.wrappers.specialists import Specialists, disagreement
from driving.support.errors import InputError
from driving.support.settings import setting
from driving.training.algorithms import grpo
from driving.training.common.optimiser import Optimiser
from driving.training.common.wrapping import wrapper_model
from driving.training.evaluation import Evaluation
from driving.training.policies import init_file
from driving.training.rollout.manager import RolloutManager
from driving.training.rollout.worker import RolloutBatch
from driving.training.run import Run

_CALIBRATING = 512  # states of each iteration
_MEMORY = 0.7  # of the switch's limits, from one iteration to the next


@dataclass(frozen=True)
class Config(grpo.Config):
    steps: int = setting(3_000_000, 1, 1e15)
    adapters: int = setting(4, 2, 64)
    rank: int = setting(4, 1, 256)
    lr_multiplier: float = setting(10.0, 1e-6)  # on GRPO's learning rate, since an adapter has few weights
    share: float = setting(0.5, 1e-3, 1)  # of an iteration's states, that each adapter learns from
    unsure: float = setting(0.75, 0, 1)  # the share of the hard states in which the generalist counts as unsure
    agreeing: float = setting(0.95, 0, 1)  # the share of them in which the adapters count as agreeing


def train(run: Run, settings: Config) -> None:
    choice, init = run.config.model, init_file(run)
    if init is None or is_state_dict(init):
        raise InputError("specialists adapt a trained planner. Name its run as --init RUN, or use --init learned.")
    policy, generalist, settings = grpo.prepared(run, settings)
    assert generalist is not None
    named = {"network": choice.network, "network_args": dict(choice.network_args), "head": policy.head.kind}
    spec = BaseSpec(choice.init, {key: value for key, value in named.items() if value})
    base, adapters = Base(spec), Adapters(policy.network, settings.adapters, settings.rank)
    if not len(adapters):
        raise InputError(f"the network {policy.name} has no torch.nn.Linear to adapt. Tune all of it with grpo.")
    adapters.attach(policy.network)
    limits = {"entropy": 0.0, "disagreement": 0.0}
    model, evaluation = wrapper_model(run, spec, adapters, limits), Evaluation(run)
    optimiser = Optimiser(run, adapters, apart=adapters.parameters(), lr_multiplier=settings.lr_multiplier)
    rollouts = RolloutManager(run, settings, policy, grpo.collect)
    run.start(
        model, lambda: evaluation.of_planner(Specialists(base, adapters, **limits)), {"optimiser": optimiser}, init=init
    )

    for iteration, batch in enumerate(rollouts):
        count = len(batch.columns["advantages"])
        for number in range(settings.adapters):
            rows = torch.as_tensor(run.rng.permutation(count)[: max(round(settings.share * count), 1)])
            adapters.use(number)
            grpo.update(
                run, settings, policy, generalist, optimiser, RolloutBatch(*batch.rows(rows.to(policy.device)), 0, {})
            )
        inputs = batch.rows(torch.as_tensor(run.rng.permutation(count)[:_CALIBRATING], device=policy.device))[0]
        for key, value in switch_limits(policy, generalist, adapters, inputs, settings).items():
            limits[key] = _MEMORY * limits[key] + (1 - _MEMORY) * value if iteration else value
        run.logger.log({f"switch/{key}": value for key, value in limits.items()})


def switch_limits(
    policy: Policy, generalist: Policy, adapters: Adapters, inputs: Tensors, settings: Config
) -> dict[str, float]:
    """From some hard states. It leaves the adapters' mean in use."""
    arrays, actions = {key: one.cpu().numpy() for key, one in inputs.items()}, []
    for number in range(adapters.count):
        adapters.use(number)
        actions.append(policy.act(inputs))
    adapters.use(MEAN)
    entropy = np.quantile(generalist.entropy_repeatably(arrays), 1 - settings.unsure) if settings.unsure < 1 else -1e6
    return {"entropy": float(entropy), "disagreement": float(np.quantile(disagreement(actions), settings.agreeing))}
