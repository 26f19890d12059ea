"""OpenCode's sessions: an export, the database, and the JSON files that it kept before 1.2."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import ClassVar

from nbtasks.core.tool_values import Fields, as_id, as_list, as_object, first_text
from nbtasks.logs.decoding import format, opening
from nbtasks.logs.decoding.format import DatabaseFormat, Fact, FactFormat, FactState, Match, Text
from nbtasks.logs.decoding.recorder import Recorder
from nbtasks.logs.decoding.values import count, dollars, exit_code, loaded, seconds
from nbtasks.logs.rows import Outcome, ToolKind

_REFUSED = (
    "The user rejected permission",
    "The user has specified a rule",
    "The user dismissed this question",
)
_CANCELLED = ("Tool execution aborted", "Tool execution was interrupted")
# Beside the database: keys, programs, and whole copies of projects.
_NO_LOGS = frozenset(
    ("auth.json", "mcp-auth.json", "bin", "log", "repos", "snapshot", "tool-output", "worktree")
)
_SESSIONS = "SELECT id, parent_id AS parentID, directory, title, version, time_created FROM {}"
_DATA = "SELECT CAST(data AS BLOB) AS data"
_MESSAGES = f"{_DATA}, id FROM message WHERE session_id = ? ORDER BY id"
_PARTS = f"{_DATA}, id, message_id AS owner FROM part WHERE session_id = ? ORDER BY id"
_MESSAGES_2 = f"{_DATA}, id, type FROM session_message WHERE session_id = ? ORDER BY seq"
_PARTS_2 = f"{_DATA}, message_id AS owner FROM session_part WHERE session_id = ? ORDER BY ordinal"
# On 2026-04-06, version 1.3.16 took reasoning out of the count of output.
_REASONING_APART_SINCE = 1_775_433_600
# By the type of a tool's error in version 2.
_OUTCOMES: dict[str | None, Outcome] = {
    "permission.rejected": "refused",
    "aborted": "cancelled",
    "tool.interrupted": "cancelled",
}


class OpenCodeExport(FactFormat[FactState]):
    """What `opencode export` prints: one session as one document."""

    name, agent = "opencode", "opencode"
    state_type, repeats_calls = FactState, True
    record_keys = (("info", "messages"),)
    tools: ClassVar[dict[str, ToolKind]] = {
        **dict.fromkeys(("bash", "shell"), "shell"),
        "read": "read",
        **dict.fromkeys(("glob", "grep", "list"), "search"),
        **dict.fromkeys(("edit", "multiedit", "write"), "edit"),
        **dict.fromkeys(("apply_patch", "patch"), "patch"),
        **dict.fromkeys(("task", "subagent"), "agent"),
        "question": "ask",
    }

    @staticmethod
    def recognise(record: Fields) -> Match:
        info = record.get("info")
        is_export = isinstance(info, dict) and "id" in info and "time" in info
        return Match.SURE if is_export and isinstance(record.get("messages"), list) else Match.NO

    @staticmethod
    def facts(record: Fields) -> Iterator[Fact]:
        opened = _time(as_object(record.get("info")), "created") or 0.0
        for message in map(as_object, as_list(record.get("messages"))):
            info = _info(message)
            parts = list(map(as_object, as_list(message.get("parts"))))
            name, time = as_id(info.get("id")), _time(info, "created")
            # A fork copies its parent's messages under new ids, but with their old times.
            if not name or (time and time < opened):
                continue
            if info.get("role") == "user":
                yield from _user_facts(name, time, parts)
            elif info.get("role") == "assistant":
                yield from _assistant_facts(name, time, info, parts)
            else:
                yield from _version_2_facts(name, time, info)

    def read(self, record: Fields) -> None:
        info = as_object(record["info"])
        draft = self.own_draft(as_id(info.get("id")))
        part, title = draft.part, first_text(info, "title") or ""
        part.cwd = first_text(as_object(info.get("location")) or info, "directory")
        part.client_version = first_text(info, "version")
        part.parent = as_id(as_object(info.get("fork")).get("sessionID"))
        part.opened, part.launcher = _time(info, "created"), as_id(info.get("parentID"))
        part.title = None if title.startswith(("New session - ", "Child session - ")) else title
        self.add_facts(draft, self.facts(record))
        infos = (_info(as_object(message)) for message in record["messages"])
        if unknown := sum(not (i.get("id") and first_text(i, "role", "type")) for i in infos):
            self.recorder.report(f"{unknown} messages of {part.session} are of no known shape.")
            part.is_partial = True


class OpenCodeStore(DatabaseFormat):
    """The database, or one session's file in `storage/session/<project>/`."""

    name, agent = "opencode-store", "opencode"
    hidden_folders = (".local",)
    schemas = (("session", "message", "part"), ("session_message",))

    @staticmethod
    def default_folders() -> list[str]:
        data = os.environ.get("XDG_DATA_HOME") or os.path.join("~", ".local", "share")
        folder = os.path.join(os.path.expanduser(data), "opencode")
        moved = os.environ.get("OPENCODE_DB", ":memory:")
        return [folder] if moved in ("", ":memory:") else [folder, os.path.join(folder, moved)]

    @staticmethod
    def ignored(folder: str, names: Collection[str]) -> Collection[str]:
        above, name = os.path.split(folder)
        if name == ".local":
            return {*names} - {"share"}
        if name == "share" and above.endswith(".local"):
            return {*names} - {"opencode"}
        if name == "storage" and "session" in names and "message" in names:
            return {*names} - {"session"}  # Each session's file leads to the rest.
        is_home = "opencode.db" in names or (name == "opencode" and "storage" in names)
        return _NO_LOGS if is_home else ()

    @classmethod
    def recognise(cls, path: str, head: bytes) -> bool:
        return _is_session_file(path) or super().recognise(path, head)

    @staticmethod
    def companions(path: str) -> list[str]:
        if not _is_session_file(path):
            return []
        own = Path(path)
        messages = sorted((own.parents[2] / "message" / own.stem).glob("*.json"))
        # Parts are many. A message is saved again when it ends, so only the last one's can be new.
        parts = (own.parents[2] / "part" / messages[-1].stem).glob("*.json") if messages else ()
        return [*map(str, messages), *map(str, parts)]

    @classmethod
    def read(cls, path: str, recorder: Recorder) -> None:
        export = OpenCodeExport(recorder)
        for session in _stored_sessions(path, recorder):
            recorder.clock = 0.0
            export.read(session)

    @staticmethod
    def texts(path: str) -> Iterator[Text]:
        for session in _stored_sessions(path, Recorder(path)):
            yield from OpenCodeExport.texts(session)


