"""What stops a session: a person's pause, or a budget that is spent or cannot be counted."""

import json
from typing import NamedTuple

from nbtasks.agents.claude_code.session import Session
from nbtasks.board import history
from nbtasks.board.lookup import quoted
from nbtasks.board.store import requests
from nbtasks.board.transaction import Transaction
from nbtasks.core.task import UNFINISHED, Status, Task

_GOING = (Status.IN_PROGRESS, Status.PAUSED)


class Stop(NamedTuple):
    reason: str
    is_pause: bool = False


def find_stop(tx: Transaction, session: Session) -> Stop | None:
    """A budget that stops the session is also put in the inbox."""
    own = tx.store.get(session.task_id) if session.job and session.task_id else None
    if own and (own.token != session.job or own.task.status not in _GOING):
        return Stop(f"Task {quoted(own.task)} is no longer yours. Stop now.", is_pause=True)
    tasks = _tasks_and_ancestors(tx, session)
    for task in tasks:
        if task.status == Status.PAUSED:
            pause = history.last_status_change(tx.store, task)
            if pause and pause.role in history.PEOPLE and pause.seq not in session.ignored_pauses:
                return Stop(_pause_wording(tx, task), is_pause=True)
    for task in tasks:
        if task.budget is not None and (reason := _over_budget(tx, session, task)):
            return Stop(reason)
    return None


def is_budgeted(tx: Transaction, session: Session) -> bool:
    return any(task.budget is not None for task in _tasks_and_ancestors(tx, session))


def ignore_pauses(tx: Transaction, session: Session) -> None:
    """The person has typed a prompt, so earlier pauses no longer stop the session.

    A task whose budget they refused to raise goes back to pending, or it would block every tool.
    """
    from nbtasks.board import budgets

    paused = (task for task in _tasks_and_ancestors(tx, session) if task.status == Status.PAUSED)
    session.ignored_pauses = [history.attempt_number(tx.store, task) for task in paused]
    for record in session.in_progress():
        if any(budgets.is_refused(tx.store, t) for t in budgets.covering(tx.store, record.task)):
            tx.set_status(record, Status.PENDING)


def charge_this_turn(tx: Transaction, session: Session) -> None:
    """Say in the log that the tasks under a budget still own the work.

    The log reader stops charging a task at the next prompt. But a prompt is how Claude goes on
    after a budget is raised, and the new budget would then never be spent.
    """
    from nbtasks.board import budgets

    for record in session.in_progress():
        if budgets.covering(tx.store, record.task):
            session.to_log.append({"type": "charged", "id": record.task.id})


def _tasks_and_ancestors(tx: Transaction, session: Session) -> list[Task]:
    """The tasks that it works on, and those above them."""
    chains = ((r.task, *tx.store.ancestors(r.task)) for r in session.current_tasks())
    return list({t.id: t for chain in chains for t in chain if t.status in UNFINISHED}.values())


def _pause_wording(tx: Transaction, task: Task) -> str:
    from nbtasks.agents.change_wording import quote

    events = tx.store.events(task_id=task.id, last=50)
    notes = [
        event.data["note"] for event in events if "note" in event.data and history.is_news(event)
    ]
    said = f" Their latest note: {quote(notes[-1], 4_000)}." if notes else ""
    return (
        f"A person paused task {quoted(task)}.{said} Stop now and call no other tool, until they "
        "resume the task or type a new prompt."
    )


def _over_budget(tx: Transaction, session: Session, task: Task) -> str | None:
    from nbtasks.board import budgets

    key = budgets.no_price_key(task)
    if model := session.unpriced_model:
        example = json.dumps({model: {"input": 3, "output": 15, "cache_read": 0.3}})
        text = (
            f"Task {quoted(task)} has a budget, but model {model!r} has no price. Start Claude "
            "Code with NBTASKS_PRICES set to a JSON file of dollars per million tokens, such as "
            f"{example}, or remove the budget."
        )
        return tx.ask(task.id, "budget", text, key=key, session_id=session.id).text
    asked = requests.same_as(tx.store, task.id, "budget", key)
    if asked and asked.state == "open":
        tx.close_request(asked, None)
    if not (spent := budgets.first_spent(tx.store, task)):
        return None
    request = budgets.ask(tx, spent)
    way_out = f"A person can give it more with: nbtasks answer {request.id} DOLLARS"
    return f"Task {quoted(spent.task)} has spent its budget of {spent.budget}, so stop now. " + (
        way_out if request.state == "open" else f"A person gave it no more: {request.answer!r}."
    )
