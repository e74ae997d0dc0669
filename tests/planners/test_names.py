"""A folder that has a built-in planner's name."""

import shutil
from pathlib import Path

import pytest

import driving
from driving.leaderboards.provenance import describe_planner
from driving.planners.learned import SHIPPED, weights_of


@pytest.mark.parametrize("name", ["blind", "learned"])
def test_only_a_training_run_makes_a_name_ambiguous(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(name).mkdir()
    assert bool(describe_planner(name, {}, None)["checkpoints"]) == (name == "learned")
    shutil.copy(SHIPPED, f"{name}/policy.safetensors")
    with pytest.raises(driving.InputError, match=rf"Write \./{name} for the run"):
        driving.bench("demo", name, limit=1, progress=False)
    assert weights_of(f"./{name}") == tmp_path / name / "policy.safetensors"
