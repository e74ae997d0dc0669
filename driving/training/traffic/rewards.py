"""What a candidate of a traffic's driver is worth. The weights are the traffic's style."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from driving.rewards.reward import named_weights
from driving.traffic import candidates as outlook

WEIGHTS = {
    **dict.fromkeys(("collision", "ttc", "red_light", "progress", "speed_limit", "comfort", "lane_keeping"), 1.0),
    "courtesy": 1.0,
    "realism": 1.0,
    "aggression": 0.0,
}


def style_of(weights: Mapping[Any, float]) -> dict[str, float]:
    return named_weights("traffic", WEIGHTS, weights)


def terms_of(candidates: Any, imitation: Any) -> dict[str, Any]:
    """Tensors (B, MODES), from the candidates' outlooks and their log probabilities under imitation alone."""
    seen = candidates.unbind(-1)
    return {
        "collision": -(60.0 + 20.0 * seen[outlook.PACE]) * seen[outlook.HIT].maximum(seen[outlook.HIT_EGO]),
        "ttc": -5.0 * seen[outlook.CROWDING],
        "red_light": -15.0 * seen[outlook.OVERRUN],
        "progress": -8.0 * seen[outlook.DELAY],
        "speed_limit": -8.0 * seen[outlook.HASTE],
        "comfort": -2.0 * seen[outlook.EFFORT] - 2.0 * seen[outlook.JOLT],
        "lane_keeping": -2.0 * seen[outlook.ASIDE],
        "courtesy": -20.0 * seen[outlook.CROSS_EGO],
        "aggression": 20.0 * seen[outlook.CROSS_EGO],
        "realism": 0.5 * imitation.clamp(min=-5.0),
    }
