"""Download public scenes, so that they are SCENES by name."""

from __future__ import annotations

import contextlib
import os
import queue
import re
import threading
from collections.abc import Iterator
from itertools import groupby, islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import httpx

from driving.logs.bucket import Bucket, DownloadError, RemoteFile
from driving.logs.downloads import PREFIXES, download_folder
from driving.support.errors import InputError
from driving.support.files import PathLike, claim_folder, write_atomically
from driving.support.progress import Progress

URL = "https://argoverse.s3.amazonaws.com"
URL_VARIABLE = "DRIVING_AV2_URL"
LICENCE = (
    "Argoverse 2 is (c) 2022 Argo AI, LLC, under CC BY-NC-SA 4.0: https://creativecommons.org/licenses/by-nc-sa/4.0/\n"
    "It is for non-commercial use only, as is anything made from it. Credit Wilson et al., Argoverse 2, 2021."
)
LICENCE_FILE = "ARGOVERSE-LICENCE.txt"
MAX_WORKERS = 64
MAX_FILE_BYTES = 256 << 20  # a scene has about a thousandth of this

_SCENE_ID = re.compile(r"[0-9A-Za-z][\w-]{0,99}", re.ASCII)  # it becomes a folder's name
_MOST_FAILURES_IN_A_ROW = 10


class _RemoteScene(NamedTuple):
    id: str
    files: list[RemoteFile]  # the map first, so that a log is never found without it


def fetch(
    dataset: str = "av2",
    *,
    limit: int = 100,
    out: PathLike | None = None,
    url: str | None = None,
    workers: int = 8,
    progress: bool = True,
) -> dict[str, Any]:
    """Download a dataset's first `limit` scenes, or those of them that are not here yet.

    Returns the `folder`, how many of these `scenes` it now holds, how many of them were `downloaded` by this call, the
    `licence`, and `problems`: an `id`, `status` and `reason` for each scene that failed.
    """
    if dataset not in PREFIXES:
        raise InputError(f"there is no dataset {dataset!r} to fetch. Give one of {', '.join(PREFIXES)}.")
    if limit < 1:
        raise InputError(f"--limit must be 1 or more, not {limit}")
    if not 1 <= workers <= MAX_WORKERS:
        raise InputError(f"--workers must be from 1 to {MAX_WORKERS}, not {workers}")
    url = _checked_url(url if url is not None else os.environ.get(URL_VARIABLE) or URL)
    folder = download_folder(dataset) if out is None else Path(out).expanduser().absolute()
    with contextlib.closing(Bucket(url)) as bucket:
        with Progress(f"Listing {dataset}", visible=progress) as bar:
            bar.say(LICENCE)
            scenes = _list(bucket, url, PREFIXES[dataset], limit, bar)
        with claim_folder(folder, LICENCE_FILE, "a download of Argoverse 2"):
            write_atomically(folder / LICENCE_FILE, LICENCE + "\n")
            wanted = [scene for scene in scenes if any(_missing(scene, folder))]
            with Progress(f"Fetching {dataset}", len(scenes), len(scenes) - len(wanted), visible=progress) as bar:
                problems = _download(bucket, wanted, folder, workers, bar)
    counts = {"scenes": len(scenes) - len(problems), "downloaded": len(wanted) - len(problems)}
    return {"folder": str(folder), **counts, "licence": LICENCE, "problems": problems}


def _checked_url(url: str) -> str:
    with contextlib.suppress(httpx.InvalidURL):
        parts = httpx.URL(url)
        if parts.scheme in ("http", "https") and parts.host and not parts.query and (parts.port or 0) < 65536:
            return url
    raise InputError(f"{url!r} is no address of a bucket. Give --url or {URL_VARIABLE} one such as {URL}.")


def _list(bucket: Bucket, url: str, prefix: str, limit: int, bar: Progress) -> list[_RemoteScene]:
    scenes = []
    try:
        for scene in islice(_scenes(bucket.files(prefix), prefix), limit):
            scenes.append(scene)
            bar.update(1)
    except DownloadError as error:
        raise InputError(f"cannot list {error}. Check the network, or give --url a mirror.") from error
    if not scenes:
        raise InputError(f"{url} lists no scenes under {prefix}. Give --url a mirror of Argoverse's bucket.")
    return scenes


def _scenes(files: Iterator[RemoteFile], prefix: str) -> Iterator[_RemoteScene]:
    """Whatever else the bucket holds is passed over."""
    for name, group in groupby(files, lambda file: file.key[len(prefix) :].partition("/")[0]):
        listed = {file.key: file for file in group if 0 < file.size <= MAX_FILE_BYTES}
        keys = [f"{prefix}{name}/log_map_archive_{name}.json", f"{prefix}{name}/scenario_{name}.parquet"]
        if _SCENE_ID.fullmatch(name) and all(key in listed for key in keys):
            yield _RemoteScene(name, [listed[key] for key in keys])


def _missing(scene: _RemoteScene, folder: Path) -> Iterator[tuple[RemoteFile, Path]]:
    """The files that are absent or of the wrong size, and where each belongs."""
    for file in scene.files:
        target = folder / scene.id / file.key.rpartition("/")[2]
        if not target.is_file() or target.stat().st_size != file.size:
            yield file, target


def _download(
    bucket: Bucket, scenes: list[_RemoteScene], folder: Path, workers: int, bar: Progress
) -> list[dict[str, str]]:
    waiting = iter(scenes)
    outcomes: queue.SimpleQueue[tuple[str, Exception | None]] = queue.SimpleQueue()

    def work() -> None:
        for scene in takewhile(lambda _: not bucket.stopped.is_set(), waiting):
            try:
                for file, target in _missing(scene, folder):
                    bucket.download(file, target)
                outcomes.put((scene.id, None))
            except Exception as error:  # for the caller's thread to report or raise
                outcomes.put((scene.id, error))

    failed, in_a_row = {}, 0
    try:
        for _ in range(workers):  # as daemons, so that Ctrl-C does not wait for a server that has stalled
            threading.Thread(target=work, daemon=True).start()
        for _ in scenes:
            name, error = outcomes.get()
            in_a_row = 0 if error is None else in_a_row + 1
            if isinstance(error, DownloadError):
                failed[name] = f"cannot download {error}"
            elif error is not None:
                raise error
            if in_a_row == _MOST_FAILURES_IN_A_ROW:
                raise InputError(
                    f"{in_a_row} scenes failed in a row, the last at {error}. Check the network and repeat the "
                    "command; what has arrived is kept."
                )
            bar.update(1)
    finally:
        bucket.stopped.set()
    return [{"id": name, "status": "failed", "reason": reason} for name, reason in sorted(failed.items())]
