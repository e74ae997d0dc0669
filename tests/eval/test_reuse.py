"""Stored work is reused only while all that it depends on is unchanged, and replaced only by work that is stored."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import driving
from driving import InputError
from driving.eval.execution.resuming import reusable
from driving.eval.execution.runner import source_of
from driving.scenarios.refs import SceneRef
from driving.support.dependencies import Dependencies, answers_differ
from driving.support.file_reads import FileReads
from tests.builders import straight_scene

QUIET = {"workers": 1, "progress": False}
PLANNER = """
import os, time
from pathlib import Path
import numpy as np
import driving, helper

class P:
    def __init__(self, **_):
        self.unused = Path("tuning.txt").read_text()
        self.steering = float(os.environ.get("STEERING", 0))

    def plan(self, seen):
        if seen.time == 0:
            with open("driven", "a") as file:
                file.write(seen.scene_id + " ")
            if seen.scene_id == "b":
                time.sleep(float(os.environ.get("SLEEP", 0)))
                assert not os.environ.get("BROKEN"), os.environ["BROKEN"]
                np.load(helper.LATE)
        return driving.Control(0, self.steering)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(PLANNER)
    Path("helper.py").write_text("LATE = 'late' + '.npy'")
    Path("tuning.txt").write_text("1")
    np.save("late.npy", [1.0])
    for name in "ab":
        driving.save_scene(straight_scene(id=name, steps=15), f"scenes/{name}.scene.npz")


def bench(**options):
    return driving.bench("scenes", "mine.py:P", **{"out": "run", **QUIET, **options})


def driven():
    ids = Path("driven").read_text().split()
    Path("driven").unlink()
    return ids


