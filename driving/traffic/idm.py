"""The Intelligent Driver Model (Treiber, Hennecke and Helbing, 2000)."""

from __future__ import annotations

from driving.compiled.jit import inline
from driving.compiled.wide import sqrt


@inline
def idm_acceleration(
    speed: float,
    drag: float,
    gap: float,
    lead_speed: float,
    min_gap: float,
    headway: float,
    acceleration: float,
    braking: float,
) -> float:
    """Unclipped, in m/s². `drag` is (speed / target speed) to the model's exponent."""
    wanted = min_gap + speed * headway + speed * (speed - lead_speed) / (2.0 * sqrt(acceleration * braking))
    return acceleration * (1.0 - drag - (wanted / gap) * (wanted / gap))
