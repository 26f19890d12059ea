"""One hook's visit to the board: mirror what is logged, and find what to tell the model."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from contextlib import suppress

from nbtasks.agents.claude_code import telling
from nbtasks.agents.claude_code.call import Call
from nbtasks.agents.claude_code.client import find_client
from nbtasks.agents.claude_code.hook_log import HookLog, sessions_behind
from nbtasks.agents.claude_code.mirror import Mirror
from nbtasks.agents.claude_code.session import Session
from nbtasks.board.engine import Engine
from nbtasks.board.location import Location
from nbtasks.board.scope import Scope
from nbtasks.board.steering import CLAUDE_CODE
from nbtasks.board.store.base import Store
from nbtasks.board.taskfile.render import MAX_BYTES
from nbtasks.board.taskfile.sync import current_text
from nbtasks.board.transaction import Transaction, read_head
from nbtasks.core.task import Status

# A session that we first meet midway hears of this many past events; past that, it gets the brief.
_LONGEST_CATCH_UP = 100


def run(call: Call, location: Location, faults: list[str]) -> str:
    scope = Scope(Engine.at(location), "main", CLAUDE_CODE, via="hook")
    behind = [other for other in sessions_behind(location) if other != call.session_id]
    logs = {name: HookLog(location, name) for name in (*behind, call.session_id)}
    client = find_client()
    # Before the file is merged, so that the events from the model's edit can be told apart.
    last_event = scope.engine.maintain(_last_event) if call.may_edit_task_file else None

    def visit(tx: Transaction) -> tuple[str, list[str]]:
        found = []
        if tx.saves:
            tx.flush()  # So that the plans just merged from the task file can be found.
        for name in behind:
            other = Session(tx, name)
            found += Mirror(tx, other, None).catch_up(logs[name])
            other.save()
        session = Session(tx, call.session_id)
        found += Mirror(tx, session, client).catch_up(logs[call.session_id])
        if call.event == "UserPromptSubmit":
            session.delegations = []
            session.wake(client, None)
        if call.may_edit_task_file:
            _follow_edit(tx, call, session, last_event or 0)
        is_heard = call.reaches_the_model and not session.delegations
        text = _message(tx, call, session, scope.engine) if is_heard else ""
        session.save()
        return text, found

    with warnings.catch_warnings(record=True) as heard:
        if behind or logs[call.session_id].exists():
            for log in logs.values():
                log.clear_flag()
            try:
                text, found = scope.write(visit)
            except BaseException:
                for log in logs.values():
                    log.flag_as_behind()
                raise
        else:
            is_idle = call.event == "SessionEnd"
            text, found = (None if is_idle else _without_rewriting(scope, visit)) or ("", [])
    faults += [*found, *(str(warning.message) for warning in heard)]
    return text


def _last_event(store: Store) -> int:
    return int(read_head(store)["seq"])


def _without_rewriting(
    scope: Scope, visit: Callable[[Transaction], tuple[str, list[str]]]
) -> tuple[str, list[str]] | None:
    """For a session with no tasks: leave the task file alone, and an unused project untouched."""

    def bookkeeping(store: Store) -> tuple[str, list[str]]:
        tx = Transaction(store)
        outcome = visit(tx)
        tx.flush()
        return outcome

    if not scope.read(lambda store: store.plans()):
        return None
    if not scope.engine.maintain(_last_event, create=True):
        scope.read(lambda store: None)  # The store is new: this merges the file into it.
    return scope.engine.maintain(bookkeeping)


def _follow_edit(tx: Transaction, call: Call, session: Session, last_event: int) -> None:
    if call.event == "PreToolUse":
        session.editing_from = tx.head["seq"]
    else:
        began = session.editing_from
        telling.note_own_edit(tx, last_event if began is None else began)
        session.editing_from = None


def _message(tx: Transaction, call: Call, session: Session, engine: Engine) -> str:
    is_starting = call.event == "SessionStart"
    if session.told is None and (is_starting or tx.head["seq"] > _LONGEST_CATCH_UP):
        session.told, is_starting = tx.head["seq"], True
        news = telling.news_for(tx, session) or telling.inherited_news(tx, session)
    else:
        news = telling.news_for(tx, session)
    if not is_starting:
        return news
    tx.flush()
    counts = (plan.counts for plan in tx.store.plans())
    if not any(sum(count.values()) > count[Status.DELETED] for count in counts):
        return news
    brief = telling.framed(current_text(tx.store, engine.file, None), session.plans)
    return f"{brief}\n\n{news}".rstrip()


def give_up(call: Call, location: Location) -> str:
    """The board cannot be used now. A new context can still have the task file as it stands."""
    with suppress(OSError):
        HookLog(location, call.session_id).flag_as_behind()
    for name in ("nbtasks.md", "tasks.md") if call.event == "SessionStart" else ():
        path = os.path.join(location.folder or "", "memory", name)
        with suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
            return telling.framed(file.read(2 * MAX_BYTES), [])
    return ""
