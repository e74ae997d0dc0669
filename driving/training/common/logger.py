"""A run's curves: in `curves.jsonl`, in TensorBoard, and in Accelerate's trackers."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from driving.support.files import Journal, read_journal, write_atomically
from driving.training.common.folder import CURVES, EVENTS


class Logger:
    """Values are averaged until the next point. A tensor stays on its device until then, so `log` never waits."""

    def __init__(self, accelerator: Any = None) -> None:
        self._accelerator = accelerator
        self._values: dict[str, list[Any]] = defaultdict(list)
        self.points: list[dict[str, float]] = []

    def log(self, values: Mapping[str, Any]) -> None:
        for key, value in values.items():
            self._values[key].append(value.detach() if isinstance(value, Tensor) else float(value))

    def log_ratios(self, log_ratios: Tensor, clip: float) -> None:
        """The usual diagnostics, from new log-probabilities less those at sampling."""
        gains = log_ratios.detach().expm1()
        self.log({"kl": (gains - log_ratios.detach()).mean(), "clip_fraction": (gains.abs() > clip).float().mean()})

    def open(self, folder: Path, steps: int) -> None:
        """Points after `steps` are dropped: no checkpoint has what they show."""
        from torch.utils.tensorboard import SummaryWriter

        self.points = [point for point in read_journal(folder / CURVES)[0] if point["steps"] <= steps]
        write_atomically(folder / CURVES, "".join(json.dumps(point) + "\n" for point in self.points))
        self._journal, self._board = Journal(folder / CURVES), SummaryWriter(str(folder / EVENTS), purge_step=steps + 1)

    def write_point(self, steps: int, seconds: float) -> dict[str, float]:
        means = {key: mean for key, values in self._values.items() if math.isfinite(mean := _mean(values))}
        self._values.clear()
        self.points.append({"steps": steps, "seconds": round(seconds, 2), **means})
        self._journal.append(self.points[-1])
        for key, value in means.items():
            self._board.add_scalar(key, value, steps)
        if self._accelerator is not None:
            self._accelerator.log(means, step=steps)
        return dict(self.points[-1])

    def discard(self) -> None:
        """For a rank that writes nothing."""
        self._values.clear()

    def flush(self) -> None:
        self._board.flush()

    def close(self) -> None:
        self._journal.close()
        self._board.close()


def _mean(values: list[Any]) -> float:
    return torch.stack(values).float().mean().item() if isinstance(values[0], Tensor) else float(np.mean(values))
