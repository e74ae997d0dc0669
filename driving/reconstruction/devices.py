"""Where a splat is fitted."""

from __future__ import annotations

from importlib import import_module
from typing import Callable

import torch

from driving.models.devices import device_named
from driving.support.errors import InputError, one_line

_FIX = "Install the CUDA toolkit of torch's version, or a gsplat wheel that has its kernels built"


def fitting_device(name: str, say: Callable[[str], None]) -> torch.device:
    """A GPU serves only with gsplat's kernels. Without them "auto" is the CPU, and a GPU that was named is refused."""
    device = device_named(name)
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"a splat is fitted on the CPU or with CUDA, not on {name}. Use --device cpu.")
    if device.type == "cpu" or (cause := _why_no_kernels()) is None:
        return device
    if name != "auto":
        raise InputError(f"cannot fit on {name}: {cause}. {_FIX}; or use --device cpu.")
    say(f"Fitting on the CPU, since {cause}. {_FIX}, to use the GPU.")
    return torch.device("cpu")


def _why_no_kernels() -> str | None:
    """gsplat builds them as this module is imported. Without nvcc it leaves None, which fails only at the first use."""
    try:
        kernels = import_module("gsplat.cuda._backend")._C
    except Exception as error:  # the compiler, ninja and the loader each fail in their own way
        return f"gsplat's CUDA kernels do not load ({one_line(error, 160)})"
    return "gsplat finds no nvcc to build its CUDA kernels with" if kernels is None else None
