"""How hooks steer a session: stop it for a pause or a budget, and put completions through the gate.

A verdict counts only for the call that it was made for. A completion that reaches the mirror
without one, as when the client gave up waiting for the hook, asks for review.
"""

import json
from collections.abc import Mapping
from typing import NamedTuple

from nbtasks.board import attempts, gate, history
from nbtasks.board.author import Author
from nbtasks.board.history import Verdict
from nbtasks.board.lookup import quoted
from nbtasks.board.record import Record
from nbtasks.board.store import supervision
from nbtasks.board.transaction import Transaction
from nbtasks.claude_code.session import GOING, HookSession
from nbtasks.core.errors import Refused
from nbtasks.core.events import Role
from nbtasks.core.task import UNFINISHED, Status, Task


class HookAnswer(NamedTuple):
    # For the model to read.
    context: str = ""
    # Why the tool may not run, or at a `Stop` why the turn goes on.
    block_reason: str = ""
    # Why the turn ends here.
    stop_reason: str = ""
    # What must happen outside the transaction before the board can answer.
    checks_due: tuple[str, ...] = ()
    needs_meter: bool = False

    def as_json(self, event: str) -> str | None:
        reply: dict[str, object] = {}
        if self.stop_reason:
            reply = {"continue": False, "stopReason": self.stop_reason}
        if self.block_reason and event == "Stop":
            reply |= {"decision": "block", "reason": self.block_reason}
        elif self.block_reason:
            refusal = {"permissionDecision": "deny", "permissionDecisionReason": self.block_reason}
            reply["hookSpecificOutput"] = {"hookEventName": event, **refusal}
        elif self.context:
            context = {"additionalContext": self.context}
            reply["hookSpecificOutput"] = {"hookEventName": event, **context}
        return json.dumps(reply) if reply else None


class Stop(NamedTuple):
    reason: str
    is_pause: bool = False


def find_stop(tx: Transaction, session: HookSession) -> Stop | None:
    """A budget that stops the session is also put in the inbox."""
    own = session.own_task() if session.job else None
    if own and (own.token != session.job or own.task.status not in GOING):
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


def is_budgeted(tx: Transaction, session: HookSession) -> bool:
    return any(task.budget is not None for task in _tasks_and_ancestors(tx, session))


def ignore_pauses(tx: Transaction, session: HookSession) -> None:
    """The person has typed a prompt, so earlier pauses no longer stop the session.

    A task whose budget they refused to raise goes back to pending, or it would block every tool.
    """
    from nbtasks.board import spending

    paused = (task for task in _tasks_and_ancestors(tx, session) if task.status == Status.PAUSED)
    session.ignored_pauses = [history.attempt_number(tx.store, task) for task in paused]
    for record in session.in_progress():
        if any(spending.is_refused(tx.store, t) for t in spending.covering(tx.store, record.task)):
            tx.set_status(record, Status.PENDING)


def charge_this_turn(tx: Transaction, session: HookSession) -> None:
    """Say in the log that the tasks under a budget still own the work.

    The log reader stops charging a task at the next prompt. But a prompt is how Claude goes on
    after a budget is raised, and the new budget would then never be spent.
    """
    from nbtasks.board import spending

    for record in session.in_progress():
        if spending.covering(tx.store, record.task):
            session.to_log.append({"type": "charged", "id": record.task.id})


def _tasks_and_ancestors(tx: Transaction, session: HookSession) -> list[Task]:
    """The tasks that it works on, and those above them."""
    chains = ((r.task, *tx.store.ancestors(r.task)) for r in session.current_tasks())
    return list({t.id: t for chain in chains for t in chain if t.status in UNFINISHED}.values())


def _pause_wording(tx: Transaction, task: Task) -> str:
    from nbtasks.agents.news import quote

    events = tx.store.events(task_id=task.id, last=50)
    notes = [e.data["note"] for e in events if "note" in e.data and history.is_news(e)]
    said = f" Their latest note: {quote(notes[-1], 4_000)}." if notes else ""
    return (
        f"A person paused task {quoted(task)}.{said} Stop now and call no other tool, until they "
        "resume the task or type a new prompt."
    )


