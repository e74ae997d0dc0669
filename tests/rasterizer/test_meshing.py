import numpy as np
import pytest
import shapely

from driving.geometry.polylines import Polylines
from driving.rasterizer.meshing import TOLERANCE, short_segments, simplified, triangles


@pytest.mark.parametrize("seed", range(12))
def test_triangles_tile_any_polygon_once(seed):
    """Unions of thick random lines are concave, and have holes and several parts."""
    random = np.random.default_rng(seed)
    shape = shapely.union_all(
        shapely.buffer(shapely.linestrings(random.uniform(0, 90, (3, 4, 2))), random.uniform(1, 5, 3))
    )
    shape = shapely.reverse(shape) if seed % 2 else shape
    pieces = shapely.polygons(triangles(np.array([shape]), Polylines.of([], 3))[..., :2])
    covered = shapely.union_all(pieces)
    assert shapely.area(pieces).sum() == pytest.approx(covered.area, rel=1e-4)
    assert shape.buffer(1.5 * TOLERANCE).covers(covered) and covered.buffer(1.5 * TOLERANCE).covers(shape)


def test_triangles_take_the_heights_of_the_nearest_lines():
    x = np.linspace(0, 100, 51)
    near, far = (np.column_stack([x, np.full(51, y), z]) for y, z in ((0, 2 * np.sin(x / 15)), (30, 0 * x + 9)))
    corners = triangles(np.array([shapely.box(0, -4, 100, 4)]), Polylines.of([far, near], 3))
    middles = corners.mean(1)
    np.testing.assert_allclose(middles[:, 2], 2 * np.sin(middles[:, 0] / 15), atol=0.1)


def test_simplified_lines_stay_close_and_keep_their_ends():
    random = np.random.default_rng(0)
    lines = [
        np.cumsum(np.cumsum(random.normal(0, 0.01, (n, 3)), 0) + np.array([0.5, 0, 0]), 0) for n in (200, 0, 1, 2, 90)
    ]
    fewer = simplified(Polylines.of(lines, 3))
    assert len(fewer[0]) < 60 and [len(fewer[i]) for i in (1, 2, 3)] == [0, 1, 2]
    for line, kept in ((lines[0], fewer[0]), (lines[4], fewer[4])):
        assert (kept[[0, -1]] == line[[0, -1]]).all()
        for axis in (1, 2):
            assert (
                shapely.distance(shapely.points(line[:, [0, axis]]), shapely.LineString(kept[:, [0, axis]])).max()
                <= TOLERANCE
            )


def test_a_shared_segment_is_kept_once_and_a_crossing_one_is_not_lost():
    rising, falling = np.array([[0, 0, 0], [40, 30, 0.0]]), np.array([[0, 30, 0], [40, 0, 0.0]])
    ends = short_segments(np.array([rising, rising[::-1], falling, np.zeros((2, 3))]))
    np.testing.assert_allclose(np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1), [50 / 3] * 6)
