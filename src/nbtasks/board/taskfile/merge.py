"""Merge a version that was saved from outside: apply what is certain, and ask about the rest.

An edit is a difference from the save before, or else from the rendering that its author opened.
So it counts once, however often it is saved, checked out or pulled.
"""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from nbtasks.board.lookup import quoted
from nbtasks.board.record import Record
from nbtasks.board.store import supervision
from nbtasks.board.store.queries import OutsideVersion
from nbtasks.board.taskfile import edit_requests
from nbtasks.board.taskfile.document import Document, Entry
from nbtasks.board.taskfile.escape import CUT, FORMAT_VERSION, checksum
from nbtasks.board.taskfile.merge_entry import EntryMerge, create
from nbtasks.board.taskfile.merge_match import (
    UNMERGED,
    Ancestry,
    Matcher,
    cut_short,
    original_in_git,
    trace,
)
from nbtasks.board.taskfile.parse import decode, is_our_layout, parse
from nbtasks.board.taskfile.state import OTHER_LAYOUT, FileState, Paragraph, TypedText, Unreadable
from nbtasks.board.transaction import Transaction
from nbtasks.core.errors import InvalidInput, Refused
from nbtasks.core.task import FINISHED, UNFINISHED, Status
from nbtasks.core.text import one_line

_MAX_FILE_LINES = 200_000
# Of a file as a board wrote it, so that `git stash` or another branch does not flood the inbox.
_MOST_QUESTIONS = 3
_WENT_BACK = "The task file is an earlier version again, perhaps through git or an undo."
_CONFLICT_MARKER = r"^(<{7}|>{7})( |$)"


