"""A task's budget, which counts all work on it and on its subtasks, over every attempt."""

from __future__ import annotations

from typing import NamedTuple

from nbtasks.board.lookup import quoted
from nbtasks.board.store import requests, usage
from nbtasks.board.store.base import Store
from nbtasks.board.transaction import Transaction
from nbtasks.core.request import Request
from nbtasks.core.task import UNFINISHED, Task
from nbtasks.core.text import dollars

# Starts the key of a request about a budget that cannot be counted, which no raise would mend.
NO_PRICE = "no price"


class Spent(NamedTuple):
    """A task whose budget is used up, and its cost so far."""

    task: Task
    cost: float

    @property
    def budget(self) -> str:
        return dollars(self.task.budget or 0.0, exact=True)


def cost_with_subtasks(store: Store, task: Task) -> float | None:
    """In dollars, deleted subtasks included. None if no cost is known."""
    totals = usage.totals(store, store.subtree_ids(task.id)).values()
    costs = [total.cost_usd for total in totals if total.cost_usd is not None]
    return sum(costs) if costs else None


def covering(store: Store, task: Task) -> list[Task]:
    """The tasks whose budgets count work on this one, the nearest first."""
    chain = (task, *store.ancestors(task))
    return [other for other in chain if other.budget is not None and other.status in UNFINISHED]


def first_spent(store: Store, task: Task, more: float = 0.0) -> Spent | None:
    """`more` is spending that the store does not have yet."""
    for other in covering(store, task):
        cost = (cost_with_subtasks(store, other) or 0.0) + more
        if round(cost, 9) >= (other.budget or 0.0):
            return Spent(other, cost)
    return None


def no_price_key(task: Task) -> str:
    return f"{NO_PRICE} {task.budget!r}"


def is_refused(store: Store, task: Task) -> bool:
    """Whether a person was asked about the budget, and left it as it is."""
    keys = (repr(task.budget), no_price_key(task))
    asked = (requests.same_as(store, task.id, "budget", key) for key in keys)
    return any(request and request.state == "answered" for request in asked)


def ask(tx: Transaction, spent: Spent) -> Request:
    """Ask for more. Once refused, the request keeps its answer until the budget is changed."""
    task = spent.task
    text = (
        f"Task {quoted(task)} has cost {dollars(spent.cost)}, and its budget is {spent.budget}. "
        "What is its new budget, in dollars?"
    )
    return tx.ask(task.id, "budget", text, key=repr(task.budget))
