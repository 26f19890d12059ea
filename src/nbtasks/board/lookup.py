"""From what a caller calls a task to the task."""

from nbtasks.board.record import Record
from nbtasks.board.store.queries import Store
from nbtasks.core.errors import InvalidInput, TaskNotFound
from nbtasks.core.events import Role
from nbtasks.core.task import Status, Task
from nbtasks.core.text import one_line, storable

TaskRef = Task | str | int

_COMPARED_SUBJECTS = 5_000


def quoted(task: Task) -> str:
    return f"{task.id} {one_line(task.subject, 60)!r}"


def is_live(record: Record) -> bool:
    return record.task.status != Status.DELETED


def named(store: Store, plan: str, subject: str) -> Record | None:
    """The task with this subject: a live one before a deleted one. Two live ones are an error."""
    found = [record for record in store.ever_named(plan, subject) if record.task.subject == subject]
    live = [record for record in found if is_live(record)]
    if len(live) > 1:  # A delegated run may word one of its steps like a task of the plan.
        live = [record for record in live if not _is_a_clients_step(store, record.task)] or live
    if len(live) > 1:
        ids = ", ".join(record.task.id for record in live)
        raise InvalidInput(
            f"The subject {one_line(subject, 60)!r} is ambiguous in plan {plan!r}: "
            f"tasks {ids} all have it. Use an id."
        )
    return (live or found)[-1] if found else None


def _is_a_clients_step(store: Store, task: Task) -> bool:
    return bool(task.parent) and store.events(task_id=task.id, notes=False)[0].role == Role.MIRROR


def once_named(store: Store, plan: str, subject: str) -> Record | None:
    """The task that a cell which is run again means: as `named`, else one renamed since."""
    record = named(store, plan, subject)
    if record and is_live(record):
        return record
    renamed = list(filter(is_live, store.ever_named(plan, subject)))
    return renamed[-1] if renamed else record


def find_again(store: Store, plan: str, ref: TaskRef) -> Record:
    """As `find`, for a cell that may name a task which has been deleted or renamed since."""
    try:
        return find(store, plan, ref, deleted=True)
    except TaskNotFound:
        if isinstance(ref, str) and (record := once_named(store, plan, _as_text(ref))):
            return record
        raise


def find(store: Store, plan: str, ref: TaskRef, *, deleted: bool = False) -> Record:
    """Try an id, then a subject, then an id in another plan, then deleted tasks."""
    if isinstance(ref, bool) or not isinstance(ref, Task | str | int):
        raise InvalidInput(f"Name a task by its Task, id or subject, not by {type(ref).__name__}.")
    text = _as_text(ref)
    by_id = store.get(text)
    if by_id and is_live(by_id) and by_id.task.plan == plan:
        return by_id
    by_subject = named(store, plan, text) if isinstance(ref, str) else None
    candidates = [record for record in (by_subject, by_id) if record]
    if not candidates:
        raise not_found(store, plan, text)
    record = max(candidates, key=is_live)
    if not is_live(record) and not deleted:
        raise TaskNotFound(f"Task {quoted(record.task)} was deleted. Reopen it to bring it back.")
    return record


def is_in_plan(store: Store, plan: str, ref: TaskRef) -> bool:
    text = _as_text(ref)
    found = list(filter(None, [store.get(text)]))
    if isinstance(ref, str):
        found += [record for record in store.ever_named(plan, text) if record.task.subject == text]
    return any(is_live(record) and record.task.plan == plan for record in found)


def is_known(store: Store, plan: str, name: str) -> bool:
    """Whether this is an id on the board or a subject in the plan, even a deleted task's."""
    text = _as_text(name)
    subjects = (record.task.subject for record in store.ever_named(plan, text))
    return store.get(text) is not None or text in subjects


def _as_text(ref: TaskRef) -> str:
    return ref.id if isinstance(ref, Task) else storable(str(ref)).strip()


def not_found(store: Store, plan: str, text: str) -> TaskNotFound:
    import difflib

    rows = store.subjects(plan, _COMPARED_SUBJECTS).items()
    tasks = {name.casefold()[:120]: Task(*row) for row in rows for name in row}
    wanted = text.casefold()[:120]
    near = difflib.get_close_matches(wanted, tasks, 3)
    near += [name for name in tasks if len(wanted) > 2 and wanted in name][:3]
    closest = list(dict.fromkeys(tasks[name] for name in near))[:3]
    if closest:
        hint = f"Closest: {', '.join(map(quoted, closest))}."
    else:
        hint = "List the tasks to see their ids." if rows else "The plan has no tasks yet."
    message = f"No task {one_line(text, 80)!r} in plan {plan!r}. {hint}"
    return TaskNotFound(message, tuple(task.subject for task in closest))
