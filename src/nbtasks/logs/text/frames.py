"""What is built on request: whole calls, changes, messages, results, refusals and subagents."""

import difflib
import re
from collections.abc import Iterator
from math import isnan
from typing import Any, NamedTuple

import pyarrow as pa

from nbtasks.core.gc_pause import gc_paused
from nbtasks.core.tool_values import Fields, as_list, as_object, first_text
from nbtasks.frames.schema import TOKENS
from nbtasks.logs import limits
from nbtasks.logs.decoding.format import Text, prefixed
from nbtasks.logs.history.attribution import launches
from nbtasks.logs.rows import CallRow, NoteRow, Part, PromptRow, ReplyRow
from nbtasks.logs.tables.batch import reply_costs, texts
from nbtasks.logs.text.reader import Lines, Place, Row, SessionRows, TextReader, Values, said
from nbtasks.meter.prices import RATES

_PATCHED_FILE = re.compile(r"^\*\*\* (?:\w+ File: (.+)|End Patch.*)\n?", re.M)
_COMMITS = re.compile(r"\bgit\b[^\n|;&]*\b(?:commit|cherry-pick|revert)\b")
_COMMITTED = re.compile(r"^\[(?:detached HEAD|\S+)(?: \(root-commit\))? ([0-9a-f]{7,40})\] ", re.M)
_LISTED = re.compile(r"^([0-9a-f]{7,40}) (?:\(HEAD[^)]*\) )?(.+)", re.M)
_OPENS_REQUEST = re.compile(r"\b(?:gh\s+pr|glab\s+mr)\s+create\b")
_REQUEST = re.compile(r"^https?://\S+/(?:pull|merge_requests)/\d+(?=\s*$)", re.M)
_ENDINGS = {"killed": "cancelled", "stopped": "cancelled", "failed": "failed"}


class FullCall(NamedTuple):
    """A tool call in full. `output` is None with no result, and `diff` unless it edited files."""

    call_id: str
    tool: str
    input: dict[str, Any]
    output: str | None
    diff: str | None


class _Fetched:
    """The text that was found for one call."""

    def __init__(self, call: CallRow) -> None:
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

    def whole(self) -> FullCall:
        diff = "\n".join(f"--- {p}\n+++ {p}\n{lines}" for p, lines in self.diffs().items())
        return FullCall(self.call.id, self.call.tool, self.input, self.output, diff or None)

    def diffs(self) -> dict[str, str]:
        """By file: as the client logged them, or else as the input asked for them."""
        files = self.call.files or []
        logged = {text.file or "".join(files[:1]): text.value for text in self.of("diff")}
        return logged or (_asked_diffs(self.input, files[0]) if files else {})


def _fetch_calls(
    reader: TextReader, wanted: list[tuple[SessionRows, list[CallRow]]], lines: Lines | None = None
) -> dict[int, _Fetched]:
    """The text of these calls, by the `id()` of each."""
    found = {id(call): _Fetched(call) for _, calls in wanted for call in calls}
    for owner, text in reader.texts(wanted, lines):
        found[id(owner.row)].texts.append(text)
    return found


def call_texts(reader: TextReader, only: str | None = None) -> dict[str, FullCall]:
    """One session's calls by id, or `only` one, without those whose text is lost."""
    wanted = [
        (session, [call for call in session.part.calls if call.tool and only in (None, call.id)])
        for sessions in reader.batches()
        for session in sessions
    ]
    # A slow command has output between its first line and its last.
    ends = [n or 1 for _, own in wanted for c in own for n in (c.line, c.end_line or c.line)]
    lines = Lines(range(min(ends, default=1), max(ends, default=1) + 1))
    found = _fetch_calls(reader, wanted, lines).values()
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


def changes(reader: TextReader, sessions: list[SessionRows]) -> Iterator[Values]:
    wanted = [(s, list(filter(_may_change, s.part.calls))) for s in sessions]
    fetched = _fetch_calls(reader, wanted)
    for session, calls in wanted:
        seen = set()
        for call in calls:
            text = fetched[id(call)]
            if call.files and call.outcome == "ok":
                yield from (session.keys_of(call) | edit for edit in _edits(text))
            for kind, ref in _commits_and_requests(text):
                if ref not in seen:
                    seen.add(ref)
                    yield session.keys_of(call) | {"kind": kind, "ref": ref}
        for note in session.part.notes:
            if note.kind == "pull_request" and note.detail not in seen:
                yield session.keys_of(note) | {"kind": note.kind, "ref": note.detail}


