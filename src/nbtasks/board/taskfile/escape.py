"""Task text as Markdown that stays text and reads back the same, and our hidden comments."""

import re
import zlib
from functools import lru_cache
from typing import NamedTuple

from nbtasks.board.record import Record
from nbtasks.core.secrets import MASK, excerpt, mask_secrets
from nbtasks.core.text import inert

CUT = "…"
NEWLINE = "⏎"

# What could start HTML, and our own sign for a newline.
_MARKUP = rf"<(?=[A-Za-z/!?])|{NEWLINE}"
# What a formatter could take for emphasis or for the end of a heading, and so rewrite.
_EMPHASIS = r"(?<! )\*|\*(?! )|(?<![^\W_])_|_(?![^\W_])|(?<![^ ])#(?=#*$)|(?<=\\)#"
# On a one-line entry, also what would end the subject early.
_IN_LINE = "|[⏳🔄⏸✅❌}]|[—–]$"
_SIGNS = frozenset(f"<({NEWLINE}⏳🔄⏸✅❌}}*_#—–")

# Twice what a file can show, since masking shortens a text.
_MASKED_CHARACTERS = 4_000
# Each rendering shows mostly the same texts again.
_masked = lru_cache(256)(mask_secrets)

MARK_PATTERN = r"\s*<!--\s*nbtasks v(\d{1,4})(?: (\w+)\.(\d{1,18})\.(\d{1,18}) (\w+))?.*?-->"
FORMAT_VERSION = 2
# markdownlint would end no heading with a full stop, and would put brackets round an address.
NO_LINT = "<!-- markdownlint-disable-file -->"

# The field that shows it.
RENAMED = "Renamed"
# The bytes of a subject that every entry shows.
SHOWN_SUBJECT = 100


def escape(text: str, *, in_line: bool = False) -> str:
    if text.isprintable() and _SIGNS.isdisjoint(text):
        return text.strip()
    special = f"{_MARKUP}|{_EMPHASIS}{_IN_LINE * in_line}"
    text = inert(text).strip()
    text = re.sub(rf"(?<!\\)(\\*+)({special})", lambda m: f"{m[1] * 2}\\{m[2]}", text)
    text = re.sub(r"(?<!\\)(\\++)(?=\n)", r"\1\1", text)
    return re.sub(r"\](?=\\*+\()", r"]\\", text).replace("\n", NEWLINE)


def unescape(text: str, *, in_line: bool = False) -> str:
    def plain(found: re.Match[str]) -> str:
        slashes, sign = found[1], found[2]
        is_newline = sign == NEWLINE and len(slashes) % 2 == 0
        return slashes[: len(slashes) // 2] + ("\n" if is_newline else sign)

    text = re.sub(r"\]\\(?=\\*+\()", "]", text)
    return re.sub(rf"(?<!\\)(\\*+)({_MARKUP}|[*_#]{_IN_LINE * in_line})", plain, text)


def from_version_1(line: str) -> str:
    """Version 1 did not escape emphasis, so there a backslash before it is the text's own."""
    if line.startswith(("- **Background**", "- **Plan**")):
        return line
    return re.sub(rf"(?<!\\)(\\++(?=[*_#])|(?:\\\\)++(?={NEWLINE}))", r"\1\1", line)


def code_span(text: str) -> str:
    text = inert(text).replace("\n", NEWLINE)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    pad = " " if text[:1] == "`" or text[-1:] == "`" else ""
    return f"{fence}{pad}{text}{pad}{fence}"


def cut(text: str, size: int) -> str:
    """At most `size` bytes of the text with its secrets masked, and the cut sign if it has more."""
    start = _masked(excerpt(text, _MASKED_CHARACTERS))
    head = start[: size + 1].encode()
    if len(head) <= size and len(text) <= _MASKED_CHARACTERS:
        return start
    return head[: size - 3].decode(errors="ignore").rstrip() + CUT


def shows(shown: str | None, full: str | None) -> bool:
    """Whether text from the file is the stored text, but for a cut, a mask or a formatter."""
    if shown == full or not (shown and full):
        return (shown or "").strip() == (full or "").strip()
    seen = _unformatted(shown)
    whole = _unformatted(mask_secrets(full) if MASK in shown else full)
    return seen == whole or (seen.endswith(CUT) and whole.startswith(seen[:-1]))


def _unformatted(text: str) -> str:
    text = " ".join(
        inert(text).replace(NEWLINE, " ").replace("\\", "").replace("\ufeff", "").split()
    )
    if "<" in text:
        text = re.sub(r"<([^\s<>@:]+[@:][^\s<>]+)>", r"\1", text)
    return text.replace("_", "*").rstrip(" .,;:!。，；：！") or text


class FileMark(NamedTuple):
    board: str
    seq: int
    next_id: int
    digest: str
    version: int = FORMAT_VERSION

    def __str__(self) -> str:
        return f"{self.of_board}{self.seq}.{self.next_id} {self.digest} -->"

    @property
    def of_board(self) -> str:
        """How each mark of this board begins."""
        return f"<!-- nbtasks v{self.version} {self.board}."

    @property
    def line(self) -> str:
        return f"{self}{NO_LINT * (self.version > 1)}"


def checksum(data: bytes) -> str:
    # This tells versions apart; nothing relies on it against forgery. hashlib is slow to import.
    return f"{zlib.crc32(data):08x}{zlib.adler32(data):08x}"


def text_digest(body: str) -> str:
    return checksum(body.encode())[:8]


def subject_digest(subject: str) -> str:
    return text_digest(cut(subject, SHOWN_SUBJECT))


def inherited_name(record: Record) -> str | None:
    """Of a task that was renamed before it came here. Only the digest is known."""
    return next((value for label, value in record.extras if label == RENAMED), None)


def first_name(record: Record) -> str | None:
    former = record.former_subjects
    return inherited_name(record) or (subject_digest(former[0]) if former else None)
