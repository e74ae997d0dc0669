"""The first Gaussians: one for each few pixels that no other covers yet, at the lidar's depth or else at stereo's."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from driving.geometry.polylines import interpolate
from driving.rasterizer.lenses import pixel_rays
from driving.rasterizer.splats import cpu
from driving.rasterizer.splats.gaussians import ALPHA, DEPTH, Gaussians, pinhole
from driving.rasterizer.splats.harmonics import CONSTANT
from driving.rasterizer.splats.splat import FIRST_OBJECT, SKY, STATIC, world_views
from driving.reconstruction.footage import Footage, Shot
from driving.scene.camera import Camera
from driving.support.arrays import Array
from driving.support.progress import Progress

SKY_RADIUS = 400.0  # m
_STRIDE = 3  # pixels between seeds
_SKY_STEP = 7  # pixels between the sky's
_NEAREST, _FURTHEST, _PLANES = 3.0, 120.0, 48  # m, and how many depths stereo tries
_BASELINES = (-4.0, -1.5, 1.5, 4.0)  # m along the path, to the views that it compares
_SWEEPS, _KEYS = 3, 40  # sweeps that make a view's depths; views of each camera that are seeded from
_LOGIT = 1.0


def shot_views(footage: Footage, shot: Shot) -> Array:
    """(P, 3, 4) as logged. An object that is not there is hidden."""
    movers = footage.survey.movers.moving
    views = world_views(shot.camera, shot.pose, len(movers))
    for part, mover in enumerate(movers, FIRST_OBJECT):
        if (pose := mover.pose_at(shot.time)) is not None:
            views[part] = views[STATIC] @ pose
    return views


class Lidar:
    def __init__(self, footage: Footage) -> None:
        self._footage, self._static, self._moving = footage, {}, {}
        for time, points in footage.sweeps.items():
            owners = np.full(len(points), STATIC)
            for part, mover in enumerate(footage.survey.movers.moving, FIRST_OBJECT):
                if (held := mover.holds(points, time)).any() and (pose := mover.pose_at(time)) is not None:
                    owners[held], self._moving[time, part] = part, (points[held] - pose[:3, 3]) @ pose[:3, :3]
            self._static[time] = points[owners == STATIC]

    def depths(self, shot: Shot, camera: Camera, sweeps: int) -> Array:
        """(H, W) the nearest return in each pixel, or infinity. Those that a nearer thing hides are left out."""
        views, matrix = shot_views(self._footage, shot), camera.intrinsics
        depths = np.full((camera.height, camera.width), np.inf, np.float32)
        times = sorted(self._static, key=lambda time: abs(time - shot.time))[:sweeps]
        clouds = [(self._static[time], STATIC) for time in times]
        clouds += [(points, part) for (time, part), points in self._moving.items() if time in times]
        for points, part in clouds:
            seen = points @ views[part, :, :3].T + views[part, :, 3]
            seen = seen[seen[:, 2] > 1.0]
            x, y = np.rint(seen @ matrix[:2].T / seen[:, 2:]).astype(int).T
            inside = (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height)
            np.minimum.at(depths, (y[inside], x[inside]), seen[inside, 2])
        return np.where(depths < 1.25 * _nearest_around(depths) + 0.3, depths, np.inf)


def _nearest_around(depths: Array) -> Array:
    return -functional.max_pool2d(-torch.from_numpy(depths)[None], 3, 1, 1)[0].numpy()


def _shrunk(photo: Array, camera: Camera) -> torch.Tensor:
    """(1, 3, H, W) from 0 to 1."""
    image = torch.from_numpy(photo).permute(2, 0, 1)[None] / 255
    return functional.interpolate(image, (camera.height, camera.width), mode="area")


def _stereo(footage: Footage, index: int, camera: Camera, rays: Array) -> Array:
    """(H, W) the depth at which other views of this camera agree most. Where any would do, it is infinite."""
    shots, shot = footage.survey.shots, footage.survey.shots[index]
    mates = [i for i, other in enumerate(shots) if other.camera == shot.camera and i != index]
    ahead = np.array([(shots[i].pose[:3, 3] - shot.pose[:3, 3]) @ shot.pose[:3, 0] for i in mates])
    inverse = torch.linspace(0, 1, _PLANES) ** 1.5 / _NEAREST
    own, (fx, fy, cx, cy, width, height) = _shrunk(footage.photos[index], camera), pinhole(camera)
    costs, counts = torch.zeros(2, _PLANES, camera.height, camera.width)
    for mate in {mates[np.abs(ahead - baseline).argmin()] for baseline in _BASELINES if mates}:
        motion = np.linalg.inv(shots[mate].pose @ camera.extrinsics) @ shot.pose
        shift = torch.tensor(motion[:3] @ camera.extrinsics[:, 3]).float()
        x, y, z = (torch.tensor(rays @ motion[:3, :3].T).float() + inverse[:, None, None, None] * shift).unbind(-1)
        grid = torch.stack([(fx * x / z + cx + 0.5) / width, (fy * y / z + cy + 0.5) / height], dim=-1) * 2 - 1
        valid, other = (z > 0.1) & (grid.abs() < 1).all(-1), _shrunk(footage.photos[mate], camera)
        warped = functional.grid_sample(other.expand(_PLANES, -1, -1, -1), grid.nan_to_num(), align_corners=False)
        costs, counts = costs + valid * (warped - own).abs().mean(1).clamp(max=0.25), counts + valid
    costs = functional.avg_pool2d((costs + 0.01) / (counts + 0.1), 3, 1, 1, count_include_pad=False)
    best = (costs + 0.03 * inverse[:, None, None] + 0.003 * (inverse[:, None, None] > 0)).argmin(0)
    return (1 / inverse[best]).numpy()


def hidden_by_movers(footage: Footage, shot: Shot, camera: Camera) -> Array:
    """(H, W) the pixels in which a moving object's box is."""
    hidden, eye = np.zeros(camera.height * camera.width, bool), (shot.pose @ camera.extrinsics)[:3, 3]
    if movers := footage.survey.movers.moving:
        rays = pixel_rays(camera).reshape(-1, 3) @ shot.pose[:3, :3].T
        for mover in movers:
            hidden |= mover.crossings(eye, rays, shot.time)[0] > 0
    return hidden.reshape(camera.height, camera.width)


