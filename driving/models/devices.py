"""Where a network runs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch

from driving.support.errors import InputError, one_line


def device_named(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.ones(1, device=name).cpu()
    except Exception as error:  # torch raises several kinds, AssertionError among them
        raise InputError(f"cannot use the device {name!r} ({one_line(error, 120)}). Use --device cpu.") from error
    return torch.device(name)


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Torch has no public way to ask.
    return device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """In bfloat16 torch may prefer it, and it takes a tenth of a second to plan for each new batch size."""
    before = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(before)


def set_up_thread(threads: int, device: torch.device) -> None:
    """Torch keeps both for each thread."""
    torch.get_num_threads()  # its first call in a thread sets the process's count, and would undo the next line
    torch.set_num_threads(threads)
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
