"""Training's speed on the CPU and on a GPU, at the commands' default settings.

    python benchmarks/devices.py [NAME...] [--seconds 6] [--workers 8] [--devices cpu cuda]

A figure is the steps a second of one run, after its first third, in which kernels load and buffers fill. A step of `il`
or `reward-model` is an update. The others' steps are the simulator's.
"""

from __future__ import annotations

import argparse
import tempfile
from typing import Any

import driving

RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "il": ("il", {}),
    "il-camera": ("il", {"network": "camera"}),
    "ppo": ("ppo", {"init": "learned"}),
    "grpo": ("grpo", {"init": "learned"}),
    "sac": ("sac", {}),
    "diffusion": ("grpo", {"network": "diffusion", "preset": "pdms", "scenes": "city-train"}),
    "tokens": ("grpo", {"network": "tokens", "preset": "pdms", "scenes": "city-train"}),
    "reward-model": ("reward-model", {}),
    "dreamer": ("dreamer", {}),
}


def steps_a_second(name: str, device: str, precision: str | None, seconds: float, workers: int) -> float:
    (algorithm, options), points = RUNS[name], []

    def watch(point: dict[str, float]) -> bool:
        points.append((point["steps"], point["seconds"]))
        return point["seconds"] - points[0][1] < seconds or len(points) < 3

    settings = {"evaluations": 0, **({"precision": precision} if precision else {})}
    options = {**options, "settings": settings, "device": device, "workers": workers, "progress": False}
    with tempfile.TemporaryDirectory() as folder:
        driving.train(algorithm, out=folder, minutes=1 + seconds / 60, callback=watch, **options)
    (first_steps, first_seconds), (steps, spent) = points[len(points) // 3], points[-1]
    return (steps - first_steps) / (spent - first_seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(RUNS), metavar="NAME", help=", ".join(RUNS))
    parser.add_argument("--seconds", type=float, default=6.0)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--devices", nargs="+", default=["cpu", "cuda"])
    args = parser.parse_args()
    for name in args.names:
        for device in args.devices:
            # The CPU keeps its default precision, and some algorithms have only one.
            for precision in (
                [None] if device == "cpu" or RUNS[name][0] not in ("il", "ppo", "grpo") else ["float32", "bfloat16"]
            ):
                speed = steps_a_second(name, device, precision, args.seconds, args.workers)
                print(f"{name} on {device}, {precision or 'default'}: {speed:,.1f} steps a second", flush=True)


if __name__ == "__main__":
    main()
