"""Connect to a cluster that is running, or say at once why not. Left to itself, Ray would retry for minutes."""

from __future__ import annotations

import contextlib
import importlib.util
import logging
import math
import os
import signal
import socket
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from driving.support.errors import InputError
from driving.support.plugins import require_extra

_CLIENT, _CLIENT_PORT, _HEAD_PORT = "ray://", 10001, 6379
_CONNECT_TIMEOUT = 5.0  # s
_HTTP2_HELLO = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])  # with an empty SETTINGS frame
_FORMS = "Give auto or the head's HOST:PORT on a machine of the cluster, and ray://HOST:PORT elsewhere."
_connected: list[str] = []  # the address of the connection that we made


class Cluster(NamedTuple):
    ray: Any  # the module
    workers: int  # as asked, or as many as fit
    gpus: float  # for each worker


@contextlib.contextmanager
def connect(address: str, workers: int | None = None, gpus: float = 0.0) -> Iterator[Cluster]:
    """A connection that this process has already is used, and left open."""
    if not isinstance(address, str) or not address.strip():
        raise InputError(f"--ray {address!r} is no address. {_FORMS}")
    if not (0 <= gpus <= 1 or (1 < gpus < math.inf and gpus == int(gpus))):
        raise InputError(f"--ray-gpus must be a share from 0 to 1, or a whole number, not {gpus}")
    address = address.strip()
    require_extra("ray", "--ray", "ray")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray
    from ray._private import ray_constants

    with contextlib.ExitStack() as stack:
        if not ray.is_initialized():
            if threading.current_thread() is threading.main_thread():  # Ray sets a handler of its own
                stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
            # Otherwise Ray swaps a loopback address for the one that it finds with a socket to a public DNS server.
            stack.enter_context(_setting(ray_constants, "ENABLE_RAY_CLUSTER", False))
            stack.enter_context(_setting(ray_constants, "NUM_REDIS_GET_RETRIES", 2))
            stack.callback(ray.shutdown)
            _init(ray, address)
            _connected.append(address)
            stack.callback(_connected.clear)
        elif address not in ("auto", *_connected) and address != ray.get_runtime_context().gcs_address:
            raise InputError(f"this process is connected to Ray already. Give ray='auto', not {address!r}.")
        yield Cluster(ray, workers or _worker_capacity(ray, gpus), gpus)


def _init(ray: Any, address: str) -> None:
    from ray._private import services

    if address == "auto":
        try:
            address = os.environ.get("RAY_ADDRESS", "auto")
            address = address if address != "auto" else services.canonicalize_bootstrap_address("auto") or ""
        except ConnectionError:
            raise InputError("--ray auto finds no cluster on this machine. Run `ray start --head` first.") from None
    address = _reachable(address)
    if address.startswith(_CLIENT) and importlib.util.find_spec("grpc") is None:
        raise InputError(f"--ray {address} needs Ray Client, which is not installed. Run pip install 'ray[client]'.")
    if not address.startswith(_CLIENT) and hasattr(services, "find_node_ids") and not services.find_node_ids():
        raise InputError(
            f"--ray {address} needs a Ray node on this machine. Run `ray start --address {address} --num-cpus 0` "
            f"first, or give ray://HOST:{_CLIENT_PORT}."
        )
    try:
        ray.init(address, logging_level=logging.ERROR)
    except Exception as error:  # versions that differ, a missing token, and gRPC's own
        cause = str(error.__cause__ or error).strip()
        if "Traceback" in cause:
            cause = f"{cause.splitlines()[-1].rstrip('.')}. {_FORMS}"
        raise InputError(f"cannot join Ray at {address}: {' '.join(cause.split())}") from error


@contextlib.contextmanager
def _setting(module: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(module, name, value)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, before)


def _reachable(address: str) -> str:
    """The address with its port, once a gRPC server has answered there."""
    scheme = _CLIENT if address.lower().startswith(_CLIENT) else ""
    try:
        parts = urlsplit("//" + address[len(scheme) :])
        host, port = parts.hostname, parts.port or (_CLIENT_PORT if scheme else _HEAD_PORT)
        if not host or parts.path.strip("/") or parts.username:
            raise ValueError
    except ValueError:
        raise InputError(f"--ray {address!r} is no address. {_FORMS}") from None
    try:
        with socket.create_connection((host, port), _CONNECT_TIMEOUT) as stream:
            if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
                stream.sendall(_HTTP2_HELLO)
                with stream.makefile("rb") as answer:
                    if answer.read(4)[3:] != b"\x04":
                        raise InputError(f"--ray {address} is not a Ray head, but another kind of server. {_FORMS}")
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"no Ray cluster answers at {address} ({getattr(error, 'strerror', None) or error}). Check the address, "
            "or start one with `ray start --head`."
        ) from error
    return f"{scheme}{f'[{host}]' if ':' in host else host}:{port}"


def _worker_capacity(ray: Any, gpus: float) -> int:
    """How many workers the nodes have CPUs and GPUs for."""
    count = 0
    for resources in (node["Resources"] for node in ray.nodes() if node["Alive"]):
        cpus, devices = resources.get("CPU", 0), resources.get("GPU", 0)
        count += int(min(cpus, devices // gpus if gpus > 1 else devices * int(1 / gpus + 1e-9)) if gpus else cpus)
    if not count:
        raise InputError(
            f"no node of the Ray cluster has {f'a CPU and {gpus:g} GPUs' if gpus else 'a CPU'}. Add one, or give "
            "--workers N to wait for a cluster that grows."
        )
    return count
