import functools
import signal
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

import numpy as np
import pytest

import driving
from driving import InputError
from driving.logs import bucket
from tests.builders import write_av2_forecasting

PREFIX = "datasets/av2/motion-forecasting/val/"
PAGE = 3  # keys, so that a scene's two files can be on two pages


def listing(files, keys, token):
    entries = "".join(f"<Contents><Key>{escape(key)}</Key><Size>{len(files[key])}</Size></Contents>" for key in keys)
    more = f"<IsTruncated>true</IsTruncated><NextContinuationToken>{token}</NextContinuationToken>" if token else ""
    root = 'ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/"'
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<{root}>{more}{entries}</ListBucketResult>'.encode()


class Handler(BaseHTTPRequestHandler):
    """Answers as S3 does, unless the server's `faults` has something next for that file's name, or for "" (the
    listing): a status, other content, "cut", "no ranges" or a function to call."""

    def do_GET(self):
        server, address = self.server, urlsplit(self.path)
        key, query = unquote(address.path[1:]), dict(parse_qsl(address.query))
        name, first, headers = key.rpartition("/")[2], int(self.headers.get("Range", "bytes=0-")[6:-1]), {}
        server.requests.append((name, first))
        fault = server.faults[name].pop(0) if server.faults.get(name) else None
        if callable(fault):
            fault()
        if key:
            content = server.files[key]
        else:
            keys = sorted(key for key in server.files if key.startswith(query["prefix"]))
            start = int(query.get("continuation-token", "+/=0")[3:])
            token = f"+/={start + PAGE}" if start + PAGE < len(keys) else None
            content = listing(server.files, keys[start : start + PAGE], token)
        status, content = fault if isinstance(fault, int) else 200, fault if isinstance(fault, bytes) else content
        if first and status == 200 and fault != "no ranges":
            headers["Content-Range"] = f"bytes {first}-{len(content) - 1}/{len(content)}"
            status, content = 206, content[first:]
        self.send_response(status)
        for header in {"Content-Length": len(content), **headers, **server.headers}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content[:100] if fault == "cut" else content)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, *_):
        """A client may hang up."""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("bucket")
    for number in range(12):
        write_av2_forecasting(root / PREFIX / f"s{number:02d}", f"s{number:02d}")
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*.*")}


