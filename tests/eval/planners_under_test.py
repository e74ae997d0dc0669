"""Planners for the tests of whole runs."""

import ctypes
import os
import re
import sys
import time
from pathlib import Path

import numpy as np

TIMES = 0.5 * np.arange(1, 9)


class Noisy:
    """Uses numpy's global generator, and keeps state."""

    def __init__(self, log=None, stall_at=None):
        self.stall_at = stall_at
        if log:
            with open(log, "a") as file:
                file.write(f"{os.getpid()}\n")

    def reset(self):
        self.calls = 0

    def plan(self, observation):
        self.calls += 1
        if observation.scene_id == self.stall_at and Path("stall").exists():
            Path("stalled").write_text(str(os.getpid()))
            time.sleep(600)
        return observation.route_ahead(TIMES * (6 + self.calls / 100 + np.random.rand()))


def _misbehave(observation):
    print("planners may print")
    good = np.outer(TIMES, [observation.speed, 0, 0])
    return {
        "raises": lambda: 1 / 0,
        "exits": lambda: sys.exit(3),
        "dies": lambda: os._exit(7),
        "segfaults": lambda: ctypes.string_at(0),
        "hangs": lambda: re.match(r"(a+)+$", "a" * 80 + "b"),  # and holds the GIL
        "nan": lambda: good * np.nan,
        "shape": lambda: good[:5],
        "none": lambda: None,
    }.get(observation.scene_id, lambda: good)()


class Faulty:
    """Fails in the way that the scene's id says."""

    def plan(self, observation):
        return _misbehave(observation)


class DiesReading(Faulty):
    """Its worker ends while it reads the scene "unreadable", as it would when out of memory."""

    def __init__(self):
        from driving.scenarios.loader import Loader

        load = Loader.load
        Loader.load = lambda self, ref: os._exit(7) if ref.id == "unreadable" else load(self, ref)


class FaultyBatch:
    def plan_batch(self, observations):
        return [_misbehave(observation) for observation in observations]


class Batched:
    def plan_batch(self, observations):
        with open("batches", "a") as file:
            file.write(f"{len(observations)}\n")
        speeds = [np.random.default_rng(seen.seed).uniform(5, 9) for seen in observations]
        return np.array([seen.route_ahead(TIMES * speed) for seen, speed in zip(observations, speeds)])
