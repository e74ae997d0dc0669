"""Saving a run, and taking it up again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from driving.models.files import RESUME, read_checkpoint, write_checkpoint
from driving.models.policy import NotFiniteError
from driving.support.dependencies import ChangedError
from driving.training.common.folder import WHAT
from driving.training.common.ranks import Ranks


class Model(Protocol):
    """What a run makes for its user: a policy, a scorer or traffic."""

    @property
    def name(self) -> str: ...

    @property
    def network(self) -> nn.Module: ...

    def save_in(self, folder: Path, **about: Any) -> None: ...


class Checkpointer:
    """`extras` holds what is learned beside the model, and only needed to resume. Optimisers are stored by name."""

    def __init__(self, model: Model, extras: nn.Module, optimisers: Mapping[str, torch.optim.Optimizer]) -> None:
        self._model, self._optimisers = model, optimisers
        self._learned = nn.ModuleDict({"network": model.network, "extras": extras})

    def save(self, folder: Path, algorithm: str, counters: Mapping[str, Any]) -> None:
        tensors = self._learned.state_dict()
        # A buffer may hold infinities on purpose, as an attention mask does.
        is_good = [one.isfinite().all() for one in self._learned.parameters()]
        if not all(is_good) or any(tensor.isnan().any() for tensor in tensors.values()):
            raise NotFiniteError("the weights are not finite")
        for name, optimiser in self._optimisers.items():
            for index, state in optimiser.state_dict()["state"].items():
                tensors.update({f"{name}.{index}.{key}": value for key, value in state.items()})
        write_checkpoint(folder / RESUME, "training", counters, tensors)
        self._model.save_in(folder, algorithm=algorithm, steps=counters["steps"])

    def restore(self, folder: Path | None, ranks: Ranks) -> dict[str, Any]:
        """Give every rank the main one's state, which is read from `folder` if there is one. Gives its counters."""
        if folder is not None:
            stored = read_checkpoint(folder / RESUME, "training")
        elif ranks.count > 1:
            stored = {}, {name: tensor.cpu() for name, tensor in self._learned.state_dict().items() if ranks.is_main}
        else:
            return {}
        counters, tensors = ranks.broadcast(stored)
        for name, optimiser in self._optimisers.items():
            states: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for key in [key for key in tensors if key.startswith(f"{name}.")]:
                _, index, part = key.split(".")
                states[int(index)][part] = tensors.pop(key)
            optimiser.load_state_dict({**optimiser.state_dict(), "state": dict(states)})
        try:
            self._learned.load_state_dict(tensors)
        except RuntimeError as error:
            raise ChangedError(folder or Path(), WHAT, ["its network's weights"]) from error
        return counters
