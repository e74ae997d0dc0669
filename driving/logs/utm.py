"""Longitude and latitude on WGS 84 to UTM, by Krüger's series, which is good to a micrometre within a zone."""

from __future__ import annotations

import numpy as np

from driving.support.arrays import Array

_RADIUS, _FLATTENING = 6_378_137.0, 1 / 298.257223563
_N = _FLATTENING / (2 - _FLATTENING)
_SCALE = 0.9996 * _RADIUS / (1 + _N) * (1 + _N**2 / 4 + _N**4 / 64)
_SERIES = (
    _N / 2 - 2 * _N**2 / 3 + 5 * _N**3 / 16 + 41 * _N**4 / 180,
    13 * _N**2 / 48 - 3 * _N**3 / 5 + 557 * _N**4 / 1440,
    61 * _N**3 / 240 - 103 * _N**4 / 140,
    49561 * _N**4 / 161280,
)
_NORTH, _SOUTH = 326, 327  # an EPSG code is one of these, and then the zone in two digits
_FARTHEST = 20.0  # degrees from the zone's middle


def is_utm(epsg: int) -> bool:
    return epsg // 100 in (_NORTH, _SOUTH) and 1 <= epsg % 100 <= 60


def to_utm(degrees: Array, epsg: int) -> Array:
    """Easting and northing (n, 2) in metres, from longitude and latitude (n, 2)."""
    east = degrees[:, 0] - (6 * (epsg % 100) - 183)
    if not ((np.abs(east) < _FARTHEST) & (np.abs(degrees[:, 1]) < 89)).all():
        raise ValueError(f"a point lies far outside the zone of EPSG:{epsg}")
    longitude, sine, eccentricity = np.radians(east), np.sin(np.radians(degrees[:, 1])), 2 * _N**0.5 / (1 + _N)
    tangent = np.sinh(np.arctanh(sine) - eccentricity * np.arctanh(eccentricity * sine))
    sphere = np.arctan2(tangent, np.cos(longitude)) + 1j * np.arctanh(np.sin(longitude) / np.hypot(1, tangent))
    plane = _SCALE * (sphere + sum(factor * np.sin(2 * k * sphere) for k, factor in enumerate(_SERIES, 1)))
    return np.column_stack([plane.imag + 500_000.0, plane.real + (1e7 if epsg // 100 == _SOUTH else 0.0)])
