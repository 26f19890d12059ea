"""What all of Claude Code's formats share: the fields that we decode, tools, replies and text."""

import os
import re
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct, inspect

from nbtasks.core import tool_values
from nbtasks.core.tool_values import Fields, as_id, as_list, as_object, first_text, result_text
from nbtasks.logs import limits
from nbtasks.logs.decoding import recorder
from nbtasks.logs.decoding.format import Text, prefixed
from nbtasks.logs.decoding.recorder import REPEAT, PartDraft
from nbtasks.logs.decoding.values import count, dollars, kept, loaded, seconds
from nbtasks.logs.rows import CallRow, ClientBill, NoteKind, Outcome, ReplyRow, ToolKind

Count = Annotated[int, Meta(ge=0, le=limits.TOKENS_PER_REPLY)]
_NOTHING = Raw()
_MISFIT = object()
CLAUDE_TOOLS: dict[str, ToolKind] = {
    **dict.fromkeys(("Bash", "PowerShell"), "shell"),
    "Read": "read",
    **dict.fromkeys(("Grep", "Glob"), "search"),
    **dict.fromkeys(("Edit", "Write", "MultiEdit", "NotebookEdit"), "edit"),
    **dict.fromkeys(("Task", "Agent"), "agent"),
    **dict.fromkeys(("TeamCreate", "TeamDelete"), "task_list"),
    **dict.fromkeys(("AskUserQuestion", "ExitPlanMode"), "ask"),
    **dict.fromkeys(tool_values.JOB_READERS, "read_job"),
    **dict.fromkeys(tool_values.JOB_STOPPERS, "stop_job"),
}
INCIDENTS: dict[str | None, NoteKind] = {
    "compact_boundary": "compaction",
    **dict.fromkeys(("api_error", "api_retry"), "api_error"),
}
# The client logs API errors as replies of the model `<synthetic>`, but these texts are no errors.
_NO_REPLY = ("", "No response requested.", "(no content)")
RUN_OF = "-run-of-"  # In the id of a row for a run that its reply's usage leaves out.
# Text has about four bytes for each token, so a count far below that is a placeholder.
_MOST_BYTES_PER_TOKEN = 12
# The client marks all of these only as errors. Their opening words alone tell them apart.
_ERROR = re.compile(
    r"\s*(?:<tool_use_error>|Error: )*(?:"
    r"(?:Exit code|Command failed with exit code) (?P<code>-?\d{1,10})\b"
    r"|(?P<refused>The user doesn't want to|User (?:rejected|declined|denied)"
    r"|Permission (?:to use|for this) |Claude requested permissions|Blocked: "
    r"|This (?:\w+ )?command (?:\w+ ){0,6}?(?:requires? (?:\w+ )?approval|contains multiple op)"
    r"|\S+ (?:in|to) '[^\n]*' was blocked\. For security"
    r"|(?:Hook )?PreToolUse:\S+ (?:hook|denied)|Task(?:Created|Completed) hook feedback)"
    r"|(?P<cancelled>Sibling tool call errored|Cancelled: parallel|Interrupted by user"
    r"|\[(?:Request|Tool call) interrupted|Streaming fallback)"
    r")"
)
# Each begins with `\A` or a literal, which `re` finds many times as fast as one of several starts.
CLAUDE_BOILERPLATE = tuple(
    re.compile(pattern, re.S)
    for pattern in (
        r"\A(?:The user doesn't want to (?:.*?the user said:\s*|.*)"
        r"|(?:<tool_use_error>)?(?:Sibling tool call errored|Cancelled: parallel).*"
        r"|(?:Async agent launched successfully|Command running in background with ID"
        r"|Launching skill: |Entered plan mode\.|Shell cwd was reset to ).*"
        r"|\(\w+ completed with no output\)"
        r"|User has approved your plan\.(?:.*?\n## Approved Plan[^\n]*|[^\n]*)"
        r"|(?:User has answered your questions|Your questions have been answered): "
        r"|<persisted-output>\n.*?\nPreview \([^\n]*"
        r"|<retrieval_status>.*?(?:<output>|\Z))",
        r"<(?:system-reminder>.*?(?:</system-reminder>|\Z)|/?tool_use_error>"
        r"|/(?:persisted-)?output>\s*\Z)",
        r"\n(?:(?:Note: The user's next message may contain|agentId: [\w-]+ \().*"
        r"|(?:Shell cwd was reset to |\[rerun: \w+\])[^\n]*\s*\Z)",
        r"\[Request interrupted by user[^\]]*\]",
        r"You can now continue with (?:the user's|these) answers in mind\.\s*\Z",
    )
)


