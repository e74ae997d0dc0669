"""Who may do what, and how much, and what a private board gives away."""

import base64
import contextlib
import json
import socket
import struct
import time

import pytest

import driving
from driving import InputError
from driving.leaderboards.server.access import Access
from driving.leaderboards.store import boards, tables
from driving.leaderboards.store.database import Database
from tests.leaderboards.entrants import Batched
from tests.leaderboards.serving import COAST, ByHand, get, request

QUIET = {"workers": 1, "progress": False}
OPEN = Access("0.0.0.0", ["board.example"])


def counts(leaderboard):
    return {status: count for status, count in leaderboard.show()["boards"][0]["attempts"].items() if count}


def test_which_servers_need_a_token_and_which_names_they_know():
    assert not any(Access(host).needs_token for host in ("127.0.0.1", "localhost", "::1"))
    assert all(Access(host).needs_token for host in ("0.0.0.0", "::", "", "192.0.2.1", "board.example"))
    assert Access(allowed_hosts=["proxy.example"]).needs_token and Access(require_token=True).needs_token
    assert [OPEN.knows(name) for name in ("board.example", "192.0.2.1", "localhost", "evil.example")] == [1, 1, 1, 0]
    assert Access("::", ["a, B:8000"]).knows("b") and Access("::", ["*"]).knows("c") and not Access().knows("192.0.2.1")


def test_off_loopback_writing_needs_a_token_of_ones_own(serve, leaderboard, board, tmp_path, monkeypatch):
    url = serve(OPEN)
    ada, bob, admin = (leaderboard.issue_token(name, admin=name == "admin") for name in ("ada", "bob", "admin"))
    assert get(f"{url}/boards/lab").status_code == get(f"{url}/api/health").status_code == 200
    assert [ByHand(url, token).open().status_code for token in (None, "driving_guess")] == [401, 401]
    assert ByHand(url).send("/boards", {}).status_code == 401
    mine = ByHand(url, ada)
    mine.open()
    for token, key in ((bob, mine.key), (admin, mine.key), (ada, None)):
        other = ByHand(url, token, key)
        other.id = mine.id
        assert [answer.status_code for answer in (other.begin(), other.step(0, [COAST] * 3), other.finish())] == [
            403
        ] * 3
    assert ByHand(url, bob, mine.key).open().status_code == 403
    (tmp_path / "token").write_text(f"{ada}\r\n")
    monkeypatch.setenv("DRIVING_TOKEN_FILE", "token")
    entry = driving.submit(Batched, board="lab", server=url, **QUIET)
    assert (entry["owner"], entry["attempts"]) == ("ada", 2)
    with pytest.raises(InputError, match="only its owner or an administrator"):
        driving.Leaderboard(server=url, token=bob).remove(entry["id"])
    assert driving.Leaderboard(server=url).show() == leaderboard.show()
    assert driving.Leaderboard(server=url).remove(entry["id"]) == "removed"
    leaderboard.revoke_token("ada")
    assert mine.begin().status_code == 401
    assert driving.Leaderboard(server=url, token=admin).remove(mine.id) == "abandoned"
    assert counts(leaderboard) == {"abandoned": 1, "removed": 1}


def test_on_loopback_another_sites_page_or_another_user_can_do_nothing(serve, leaderboard, board):
    url = serve()
    for headers, status in (
        ({"Origin": "https://evil.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Host": "evil.example", "Origin": "http://evil.example"}, 400),
        ({"X-Forwarded-For": "192.0.2.1"}, 401),
    ):
        assert ByHand(url).open(headers=headers).status_code == status
    assert get(url, headers={"Host": "evil.example"}).status_code == 400
    assert "access-control-allow-origin" not in request("OPTIONS", f"{url}/api/submissions").headers
    assert counts(leaderboard) == {}
    mine = ByHand(url)
    assert mine.open(headers={"Origin": url}).status_code == 200
    assert ByHand(url).send(f"/entries/{mine.id}", method="DELETE").status_code == 403
    assert request("DELETE", f"{url}/api/entries/{mine.id}").status_code == 403
    assert mine.send(f"/entries/{mine.id}", method="DELETE").json() == {"status": "abandoned"}
    assert mine.begin().status_code == 409


def test_bad_bodies_are_refused_and_leave_the_step_open(serve, board):
    url = serve(body_bytes=200_000)
    client, expected = ByHand(url), ByHand(url).submit()["scores"]
    client.open(), client.begin()
    step = f"/submissions/{client.id}/batches/0/steps/0"
    for answer, status in (
        ({"poses": [[float("nan"), 0, 0]]}, 422),
        ({"acceleration": float("inf"), "steering": 0}, 422),
        ({"packed": base64.b64encode(struct.pack("<4d", float("nan"), 0, 0, 1)).decode()}, 400),
        ({"packed": "AAAA"}, 400),
        ({"poses": [[1e300, 0, 0]]}, 400),
        ({"poses": [[1, 0, 0], [2, 0, 0]], "times": [1, 1]}, 400),
        ({**COAST, "cls": 1.0}, 422),
    ):
        assert client.send(step, content=json.dumps({"answers": [answer] * 3})).status_code == status
    assert client.step(0, [COAST] * 2).status_code == client.send(step, content="[" * 100_000).status_code == 400
    assert client.send(step, content=bytes(200_001)).status_code == 413
    assert client.send(step, content=iter([bytes(100_000)] * 3)).status_code == 413  # it gives no length
    assert ByHand(url).open(scores={"cls": 1.0}).status_code == 422
    assert ByHand(url).open("a\0b").status_code == 400
    for fields in ({"name": "a", "width": 0}, {"name": "a", "zoom": 2}, {"name": [1]}):
        assert ByHand(url).open(cameras=[{"kind": "Camera", "fields": fields}]).status_code == 400
    client.drive()
    assert client.send(f"/submissions/{client.id}/finish", {"scores": {"cls": 1.0}}).json()["scores"] == expected


