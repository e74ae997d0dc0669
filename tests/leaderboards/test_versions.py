"""Boards of suite version 1, and entries whose scenes failed."""

import contextlib
import csv
import gzip
import io
import re
from pathlib import Path

import pytest

import driving
from driving.leaderboards.store import attempts, tables
from driving.leaderboards.store.database import Database
from driving.planners.builtin import Idm
from tests.builders import mover, straight_scene
from tests.leaderboards.serving import COAST, ByHand, get, served

SAMPLE = Path(__file__).parents[1] / "release" / "samples" / "1" / "leaderboard.db.packed"
QUICK = {"baselines": False, "workers": 1, "progress": False}
FIRST, SECOND = "Bench2Drive 0.0.3 rules", "Bench2Drive 0.0.3 rules, suite version 2"


def test_a_released_board_keeps_its_version_and_a_new_one_has_its_own():
    Path("old.db").write_bytes(gzip.decompress(SAMPLE.read_bytes()))
    leaderboard = driving.Leaderboard("old.db")
    (released,) = leaderboard.show()["boards"]
    local = driving.submit(Idm, name="local", board="lab", database="old.db", progress=False)
    assert local["scores"] == pytest.approx(released["entries"][0]["scores"])
    old = leaderboard.create_board("lab", "demo", limit=1, quota=5, **QUICK)
    new = leaderboard.create_board("next", "demo", limit=1, **QUICK)
    assert [(board["suite_version"], board["versions"]["driving_score"]) for board in (old, new)] == [
        (1, FIRST),
        (2, SECOND),
    ]
    assert released["hash"] == old["hash"] != new["hash"]
    with served("old.db") as url:
        entry = ByHand(url).submit(answer={"error": "none"})
        assert get(f"{url}/api/entries/{entry['id']}").json()["results"]["versions"] == released["versions"]
        assert (
            "suite version 1" in get(f"{url}/boards/lab").text and "suite version 2" in get(f"{url}/boards/next").text
        )
        page = re.sub("<.*?>", "", get(f"{url}/entries/{local['id']}").text.partition("<script")[0])
        assert "scripted driver" in page and "human" not in page.lower()


@pytest.mark.parametrize(("version", "score"), [(1, 60.0), (2, 100.0)])
def test_a_server_scores_by_its_boards_version(monkeypatch, version, score):
    driving.save_scene(straight_scene([mover(-6, vx=16)], steps=12), "hit.scene.npz")
    monkeypatch.setattr("driving.leaderboards.board_options.SUITE_VERSION", version)
    driving.Leaderboard("b.db").create_board("lab", "hit.scene.npz", **QUICK)
    monkeypatch.setattr("driving.leaderboards.board_options.SUITE_VERSION", 2)
    with served("b.db") as url:
        assert ByHand(url).submit(answer=COAST)["scores"]["driving_score"] == score


class OnlyWhereFree:
    def plan(self, seen):
        assert seen.scene_id == "free"
        return COASTING


COASTING = driving.Control(0.0, 0.0)


def as_released(database):
    """Its one entry's means leave failed scenes out, and it has the first revision."""
    with contextlib.closing(Database(database)) as store, store.writing() as connection:
        kept, figures = attempts.stored(connection, tables.results, 1), attempts.attempt_numbered(connection, 1).figures
        (free,) = (scene["scores"] for scene in kept["scenes"] if scene["status"] == "ok")
        means = {"sub_scores": {key: free[key] for key in kept["sub_scores"]}}
        connection.execute(tables.results.update().values(content=tables.packed({**kept, **means})))
        connection.execute(tables.attempts.update().values(figures={**figures, **means}))
        connection.execute(tables.scores.update().filter_by(name="ds_success").values(value=1.0))
    driving.Leaderboard(database).export("old.gz")
    with contextlib.closing(Database(database)) as store, store.writing() as connection:
        tables.entry_rollouts.drop(connection)
        connection.exec_driver_sql(f"UPDATE {tables.VERSION_TABLE} SET version_num = '1'")


def test_failed_scenes_count_in_the_sub_scores_of_new_stored_and_imported_entries(database, leaderboard, board, serve):
    entry = driving.submit(OnlyWhereFree, board="lab", database=database, progress=False)
    expected = {"ds_success": 1 / 3, "ds_completion": 100 / 3, "cls_collisions": 1 / 3, "ds_penalty": 1.0}
    assert {key: entry["sub_scores"][key] for key in expected} == pytest.approx(expected)
    as_released(database)
    driving.Leaderboard("imported.db").restore("old.gz")
    for source in (leaderboard, driving.Leaderboard("imported.db")):
        assert source.show()["boards"][0]["entries"][0]["sub_scores"] == entry["sub_scores"]
        assert float(next(csv.DictReader(io.StringIO(source.csv())))["ds_success"]) == pytest.approx(1 / 3)
    with contextlib.closing(Database(database)) as store, store.reading() as connection:
        assert connection.execute(tables.scores.select().filter_by(name="ds_success")).one().value == 1 / 3
    url = serve()
    assert get(f"{url}/api/entries/1").json()["results"]["sub_scores"] == entry["sub_scores"]
    assert not re.search(r'part">\s*1\.000', get(f"{url}/boards/lab").text)
    assert "Penalty factor <small>of 1 driven" in get(f"{url}/entries/1").text


def test_a_board_of_a_suite_is_not_confused_by_a_folder_of_that_name():
    driving.save_scene(straight_scene(steps=12), Path("demo", "other.scene.npz"))
    board = driving.Leaderboard("b.db").create_board("lab", limit=1, mode="one-shot", **QUICK)
    assert board["suite"] == "demo" and board["scenes"] == 1


def test_a_baseline_is_no_try_of_an_entry_with_its_name():
    driving.save_scene(straight_scene(steps=12), "free.scene.npz")
    assert driving.submit(Idm, name="idm", suite="free.scene.npz", database="b.db", progress=False)["attempts"] == 1
    entries = driving.Leaderboard("b.db").show()["boards"][0]["entries"]
    assert [entry["attempts"] for entry in entries if entry["name"] == "idm"] == [1, 1]
