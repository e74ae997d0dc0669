"""Time a benchmark of saved plans on as many tokens as navtest has.

    python benchmarks/navtest_size.py CACHE FOLDER [--tokens 12000] [--converted 12000] [--navsim PYTHON]

CACHE's entries are repeated under new tokens, and --converted of them are converted. A store keeps equal blobs once, so
it is then written again with a copy for each token, and with tokens 0.5 s apart in logs of 90, as a real one has them.
PYTHON has the cache's NAVSIM, and times the loop of its run_pdm_score, without the agent, on 30 of the tokens.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

LOG_SIZE = 90


def timed(*arguments: object) -> dict[str, float]:
    """Of a command of ours, from the interpreter's start to its exit."""

    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    began, used = time.perf_counter(), cpu()
    subprocess.run([sys.executable, "-m", "driving", *map(str, arguments)], check=True, stdout=sys.stderr)
    return {"seconds": round(time.perf_counter() - began, 1), "cpu_seconds": round(cpu() - used, 1)}


def spread(source: Path, target: Path, count: int) -> list[str]:
    from driving.scene.store import Store, StoreWriter

    store, tokens = Store(source), [f"{number:016x}" for number in range(count)]
    writer, entries = StoreWriter(target, {"prepared": store.header["prepared"]}), list(store.entries.values())
    for number, token in enumerate(tokens):
        entry = entries[number % len(entries)]
        writer._known.clear()
        spans = [writer.put(store.blob(span).tobytes()) for span in (entry["scene"], entry["map"], *entry["frames"][0])]
        facts = {**entry["token"], "log": str(number // LOG_SIZE), "time_us": 500_000 * number}
        blobs = {"scene": spans[0], "map": spans[1], "frames": [spans[2:]]}
        writer.commit({**entry, **blobs, "id": token, "rank": number, "token": facts})
    writer.close(True)
    return tokens


def official_loop(cache: Path) -> None:
    """CPU milliseconds a token, in NAVSIM's interpreter."""
    import lzma
    import pickle

    import numpy as np
    from navsim.common.dataclasses import Trajectory
    from navsim.evaluate import pdm_score as official
    from nuplan.planning.simulation.trajectory.trajectory_sampling import TrajectorySampling

    sampling, plan = TrajectorySampling(num_poses=40, interval_length=0.1), np.outer(np.arange(1, 9), [4.0, 0, 0])
    tools = [official.PDMSimulator(sampling), official.PDMScorer(sampling)]
    if hasattr(official, "SceneFrameType"):
        from navsim.traffic_agents_policies.log_replay_traffic_agents import LogReplayTrafficAgents

        tools.append(LogReplayTrafficAgents(sampling))
    paths, began = sorted(cache.rglob("metric_cache.pkl"))[:30], time.process_time()
    for path in paths:
        with lzma.open(path) as file:
            official.pdm_score(pickle.load(file), Trajectory(plan), sampling, *tools)
    print(round(1e3 * (time.process_time() - began) / len(paths), 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cache", type=Path)
    parser.add_argument("folder", type=Path, nargs="?", help="without it, time NAVSIM's loop in this interpreter")
    parser.add_argument("--tokens", type=int, default=12_000)
    parser.add_argument("--converted", type=int, default=12_000)
    parser.add_argument("--navsim")
    args = parser.parse_args()
    if args.folder is None:
        return official_loop(args.cache)
    import numpy as np

    entries, cache, store = sorted(args.cache.rglob("metric_cache.pkl")), args.folder / "cache", args.folder / "store"
    for number in range(args.converted):
        folder = cache / f"{number // LOG_SIZE:04}" / "unknown" / f"{number:016x}"
        folder.mkdir(parents=True)
        shutil.copyfile(entries[number % len(entries)], folder / "metric_cache.pkl")
    found = {"convert": timed("data", "convert", cache, "--out", args.folder / "converted")}
    tokens = spread(args.folder / "converted", store, args.tokens)
    plans = np.random.default_rng(0).normal([4.0, 0, 0], [0.3, 0.1, 0.01], (len(tokens), 8, 3)).cumsum(1)
    np.savez(args.folder / "plans.npz", **dict(zip(tokens, plans)))
    os.sync()
    flags = "--mode=one-shot", f"--planner={args.folder / 'plans.npz'}", f"--out={args.folder / 'run'}"
    found |= {"bench": timed("bench", store, *flags), "store_gb": round((store / "data.bin").stat().st_size / 1e9, 2)}
    if args.navsim:
        found["navsim_ms_a_token"] = float(subprocess.check_output([args.navsim, __file__, cache]).split()[-1])
    print(json.dumps({"tokens": args.tokens, "converted": args.converted, **found}))


if __name__ == "__main__":
    main()
