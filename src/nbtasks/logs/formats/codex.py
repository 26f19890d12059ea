"""Codex's rollouts, with or without the `{type, payload}` wrapper: their rows and their text.

A fork or subagent may begin with a copy of its ancestors' lines, stamped with its own time. So
prompts and replies are named after their turn and content, and merging drops the copies.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator

from msgspec import field

from nbtasks.core.tool_values import Fields, as_id, as_list, as_object, first_text, result_text
from nbtasks.logs.decoding import recorder
from nbtasks.logs.decoding.format import JsonFormat, Match, Text, prefixed
from nbtasks.logs.decoding.recorder import PartDraft
from nbtasks.logs.decoding.values import count, scrubbed, seconds
from nbtasks.logs.formats import codex_calls
from nbtasks.logs.rows import CallRow, ReplyRow, ToolKind

# An agent's thread id or path, and its status: a word, or an object whose one key is the word.
Ending = tuple[str | None, object]

_ENDS = {"completed": "completed", "errored": "failed", "shutdown": "stopped"}
# What the client sends in place of an agent's final answer.
_NO_ANSWER = (
    ("Agent errored: ", "errored"),
    ("Agent shut down.", "shutdown"),
    ("Agent was not found.", "not_found"),
)
_NOTIFICATION = "<subagent_notification>"
CODEX_BOILERPLATE = (
    re.compile(
        r"\A(?:(?:Command: (?s:.*?)\n(?=Chunk ID:))?"
        r"(?:(?:Chunk ID:|Wall time|Exit code:|Process (?:exited|running) with|Command:"
        r"|Original token count:|Total output lines:|Script (?:completed|running|failed)"
        r"|Warning: truncated output)[^\n]*\n|Output:(?:\n+|\Z))+"
        r"|(?:exec command |patch |user )?rejected by user\Z)"
    ),
    re.compile(r"\nProcess exited with code -?\d+$", re.M),
)
# What a command returns to a script, which often prints it whole, as JSON.
_RESULT_KEYS = frozenset(
    ("chunk_id", "wall_time_seconds", "exit_code", "session_id", "original_token_count", "output")
)
_RESULT_START = re.compile(rf'^\{{\s*"(?:{"|".join(sorted(_RESULT_KEYS))})":', re.M)
CODEX_TOOLS: dict[str, ToolKind] = {
    **dict.fromkeys(("shell", "shell_command", "exec_command"), "shell"),
    "apply_patch": "patch",
    "spawn_agent": "agent",
    "request_user_input": "ask",
    "view_image": "read",
    "web_search": "search",
}
_WRAPPERS = (
    "session_meta",
    "response_item",
    "event_msg",
    "turn_context",
    "compacted",
    "token_usage_record",
)
# Codex writes these in the user's role.
_NOTICE = re.compile(
    r"\s*(?:# AGENTS\.md instructions|Warning: (?:apply_patch was|The maximum number of unified)"
    r"|</?(?:environment_context|user_instructions|turn_aborted|subagent_notification|skill|image"
    r"|recommended_plugins|user_action|user_shell_command|hook_prompt|goal_context"
    r"|codex_internal_context)[ >])"
)
_REQUEST = re.compile(r"^## My request(?: for Codex)?:\s*", re.M)
_SPAWNS = ("collab_agent_spawn_end", "sub_agent_activity", "SubAgentActivity")
_UUID_LENGTH = 36


class _RolloutState(codex_calls.CallState):
    model: str | None = None
    branch: str | None = None
    tier: str | None = None
    ancestors: list[str] = field(default_factory=list)  # The oldest is last.
    own_from: int = 0  # The ordinal of the first line that is no copy.
    turn: str | None = None
    is_working: bool = False  # The model has begun this turn, and not ended it.
    named: int = 0  # How many prompts and calls we have named in this turn.
    reply_at: float | None = None  # Where the reply that is under way began.
    uncounted_at: float | None = None  # Where the reply that still lacks its tokens began.
    uncounted_line: int | None = None
    total: tuple[int, int] = (0, 0)  # Input and output tokens so far.
    recorded: tuple[int, int] | None = None  # The latest usage record's, until a count repeats it.
    responses: list[str] = field(default_factory=list)
    threads: dict[str, str] = field(default_factory=dict)  # Of subagents, by their paths.


_Draft = PartDraft[_RolloutState]


class Codex(JsonFormat[_RolloutState]):
    name, agent = "codex", "codex"
    tools, state_type = CODEX_TOOLS, _RolloutState
    hidden_folders, boilerplate = (".codex",), CODEX_BOILERPLATE
    record_keys = (("payload",), ("call_id",))

    @staticmethod
    def default_folders() -> list[str]:
        home = os.path.abspath(os.path.expanduser(os.environ.get("CODEX_HOME") or "~/.codex"))
        return [os.path.join(home, name) for name in ("sessions", "archived_sessions")]

    @staticmethod
    def recognise(record: Fields) -> Match:
        if _is_wrapped(record):
            return Match.SURE
        is_old = _wrapper_for(record) or "record_type" in record
        return Match.LIKELY if is_old and "sessionId" not in record else Match.NO

    @staticmethod
    def texts(record: Fields) -> Iterator[Text]:
        item = record["payload"] if _is_wrapped(record) else record
        item = as_object(item.get("item")) if item.get("type") == "item_completed" else item
        kind, time = first_text(item, "type"), seconds(record.get("timestamp"))
        if kind in codex_calls.ENDINGS:
            yield from _ending_texts(item, time)
        elif kind != "message":
            yield from _call_texts(item, time)
        elif item.get("role") == "assistant":
            yield Text("assistant", result_text(item.get("content")), None, time)
        elif item.get("role") == "user":
            yield Text("user", recorder.prompt_text(own_requests(_blocks(item))), None, time)

    def read(self, record: Fields) -> None:
        is_wrapped, recorder = _is_wrapped(record), self.recorder
        kind = record["type"] if is_wrapped else _wrapper_for(record)
        if kind is None:
            return
        item, time = record["payload"] if is_wrapped else record, seconds(record.get("timestamp"))
        if kind == "session_meta":
            self._read_header(item, time)
            return
        draft, at = self.draft(None), recorder.tick(time)
        if 0 < count(record.get("ordinal")) < draft.state.own_from:
            return
        if kind == "response_item":
            _read_item(draft, item, at, time)
        elif kind == "event_msg":
            _read_event(draft, item, at, time)
        elif kind == "turn_context":
            draft.part.opened = draft.part.opened or time
            _read_settings(draft, item)
        elif kind == "token_usage_record":
            _read_usage(draft, item, at, time)
        elif kind == "compacted":
            draft.add_note("compaction", _stable_id(draft, kind, draft.state.total), at, time)

    def _read_header(self, header: Fields, time: float | None) -> None:
        self.recorder.tick(time)
        session = as_id(header.get("id"))
        spawn = as_object(as_object(header.get("source")).get("subagent")).get("thread_spawn")
        launcher = first_text({**as_object(spawn), **header}, "parent_thread_id")
        parent = first_text(header, "forked_from_id")
        older = [name for name in (parent or launcher,) if name]
        current = self.recorder.drafts.get((self.name, self.recorder.session))
        if current and session in current.state.ancestors:  # It is part of the copied history.
            current.state.ancestors += [n for n in older if n not in current.state.ancestors]
            return
        draft = self.draft(session)
        part, state = draft.part, draft.state
        part.parent, part.launcher = part.parent or parent, part.launcher or launcher
        part.opened = part.opened or time
        part.client_version = part.client_version or first_text(header, "cli_version")
        state.branch = first_text(as_object(header.get("git")), "branch") or state.branch
        part.branch = part.branch or state.branch
        state.ancestors = state.ancestors or older
        state.own_from = count(header.get("subagent_history_start_ordinal"))
        _read_settings(draft, header)


def _is_wrapped(record: Fields) -> bool:
    return record.get("type") in _WRAPPERS and isinstance(record.get("payload"), dict)


def _wrapper_for(item: Fields) -> str | None:
    """The wrapper that newer versions would put around a record of an old one."""
    kind = first_text(item, "type")
    if not kind:
        return "session_meta" if "instructions" in item and "id" in item else None
    if kind == "message":
        is_item = "role" in item and "content" in item and "model" not in item
    else:
        is_item = (
            "summary" in item if kind == "reasoning" else "_call" in kind and "call_id" in item
        )
    return "response_item" if is_item else None


def _read_settings(draft: _Draft, settings: Fields) -> None:
    state = draft.state
    draft.part.cwd = draft.part.cwd or first_text(settings, "cwd")
    state.model = first_text(settings, "model") or state.model
    if "service_tier" in settings:
        state.tier = first_text(settings, "service_tier")
    # Early versions number their turns, and those numbers repeat across sessions.
    turn = first_text(settings, "turn_id") or ""
    if len(turn) >= _UUID_LENGTH and turn != state.turn:
        state.turn, state.named = turn, 0


def _stable_id(draft: _Draft, *facts: object) -> str:
    """An id that is the same in every descendant's copy of a row."""
    state = draft.state
    scope = state.turn or (state.ancestors[-1] if state.ancestors else draft.part.session)
    return hashlib.sha256(ascii((scope or draft.part.path, facts)).encode()).hexdigest()[:24]


