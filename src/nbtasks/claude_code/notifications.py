"""What the model is told: the brief when its context begins, and a person's changes once."""

import os
from collections.abc import Callable
from contextlib import suppress

from nbtasks.board.engine import Engine
from nbtasks.board.location import Location
from nbtasks.board.taskfile.render import MAX_BYTES, RECENT_SECONDS
from nbtasks.board.taskfile.sync import current_text
from nbtasks.board.transaction import Transaction
from nbtasks.claude_code.mirror import details, open_tasks, task_numbers
from nbtasks.claude_code.payloads import Payload
from nbtasks.claude_code.session import (
    MAIN_PLAN,
    HookSession,
    abandoned_plan,
    load_plan_state,
    save_plan_state,
)
from nbtasks.core.events import Event
from nbtasks.core.task import Task
from nbtasks.core.text import decode_text

# A session first seen midway gets the news if the board has at most this many events, or the brief.
_LONGEST_CATCH_UP = 100
# For each edit of the task file by a model, the last event before it and its own last event.
_OWN_EDITS = "claude-file-edits"
_OWN_EDITS_KEPT = 100

_DURING_AN_EDIT = (
    "The task file was saved during your call, with these changes. Any that you did not make are "
    "a person's:"
)
_HOW_TO_FOLLOW = (
    "Your own task list was not changed, so bring it in line. To take up a task that is not on "
    "it, create one whose subject starts with its id, as in: [board task 7] Its subject"
)


def message(tx: Transaction, session: HookSession, engine: Engine, is_starting: bool) -> str:
    """All that the session's main agent should be told now. It may be empty."""
    if is_new := session.told is None and (is_starting or tx.head.seq > _LONGEST_CATCH_UP):
        session.told, is_starting = tx.head.seq, True
    news = _own_news(tx, session) or (_inherited_news(tx, session) if is_new else "")
    news, session.to_tell = "\n\n".join(filter(None, (*session.to_tell, news))), []
    if not is_starting or session.task_id:
        return news
    tx.flush()
    if not tx.store.has_tasks():
        return news
    brief = _with_introduction(current_text(tx.store, engine.file, None), session.plans)
    return f"{brief}\n\n{news}".rstrip()


def has_news(tx: Transaction, session: HookSession) -> bool:
    changed = tx.store.changed_by_people(session.told or 0, _followed_plans(session))
    return bool(changed or session.to_tell)


def next_task(tx: Transaction, session: HookSession) -> str:
    """The next ready task, offered at a `Stop`. Empty if nothing changed since the last offer.

    Only a person's change makes us offer a task again, or the session might never stop.
    """
    if session.offered and max(session.offered.values()) >= tx.head.seq:
        return ""
    for plan in _followed_plans(session):
        if not (record := tx.store.first_ready(plan, tx.author.actor)):
            continue
        task, offered = record.task, session.offered.get(record.task.id)
        if offered and task.id not in tx.store.changed_by_people(offered, [plan]):
            continue
        from nbtasks.agents.news import quote

        session.offered[task.id] = tx.head.seq
        how = f"Add it to your task list with a subject that starts with [board task {task.id}]."
        if task.id in {listed.task.id for listed in open_tasks(tx, session)}:
            how = "It is on your task list."
        lines = (
            f"The task board has more to do. The next ready task is {quote(task.subject, 2_000)}.",
            details(task),
            f"{how} Mark it in progress, and do it.",
        )
        return "\n".join(filter(None, lines))
    return ""


def _followed_plans(session: HookSession) -> list[str]:
    """A session that was started for one task hears only of that task's plan."""
    main = [] if session.task_id else [MAIN_PLAN]
    return list(dict.fromkeys([*session.plans, *session.visited, *main]))


def brief_from_file(location: Location) -> str:
    """The task file as it stands, for a new context when the board cannot be used."""
    for name in ("nbtasks.md", "tasks.md"):
        path = os.path.join(location.folder or "", "memory", name)
        with suppress(OSError), open(path, "rb") as file:
            return _with_introduction(decode_text(file.read(2 * MAX_BYTES), "replace"), [])
    return ""


