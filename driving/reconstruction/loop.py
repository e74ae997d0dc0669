"""The fit: one image a step, from coarse to fine, with each frame's pose and each image's exposure."""

from __future__ import annotations

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from driving.geometry.polylines import interpolate
from driving.models.files import read_checkpoint, write_checkpoint
from driving.rasterizer.splats.gaussians import ALPHA, DEPTH, Gaussians, pinhole
from driving.rasterizer.splats.in_torch import render
from driving.rasterizer.splats.splat import FIRST_OBJECT, Splat
from driving.reconstruction.cloud import Cloud
from driving.reconstruction.footage import Footage
from driving.reconstruction.quality import psnr, ssim
from driving.reconstruction.seeding import Lidar, hidden_by_movers, seed, shot_views
from driving.reconstruction.settings import Fitting
from driving.support.progress import Progress

_KIND = "splat fit"  # of its checkpoint
_SHRINKING = ((0.05, 4), (0.25, 2), (1.0, 1))  # until this share of the fit, images are so many times smaller
_GROWING, _REGROWTHS = (0.1, 0.6), 40  # shares of the fit; in all of it
_POSE_UNITS = (3e-4,) * 3 + (3e-3,) * 3  # rad and m, a step
_HOLES = 0.05  # the weight of a pixel's transparency


