"""SCENES, --only and --limit give what was asked for, or an error."""

from pathlib import Path

import pytest

import driving
from driving import InputError
from driving.logs.navsim.metric_cache import log_of
from driving.logs.navsim.splits import Split
from driving.scenarios.listing import list_scenes
from tests.builders import straight_scene


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ids(scenes, **options):
    return [ref.id for ref in list_scenes(scenes, **options).refs]


@pytest.mark.parametrize("name", ["train", "val", "demo"])
def test_a_folder_of_scenes_with_a_suites_name_is_never_ignored(name):
    Path(name).mkdir()
    Path(name, "model.py").touch()
    assert ids(name, limit=1)[0].startswith(f"{name}-0-000")
    driving.save_scene(straight_scene(id="mine"), f"{name}/mine.scene.npz")
    with pytest.raises(InputError, match=rf"Write \./{name} for the folder, or suite:{name}"):
        ids(name)
    assert ids(f"./{name}") == ids(Path(name)) == ["mine"]
    assert ids(f"suite:{name}", limit=1)[0].startswith(f"{name}-0-000")
    assert driving.load_scenes(limit=1)[0].id == "demo-0-000"


def test_every_pattern_must_match():
    assert len(ids("val", only="Accident, parkingexit")) == 10
    assert len(ids("val", only="Accident,ParkingExit", limit=1)) == 1
    for scenes, limit in (("val", None), ("val", 1), ("train", 1000)):
        with pytest.raises(InputError, match="--only 'Acident' matches no scene"):
            ids(scenes, only="Accident,Acident", limit=limit)


def test_limit_counts_the_scenes_that_only_keeps():
    found = ids("train", only="Accident", limit=1000)
    assert len(set(found)) == 1000 and all(scene.endswith("-Accident") for scene in found)
    assert len(ids("train", only="Accident")) == 20 and len(ids("train", only="train-0-007-*", limit=9)) == 1


def test_runs_stores_and_scene_files_know_their_scenes_types():
    planner = type("Fast", (), {"plan": lambda self, seen: driving.Control(2, 0.1)})
    run = driving.bench("hazards", planner, limit=2, out="run", progress=False)
    (wanted,) = (scene["id"] for scene in run["scenes"] if scene["hazards"] == ["Accident"])
    assert driving.render("run", "a.png", only="accident", width=32, progress=False)["scene"] == wanted
    driving.convert("run", "store", workers=1, progress=False)
    driving.save_scene(driving.load_scenes("run", only="Accident")[0], "one.scene.npz")
    assert ids("store", only="Accident") == ids("one.scene.npz", only="Accident") == [wanted]


@pytest.mark.parametrize("scenes", ["demo", "train", "hard:run"])
def test_an_absurd_limit_is_refused(scenes):
    for call in (
        driving.load_scenes,
        driving.info,
        lambda scenes, limit: driving.train("ppo", scenes, limit=limit, out="o"),
    ):
        with pytest.raises(InputError, match=r"limit of scenes .* is 1,000,000"):
            call(scenes, limit=10**9)


def test_a_log_that_a_split_names_and_the_scenes_lack_is_named(data):
    cache = data / "pdm/metric_cache"
    log = log_of(Path(list_scenes(cache, one_shot=True).refs[0].path))
    problems = list_scenes(cache, one_shot=True, split=Split(logs=frozenset({log, "absent"}))).problems
    assert [(problem.id, problem.status) for problem in problems if "--split" in problem.reason] == [
        ("absent", "skipped")
    ]
