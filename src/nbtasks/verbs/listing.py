"""Tasks as lines of text."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

from nbtasks.board.feed import Feed
from nbtasks.core.task import FINISHED, UNFINISHED, Job, Status, Task
from nbtasks.core.text import one_line
from nbtasks.verbs.terminal import columns, counted

_REMARK_WIDTH = 100
_UNFINISHED_SHOWN = 10


def state(task: Task) -> str:
    return "interrupted" if task.interrupted else task.status.replace("_", " ")


def job_state(job: Job) -> str:
    if job.state == "remote":
        return one_line(f"on {job.host or 'another machine'}")
    if job.state == "running" and job.pid:
        return f"running, pid {job.pid}"
    return job.state + (f", exit code {job.exit_code}" if job.exit_code is not None else "")


def progress(done: float, total: float | None) -> str:
    return f"{done:,.12g} of {total:,.12g}" if total else f"{done:,.12g} done"


def line(task: Task, *, noted: bool = False) -> str:
    """One task, as the answer to a change."""
    where = "" if task.plan == "main" else f"plan {one_line(task.plan)}"
    remarks = [where, *_remarks(task, noted=noted)]
    return f"{one_line(task.id)}  {state(task)}  {_described(task, remarks)}"


def _described(task: Task, remarks: Iterable[str]) -> str:
    told = "; ".join(filter(None, remarks))
    return one_line(task.subject) + (f"  ({told})" if told else "")


def _remarks(task: Task, *, noted: bool = False) -> list[str]:
    remarks = [f"@{one_line(task.owner)}"] if task.owner else []
    if task.progress and task.status in UNFINISHED:
        remarks.append(progress(*task.progress))
    if task.jobs:
        live = [job for job in task.jobs if job.state in ("running", "remote")]
        remarks += [f"job {job_state(job)}" for job in live or task.jobs[-1:]]
    if task.notes and (noted or task.status not in FINISHED or not task.result):
        remarks.append(f"note: {one_line(task.notes[-1], _REMARK_WIDTH)}")
    elif task.result:
        remarks.append(one_line(task.result, _REMARK_WIDTH))
    return remarks


def _rows(feed: Feed, tasks: Sequence[Task], stranded: Mapping[str, Task]) -> list[str]:
    statuses = {task.id: task.status for task in tasks}
    rows = []
    for task in tasks:
        word, why = state(task), ""
        if task.blocked_by and task.status in UNFINISHED:
            if not statuses.keys() >= set(task.blocked_by):
                statuses.update((blocker.id, blocker.status) for blocker in feed.blockers(task))
            waits = [
                id_ for id_ in task.blocked_by if statuses.get(id_) in (*UNFINISHED, Status.FAILED)
            ]
            if task.id in stranded:
                why = f"stranded behind failed task {stranded[task.id].id}"
            elif waits:
                why = f"waits for {', '.join(waits)}"
            if why and task.status == Status.PENDING:
                word = "blocked"
        rows.append((one_line(task.id), word, _described(task, [one_line(why), *_remarks(task)])))
    # The last column stays out of it, as measuring long text costs time and gains nothing.
    starts = columns([(*row[:2], "|") for row in rows])
    return [f"  {start[:-1]}{row[2]}" for start, row in zip(starts, rows, strict=True)]


def _by_plan(feed: Feed, tasks: Sequence[Task], counts: Mapping[str, Counter[Status]]) -> list[str]:
    stranded = feed.stranded() if any(task.blocked_by for task in tasks) else {}
    blocks = []
    for name, members in groupby(tasks, key=lambda task: task.plan):
        count = counts.get(name, Counter())
        title = f"{one_line(name)}: {count[Status.COMPLETED]:,} of {count.total():,} done"
        failed = f", {count[Status.FAILED]:,} failed" if count[Status.FAILED] else ""
        blocks.append("\n".join([title + failed, *_rows(feed, list(members), stranded)]))
    return blocks


def _counts(feed: Feed) -> dict[str, Counter[Status]]:
    return {plan.name: Counter({**plan.counts, Status.DELETED: 0}) for plan in feed.plans()}


def plans(feed: Feed, plan: str | None, tasks: Sequence[Task], program: str) -> str:
    """The tasks of one plan, or of all, under a heading for each."""
    counts = _counts(feed)
    blocks = _by_plan(feed, tasks, counts)
    if not tasks:
        where = one_line(f"{'on the board' if plan is None else f'in plan {plan!r}'}")
        if any(count.total() for name, count in counts.items() if plan in (None, name)):
            blocks.append(f"No task {where} has that status.")
        elif os.path.isabs(feed.label) and not os.path.exists(feed.label):
            blocks.append(f"No tasks: there is no folder {one_line(feed.label)}. Check the path.")
        else:
            at = one_line(feed.label)
            blocks.append(f"No tasks {where} at {at}. Add one with: {program} add SUBJECT")
    if elsewhere := sum(n.total() for name, n in counts.items() if plan not in (None, name)):
        blocks.append(f"Other plans have {counted(elsewhere, 'task')}: {program} list --all")
    return "\n\n".join(blocks)


def unfinished(feed: Feed) -> str:
    """What there is to come back to, work that was under way first. Empty if there is none."""
    tasks: list[Task] = []
    total = 0
    for status in (Status.IN_PROGRESS, Status.PAUSED, Status.PENDING):
        records, count = feed.page(None, statuses=[status], limit=_UNFINISHED_SHOWN - len(tasks))
        tasks += [record.task for record in records]
        total += count
    if not tasks:
        return ""
    order = list(dict.fromkeys(task.plan for task in tasks))
    tasks.sort(key=lambda task: order.index(task.plan))
    more = f", and {total - len(tasks):,} more" if total > len(tasks) else ""
    return "\n".join(
        [
            *_by_plan(feed, tasks, _counts(feed)),
            f"{counted(len(tasks), 'unfinished task')}{more}. See them all with: %tasks",
        ]
    )


def why_none_is_ready(feed: Feed) -> str:
    count = _counts(feed).get(feed.plan, Counter())
    words = {Status.PENDING: "blocked", Status.IN_PROGRESS: "in progress", Status.PAUSED: "paused"}
    reasons = [f"{count[status]:,} {word}" for status, word in words.items() if count[status]]
    why = ", ".join(reasons) or ("all are finished" if count.total() else "it is empty")
    return f"No task is ready in plan {one_line(feed.plan)!r}: {why}."
