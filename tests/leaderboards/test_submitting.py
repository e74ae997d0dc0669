"""Submitting without a server."""

import hashlib
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import driving
from driving import InputError
from driving.planners.builtin import Idm, LogReplay
from tests.builders import straight_scene
from tests.leaderboards.entrants import Batched
from tests.sensor_files import CAMERA, write_sensor_log

QUIET = {"workers": 1, "progress": False}


def test_the_first_entry_makes_a_board_with_baselines(database, leaderboard, scenes):
    entry = driving.submit(Idm, name="mine", suite=scenes, database=database, out="run", **QUIET)
    assert entry["scores"] == json.loads(Path("run/results.json").read_text())["summary"]
    (board,) = leaderboard.show()["boards"]
    entries = {entry["name"]: entry for entry in board["entries"]}
    assert set(entries) == {"mine", "constant-velocity", "blind", "idm", "pdm-closed", "log-replay", "expert"}
    assert {name for name in entries if entries[name]["privileged"]} == {"log-replay", "expert"}
    assert (entries["mine"]["rank"], entries["mine"]["tied"]) == (entries["idm"]["rank"], True)
    assert (entry["origin"], board["suite"], board["versions"].keys()) == ("local", "scenes", entry["scores"].keys())
    assert entry["plan_ms"] > 0 and len(entry["intervals"]["cls"]) == 2 and "cls_ttc" in entry["sub_scores"]


def test_unlike_runs_never_share_a_board(database, leaderboard, scenes, monkeypatch):
    monkeypatch.setattr("driving.leaderboards.board_factory.BoardFactory.missing_baselines", lambda *_: [])

    def board_of(suite=scenes, **settings):
        return driving.submit(Batched(), suite=suite, database=database, **settings, **QUIET)["board"]

    first = board_of()
    others = [board_of(seed=1), board_of(traffic="idm"), board_of(mode="one-shot"), board_of(limit=2)]
    assert board_of(scenes.rename("moved")) == first == board_of("moved", limit=3)
    driving.save_scene(straight_scene(id="free", steps=12), "moved/free.scene.npz")
    others.append(board_of("moved", limit=3))
    monkeypatch.setattr("driving.eval.modes.closed_loop.ClosedLoop.VERSIONS", ("a later CLS", ""))
    others.append(board_of("moved", limit=3))
    assert len({first, *others}) == 7
    assert [sum(board["attempts"].values()) for board in leaderboard.show()["boards"]] == [3, 1, 1, 1, 1, 1, 1]


def test_a_named_board_keeps_to_its_scenes_and_counts_what_was_begun(database, leaderboard, board, scenes):
    class Interrupted:
        def plan(self, observation):
            raise KeyboardInterrupt

    assert driving.submit(LogReplay, board="lab", database=database, **QUIET)["privileged"]
    with pytest.raises(KeyboardInterrupt):
        driving.submit(Interrupted, board="lab", database=database, **QUIET)
    driving.save_scene(straight_scene(id="free", steps=12), scenes / "free.scene.npz")
    for planner, more, message in (
        (Idm, {}, "the scene free has changed"),
        (Idm, {"seed": 2}, "Drop --seed"),
        (Idm, {"board": "lob"}, "Use one of: lab"),
        (Idm, {"name": "two\nlines"}, "printable"),
        (dict, {}, "no method plan"),
    ):
        with pytest.raises(InputError, match=message):
            driving.submit(planner, **{"board": "lab", **more}, database=database, **QUIET)
    assert leaderboard.show()["boards"][0]["attempts"] == {"finished": 1, "open": 0, "abandoned": 1, "removed": 0}


def test_making_a_board_again_changes_only_its_rules(leaderboard, board, scenes):
    options = {"baselines": False, **QUIET}
    assert leaderboard.create_board("lab", scenes.rename("moved"), quota=3, **options)["quota"] == 3
    for name, more, message in (
        ("lab", {"seed": 1}, "another name"),
        ("twin", {}, "the board lab has these"),
        ("a/b", {}, "letters, digits"),
        ("b", {"quota_days": 1}, "needs --quota"),
    ):
        with pytest.raises(InputError, match=message):
            leaderboard.create_board(name, "moved", **more, **options)


def test_a_scene_without_the_planners_real_images_counts_as_failed(serve, database, leaderboard, tmp_path):
    log = write_sensor_log(tmp_path / "log")
    settings = {"mode": "one-shot", "images": "real", "limit": 4}
    leaderboard.create_board("real", log, baselines=False, **settings, **QUIET)
    camera = next(camera for camera in driving.load_rig(log) if camera.name == CAMERA)
    here = driving.submit(Batched(camera), board="real", database=database, **QUIET)
    there = driving.submit(Batched(camera), board="real", server=(url := serve()), **QUIET)
    assert here["counts"] == there["counts"] == {"ok": 2, "failed": 2, "skipped": 0}
    assert here["scores"] == there["scores"] and 0 < here["scores"]["pdms"] <= 0.5
    with pytest.raises(InputError, match="no scene has real images"):
        driving.submit(Batched(replace(camera, x=9.0)), board="real", server=url, **QUIET)


