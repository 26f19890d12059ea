"""How an attempt at a task starts and ends: finished, refused, too late, or its process gone.

A holder proves life by its id and start time on this machine, and by a lease everywhere else.
"""

import os
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

from nbtasks.board import gate, history
from nbtasks.board.history import Verdict, attempt_number
from nbtasks.board.limits import fitted
from nbtasks.board.lookup import quoted
from nbtasks.board.record import MIRROR_LEASE_SECONDS, MIRROR_TOKEN, Record
from nbtasks.board.store import supervision
from nbtasks.board.store.queries import Store, lease_seconds
from nbtasks.board.system import native
from nbtasks.board.transaction import Transaction, is_new_result
from nbtasks.core.errors import Refused
from nbtasks.core.events import Role
from nbtasks.core.result_data import Result
from nbtasks.core.task import FINISHED, UNFINISHED, Status


def this_process() -> str:
    return _process_key(os.getpid())


@cache
def _process_key(pid: int) -> str:
    return f"{native.machine()}|{pid}|{native.process_start(pid)}"


def describe_holder(holder: str) -> str:
    machine, pid, _ = holder.rsplit("|", 2)
    return f"process {pid} on {machine.partition('/')[0]}"


def renew(store: Store) -> None:
    store.renew_lease(this_process(), lease_seconds())
    store.stay_connected(this_process())


def gone_holders(store: Store) -> list[str]:
    """The processes on record that no longer prove life."""
    leases = store.leases().items()
    return [holder for holder, expires in leases if _is_gone(store, holder, expires)]


def is_alive(store: Store, holder: str) -> bool:
    expires = store.leases().get(holder)
    return expires is not None and not _is_gone(store, holder, expires)


def _is_gone(store: Store, holder: str, expires: float) -> bool:
    if holder == this_process():
        return False
    machine, pid, start = holder.rsplit("|", 2)
    if machine == native.machine():
        found = native.process_start(int(pid))
        if found != start and (found or not native.is_hidden(int(pid))):
            return True
        if found:
            return False
    return store.now().timestamp() > expires


MAX_CRASHES = 3
MAX_FAILED_CHECKS = 3
CHECK_FAILED = "check_failed"


class Release(NamedTuple):
    """A claim that this process gives up without finishing the task."""

    token: str
    reason: str
    crashed: bool = False


class Outcome(NamedTuple):
    """What came of a result. It is late if the task was deleted, finished or handed on first.

    With `needs_check` nothing has happened yet: run the check, and finish again with its verdict.
    A completion that waits for review is no refusal; its task's `waiting` says so.
    """

    record: Record
    is_late: bool = False
    refusal: Refused | None = None
    needs_check: bool = False


def start(tx: Transaction, record: Record, token: str, *, supervised: bool = False) -> Record:
    renew(tx.store)
    return tx.set_status(
        record,
        Status.IN_PROGRESS,
        attempt=True,
        token=token,
        holder=this_process(),
        supervised=supervised,
    )


def finish(
    tx: Transaction,
    record: Record,
    token: str | None,
    status: Status,
    result: str | None,
    verdict: Verdict | None = None,
    *,
    has_own_check: bool = False,
    stays: bool = False,
    why_unchecked: str = "",
    doubt: str = "",
) -> Outcome:
    """End an attempt, under a claim or without one. A result that does not count becomes a note.

    A worker that `stays` can try again, and so keeps a task whose check fails. A caller that cannot
    run the check gives `why_unchecked`: a missing or stale verdict then asks for review. So does a
    `doubt` about an agent's work.
    """
    task, author = record.task, tx.author
    is_ours = token is not None and record.token == token
    says_nothing_new = result is None or not is_new_result(task, result)
    if task.status == status and says_nothing_new and (is_ours or token is None):
        if record.holder:  # The worker that kept a paused task has left.
            record = tx.set_state(record, holder=None)
        return Outcome(tx.confirm_status(record))
    is_open = task.status in UNFINISHED or (task.status == status and task.result is None)
    is_late = task.status == Status.DELETED or not (token is None or (is_ours and is_open))
    claimant = author._replace(token=token or author.token, is_checked=True)
    refusal = gate.refusal(tx.store, claimant, record, {"status": status})
    if not is_late and not refusal:
        is_judged = author.role == Role.AGENT and status == Status.COMPLETED
        if is_judged and (task.check or has_own_check) and not (verdict or why_unchecked):
            return Outcome(record, needs_check=True)
        if is_judged and (verdict or task.check or task.review or doubt):
            record, refusal = _judge(tx.by(claimant), record, result, verdict, why_unchecked, doubt)
        else:
            record = tx.by(claimant).set_status(record, status, result, holder=None)
        if not refusal:
            loss = result.loss() if isinstance(result, Result) else None
            return Outcome(tx.note(record, loss) if loss else record)
    if refusal:
        label = f"{'Late' if is_late else 'Refused'} result ({status})"
        record = tx.note(record, fitted(f"{label}: {result}")) if result else record
    elif not (is_ours and task.status in FINISHED and says_nothing_new):
        # Even with no result, this says that the work was done.
        said = f": {result}" if result else ""
        record = tx.note(record, fitted(f"Late result ({status}){said}"))
    keeps_task = stays and refusal and (refusal.code == CHECK_FAILED or record.supervised)
    if is_ours and not is_late and not keeps_task:  # Nobody is working on it any more.
        record = let_go(tx.by(claimant), record)
    if refusal and result:
        first, newline, output = str(refusal).partition("\n")
        message = f"{first} Your result is kept as a note.{newline}{output}"
        refusal = Refused(message, code=refusal.code)
    return Outcome(record, is_late, refusal)


