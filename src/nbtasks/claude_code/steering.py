"""How hooks steer a session: stop it, pass on a person's permission, and judge its completions.

A verdict counts only for the call that it was made for. A completion that reaches the mirror
without one, as when the client gave up waiting for the hook, asks for review.
"""

import json
import os
from collections.abc import Mapping
from typing import NamedTuple

from nbtasks.board import attempts, gate, history, limits
from nbtasks.board.author import Author
from nbtasks.board.history import Verdict
from nbtasks.board.jobs.watch import set_why_stopped, why_stopped
from nbtasks.board.lookup import quoted
from nbtasks.board.record import Record
from nbtasks.board.store import supervision
from nbtasks.board.store.supervision import DELEGATED_CALL
from nbtasks.board.transaction import Transaction
from nbtasks.claude_code.payloads import PERMISSION_SECONDS, Payload
from nbtasks.claude_code.session import GOING, Dialog, HookSession
from nbtasks.core.errors import Refused
from nbtasks.core.events import Role
from nbtasks.core.task import UNFINISHED, YES, Status, Task
from nbtasks.core.text import storable

ALL_PAUSED = "A person paused all agents of this board."
_UNTIL_RESUMED = "Stop now and call no other tool, until they resume"
UNCHECKED = (
    "This session was stopped: it is under a budget or a pause that cannot be checked just now. "
    "`nbtasks doctor` says why."
)


class HookAnswer(NamedTuple):
    # For the model to read.
    context: str = ""
    # Why the tool may not run, or at a `Stop` why the turn goes on.
    block_reason: str = ""
    # Why the turn ends here.
    stop_reason: str = ""
    # What must be waited for outside the transaction: checks, or the answer to a request.
    checks_due: tuple[str, ...] = ()
    request_id: int | None = None
    # Only a person's answer to this very call sets it.
    is_allowed: bool = False

    def as_json(self, event: str) -> str | None:
        reply: dict[str, object] = {}
        if event == "PermissionRequest" and (self.is_allowed or self.block_reason):
            denial = {"behavior": "deny", "message": self.block_reason}
            decision = {"behavior": "allow"} if self.is_allowed else denial
            return json.dumps(
                {"hookSpecificOutput": {"hookEventName": event, "decision": decision}}
            )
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
    # Only the cause goes in a note, since the next run would obey the order.
    cause: str
    order: str = "Stop now."
    is_pause: bool = False

    @property
    def reason(self) -> str:
        return f"{self.cause} {self.order}".rstrip()


def find_stop(tx: Transaction, session: HookSession) -> Stop | None:
    """A budget that stops the session is also put in the inbox."""
    own = session.own_task() if session.job else None
    if own and (own.token != session.job or own.task.status not in GOING):
        cause = f"Task {quoted(own.task)} was finished or taken back while it worked."
        return Stop(cause, "It is no longer yours. Stop now.", is_pause=True)
    if supervision.is_all_paused(tx.store):
        order = f"{_UNTIL_RESUMED} them, in the panel or with `nbtasks resume-all`."
        return Stop(ALL_PAUSED, order, is_pause=True)
    tasks = _tasks_and_ancestors(tx, session)
    for task in tasks:
        if task.status == Status.PAUSED:
            pause = history.last_status_change(tx.store, task)
            if pause and pause.role in history.PEOPLE and pause.seq not in session.ignored_pauses:
                order = f"{_UNTIL_RESUMED} the task or type a new prompt."
                return Stop(_pause_wording(tx, task), order, is_pause=True)
    for task in tasks:
        if task.budget is not None and (reason := _over_budget(tx, session, task)):
            return Stop(reason)
    return None


def record_stop(tx: Transaction, session: HookSession, stop: Stop) -> None:
    """A client that a hook stops still exits with 0, which must not complete a delegated task."""
    if session.job and not why_stopped(tx.store, session.job):
        set_why_stopped(tx, session.job, stop.cause)


