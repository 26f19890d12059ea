"""Keep one folder's task file and the store in step."""

import os
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from nbtasks.board.location import Location
from nbtasks.board.store.queries import Store
from nbtasks.board.system import native
from nbtasks.board.taskfile.escape import NO_LINT, checksum, escape
from nbtasks.board.taskfile.render import Rendering, append_notes, finished_task, kept_text, render
from nbtasks.board.taskfile.state import (
    DEFAULT_LANGUAGE,
    LABELS,
    DailyNote,
    FileState,
    Unreadable,
    load_state,
    save_state,
)
from nbtasks.board.transaction import Transaction
from nbtasks.core.files import atomic_write
from nbtasks.core.secrets import mask_secrets
from nbtasks.core.task import FINISHED

Warn = Callable[[str], None]

_MAX_FILE_BYTES = 8_000_000

_SETTLE_SECONDS = 0.3


class FileDraft(NamedTuple):
    """What to put on disk once the transaction has committed."""

    path: str
    text: bytes | None
    replaces: bytes
    notes: tuple[DailyNote, ...]
    save_original: bool = False


class TaskFile:
    def __init__(self, location: Location) -> None:
        assert location.folder is not None
        self.folder = os.path.join(location.folder, "memory")
        # A SQLite store moves with its folder, so its one site needs no name.
        self.site = f"{native.host_name()}:{location.folder}" if location.url else "here"
        self._main = os.path.join(self.folder, "tasks.md")
        self._fallback = os.path.join(self.folder, "nbtasks.md")
        self._last_read = (self._main, b"")
        self._leftover: str | None = None

    def _path(self) -> str:
        return self._fallback if os.path.exists(self._fallback) else self._main

    def digest(self) -> str:
        return checksum(_read(self._path()))

    def start_over(self, store: Store) -> None:
        """Forget the file, so that it is read afresh against a restored history."""
        save_state(store, self.site, FileState(noted=store.head().seq))

    def notice(self, store: Store) -> str | None:
        """Why the file is left alone, if it is."""
        state = load_state(store, self.site)
        return f"{self._path()} {state.blocked}" if state.blocked and not state.is_foreign else None

    def has_news(self, store: Store) -> bool:
        state, raw = load_state(store, self.site), _read(self._path())
        return checksum(raw) not in state.seen and bool(raw or state.seen)

    def absorb(self, tx: Transaction, warn: Warn) -> None:
        """Merge whatever was saved from outside."""
        path = self._path()
        state = load_state(tx.store, self.site)
        is_new = not state.seen
        # The temporary file outlives a write only if it was killed, or displaced an unseen edit.
        leftover = _temporary_for(path)
        self._leftover = leftover if os.path.exists(leftover) else None
        displaced = _read(leftover, settle=True) if self._leftover else b""
        raw = _read(path, settle=True)
        self._last_read = (path, raw)
        is_known = checksum(raw) in state.seen
        if is_known and not displaced:
            return
        # The parser and the merge are slow to import, and most calls need neither.
        from nbtasks.board.taskfile.merge import merge_version

        if displaced and not is_new and checksum(displaced) not in state.seen:
            state = merge_version(tx, self.site, path, state, displaced, warn, is_displaced=True)
        if not is_known:
            state = merge_version(tx, self.site, path, state, raw, warn, is_displaced=False)
            state = state._replace(seen=(checksum(raw),))
            if state.blocked and (not state.is_foreign or path == self._fallback):
                warn(_left_alone(path, state.blocked))
        tx.head.revision += 1
        tx.store.put_head(tx.head)
        save_state(tx.store, self.site, state)

    def committed(self) -> None:
        if self._leftover:
            _remove(self._leftover)
            self._leftover = None

    def draft(self, tx: Transaction, language: str | None, warn: Warn) -> FileDraft | None:
        tx.flush()
        store, (path, raw) = tx.store, self._last_read
        before = load_state(store, self.site)
        language = language or _asked_language(warn) or before.language or DEFAULT_LANGUAGE
        # The notes are written before the file, so our latest mark there proves that they were.
        were_written = bool(before.last) and raw.removesuffix(b"\n").removesuffix(
            NO_LINT.encode()
        ).endswith(str(before.last).encode())
        retries = [] if were_written else [note._replace(is_retry=True) for note in before.outbox]
        notes = _finished_since(tx, before.noted, language)
        state = before._replace(language=language, noted=tx.head.seq, outbox=notes)
        text = None
        if state.is_foreign and path == self._main:
            warn(f"{path} {state.blocked}, so it is left alone. Tasks go to {self._fallback}.")
            path, raw, state = self._fallback, b"", state._replace(blocked=None, is_foreign=False)
        if state.blocked:
            warn(_left_alone(path, state.blocked))
        else:
            text, state = self._render(tx, state, language, raw)
        state = state._replace(outbox=(*retries, *state.outbox))
        if state != before:
            save_state(store, self.site, state)
        if text in (raw, None) and not state.outbox:
            return None
        save_original = state.adopt == checksum(raw)
        return FileDraft(path, None if text == raw else text, raw, state.outbox, save_original)

    def _render(
        self, tx: Transaction, state: FileState, language: str, raw: bytes
    ) -> tuple[bytes, FileState]:
        rendering = render(tx.store, tx.head, language, state.loose)
        text = rendering.text.encode()
        state = state._replace(
            outbox=state.outbox + _left_out(tx, state, rendering),
            loose=tuple(part for part in state.loose if part.place in rendering.kept_places),
            sayings=(),
        )
        if text != raw:
            state = state._replace(seen=(checksum(text), checksum(raw)), outside=None)
        if rendering.mark != state.last:
            state = state._replace(last=rendering.mark, written=state.written + 1)
            tx.store.put_rendering(self.site, state.written, rendering.mark, rendering.text)
        return text, state

    def publish(self, draft: FileDraft) -> bool:
        """Write the notes, then the file. False if an outside edit got there first."""
        os.makedirs(self.folder, exist_ok=True)
        # Jupyter keeps a copy there of the file as it was typed, with its secrets unmasked.
        ignore = os.path.join(self.folder, ".ipynb_checkpoints", ".gitignore")
        with suppress(OSError), open(ignore, "x") as file:
            file.write("*\n")
        for day in dict.fromkeys(note.day for note in draft.notes):
            path = os.path.join(self.folder, f"{os.path.basename(day)}.md")
            append_notes(path, [note for note in draft.notes if note.day == day])
        if draft.text is None:
            return True
        if draft.save_original:
            _save_aside(draft.path, draft.replaces)
        return _swap_file(draft.path, draft.text, draft.replaces)