def _time(fields: Fields, name: str) -> float | None:
    return seconds(as_object(fields.get("time")).get(name))


def _info(message: Fields) -> Fields:
    """Version 1 has `info` beside `parts`. In version 2 a message is one object."""
    return as_object(message.get("info")) or message


def _words(parts: list[Fields]) -> list[str]:
    """Synthetic text is the client's, such as the content of a file that was mentioned."""
    own = (part for part in parts if part.get("type") == "text" and not part.get("synthetic"))
    return [text for part in own if (text := first_text(part, "text"))]


def _user_facts(name: str, time: float | None, parts: list[Fields]) -> Iterator[Fact]:
    for part in parts:
        if part.get("type") == "compaction":
            trigger = "auto" if part.get("auto") else "manual"
            yield format.Happened(name, time, "compaction", trigger)
    commands = [first_text(p, "prompt") or "" for p in parts if p.get("type") == "subtask"]
    if words := _words(parts) or commands:
        yield format.Asked(name, time, words)


def _assistant_facts(
    name: str, time: float | None, info: Fields, parts: list[Fields]
) -> Iterator[Fact]:
    # Early versions put several requests in one message, whose own tokens are only the last's.
    requests: list[list[Fields]] = [[]]
    for part in parts:
        if part.get("type") == "step-start" and _finish(requests[-1]):
            requests.append([])
        requests[-1].append(part)
    model, ended = first_text(info, "modelID"), _time(info, "completed")
    for place, request in enumerate(requests):
        reply = f"{name}-{place + 1}" if place else name
        usage = _finish(request) or ({} if place else info)
        tokens = _tokens(as_object(usage.get("tokens")), model, is_old=True)
        is_cut = not any(tokens) and any(part.get("type") == "step-start" for part in request)
        if any(tokens) or is_cut:
            starts = (_time(as_object(p.get("state")) or p, "start") for p in request)
            began = next(filter(None, starts), time) if place else time
            cost = dollars(usage.get("cost"))
            yield format.Replied(reply, began, ended, model, tokens, cost, is_cut)
        if (words := _words(request)) and info.get("summary") is not True:
            said = next(filter(None, (_time(part, "end") for part in request)), time)
            yield format.Answered(reply, said, "\n".join(words))
        for part in request:
            if part.get("type") == "tool":
                yield from _call_facts(part, time)
    if error := as_object(info.get("error")):
        if error.get("name") == "MessageAbortedError":
            yield format.Happened(name, ended or time, "interrupt")
        else:
            reason = first_text(as_object(error.get("data")), "message")
            yield format.Happened(name, ended or time, "api_error", reason)