def test_the_commands_record_where_a_planner_came_from(cli, scenes):
    driving.Leaderboard().create_board("lab", scenes, baselines=False, **QUIET)
    Path("weights.bin").write_bytes(b"weights")
    Path("mine.py").write_text(
        "import driving\nclass P:\n    def __init__(self, **_): pass\n"
        "    def plan(self, seen): return driving.Control(0, 0)\n"
    )
    for command in ("init -q", "add mine.py", "-c user.name=a -c user.email=a@example.org commit -qm first"):
        subprocess.run(["git", *command.split()], check=True)
    arguments = ["--planner-arg", f"weights={Path('weights.bin').absolute()}", "--planner-arg", "api_key=hush"]
    done = cli("submit", "mine.py:P", "--name", "=1+1", "--suite", scenes, *arguments, "--workers", 1, "--out", "run")
    assert done.returncode == 0 and "=1+1 is number 1 on the board lab" in done.stdout, done.stderr
    # The folder is finished, so nothing runs, and no second entry appears.
    arguments = {"weights": str(Path("weights.bin").absolute()), "api_key": "hush"}
    driving.submit("mine.py:P", name="=1+1", suite=scenes, planner_args=arguments, out="run", **QUIET)
    (board,) = json.loads(cli("leaderboard", "show", "--json").stdout)["boards"]
    (entry,) = board["entries"]
    assert (board["suite"], entry["name"], entry["rank"], entry["attempts"]) == ("scenes", "=1+1", 1, 1)
    assert entry["commit"] == subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    assert entry["arguments"] == {"weights": "weights.bin", "api_key": "(hidden)"}
    assert entry["checkpoints"] == {"weights": hashlib.sha256(b"weights").hexdigest()}


def test_only_serving_needs_the_extra():
    code = (
        "import sys, driving; driving.Leaderboard().show(); print('numba' in sys.modules); driving.submit; "
        "print({'fastapi', 'pydantic', 'psycopg', 'starlette', 'uvicorn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False", "set()"]


STOPPING = """
import os, signal
from pathlib import Path
import driving

class P:
    def __init__(self):
        self.steering = float(Path("weights.txt").read_text()) + float(os.environ.get("STEERING", 0))
        self.scenes = set()

    def plan(self, seen):
        self.scenes.add(seen.scene_id)
        if len(self.scenes) == 2 and os.path.exists("stop"):
            os.remove("stop")
            os.kill(os.getppid(), signal.SIGINT)
            signal.pause()
        return driving.Control(0, self.steering)
"""


def submit_own(interrupted=False, **options):
    Path("own.py").write_text(STOPPING)
    if not interrupted:
        return driving.submit("own.py:P", **options, **QUIET)
    Path("stop").touch()
    with pytest.raises(KeyboardInterrupt):
        driving.submit("own.py:P", **options, **QUIET)


def test_a_resumed_run_is_one_attempt_and_new_weights_get_no_old_score(database, leaderboard, board):
    Path("weights.txt").write_text("0")
    options = {"board": "lab", "database": database, "out": "run"}
    submit_own(True, **options)
    assert submit_own(**options)["attempts"] == 1
    Path("weights.txt").write_text("1")
    with pytest.raises(InputError, match=r"differs in \S+weights\.txt"):
        submit_own(**options)
    assert leaderboard.show()["boards"][0]["attempts"] == {"finished": 1, "open": 0, "abandoned": 0, "removed": 0}


def test_an_attempt_on_a_server_never_mixes_planners_and_outlasts_a_refusal(serve, leaderboard, scenes, monkeypatch):
    leaderboard.create_board("lab", scenes, baselines=False, quota=2, **QUIET)
    Path("weights.txt").write_text("0")
    options = {"board": "lab", "server": serve()}
    submit_own(True, **options)
    monkeypatch.setenv("STEERING", "0.5")
    submit_own(True, **options)
    assert leaderboard.show()["boards"][0]["attempts"] == {"finished": 0, "open": 1, "abandoned": 1, "removed": 0}
    with pytest.raises(InputError, match="quota"):
        submit_own(overwrite=True, **options)
    Path("weights.txt").write_text("1")
    with pytest.raises(InputError, match="quota"):
        submit_own(**options)
    Path("weights.txt").write_text("0")
    assert submit_own(**options)["id"] == 2
