"""GitHub Copilot CLI's sessions: their events, their todo lists, and their requests' tokens."""

import os
import re
from bisect import bisect_right
from collections.abc import Collection, Iterator
from operator import ge
from typing import ClassVar

from msgspec import field
from msgspec.structs import replace

from nbtasks.core.tool_values import Fields, as_id, as_object, first_text
from nbtasks.logs.decoding import format, opening
from nbtasks.logs.decoding.format import DatabaseFormat, Fact, FactFormat, FactState, Match
from nbtasks.logs.decoding.recorder import PartDraft, Recorder
from nbtasks.logs.decoding.values import count, exit_code, kept, seconds
from nbtasks.logs.rows import TASK_FILES, MarkRow, Outcome, Part, ReplyRow, ToolKind

_EVENT = re.compile(
    r"abort|(?:assistant|hook|permission|session|skill|subagent|system|tool|user)\.\w+"
)
_OUTCOMES: dict[str | None, Outcome] = {
    "denied": "refused",
    "rejected": "refused",
    "aborted": "cancelled",
    "cancelled": "cancelled",
}
# Early versions log a prompt as it was sent, with these after it.
_ADDED = re.compile(r"\n\n<(?:current_datetime|reminder)>")
_EXIT_CODE = re.compile(r"with exit code (-?\d{1,9})>\s*\Z")
_STATUSES = {"done": "completed", "in_progress": "in_progress"}
_KINDS = ("input", "output", "cache_read", "cache_write")
_REQUESTS = "assistant_usage_events"
_TODOS = "SELECT id, title, description, status FROM todos ORDER BY rowid"
_BLOCKERS = "SELECT todo_id, depends_on FROM todo_deps"


class _CopilotState(FactState):
    model: str | None = None
    has_usage_records: bool = False
    # The places of the session's start and of its latest shutdown.
    opened_at: float = 0.0
    closed_at: float = 0.0
    questions: dict[str, float | None] = field(default_factory=dict)  # When each was put.


class CopilotEvents(FactFormat[_CopilotState]):
    name, agent = "copilot-cli", "copilot-cli"
    state_type = _CopilotState
    record_keys = (("type", "data", "parentId"),)
    hidden_folders = (".copilot",)
    tools: ClassVar[dict[str, ToolKind]] = {
        **dict.fromkeys(("bash", "powershell"), "shell"),
        "view": "read",
        **dict.fromkeys(("glob", "grep", "rg"), "search"),
        **dict.fromkeys(("create", "edit", "str_replace_editor"), "edit"),
        "apply_patch": "patch",
        "task": "agent",
        "ask_user": "ask",
    }

    @staticmethod
    def default_folders() -> list[str]:
        return [_in_home("session-state")]

    @staticmethod
    def ignored(folder: str, names: Collection[str]) -> Collection[str]:
        above, name = os.path.split(folder)
        if name == ".copilot":
            return {*names} - {"session-state", "session-store.db"}
        return {*names} - {"events.jsonl", "session.db"} if above.endswith("session-state") else ()

    @staticmethod
    def rest_of_session(path: str) -> list[str]:
        folder, name = os.path.split(path)
        return [os.path.join(folder, "session.db")] if name == "events.jsonl" else []

    @staticmethod
    def recognise(record: Fields) -> Match:
        if "id" not in record or not isinstance(record.get("data"), dict) or "run_id" in record:
            return Match.NO
        if not _EVENT.fullmatch(first_text(record, "type") or ""):
            return Match.NO
        return Match.SURE if "parentId" in record else Match.LIKELY

    @staticmethod
    def facts(record: Fields) -> Iterator[Fact]:
        kind, data = record["type"], record["data"]
        name, time = as_id(record.get("id")) or "", seconds(record.get("timestamp"))
        call, text = as_id(data.get("toolCallId")), first_text(data, "content") or ""
        if kind == "user.message":
            # The client and other agents also speak in the user's name.
            is_own = data.get("source") in (None, "user") and not _agent(record)
            if is_own and not data.get("isAutopilotContinuation"):
                typed = text if "transformedContent" in data else _ADDED.split(text, maxsplit=1)[0]
                yield format.Asked(name, time, [typed], data.get("delivery") == "steering")
        elif kind == "assistant.message" and text:
            yield format.Answered(name, time, text)
        elif kind == "tool.execution_start" and call:
            given = data.get("arguments")
            given = as_object(given) or ({"input": given} if isinstance(given, str) else {})
            yield format.Called(call, time, first_text(data, "toolName") or "unknown", given)
        elif kind == "tool.execution_complete" and call:
            yield _result(call, time, data)
        elif kind == "abort":
            yield format.Happened(name, time, "interrupt")
        elif kind == "session.error":
            yield format.Happened(name, time, "api_error", first_text(data, "message"))
        elif kind == "session.compaction_complete" and data.get("success") is not False:
            yield format.Happened(name, time, "compaction", first_text(data, "trigger"))

    def read(self, record: Fields) -> None:
        kind, data, agent = record["type"], record["data"], _agent(record)
        draft = self.own_draft(as_id(data.get("sessionId")) if kind == "session.start" else None)
        state, time = draft.state, seconds(record.get("timestamp"))
        call = as_id(data.get("toolCallId")) or ""
        self.add_facts(draft, [*_usage(state, record, time), *self.facts(record)], agent)
        if kind == "subagent.started" and call in draft.calls:
            draft.calls[call].link = as_id(record.get("agentId")) or call
        elif kind == "permission.requested":
            state.questions[as_id(data.get("requestId")) or ""] = time
        elif kind == "permission.completed":
            draft.add_wait(state.questions.pop(as_id(data.get("requestId")) or "", None), time)
        elif kind == "session.shutdown":
            _add_remainders(draft, record)
        elif kind.startswith("session.") and not agent:
            _read_setting(draft, kind, data, time)


