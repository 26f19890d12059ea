"""The HTTP API and dashboard: the runs that they list, the inbox, and their routes."""

import json
import threading
from collections.abc import Iterable
from typing import NamedTuple

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from nbtasks.board import gate
from nbtasks.board.board import Board, access_of, board_for
from nbtasks.board.feed import Feed
from nbtasks.core.errors import Conflict, InvalidInput, NbtasksError
from nbtasks.core.events import request_to_json
from nbtasks.core.task import Status, Task
from nbtasks.core.text import one_line
from nbtasks.frames.dataframes import json_records
from nbtasks.logs.logs import Logs, contents_of, open_logs, refreshed
from nbtasks.panel.html_report import page
from nbtasks.panel.logs_protocol import task_names
from nbtasks.panel.protocol import BrokenFrame
from nbtasks.panel.view import Responder, view_of
from nbtasks.server.guard import Guard, refusal

_PAGE, _LARGEST_PAGE = 100, 1_000
_LARGEST_BODY = 8_000_000
_NO_TOKEN = "This page needs its token. Open the address that nbtasks serve printed."


class ServedRun(NamedTuple):
    """The fields of `/api/runs`, in order. Times are ISO text."""

    id: str
    project: str | None
    title: str | None
    started_at: str | None
    ended_at: str | None
    n_tasks: int
    n_completed: int


class _Sessions:
    def __init__(self, logs: Logs) -> None:
        self._logs = logs
        self._lock = threading.Lock()

    def page(self, offset: int, limit: int) -> tuple[list[ServedRun], int]:
        """Some runs, the most recent first, and how many there are."""
        with self._lock:
            logs = self._logs = refreshed(self._logs)
            ordered = logs.sessions[::-1].sort_values("started_at", ascending=False, kind="stable")
            shown = ordered[offset : offset + limit][["session_id", *ServedRun._fields[1:5]]]
            runs = []
            for row in json_records(shown):
                # The frame counts the tasks that a session made. Here we count those on its list.
                statuses = [task.status for task in contents_of(logs).tasks_of(row["session_id"])]
                counts = len(statuses), statuses.count(Status.COMPLETED)
                runs.append(ServedRun._make([*row.values(), *counts]))
            return runs, len(ordered)

    def tasks(self, run_id: str) -> list[Task] | None:
        with self._lock:
            self._logs = refreshed(self._logs)
            contents = contents_of(self._logs)
            if not contents.has_session(run_id):
                return None
            tasks = contents.tasks_of(run_id)
        names = task_names(((task.plan, task.id) for task in tasks), run_id)
        return [task._replace(id=names[task.plan, task.id]) for task in tasks]


class _Plans:
    def __init__(self, board: Board) -> None:
        self._feed = Feed(board)

    def page(self, offset: int, limit: int) -> tuple[list[ServedRun], int]:
        plans = sorted(self._feed.plans(), key=lambda plan: -plan.active_at)
        runs = [
            ServedRun(
                id=plan.name,
                project=None,
                title=plan.name,
                started_at=None,
                ended_at=None,
                n_tasks=sum(plan.counts.values()) - plan.counts[Status.DELETED],
                n_completed=plan.counts[Status.COMPLETED],
            )
            for plan in plans[offset : offset + limit]
        ]
        return runs, len(plans)

    def tasks(self, run_id: str) -> list[Task] | None:
        if run_id not in (self._feed.plan, *(plan.name for plan in self._feed.plans())):
            return None
        return [record.task for record in self._feed.page(run_id, limit=None)[0]]


def create_app(
    source: object = None,
    *,
    token: str | None = None,
    allowed_hosts: Iterable[str] = (),
    answer: bool = False,
) -> Starlette:
    """An ASGI app over anything that `read_logs` takes, or a `Logs` or `Board`.

    It answers only this machine, under a loopback name. With a `token`, it answers whoever sends
    that. `allowed_hosts` are further names, for an app that does its own authentication.

    It is read-only, unless `answer` lets whoever has the token answer a board's requests, and pause
    and resume its work.
    """
    if token is not None and not (isinstance(token, str) and token.isascii() and token.strip()):
        raise InvalidInput("The token must be ASCII text, and not empty.")
    hosts = [allowed_hosts] if isinstance(allowed_hosts, str) else list(allowed_hosts)
    site = _Site(_for_answering(source, token) if answer else source)
    routes = [
        Route("/", site.page),
        # A command must not come by GET, which any link or image can send.
        Route("/api/panel", site.panel, methods=["POST" if answer else "GET"]),
        Route("/api/runs", site.runs),
        Route("/api/runs/{run_id:path}/tasks", site.tasks),
        Route("/api/inbox", site.inbox),
        Route("/api/inbox/{request_id}", site.answer, methods=["POST"]),
    ]
    sign_in = (
        page(BrokenFrame(_NO_TOKEN, version="no token", at=1), takes_answers=True)
        if answer
        else None
    )
    return Starlette(
        routes=routes,
        middleware=[Middleware(Guard, token=token, allowed_hosts=hosts, sign_in=sign_in)],
        exception_handlers={HTTPException: _as_json, NbtasksError: _as_json},
    )