def _asked_language(warn: Warn | None = None) -> str | None:
    asked = os.environ.get("NBTASKS_LANGUAGE", "").strip().lower()
    if asked and asked not in LABELS and warn:
        warn(f"NBTASKS_LANGUAGE is {asked!r}, so it is ignored. Set it to 'zh' or 'en'.")
    return asked if asked in LABELS else None


def _finished_since(tx: Transaction, seq: int, language: str) -> tuple[DailyNote, ...]:
    notes = []
    for event in tx.store.events(after=seq):
        if event.kind == "status" and event.data["status"] in FINISHED:
            record = tx.store.get(event.task_id)
            if record and record.day and not record.item:
                text = finished_task(tx.store, record, event, language)
                notes.append(DailyNote(record.day, f"nbtasks {tx.head.board}.{event.seq}", text))
    return tuple(notes)


def _left_out(tx: Transaction, state: FileState, rendering: Rendering) -> tuple[DailyNote, ...]:
    """A note with whatever was typed into the file and has no room in this rendering."""
    missing = [part.text for part in state.loose if part.place not in rendering.kept_places]
    if state.sayings:
        shown = "\n".join([rendering.text, *(note.text for note in state.outbox)]).replace("**", "")
        missing += [
            text if text == subject else f"{subject}: {text}"
            for subject, text in state.sayings
            if escape(mask_secrets(text)).replace("**", "") not in shown
        ]
    if not missing:
        return ()
    kept = kept_text(missing)
    stamp = f"nbtasks {tx.head.board}.{checksum(kept.encode())[:8]}"
    return (DailyNote(tx.now.astimezone().date().isoformat(), stamp, kept),)


def _left_alone(path: str, reason: str) -> str:
    return f"{path} {reason.removesuffix('.')}. It is left as it is; the board keeps every change."


def current_text(store: Store, file: TaskFile | None, language: str | None) -> str:
    state = load_state(store, file.site) if file else FileState()
    language = language or _asked_language() or state.language or DEFAULT_LANGUAGE
    return render(store, store.head(), language, state.loose).text


def _read(path: str, *, settle: bool = False) -> bytes:
    """The content, or none if it is missing. `settle` lets a save that is under way finish."""
    if settle:
        deadline = time.monotonic() + _SETTLE_SECONDS
        while native.is_being_written(path) and time.monotonic() < deadline:
            time.sleep(0.001)
    try:
        size = os.stat(path).st_size
        if size > _MAX_FILE_BYTES:
            return Unreadable(f"it is over the limit of {_MAX_FILE_BYTES:,} bytes".encode())
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError):
        return b""
    except OSError as error:
        return Unreadable(str(error.strerror).encode())


def _target(path: str) -> str:
    return os.path.realpath(path) if os.path.islink(path) else path


def _temporary_for(path: str) -> str:
    folder, name = os.path.split(_target(path))
    return os.path.join(folder, f".{name}.tmp")


def _remove(path: str) -> None:
    with suppress(OSError):
        if sys.platform == "win32":  # There a read-only file cannot be removed.
            os.chmod(path, stat.S_IWRITE)
        os.remove(path)


def _swap_file(path: str, content: bytes, expected: bytes) -> bool:
    """Replace the file atomically. False if it was not as expected: that edit is still on disk,
    in the file itself or in the temporary file.

    Other programs save it at any moment, without our lock, and a plain atomic write would overwrite
    such an edit. So the new file is exchanged with the old one, which is then checked.
    """
    temporary = _temporary_for(path)
    try:
        with open(temporary, "wb") as file:
            file.write(content)
        with suppress(OSError):
            old = os.stat(path)
            os.chmod(temporary, stat.S_IMODE(old.st_mode))
            if hasattr(os, "chown"):  # Windows has no groups.
                os.chown(temporary, -1, old.st_gid)
    except OSError:
        _remove(temporary)
        raise
    if _read(path) != expected:
        _remove(temporary)
        return False
    native.swap_in(temporary, _target(path))
    if _read(temporary, settle=True) not in (expected, b""):
        return False
    _remove(temporary)
    return True


def _save_aside(path: str, content: bytes) -> None:
    """Keep an adopted file whole, beside it, and never over an earlier one."""
    stem, number = path.removesuffix(".md"), 1
    copy = f"{stem}.original.md"
    while os.path.exists(copy):
        if _read(copy) == content:
            return
        number += 1
        copy = f"{stem}.original-{number}.md"
    with atomic_write(copy) as file:
        file.write(content)