def _with_introduction(brief: str, own_plans: list[str]) -> str:
    from nbtasks.claude_code.install import python_command

    command = f"{python_command()} -m nbtasks"
    yours = f" Your own list is the plan {own_plans[0]}." if own_plans else ""
    return (
        "This project keeps a task board (nbtasks) that outlasts your context. It stands as "
        f"follows.\n\n{brief}\n"
        f"The ids in brackets are the board's, not those of your task tools.{yours} Your task "
        "tools keep the board up to date. To take over an unfinished task, create one whose "
        "subject starts with its id, as in `[board task 7] Its subject`, and you will be given its "
        f"description and notes. If `nbtasks` is not on the PATH, it is `{command}`."
    )


def follow_own_edit(tx: Transaction, session: HookSession, payload: Payload) -> None:
    """The task file cannot say who saved it during the model's edit, so the model is to judge."""
    began = session.editing_from
    session.editing_from = tx.head.seq if payload.event == "PreToolUse" else None
    if payload.event == "PreToolUse" or began is None or began == tx.head.seq:
        return
    edits = tx.store.value(_OWN_EDITS) or []
    tx.remember(_OWN_EDITS, [*edits[-_OWN_EDITS_KEPT:], (began, tx.head.seq)])
    if text := _changes(tx, session, _followed_plans(session), began, lambda e: e.via == "file"):
        session.to_tell.append("\n".join([_DURING_AN_EDIT, *text.split("\n")[1:]]))


def _own_news(tx: Transaction, session: HookSession) -> str:
    """What people have changed on the session's plans and the main plan since it was last told."""
    text = _news(tx, session, _followed_plans(session), session.told or 0)
    _mark_told(tx, session.plans, was_news=bool(text))
    for plan in session.visited:
        for record in tx.store.queued(plan):
            if record.token == session.token or record.task.id == session.task_id:
                tx.set_state(record, delivery="delivered" if text else None)
    session.told = tx.head.seq
    return text


def _inherited_news(tx: Transaction, session: HookSession) -> str:
    """For a new session: what people changed for recent sessions that ended untold."""
    since = tx.now.timestamp() - RECENT_SECONDS
    names = sorted({record.task.plan for record in tx.store.queued()})
    plans = filter(None, (abandoned_plan(tx, name) for name in names))
    for plan in sorted(plans, key=lambda plan: -plan.active_at):
        told = load_plan_state(tx, plan.name).told
        if told is None or plan.active_at <= since:
            continue
        if text := _news(tx, session, [plan.name], told):
            _mark_told(tx, [plan.name], was_news=True)
            return text
    return ""


def _news(tx: Transaction, session: HookSession, plans: list[str], after: int) -> str:
    edits = tx.store.value(_OWN_EDITS) or []

    def is_a_persons(event: Event) -> bool:
        return event.via != "file" or not any(start < event.seq <= end for start, end in edits)

    text = _changes(tx, session, plans, after, is_a_persons)
    return text and f"{text}\n{_HOW_TO_FOLLOW}"


def _changes(
    tx: Transaction,
    session: HookSession,
    plans: list[str],
    after: int,
    is_wanted: Callable[[Event], bool],
) -> str:
    """A heading, and a line for each task that concerns the session. Empty if there are none."""
    if not tx.store.changed_by_people(after, plans):
        return ""
    from nbtasks.agents.news import news_after, quote

    numbers = task_numbers(tx, session)
    subtree = set(tx.store.subtree_ids(session.task_id)) if session.task_id else None

    def is_told(event: Event) -> bool:
        return is_wanted(event) and (subtree is None or event.task_id in subtree)

    def name(task: Task) -> str:
        ids = f"your task #{numbers[task.id]}" if task.id in numbers else f"board task {task.id}"
        return f"{quote(task.subject)} [{ids}]"

    return news_after(tx.store, after, plans, name, is_told)


def _mark_told(tx: Transaction, names: list[str], *, was_news: bool) -> None:
    for plan in names:
        save_plan_state(tx, plan, load_plan_state(tx, plan)._replace(told=tx.head.seq))
        for record in tx.store.queued(plan):
            tx.set_state(record, delivery="delivered" if was_news else None)