def _in_home(name: str) -> str:
    home = os.environ.get("COPILOT_HOME") or os.path.join("~", ".copilot")
    return os.path.join(os.path.expanduser(home), name)


def _agent(record: Fields) -> str | None:
    """Older versions know a subagent only by the call that launched it."""
    return as_id(record.get("agentId")) or as_id(record["data"].get("parentToolCallId"))


def _read_setting(
    draft: PartDraft[_CopilotState], kind: str, data: Fields, time: float | None
) -> None:
    part, state = draft.part, draft.state
    state.model = first_text(data, "newModel", "selectedModel") or state.model
    if kind == "session.start":
        context, state.opened_at = as_object(data.get("context")), draft.recorder.tick(time)
        part.cwd, part.branch = first_text(context, "cwd"), first_text(context, "branch")
        part.opened, part.client_version = time, first_text(data, "copilotVersion")
    elif kind == "session.title_changed":
        part.title = first_text(data, "title")


def _result(call: str, time: float | None, data: Fields) -> format.Returned:
    result, error = as_object(data.get("result")), as_object(data.get("error"))
    text = first_text(result, "content") or first_text(error, "message") or ""
    failure = _OUTCOMES.get(first_text(error, "code"), "failed")
    code = exit_code(as_object(data.get("shellExecution")).get("exitCode"))
    if code is None and (found := _EXIT_CODE.search(text[-100:])):
        code = int(found[1])
    shown = first_text(result, "detailedContent") or ""
    is_one_diff = shown.lstrip().startswith("diff --git") and shown.count("\ndiff --git") <= 1
    outcome = "ok" if data.get("success") is True else failure
    return format.Returned(call, time, outcome, text, code, shown if is_one_diff else None)


def _tokens(usage: Fields) -> format.Tokens:
    read, written = count(usage.get("cacheReadTokens")), count(usage.get("cacheWriteTokens"))
    fresh = max(count(usage.get("inputTokens")) - read - written, 0)
    return fresh, count(usage.get("outputTokens")), read, written


def _usage(state: _CopilotState, record: Fields, time: float | None) -> Iterator[Fact]:
    """Newer versions record each request. Older ones give a reply only its output tokens."""
    kind, data, name = record["type"], record["data"], as_id(record.get("id")) or ""
    if kind == "session.usage_record":
        state.has_usage_records, usage = True, as_object(data.get("usage"))
        yield format.Replied(name, time, time, first_text(usage, "model"), _tokens(usage))
    elif kind == "assistant.message" and "outputTokens" in data and not state.has_usage_records:
        model = first_text(data, "model") or (None if _agent(record) else state.model)
        yield format.Replied(name, time, time, model, _tokens(data), is_partial=True)
    elif kind == "tool.execution_complete" and not _agent(record):
        state.model = first_text(data, "model") or state.model


def _add_remainders(draft: PartDraft[_CopilotState], record: Fields) -> None:
    """A row for what the totals at a shutdown have beyond the replies."""
    part, state, at = draft.part, draft.state, draft.recorder.tick(None)
    metrics = as_object(record["data"].get("modelMetrics"))
    run = [reply for reply in part.replies if reply.at > state.closed_at]
    for reply in run if len(metrics) == 1 else ():
        reply.model = next(iter(metrics))
    # A reply that names no model is in one of the totals, and nothing says which.
    unplaced = {reply.id for reply in run if metrics and reply.model not in metrics}
    part.replies = [reply for reply in part.replies if reply.id not in unplaced]
    # The tokens of several prompts cannot be shared out, so they go before the first of all.
    is_one_prompt = sum(prompt.at > state.closed_at for prompt in part.prompts) <= 1
    is_replied = part.replies and part.replies[-1].at > state.closed_at
    time = part.replies[-1].time if is_replied else seconds(record.get("timestamp"))
    for model, metric in metrics.items():
        total = _tokens(as_object(as_object(metric).get("usage")))
        counted = _sum(part.replies, model)
        if not all(map(ge, total, counted)):  # This version starts from 0 on a resume.
            counted = _sum(run, model)
        if any(rest := [max(a - b, 0) for a, b in zip(total, counted, strict=True)]):
            place = at if is_one_prompt else state.opened_at
            row = ReplyRow(f"rest-{record['id']}-{model}", None, place, time, time, model)
            row.input, row.output, row.cache_read, row.cache_write = rest
            row.is_rest, row.branch = True, part.branch
            draft.add_reply(row)
    part.replies.sort(key=lambda reply: reply.at)
    state.closed_at = at


