"""Mirror a session's background commands as jobs.

The client gives no process id, so a job's state is `unknown` until the client reports its end.
"""

from __future__ import annotations

import re
from datetime import datetime
from typing import Any

from nbtasks.agents.claude_code import plans
from nbtasks.agents.claude_code.session import Session
from nbtasks.board import limits
from nbtasks.board.record import Record
from nbtasks.board.system import native
from nbtasks.board.transaction import Transaction
from nbtasks.core.task import Job, Status
from nbtasks.core.text import one_line
from nbtasks.core.tool_values import Fields, as_object, first_text

_ENDINGS = ("completed", "failed", "killed", "stopped")
_STOPPING_TOOLS = ("TaskStop", "KillShell")


def start(
    tx: Transaction, session: Session, job_id: str, given: Fields, agent_id: str, at: datetime
) -> None:
    """On the task that this agent took up last. With none, the command is a task of its own."""
    job_id = one_line(job_id, limits.MAX_NAME)
    if job_id in session.jobs:
        return
    command = limits.fitted(first_text(given, "command") or "", limits.MAX_COMMAND)
    at_work = [
        record
        for record in session.at_work()
        if [record.task.id, True] not in session.jobs.values()
    ]
    candidates = [
        record
        for owner in ("", agent_id)
        for record in at_work
        if session.running[record.task.id] == owner
    ]
    if candidates:
        record = candidates[-1]
    else:
        plan = plans.name_for(tx, session.id)
        session.join(plan)
        subject = one_line(first_text(given, "description") or command, 200) or f"Job {job_id}"
        record = session.take_up(tx.create(plan, subject, at=at), agent_id, at)
    session.jobs[job_id] = [record.task.id, not candidates]
    tx.put_job(record, Job(job_id, None, native.host_name(), command))


def read_report(
    tx: Transaction, session: Session, tool: str, given: Fields, result: Fields
) -> None:
    """Take in the answer of a tool that reads or stops a job."""
    job_id = first_text(given, "task_id", "shell_id", "bash_id") or ""
    report = as_object(result.get("task")) or result
    if tool in _STOPPING_TOOLS:
        _finish(tx, session, job_id, "stopped", None)
    elif report.get("status") in _ENDINGS:
        code = report.get("exitCode")
        _finish(tx, session, job_id, report["status"], code if type(code) is int else None)


def read_notices(tx: Transaction, session: Session, prompt: str) -> None:
    """Take in the prompt by which the client tells the model that jobs have ended."""
    for notice in re.split("<(?:task|bash)-notification>", prompt)[1:]:
        job_id = re.search("<(?:task|shell)-id>([^<]*)<", notice)
        ending = re.search(r"<status>(\w+)<", notice)
        # The last one: the command's description comes before it, and could say anything.
        codes = re.findall(r"exit code (-?\d{1,5})", notice.partition("</summary>")[0])
        if job_id and ending and ending[1] in _ENDINGS:
            _finish(tx, session, job_id[1], ending[1], int(codes[-1]) if codes else None)


def _finish(tx: Transaction, session: Session, job_id: str, ending: str, code: int | None) -> None:
    task_id, is_alone = session.jobs.pop(job_id, ("", False))
    record = tx.store.get(task_id)
    if record is None:
        return
    record = _amend(tx, record, job_id, state="finished", exit_code=code)
    if is_alone and record.task.status == Status.IN_PROGRESS:
        status = Status.COMPLETED if ending == "completed" else Status.FAILED
        tx.set_status(record, status, ending.capitalize() if code is None else f"Exit code {code}")


def let_go(tx: Transaction, session: Session, *, lost: bool) -> None:
    """The session has ended, so no more word of its jobs will come."""
    for job_id, (task_id, is_alone) in session.jobs.items():
        if is_alone:
            session.running.pop(task_id, None)  # Resuming the session does not resume the command.
        if lost and (record := tx.store.get(task_id)):
            _amend(tx, record, job_id, state="lost")
    session.jobs = {}


def _amend(tx: Transaction, record: Record, job_id: str, **fields: Any) -> Record:
    for job in record.task.jobs:
        if job.session == job_id:
            record = tx.put_job(record, job._replace(**fields))
    return record
