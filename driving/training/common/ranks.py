"""Data-parallel ranks under `accelerate launch` or `torchrun`. Without a launcher there is one."""

from __future__ import annotations

import atexit
import contextlib
import importlib
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed, nn

from driving.models.devices import device_named
from driving.support.errors import InputError
from driving.support.plugins import require_extra

T = TypeVar("T")
_PATIENCE = timedelta(hours=2)  # the others wait while the main rank evaluates


class RankLostError(RuntimeError):
    """Another rank has ended, so this one cannot go on."""


def launched_ranks() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


class Ranks:
    """Every rank must make the same calls in the same order. Only the main one writes and evaluates."""

    def __init__(self, device: str, trackers: Sequence[str] = ()) -> None:
        self.device, self.accelerator, self.index, self.count = device_named(device), None, 0, 1
        if launched_ranks() > 1 or trackers:
            self.accelerator = accelerator = _accelerator(self.device, trackers)
            self.index, self.count = accelerator.process_index, accelerator.num_processes
        if self.count != launched_ranks():
            raise InputError("WORLD_SIZE is set, but no launcher has started ranks. Use torchrun, or unset it.")
        if self.count > 1 and self.device.type != "cpu":
            self.device = accelerator.device
        self.is_main = self.index == 0
        self.mixed_precision = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")

    def gather(self, value: T) -> list[T]:
        """Each rank's, in order."""
        values = [value] * self.count
        if self.count > 1:
            with _connection():
                distributed.all_gather_object(values, value)
        return values

    def broadcast(self, value: T) -> T:
        """The main rank's."""
        values = [value]
        if self.count > 1:
            with _connection():
                distributed.broadcast_object_list(values)
        return values[0]

    def average_gradients(self, parameters: Sequence[nn.Parameter]) -> None:
        """In one exchange. A parameter that has a gradient on no rank keeps none, so that it does not decay."""
        if self.count == 1:
            return
        used = torch.tensor([float(one.grad is not None) for one in parameters], device=self.device)
        gradients = [torch.zeros_like(one) if one.grad is None else one.grad for one in parameters]
        flat = torch.cat([*(gradient.flatten() for gradient in gradients), used])
        with _connection():
            distributed.all_reduce(flat)
        *means, used = (flat / self.count).split([*(one.numel() for one in parameters), len(parameters)])
        for parameter, mean, is_used in zip(parameters, means, used.tolist()):
            parameter.grad = torch.empty_like(parameter).copy_(mean.view_as(parameter)) if is_used else None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """A launcher ends the other ranks by SIGTERM when one has died. That becomes a RankLostError."""
        if self.count == 1 or threading.current_thread() is not threading.main_thread():
            yield
            return

        def lost(*_: Any) -> None:
            raise RankLostError("a rank was lost, or the launcher was stopped")

        before = signal.signal(signal.SIGTERM, lost)
        try:
            yield
        except RankLostError:
            before = signal.SIG_IGN  # the launcher's signal must not cut off the message
            raise
        finally:
            signal.signal(signal.SIGTERM, before)


@contextlib.contextmanager
def _connection() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RankLostError("a rank was lost") from error


def _leave_group() -> None:
    """gloo's threads abort the process if they still run while the interpreter shuts down."""
    if distributed.is_initialized():
        distributed.destroy_process_group()


def _accelerator(device: torch.device, trackers: Sequence[str]) -> Any:
    require_extra("train", "ranks and trackers", "accelerate")
    from accelerate import Accelerator, InitProcessGroupKwargs, tracking

    installed = [one.value for one in tracking.get_available_trackers()]
    for name in trackers:
        if name not in tracking.LOGGER_TYPE_TO_CLASS:
            raise InputError(f"unknown tracker {name!r}. Use {', '.join(tracking.LOGGER_TYPE_TO_CLASS)}.")
        if name not in installed:
            raise InputError(f"--log {name} needs that package. Install it with: pip install {name}")
    group = InitProcessGroupKwargs("gloo" if device.type == "cpu" else "nccl", timeout=_PATIENCE)
    handlers = [group] if launched_ranks() > 1 else []
    if handlers:
        # An optimiser would import it later, and its default arguments would then keep the group alive.
        importlib.import_module("torch.distributed.nn")
        atexit.register(_leave_group)
    return Accelerator(
        cpu=device.type == "cpu", log_with=list(trackers) or None, project_dir=".", kwargs_handlers=handlers
    )