def content(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def interrupt(folder):
    """Leaves it as a run that was killed after its first scene."""
    Path(folder, "results.json").unlink()
    journal = Path(folder, "journal.jsonl")
    journal.write_text(journal.read_text().splitlines(keepends=True)[0])


@pytest.mark.parametrize("python", [None, sys.executable])
def test_a_run_is_refused_once_a_module_or_a_file_that_the_planner_read_has_changed(python):
    assert bench(planner_python=python)["summary"]["cls"] == pytest.approx(1)
    before = content("run")
    for name in ("helper.py", "tuning.txt", "late.npy"):
        old, times = Path(name).read_bytes(), os.stat(name)
        Path(name).write_bytes(old[:-1] + b"7")
        os.utime(name, ns=(times.st_atime_ns, times.st_mtime_ns))
        with pytest.raises(InputError, match=rf"differs in \S+{name}\. Use a new --out"):
            bench(planner_python=python)
        Path(name).write_bytes(old)
    assert content("run") == before and driven() == ["a", "b"]


def test_driving_a_scene_again_shows_what_no_file_does(monkeypatch):
    first = bench(out=None)
    interrupt(first["folder"])
    monkeypatch.setenv("STEERING", "0.5")
    driven()
    other = bench(out=None)
    assert other["folder"] != first["folder"] and driven() == ["a", "a", "a", "b"]
    assert all(scene["scores"]["cls"] < 0.9 for scene in other["scenes"])
    monkeypatch.delenv("STEERING")
    resumed = bench(out=None)
    assert (resumed["folder"], resumed["scenes"], driven()) == (first["folder"], first["scenes"], ["a", "b"])


def test_a_timed_out_scene_runs_again_under_a_longer_limit(monkeypatch):
    monkeypatch.setenv("SLEEP", "1.5")
    assert bench(plan_timeout=0.5)["counts"]["failed"] == 1
    assert bench(plan_timeout=60)["summary"]["cls"] == pytest.approx(1)


def test_which_lines_of_a_journal_hold():
    refs = [SceneRef("file", "f", "s", 3, "", moment) for moment in range(3)]

    def kept(timeout, *lines):
        made = [
            {"plan_timeout": 10, **facts, "entry": {"id": refs[n].id, "status": status, "source": source_of(refs[n])}}
            for n, status, facts in lines
        ]
        return [[ref.id for ref in refs].index(scene) for scene in reusable(made, refs, timeout)]

    hung, slow, fine = (0, "failed", {"timed_out": True}), (0, "ok", {"slowest": 4.0}), (1, "ok", {})
    assert (kept(10, hung, fine), kept(11, hung, fine)) == ([0, 1], [])
    assert (kept(5, slow, fine), kept(3, slow, fine)) == ([0, 1], [])
    assert kept(10, (0, "failed", {})) == [] and kept(10, hung, fine, slow) == [0]


def test_only_a_planner_that_repeats_itself_is_judged_by_its_answers():
    def judged(*answers):
        return answers_differ([1.0, 100.0], iter(answers).__next__)

    assert not judged([1.0, 100.0001]) and judged([1.0, 101.0], [1.0, 101.0])
    assert not judged([1.0, 101.0], [1.0, 102.0])


def test_weights_that_change_within_a_run_stop_it_but_a_channel_does_not():
    dependencies, reads = Dependencies(), FileReads()

    def read(name, text):
        Path(name).write_text(text)
        with reads:
            Path(name).read_text()
        dependencies.add(reads.take())

    for text in ("1", "22"):
        read("answer.json", text)
    read("model.pt", "1")
    assert dependencies.changed() == []
    with pytest.raises(InputError, match=r"model\.pt changed while it was in use"):
        read("model.pt", "22")


def test_weights_that_a_compiled_library_opens_are_known_by_their_names():
    Path("model").mkdir()
    for name in ("net.onnx", "model/config.json", "model/model.safetensors", "unnamed.onnx"):
        Path(name).write_text("{}")
    Path("settings.yaml").write_text("weights: net.onnx\nlater: 'absent.onnx'")
    with FileReads() as reads:
        Path("settings.yaml").read_text(), Path("model/config.json").read_text()
    assert {Path(name).name for name in reads.take()} == {
        "settings.yaml",
        "net.onnx",
        "config.json",
        "model.safetensors",
    }


def test_an_overwritten_run_stays_whole_until_a_new_scene_is_stored():
    driving.bench("scenes", "constant-velocity", out="run", **QUIET)
    before = content("run")

    class Interrupted:
        def plan(self, observation):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        driving.bench("scenes", Interrupted, out="run", overwrite=True, **QUIET)
    far = '[road]\nshape = "bend"\nlength = 20\n[[hazard]]\ntype = "Accident"\nat = 240'
    Path("bad.scenario.toml").write_text(far)
    with pytest.raises(InputError, match=r"bad\.scenario\.toml"):
        driving.bench("bad.scenario.toml", "idm", out="run", overwrite=True, **QUIET)
    assert content("run") == before
    bench(overwrite=True, only="b")
    assert [path.name[0] for path in Path("run/rollouts").iterdir()] == ["b"] and not Path("run/.staged").exists()


def test_a_store_and_a_dataset_stay_whole_when_what_should_replace_them_is_refused():
    Path("bad.scenario.toml").write_text('[road]\nshape = "bend"\nlength = 20\n[[hazard]]\ntype = "Accident"\nat = 240')
    driving.save_scene(straight_scene(), "long.scene.npz")
    for write in (driving.convert, driving.augment_scenes):
        write("long.scene.npz", write.__name__, **QUIET)
        before = content(write.__name__)
        with pytest.raises(InputError, match=r"bad\.scenario\.toml"):
            write("bad.scenario.toml", write.__name__, overwrite=True, **QUIET)
        assert content(write.__name__) == before


def test_a_dataset_holds_no_secret_and_notices_a_changed_planner(monkeypatch):
    for name in "ab":
        driving.save_scene(straight_scene(id=name), f"scenes/{name}.scene.npz")
    monkeypatch.setenv("BROKEN", "refused: hunter2 at https://ada:pa55word@host")
    arguments = {"api_key": "hunter2", "url": "https://ada:pa55word@host", "headers": {"Authorization": "Bearer xyz9"}}

    def augment():
        return driving.augment_scenes("scenes", "rows", planner="mine.py:P", planner_args=arguments, density=2, **QUIET)

    assert "refused: (hidden) at https://(hidden)@host" in augment()["problems"][0]["reason"]
    assert not [s for s in (b"hunter2", b"pa55word", b"xyz9") for text in content("rows").values() if s in text]
    monkeypatch.setenv("STEERING", "0.5")
    with pytest.raises(InputError, match="differs in the planner's answers"):
        augment()
    Path("tuning.txt").write_text("2")
    with pytest.raises(InputError, match=r"differs in \S+tuning\.txt"):
        augment()


def test_a_store_and_a_run_remember_a_log_that_could_not_be_read():
    Path("scenes/a0.scene.npz").write_bytes(b"cut short")
    driving.convert("scenes", "store", **QUIET)
    planner = type("Coast", (), {"plan": lambda self, seen: driving.Control(0, 0)})
    for scenes, out in (("scenes", "run"), ("store", "second"), ("run", "third")):
        assert driving.bench(scenes, planner, out=out, **QUIET)["summary"]["cls"] == pytest.approx(2 / 3)
    assert driving.bench("store", planner, limit=2, **QUIET)["counts"] == {"ok": 2, "failed": 1, "skipped": 0}
    assert json.loads(Path("store/store.json").read_text())["failed"][0]["id"] == "a0.scene.npz"
