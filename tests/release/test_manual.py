"""Every block of the README and the manual runs, at a small size, in a folder that has what its page speaks of."""

import contextlib
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import typer

import driving
from driving.cli.main import app
from driving.rewards.reward import Reward
from driving.support.settings import checked_settings
from driving.training.config import read_config
from driving.training.registry import ALGORITHMS
from tests import carla_files, nuplan_files
from tests.leaderboards.serving import served
from tests.semantic.stand_ins import endpoint, said, write_tiny_language_model
from tests.splats.logs import write_kitti

ROOT = Path(__file__).parents[2]
# These need a server, a GPU, a download or another's code, or never end, so only their flags are checked here. Other
# tests run them, against stand-ins where they must.
ONLY_PARSED = re.compile(
    r"data fetch|--simulator carla|team_code|\.yaml|navhard|leaderboard serve|--ray|postgresql:|train clip|--positive"
    r"|^view |py123d|SmolVLM"
)
SMALLER = {
    r"--minutes \d+": "",
    r"--limit \d+": "",
    r"--gpus \S+": "",
    r"path/to/env": sys.prefix,
    r"(path/to|/data)/(av2|logs|test)": "logs",
    r"http://(127\.0\.0\.1|board\.lab\.example):8000": "{leaderboard}",
    r"http://localhost:11434/v1": "{endpoint}",
    r"train language(?!.*--init)": "train language --init talker",
    r"2025[\d.]+csv": "runs/mine/navsim_pdms.csv",
}
BRIEF = "--limit 2 --set evaluations=0 --steps"
ADDED = {
    r"augment.*takeover": "--limit 12",  # enough for the planner to fail in
    r"augment(?!.*takeover)": "--limit 2",
    r"(bench (?!.*(--splat|--only|city-train))|submit (?!.*--board)|leaderboard create|data convert)": "--limit 2",
    r"train (il|reward-model)": f"{BRIEF} 5",
    r"train (grpo (?!rows)|ppo|sac|ranked|specialists|dreamer)": f"{BRIEF} 500",
    r"train (residual|monitor)": f"{BRIEF} 500 --set rows=2",
    r"train grpo rows": "--set evaluations=0 --steps 500",
    r"train dpo pairs": "--set evaluations=0 --steps 5",
    r"train dpo --": "--set evaluations=0 --steps 5 --set rows=16",
    r"bench city-train": "--limit 12",  # enough for the planner to fail in
    r"train language": "--set evaluations=0 --steps 16 --set tokens=8 --set groups=1",
    r"train language(?!.* commentary )": "--limit 2",
    r"train language.*--out runs/talker": "--steps 1000 --set supervised=1 --set learning_rate=3e-3",  # to speak JSON
    r"train traffic": f"{BRIEF} 500 --set imitation_updates=5 --set decisions=16",
    r"train selfplay": f"{BRIEF} 500 --set rows=2",
    r"splat fit": "--steps 10 --set gaussians=2000",
    r"render": "--width 64",
    r"leaderboard create": "--no-baselines",
}
PLANNERS = """
import numpy as np

class MyPlanner:
    def __init__(self, speed=5.0):
        self.speed = speed

    def plan(self, observation):
        return observation.route_ahead(self.speed * 0.5 * np.arange(1, 9))

class MyCameraPlanner(MyPlanner):
    @property
    def cameras(self):
        import driving
        return [driving.Camera("front", 64, 32)]
"""


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def furnish(page, data):
    """Gives the names that the page's Python takes for granted."""
    Path("planners.py").write_text(PLANNERS)
    Path("terms.py").write_text("def keep_right(telemetry): return -telemetry.offset")
    Path("logs").symlink_to(data / "av2/motion-forecasting/val")
    carla_files.write_town(Path("path/to/towns"))
    accident = carla_files.route_xml("2534", scenarios=[carla_files.scenario_xml("Accident", distance=30)])
    carla_files.write_routes(Path("bench2drive220.xml"), carla_files.route_xml("24206"), accident)
    Path("path/to/scenarionet").symlink_to(data / "scenarionet")
    Path("path/to/taf_bw").symlink_to(data / "taf_bw")
    Path("path/to/metric_cache").symlink_to(data / "pdm/metric_cache")
    quiet, ahead = {"limit": 2, "workers": 1, "progress": False}, np.arange(1, 9)[:, None] * [2.0, 0, 0]
    if page in ("README", "language"):
        write_tiny_language_model("talker")
    if page == "benchmark":
        shutil.copytree(driving.bench("demo", "idm", out="runs/before", **quiet)["folder"], "runs/after")
    elif page == "datasets":
        nuplan_files.write_log(Path("path/to/nuplan-v1.1/splits/mini"))
        nuplan_files.write_map(Path("path/to/nuplan-maps-v1.0"))
    elif page == "navsim":
        np.savez("plans.npz", **dict.fromkeys(driving.Scorer("path/to/metric_cache").ids, ahead))
    elif page == "rescore":
        Path("shards").mkdir()
        for name in ("shards/0.json", "results.json"):
            shutil.copy(data / "carla/results/b2d_tfpp_shard0.json", name)
        shutil.copy(data / "carla/results/lb1_autopilot_longest6.json", "longest6.json")
    elif page == "scores":
        driving.convert("demo", "store", **quiet)
        return {"ids": driving.Scorer("store").ids[:1], "plans": ahead[None, None]}
    elif page == "training":  # its logs need a held-out one
        Path("logs").unlink()
        Path("logs").mkdir()
        for name in ("av2", "scenarionet"):
            Path("logs", name).symlink_to(data / name)
        shutil.copytree(ROOT / "examples", "examples")
    elif page == "improving":
        shutil.copytree(ROOT / "examples", "examples")
    elif page == "splats":
        write_kitti(Path("2011_09_26"), 31).rename("2011_09_26/2011_09_26_drive_0009_sync")
        return {"pose": np.eye(4)}
    return {}


