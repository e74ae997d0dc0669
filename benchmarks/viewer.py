"""How soon `driving view` shows a run's list, and then a scene, in Chromium.

python benchmarks/viewer.py [RUN] [--scenes 10000] [--opened 30] [--repeats 3]

Without RUN it benchmarks constant-velocity on that many demo scenes first. The browser is running before the command
starts. Scenes are drawn at random and opened without a pause, so none has been read ahead.
"""

from __future__ import annotations

import argparse
import json
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, sync_playwright

import driving
from driving.runs.folder import read_results

# Each resolves once the browser has painted.
UNTIL = """async (selector) => {
  while (!document.querySelector(selector)) await new Promise((resume) => setTimeout(resume, 2));
  await new Promise((resume) => requestAnimationFrame(() => setTimeout(resume)));
}"""
OPEN = f"""async (id) => {{
  const began = performance.now();
  await new Promise((resume) => {{
    addEventListener("hashchange", resume, {{ once: true }});
    location.hash = new URLSearchParams({{ scene: id }});
  }});
  await ({UNTIL})("main[aria-busy=false]");
  const played = document.querySelector("#drive:not([hidden]) canvas");
  if (!played || document.querySelector("h1").textContent !== id) throw new Error(`${{id}} has no replay`);
  return (performance.now() - began) / 1000;
}}"""


def measure(browser: Browser, run: Path, ids: list[str]) -> dict[str, Any]:
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    began = time.perf_counter()
    command = [sys.executable, "-m", "driving", "view", str(run), "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            (url,) = re.findall(r"http://\S+", process.stdout.readline())
            listening = time.perf_counter()
            page.goto(url, wait_until="commit")
            page.evaluate(UNTIL, ".row")
            listed = time.perf_counter()
            page.evaluate(UNTIL, "main[aria-busy=false]")
            first = time.perf_counter()
            shown = page.locator("h1").inner_text()
            scenes = [page.evaluate(OPEN, name) for name in ids if name != shown]
        finally:
            page.close()
            process.terminate()
    return {
        "command_to_list": listed - began,
        "page_to_list": listed - listening,
        "list_to_first_scene": first - listed,
        "scenes": scenes,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", nargs="?", type=Path)
    parser.add_argument("--scenes", type=int, default=10_000, help="in the run that is made if none is given")
    parser.add_argument("--opened", type=int, default=30, help="scenes to open after each start")
    parser.add_argument("--repeats", type=int, default=3, help="starts of the command")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        run = options.run or Path(scratch, "run")
        if options.run is None:
            driving.bench("suite:demo", "constant-velocity", limit=options.scenes, out=run)
        entries = read_results(run)["scenes"]
        driven, rng = [entry["id"] for entry in entries if entry["status"] == "ok"], random.Random(0)
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        starts = [
            measure(browser, run, rng.sample(driven, min(options.opened, len(driven)))) for _ in range(options.repeats)
        ]
    seconds = {key: [start[key] for start in starts] for key in starts[0] if key != "scenes"}
    seconds["other_scenes"] = [its for start in starts for its in start["scenes"]]
    figures = {
        key: {"median": round(statistics.median(values), 3), "most": round(max(values), 3)}
        for key, values in seconds.items()
        if values
    }
    print(json.dumps({"scenes": len(entries), "seconds": figures}))


if __name__ == "__main__":
    main()
