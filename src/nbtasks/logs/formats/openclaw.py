"""OpenClaw's sessions: the entries of a transcript, in a file or in an agent's database."""

import hashlib
import io
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import ClassVar

from nbtasks.core.tool_values import Fields, as_id, as_list, as_object, first_text, result_text
from nbtasks.logs import limits
from nbtasks.logs.decoding import format, opening
from nbtasks.logs.decoding.format import DatabaseFormat, Fact, FactFormat, FactState, Match, Text
from nbtasks.logs.decoding.recorder import Recorder
from nbtasks.logs.decoding.values import count, dollars, exit_code, loaded, seconds
from nbtasks.logs.rows import Outcome, ToolKind

# The gateway's own requests to the agent. Only newer versions mark them with a provenance.
_NOTICES = (
    "[OpenClaw heartbeat poll]",
    "Read HEARTBEAT.md",
    "A new session was started via",
    "Pre-compaction memory flush",
    "<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>",
    "OpenClaw runtime context",
    "An async command you ran earlier",
    "An async command the user already approved",
    "A scheduled reminder has been triggered",
    'A subagent task "',
    'A background task "',
    "[System] ",
    "[System Message]",
)
_RETRY = "\n\nThe previous attempt did not produce a user-visible answer."  # After the prompt.
_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d"
_STAMP = rf"\[[A-Za-z]+ [^\n]{{0,200}}?{_TIME}[^\]\n]*\]"
_PARAGRAPH = r".*?(?=\n\n|\Z)"
# The channel, sender and time; facts about the chat; and notes on attachments and the last run.
_FACTS = (
    rf"(?:\s*+(?:{_STAMP}"
    r"|[^\n]{0,200}(?:\(untrusted[^\n]{0,200}\):|⟦openclaw:ctx⟧:?)\n"
    rf"(?:```json\n.*?\n```|{_PARAGRAPH})"
    r"|\[media attached[^\n]*\]|To send an image back,[^\n]*"
    r"|Note: The previous agent run was aborted[^\n]*"
    r"|\[(?:Image|Audio|Video)\]\s+User text:))*"
)
# What happened since the last turn. An event's text can have paragraphs of its own.
_EVENTS = (
    rf"\s*System(?: \(untrusted\))?: \[{_TIME}"
    rf"(?:.*?(?=\n\n(?:{'|'.join(map(re.escape, _NOTICES))}|{_STAMP}))|{_PARAGRAPH})"
)
_BEFORE = re.compile(rf"{_FACTS}(?:{_EVENTS}{_FACTS})?\s*", re.S)
_AFTER = re.compile(
    r"^(?:\[message_id: [^\]\n]*\]|Untrusted context \(metadata.*|Context: ⟦openclaw:ctx⟧)$", re.M
)
_QUEUE = "[Queued messages while agent was busy]"
_QUEUED = re.compile(r"\n\n---\nQueued #\d+[^\n]*\n")
_JOB = re.compile(r"\[Subagent Context\].*?\[Subagent Task\]:?\s*|(?=\[cron:)", re.S)
_ENTRIES = (
    "message",
    "model_change",
    "thinking_level_change",
    "compaction",
    "branch_summary",
    "custom",
    "custom_message",
    "label",
    "reset",
    "session_info",
)
# The gateway logs what it sent or showed as a reply of its own, under each name that it has had.
_GATEWAYS = ("openclaw", "moltbot", "clawdbot")
_OUTCOMES: dict[str | None, Outcome] = {
    "error": "failed",
    "failed": "failed",
    "blocked": "refused",
    "forbidden": "refused",
    "approval-unavailable": "refused",
}
_DATABASE = "openclaw-agent.sqlite"
# The transcripts of old sessions, the pieces of long ones, and those that were reset or deleted.
_COLD, _CHUNKS = "session_transcript_cold_archives", "session_transcript_cold_archive_chunks"
_DELETED = "session_transcript_archives"
# In the place of a parent's transcript, in a database or a file.
_PARENT = re.compile(r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})(?::|\.jsonl$)")
_EXIT_CODE = re.compile(r"Command exited with code (-?\d{1,9})")


