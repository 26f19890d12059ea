"""Where the agent said what it did for each finished task. The words stay in the log."""

from __future__ import annotations

from bisect import bisect_right

from nbtasks.core.task import FINISHED
from nbtasks.logs.history.ledger import LoggedTask
from nbtasks.logs.rows import Note
from nbtasks.logs.tables.batch import Batch
from nbtasks.logs.tables.columns import Columns


def task_columns(batch: Batch) -> Columns:
    """Where the agent said what it did for each finished task. The words stay in the log."""
    last_work = {
        task: call.reply_at
        for call, task in zip(batch.calls, batch.of_calls.task.tolist(), strict=True)
        if task >= 0 and call.kind != "task_list"
    }
    words: dict[tuple[str, str], list[Note]] = {}
    for session in batch.sessions:
        for note in session.notes if batch.history.ledgers(session) else ():
            if note.kind == "words":
                words.setdefault((session.session, note.agent or "main"), []).append(note)
    found = [_report(batch, t, words, last_work.get(n, 0.0)) for n, t in enumerate(batch.tasks)]
    columns: Columns = {
        f"result_{name}": [pair and getattr(pair[0], name) for pair in found]
        for name in ("id", "line", "time", "offset")
    }
    return columns | {"result_path": [pair and pair[1] for pair in found]}


def _report(
    batch: Batch, task: LoggedTask, words: dict[tuple[str, str], list[Note]], last_work: float
) -> tuple[Note, str] | None:
    """The words that follow the task's work and come before any other's; else its last words."""
    if task.task.status not in FINISHED or task.task.result:
        return None
    end = next(change for change in reversed(task.changes) if change.task.status != change.previous)
    said = words.get((end.session, end.event.actor))
    if not said:
        return None
    owner = batch.attributions[end.session].owner
    place = bisect_right(said, end.at, key=lambda note: note.at)
    last = (
        said[place - 1] if place and owner(said[0].agent, said[place - 1].at)[0] is task else None
    )
    if (last is None or last.at <= last_work) and place < len(said):
        after = said[place]
        if owner(after.agent, after.at) == (None, owner(after.agent, end.at)[1]):
            last = after
    return (last, last.path or batch.history[end.session].path) if last else None
