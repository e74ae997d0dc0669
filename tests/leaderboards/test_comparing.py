"""The page for two entries, and the rollouts that it plays."""

import contextlib
import gzip
import html
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import driving
from driving.leaderboards import compact_rollouts
from driving.leaderboards.server import comparison
from driving.leaderboards.store import entry_rollouts, tables
from driving.leaderboards.store.database import Database
from driving.runs.rollouts import load_plan, read_rollout, save_all_plans
from tests.builders import mover, straight_scene
from tests.leaderboards.serving import BRAKE, COAST, ByHand, get, served

SAMPLES = Path(__file__).parents[1] / "release" / "samples" / "1"
QUICK = {"baselines": False, "workers": 1, "progress": False}
BLOCKED, FREE, LED = "stopped-Accident", "free-ParkingExit", "led-ParkingExit"
BOTH = "/compare?entry=1&entry=2"


class Braking:
    """On the free road it swerves off instead, so that is its worst scene."""

    def plan(self, observation):
        return driving.Control(0.0, -0.5) if observation.scene_id == FREE else driving.Control(**BRAKE)


@pytest.fixture
def typed_scenes():
    for name, agents in ((BLOCKED, [mover(16)]), (FREE, []), (LED, [mover(30, vx=9)])):
        driving.save_scene(straight_scene(agents, id=name, steps=12), Path("typed", f"{name}.scene.npz"))
    return Path("typed").absolute()


@pytest.fixture
def rivals(typed_scenes, monkeypatch):
    """Gives a database. Entry 1 coasts through a server, and 2 brakes locally. Their worst scenes differ."""
    monkeypatch.setattr("driving.leaderboards.pinning.REPLAYS", 1)

    def submit(database="usual.db", **rules):
        driving.Leaderboard(database).create_board("lab", typed_scenes, **rules, **QUICK)
        with served(database) as url:
            ByHand(url).submit("coasting", COAST)
        driving.submit(Braking, board="lab", database=database, out="run", progress=False)
        return database

    return submit


def played(page):
    """The scene's id, and each replay's data."""
    scene = re.search(r'class="played"><b>(.*?)</b>', page)
    return scene and scene[1], [json.loads(data) for data in re.findall(r'application/json">(.*?)</script>', page)]


def text_of(page):
    return " ".join(html.unescape(re.sub("<.*?>", " ", page)).split())


def rollouts_in(database):
    with contextlib.closing(Database(database)) as store, store.reading() as connection:
        return [entry_rollouts.scenes_with_rollouts(connection, number) for number in (1, 2)]


def test_any_scene_plays_for_both_entries_and_the_most_different_first(rivals, database, typed_scenes):
    rivals(database)
    shutil.rmtree("run")
    driving.Leaderboard(database).export("all.gz")
    driving.Leaderboard("copy.db").restore("all.gz")
    with served("copy.db") as url:
        first, second = (get(f"{url}/api/entries/{n}").json()["results"]["scenes"] for n in (1, 2))
        changes = {a["id"]: b["scores"]["cls"] - a["scores"]["cls"] for a, b in zip(first, second)}
        page = get(url + BOTH).text
        assert played(page)[0] == max(changes, key=lambda scene: abs(changes[scene]))
        assert "A wins 2 scenes 0 ties B wins 1 scene" in text_of(page)
        assert re.search(rf"ParkingExit 2 \S+ \S+ {(changes[FREE] + changes[LED]) / 2:.3f} 2, 0, 0", text_of(page))
        for scene, agents in ((BLOCKED, 1), (FREE, 0), (LED, 1)):
            name, (coasting, braking) = played(get(f"{url}{BOTH}&scene={scene}").text)
            assert name == scene and len(coasting["agents"]) == agents
            assert [one["poses"] for one in coasting["agents"]] == [one["poses"] for one in braking["agents"]]
            assert coasting["speed"][-1] == 1000 and (braking["speed"][-1] < 400) == (scene != FREE)
        narrowed = get(f"{url}{BOTH}&type=ParkingExit").text
        assert played(narrowed)[0] in (FREE, LED) and BLOCKED not in narrowed
        assert [get(f"{url}{BOTH}&{key}=a%00").status_code for key in ("scene", "type")] == [404, 404]
        driving.Leaderboard("copy.db").create_board("lab", typed_scenes, replays=False, **QUICK)
        page = get(f"{url}{BOTH}&scene={BLOCKED}").text
        assert "A wins 2 scenes" in page and "<canvas" not in page and "scene=" not in page
    driving.Leaderboard(database).remove(2)
    assert rollouts_in(database) == [{BLOCKED, FREE, LED}, set()]


