"""Task text in Markdown: it stays on its line, stays text, and reads back the same."""

from __future__ import annotations

import re

from nbtasks.core.text import inert

CUT = "…"
NEWLINE = "⏎"

# What could start HTML or a link, and our own sign for a newline.
_SPECIAL = rf"<(?=[A-Za-z/!?])|(?<=\])\(|{NEWLINE}"
# On a one-line entry, also what would end the subject early.
_SPECIAL_IN_LINE = _SPECIAL + "|[⏳🔄⏸✅❌}]"
_SIGNS = frozenset(f"<({NEWLINE}⏳🔄⏸✅❌}}")


def escape(text: str, *, in_line: bool = False) -> str:
    if text.isprintable() and _SIGNS.isdisjoint(text):
        return text.strip()
    special = _SPECIAL_IN_LINE if in_line else _SPECIAL
    text = inert(text).strip()
    if re.search(special, text):
        text = re.sub(rf"(?<!\\)(\\*+)({special})", lambda m: f"{m[1] * 2}\\{m[2]}", text)
    return text.replace("\n", NEWLINE)


def unescape(text: str, *, in_line: bool = False) -> str:
    def plain(found: re.Match[str]) -> str:
        slashes, sign = found[1], found[2]
        is_newline = sign == NEWLINE and len(slashes) % 2 == 0
        return slashes + "\n" if is_newline else slashes[: len(slashes) // 2] + sign

    special = _SPECIAL_IN_LINE if in_line else _SPECIAL
    return re.sub(rf"(?<!\\)(\\*+)({special})", plain, text.replace("]\\(", "]("))


def code_span(text: str) -> str:
    text = inert(text).replace("\n", NEWLINE)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    pad = " " if text[:1] == "`" or text[-1:] == "`" else ""
    return f"{fence}{pad}{text}{pad}{fence}"


def cut(text: str, size: int) -> str:
    """At most `size` bytes of the text, ending in the cut sign if there is more."""
    head = text[: size + 1].encode()
    if len(head) <= size:
        return text
    return head[: size - 3].decode(errors="ignore").rstrip() + CUT


def shows(shown: str | None, full: str | None) -> bool:
    """Whether text from the file is the stored text, allowing for a cut and for white space."""
    seen, whole = _squeezed(shown or ""), _squeezed(full or "")
    return seen == whole or (seen.endswith(CUT) and whole.startswith(seen[:-1]))


def _squeezed(text: str) -> str:
    return " ".join(inert(text).replace(NEWLINE, " ").replace("\\", "").split())
