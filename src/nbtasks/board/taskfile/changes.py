"""Turn what an author changed in one entry into events, field by field."""

from __future__ import annotations

import re
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from nbtasks.board import rules
from nbtasks.board.jobs.watch import attached, with_process
from nbtasks.board.limits import MAX_NAME, MAX_SUBJECT, fitted
from nbtasks.board.record import Record
from nbtasks.board.taskfile.document import Entry
from nbtasks.board.taskfile.escape import CUT, shows
from nbtasks.board.taskfile.labels import LABELS
from nbtasks.board.taskfile.words import Wording, read_status
from nbtasks.board.transaction import Transaction
from nbtasks.core.events import job_key
from nbtasks.core.task import FINISHED, Status, Task
from nbtasks.core.text import one_line

if TYPE_CHECKING:
    from nbtasks.board.taskfile.merge import Ancestry

_MINUTE = timedelta(minutes=1)


def plan_name(entry: Entry) -> str:
    return one_line((entry.plan or "").strip("`"), MAX_NAME) or "main"


def as_entry(task: Task) -> Entry:
    """A task as an entry with room for everything would show it."""
    return Entry(
        task.id,
        task.subject,
        under_completed=task.status in FINISHED,
        wording=Wording("", task.status, task.status, is_plain=True),
        description=task.description,
        result=task.result,
        owner=task.owner,
        plan=task.plan,
        blocked_by=", ".join(task.blocked_by) or None,
        notes=list(task.notes),
        jobs=list(task.jobs),
    )


def create(tx: Transaction, entry: Entry, *, is_adoption: bool) -> Record:
    """A new task. What a file held before we met it is history, so it gets no daily note."""
    is_free = entry.id is not None and tx.store.get(entry.id) is None
    status = entry.status or Status.PENDING
    updated = min(entry.updated, tx.now) if entry.updated else None
    if updated is None and status in FINISHED and entry.is_line:
        updated = _date_in(entry.title, tx.now)
    record = tx.create(
        plan_name(entry),
        fitted(entry.subject, MAX_SUBJECT),
        task_id=entry.id if is_free else None,
        at=min(entry.requested, tx.now) if entry.requested else updated,
        description=entry.description and fitted(entry.description),
        owner=entry.owner and fitted(entry.owner, MAX_NAME),
    )
    if len(entry.subject) > MAX_SUBJECT:
        record = tx.note(record, fitted(entry.subject))
    for note in entry.notes:
        record = tx.note(record, fitted(note), updated)
    hidden: dict[str, Any] = {"day": entry.day} if is_adoption else {}
    record = tx.set_status(
        record, status, entry.result and fitted(entry.result), at=updated, **hidden
    )
    if status == Status.IN_PROGRESS and entry.wording and entry.wording.interrupted:
        record = tx.emit(record, "interrupted", {"reason": "the task file says so"}, at=updated)
    return _with_wording(tx, record, entry.wording)


def _date_in(title: str, now: datetime) -> datetime | None:
    from nbtasks.board.taskfile.dates import read_time

    found = re.search(r"[(（](\d{4}-\d\d-\d\d[^()（）]*)[)）]\s*$", title[-80:])
    moment = read_time(found[1]) if found else None
    return min(moment, now) if moment else None


def _with_wording(tx: Transaction, record: Record, wording: Wording | None) -> Record:
    """Keep a status in its author's words, in a form that reads back as the task's status."""
    if wording is None or record.task.status == Status.DELETED or wording.text.endswith(CUT):
        return record
    text = None if wording.is_plain else fitted(wording.text, MAX_SUBJECT)
    if text and read_status(text).status != record.task.status:
        text = f"{LABELS['en'][record.task.status][0]} {text}"
        text = text if read_status(text).status == record.task.status else None
    if text and record.task.status in FINISHED:  # A one-line entry has no room for it.
        return _with_extras(tx, record, [("Status as written", wording.text)])
    return record if text == record.wording else tx.save(record._replace(wording=text), record)


def _with_extras(tx: Transaction, record: Record, extras: list[tuple[str, str]]) -> Record:
    kept = list(record.extras)
    for label, value in extras:
        if not any(label == old_label and shows(value, old) for old_label, old in kept):
            kept = [(name, old) for name, old in kept if name != label or not value.startswith(old)]
            kept.append((label, fitted(value)))
    return (
        record
        if tuple(kept) == record.extras
        else tx.save(record._replace(extras=tuple(kept)), record)
    )


