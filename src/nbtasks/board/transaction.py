"""One atomic change. Every event is appended here, and so every event passes the gate."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Final, TypedDict, Unpack

from nbtasks.board import gate, history
from nbtasks.board.author import Author
from nbtasks.board.record import MapItem, Process, Record
from nbtasks.board.store import supervision
from nbtasks.board.store.queries import Plan, Store
from nbtasks.core.events import Event, Kind, Role
from nbtasks.core.result_data import Result, data_to_json
from nbtasks.core.task import FINISHED, Job, Request, RequestKind, Status, Task


class CurrentState(TypedDict, total=False):
    """What the events deliberately do not rebuild. Nor do they a task's progress and holder.

    Each is about the present, or about one machine: who has claimed the task, how to check on its
    jobs, whether an agent has been told, which daily note has it, and the number that it is sorted
    by (the events do give the order).
    """

    token: str | None
    holder: str | None
    processes: tuple[Process, ...]
    delivery: str | None
    day: str | None
    position: float
    supervised: bool
    item: MapItem | None
    is_budget_refused: bool


class Annotations(TypedDict, total=False):
    """What the task file's author wrote in their own way. Its events are kept, but never shown."""

    extras: tuple[tuple[str, str], ...]
    wording: str | None


def _digest(key: str) -> str:
    if len(key) < 64:
        return key
    import hashlib  # Slow to import, and rarely needed.

    return hashlib.sha256(key.encode()).hexdigest()


def is_new_result(task: Task, result: str | None) -> bool:
    if result != task.result:
        return True
    return isinstance(result, Result) and data_to_json(result.data) != data_to_json(task.data)


def _stored_result(store: Store, result: str | None) -> dict[str, Any]:
    """The event's fields. Tables and figures are saved apart."""
    if isinstance(result, Result):
        for kept, content in result.files.items():
            store.put_file(kept.digest, kept.kind, content)
        return {"result": str(result), "data": data_to_json(result.data)}
    return {"result": result}


class _Changes:
    """What all the authors of one transaction have done."""

    saves = 0
    needs_store = False
    has_news = False


