"""A training run, as an algorithm sees it: its budget, logger and ranks, and the loop that evaluates and saves."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Callable

import numpy as np
import torch
from torch import Tensor, nn

from driving.support.file_reads import FileReads, file_hash
from driving.support.progress import Progress
from driving.support.replacing import claim_for_new_work
from driving.training.common.budget import Budget
from driving.training.common.checkpointer import Checkpointer, Model
from driving.training.common.description import describe_run
from driving.training.common.folder import MARKER, PAGE, TrainingFolder
from driving.training.common.inputs import RunInputs
from driving.training.common.logger import Logger
from driving.training.common.optimiser import Optimiser
from driving.training.common.page import write_page
from driving.training.common.ranks import Ranks
from driving.training.common.settings import Settings
from driving.training.config import TrainConfig
from driving.training.data.scenes import TrainingScenes

_POINTS = 200  # on a curve


class Run:
    """An algorithm checks its inputs and builds its model, calls `start`, and then loops over `iterations`.

    Whatever it enters in `stack` is closed when the run ends.
    """

    folder: TrainingFolder  # on the main rank, after `start`
    rng: np.random.Generator  # after `start`; the same on every rank

    def __init__(
        self,
        config: TrainConfig,
        settings: Settings,
        scenes: TrainingScenes,
        ranks: Ranks,
        stack: contextlib.ExitStack,
    ) -> None:
        self.config, self.settings, self.scenes, self.ranks, self.stack = config, settings, scenes, ranks, stack
        self.budget = Budget(settings.steps, config.minutes)
        self.logger = Logger(ranks.accelerator if config.output.trackers else None)
        self.evaluation: dict[str, float] = {}  # the last one
        self.faults: list[Counter[str]] = []  # labels that models failed to give, by cause
        self.shown: dict[str, Any] = {}  # on the page, beside the curves
        self.stopped: str | None = None  # why it ended early

    def start(
        self,
        model: Model,
        evaluate: Callable[[], dict[str, float]],
        optimisers: Mapping[str, Optimiser],
        *,
        extras: nn.Module | None = None,
        init: Path | None = None,
        pretrained: Sequence[str] = (),
        described: Mapping[str, Any] | None = None,
    ) -> None:
        """Claim the folder, and resume if it has this run. `described` and the files of `init` and `pretrained`
        join what must be unchanged for that."""
        config, output, is_main = self.config, self.config.output, self.ranks.is_main
        own = {"network": model.name, "init": init and file_hash(init), **(described or {})}
        self._described, self._evaluate = describe_run(config, self.settings, own, self.scenes.held_out), evaluate
        adams = {name: optimiser.adam for name, optimiser in optimisers.items()}
        self._checkpointer = Checkpointer(model, nn.Module() if extras is None else extras, adams)
        if is_main:
            inputs = RunInputs(config, model.name, self.scenes.train, self.scenes.shards, pretrained)
            self.stack.enter_context(claim_for_new_work(output.folder, MARKER, "a training run"))
            self.folder = TrainingFolder(output.folder, self._described, inputs, output.overwrite)
            self.stack.callback(self.folder.close)
        counters = self._checkpointer.restore(output.folder if is_main and self.folder.resumes else None, self.ranks)
        budget, self.resumed, self.evaluation = self.budget, bool(counters), counters.get("evaluation", {})
        budget.steps, budget.seconds = counters.get("steps", 0), counters.get("seconds", 0.0)
        self.rng = np.random.default_rng([config.seed, budget.steps])
        torch.manual_seed(int(self.rng.integers(2**62)) + self.ranks.index)
        self.bar = Progress(config.algorithm, 100, int(100 * budget.done), visible=output.progress and is_main)
        self.stack.enter_context(self.bar)
        if self.resumed:
            doing = "Resuming from" if budget.done < 1 else "Nothing is left to do after"
            self.bar.say(f"{doing} step {budget.steps:,} of {output.folder} (--overwrite starts again)")
        self.bar.update(status="loading scenes")

    def iterations(self, save_first: bool = False) -> Iterator[None]:
        """Until the budget is spent. `save_first` is for a model that has learned something before its first step."""
        budget, ranks = self.budget, self.ranks
        if budget.done >= 1:
            return
        if ranks.is_main:
            self._begin(save_first)
        self.stopped = ranks.broadcast(self.stopped)
        while (before := budget.done) < 1.0 and not self.stopped:
            began = time.monotonic()
            yield
            budget.seconds += time.monotonic() - began
            if ranks.is_main:
                self._after_iteration(before)
            else:
                self.logger.discard()
            budget.seconds, self.stopped = ranks.broadcast((budget.seconds, self.stopped))
        self.evaluation = ranks.broadcast(self.evaluation)

    def minibatches(self, weights: Tensor, epochs: int, size: float = 0) -> Iterator[tuple[Tensor, Tensor]]:
        """Shuffled row numbers of this rank's samples, which have these `weights` (N,), and each row's share of a loss.

        The samples of all ranks are shuffled as one batch, so the update is the one that a single rank would make.
        A minibatch has about `size` samples, by default `batch_size`.
        """
        parts = self.ranks.gather(weights.cpu())
        everyone, first = torch.cat(parts), sum(map(len, parts[: self.ranks.index]))
        for _ in range(epochs):
            order = torch.as_tensor(self.rng.permutation(len(everyone)))
            for rows in order.tensor_split(max(round(len(everyone) / (size or self.settings.batch_size)), 1)):
                own = rows[(rows >= first) & (rows < first + len(weights))]
                shares = self.ranks.count * everyone[own] / everyone[rows].sum()
                if not len(own):  # it must still take part in the update
                    own, shares = torch.tensor([first]), torch.zeros(1)
                yield (own - first).to(weights.device, non_blocking=True), shares.to(weights.device, non_blocking=True)

    def _begin(self, save_first: bool) -> None:
        output, accelerator = self.config.output, self.ranks.accelerator
        self.logger.open(self.folder.path, self.budget.steps)
        self.stack.push(self._end)
        if output.trackers and accelerator is not None:
            named = {"wandb": {"name": output.folder.absolute().name}}
            accelerator.init_trackers(
                "driving", {"algorithm": self.config.algorithm, **self._described["settings"]}, named
            )
            self.stack.callback(lambda: [tracker.finish() for tracker in accelerator.trackers])
        self._saved, self._logged = time.monotonic(), (self.budget.steps, self.budget.seconds)
        if not self.resumed and self.settings.evaluations:
            self._evaluate_now()
            self._write_point()
        if save_first and not self.resumed:
            self._save()

    def _after_iteration(self, before: float) -> None:
        budget, settings, done = self.budget, self.settings, self.budget.done
        if evaluates := int(done * settings.evaluations) > int(before * settings.evaluations):
            self._evaluate_now()
        due = done == 1.0 or time.monotonic() - self._saved >= settings.checkpoint_seconds
        if due or evaluates or int(done * _POINTS) > int(before * _POINTS):
            steps, seconds = budget.steps - self._logged[0], budget.seconds - self._logged[1]
            self.logger.log({"steps_per_second": steps / max(seconds, 1e-9)})
            self._logged = budget.steps, budget.seconds
            self._write_point()
        if due or self.stopped or (self.folder.is_staged and not self.folder.replaces):
            self._save()
        score = "".join(f", {key} {value:.4g}" for key, value in list(self.evaluation.items())[:1])
        self.bar.update(int(100 * done) - int(100 * before), f"{budget.steps:,} steps{score}")

    def _evaluate_now(self) -> None:
        self.bar.update(status="evaluating")
        with torch.random.fork_rng([]):
            self.evaluation = self._evaluate()
        self.logger.log({f"eval/{key}": value for key, value in self.evaluation.items()})

    def _write_point(self) -> None:
        point = self.logger.write_point(self.budget.steps, self.budget.seconds)
        if (callback := self.config.output.callback) is not None:
            with FileReads(users_only=True):  # what it opens is no input of the run
                answer = callback(point)
            if isinstance(answer, (bool, np.bool_)) and not answer and self.budget.done < 1:
                self.stopped = f"the callback returned False at step {self.budget.steps:,}. Repeat the call to go on."

    def _save(self) -> None:
        counters = {"steps": self.budget.steps, "seconds": self.budget.seconds, "evaluation": self.evaluation}
        self.folder.note_reads()
        self._checkpointer.save(self.folder.path, self.config.algorithm, counters)
        self.logger.flush()
        self._write_page("running")
        if self.folder.is_staged:
            self.logger.close()
            self.folder.promote()
            self.logger.open(self.folder.path, self.budget.steps)
        self._saved = time.monotonic()

    def _write_page(self, state: str) -> None:
        known = self._described, self.logger.points, state, self.budget.done, self.scenes.about
        write_page(self.folder.path / PAGE, *known, **self.shown)

    def _end(self, kind: Any, *_: Any) -> None:
        self.logger.close()
        if not self.folder.is_staged:
            with contextlib.suppress(OSError):  # it must not hide the error that ended the run
                self._write_page("finished" if kind is None and self.budget.done >= 1 else "stopped")