def _for_answering(source: object, token: str | None) -> Board:
    board = getattr(source, "board", source)
    if not isinstance(board, Board):
        raise InvalidInput("Only a board has requests to answer. Give a Board.")
    if token is None:
        raise InvalidInput("Answering needs a token, also on this machine. Give token=.")
    gate.check_may_answer(access_of(board).author)  # Or an agent could serve itself a way to.
    return board_for(access_of(board).through("panel")._replace(is_remote=True))


class _Site:
    """What blocks runs on a thread, which Starlette does itself for a route that is not async."""

    def __init__(self, source: object) -> None:
        shown = getattr(source, "board", source)
        self._shown = shown = shown if isinstance(shown, Board | Logs) else open_logs(source)
        self._runs = _Plans(shown) if isinstance(shown, Board) else _Sessions(shown)
        self._takes_answers = isinstance(shown, Board) and access_of(shown).is_remote
        self._dashboard = Responder(view_of(shown, follow=True))

    def page(self, _: Request) -> Response:
        return HTMLResponse(page(self._dashboard.frame(), takes_answers=self._takes_answers))

    async def panel(self, request: Request) -> Response:
        is_post = request.method == "POST"
        message = _loaded(await _body(request) if is_post else request.query_params.get("q", ""))
        answer = await run_in_threadpool(self._dashboard.respond, message)
        return Response(answer, media_type="application/json")

    def _board(self) -> Board:
        if not isinstance(self._shown, Board):
            raise HTTPException(404, "Logs have no inbox. Serve a board, with --board.")
        return self._shown

    def inbox(self, _: Request) -> Response:
        return JSONResponse(list(map(request_to_json, self._board().inbox())))

    async def answer(self, request: Request) -> Response:
        if not self._takes_answers:
            raise HTTPException(405, "This server is read-only. Start it with --answer.")
        given = _loaded(await _body(request))
        if not isinstance(given, dict) or "text" not in given:
            raise HTTPException(400, 'Send JSON with the answer, such as {"text": "yes"}.')
        request_id = request.path_params["request_id"]
        try:
            answered = await run_in_threadpool(self._board().answer, request_id, given["text"])
        except Conflict as error:
            raise HTTPException(409, str(error)) from None
        except InvalidInput as error:
            raise HTTPException(404 if error.code == "not_found" else 400, str(error)) from None
        return JSONResponse(request_to_json(answered))

    def runs(self, request: Request) -> Response:
        limit = _number(request, "limit", _PAGE, 1, _LARGEST_PAGE)
        offset = _number(request, "offset", 0, 0, 10**9)
        runs, total = self._runs.page(offset, limit)
        headers = {"X-Total-Count": str(total)}
        if offset + limit < total:
            headers["Link"] = f'<?limit={limit}&offset={offset + limit}>; rel="next"'
        return JSONResponse([run._asdict() for run in runs], headers=headers)

    def tasks(self, request: Request) -> Response:
        run_id = request.path_params["run_id"]
        tasks = self._runs.tasks(run_id)
        if tasks is None:
            raise HTTPException(404, f"No run {one_line(run_id, 80)!r}. /api/runs lists them.")
        return JSONResponse([_task(task) for task in tasks])


async def _body(request: Request) -> bytes:
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > _LARGEST_BODY:
            raise HTTPException(413, f"The body is over {_LARGEST_BODY:,} bytes. Shorten it.")
    return bytes(body)


def _loaded(text: str | bytes) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _task(task: Task) -> dict[str, str]:
    description = {"description": task.description} if task.description else {}
    return {"id": task.id, "subject": task.subject, **description, "status": task.status.value}


def _number(request: Request, name: str, default: int, least: int, most: int) -> int:
    text = request.query_params.get(name, str(default))
    if not (text.isascii() and text.isdigit() and len(text) < 12 and least <= int(text) <= most):
        raise HTTPException(400, f"{name} must be a whole number from {least} to {most}.")
    return int(text)


def _as_json(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail, dict(error.headers or {}))
    return refusal(503, one_line(str(error)))
