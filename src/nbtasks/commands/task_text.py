"""Tasks and requests as text for a terminal: one line, a plan, the inbox, or one task in full."""

import os
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import groupby

from nbtasks.board import history
from nbtasks.board.attempts import describe_holder
from nbtasks.board.board import Board
from nbtasks.board.feed import Feed
from nbtasks.board.jobs.watch import latest_delegation
from nbtasks.board.record import Record
from nbtasks.board.spending import cost_with_subtasks
from nbtasks.board.store import usage
from nbtasks.board.store.overview import TaskSummary, summaries, tree
from nbtasks.board.store.queries import Store
from nbtasks.board.store.supervision import is_in_terminal, open_requests
from nbtasks.core.events import VERDICT_WORDS, Event, narrate
from nbtasks.core.task import ALWAYS, FINISHED, UNFINISHED, YES, Job, Request, Status, Task
from nbtasks.core.text import counted, dollars, inert, one_line
from nbtasks.frames.text_table import columns

_LABEL_WIDTH = 12
_REMARK_WIDTH = 100
_UNFINISHED_SHOWN = 10
_HOW_TO_ANSWER = {
    "question": "Answer: {answer} TEXT",
    "approval": "Approve: {answer} yes    Refuse: {answer} REASON",
    "review": "Accept: {answer} yes    Refuse: {answer} REASON",
    "budget": "New budget: {answer} DOLLARS    Refuse: {answer} no",
    "edit": "Apply: {answer} yes    Ignore: {answer} no",
    "permission": "Allow: {answer} yes    Deny: {answer} REASON",
}


def _state(task: Task) -> str:
    return "interrupted" if task.interrupted else task.status.replace("_", " ")


def _job_state(job: Job) -> str:
    if job.state == "remote":
        return one_line(f"on {job.host or 'another machine'}")
    if job.state == "running" and job.pid:
        return f"running, pid {job.pid}"
    return job.state + (f", exit code {job.exit_code}" if job.exit_code is not None else "")


def _progress(done: float, total: float | None) -> str:
    return f"{done:,.12g} of {total:,.12g}" if total else f"{done:,.12g} done"


def task_line(task: Task, *, noted: bool = False) -> str:
    """One task, as the answer to a change."""
    where = "" if task.plan == "main" else f"plan {one_line(task.plan)}"
    parent = f"subtask of {one_line(task.parent)}" if task.parent else ""
    remarks = [where, parent, *_remarks(task, noted=noted)]
    return f"{one_line(task.id)}  {_state(task)}  {_described(task, remarks)}"


def _described(task: Task, remarks: Iterable[str]) -> str:
    told = "; ".join(filter(None, remarks))
    return one_line(task.subject) + (f"  ({told})" if told else "")


def _remarks(task: Task, *, noted: bool = False) -> list[str]:
    remarks = [f"@{one_line(task.owner)}"] if task.owner else []
    if task.waiting:
        remarks.append(f"needs you: {task.waiting}")
    if task.holder and not task.jobs:
        remarks.append(f"held by {one_line(task.holder)}")
    if task.status != Status.COMPLETED:
        remarks += ["check"] * bool(task.check) + ["review"] * (task.review and not task.waiting)
        remarks += [] if task.budget is None else [f"budget {dollars(task.budget, exact=True)}"]
    if task.progress and task.status in UNFINISHED:
        remarks.append(_progress(*task.progress))
    if task.jobs:
        live = [job for job in task.jobs if job.state in ("running", "remote")]
        remarks += [f"job {_job_state(job)}" for job in live or task.jobs[-1:]]
    if task.notes and (noted or task.status not in FINISHED or not task.result):
        remarks.append(f"note: {one_line(task.notes[-1], _REMARK_WIDTH)}")
    elif task.result:
        remarks.append(one_line(task.result, _REMARK_WIDTH))
    return remarks


def _row(store: Store, summary: TaskSummary, depth: int) -> tuple[str, str, str]:
    task, remarks = summary.task, []
    if summary.stranded_behind:
        remarks.append(f"stranded behind failed task {summary.stranded_behind.id}")
    elif summary.waits_for:
        remarks.append(f"waits for {', '.join(other.id for other in summary.waits_for)}")
    word = "blocked" if remarks and task.status == Status.PENDING else _state(task)
    if task.parent and not depth:
        remarks.append(f"subtask of {task.parent}")
    if summary.subtasks:
        done, total = summary.subtasks
        remarks.append(f"{done:,} of {counted(total, 'subtask')} done")
    if cost := _cost(store, summary):
        remarks.append(f"cost {cost}")
    told = _described(task, [*map(one_line, remarks), *_remarks(task)])
    return f"  {one_line(task.id)}", word, "  " * depth + told


