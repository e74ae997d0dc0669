"""Writing pictures as PNG, GIF or MP4."""

from __future__ import annotations

import contextlib
import itertools
import os
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from driving.support.arrays import Array
from driving.support.errors import InputError, one_line

STILL, GIF, MP4 = ".png", ".gif", ".mp4"
FRAME_RATE = 10
MAX_GIF_PIXELS = 400_000_000  # over all frames, which Pillow keeps in memory


def require_writable(path: Path) -> None:
    if path.suffix.lower() not in (STILL, GIF, MP4):
        raise InputError(f"--out {path} has no known ending. Give it {STILL}, {GIF} or {MP4}.")
    if path.is_dir():
        raise InputError(f"--out {path} is a folder. Give it a file's name.")
    if path.suffix.lower() == MP4:
        try:
            import imageio_ffmpeg

            imageio_ffmpeg.get_ffmpeg_exe()
        except (ImportError, RuntimeError) as error:
            raise InputError(
                "MP4 needs ffmpeg. Run pip install '.[video]' in driving's folder, or write a .gif."
            ) from error


def tiled(images: Sequence[Array], columns: int) -> Array:
    """Images in rows, on black."""
    rows = [_side_by_side(images[first : first + columns], 1) for first in range(0, len(images), columns)]
    return _side_by_side(rows, 0)


def _side_by_side(images: Sequence[Array], axis: int) -> Array:
    length = max(image.shape[1 - axis] for image in images)
    padded = [
        np.pad(image, [(0, length - n if i == 1 - axis else 0) for i, n in enumerate(image.shape)]) for image in images
    ]
    return np.concatenate(padded, axis)


def write_video(path: Path, frames: Iterator[Array], count: int) -> None:
    """The file appears only when it is whole."""
    first, kind = next(frames), path.suffix.lower()
    if kind == GIF and count * first[..., 0].size > MAX_GIF_PIXELS:
        most = MAX_GIF_PIXELS // first[..., 0].size / FRAME_RATE
        raise InputError(f"a GIF of this size can last {most:g} s. Add --seconds, lower --width, or write an .mp4.")
    draft = path.with_name(f".{uuid.uuid4().hex}{kind}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
        if kind == MP4:
            _write_mp4(draft, itertools.chain([first], frames), first.shape[1], first.shape[0])
        elif kind == GIF:
            start, *rest = (
                Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE)
                for frame in itertools.chain([first], frames)
            )
            start.save(draft, save_all=True, append_images=rest, duration=1000 // FRAME_RATE, loop=0)
        else:
            Image.fromarray(first).save(draft)
        os.replace(draft, path)
    except OSError as error:
        raise InputError(f"cannot write {path} ({error.strerror or one_line(error)}). Give another --out.") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _write_mp4(path: Path, frames: Iterator[Array], width: int, height: int) -> None:
    import imageio_ffmpeg

    # Players want H.264 with even sides.
    padding = (0, height % 2), (0, width % 2), (0, 0)
    size = width + width % 2, height + height % 2
    writer = imageio_ffmpeg.write_frames(str(path.absolute()), size, fps=FRAME_RATE, quality=7, macro_block_size=2)
    with contextlib.closing(writer):
        writer.send(None)
        for frame in frames:
            writer.send(np.pad(frame, padding))
    if not path.stat().st_size:
        raise OSError("ffmpeg wrote nothing")
