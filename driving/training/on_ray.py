"""Shards on a Ray cluster. A worker that takes over a shard first repeats that shard's orders of the shift."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, Callable, NamedTuple

import torch
from safetensors.torch import load, save
from torch import nn

from driving.eval.spreading import pack_work
from driving.models.policy import NotFiniteError, Policy, make_policy
from driving.models.traffic_files import RULES
from driving.rewards.reward import Reward
from driving.rewards.semantic.ledger import Ledger
from driving.rewards.semantic.watcher import Watcher
from driving.scenarios.refs import SceneRef
from driving.scenarios.suites import SIZES
from driving.support.cluster.connection import Cluster
from driving.support.cluster.team import Team
from driving.training import ppo
from driving.training.crew import Order, Shard
from driving.training.harvest import Harvest
from driving.training.job import Job
from driving.training.run import Run


class _Call(NamedTuple):
    filled: int  # how many orders of this shift come before these
    orders: list[tuple[Order, bytes]]  # each with the weights that it is for


def _packed(module: nn.Module) -> bytes:
    return save({name: tensor.detach().cpu().contiguous().clone() for name, tensor in module.state_dict().items()})


@contextlib.contextmanager
def shards_on(
    cluster: Cluster, job: Job, run: Run, sources: Sequence[Any], reference: Policy | None
) -> Iterator[Callable[[list[Order]], list[Harvest]]]:
    files = {ref.path for ref in sources if isinstance(ref, SceneRef) and ref.kind not in SIZES}
    named = {"network": run.policy.name, "weights": list(job.reward.weights.items())}
    parcel, _, named = pack_work(
        [], [*files, job.selection["maps"], None if job.traffic in RULES else job.traffic], None, named
    )
    first = None if reference is None else _packed(reference.network)
    semantic = asdict(job.reward.semantics)
    arguments = named, run.policy.cameras, first, sources, job.reward.preset, job.settings, job.traffic, semantic
    shift: list[tuple[list[Order], bytes]] = []

    def fill(orders: list[Order]) -> list[Harvest]:
        if shift and shift[0][0][0].seed != orders[0].seed:
            shift.clear()
        shift.append((orders, _packed(run.learned)))
        harvests: list[Any] = [None] * len(orders)
        for filled in (len(shift) - 1, 0):
            if any(harvest is None for harvest in harvests):
                calls = [
                    _Call(filled, [(its[n], weights) for its, weights in shift[filled:]]) for n in range(len(orders))
                ]
                answers = team.call([None if harvest else call for harvest, call in zip(harvests, calls)])
                harvests = [harvest or answer for harvest, answer in zip(harvests, answers)]
        if errors := [harvest for harvest in harvests if isinstance(harvest, NotFiniteError)]:
            raise errors[0]
        return harvests

    workers = cluster._replace(workers=min(cluster.workers, job.settings.shards))
    with contextlib.closing(Team(workers, _Node, arguments, parcel)) as team:
        yield fill


class _Node:
    """Answers None to a call that goes on from orders which it has not filled."""

    def __init__(
        self,
        named: Mapping[str, Any],
        cameras: list[Any],
        first: bytes | None,
        sources: Sequence[Any],
        preset: str,
        settings: Any,
        traffic: str,
        semantic: Mapping[str, Any],
    ) -> None:
        torch.set_num_threads(1)
        policy, reference = make_policy(named["network"], cameras), None
        if first is not None:
            reference = make_policy(named["network"], cameras)
            reference.network.load_state_dict(load(first))
        extras = ppo.extras_for(settings, first is not None)
        self._learned = nn.ModuleDict({"network": policy.network, "extras": extras})
        reward = Reward(preset, dict(named["weights"]), semantic)
        ledger = Ledger(Watcher(reward.semantics, reward.late, 1, 0)) if reward.late else None
        self._parts = sources, reward, settings, traffic, 1, policy, extras, reference, ledger
        self._shards: dict[int, tuple[Shard, tuple[Any, int]]] = {}  # with its seed, and the orders that it has filled

    def __call__(self, call: _Call | None) -> Harvest | NotFiniteError | None:
        if call is None:
            return None
        seed = call.orders[0][0].seed
        shard, state = self._shards.pop(seed[-1], (None, None))
        if call.filled and state != (seed, call.filled):
            return None
        shard = shard if shard and call.filled else Shard(*self._parts)
        for order, weights in call.orders:
            self._learned.load_state_dict(load(weights))
            try:
                harvest = shard(order)
            except NotFiniteError as error:
                return error
        self._shards[seed[-1]] = shard, (seed, call.filled + len(call.orders))
        inputs, taken = ({key: part.numpy() for key, part in table.items()} for table in harvest[:2])
        return harvest._replace(inputs=inputs, taken=taken)