def _read_event(draft: _Draft, event: Fields, at: float, time: float | None) -> None:
    if event.get("type") == "item_completed":
        event = as_object(event.get("item"))
    kind, state = first_text(event, "type") or "", draft.state
    if kind == "token_count":
        _read_count(draft, as_object(event.get("info")), at, time)
    elif kind in codex_calls.ENDINGS:
        codex_calls.read_ending(draft, codex_calls.ENDINGS[kind], event, at, time)
    elif kind in ("task_started", "task_complete", "turn_aborted"):
        state.is_working, state.reply_at = False, None
        if kind == "task_started":
            _read_settings(draft, event)
        elif kind == "turn_aborted":
            codex_calls.cancel_open(draft)
            if event.get("reason", "interrupted") == "interrupted":
                draft.add_note("interrupt", _stable_id(draft, kind, state.named), at, time)
    elif kind in ("error", "stream_error"):
        message = first_text(event, "message")
        name = _stable_id(draft, message, state.named, state.total)
        draft.add_note("api_error", name, at, time, message)
    elif kind == "thread_settings_applied":
        _read_settings(draft, {"service_tier": None, **as_object(event.get("thread_settings"))})
    elif kind == "thread_name_updated" and event.get("thread_id") not in state.ancestors:
        draft.part.title = first_text(event, "thread_name") or draft.part.title
    elif kind in _SPAWNS:
        call = draft.calls.get(first_text(event, "call_id", "event_id", "id") or "")
        if call and call.kind == "agent":
            call.link = first_text(event, "new_thread_id", "agent_thread_id") or call.link
            if call.link and (path := first_text(event, "agent_path")):
                state.threads[path] = call.link