@pytest.fixture
def server(files, monkeypatch):
    with Server(("127.0.0.1", 0), Handler) as server:
        server.files, server.faults, server.requests, server.headers = dict(files), {}, [], {}
        monkeypatch.setenv("DRIVING_AV2_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(bucket, "PAUSES", (0.001,) * len(bucket.PAUSES))
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def fetch(server, tmp_path):
    return lambda limit, **options: driving.fetch(limit=limit, out=tmp_path / "my data", progress=False, **options)


@pytest.fixture
def held(tmp_path):
    """The files that have arrived, by their keys."""
    folder = tmp_path / "my data"
    return lambda: {PREFIX + p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.glob("*/[!.]*")}


def test_pages_are_read_as_far_as_the_limit(server, fetch, held, files):
    done = fetch(4)
    assert (done["scenes"], done["downloaded"], done["problems"]) == (4, 4, [])
    assert held() == {key: files[key] for key in sorted(files)[:8]}
    assert server.requests.count(("", 0)) == 3
    server.requests.clear()
    done = fetch(1000)
    assert (done["scenes"], done["downloaded"]) == (12, 8) and held() == files
    assert len([name for name, _ in server.requests if name]) == 16, "what was here is not fetched again"


def test_the_command_and_then_the_name(server, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("DRIVING_HOME", str(tmp_path / "home"))
    with pytest.raises(InputError, match="Run `driving data fetch av2"):
        driving.load_scenes("av2")
    done = cli("data", "fetch", "av2", "--limit", 2)
    assert done.returncode == 0 and "CC BY-NC-SA 4.0" in done.stderr and "Next: driving bench av2" in done.stdout
    assert [scene.id for scene in driving.load_scenes("av2")] == ["s00", "s01"]
    server.faults["scenario_s02.parquet"] = [404]
    done = cli("data", "fetch", "av2", "--limit", 3)
    assert done.returncode == 1 and "failed s02: cannot download" in done.stdout and "HTTP 404" in done.stdout
    assert [row["id"] for row in driving.info("av2")] == ["s00", "s01"]
    monkeypatch.chdir(tmp_path)
    write_av2_forecasting(tmp_path / "av2", "mine")
    assert [scene.id for scene in driving.load_scenes("av2")] == ["mine"]


def test_downloads_run_side_by_side(server, fetch):
    together = threading.Barrier(4, timeout=5)
    server.faults = {f"log_map_archive_s{number:02d}.json": [together.wait] for number in range(4)}
    assert fetch(4, workers=4)["scenes"] == 4 and not together.broken


def test_passing_errors_are_tried_again(server, fetch, held, files):
    server.faults = {"": [503, "cut", b"<html>Log in</html>", None, 500], "scenario_s01.parquet": [429, 502, b"short"]}
    assert fetch(12)["problems"] == [] and held() == files and not any(server.faults.values())


def test_the_server_may_ask_for_a_pause(server, fetch):
    server.faults, server.headers, began = {"": [503]}, {"Retry-After": "1"}, time.monotonic()
    assert fetch(1)["scenes"] == 1 and time.monotonic() - began >= 1


@pytest.mark.parametrize("then", ["cut", "no ranges", 416])
def test_a_cut_download_goes_on_where_it_stopped(server, fetch, held, files, then):
    server.faults["scenario_s00.parquet"] = ["cut", then]
    assert fetch(1)["problems"] == [] and held() == {key: files[key] for key in sorted(files)[:2]}
    starts = [first for name, first in server.requests if name == "scenario_s00.parquet"]
    assert starts == {"cut": [0, 100, 200], "no ranges": [0, 100], 416: [0, 100, 0]}[then]


def test_a_later_call_finishes_what_failed(server, fetch, held, files, tmp_path):
    server.faults = {"scenario_s01.parquet": ["cut"] * 6, "log_map_archive_s02.json": [b"x" * 10**5] * 6}
    server.faults["scenario_s03.parquet"] = [403]
    done = fetch(5)
    reasons = {problem["id"]: problem["reason"] for problem in done["problems"]}
    assert done["scenes"] == 2 and "after 6 tries" in reasons["s01"] and "HTTP 403" in reasons["s03"]
    assert "more than the" in reasons["s02"] and all(files[key] == content for key, content in held().items())
    assert [scene.id for scene in driving.load_scenes(done["folder"])] == ["s00", "s04"]
    (tmp_path / "my data" / "s00" / "scenario_s00.parquet").write_bytes(b"cut short on the disk")
    assert fetch(5)["downloaded"] == 4 and held() == {key: files[key] for key in sorted(files)[:10]}
    assert ("scenario_s01.parquet", 600) in server.requests


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_an_interrupt_does_not_wait_for_a_stalled_server(server, fetch, tmp_path):
    stalled, released = threading.Event(), threading.Event()
    server.faults["scenario_s01.parquet"] = [lambda: stalled.set() or released.wait(20)]
    command = [sys.executable, "-m", "driving", "data", "fetch", "av2", "--limit", "2", "--out", tmp_path / "my data"]
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job ignores it
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, preexec_fn=heed) as process:
        assert stalled.wait(20)
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == 130
    released.set()
    assert fetch(2)["scenes"] == 2


def test_it_gives_up_when_everything_fails(server, fetch):
    server.faults = {key.rpartition("/")[2]: [404] for key in server.files}
    with pytest.raises(InputError, match="10 scenes failed in a row"):
        fetch(12)


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ([listing({}, [], None)], "lists no scenes"),
        ([403], "cannot list .* HTTP 403"),
        ([500] * 6, "HTTP 500 .* after 6 tries"),
        ([listing({}, [], "+/=3")] * 2, "in a circle"),
        ([b'<!DOCTYPE a [<!ENTITY b "c">]><ListBucketResult/>'] * 6, "no bucket listing"),
    ],
)
def test_listings_that_are_of_no_use(server, fetch, tmp_path, faults, message):
    server.faults[""] = list(faults)
    with pytest.raises(InputError, match=message):
        fetch(3)
    assert not any(tmp_path.iterdir())


def test_odd_keys_are_passed_over(server, fetch, held, files, tmp_path):
    odd = ["../log_map_archive_...json", "../scenario_...parquet", "README", "s00/notes.txt", "a/scenario_a.parquet"]
    server.files |= {PREFIX + key: b"odd" for key in odd}
    assert fetch(100)["scenes"] == 12 and held() == files and [path.name for path in tmp_path.iterdir()] == ["my data"]


def test_bad_arguments(server, fetch, tmp_path):
    for options, message in (
        ({"url": "a place"}, "--url"),
        ({"dataset": "other"}, "av2-train"),
        ({"workers": 0}, "64"),
    ):
        with pytest.raises(InputError, match=message):
            fetch(1, **options)
    assert not server.requests
    (tmp_path / "my data").mkdir()
    (tmp_path / "my data" / "thesis.tex").touch()
    with pytest.raises(InputError, match="holds other files"):
        fetch(1)


def test_damaged_listings_are_refused_or_read(files):
    rng, keys, refused = np.random.default_rng(0), sorted(files), 0
    whole = listing(files, keys, "next")
    assert bucket.parse_listing(whole) == ([(key, len(files[key])) for key in keys], "next")
    for _ in range(300):
        content, at = bytearray(whole), rng.integers(len(whole))
        with pytest.raises(bucket.Setback):
            bucket.parse_listing(whole[:at])
        content[at] ^= 1 + int(rng.integers(255))
        try:
            assert len(bucket.parse_listing(bytes(content))[0]) == len(keys)
        except bucket.Setback:
            refused += 1
    assert refused > 100