def _may_change(call: CallRow) -> bool:
    if call.files or call.kind != "shell":
        return bool(call.files) and call.outcome == "ok"
    summary = call.summary or ""
    is_cut = len(summary) >= limits.SUMMARY_CHARACTERS
    return is_cut or bool(_COMMITS.search(summary) or _OPENS_REQUEST.search(summary))


def _edits(text: _Fetched) -> Iterator[Values]:
    diffs = text.diffs()
    for path in diffs or text.call.files or ():
        edit: Values = {"kind": "edit", "ref": path}
        if diffs.get(path):
            signs = [line[:1] for line in diffs[path].split("\n")]
            edit |= {"lines_added": signs.count("+"), "lines_removed": signs.count("-")}
        yield edit


def _commits_and_requests(text: _Fetched) -> Iterator[tuple[str, str]]:
    """A commit counts also if a later part of its command failed, such as the push."""
    command, output = " ".join(strings_in(text.input)), text.output or ""
    commits = bool(_COMMITS.search(command))
    hashes = _COMMITTED.findall(output) if commits else []
    hashes = hashes or [commit.value for commit in text.of("commit")]
    hashes = hashes or (_listed_commits(command, output) if commits else [])
    yield from (("commit", sha) for sha in hashes)
    yield from (("pull_request", request.value) for request in text.of("pull_request"))
    if _OPENS_REQUEST.search(command) and "already exists" not in output:
        yield from (("pull_request", url) for url in _REQUEST.findall(output))


def _listed_commits(command: str, output: str) -> list[str]:
    """A quiet commit shows in `git log --oneline`, beside the subject that the command gave it."""
    hashes: dict[str, str] = {}
    for sha, subject in _LISTED.findall(output):
        if subject in command and re.search(rf"""["'\n]{re.escape(subject)}["'\n]""", command):
            hashes.setdefault(subject, sha)  # An older commit may have the same subject.
    return list(reversed(hashes.values()))


def messages(reader: TextReader, sessions: list[SessionRows]) -> Iterator[Values]:
    found = reader.texts((session, said(session)) for session in sessions)
    fetched = {id(owner.row): text.value for owner, text in found}
    for session in sessions:
        rows: list[Row] = [*session.part.prompts, *session.part.notes]
        for row in rows:
            text = fetched.get(id(row)) or (row.text if isinstance(row, PromptRow) else None)
            if text and not text.isspace():
                role = (row.detail or "assistant") if isinstance(row, NoteRow) else "user"
                yield session.keys_of(row) | {"role": role, "text": text}


def with_results(reader: TextReader, tasks: pa.Table) -> pa.Table:
    """The tasks, with what the agent said about each finished one as its `result`."""
    names = ("result_path", "result_id", "result_line", "result_time", "result_offset")
    files: dict[str, dict[str, Place[list[int]]]] = {}
    columns = (tasks[name].to_pylist() for name in names)
    for number, (path, note, line, time, offset) in enumerate(zip(*columns, strict=True)):
        if path:
            place: Place[list[int]] = Place([], "assistant", note, line, time, offset)
            files.setdefault(path, {}).setdefault(note, place).row.append(number)
    results = tasks["result"].to_pylist()
    for path, places in files.items():
        for numbers, text in reader.fetch(path, places.values()):
            for number in numbers:
                results[number] = text.value.strip() or None
    # An archive that was made without text has lost nothing, and no log could have changed.
    reader.losses = {path: loss for path, loss in reader.losses.items() if reader.is_read(path)}
    return tasks.set_column(tasks.column_names.index("result"), "result", texts(results))