class Fit:
    def __init__(
        self, footage: Footage, settings: Fitting, resume: Path | None, device: torch.device, bar: Progress
    ) -> None:
        self._footage, self._settings, self._device, self._bar = footage, settings, device, bar
        survey, counters = footage.survey, {"steps": 0, "seconds": 0.0}
        if resume is not None:
            counters, state = read_checkpoint(resume, _KIND)
        else:
            gaussians, parts = seed(footage, bar)
            more = (settings.degree + 1) ** 2 - 1
            gaussians = gaussians._replace(harmonics=np.pad(gaussians.harmonics, [(0, 0), (0, more), (0, 0)]))
            kept = np.random.default_rng(0).permutation(len(parts))[: settings.gaussians]
            state = {
                name: torch.from_numpy(values[np.sort(kept)])
                for name, values in {**gaussians._asdict(), "parts": parts}.items()
            }
            state.update(corrections=torch.zeros(len(survey.path), 6), exposures=torch.zeros(len(survey.shots), 6))
        state = {name: values.to(device) for name, values in state.items()}
        self.steps, self.seconds = int(counters["steps"]), float(counters["seconds"])
        # One tensor each, so that a step moves only its own.
        self._corrections, self._exposures = (
            [row.clone().requires_grad_() for row in state.pop(name)] for name in ("corrections", "exposures")
        )
        self._optimiser = torch.optim.Adam(
            [{"params": self._corrections}, {"params": self._exposures}], betas=(0.7, 0.99)
        )
        self._cloud, self._lidar = Cloud(state, survey, settings), Lidar(footage)
        # By shot: the pixels that the lidar hit, their depths, and the mask of moving objects.
        self._known: dict[int, tuple[Tensor, Tensor, Tensor]] = {}
        self._shrink = 0

    def run(self, minutes: float | None, seed: int, checkpoint: Callable[[], None]) -> None:
        settings, cloud, shots = self._settings, self._cloud, self._footage.survey.shots
        rng, saved, recent = np.random.default_rng([seed, self.steps]), time.monotonic(), 0.0
        order: list[int] = []

        def spent() -> float:
            return min(max(self.steps / settings.steps, self.seconds / (60 * minutes) if minutes else 0.0), 1.0)

        self._bar.update(int(100 * spent()))
        while (before := spent()) < 1:
            began, order = time.monotonic(), order or rng.permutation(len(shots)).tolist()
            quality = self._step(order.pop(), before)
            self.steps, recent = self.steps + 1, 0.95 * (recent or quality) + 0.05 * quality
            if self.steps % 10 == 0:
                cloud.restrain()
            self.seconds += time.monotonic() - began
            if int(spent() * _REGROWTHS) > int(before * _REGROWTHS) and _GROWING[0] <= (now := spent()) < 0.9:
                count, left = max(len(cloud.parts), 1), max((_GROWING[1] - now) * _REGROWTHS, 0) + 1
                cloud.regrow(
                    round(count * (settings.gaussians / count) ** (1 / left)) if now < _GROWING[1] + 0.1 else None
                )
            status = f"step {self.steps:,}, {len(cloud.parts):,} Gaussians, PSNR {recent:.1f} on the fitted images"
            self._bar.update(int(100 * spent()) - int(100 * before), status)
            if spent() == 1 or time.monotonic() - saved > settings.checkpoint_seconds:
                checkpoint()
                saved = time.monotonic()

    def save(self, path: Path) -> None:
        own = {"corrections": torch.stack(self._corrections), "exposures": torch.stack(self._exposures)}
        write_checkpoint(path, _KIND, {"steps": self.steps, "seconds": self.seconds}, {**self._cloud.state(), **own})

    def _step(self, index: int, done: float) -> float:
        settings, shot, cloud = self._settings, self._footage.survey.shots[index], self._cloud
        shrink = next(times for until, times in _SHRINKING if done < until)
        if shrink != self._shrink:
            self._shrink, self._known = shrink, {}
        camera = shot.camera.resized(max(shot.camera.width // shrink, 1)) if shrink > 1 else shot.camera
        real = torch.from_numpy(self._footage.photos[index]).to(self._device).permute(2, 0, 1).contiguous() / 255
        if shrink > 1:
            real = functional.interpolate(real[None], (camera.height, camera.width), mode="bilinear", antialias=True)[0]
        if index not in self._known:
            depths = torch.from_numpy(self._lidar.depths(shot, camera, 1)).flatten().to(self._device)
            hidden = torch.from_numpy(hidden_by_movers(self._footage, shot, camera)).to(self._device)
            self._known[index] = (pixels := depths.isfinite().nonzero()[:, 0]), depths[pixels], hidden

        views = self._corrected(torch.tensor(shot_views(self._footage, shot), device=self._device), index)
        rendered, exposure = render(cloud.gaussians, cloud.parts, views, pinhole(camera)), self._exposures[index]
        picture = rendered.detach().requires_grad_()
        drawn = picture[:DEPTH] * exposure[:3, None, None].exp() + 0.2 * exposure[3:, None, None]
        drawn = torch.where((real > 0.99) & (drawn > real), real, drawn)  # the sensor was saturated there
        loss = (1 - settings.ssim_weight) * (drawn - real).abs().mean() - settings.ssim_weight * ssim(drawn, real)
        loss = loss - _HOLES * picture[ALPHA].mean() + 0.01 * exposure.square().sum()
        pixels, measured, hidden = self._known[index]
        if len(pixels):
            summed, alpha = picture[DEPTH:].flatten(1)[:, pixels].clamp(min=0.01)
            loss = loss + settings.depth_weight * (summed / alpha / measured).log().abs().clamp(max=1.0).mean()
        loss.backward()
        assert picture.grad is not None
        if hidden.any():  # or the world behind an object would take on its colours, and keep them when it has gone
            rendered.backward(picture.grad * hidden, retain_graph=True)
            cloud.spare_the_worlds_colours()
        rendered.backward(picture.grad * ~hidden)
        cloud.step(done, torch.tensor((shot.pose @ camera.extrinsics)[:3, 3]).to(real))
        fading = 0.05**done
        self._optimiser.param_groups[0]["lr"] = settings.pose_rate * fading
        self._optimiser.param_groups[1]["lr"] = settings.exposure_rate * fading**0.5
        self._optimiser.step()
        self._optimiser.zero_grad()
        return float(psnr(drawn.detach().clamp(0, 1), real))

    def _corrected(self, views: Tensor, index: int) -> Tensor:
        """As `as_motion` corrects the ego's pose. Objects were annotated from the ego, so they keep their views."""
        shot, eye = self._footage.survey.shots[index], torch.eye(3).to(views)
        turn, shift = (self._corrections[shot.frame].double() * views.new_tensor(_POSE_UNITS)).split(3)
        half, mount = torch.linalg.cross(eye, turn[None] / 2), views.new_tensor(shot.camera.extrinsics)
        back = torch.linalg.solve(eye + half, eye - half)
        in_ego = mount[:3, :3] @ views[:FIRST_OBJECT]
        offsets = torch.stack([mount[:3, 3] - shift, torch.zeros_like(shift)])[..., None]
        moved = torch.cat([back @ in_ego[..., :3], back @ (in_ego[..., 3:] + offsets)], dim=2)
        moved = moved - functional.pad(torch.stack([mount[:3, 3], torch.zeros_like(shift)])[..., None], (3, 0))
        return torch.cat([mount[:3, :3].T @ moved, views[FIRST_OBJECT:]])

    def splat(self, log: str) -> Splat:
        """A frame that was not fitted gets the correction and exposure of its neighbours."""
        survey, frames = self._footage.survey, np.arange(len(self._footage.survey.path))
        fitted = sorted({shot.frame for shot in survey.shots})
        corrections = torch.stack(self._corrections).detach().cpu().numpy()[fitted] * _POSE_UNITS
        raw, exposures = torch.stack(self._exposures).detach().cpu().double().numpy(), {}
        for name in dict.fromkeys(shot.camera.name for shot in survey.shots):
            own: Mapping[int, int] = {shot.frame: i for i, shot in enumerate(survey.shots) if shot.camera.name == name}
            its = interpolate(frames, np.array(list(own)), raw[list(own.values())])
            exposures[name] = np.column_stack([np.exp(its[:, :3]), 0.2 * its[:, 3:]])
        parts = self._cloud.parts.cpu().numpy()
        order = np.argsort(parts, kind="stable")
        gaussians = Gaussians(*(values.detach().cpu().numpy() for values in self._cloud.gaussians)).select(order)
        ids = tuple(mover.id for mover in survey.movers.moving), tuple(survey.movers.standing)
        corrections = interpolate(frames, np.array(fitted), corrections)
        return Splat(gaussians, parts[order], survey.origin, *ids, survey.path, corrections, exposures, log)
