"""Mirror a session's background commands as jobs.

The client gives no process id, so a job's state is `unknown` until the client reports its end.
"""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, Any

from nbtasks.agents.claude_code.session import JobTask, Session
from nbtasks.agents.claude_code.session_plans import plan_name_for
from nbtasks.board import limits
from nbtasks.board.record import Record
from nbtasks.board.system import native
from nbtasks.board.transaction import Transaction
from nbtasks.core.task import Job, Status
from nbtasks.core.text import one_line
from nbtasks.core.tool_values import Fields, first_text

if TYPE_CHECKING:
    from nbtasks.core.job_notices import JobEnd


def start_job(
    tx: Transaction, session: Session, job_id: str, given: Fields, agent_id: str, at: datetime
) -> None:
    """Attach the job to the task that this agent started last, or else make a task for it."""
    job_id = one_line(job_id, limits.MAX_NAME)
    if job_id in session.jobs:
        return
    command = limits.fitted(first_text(given, "command") or "", limits.MAX_COMMAND)
    own_tasks = {job.task_id for job in session.jobs.values() if job.is_own}
    in_progress = [record for record in session.in_progress() if record.task.id not in own_tasks]
    candidates = [
        record
        for owner in ("", agent_id)
        for record in in_progress
        if session.running[record.task.id] == owner
    ]
    if candidates:
        record = candidates[-1]
    else:
        plan = plan_name_for(tx, session.id)
        session.join(plan)
        subject = one_line(first_text(given, "description") or command, 200) or f"Job {job_id}"
        record = session.start_task(tx.create(plan, subject, at=at), agent_id, at)
    session.jobs[job_id] = JobTask(record.task.id, is_own=not candidates)
    tx.put_job(record, Job(job_id, None, native.host_name(), command))


def finish_job(tx: Transaction, session: Session, end: JobEnd) -> None:
    job_id, ending, code = end
    task_id, is_own = session.jobs.pop(job_id, ("", False))
    record = tx.store.get(task_id)
    if record is None:
        return
    record = _update_job(tx, record, job_id, state="finished", exit_code=code)
    if is_own and record.task.status == Status.IN_PROGRESS:
        status = Status.COMPLETED if ending == "completed" else Status.FAILED
        tx.set_status(record, status, ending.capitalize() if code is None else f"Exit code {code}")


def forget_jobs(tx: Transaction, session: Session, *, lost: bool) -> None:
    """The session has ended, so the client will never report how its jobs end."""
    for job_id, (task_id, is_own) in session.jobs.items():
        if is_own:
            session.running.pop(task_id, None)  # Resuming the session does not resume the command.
        if lost and (record := tx.store.get(task_id)):
            _update_job(tx, record, job_id, state="lost")
    session.jobs = {}


def _update_job(tx: Transaction, record: Record, job_id: str, **fields: Any) -> Record:
    for job in record.task.jobs:
        if job.session == job_id:
            record = tx.put_job(record, job._replace(**fields))
    return record