@gc_paused()
def with_reasons(reader: TextReader, incidents: pa.Table) -> pa.Table:
    """The incidents, with its reason as the `detail` of each refusal that has one."""
    reasons = {}
    for sessions in reader.batches():
        refused = [(s, [c for c in s.part.calls if c.outcome == "refused"]) for s in sessions]
        fetched = _fetch_calls(reader, refused)
        for session, calls in refused:
            for call in calls:
                reason = session.own_words(fetched[id(call)].output or "").strip()
                reasons["refusal", session.part.session, call.id] = reason
    columns = (incidents[name].to_pylist() for name in ("detail", "kind", "session_id", "call_id"))
    details = [reasons.get(row[1:]) or row[0] for row in zip(*columns, strict=True)]
    return incidents.set_column(incidents.column_names.index("detail"), "detail", texts(details))


def subagents(reader: TextReader, sessions: list[SessionRows]) -> Iterator[Values]:
    for session in sessions:
        part = session.part
        # Some clients log a subagent as a session of its own.
        own = {s.session: s for s in session.history.sessions if s.launcher == part.session}
        launched = launches(part)
        inside = {row.agent for row in part.calls} | {row.agent for row in part.replies}
        # A launch with no id in its result is listed under the agent that ran during it.
        named = {id(c) for agent, calls in launched.items() if agent in inside for c in calls}
        agents = [
            agent
            for agent in dict.fromkeys([*launched, *sorted(filter(None, inside)), *own])
            if agent in inside or agent in own or id(launched[agent][0]) not in named
        ]
        costs = reply_costs([part, *own.values()], reader.prices) if agents else {}
        for agent in agents:
            calls, replies = (
                _subagent_work(own[agent], None) if agent in own else _subagent_work(part, agent)
            )
            yield _subagent_row(session, agent, launched.get(agent, []), calls, replies, costs)


def _subagent_work(part: Part, agent: str | None) -> tuple[list[CallRow], list[ReplyRow]]:
    calls = [call for call in part.calls if call.agent == agent and call.tool]
    return calls, [reply for reply in part.replies if reply.agent == agent]


def _subagent_row(
    session: SessionRows,
    agent: str,
    launched: list[CallRow],
    calls: list[CallRow],
    replies: list[ReplyRow],
    costs: dict[int, float],
) -> Values:
    rows: list[CallRow | ReplyRow] = [*launched, *calls, *replies]
    times = [time for row in rows for time in (row.time, row.end_time) if time]
    row: Values
    if launched:
        first = launched[0]
        row = session.keys_of(first) | {"agent_type": first.agent_type}
        row |= {
            "description": first.summary,
            "status": _subagent_status(session, agent, launched[-1]),
        }
    else:
        row = session.keys(None, min((r.at for r in rows), default=0.0), None)
    has_run = bool(calls or replies) or any(call.is_error is False for call in launched)
    is_unnamed = bool(launched) and agent == launched[0].id and not (calls or replies)
    priced = [costs[id(reply)] for reply in replies if not isnan(costs[id(reply)])]
    row |= {
        "agent_id": None if is_unnamed else agent,
        "started_at": min(times, default=None),
        "ended_at": max(times, default=None) if row.get("status") != "running" else None,
        "cost_usd": sum(priced) if priced else None,
        "is_partial": len(priced) < len(replies)
        or any(reply.is_partial for reply in replies)
        or (has_run and not replies),
    }
    if calls or replies:
        row["n_tool_calls"] = len(calls)
        row["n_tool_errors"] = sum(bool(call.is_error) for call in calls)
    for column, kind in zip(TOKENS, RATES, strict=False) if replies else ():
        row[column.name] = sum(getattr(reply, kind) for reply in replies)
    return row


def _subagent_status(session: SessionRows, agent: str, launch: CallRow) -> str | None:
    if launch.outcome != "ok":
        return launch.outcome or "running"
    # An agent with a session of its own goes on after the call that started it.
    is_apart = agent in session.history or launch.tool == "spawn_agent"
    if not (is_apart or launch.job):
        return "completed"
    marks, job = session.part.marks, launch.job or agent
    ends = [m for m in marks if m.kind == "job_end" and m.data == job and m.at >= launch.at]
    if not ends:
        return None if is_apart else "running"
    stated = next((end.status for end in ends if end.status), "")
    return _ENDINGS.get(stated, "completed")
