"""One task in full, with nothing cut."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from nbtasks.board import history
from nbtasks.board.attempts import describe_holder
from nbtasks.board.feed import Feed
from nbtasks.board.record import Record
from nbtasks.board.store import usage
from nbtasks.board.store.overview import TaskSummary, summaries
from nbtasks.board.store.queries import Store
from nbtasks.board.store.supervision import open_requests
from nbtasks.commands.task_list import job_state, progress, state
from nbtasks.core.events import VERDICT_WORDS, Event, narrate
from nbtasks.core.task import Status, Task
from nbtasks.core.text import dollars, inert, one_line
from nbtasks.frames.text_table import columns

_LABEL_WIDTH = 12


def details(feed: Feed, record: Record, events: Sequence[Event]) -> str:
    # Later lines of a value are indented, so that text cannot pass for a field.
    fields = [
        f"{one_line(label):<{_LABEL_WIDTH}} "
        + inert(value).replace("\n", "\n" + " " * (_LABEL_WIDTH + 1))
        for label, value in _labelled_values(feed, record)
        if value
    ]
    told = columns([(f"  {_when(e.timestamp)}", _who(e), narrate(e)) for e in events])
    return "\n".join([*fields, "", "History", *told])


def _labelled_values(feed: Feed, record: Record) -> Iterator[tuple[str, str | None]]:
    task = record.task
    [summary] = feed.read(lambda store: summaries(store, [task]))
    yield "Id", task.id
    yield "Subject", task.subject
    yield "Status", state(task) + (f" ({record.wording})" if record.wording else "")
    yield "Plan", task.plan
    yield "Description", task.description
    yield "Owner", task.owner
    holder = (task.holder, record.holder and describe_holder(record.holder))
    yield "Held by", ", ".join(filter(None, holder))
    yield from feed.read(lambda store: list(_supervision(store, summary)))
    yield "Progress", progress(*task.progress) if task.progress else None
    yield from (("Blocked by", _named(other.task)) for other in feed.records(task.blocked_by))
    if cause := summary.stranded_behind:
        yield "Stranded", f"Task {cause.id} failed. Reopen, complete or delete it."
    yield from (("Note", note) for note in task.notes)
    yield "Result", task.result
    for job in task.jobs:
        names = (job.session, job.pid and f"pid {job.pid}", job.host and f"on {job.host}")
        status = (
            "on another machine" if job.state == "remote" else job_state(job._replace(pid=None))
        )
        label = " ".join(name for name in names if name)
        yield "Job", f"{label}{label and ': '}{status}\n{job.command}"
    yield from record.extras
    yield "Attempts", str(task.attempts or "")
    yield "Created", _when(task.created_at)
    yield "Started", _when(task.started_at)
    yield "Finished", _when(task.finished_at)
    yield "Updated", _when(task.updated_at)


def _supervision(store: Store, summary: TaskSummary) -> Iterator[tuple[str, str | None]]:
    task, spend = summary.task, summary.spend
    for request in open_requests(store, task.id):
        yield "Needs you", f"Request {request.id} ({request.kind}): {request.text}"
    yield from (("Parent", _named(parent)) for parent in store.ancestors(task)[:1])
    yield from (("Subtask", _named(record.task)) for record in store.subtasks(task.id))
    yield "Check", task.check
    if verdict := history.latest_verdict(store, task):
        yield "Last check", f"{VERDICT_WORDS[verdict.passed]}\n{verdict.output}".strip()
    yield "Review", "A person must accept an agent's result" if task.review else None
    yield "Budget", None if task.budget is None else dollars(task.budget, exact=True)
    own = usage.totals(store, [task.id]).get(task.id)
    if spend and spend.cost is not None:
        whose = "" if own and own.cost_usd == spend.cost else " with its subtasks"
        yield "Cost", dollars(spend.cost, spend.is_partial) + whose
    if own:
        yield "Tool calls", f"{own.n_tool_calls:,}, of which {own.n_tool_errors:,} failed"
        if own.input_tokens is not None:
            yield "Tokens", f"{own.input_tokens:,} in, {own.output_tokens or 0:,} out"
        yield "Doing", own.activity if task.status == Status.IN_PROGRESS else None


def _named(task: Task) -> str:
    return f"{task.id} {one_line(task.subject)} ({state(task)})"


def _when(time: datetime | None) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}" if time else ""


def _who(event: Event) -> str:
    via = "" if event.via in (None, "engine", "file") else f" ({event.via})"
    return one_line(f"{event.actor or ''}{via}")
