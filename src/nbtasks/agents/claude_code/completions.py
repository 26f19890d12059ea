"""Check a status change against the gate before the client makes it, and finish it afterwards.

A verdict counts only for the call that it was made for. A completion that reaches the mirror
without one, as when the client gave up waiting for the hook, asks for review.
"""

from collections.abc import Mapping

from nbtasks.agents.claude_code.answer import Answer
from nbtasks.agents.claude_code.session import Session
from nbtasks.board import gate, history
from nbtasks.board.claims import attempts
from nbtasks.board.history import Verdict
from nbtasks.board.lookup import quoted
from nbtasks.board.record import Record
from nbtasks.board.roles import Asker
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import Refused
from nbtasks.core.events import Role
from nbtasks.core.task import Status


def judge_call(
    tx: Transaction,
    session: Session,
    changes: list[tuple[Record, Status]],
    call_id: str,
    verdicts: Mapping[str, Verdict],
) -> Answer:
    """Whether the call may give these tasks these statuses. `verdicts` is by task id."""
    for record, status in changes:
        if refused := _refusal(tx, session, record, status):
            return Answer(block_reason=str(refused))
    completed = (record for record, status in changes if status == Status.COMPLETED)
    checked = [r for r in completed if r.task.check and r.task.waiting != "review"]
    if due := tuple(record.task.id for record in checked if record.task.id not in verdicts):
        return Answer(checks_due=due)
    refusals = []
    for record in checked:
        verdict = verdicts[record.task.id]
        if verdict.passed:
            tx.emit(record, "checked", verdict.as_data())
            session.passed[record.task.id] = call_id
        elif refused := _finish(tx, session, record, verdict):
            refusals.append(str(refused))
    return Answer(block_reason="\n\n".join(refusals))


def settle_completion(tx: Transaction, session: Session, record: Record, call_id: str) -> None:
    """The client has completed a task that has a check or needs review."""
    task = record.task
    has_passed = session.passed.pop(task.id, None) == call_id
    if task.waiting == "review":
        return
    verdict = history.latest_verdict(tx.store, task) if has_passed else None
    why = "Claude Code completed the task without waiting for the check."
    if refused := _finish(tx, session, record, verdict, why):
        session.to_tell.append(str(refused))


def is_guarded(tx: Transaction, session: Session, record: Record) -> bool:
    """Whether `judge_call` could refuse a change to the task, or has a check to run for it."""
    task = record.task
    return bool(task.check or task.review or _refusal(tx, session, record, Status.COMPLETED))


def _as_agent(tx: Transaction, session: Session) -> Asker:
    return tx.asker._replace(role=Role.AGENT, token=session.token)


def _refusal(tx: Transaction, session: Session, record: Record, status: Status) -> Refused | None:
    if status == record.task.status:
        return None
    asker = _as_agent(tx, session)._replace(is_checked=status == Status.COMPLETED)
    return gate.refusal(tx.store, asker, record, {"status": status})


def _finish(
    tx: Transaction, session: Session, record: Record, verdict: Verdict | None, why: str = ""
) -> Refused | None:
    mirror, tx.asker = tx.asker, _as_agent(tx, session)
    token = session.token if record.token == session.token else None
    try:
        outcome = attempts.finish(
            tx, record, token, Status.COMPLETED, None, verdict, stays=True, why_unchecked=why
        )
    finally:
        tx.asker = mirror
    if outcome.record.task.waiting == "review":
        session.running.pop(record.task.id, None)
        session.to_tell.append(
            f"Task {quoted(record.task)} counts as completed only once a person has reviewed it. "
            "What depends on it waits; you may go on to other work."
        )
    return outcome.refusal
