"""The HTTP API and dashboard: who may read them, the runs that they list, and their routes."""

import hmac
import json
import re
import threading
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any, NamedTuple

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nbtasks.board.board import Board
from nbtasks.board.feed import Feed
from nbtasks.core.errors import InvalidInput, NbtasksError
from nbtasks.core.task import Status, Task
from nbtasks.core.text import one_line
from nbtasks.frames.dataframes import json_records
from nbtasks.logs.logs import Logs, contents_of, open_logs, refreshed
from nbtasks.panel.html_report import page
from nbtasks.panel.logs_protocol import task_names
from nbtasks.panel.view import Responder, view_of

_PRIVATE = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_PAGE, _LARGEST_PAGE = 100, 1_000


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def refusal(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": message}, status, headers)


class _Guard:
    """Keeps other machines, and web pages open on this one, from reading private logs."""

    def __init__(self, app: ASGIApp, token: str | None, allowed_hosts: Iterable[str]) -> None:
        self._app, self._token = app, token
        self._hosts = {host.lower() for host in allowed_hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_privately(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_PRIVATE)
            await send(message)

        objection = self._objection(HTTPConnection(scope)) if scope["type"] == "http" else None
        await (objection or self._app)(scope, receive, send_privately)

    def _objection(self, request: HTTPConnection) -> JSONResponse | None:
        if self._token and not self._has_token(request):
            message = "Send the token as 'Authorization: Bearer TOKEN', or as ?token=TOKEN."
            return refusal(401, message, {"WWW-Authenticate": "Bearer"})
        if self._token and not self._hosts:
            return None
        # A page can point its own domain at 127.0.0.1, but the browser still sends that domain.
        found = re.fullmatch(r"(?:\[(.+)\]|([^:]+))(?::\d+)?", request.headers.get("host", ""))
        host = (found[1] or found[2]).lower() if found else ""
        if not (is_loopback(host) or host in self._hosts):
            return refusal(400, "This Host is not served. Use localhost, a token or allowed_hosts.")
        peer = _address(request.client.host) if request.client else None
        if peer and not peer.is_loopback and not self._hosts:
            return refusal(403, "Only this machine is served. For others, set a token.")
        return None

    def _has_token(self, request: HTTPConnection) -> bool:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        given = bearer if scheme.lower() == "bearer" else request.query_params.get("token", "")
        return hmac.compare_digest(given.encode(), (self._token or "").encode())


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
            sessions = logs.sessions
        ordered = sessions[::-1].sort_values("started_at", ascending=False, kind="stable")
        rows = json_records(
            ordered[offset : offset + limit][["session_id", *ServedRun._fields[1:5]]]
        )

        def run(row: dict[str, Any]) -> ServedRun:
            # The frame counts the tasks that a session made. Here we count those on its list.
            with self._lock:
                statuses = [task.status for task in contents_of(logs).tasks_of(row["session_id"])]
            counts = len(statuses), statuses.count(Status.COMPLETED)
            return ServedRun._make([*row.values(), *counts])

        return list(map(run, rows)), len(sessions)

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
    source: object = None, *, token: str | None = None, allowed_hosts: Iterable[str] = ()
) -> Starlette:
    """A read-only ASGI app over anything that `read_logs` takes, or a `Logs` or `Board`.

    It answers only this machine, under a loopback name. With a `token`, it answers whoever sends
    that. `allowed_hosts` are further names, for an app that does its own authentication.
    """
    if token is not None and not (isinstance(token, str) and token.isascii() and token.strip()):
        raise InvalidInput("The token must be ASCII text, and not empty.")
    hosts = [allowed_hosts] if isinstance(allowed_hosts, str) else list(allowed_hosts)
    site = _Site(source)
    return Starlette(
        routes=[
            Route("/", site.page),
            Route("/api/panel", site.panel),
            Route("/api/runs", site.runs),
            Route("/api/runs/{run_id:path}/tasks", site.tasks),
        ],
        middleware=[Middleware(_Guard, token=token, allowed_hosts=hosts)],
        exception_handlers={HTTPException: _as_json, NbtasksError: _as_json},
        lifespan=site.lifespan,
    )


class _Site:
    """Its routes block, so Starlette runs them in threads."""

    def __init__(self, source: object) -> None:
        shown = getattr(source, "board", source)
        self._shown = shown = shown if isinstance(shown, Board | Logs) else open_logs(source)
        self._runs = _Plans(shown) if isinstance(shown, Board) else _Sessions(shown)
        self._dashboard: Responder | None = None
        self._opening = threading.Lock()

    def _opened_dashboard(self) -> Responder:
        with self._opening:
            self._dashboard = self._dashboard or Responder(view_of(self._shown, follow=True))
            return self._dashboard

    @asynccontextmanager
    async def lifespan(self, _: Starlette) -> AsyncIterator[None]:
        yield
        if self._dashboard:
            self._dashboard.view.close()
            self._dashboard = None

    def page(self, _: Request) -> Response:
        return HTMLResponse(page(self._opened_dashboard().frame()))

    def panel(self, request: Request) -> Response:
        try:
            message = json.loads(request.query_params.get("q", ""))
        except (ValueError, RecursionError):
            message = None
        return Response(self._opened_dashboard().respond(message), media_type="application/json")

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