class Changes:
    """`before` is the entry as its author found it; `earlier`, as they saved it last time."""

    def __init__(
        self,
        tx: Transaction,
        record: Record,
        entry: Entry,
        before: Entry | None,
        earlier: Entry | None,
        ancestry: Ancestry,
    ) -> None:
        self.tx, self.record, self.entry, self.before = tx, record, entry, before
        self.ancestry = ancestry
        # With no mark, only its time stamp ties an entry to an earlier save.
        is_same_line = ancestry.is_ours or (earlier and earlier.updated == entry.updated)
        self.earlier = earlier if is_same_line else None
        self.olds = [old for old in (before, self.earlier) if old]

    def everything(self) -> None:
        if not self._revive():
            return
        for name in ("subject", "description", "owner", "plan"):
            self._text_field(name)
        self._notes()
        self.details()
        self._status()

    def details(self) -> None:
        self._jobs()
        new = [
            extra for extra in self.entry.extras if all(extra not in o.extras for o in self.olds)
        ]
        self.record = _with_extras(self.tx, self.record, new)

    def as_second_mention(self, *, is_new: bool) -> None:
        """The task also stands further up. A new Completed line finishes it; else it adds notes."""
        self.olds = []
        if not is_new or self.record.task.status == Status.DELETED:
            return
        self._notes()
        self.details()
        status, result = self.entry.status, self._summary()
        is_news = self.before is not None and self.record.task.status not in FINISHED
        if is_news and status in FINISHED:
            self.record = self.tx.set_status(self.record, status, result)
        else:
            for text in (result, self.entry.description):
                if text and text not in (self.record.task.result, *self.record.task.notes):
                    self.record = self.tx.note(self.record, fitted(text))

    def _revive(self) -> bool:
        """Undo a removal from the file, when the entry is back. False if the task stays deleted."""
        if self.record.task.status != Status.DELETED:
            return True
        events = self.tx.store.events(task_id=self.record.task.id)
        by_file = [event.via == "file" for event in events if "status" in event.data][-1]
        was_absent = self.before is None or (self.ancestry.continues_earlier and not self.earlier)
        is_retyped = self.before is None and not self.earlier and self.ancestry.may_remove
        if (by_file and was_absent and self.ancestry.is_ours) or is_retyped:
            self.record = self.tx.undelete(self.record)
        elif not self.olds or self._new_status() in (None, Status.DELETED):
            self._notes()
            return False
        return True

    def _is_edited(self, name: str) -> bool:
        value = getattr(self.entry, name)
        if value is None:  # A missing line clears a field only if we know that it stood there.
            is_comparable = self.ancestry.may_remove and self.entry.is_unfinished
            return (
                is_comparable
                and all(
                    getattr(old, name) and old.is_line == self.entry.is_line for old in self.olds
                )
                and bool(self.olds)
            )
        return not any(shows(value, getattr(old, name)) for old in self.olds)

    def _text_field(self, name: str) -> None:
        value, current = getattr(self.entry, name), getattr(self.record.task, name)
        is_summary = name == "subject" and self.entry.is_line and not self.entry.is_unfinished
        if is_summary and not (self.before and self.before.under_completed and self.entry.day):
            return
        if name == "plan":
            value = plan_name(self.entry)
        if not self._is_edited(name) or shows(value, current) or value == self.entry.id:
            return
        if (
            name == "subject"
            and not self.ancestry.is_ours
            and any(shows(value, old) for old in self.record.former_subjects)
        ):
            return
        if self._keeps_full_text(name, value, current):
            return
        limit = {"subject": MAX_SUBJECT, "owner": MAX_NAME}.get(name)
        self.record = self.tx.edit(
            self.record, **{name: value and (fitted(value, limit) if limit else fitted(value))}
        )

    def _keeps_full_text(self, name: str, value: str | None, current: str | None) -> bool:
        """Before the file's value replaces the store's, save whichever would be lost as a note."""
        shown = getattr(self.before, name) if self.before else None
        if value and shown and CUT in shown and CUT in value and shown != current:
            self.record = self.tx.note(self.record, fitted(f"{name.capitalize()}: {value}"))
            return True
        saw_current = any(shows(getattr(old, name), current) for old in self.olds)
        was_cut = shown is not None and shown.endswith(CUT) and shown != current
        if (
            current
            and name != "plan"
            and (was_cut or not saw_current)
            and current not in (value or "")
        ):
            note = f"{name.capitalize()} before the task file changed it: {current}"
            self.record = self.tx.note(self.record, fitted(note))
        return False

    def _notes(self) -> None:
        seen = [note for old in self.olds for note in old.notes]
        gone = [note for note in seen if note not in self.entry.notes]
        for note in self.entry.notes:
            notes = self.record.task.notes
            if note in seen or any(shows(note, known) for known in notes):
                continue
            start = max((old for old in gone if note.startswith(old)), key=len, default=None)
            if start in notes:  # Its author wrote on at the end of it.
                longer = tuple(fitted(note) if known == start else known for known in notes)
                self.record = self.tx.edit(self.record, notes=longer)
            else:
                added = note.removeprefix(start).strip() if start and start.endswith(CUT) else note
                self.record = self.tx.note(self.record, fitted(added))

    def _jobs(self) -> None:
        seen = [job for old in self.olds for job in old.jobs]
        # A process that began well after the entry was last touched only inherited the id.
        stamp = None if self.before else self.entry.updated or self.entry.requested
        not_after = (stamp + 2 * _MINUTE).timestamp() if stamp else None
        for written in self.entry.jobs:
            key = job_key(written)
            is_known = any(
                (job.pid, job.host) == (written.pid, written.host)
                and shows(written.command, job.command)
                for job in self.record.task.jobs
                if job.session == written.session or job.pid
            )
            is_ours = any(p.job == key and p.origin != "file" for p in self.record.processes)
            if written in seen or is_known or is_ours:
                continue
            job, process = written._replace(command=fitted(written.command)), None
            if job.state != "finished":
                job, process = attached(job, "file", not_after)
            processes = with_process(self.record, key, process)
            self.record = self.tx.put_job(self.record, job, processes=processes)

    def _summary(self) -> str | None:
        """The result: for a Completed line in its author's own words, that line."""
        entry = self.entry
        subjects = (self.record.task.subject, *self.record.former_subjects, entry.id)
        if (
            not entry.is_line
            or entry.is_unfinished
            or any(shows(entry.subject, s) for s in subjects)
        ):
            return entry.result
        return " — ".join(filter(None, (entry.subject, entry.result)))

    def _new_status(self) -> Status | None:
        entry, before = self.entry, self.before
        start = before.status if before else self.record.task.status
        status = (entry.wording and entry.wording.changed_from(start)) or entry.status
        if before and entry.under_completed and before.is_unfinished and status == start:
            status = Status.COMPLETED
        if before and before.under_completed and not entry.under_completed and not entry.wording:
            status = Status.PENDING
        for old in self.olds:
            said = [version.wording and version.wording[1:3] for version in (old, entry)]
            if said[0] == said[1] and old.under_completed == entry.under_completed:
                return None
        return None if before and status == start else status

    def _is_outdated(self, status: Status) -> bool:
        """Whether a copy of unknown origin merely shows where the task stood some time ago."""
        task, stamp = self.record.task, self.entry.updated
        if self.ancestry.is_ours:
            return False
        if stamp is None:
            return self.ancestry.is_foreign and task.status in FINISHED and status not in FINISHED
        changes = [e for e in self.tx.store.events(task_id=task.id) if "status" in e.data]
        had_it = status == Status.PENDING or any(e.data["status"] == status for e in changes)
        last = changes[-1].timestamp if changes else None
        is_of_this_task = self.ancestry.is_foreign or (task.created_at or stamp) - _MINUTE <= stamp
        return bool(
            (had_it or self.ancestry.is_foreign)
            and last
            and is_of_this_task
            and stamp + _MINUTE <= last
        )

    def _status(self) -> None:
        status, result = self._new_status(), self._summary()
        if status and self._is_outdated(status):
            return
        is_new_result = (
            result
            and not shows(result, self.record.task.result)
            and not any(
                shows(result, old.result) or (old.is_line and old.title == self.entry.title)
                for old in self.olds
            )
        )
        if not is_new_result or self._keeps_full_text("result", result, self.record.task.result):
            result = None
        current = self.record.task.status
        if (
            status
            and status != current
            and self.olds
            and all(o.status != current for o in self.olds)
        ):
            note = f"Status before the task file changed it: {current.replace('_', ' ')}"
            outcome = self.record.task.result
            self.record = self.tx.note(
                self.record, fitted(f"{note} ({outcome})" if outcome else note)
            )
        result = result and fitted(result)
        if (status and status != current) or (result and current in FINISHED):
            self.record = self.tx.set_status(self.record, status or current, result)
        elif result:
            self.record = self.tx.edit(self.record, result=result)
        wording = self.entry.wording
        if wording and all(
            not old.wording or old.wording.text != wording.text for old in self.olds
        ):
            self.record = _with_wording(self.tx, self.record, wording)

    def blockers(self, ids: dict[str, str]) -> None:
        """`ids` maps the file's ids to the board's."""
        store, written = self.tx.store, self.entry.blocked_by
        record = store.get(self.record.task.id)
        if record is None or not self._is_edited("blocked_by") or (written or "").endswith(CUT):
            return
        names = [name.strip(" []#`") for name in re.split("[,，、]", written or "") if name.strip()]
        found = [
            store.get(ids.get(name, name))
            or next(iter(store.ever_named(record.task.plan, name)), None)
            for name in names
        ]
        blockers = tuple(dict.fromkeys(blocker.task.id for blocker in found if blocker))
        if all(found) and not rules.find_cycle(store, record.task.id, blockers):
            self.tx.edit(record, blocked_by=blockers)
        else:
            _with_extras(self.tx, record, [("Waiting for", written or "")])
