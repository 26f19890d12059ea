"""Log what is new in each request and reply, whichever API and conversation it belongs to.

Each request repeats its conversation, with messages that a framework may have marked, trimmed or
reworded. So a message is known by its words, and not by its place.
"""

import json
import os
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from nbtasks.core.forks import fork_safe_lock
from nbtasks.core.secrets import excerpt
from nbtasks.core.text import one_line
from nbtasks.core.tool_values import Fields, as_id, as_list, as_object, first_text
from nbtasks.meter.replies import loaded
from nbtasks.meter.scope import Turn, recording

LONGEST_TEXT = 20_000
_LONGEST_ACTIVITY = 200
_MOST_OPEN_CALLS = 1_000
_ROLES = {"developer": "system", "model": "assistant"}
_UNSAID = ("thinking", "redacted_thinking", "reasoning", "compaction", "item_reference")
_MEDIA = ("image", "audio", "video", "document", "file")


class _Entry(NamedTuple):
    """`kind` is `call`, `result`, or the role of whoever said the `text`."""

    kind: str
    text: str  # For a call, its input as JSON.
    id: str | None = None
    tool: str | None = None
    is_error: bool = False

    @property
    def key(self) -> int:
        """The same when it comes back in a request, where frameworks change ids and spacing."""
        text = "".join(self.text.split()) if self.kind == "assistant" else self.text
        return hash((self.kind, self.tool, text, self.id if self.kind == "result" else None))


class Transcript:
    """What one log has of its conversations."""

    def __init__(self) -> None:
        self._lock = fork_safe_lock()
        self._read: set[int] = set()  # Messages by their bytes, so that each is decoded once.
        self._logged: set[int] = set()
        self._n_replies = 0
        self._open_calls: deque[tuple[_Entry, str]] = deque(maxlen=_MOST_OPEN_CALLS)

    def add_request(self, turn: Turn, messages: list[bytes], is_continued: bool, at: float) -> None:
        """Words after the model's last turn are new in this conversation, even if said before.

        If it `is_continued`, the server has the conversation so far, and the request lacks it.
        Its calls had ended by `at`, however long it was held afterwards.
        """
        hashes, end, latest = list(map(hash, messages)), len(messages), list[_Entry]()
        while end:
            found = list(_entries(loaded(messages[end - 1])))
            if any(entry.kind in ("assistant", "call") for entry in found):
                break
            end, latest[:0] = end - 1, found
        history = hash((*hashes[:end], self._n_replies if is_continued else -1))
        with self._lock:
            unread = [
                m for m, key in zip(messages[:end], hashes, strict=False) if key not in self._read
            ]
            earlier = (entry for message in unread for entry in _entries(loaded(message)))
            new = [entry for entry in earlier if self._is_new(entry.key)]
            self._read.update(hashes)
            for entry in latest:
                is_unsaid = self._is_new(entry.key)
                if (
                    is_unsaid
                    if entry.kind == "system"
                    else self._is_new(hash((history, entry.key)))
                ):
                    new.append(entry)
            self._write(turn, new, _calls_before(messages, end), time=at)

    def add_reply(self, turn: Turn, messages: list[Fields]) -> None:
        """Its calls. Its words go in the record of the reply."""
        entries = [entry for message in messages for entry in _entries(message)]
        whole = _Entry("assistant", "".join(e.text for e in entries if e.kind == "assistant"))
        with self._lock:
            self._n_replies += 1
            self._logged.update(entry.key for entry in (whole, *entries))
            self._write(turn, [e for e in entries if e.kind != "assistant"], ())

    def _is_new(self, key: int) -> bool:
        is_new = key not in self._logged
        self._logged.add(key)
        return is_new

    def _write(
        self, turn: Turn, entries: list[_Entry], asked: Iterable[_Entry], **when: float
    ) -> None:
        """`asked` are the calls that the results among these entries may answer."""
        unanswered = list(asked) if any(entry.kind == "result" for entry in entries) else []
        keeps_text = recording() == "text"
        for entry in entries:
            text = excerpt(entry.text, LONGEST_TEXT) if keeps_text else None
            if entry.kind not in ("call", "result"):
                if text:
                    turn.log.write("message", role=entry.kind, text=text)
            elif not turn.logs_calls:
                continue
            elif entry.kind == "call":
                # Not the server's id, which some repeat and others leave out.
                self._open_calls.append((entry, name := os.urandom(8).hex()))
                given = _cut_input(entry.text) if keeps_text else {}
                turn.log.write("call", id=name, tool=entry.tool, input=given)
                shown = excerpt(f"{entry.tool}({text or ''})", 2 * _LONGEST_ACTIVITY)
                turn.count_calls(1, 0, one_line(shown, _LONGEST_ACTIVITY))
            elif answered := self._close_call(entry, unanswered):
                outcome = "failed" if entry.is_error else "ok"
                turn.log.write("result", id=answered, outcome=outcome, output=text, **when)
                turn.count_calls(0, int(entry.is_error), None)

    def _close_call(self, result: _Entry, unanswered: list[_Entry]) -> str | None:
        """Our id of the call. Where ids repeat or are missing, the arguments tell calls apart."""
        echo = next((call for call in unanswered if _answers(result, call)), None)
        if echo:
            unanswered.remove(echo)
        fitting = [pair for pair in reversed(self._open_calls) if _answers(result, pair[0])]
        same = [pair for pair in fitting if echo and pair[0].key == echo.key]
        for pair in same or fitting:
            self._open_calls.remove(pair)
            return pair[1]
        return None