def test_the_limits_hold(serve, leaderboard, board, monkeypatch):
    url = serve(open_per_submitter=2, open_in_all=3, reads_a_minute=3, live_scenes=4, requested_boards=0)
    first, second, ada = ByHand(url), ByHand(url), leaderboard.issue_token("ada")
    opened = [client.open() for client in (first, second, ByHand(url), ByHand(url, ada), ByHand(url, ada), first)]
    assert [response.status_code for response in opened] == [200, 200, 409, 200, 409, 200]
    question = first.step(0, [COAST] * 3).content
    assert second.begin().status_code == 429
    monkeypatch.setattr("driving.leaderboards.server.batch_cache._EVICTED_AFTER", 0.0)
    assert second.begin().status_code == 200 and first.step(0, []).status_code == 400
    assert first.step(0, [COAST] * 3).content == question
    assert first.send("/boards", {"suite": "demo"}).status_code == 403
    answers = [get(f"{url}/api/health") for _ in range(4)]
    assert [answer.status_code for answer in answers] == [200, 200, 200, 429] and answers[3].headers["retry-after"]


def test_a_quota_counts_abandoned_and_removed_attempts(serve, database, leaderboard, scenes):
    leaderboard.create_board("lab", scenes, quota=2, quota_days=7, replays=False, baselines=False, **QUIET)
    url, ada = serve(), leaderboard.issue_token("ada")
    entry, given_up = ByHand(url, ada).submit(), ByHand(url, ada)
    page = get(f"{url}/entries/{entry['id']}").text
    assert "blocked" in page and "<canvas" not in page
    given_up.open()
    leaderboard.remove(entry["id"]), leaderboard.remove(given_up.id)
    refusal = ByHand(url, leaderboard.issue_token("ada", replace=True)).open()
    assert refusal.status_code == 403 and "2 attempts in 7 days" in refusal.text
    assert ByHand(url, leaderboard.issue_token("bob")).open().status_code == 200
    with contextlib.closing(Database(database)) as store, store.writing() as connection:
        connection.execute(tables.attempts.update().filter_by(id=1).values(opened=time.time() - 8 * 86_400))
    assert ByHand(url, leaderboard.issue_token("ada", replace=True)).open().status_code == 200


def test_a_private_board_shows_no_seed_no_id_and_no_single_scene(serve, database, leaderboard):
    options = {"private": True, "mode": "one-shot", "limit": 2, "baselines": False, **QUIET}
    leaderboard.create_board("lab", "demo", **options)
    leaderboard.create_board("lab", "demo", quota=5, **options)  # keeps its seed
    with contextlib.closing(Database(database)) as store, store.reading() as connection:
        board = boards.board_named(connection, "lab")
    seed, url = board.settings["seed"], serve()
    assert seed > 2**64
    client = ByHand(url)
    said = [client.open(), *client.drive({"poses": [[5, 0, 0]]}), client.finish()]
    failing = ByHand(url).submit(answer={"error": "it was told to"})
    assert failing["counts"]["failed"] == 2
    pages = ["/", "/boards/lab", "/boards/lab/attempts", "/boards/lab/entries.csv", "/compare?entry=1&entry=2"]
    said += [get(url + path) for path in (*pages, "/api/boards", "/entries/1", "/entries/2", "/api/entries/2")]
    for response in said:
        assert response.status_code == 200
        for secret in (str(seed), "demo-", board.secret, board.identity[:16], "<canvas", "it was told to"):
            assert secret.encode() not in response.content, (response.url, secret)
    local = driving.bench("demo", Ahead, mode="one-shot", limit=2, seed=seed, progress=False)
    assert client.finish().json()["scores"] == local["summary"]


class Ahead:
    def plan(self, observation):
        return driving.Plan([[5, 0, 0]])


def test_a_server_that_is_away_or_a_port_that_is_taken_gets_one_message():
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match="Check --server and that it runs"):
            driving.submit(Batched, server=f"http://127.0.0.1:{port}", wait=0, **QUIET)
        with pytest.raises(InputError, match="another --host or --port"):
            driving.Leaderboard().serve(port=port)
    with pytest.raises(InputError, match="not a server's address"):
        driving.submit(Batched, server="127.0.0.1:8000")
    with pytest.raises(InputError, match="is no limit"):
        driving.Leaderboard().serve(port=0, limits={"speed": 3})
