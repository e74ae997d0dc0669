"""How the self-play policy drives in unseen cities, and how fast it trains.

    python benchmarks/self_play.py [--seed N] [--policy RUN] [--parts NAME...] [--logs SCENES...] [--carla DIR]

| Part | |
| --- | --- |
| `rates` | The shares of agents that reach their goal, collide, leave the road or run out of time, in `city-val`'s worlds. With `--logs` and `--carla`, the folder of Bench2Drive's routes and of the towns' `maps`, on their maps too. |
| `styles` | What raising one weight to 4 changes, with a 95% interval that is paired by world. |
| `scaling` | The time of a step with ten times the agents, on a grid of streets that is large enough for them to spread out. `crowding` is the same in cities, where they cannot. |
| `speed` | Steps a second of `train selfplay`, against `train ppo` of the first release. Run it in a git checkout. |

Time things on an idle machine. Only worlds in which all 16 agents found room count in `city-val`. There every goal is
100 m or more from its start, in a straight line, and its route leads through a junction.
"""  # noqa: E501

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from lab import curves
from training import ROOT, checkout

import driving
from driving.models.selfplay_files import EVERY, load_selfplay, selfplay_file
from driving.runs.statistics import interval
from driving.simulators.vector.multi_agent.outcomes import drive_to_the_end, rates
from driving.simulators.vector.multi_agent.trips import NEAREST_GOAL

AGENTS, RAISED = 16, 4.0
PARTS = ("rates", "styles", "scaling", "speed")
STYLES = {"comfort": "jerk", "progress": "speed", "collision": "gap"}
FOLLOWING = 30.0  # m, within which a gap counts


def worlds_of(scenes, seed, agents=AGENTS):
    return driving.MultiAgentSimulator(list(scenes), agents, action="offset", seed=seed)


def cities(count, seed):
    simulator = worlds_of(driving.load_scenes("suite:city-val", only="Plain", limit=count, seed=seed), seed)
    far = [math.dist(*simulator.route(row, 0)[[0, -1], :2]) >= NEAREST_GOAL for row in range(len(simulator))]
    return simulator.fork((simulator.status == driving.AgentStatus.DRIVING).all(1) & far)


def outcomes(simulator, policy):
    endings = drive_to_the_end(simulator, policy)
    return {**rates(endings), "worlds": len(simulator), "agents": int(np.count_nonzero(endings))}


def manners(simulator, policy):
    """By world, the means over agents and decisions: of the jerk (m/s³), the speed (m/s) and the gap ahead (m)."""
    sums, counts = np.zeros((2, len(STYLES), len(simulator)))
    simulator.reset()
    while not simulator.done.all():
        before = simulator.states[..., 4]
        simulator.step_by(policy)
        going, states, gaps = simulator.status == driving.AgentStatus.DRIVING, simulator.states, simulator.gaps
        moving = going & (states[..., 3] > 1.0)  # or standing longer would pass for comfort
        jerks, follows = np.abs(states[..., 4] - before) / (0.1 * EVERY), moving & (gaps < FOLLOWING)
        for n, (values, counted) in enumerate([(jerks, moving), (states[..., 3], going), (gaps, follows)]):
            sums[n] += np.where(counted, values, 0.0).sum(1)
            counts[n] += counted.sum(1)
    return dict(zip(STYLES.values(), sums / np.maximum(counts, 1)))


def styles(simulator, path):
    usual, figures = manners(simulator, load_selfplay(path, {})), {}
    for weight, measure in STYLES.items():
        raised = manners(simulator, load_selfplay(path, {weight: RAISED}))[measure]
        bounds = interval((raised - usual[measure]).tolist(), [str(n) for n in range(len(raised))])
        figures[weight] = {"measure": measure, "usual": usual[measure].mean(), "raised": raised.mean()}
        figures[weight].update(interval=bounds, **rates(simulator.status))
    return figures


