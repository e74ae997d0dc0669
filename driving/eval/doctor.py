"""What is installed and usable, and whether scoring on this machine gives the official values."""

from __future__ import annotations

import platform
import tempfile
from importlib import metadata
from typing import Any

import numpy as np

from driving import __version__
from driving.compiled.threads import available_cores
from driving.eval.check_scene import OFFICIAL, check_plans, check_scene
from driving.eval.scorer import Scorer
from driving.metrics.pdm.scoring import VERSIONS
from driving.simulators.carla.client import INSTALL
from driving.support.files import cache_folder
from driving.support.progress import Progress

_LIBRARIES = ("numpy", "numba", "pyarrow", "shapely")
_EXTRAS = {
    "train": ("torch", "safetensors", "tensorboard", "gymnasium", "stable-baselines3"),
    "dreamer": ("torchrl",),
    "language": ("transformers", "trl", "peft"),
    "vlm": ("transformers", "open-clip-torch"),
    "splat": ("torch", "gsplat"),
    "server": ("fastapi", "uvicorn", "psycopg"),
    "ray": ("ray",),
    "cuda": ("numba-cuda",),
    "lanelet2": ("lanelet2",),
    "py123d": ("py123d",),
    "video": ("imageio-ffmpeg",),
}
_TOLERANCE = 1e-6


def doctor(*, progress: bool = False) -> list[dict[str, Any]]:
    """Checks, each with a `name`, whether it is `ok`, and a `detail`."""
    checks = [
        ("driving", True, __version__),
        ("python", True, f"{platform.python_version()}, {available_cores()} cores"),
    ]
    checks += [(name, True, metadata.version(name)) for name in _LIBRARIES]
    checks += [*map(_extra, _EXTRAS), _carla(), _cache()]
    with Progress("Checking the scorer (a first run compiles it)", len(VERSIONS), visible=progress) as bar:
        for metric in VERSIONS:
            checks.append(_scoring(metric))
            bar.update(1)
    return [{"name": name, "ok": ok, "detail": detail} for name, ok, detail in checks]


def _extra(name: str) -> tuple[str, bool, str]:
    try:
        return name, True, ", ".join(f"{package} {metadata.version(package)}" for package in _EXTRAS[name])
    except metadata.PackageNotFoundError:
        return name, True, f"an extra that is absent; pip install '.[{name}]' adds it"


def _carla() -> tuple[str, bool, str]:
    try:
        return "carla", True, metadata.version("carla")
    except metadata.PackageNotFoundError:
        return "carla", True, f"absent; only --simulator carla and leaderboard agents need it. {INSTALL}"


def _cache() -> tuple[str, bool, str]:
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return (
            "cache",
            False,
            f"{folder}: {error.strerror}, so every run compiles. Set DRIVING_HOME to a writable folder.",
        )
    return "cache", True, str(folder)


def _scoring(metric: str) -> tuple[str, bool, str]:
    scene, plans = check_scene(), check_plans()
    totals = Scorer([scene], metric).score([scene.id], plans[None]).total[0]
    error = float(np.abs(totals - OFFICIAL[metric]).max())
    if error <= _TOLERANCE:
        return metric, True, f"{len(plans)} plans are within {_TOLERANCE:g} of {VERSIONS[metric]}"
    return metric, False, f"differs from {VERSIONS[metric]} by {error:.2g}. Reinstall, and empty {cache_folder()}."
