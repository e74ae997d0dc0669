"""Writing PNG without row filters. On flat colours that is three times as quick as Pillow's search for the best
filter, and the files are smaller."""

from __future__ import annotations

import struct
import zlib

import numpy as np

from driving.support.arrays import Array

_GREY, _RGB = 0, 2


def encode_png(image: Array) -> bytes:
    """From uint8 (H, W) grey or (H, W, 3) RGB."""
    height, width = image.shape[:2]
    rows = np.zeros((height, 1 + image[0].size), np.uint8)  # each starts with its filter's number
    rows[:, 1:] = image.reshape(height, -1)
    header = struct.pack(">IIBBBBB", width, height, 8, _GREY if image.ndim == 2 else _RGB, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows.data, 1), b"IEND"
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