class Merge:
    def __init__(self, tx: Transaction, document: Document, ancestry: Ancestry) -> None:
        self.tx, self.document, self.ancestry = tx, document, ancestry
        self.matcher = Matcher(tx.store, document, ancestry)
        self.matched = self.matcher.match()
        # Each task's own entry. It may have more, as after a conflict in git.
        self.present: dict[str, Entry] = {}
        for entry, task_id in self.matched.items():
            self.present.setdefault(task_id, entry)
        # What to ask about each task whose entry has changed.
        self.edits: dict[str, edit_requests.Edit] = {}
        self._saved_titles = {e.title: e for save in ancestry.saves[::-1] for e in save.entries}
        blocks = [task_id for task_id, old in self.matcher.base.items() if not old.is_line]
        for above, below in pairwise(blocks):
            if above in self.present and below not in self.present:
                self.present[above].is_spliced |= self.present[above].repeats_status

    def run(self, *, is_adoption: bool) -> None:
        ancestry = self.ancestry
        may_be_undo = ancestry.base and ancestry.saves and not is_adoption
        if ancestry.is_repeat and ancestry.is_unedited and not may_be_undo:
            return
        self._merge_entries(is_adoption)
        if ancestry.ours:
            self._ask_about_reopenings()
        self._ask_about_removals()
        if ancestry.is_whole:
            self._reorder()
        if ancestry.is_unedited:
            self._limit_questions()
        for task_id, edit in self.edits.items():
            own = self.present.get(task_id)
            title = own.subject if own and own in self.matcher.unsure else ""
            why = {"problem": _WENT_BACK} if edit and ancestry.is_repeat else {}
            edit_requests.ask(self.tx, task_id, why | edit, title)

    def _limit_questions(self) -> None:
        for edit in self.edits.values():
            edit.pop("problem", None)  # Nobody typed it, so there is nothing to mend.
        asked = [task_id for task_id, edit in self.edits.items() if edit]
        if len(asked) > _MOST_QUESTIONS:
            self.edits = {task_id: edit for task_id, edit in self.edits.items() if not edit}
            why = (
                _WENT_BACK if self.ancestry.is_repeat else "The task file was replaced, as by git."
            )
            edit_requests.tell(
                self.tx,
                f"{why} It takes back changes to tasks {one_line(', '.join(asked), 300)}. "
                "The board keeps those changes.",
            )
        if not self.ancestry.saves:  # It takes nothing back, so earlier questions stay open.
            self.edits = {task_id: edit for task_id, edit in self.edits.items() if edit}

    def _merge_entries(self, is_adoption: bool) -> None:
        entries = self.document.entries
        # Tasks without an id take the next free number, which must not be one still to come.
        self.tx.reserved_ids = {e.id for e in entries if e.id and e not in self.matched}
        merged = []
        for entry in entries:
            try:
                merged += self._merge_entry(entry, is_adoption)
            except (InvalidInput, Refused) as error:
                self._not_applied(entry, error)
        ids = {entry.id: task_id for task_id, entry in reversed(self.present.items()) if entry.id}
        for merge in merged:  # Last, since a blocker or a parent can stand further down.
            try:
                merge.links(ids, ids_are_ours=self.matcher.is_ours or not self.document.mark)
            except (InvalidInput, Refused) as error:
                self._not_applied(merge.entry, error)

    def _has_changed(self, task_id: str) -> bool:
        last, entry = self.matcher.last.get(task_id), self.present.get(task_id)
        return (last and last.content) != (entry and entry.content)

    def _edit(self, task_id: str) -> edit_requests.Edit:
        """What is asked about the task. Its open request goes on only from the same editor."""
        if task_id not in self.edits:
            edit = supervision.open_edit(self.tx.store, task_id) if self.ancestry.saves else {}
            edit = edit.get("if_pasted", edit)
            self.edits[task_id] = {name: v for name, v in edit.items() if name != "problem"}
        return self.edits[task_id]

    def _not_applied(self, entry: Entry, error: Exception) -> None:
        problem = f"The edit to {one_line(entry.title, 60)!r} was not applied. {error}"
        task_id = next((i for i, own in self.present.items() if own is entry), None)
        if task_id := task_id or self.matched.get(entry):
            self._edit(task_id)["problem"] = problem
        elif entry.title not in self._saved_titles:
            edit_requests.tell(self.tx, problem)

    def _merge_entry(self, entry: Entry, is_adoption: bool) -> list[EntryMerge]:
        """Returns the merge, if the entry's blockers and parent are still to be read."""
        store = self.tx.store
        if record := store.get(self.matched.get(entry) or self._just_added(entry) or ""):
            is_own = self.present[record.task.id] is entry
            if is_own and not self._has_changed(record.task.id):
                return []
            merge = self._against_earlier(entry, record, is_own)
            merge.run(is_own=is_own)
            return [merge] if is_own and not entry.is_spliced else []
        holder = store.get(entry.id) if entry.id else None
        if self.ancestry.is_repeat or (holder and entry.subject == entry.id):
            if holder and entry.title not in self._saved_titles:
                raise InvalidInput(f"Add its subject, if it means task {quoted(holder.task)}.")
            return []
        record = create(self.tx, entry, is_adoption=is_adoption)
        self.present[record.task.id] = entry
        edit = self.edits[record.task.id] = {}
        if holder:
            edit["problem"] = f"It got a new id: the file's is that of {quoted(holder.task)}."
        merge = EntryMerge(self.tx, record, entry, edit)
        merge.details()
        return [merge]

    def _just_added(self, entry: Entry) -> str | None:
        """A new task that stands twice, as when both sides of a conflict were kept."""
        for record in self.tx.store.ever_named(entry.plan_name, entry.subject):
            first = self.present.get(record.task.id)
            is_mixed = self.document.mark and entry.plan_name == "main"
            if first and first not in self.matched and (is_mixed or entry.id in (None, first.id)):
                return record.task.id
        return None

    def _against_earlier(self, entry: Entry, record: Record, is_own: bool) -> EntryMerge:
        matcher, task_id = self.matcher, record.task.id
        base = matcher.base.get(task_id)
        # A second open entry, or a Completed line that a board wrote, is no edit of our entry.
        is_open = entry.is_unfinished or (not entry.id and entry.status in UNFINISHED)
        if (is_open and not is_own) or (base and entry.day and not base.day):
            base = None
        saved = [save[task_id] for save in matcher.saves if task_id in save]
        if not is_own and entry.title in self._saved_titles:
            saved.insert(0, self._saved_titles[entry.title])
        merge = EntryMerge(self.tx, record, entry, self._edit(task_id), base, saved)
        merge.is_whole, merge.is_sure = self.ancestry.is_whole, entry not in matcher.unsure
        return merge

    def _expected_entries(self) -> dict[str, Entry]:
        """By task, those that its author had, and so has removed if they are missing."""
        ours, mark, saves = self.ancestry.ours, self.document.mark, self.ancestry.saves
        if not (ours and mark) or self.document.hidden:
            return self.matcher.last if self.ancestry.is_whole else {}
        # Another board passes a number when it gets that task from us, or makes its own.
        passed = range(saves[0].mark.next_id if saves and saves[0].mark else 0, mark.next_id)
        theirs = {entry.id for entry in self.document.entries}
        return self.matcher.last | {
            entry.id: entry
            for entry in ours.entries
            if entry.id and entry.id not in theirs
            if entry.number is None or entry.number in passed
        }

    def _ask_about_removals(self) -> None:
        for task_id, entry in self._expected_entries().items():
            record = None if task_id in self.present else self.tx.store.get(task_id)
            if record and record.task.status in UNFINISHED and entry.is_unfinished:
                self.edits[task_id] = {"status": Status.DELETED, "if_pasted": self._edit(task_id)}
            elif record:
                self.edits[task_id] = {}

    def _ask_about_reopenings(self) -> None:
        """A teammate's entry may be as in their last file, and yet have been finished between."""
        for task_id, entry in self.present.items():
            record = self.tx.store.get(task_id)
            if record and record.task.status in FINISHED and entry.status in UNFINISHED:
                self._edit(task_id)["status"] = entry.status

    def _reorder(self) -> None:
        """Pending entries that their author put in another order are handed out in that order."""
        ids = {entry: task_id for task_id, entry in self.present.items()}
        now = [ids[e] for e in self.document.entries if e in ids and e.status == Status.PENDING]
        # A save between cutting an entry and pasting it says nothing about its place.
        base = self.matcher.base
        saves = [save for save in self.matcher.saves if save.keys() >= base.keys() & now]
        is_as_in = []
        for version in (*saves, base):
            then = [task_id for task_id, e in version.items() if e.status == Status.PENDING]
            is_as_in.append([i for i in now if i in then] == [i for i in then if i in now])
        if is_as_in[0]:
            return
        for task_id in now:
            self._edit(task_id).pop("order", None)
        if any(is_as_in):
            self._edit(now[0])["order"] = now
        else:
            edit_requests.put_in_order(self.tx, now)

    def _earlier(self) -> list[Document]:
        return [version for version in (self.ancestry.base, *self.ancestry.saves[:1]) if version]

    def loose_text(self, current: Sequence[Paragraph]) -> tuple[Paragraph, ...]:
        """The text that belongs to no task, after this version's additions and removals."""
        before = {text for version in self._earlier() for _, text in version.loose}
        now = {text for _, text in self.document.loose}
        held = {text for _, text in current}
        removed = before - now if self.ancestry.is_whole else set()
        return (
            *(part for part in self.document.loose if part.text in held or part.text not in before),
            *(part for part in current if part.text not in now and part.text not in removed),
        )

    def typed_text(self, waiting: Sequence[TypedText]) -> tuple[TypedText, ...]:
        """The text that this version adds to entries, after what is `waiting` from earlier ones."""
        known = {(e.key, t) for v in self._earlier() for e in v.entries for t in e.texts()}
        new = [
            TypedText(entry.subject, text)
            for entry in self.document.entries
            for text in entry.texts()
            if (entry.key, text) not in known and not text.endswith(CUT)
        ]
        # Drop the beginnings that an autosave caught.
        whole = "\0".join(text for _, text in new)
        return (*(typed for typed in waiting if typed.text not in whole), *new)