def test_different_scenes_are_never_paired(rivals, typed_scenes, capsys):
    with served(rivals()) as url:
        with contextlib.closing(Database("usual.db")) as store, store.writing() as connection:
            connection.execute(tables.entry_rollouts.delete().filter_by(attempt_id=1))  # as an earlier version left it
        page = get(url + BOTH).text
        assert played(page)[0] == BLOCKED and len(played(page)[1]) == 2 and "1 of 3 scenes can be played" in page
        assert "This scene cannot be played" in get(f"{url}{BOTH}&scene={FREE}").text
        shutil.rmtree(typed_scenes)
        page = get(url + BOTH).text
        assert "No scene can be played for both" in page and "<canvas" not in page
        assert "cannot read the board's scenes" in page and str(typed_scenes) not in page
        assert str(typed_scenes) in capsys.readouterr().err
        assert played(get(f"{url}/compare?entry=2&entry=2").text)[0] == FREE


def test_a_private_board_stores_no_drive_and_compares_only_means(rivals):
    with served(rivals(private=True)) as url:
        (page,) = {get(url + BOTH + more).text for more in ("", f"&scene={BLOCKED}", "&scene=none", "&type=Accident")}
    assert rollouts_in("usual.db") == [set(), set()]
    assert "B less A" in page and not re.search("Accident|ParkingExit|wins|<canvas", page)


def test_entries_keep_the_same_scenes_within_their_limits(rivals, monkeypatch):
    monkeypatch.setattr(compact_rollouts, "MOST_SCENES", 2)
    through_server, local = rollouts_in(rivals())
    assert through_server == local and len(local) == 2
    monkeypatch.setattr(entry_rollouts, "MOST_BYTES", 25)
    with contextlib.closing(Database("usual.db")) as store, store.writing() as connection:
        connection.execute(tables.entry_rollouts.delete())
        for positions in ((3, 1), (2, 0)):  # batches end in any order
            batch = [entry_rollouts.StoredRollout(str(position), position, bytes(10)) for position in positions]
            entry_rollouts.add_rollouts(connection, 1, batch)
    assert rollouts_in("usual.db")[0] == {"0", "1"}


def test_a_compact_rollout_is_small_and_right_to_a_centimetre():
    (scene,) = driving.load_scenes("demo", limit=1)
    results = driving.bench([scene], driving.load_planner("idm"), traffic="idm", out="run", progress=False)
    (stored,) = compact_rollouts.compact_rollouts("closed-loop", {scene.id: 0}, Path("run"), results["scenes"])
    compact_rollouts.write_rollout(Path("again"), scene.id, stored.content)
    exact, again = (read_rollout(Path(folder), scene) for folder in ("run", "again"))
    assert len(stored.content) < 30_000 and (again.agents.valid == exact.agents.valid).all()
    assert np.abs(again.ego - exact.ego).max() < 1e-3 > np.abs(again.agents.states - exact.agents.states).max()
    assert len(again.plans) == len(exact.plans) > 100
    assert max(np.abs(a.poses - b.poses).max() for a, b in zip(again.plans, exact.plans)) < 1e-2


def test_one_shot_plans_stay_exact_also_those_of_tokens():
    rows = {"a": np.array([[np.pi, 0.1, 0.0, 0.5]]), "b": np.array([[1.0, 0.0, 0.0, 0.5], [np.e, 0.0, 0.0, 1.0]])}
    save_all_plans(Path("run"), rows)
    entries = [{"id": name, "status": "ok"} for name in rows]
    for stored in compact_rollouts.compact_rollouts("one-shot", {"a": 1, "b": 0}, Path("run"), entries):
        compact_rollouts.write_rollout(Path("again"), stored.scene, stored.content)
    assert all((load_plan(Path("again"), name).poses == rows[name][:, :3]).all() for name in rows)


def test_a_scene_counts_under_each_of_its_types_and_a_failed_one_under_the_others():
    def results(*scenes):
        return {"scenes": [{"id": f"s{n}", "scores": {"cls": score}, **more} for n, (score, more) in enumerate(scenes)]}

    first = results((0.5, {"hazards": ["x", "y"]}), (0.0, {}), (0.3, {}))
    second = results((0.25, {"hazards": ["x", "y"]}), (1.0, {"hazards": ["y"]}), (0.3 + 1e-9, {}))
    pairs = comparison.scene_pairs([first, second], "cls")
    assert [pair.id for pair in pairs] == ["s1", "s0", "s2"]
    assert comparison.win_counts(pairs, "cls") == {"first": 1, "tied": 1, "second": 1}
    rows = [(row["type"], row["scenes"], row["difference"]) for row in comparison.by_type(pairs, "cls")]
    assert rows == [("x", 1, -0.25), ("No type", 1, 0.0), ("y", 2, 0.375)]


def test_a_released_entry_plays_beside_a_new_one():
    Path("old.db").write_bytes(gzip.decompress((SAMPLES / "leaderboard.db.packed").read_bytes()))
    entry = driving.submit(Braking, board="lab", database="old.db", progress=False)
    with served("old.db") as url:
        scene, (old, new) = played(get(f"{url}/compare?entry=1&entry={entry['id']}").text)
    assert scene == "demo-0-000" and old["ego"][:3] == new["ego"][:3] and old["ego"] != new["ego"]
