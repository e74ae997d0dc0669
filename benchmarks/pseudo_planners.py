"""The planners of `pseudo.py`: rule-based ones, the same with injected noise, and networks that are trained here."""

import hashlib
import re
import sys
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

import driving
from driving.geometry.polylines import interpolate
from driving.geometry.poses import shifted, to_world
from driving.planners.builtin import ConstantVelocity, Idm, PdmClosed
from driving.planners.learned import SHIPPED, Learned
from driving.scene.actions import NAVSIM_TIMES


class Cruise:
    """Along the route at the present speed, changing by `acceleration`, and blind to everybody."""

    def __init__(self, acceleration=0.0):
        self.acceleration = acceleration

    def plan(self, seen):
        return seen.route_ahead(0.5 * np.cumsum(np.maximum(seen.speed + self.acceleration * NAVSIM_TIMES, 0.0)))


class Noisy:
    """Errors with the deviations `left` (m), `yaw` (rad) and `pace` (of the log of the speed).

    A "bias" is drawn once for a scene, and "jitter" for every plan.
    """

    def __init__(self, planner, kind, left=0.0, yaw=0.0, pace=0.0):
        self.planner, self.kind, self.deviations = planner, kind, [left, yaw, pace]

    def plan(self, seen):
        scene = re.sub(r"(@-0\.5)?(#\d+)?$", "", seen.scene_id)  # the same for all its frames
        seed = list(scene.encode()) if self.kind == "bias" else [seen.seed, round(10 * seen.time)]
        left, yaw, pace = np.random.default_rng(seed).normal(0.0, self.deviations)
        plan = self.planner.plan(seen)
        # A faster plan goes straight on past its end.
        onward = shifted(plan.poses[-1], 200 * np.hypot(*(plan.poses[-1, :2] - plan.poses[-2, :2])))
        poses = interpolate(plan.times * np.exp(pace), np.append(plan.times, 24.0), np.vstack([plan.poses, onward]))
        return driving.Plan(to_world(shifted(poses, 0.0, left), np.array([0.0, 0.0, yaw])), plan.times)


class ShortSighted:
    """Sees only the agents within `metres`."""

    def __init__(self, planner, metres):
        self.planner, self.metres = planner, metres

    def plan(self, seen):
        near = np.hypot(*(seen.agents.states[:, -1, :2] - seen.ego[:2]).T) < self.metres
        return self.planner.plan(replace(seen, agents=seen.agents.select(near)))


RULE_BASED = {
    "constant-velocity": ConstantVelocity(),
    **{f"cruise {change:+g} m/s²": Cruise(change) for change in (-0.5, 0.0, 0.5)},
    **{f"idm {speed} m/s": Idm(speed) for speed in (2, 4, 6, 8, 10, 13, 16)},
    **{f"pdm-closed {speed} m/s": PdmClosed(speed) for speed in (3, 5, 7, 10, 15)},
    "pdm-closed by EPDMS": PdmClosed(version=2),
    **{f"idm sees {metres} m": ShortSighted(Idm(), metres) for metres in (8, 15, 25)},
    **{f"pdm-closed sees {metres} m": ShortSighted(PdmClosed(), metres) for metres in (8, 15)},
}
NOISY = {
    **{
        f"idm, {error} {kind} {size}": Noisy(Idm(), kind, **{error: size})
        for kind in ("bias", "jitter")
        for error, sizes in (("left", (0.3, 1.0)), ("yaw", (0.02, 0.06)), ("pace", (0.1, 0.3)))
        for size in sizes
    },
    **{f"pdm-closed, {kind}": Noisy(PdmClosed(), kind, left=0.3, yaw=0.02, pace=0.1) for kind in ("bias", "jitter")},
}


class Recipe(NamedTuple):
    """Imitation on generated scenes. Its place in RECIPES is its seed."""

    network: str
    suite: str
    scenes: int
    updates: int
    perturb: float = 0.0
    arguments: Any = None

    @property
    def name(self):
        size = [f"{key} {value}" for key, value in (self.arguments or {}).items()]
        amount = [f"{self.scenes} of {self.suite}", f"{self.updates} updates"]
        return ", ".join([self.network, *size, *amount, *["perturbed"] * bool(self.perturb)])


RECIPES = [
    Recipe("vector", "train", 46, 100),
    Recipe("vector", "train", 92, 400),
    Recipe("vector", "train", 230, 1500, 0.3),
    Recipe("vector", "city-train", 16, 200),
    Recipe("vector", "city-train", 48, 600, 0.3),
    Recipe("vector", "city-train", 96, 1500),
    Recipe("vector", "avenues", 32, 300),
    Recipe("vector", "avenues", 64, 1000, 0.3),
    Recipe("path-speed", "train", 46, 60),
    Recipe("path-speed", "train", 92, 300, 0.3),
    Recipe("path-speed", "train", 230, 1000),
    Recipe("path-speed", "city-train", 16, 150),
    Recipe("path-speed", "city-train", 64, 800, 0.3),
    Recipe("path-speed", "avenues", 32, 200),
    Recipe("path-speed", "avenues", 64, 600, 0.3),
    Recipe("vocabulary", "train", 46, 40),
    Recipe("vocabulary", "train", 92, 200),
    Recipe("vocabulary", "train", 230, 700, 0.3),
    Recipe("vocabulary", "city-train", 16, 100),
    Recipe("vocabulary", "city-train", 32, 300, 0.3),
    Recipe("vocabulary", "city-train", 96, 900),
    Recipe("vocabulary", "avenues", 32, 150),
    Recipe("vocabulary", "avenues", 64, 500, 0.3),
    Recipe("polyline", "train", 92, 600, 0.3, {"width": 16, "layers": 1}),
    Recipe("polyline", "city-train", 48, 600, 0.3, {"width": 32, "layers": 1}),
    Recipe("polyline", "avenues", 48, 400, 0.3, {"width": 32, "layers": 2}),
    Recipe("polyline", "city-train", 64, 500, 0.0, {"width": 48, "layers": 1}),
]


class Member(NamedTuple):
    family: str
    planner: Any
    stamp: str = ""  # what else its cached scores depend on


def trained(recipe, seed, cache):
    """Its checkpoint. A finished one is not looked at again, so that it outlasts changes to the package."""
    out = cache / "networks" / re.sub(r"\W+", "-", f"{recipe.name}, seed {seed}")
    if not (out / "finished").exists():
        print(f"Training {recipe.name}", file=sys.stderr)
        driving.train(
            "il",
            recipe.suite,
            out=out,
            network=recipe.network,
            network_args=recipe.arguments,
            steps=recipe.updates,
            limit=recipe.scenes,
            perturb=recipe.perturb,
            seed=seed,
            settings={"evaluations": 0, "rows": 64, "batch_size": 128},
            workers=1,
            device="cpu",
            progress=False,
        )
        (out / "finished").touch()
    return out / "policy.safetensors"


def population(cache):
    """By name."""
    checkpoints = {recipe.name: trained(recipe, seed, cache) for seed, recipe in enumerate(RECIPES, 1)}
    return {
        **{name: Member("rule-based", planner) for name, planner in RULE_BASED.items()},
        **{
            name: Member("learned", Learned(path, "plan", device="cpu"), hashlib.sha256(path.read_bytes()).hexdigest())
            for name, path in {"learned": SHIPPED, **checkpoints}.items()
        },
        **{name: Member("noisy", planner) for name, planner in NOISY.items()},
    }
