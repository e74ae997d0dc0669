"""A network, ours or the user's, with what it takes to call, check, save and load it."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from driving.models.devices import device_named
from driving.models.files import POLICY, read_checkpoint, write_checkpoint
from driving.models.flat import FlatNetwork
from driving.models.networks import PADDED, CameraNetwork, VectorNetwork
from driving.models.trust import require_trusted, trust
from driving.scene.camera import SMALL_CAMERA, Camera
from driving.scene.observation import FEATURE_SHAPES, Features
from driving.support.arrays import Array
from driving.support.errors import InputError, one_line
from driving.support.plugins import absolute_spec, describe, load_named

Inputs = dict[str, Tensor]

HEADS = {"plan": ("plans", "scores"), "control": ("control",)}  # and the outputs that each needs
_SHAPES = {"plans": "(B, K, 8, 3)", "scores": "(B, K)", "control": "(B, 2)", "value": "(B,)"}


class NotFiniteError(ArithmeticError):
    """A network's answer or loss is NaN or infinite."""


class Policy:
    def __init__(self, network: nn.Module, name: str, device: str = "cpu") -> None:
        self.device, self.name = device_named(device), name
        self.network = network.to(self.device)
        self.cameras: list[Camera] = list(getattr(network, "cameras", None) or [])
        self.splat: Any = None  # what its cameras are shown in training, in place of boxes
        self._ours = isinstance(network, (VectorNetwork, CameraNetwork))
        self.outputs = self._check()
        self.head = "plan" if "plans" in self.outputs else "control"

    def use_head(self, head: str, *more: str) -> None:
        """`more` are other outputs that are needed."""
        if head not in HEADS:
            raise InputError(f"head must be {' or '.join(HEADS)}, not {head!r}")
        if missing := [key for key in (*HEADS[head], *more) if key not in self.outputs]:
            raise InputError(f"the network {self.name} gives no {missing[0]!r}. Add it, as {_SHAPES[missing[0]]}.")
        self.head = head

    def value_parameters(self) -> list[nn.Parameter]:
        """Those that only the value depends on, as far as that is known."""
        return list(self.network.get_submodule("heads.value").parameters()) if self._ours else []

    def prepare(self, features: Features, images: Mapping[str, Array]) -> dict[str, Array]:
        """The network's inputs, as arrays that the next step leaves alone."""
        if callable(prepare := getattr(self.network, "prepare", None)):
            arrays = dict(prepare(features, images))
            return arrays if self._ours else {name: np.array(array) for name, array in arrays.items()}
        parts = {name: part.copy() for name, part in features._asdict().items()}
        return {**parts, **{f"image.{name}": image for name, image in images.items()}}

    def tensors(self, arrays: Mapping[str, Any]) -> Inputs:
        return {name: torch.as_tensor(array, device=self.device) for name, array in arrays.items()}

    def __call__(self, inputs: Inputs, *wanted: str) -> Inputs:
        """At least the outputs that are `wanted`; "plans" brings "scores"."""
        return self.network(inputs, wanted) if self._ours else self.network(inputs)

    @torch.no_grad()
    def act(self, inputs: Inputs, head: str) -> Array:
        """The best plans (B, 8, 3), or the controls (B, 2)."""
        answer = self(inputs, *HEADS[head])
        if head == "control":
            return finite(answer["control"])
        return finite(answer["plans"][torch.arange(len(answer["plans"])), answer["scores"].argmax(1)])

    def act_repeatably(self, features: Features, images: Mapping[str, Array]) -> Array:
        """As `act`, with the same bits for a row in any batch."""
        arrays, count = self.prepare(features, images), len(features.ego)
        pieces = [np.minimum(np.arange(first, first + PADDED), count - 1) for first in range(0, count, PADDED)]
        batches = (self.tensors({name: array[rows] for name, array in arrays.items()}) for rows in pieces)
        return np.concatenate([self.act(inputs, self.head) for inputs in batches])[:count]

    def save(self, path: Path, **about: Any) -> None:
        cameras = [asdict(camera) for camera in self.cameras] if self._ours else []
        config = {"network": self.name, "cameras": cameras, "head": self.head, **about}
        write_checkpoint(path, "policy", config, self.network.state_dict())

    def save_in(self, folder: Path, **about: Any) -> None:
        self.save(folder / POLICY, **about)

    def _check(self) -> tuple[str, ...]:
        """Try the network on an empty road, and say which outputs it has."""
        if not all(isinstance(camera, Camera) for camera in self.cameras):
            raise InputError(f"the `cameras` of the network {self.name} must be a list of driving.Camera")
        features = Features(*(np.zeros((2, *shape), np.float32) for shape in FEATURE_SHAPES.values()))
        images = {camera.name: np.zeros((2, camera.height, camera.width, 3), np.uint8) for camera in self.cameras}
        self.network.eval()
        try:
            with torch.no_grad():
                answer = self(self.tensors(self.prepare(features, images)), *_SHAPES)
            self.feature_channels = answer["image_features"].shape[1] if "image_features" in answer else 0
            shapes = {key: tuple(answer[key].shape) for key in _SHAPES if key in answer}
        except Exception as error:
            raise InputError(
                f"the network {self.name} failed on a first batch: {describe(error)}. Its forward(inputs) must "
                "return a dict of tensors; see docs/training.md."
            ) from error
        self.proposals = modes = max((*shapes.get("plans", ()), 1, 1)[1], 1)
        wanted = {"plans": (2, modes, 8, 3), "scores": (2, modes), "control": (2, 2), "value": (2,)}
        for key in shapes:
            if shapes[key] != wanted[key]:
                raise InputError(f"the network {self.name} must give {key!r} as {_SHAPES[key]}, not {shapes[key]}")
        if not any(set(keys) <= set(shapes) for keys in HEADS.values()):
            raise InputError(f"the network {self.name} must give 'plans' and 'scores', or 'control'. Add them.")
        return tuple(shapes)


