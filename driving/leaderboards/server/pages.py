"""The pages. They load nothing from elsewhere, and all but their replays work without scripts."""

import math
from typing import Annotated, Any, Literal, Optional
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse

from driving.eval.report.page import report_values, templates
from driving.leaderboards.http_errors import HttpError, NotFound
from driving.leaderboards.names import LONGEST_NAME, printable
from driving.leaderboards.pinning import published
from driving.leaderboards.server.compare_page import compare_values
from driving.leaderboards.spreadsheet import as_csv
from driving.leaderboards.store import tables
from driving.leaderboards.store.attempts import attempt_numbered, stored
from driving.leaderboards.store.boards import board_named, every_board
from driving.leaderboards.store.standings import Standings, board_of, shown_boards
from driving.runs.labels import LABELS, PREFIXES, driver_of

PAGE_SIZE = 100
_LEADERS = 5
_MOST_CHOSEN = 20
_STATIC = {
    "report.css": "text/css",
    "board.css": "text/css",
    "player.js": "text/javascript",
    "board.js": "text/javascript",
}
_TEMPLATES = templates("driving.leaderboards.server")
_TEMPLATES.auto_reload = False

Page = Annotated[int, Query(alias="page", ge=1, le=1_000_000)]

router = APIRouter(include_in_schema=False)


def page(name: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    return HTMLResponse(_TEMPLATES.get_template(name).render(values).encode(errors="replace"), status)


def _parts_of(key: str, entries: list[dict[str, Any]]) -> list[str]:
    found = {part for entry in entries for part in entry["sub_scores"]}
    return [part for part in LABELS if part in found and part.startswith(PREFIXES[key])]


@router.get("/")
def front(request: Request) -> Response:
    with request.app.state.database.reading() as connection:
        standings = [(board, Standings(connection, board)) for board in every_board(connection)]
        boards = [
            {**board.described(), "attempts": its.counts, "entries": its.entries(count=_LEADERS)}
            for board, its in standings
        ]
    return page("front.html", boards=boards, server=str(request.base_url).rstrip("/"))


@router.get("/boards/{name}")
def board_page(
    request: Request,
    name: str,
    sort: str = "rank",
    order: Literal["asc", "desc"] = "asc",
    named: Annotated[str, Query(alias="q")] = "",
    number: Page = 1,
    entry: Annotated[Optional[list[int]], Query()] = None,
    columns: Optional[Literal["all"]] = None,
) -> Response:
    named = printable(named, LONGEST_NAME).strip()
    with request.app.state.database.reading() as connection:
        board = board_named(connection, name)
        standings = Standings(connection, board)
        entries = standings.entries(sort, order == "desc", (number - 1) * PAGE_SIZE, PAGE_SIZE + 1, named)
        chosen = standings.numbered((entry or [])[:_MOST_CHOSEN])
    listed, parts = {one["id"] for one in entries[:PAGE_SIZE]}, _parts_of(board.metric, entries)
    all_columns = columns is not None or sort in (*parts, "plan_ms", "submitted")

    def link(**changes: Any) -> str:
        query = {
            "sort": sort,
            "order": order,
            "q": named,
            "entry": [one["id"] for one in chosen],
            "columns": columns,
            **changes,
        }
        return "?" + urlencode({key: value for key, value in query.items() if value}, doseq=True)

    return page(
        "board.html",
        board={**board.described(), "attempts": standings.counts},
        headline=sorted(board.facts["headline"], key=lambda key: key != board.metric),
        parts=parts,
        chosen={one["id"] for one in chosen},
        elsewhere=[one for one in chosen if one["id"] not in listed],
        entries=entries[:PAGE_SIZE],
        view={
            "sort": sort,
            "order": order,
            "named": named,
            "page": number,
            "more": len(entries) > PAGE_SIZE,
            "all_columns": all_columns,
        },
        link=link,
        server=str(request.base_url).rstrip("/"),
    )


@router.get("/boards/{name}/attempts")
def attempts_page(request: Request, name: str, number: Page = 1) -> Response:
    with request.app.state.database.reading() as connection:
        board = board_named(connection, name)
        standings = Standings(connection, board)
        attempts = standings.attempts((number - 1) * PAGE_SIZE, PAGE_SIZE)
    view = {"page": number, "more": number < math.ceil(sum(standings.counts.values()) / PAGE_SIZE)}
    shown = {**board.described(), "attempts": standings.counts}
    return page("attempts.html", board=shown, attempts=attempts, view=view, link=lambda page: f"?page={page}")


@router.get("/boards/{name}/entries.csv")
def board_csv(request: Request, name: str) -> Response:
    with request.app.state.database.reading() as connection:
        text = as_csv(shown_boards(connection, name)["boards"])
    # Without the mark, Excel takes UTF-8 for a local encoding.
    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return Response(text.encode("utf-8-sig"), media_type="text/csv; charset=utf-8", headers=headers)


@router.get("/entries/{number}")
def entry_page(request: Request, number: int) -> Response:
    with request.app.state.database.reading() as connection:
        attempt = attempt_numbered(connection, number)
        board = board_of(connection, attempt)
        results = stored(connection, tables.results, number)
        replays = stored(connection, tables.replays, number) if board.replays else []
        (entry,) = Standings(connection, board).shown([attempt])
    values = {**report_values(published(board, results), replays), "driver": driver_of(results["scenes"])}
    return page("entry.html", board=board.described(), entry=entry, **values)


@router.get("/compare")
def compare_page(
    request: Request,
    entry: Annotated[Optional[list[int]], Query()] = None,
    scene: Optional[str] = None,
    scene_type: Annotated[Optional[str], Query(alias="type")] = None,
) -> Response:
    if entry is None or len(entry) != 2:
        raise HttpError("tick two entries of a board, and then compare them.")
    with request.app.state.database.reading() as connection:
        attempts = [attempt_numbered(connection, number) for number in entry]
        if attempts[0].board_id != attempts[1].board_id:
            raise HttpError("these entries are on different boards, so their scores do not compare.")
        board = board_of(connection, attempts[0])
        results = [stored(connection, tables.results, number) for number in entry]
        entries = Standings(connection, board).shown(attempts)
    parts = {key: _parts_of(key, entries) for key in board.facts["headline"]}
    values = {"entries": entries, "parts": parts, "driver": results[0]["human"] and driver_of(results[0]["scenes"])}
    values.update(compare_values(request.app.state.database, board, entry, results, scene, scene_type))

    def link(**changes: Optional[str]) -> str:
        query = {"entry": entry, "type": scene_type, **changes}
        return "?" + urlencode({key: value for key, value in query.items() if value}, doseq=True, errors="replace")

    return page("compare.html", board=board.described(), scene_type=scene_type, link=link, **values)


@router.get("/docs")
def api_page(request: Request) -> Response:
    return page("api.html", schema=request.app.openapi())


@router.get("/static/{name}")
def static_file(name: str) -> Response:
    if name not in _STATIC:
        raise NotFound("there is no such file.")
    return Response(_TEMPLATES.get_template(name).render(), media_type=_STATIC[name])
