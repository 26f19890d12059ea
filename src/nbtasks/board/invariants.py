"""What must hold whoever asks: unique subjects, known blockers, no cycles, one order."""

from collections.abc import Iterable
from typing import Any

from nbtasks.board.lookup import TaskRef, find, find_again, is_live, once_named, quoted
from nbtasks.board.record import MapItem, Record
from nbtasks.board.store.queries import Store
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import InvalidInput
from nbtasks.core.task import Status, Task

MAX_DEPTH = 20
# More subtasks tend to follow, so a new one takes little of the room before the next task.
_SUBTASK_SHARE = 1 / 1024

# A task's id, and whether its end is meant or its start.
_Point = tuple[str, bool]


def as_refs(blocked_by: TaskRef | Iterable[TaskRef] | None) -> list[TaskRef]:
    if blocked_by is None:
        return []
    if isinstance(blocked_by, Task | str) or not isinstance(blocked_by, Iterable):
        return [blocked_by]
    return list(blocked_by)


def add(
    tx: Transaction, plan: str, subject: str, task_id: str | None = None, **given: Any
) -> Record:
    """The task with this subject, made or brought back if need be, with the given fields."""
    record = tx.store.get(task_id) if task_id else None
    if record and (
        record.task.plan != plan or subject not in (record.task.subject, *record.former_subjects)
    ):
        raise InvalidInput(f"The id is taken by task {quoted(record.task)}. Choose another id.")
    record = record or once_named(tx.store, plan, subject)
    if record is None:
        return create(tx, plan, subject, task_id, **given)
    return update(tx, record if is_live(record) else reopen(tx, record), **given)


def create(
    tx: Transaction, plan: str, subject: str, task_id: str | None = None, **given: Any
) -> Record:
    """A new task. A subtask goes behind its parent's other subtasks, so that it is done in turn."""
    _resolve_links(tx.store, plan, given)
    record = tx.create(plan, subject, task_id=task_id, **given)
    if not record.task.parent:
        return record
    _check_depth(tx.store, record.task)
    if record.task.blocked_by:
        _check_no_cycle(tx.store, record.task)
    return _place_under_parent(tx, record)


def update(tx: Transaction, record: Record, **given: Any) -> Record:
    """`blocked_by` and `parent` may name tasks in any way. An error leaves the task as it was."""
    task = record.task
    if given.get("subject", task.subject) != task.subject:
        _check_subject_is_free(tx, record, given["subject"])
    _resolve_links(tx.store, task.plan, given)
    wanted = task._replace(**given)
    has_new_parent = wanted.parent not in (None, task.parent)
    if has_new_parent or set(wanted.blocked_by) - set(task.blocked_by):
        _check_no_cycle(tx.store, wanted)
        _check_depth(tx.store, wanted)
    return tx.edit(record, **given)


def _resolve_links(store: Store, plan: str, given: dict[str, Any]) -> None:
    if "blocked_by" in given:
        ids = (find_again(store, plan, ref).task.id for ref in given["blocked_by"])
        given["blocked_by"] = tuple(dict.fromkeys(ids))
    if given.get("parent") is not None:
        parent = find_again(store, plan, given["parent"]).task
        if parent.plan != plan:
            raise InvalidInput(
                f"Task {quoted(parent)} is in another plan, {parent.plan!r}. "
                "A subtask must be in its parent's plan."
            )
        given["parent"] = parent.id


def _check_depth(store: Store, task: Task) -> None:
    if len(store.ancestors(task)) > MAX_DEPTH:
        raise InvalidInput(f"Subtasks can be {MAX_DEPTH} levels deep. Choose a parent further up.")


def _check_no_cycle(store: Store, task: Task) -> None:
    if cycle := _cycle_through(store, task):
        path = " → ".join(cycle if len(cycle) < 12 else [*cycle[:5], "…", *cycle[-5:]])
        what = "blockers or parents" if task.parent or store.subtasks(task.id) else "blockers"
        raise InvalidInput(
            f"That would make a dependency cycle: {path}, each waiting for the next. "
            f"Remove one of these {what} first."
        )