def commands(code):
    lines = re.findall(r"^(?:\w+=\S+ |docker compose exec \w+ |.* && )*driving (.*)", code.replace("\\\n", ""), re.M)
    return [re.sub(r"\s+# .*", "", line) for line in [*re.findall(r"^driving (.*) && ", code, re.M), *lines]]


def parse(line):
    command, words = typer.main.get_command(app), shlex.split(line)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    command.make_context("driving", words)


def small(line, **servers):
    for pattern, instead in SMALLER.items():
        line = re.sub(pattern, instead.format(**servers), line)
    return shlex.split(" ".join([line, *(flags for pattern, flags in ADDED.items() if re.match(pattern, line))]))


def read_toml(code):
    path = Path("my.scenario.toml" if "[[hazard]]" in code else "my.toml")
    path.write_text(code.replace('"runs/clip"', '"distilled"'))
    if "[[hazard]]" in code:
        assert driving.load_scenes(path)
    elif "[[camera]]" in code:
        assert driving.load_rig(path)
    else:
        preset, weights, semantic, settings = read_config(path)
        assert Reward(preset or "default", weights, semantic) and checked_settings(
            ALGORITHMS["grpo"].config, "grpo", settings
        )


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if blocks(page)]


@pytest.mark.system
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_runs(page, data, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DRIVING_DATABASE", str(tmp_path / "leaderboard.db"))
    names = {"np": np, "driving": driving, **furnish(page.stem, data)}
    with contextlib.ExitStack() as stack:
        vlm = endpoint(lambda _: said('{"cause": "none", "speed": "accelerate", "path": "follow"}'))
        stack.callback(vlm.server_close)
        stack.callback(vlm.shutdown)
        servers = {"leaderboard": stack.enter_context(served(tmp_path / "leaderboard.db")), "endpoint": vlm.url}
        for language, code in blocks(page):
            if language == "toml":
                read_toml(code)
            elif code.startswith("# planners.py"):
                Path("planners.py").write_text(code)
            elif language == "python":
                exec(code, names)
            for line in commands(code) if language == "sh" else []:
                parse(line)
                if not ONLY_PARSED.search(line) and line != "bench av2":
                    done = cli(*small(line, **servers))
                    assert done.returncode == 0, f"driving {line}\n{done.stdout}{done.stderr}"
    if page == ROOT / "README.md":
        assert names["rewards"].shape == (4, 64) and names["rewards"].std() > 0
    elif page.stem == "simulator":
        assert names["group"].done.all() and len(set(names["group"].progress)) == 8
    elif page.stem == "environments":
        assert "reward_comfort" in names["info"] and names["envs"].num_envs == 8
