"""What ties a delegated Claude Code session to its task, and what happens if it is stopped."""

from nbtasks.board.jobs.files import Ending
from nbtasks.board.limits import fitted
from nbtasks.board.record import Record
from nbtasks.board.store.base import Store
from nbtasks.board.transaction import Transaction
from nbtasks.core.task import Status

# In the client's environment, and so in its hooks': the task's id, and its job's session.
TASK_VARIABLE = "NBTASKS_TASK"
JOB_VARIABLE = "NBTASKS_JOB"


def mark_stopped(tx: Transaction, job: str, reason: str) -> None:
    """A client that a hook stops still exits with 0, which must not complete the task."""
    if not tx.store.value(f"job-stopped:{job}"):
        tx.remember(f"job-stopped:{job}", reason or "It was told to stop.")


def why_stopped(store: Store, job: str, ending: Ending | None) -> str | None:
    if ending is None:
        return None
    unexplained = "Its turn was ended for it." if ending.is_cut_short else None
    return store.value(f"job-stopped:{job}") or unexplained


def release_stopped(
    tx: Transaction, record: Record, job: str, reason: str, ending: Ending | None
) -> Record:
    """Put the task back to pending, unless a person has changed it meanwhile."""
    said = f"\nIts last message: {ending.result}" if ending and ending.result else ""
    record = tx.note(record, fitted(f"Claude Code stopped before it was done. {reason}{said}"))
    if record.token != job or record.task.status != Status.IN_PROGRESS:
        return record
    return tx.set_status(record, Status.PENDING)