def _end_agents(draft: _Draft, endings: Iterable[Ending], at: float, time: float | None) -> None:
    for agent, status in endings:
        word = next(iter(status), None) if isinstance(status, dict) else status
        if agent and isinstance(word, str) and word in _ENDS:
            draft.end_job(draft.state.threads.get(agent, agent), at, time, _ENDS[word])


def _read_item(draft: _Draft, item: Fields, at: float, time: float | None) -> None:
    kind, state = first_text(item, "type") or "", draft.state
    call_id = as_id(item.get("call_id") or item.get("id"))
    if kind == "message" and item.get("role") != "assistant":
        _read_message(draft, item, at, time)
    elif kind.endswith("_output"):
        state.reply_at = None
        codex_calls.read_output(draft, call_id or "", item.get("output"), at, time)
        if answered := draft.calls.get(call_id or ""):
            _end_agents(draft, _endings_in_result(answered, item.get("output")), at, time)
    elif kind == "agent_message":
        _end_agents(draft, _endings_in_message(item), at, time)
    elif kind in ("message", "reasoning") or kind.endswith("_call"):
        state.is_working = kind != "message" or item.get("phase") == "commentary"
        if state.reply_at is None:
            state.reply_at = state.uncounted_at = at
            state.uncounted_line = draft.recorder.line
        if kind == "message":
            name = _stable_id(draft, state.named, result_text(item.get("content")))
            draft.add_note("words", name, state.reply_at, time)
        elif kind.endswith("_call") and call_id not in draft.calls:
            state.named += not call_id
            tool = first_text(item, "name") or kind.removeprefix("local_").removesuffix("_call")
            name = call_id or _stable_id(draft, state.named, state.total)
            call = CallRow(name, None, tool, None, state.reply_at, at, time)
            given = as_object(item.get("arguments")) or as_object(item.get("action"))
            codex_calls.begin(draft, call, given or {"input": item.get("input")})
            if "call_id" not in item:  # The provider ran it, and no result follows.
                draft.end_call(call, at, time, "failed" if item.get("status") == "failed" else "ok")


