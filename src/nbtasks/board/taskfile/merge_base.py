"""Find the text that a saved version of the file was edited from, and its earlier saves."""

from __future__ import annotations

from typing import NamedTuple

from nbtasks.board.store.base import Store
from nbtasks.board.taskfile.document import Document
from nbtasks.board.taskfile.mark import text_digest
from nbtasks.board.taskfile.parse import parse

# In place of a mark, for a stored version that later ones must not be compared with.
UNMERGED = "unmerged"

_COMPARED_SAVES = 16


class Ancestry(NamedTuple):
    # The rendering that its author started from, if we have it.
    base: Document | None = None
    # Earlier saves from the same start, the latest first. Their edits have been merged.
    saves: tuple[Document, ...] = ()
    # Whether this is a whole save of `base`. Only then was a missing entry or field removed.
    is_whole: bool = False
    # Whether it is as a board wrote it, and so may ask nothing.
    is_unedited: bool = False
    # Whether we have had this very text before, so that it applies nothing.
    is_repeat: bool = False
    # Whether the file has gone back to `base` since the latest of `saves`.
    was_undone: bool = False


def is_unedited(document: Document, text: str) -> bool:
    body, _, rest = text.rpartition(document.mark.line if document.mark else "\0")
    return bool(document.mark and not rest.strip() and text_digest(body) == document.mark.digest)


def trace(store: Store, board: str, document: Document, text: str) -> Ancestry:
    mark, unedited = document.mark, is_unedited(document, text)
    is_ours = mark is not None and mark.board == board
    rendering = store.rendering(str(mark)) if mark else None
    # Of another board, we know only the versions that reached us.
    start = str(mark or "") if is_ours or not mark else mark.of_board
    seen = [(parse(saved), saved) for saved in store.outside_texts(start, _COMPARED_SAVES)]
    saves = [save for save, _ in seen]
    base = None if rendering is None else parse(rendering)
    is_old = was_undone = False
    if mark:
        written = [save for save, saved in seen if is_unedited(save, saved)]
        if base := base or next((w for w in written if w.mark == mark), None):
            saves = [save for save in saves if save.mark == mark]
            was_undone = bool(saves) and saves[0] in written
            saves = [save for save in saves if save not in written]
        saves = [save for save in saves if not (save.mark and save.mark.seq > mark.seq)]
        # A rendering from after the backup that this board was restored from is news.
        known = [store.head().seq] if is_ours else [w.mark.seq for w in written if w.mark]
        is_old = unedited and any(mark.seq <= seq for seq in known)
    is_repeat = is_old or store.has_outside_version(str(mark or ""), text)
    saves += [document] * (is_repeat and not unedited)  # It may be older than those compared.
    return Ancestry(base, tuple(saves), base is not None, unedited, is_repeat, was_undone)


def known_texts(store: Store, site: str) -> list[str]:
    outside = store.recent_outside_versions(site, except_mark=UNMERGED, limit=3)
    return [version.text for version in outside] + store.renderings(site)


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