class OpenClawTranscript(FactFormat[FactState]):
    name, agent = "openclaw", "openclaw"
    state_type = FactState
    record_keys = (("type", "id", "parentId"),)
    hidden_folders = (".openclaw",)
    tools: ClassVar[dict[str, ToolKind]] = {
        **dict.fromkeys(("exec", "bash"), "shell"),
        "read": "read",
        **dict.fromkeys(("find", "grep", "ls"), "search"),
        **dict.fromkeys(("edit", "write"), "edit"),
        "apply_patch": "patch",
    }

    @staticmethod
    def default_folders() -> list[str]:
        home = os.path.join(os.environ.get("OPENCLAW_HOME") or "~", ".openclaw")
        state = os.path.expanduser(os.environ.get("OPENCLAW_STATE_DIR") or home)
        return [os.path.join(state, "agents")]

    @staticmethod
    def ignored(folder: str, names: Collection[str]) -> Collection[str]:
        above, name = os.path.split(folder)
        if name == ".openclaw":
            return {*names} - {"agents"}
        if name == "agent" and os.path.dirname(above).endswith("agents"):  # It also holds keys.
            return {*names} - {_DATABASE}
        if name == "sessions" and (
            os.path.dirname(above).endswith("agents")
            or os.path.exists(f"{above}/agent/{_DATABASE}")
        ):
            others = [n for n in names if n.startswith("sessions.json") or ".trajectory" in n]
            return [*others, "cold"]  # The database says which of those files still count.
        return ()

    @staticmethod
    def recognise(record: Fields) -> Match:
        kind = record.get("type")
        if kind == "session":
            return Match.SURE if "id" in record and "cwd" in record else Match.NO
        if "parentId" in record:
            return Match.SURE if kind in _ENTRIES else Match.NO
        # Version 1 has no ids.
        is_message = kind == "message" and record.keys() == {"type", "timestamp", "message"}
        return Match.LIKELY if is_message and "role" in as_object(record["message"]) else Match.NO

    @staticmethod
    def facts(record: Fields) -> Iterator[Fact]:
        time = seconds(record.get("timestamp"))
        name = as_id(record.get("id")) or str(time)
        message = as_object(record.get("message"))
        role, text = message.get("role"), result_text(message.get("content"))
        if record.get("type") == "compaction":
            yield format.Happened(name, time, "compaction")
        elif role == "user":
            yield format.Asked(name, time, _typed_prompts(message))
        elif role == "assistant" and message.get("provider") not in _GATEWAYS:
            yield from _assistant_facts(name, time, message, text)
        elif role == "toolResult" and (call := as_id(message.get("toolCallId"))):
            yield _result(call, time, message, text)

    def read(self, record: Fields) -> None:
        is_header, time = record["type"] == "session", seconds(record.get("timestamp"))
        draft = self.own_draft(as_id(record["id"]) if is_header else None)
        part, message = draft.part, as_object(record.get("message"))
        if is_header:
            part.cwd, part.opened = first_text(record, "cwd"), time
            parent = _PARENT.search(first_text(record, "parentSession") or "")
            part.parent = parent[1] if parent else None
        elif record["type"] == "session_info":
            part.title = first_text(record, "name")
        call, tool = as_id(message.get("toolCallId")), first_text(message, "toolName")
        if call and tool and call not in draft.calls:  # A call to an unknown tool is not kept.
            self.add_facts(draft, [format.Called(call, time, tool, {})])
        self.add_facts(draft, self.facts(record))


class OpenClawDatabase(DatabaseFormat):
    name, agent, schemas = "openclaw-database", "openclaw", (("transcript_events",),)

    @staticmethod
    def companions(path: str) -> list[str]:
        return list(map(str, _cold_folder(path).glob("*"))) if path.endswith(_DATABASE) else []

    @classmethod
    def read(cls, path: str, recorder: Recorder) -> None:
        transcript = OpenClawTranscript(recorder)
        for session, entry in _entries(path, recorder):
            if session != transcript.session:
                transcript.session, recorder.clock = session, 0.0
            if entry:
                transcript.read(entry)
            else:
                transcript.own_draft().part.is_partial = True

    @staticmethod
    def texts(path: str) -> Iterator[Text]:
        for _, entry in _entries(path, recorder := Recorder(path)):
            for text in OpenClawTranscript.texts(entry):
                text.line = recorder.line
                yield text


def _typed_prompts(message: Fields) -> list[str]:
    """The person's messages in one of the gateway's, or the task of a subagent or a timed job."""
    words = _own_words(result_text(message.get("content")))
    if job := _JOB.match(words):
        return [words[job.end() :]]
    is_routed = as_object(message.get("provenance")).get("kind") not in (None, "external_user")
    if is_routed or words.startswith(_NOTICES) or _RETRY in words:
        return []
    is_queue = words.startswith(_QUEUE)
    queued = map(_own_words, _QUEUED.split(words)[1:]) if is_queue else [words]
    return [_AFTER.split(one, maxsplit=1)[0].rstrip() for one in queued]


def _own_words(text: str) -> str:
    before = _BEFORE.match(text)
    return text[before.end() if before else 0 :]


def _assistant_facts(name: str, time: float | None, message: Fields, text: str) -> Iterator[Fact]:
    usage = as_object(message.get("usage"))
    fresh, output, read, written = (
        count(usage.get(kind)) for kind in ("input", "output", "cacheRead", "cacheWrite")
    )
    tokens, stop = (fresh, output, read, written), message.get("stopReason")
    if any(tokens) or stop != "error":
        began, model = seconds(message.get("timestamp")) or time, first_text(message, "model")
        cost = dollars(as_object(usage.get("cost")).get("total"))
        yield format.Replied(name, began, time, model, tokens, cost, not any(tokens))
    if text:
        yield format.Answered(name, time, text)
    for block in map(as_object, as_list(message.get("content"))):
        if block.get("type") == "toolCall" and (call := as_id(block.get("id"))):
            tool, given = first_text(block, "name"), as_object(block.get("arguments"))
            if tool == "tool_call" and (inner := first_text(given, "id")):  # Found by a search.
                tool, given = inner.rpartition(":")[2], as_object(given.get("args"))
            yield format.Called(call, time, tool or "unknown", given)
    if stop == "aborted":
        yield format.Happened(name, time, "interrupt")
    elif stop == "error":
        yield format.Happened(name, time, "api_error", first_text(message, "errorMessage"))


