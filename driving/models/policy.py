"""A policy: a network, ours or the user's, and a head that turns its outputs into a distribution of actions."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Callable

import numpy as np
import torch
from torch import Tensor, nn

from driving.models.decoder import LABEL, PADDED, BuiltInNetwork
from driving.models.devices import device_named
from driving.models.files import POLICY, write_checkpoint
from driving.models.generative.network import GenerativeNetwork
from driving.models.heads.control import ControlHead
from driving.models.heads.custom import CustomHead, has_own_distribution
from driving.models.heads.head import Head, NetworkOutput, Noise, Sample, Tensors
from driving.models.heads.plan_grid import PlanGridHead
from driving.models.heads.proposals import ProposalHead, WholePlanHead
from driving.models.network_check import SHAPES, check_outputs, check_sampling, probe_observation
from driving.models.route.grid_network import GridNetwork
from driving.scene.camera import BirdsEye, Camera
from driving.scene.observation_spec import spec_of
from driving.support.arrays import Array
from driving.support.errors import InputError

_SPEED = "policy.speed"  # an input that the heads read, and the network never sees
_BUILT_IN: dict[str, type[Head]] = {"plan": ProposalHead, "control": ControlHead}


def _plan_head_of(network: nn.Module) -> type[Head]:
    if isinstance(network, GenerativeNetwork):
        return network.head
    return PlanGridHead if isinstance(network, GridNetwork) else ProposalHead


class NotFiniteError(ArithmeticError):
    """A network's answer or loss is NaN or infinite."""


