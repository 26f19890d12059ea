"""A board's tasks from its events alone, to compare with the stored records."""

from nbtasks.board import history
from nbtasks.board.record import Record
from nbtasks.core.events import fold
from nbtasks.core.task import Task


def rebuild(events):
    """Every task in its place, complete but for progress, holder and `transaction.CurrentState`."""
    records = {}
    for event in events:
        known = records.get(event.task_id) or Record(Task(event.task_id, "", plan=event.plan))
        records[event.task_id] = history.apply(known, event)
    return [records[task_id] for task_id in fold(events)]
