"""Which rendering a saved file was edited from, and which task each of its entries is."""

import os
from contextlib import suppress
from difflib import SequenceMatcher
from functools import cached_property
from typing import NamedTuple

from nbtasks.board.limits import MAX_SUBJECT, fitted
from nbtasks.board.lookup import is_live
from nbtasks.board.record import Record
from nbtasks.board.store.queries import Store
from nbtasks.board.store.supervision import task_of_edit
from nbtasks.board.taskfile.document import Document, Entry
from nbtasks.board.taskfile.escape import CUT, first_name, shows, subject_digest, text_digest
from nbtasks.board.taskfile.parse import decode, parse, take_status_after, take_tick
from nbtasks.board.transaction import Transaction
from nbtasks.core.task import UNFINISHED

# In place of a mark, for a stored version that later ones must not be compared with.
UNMERGED = "unmerged"

_COMPARED_SAVES = 16
_MOST_PAIRS = 2_000

_SHORTEST_CUT = 80


class Ancestry(NamedTuple):
    # The rendering that its author started from, if we have it.
    base: Document | None = None
    # Earlier saves from the same start, the latest first. Their edits have been merged.
    saves: tuple[Document, ...] = ()
    # Whether this is a whole save of `base`. Only then was a missing entry or field removed.
    is_whole: bool = False
    # Whether it is as a board wrote it, as after a checkout, a pull or an editor's last undo.
    is_unedited: bool = False
    # Whether we have had this very text before, so that it applies nothing.
    is_repeat: bool = False
    # Our latest rendering, if this is the first version to reach us with another board's new mark.
    ours: Document | None = None


def _is_unedited(document: Document, text: str) -> bool:
    body, _, rest = text.rpartition(document.mark.line if document.mark else "\0")
    return bool(document.mark and not rest.strip() and text_digest(body) == document.mark.digest)


def trace(tx: Transaction, document: Document, text: str, our_mark: str | None) -> Ancestry:
    store, mark, unedited = tx.store, document.mark, _is_unedited(document, text)
    is_ours = mark is not None and mark.board == tx.head.board
    rendering = store.rendering(str(mark)) if mark else None
    # Of another board, we know only the versions that reached us.
    start = str(mark or "") if is_ours or not mark else mark.of_board
    seen = [(parse(saved), saved) for saved in store.outside_texts(start, _COMPARED_SAVES)]
    saves = [save for save, _ in seen]
    base = None if rendering is None else parse(rendering)
    is_old = False
    if mark:
        written = [save for save, saved in seen if _is_unedited(save, saved)]
        if base := base or next((w for w in written if w.mark == mark), None):
            saves = [save for save in saves if save.mark == mark]
        saves = [save for save in saves if not (save.mark and save.mark.seq > mark.seq)]
        # A rendering from after the backup that this board was restored from is news.
        known = [store.head().seq] if is_ours else [w.mark.seq for w in written if w.mark]
        is_old = unedited and any(mark.seq <= seq for seq in known)
    is_repeat = is_old or store.has_outside_version(str(mark or ""), text)
    saves += [document] * (is_repeat and not unedited)  # It may be older than those compared.
    is_pulled = mark and not is_ours and not is_repeat and all(s.mark != mark for s in saves)
    ours = parse(store.rendering(our_mark) or "") if is_pulled else None
    return Ancestry(base, tuple(saves), base is not None, unedited, is_repeat, ours)


def original_in_git(path: str, document: Document, text: str) -> bytes | None:
    """The rendering that an edited file started from, if that was ever committed."""
    if not document.mark or _is_unedited(document, text):
        return None
    import subprocess

    folder, name = os.path.split(path)

    def git(*words: str) -> bytes:
        # A partial clone would otherwise fetch the versions that it lacks.
        command = ["git", "-c", "protocol.allow=never", "-c", "log.showSignature=false", *words]
        return subprocess.check_output(command, cwd=folder, stderr=subprocess.DEVNULL, timeout=5)

    with suppress(OSError, UnicodeDecodeError, subprocess.SubprocessError):
        commit = git("log", "-1", "--format=%H", "--no-textconv", f"-S{document.mark}", "--", name)
        raw = commit and git("cat-file", "blob", f"{commit.decode().strip()}:./{name}")
        return raw if _is_unedited(document, decode(raw)) else None
    return None


def cut_short(text: str, known: list[str]) -> tuple[Document, Ancestry] | None:
    """For a half-written file: its complete lines, and the known text that it most resembles."""
    whole, _, last = text.rpartition("\n")
    lines = set(whole.split("\n"))
    sources = [
        source
        for source in known
        if last and f"\n{last}" in source and f"\n{last}\n" not in f"{source}\n"
    ]
    if not sources:
        return None
    source = max(sources, key=lambda source: len(lines.intersection(source.split("\n"))))
    return parse(whole), Ancestry(parse(source))


