"""Gemini CLI's chats: one document, or lines that give a message again each time it changes."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from nbtasks.core.tool_values import Fields, as_id, as_list, as_object, first_text
from nbtasks.logs.decoding import format
from nbtasks.logs.decoding.format import Fact, FactFormat, FactState, Match
from nbtasks.logs.decoding.values import count, seconds
from nbtasks.logs.rows import Outcome, ToolKind

_PLAIN_KEYS = frozenset(("id", "timestamp", "type", "content", "displayContent"))
_CHANGES = ("$set", "$patch", "$rewindTo")
_OUTCOMES: dict[str | None, Outcome] = {
    "success": "ok",
    "error": "failed",
    "cancelled": "cancelled",
}
_REFUSED = re.compile(
    r"(?:\[Operation Cancelled\] (?:Reason: )?)?"
    r"(?:User denied|User did not allow|Tool execution (?:for .* )?(?:denied|blocked))"
)
_CONTEXT = (
    "<session_context>",
    "<hook_context>",
    "<loaded_context>",
    "This is the Gemini CLI. We are setting up the context",
    "System: Please continue.",
    # Older versions log the built-in subagent under its parent's session, with no mark.
    "Your task is to do a deep investigation of the codebase",
    "You have exceeded the time limit. You have one final chance",
    "You have exceeded the maximum number of turns. You have one final chance",
    "You have stopped calling tools without finishing. You have one final chance",
)
_EXIT_CODE = re.compile(r"^Exit Code: (-?\d{1,9})$", re.M)


class GeminiChat(FactFormat[FactState]):
    name, agent = "gemini-cli", "gemini-cli"
    state_type, repeats_calls = FactState, True
    record_keys = (("sessionId", "projectHash"), ("id", "timestamp", "type", "content"))
    hidden_folders = (".gemini",)
    tools: ClassVar[dict[str, ToolKind]] = {
        "run_shell_command": "shell",
        **dict.fromkeys(("read_file", "read_many_files"), "read"),
        **dict.fromkeys(("glob", "grep_search", "search_file_content", "list_directory"), "search"),
        **dict.fromkeys(("replace", "write_file"), "edit"),
        **dict.fromkeys(("invoke_agent", "delegate_to_agent", "codebase_investigator"), "agent"),
        "ask_user": "ask",
    }

    @staticmethod
    def default_folders() -> list[str]:
        home = os.path.expanduser(os.environ.get("GEMINI_CLI_HOME") or "~")
        return [os.path.join(home, ".gemini", "tmp")]

    @staticmethod
    def ignored(folder: str, names: Collection[str]) -> Collection[str]:
        above, name = os.path.split(folder)
        if name == ".gemini":
            return {*names} - {"tmp"}
        return {*names} - {"chats"} if above.endswith(os.path.join(".gemini", "tmp")) else ()

    @staticmethod
    def recognise(record: Fields) -> Match:
        if "content" in record and "id" in record and "timestamp" in record:
            kind = record.get("type")
            is_plain = kind in ("user", "info", "error", "warning") and record.keys() <= _PLAIN_KEYS
            return Match.SURE if is_plain or kind == "gemini" else Match.NO
        is_change = len(record) == 1 and next(iter(record)) in _CHANGES
        is_header = "projectHash" in record and "sessionId" in record
        return Match.SURE if is_change or is_header else Match.NO

    @staticmethod
    def facts(record: Fields) -> Iterator[Fact]:
        holder = as_object(record.get("$set")) or record
        for message in map(as_object, as_list(holder.get("messages")) or [record]):
            name, time = as_id(message.get("id")), seconds(message.get("timestamp"))
            kind, words = message.get("type"), _words(message.get("content"))
            if not name:
                continue
            if kind == "gemini":
                yield from _model_facts(name, time, message, "".join(words))
            elif kind == "user" and words and words[0].lstrip().startswith("<state_snapshot>"):
                yield format.Happened(name, time, "compaction")
            elif kind == "user":
                # What was typed, before the files that it mentions were put in.
                words = _words(message.get("displayContent")) or words
                if words := [text for text in words if not text.lstrip().startswith(_CONTEXT)]:
                    typed = "".join(words).partition("\n--- Content from referenced files ---")[0]
                    yield format.Asked(name, time, [typed])
            elif kind == "error" and "[API Error" in "".join(words):  # Others are the client's.
                yield format.Happened(name, time, "api_error", "".join(words))
            elif kind == "info" and words == ["Request cancelled."]:
                yield format.Happened(name, time, "interrupt")

    def read(self, record: Fields) -> None:
        draft = self.own_draft(as_id(record.get("sessionId")))
        part, changed = draft.part, as_object(record.get("$set"))
        if "projectHash" in record:
            part.opened = seconds(record.get("startTime"))
            part.cwd, part.launcher = _place(self.recorder.path)
        if not part.launcher:  # A subagent's summary is its answer.
            part.title = first_text(changed or record, "summary") or part.title
        # A history that is set anew, rewound or patched undoes nothing that was done or spent.
        if not (changed and part.prompts):
            self.add_facts(draft, self.facts(record))


def _place(path: str) -> tuple[str | None, str | None]:
    """The project's folder and a subagent's parent, which only the file's place tells."""
    folder, parent = Path(path).parent, None
    if folder.parent.name == "chats":
        folder, parent = folder.parent, folder.name
    with suppress(OSError):
        if folder.name == "chats" and (marker := folder.parent / ".project_root").is_file():
            return marker.read_text("utf-8", "replace").strip() or None, parent
    return None, parent


