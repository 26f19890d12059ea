"""Turn one new or changed entry into events, field by field."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from nbtasks.board import invariants
from nbtasks.board.jobs.watch import attached, with_process
from nbtasks.board.limits import MAX_NAME, MAX_SUBJECT, MAX_TEXT, fitted
from nbtasks.board.record import Record
from nbtasks.board.taskfile.document import Entry, Wording, read_status, read_time
from nbtasks.board.taskfile.edit_requests import Edit
from nbtasks.board.taskfile.escape import CUT, RENAMED, first_name, shows, subject_digest
from nbtasks.board.taskfile.merge_match import is_named
from nbtasks.board.taskfile.state import LABELS
from nbtasks.board.transaction import Transaction
from nbtasks.core.events import job_key
from nbtasks.core.secrets import MASK
from nbtasks.core.task import FINISHED, Status
from nbtasks.core.text import one_line


def create(tx: Transaction, entry: Entry, *, is_adoption: bool) -> Record:
    """A new task. What a file held before we met it is history, so it gets no daily note."""
    is_free = entry.id is not None and tx.store.get(entry.id) is None
    status = entry.status or Status.PENDING
    updated = min(entry.updated, tx.now) if entry.updated else None
    if updated is None and status in FINISHED and entry.is_line:
        updated = _date_in(entry.title, tx.now)
    record = tx.create(
        entry.plan_name,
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
    if (
        status == Status.IN_PROGRESS
        and entry.wording
        and "interrupted" in entry.wording.text.lower()
    ):
        record = tx.emit(record, "interrupted", {"reason": "the task file says so"}, at=updated)
    if entry.renamed:
        record = _with_extras(tx, record, [(RENAMED, entry.renamed)])
    return _with_wording(tx, record, entry.wording)


def _date_in(title: str, now: datetime) -> datetime | None:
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
    return tx.annotate(record, wording=text)


def _with_extras(tx: Transaction, record: Record, extras: list[tuple[str, str]]) -> Record:
    kept = list(record.extras)
    for label, value in extras:
        if not any(label == old_label and shows(value, old) for old_label, old in kept):
            kept = [(name, old) for name, old in kept if name != label or not value.startswith(old)]
            kept.append((label, fitted(value)))
    return tx.annotate(record, extras=tuple(kept))


class EntryMerge:
    """Applies a field's new value. A value that it had before goes into `edit`, to be asked about,
    since it may come from a second editor or an old copy, and so does all of an unsure entry
    but its notes, which replace nothing.
    """

    # Whether the file is a whole save of a rendering, and whether the entry is surely the task's.
    is_whole = False
    is_sure = True

    def __init__(
        self,
        tx: Transaction,
        record: Record,
        entry: Entry,
        edit: Edit,
        base: Entry | None = None,
        saved: Sequence[Entry] = (),
    ) -> None:
        self.tx, self.record, self.entry, self.edit, self.base = tx, record, entry, edit, base
        # The entry in earlier versions, the latest first.
        self.olds = [*saved, base] if base else [*saved]
        self.previous = self.olds[0] if self.olds else None

    def run(self, *, is_own: bool) -> None:
        """A task's second entry adds to it, and may finish it."""
        if self.entry.is_spliced:
            self.edit["problem"] = "It is unchanged: another entry's fields stand under its title."
            return
        if self.record.task.status == Status.DELETED:
            if self.is_whole and not self.entry.id and not self.olds:  # It was typed anew.
                self.record = invariants.undelete(self.tx, self.record)
            elif is_own:
                self.edit["status"] = self.entry.status or Status.PENDING
        for name in ("subject", "description", "owner", "plan") if is_own else ():
            self._text_field(name)
        self._notes()
        if self.is_sure:
            self.details()
        is_new = not (self.previous and self.previous.title == self.entry.title)
        if is_own or not self.entry.is_unfinished:
            self._status()
        elif not self.entry.id and self.record.task.status in FINISHED and is_new:
            self.edit["status"] = Status.PENDING  # Someone asks for finished work again.

    def details(self) -> None:
        self._jobs()
        new = [e for e in self.entry.extras if all(e not in old.extras for old in self.olds)]
        self.record = _with_extras(self.tx, self.record, new)

    def _history(self, name: str) -> list[Any]:
        """What the field has been on the board, the latest first."""
        events = self.tx.store.events(task_id=self.record.task.id, notes=False)
        return [event.data[name] for event in reversed(events) if event.data.get(name)]

    def _is_edited(self, name: str) -> bool:
        """Whether the field differs from the save before, which outdates what we asked of it."""
        entry, previous, value = self.entry, self.previous, getattr(self.entry, name)
        # Nothing of an unsure entry was applied, so what it still says is still an edit.
        if previous and shows(value, getattr(previous, name)) and (self.is_sure or not value):
            return False
        self.edit.pop(name, None)
        if value is None and previous:  # A missing line clears a field, unless all of them went.
            is_alike = previous.is_line == entry.is_line and (entry.wording or not previous.wording)
            return bool(self.is_whole and is_alike and entry.is_unfinished)
        return value is not None

    def _must_ask(self, name: str, value: str | None) -> bool:
        if not self.is_sure or self.record.task.status == Status.DELETED:
            return True
        earlier = [getattr(old, name) for old in self.olds]
        earlier += [] if self.base or name == "blocked_by" else self._history(name)
        return any(shows(value, old) for old in earlier)

    def _propose(self, name: str, value: str | None) -> None:
        """Ask for the value. If it is a cut or masked form of an earlier one, ask for that."""
        self.edit[name] = next((old for old in self._history(name) if shows(value, old)), value)

    def _is_summary(self) -> bool:
        """A Completed line in its author's own words is a result, and no new subject."""
        entry, previous = self.entry, self.previous
        is_retitled = entry.renamed or (entry.day and self.base and self.base.day)
        if previous and not previous.id and not entry.under_completed:
            return False  # A ticked checkbox.
        return entry.is_line and not entry.is_unfinished and not is_retitled

    def _text_field(self, name: str) -> None:
        value, current = getattr(self.entry, name), getattr(self.record.task, name)
        if name == "subject" and (self._is_summary() or value == self.entry.id):
            return
        value = self.entry.plan_name if name == "plan" else value
        if not self._is_edited(name) or shows(value, current):
            return
        is_first_name = name == "subject" and subject_digest(value) == first_name(self.record)
        if is_first_name and not self.olds and not self.entry.renamed:
            return  # An old copy, from before the task was renamed.
        limit = {"subject": MAX_SUBJECT, "owner": MAX_NAME}.get(name, MAX_TEXT)
        if self._must_ask(name, getattr(self.entry, name)):
            self._propose(name, value and fitted(value, limit))
        elif not self._keeps_full_text(name, value, current):
            self.record = invariants.update(
                self.tx, self.record, **{name: value and fitted(value, limit)}
            )

    def _keeps_full_text(self, name: str, value: str | None, current: str | None) -> bool:
        """Before the file's value replaces the store's, save whichever would be lost as a note."""
        shown = getattr(self.base, name) if self.base else None
        if value and current and _is_partial(value) and shown and _is_partial(shown):
            self.record = self.tx.note(self.record, fitted(f"{name.capitalize()}: {value}"))
            return True
        was_seen = any(getattr(old, name) == current for old in self.olds)
        was_seen |= name == "subject" and self.entry.renamed is not None
        if current and name != "plan" and not was_seen and current not in (value or ""):
            note = f"{name.capitalize()} before the task file changed it: {current}"
            self.record = self.tx.note(self.record, fitted(note))
        return False

    def _notes(self) -> None:
        entry, previous = self.entry, self.previous
        seen = [note for old in self.olds for note in old.notes]
        gone = [note for note in seen if note not in entry.notes]
        asked = self.edit.pop("add_notes", [])
        to_add = []
        for note in entry.notes:
            notes = self.record.task.notes
            if any(shows(note, known) for known in reversed(notes)):
                continue
            starts = (old for old in gone if old in notes or old.endswith(CUT))
            start = next((old for old in starts if _goes_on(old, note)), "")
            if note in seen:
                is_new = not (previous and note in previous.notes)
                to_add += [fitted(note)] * (is_new or note in asked)
            elif start and start in notes:
                longer = tuple(fitted(note) if known == start else known for known in notes)
                self.record = self.tx.edit(self.record, notes=longer)
            else:
                rest = note.removeprefix(start) if start.endswith(CUT) else note
                self.record = self.tx.note(self.record, fitted(rest.strip()))
        removed = self.edit.pop("remove_notes", [])
        if self.is_whole and previous and not entry.is_line and entry.is_unfinished:
            removed = dict.fromkeys(removed + previous.notes)
        to_remove = [note for note in removed if note in gone and note in self.record.task.notes]
        lists = {"remove_notes": to_remove, "add_notes": to_add}
        self.edit.update({name: notes for name, notes in lists.items() if notes})

    def _jobs(self) -> None:
        seen = [job for old in self.olds for job in old.jobs]
        # A process that began well after the entry was last touched only inherited the id.
        stamp = None if self.base else self.entry.updated or self.entry.requested
        not_after = (stamp + timedelta(minutes=2)).timestamp() if stamp else None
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

    def _result_in(self, entry: Entry) -> str | None:
        is_named_line = entry.subject == entry.id or is_named(self.record, entry)
        if self._is_summary() and entry.is_line and not entry.is_unfinished and not is_named_line:
            return " — ".join(filter(None, (entry.subject, entry.result)))
        return entry.result

    def _new_result(self) -> str | None:
        result, current = self._result_in(self.entry), self.record.task.result
        earlier = [self._result_in(old) for old in self.olds]
        if self.is_sure and earlier and shows(result, earlier[0]):
            return None
        self.edit.pop("result", None)
        if not result or shows(result, current):
            return None
        if self._must_ask("result", result) or any(shows(result, old) for old in earlier):
            self._propose("result", fitted(result))
            return None
        return None if self._keeps_full_text("result", result, current) else fitted(result)

    def _status_in(self, entry: Entry) -> Status | None:
        """The status that its author meant, who may have changed only the emoji, or its place."""
        base = self.base
        start = base.status if base else self.record.task.status
        status = (entry.wording and entry.wording.changed_from(start)) or entry.status
        if base and base.is_unfinished and entry.under_completed and status == start:
            return Status.COMPLETED
        is_moved_up = base and base.under_completed
        if not status and not entry.wording and (is_moved_up or not (entry.id or base)):
            return Status.PENDING
        return status

    def _stated_status(self) -> Status:
        """The status to give the task now. One that may be old is asked about instead."""
        current, status = self.record.task.status, self._status_in(self.entry)
        earlier = [self._status_in(old) for old in self.olds]
        if (
            current == Status.DELETED
            or status is None
            or (self.is_sure and [status] == earlier[:1])
        ):
            return current
        self.edit.pop("status", None)
        is_old = status in earlier
        if not self.base:
            is_reopening = current in FINISHED and status not in FINISHED
            was_current = earlier[:1] == [current]
            if status == Status.PENDING and not (is_reopening or was_current):
                return current  # An old copy shows as pending whatever was started since.
            is_known = current in FINISHED or status in self._history("status")
            is_old |= is_reopening or (is_known and not was_current)
        if status != current and (is_old or not self.is_sure):
            self.edit["status"] = status
            return current
        return status

    def _status(self) -> None:
        task, wording, status = self.record.task, self.entry.wording, self._stated_status()
        result = self._new_result()
        if "status" in self.edit:
            self.edit.update({"result": result} if result else {})
            return
        if (
            status != task.status
            and self.olds
            and task.status not in map(self._status_in, self.olds)
        ):
            note = f"Status before the task file changed it: {task.status.replace('_', ' ')}"
            note += f" ({task.result})" if task.result else ""
            self.record = self.tx.note(self.record, fitted(note))
        if status != task.status or (result and status in FINISHED):
            self.record = self.tx.set_status(self.record, status, result)
        elif result:
            self.record = self.tx.edit(self.record, result=result)
        if wording and self.is_sure and not (self.previous and self.previous.wording == wording):
            self.record = _with_wording(self.tx, self.record, wording)
            if wording.status is None:
                self.edit["problem"] = (
                    f"Its status stays: {one_line(wording.text, 60)!r} is not one."
                )

    def links(self, ids: dict[str, str], *, ids_are_ours: bool) -> None:
        """Take its blockers and its parent. `ids` maps the file's ids to the board's."""
        store = self.tx.store

        def task_id(name: str) -> str | None:
            bare = name.strip(" []#`")
            if found := ids.get(name) or ids.get(bare):
                return found
            named = store.ever_named(self.record.task.plan, bare)
            record = (ids_are_ours and store.get(bare)) or (named[0] if len(named) == 1 else None)
            return record.task.id if record else None

        for field, label in (("blocked_by", "Waiting for"), ("parent", "Part of")):
            written, record = getattr(self.entry, field) or "", store.get(self.record.task.id)
            if not record or not self._is_edited(field):
                continue
            names = [name.strip() for name in written.split(",") if not name.endswith(CUT)]
            names = [
                n for name in names for n in ([name] if name in ids else re.split("[，、]", name))
            ]
            found = {name: task_id(name) for name in names if name}
            linked = list(filter(None, found.values()))
            must_ask = self._must_ask(field, written)
            if unknown := [name for name in found if not found[name]]:
                if not must_ask:
                    record = _with_extras(self.tx, record, [(label, ", ".join(unknown))])
                if self.entry.is_unfinished and ids_are_ours:
                    self.edit["problem"] = (
                        f"It names {one_line(', '.join(unknown), 60)!r}, which is no task."
                    )
            if field == "parent":
                value: Any = linked[0] if linked else record.task.parent if unknown else None
            else:
                only_adds = unknown or written.endswith(CUT) or not (self.base or self.is_whole)
                value = tuple(dict.fromkeys([*record.task.blocked_by * bool(only_adds), *linked]))
            if not must_ask:
                invariants.update(self.tx, record, **{field: value})
            elif value != getattr(record.task, field):
                self.edit[field] = value


def _goes_on(old: str, new: str) -> bool:
    """Whether a note is an earlier one with more at its end. "Row 12" does not continue "Row 1"."""
    return new.startswith(old) and not new[len(old) - 1 : len(old) + 1].isdigit()


def _is_partial(text: str) -> bool:
    return CUT in text or MASK in text
