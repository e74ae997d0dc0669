"""The routes under /api."""

from typing import Annotated, Any, Optional, Union

from fastapi import APIRouter, Header, Path, Query, Request, Response
from fastapi.responses import JSONResponse

from driving import __version__
from driving.leaderboards import wire
from driving.leaderboards.board_options import board_settings
from driving.leaderboards.client.connection import KEY_HEADER
from driving.leaderboards.names import checked_name
from driving.leaderboards.pinning import published
from driving.leaderboards.server import models
from driving.leaderboards.server.batch_run import Answer
from driving.leaderboards.store import tables
from driving.leaderboards.store.attempts import LARGEST_ID, attempt_numbered, stored
from driving.leaderboards.store.standings import board_of, shown_attempt, shown_boards
from driving.planners.guard import PlannerError
from driving.scenarios.names import SUITE
from driving.scene.actions import Control, Plan

_KEY_HELP = "A random secret that the client chooses. It names the submission, so that opening one can be repeated."
_KEY = Header(alias=KEY_HEADER, pattern="^[A-Za-z0-9_-]{32,128}$", description=_KEY_HELP)
Key = Annotated[str, _KEY]
Number = Annotated[int, Path(ge=0, le=LARGEST_ID)]

_REFUSALS: dict[Union[int, str], Any] = {"4XX": {"model": models.ErrorBody}, 503: {"model": models.ErrorBody}}
_WRITES: dict[str, Any] = {"security": [{"token": []}, {}]}
_QUESTION: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"description": "A question, or word that the batch is done", "content": {wire.MEDIA_TYPE: {}}}},
    "openapi_extra": _WRITES,
}

router = APIRouter(prefix="/api", responses=_REFUSALS)


@router.get("/health")
def health(request: Request) -> dict[str, str]:
    """Answers 200 while the database does."""
    with request.app.state.database.reading() as connection:
        connection.execute(tables.boards.select().limit(1))
    return {"status": "ok", "version": __version__}


@router.get("/boards")
def list_boards(
    request: Request, board: Optional[str] = None, top: Annotated[Optional[int], Query(ge=0, le=LARGEST_ID)] = None
) -> JSONResponse:
    """Every board, or one, with its first `top` entries: what `driving leaderboard show --json` prints."""
    with request.app.state.database.reading() as connection:
        return JSONResponse(shown_boards(connection, board, top))


@router.post("/boards", openapi_extra=_WRITES)
def request_board(request: Request, body: models.BoardRequest) -> dict[str, Optional[dict[str, Any]]]:
    """The board of a built-in suite. A new one is made, and `board` is null until its baselines have run: ask again."""
    settings = board_settings(SUITE + body.suite, **body.model_dump(exclude={"suite"}))
    board = request.app.state.suite_boards.board_for(settings)
    return {"board": board and board.described()}


@router.get("/entries/{number}")
def read_entry(request: Request, number: Number) -> JSONResponse:
    """An attempt. If it has finished, `results` is as a run's results.json; a private board's has no scenes."""
    with request.app.state.database.reading() as connection:
        attempt = attempt_numbered(connection, number)
        board = board_of(connection, attempt)
        results = published(board, stored(connection, tables.results, number)) if attempt.status == "finished" else None
        return JSONResponse({**shown_attempt(connection, number), "results": results})


@router.delete("/entries/{number}", openapi_extra=_WRITES)
def remove_entry(request: Request, number: Number, key: Annotated[Optional[str], _KEY] = None) -> dict[str, str]:
    """Remove an entry, or abandon an open submission. It still counts as an attempt.

    This takes its owner's token or an administrator's, or its key if it was opened without a token.
    """
    return {"status": request.app.state.submissions.remove(request.state.caller, key, number)}


@router.post("/submissions", response_model=models.Opened, openapi_extra=_WRITES)
def open_submission(request: Request, opening: models.Opening, key: Key) -> Any:
    """Begin an attempt, which counts from now on. With a key that is known, say what is left of that attempt."""
    setup = opening.model_dump(include={"batched", "batch_size", "cameras", "palette"})
    name, planner = checked_name(opening.name, "--name"), opening.planner.model_dump()
    return request.app.state.submissions.open(request.state.caller, key, opening.board, name, planner, setup)


@router.post("/submissions/{number}/batches/{batch}", **_QUESTION)
def begin_batch(request: Request, number: Number, batch: Number, key: Key) -> Response:
    """A batch's first question: JSON followed by raw arrays, as the manual's page on formats describes."""
    question = request.app.state.submissions.exchange(request.state.caller, key, number, batch, -1, [], 0.0)
    return Response(question, media_type=wire.MEDIA_TYPE)


@router.post("/submissions/{number}/batches/{batch}/steps/{step}", **_QUESTION)
def answer_step(request: Request, number: Number, batch: Number, step: Number, body: models.Step, key: Key) -> Response:
    """Answer a question, and get the next. The first answers to a step stand: repeating it only repeats the reply."""
    caller, answers = request.state.caller, [_action(answer) for answer in body.answers]
    question = request.app.state.submissions.exchange(caller, key, number, batch, step, answers, body.plan_ms)
    return Response(question, media_type=wire.MEDIA_TYPE)


@router.post("/submissions/{number}/finish", openapi_extra=_WRITES)
def finish_submission(request: Request, number: Number, key: Key) -> dict[str, Any]:
    """Once every batch is done, enter the scores on the board. Gives the entry."""
    return dict(request.app.state.submissions.finish(request.state.caller, key, number))


def _action(answer: Any) -> Answer:
    if isinstance(answer, models.PackedPlan):
        return wire.unpacked_plan(answer.packed)
    if isinstance(answer, models.PlanAnswer):
        return Plan(answer.poses, answer.times)  # type: ignore[arg-type]
    if isinstance(answer, models.ControlAnswer):
        return Control(answer.acceleration, answer.steering)
    return PlannerError(answer.error)
