"""Fit a splat to a log: check what was asked for, before torch is loaded."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from driving.compiled.threads import worker_count
from driving.logs.rigs import WITH_SENSORS
from driving.models.files import FORMAT, METRICS, RESUME
from driving.rasterizer.splats.splat import write_splat
from driving.reconstruction.folder import CONTENT, MARKER, FitFolder
from driving.reconstruction.footage import Survey, load_footage, survey_log
from driving.reconstruction.settings import Fitting
from driving.scenarios.discovery import discover
from driving.support.errors import InputError
from driving.support.files import PathLike, claim_folder, write_json
from driving.support.memory import free_memory
from driving.support.plugins import require_extra
from driving.support.progress import Progress
from driving.support.settings import ENDLESS, checked_settings

_NARROWEST = 32  # pixels


def fit_splat(
    log: PathLike,
    out: PathLike,
    *,
    hold_out: Sequence[int] = (),
    frames: tuple[int, int] | None = None,
    cameras: Sequence[str] = (),
    width: int | None = None,
    settings: Mapping[str, Any] | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    workers: int | None = None,
    device: str = "auto",
    overwrite: bool = False,
    progress: bool = True,
) -> dict[str, Any]:
    """Fit Gaussians to a log's images into the folder `out`, or resume that. `frames` are the first and the last.

    Returns the content of its `metrics.json`, and its `folder`.
    """
    if minutes is not None and not 0 < minutes < math.inf:
        raise InputError(f"--minutes must be a positive number, not {minutes}")
    if width is not None and width < _NARROWEST:
        raise InputError(f"--width must be at least {_NARROWEST} pixels, not {width}")
    values = {
        **({"steps": ENDLESS} if minutes else {}),
        **(settings or {}),
        **({} if steps is None else {"steps": steps}),
    }
    chosen, threads = checked_settings(Fitting, "splat fit", values), worker_count(workers)
    path, folder = _the_log_in(log), Path(out).expanduser()
    survey = survey_log(path, cameras, frames, hold_out, width)
    _require_room(survey, chosen)
    require_extra("splat", "fitting a splat", "torch", "safetensors")
    from driving.models.devices import torch_threads
    from driving.reconstruction.devices import fitting_device
    from driving.reconstruction.loop import Fit
    from driving.reconstruction.views import write_views

    config = {**asdict(chosen), "log": path.name, "seed": seed, "width": survey.shots[0].camera.width}
    config |= {"images": [f"{shot.camera.name}/{shot.file.name}" for shot in survey.shots], "frames": len(survey.path)}
    with Progress("Fitting", 100, visible=progress) as bar, torch_threads(threads):
        where = fitting_device(device, bar.say)
        footage = load_footage(survey, bar)
        with claim_folder(folder, MARKER, "a splat"):
            work = FitFolder(folder, {**config, CONTENT: footage.content_hash()}, survey, overwrite)
            if work.resumes:
                bar.say(f"Resuming the fit in {folder} (--overwrite starts again)")
            fit = Fit(footage, chosen, folder / RESUME if work.resumes else None, where, bar)
            fit.run(minutes, seed, lambda: work.store(fit.save))
            bar.update(status="drawing the views")
            splat = fit.splat(str(path))
            write_splat(folder, splat)
            about = {"log": path.name, "gaussians": len(splat), "objects": len(splat.objects), "steps": fit.steps}
            about |= {"seconds": fit.seconds, "width": config["width"]}
            metrics = {"format": FORMAT, **about, **write_views(folder, splat, footage, about, threads)}
            write_json(folder / METRICS, metrics)
    return {**metrics, "folder": str(folder)}


def _the_log_in(log: PathLike) -> Path:
    """A folder that holds just one log names it too."""
    found = [source.path for source in itertools.islice(discover(os.fspath(log)), 100) if source.kind in WITH_SENSORS]
    if len(found) > 1:
        raise InputError(f"{log} holds several logs, and a splat is of one. Name it, as in {found[0]}.")
    if not found:
        raise InputError(
            f"{log} has no images. Give a KITTI raw drive, an Argoverse 2 sensor log, a nuPlan log or a py123d log."
        )
    return found[0].absolute()


def _require_room(survey: Survey, settings: Fitting) -> None:
    """A Gaussian's numbers are held some eight times: with their gradients, Adam's moments, and copies of all."""
    pixels = [shot.camera.width * shot.camera.height for shot in (*survey.shots, *survey.held_out, *survey.shifted)]
    of_gaussians = settings.gaussians * (32 * (11 + 3 * (settings.degree + 1) ** 2) + 600)
    needed = 4 * sum(pixels) + 1500 * max(pixels) + of_gaussians + 4e6 * len(survey.sweep_times()) + 5e8
    if needed > (free := free_memory()):
        raise InputError(
            f"this fit would need about {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB are free. Use fewer "
            "--frames or --camera, a smaller --width, or a smaller --set gaussians=N."
        )