def _blocks(message: Fields) -> list[str]:
    return [result_text([block]) for block in as_list(message.get("content"))]


def own_requests(texts: list[str]) -> list[str]:
    """An editor or the app puts its context under headings before the request."""
    texts = [_REQUEST.split(t, 1)[-1].strip() if t.lstrip().startswith("# ") else t for t in texts]
    return [text for text in texts if not _NOTICE.match(text)]


def _read_message(draft: _Draft, item: Fields, at: float, time: float | None) -> None:
    state, texts = draft.state, _blocks(item)
    if found := re.search(r"<cwd>(.*?)</cwd>", "".join(texts)[:5000]):
        draft.part.cwd = draft.part.cwd or found[1]
    if item.get("role") != "user":
        return
    state.reply_at = None
    for text in texts:
        _end_agents(draft, _endings_in_notice(text), at, time)
    if texts := own_requests(texts):
        state.named += 1
        is_mid_turn = state.is_working and state.turn is not None
        name = _stable_id(draft, state.named, texts)
        draft.add_user_text(name, at, time, texts, is_mid_turn=is_mid_turn)


def _sizes(usage: Fields) -> tuple[int, int]:
    return count(usage.get("input_tokens")), count(usage.get("output_tokens"))


def _read_usage(draft: _Draft, record: Fields, at: float, time: float | None) -> None:
    """Newer versions record each request, also a compaction's, before any count of it."""
    state, used = draft.state, as_object(record.get("usage"))
    response, sizes = first_text(record, "response_id"), _sizes(used)
    if response in state.responses or not any(sizes):
        return
    state.responses += [response] if response else []
    state.recorded = sizes
    # It gets the id of its `token_count` event, since a fork may copy only that event.
    name = _stable_id(draft, state.total[0] + sizes[0], state.total[1] + sizes[1])
    if name in draft.replies:
        name = _stable_id(draft, response)
    reply = _add_reply(draft, name, used, at, time)
    reply.model = first_text(record, "model") or reply.model


def _read_count(draft: _Draft, info: Fields, at: float, time: float | None) -> None:
    """A count comes once or twice for each reply, before or after its items."""
    state, last = draft.state, as_object(info.get("last_token_usage"))
    total = _sizes(as_object(info.get("total_token_usage")))
    if not any(total) or total == state.total:
        return
    before, state.total = state.total, total
    recorded, state.recorded = state.recorded, None
    used = last or {"input_tokens": total[0] - before[0], "output_tokens": total[1] - before[1]}
    # A fork that copies no lines still starts from its parent's count.
    is_inherited = draft.part.parent and not any(before) and state.uncounted_at is None
    if any(_sizes(used)) and _sizes(used) != recorded and not is_inherited:
        _add_reply(draft, _stable_id(draft, *total), used, at, time)


def _add_reply(draft: _Draft, name: str, used: Fields, at: float, time: float | None) -> ReplyRow:
    state = draft.state
    reply = ReplyRow(name, None, state.uncounted_at or at, time, time, state.model)
    reply.line, reply.branch, reply.tier = state.uncounted_line, state.branch, state.tier
    state.uncounted_at = state.uncounted_line = None
    whole, reply.output = _sizes(used)
    reply.cache_read = count(used.get("cached_input_tokens"))
    reply.cache_write = count(used.get("cache_write_input_tokens"))
    # Unlike Claude's, this input count includes what was read from the cache and written to it.
    reply.input = max(0, whole - reply.cache_read - reply.cache_write)
    return draft.add_reply(reply)


