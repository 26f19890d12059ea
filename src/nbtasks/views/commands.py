"""What a person may do in the panel. Each command is one call to the board."""

from __future__ import annotations

from collections.abc import Callable

from nbtasks.board.board import Board
from nbtasks.board.feed import Feed
from nbtasks.core.task import Status, Task
from nbtasks.views.request import Request
from nbtasks.views.wire import Json

_STATUS_VERBS: dict[str, Callable[[Board, str], Task]] = {
    "start": Board.start,
    "pause": Board.pause,
    "reopen": Board.reopen,
    "complete": Board.complete,
    "fail": Board.fail,
    "delete": Board.delete,
    "stop": Board.stop,
}
COMMANDS = ("add", "edit", "note", "move", "undelete", *_STATUS_VERBS)


def carry_out(feed: Feed, kind: str, request: Request) -> Json:
    plan = request.name("plan")
    board = feed.acting(plan)
    if kind == "add":
        subject = request.text("text")
        before = len(board)
        return {"task": board.add(subject).id, "existed": len(board) == before}
    task = request.name("task")
    if kind == "edit":
        field = request.choice("field", ("subject", "description", "owner"))
        board.update(task, **{field: request.text("text")})
    elif kind == "note":
        board.note(task, request.text("text"))
    elif kind == "move":
        board.move(task, before=request.name("before") if request.has("before") else None)
    elif kind == "undelete":
        feed.undelete(task)
    else:
        seen = request.choice("seen", tuple(Status))
        _STATUS_VERBS[kind](feed.acting(plan, seen=(task, seen)), task)
    return {"task": task, "existed": False}
