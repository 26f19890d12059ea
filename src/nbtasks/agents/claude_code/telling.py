"""What the model is told: the brief when its context begins, and a person's changes once."""

from __future__ import annotations

import sys

from nbtasks.agents.claude_code import plans
from nbtasks.agents.claude_code.lists import MAIN_PLAN, MirroredList
from nbtasks.agents.claude_code.session import Session
from nbtasks.board.steering import steering_since
from nbtasks.board.system import native
from nbtasks.board.taskfile.render import RECENT_SECONDS
from nbtasks.board.transaction import Transaction
from nbtasks.core.task import Task

# With the brief, this stays under the 10,000 characters past which the client cuts our text.
_ROOM_FOR_NEWS = 6_000
_OWN_EDITS = "claude-file-edits"
_OWN_EDITS_KEPT = 100

_HOW_TO_FOLLOW = (
    "Your own task list was not changed, so bring it in line. To take up a task that is not on "
    "it, create one with exactly the same subject."
)


def framed(brief: str, own_plans: list[str]) -> str:
    command = native.quote_command([sys.executable, "-m", "nbtasks"])
    yours = f" Your own list is the plan {own_plans[0]}." if own_plans else ""
    return (
        "This project keeps a task board (nbtasks) that outlasts your context. It stands as "
        f"follows.\n\n{brief}\n"
        f"The ids in brackets are the board's, not those of your task tools.{yours} Your task "
        "tools keep the board up to date. To take over an unfinished task, create one with "
        f"exactly the same subject. If `nbtasks` is not on the PATH, it is `{command}`."
    )


def note_own_edit(tx: Transaction, after: int) -> None:
    """The task file cannot say who saved it. Its events since `after` are a model's."""
    if tx.head["seq"] > after:
        spans = tx.store.value(_OWN_EDITS) or []
        tx.remember(_OWN_EDITS, [*spans[-_OWN_EDITS_KEPT:], [after, tx.head["seq"]]])


def news_for(tx: Transaction, session: Session) -> str:
    """What people have changed on the session's plans and the main plan since it last heard."""
    text = _news(tx, session, [*session.plans, MAIN_PLAN], session.told or 0)
    _mark_told(tx, session.plans, was_news=bool(text))
    session.told = tx.head["seq"]
    return text


def inherited_news(tx: Transaction, session: Session) -> str:
    """For a new session: what people changed for recent ones that ended before they heard."""
    since = tx.now.timestamp() - RECENT_SECONDS
    for plan in plans.abandoned(tx):
        told = plans.entry(tx, plan.name)["told"]
        if told is not None and plan.active_at > since:
            text = _news(tx, session, [plan.name], told)
            if text:
                _mark_told(tx, [plan.name], was_news=True)
                return text
    return ""


def _news(tx: Transaction, session: Session, names: list[str], after: int) -> str:
    events, untold = steering_since(tx.store, after, names)
    if not events and not untold:
        return ""
    from nbtasks.agents import news

    spans = tx.store.value(_OWN_EDITS) or []
    events = [
        event
        for event in events
        if event.via != "file" or not any(start < event.seq <= end for start, end in spans)
    ]
    numbers = {
        board_id: key
        for name in session.lists
        if name.startswith("claude-tasks:")
        for key, board_id in MirroredList(tx, session, name).ids.items()
    }

    def name(task: Task) -> str:
        ids = f"your task #{numbers[task.id]}" if task.id in numbers else f"board task {task.id}"
        return f"{news.quote(task.subject)} [{ids}]"

    text = news.describe(tx.store, events, untold, name, _ROOM_FOR_NEWS)
    return text and f"{text}\n{_HOW_TO_FOLLOW}"


def _mark_told(tx: Transaction, names: list[str], *, was_news: bool) -> None:
    for plan in names:
        plans.amend(tx, plan, told=tx.head["seq"])
        for record in tx.store.select("WHERE plan = ? AND record LIKE ?", (plan, '%"queued"%')):
            if record.delivery == "queued":
                tx.save(record._replace(delivery="delivered" if was_news else None), record)
