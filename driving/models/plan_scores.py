"""The networks of `train reward-model`, which predict a plan's sub-scores from the observation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from driving.models.decoder import mlp, output_layer
from driving.models.encoders.camera import IMAGE_SIZE, image_layers, image_maps
from driving.models.generative.margins import MARGINS, margins, surroundings
from driving.models.generative.network import HIDDEN, PlanReader
from driving.models.generative.waypoints import codes_of
from driving.models.profiles import INTERVAL, POSES, to_profile
from driving.models.route.camera_path import STATUS_SIZE, status_of
from driving.models.route.plans import ACCELERATION, CURVATURE, SPEED, motion_of
from driving.scene.camera import Camera
from driving.scene.observation import Features
from driving.support.arrays import Array

_KINEMATICS = 6 * POSES


def kinematics(plans: Tensor, motion: Tensor) -> Tensor:
    """(B, n, _KINEMATICS) of order one: how plans (B, n, 8, 3) move, going on from the car's present `motion`."""
    speeds, yaw_rates = (part / INTERVAL for part in to_profile(plans))
    speed, push, curvature = (
        motion[:, column, None, None].expand(-1, plans.shape[1], 1) for column in (SPEED, ACCELERATION, CURVATURE)
    )
    pushes = speeds.diff(prepend=speed - 0.5 * INTERVAL * push) / INTERVAL
    turning = yaw_rates.diff(prepend=speed * curvature)
    parts = 0.2 * speeds, pushes, 2 * pushes.diff(prepend=push), speeds * yaw_rates, 10 * turning, 0.5 * plans[..., 1]
    return torch.cat(parts, dim=2).asinh()


class VectorScores(PlanReader):
    """It reads the features, and the plan's margins in them."""

    cameras: Sequence[Camera] = ()

    def __init__(self, count: int) -> None:
        super().__init__(_KINEMATICS + MARGINS)
        self.scores = output_layer(HIDDEN, count)

    def prepare(self, features: Features, images: Mapping[str, Array], vehicles: Array) -> dict[str, Array]:
        return {**super().prepare(features, images, vehicles), **surroundings(features, vehicles)}

    def describe(self, seen: Mapping[str, Array], plans: Array) -> dict[str, Array]:
        """What `logits` reads of plans (B, n, 8, 3)."""
        codes = codes_of(seen["route"], seen["motion"], plans)
        return {"plans": plans.astype(np.float32), "codes": codes, "margins": margins(seen, plans)}

    def logits(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """(B, n, count)."""
        more = torch.cat([kinematics(inputs["plans"], inputs["motion"]), inputs["margins"]], dim=2)
        return self.scores(self.read({**inputs, **self(inputs, ())}, inputs["codes"], more))


class CameraScores(nn.Module):
    """It reads images, the car's own motion, and what `--network camera` knows of the route. It sees no box or map."""

    def __init__(self, count: int, cameras: list[Camera]) -> None:
        super().__init__()
        self.cameras, self.image = cameras, image_layers()
        self.trunk = mlp(IMAGE_SIZE * len(cameras) + STATUS_SIZE, 2 * HIDDEN, HIDDEN)
        self.plan = mlp(_KINEMATICS + STATUS_SIZE, HIDDEN)
        self.scores = nn.Sequential(*mlp(2 * HIDDEN, HIDDEN, HIDDEN), output_layer(HIDDEN, count))

    def prepare(self, features: Features, images: Mapping[str, Array], vehicles: Array) -> dict[str, Array]:
        pictures = {f"image.{camera.name}": images[camera.name] for camera in self.cameras}
        return {"status": status_of(features), "motion": motion_of(features.ego, vehicles), **pictures}

    def describe(self, seen: Mapping[str, Array], plans: Array) -> dict[str, Array]:
        return {"plans": plans.astype(np.float32)}

    def logits(self, inputs: Mapping[str, Tensor]) -> Tensor:
        plans, status = inputs["plans"], inputs["status"]
        state = self.trunk(torch.cat([image_maps(self.image, self.cameras, inputs).flatten(1), status], dim=1))
        state, status = (one[:, None].expand(-1, plans.shape[1], -1) for one in (state, status))
        return self.scores(
            torch.cat([state, self.plan(torch.cat([kinematics(plans, inputs["motion"]), status], 2))], 2)
        )
