"""A request that stalls or trickles is cut off, and a connection that is only idle is not."""

import contextlib
import select
import socket
import time

import pytest

from tests.leaderboards.serving import served

GET = b"GET /api/health HTTP/1.1\r\nHost: localhost\r\n"
POST = b"POST /api/submissions HTTP/1.1\r\nHost: localhost\r\n"
LIMIT = 0.3  # s


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with served(tmp_path_factory.mktemp("deadline") / "b.db", request_seconds=LIMIT) as url:
        yield int(url.rpartition(":")[2])


def until_closed(line, drop):
    """All that the server says, while `drop` is sent every 50 ms."""
    heard, end = b"", time.monotonic() + 20
    with contextlib.suppress(ConnectionError):
        while time.monotonic() < end:
            if not select.select([line], [], [], 0.05)[0]:
                line.sendall(drop)
            elif part := line.recv(65536):
                heard += part
            else:
                break
    assert time.monotonic() < end, "the server holds the connection"
    return heard


@pytest.mark.parametrize(
    ("start", "drop", "answer"),
    [
        (b"", b"", b"request_seconds"),
        (POST + b"X-Slow: ", b"a", b"request_seconds"),
        (POST + b"Content-Length: 9000\r\n\r\n{", b"", b"408"),
        (POST + b"Content-Length: 9000\r\n\r\n{", b" ", b"408"),
        (POST + b"Transfer-Encoding: chunked\r\n\r\n", b"1\r\n \r\n", b"408"),
        (POST + b"Content-Length: 9000000\r\n\r\n", b" ", b"413"),
        (GET + b"\r\n" + POST, b"", b"408"),
    ],
    ids=["silent", "headers trickle", "body stalls", "body trickles", "chunks trickle", "refused", "second request"],
)
def test_a_slow_request_is_cut_off(port, start, drop, answer):
    with socket.create_connection(("127.0.0.1", port)) as line:
        line.sendall(start)
        assert answer in until_closed(line, drop)


def test_a_client_may_think_between_requests(port):
    with socket.create_connection(("127.0.0.1", port)) as line:
        line.sendall(GET + b"\r\n")
        time.sleep(3 * LIMIT)
        line.sendall(GET + b"Connection: close\r\n\r\n")
        assert until_closed(line, b"").count(b"200 OK") == 2
