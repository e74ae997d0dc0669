"""Build a policy from a network's name, from one of our checkpoints, or from the user's own state dict."""

from __future__ import annotations

import functools
import inspect
import json
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from driving.models.encoders.camera import CameraNetwork
from driving.models.encoders.polyline import PolylineNetwork
from driving.models.encoders.vector import VectorNetwork
from driving.models.files import SUFFIX, read_checkpoint
from driving.models.flat import FlatNetwork
from driving.models.generative.diffusion import DiffusionNetwork
from driving.models.generative.tokens import TokenNetwork
from driving.models.network_check import probe_observation
from driving.models.policy import Policy
from driving.models.route.camera_path import CameraPathNetwork
from driving.models.route.path_speed import PathSpeedNetwork
from driving.models.route.ranked import RankedNetwork
from driving.models.route.vocabulary import VocabularyNetwork
from driving.models.trust import require_trusted, trust
from driving.scene.camera import SMALL_CAMERA, Camera
from driving.support.errors import InputError, one_line
from driving.support.plugins import absolute_spec, describe, load_named


def _camera(cameras: list[Camera], proposals: bool = False) -> nn.Module:
    return CameraNetwork(cameras) if proposals else CameraPathNetwork(cameras)


NETWORKS = {
    "vocabulary": VocabularyNetwork,
    "path-speed": PathSpeedNetwork,
    "diffusion": DiffusionNetwork,
    "tokens": TokenNetwork,
    "vector": VectorNetwork,
    "polyline": PolylineNetwork,
    "camera": _camera,
    "flat": FlatNetwork,
    "ranked": RankedNetwork,
}
_WRAPPERS = ("state_dict", "model_state_dict", "model")  # keys under which trainers store a state dict


def make_policy(
    network: Any, arguments: Mapping[str, Any] | None = None, cameras: Sequence[Camera] = (), device: str = "cpu"
) -> Policy:
    """`network` is one of NETWORKS, a name as `file.py:NAME`, a class or factory, or a module."""
    if isinstance(network, functools.partial) and not network.args:
        return make_policy(network.func, {**network.keywords, **(arguments or {})}, cameras, device)
    name, arguments = network_name(network), _as_stored(arguments or {})
    if isinstance(network, nn.Module):
        policy = Policy(network, name, arguments, device)
        policy.arguments = arguments if _is_built_by(policy, type(network), arguments) else None
        return policy
    if isinstance(network, str) and ":" not in network:
        if network not in NETWORKS:
            ours = ", ".join(name for name in NETWORKS if name not in ("flat", "ranked"))  # algorithms' own
            raise InputError(f"unknown network {network!r}. Use {ours}, or your own as file.py:NAME.")
        maker: Any = NETWORKS[network]
        maker = functools.partial(maker, list(cameras) or [SMALL_CAMERA]) if maker is _camera else maker
    else:
        maker = load_named(network, "network") if isinstance(network, str) else network
    if isinstance(maker, nn.Module) and arguments:
        raise InputError(f"the network {name} is built already, so it takes no arguments. Name its class.")
    try:
        module = maker if isinstance(maker, nn.Module) else maker(**json.loads(json.dumps(arguments)))
    except Exception as error:
        raise InputError(
            f"cannot make the network {name}: {describe(error)}. Give its arguments as --network-arg KEY=VALUE."
        ) from error
    if not isinstance(module, nn.Module):
        raise InputError(f"the network {name} is a {type(module).__name__}. Make it a torch.nn.Module.")
    return Policy(module, name, arguments, device)