class _Seeds(NamedTuple):
    """One for each pixel of a small camera."""

    shot: Shot
    camera: Camera
    rays: Array  # (n, 3) in the world, with a depth of 1
    depths: Array
    parts: Array  # -1 for none
    colours: Array  # (n, 3)


def _seeds_of(footage: Footage, lidar: Lidar, index: int) -> tuple[_Seeds, _Seeds]:
    """What a view shows; and a guess at the ground that moving objects hide, in the colours beside them."""
    shot = footage.survey.shots[index]
    camera = shot.camera.resized(max(shot.camera.width // _STRIDE, 1))
    rays, measured = pixel_rays(camera), lidar.depths(shot, camera, _SWEEPS)
    measured = np.where(np.isfinite(measured), measured, _nearest_around(measured)).ravel()
    guessed, rays = _stereo(footage, index, camera, rays).ravel(), rays.reshape(-1, 3)
    to_ground = camera.z / np.maximum(-rays[:, 2], 1e-9)
    depths, parts = (
        np.where(np.isfinite(measured), measured, np.minimum(guessed, to_ground)),
        np.full(len(rays), STATIC),
    )
    rays, eye = rays @ shot.pose[:3, :3].T, (shot.pose @ camera.extrinsics)[:3, 3]
    for part, mover in enumerate(footage.survey.movers.moving, FIRST_OBJECT):
        enters, leaves = mover.crossings(eye, rays, shot.time)
        on_it = (enters < measured) & (measured < leaves)
        hit = (on_it | ~np.isfinite(measured)) & (enters < np.where(parts == STATIC, np.inf, depths))
        depths[hit], parts[hit] = np.where(on_it, measured, np.minimum(enters + 0.2, leaves))[hit], part
    hidden = hidden_by_movers(footage, shot, camera)
    parts = np.where(hidden.ravel() & (parts == STATIC), -1, np.where(depths > _FURTHEST, SKY, parts))
    colours = _shrunk(footage.photos[index], camera)[0].permute(1, 2, 0).numpy()
    beside, columns = colours.copy(), np.arange(camera.width)
    for row in np.flatnonzero(hidden.any(1) & ~hidden.all(1)):
        beside[row] = interpolate(columns, columns[~hidden[row]], colours[row, ~hidden[row]])
    ground = np.where(hidden.ravel() & (to_ground < _FURTHEST), STATIC, -1)
    shown = _Seeds(shot, camera, rays, depths, parts, colours.reshape(-1, 3))
    return shown, _Seeds(shot, camera, rays, to_ground, ground, beside.reshape(-1, 3))


def _round(means: Array, scales: Array, colours: Array) -> Gaussians:
    count = len(means)
    shapes = np.log(scales)[:, None].repeat(3, 1), np.tile([1.0, 0, 0, 0], (count, 1)), np.full(count, _LOGIT)
    return Gaussians(*(values.astype(np.float32) for values in (means, *shapes, (colours[:, None] - 0.5) / CONSTANT)))


def seed(footage: Footage, bar: Progress) -> tuple[Gaussians, Array]:
    """The Gaussians and their parts. The last views come first: driving forward, they see the distance best."""
    shots, lidar, pairs = footage.survey.shots, Lidar(footage), []
    frames = sorted({shot.frame for shot in shots})
    keys = {frames[0], *frames[:: -max(math.ceil(len(frames) / _KEYS), 2)]}
    for index in [index for index, shot in enumerate(shots) if shot.frame in keys][::-1]:
        bar.update(status=f"seeding from frame {shots[index].frame}")
        pairs.append(_seeds_of(footage, lidar, index))
    gaussians, parts = _round(np.zeros((0, 3)), np.ones(0), np.zeros((0, 3))), np.zeros(0, np.int32)
    for shot, camera, rays, depths, owners, colours in itertools.chain(*zip(*pairs)):
        views, new = shot_views(footage, shot), np.zeros(len(rays), bool)
        for own in filter(np.any, (owners == STATIC, owners >= FIRST_OBJECT)):
            of_its_kind = np.isin(np.arange(len(views)), owners[own])[:, None, None] * views
            drawn = cpu.draw(gaussians, parts, of_its_kind, pinhole(camera), 1).picture.reshape(-1, len(rays))
            new[own] = (drawn[ALPHA, own] < 0.6) | (depths[own] * drawn[ALPHA, own] < 0.7 * drawn[DEPTH, own])
        in_camera = (rays[new] * depths[new, None]) @ views[STATIC, :, :3].T
        means = np.einsum("nij,ni->nj", views[owners[new], :, :3], in_camera - views[owners[new], :, 3])
        added = _round(means, 0.6 * depths[new] / camera.intrinsics[0, 0], colours[new])
        gaussians, parts = joined(gaussians, added), np.append(parts, owners[new]).astype(np.int32)
    skies = [(shown.rays[shown.parts == SKY], shown.colours[shown.parts == SKY]) for shown, _ in pairs]
    sky = _sky(shots, *map(np.concatenate, zip(*skies)))
    return joined(gaussians, sky), np.append(parts, np.full(len(sky.means), SKY, np.int32))


def joined(*groups: Gaussians) -> Gaussians:
    return Gaussians(*map(np.concatenate, zip(*groups)))


def _sky(shots: list[Shot], rays: Array, colours: Array) -> Gaussians:
    """A dome over the directions that were looked in, in the colours of the nearest pixels that show the sky."""
    step = max(_SKY_STEP / max(shot.camera.intrinsics[0, 0] for shot in shots), 0.01)  # rad
    count = round(2 * math.pi / step**2 * 1.1)
    z, turn = np.linspace(-0.1, 1, count), np.arange(count) * math.pi * (3 - math.sqrt(5))
    directions, seen = (
        np.column_stack([np.sqrt(1 - z * z) * f(turn) for f in (np.cos, np.sin)] + [z]),
        np.zeros(count, bool),
    )
    for shot in itertools.islice(shots, 0, None, len(shots) // 200 + 1):
        camera = shot.camera
        x, y, depth = camera.project(SKY_RADIUS * directions @ shot.pose[:3, :3]).T
        seen |= (depth > 0) & (np.abs(x / camera.width - 0.5) < 0.6) & (np.abs(y / camera.height - 0.5) < 0.6)
    directions, some = directions[seen], slice(None, None, len(rays) // 3000 + 1)
    rays, colours = rays[some] / np.linalg.norm(rays[some], axis=1, keepdims=True), colours[some]
    tints = np.full((len(directions), 3), 0.8)
    for first in range(0, len(directions) * bool(len(rays)), 2000):
        tints[first : first + 2000] = colours[(directions[first : first + 2000] @ rays.T).argmax(1)]
    dome = _round(SKY_RADIUS * directions, np.full(len(directions), 0.8 * step * SKY_RADIUS), tints)
    return dome._replace(logits=dome.logits + 2.0)
