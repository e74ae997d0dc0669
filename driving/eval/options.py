"""Checks of a benchmark's options, made before any work starts."""

from __future__ import annotations

import math
from collections.abc import Sequence

from driving.eval.execution.runner import MODES
from driving.eval.modes.pseudo.traffic import check_traffic
from driving.models.traffic_files import load_traffic
from driving.simulators.carla.server import DEFAULT_HOST, DEFAULT_PORT, Server
from driving.support.errors import InputError

IMAGES = ("auto", "real", "boxes")
_LONGEST_SERVER_TIMEOUT = 86_400  # s


def usual_traffic(mode: str) -> str:
    return "idm" if mode in ("pseudo", "chained") else "replay"


def check_options(mode: str, traffic: str, max_agents: int | None, batch_size: int, plan_timeout: float) -> None:
    if mode not in MODES:
        raise InputError(f"unknown --mode {mode!r}. Use {' or '.join(MODES)}.")
    load_traffic(traffic)
    if mode == "pseudo":
        check_traffic(traffic)
    if max_agents is not None and max_agents < 0:
        raise InputError(f"--max-agents must be 0 or more, not {max_agents}")
    if batch_size < 1:
        raise InputError(f"--batch-size must be 1 or more, not {batch_size}")
    if not 0 < plan_timeout < math.inf:
        raise InputError(f"--plan-timeout must be a positive number of seconds, not {plan_timeout}")


def check_images(images: str, mode: str, simulator: str, splat: object = None) -> None:
    if splat is not None and (images != "auto" or simulator == "carla"):
        raise InputError("with --splat the images are the splat's. Drop --images and --simulator, or --splat.")
    if images not in IMAGES:
        raise InputError(f"unknown --images {images!r}. Use {', '.join(IMAGES)}.")
    if images != "auto" and simulator == "carla":
        raise InputError("on CARLA the images are CARLA's. Drop --images or --simulator.")
    if images == "real" and mode != "one-shot":
        raise InputError(
            "a log has real images only where its own vehicle drove. Add --mode one-shot, or drop --images."
        )


def check_ray_options(ray: str | None, gpus: Sequence[int | str], simulator: str) -> None:
    if ray is not None and len(gpus):
        raise InputError("--gpus names this machine's GPUs. With --ray, give each worker a share, as in --ray-gpus 1.")
    if ray is not None and simulator == "carla":
        raise InputError("a CARLA server runs one route at a time. Drop --ray or --simulator.")


def carla_server(
    simulator: str, host: str | None, port: int | None, timeout: float, mode: str, named: bool
) -> Server | None:
    if simulator not in ("vector", "carla"):
        raise InputError(f"unknown --simulator {simulator!r}. Use vector or carla.")
    if simulator == "vector":
        if host is not None or port is not None:
            raise InputError("--host and --port name a CARLA server. Add --simulator carla, or drop them.")
        return None
    if mode != "closed-loop":
        raise InputError(f"CARLA runs only in closed loop. Drop --mode {mode} or --simulator.")
    if not named:
        raise InputError("on CARLA each route runs in a child process, so name the planner, as in 'file.py:NAME'.")
    if port is not None and not 0 < port < 2**16:
        raise InputError(f"--port must be from 1 to 65535, not {port}")
    if not 0 < timeout <= _LONGEST_SERVER_TIMEOUT:
        raise InputError(f"--server-timeout must be above 0 and at most {_LONGEST_SERVER_TIMEOUT} s, not {timeout}")
    return Server(host or DEFAULT_HOST, port or DEFAULT_PORT, timeout)