def _cost(store: Store, summary: TaskSummary, whose: str = "") -> str | None:
    """A budget counts less once it has started afresh, and more if other tasks ran inside."""
    task, spend = summary.task, summary.spend
    cost, text = 0.0, None
    if spend and spend.cost is not None:
        cost, text = spend.cost, dollars(spend.cost, spend.is_partial) + whose
    if task.budget is None or dollars(part := cost_with_subtasks(store, task)) == dollars(cost):
        return text
    if part < cost:
        return f"{text}, of which its budget counts {dollars(part)}"
    text = text or dollars(0) + whose
    return f"{text}, but its budget counts {dollars(part)} with the tasks that it ran"


def _by_plan(store: Store, tasks: Sequence[Task]) -> list[str]:
    by_id = {summary.task.id: summary for summary in summaries(store, tasks)}
    blocks = []
    for name, members in groupby(tasks, key=lambda task: task.plan):
        count = _counts(store, name)
        title = f"{one_line(name)}: {count[Status.COMPLETED]:,} of {count.total():,} done"
        failed = f", {count[Status.FAILED]:,} failed" if count[Status.FAILED] else ""
        depths = tree({task.id: task.parent for task in members})
        rows = [_row(store, by_id[task_id], depth) for task_id, depth in depths.items()]
        blocks.append("\n".join([title + failed, *columns(rows)]))
    return blocks


def _counts(store: Store, plan: str | None) -> Counter[Status]:
    return Counter({**store.status_counts(plan), Status.DELETED: 0})


def _inbox_hint(store: Store, program: str) -> list[str]:
    count = len(open_requests(store))
    return [f"Needs you: {counted(count, 'request')}. See: {program} inbox"] if count else []


def plans_text(feed: Feed, plan: str | None, tasks: Sequence[Task], program: str) -> str:
    """The tasks of one plan, or of all, under a heading for each."""

    def compose(store: Store) -> str:
        blocks, total = _by_plan(store, tasks), _counts(store, plan).total()
        if not tasks:
            where = one_line(f"{'on the board' if plan is None else f'in plan {plan!r}'}")
            at = one_line(feed.label)
            if total:
                blocks.append(f"No task {where} has that status.")
            elif os.path.isabs(feed.label) and not os.path.exists(feed.label):
                blocks.append(f"No tasks: there is no folder {at}. Check the path.")
            else:
                blocks.append(f"No tasks {where} at {at}. Add one with: {program} add SUBJECT")
        if elsewhere := _counts(store, None).total() - total:
            blocks.append(f"Other plans have {counted(elsewhere, 'task')}: {program} list --all")
        return "\n\n".join([*blocks, *_inbox_hint(store, program)])

    return feed.read(compose)


def unfinished(board: Board) -> str:
    """What there is to come back to, work that was under way first. Empty if there is none."""
    feed = Feed(board, quiet=False)
    tasks: list[Task] = []
    total = 0
    for status in (Status.IN_PROGRESS, Status.PAUSED, Status.PENDING):
        records, count = feed.page(None, statuses=[status], limit=_UNFINISHED_SHOWN - len(tasks))
        tasks += [record.task for record in records]
        total += count
    order = list(dict.fromkeys(task.plan for task in tasks))
    tasks.sort(key=lambda task: order.index(task.plan))
    shown = f", {len(tasks)} of them shown" if total > len(tasks) else ""
    summary = f"{counted(total, 'unfinished task')}{shown}. See them all with: %tasks"

    def compose(store: Store) -> list[str]:
        return [*_by_plan(store, tasks), *[summary] * bool(tasks), *_inbox_hint(store, "%task")]

    return "\n".join(feed.read(compose))


def why_none_is_ready(feed: Feed) -> str:
    count = feed.read(lambda store: _counts(store, feed.plan))
    words = {Status.PENDING: "blocked", Status.IN_PROGRESS: "in progress", Status.PAUSED: "paused"}
    reasons = [f"{count[status]:,} {word}" for status, word in words.items() if count[status]]
    why = ", ".join(reasons) or ("all are finished" if count.total() else "it is empty")
    return f"No task is ready in plan {one_line(feed.plan)!r}: {why}."


