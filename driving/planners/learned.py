"""A trained network as a planner."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from driving.models import selfplay_files
from driving.models.files import POLICY, REWARD_MODEL, SUFFIX
from driving.models.selfplay_files import SELFPLAY
from driving.scene.actions import NAVSIM_TIMES, Control, Plan
from driving.scene.observation import Observation, stacked
from driving.scene.polyline_features import with_polylines
from driving.support.arrays import Array
from driving.support.errors import InputError
from driving.support.files import PathLike
from driving.support.gpus import worker_device
from driving.support.plugins import require_extra

SHIPPED = Path(__file__).with_name(f"learned{SUFFIX}")
SHIPPED_WEIGHTS = {"learned": SHIPPED, "selfplay": selfplay_files.SHIPPED}


def checkpoint_of(spec: str) -> Path | None:
    """The checkpoint that a PLANNER argument names, if it names one."""
    path = Path(spec).expanduser()
    if not (path.is_dir() or spec.lower().endswith(SUFFIX)):
        return None
    if (path / REWARD_MODEL).is_file():
        raise InputError(f"{spec} is a reward model, and does not plan. Give it to train grpo, as --reward RUN=1.")
    if path.is_dir():
        path /= SELFPLAY if (path / SELFPLAY).is_file() else POLICY
    if not path.is_file():
        raise InputError(f"{path} does not exist. Name the --out folder of `driving train`, or its {POLICY}.")
    return path.absolute()


def refuse_if_trained_here(name: str) -> None:
    """A built-in planner must not be scored in place of the user's own run of that name."""
    if Path(name, POLICY).is_file() or Path(name, SELFPLAY).is_file():
        raise InputError(
            f"{name} is both a built-in planner and a training run here. Write ./{name} for the run, or rename its "
            "folder."
        )


def weights_of(spec: str) -> Path | None:
    """The same, but `learned` and `selfplay` name the shipped ones."""
    if spec not in SHIPPED_WEIGHTS:
        return checkpoint_of(spec)
    refuse_if_trained_here(spec)
    return SHIPPED_WEIGHTS[spec]


class Learned:
    """`head` is "plan" or "control"; by default, the one that was trained last.

    `seed` and the arguments after it are those of the generative networks.
    """

    def __init__(
        self,
        checkpoint: PathLike = SHIPPED,
        head: str | None = None,
        network: Any = None,
        device: str | None = None,
        network_args: Mapping[str, Any] | None = None,
        seed: int | None = None,
        edits: int | None = None,
        speed: Any = None,
        offset: Any = None,
        clearance: float | None = None,
    ) -> None:
        require_extra("train", "a learned planner", "torch", "safetensors")
        from driving.models.generative.network import GenerativeNetwork
        from driving.models.loading import load_policy

        self.policy = load_policy(Path(checkpoint), network, network_args, device or worker_device())
        self.policy.use_head(head or self.policy.head.kind)
        self.network, self.cameras = self.policy.network, self.policy.cameras
        self.observation, self.palette = self.policy.observation, self.policy.palette
        given = {"seed": seed, "edits": edits, "speed": speed, "offset": offset, "clearance": clearance}
        given = {key: value for key, value in given.items() if value is not None}
        if isinstance(self.network, GenerativeNetwork):
            self.network.configure(**given)
        elif given:
            raise InputError(f"the network {self.policy.name} has no {next(iter(given))}. See docs/generative.md.")

    def plan(self, observation: Observation) -> Plan | Control:
        return self.plan_batch([observation])[0]

    def plan_batch(self, observations: Sequence[Observation]) -> list[Plan | Control]:
        actions = self.policy.act_repeatably(self.inputs(observations))
        return [Control(*one) if self.policy.head.kind == "control" else Plan(one, NAVSIM_TIMES) for one in actions]

    def inputs(self, observations: Sequence[Observation]) -> dict[str, Array]:
        # A benchmark has added the polylines already, and a user's own loop has not.
        whole = [one if len(one.features) > 4 else with_polylines(one, self.observation) for one in observations]
        return self.policy.prepare(*stacked(whole))

    def copy(self) -> Learned:
        """With weights of its own."""
        other = copy.copy(self)
        other.policy = self.policy.copy()
        other.network = other.policy.network
        return other
