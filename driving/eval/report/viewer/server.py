"""The viewer's server, on loopback. A request names a scene by its row in the list, and never names a file."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import re
import socketserver
import sys
import threading
import time
import traceback
import webbrowser
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs

import jinja2

from driving.eval.report.viewer.scene_list import Run, read_run, rows_of, scene_list
from driving.support.errors import InputError, one_line
from driving.support.files import PathLike
from driving.support.imports import uncollected

if TYPE_CHECKING:
    from driving.eval.report.viewer.scenes import SceneReader

_JSON, _TEXT = "application/json", "text/plain; charset=utf-8"
_PAGES = {
    "/": ("viewer.html", "text/html; charset=utf-8"),
    "/viewer.css": ("viewer.css", "text/css; charset=utf-8"),
    "/viewer.js": ("viewer.js", "text/javascript; charset=utf-8"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",  # the same port may serve another run next
}
# Any port, since a tunnel may forward another. Other names could be a website's that resolves to this machine.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_KEPT_SCENES = 48


def view(run: PathLike, other: PathLike | None = None, *, port: int = 0, browser: bool = True) -> Viewer:
    """Serve a finished run, or two side by side, on 127.0.0.1, and open it in the browser.

    This returns at once, and the viewer runs until it is closed or Python exits. Port 0 takes any that is free.
    """
    if isinstance(port, bool) or not isinstance(port, int) or not 0 <= port <= 65535:
        raise InputError(f"--port must be from 0 to 65535, not {port!r}")
    with uncollected():
        site = _Site([read_run(its) for its in (run, other) if its is not None])
    try:
        server = _Server(site, port)
    except OSError as error:
        raise InputError(f"cannot listen on port {port} ({error.strerror}). Give another --port, or none.") from error
    viewer = Viewer(server)
    threading.Thread(target=site.warm_up, daemon=True).start()
    if browser:  # a text browser would not return until it is closed
        threading.Thread(target=webbrowser.open, args=[viewer.url], daemon=True).start()
    return viewer


class Viewer:
    """A running viewer. As a context manager, it closes at the end of the block."""

    def __init__(self, server: _Server) -> None:
        self._server = server
        self._thread = threading.Thread(target=server.serve_forever, args=[0.05], daemon=True)
        self._thread.start()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self._server.server_address[1]}/"

    def wait(self) -> None:
        """Until another thread closes the viewer, or Ctrl-C raises KeyboardInterrupt."""
        while self._thread.is_alive():
            time.sleep(0.1)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Viewer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<driving viewer at {self.url}>"


class _Site:
    """The answer to each path."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._runs, self._rows = runs, rows_of(runs)
        templates = jinja2.Environment(loader=jinja2.PackageLoader("driving.eval.report"))
        self._fixed = {
            path: (kind, templates.get_template(name).render().encode()) for path, (name, kind) in _PAGES.items()
        }
        self._list_lock, self._lock = threading.Lock(), threading.Lock()
        self._list: bytes | None = None
        self._reader: SceneReader | None = None
        self._scene = functools.lru_cache(_KEPT_SCENES)(self._read_scene)

    def warm_up(self) -> None:
        """While the browser starts: the list, and then the worst drive, which loads the libraries and kernels."""
        keys = list(self._runs[0].results["summary"])
        driven = [
            ([row[0]["scores"].get(key, math.inf) for key in keys], index)
            for index, row in enumerate(self._rows)
            if row[0] and row[0]["status"] == "ok"
        ]
        with contextlib.suppress(Exception), uncollected():  # the page gets the same error when it asks
            self._scene_list()
            self._scene(min(driven, default=([], 0))[1], 0)

    def answer(self, path: str, query: str) -> tuple[str, bytes] | None:
        """The content's type, and the content."""
        if path == "/list":
            return _JSON, self._scene_list()
        if path not in ("/scene", "/camera"):
            return self._fixed.get(path)
        values = parse_qs(query)

        def integer(name: str, low: int, end: int) -> int:
            text = values.get(name, ["0"])[0]
            if not re.fullmatch(r"-?[0-9]{1,9}", text) or not low <= int(text) < end:
                raise InputError(f"{name} must be a whole number from {low} to {end - 1}.")
            return int(text)

        row, step = integer("row", 0, len(self._rows)), integer("step", -(10**9), 10**9)
        if path == "/scene":
            return _JSON, self._scene(row, max(step, 0))
        run, camera = integer("run", 0, len(self._runs)), integer("camera", 0, 10**9)
        with self._reading() as reader:
            return "image/png", reader.camera(row, run, camera, step)

    def _scene_list(self) -> bytes:
        with self._list_lock:
            self._list = self._list or _encoded(scene_list(self._runs, self._rows))
            return self._list

    def _read_scene(self, row: int, step: int) -> bytes:
        with self._reading() as reader:
            return _encoded(reader.scene(row, step))

    @contextlib.contextmanager
    def _reading(self) -> Iterator[SceneReader]:
        with self._lock:
            if self._reader is None:
                from driving.eval.report.viewer.scenes import SceneReader  # it loads numba

                self._reader = SceneReader(self._runs, self._rows)
            yield self._reader


def _encoded(content: Any) -> bytes:
    return json.dumps(content, separators=(",", ":")).encode()


class _Server(socketserver.ThreadingTCPServer):
    """Not http.server's, which looks its own name up, and can wait seconds for DNS."""

    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # there it would let two servers share a port
    request_queue_size = 64

    def __init__(self, site: _Site, port: int) -> None:
        self.site = site
        super().__init__(("127.0.0.1", port), _Handler)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30  # s that a connection may stay silent

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # a browser drops what it no longer needs
            super().handle()

    def do_GET(self) -> None:
        status, kind, content = self._response()
        self.send_response(status)
        for name, value in {**_HEADERS, "Content-Type": kind, "Content-Length": str(len(content))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def _response(self) -> tuple[HTTPStatus, str, bytes]:
        path, _, query = self.path.partition("?")
        if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
            return HTTPStatus.FORBIDDEN, _TEXT, b"The viewer answers only as 127.0.0.1 or localhost."
        if path != "/" and self.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
            return HTTPStatus.FORBIDDEN, _TEXT, b"The viewer answers only its own page."
        try:
            found = self.server.site.answer(path, query)
        except InputError as error:
            return HTTPStatus.BAD_REQUEST, _TEXT, str(error).encode(errors="replace")
        except Exception as error:  # one odd scene must not leave the page waiting
            traceback.print_exc()
            return HTTPStatus.INTERNAL_SERVER_ERROR, _TEXT, one_line(error).encode(errors="replace")
        return (HTTPStatus.NOT_FOUND, _TEXT, b"There is no such page.") if found is None else (HTTPStatus.OK, *found)

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not printed."""
