"""What a fit shows for itself: views that it never saw beside the real ones, a sweep to the sides, and their page."""

from __future__ import annotations

import io
import shutil
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import torch
from PIL import Image

from driving.eval.report.video import write_video
from driving.rasterizer.splats.source import planar_motion
from driving.rasterizer.splats.splat import FIRST_OBJECT, Picture, Splat, as_motion, world_views
from driving.reconstruction.folder import PAGE, VIEWS
from driving.reconstruction.footage import Footage, Shot
from driving.reconstruction.quality import psnr, ssim
from driving.reconstruction.seeding import shot_views
from driving.support.arrays import Array
from driving.support.files import write_atomically

_SIDES = (2.0, 1.0, -1.0, -2.0)  # m to the left
_SHOWN = 12  # of each kind


def draw_shot(splat: Splat, footage: Footage, shot: Shot, threads: int, left: float = 0.0) -> Picture:
    aside = planar_motion(0.0, left, 0.0)
    views = world_views(shot.camera, shot.pose @ as_motion(splat.corrections[shot.frame]) @ aside, len(splat.objects))
    views[FIRST_OBJECT:] = shot_views(footage, shot._replace(pose=shot.pose @ aside))[FIRST_OBJECT:]
    return splat.picture(shot.camera, views, splat.along(shot.frame, shot.camera.name)[2], threads)


def _save(path: Path, image: Array) -> None:
    content = io.BytesIO()
    Image.fromarray(image).save(content, "PNG" if path.suffix.lower() == ".png" else "JPEG", quality=98, subsampling=0)
    write_atomically(path, content.getvalue())


def write_views(folder: Path, splat: Splat, footage: Footage, about: dict[str, Any], threads: int) -> dict[str, Any]:
    """Gives the mean `psnr` and `ssim` of each kind of view that there is, and each of its `images`."""
    survey, figures = footage.survey, {}
    shutil.rmtree(folder / VIEWS, ignore_errors=True)
    some = survey.shots[len(survey.shots) // 8 :: max(len(survey.shots) // 4, 1)]
    for kind, shots in {"held_out": survey.held_out, "shifted": survey.shifted, "fitted": some}.items():
        images: list[dict[str, Any]] = []
        clash = len({shot.file.name for shot in shots}) < len(shots)
        for shot in shots:
            name = f"{shot.camera.name}/" * clash + shot.file.name
            pair = draw_shot(splat, footage, shot, threads).image, survey.photo(shot)
            for place, image in zip((kind, f"real/{kind}"), pair):
                _save(folder / VIEWS / place / name, image)
            drawn, real = (torch.from_numpy(image).permute(2, 0, 1) / 255 for image in pair)
            images.append({"name": name, "psnr": float(psnr(drawn, real)), "ssim": float(ssim(drawn, real))})
        if images:
            means = {key: float(np.mean([image[key] for image in images])) for key in ("psnr", "ssim")}
            figures[kind] = {**means, "images": images}
    middle = min(survey.shots, key=lambda shot: (abs(shot.camera.yaw) > 0.3, abs(shot.frame - len(survey.path) / 2)))
    for left in _SIDES:
        _save(folder / VIEWS / f"aside/{left:+g}.png", draw_shot(splat, footage, middle, threads, left).image)
    lefts = max(_SIDES) * np.sin(np.linspace(0, 2 * np.pi, 40, endpoint=False))
    write_video(folder / VIEWS / "sweep.gif", (draw_shot(splat, footage, middle, threads, x).image for x in lefts), 40)
    pages = jinja2.Environment(loader=jinja2.PackageLoader("driving.reconstruction"), autoescape=True, trim_blocks=True)
    page = pages.get_template("splat.html").render(about=about, figures=figures, sides=_SIDES, shown=_SHOWN)
    write_atomically(folder / PAGE, page.encode(errors="replace"))
    return figures