def _as_stored(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Through JSON, so that the network that is trained gets what the one that is loaded will."""
    try:
        return dict(json.loads(json.dumps(dict(arguments), allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"a network's arguments are stored as JSON, and these cannot be ({one_line(error)}). "
            "Use numbers, text, lists and dicts."
        ) from error


def _is_built_by(policy: Policy, maker: Any, arguments: Mapping[str, Any]) -> bool:
    """Whether a module that was given as an object is as a new one with its weights would be."""
    try:
        with torch.random.fork_rng([]):
            other = Policy(maker(**arguments), policy.name, {}, str(policy.device))
        other.network.load_state_dict(policy.network.state_dict())
        seen = policy.prepare(*probe_observation(policy.cameras, policy.observation))
        inputs, kinds = policy.tensors(seen), {*policy.kinds, policy.head.kind}
        alike = all(np.allclose(policy.act(inputs, kind), other.act(inputs, kind)) for kind in kinds)
        return (
            alike
            and _plain_attributes(other.network) == _plain_attributes(policy.network)
            and (other.observation, other.cameras) == (policy.observation, policy.cameras)
        )
    except Exception:  # the user's constructor may raise anything
        return False


def _plain_attributes(network: nn.Module) -> list[dict[str, Any]]:
    """Such as a gain or a number of heads, which an untrained network's answers may not show."""
    return [
        {name: value for name, value in vars(module).items() if isinstance(value, (int, float, str))}
        for module in network.modules()
    ]


def network_name(network: Any) -> str:
    """How another process can find it."""
    if isinstance(network, str):
        return absolute_spec(network)
    maker = type(network) if isinstance(network, nn.Module) else network
    try:
        return absolute_spec(f"{inspect.getfile(maker)}:{maker.__name__}")
    except (TypeError, OSError, AttributeError):  # typed at a prompt
        return f"__main__:{getattr(maker, '__name__', 'network')}"


def read_policy(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Its config and weights. A `camera` network of driving 0.1 gets the argument that builds it today."""
    config, weights = read_checkpoint(path, "policy")
    if config.get("network") == "camera" and "heads.proposals.weight" in weights:
        config["network_args"] = {"proposals": True}
    return config, weights


def load_policy(
    path: Path, network: Any = None, arguments: Mapping[str, Any] | None = None, device: str = "cpu"
) -> Policy:
    """Into the network that the checkpoint names, unless another is given. `arguments` override the stored ones."""
    config, weights = read_policy(path)
    try:
        cameras, head = [Camera(**camera) for camera in config["cameras"]], str(config["head"])
        stored, is_known = str(config["network"]), config.get("network_args", {}) is not None
        stored_arguments = dict(config.get("network_args") or {})
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} has a damaged config ({one_line(error)}). Train it again.") from error
    if not (is_known or arguments or not isinstance(network, (str, type(None)))):
        raise InputError(
            f"{path} was trained from a module that {stored}() does not build, and its arguments were not given. "
            "Give them now, as in --planner-arg 'network_args={\"width\": 64}', or --network-arg for train."
        )
    if network is None:
        require_trusted(stored, path)
    chosen = stored if network is None else network
    if isinstance(chosen, functools.partial) and not chosen.args:
        arguments, chosen = {**chosen.keywords, **(arguments or {})}, chosen.func
    is_same = network_name(chosen).rpartition(":")[2] == stored.rpartition(":")[2]  # its file may have moved
    policy = make_policy(chosen, {**(stored_arguments if is_same else {}), **(arguments or {})}, cameras, device)
    _load_weights(policy, weights, path, f"It was trained as {stored}; use that network, or another checkpoint.")
    policy.use_head(head)
    if network is not None:
        trust(policy.name, trained=False)
    return policy


def is_state_dict(path: Path) -> bool:
    """Whether a file of weights is the user's own, and not one that `driving train` wrote."""
    from safetensors import SafetensorError, safe_open

    if path.suffix.lower() != SUFFIX:
        return True
    try:
        with safe_open(str(path), "np") as file:
            return "driving" not in (file.metadata() or {})
    except SafetensorError:
        return False  # reading it as a checkpoint says what is wrong


def load_state_dict(policy: Policy, path: Path) -> None:
    """From safetensors, or from `torch.save` without running any of the file's code. A value head may be missing."""
    from safetensors.torch import load_file

    try:
        stored: Any = load_file(path) if path.suffix.lower() == SUFFIX else torch.load(path, "cpu", weights_only=True)
        stored = next((stored[key] for key in _WRAPPERS if isinstance(stored.get(key), Mapping)), stored)
        weights = {str(name): tensor for name, tensor in stored.items() if isinstance(tensor, Tensor)}
    except Exception as error:  # torch and pickle raise many kinds
        raise InputError(
            f"{path} is not a readable state dict ({one_line(error, 120)}). Save it with "
            "torch.save(model.state_dict(), path)."
        ) from error
    own = policy.network.state_dict()
    # DistributedDataParallel, torch.compile and Lightning each put a prefix before every name.
    while weights and not set(weights) & set(own) and len({name.partition(".")[0] for name in weights}) == 1:
        weights = {name.partition(".")[2]: tensor for name, tensor in weights.items() if "." in name}
    of_value = set(policy.value_parameters())
    fresh = [name for name, one in policy.network.named_parameters() if one in of_value and name not in weights]
    fix = "Name its network with --network, and that network's arguments with --network-arg."
    _load_weights(policy, {**{name: own[name] for name in fresh}, **weights}, path, fix)
    if fresh:
        warnings.warn(f"{path} has no weights for the value ({', '.join(fresh)}), so it starts untrained", stacklevel=2)


def _load_weights(policy: Policy, weights: Mapping[str, Tensor], path: Path, fix: str) -> None:
    try:
        policy.network.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(f"{path} does not fit the network {policy.name} ({one_line(error, 200)}). {fix}") from error
    has_nan = any(tensor.isnan().any() for tensor in weights.values())
    if has_nan or not all(parameter.isfinite().all() for parameter in policy.network.parameters()):
        raise InputError(f"{path} holds weights that are not finite. Use another checkpoint.")
