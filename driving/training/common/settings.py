"""The settings that several algorithms have. docs/training.md explains them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from driving.support.errors import InputError
from driving.support.settings import choice, setting
from driving.training.config import TrainConfig

MOST_SAMPLES = 1 << 21  # that an iteration holds in memory, at some kilobytes each
LARGEST_BATCH, MOST_ROWS = 1 << 17, 1 << 16
USUAL_SHARDS = 8  # at most, by default; more would wait for the learner


@dataclass(frozen=True)
class Settings:
    # A resumed run keeps its own values of these unless they are given: their defaults vary by machine or release.
    KEPT_ON_RESUME: ClassVar[tuple[str, ...]] = ()

    steps: int = setting(1, 1, 1e15)
    learning_rate: float = setting(1e-4, 1e-12)
    batch_size: int = setting(512, 1, LARGEST_BATCH)
    rows: int = setting(256, 1, MOST_ROWS)  # scenes that are driven at once
    weight_decay: float = setting(0.0)
    max_gradient: float = setting(1.0, 1e-6)
    evaluations: int = setting(4, 0, 1000)
    checkpoint_seconds: float = setting(20.0)

    def defaults_for(self, config: TrainConfig, ranks: int) -> dict[str, Any]:
        """The defaults that depend on the rest of the run."""
        return {}


@dataclass(frozen=True)
class PolicySettings(Settings):
    precision: str = choice("auto", "float32", "bfloat16")


@dataclass(frozen=True)
class RolloutSettings(PolicySettings):
    """Of a policy-gradient method."""

    KEPT_ON_RESUME: ClassVar[tuple[str, ...]] = ("shards",)

    head: str = choice("auto", "plan", "control")
    discount: float = setting(0.99, 0, 1)
    clip: float = setting(0.2, 1e-6)
    dual_clip: float = setting(3.0, 1.000001)
    kl: float = setting(0.0)  # towards --init
    epochs: int = setting(2, 1, 100)
    noise: float = setting(0.5, 1e-3, 100)  # m/s; the deviation of the plan head's perturbation
    turning_noise: float = setting(1.0, 1e-3, 100)  # the same, in `turn_scale`
    focus: float = setting(0.6, 0, 1)  # the share of episodes that go to the kinds of scene that fail
    fresh: float = setting(0.2, 1e-3, 1)  # the share of episodes for which a scene is loaded; the others repeat one
    shards: int = setting(1, 1, 1024)  # rollout workers, each of which adds to an iteration's batch
    hold: int = setting(1, 1, 10)  # steps that a decision lasts
    standing: float = setting(0.1)  # the cost of a step at rest, in the term progress
    lag: int = setting(0, 0, 1)  # 1 collects the next rollouts during the update

    def __post_init__(self) -> None:
        for name, (size, most) in self.sizes().items():
            if size * self.shards > most:
                raise InputError(
                    f"{name} x shards is {size * self.shards:,}, and the limit is {most:,}, since an iteration is held "
                    "in memory. Lower one of them."
                )

    def sizes(self) -> dict[str, tuple[int, int]]:
        """What a shard holds at once, and the limit of that over all shards."""
        return {}

    def shards_for(self, workers: int, ranks: int) -> int:
        """One for each of a rank's workers, as far as the limits allow."""
        most = min(most // size for size, most in self.sizes().values())
        return ranks * max(min(workers, USUAL_SHARDS, most // ranks), 1)

    def defaults_for(self, config: TrainConfig, ranks: int) -> dict[str, Any]:
        """On a CPU, each thread drives a shard of its own."""
        resources, cluster = config.resources, config.resources.cluster
        if cluster is None and resources.device == "cpu" and not config.reward.late:
            return {"shards": self.shards_for(resources.threads, ranks)}
        return {"shards": self.shards_for(cluster.workers if cluster else 1, ranks)}
