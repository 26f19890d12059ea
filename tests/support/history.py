"""A board's tasks from its events alone, to compare with the stored records."""

from nbtasks.board import history
from nbtasks.board.record import Record
from nbtasks.core.events import apply
from nbtasks.core.task import Task


def fold(events):
    """The tasks of one board or list by id, in their order, deleted ones included."""
    tasks = {}
    order = []
    for event in events:
        known = tasks.get(event.task_id)
        tasks[event.task_id] = apply(known, event)
        if known is None:
            order.append(event.task_id)
        elif event.kind == "moved" or "plan" in event.data:
            order.remove(event.task_id)
            before = event.data.get("before")
            order.insert(order.index(before) if before in order else len(order), event.task_id)
    return {task_id: tasks[task_id] for task_id in order}


def rebuild(events):
    """Every task in its place, complete but for progress, holder and `transaction.CurrentState`."""
    records = {}
    for event in events:
        known = records.get(event.task_id) or Record(Task(event.task_id, "", plan=event.plan))
        records[event.task_id] = history.apply(known, event)
    return [records[task_id] for task_id in fold(events)]
