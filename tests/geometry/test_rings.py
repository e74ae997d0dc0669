import numpy as np
import pytest
import shapely

from driving.compiled.jit import kernel
from driving.geometry.boxes import corners
from driving.geometry.polylines import Polylines, arc_lengths, with_spacing
from driving.geometry.rings import MOST_POINTS, append_strip, bounds_along, gap_between, touches_box, write_box


@kernel
def write_shape(box, line, shape):
    return append_strip(line, box[5], shape, write_box(box, shape))


@kernel
def measure(first, second, box):
    bounds = bounds_along(first, 0.6, 0.8, 0.0), bounds_along(second, 1.0, 0.0, 0.0)
    return gap_between(first, bounds[0], second, bounds[1]), touches_box(first, box)


def footprint(rng, spread):
    """A box and a strip along a bend, as a kernel's box, as rings, and for shapely."""
    step, count = rng.choice([0.25, 1.0, 6.0]), rng.integers(2, 60)
    turns = rng.choice([0.0, 0.0004, 0.02, -0.03, 0.25 / step]) * step * (np.arange(count) < 5 + 10 / step)
    headings = rng.uniform(-np.pi, np.pi) + np.cumsum(turns * 0.2 if step > 1 else turns)
    line = rng.normal(0, spread, 2) + np.cumsum(step * np.column_stack([np.cos(headings), np.sin(headings)]), axis=0)
    box, shape = (*line[0], np.cos(headings[0]), np.sin(headings[0]), 2.3, 0.95), np.empty((MOST_POINTS, 2))
    body = shapely.Polygon(corners(np.array([*line[0], headings[0]]), 4.6, 1.9))
    whole = body.union(shapely.LineString(line).buffer(0.95, cap_style="flat"))
    return box, shape[: write_shape(box, line, shape)], body, whole


def test_gaps_and_contacts_are_shapelys():
    rng, gaps, contacts = np.random.default_rng(0), [], []
    for _ in range(400):
        (_, first, _, theirs), (box, second, body, other) = footprint(rng, 6.0), footprint(rng, 6.0)
        gap, touching = measure(first, second, box)
        assert gap == pytest.approx(theirs.distance(other), abs=1e-5)
        assert touching == theirs.intersects(body)
        gaps.append(gap)
        contacts.append(touching)
    assert 40 < np.count_nonzero(gaps) < 360 and sum(contacts) > 20


def test_a_shape_within_another_has_no_gap():
    outer, inner = np.empty((2, 5, 2))
    write_box((0.0, 0.0, 1.0, 0.0, 5.0, 5.0), outer)
    write_box(small := (1.0, 1.0, 1.0, 0.0, 0.2, 0.2), inner)
    assert measure(outer, inner, small) == (0.0, True) and measure(inner, outer, small)[0] == 0.0


def test_a_zigzag_stays_within_the_room_that_it_is_given():
    line, room = np.column_stack([np.arange(300) % 2, 0.01 * np.arange(300)]), np.full((MOST_POINTS + 1, 2), 7.0)
    assert write_shape((0.0, 0.0, 1.0, 0.0, 2.0, 1.0), line, room[:-1]) <= MOST_POINTS
    assert room[-1].tolist() == [7.0, 7.0]


def test_spacing_keeps_each_lines_course():
    lines = [[[0, 0, 0], [2.5, 0, 5], [2.5, 0, 5], [2.5, 0.5, 5]], np.zeros((0, 3)), [[9, 9, 0], [9, 10, 0]]]
    first, empty, last = with_spacing(Polylines.of(lines, 3), 1.0)
    np.testing.assert_allclose(arc_lengths(first), [0, 2.5 / 3, 5 / 3, 2.5, 3])
    np.testing.assert_allclose(first[:, 2], [0, 5 / 3, 10 / 3, 5, 5])
    assert not len(empty) and last.tolist() == lines[2]
