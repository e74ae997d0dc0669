"""The built-in suites. Each draws from its own stream of random numbers, so no two share a layout."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from driving.scenarios.generated import demo
from driving.scenarios.generated.hazard_scene import draw_setting, generated_scene
from driving.scenarios.hazards.catalogue import CATALOGUE
from driving.scenarios.hazards.hazard import Hazard
from driving.scene.scene import Scene
from driving.scene.versions import SUITE_VERSION

TYPES = tuple(CATALOGUE)
# How many scenes each has unless --limit says otherwise. `hazards` and `val` never have more.
SIZES = {"demo": demo.SIZE, "hazards": 3 * len(TYPES), "val": 5 * len(TYPES), "train": 20 * len(TYPES)}
UNBOUNDED = ("demo", "train")
_STREAMS = {"hazards": 1, "val": 2, "train": 3}


def suite_id(suite: str, seed: int, number: int) -> str:
    return (
        demo.demo_id(seed, number) if suite == "demo" else f"{suite}-{seed}-{number:03d}-{TYPES[number % len(TYPES)]}"
    )


def suite_scene(suite: str, seed: int, number: int, draw: Sequence[int] = (), version: int = SUITE_VERSION) -> Scene:
    """Another `draw` keeps the kind of road and the hazard's type, and draws all else anew."""
    if suite == "demo":
        return demo.demo_scene(seed, number)
    rng, kind = np.random.default_rng([seed, number, _STREAMS[suite]]), TYPES[number % len(TYPES)]
    hazard = Hazard(kind, 0.0 if kind == "ParkingExit" else rng.uniform(8.0, 20.0))
    setting = draw_setting(rng, kind)
    rng = np.random.default_rng([seed, number, _STREAMS[suite], 1, *draw]) if draw else rng
    return generated_scene(suite_id(suite, seed, number), rng, setting, [hazard], version)
