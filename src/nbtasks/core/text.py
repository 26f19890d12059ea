"""Decode other people's text, and make it safe to store and to print."""

import json
import os
import re
from collections.abc import Iterable

from nbtasks.core.secrets import excerpt

_ANSI_CODE = r"\x1b\[[0-?]*[ -/]*[@-~]"

# Control characters become their pictures; C1 codes and direction overrides have none.
_VISIBLE = {code: 0x2400 + code for code in range(0x20) if chr(code) not in "\n\t"}
_VISIBLE[0x7F] = 0x2421
_VISIBLE.update(
    dict.fromkeys((*range(0x80, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A)), 0xFFFD)
)


def decode_text(raw: bytes, errors: str = "strict") -> str:
    """Bytes in UTF-8, UTF-16 or UTF-32 as text, without a byte order mark."""
    return raw.decode(json.detect_encoding(raw), errors)


def strip_ansi(text: str) -> str:
    """Text without a terminal's colour and cursor codes."""
    return re.sub(_ANSI_CODE, "", text) if "\x1b" in text else text


def as_last_shown(output: str) -> str:
    """A program's output without its colours, and each progress bar as it last stood."""
    lines = strip_ansi(output).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)


def storable(text: str) -> str:
    """Replace lone surrogates and NUL, which databases and Arrow refuse."""
    if not text.isascii():
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\0", "\ufffd")


def inert(text: str) -> str:
    """Text that cannot drive a terminal. Newlines and tabs stay."""
    return storable(text.replace("\r\n", "\n").translate(_VISIBLE))


def one_line(text: str, width: int | None = None) -> str:
    """Inert text on one line, cut with an ellipsis past `width` characters."""
    line = " ".join(inert(text).split())
    return line if width is None or len(line) <= width else excerpt(line, width - 1) + "…"


def last_lines(text: str, count: int) -> str:
    size = len("\n".join(text.split("\n")[-count:]))
    return excerpt(text, size, -size)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def dollars(amount: float, is_floor: bool = False, *, exact: bool = False) -> str:
    """To the cent. A lower bound is rounded down, and a budget, being `exact`, is not rounded."""
    if exact:
        return re.sub(r"0{1,4}$", "", f"${amount:,.6f}")
    if is_floor:
        return f"≥ ${round(amount * 100, 6) // 1 / 100:,.2f}"
    return "<$0.01" if 0 < amount < 0.005 else f"${amount:,.2f}"


def short_ids(ids: Iterable[str]) -> dict[str, str]:
    """Each id cut at a dash, to the shortest unique start of at least eight characters."""
    ordered = ["", *sorted(ids), ""]
    short = {}
    for before, name, after in zip(ordered, ordered[1:], ordered[2:], strict=False):
        shared = max(len(os.path.commonprefix([name, other])) for other in (before, after))  # noqa: RUF071
        dash = name.find("-", max(8, shared + 1))
        short[name] = name[:dash] if dash > 0 else name
    return short
