"""The board's open requests, as the panel's "Needs you"."""

from __future__ import annotations

from nbtasks.board import budgets
from nbtasks.board.feed import Feed
from nbtasks.board.store import requests
from nbtasks.core.errors import Conflict
from nbtasks.core.request import Request
from nbtasks.core.task import Task
from nbtasks.core.text import inert
from nbtasks.views.board.protocol import Need
from nbtasks.views.board.rows import link_to
from nbtasks.views.protocol import block, line, stamp

_SHOWN = 10
_SHOWN_CHARACTERS = 4_000


def oldest_needs(feed: Feed) -> tuple[list[Need], int]:
    """The first few, and how many there are."""
    waiting = feed.read(requests.open_requests)
    return [_need(feed, request, _SHOWN_CHARACTERS) for request in waiting[:_SHOWN]], len(waiting)


def whole_need(feed: Feed, request_id: str) -> Need:
    for request in feed.read(requests.open_requests):
        if str(request.id) == request_id:
            return _need(feed, request, len(request.text))
    raise Conflict(f"Request {line(request_id)} no longer needs an answer.")


def _need(feed: Feed, request: Request, limit: int) -> Need:
    task = feed.record(request.task_id).task if request.task_id else None
    can_raise = request.kind == "budget" and not request.digest.startswith(budgets.NO_PRICE)
    return Need(
        id=str(request.id),
        kind=request.kind,
        text=block(request.text, limit),
        options=[inert(option) for option in request.options],
        asked_by=line(request.asked_by),
        asked_at=stamp(request.asked_at),
        task=link_to(task) if task else None,
        clipped=len(request.text) > limit,
        budget=_budget_to_double(feed, task) if task and can_raise else None,
    )


def _budget_to_double(feed: Feed, task: Task) -> float | None:
    """The budget, doubled until twice that exceeds the cost: one reply can overshoot by far."""
    budget, cost = task.budget, feed.read(lambda store: budgets.cost_with_subtasks(store, task))
    while budget and cost and 2 * budget <= cost:
        budget *= 2
    return budget