def finite(tensor: Tensor) -> Array:
    array = tensor.detach().cpu().double().numpy()
    if not np.isfinite(array).all():
        raise NotFiniteError("the network's answer is not finite")
    return array


def make_policy(network: Any, cameras: Sequence[Camera] = (), device: str = "cpu") -> Policy:
    """`network` is "vector", "camera", "flat", a name as `file.py:NAME`, a class or factory, or a module."""
    if network == "vector":
        return Policy(VectorNetwork(), network, device)
    if network == "flat":
        return Policy(FlatNetwork(), network, device)
    if network == "camera":
        return Policy(CameraNetwork(list(cameras) or [SMALL_CAMERA]), network, device)
    if isinstance(network, str) and ":" not in network:
        raise InputError(f"unknown network {network!r}. Use vector, camera, or your own as file.py:NAME.")
    name = network_name(network)
    maker = load_named(network, "network") if isinstance(network, str) else network
    try:
        module = maker if isinstance(maker, nn.Module) else maker()
    except Exception as error:
        raise InputError(f"cannot make the network {name}: {describe(error)}. It must take no arguments.") from error
    if not isinstance(module, nn.Module):
        raise InputError(f"the network {name} is a {type(module).__name__}. Make it a torch.nn.Module.")
    return Policy(module, name, device)


def network_name(network: Any) -> str:
    """How another process can find it."""
    if isinstance(network, str):
        return absolute_spec(network)
    maker = type(network) if isinstance(network, nn.Module) else network
    try:
        return absolute_spec(f"{inspect.getfile(maker)}:{maker.__name__}")
    except (TypeError, OSError, AttributeError):  # typed at a prompt
        return f"__main__:{getattr(maker, '__name__', 'network')}"


def load_policy(path: Path, network: Any = None, device: str = "cpu") -> Policy:
    """Into the network that the checkpoint names, unless another is given."""
    config, weights = read_checkpoint(path, "policy")
    try:
        cameras, head = [Camera(**camera) for camera in config["cameras"]], str(config["head"])
        stored = str(config["network"])
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} has a damaged config ({one_line(error)}). Train it again.") from error
    if network is None:
        require_trusted(stored, path)
    policy = make_policy(stored if network is None else network, cameras, device)
    try:
        policy.network.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            f"{path} does not fit the network {policy.name} ({one_line(error, 200)}). "
            f"It was trained as {config['network']}; use that network, or another checkpoint."
        ) from error
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise InputError(f"{path} holds weights that are not finite. Use another checkpoint.")
    policy.use_head(head)
    if network is not None:
        trust(policy.name, trained=False)
    return policy
