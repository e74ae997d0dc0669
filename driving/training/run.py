"""What all the loops share: the budget, the optimiser, logging, evaluation, checkpoints and resuming."""

from __future__ import annotations

import json
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Callable, Generic, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from driving.models.files import read_checkpoint, write_checkpoint
from driving.models.policy import NotFiniteError
from driving.support.dependencies import ChangedError
from driving.support.files import Journal, read_journal, write_atomically
from driving.support.progress import Progress
from driving.training.curves import write_curves
from driving.training.folder import WHAT, TrainingFolder
from driving.training.job import CURVES, EVENTS, PAGE, RESUME, Job

_POINTS = 200  # on a curve
_RAMP = 0.01  # of the run, over which the learning rate rises
_LAST_RATE = 0.02  # of the first


class Trained(Protocol):
    @property
    def network(self) -> nn.Module: ...

    @property
    def device(self) -> torch.device: ...

    def save_in(self, folder: Path, **about: Any) -> None: ...


T = TypeVar("T", bound=Trained)


class Run(Generic[T]):
    """A loop goes `for _ in run`, calls `update` and `log`, and adds to `steps`."""

    def __init__(
        self,
        job: Job,
        config: Mapping[str, Any],
        folder: TrainingFolder,
        policy: T,
        extras: nn.Module,
        evaluate: Callable[[T], dict[str, float]],
        apart: tuple[Iterable[nn.Parameter], float] = ((), 1.0),
    ) -> None:
        """`extras` holds whatever else is learned, which the planner does not need.

        The parameters `apart` learn so many times as fast as the others.
        """
        settings = job.settings
        self.folder, self.policy, self.extras = folder, policy, extras.to(policy.device)
        self._config, self._settings, self._evaluate = config, settings, evaluate
        self._budget, self.bar = math.inf if job.minutes is None else 60 * job.minutes, Progress("", visible=False)
        self.learned = nn.ModuleDict({"network": policy.network, "extras": extras})
        self._parameters = [parameter for parameter in self.learned.parameters() if parameter.requires_grad]
        special = set(apart[0])
        groups = [
            {"params": [one for one in self._parameters if (one in special) == is_special], "haste": haste}
            for is_special, haste in ((False, 1.0), (True, apart[1]))
        ]
        self._optimiser = torch.optim.AdamW(groups, eps=1e-6, weight_decay=settings.weight_decay, fused=True)
        self.steps, self.seconds, self.evaluation = 0, 0.0, {}  # type: ignore[var-annotated]
        self.resumed = folder.resumes
        self.has_learned = False  # before its first step; until then the folder keeps what it had
        if self.resumed:
            self._restore()
        self.rng = np.random.default_rng([config["seed"], self.steps])
        torch.manual_seed(int(self.rng.integers(2**62)))
        self._values: dict[str, list[float]] = defaultdict(list)

    @property
    def done(self) -> float:
        """The share of the budget that is spent."""
        return min(max(self.steps / self._settings.steps, self.seconds / self._budget), 1.0)

    @property
    def steps_left(self) -> int:
        return self._settings.steps - self.steps

    def __iter__(self) -> Iterator[None]:
        points = [point for point in read_journal(self.folder.path / CURVES)[0] if point["steps"] <= self.steps]
        write_atomically(self.folder.path / CURVES, "".join(json.dumps(point) + "\n" for point in points))
        self._open_logs()
        try:
            if self.has_learned and not self.resumed:
                self._save()
            saved, logged = time.monotonic(), (self.steps, self.seconds)
            while (before := self.done) < 1.0:
                began = time.monotonic()
                yield
                self.seconds += time.monotonic() - began
                if int(self.done * self._settings.evaluations) > int(before * self._settings.evaluations):
                    self.bar.update(status="evaluating")
                    self.evaluation = self._evaluate(self.policy)
                    self.log({f"eval/{key}": value for key, value in self.evaluation.items()})
                due = self.done == 1.0 or time.monotonic() - saved >= self._settings.checkpoint_seconds
                if due or int(self.done * _POINTS) > int(before * _POINTS):
                    self.log({"steps_per_second": (self.steps - logged[0]) / max(self.seconds - logged[1], 1e-9)})
                    logged = self.steps, self.seconds
                    self._write_point()
                if due or (self.folder.is_staged and not self.folder.replaces):
                    self._save()
                    saved = time.monotonic()
                score = "".join(f", {key} {value:.4g}" for key, value in list(self.evaluation.items())[:1])
                self.bar.update(int(100 * self.done) - int(100 * before), f"{self.steps:,} steps{score}")
        finally:
            self._close_logs()

    def _open_logs(self) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._journal = Journal(self.folder.path / CURVES)
        self._board = SummaryWriter(str(self.folder.path / EVENTS), purge_step=self.steps + 1)

    def _close_logs(self) -> None:
        self._journal.close()
        self._board.close()

    def batches(self, count: int, epochs: int) -> Iterator[Tensor]:
        """Shuffled row numbers, in even batches."""
        for _ in range(epochs):
            order = torch.as_tensor(self.rng.permutation(count), device=self.policy.device)
            yield from order.tensor_split(max(round(count / self._settings.batch_size), 1))

    def update(self, loss: Tensor) -> None:
        """One step of the optimiser, whose rate ramps up and then falls as a cosine."""
        self._optimiser.zero_grad()
        loss.backward()
        norm = float(nn.utils.clip_grad_norm_(self._parameters, self._settings.max_gradient, foreach=True))
        if not math.isfinite(norm + loss.item()):
            raise NotFiniteError("the loss is not finite")
        fall = _LAST_RATE + (1 - _LAST_RATE) * (1 + math.cos(math.pi * self.done)) / 2
        for group in self._optimiser.param_groups:
            group["lr"] = group["haste"] * self._settings.learning_rate * min(0.1 + self.done / _RAMP, fall)
        self._optimiser.step()
        self.log({"gradient_norm": norm})

    def log(self, values: Mapping[str, Any]) -> None:
        """Each is averaged until the next point of the curves."""
        for key, value in values.items():
            self._values[key].append(value.item() if isinstance(value, Tensor) else float(value))

    def log_change(self, change: Tensor, clip: float) -> None:
        """`change` is that of the log probabilities since the actions were taken."""
        gained = change.exp() - 1
        self.log({"kl": (gained - change).mean(), "clip_fraction": (gained.abs() > clip).float().mean()})

    def _write_point(self) -> None:
        means = {key: mean for key, values in self._values.items() if math.isfinite(mean := float(np.mean(values)))}
        self._values.clear()
        self._journal.append({"steps": self.steps, "seconds": round(self.seconds, 2), **means})
        for key, value in means.items():
            self._board.add_scalar(key, value, self.steps)

    def _save(self) -> None:
        tensors = self.learned.state_dict()
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise NotFiniteError("the weights are not finite")
        for index, state in self._optimiser.state_dict()["state"].items():
            tensors.update({f"optimiser.{index}.{key}": value for key, value in state.items()})
        counters = {"steps": self.steps, "seconds": self.seconds, "evaluation": self.evaluation}
        self.folder.note_reads()
        write_checkpoint(self.folder.path / RESUME, "training", counters, tensors)
        self.policy.save_in(self.folder.path, algorithm=self._config["algorithm"], steps=self.steps)
        self._board.flush()
        write_curves(self.folder.path / PAGE, self._config, read_journal(self.folder.path / CURVES)[0])
        if self.folder.is_staged:
            self._close_logs()
            self.folder.promote()
            self._open_logs()

    def _restore(self) -> None:
        counters, tensors = read_checkpoint(self.folder.path / RESUME, "training")
        self.steps, self.seconds, self.evaluation = counters["steps"], counters["seconds"], counters["evaluation"]
        states: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for name in [name for name in tensors if name.startswith("optimiser.")]:
            _, index, key = name.split(".")
            states[int(index)][key] = tensors.pop(name)
        try:
            self.learned.load_state_dict(tensors)
        except RuntimeError as error:
            raise ChangedError(self.folder.path, WHAT, ["its network's weights"]) from error
        self._optimiser.load_state_dict({**self._optimiser.state_dict(), "state": dict(states)})
