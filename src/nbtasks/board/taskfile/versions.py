"""Store a version that was saved from outside, and work out what it was edited from."""

from __future__ import annotations

from typing import Any

from nbtasks.board.store.base import Store
from nbtasks.board.taskfile import disk
from nbtasks.board.taskfile.document import Document
from nbtasks.board.taskfile.mark import FORMAT_VERSION, checksum, text_digest
from nbtasks.board.taskfile.merge import Ancestry, Merge
from nbtasks.board.taskfile.parse import decode, has_conflict_markers, is_our_layout, parse
from nbtasks.board.taskfile.sync import OTHER_LAYOUT
from nbtasks.board.transaction import Transaction

MAX_FILE_LINES = 200_000
# In place of a mark, for a stored version that later ones must not be compared with.
_UNMERGED = "unmerged"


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
    known = [] if mark else _known_texts(store, site)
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
            _keep(tx, site, _UNMERGED, text)
            state["sayings"].append([text, text])
        return blocked
    partial = _cut_short(text, known)
    document, ancestry = partial or (document, _ancestry(tx, site, state, document, text))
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
    if not state["written"] and not _is_unedited(document, text):
        state["adopt"] = checksum(raw)
    if not is_first and not _is_unedited(document, text):
        state["sayings"] = merge.sayings(state["sayings"])
    state["outside"] = _keep(tx, site, _UNMERGED if partial else mark, text)
    return None


def _is_unedited(document: Document, text: str) -> bool:
    body, _, rest = text.rpartition(str(document.mark))
    return bool(document.mark and not rest.strip() and text_digest(body) == document.mark.digest)


def _keep(tx: Transaction, site: str, mark: str, text: str) -> int:
    newest = tx.store.sql("SELECT max(number) FROM nbtasks_outside_versions")[0][0]
    number: int = (newest or 0) + 1
    tx.store.sql(
        "INSERT INTO nbtasks_outside_versions VALUES (?, ?, ?, ?, ?)",
        (number, site, tx.now.isoformat(), mark, text),
    )
    return number


def _known_texts(store: Store, site: str) -> list[str]:
    outside = store.sql(
        "SELECT text FROM nbtasks_outside_versions WHERE site = ? AND mark <> ? "
        "ORDER BY number DESC LIMIT 3",
        (site, _UNMERGED),
    )
    ours = store.sql("SELECT text FROM nbtasks_renderings WHERE site = ?", (site,))
    return [text for (text,) in outside + ours]


def _cut_short(text: str, known: list[str]) -> tuple[Document, Ancestry] | None:
    """For half a save of an edited file: what is whole in it, and the text that it came from."""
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
    return parse(whole), Ancestry(parse(source), shares_ids=True)


def _rendering(store: Store, mark: str | None) -> Document | None:
    rows = store.sql("SELECT text FROM nbtasks_renderings WHERE mark = ? LIMIT 1", (mark,))
    return parse(rows[0][0]) if rows else None


def _ancestry(
    tx: Transaction, site: str, state: dict[str, Any], document: Document, text: str
) -> Ancestry:
    store, mark = tx.store, document.mark
    rows = store.sql(
        "SELECT number, text FROM nbtasks_outside_versions WHERE site = ? AND mark = ? "
        "ORDER BY number DESC LIMIT 1",
        (site, str(mark or "")),
    )
    earlier = parse(rows[0][1]) if rows else None
    follows_earlier = bool(rows) and rows[0][0] == state.get("outside")
    if mark is None:
        if follows_earlier:
            return Ancestry(earlier)
        return Ancestry(_rendering(store, state.get("last")), earlier, shares_ids=True)
    base = _rendering(store, str(mark))
    if base is None:
        if mark.board != tx.head["board"]:
            return Ancestry(earlier, is_foreign=True)
        # A file from after the backup that this board was restored from is all news.
        if mark.seq > tx.head["seq"]:
            return Ancestry(None, earlier, is_ours=True, as_of=tx.head["seq"])
        has_edits = not _is_unedited(document, text)
        return Ancestry(None, earlier, is_ours=True, as_of=mark.seq, has_edits=has_edits)
    known = Ancestry(base, earlier, origin=base, is_ours=True, may_remove=True)
    continues = earlier is not None and _continues(document, earlier, base)
    if continues and follows_earlier:
        return known._replace(base=earlier, earlier=None)
    return known._replace(continues_earlier=continues and not _is_unedited(document, text))


def _continues(document: Document, earlier: Document, base: Document) -> bool:
    """Whether it is a later save from the same editor, not another editor's from the same base."""
    common = base.facts()
    now, then = document.facts() ^ common, earlier.facts() ^ common
    return bool(now & then) or not now