class Policy:
    """`name` and `arguments` build the network again. `arguments` is None if they cannot.

    The network is in `eval` mode except within `train_mode`, so dropout and batch norm cannot move a probability.
    """

    head: Head

    def __init__(self, network: nn.Module, name: str, arguments: dict[str, Any] | None, device: str = "cpu") -> None:
        self.device, self.name, self.arguments = device_named(device), name, arguments
        self.network = network.to(self.device).eval()
        self.cameras: list[Any] = list(getattr(network, "cameras", None) or [])
        self.palette = getattr(network, "palette", "rap")
        if not all(isinstance(one, Camera) or (isinstance(one, BirdsEye) and not one.channels) for one in self.cameras):
            raise InputError(
                f"the `cameras` of the network {name} must be a list of driving.Camera, or views in colour"
            )
        self.observation = spec_of(network)
        self.splat: Any = None  # what its cameras are shown in training, in place of boxes
        self.bfloat16 = False  # mixed precision, in training. A planner always runs in float32.
        self.is_built_in = isinstance(network, BuiltInNetwork)
        self.output_shapes = check_outputs(name, self._on_probe)
        self.sampled_kind = check_sampling(name, self._on_probe) if has_own_distribution(network) else None
        self._heads = {**_BUILT_IN, "plan": _plan_head_of(network)}
        self.kinds = [kind for kind, head in self._heads.items() if set(head.needs) <= set(self.output_shapes)]
        if not self.kinds and not self.sampled_kind:
            raise InputError(f"the network {name} must give 'plans' and 'scores', or 'control'. Add them.")
        self.use_head(self.sampled_kind or self.kinds[0])

    def _on_probe(self) -> NetworkOutput:
        inputs = self.tensors(self.prepare(*probe_observation(self.cameras, self.observation)))
        return self.run(inputs, *(SHAPES if type(self.network).forward is not nn.Module.forward else ()))

    @property
    def input_bytes(self) -> int:
        """Of one state."""
        return sum(one[:1].nbytes for one in self.prepare(*probe_observation(self.cameras, self.observation)).values())

    def use_head(
        self, kind: str, pretrained: bool = True, noise: tuple[float, float] = (0.5, 1.0), whole_plan: bool = False
    ) -> None:
        """Choose "plan" or "control". The other arguments are those of the built-in heads."""
        if kind not in _BUILT_IN:
            raise InputError(f"head must be {' or '.join(_BUILT_IN)}, not {kind!r}")
        if kind == self.sampled_kind:
            self.head = CustomHead(kind)
            return
        self.require(*self._heads[kind].needs)
        if kind == "plan" and isinstance(self.network, GridNetwork):
            path, speed, continuation = self.network.explores
            self.head = PlanGridHead((path, speed, continuation and whole_plan))
        elif kind == "plan" and isinstance(self.network, GenerativeNetwork):
            self.head = self.network.head()
        elif kind == "plan":
            self.head = (WholePlanHead if whole_plan else ProposalHead)(self.output_shapes["plans"][1], *noise)
        else:
            self.head = ControlHead(pretrained)
        self.head.to(self.device)

    def require(self, *outputs: str) -> None:
        if missing := [key for key in outputs if key not in self.output_shapes]:
            raise InputError(f"the network {self.name} gives no {missing[0]!r}. Add it, as {SHAPES[missing[0]]}.")

    def value_parameters(self) -> list[nn.Parameter]:
        """Those that the value depends on, and no other output."""
        if "value" not in self.output_shapes:
            return []
        parameters = [parameter for parameter in self.network.parameters() if parameter.requires_grad]

        def behind(outputs: list[Tensor]) -> set[nn.Parameter]:
            sums = [output.sum() for output in outputs if output.requires_grad]
            found = torch.autograd.grad(sums, parameters, retain_graph=True, allow_unused=True) if sums else ()
            return {parameter for parameter, gradient in zip(parameters, found) if gradient is not None}

        with torch.enable_grad(), differentiable_in_eval(self.network):
            now = self._on_probe()
            others = [output for key, output in now.outputs.items() if key != "value"]
            if self.sampled_kind:
                head = CustomHead(self.sampled_kind)
                others.append(head.log_prob(now, head.sample(now, self.noise(now, 1, None)).trace))
            own = behind([now.outputs["value"]]) - behind(others)
        return [parameter for parameter in parameters if parameter in own]

    def prepare(self, features: Any, images: Mapping[str, Array], vehicles: Array) -> dict[str, Array]:
        """The network's inputs, as arrays that the next step leaves alone."""
        prepare: Any = getattr(self.network, "prepare", None)
        if self.is_built_in:
            arrays = prepare(features, images, vehicles)
        elif callable(prepare):
            arrays = {name: np.array(array) for name, array in dict(prepare(features, images)).items()}
        else:
            arrays = {name: part.copy() for name, part in features._asdict().items()}
            arrays.update({f"image.{name}": image for name, image in images.items()})
        return {**arrays, _SPEED: features.ego[:, 0].copy()}

    def tensors(self, arrays: Mapping[str, Any]) -> Tensors:
        return {name: torch.as_tensor(array, device=self.device) for name, array in arrays.items()}

    def run(self, inputs: Tensors, *wanted: str) -> NetworkOutput:
        """Call the network, for at least the outputs that are `wanted`."""
        own, outputs = {key: one for key, one in inputs.items() if key != _SPEED and not key.startswith(LABEL)}, {}
        if wanted:
            with torch.autocast(self.device.type, torch.bfloat16) if self.bfloat16 else contextlib.nullcontext():
                answer = self.network(own, wanted) if self.is_built_in else self.network(own)
            outputs = {key: answer[key].float() for key in (answer if self.is_built_in else SHAPES) if key in answer}
        return NetworkOutput(self.network, own, outputs, inputs[_SPEED])

    def forward(self, inputs: Tensors, *more: str) -> NetworkOutput:
        """With the outputs that the head needs, and `more`."""
        return self.run(inputs, *self.head.needs, *more)

    def sample(self, inputs: Tensors, n: int, generator: torch.Generator | None = None) -> Sample:
        """n independent actions in each state."""
        now = self.forward(inputs)
        return self.head.sample(now, self.noise(now, n, generator))

    def noise(self, now: NetworkOutput, n: int, generator: torch.Generator | None) -> Noise:
        shape = len(now.speed), n, self.head.noise_size
        return Noise(torch.randn(shape, generator=generator, device=self.device), generator)

    def log_prob(self, inputs: Tensors, trace: Tensors) -> Tensor:
        """(B, n) of earlier samples, under the present weights."""
        return self.head.log_prob(self.forward(inputs), trace)

    @torch.no_grad()
    def act(self, inputs: Tensors, kind: str | None = None) -> Array:
        """The best plans (B, 8, 3) or the controls (B, 2), by default of the head's kind."""
        kind = kind or self.head.kind
        head = self._heads[kind] if kind in self.kinds else CustomHead
        return finite(head.mode(self.run(inputs, *head.needs)))

    def act_repeatably(self, arrays: Mapping[str, Array]) -> Array:
        """As `act` on prepared arrays, in float32, and with the same bits for a row in any batch."""
        return self._repeatably(self.act, arrays)

    def entropy_repeatably(self, arrays: Mapping[str, Array]) -> Array:
        """(B,) the head's entropy in nats, in the same way."""
        return self._repeatably(self._entropy, arrays)

    @torch.no_grad()
    def _entropy(self, inputs: Tensors) -> Array:
        now, trace = self.forward(inputs), {}
        if isinstance(self.head, CustomHead):  # its entropy is estimated from samples
            trace = self.head.sample(now, self.noise(now, PADDED, torch.Generator(self.device).manual_seed(0))).trace
        return finite(self.head.entropy(now, trace))

    def _repeatably(self, function: Callable[[Tensors], Array], arrays: Mapping[str, Array]) -> Array:
        count, mixed, self.bfloat16 = len(arrays[_SPEED]), self.bfloat16, False
        size = PADDED if self.head.kind in self.kinds else 1  # a sampled action depends on its row in the batch
        pieces = [np.minimum(np.arange(first, first + size), count - 1) for first in range(0, count, size)]
        try:
            batches = (self.tensors({name: array[rows] for name, array in arrays.items()}) for rows in pieces)
            return np.concatenate([function(inputs) for inputs in batches])[:count]
        finally:
            self.bfloat16 = mixed

    @contextlib.contextmanager
    def train_mode(self) -> Iterator[None]:
        """With dropout and batch statistics, for supervised losses. A frozen layer keeps its running statistics."""
        self.network.train()
        for module in self.network.modules():
            own = list(module.parameters(recurse=False))
            if getattr(module, "track_running_stats", False) and own and not any(one.requires_grad for one in own):
                module.eval()
        try:
            yield
        finally:
            self.network.eval()

    def copy(self) -> Policy:
        """With weights of its own."""
        other = copy.copy(self)
        other.network, other.head = copy.deepcopy((self.network, self.head))
        return other

    def save(self, path: Path, **about: Any) -> None:
        cameras = [asdict(camera) for camera in self.cameras] if self.is_built_in else []
        config = {"network": self.name, "cameras": cameras, "head": self.head.kind, **about}
        arguments = {} if self.arguments == {} else {"network_args": self.arguments}
        write_checkpoint(path, "policy", {**config, **arguments}, self.network.state_dict())

    def save_in(self, folder: Path, **about: Any) -> None:
        self.save(folder / POLICY, **about)


@contextlib.contextmanager
def differentiable_in_eval(network: nn.Module) -> Iterator[None]:
    """Turn off the kernels that torch uses in `eval` mode alone.

    Attention's fast path rounds otherwise than the path with gradients, and cuDNN's RNNs have no backward there.
    """
    fast, cudnn = torch.backends.mha.get_fastpath_enabled(), torch.backends.cudnn.enabled
    torch.backends.mha.set_fastpath_enabled(False)
    if any(isinstance(module, nn.RNNBase) for module in network.modules()):
        torch.backends.cudnn.enabled = False
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast)
        torch.backends.cudnn.enabled = cudnn


def finite(tensor: Tensor) -> Array:
    array = tensor.detach().cpu().double().numpy()
    if not np.isfinite(array).all():
        raise NotFiniteError("the network's answer is not finite")
    return array