def inbox_text(feed: Feed, requests: Sequence[Request], program: str) -> str:
    """Each request whole, since a person approves exactly what it says."""
    blocks = []
    ids = [request.task_id for request in requests if request.task_id]
    records = {record.task.id: record for record in feed.records(ids)}
    for request in requests:
        about = read = ""
        if record := records.get(request.task_id or ""):
            task, is_review = record.task, request.kind == "review"
            if is_review and (found := latest_delegation(record, feed.engine.jobs_folder)):
                name = inert(shlex.quote(task.id))
                read = f"\n  Read its changes: {program} diff {name}"
                if found[1].worktree and not found[1].merged:
                    read += f"    Accepting merges nothing: {program} merge {name}"
            about = f" on task {one_line(task.id)} {one_line(task.subject, 60)!r}"
        when = f"{request.asked_at.astimezone():%Y-%m-%d %H:%M}"
        lines = [
            f"Request {request.id}: {request.kind}{about}, "
            f"from {one_line(request.asked_by or 'an agent')} at {when}",
            *inert(request.text).split("\n"),
            *(f"- {one_line(option)}" for option in request.options),
        ]
        how = _HOW_TO_ANSWER[request.kind].format(answer=f"{program} answer {request.id}")
        if is_in_terminal(request):
            how = "Answer it in the client's own terminal."
        # Indented, so that an agent's text cannot pass for another request.
        blocks.append("\n    ".join(lines) + f"{read}\n  {how}")
    return "\n\n".join(blocks) or "Nothing waits for you."


def _unmerged(feed: Feed, record: Record, program: str) -> str | None:
    if found := latest_delegation(record, feed.engine.jobs_folder):
        from nbtasks.board.jobs.changes import has_unmerged_changes

        if has_unmerged_changes(feed.engine.location, found[1]):
            name = inert(shlex.quote(record.task.id))
            return f"Its changes are not merged. To merge them: {program} merge {name}"
    return None


def answered_text(feed: Feed, request: Request, program: str) -> str:
    if request.kind in ("question", "budget"):
        verdict = f"Answered request {request.id}."
    elif request.kind == "edit":
        is_applied = request.options and request.answer == YES
        verdict = f"{'Applied' if is_applied else 'Ignored'} request {request.id}."
    else:
        is_agreed = request.answer == YES or (request.kind, request.answer) == ("approval", ALWAYS)
        verdict = f"{'Accepted' if is_agreed else 'Refused'} request {request.id}."
    if not request.task_id:
        return verdict
    record = feed.record(request.task_id)
    unmerged = _unmerged(feed, record, program) if request.kind == "review" else None
    return "\n".join(filter(None, (verdict, task_line(record.task), unmerged)))


def details(feed: Feed, record: Record, events: Sequence[Event], program: str) -> str:
    # Later lines of a value are indented, so that text cannot pass for a field.
    fields = [
        f"{one_line(label):<{_LABEL_WIDTH}} "
        + inert(value).replace("\n", "\n" + " " * (_LABEL_WIDTH + 1))
        for label, value in _labelled_values(feed, record, program)
        if value
    ]
    told = columns([(f"  {_when(e.timestamp)}", _who(e), narrate(e)) for e in events])
    return "\n".join([*fields, "", "History", *told])


def _labelled_values(feed: Feed, record: Record, program: str) -> Iterator[tuple[str, str | None]]:
    task = record.task
    [summary] = feed.read(lambda store: summaries(store, [task]))
    yield "Id", task.id
    yield "Subject", task.subject
    yield "Status", _state(task) + (f" ({record.wording})" if record.wording else "")
    yield "Plan", task.plan
    yield "Description", task.description
    yield "Owner", task.owner
    holder = (task.holder, record.holder and describe_holder(record.holder))
    yield "Held by", ", ".join(filter(None, holder))
    yield from feed.read(lambda store: list(_supervision(store, summary)))
    yield "Progress", _progress(*task.progress) if task.progress else None
    yield from (("Blocked by", _named(other.task)) for other in feed.records(task.blocked_by))
    if cause := summary.stranded_behind:
        yield "Stranded", f"Task {cause.id} failed. Reopen, complete or delete it."
    yield from (("Note", note) for note in task.notes)
    yield "Result", task.result
    yield "Worktree", _unmerged(feed, record, program)
    for job in task.jobs:
        names = (job.session, job.pid and f"pid {job.pid}", job.host and f"on {job.host}")
        status = (
            "on another machine" if job.state == "remote" else _job_state(job._replace(pid=None))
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
    is_own = not spend or spend.cost == (own and own.cost_usd)
    yield "Cost", _cost(store, summary, "" if is_own else " with its subtasks")
    if own:
        yield "Tool calls", f"{own.n_tool_calls:,}, of which {own.n_tool_errors:,} failed"
        if own.input_tokens is not None:
            yield "Tokens", f"{own.input_tokens:,} in, {own.output_tokens or 0:,} out"
        yield "Doing", own.activity if task.status == Status.IN_PROGRESS else None


def _named(task: Task) -> str:
    return f"{task.id} {one_line(task.subject)} ({_state(task)})"


def _when(time: datetime | None) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}" if time else ""


def _who(event: Event) -> str:
    via = "" if event.via in (None, "engine", "file") else f" ({event.via})"
    return one_line(f"{event.actor or ''}{via}")
