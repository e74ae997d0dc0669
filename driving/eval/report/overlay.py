"""What `render` draws over its pictures: the plan, the agents' ids and the time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from driving.geometry.poses import DT, to_local
from driving.rasterizer.frames import frames_of
from driving.rasterizer.lenses import canvas_camera, lens_of
from driving.rasterizer.rasterizer import Rasterizer
from driving.scene.camera import BirdsEye, Camera, View
from driving.scene.rollout import Rollout
from driving.scene.scene import Scene
from driving.support.arrays import Array

PLAN_COLOUR = (255, 92, 208)  # unlike any road marking
_TEXT, _BEHIND_TEXT = (255, 255, 255), (20, 23, 28)
_PLAN_WIDTH, _PLAN_SPACING, _LONGEST_PLAN = 0.5, 0.25, 300.0  # m
_NEAREST = 0.2  # m in front of a camera
_ID_LENGTH = 8  # characters; logs have ids of up to 36
_ID_RANGE = 60.0  # m from the ego
_SIDE_A_TEXT_SCALE = 640  # pixels of a picture's longer side

_Box = tuple[float, ...]  # left, top, right and bottom, in pixels


class Overlay:
    def __init__(self, views: Sequence[View]) -> None:
        self._views, self._font = views, ImageFont.load_default()
        # A splat has no instances, so the boxes say what each pixel shows.
        self._boxes = Rasterizer([view for view in views if isinstance(view, Camera)], device="cpu")
        self._text_scale = max(round(max(max(view.width, view.height) for view in views) / _SIDE_A_TEXT_SCALE), 1)

    def draw(
        self, images: Mapping[str, Array], scene: Scene, rollout: Rollout, step: int, pose: Array, plan: Array | None
    ) -> list[Array]:
        """Copies of `images`, as seen from the world `pose` (3,). `plan` (n, 2+) is in the world frame too."""
        layers = self._boxes.draw_layers(scene, step, pose, rollout=rollout)
        edges = _edges(np.zeros((0, 2)) if plan is None else plan[:, :2])
        places = to_local(rollout.agents.states[:, step, :2], pose)
        ranges = np.where(rollout.agents.valid[:, step], np.hypot(*places.T), np.inf)
        near = [i for i in np.argsort(ranges).tolist() if ranges[i] <= _ID_RANGE]
        pictures: list[Array] = []
        for view in self._views:
            picture, taken = Image.fromarray(images[view.name]), []
            if isinstance(view, Camera):
                instances = layers[view.name].instances
                points = _on_road(scene, edges, frames_of(scene, step, pose, rollout)[0].poses[0])
                mask, anchors = _seen_by(view, points) & (instances < 0), _tops(instances, near)
            else:
                mask = _filled(_from_above(view, to_local(edges, pose)), view)
                anchors = dict(zip(near, _from_above(view, places[near] + (2.0, 0.0)).tolist()))
                ego = _from_above(view, np.array([[scene.vehicle.front, 1.0], [-1.0, -1.0]]))
                taken.append(tuple(ego.ravel()))
            picture.paste(PLAN_COLOUR, mask=Image.fromarray(mask))
            if not pictures:
                taken.append(self._write_time(picture, step))
            for i, anchor in anchors.items():
                self._write_id(picture, str(rollout.agents.ids[i]), anchor, taken)
            pictures.append(np.asarray(picture))
        return pictures

    def _write_time(self, picture: Image.Image, step: int) -> _Box:
        label = self._label(f"{step * DT:.1f} s")
        picture.paste(label)
        return 0, 0, label.width, label.height

    def _write_id(self, picture: Image.Image, name: str, anchor: Sequence[float], taken: list[_Box]) -> None:
        """Above the pixel `anchor`, unless it would cover a box in `taken`, to which its own is added."""
        if not (0 <= anchor[0] < picture.width and 0 <= anchor[1] < picture.height):
            return
        label = self._label(name[:_ID_LENGTH])
        left = min(max(round(anchor[0] - label.width / 2), 0), picture.width - label.width)
        top = max(round(anchor[1]) - label.height - 1, 0)
        box = left, top, left + label.width, top + label.height
        if not any(box[0] < b[2] and b[0] < box[2] and box[1] < b[3] and b[1] < box[3] for b in taken):
            picture.paste(label, (left, top))
            taken.append(box)

    def _label(self, text: str) -> Image.Image:
        text = "".join(c if c.isascii() and c.isprintable() else "?" for c in text)  # all that Pillow's own font has
        label = Image.new("RGB", (round(self._font.getlength(text)) + 4, 13), _BEHIND_TEXT)
        ImageDraw.Draw(label).text((2, 0), text, _TEXT, self._font)
        return label.resize((label.width * self._text_scale, label.height * self._text_scale))


def _edges(points: Array) -> Array:
    """(m, 2, 2) the left and right edge of a band along points (n, 2). It is empty if they hardly move."""
    arcs = np.append(0.0, np.cumsum(np.hypot(*np.diff(points, axis=0).T)))
    if arcs[-1] < _PLAN_SPACING:
        return np.zeros((0, 2, 2))
    length = min(arcs[-1], _LONGEST_PLAN)
    wanted = np.linspace(0.0, length, int(length / _PLAN_SPACING) + 1)
    middle = np.column_stack([np.interp(wanted, arcs, column) for column in points.T])
    heading = np.arctan2(*np.gradient(middle, axis=0).T[::-1])
    left = _PLAN_WIDTH / 2 * np.column_stack([-np.sin(heading), np.cos(heading)])
    return np.stack([middle + left, middle - left], axis=1)


def _on_road(scene: Scene, edges: Array, ego: Array) -> Array:
    """World `edges` (m, 2, 2) at the route's height, as (m, 2, 3) in the frame of the world pose `ego` (4, 4)."""
    if not len(edges):
        return np.zeros((0, 2, 3))
    along = edges[:, 0] - edges[:, 1]
    poses = np.column_stack([edges.mean(1), np.arctan2(-along[:, 0], along[:, 1])])
    heights = np.interp(scene.route.progress(poses), scene.route.arcs, scene.route.z)
    world = np.concatenate([edges, np.repeat(heights[:, None, None], 2, axis=1)], axis=2)
    return (world - ego[:3, 3]) @ ego[:3, :3]


