"""A run resumes only over what it began with, is replaced only by what has learned, and runs no stranger's code."""

import json
import sys
from pathlib import Path

import pytest

import driving
from driving import InputError
from driving.eval.execution.planner_bundle import pack_planner
from driving.models.files import read_checkpoint, write_checkpoint
from driving.planners.learned import Learned
from driving.support.code_hash import code_hash
from driving.support.settings import checked_settings
from driving.training.registry import ALGORITHMS
from tests.builders import straight_scene

NETWORKS = Path(__file__).with_name("networks_under_test.py")
SETTINGS = {"evaluations": 0, "rows": 4, "horizon": 4}
TERMS = """
from pathlib import Path
import scale_of_terms

def slow(telemetry):
    return -telemetry.speed * scale_of_terms.K * float(Path("gain.txt").read_text())
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr("driving.models.trust.data_folder", lambda: tmp_path / "home")
    driving.save_scene(straight_scene(id="a"), "scenes/a.scene.npz")
    Path("terms.py").write_text(TERMS)
    Path("scale_of_terms.py").write_text("K = 1")
    Path("gain.txt").write_text("1")
    Path("net.py").write_text(NETWORKS.read_text() + "\nopen('ran', 'w').close()\n")
    yield
    sys.modules.pop("scale_of_terms", None)


def train(steps=32, out="run", **options):
    usual = {"network": "net.py:Tiny", "settings": SETTINGS, "weights": {"terms.py:slow": 1}, "eval_scenes": "scenes"}
    return driving.train("ppo", "scenes", out=out, steps=steps, workers=1, progress=False, **{**usual, **options})


def content(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_run_is_refused_once_its_code_or_scenes_have_changed():
    train(out="first")  # so that the second finds the module imported already
    train()
    before = content("run")
    for name in ("terms.py", "scale_of_terms.py", "gain.txt", "net.py"):
        old = Path(name).read_text()
        Path(name).write_text(old + "\n")
        with pytest.raises(InputError, match=rf"differs in \S+{name}\. "):
            train(64)
        Path(name).write_text(old)
    scene = Path("scenes/a.scene.npz").read_bytes()
    driving.save_scene(straight_scene(id="a", speed=3), "scenes/a.scene.npz")
    with pytest.raises(InputError, match=r"differs in \S+a\.scene\.npz"):
        train(64)
    Path("scenes/a.scene.npz").write_bytes(scene)
    driving.save_scene(straight_scene(id="b"), "scenes/b.scene.npz")
    with pytest.raises(InputError, match="differs in its list of scenes"):
        train(64)
    Path("scenes/b.scene.npz").unlink()
    assert content("run") == before and train(64)["steps"] == 64


def test_a_setting_that_was_added_is_a_change(monkeypatch):
    train()
    monkeypatch.setattr("driving.training.common.description.splat_config", lambda _: {"splat": "s", "splat_hash": "0"})
    with pytest.raises(InputError, match="differs in splat"):
        train(64)


@pytest.mark.parametrize(
    ("preset", "given", "cost"), [("default", {}, 0.1), ("carl", {}, 0.0), ("carl", {"standing": 0.3}, 0.3)]
)
def test_standing_costs_by_default_only_in_our_own_preset(preset, given, cost):
    train(preset=preset, settings={**SETTINGS, **given})
    assert json.loads(Path("run/driving-training.json").read_text())["config"]["settings"]["standing"] == cost


def test_a_term_that_is_a_function_is_known_by_its_code_and_values():
    def term_with(gain):
        return lambda telemetry: -gain * telemetry.speed

    train(weights={term_with(1.0): 1})
    with pytest.raises(InputError, match="differs in the code of <lambda>"):
        train(64, weights={term_with(2.0): 1})
    assert train(64, weights={term_with(1.0): 1})["steps"] == 64

    def made(text):
        exec(compile(f"{text}\ndef term(t): return scale(t) * TABLE['k']", "cell", "exec"), names := {})
        return code_hash(names["term"])

    cell = "TABLE = {'k': 1}\ndef scale(t): return t + 1"
    assert made(cell) == made(f"steps = 5\n\n{cell}")
    assert len({made(cell), made(cell.replace(": 1", ": 2")), made(cell.replace("+", "-"))}) == 3


def test_a_policy_is_replaced_only_by_one_that_has_learned():
    def broken(telemetry):
        raise ValueError

    def interrupted(telemetry):
        raise KeyboardInterrupt

    with pytest.raises(InputError, match="raised"):
        train(weights={broken: 1})
    assert not Path("run").exists()
    train()
    before = content("run")
    for term, error in ((broken, InputError), (interrupted, KeyboardInterrupt)):
        with pytest.raises(error):
            train(weights={term: 1}, overwrite=True)
    assert content("run") == before
    assert train(16, weights={}, overwrite=True)["steps"] == 16 and train(48, weights={})["steps"] == 48


def test_a_checkpoint_runs_only_a_file_that_was_trained_or_named():
    train()
    assert Learned("run/policy.safetensors")
    config, weights = read_checkpoint(Path("run/policy.safetensors"), "policy")
    Path("theirs.py").write_text(Path("net.py").read_text())
    Path("ran").unlink()
    for name in ("theirs.py:Tiny", f"{Path.cwd()}/theirs.py:Tiny", "theirs:Tiny", "net.py:Doomed"):
        write_checkpoint(Path("found.safetensors"), "policy", {**config, "network": name}, weights)
        for load in (Learned, lambda path: pack_planner(path, {}, []), lambda path: train(init=path, network=None)):
            with pytest.raises(InputError, match="name it once"):
                load("found.safetensors")
    assert not Path("ran").exists()
    write_checkpoint(Path("found.safetensors"), "policy", {**config, "network": "theirs.py:Tiny"}, weights)
    assert Learned("found.safetensors", network="theirs.py:Tiny") and Learned("found.safetensors")
    Path("theirs.py").write_text("another download")
    with pytest.raises(InputError, match="name it once"):
        Learned("found.safetensors")


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("ppo", {"rows": 65536, "horizon": 10000}),
        ("ppo", {"shards": 1024}),
        ("grpo", {"groups": 16384, "group_size": 256}),
        ("grpo", {"rows": 65536, "horizon": 1000}),
    ],
)
def test_an_iteration_too_large_for_memory_is_refused(algorithm, settings):
    with pytest.raises(InputError, match=r"x shards is [\d,]+, and the limit is [\d,]+"):
        checked_settings(ALGORITHMS[algorithm].config, algorithm, settings)
