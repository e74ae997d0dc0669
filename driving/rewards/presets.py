"""Which terms a preset has, and how their weights enter."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from driving.rewards import terms

TERMS = ("progress", "collision", "offroad", "red_light", "ttc", "comfort", "lane_keeping", "speed_limit")

# A term is ADDED, times its weight. A FACTOR, raised to its weight, multiplies `progress`. A MEAN term has its
# weight in a weighted mean. A GATE multiplies the result, and can be 0, so that no weight would change it.
# A LATE term is added too, once a model has scored the step.
ADDED, FACTOR, MEAN, GATE, LATE = "added", "factor", "mean", "gate", "late"
MODELS_ALONE = "reward-model"  # the preset that has no term but the reward models that are given weights


class Term(NamedTuple):
    value: Any  # a function of Telemetry; or in one shot, the name of a sub-score
    role: str = ADDED
    weight: float = 1.0
    lingers: int = 0  # steps for which a bad value stays in force


class Preset(NamedTuple):
    terms: Mapping[str, Term]
    endings: tuple[str, ...] = ("centre_offroad",)  # flags of Telemetry that end an episode, as an own collision does
    one_shot: bool = False  # it judges whole plans
    two_stages: bool = False


_PDMS = {
    "progress": Term("ep", MEAN, 5.0),
    "ttc": Term("ttc", MEAN, 5.0),
    "comfort": Term("comfort", MEAN, 2.0),
    "collision": Term("nc", GATE),
    "offroad": Term("dac", GATE),
}
_EPDMS = {
    **_PDMS,
    "comfort": Term("hc", MEAN, 2.0),
    "lane_keeping": Term("lk", MEAN, 2.0),
    "red_light": Term("tlc", GATE),
    "direction": Term("ddc", GATE),
}

PRESETS = {
    "default": Preset({name: Term(getattr(terms, name)) for name in TERMS}),
    "carl": Preset(
        {
            "progress": Term(terms.carl_progress),
            "collision": Term(terms.carl_collision),
            "offroad": Term(terms.carl_offroad, GATE),
            "red_light": Term(terms.carl_red_light),
            "ttc": Term(terms.carl_ttc, FACTOR, lingers=500),
            "comfort": Term(terms.carl_comfort, FACTOR, lingers=500),
            "lane_keeping": Term(terms.carl_lane_keeping, FACTOR),
            "speed_limit": Term(terms.carl_speed_limit, FACTOR),
        },
        endings=("centre_offroad", "red_light", "stop_sign"),
    ),
    "rift": Preset(
        {
            name: Term(getattr(terms, f"rift_{name}"))
            if hasattr(terms, f"rift_{name}")
            else Term(getattr(terms, name), weight=0.0)
            for name in TERMS
        },
        endings=(),
    ),
    "pdms": Preset(_PDMS, one_shot=True),
    "epdms": Preset(_EPDMS, one_shot=True),
    "pseudo": Preset(_EPDMS, one_shot=True, two_stages=True),
    MODELS_ALONE: Preset({}, one_shot=True),
}