def is_named(record: Record, entry: Entry) -> bool:
    """Whether the entry has a subject that the task has or had. Either may have been cut."""
    subject = fitted(entry.subject, MAX_SUBJECT)
    pairs = ((subject, known) for known in (record.task.subject, *record.former_subjects))
    return any(_stands_for(a, b) or _stands_for(b, a) for a, b in pairs)


def _stands_for(shown: str, full: str) -> bool:
    # We never cut a subject this short, so dots at its end are its author's.
    is_whole = len(shown.encode()) < _SHORTEST_CUT
    return shows(shown, full) and not (is_whole and shown.endswith(CUT) != full.endswith(CUT))


def _agrees(record: Record, entry: Entry) -> bool:
    """Whether they share a subject, counting the original one of a renamed task."""
    ours = first_name(record)
    if not (ours or entry.renamed):
        return is_named(record, entry)
    theirs = entry.renamed or subject_digest(entry.subject)
    return is_named(record, entry) or theirs == (ours or subject_digest(record.task.subject))


class Matcher:
    def __init__(self, store: Store, document: Document, ancestry: Ancestry) -> None:
        self.store, self.document, self.ancestry = store, document, ancestry
        self.is_ours = document.mark is not None and document.mark.board == store.head().board
        self._base_subjects = {e.id: e.subject for e in (ancestry.base or Document()).entries}
        self._plans: dict[str, list[Record]] = {}
        # What the file's ids are known to mean, even under another subject.
        self._ids: dict[str, str] = {}
        if self.is_ours and document.mark:
            for entry in (ancestry.base or document).entries:
                is_later = entry.number is not None and entry.number >= document.mark.next_id
                if entry.id and not is_later:
                    self._ids[entry.id] = entry.id
        # The entries of the base, of each earlier save and of the latest of all these, by task.
        self.base = self._by_task(ancestry.base)
        self.saves = [self._by_task(save) for save in ancestry.saves]
        self.last = self.saves[0] if self.saves else self.base
        # Entries that may be their task's, or new. Their edits are only asked about.
        self.unsure: set[Entry] = set()
        for task_id, entry in (self.last | self.base).items():
            # With no mark, the same number in two versions may mean two tasks.
            if entry.id and (document.mark or ancestry.base or entry.number is None):
                self._ids.setdefault(entry.id, task_id)

    def match(self) -> dict[Entry, str]:
        """Each entry's task, by the surest evidence first. A task's first entry is its own."""
        found: dict[Entry, str] = {}
        taken: set[str] = set()
        for entry in self.document.entries:
            self._find_status_word(entry)
        # Of two entries for one task, the one that stands as we wrote it is its own.
        titles = {(entry.title, entry.wording) for entry in self.base.values()}
        entries = sorted(self.document.entries, key=lambda e: (e.title, e.wording) not in titles)
        for way in (self._intact, self._by_subject, self._by_known_id):
            for entry in entries:
                task_id = None if entry in found else way(entry)
                if task_id and task_id not in taken:
                    found[entry] = task_id
                    taken.add(task_id)
        for entry in entries:
            if entry not in found and (
                task_id := self._second_entry(entry) or self._collapsed(entry, taken)
            ):
                found[entry] = task_id
                taken.add(task_id)
        if self.ancestry.is_whole:
            new = [e for e in self.document.entries if e not in found]
            replacements = self._replacements(new, taken)
            self.unsure.update(replacements)
            found |= replacements
        return found

    def _by_task(self, version: Document | None) -> dict[str, Entry]:
        found: dict[str, Entry] = {}
        for entry in version.entries if version else ():
            self._find_status_word(entry)
            known = self._ids.get(entry.id or "")
            if version is not self.ancestry.base or not known:
                named = self._intact(entry) or self._by_subject(entry)
                known = named or task_of_edit(self.store, text_digest(entry.subject)) or known
            if known:
                found.setdefault(known, entry)
        return found

    def _find_status_word(self, entry: Entry) -> None:
        """Only the task's subject tells `[4] Get it done` from `[4] Get it` with a status."""
        if entry.is_line and (entry.wording or not entry.id):
            return
        subjects = [self._base_subjects[entry.id]] if entry.id in self._base_subjects else []
        if record := self.store.get(entry.id or ""):
            subjects += [record.task.subject, *record.former_subjects]
        if not entry.is_line:
            take_tick(entry, subjects, may_be_renamed=entry.id in self._base_subjects)
        for subject in subjects if entry.is_line else ():
            take_status_after(entry, subject)

    def _intact(self, entry: Entry) -> str | None:
        record = self.store.get(entry.id) if entry.id else None
        if record is None or not _agrees(record, entry):
            return None
        names_plan = entry.plan or (self.document.mark and entry.id not in self._ids)
        is_elsewhere = names_plan and entry.plan_name != record.task.plan
        return None if is_elsewhere else record.task.id

    def _by_subject(self, entry: Entry) -> str | None:
        plan = entry.plan_name
        named = self.store.ever_named(plan, fitted(entry.subject, MAX_SUBJECT))
        if not named and entry.id and (self.document.mark or CUT in entry.subject):
            # A board wrote this, so it may be cut, masked, reformatted or renamed.
            if plan not in self._plans:
                self._plans[plan] = self.store.in_plan(plan, deleted=True)
            named = [record for record in self._plans[plan] if _agrees(record, entry)]
        live = [record for record in named if is_live(record)]
        named = [r for r in live if r.task.subject == entry.subject] or live or named[-1:]
        if len(named) != 1:
            return None
        # A finished task's subject under a new id, such as `[weekly-2]`, is a new task.
        is_new_name = entry.id and entry.number is None and not self.store.get(entry.id)
        is_again = is_new_name and entry.is_unfinished and named[0].task.status not in UNFINISHED
        return None if is_again else named[0].task.id

    def _by_known_id(self, entry: Entry) -> str | None:
        task_id = self._ids.get(entry.id or "")
        old = self.base.get(task_id or "")
        # A board wrote this line, and would have said so if it had renamed the task.
        is_a_boards = entry.day and not (old and old.day)
        if not task_id or is_a_boards or not self.store.get(task_id):
            return None
        return None if entry.has_title and self._has_anothers_ids else task_id

    @cached_property
    def _has_anothers_ids(self) -> bool:
        """Whether a number stands twice, or with a time that it did not have in the base.

        Git merges line by line, so another board's task 3 can stand above our mark.
        """
        numbered = [entry for entry in self.document.entries if entry.number is not None]
        base = {old.id: old for old in (self.ancestry.base or Document()).entries}
        return len({entry.id for entry in numbered}) < len(numbered) or any(
            entry.requested not in (None, base[entry.id].requested)
            if entry.id in base
            else entry.requested or entry.day
            for entry in numbered
            if self.document.mark
        )

    def _second_entry(self, entry: Entry) -> str | None:
        if entry.id and not entry.has_title and entry.id in self._ids:
            return self._by_known_id(entry)
        return self._intact(entry) or self._by_subject(entry)

    def _collapsed(self, entry: Entry, taken: set[str]) -> str | None:
        """The removed task whose subject begins this Completed line: `- Load prices went well`."""
        if entry.id or not (entry.under_completed and self.ancestry.is_whole):
            return None
        found = [
            task_id
            for task_id, old in (self.last | self.base).items()
            if task_id not in taken and entry.subject.startswith(f"{old.subject} ")
            if old.is_unfinished
        ]
        return found[0] if len(found) == 1 else None

    def _replacements(self, new: list[Entry], taken: set[str]) -> dict[Entry, str]:
        """Pair new entries with entries that are gone, the most alike titles first."""
        gone = {i: old for i, old in (self.base | self.last).items() if i not in taken}
        reach = _MOST_PAIRS // max(1, len(gone)) + 1
        pairs = [
            (SequenceMatcher(None, old.subject[:80], entry.subject[:80]).ratio(), entry, task_id)
            for place, (task_id, old) in enumerate(gone.items())
            for entry in new[max(0, place - reach) : place + reach]
            if (old.id, old.subject) == (entry.id, entry.subject)
            or self._may_replace(entry, old, task_id)
        ]
        found: dict[Entry, str] = {}
        for _, entry, task_id in sorted(pairs, key=lambda pair: -pair[0]):
            if entry not in found and task_id in gone:
                found[entry] = task_id
                del gone[task_id]
        return found

    def _may_replace(self, entry: Entry, old: Entry, task_id: str) -> bool:
        """Whether it may be a just typed entry with another title, or any entry collapsed."""
        record = self.store.get(task_id)
        if not (record and is_live(record)):
            return False
        if (old.id, old.under_completed) == (entry.id, entry.under_completed):
            return task_id not in self.base
        is_open = old.is_unfinished and record.task.status in UNFINISHED
        return is_open and entry.under_completed and not entry.id
