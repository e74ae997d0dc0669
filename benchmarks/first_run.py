"""Time `make bench` in a fresh clone, and see how a run grows with the number of scenes. Needs Linux or macOS.

python benchmarks/first_run.py
"""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path


def measure(command: list[str], folder: Path) -> dict[str, float]:
    """Wall time, the longest silence, and the peak memory of the largest process."""
    environment = {**os.environ, "DRIVING_HOME": str(folder.parent / "home"), "PIP_NO_CACHE_DIR": "1"}
    times = [time.perf_counter()]
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    while process.stdout.read1():
        times.append(time.perf_counter())
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed")
    times.append(time.perf_counter())
    silence = max(later - earlier for earlier, later in zip(times, times[1:]))
    megabytes = usage.ru_maxrss / (1e6 if os.uname().sysname == "Darwin" else 1e3)
    return {"seconds": round(times[-1] - times[0], 2), "longest_silence": round(silence, 1), "mb": round(megabytes)}


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        clone = Path(temporary, "clone")
        subprocess.run(["git", "clone", "--quiet", str(Path(__file__).parents[1]), str(clone)], check=True)
        driving = str(clone / ".venv" / "bin" / "driving")
        commands = {
            "first": ["make", "bench"],
            "second": ["make", "bench"],
            "help": [driving, "--help"],
            "32_scenes": [driving, "bench", "--limit", "32"],
            "320_scenes": [driving, "bench", "--limit", "320"],
        }
        print(json.dumps({name: measure(command, clone) for name, command in commands.items()}))


if __name__ == "__main__":
    main()
