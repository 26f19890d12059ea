"""What a board's events say: how each changes a record, and who did what."""

from typing import Any, NamedTuple

from nbtasks.board.record import Record
from nbtasks.board.store.queries import Store
from nbtasks.core import events as core
from nbtasks.core.events import Event, Role
from nbtasks.core.task import FINISHED, Job, Status, Task

# The task file cannot say who saved it, so what it says is respected as a person's.
PEOPLE = (Role.PERSON, Role.PROGRAM, Role.FILE)


class Verdict(NamedTuple):
    """What a check said of one attempt. `passed` is None if it could not run."""

    passed: bool | None
    output: str
    command: str | None
    # See `attempt_number`. Under another name than `attempt`, which starts one.
    judged: int
    # Whether it did not run because nobody had accepted it in that folder.
    is_foreign: bool = False
    is_recorded: bool = False

    def as_data(self) -> dict[str, Any]:
        """For its `checked` event."""
        return {name: value for name, value in self._asdict().items() if name != "is_recorded"}


def apply(record: Record, event: Event) -> Record:
    """The record after the event."""
    data, before = event.data, record.task
    changes: dict[str, Any] = {"task": core.apply(before, event)}
    if "status" in data:
        changes["wording"] = None
        if data["status"] in (Status.PENDING, *FINISHED):
            changes["crashes"] = 0
    if event.kind == "edited" and "subject" in data:
        changes["former_subjects"] = tuple(dict.fromkeys((*record.former_subjects, before.subject)))
    changes.update({name: data[name] for name in ("crashes", "wording") if name in data})
    if "extras" in data:
        changes["extras"] = tuple(map(tuple, data["extras"]))
    return record._replace(**changes)


def _latest_first(store: Store, task: Task) -> list[Event]:
    return store.events(task_id=task.id, notes=False, annotations=True)[::-1]


def last_status_change(store: Store, task: Task) -> Event | None:
    """The event that gave the task its status."""
    return next((event for event in _latest_first(store, task) if "status" in event.data), None)


def claim_of(store: Store, task: Task) -> Event | None:
    """The event that began the work on a held task. A person's pause and resume are not it."""
    starts = (e for e in _latest_first(store, task) if e.data.get("status") == Status.IN_PROGRESS)
    return next((e for e in starts if e.data.get("attempt") or e.role == Role.MIRROR), None)


def who_decided(store: Store, task: Task) -> Role | None:
    """The role that gave the task its status, or that last asked for the status that it had."""
    keys = {"status", "confirmed_status"}
    return next((e.role for e in _latest_first(store, task) if e.data.keys() & keys), None)


def who_set_parent(store: Store, task: Task) -> Role | None:
    keys = {"parent", "confirmed_parent"}
    return next((e.role for e in _latest_first(store, task) if e.data.keys() & keys), None)


def who_began_job(store: Store, task: Task, key: str) -> Event | None:
    """The event that launched or attached the job."""
    events = (event for event in store.events(task_id=task.id, notes=False) if "job" in event.data)
    return next((e for e in events if core.job_key(Job(**e.data["job"])) == key), None)


def attempt_number(store: Store, task: Task) -> int:
    """A number that changes whenever the task's status does. A verdict counts for one only."""
    change = last_status_change(store, task)
    return change.seq if change else 0


def latest_verdict(store: Store, task: Task) -> Verdict | None:
    events = _latest_first(store, task)
    return next((Verdict(**e.data, is_recorded=True) for e in events if e.kind == "checked"), None)


def failed_checks(store: Store, task: Task) -> int:
    """How often the check has failed since it passed, or a person changed it or the status."""
    count = 0
    for event in store.events(task_id=task.id, notes=False):
        if event.kind == "checked":
            count = 0 if event.data["passed"] else count + 1
        elif event.role == Role.PERSON and not event.data.keys().isdisjoint(("status", "check")):
            count = 0
    return count


def who_started(store: Store, task: Task) -> Role | None:
    """The role that began the task's latest attempt."""
    return next((e.role for e in _latest_first(store, task) if e.data.get("attempt")), None)


def who_set_blockers(store: Store, task: Task) -> dict[str, Role | None]:
    """The role that added each of the task's blockers, or a person's who has named it since."""
    roles: dict[str, Role | None] = {}
    for event in store.events(task_id=task.id, notes=False, annotations=True):
        if "blocked_by" in event.data:
            roles = {other: roles.get(other, event.role) for other in event.data["blocked_by"]}
        roles.update(dict.fromkeys(event.data.get("confirmed_blockers", ()), event.role))
    return roles


def is_news(event: Event) -> bool:
    """Whether agents are told of it."""
    return event.role in (Role.PERSON, Role.FILE) and event.kind != "annotated"