def _result(call: str, time: float | None, message: Fields, text: str) -> format.Returned:
    details = as_object(message.get("details"))
    if message.get("toolName") == "tool_call" and (inner := as_object(details.get("result"))):
        details, text = as_object(inner.get("details")), result_text(inner)
    # Where `process` names a background command, the status is the command's and not the call's.
    is_about_job = message.get("toolName") == "process" and "name" in details
    outcome = None if is_about_job else _OUTCOMES.get(first_text(details, "status"))
    outcome = outcome or ("failed" if message.get("isError") is True else "ok")
    error = first_text(details, "error") or text
    if outcome == "failed" and error.startswith("exec denied"):
        outcome = "refused"
    elif outcome == "failed" and error.startswith(("Skipped due to queued", "[openclaw] missing")):
        outcome = "cancelled"
    code = exit_code(details.get("exitCode"))
    if code is None and outcome == "failed" and (found := _EXIT_CODE.search(text[-100:])):
        code = int(found[1])
    return format.Returned(call, time, outcome, text, code, first_text(details, "patch"))


def _entries(path: str, recorder: Recorder) -> Iterator[tuple[str, Fields]]:
    """Each entry with its session, or `{}` for a loss. The recorder's line is its place."""
    seen = set()
    with opening.open_database(path) as store:
        for place, (session, entry) in enumerate(chain(_archived(store, path), _live(store)), 1):
            recorder.line = place
            if not isinstance(entry, dict):
                why = entry if isinstance(entry, OSError) else "a row is not a JSON object"
                recorder.report(f"Session {session} is not whole, as {why}.")
                yield session, {}
            elif OpenClawTranscript.recognise(entry):
                key = session, as_id(entry.get("id")) or place, seconds(entry.get("timestamp"))
                if key not in seen:  # An archive can repeat what the session still has.
                    seen.add(key)
                    yield session, entry


def _live(store: opening.AgentDatabase) -> Iterator[tuple[str, object]]:
    query = "SELECT * FROM transcript_events WHERE session_id = ? ORDER BY seq"
    for (session,) in store.rows("SELECT DISTINCT session_id FROM transcript_events ORDER BY 1"):
        for row in map(dict, store.rows(query, session)):
            yield str(session), loaded(_payload(row))


def _archived(store: opening.AgentDatabase, path: str) -> Iterator[tuple[str, object]]:
    """The entries of each archive, or the error that keeps them from being read."""
    chunked, tables = set(), store.tables()
    for table in filter(tables.__contains__, (_CHUNKS, _COLD, _DELETED)):
        for row in map(dict, store.rows(f"SELECT * FROM {table}")):
            session = str(row.get("session_id"))
            if table == _CHUNKS:
                chunked.add(session)
            elif table == _COLD and session in chunked:
                continue
            try:
                for record in map(loaded, _archive_lines(row, path)):
                    if table == _DELETED:
                        yield session, record
                    elif as_object(record).get("kind") == "event":  # The others are its indexes.
                        yield session, loaded(_payload(as_object(record.get("row"))))
            except OSError as error:
                yield session, error


def _archive_lines(row: Fields, path: str) -> Iterator[bytes]:
    """It is in its row or else in a file. A backup has every one in its row."""
    file = _cold_folder(path) / os.path.basename(first_text(row, "archive_name") or "")
    content, failures = row.get("archive_blob"), list[str]()
    if not isinstance(content, bytes):
        content = b""
        with suppress(OSError, ValueError):
            content = file.read_bytes()
    if hashlib.sha256(content).hexdigest() != row.get("archive_sha256"):
        where = "in the database" if row.get("archive_blob") else file
        raise OSError(f"its archive {where} is missing or damaged")
    lines = opening.as_utf8(opening.from_open_file(io.BytesIO(content), failures), failures)
    yield from filter(bytes.strip, lines)
    if failures:
        raise OSError("its archive cannot be unpacked")


def _cold_folder(path: str) -> Path:
    folder = Path(path).resolve().parent
    return (folder.with_name("sessions") if folder.name == "agent" else folder) / "cold"


def _payload(row: Fields) -> bytes:
    """A large entry is compressed."""
    if (text := first_text(row, "event_json")) is not None:
        return text.encode()
    import pyarrow as pa

    try:
        size = min(count(row.get("event_utf8_bytes")), limits.RECORD_BYTES)
        return bytes(pa.decompress(row.get("event_zstd") or b"", size, "zstd"))
    except (OSError, TypeError, ValueError):
        return b""
