"""One atomic change: events appended, and the state that they fold to saved beside them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from nbtasks.board.record import Record
from nbtasks.board.steering import is_a_persons
from nbtasks.board.store.base import Plan, Store
from nbtasks.core.events import Event, Kind, apply
from nbtasks.core.task import FINISHED, Job, Status, Task


def read_head(store: Store) -> dict[str, Any]:
    """The board's identity and counters."""
    head: dict[str, Any] | None = store.value("head")
    fresh = {"board": os.urandom(3).hex(), "seq": 0, "revision": 0, "next_id": 1, "position": 0}
    return head or fresh


class Transaction:
    """Changes that skip no-ops but check no rules. Pass each method a current `Record`."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.now = store.now()
        self.head = read_head(store)
        self.actor: str | None = None
        self.via: str | None = None
        self.saves = 0
        self.needs_store = False
        self.reserved_ids: set[str] = set()
        self._plans: dict[str, Plan] = {}

    def act_as(self, actor: str | None, via: str) -> None:
        self.actor, self.via = actor, via

    def create(
        self,
        plan: str,
        subject: str,
        *,
        task_id: str | None = None,
        at: datetime | None = None,
        **fields: Any,
    ) -> Record:
        if task_id is None:
            task_id = str(self.head["next_id"])
            while task_id in self.reserved_ids or self.store.get(task_id):
                task_id = str(int(task_id) + 1)
        # A date or a ticket number used as an id should not drag all later ids after it.
        if task_id.isascii() and task_id.isdigit() and int(task_id) < self.head["next_id"] + 1000:
            self.head["next_id"] = max(self.head["next_id"], int(task_id) + 1)
        data = {"subject": subject, **{name: value for name, value in fields.items() if value}}
        blank = Record(Task(task_id, "", plan=plan), self.last_position())
        return self.save(self._folded(blank, "created", data, at), None)

    def last_position(self) -> float:
        self.head["position"] += 1
        return float(self.head["position"])

    def emit(
        self,
        record: Record,
        kind: Kind,
        data: Mapping[str, Any],
        *,
        at: datetime | None = None,
        **hidden: Any,
    ) -> Record:
        """Append an event. `hidden` sets fields of the record that are no part of history."""
        return self.save(self._folded(record, kind, data, at)._replace(**hidden), record)

    def _folded(
        self, record: Record, kind: Kind, data: Mapping[str, Any], at: datetime | None
    ) -> Record:
        self.head["seq"] += 1
        task = record.task
        plan = data.get("plan", task.plan)
        when = at or self.now
        event = Event(plan, task.id, when, kind, data, self.actor, self.via, self.head["seq"])
        self.store.append(event)
        if is_a_persons(event) and self.plan(plan).mirrored:
            record = record._replace(delivery="queued")
        return record._replace(task=apply(task, event))

    def save(self, record: Record, before: Record | None) -> Record:
        """Store a record as it is, with no event."""
        self.store.put(record, before)
        self.saves += 1
        if before:
            self.plan(before.task.plan).counts[before.task.status] -= 1
        self.plan(record.task.plan).counts[record.task.status] += 1
        return record

    def set_status(
        self,
        record: Record,
        status: Status,
        result: str | None = None,
        *,
        attempt: bool = False,
        at: datetime | None = None,
        **hidden: Any,
    ) -> Record:
        """A result of None keeps the old one, unless the task is starting over."""
        task = record.task
        data: dict[str, Any] = {"status": str(status)}
        was_finished = task.status in FINISHED
        starts_over = attempt or (was_finished and status not in (*FINISHED, Status.DELETED))
        if result != task.result and (result is not None or starts_over):
            data["result"] = result
        if attempt or (was_finished and status == Status.IN_PROGRESS):
            data["attempt"] = True
        if len(data) == 1 and status == task.status and not task.interrupted:
            return record
        changes: dict[str, Any] = {"holder": None, "wording": None}
        if status in FINISHED:
            changes["day"] = (at or self.now).astimezone().date().isoformat()
        if status == Status.PENDING or status in FINISHED:
            changes["crashes"] = 0
        return self.emit(record, "status", data, at=at, **{**changes, **hidden})

    def edit(self, record: Record, **fields: Any) -> Record:
        task = record.task
        changed = {name: value for name, value in fields.items() if getattr(task, name) != value}
        if not changed:
            return record
        former = record.former_subjects
        if "subject" in changed and task.subject not in former:
            former = (*former, task.subject)
        return self.emit(record, "edited", changed, former_subjects=former)

    def note(self, record: Record, text: str, at: datetime | None = None) -> Record:
        if record.task.notes[-1:] == (text,):
            return record
        return self.emit(record, "note", {"note": text}, at=at)

    def put_job(self, record: Record, job: Job, **hidden: Any) -> Record:
        if job in record.task.jobs:
            wanted = record._replace(**hidden)
            return record if wanted == record else self.save(wanted, record)
        return self.emit(record, "job", {"job": job._asdict()}, **hidden)

    def undelete(self, record: Record) -> Record:
        """Bring a deleted task back as it was. Running work comes back pending."""
        statuses = [event.data.get("status") for event in self.store.events(task_id=record.task.id)]
        earlier = [status for status in statuses if status and status != Status.DELETED]
        status = Status(earlier[-1]) if earlier else Status.PENDING
        if status == Status.IN_PROGRESS and not record.live_jobs():
            status = Status.PENDING
        return self.set_status(record, status)

    def remember(self, name: str, value: object) -> None:
        """Keep a JSON value that belongs to no task. `store.value` reads it."""
        self.store.set_value(name, value)
        self.needs_store = True

    def plan(self, name: str) -> Plan:
        if name not in self._plans:
            found = self.store.plans(name)
            self._plans[name] = found[0] if found else Plan(name, dict.fromkeys(Status, 0))
        return self._plans[name]

    def mark_mirrored(self, name: str) -> None:
        """Say that a plan follows an agent's own list. Call it before adding tasks there."""
        self._plans[name] = self.plan(name)._replace(mirrored=True)

    def flush(self) -> None:
        """Write the counters, before anything reads them from the store."""
        if self.saves or self.store.value("head") is None:
            self.head["revision"] += 1
            self.store.set_value("head", self.head)
        if self.saves:
            active_at = self.now.timestamp()
            self.store.put_plans(
                plan._replace(active_at=active_at) for plan in self._plans.values()
            )
        self._plans.clear()
        self.saves = 0