def _place_under_parent(tx: Transaction, record: Record) -> Record:
    task = record.task
    last = tx.store.last_before(task.plan, record.position)
    if last and any(t.id == task.parent for t in (last.task, *tx.store.ancestors(last.task))):
        return record
    end = tx.store.end_of_subtree(task.parent or "", task.id)
    return move(tx, record, tx.store.first_after(task.plan, end), share=_SUBTASK_SHARE)


def reopen(tx: Transaction, record: Record) -> Record:
    if not is_live(record):
        _check_subject_is_free(tx, record, record.task.subject)
    if record.item:
        from nbtasks.board.store import maps

        maps.forbid_reuse(tx.store, record.task.id)
        record = tx.set_state(record, item=MapItem(*record.item[:3]))
    return tx.edit(tx.set_status(record, Status.PENDING), result=None)


def undelete(tx: Transaction, record: Record) -> Record:
    """Bring a deleted task back as it was. Running work comes back pending."""
    if is_live(record):
        return record
    _check_subject_is_free(tx, record, record.task.subject)
    statuses = [event.data.get("status") for event in tx.store.events(task_id=record.task.id)]
    earlier = [status for status in statuses if status and status != Status.DELETED]
    status = Status(earlier[-1]) if earlier else Status.PENDING
    if status == Status.IN_PROGRESS and not record.live_jobs():
        status = Status.PENDING
    return tx.set_status(record, status)


def _check_subject_is_free(tx: Transaction, record: Record, subject: str) -> None:
    if tx.plan(record.task.plan).mirrored:
        return
    for other in tx.store.ever_named(record.task.plan, subject):
        if is_live(other) and other.task.subject == subject and other.task.id != record.task.id:
            raise InvalidInput(
                f"Task {quoted(other.task)} already has that subject. Rename one of the two."
            )


def _cycle_through(store: Store, task: Task) -> list[str] | None:
    """The ids along a cycle that the task would be in, were it saved as it is given."""
    is_awaited = task.parent or store.has_dependents(task.id) or store.subtasks(task.id)
    if not is_awaited and task.id not in task.blocked_by:
        return None

    def awaited_by(point: _Point) -> list[_Point]:
        # A start waits for its blockers' ends and its parent's start. An end waits for its own
        # start and its subtasks' ends.
        task_id, is_end = point
        if is_end:
            below = {r.task.id for r in store.subtasks(task_id)} - {task.id}
            below |= {task.id} if task.parent == task_id else set()
            return [(task_id, False), *((other, True) for other in sorted(below))]
        record = store.get(task_id)
        found = task if task_id == task.id else record.task if record else Task(task_id, "")
        above = [(found.parent, False)] if found.parent else []
        return [*((other, True) for other in found.blocked_by), *above]

    for origin in ((task.id, False), (task.id, True)):
        waiter_of: dict[_Point, _Point] = {}
        queue = [origin]
        for point in queue:
            for awaited in awaited_by(point):
                if awaited == origin:
                    path = [point]
                    while path[-1] != origin:
                        path.append(waiter_of[path[-1]])
                    return [*dict.fromkeys(task_id for task_id, _ in path[::-1]), task.id]
                if awaited not in waiter_of:
                    waiter_of[awaited] = point
                    queue.append(awaited)
    return None


def move(tx: Transaction, record: Record, before: Record | None, share: float = 0.5) -> Record:
    task = record.task
    if before and before.task.plan != task.plan:
        raise InvalidInput(f"Task {quoted(before.task)} is in another plan, {before.task.plan!r}.")
    limit = before.position if before else float(tx.head.position + 1)
    above = tx.store.last_before(task.plan, limit)
    if task.id in (before and before.task.id, above and above.task.id):
        return record
    if before is None:
        return tx.emit(record, "moved", {"before": None}, position=tx.last_position())
    floor = above.position if above else limit - 1
    position = floor + (limit - floor) * share
    if not floor < position < limit:  # Some fifty moves into one gap use up a float's digits.
        for crowded in tx.store.in_plan(task.plan, deleted=True):
            tx.set_state(crowded, position=tx.last_position())
        record, before = (find(tx.store, task.plan, t, deleted=True) for t in (task, before.task))
        return move(tx, record, before, share)
    return tx.emit(record, "moved", {"before": before.task.id}, position=position)
