"""Answers land on their own transitions, however late, and nobody waits for them."""

import os
import signal
import time

import numpy as np
import pytest
from gymnasium.spaces import Box

import driving
from driving.rewards.semantic.estimator import estimates
from driving.support.service import Pace, Service
from driving.training.common.replay import LateRewardBuffer
from tests.semantic.stand_ins import Doubler


@pytest.fixture
def start(monkeypatch):
    monkeypatch.setattr("driving.support.service._MOST_RECORDS", 50)
    started = []

    def service(*arguments, **pace):
        fields = {"number": (float, ())}
        started.append(Service(Doubler, arguments, fields, 2, Pace(**pace), np.random.default_rng(0)))
        return started[-1]

    yield service
    for one in started:
        one.close()


def offer(service, numbers, ids=None):
    numbers = np.array(numbers)
    chosen = service.admit(len(numbers))
    service.submit((numbers if ids is None else np.array(ids))[chosen], {"number": numbers[chosen]})
    return numbers[chosen].tolist()


def gather(service, enough):
    found, deadline = {}, time.monotonic() + 120
    while not enough(found):
        assert time.monotonic() < deadline, found
        ids, answers = service.collect()
        assert not set(ids.tolist()) & set(found)
        found.update(zip(ids.tolist(), answers.tolist()))
        time.sleep(0.002)
    return found


@pytest.mark.parametrize("synchronous", [False, True])
def test_answers_keep_their_ids_around_the_ring(start, synchronous):
    service, answered = start(synchronous=synchronous, batch_size=7, lag=1e6), 0
    for first in range(0, 600, 20):
        asked = offer(service, range(first, first + 20))
        found = gather(service, lambda found, asked=asked: len(found) == len(asked))
        assert {key: value[0] for key, value in found.items()} == {number: 2 * number for number in asked}
        assert all(size <= (20 if synchronous else 7) for _, size in found.values())
        answered += len(found)
    assert service.figures()["coverage"] == answered / 600 and answered >= (600 if synchronous else 300)


def test_a_batch_goes_by_size_or_by_time(start):
    by_time, by_size = start(batch_size=1000, wait=0.01), start(batch_size=2, wait=1e6)
    assert offer(by_time, [5]) == [5] and gather(by_time, len) == {5: [10, 1]}
    assert offer(by_size, [5]) + offer(by_size, [6]) == [5, 6] and gather(by_size, len) == {5: [10, 2], 6: [12, 2]}


def test_a_model_that_is_stuck_holds_nobody_up_and_then_gets_a_fair_sample(start, tmp_path):
    service = start(tmp_path / "go", lag=1e6)
    assert sum(len(offer(service, range(10))) for _ in range(1000)) == 2 and not len(service.collect()[0])
    (tmp_path / "go").touch()
    gather(service, lambda found: len(found) == 2)
    counts = np.bincount(np.concatenate([service.admit(100) for _ in range(2000)]))
    assert counts.sum() == 25 * 2000 and np.abs(counts - 500).max() < 90


def test_a_killed_worker_restarts_and_a_fault_costs_only_its_own_answer(start):
    service = start(lag=1e6)
    first = service.about
    os.kill(first, signal.SIGKILL)
    offer(service, [1])
    assert gather(service, len) == {1: [2, 1]} and service.restarts == 1 and service.about != first
    offer(service, [-1], [2])
    assert gather(service, lambda _: service.restarts == 2) == {}
    offer(service, [3, -2, 5], [3, 4, 5])
    assert list(gather(service, lambda found: len(found) == 2 and service.faults["minus two"])) == [3, 5]
    assert service.faults["the model's process ended its process with status 3"] == 1


def test_a_worker_that_always_dies_is_an_error(start):
    service = start()
    with pytest.raises(driving.InputError, match="4 times in a row"):
        for lost in range(1, 5):
            offer(service, [-1])
            gather(service, lambda _, lost=lost: service.restarts == lost)


@pytest.mark.parametrize("seed", range(5))
def test_late_and_reordered_answers_land_across_the_replay_buffers_wrap(seed):
    rng, rows, pending, answered = np.random.default_rng(seed), 3, [], set()
    buffer = LateRewardBuffer(20, Box(0, 1e6, (1,)), Box(-1, 1, (2,)), device="cpu", n_envs=rows, awaits_rewards=True)
    for _ in range(60):
        ids = buffer.added + np.arange(rows)
        buffer.add(ids[:, None], ids[:, None], np.zeros((rows, 2)), np.full(rows, 0.5), np.zeros(rows), [])
        pending = rng.permutation([*pending, *ids]).astype(int)
        now, pending = np.split(pending, [rng.integers(min(len(pending), 6) + 1)])
        buffer.fill_rewards(now, 1000.0 * now)
        buffer.fill_labels(now, np.column_stack([now, -now]))
        answered |= set(now.tolist())
        held, written = buffer.observations[: buffer.size(), :, 0], slice(buffer.size())
        whole = np.isin(held, list(answered))
        assert (buffer.scored[written] == whole).all() and (buffer.labelled[written] == whole).all()
        assert (buffer.rewards[written] == 0.5 + 1000 * held * whole).all()
        assert (buffer.labels[written][whole, 1] == -held[whole]).all()
        index = buffer.draw(buffer.scored, 50, rng)
        assert index is None or set(buffer.observations[index].ravel()) <= answered


def test_estimates_from_a_sample_have_no_bias():
    rng = np.random.default_rng(0)
    values, counts = rng.random((4, 6, 1)), [6, 1, 3, 2]

    def once():
        scored = np.array([rng.permutation(6) < count for count in counts])
        return estimates(np.where(scored[..., None], values, np.nan), scored, np.full(4, 6), np.array([0.3]))

    assert np.abs(np.mean([once() for _ in range(20_000)], axis=0) - values).max() < 0.04
    assert np.allclose(estimates(values, np.ones((4, 6), bool), np.full(4, 6), np.zeros(1)), values)
    # A step with no score is made up for by the next that has one.
    scored = np.array([[False, False], [True, False]])
    assert estimates(np.ones((2, 2, 1)), scored, np.full(2, 2), np.zeros(1)).sum() == 4