def merge_version(
    tx: Transaction,
    site: str,
    path: str,
    state: FileState,
    raw: bytes,
    warn: Callable[[str], None],
    *,
    is_displaced: bool,
) -> FileState:
    """The site's state afterwards. A displaced version is one that our own write replaced."""

    def refuse(reason: str, text: str = "", *, is_foreign: bool = False) -> FileState:
        if not is_displaced:
            return state._replace(blocked=reason, is_foreign=is_foreign)
        if not text:
            return state
        _keep(tx, site, UNMERGED, text)  # It cannot stay on disk, so it goes to the daily notes.
        return state._replace(sayings=(*state.sayings, TypedText(text, text)))

    if not is_displaced:
        state = state._replace(blocked=None, is_foreign=False)
    if isinstance(raw, Unreadable):
        return refuse(f"cannot be read: {raw.decode()}")
    try:
        text = decode(raw)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        reason = f"is not UTF-8 or UTF-16 text (line {line}); save it as UTF-8"
        return refuse(reason, decode(raw, "backslashreplace"))
    if not text.strip():
        return state
    if text.count("\n") > _MAX_FILE_LINES:
        return refuse(f"cannot be read: it is over the limit of {_MAX_FILE_LINES:,} lines")
    document = parse(text)
    mark = str(document.mark or "")
    known = []
    if not mark:
        known = tx.store.recent_outside_texts(site, except_mark=UNMERGED, limit=3)
        known += tx.store.renderings(site)
    if any(whole != text and whole.startswith(text) for whole in known):
        return state  # Half a save, with nothing new in it.
    if re.search(_CONFLICT_MARKER, text, re.M):
        return refuse("has git conflict markers; resolve them", text)
    if document.format_version > FORMAT_VERSION:
        return refuse(f"has format version {document.format_version}; upgrade nbtasks", text)
    if not is_our_layout(document, was_ours=bool(state.written)):
        return refuse(OTHER_LAYOUT, text, is_foreign=True)
    is_first, was_blank = not state.written and not state.outside, tx.head.seq == 0
    if is_first and was_blank and (original := original_in_git(path, document, text)):
        # A fresh clone was edited before its board was made, which so never saw the old text.
        state = merge_version(tx, site, path, state, original, warn, is_displaced=is_displaced)
        is_first = False
    partial = cut_short(text, known)
    document, ancestry = partial or (document, trace(tx, document, text, state.last))
    if document.mark:
        tx.head.next_id = max(tx.head.next_id, min(document.mark.next_id, 10**9))
    if ancestry.is_repeat:
        _withdraw_if_moved_on(tx, site, mark)
    merge = Merge(tx, document, ancestry)
    merge.run(is_adoption=is_first)
    if is_first or not merge.matcher.is_ours:
        state = state._replace(language=document.language or state.language)
    if is_first and was_blank:  # Tasks that arrive finished have their daily notes already.
        state = state._replace(noted=tx.head.seq)
        if document.hidden:
            lack = (
                f"The board started from {path}, which had no room for {document.hidden:,} of its "
                "unfinished tasks. To get them back, restore a backup or the .nbtasks folder."
            )
            edit_requests.tell(tx, lack)
            warn(lack)
    if not mark and not state.written:
        state = state._replace(adopt=checksum(raw))
    if ancestry.is_repeat:
        # It is stored again, so that the next save is compared with it.
        return state._replace(outside=_keep(tx, site, mark, text)) if ancestry.saves else state
    if not ancestry.is_unedited and (mark or not is_first):
        state = state._replace(sayings=merge.typed_text(state.sayings))
    return state._replace(
        loose=merge.loose_text(state.loose),
        outside=_keep(tx, site, UNMERGED if partial else mark, text),
    )


def _withdraw_if_moved_on(tx: Transaction, site: str, mark: str) -> None:
    """What one earlier version asked goes when another takes its place, as on another branch."""
    if mark not in "".join(tx.store.recent_outside_texts(site, except_mark=UNMERGED, limit=1)):
        for request in supervision.open_requests(tx.store):
            if request.kind == "edit" and request.text.startswith(_WENT_BACK):
                tx.close_request(request, None)


def _keep(tx: Transaction, site: str, mark: str, text: str) -> int:
    return tx.store.add_outside_version(OutsideVersion(site, tx.now.isoformat(), mark, text))