def let_go(tx: Transaction, record: Record) -> Record:
    """End a claim without a result. A pause stands."""
    if record.task.status == Status.IN_PROGRESS:
        return tx.set_status(record, Status.PENDING)
    return tx.set_state(record, holder=None)


def _judge(
    tx: Transaction,
    record: Record,
    result: str | None,
    verdict: Verdict | None,
    why_unchecked: str,
    doubt: str,
) -> tuple[Record, Refused | None]:
    """Complete the task for an agent, refuse that, or leave it to a person."""
    task, attempt = record.task, attempt_number(tx.store, record.task)
    is_stale = verdict and (verdict.judged, verdict.command) != (attempt, task.check)
    if why_unchecked and (is_stale or not verdict):
        verdict = Verdict(None, why_unchecked, task.check, attempt) if task.check else None
    elif is_stale:
        why = "was changed while its check ran. If it is still done, complete it again."
        return record, Refused(f"Task {quoted(task)} {why}", code=CHECK_FAILED)
    if verdict:
        if not verdict.is_recorded:
            record = tx.emit(record, "checked", verdict.as_data())
        check = f"check `{verdict.command}`" if verdict.command else "check"
        if verdict.passed is None:
            doubt = f"Its {check} could not run:\n{verdict.output}"
        elif not verdict.passed:
            failures = history.failed_checks(tx.store, task)
            if failures < MAX_FAILED_CHECKS:
                why = f"is not completed: its {check} failed. Mend that, then complete it again."
                message = f"Task {quoted(task)} {why}\n{verdict.output}".rstrip()
                return record, Refused(message, code=CHECK_FAILED)
            doubt = f"Its {check} has failed {failures} times:\n{verdict.output}"
    if not doubt and not task.review:
        return tx.set_status(record, Status.COMPLETED, result), None
    record = tx.set_status(record, Status.IN_PROGRESS, holder=None)
    record = tx.set_state(tx.edit(record, result=result or record.task.result), holder=None)
    said = f"Result: {fitted(record.task.result, 4_000)}" if record.task.result else ""
    lines = (f"{tx.author.actor} says that task {quoted(task)} is completed.", said, doubt)
    return tx.ask_for_review(record, Status.COMPLETED, "\n".join(filter(None, lines))), None


def settle(
    tx: Transaction, record: Record, token: str, status: Status, result: str | None, doubt: str
) -> Record:
    """End a job's attempt. A job that an agent launched can do no more than that agent.

    Its supervisor has run the task's check by now, unless it could not.
    """
    task, verdict = record.task, None
    if history.who_started(tx.store, task) == Role.AGENT:
        tx = tx.by(tx.author._replace(role=Role.AGENT))
        verdict = history.latest_verdict(tx.store, task)
    why = "The job ended without running it."
    return finish(tx, record, token, status, result, verdict, why_unchecked=why, doubt=doubt).record


def interrupt(
    tx: Transaction, record: Record, reason: str, *, crashed: bool, at: datetime | None = None
) -> Record:
    """Hand the task out again, unless it keeps taking its workers down."""
    if record.task.status == Status.PAUSED:  # Its holder was only waiting, and the pause stands.
        return tx.set_state(record, holder=None)
    crashes = record.crashes + (crashed and not record.task.waiting)
    if crashes >= MAX_CRASHES:
        result = fitted(f"Gave up after {crashes} crashes. The last: {reason}")
        return tx.set_status(record, Status.FAILED, result, at=at)
    data = {"reason": reason, "crashes": crashes}
    return tx.emit(record, "interrupted", data, at=at, holder=None)


def _last_seen(tx: Transaction, record: Record, lease_end: float) -> datetime:
    """When a dead holder's work ended, as far as is known. Its death may be noticed days later."""
    is_client = (record.token or "").startswith(MIRROR_TOKEN)
    renewed = lease_end - (MIRROR_LEASE_SECONDS if is_client else lease_seconds())
    return work_ended(tx, record, datetime.fromtimestamp(max(renewed, 0), UTC))


def work_ended(tx: Transaction, record: Record, seen: datetime | None) -> datetime:
    """The later of its holder's last sign of life and its last change."""
    return min(max(filter(None, (seen, record.task.updated_at)), default=tx.now), tx.now)


def interrupt_abandoned(tx: Transaction, releases: list[Release]) -> None:
    """Interrupt the tasks whose holder is gone, and those that this process has given up."""
    for holder in gone_holders(tx.store):
        lease_end, reason = tx.store.drop_lease(holder), f"{describe_holder(holder)} is gone"
        for record in tx.store.held_by(holder):
            interrupt(tx, record, reason, crashed=True, at=_last_seen(tx, record, lease_end))
    if releases:
        by_token = {release.token: release for release in reversed(releases)}
        for record in tx.store.held_by(this_process()):
            if release := by_token.get(record.token or ""):
                interrupt(tx, record, release.reason, crashed=release.crashed)
        # A discarded agent releases its session too: nobody is left to use a larger budget.
        for request in supervision.open_requests(tx.store):
            if request.kind == "budget" and not request.task_id and request.session_id in by_token:
                tx.close_request(request, None)
