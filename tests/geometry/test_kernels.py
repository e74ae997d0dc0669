"""Each kernel against shapely or numpy, on seeded random input."""

import numba
import numpy as np
import pytest
import shapely

from driving.compiled.wide import element, load
from driving.geometry import boxes
from driving.geometry.grid import DRIVABLE, holders, is_paved, make_grid
from driving.geometry.path import make_path, project_points
from driving.geometry.polylines import Polylines, line_poses
from driving.geometry.poses import cos_sin, to_local, to_world
from driving.geometry.savgol import smooth
from driving.support.errors import InputError


def star(rng, centre):
    angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(3, 30)))
    ring = centre + rng.uniform(0.5, 25, (len(angles), 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    return ring[:: rng.choice([1, -1])]


@numba.njit
def paved(grid, points):
    return [is_paved(grid, x, y) for x, y in points]


@pytest.mark.parametrize("seed", range(6))
def test_grid_agrees_with_shapely(seed):
    rng = np.random.default_rng(seed)
    origin, whole_numbers = (0.0, 4.5e6)[seed % 2], seed >= 4
    rings = [star(rng, origin + rng.uniform(0, 60, 2)) for _ in range(40)]
    points = origin + rng.uniform(-40, 100, (4000, 2))
    if whole_numbers:  # many points then lie exactly on edges and vertices
        rings, points = [ring.round() for ring in rings], points.round()
    shapes = [shape for shape in map(shapely.Polygon, rings) if shape.is_valid]
    grid = make_grid(
        Polylines.of([np.array(s.exterior.coords)[:-1] for s in shapes], 2), np.full(len(shapes), DRIVABLE)
    )
    inside = shapely.contains_xy(np.array(shapes)[:, None], points[:, 0], points[:, 1]).T
    assert holders(grid, points) == [np.flatnonzero(row).tolist() for row in inside]
    quick = np.array(paved(grid, points))
    assert quick.any() and inside[quick].any(1).all()


def test_grid_takes_any_point_and_limits_its_size():
    square = np.array([[0, 0], [4, 0], [4, 4], [0, 4.0]])
    grid = make_grid(Polylines.of([square] * 20, 2), np.full(20, DRIVABLE))
    points = np.array([[np.nan, 1], [np.inf, 1], [-1e300, 1], [1, 1]])
    assert holders(grid, points) == [[], [], [], list(range(20))]
    with pytest.raises(InputError, match="limit"):
        make_grid(Polylines.of([square * 1e5], 2), np.array([DRIVABLE]))


@pytest.mark.parametrize("seed", range(4))
def test_projection_agrees_with_shapely(seed):
    rng = np.random.default_rng(seed)
    heading = np.cumsum(rng.normal(0, 0.25, 300))
    steps = rng.choice([0.0, 0.25, 3.0], (300, 1)) * np.column_stack([np.cos(heading), np.sin(heading)])
    line = np.cumsum(steps, axis=0)
    points = line[rng.integers(300, size=500)] + rng.normal(0, 8, (500, 2))
    arcs, distances = project_points(make_path(line_poses(line)), points)
    shape = shapely.LineString(line)
    np.testing.assert_allclose(distances, shapely.distance(shape, shapely.points(points)), atol=1e-9)
    np.testing.assert_allclose(arcs, shapely.line_locate_point(shape, shapely.points(points)), atol=1e-6)


def test_boxes_agree_with_shapely():
    rng = np.random.default_rng(0)
    poses, sizes = rng.uniform(-4, 4, (2, 2000, 3)), rng.uniform(0.1, 7, (2, 2000, 2))
    shapes = shapely.polygons(boxes.corners(poses, sizes[..., 0], sizes[..., 1]))
    rows = np.concatenate([poses[..., :2], np.cos(poses[..., 2:]), np.sin(poses[..., 2:]), sizes / 2], axis=-1)
    measure = numba.njit(lambda a, b: (boxes.overlap(a, b), boxes.distance(a, b)))
    touching, gaps = zip(*(measure(tuple(a), tuple(b)) for a, b in zip(*rows)))
    assert list(touching) == shapely.intersects(*shapes).tolist()
    np.testing.assert_allclose(gaps, shapely.distance(*shapes), atol=1e-9)
    assert measure((0.0, 0.0, 1.0, 0.0, 1.0, 1.0), (2.0, 0.0, 1.0, 0.0, 1.0, 1.0))[0], "touching counts"


def test_wide_values_round_as_single_ones():
    @numba.njit
    def both_ways(angles, out):
        for first in range(0, len(angles), 8):
            cos, sin = cos_sin(load(angles, first))
            for i in range(8):
                out[first + i] = element(cos, i), element(sin, i), *cos_sin(angles[first + i])

    angles = np.append(np.random.default_rng(0).uniform(-300, 300, 4000), np.pi / 4 * np.arange(-4, 4))
    out = np.empty((len(angles), 4))
    both_ways(angles, out)
    assert (out[:, :2] == out[:, 2:]).all()
    np.testing.assert_allclose(out[:, :2], np.column_stack([np.cos(angles), np.sin(angles)]), atol=1e-15, rtol=0)


def test_filter_differentiates_a_parabola_and_shifts_even_windows():
    t = np.arange(30) / 10
    np.testing.assert_allclose(smooth(3 * t**2 + t, 15, 2, 1), 6 * t + 1, atol=1e-9)
    np.testing.assert_allclose(smooth(t, 8, 2), t + 0.05 * ((t > 0.35) & (t < 2.55)), atol=1e-12)


def test_frames():
    origin = np.array([10.0, 5.0, np.pi / 2])
    np.testing.assert_allclose(to_local([9.0, 7.0, np.pi / 2 + 0.1], origin), [2.0, 1.0, 0.1])
    np.testing.assert_allclose(to_world([2.0, 1.0, 0.1], origin), [9.0, 7.0, np.pi / 2 + 0.1])