def start_turn(tx: Transaction, session: HookSession) -> None:
    """The person has typed a prompt, so earlier pauses no longer stop the session.

    A task whose budget they refused to raise is let go, or it would block every tool. So is one
    that Claude set aside within its budget, unless a step is still in progress.
    """
    paused = (task for task in _tasks_and_ancestors(tx, session) if task.status == Status.PAUSED)
    session.ignored_pauses = [history.attempt_number(tx.store, task) for task in paused]
    started = session.in_progress()
    for record in filter(None, map(tx.store.get, session.budgeted_ids())):
        from nbtasks.board import spending

        task = record.task
        is_refused = any(
            spending.is_refused(tx.store, t) for t in spending.covering(tx.store, task)
        )
        is_left = not (session.bound.get(task.id, True) or started)
        if is_refused or (is_left and not spending.first_spent(tx.store, task)):
            session.bound.pop(task.id, None)
        if is_refused and record in started:
            tx.set_status(record, Status.PENDING)


def ask_permission(
    tx: Transaction, session: HookSession, payload: Payload, request_id: int | None
) -> HookAnswer:
    """Put a delegated run's prompt in the inbox, or see what has become of it."""
    request = supervision.get_request(tx.store, request_id) if request_id else None
    tool, given = payload.fields.get("tool_name"), payload.fields.get("tool_input")
    text = storable(f"{tool} {json.dumps(given, indent=2, ensure_ascii=False)}")
    if stop := find_stop(tx, session):
        record_stop(tx, session, stop)
        denial = stop.reason
    elif request and request.state == "answered":
        supervision.use_answer(tx.store, request.id)
        denial = "" if request.answer == YES else f"A person denied this call: {request.answer}"
    elif request and request.state != "open":
        denial = "The request for this permission was withdrawn."
    elif request and (tx.now - request.asked_at).total_seconds() < PERMISSION_SECONDS:
        return HookAnswer(request_id=request.id)
    elif request or session.is_unattended or tool == "AskUserQuestion":
        session.is_unattended |= request is not None
        denial = "Nobody is there to answer. Go on without this call, or say what you need."
    elif len(text) > limits.MAX_TEXT:
        denial = "This call is too long to show to a person. Make it in smaller parts."
    else:
        key = f"{DELEGATED_CALL} {os.urandom(8).hex()}"  # So that no answer serves two calls.
        request = tx.ask(session.task_id, "permission", text, key=key, session_id=session.id)
        session.dialogs.append(Dialog(request.id, "", payload.agent_id, tx.now.timestamp()))
        session.enter("waiting")
        return HookAnswer(request_id=request.id)
    session.close_dialogs([dialog for dialog in session.dialogs if dialog.request_id == request_id])
    if not session.dialogs:
        session.enter("working")
    return HookAnswer(block_reason=denial, is_allowed=not denial)


def _tasks_and_ancestors(tx: Transaction, session: HookSession) -> list[Task]:
    """The tasks that it works on or for, and those above them."""
    records = (*session.current_tasks(), *session.inherited_tasks())
    chains = ((record.task, *tx.store.ancestors(record.task)) for record in records)
    return list({t.id: t for chain in chains for t in chain if t.status in UNFINISHED}.values())


def _pause_wording(tx: Transaction, task: Task) -> str:
    from nbtasks.agents.news import quote

    events = tx.store.events(task_id=task.id, last=50)
    notes = [e.data["note"] for e in events if "note" in e.data and history.is_news(e)]
    said = f" Their latest note: {quote(notes[-1], 4_000)}." if notes else ""
    return f"A person paused task {quoted(task)}.{said}"


def _over_budget(tx: Transaction, session: HookSession, task: Task) -> str | None:
    from nbtasks.board import spending

    key = spending.no_price_key(task)
    if session.lacks_usage:
        text = (
            f"Task {quoted(task)} has a budget, but a reply came with no token usage. Have Claude "
            "Code's server or gateway report usage, or remove the budget."
        )
        return tx.ask(task.id, "budget", text, key=key, session_id=session.id).text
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
    way_out = f"A person can give it more with `nbtasks answer {request.id} DOLLARS`."
    return f"Task {quoted(spent.task)} has spent its budget of {spent.budget}. " + (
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
    agent = tx.by(_as_agent(tx, session))
    token = session.token if record.token == session.token else None
    outcome = attempts.finish(
        agent, record, token, Status.COMPLETED, None, verdict, stays=True, why_unchecked=why
    )
    if outcome.record.task.waiting == "review":
        session.running.pop(record.task.id, None)
        session.to_tell.append(
            f"Task {quoted(record.task)} counts as completed only once a person has reviewed it. "
            "What depends on it waits; you may go on to other work."
        )
    return outcome.refusal
