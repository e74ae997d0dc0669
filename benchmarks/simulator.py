"""Ego steps a second on one thread, with collision, off-road and the vector observation at every step.

    python benchmarks/simulator.py SCENES...

Each ego repeats the controls of the logged drive, so it moves through its scene as a policy's would.
"""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Iterator
from itertools import islice

import numpy as np

import driving
from driving.geometry.vehicle import AX, STEERING
from driving.planners.builtin import LogReplay, PdmClosed


def logged_controls(scene: driving.Scene) -> np.ndarray:
    """(steps, 2) the controls behind log-replay's rollout, by undoing the vehicle's two lags."""
    simulator = driving.VectorSimulator([scene])
    while not simulator.done[0]:
        simulator.step([LogReplay().plan_privileged(scene, simulator.rollout())])
    ego = simulator.rollout().ego
    return ego[:-1, [AX, STEERING]] + np.diff(ego[:, [AX, STEERING]], axis=0) * [3.0, 1.5]


def batch_with_controls(scenes: list[driving.Scene], batch: int) -> tuple[list[driving.Scene], np.ndarray]:
    """The scenes in turn, and their controls (batch, steps, 2)."""
    longest, chosen = max(scene.steps for scene in scenes), np.arange(batch) % len(scenes)
    controls = np.array([np.pad(logged_controls(s), ((0, longest - s.steps), (0, 0))) for s in scenes])
    return [scenes[i] for i in chosen], controls[chosen]


def rates(rows: list[driving.Scene], actions: np.ndarray, traffic: str, threads: int = 1) -> Iterator[float]:
    """Steps a second, over 300 steps at a time. Rows start again as they end, and those resets are timed too."""
    simulator = driving.VectorSimulator(rows, traffic=traffic, threads=threads, record=False)
    everyone, step = np.arange(len(rows)), np.zeros(len(rows), int)
    while True:
        began = time.perf_counter()
        for _ in range(300):
            simulator.step(actions[everyone, step])
            step += 1
            done = simulator.done
            if done.any():
                simulator.reset(done)
                step[done] = 0
        yield 300 * len(rows) / (time.perf_counter() - began)


def steps_per_second(rows: list[driving.Scene], actions: np.ndarray, traffic: str, threads: int = 1) -> float:
    return float(np.median(list(islice(rates(rows, actions, traffic, threads), 7))))


def pdm_closed_ms(scenes: list[driving.Scene]) -> np.ndarray:
    times = []
    for scene in scenes:
        simulator, planner = driving.VectorSimulator([scene]), PdmClosed()
        planner.plan(simulator.observe())
        while not simulator.done[0]:
            observation, began = simulator.observe(), time.perf_counter()
            plan = planner.plan(observation)
            times.append(1e3 * (time.perf_counter() - began))
            simulator.step([plan])
    return np.array(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", nargs="+")
    parser.add_argument("--batch", type=int, default=256)
    args = parser.parse_args()
    scenes = driving.load_scenes(args.scenes, limit=args.batch if args.scenes != ["demo"] else None)
    print(f"{len(scenes)} scenes with {np.mean([len(scene.tracks) for scene in scenes]):.0f} tracks on average")
    rows, controls = batch_with_controls(scenes, args.batch)
    result = {f"{traffic}_steps_per_s": steps_per_second(rows, controls, traffic) for traffic in ("replay", "idm")}
    print(f"replay on two threads: {steps_per_second(rows, controls, 'replay', 2):,.0f} steps a second")
    plans = np.zeros((*controls.shape[:2], 8, 3))
    plans[..., 0] = 4.0 * np.arange(1, 9)
    print(f"replay, tracking a plan at 8 m/s: {steps_per_second(rows, plans, 'replay'):,.0f} steps a second")
    times = pdm_closed_ms(scenes[:20])
    print(f"pdm-closed plans in {times.mean():.2f} ms on average; 99% within {np.percentile(times, 99):.2f} ms")
    print(json.dumps(result))


if __name__ == "__main__":
    main()
