"""Metres along a route of a drive's points. Progress is local, so a route may cross itself."""

from __future__ import annotations

import math

import numpy as np

from driving.compiled.jit import kernel
from driving.compiled.wide import sqrt
from driving.geometry.path import PathIndex, follow, nearest_on
from driving.scene.route import Route
from driving.support.arrays import Array, for_kernel


def follow_route(route: Route, points: Array) -> Array:
    """Metres along the centerline of consecutive points (n, 2+), from where it first comes by the first of them."""
    arcs = np.empty(len(points))
    _follow_all(route.path_index, for_kernel(points), arcs)
    return arcs


@kernel
def _follow_all(path: PathIndex, points: Array, out: Array) -> None:
    least, index = math.inf, 0
    for i in range(len(path.segments) - 1):
        least = min(least, nearest_on(path.segments, i, points[0, 0], points[0, 1])[0])
    while sqrt(nearest_on(path.segments, index, points[0, 0], points[0, 1])[0]) > sqrt(least) + 1.0:
        index += 1
    for k in range(len(points)):
        index, out[k] = follow(path, index, points[k, 0], points[k, 1])