def _finish(parts: list[Fields]) -> Fields:
    return next((part for part in parts if part.get("type") == "step-finish"), {})


def _tokens(usage: Fields, model: str | None, *, is_old: bool) -> format.Tokens:
    """Only a total shows if the output lacks reasoning. An old output did so only for Gemini."""
    cache = as_object(usage.get("cache"))
    fresh, output = count(usage.get("input")), count(usage.get("output"))
    read, written = count(cache.get("read")), count(cache.get("write"))
    total, is_apart = count(usage.get("total")), not is_old or "gemini" in (model or "")
    if total > fresh + output + read + written if total else is_apart:
        output += count(usage.get("reasoning"))
    return fresh, output, read, written


def _call_facts(part: Fields, time: float | None) -> Iterator[Fact]:
    # Not `callID`, which some providers number anew in each reply.
    name, state = as_id(part.get("id")) or as_id(part.get("callID")), as_object(part.get("state"))
    if not name:
        return
    tool, details = first_text(part, "tool") or "unknown", as_object(state.get("metadata"))
    yield format.Called(name, _time(state, "start") or time, tool, as_object(state.get("input")))
    if state.get("status") not in ("completed", "error"):
        return
    text = first_text(state, "error", "output") or ""
    outcome: Outcome = "ok" if state["status"] == "completed" and tool != "invalid" else "failed"
    yield format.Returned(
        name,
        _time(state, "end"),
        _told_by_text(outcome, tool, text),
        text,
        exit_code(details.get("exit")),
        first_text(details, "diff") if tool == "edit" else None,
        as_id(details.get("sessionId")),
    )


def _told_by_text(outcome: Outcome, tool: str, text: str) -> Outcome:
    """Version 1 says only in words that a call was stopped, and so does version 2's copy of it."""
    if outcome == "failed" and text.removeprefix("Error: ").startswith(_REFUSED):
        return "refused"
    is_aborted = tool == "bash" and "User aborted the command" in text[-200:]
    is_cancelled = is_aborted or (outcome == "failed" and text.startswith(_CANCELLED))
    return "cancelled" if is_cancelled else outcome


def _version_2_facts(name: str, time: float | None, message: Fields) -> Iterator[Fact]:
    kind, ended = message.get("type"), _time(message, "completed")
    content = list(map(as_object, as_list(message.get("content"))))
    if kind == "user":
        yield format.Asked(name, time, [first_text(message, "text") or ""])
    elif kind == "compaction" and message.get("status") == "completed":
        yield format.Happened(name, time, "compaction", first_text(message, "reason"))
    model = first_text(as_object(message.get("model")), "id")
    # A copy of version 1's message has its counts as they were, but no total and no version.
    is_old = time is not None and time < _REASONING_APART_SINCE
    tokens = _tokens(as_object(message.get("tokens")), model, is_old=is_old)
    if any(tokens) or content:
        cost = dollars(message.get("cost"))
        yield format.Replied(name, time, ended, model, tokens, cost, not any(tokens))
    if words := _words(content):
        yield format.Answered(name, time, "\n".join(words))
    for place, part in enumerate(content):
        if part.get("type") == "tool":
            # Not the call's `id`, which some providers number anew in each reply.
            yield from _version_2_call(f"{name}-{place + 1}", part, time)
    if kind == "assistant" and (error := as_object(message.get("error"))):
        if error.get("type") == "aborted":
            yield format.Happened(name, ended or time, "interrupt")
        else:
            yield format.Happened(name, ended or time, "api_error", first_text(error, "message"))