class Transaction:
    """Changes by `author`, who may be refused. No-ops are skipped. Pass current `Record`s."""

    def __init__(self, store: Store, author: Author) -> None:
        self.store = store
        self.author: Final = author
        self.now = store.now()
        self.head = store.head()
        self.done = _Changes()
        self.reserved_ids: set[str] = set()
        self._plans: dict[str, Plan] = {}

    def by(self, author: Author) -> "Transaction":
        """The same transaction, for the changes of another author."""
        other = object.__new__(Transaction)
        vars(other).update(vars(self), author=author)
        return other

    def create(
        self,
        plan: str,
        subject: str,
        *,
        task_id: str | None = None,
        at: datetime | None = None,
        item: MapItem | None = None,
        **fields: Any,
    ) -> Record:
        if task_id is None:
            task_id = str(self.head.next_id)
            while task_id in self.reserved_ids or self.store.get(task_id):
                task_id = str(int(task_id) + 1)
        # A date or a ticket number used as an id should not drag all later ids after it.
        if task_id.isascii() and task_id.isdigit() and int(task_id) < self.head.next_id + 1000:
            self.head.next_id = max(self.head.next_id, int(task_id) + 1)
        given = {n: v for n, v in fields.items() if v or (n == "budget" and v is not None)}
        data = {"subject": subject, **given}
        blank = Record(Task(task_id, "", plan=plan), self.last_position(), item=item)
        record = self._put(self._append(blank, "created", data, at), None)
        self._let_parent_go(record)
        return record

    def last_position(self) -> float:
        self.head.position += 1
        return float(self.head.position)

    def emit(
        self,
        record: Record,
        kind: Kind,
        data: Mapping[str, Any],
        *,
        at: datetime | None = None,
        **state: Unpack[CurrentState],
    ) -> Record:
        """Append an event, and set current state along with it."""
        if "budget" in data or ("status" in data and self.author.role in (Role.PERSON, Role.FILE)):
            state["is_budget_refused"] = False
        after = self._put(self._append(record, kind, data, at)._replace(**state), record)
        if "parent" in data:
            self._move_spend(record.task, after.task)
        if after.item and after.task.status in FINISHED and ("status" in data or "result" in data):
            from nbtasks.board.store import maps

            maps.keep_result(self.store, after)
        if after.task.parent and ("parent" in data or "status" in data):
            self._let_parent_go(after)
        if "status" in data and after.is_takeable and self.author.role == Role.PERSON:
            supervision.forget_answers(self.store, after.task.id, even_refusals=True)
        elif data.get("status") in FINISHED or ("status" in data and self.author.role == Role.FILE):
            supervision.forget_answers(self.store, after.task.id, even_refusals=False)
        if "budget" in data or data.get("status") == Status.COMPLETED:
            supervision.forget_budget_answers(self.store, after.task.id)
        # The merge itself keeps its questions up to date.
        if kind in ("status", "edited", "note") and self.author.role != Role.FILE:
            supervision.withdraw_edit(self.store, after.task.id, self.now)
        return self._withdraw_outdated(after, data) if after.task.waiting else after

    def _move_spend(self, before: Task, after: Task) -> None:
        """What a task has cost counts towards the budgets above its new place."""
        from nbtasks.board.store import usage

        spent = usage.account(self.store, usage.account_of_task(after.id)).spent
        usage.charge_task(self.store, before.parent or "", -spent)
        usage.charge_task(self.store, after.parent or "", spent)

    def _let_parent_go(self, record: Record) -> None:
        parent = self.store.get(record.task.parent) if record.task.parent else None
        if parent and record.blocks_others and gate.must_let_go(self.store, parent, ()):
            self.set_status(parent, Status.PENDING)

    def ask(
        self,
        task_id: str | None,
        kind: RequestKind,
        text: str,
        options: Sequence[str] = (),
        *,
        key: str | None = None,
        session_id: str | None = None,
    ) -> Request:
        """Put a request in the inbox, or find the same one, perhaps with its answer.

        Two are the same if their `key` is, which defaults to the text and the options.
        """
        digest = _digest(repr((text, tuple(options))) if key is None else key)
        if known := supervision.same_request(self.store, task_id, kind, digest):
            return known
        number, actor = supervision.next_request_id(self.store), self.author.actor
        request = Request(number, kind, task_id, text, tuple(options), actor, self.now)
        request = request._replace(session_id=session_id, digest=digest)
        supervision.add_request(self.store, request)
        self._tell_task(request, "asked")
        return request

    def ask_for_review(self, record: Record, status: Status, text: str) -> Record:
        """Ask whether the task may get this status, in place of any earlier such request."""
        for earlier in supervision.open_requests(self.store, record.task.id):
            if earlier.kind == "review" and (earlier.digest, earlier.text) != (status, text):
                self.close_request(earlier, None)
        self.ask(record.task.id, "review", text, key=status.value)
        return self.store.get(record.task.id) or record

    def close_request(self, request: Request, answer: str | None) -> Request:
        """Answer an open request, or withdraw it with None."""
        if answer is None:
            request = request._replace(state="withdrawn")
        else:
            gate.check_may_answer(self.author)
            request = request._replace(
                state="answered", answer=answer, answered_by=self.author.actor
            )
        supervision.close_request(self.store, request, self.now)
        self._tell_task(request, "answered", answer=answer)
        if (
            request.kind == "budget"
            and answer
            and (record := self.store.get(request.task_id or ""))
        ):
            self.set_state(record, is_budget_refused=True)  # Until a new budget follows.
        return request

    def _tell_task(self, request: Request, kind: Kind, **more: object) -> None:
        # A request outside any task has no event, but is a change all the same.
        self.done.saves += 1
        # Nothing waits for a question about the task file, so its task is not told.
        if request.kind != "edit" and (record := self.store.get(request.task_id or "")):
            asked = supervision.open_requests(self.store, record.task.id)
            still_open = [other for other in asked if other.kind != "edit"]
            data = {"request": request.id, "about": request.kind, "text": request.text, **more}
            data["waiting"] = still_open[0].kind if still_open else None
            self._put(self._append(record, kind, data, None), record)

    def _withdraw_outdated(self, record: Record, data: Mapping[str, Any]) -> Record:
        """Close the requests that an event with this data has left with nothing to decide."""
        status = data.get("status")
        is_reopened = status == Status.PENDING and self.author.role in (Role.PERSON, Role.FILE)
        is_over = is_reopened or status in (*FINISHED, Status.DELETED)
        for request in supervision.open_requests(self.store, record.task.id):
            if request.kind == "review":
                is_outdated = status in (Status.PENDING, request.digest) or "attempt" in data
            else:
                is_outdated = request.kind == "budget" and "budget" in data
            if is_over or is_outdated:
                self.close_request(request, None)
        return self.store.get(record.task.id) or record

    def _append(
        self, record: Record, kind: Kind, data: Mapping[str, Any], at: datetime | None
    ) -> Record:
        author, task = self.author, record.task
        if refusal := gate.refusal(self.store, author, record, data):
            raise refusal
        self.head.seq += 1
        plan, when = data.get("plan", task.plan), at or self.now
        event = Event(
            plan, task.id, when, kind, data, author.actor, author.via, self.head.seq, author.role
        )
        self.store.append(event)
        if history.is_news(event):
            self.done.has_news = True
            if self.plan(plan).mirrored or record.has_listener:
                record = record._replace(delivery="queued")
        return history.apply(record, event)

    def set_state(self, record: Record, **state: Unpack[CurrentState]) -> Record:
        changed = record._replace(**state)
        return record if changed == record else self._put(changed, record)

    def set_progress(self, record: Record, progress: tuple[float, float | None]) -> Record:
        if progress == record.task.progress:
            return record
        task = record.task._replace(progress=progress, updated_at=self.now)
        return self._put(record._replace(task=task), record)

    def _put(self, record: Record, before: Record | None) -> Record:
        record = self._with_holder_named(record, before)
        self.store.put(record, before)
        self.done.saves += 1
        if before:
            self.plan(before.task.plan).counts[before.task.status] -= 1
            self.head.count(before.task.status, -1)
        self.plan(record.task.plan).counts[record.task.status] += 1
        self.head.count(record.task.status, 1)
        return record

    def _with_holder_named(self, record: Record, before: Record | None) -> Record:
        if not record.is_held:
            name = None
        elif before and before.is_held and before.token == record.token:
            name = before.task.holder
        else:
            name = self.author.actor
        if record.supervised and not record.holder:
            record = record._replace(supervised=False)
        if name == record.task.holder:
            return record
        return record._replace(task=record.task._replace(holder=name))

    def set_status(
        self,
        record: Record,
        status: Status,
        result: str | None = None,
        *,
        attempt: bool = False,
        at: datetime | None = None,
        **state: Unpack[CurrentState],
    ) -> Record:
        """A result of None keeps the old one, unless the task starts over or it is a past error.

        Where the task file may only propose the change, this asks for review instead.
        """
        task = record.task
        data: dict[str, Any] = {"status": str(status)}
        was_finished = task.status in FINISHED
        starts_over = attempt or (was_finished and status not in (*FINISHED, Status.DELETED))
        drops_error = task.status == Status.FAILED and status == Status.COMPLETED
        if is_new_result(task, result) and (result is not None or starts_over or drops_error):
            data |= _stored_result(self.store, result)
        if attempt or (was_finished and status == Status.IN_PROGRESS):
            data["attempt"] = True
        if len(data) == 1 and status == task.status and not task.interrupted:
            return self.confirm_status(record)
        if proposal := gate.needs_review(self.author, record, status):
            if result and result != task.result:
                proposal += f" Its result there: {result}"
                record = self.note(record, f"Result in the task file: {result}")
            return self.ask_for_review(record, status, proposal)
        goes_on = status in (Status.PAUSED, Status.IN_PROGRESS) and not attempt
        implied: CurrentState = {}
        if not (record.supervised and goes_on):
            implied = {"holder": None, "supervised": False}
        if status in FINISHED:
            implied["day"] = (at or self.now).astimezone().date().isoformat()
        return self.emit(record, "status", data, at=at, **(implied | state))

    def confirm_status(self, record: Record) -> Record:
        """If a person sets the status that the task already has, record it as their decision."""
        is_binding = record.task.status not in (Status.PENDING, Status.IN_PROGRESS)
        if self.author.role != Role.PERSON or not is_binding:
            return record
        if history.who_decided(self.store, record.task) == Role.PERSON:
            return record
        return self.emit(record, "annotated", {"confirmed_status": record.task.status.value})

    def _confirm_links(self, record: Record, fields: Mapping[str, Any]) -> Record:
        """Likewise for the blockers and the parent that a person names and an agent set first."""
        task = record.task
        data: dict[str, Any] = {}
        if kept := [other for other in fields.get("blocked_by", ()) if other in task.blocked_by]:
            roles = history.who_set_blockers(self.store, task)
            if any(roles.get(other) not in history.PEOPLE for other in kept):
                data["confirmed_blockers"] = kept
        keeps_parent = task.parent and fields.get("parent") == task.parent
        if keeps_parent and history.who_set_parent(self.store, task) not in history.PEOPLE:
            data["confirmed_parent"] = task.parent
        return self.emit(record, "annotated", data) if data else record

    def edit(self, record: Record, **fields: Any) -> Record:
        if self.author.role == Role.PERSON:
            record = self._confirm_links(record, fields)
        task = record.task
        changed = {name: value for name, value in fields.items() if getattr(task, name) != value}
        if "result" in fields and is_new_result(task, fields["result"]):
            changed |= _stored_result(self.store, fields["result"])
        if "blocked_by" in changed and gate.must_let_go(self.store, record, changed["blocked_by"]):
            return self.emit(record, "edited", {**changed, "status": "pending"}, holder=None)
        return self.emit(record, "edited", changed) if changed else record

    def annotate(self, record: Record, **fields: Unpack[Annotations]) -> Record:
        changed = {name: value for name, value in fields.items() if getattr(record, name) != value}
        return self.emit(record, "annotated", changed) if changed else record

    def note(self, record: Record, text: str, at: datetime | None = None) -> Record:
        if record.task.notes[-1:] == (text,):
            return record
        return self.emit(record, "note", {"note": text}, at=at)

    def put_job(self, record: Record, job: Job, **state: Unpack[CurrentState]) -> Record:
        if job in record.task.jobs:
            return self.set_state(record, **state)
        return self.emit(record, "job", {"job": job._asdict()}, **state)

    def remember(self, name: str, value: object) -> None:
        """Keep a JSON value that belongs to no task. `store.value` reads it."""
        self.store.set_value(name, value)
        self.done.needs_store = True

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
        if self.done.saves or self.head.revision == 0:
            self.head.revision += 1
            self.store.put_head(self.head)
        if self.done.saves:
            active_at = self.now.timestamp()
            self.store.put_plans(
                plan._replace(active_at=active_at) for plan in self._plans.values()
            )
        self._plans.clear()
        self.done.saves = 0
