"""The text of a record, which is read only when it is asked for and is never kept in a row."""

from __future__ import annotations

from typing import Any, Literal

from msgspec import Struct

TextKind = Literal["user", "assistant", "input", "output", "diff", "commit", "pull_request"]


class Text(Struct, array_like=True):
    """Text that is read only on request. It finds its row by `id`, or else by line and `time`.

    A `user` text belongs to a prompt, an `assistant` text to a note of `words`, and the other
    kinds to a call. The value of an `input` is the call's arguments, and any other is a string:
    for a `diff` the unified diff of one `file`, for a `commit` its hash, for a `pull_request`
    its URL.
    """

    kind: TextKind
    value: Any
    id: str | None = None
    time: float | None = None
    file: str | None = None
    line: int | None = None  # Of its record. The reader of a JSON file fills it in.


def prefixed(sign: str, content: str) -> str:
    """The lines of a whole file, as a diff shows them added or removed."""
    return "\n".join(sign + line for line in content.removesuffix("\n").split("\n") if content)
