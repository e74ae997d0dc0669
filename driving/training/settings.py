"""Each algorithm's settings, and reading them from TOML. docs/training.md explains them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from driving.models.scorer_names import VIEWS
from driving.support.errors import InputError
from driving.support.plugins import absolute_spec
from driving.support.settings import checked_settings, setting
from driving.support.toml_files import read_toml

MOST_SAMPLES = 1 << 21  # that an iteration holds in memory, at some kilobytes each
_MOST_MEMBERS, _LARGEST_BATCH = 1 << 18, 1 << 17
_WEIGHT_TABLES = ("weights", "reward", "rewards")


@dataclass(frozen=True)
class Settings:
    steps: int = setting(1, 1, 1e15)
    learning_rate: float = setting(1e-4, 1e-12)
    batch_size: int = setting(512, 1, _LARGEST_BATCH)
    rows: int = setting(256, 1, 1 << 16)  # scenes that are driven at once
    weight_decay: float = setting(0.0)
    max_gradient: float = setting(1.0, 1e-6)
    evaluations: int = setting(4, 0, 1000)
    checkpoint_seconds: float = setting(20.0)


@dataclass(frozen=True)
class Imitation(Settings):
    steps: int = setting(30_000, 1, 1e15)  # updates
    learning_rate: float = setting(1.5e-3, 1e-12)
    weight_decay: float = setting(0.05)
    reuse: float = setting(8.0, 0.1)  # times that a sample is learned from, on average
    memory_mb: int = setting(1000, 1)
    expert_share: float = setting(0.1, 0, 1)  # of the drives; the network makes the others, as in DAgger
    spatial_alignment: float = setting(0.002)
    global_alignment: float = setting(0.001)


@dataclass(frozen=True)
class Reinforcement(Settings):
    discount: float = setting(0.99, 0, 1)
    clip: float = setting(0.2, 1e-6)
    dual_clip: float = setting(3.0, 1.000001)
    kl: float = setting(0.0)  # towards --init
    epochs: int = setting(2, 1, 100)
    focus: float = setting(0.6, 0, 1)  # the share of drives that go to the kinds of scene that fail
    shards: int = setting(1, 1, 1024)  # units of rollouts in an iteration

    def __post_init__(self) -> None:
        for name, (size, most) in self._sizes().items():
            if size * self.shards > most:
                raise InputError(
                    f"{name} x shards is {size * self.shards:,}, and the limit is {most:,}, since an iteration is held "
                    "in memory. Lower one of them."
                )

    def _sizes(self) -> dict[str, tuple[int, int]]:
        """What a shard holds at once, and the limit of that over all shards."""
        return {}

    @property
    def most_shards(self) -> int:
        return min(most // size for size, most in self._sizes().values())


@dataclass(frozen=True)
class Grpo(Reinforcement):
    steps: int = setting(20_000_000, 1, 1e15)  # simulated, in groups and in finding their states
    learning_rate: float = setting(7e-5, 1e-12)
    discount: float = setting(0.995, 0, 1)
    kl: float = setting(0.01)
    persistence: float = setting(0.8, 0, 0.999)  # of a member's luck, from one half second to the next
    horizon: int = setting(90, 1, 1000)
    exploring: int = setting(40, 1, 1000)  # of those steps, in which a member chooses by chance
    groups: int = setting(144, 1, 1 << 14)  # in an iteration
    group_size: int = setting(4, 2, 256)
    noise: float = setting(0.5, 1e-3, 100)  # m/s; the deviation of a nudge
    turning_noise: float = setting(1.0, 1e-3, 100)  # the same, in `turn_scale`
    scouting: int = setting(60, 1, 10_000)  # steps driven to find each group's state
    evenness: float = setting(0.012, 1e-9)  # what a calm state counts, against one before a failure
    floor: float = setting(0.2, 1e-9)  # added to a group's deviation, in costs of a failure
    median_baseline: bool = False
    terms_apart: bool = False

    def _sizes(self) -> dict[str, tuple[int, int]]:
        members = self.groups * self.group_size
        return {
            "groups x group_size": (members, _MOST_MEMBERS),
            "groups x group_size x horizon": (members * self.horizon, 8 * MOST_SAMPLES),  # one step in five is kept
            "rows x horizon": (self.rows * self.horizon, 8 * MOST_SAMPLES),  # one state in ten is kept
            "groups x scouting": (self.groups * self.scouting, 8 * MOST_SAMPLES),
        }


@dataclass(frozen=True)
class Ppo(Reinforcement):
    steps: int = setting(10_000_000, 1, 1e15)  # simulated
    learning_rate: float = setting(5e-5, 1e-12)
    batch_size: int = setting(2048, 1, _LARGEST_BATCH)
    rows: int = setting(192, 1, 1 << 16)
    kl: float = setting(0.05)
    retries: float = setting(0.5, 0, 0.95)  # the share of rows that start again from before a failure
    persistence: float = setting(0.85, 0, 0.999)  # of the exploration's noise, from step to step
    horizon: int = setting(128, 1, 10_000)
    smoothing: float = setting(0.98, 0, 1)  # GAE's lambda
    value_weight: float = setting(0.2)
    entropy_weight: float = setting(0.0)
    warm_up: float = setting(0.04, 0, 1)  # of the run, in which a pretrained policy is held and its value is learned

    def _sizes(self) -> dict[str, tuple[int, int]]:
        return {"rows x horizon": (self.rows * self.horizon, MOST_SAMPLES)}


@dataclass(frozen=True)
class Sac(Settings):
    steps: int = setting(1_000_000, 1, 1e15)  # simulated
    learning_rate: float = setting(5e-4, 1e-12)
    batch_size: int = setting(256, 1, _LARGEST_BATCH)
    rows: int = setting(32, 1, 1 << 16)
    max_gradient: float = setting(100.0, 1e-6)
    hold: int = setting(5, 1, 100)  # steps that an action lasts
    discount: float = setting(0.95, 0, 1)  # for each action
    tau: float = setting(0.02, 1e-6, 1)
    buffer_size: int = setting(300_000, 1, 1e8)
    steps_an_update: float = setting(32.0, 0.01)
    temperature: float = setting(0.02, 1e-9)  # at the start
    negative_entropy: float = setting(2.0, -2)  # that the temperature aims at
    labels: int = setting(10**12, 1, 1e15)  # at most
    # Of the run. Guidance is whole for a third of that, and then fades. At 1 the run would end just as the actor
    # is let go, and finds the critics' errors.
    guided: float = setting(1.2, 1e-6, 10)
    margin: float = setting(0.03)
    margin_weight: float = setting(1.0)
    two_sided: bool = False
    guidance_weight: float = setting(0.01)
    softness: float = setting(2.0, 1e-6)
    imitation_weight: float = setting(30.0)


@dataclass(frozen=True)
class Clip(Settings):
    steps: int = setting(300, 1, 1e15)  # updates of the large model
    learning_rate: float = setting(2e-3, 1e-12)  # the small model's
    large_learning_rate: float = setting(1e-4, 1e-12)
    batch_size: int = setting(256, 1, _LARGEST_BATCH)
    large_batch_size: int = setting(32, 1, _LARGEST_BATCH)
    small_updates: int = setting(32, 1)  # for each step
    rows: int = setting(128, 1, 1 << 16)
    checkpoint_seconds: float = setting(120.0)
    layers: int = setting(3, 1, 1000)  # the large model's last, which are tuned
    distillation: float = setting(2.0)
    reuse: float = setting(6.0, 0.1)
    memory_mb: int = setting(1000, 1)
    pairs: int = setting(500, 2, 10_000)  # to test on
    view: str = setting(VIEWS[0], *VIEWS)


@dataclass(frozen=True)
class Rift(Settings):
    steps: int = setting(400_000, 1, 1e15)  # simulated, in tuning
    learning_rate: float = setting(2e-3, 1e-12)
    batch_size: int = setting(256, 1, _LARGEST_BATCH)
    rows: int = setting(64, 1, 1 << 16)
    max_gradient: float = setting(0.5, 1e-6)
    scenes: int = setting(400, 1, 1e9)  # at most, to imitate
    imitation_updates: int = setting(3000, 1, 1e9)  # of the plans, and again of the scores
    decisions: int = setting(1024, 1, MOST_SAMPLES)  # in a round
    epochs: int = setting(4, 1, 100)
    clip: float = setting(0.2, 1e-6)
    dual_clip: float = setting(3.0, 1.000001)


ALGORITHMS: dict[str, type[Settings]] = {
    "il": Imitation,
    "grpo": Grpo,
    "ppo": Ppo,
    "sac": Sac,
    "clip": Clip,
    "traffic": Rift,
}
WEIGHTS_IN_SAC = {"progress": 5.0}  # or standing still would earn more than its first, careless drives
WITH_A_VLM = {"imitation_weight": 0.0}  # other defaults: its advice counts only where the critics agree
IN_ONE_SHOT = {"turning_noise": 0.1}  # other defaults: there no later plan corrects a nudge


def make_settings(algorithm: str, values: Mapping[str, Any]) -> Any:
    return checked_settings(ALGORITHMS[algorithm], algorithm, values)


def read_config(path: Path) -> tuple[str | None, dict[str, Any], dict[str, Any], dict[str, Any]]:
    """The preset, the weights, the table `semantic` and the settings in a TOML file."""
    values = _without_case(path, read_toml(path))
    weights: dict[str, Any] = {}
    for name in _WEIGHT_TABLES:
        table = values.pop(name, {})
        if not isinstance(table, dict):
            raise InputError(f"{path}: {name} must be a table, as in [weights], with a line such as comfort = 2")
        weights.update(_without_case(path, table))
    preset = values.pop("preset", weights.pop("preset", None))
    if not isinstance(semantic := values.pop("semantic", {}), dict):
        raise InputError(f"{path}: semantic must be a table, as in [semantic]. The term's weight goes in [weights].")
    semantic = _without_case(path, semantic)
    for key in {"scorer", "vlm"} & set(semantic):
        if isinstance(semantic[key], str) and (path.parent / semantic[key]).exists():
            semantic[key] = str(path.parent / semantic[key])
    return preset, {absolute_spec(key, path.parent): weight for key, weight in weights.items()}, semantic, values


def _without_case(path: Path, table: Mapping[str, Any]) -> dict[str, Any]:
    lowered: dict[str, Any] = {}
    for key, value in table.items():
        if (name := key if ":" in key else key.lower()) in lowered:
            raise InputError(f"{path} has {name} twice. Remove one.")
        lowered[name] = value
    return lowered