def _words(content: Any) -> list[str]:
    items = content if isinstance(content, list) else [content]
    parts = ({"text": item} if isinstance(item, str) else as_object(item) for item in items)
    return [text for part in parts if (text := first_text(part, "text")) and "thought" not in part]


def _model_facts(name: str, time: float | None, message: Fields, words: str) -> Iterator[Fact]:
    model, usage = first_text(message, "model"), as_object(message.get("tokens"))
    if model or usage:
        given, cached = count(usage.get("input")), count(usage.get("cached"))
        fresh = max(given - cached, 0) + count(usage.get("tool"))
        output = count(usage.get("output")) + count(usage.get("thoughts"))
        tokens = (fresh, output, cached, 0)
        yield format.Replied(name, time, time, model, tokens, is_partial=not usage)
    if words:
        yield format.Answered(name, time, words)
    made = [(as_id(c.get("id")), c) for c in map(as_object, as_list(message.get("toolCalls")))]
    for key, call in made:
        if key:
            tool = first_text(call, "name") or "unknown"
            yield format.Called(key, time, tool, as_object(call.get("args")))
    for key, call in made:
        if key and (outcome := _OUTCOMES.get(first_text(call, "status"))):
            yield _result(key, call, outcome)


def _result(name: str, call: Fields, outcome: Outcome) -> format.Returned:
    answers = [as_object(as_object(p).get("functionResponse")) for p in as_list(call.get("result"))]
    # A resumed session gives each call the answers of all the calls of its reply.
    own = next((answer for answer in answers if answer.get("id") in (name, None)), {})
    text = first_text(as_object(own.get("response")), "error", "output")
    text = text or first_text(call, "resultDisplay") or ""
    text = text.removeprefix("<untrusted_context>\n").removesuffix("\n</untrusted_context>")
    if outcome != "ok" and _REFUSED.match(text):
        outcome = "refused"
    # Newer versions name only a code that is not 0.
    codes = _EXIT_CODE.findall(text[-300:])
    has_ended = outcome == "ok" and not as_object(call.get("args")).get("is_background")
    return format.Returned(
        name,
        seconds(call.get("timestamp")),
        outcome,
        text,
        int(codes[-1]) if codes else 0 if has_ended and "Output: " in text else None,
        first_text(as_object(call.get("resultDisplay")), "fileDiff"),
        as_id(call.get("agentId")),
    )