def _sum(replies: list[ReplyRow], model: str) -> list[int]:
    own = [reply for reply in replies if reply.model == model]
    return [sum(getattr(reply, kind) for reply in own) for kind in _KINDS]


class CopilotTodos(DatabaseFormat):
    """The list in a session's `session.db`: its last state, with no history."""

    name, agent, source = "copilot-todos", "copilot-cli", TASK_FILES
    schemas = (("todos", "todo_deps"),)

    @classmethod
    def read(cls, path: str, recorder: Recorder) -> None:
        with opening.open_database(path) as store:
            todos, edges = list(store.rows(_TODOS)), list(store.rows(_BLOCKERS))
        blockers: dict[object, list[object]] = {}
        for blocked, blocker in edges:
            blockers.setdefault(blocked, []).append(blocker)
        tasks = [
            {"id": key, "subject": title, "description": description}
            | {"status": _STATUSES.get(status, "pending"), "blockedBy": blockers.get(key, [])}
            for key, title, description, status in todos
        ]
        if tasks:
            session = os.path.basename(os.path.dirname(recorder.path))
            cls.part(recorder, session).marks.append(MarkRow("", "files", 0.0, None, kept(tasks)))


class CopilotUsage(DatabaseFormat):
    """`session-store.db`, in which newer versions keep the tokens of each request."""

    name, agent = "copilot-usage", "copilot-cli"
    schemas = ((_REQUESTS,), ("sessions", "turns", "checkpoints"))

    @staticmethod
    def default_folders() -> list[str]:
        return [_in_home("session-store.db")]

    @classmethod
    def read(cls, path: str, recorder: Recorder) -> None:
        with opening.open_database(path) as store:
            if _REQUESTS not in store.tables():
                return
            folders = {row["id"]: row["cwd"] for row in store.rows("SELECT id, cwd FROM sessions")}
            for row in map(dict, store.rows(f"SELECT * FROM {_REQUESTS} ORDER BY id")):
                if session := as_id(row.get("session_id")):
                    part = cls.part(recorder, session)
                    part.cwd = as_id(folders.get(session))
                    part.replies.append(_stored_reply(row, recorder))
                else:
                    recorder.report(f"The request {row['id']} names no session.")


def _stored_reply(row: Fields, recorder: Recorder) -> ReplyRow:
    name, time = f"{row['session_id']}-request-{row['id']}", seconds(row.get("created_at"))
    agent, model = as_id(row.get("agent_id")), first_text(row, "model")
    given, output, read, written = (count(row.get(f"{kind}_tokens")) for kind in _KINDS)
    reply = ReplyRow(name, agent, time or recorder.tick(None), time, time, model)
    reply.input, reply.output = max(given - read - written, 0), output
    reply.cache_read, reply.cache_write, reply.is_partial = read, written, not given
    return reply


def with_stored_usage(parts: list[Part]) -> list[Part]:
    """One session's parts, with the store's requests moved into those that its events gave."""
    logs = [part for part in parts if part.format == CopilotEvents.name]
    stored = {r.id: r for part in parts if part.format == CopilotUsage.name for r in part.replies}
    if not (logs and stored):
        return parts
    for log in logs:
        _add_requests(log, list(stored.values()))
    return [part for part in parts if part.format != CopilotUsage.name]


def _add_requests(log: Part, requests: list[ReplyRow]) -> None:
    """The two share no id. A request is the reply with its output that is nearest in time."""
    by_output: dict[int, list[ReplyRow]] = {}
    for reply in log.replies:
        if not reply.is_rest:
            by_output.setdefault(reply.output, []).append(reply)
    rests, asked = [r for r in log.replies if r.is_rest], [p.time or 0 for p in log.prompts]
    for request in requests:
        if same := by_output.get(request.output):
            reply = same.pop(min(range(len(same)), key=lambda n: abs(same[n].at - request.at)))
        else:
            reply = replace(request, branch=log.branch, **dict.fromkeys(_KINDS, 0))
            log.replies.append(reply)
        reply.model, reply.is_partial = request.model, reply.is_partial and request.is_partial
        # The total at the end of the request's run has these tokens too.
        began = asked[place - 1] if (place := bisect_right(asked, reply.time or 0)) else 0
        rest = next((r for r in rests if r.model == reply.model and (r.time or 0) >= began), None)
        for kind in _KINDS:
            gained = max(getattr(request, kind) - getattr(reply, kind), 0)
            setattr(reply, kind, getattr(reply, kind) + gained)
            if rest:
                setattr(rest, kind, max(getattr(rest, kind) - gained, 0))
    log.replies = [r for r in log.replies if not r.is_rest or r.context or r.output]
    log.replies.sort(key=lambda reply: reply.at)
