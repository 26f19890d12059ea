"""Keep one folder's task file and the store in step.

A site is one folder on one machine; a board on a server has many. Its state, in the store:

    seen     checksums of file contents that hold nothing new
    last     the mark of our latest rendering, and `written`, how many there have been
    outside  the number of the latest merged outside version, until we write over it
    blocked  why the file is being left alone
    noted    the last event that the daily notes have been told of
    outbox   daily note entries that may not be on disk yet
    loose    text in the file that belongs to no task
    sayings  merged text that must reach the daily note if the next rendering lacks it
    adopt    whether the file must be saved aside before its first rewrite
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from nbtasks.board.location import Location
from nbtasks.board.store.base import Store
from nbtasks.board.system import native
from nbtasks.board.taskfile import daily, disk
from nbtasks.board.taskfile.escape import escape
from nbtasks.board.taskfile.labels import DEFAULT_LANGUAGE
from nbtasks.board.taskfile.mark import checksum
from nbtasks.board.taskfile.render import render
from nbtasks.board.transaction import Transaction, read_head
from nbtasks.core.task import FINISHED

Warn = Callable[[str], None]

KEPT_RENDERINGS = 256
OTHER_LAYOUT = "is in another layout"


class Draft(NamedTuple):
    """What to put on disk once the transaction has committed."""

    path: str
    text: bytes | None
    replaces: bytes
    notes: list[list[Any]]
    save_original: bool = False


class TaskFile:
    def __init__(self, location: Location) -> None:
        assert location.folder is not None
        self.folder = os.path.join(location.folder, "memory")
        # A SQLite store moves with its folder, so its one site needs no name.
        self.site = f"{native.host_name()}:{location.folder}" if location.url else "here"
        self._main = os.path.join(self.folder, "tasks.md")
        self._fallback = os.path.join(self.folder, "nbtasks.md")
        self._sight = (self._main, b"")
        self._leftover: str | None = None

    def _path(self) -> str:
        return self._fallback if os.path.exists(self._fallback) else self._main

    def digest(self) -> str:
        return checksum(disk.read(self._path()))

    def state(self, store: Store) -> dict[str, Any]:
        state: dict[str, Any] | None = store.value(f"site:{self.site}")
        lists: dict[str, Any] = {name: [] for name in ("seen", "outbox", "loose", "sayings")}
        return state or {**lists, "noted": read_head(store)["seq"], "written": 0}

    def _save(self, store: Store, state: dict[str, Any]) -> None:
        store.set_value(f"site:{self.site}", state)

    def start_over(self, store: Store) -> None:
        """Forget the file, so that it is read afresh against a restored history."""
        store.sql("DELETE FROM nbtasks_values WHERE name = ?", (f"site:{self.site}",))
        self._save(store, self.state(store))

    def notice(self, store: Store) -> str | None:
        blocked = self.state(store).get("blocked")
        return f"{self._path()} {blocked}" if blocked not in (None, OTHER_LAYOUT) else None

    def has_news(self, store: Store) -> bool:
        state, raw = self.state(store), disk.read(self._path())
        return checksum(raw) not in state["seen"] and bool(raw or state["seen"])

    def absorb(self, tx: Transaction, warn: Warn) -> None:
        """Merge whatever was saved from outside."""
        path = self._path()
        state = self.state(tx.store)
        is_new = not state["seen"]
        # The temporary file outlives a write only if it was killed, or displaced an unseen edit.
        leftover = disk.temporary_for(path)
        self._leftover = leftover if os.path.exists(leftover) else None
        displaced = disk.read(leftover, settle=True) if self._leftover else b""
        raw = disk.read(path, settle=True)
        self._sight = (path, raw)
        is_known = checksum(raw) in state["seen"]
        if is_known and not displaced:
            return
        from nbtasks.board.taskfile.versions import take_in

        if displaced and not is_new and checksum(displaced) not in state["seen"]:
            take_in(tx, self.site, state, displaced, is_displaced=True)
        if not is_known:
            state["blocked"] = take_in(tx, self.site, state, raw, is_displaced=False)
            state["seen"] = [checksum(raw)]
            if state["blocked"] and (state["blocked"] != OTHER_LAYOUT or path == self._fallback):
                warn(_left_alone(path, state["blocked"]))
        tx.head["revision"] += 1
        tx.store.set_value("head", tx.head)
        self._save(tx.store, state)

    def committed(self) -> None:
        if self._leftover:
            disk.remove(self._leftover)
            self._leftover = None

    def draft(self, tx: Transaction, language: str | None, warn: Warn) -> Draft | None:
        tx.flush()
        store, (path, raw) = tx.store, self._sight
        state = self.state(store)
        before = dict(state)
        state["language"] = language = language or state.get("language") or DEFAULT_LANGUAGE
        # The notes are written before the file, so our latest mark there proves that they were.
        were_written = bool(state.get("last")) and raw.endswith(f"{state['last']}\n".encode())
        retries = [] if were_written else [[*note[:3], True] for note in state["outbox"]]
        notes = self._finished_since(tx, state, language)
        text = None
        if state.get("blocked") == OTHER_LAYOUT and path == self._main:
            warn(f"{path} {OTHER_LAYOUT}, so it is left alone. Tasks go to {self._fallback}.")
            path, raw, state["blocked"] = self._fallback, b"", None
        if state.get("blocked"):
            warn(_left_alone(path, state["blocked"]))
        else:
            text = self._render(tx, state, language, raw, notes)
        state["outbox"] = retries + notes
        save_original = state.get("adopt") == checksum(raw)
        if state != before:
            self._save(store, state)
        if text in (raw, None) and not state["outbox"]:
            return None
        return Draft(path, None if text == raw else text, raw, state["outbox"], save_original)

    def _finished_since(self, tx: Transaction, state: dict[str, Any], language: str) -> list[Any]:
        notes = []
        for event in tx.store.events(after=state["noted"]):
            if event.kind == "status" and event.data["status"] in FINISHED:
                record = tx.store.get(event.task_id)
                if record and record.day:
                    stamp = f"nbtasks {tx.head['board']}.{event.seq}"
                    notes.append(
                        [record.day, stamp, daily.finished_task(record, event, language), False]
                    )
        state["noted"] = tx.head["seq"]
        return notes

    def _render(
        self, tx: Transaction, state: dict[str, Any], language: str, raw: bytes, notes: list[Any]
    ) -> bytes:
        rendering = render(tx.store, tx.head, language, state["loose"])
        text = rendering.text.encode()
        homeless = [words for place, words in state["loose"] if place not in rendering.kept_places]
        if state["sayings"]:
            visible = "\n".join([rendering.text, *(note[2] for note in notes)]).replace("**", "")
            homeless += [
                words if words == title else f"{title}: {words}"
                for title, words in state["sayings"]
                if escape(words).replace("**", "") not in visible
            ]
        if homeless:
            kept = daily.kept_text(homeless)
            stamp = f"nbtasks {tx.head['board']}.{checksum(kept.encode())[:8]}"
            notes.append([tx.now.astimezone().date().isoformat(), stamp, kept, False])
        state["loose"] = [part for part in state["loose"] if part[0] in rendering.kept_places]
        state["sayings"] = []
        if text != raw:
            state.update(seen=[checksum(text), checksum(raw)], outside=None)
        if rendering.mark != state.get("last"):
            state.update(last=rendering.mark, written=state["written"] + 1)
            tx.store.sql(
                "INSERT INTO nbtasks_renderings VALUES (?, ?, ?, ?) ON CONFLICT (site, slot) "
                "DO UPDATE SET mark = excluded.mark, text = excluded.text",
                (self.site, state["written"] % KEPT_RENDERINGS, rendering.mark, rendering.text),
            )
        return text

    def publish(self, draft: Draft) -> bool:
        """Write the notes, then the file. False if an outside edit got there first."""
        os.makedirs(self.folder, exist_ok=True)
        for day in dict.fromkeys(note[0] for note in draft.notes):
            notes = [note for note in draft.notes if note[0] == day]
            daily.append(
                os.path.join(self.folder, f"{os.path.basename(day)}.md"),
                [(stamp, text) for _, stamp, text, _ in notes],
                maybe_there=any(note[3] for note in notes),
            )
        if draft.text is None:
            return True
        if draft.save_original:
            disk.save_aside(draft.path, draft.replaces)
        return disk.replace(draft.path, draft.text, draft.replaces)


def _left_alone(path: str, reason: str) -> str:
    return f"{path} {reason.removesuffix('.')}. It is left as it is; the board keeps every change."


def current_text(store: Store, file: TaskFile | None, language: str | None) -> str:
    state = file.state(store) if file else {}
    language = language or state.get("language") or DEFAULT_LANGUAGE
    return render(store, read_head(store), language, state.get("loose", ())).text
