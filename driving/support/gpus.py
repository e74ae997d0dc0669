"""The GPUs that --gpus and --ray-gpus give to workers. This module is portable: see `driving.planners.remote`."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from importlib import import_module

from driving.support.errors import InputError

# In the environment of a worker that was given a GPU. CUDA_VISIBLE_DEVICES cannot tell, since schedulers set that too.
HAS_GPU = {"DRIVING_WORKER_DEVICE": "cuda"}


def worker_device() -> str:
    """Where this process should run a planner's network, by torch's name."""
    if not HAS_GPU.items() <= os.environ.items():
        return "cpu"
    if not import_module("torch").cuda.is_available():
        raise InputError(
            f"the worker was given GPU {os.environ.get('CUDA_VISIBLE_DEVICES')}, but its torch cannot use it. "
            "Check the number and that torch is built for CUDA, or drop --gpus and --ray-gpus"
        )
    return "cuda"


def devices_for(gpus: Sequence[int | str]) -> list[str]:
    """Values for CUDA_VISIBLE_DEVICES. If that is set, as a scheduler does, numbers count within it."""
    names = [str(gpu).strip() for gpu in (gpus.split(",") if isinstance(gpus, str) else gpus)]
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    known = None if allowed is None else {str(i): name for i, name in enumerate(filter(None, allowed.split(",")))}
    for name in names:
        if not re.fullmatch(r"\d+|(GPU|MIG)-[\w/-]+", name):
            raise InputError(f"--gpus has {name!r}, which is no GPU's number or UUID. Write it as in --gpus 0,1.")
        if known is not None and name not in (*known, *(its for its in known.values() if not its.isdigit())):
            raise InputError(f"--gpus has {name}, but CUDA_VISIBLE_DEVICES leaves {len(known)} GPUs. Count from 0.")
    return [(known or {}).get(name, name) for name in names]
