"""Merge a version of the file that was saved from outside, or say why it is left alone."""

from __future__ import annotations

from collections.abc import Callable

from nbtasks.board.taskfile import disk, edit_requests
from nbtasks.board.taskfile.mark import FORMAT_VERSION, checksum
from nbtasks.board.taskfile.merge import Merge
from nbtasks.board.taskfile.merge_base import UNMERGED, cut_short, known_texts, trace
from nbtasks.board.taskfile.parse import decode, has_conflict_markers, is_our_layout, parse
from nbtasks.board.taskfile.state import OTHER_LAYOUT, FileState, TypedText
from nbtasks.board.transaction import Transaction

MAX_FILE_LINES = 200_000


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
    if isinstance(raw, disk.Unreadable):
        return refuse(f"cannot be read: {raw.decode()}")
    try:
        text = decode(raw)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        reason = f"is not UTF-8 or UTF-16 text (line {line}); save it as UTF-8"
        return refuse(reason, decode(raw, "backslashreplace"))
    if not text.strip():
        return state
    if text.count("\n") > MAX_FILE_LINES:
        return refuse(f"cannot be read: it is over the limit of {MAX_FILE_LINES:,} lines")
    document = parse(text)
    mark = str(document.mark or "")
    known = [] if mark else known_texts(tx.store, site)
    if any(whole != text and whole.startswith(text) for whole in known):
        return state  # Half a save, with nothing new in it.
    if has_conflict_markers(text):
        return refuse("has git conflict markers; resolve them", text)
    if document.format_version > FORMAT_VERSION:
        return refuse(f"has format version {document.format_version}; upgrade nbtasks", text)
    if not is_our_layout(document, was_ours=bool(state.written)):
        return refuse(OTHER_LAYOUT, text, is_foreign=True)
    partial = cut_short(text, known)
    document, ancestry = partial or (document, trace(tx.store, tx.head.board, document, text))
    is_first = not state.written and not state.outside
    was_blank = tx.head.seq == 0
    if document.mark:
        tx.head.next_id = max(tx.head.next_id, min(document.mark.next_id, 10**9))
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
            edit_requests.ask(tx, None, {"problem": lack})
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


def _keep(tx: Transaction, site: str, mark: str, text: str) -> int:
    return tx.store.add_outside_version(site, tx.now.isoformat(), mark, text)
