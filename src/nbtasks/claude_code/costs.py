"""Charge what a session's transcript has gained to the ledger, once, and never take it back.

A reply belongs to the task that `read_logs` gives it. Under a budget the board's own record of
who pays comes first, so that the budget holds whatever becomes of our log. A reply can count
towards more budgets than its own task's: see `_accounts`.
"""

from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbtasks.board import spending
from nbtasks.board.author import CLAUDE_CODE
from nbtasks.board.store import usage
from nbtasks.board.store.usage import FIGURES, NO_TASK, Totals
from nbtasks.board.transaction import Transaction
from nbtasks.claude_code.session import HookSession
from nbtasks.logs.tables.batch import Floats, Places, RowBatch


def charge_new_work(tx: Transaction, session: HookSession, batch: RowBatch) -> None:
    """The store keeps what it has charged for the replies between `since` and `until`."""
    key, times = f"claude-charged:{session.id}", np.nan_to_num(batch.reply_times)
    stored = tx.store.value(key) or _first_state(tx, session)
    since, charged = max(stored["since"], session.history_until), dict(stored["charged"])
    replies = _payers(session, batch, batch.of_replies.task, times)
    known = _count(replies[(since < times) & (times <= stored["until"])])
    if any(known.get(task_id, 0) < n for task_id, n in stored["replies"].items()):
        since, charged = stored["until"], {}  # A log was lost, so only later replies can be told.
    for task_id, totals in _totals(session, batch, replies, since).items():
        before = Totals(*charged.get(task_id, ()))
        if more := _gain(before, totals, may_fall=task_id == NO_TASK):
            usage.add_totals(tx.store, task_id, session.id, more)
            for name in _accounts(tx, session, task_id):
                usage.add_charge(tx.store, usage.Account(name, more.cost_usd or 0.0))
            tx.done.saves += 1
            charged[task_id] = list(before.plus(more))
    until, counts = max(since, times.max(initial=0.0)), _count(replies[times > since])
    state = {"since": since, "until": until, "replies": counts, "charged": charged}
    if state != stored:
        tx.remember(key, state)


def _accounts(tx: Transaction, session: HookSession, task_id: str) -> set[str]:
    """Those of the task and the tasks above it, and of the other budgets that the work is under.

    Nothing tells which of one agent's tasks in progress a reply was for, so all their budgets count
    it. So do those of the session that started this one.
    """
    store, others = tx.store, session.inherited_tasks()
    if task_id in (budgeted := session.budgeted_ids()):
        agent_of = {other: session.running.get(other, "") for other in budgeted}
        beside = (other for other in budgeted if agent_of[other] == agent_of[task_id])
        others += filter(None, map(store.get, beside))
    budgets = (task for record in others for task in spending.covering(store, record.task))
    return {usage.account_of_task(task.id) for task in (*spending.chain(store, task_id), *budgets)}


def note_unknown_costs(session: HookSession, batch: RowBatch) -> None:
    """Look at the main agent's latest reply, and at its subagents' replies since."""
    times = np.nan_to_num(batch.reply_times)
    main = [0.0, 0.0, *(reply.time or 0.0 for reply in batch.replies if not reply.agent)]
    unpriced = np.flatnonzero(np.isnan(batch.cost) & (times >= main[-1]))
    session.unpriced_model = (batch.models[unpriced[-1]] or "unknown") if len(unpriced) else None
    # A reply that is still arriving may yet get its usage, so it is judged at the next one.
    is_arriving = [reply.is_partial for reply in batch.replies]
    is_due = np.where(is_arriving, times == main[-2], times >= main[-1])
    session.lacks_usage = bool((is_due & ~batch.tokens.any(axis=1)).any())


def _first_state(tx: Transaction, session: HookSession) -> dict[str, Any]:
    """Release 1.1 kept only the totals."""
    charged = {} if session.history_until else usage.totals_of_session(tx.store, session.id)
    return {"since": -1.0, "until": -1.0, "replies": {}, "charged": charged}


def _payers(session: HookSession, batch: RowBatch, tasks: Places, times: Floats) -> NDArray[Any]:
    """The id of the task that pays for each row."""
    ids = np.array([*(task.board_id or NO_TASK for task in batch.tasks), NO_TASK], object)[tasks]
    spans = np.searchsorted([since for since, _ in session.payers], times) - 1
    for place, (_, payers) in enumerate(session.payers):
        if payers:
            ids[(spans == place) & ~np.isin(ids, payers)] = payers[-1]
    return ids


def _count(payers: NDArray[Any]) -> dict[str, int]:
    """The replies of each task, and under `NO_TASK` those of the whole session."""
    return {**Counter(payers.tolist()), NO_TASK: len(payers)}


def _totals(
    session: HookSession, batch: RowBatch, replies: NDArray[Any], since: float
) -> dict[str, Totals]:
    call_times = np.nan_to_num(batch.call_times)
    calls = _payers(session, batch, batch.of_calls.task, call_times)
    ids = sorted({NO_TASK, *calls, *replies})
    of_calls = np.where(call_times > since, np.searchsorted(ids, calls), -1)
    of_replies = np.where(
        np.nan_to_num(batch.reply_times) > since, np.searchsorted(ids, replies), -1
    )
    has_usage = np.isin(np.arange(len(ids)), of_replies)
    columns = batch.totals(of_calls, of_replies, has_usage)
    columns["cost_usd"] = np.where(np.isnan(cost := columns["known_cost"]), None, cost)
    columns["is_partial"] = columns["is_partial"].astype(int)
    sums = {name: columns[name].tolist() for name in (*FIGURES, "is_partial")}
    return {task_id: Totals(**{n: sums[n][row] for n in sums}) for row, task_id in enumerate(ids)}


def _gain(before: Totals, now: Totals, *, may_fall: bool) -> Totals | None:
    """Work outside any task may fall, when Claude shows that a task was still its subject."""
    gains: dict[str, Any] = {}
    for name in FIGURES:
        old, new = getattr(before, name), getattr(now, name)
        gain = round((new or 0) - (old or 0), 12)
        if gain > 0 or (gain and may_fall) or (old is None and new is not None):
            gains[name] = gain
    if now.is_partial and not before.is_partial:
        gains["is_partial"] = 1
    return Totals(**gains) if gains else None


def follow_parent(tx: Transaction, session: HookSession, batch: RowBatch) -> None:
    """Put a fork under the budgets of the session that it was copied from."""
    copied = [reply.id for reply in batch.replies if (reply.time or 0.0) <= session.history_until]
    parent = batch.sessions[0].parent
    # Not every client names it. Then it is the one that has the last of the copied replies.
    for log in usage.logs(tx.store) if copied and not parent else ():
        if log.agent == CLAUDE_CODE and HookSession(tx, log.session_id).budgeted_ids():
            with suppress(OSError), open(log.path, "rb") as file:
                if any(copied[-1].encode() in line for line in file):
                    parent = log.session_id
    if parent:
        session.bound |= dict.fromkeys(HookSession(tx, parent).budgeted_ids(), True)
        session.note_payers(session.history_until)
    session.may_be_a_fork = False
