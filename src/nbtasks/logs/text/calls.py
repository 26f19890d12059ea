"""The whole input and output of tool calls, and the diffs of edits."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from nbtasks.core.tool_values import Fields, as_list, as_object, first_text
from nbtasks.logs.decoding.text import Text, prefixed
from nbtasks.logs.rows import Call
from nbtasks.logs.text.reader import TextReader
from nbtasks.logs.text.scan import Lines
from nbtasks.logs.text.sessions import Session

_PATCHED_FILE = re.compile(r"^\*\*\* (?:\w+ File: (.+)|End Patch.*)\n?", re.M)


class CallText(NamedTuple):
    """A tool call in full. `output` is None with no result, and `diff` unless it edited files."""

    call_id: str
    tool: str
    input: dict[str, Any]
    output: str | None
    diff: str | None


class Fetched:
    """The text that was found for one call."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.texts: list[Text] = []

    def of(self, kind: str) -> list[Text]:
        return [text for text in self.texts if text.kind == kind]

    @property
    def input(self) -> Fields:
        return next((as_object(text.value) for text in reversed(self.of("input"))), {})

    @property
    def output(self) -> str | None:
        """A result can be logged twice, and a slow command's can come in another call's."""
        outputs = [text for text in self.of("output") if text.value] or self.of("output")
        last = next((t for t in outputs if t.line == self.call.end_line), None)
        if last is None:
            return outputs[-1].value if outputs else None
        earlier = [text.value for text in outputs[: outputs.index(last)] if text.id != last.id]
        return "\n".join([*earlier[:1], last.value])

    def whole(self) -> CallText:
        diff = "\n".join(f"--- {p}\n+++ {p}\n{lines}" for p, lines in self.diffs().items())
        return CallText(self.call.id, self.call.tool, self.input, self.output, diff or None)

    def diffs(self) -> dict[str, str]:
        """By file: as the client logged them, or else as the input asked for them."""
        files = self.call.files or []
        logged = {text.file or "".join(files[:1]): text.value for text in self.of("diff")}
        return logged or (_asked_diffs(self.input, files[0]) if files else {})


def fetch_calls(
    reader: TextReader, wanted: list[tuple[Session, list[Call]]], lines: Lines | None = None
) -> dict[int, Fetched]:
    """The text of these calls, by the `id()` of each."""
    found = {id(call): Fetched(call) for _, calls in wanted for call in calls}
    for owner, text in reader.texts(wanted, lines):
        found[id(owner.row)].texts.append(text)
    return found


def call_texts(reader: TextReader, only: str | None = None) -> dict[str, CallText]:
    """One session's calls by id, or `only` one, without those whose text is lost."""
    wanted = [
        (session, [call for call in session.part.calls if call.tool and only in (None, call.id)])
        for sessions in reader.batches()
        for session in sessions
    ]
    # A slow command has output between its first line and its last.
    ends = [n or 1 for _, own in wanted for c in own for n in (c.line, c.end_line or c.line)]
    lines = Lines(range(min(ends, default=1), max(ends, default=1) + 1))
    found = fetch_calls(reader, wanted, lines).values()
    return {text.call.id: text.whole() for text in found if text.texts or not reader.losses}


def strings_in(value: Any) -> Iterator[str]:
    """The strings of a call's arguments, without their names and without ids."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for name, item in value.items():
            if not (name == "id" or name.endswith(("_id", "Id"))):
                yield from strings_in(item)
    elif isinstance(value, list):
        for item in value:
            yield from strings_in(item)


def _asked_diffs(given: Fields, path: str) -> dict[str, str]:
    if patch := next((text for text in strings_in(given) if "*** Begin Patch" in text), None):
        pieces = _PATCHED_FILE.split(patch)[1:]
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        return {name: lines.rstrip("\n") for name, lines in pairs if name}
    if (content := first_text(given, "content", "new_source", "file_text")) is not None:
        return {path: prefixed("+", content)}
    lines: list[str] = []
    for edit in map(as_object, as_list(given.get("edits")) or [given]):
        old = first_text(edit, "old_string", "oldString", "old_str", "oldText") or ""
        new = first_text(edit, "new_string", "newString", "new_str", "newText") or ""
        lines += list(difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm=""))[2:]
    return {path: "\n".join(lines)} if lines else {}
