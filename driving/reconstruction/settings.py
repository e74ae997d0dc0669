"""A fit's settings."""

from __future__ import annotations

from dataclasses import dataclass

from driving.support.settings import setting


@dataclass(frozen=True)
class Fitting:
    steps: int = setting(3000, 1, 1e15)
    gaussians: int = setting(240_000, 100, 1e8)  # at most
    degree: int = setting(1, 0, 3)  # of the spherical harmonics
    ssim_weight: float = setting(0.2, 0, 1)
    depth_weight: float = setting(0.2)
    opacity_weight: float = setting(0.005)
    most_stretch: float = setting(6.0, 1)  # of a Gaussian's longest axis over its second
    move_rate: float = setting(3e-4)  # of a Gaussian's distance from the path, a step
    pose_rate: float = setting(1.0)  # times the usual; 0 trusts the log's poses
    exposure_rate: float = setting(5e-3)
    checkpoint_seconds: float = setting(60.0)
