"""Find text. The bytes of a log rule most lines out, and only the others are decoded."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice, product
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from nbtasks.core.text import one_line
from nbtasks.frames.schema import HITS
from nbtasks.logs.rows import CallRow
from nbtasks.logs.text.frames import strings_in
from nbtasks.logs.text.reader import Owner, SessionRows, TextReader, Values, count_lines, said

# Characters that no writer of JSON escapes. Some escape `/`, `<`, `&`, `'`, `+` and the like.
_PLAIN = re.compile(r"[a-z0-9 _.,:;!?#$%*@^|~(){}\[\]-]+")
_WIDE = re.compile(r"[^\x00-\x7f]{1,2}")
# Setting this bit makes ASCII letters lower case, many times as fast as `bytes.lower`. It also
# makes some other bytes equal, which only lets a few more lines through.
_FOLD = 0x20
_BEFORE, _AFTER = 60, 100
# An excerpt drops a word that its edge cuts, up to this long. Some scripts have no spaces.
_WORD = 20
_CUT_START, _CUT_END = re.compile(rf"\S{{0,{_WORD}}}\s"), re.compile(r"\s\S*\Z")
_WINDOW = 4096


class Needle:
    """The text to find, and pieces that the bytes of any line that holds it must have."""

    def __init__(self, text: str) -> None:
        self.text = _lowered(text)
        plain = sorted(_PLAIN.findall(self.text), key=len, reverse=True)
        # Each piece is a list of its spellings. The one that is likely the rarest comes first.
        self._pieces = [[_folded(piece.encode())] for piece in plain]
        if wide := _WIDE.search(text):
            self._pieces.insert(0 if not plain or len(plain[0]) < 4 else 1, _spellings(wide[0]))
        self._buffer = bytearray()

    def line_ranges(self, block: bytes, first_line: int) -> Iterator[tuple[int, int, int]]:
        size, counted = len(block), 0
        if len(self._buffer) < size:
            self._buffer = bytearray(size)
        folded = self._buffer
        np.bitwise_or(np.frombuffer(block, np.uint8), _FOLD, np.frombuffer(folded, np.uint8, size))
        first, *others = self._pieces or [[b""]]
        lines = set()
        for spelling in first:
            end = 0
            while end < size and (found := folded.find(spelling, end, size)) >= 0:
                end = block.find(b"\n", found) + 1 or size
                lines.add((block.rfind(b"\n", 0, found) + 1, end))
        for start, end in sorted(lines):
            if all(any(folded.find(s, start, end) >= 0 for s in piece) for piece in others):
                first_line += count_lines(block, counted, start)
                counted = start
                yield first_line, start, end

    def find(self, text: str) -> int:
        """Where it first is, or -1. Little of a long text is lowered if it comes early."""
        for start in range(0, len(text), _WINDOW):
            found = _lowered(text[start : start + _WINDOW + len(self.text)]).find(self.text)
            if found >= 0:
                return start + found
        return -1

    def excerpt(self, text: str) -> str | None:
        """The first match with the words around it, on one line."""
        found = self.find(text)
        if found < 0:
            return None
        start, end = max(0, found - _BEFORE), found + len(self.text) + _AFTER
        if start > 0 and (cut := _CUT_START.match(text, start - 1)):
            start = cut.end()
        if end < len(text) and (cut := _CUT_END.search(text, end - _WORD, end + 1)):
            end = cut.start()
        return "…" * (start > 0) + one_line(text[start:end]) + "…" * (end < len(text))


def search(reader: TextReader, text: str) -> pa.Table:
    """One hit for each message, input, output and API error that holds the text."""
    return reader.table(HITS, partial(_hits, Needle(text)))


def search_sessions(
    reader: TextReader, text: str, names: Iterable[str], most: int | None = None
) -> Iterator[tuple[str, list[Values]]]:
    """Each of these sessions with its hits, or with only the `most` that are found first.

    Nothing is read before it is needed, if the reader was made for the same sessions.
    """
    needle, batches = Needle(text), reader.batches()
    waiting: dict[str, SessionRows] = {}
    found: defaultdict[str, list[Values]] = defaultdict(list)
    for name in names:
        while name not in waiting and name not in found:
            waiting |= {session.part.session: session for session in next(batches)}
        if name in waiting:
            # A file that holds several sessions is read once, for all of them.
            path = waiting[name].part.path
            together = [waiting.pop(n) for n, one in list(waiting.items()) if one.part.path == path]
            found.update({session.part.session: [] for session in together})
            for hit in islice(_hits(needle, reader, together), None if together[1:] else most):
                found[hit["session_id"]].append(hit)
        yield name, sorted(found.pop(name), key=itemgetter("order"))[:most]


def _hits(needle: Needle, reader: TextReader, sessions: list[SessionRows]) -> Iterator[Values]:
    wanted = ((s, [*said(s), *(call for call in s.part.calls if call.tool)]) for s in sessions)
    texts = (
        (owner, text.kind, text.value, text.line) for owner, text in reader.texts(wanted, needle)
    )
    seen = set()
    for owner, where, value, line in chain(_texts_in_rows(sessions), texts):
        row = owner.row
        if (id(row), where) not in seen and (excerpt := _match(needle, owner, where, value)):
            seen.add((id(row), where))
            hit = owner.session.keys_of(row)
            hit |= {"where": where, "excerpt": excerpt, "path": owner.path, "line": line}
            if isinstance(row, CallRow) and where == "output":
                hit["timestamp"] = row.end_time
            hit["order"] += (isinstance(row, CallRow), row.at, where)
            yield hit


def _texts_in_rows(sessions: list[SessionRows]) -> Iterator[tuple[Owner, str, str, int | None]]:
    """Prompts and API errors, for which no log need be opened."""
    for session in sessions:
        part = session.part
        for prompt in part.prompts:
            yield (
                Owner(session, prompt, prompt.path or part.path),
                "user",
                prompt.text or "",
                prompt.line,
            )
        for note in part.notes:
            if note.kind == "api_error":
                # The client's own words do not always say what they are.
                text = note.detail or ""
                text = text if "api error" in text.lower() else f"API error: {text}"
                yield Owner(session, note, note.path or part.path), note.kind, text, note.line


def _match(needle: Needle, owner: Owner, where: str, value: Any) -> str | None:
    row = owner.row
    if where == "input":
        return next(filter(None, map(needle.excerpt, strings_in(value))), None)
    if not isinstance(row, CallRow):
        return needle.excerpt(value)
    # The result of an edit or of a change to the list only repeats the input, in stock words.
    repeats_input = row.outcome == "ok" and row.kind in ("edit", "patch", "task_list")
    if where != "output" or repeats_input or needle.find(value) < 0:
        return None
    return needle.excerpt(owner.session.own_words(value))


def _lowered(text: str) -> str:
    """In lower case, letter by letter: `lower` lengthens İ, and spells Σ by its neighbours."""
    return text.lower() if text.isascii() else text.replace("İ", "i").lower().replace("ς", "σ")


def _folded(piece: bytes) -> bytes:
    return bytes(byte | _FOLD for byte in piece)


def _spellings(letters: str) -> list[bytes]:
    """In UTF-8 or escaped. Only one is escaped, since JSON inside JSON doubles its backslash."""
    cases = [{c, c.lower(), c.upper(), c.upper().lower()} for c in letters]
    raw = {"".join(choice).encode("utf-8", "replace") for choice in product(*cases)}
    escaped = {json.dumps(letter).strip('"')[:6].encode() for letter in cases[0]}
    return sorted(set(map(_folded, raw | escaped)))