def _seen_by(camera: Camera, edges: Array) -> Array:
    """(H, W) whether each pixel is on the band whose `edges` (m, 2, 3) are in the ego frame."""
    # Distortion folds far rays back into the image, so it is applied to the pixels, as the rasterizer does.
    pinhole = canvas_camera(camera)
    seen = pinhole.project(edges)
    mask = _filled(np.where(seen[..., 2:] > _NEAREST, seen[..., :2], np.nan), pinhole)
    return mask.ravel()[lens_of(camera, "rap").sources].reshape(camera.height, -1) if camera.distortion else mask


def _from_above(view: BirdsEye, points: Array) -> Array:
    """The columns and rows (..., 2) of points (..., 2) in the ego frame."""
    return ((view.width - 1) / 2, view.height * (1 - view.behind) - 0.5) - view.scale * points[..., ::-1]


def _filled(edges: Array, view: View) -> Array:
    """(H, W) whether each pixel lies between `edges` (m, 2, 2), in pixels. Parts with NaN are left out."""
    mask = Image.new("1", (view.width, view.height))
    pen, quads = ImageDraw.Draw(mask), np.concatenate([edges[:-1], edges[1:, ::-1]], axis=1)
    shown = ((quads.max(1) >= 0) & (quads.min(1) < mask.size)).all(1)
    for quad in np.rint(quads[shown]):
        pen.polygon(quad.ravel().tolist(), 1)
    return np.asarray(mask)


def _tops(instances: Array, agents: Sequence[int]) -> dict[int, list[float]]:
    """The middle column and top row of those `agents` that `instances` (H, W) shows."""
    rows, columns = np.nonzero(instances >= 0)
    owners = instances[rows, columns]
    return {i: [columns[its].mean(), rows[its].min()] for i in agents if (its := owners == i).any()}
