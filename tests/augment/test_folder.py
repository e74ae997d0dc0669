"""The folder: repeatable, resumable, and safe from accidents."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import driving
from driving.augment import generate, sheet, unit
from driving.augment.folder import CARD, JOURNAL, MARKER, SHEET
from driving.geometry.poses import to_world
from driving.support.pool import run_here
from tests.augment.reading import read_dataset
from tests.builders import mover, straight_scene

PLANNERS = Path(__file__).parents[1] / "eval" / "planners_under_test.py"


@pytest.fixture
def here(monkeypatch):
    """No worker is started, but the work still travels as it would to one."""

    def run(factory, arguments, tasks, count):
        return run_here(factory, *pickle.loads(pickle.dumps((arguments, tasks))))

    monkeypatch.setattr(generate, "run_in_workers", run)


def shards(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.parquet")}


def small(folder, ids=("a", "b"), **settings):
    scenes = [straight_scene(id=name) for name in ids]
    return driving.augment_scenes(scenes, folder, **{"density": 5, "progress": False, **settings})


def test_the_command_gives_the_same_bytes_with_two_workers(made, cli, tmp_path):
    only = "demo-0-000,demo-0-001,train-0-002-*"
    done = cli(
        "augment", "demo", "train", "--only", only, "--density", 10, "--validation", 0.5, "--workers", 2, "--out", "x"
    )
    assert done.returncode == 0 and f"holds {made[1]['rows']} rows" in done.stdout, done.stderr
    assert shards(tmp_path / "x") == shards(made[0])
    assert all((tmp_path / "x" / name).read_bytes() == (made[0] / name).read_bytes() for name in (CARD, SHEET))
    assert pq.read_table(tmp_path / "x").num_rows == made[1]["rows"]


def test_the_sheet_draws_the_logged_path_beside_a_recovery(here, tmp_path, monkeypatch):
    drawn, plan_view = [], sheet.plan_view
    monkeypatch.setattr(sheet, "plan_view", lambda *given: drawn.append(given) or plan_view(*given))
    small(tmp_path / "set", ["a"], mix={"recovery": 1})
    assert len(drawn) == 4
    for row, size, scale, path in drawn:
        assert np.ptp(path[:, 0]) > 50 and np.abs(to_world(path, np.array(row["state"]))[:, 1]).max() < 0.02
        assert plan_view(row, size, scale, path) != plan_view(row, size, scale)


def test_rows_depend_on_the_seed_and_not_on_other_scenes_or_on_sharding(here, tmp_path, monkeypatch):
    small(tmp_path / "both")
    small(tmp_path / "seed", ["b"], seed=1)
    monkeypatch.setattr(unit, "_BATCH_ROWS", 3)
    monkeypatch.setattr(unit, "_SHARD_BYTES", 1)
    small(tmp_path / "pieces", ["b"])
    both, seed, pieces = (read_dataset(tmp_path / name) for name in ("both", "seed", "pieces"))
    assert len(shards(tmp_path / "pieces")) > 3 and not np.array_equal(seed["state"], pieces["state"])
    for name in ("row", "state", "target", "agents", "scores"):
        assert np.array_equal(both[name][both["scene_id"] == "b"], pieces[name])


def test_a_killed_run_resumes(here, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    planner, arguments = f"{PLANNERS}:Noisy", {"stall_at": "demo-0-001"}
    settings = {"limit": 3, "density": 4, "planner": planner, "planner_args": arguments, "progress": False}
    driving.augment_scenes("demo", "whole", **settings)
    Path("stall").touch()
    flags = ["--limit", "3", "--density", "4", "--planner", planner, "--planner-arg", "stall_at=demo-0-001"]
    with subprocess.Popen(
        [sys.executable, "-m", "driving", "augment", "--out", "cut", "--workers", "1", *flags]
    ) as run:
        while run.poll() is None and not (Path("stalled").exists() and Path("cut", JOURNAL).stat().st_size):
            time.sleep(0.05)
        run.kill()
    Path("stall").unlink()
    (first,) = Path("cut").rglob("*.parquet")
    with pytest.raises(driving.InputError, match="unfinished"):
        read_dataset("cut")
    # What a kill at a worse moment leaves: a draft, a shard of an unfinished scene, and half a line.
    first.with_name(f".{'0' * 32}.tmp").write_bytes(b"PAR1")
    first.with_name(f"{'f' * 20}-0007.parquet").write_bytes(first.read_bytes())
    with Path("cut", JOURNAL).open("a") as journal:
        journal.write('{"id": "demo-0-001", "sta')
    written = first.stat().st_mtime_ns
    driving.augment_scenes("demo", "cut", **settings)
    assert shards(Path("cut")) == shards(Path("whole")) and first.stat().st_mtime_ns == written
    assert not list(Path("cut").rglob("*.tmp")) and Path("cut", CARD).read_bytes() == Path("whole", CARD).read_bytes()


def test_a_missing_or_cut_shard_is_made_again(here, tmp_path):
    small(tmp_path)
    before, (one, other) = shards(tmp_path), tmp_path.rglob("*.parquet")
    one.unlink()
    other.write_bytes(other.read_bytes()[:100])
    with pytest.raises(driving.InputError, match="not a readable shard"):
        read_dataset(tmp_path)
    small(tmp_path)
    assert (
        shards(tmp_path) == before and len(read_dataset(tmp_path, ["row"])["row"]) == pq.read_table(tmp_path).num_rows
    )


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on a file's size")
def test_a_write_that_fails_midway_leaves_only_whole_shards(here, tmp_path):
    import resource

    scenes = [straight_scene(id="small"), straight_scene([mover(x, 5.0) for x in range(0, 150, 5)], id="large")]
    driving.augment_scenes(scenes, tmp_path / "whole", progress=False)
    least, most = sorted(map(len, shards(tmp_path / "whole").values()))
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, ((least + most) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match=r"full.*\.parquet"):
            driving.augment_scenes(scenes, tmp_path / "full", progress=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert set(pq.read_table(tmp_path / "full")["scene_id"].to_pylist()) == {"small"}
    assert not list((tmp_path / "full").rglob("*.tmp"))
    driving.augment_scenes(scenes, tmp_path / "full", progress=False)
    assert shards(tmp_path / "full") == shards(tmp_path / "whole")


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_folder_of_other_files_is_refused(tmp_path, overwrite):
    (tmp_path / "mine.parquet").write_text("mine")
    with pytest.raises(driving.InputError, match="holds other files"):
        small(tmp_path, overwrite=overwrite)
    assert os.listdir(tmp_path) == ["mine.parquet"]


def test_other_settings_need_overwrite_which_spares_other_files(here, tmp_path):
    small(tmp_path, validation=0)
    before, mine = shards(tmp_path), [tmp_path / "notes.txt", tmp_path / "train" / "notes.txt"]
    for path in mine:
        path.write_text("mine")
    with pytest.raises(driving.InputError, match=r"differs in seed\. .*--overwrite"):
        small(tmp_path, validation=0, seed=1)
    with pytest.raises(driving.InputError, match="differs in its scenes' files"):
        driving.augment_scenes(
            [straight_scene(id="a"), straight_scene(id="b", speed=9)], tmp_path, density=5, validation=0
        )
    with pytest.raises(driving.InputError, match="cannot make the planner"):
        small(tmp_path, overwrite=True, planner="idm", planner_args={"speed": -1})
    assert shards(tmp_path) == before and read_dataset(tmp_path)
    small(tmp_path, ["c"], overwrite=True, validation=1)
    assert set(read_dataset(tmp_path)["scene_id"]) == {"c"} and len(shards(tmp_path)) == 1
    assert all(path.read_text() == "mine" for path in mine)


def test_a_planner_that_fails_costs_only_its_scene(tmp_path):
    ids = ["raises", "nan", "fine", "dies"]
    summary = small(tmp_path, ids, planner=f"{PLANNERS}:Faulty", workers=1)
    reasons = {problem["id"]: problem["reason"] for problem in summary["problems"]}
    assert "ZeroDivisionError" in reasons["raises"] and "NaN" in reasons["nan"] and "status 7" in reasons["dies"]
    assert set(pq.read_table(tmp_path)["scene_id"].to_pylist()) == {"fine"}


def test_users_text_stays_text(here, tmp_path):
    name = "<script>a|b</script> [x](http://y) ../*z* _é_"
    driving.augment_scenes([straight_scene(id=name)], tmp_path, density=2, progress=False)
    card = (tmp_path / CARD).read_text(encoding="utf-8")
    assert not any(markup in card for markup in ("<script", "a|b", "[x]", "http://y", "*z*", "_é_")) and "é" in card
    assert set(read_dataset(tmp_path)["scene_id"]) == {name}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mix": {"recover": 1}}, "unknown kind 'recover'. Use logged"),
        ({"mix": {"logged": -1}}, "--mix logged must be a number"),
        ({"mix": {"logged": "nan"}}, "--mix logged must be a number"),
        ({"mix": {"logged": 0}}, "only shares of 0"),
        ({"mix": {"logged": 1, "Logged": 1}}, "twice"),
        ({"mix": {"takeover": 1}}, "Add --planner"),
        ({"mix": {"logged": 1}, "planner": "idm"}, "only run for takeovers"),
        ({"planner": "imd"}, "Did you mean idm"),
        ({"planner_args": {"speed": 1}}, "need a planner"),
        ({"horizon": 4.2}, "multiple of 0.5 s"),
        ({"horizon": 30}, "--horizon must be from 1 to 8"),
        ({"rate": 3}, "1, 2, 5 or 10"),
        ({"max_offset": float("nan")}, "--max-offset"),
        ({"density": 0}, "--density"),
        ({"traffic": "none"}, "unknown traffic"),
        ({"seed": -1}, "--seed"),
        ({"image_history": 2}, "Add --rig"),
        ({"image_history": 6, "cameras": "front"}, "from 1 to 5"),
        ({"cameras": "no such rig"}, "neither a path"),
        ({"cameras": [driving.Camera("big", 8000, 8000)], "image_history": 2}, "pixels"),
        ({"palette": "pink"}, "unknown palette"),
        ({"limit": 1}, "Scene objects"),
    ],
)
def test_bad_settings_are_refused_before_any_work(tmp_path, settings, message):
    with pytest.raises(driving.InputError, match=message):
        small(tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


def test_flags_as_people_type_them(here, tmp_path):
    from typer.testing import CliRunner

    from driving.cli.main import app

    def run(*flags):
        return CliRunner().invoke(app, ["augment", "--out", str(tmp_path / "a b"), "--limit", "1", *flags])

    assert "KIND=SHARE" in str(run("--mix", "recovery").exception)
    assert "Use front, front_left" in str(run("--camera", "rear").exception)
    done = run("--mix", "Recovery=3, Cross-Agent=1", "--density", "2", "--camera", "BACK", "--width", "24")
    rows = read_dataset(tmp_path / "a b", decode=True)
    assert done.exit_code == 0 and rows["image_back"].shape[1:] == (1, 14, 24, 3)
    assert abs((rows["kind"] == "recovery").mean() - 0.75) < 0.03


def test_other_folders_and_newer_formats_are_refused(tmp_path):
    with pytest.raises(driving.InputError, match="not a dataset"):
        read_dataset(tmp_path)
    (tmp_path / MARKER).write_text(json.dumps({"format": 2}))
    with pytest.raises(driving.InputError, match="Upgrade"):
        read_dataset(tmp_path)


def test_damaged_records_are_named_or_read(here, tmp_path):
    small(tmp_path)
    rng, refused = np.random.default_rng(0), 0
    for path in (tmp_path / MARKER, tmp_path / JOURNAL):
        whole = path.read_bytes()
        for _ in range(100):
            damaged = bytearray(whole)
            damaged[rng.integers(len(whole))] = rng.choice(list(b'0a"{[/.'))
            path.write_bytes(damaged)
            try:
                read_dataset(tmp_path, ["rejected_target"])
            except driving.InputError as error:
                assert str(tmp_path) in str(error)
                refused += 1
        path.write_bytes(whole)
    assert refused > 20
