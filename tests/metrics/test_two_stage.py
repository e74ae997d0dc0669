"""The aggregation of two stages, against the values that the official NAVSIM code gave."""

import numba
import numpy as np

from driving.compiled.wide import scratch_table, splat
from driving.geometry import vehicle
from driving.metrics.pdm.comfort import consistent
from driving.metrics.pdm.frame import STATES
from driving.metrics.pdm.motion import ACCELERATION, HEADING, MOTION_ROWS
from driving.metrics.pdm.prepare import prepare
from driving.metrics.pdm.two_stage import COLUMNS, aggregate, start_weights
from tests.builders import straight_scene


@numba.njit
def _consistent(frame, states):
    now = scratch_table(splat(0.0), MOTION_ROWS, STATES)
    earlier = scratch_table(splat(0.0), MOTION_ROWS, STATES)
    for k in range(STATES):
        now[ACCELERATION, k] = splat(states[0, k, vehicle.AX])
        now[HEADING, k] = splat(states[0, k, vehicle.HEADING])
        earlier[ACCELERATION, k] = splat(states[1, k, vehicle.AX])
        earlier[HEADING, k] = splat(states[1, k, vehicle.HEADING])
    return consistent(frame, now, earlier) & 1


def extended_comfort(frame, states):
    """Of two sides' simulated states (2, 41, 11), by the scorer's own kernel."""
    states = states.copy()
    states[..., vehicle.HEADING] = np.unwrap(states[..., vehicle.HEADING])
    frame.ego[:] = states[0, 0]
    return _consistent(frame, states)


def test_the_official_aggregation(data):
    official, frame = dict(np.load(data / "pdm" / "two_stage.npz")), prepare(straight_scene()).frame
    assert tuple(official["columns"]) == COLUMNS
    order = np.lexsort((official["pair"], official["side"]))
    groups = []
    for number, combined in enumerate(official["group_combined"]):
        rows = order[official["group"][order] == number].reshape(2, -1)
        comfort = np.array([extended_comfort(frame, official["states"][pair]) for pair in rows.T])
        ends, starts = official["end_xy"][rows[:, 0]], official["start_xy"][rows[:, 1:]]
        groups.append(group := aggregate(official["sub_scores"][rows], comfort, ends, starts))
        assert np.array_equal(group.frames[..., -2], official["ec"][rows])
        assert np.abs(group.frames[..., -1] - official["epdms"][rows]).max() < 1e-9
        assert np.abs(group.weights - official["weight"][rows[:, 1:]]).max() < 1e-9
        assert np.abs(group.combined - combined).max() < 1e-9
    assert len(groups) == 8
    for name in ("stage_one", "stage_two", "combined"):
        ours = np.reshape([getattr(group, name) for group in groups], (-1, len(COLUMNS))).mean(0)
        assert np.abs(ours - official[name]).max() < 1e-9, name


def test_weights_favour_the_nearest_start_or_are_equal():
    rng = np.random.default_rng(0)
    ends, starts = rng.normal(5000, 3, (500, 2)), rng.normal(5000, 2, (500, 7, 2))
    weights, gaps = start_weights(ends, starts), np.linalg.norm(starts - ends[:, None], axis=-1)
    near, far = gaps.min(1) < 1.9, gaps.min(1) > 2.1
    assert min(near.sum(), far.sum()) > 100 and np.allclose(weights.sum(1), 1)
    assert (weights[near].argmax(1) == gaps[near].argmin(1)).all() and (weights[far] == 1 / 7).all()


def test_perfect_frames_score_exactly_one():
    rng = np.random.default_rng(0)
    for _ in range(50):
        group = aggregate(np.ones((2, 13, 8)), np.ones(13), np.zeros((2, 2)), rng.normal(0, 0.5, (2, 12, 2)))
        assert (group.combined == 1).all()