def _endings_in_result(call: CallRow, output: object) -> Iterator[Ending]:
    """In the result of a call that waits for agents, lists them or closes one."""
    if call.tool == "wait_agent":
        yield from as_object(as_object(output).get("status")).items()
    elif call.tool == "list_agents":
        for listed in map(as_object, as_list(as_object(output).get("agents"))):
            yield first_text(listed, "agent_name"), listed.get("agent_status")
    elif call.tool == "close_agent" and (status := as_object(output).get("previous_status")):
        is_cut_off = status in ("pending_init", "running", "interrupted")
        yield call.summary, "shutdown" if is_cut_off else status


def _endings_in_notice(text: str) -> Iterator[Ending]:
    if text.startswith(_NOTIFICATION):
        notice = as_object(text.removeprefix(_NOTIFICATION).rpartition("</")[0].strip())
        yield first_text(notice, "agent_path", "agent_id"), notice.get("status")


def _endings_in_message(message: Fields) -> Iterator[Ending]:
    head, _, payload = result_text(message.get("content")).partition("\nPayload:\n")
    if head.startswith("Message Type: FINAL_ANSWER"):
        status = next((s for words, s in _NO_ANSWER if payload.startswith(words)), "completed")
        yield first_text(message, "author"), status


def _call_texts(item: Fields, time: float | None) -> Iterator[Text]:
    """The input of a call, or of each call in a script, or the output of either."""
    kind, name = first_text(item, "type") or "", as_id(item.get("call_id") or item.get("id"))
    if kind.endswith("_output"):
        output = item.get("output")
        details = as_object(output)
        is_wrapped = "metadata" in details or "success" in details
        text = first_text(details, "output") if is_wrapped else None
        text = result_text(output) if text is None else text
        yield Text("output", _unwrapped(text) if text.startswith("Script ") else text, name, time)
    elif kind.endswith("_call"):
        given, script = as_object(item.get("arguments") or item.get("action")), item.get("input")
        is_script = item.get("name") == "exec" and isinstance(script, str)
        inner = codex_calls.calls_in(str(script)) if is_script else []
        for number, (_, argument, is_certain) in enumerate(inner, 1):
            shown = argument if is_certain else script
            fields = shown if isinstance(shown, dict) else {"input": shown}
            yield Text("input", fields, f"{name}#{number}" if number > 1 else name)
        if not inner:
            yield Text("input", given or {"input": script or item.get("arguments")}, name, time)


def _unwrapped(printed: str) -> str:
    """A script's output, with the result of each command as that command printed it."""
    pieces, done, decoder = [], 0, json.JSONDecoder()
    for start in (found.start() for found in _RESULT_START.finditer(printed)):
        try:
            result, end = decoder.raw_decode(printed, start)
        except ValueError:  # The client cut it short.
            continue
        output, code = result.get("output"), result.get("exit_code")
        if start >= done and isinstance(output, str) and result.keys() <= _RESULT_KEYS:
            ending = f"\nProcess exited with code {code}" if type(code) is int and code else ""
            pieces += [printed[done:start], str(scrubbed(output)), ending]
            done = end
    return "".join([*pieces, printed[done:]])


def _ending_texts(event: Fields, time: float | None) -> Iterator[Text]:
    """The output and the diffs in an event that reports the end of a call."""
    name, result = as_id(event.get("call_id") or event.get("id")), as_object(event.get("result"))
    printed = "".join(first_text(event, stream) or "" for stream in ("stdout", "stderr"))
    answer = first_text(result, "Err") or result_text(result.get("Ok") or result)
    yield Text("output", first_text(event, "aggregated_output") or printed or answer, name, time)
    for path, change in as_object(event.get("changes")).items():
        change = as_object(change)
        sign = "-" if change.get("type") == "delete" else "+"
        whole = prefixed(sign, first_text(change, "content") or "")
        yield Text("diff", first_text(change, "unified_diff") or whole, name, time, path)