class CacheWrites(Struct, gc=False):
    ephemeral_1h_input_tokens: Count | None = 0


class ServerTools(Struct, gc=False):
    web_search_requests: Count | None = 0


class ClaudeTokens(Struct, gc=False):
    input_tokens: Count | None = 0
    cache_creation_input_tokens: Count | None = 0
    cache_read_input_tokens: Count | None = 0
    output_tokens: Count | None = 0
    cache_creation: CacheWrites | None = None


class Iteration(ClaudeTokens, gc=False):
    """One of the runs of a model that a single request can take."""

    type: str | None = None
    model: str | None = None


class ClaudeUsage(ClaudeTokens, gc=False):
    server_tool_use: ServerTools | None = None
    inference_geo: str | None = None
    iterations: list[Iteration] | None = None
    speed: str | None = None


class ContentBlock(Struct, gc=False):
    type: str = ""
    id: str = ""
    name: str = ""
    input: Raw = _NOTHING
    tool_use_id: str = ""
    content: Raw = _NOTHING
    is_error: bool | None = None
    text: Raw = _NOTHING
    thinking: Raw = _NOTHING


class ClaudeMessage(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: list[ContentBlock] | str | None = None
    stop_reason: str | None = None
    usage: ClaudeUsage | None = None


class Attachment(Struct, gc=False):
    type: str = ""
    content: Raw = _NOTHING
    prompt: Raw = _NOTHING


class Nested(Struct, gc=False):
    type: str = ""
    message: ClaudeMessage | None = None
    uuid: str | None = None
    tool_use_result: Raw = msgspec.field(default=_NOTHING, name="toolUseResult")


class Progress(Struct, gc=False, rename="camel"):
    message: Nested | str | None = None
    agent_id: str | None = None


class ClaudeRecord(Struct, gc=False, rename="camel"):
    is_sidechain: bool | None = False
    cwd: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    type: str = ""
    message: ClaudeMessage | None = None
    data: Progress | None = None
    attachment: Attachment | None = None
    launch_id: str | None = msgspec.field(default=None, name="parentToolUseID")
    uuid: str | None = None
    timestamp: Annotated[datetime, Meta(tz=True)] | None = None
    tool_use_result: Raw = _NOTHING
    request_id: str | None = None
    request_session_id: str | None = None
    forked_from: Raw = _NOTHING
    version: str | None = None
    git_branch: str | None = None
    subtype: str | None = None


decode_record = msgspec.json.Decoder(ClaudeRecord).decode
_type_info = cache(inspect.type_info)


def to_record(value: dict[str, Any]) -> ClaudeRecord:
    """The record with each wrongly typed field repaired or left out."""
    try:
        return decode_record(msgspec.json.encode(value))
    except msgspec.ValidationError:
        return decode_record(msgspec.json.encode(_fit(value, _type_info(ClaudeRecord))))


def _fit(value: Any, wanted: inspect.Type) -> Any:
    if isinstance(wanted, inspect.UnionType):
        fits = (_fit(value, member) for member in wanted.types)
        return next((fit for fit in fits if fit is not _MISFIT), _MISFIT)
    if isinstance(wanted, inspect.StructType) and isinstance(value, dict):
        types = {field.encode_name: field.type for field in wanted.fields}
        fields = {name: _fit(value[name], types[name]) for name in types if name in value}
        return {name: fit for name, fit in fields.items() if fit is not _MISFIT}
    if isinstance(wanted, inspect.ListType) and isinstance(value, list | dict):
        items = (_fit(item, wanted.item_type) for item in _listed(value))
        return [item for item in items if item is not _MISFIT]
    if isinstance(wanted, inspect.DateTimeType) and (time := seconds(value)):
        return datetime.fromtimestamp(time, UTC)
    if isinstance(wanted, inspect.IntType):
        return count(value)
    if isinstance(wanted, inspect.StrType) and type(value) in (str, int):
        return str(value)
    if isinstance(wanted, inspect.BoolType):
        return value in (True, "true")
    return value if isinstance(wanted, inspect.AnyType | inspect.RawType) else _MISFIT


def _listed(value: Any) -> list[Any]:
    items = value if isinstance(value, list) else [value]
    return [{"type": "text", "text": item} if isinstance(item, str) else item for item in items]


def claude_folder(name: str) -> str:
    home = os.path.expanduser(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude")
    return os.path.abspath(os.path.join(home, name))


def read_reply(
    draft: PartDraft[Any],
    message: ClaudeMessage,
    fallback_id: str | None,
    agent: str | None,
    at: float,
    time: float | None,
    branch: str | None = None,
    request_id: str | None = None,
) -> None:
    """One line of a reply."""
    reply_id = message.id or fallback_id or f"{draft.part.session}-{at:.6f}"
    reply, usage, content = draft.replies.get(reply_id), message.usage, message.content
    line, request = draft.recorder.line, zlib.crc32(request_id.encode()) if request_id else 0
    if reply is None or (usage and _is_another_request(draft, reply, usage, time, request)):
        earlier, reply = reply, ReplyRow(reply_id, agent, at, time, time, message.model)
        reply.line, reply.branch, reply.request = line, branch or None, request
        if earlier is not None and usage is not None:
            # The first is renamed too, or it would be taken for the first one of another file.
            if earlier.id == reply_id:
                earlier.id += f"{REPEAT}{earlier.context}"
            reply.id += f"{REPEAT}{_context(usage)}-{len(draft.part.replies)}"
        if message.model != "<synthetic>":
            draft.replies[reply_id] = reply
            draft.part.replies.append(reply)
    elif time is not None:
        reply.end_time = time
    reply.end_line = line
    if usage is not None:
        _count_tokens(reply, usage)
        if usage.speed == "fast":
            reply.is_fast = True
        if usage.inference_geo == "us":
            reply.is_regional = True
        if (used := usage.server_tool_use) and (searches := used.web_search_requests):
            reply.searches = max(reply.searches, searches)
        if (runs := usage.iterations) and (len(runs) > 1 or runs[0].type != "message"):
            _count_other_runs(draft, reply, usage)
    if message.stop_reason:
        reply.least_output, reply.is_partial = 0, False
    else:
        size = len(content) if type(content) is str else 0
        for block in content if type(content) is list else ():
            size += len(block.text) + len(block.thinking) + len(block.input)
        reply.least_output = max(reply.least_output, size // _MOST_BYTES_PER_TOKEN)
        reply.is_partial = reply.output < reply.least_output
    has_words = type(content) is str
    for block in content if type(content) is list else ():
        if block.type != "tool_use":
            has_words = has_words or block.type == "text"
            continue
        call_id = block.id or f"{reply_id}-{len(draft.part.calls)}"
        known = draft.calls.get(call_id)
        if known is None:
            call = CallRow(call_id, agent, block.name or "unknown", None, reply.at, at, time)
            draft.calls[call_id] = call
            draft.part.calls.append(call)
        elif known.tool and known.end_at and known.reply_at != reply.at:
            call = draft.add_call(CallRow(call_id, agent, block.name, None, reply.at, at, time))
        elif not known.tool:  # Its result was written first.
            call = known
            call.tool, call.reply_at, call.at, call.time = block.name, reply.at, at, time
        else:
            continue
        call.line = line
        draft.describe(call, as_object(loaded(block.input)))
    if has_words and message.model != "<synthetic>":
        draft.add_note("words", fallback_id, reply.at, time, None, agent)
    elif has_words and (text := "".join(texts_of(message))) not in _NO_REPLY:
        draft.add_note("api_error", fallback_id, at, time, text, agent)


def read_system(
    draft: PartDraft[Any], record: Fields, agent: str | None, at: float, time: float | None
) -> None:
    """A `system` record whose subtype is one of `INCIDENTS`."""
    if record["subtype"] == "compact_boundary":
        facts = as_object(record.get("compactMetadata") or record.get("compact_metadata"))
        tokens = count(facts.get("preTokens") or facts.get("pre_tokens"))
        words = [first_text(facts, "trigger"), f"from {tokens:,} tokens" if tokens else None]
    else:
        error = record.get("error")
        facts = {"message": error} if isinstance(error, str) else as_object(error)
        inner = as_object(as_object(facts.get("error")).get("error"))
        status = count(facts.get("status") or record.get("error_status"))
        cause = first_text(facts, "formatted", "message") or first_text(inner, "message")
        cause = cause or first_text(as_object(record.get("cause")), "code") or ""
        words = [None if not status or cause.startswith(str(status)) else str(status), cause]
    detail = ", ".join(filter(None, words)) or None
    kind = INCIDENTS[record["subtype"]]
    draft.add_note(kind, first_text(record, "uuid"), at, time, detail, agent)


def is_interrupt(texts: list[str]) -> bool:
    return any(text.startswith("[Request interrupted by user") for text in texts)


def _is_another_request(
    draft: PartDraft[Any], reply: ReplyRow, usage: ClaudeUsage, time: float | None, request: int
) -> bool:
    """Some relays give every reply the same id.

    Results also come between the lines of one reply, but then its input stays the same. So can a
    prompt, and then the id of its request stays the same too.
    """
    if time is not None and reply.end_time is not None and time <= reply.end_time:
        return False
    part = draft.part
    is_same_request = request and request == reply.request
    prompt = part.prompts[-1] if part.prompts and not (reply.agent or is_same_request) else None
    if prompt and prompt.at > reply.at and not prompt.is_mid_turn and not prompt.is_command:
        return True
    before, now = reply.context, _context(usage)
    if before == now or not before or not now:
        return False
    turns = [call.end_at or 0 for call in part.calls[-1:]]
    turns += [p.at for p in part.prompts[-1:]] + [mark.at for mark in part.marks[-1:]]
    return max(turns, default=0) > reply.at


def _context(usage: ClaudeTokens) -> int:
    cached = (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0)
    return (usage.input_tokens or 0) + cached


def _count_tokens(reply: ReplyRow, usage: ClaudeTokens) -> None:
    """Lines repeat a reply's usage, early ones with placeholders, so the largest values count."""
    if (tokens := usage.output_tokens) and tokens > reply.output:
        reply.output = tokens
    if (tokens := usage.input_tokens) and tokens > reply.input:
        reply.input = tokens
    if (tokens := usage.cache_read_input_tokens) and tokens > reply.cache_read:
        reply.cache_read = tokens
    if (tokens := usage.cache_creation_input_tokens) and tokens > reply.cache_write:
        reply.cache_write = tokens
    if (tiers := usage.cache_creation) and (tokens := tiers.ephemeral_1h_input_tokens):
        reply.cache_write_1h = max(reply.cache_write_1h, min(tokens, reply.cache_write))


def _count_other_runs(draft: PartDraft[Any], reply: ReplyRow, usage: ClaudeUsage) -> None:
    """A row for each run that the usage leaves out, such as an advisor's or a compaction's."""
    runs = usage.iterations or []
    # After a fallback, the usage is that of the model which answered in the end.
    answering = "fallback_message" if runs[-1].type == "fallback_message" else "message"
    for place, run in enumerate(runs):
        kind = run.type or "message"
        if kind == answering or not (run.output_tokens or (kind != "message" and _context(run))):
            continue
        run_id = f"{kind}-{place}{RUN_OF}{reply.id.replace(REPEAT, '-')}"
        row = draft.replies.get(run_id)
        if row is None:
            model = run.model or reply.model
            row = ReplyRow(run_id, reply.agent, reply.at, reply.time, reply.end_time, model)
            row.branch, row.is_regional = reply.branch, reply.is_regional
            row.is_fast = reply.is_fast and model == reply.model
            draft.add_reply(row)
        _count_tokens(row, run)


def read_bills(draft: PartDraft[Any], state: Fields) -> None:
    """The running totals of a transcript's `cost-state` or a stream's `result`."""
    if state.get("hasUnknownModelCost"):  # The client has guessed a rate, and not said for which.
        return
    bills: dict[str, ClientBill] = {}
    for name, value in as_object(state.get("modelUsage")).items():
        used = as_object(value)
        cost = dollars(used.get("costUSD"))
        if not cost or used.get("costBasis") == "unknown":
            continue
        # Replies name the model without the size of its window, as in `[1m]`.
        bill = bills.setdefault(name.partition("[")[0], ClientBill(0.0))
        bill.cost += cost
        bill.input += count(used.get("inputTokens"))
        bill.output += count(used.get("outputTokens"))
        bill.cache_read += count(used.get("cacheReadInputTokens"))
        bill.cache_write += count(used.get("cacheCreationInputTokens"))
        bill.searches += count(used.get("webSearchRequests"))
        if (hourly := used.get("cacheCreationEphemeral1hInputTokens")) is not None:
            bill.cache_write_1h = min(bill.cache_write, (bill.cache_write_1h or 0) + count(hourly))
    draft.part.bills.update(bills)


def read_error(call: CallRow, text: str) -> Outcome:
    """What became of a call whose result is this error. A shell call also gets its exit code."""
    outcome, code = error_ending(text)
    if code is not None:
        call.exit_code = code if call.kind == "shell" else None
    return outcome


def error_ending(text: str) -> tuple[Outcome, int | None]:
    """The outcome and the exit code that the words of an error tell."""
    found = _ERROR.match(text[:1000])
    if found and found["code"]:
        is_stopped = "[Request interrupted by user" in text[found.end() : found.end() + 40]
        return "cancelled" if is_stopped else "failed", int(found["code"])
    return "failed" if found is None else "refused" if found["refused"] else "cancelled", None


def read_results(
    draft: PartDraft[Any],
    message: ClaudeMessage,
    structured: Raw,
    agent: str | None,
    at: float,
    time: float | None,
) -> bool:
    """The tool results of a user turn. False if it has none."""
    content, found = message.content, False
    if type(content) is not list:
        return False
    if len(content) > 1 and sum(block.type == "tool_result" for block in content) > 1:
        structured = _NOTHING  # It does not say which result it belongs to.
    for block in content:
        if block.type != "tool_result":
            continue
        found = True
        call = draft.calls.get(block.tool_use_id)
        if call is None:
            call = draft.add_call(CallRow(block.tool_use_id, agent, "", None, at, at, None))
            result = as_object(loaded(structured)) or result_text(loaded(block.content))
            call.result = kept(result) if recorder.guess_task_tool(result) else None
        elif call.end_at is not None:
            continue
        outcome = read_error(call, result_text(loaded(block.content))) if block.is_error else "ok"
        draft.end_call(call, at, time, outcome)
        if call.kind == "shell" and bytes(memoryview(block.content)[:9]) == b'"Command ':
            call.job = ""  # A timeout or the user may have moved it to the background.
        # The client reports some exit codes as success, as when grep finds nothing.
        if call.kind == "shell" and outcome == "ok" and call.job is None:
            is_code_hidden = b'"returnCodeInterpretation"' in bytes(memoryview(structured)[-250:])
            call.exit_code = None if is_code_hidden else 0
        if call.kind not in ("read", "edit") and recorder.result_matters(call):
            details = None if call.test and call.job is None else loaded(structured)
            is_enough = call.kind == "task_list" and type(details) is dict and details
            draft.conclude(call, details, "" if is_enough else result_text(loaded(block.content)))
    return found


def texts_of(message: ClaudeMessage) -> list[str]:
    if isinstance(message.content, str):
        return [message.content]
    texts = (loaded(block.text) for block in message.content or () if block.type == "text")
    return [text for text in texts if isinstance(text, str)]


def turn_texts(turn: Fields, time: float | None, structured: Any) -> Iterator[Text]:
    """The text of a `user` or `assistant` record, whose result may also be given `structured`."""
    content = as_object(turn.get("message")).get("content")
    words, results = [], []
    for block in content if isinstance(content, list) else [content]:
        block = {"type": "text", "text": block} if isinstance(block, str) else as_object(block)
        kind = block.get("type")
        if kind == "text" and isinstance(text := block.get("text"), str):
            words.append(text)
        elif kind == "tool_use":
            yield Text("input", as_object(block.get("input")), as_id(block.get("id")))
        elif kind == "tool_result":
            results.append(as_id(block.get("tool_use_id")))
            yield Text("output", result_text(block.get("content")), results[-1])
    if len(results) == 1:
        yield from change_texts(structured, results[0])
    elif words and turn.get("type") == "assistant":
        yield Text("assistant", "\n".join(words), as_id(turn.get("uuid")), time)
    elif words and not results:
        yield Text("user", recorder.prompt_text(words), as_id(turn.get("uuid")), time)


def change_texts(result: Any, call_id: str | None) -> Iterator[Text]:
    """What a structured result says that its call changed."""
    if not isinstance(result, dict):
        return
    lines: list[str] = []
    for hunk in map(as_object, as_list(result.get("structuredPatch"))):
        old, new = (f"{hunk.get(f'{s}Start')},{hunk.get(f'{s}Lines')}" for s in ("old", "new"))
        lines.append(f"@@ -{old} +{new} @@")
        lines += [line for line in as_list(hunk.get("lines")) if isinstance(line, str)]
    if not lines and result.get("type") == "create":
        lines.append(prefixed("+", first_text(result, "content") or ""))
    if lines:
        yield Text("diff", "\n".join(lines), call_id, file=first_text(result, "filePath"))
    git = as_object(result.get("gitOperation"))
    if sha := first_text(as_object(git.get("commit")), "sha"):
        yield Text("commit", sha, call_id)
    request = as_object(git.get("pr"))
    if request.get("action") == "created" and (url := first_text(request, "url")):
        yield Text("pull_request", url, call_id)