def _over_budget(tx: Transaction, session: HookSession, task: Task) -> str | None:
    from nbtasks.board import spending

    key = spending.no_price_key(task)
    if model := session.unpriced_model:
        example = json.dumps({model: {"input": 3, "output": 15, "cache_read": 0.3}})
        text = (
            f"Task {quoted(task)} has a budget, but model {model!r} has no price. Start Claude "
            "Code with NBTASKS_PRICES set to a JSON file of dollars per million tokens, such as "
            f"{example}, or remove the budget."
        )
        return tx.ask(task.id, "budget", text, key=key, session_id=session.id).text
    asked = supervision.same_request(tx.store, task.id, "budget", key)
    if asked and asked.state == "open":
        tx.close_request(asked, None)
    if not (spent := spending.first_spent(tx.store, task)):
        return None
    request = spending.ask(tx, spent)
    way_out = f"A person can give it more with: nbtasks answer {request.id} DOLLARS"
    return f"Task {quoted(spent.task)} has spent its budget of {spent.budget}, so stop now. " + (
        way_out if request.state == "open" else f"A person gave it no more: {request.answer!r}."
    )


def judge_call(
    tx: Transaction,
    session: HookSession,
    changes: list[tuple[Record, Status]],
    call_id: str,
    verdicts: Mapping[str, Verdict],
) -> HookAnswer:
    """Whether the call may give these tasks these statuses. `verdicts` is by task id."""
    for record, status in changes:
        if refused := _refusal(tx, session, record, status):
            return HookAnswer(block_reason=str(refused))
    completed = (record for record, status in changes if status == Status.COMPLETED)
    checked = [r for r in completed if r.task.check and r.task.waiting != "review"]
    if due := tuple(record.task.id for record in checked if record.task.id not in verdicts):
        return HookAnswer(checks_due=due)
    refusals = []
    for record in checked:
        verdict = verdicts[record.task.id]
        if verdict.passed:
            tx.emit(record, "checked", verdict.as_data())
            session.passed[record.task.id] = call_id
        elif refused := _finish(tx, session, record, verdict):
            refusals.append(str(refused))
    return HookAnswer(block_reason="\n\n".join(refusals))


def settle_completion(tx: Transaction, session: HookSession, record: Record, call_id: str) -> None:
    """The client has completed a task that has a check or needs review."""
    task = record.task
    has_passed = session.passed.pop(task.id, None) == call_id
    if task.waiting == "review":
        return
    verdict = history.latest_verdict(tx.store, task) if has_passed else None
    why = "Claude Code completed the task without waiting for the check."
    if refused := _finish(tx, session, record, verdict, why):
        session.to_tell.append(str(refused))


def is_guarded(tx: Transaction, session: HookSession, record: Record) -> bool:
    """Whether `judge_call` could refuse a change to the task, or has a check to run for it."""
    task = record.task
    return bool(task.check or task.review or _refusal(tx, session, record, Status.COMPLETED))


def _as_agent(tx: Transaction, session: HookSession) -> Author:
    return tx.author._replace(role=Role.AGENT, token=session.token)


def _refusal(
    tx: Transaction, session: HookSession, record: Record, status: Status
) -> Refused | None:
    if status == record.task.status:
        return None
    author = _as_agent(tx, session)._replace(is_checked=status == Status.COMPLETED)
    return gate.refusal(tx.store, author, record, {"status": status})


def _finish(
    tx: Transaction, session: HookSession, record: Record, verdict: Verdict | None, why: str = ""
) -> Refused | None:
    mirror, tx.author = tx.author, _as_agent(tx, session)
    token = session.token if record.token == session.token else None
    try:
        outcome = attempts.finish(
            tx, record, token, Status.COMPLETED, None, verdict, stays=True, why_unchecked=why
        )
    finally:
        tx.author = mirror
    if outcome.record.task.waiting == "review":
        session.running.pop(record.task.id, None)
        session.to_tell.append(
            f"Task {quoted(record.task)} counts as completed only once a person has reviewed it. "
            "What depends on it waits; you may go on to other work."
        )
    return outcome.refusal