def grid_city(blocks=20, side=90.0):
    """Two-way streets that cross on a square grid, with nobody in them."""
    lines, links, inside, cuts = [], [], [], np.arange(blocks + 1)[:, None] * side + [-8.0, 8.0]
    for street in side * np.arange(1, blocks):
        for along, across in (([1, 0], [0, 1]), ([0, 1], [-1, 0])):
            for way in (1, -1):
                for n, ends in enumerate(zip(*(cuts.ravel()[::way][part] for part in (slice(-1), slice(1, None))))):
                    links += [(len(lines) - 1, len(lines))] * (n > 0)
                    lines.append(np.outer(ends, along) + street * np.abs(across) - 1.75 * way * np.array(across))
                    inside.append(n % 2 == 0)
    road_map = driving.RoadMap(driving.Lanes(lines, links=links, in_junction=inside))
    ego = np.column_stack(
        [np.linspace(10 * side + 10, 11 * side + 40, 200), np.full(200, 10 * side - 1.75), np.zeros(200)]
    )
    return driving.Scene("grid", ego, road_map, driving.derive_route(road_map, ego[20:]))


def scaling(scenes, policy, seed, counts):
    """Microseconds for a step of one world, on one thread, with the network. Each is the best of several, in turns.

    Both batches have the same total of agents, each with a route of its own, and so take the same memory.
    """
    options, times = {"action": "offset", "respawn": True, "seed": seed, "threads": 1}, dict.fromkeys(counts, math.inf)
    batches = [
        [replace(one, id=f"{one.id}-{n}") for one in scenes for n in range(counts[1] // count)] for count in counts
    ]
    simulators = [driving.MultiAgentSimulator(batch, count, **options) for batch, count in zip(batches, counts)]
    for _ in range(9):
        for count, simulator in zip(counts, simulators):
            simulator.reset()
            began = time.perf_counter()
            for _ in range(40):
                simulator.step_by(policy)
            times[count] = min(times[count], 1e6 * (time.perf_counter() - began) / (len(simulator) * 40 * EVERY))
    agents = [np.count_nonzero(simulator.status) / len(simulator) for simulator in simulators]
    return {"agents": agents, "microseconds": list(times.values()), "ratio": times[counts[1]] / times[counts[0]]}


def speed(minutes, seed, baseline):
    """Both train with their defaults on two threads, one after the other. Making scenes and updating are included."""
    speeds = {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name, source, init in (
            ("ppo", checkout(baseline, folder / "old"), ["--init", "learned"]),
            ("selfplay", ROOT, []),
        ):
            for length in (["--steps", 2000], ["--minutes", minutes]):  # the first compiles the kernels
                flags = [
                    "--out",
                    folder / name,
                    "--overwrite",
                    "--set",
                    "evaluations=0",
                    "--workers",
                    2,
                    "--seed",
                    seed,
                ]
                command = [sys.executable, "-m", "driving", "train", name, *init, *flags, *length]
                subprocess.run(list(map(str, command)), cwd=source, check=True, stdout=sys.stderr)
            last = curves(folder / name)[-1]
            speeds[name] = last["steps"] / last["seconds"]
    return {"steps_per_second": speeds, "train_speedup": speeds["selfplay"] / speeds["ppo"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--policy", default="selfplay")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--worlds", type=int, default=300)
    parser.add_argument("--logs", nargs="+")
    parser.add_argument("--carla", type=Path)
    parser.add_argument("--minutes", type=float, default=0.75, help="of each training")
    parser.add_argument("--baseline", default="34f4b51")
    arguments = parser.parse_args()
    seed, parts, path = arguments.seed, arguments.parts, selfplay_file(arguments.policy)
    if path is None:
        parser.error("--policy must be selfplay, or the folder of `driving train selfplay`")
    policy, figures = load_selfplay(path, {}), {}
    simulator = cities(arguments.worlds, seed) if {"rates", "styles"} & set(parts) else None
    if "rates" in parts:
        figures.update(outcomes(simulator, policy))
        if arguments.logs:
            figures["logs"] = outcomes(worlds_of(driving.load_scenes(arguments.logs, other_egos=True), seed), policy)
        if arguments.carla:
            routes = driving.load_scenes(
                next(arguments.carla.rglob("bench2drive220.xml")), maps=arguments.carla / "maps"
            )
            figures["towns"] = outcomes(worlds_of(routes, seed), policy)
    if "styles" in parts:
        figures["styles"] = styles(simulator, path)
    if "scaling" in parts:
        scenes = list(driving.load_scenes("suite:city-val", only="Plain", limit=30, seed=seed))
        figures["scaling"] = scaling([grid_city()] * 10, policy, seed, (16, 160))
        figures["crowding"] = scaling(scenes, policy, seed, (5, 50))
    if "speed" in parts:
        figures.update(speed(arguments.minutes, seed, arguments.baseline))
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
