"""A plan's codes as two cubics in time, so that noise which is alike in each coefficient gives smooth plans."""

from __future__ import annotations

import numpy as np

from driving.models.generative.waypoints import TIMES
from driving.support.arrays import Array

_SIZES = np.array([[0.6, 0.4, 0.2, 0.1], [0.5, 0.4, 0.25, 0.15]])  # of each Legendre polynomial, along and across
_CUBICS = np.polynomial.legendre.legvander(np.linspace(-1.0, 1.0, len(TIMES)), 3)
SIZE = _SIZES.size
TO_CODES = np.einsum("ad,td,ab->adtb", _SIZES, _CUBICS, np.eye(2)).reshape(SIZE, -1)  # (SIZE, 16)
_FROM_CODES = np.linalg.pinv(TO_CODES)


def curves_of(codes: Array) -> Array:
    """(B, n, SIZE) float32, the nearest to codes (B, n, 8, 2)."""
    return (codes.reshape(*codes.shape[:2], len(_FROM_CODES)) @ _FROM_CODES).astype(np.float32)


def as_codes(curves: Array) -> Array:
    return (curves @ TO_CODES).reshape(*curves.shape[:2], len(TIMES), 2)