def _version_2_call(name: str, part: Fields, time: float | None) -> Iterator[Fact]:
    state, tool = as_object(part.get("state")), first_text(part, "name") or "unknown"
    details, error = as_object(state.get("metadata")), as_object(state.get("error"))
    yield format.Called(name, _time(part, "created") or time, tool, as_object(state.get("input")))
    if state.get("status") not in ("completed", "error"):
        return
    output = "\n".join(_words(list(map(as_object, as_list(state.get("content"))))))
    text = first_text(error, "message") or output
    failure = _OUTCOMES.get(first_text(error, "type"), "failed")
    edits = map(as_object, as_list(details.get("files")) if tool == "edit" else ())
    yield format.Returned(
        name,
        _time(part, "completed"),
        _told_by_text("ok" if state["status"] == "completed" else failure, tool, text),
        text,
        exit_code(details.get("exit")),
        next((first_text(edit, "patch") for edit in edits), None),
        as_id(details.get("sessionID") or details.get("sessionId")),
    )


def _is_session_file(path: str) -> bool:
    if not os.path.basename(path).startswith("ses_"):
        return False
    storage, name = os.path.split(os.path.dirname(os.path.dirname(path)))
    return name == "session" and os.path.isdir(os.path.join(storage, "message"))


def _stored_sessions(path: str, recorder: Recorder) -> Iterator[Fields]:
    """Each session in the shape of its export."""
    read = _session_in_files if _is_session_file(path) else _sessions_in_database
    for info, messages in read(path, recorder):
        messages.sort(key=lambda message: _time(_info(message), "created") or 0.0)
        yield {"info": info, "messages": messages}


def _parsed(data: bytes | None, name: object, recorder: Recorder) -> Fields:
    value = loaded(data or b"")
    if not isinstance(value, dict):
        recorder.report(f"The record {name} is not a JSON object.")
    return as_object(value)


def _session_in_files(path: str, recorder: Recorder) -> Iterator[tuple[Fields, list[Fields]]]:
    def in_folder(kind: str, owner: str) -> dict[str, Fields]:
        files = sorted((own.parents[2] / kind / owner).glob("*.json"))
        return {file.stem: _parsed(file.read_bytes(), file.name, recorder) for file in files}

    own = Path(path)
    messages = [
        {"info": info, "parts": list(in_folder("part", name).values())}
        for name, info in in_folder("message", own.stem).items()
    ]
    yield {"id": own.stem} | _parsed(own.read_bytes(), own.name, recorder), messages


def _sessions_in_database(path: str, recorder: Recorder) -> Iterator[tuple[Fields, list[Fields]]]:
    def objects(query: str, session: str) -> Iterator[Fields]:
        """The JSON in each row, with its other columns."""
        for row in map(dict, store.rows(query, session)):
            yield _parsed(row.pop("data"), row.get("id") or row.get("owner"), recorder) | row

    def by_owner(query: str, session: str) -> dict[str, list[Fields]]:
        parts: dict[str, list[Fields]] = {}
        for part in objects(query, session):
            parts.setdefault(part["owner"], []).append(part)
        return parts

    with opening.open_database(path) as store:
        tables, infos = store.tables(), dict[str, Fields]()
        has_1, has_2 = "part" in tables, "session_v2" in tables or "part" not in tables
        for table in ["session"] * has_1 + ["session_v2"] * has_2:
            for row in map(dict, store.rows(_SESSIONS.format(table))):
                infos[row["id"]] = row | {"time": {"created": row["time_created"]}}
        for name, info in infos.items():
            found: dict[str, Fields] = {}
            if has_2:
                parts = by_owner(_PARTS_2, name) if "session_part" in tables else {}
                for one in objects(_MESSAGES_2, name):
                    found[one["id"]] = one | {"content": parts.get(one["id"]) or one.get("content")}
            if has_1:  # Version 2 copies these messages under their ids, but not all they say.
                parts = by_owner(_PARTS, name)
                for one in objects(_MESSAGES, name):
                    found[one["id"]] = {"info": one, "parts": parts.get(one["id"], [])}
            yield info, list(found.values())
