"""SuperSplat's compressed PLY: each Gaussian is four packed words, scaled by the ranges of its chunk of 256."""

from __future__ import annotations

import numpy as np

from driving.support.arrays import Array

_CHUNK = 256
_SH_CONSTANT = 0.5 / np.sqrt(np.pi)
_SH_RANGE = 8.0  # of a higher coefficient, centred on 0

Columns = dict[str, Array]


def decompress(vertices: Columns, chunks: Columns, harmonics: Columns) -> Columns:
    """The columns of a plain 3DGS file, from the elements `vertex`, `chunk` and `sh`."""
    count = len(vertices["packed_position"])
    if len(chunks["min_x"]) * _CHUNK < count or any(len(column) != count for column in harmonics.values()):
        raise ValueError(f"its chunks or harmonics do not fit its {count} Gaussians")
    chunk = np.arange(count) // _CHUNK

    def scaled(shares: list[Array], names: list[str]) -> list[Array]:
        ends = [(chunks[f"min_{name}"][chunk], chunks[f"max_{name}"][chunk]) for name in names]
        return [low * (1 - share) + high * share for share, (low, high) in zip(shares, ends)]

    with np.errstate(all="ignore"):
        means = scaled(_shares(vertices["packed_position"], (11, 10, 11)), list("xyz"))
        scales = scaled(_shares(vertices["packed_scale"], (11, 10, 11)), [f"scale_{axis}" for axis in "xyz"])
        *colours, opacity = _shares(vertices["packed_color"], (8, 8, 8, 8))
        if "min_r" in chunks:  # older files have no ranges for colours
            colours = scaled(colours, list("rgb"))
        return {
            **dict(zip("xyz", means)),
            **{f"scale_{axis}": scale for axis, scale in enumerate(scales)},
            **{f"rot_{axis}": part for axis, part in enumerate(_quaternions(vertices["packed_rotation"]).T)},
            **{f"f_dc_{channel}": (colour - 0.5) / _SH_CONSTANT for channel, colour in enumerate(colours)},
            "opacity": np.log(opacity / (1 - opacity)),
            **{name: _coefficients(column) for name, column in harmonics.items()},
        }


def _shares(words: Array, widths: tuple[int, ...]) -> list[Array]:
    """Bit fields, the highest first, each as 0..1."""
    words = words.astype(np.uint32)
    fields = [((words >> sum(widths[i + 1 :])) & (2**width - 1), 2**width - 1) for i, width in enumerate(widths)]
    return [field.astype(np.float32) / most for field, most in fields]


def _quaternions(words: Array) -> Array:
    """(n, 4) w, x, y, z. The top two bits say which part is the largest; it is left out, as the others imply it."""
    others = (np.column_stack(_shares(words, (10, 10, 10))) - 0.5) * np.sqrt(2)
    is_largest = np.arange(4) == (words.astype(np.uint32) >> 30)[:, None]
    quaternions = np.empty((len(words), 4), np.float32)
    quaternions[~is_largest] = others.ravel()
    quaternions[is_largest] = np.sqrt(np.maximum(1 - (others**2).sum(1), 0))
    return quaternions


def _coefficients(column: Array) -> Array:
    """Each byte stands for the middle of its step, but the first and last for the ends of the range."""
    share = np.where(column == 0, 0, np.where(column == 255, 1, (column.astype(np.float32) + 0.5) / 256))
    return (share - 0.5) * _SH_RANGE
