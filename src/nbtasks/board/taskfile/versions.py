"""Take in a version of the file that was saved from outside."""

from __future__ import annotations

from typing import Any

from nbtasks.board.taskfile import disk
from nbtasks.board.taskfile.ancestry import UNMERGED, cut_short, is_unedited, known_texts, trace
from nbtasks.board.taskfile.mark import FORMAT_VERSION, checksum
from nbtasks.board.taskfile.merge import Merge
from nbtasks.board.taskfile.parse import decode, has_conflict_markers, is_our_layout, parse
from nbtasks.board.taskfile.sync import OTHER_LAYOUT
from nbtasks.board.transaction import Transaction

MAX_FILE_LINES = 200_000


def take_in(
    tx: Transaction, site: str, state: dict[str, Any], raw: bytes, *, is_displaced: bool
) -> str | None:
    """Merge one version, and update the site's state. Returns why the file must be left alone."""
    if raw.startswith(disk.UNREADABLE):
        return f"cannot be read: {raw.removeprefix(disk.UNREADABLE).decode()}"
    text, store = decode(raw), tx.store
    if not text.strip():
        return None
    if text.count("\n") > MAX_FILE_LINES:
        return f"cannot be read: it is over the limit of {MAX_FILE_LINES:,} lines"
    document = parse(text)
    mark = str(document.mark or "")
    known = [] if mark else known_texts(store, site)
    if any(whole != text and whole.startswith(text) for whole in known):
        return None  # Half a save, with nothing new in it.
    blocked: str | None
    if has_conflict_markers(text):
        blocked = "has git conflict markers; resolve them"
    elif document.format_version > FORMAT_VERSION:
        blocked = f"has format version {document.format_version}; upgrade nbtasks"
    else:
        blocked = None if is_our_layout(document) else OTHER_LAYOUT
    if blocked:
        if is_displaced:
            _keep(tx, site, UNMERGED, text)
            state["sayings"].append([text, text])
        return blocked
    partial = cut_short(text, known)
    document, ancestry = partial or (document, trace(tx, site, state, document, text))
    is_first = not state["written"] and not state.get("outside")
    if not ancestry.is_ours:
        state["language"] = document.language or state.get("language")
    if document.mark:
        tx.head["next_id"] = max(tx.head["next_id"], min(document.mark.next_id, 10**9))
    was_blank = tx.head["seq"] == 0
    merge = Merge(tx, document, ancestry, is_adoption=is_first)
    if ancestry.has_edits:
        merge.run()
        state["loose"] = merge.loose_text(state["loose"])
    if is_first and was_blank:  # What was finished before we came has its daily note already.
        state["noted"] = tx.head["seq"]
    if not state["written"] and not is_unedited(document, text):
        state["adopt"] = checksum(raw)
    if not is_first and not is_unedited(document, text):
        state["sayings"] = merge.sayings(state["sayings"])
    state["outside"] = _keep(tx, site, UNMERGED if partial else mark, text)
    return None


def _keep(tx: Transaction, site: str, mark: str, text: str) -> int:
    newest = tx.store.sql("SELECT max(number) FROM nbtasks_outside_versions")[0][0]
    number: int = (newest or 0) + 1
    tx.store.sql(
        "INSERT INTO nbtasks_outside_versions VALUES (?, ?, ?, ?, ?)",
        (number, site, tx.now.isoformat(), mark, text),
    )
    return number