def words_of(messages: list[Fields]) -> str:
    entries = (entry for message in messages for entry in _entries(message))
    return "".join(entry.text for entry in entries if entry.kind == "assistant")


def _answers(result: _Entry, call: _Entry) -> bool:
    return result.id == call.id if result.id and call.id else result.tool in (None, call.tool)


def _calls_before(messages: list[bytes], end: int) -> Iterator[_Entry]:
    """The calls of the model's turn that ends here, which may be several messages."""
    calls: list[_Entry] = []
    for place in reversed(range(end)):
        found = list(_entries(loaded(messages[place])))
        if any(entry.kind in ("user", "result") for entry in found):
            break
        calls[:0] = [entry for entry in found if entry.kind == "call"]
    yield from calls


def _entries(value: Any) -> Iterator[_Entry]:
    """The words, calls and results in a message of any of the APIs, or an item of Responses."""
    message = {"content": value} if isinstance(value, str) else as_object(value)
    role = first_text(message, "role") or "user"
    if role == "tool" and "parts" not in message:
        yield _Entry("result", _text(message.get("content")), as_id(message.get("tool_call_id")))
        return
    is_item = message.get("type") not in (None, "message")
    blocks = [message] if is_item else _blocks(message.get("content") or message.get("parts"))
    used = [_tool_entries(block) for block in blocks]
    said = [block for block, entries in zip(blocks, used, strict=True) if not entries]
    said += _blocks(message.get("refusal")) + _blocks(message.get("images"))
    if message.get("audio"):
        said.append({"type": "audio", "audio": message["audio"]})
    yield from (entry for entries in used for entry in entries if role == "user")
    if (text := _text(said)).strip():
        yield _Entry(_ROLES.get(role, role), text)
    yield from (entry for entries in used for entry in entries if role != "user")
    for call in map(as_object, as_list(message.get("tool_calls"))):
        yield _call(call | as_object(call.get("function") or call.get("custom")))


def _blocks(content: Any) -> list[Fields]:
    items = content if isinstance(content, list) else [content]
    return [item if isinstance(item, dict) else {"text": str(item)} for item in items if item]


def _tool_entries(block: Fields) -> list[_Entry]:
    kind, name = first_text(block, "type") or "", as_id(block.get("call_id") or block.get("id"))
    if call := as_object(block.get("functionCall") or block.get("function_call")):
        return [_call(call)]
    if answer := as_object(block.get("functionResponse") or block.get("function_response")):
        said, tool = as_object(answer.get("response")), first_text(answer, "name")
        text = json.dumps(said, ensure_ascii=False)
        return [_Entry("result", text, as_id(answer.get("id")), tool, "error" in said)]
    if call := as_object(block.get("toolUse")):
        return [_call(call | {"id": call.get("toolUseId")})]
    if answer := as_object(block.get("toolResult")):
        text, name = _text(answer.get("content")), as_id(answer.get("toolUseId"))
        return [_Entry("result", text, name, None, answer.get("status") == "error")]
    if kind.endswith("_call") and "call_id" not in block:  # The provider ran it.
        done = {"name": kind.removesuffix("_call")} | block
        size = len(first_text(block, "result") or "")
        text = f"[image, {size:,} bytes]" if "image" in kind else _text(block.get("output"))
        return [_call(done), _Entry("result", text, name, None, block.get("status") == "failed")]
    if kind.endswith(("tool_use", "_call")):
        return [_call({"name": kind.removesuffix("_call")} | block)]
    if kind.endswith(("tool_result", "_call_output")):
        text = _text(block.get("content") or block.get("output"))
        name = as_id(block.get("tool_use_id")) or name
        return [_Entry("result", text, name, None, block.get("is_error") is True)]
    return []


def _call(call: Fields) -> _Entry:
    given: Any = next(filter(None, map(call.get, ("arguments", "args", "input", "action"))), {})
    fields = as_object(given) or ({} if given in ({}, "{}") else {"input": given})
    text = json.dumps(fields, ensure_ascii=False, sort_keys=True)
    name = as_id(call.get("call_id") or call.get("id"))
    return _Entry("call", text, name, first_text(call, "name") or "unknown")


def _cut_input(text: str) -> Fields:
    given = as_object(text)
    for name, value in given.items() if len(text) > LONGEST_TEXT else ():
        spelled = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        if len(spelled) > LONGEST_TEXT:
            given[name] = excerpt(spelled, LONGEST_TEXT)
    return given


def _text(content: Any) -> str:
    """Its words without the model's thinking, and for anything else only its kind and size."""
    pieces = []
    for block in _blocks(content):
        media = as_object(
            block.get("inlineData") or block.get("inline_data") or block.get("fileData")
        )
        kind = first_text(block, "type") or first_text(media, "mimeType", "mime_type")
        if kind in _UNSAID or block.get("thought"):
            continue
        if (text := first_text(block, "text", "refusal")) is not None:
            pieces.append(text)
        elif "json" in block:
            pieces.append(json.dumps(block["json"], ensure_ascii=False))
        elif kind:
            kind = next((word for word in _MEDIA if word in kind), kind)
            pieces.append(f"[{kind}, {len(json.dumps(block)):,} bytes]")
    return "\n".join(pieces)
