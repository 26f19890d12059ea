"""Codex's tool calls and their results, also those inside the JavaScript of an `exec` call.

A script gives one row for each call in it. Events, where the client logs them, say what really
ran; otherwise the script's text and output are all there is.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from msgspec import Struct

from nbtasks.core.tool_values import Fields, as_id, as_list, as_object, first_text, result_text
from nbtasks.logs.decoding.detect_tests import OUTPUT_CHARACTERS
from nbtasks.logs.decoding.recorder import PartDraft, result_matters
from nbtasks.logs.decoding.values import exit_code, kept, scrubbed
from nbtasks.logs.rows import TICK, CallRow, Outcome

# An unclosed string or comment takes the rest, so that no text is scanned twice.
_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?"""
    r"|`(?:[^`\\]++|\\.)*+`?|(?<=[(,=:])/(?:[^/\\\n]++|\\.)++/?|[\w$]+|=>|&&|\|\||\?[?.]|\S",
    re.S,
)
_ESCAPE = re.compile(r"\\(?:u\{(10\w{4}|\w{1,5})\}|u(\w{4})|x(\w\w)|(.))", re.S)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "v": "\v", "0": "\0", "\n": ""}
_OPENERS, _CLOSERS = frozenset("([{"), frozenset(")]}")
_BRANCHES = frozenset(("if", "else", "for", "while", "switch", "catch", "function", "=>", "?"))
_BRANCHES |= {"&&", "||", "??"}
_STATEMENTS = frozenset(("const", "let", "var"))
_AFTER_BLOCK = (["await"], ["text"], ["tools"])
_ENDS = _CLOSERS | _STATEMENTS | {",", ";", "", "await", "text", "tools"}
_DEEPEST, _LONGEST_TEXT = 8, 1_000_000

# Events that report a call's end, by their older and newer names, with the tool that a script used.
ENDINGS = {
    **dict.fromkeys(("exec_command_end", "CommandExecution"), "exec_command"),
    **dict.fromkeys(("patch_apply_end", "FileChange"), "apply_patch"),
    **dict.fromkeys(("mcp_tool_call_end", "McpToolCall"), "mcp"),
}
_STATUS = re.compile(
    r"^(?:(?:Exit code:|Process exited with code) (-?\d{1,10})$"
    r"|Process running with session ID (\d+)$)",
    re.M,
)
# A script prints these as JSON, or after a label. Without them, a failed command would read as ok.
_PRINTED_CODE = re.compile(r"\bexit(?:[_ ]?code)?\"?[=: ] ?(-?\d{1,10})\b", re.I)
_PRINTED_PROCESS = re.compile(r"\bsession(?:[_ ]?id)?\"?[=: ] ?(\d+)\b", re.I)
_REFUSED = re.compile(
    r"(?:exec command |patch |user )?rejected (?:by user|MCP)|.*Rejected\(.*by user"
)
_CANCELLED = re.compile(r"(?:Wall time: [^\n]*\n)?aborted\b|user cancelled MCP")
_FAILED = re.compile(
    r"failed to parse|unsupported (?:custom tool )?call|apply_patch verification failed"
    r"|(?:exec_command|write_stdin|collab \w+|resources/\w+) failed|execution error|patch rejected"
    r"|update_plan .*not allowed"
)
_MOST_UNREPORTED = 100


class ScriptCall(NamedTuple):
    tool: str
    argument: Any  # None stands for each piece that only running the script would give.
    is_certain: bool  # It is in no branch, loop or function.


def calls_in(script: str) -> list[ScriptCall]:
    """The tool calls in a script. It is read, never run."""
    tokens = [token for token in _TOKEN.findall(script) if not token.startswith(("//", "/*"))]
    literals, found = _Literals(tokens), []
    branched = [False]  # For each open bracket: whether what comes now may be skipped.
    for place, token in enumerate(tokens):
        if token in _OPENERS:
            branched.append(branched[-1])
        elif token in _CLOSERS and len(branched) > 1:
            branched.pop()
        ends_block = token == "}" and tokens[place + 1 : place + 2] in _AFTER_BLOCK
        if token in _BRANCHES:
            branched[-1] = True
        elif token == ";" or token in _STATEMENTS or ends_block:
            branched[-1] = len(branched) > 1 and branched[-2]
        elif token == "=" and place and tokens[place - 1].isidentifier():
            literals.assign(place)
        elif token == "tools" and (named := _called_tool(literals, place)):
            found.append(ScriptCall(named[0], literals.value(named[1])[0], not branched[-1]))
    return found


def _called_tool(literals: _Literals, place: int) -> tuple[str, int] | None:
    """The name in `tools.name(` or `tools["name"](`, and where its argument begins."""
    first, name, third, fourth = (literals.token(place + ahead) for ahead in range(1, 5))
    if (first, third) == (".", "("):
        return name, place + 4
    if (first, third, fourth) == ("[", "]", "(") and name[0] in "\"'":
        return _text(name), place + 5
    return None


class _Literals:
    """Strings, numbers, lists and objects, and the variables that were set to one."""

    def __init__(self, tokens: list[str]) -> None:
        self._tokens = tokens
        self._variables: dict[str, Any] = {}
        self._reads_left = 20 * len(tokens)  # Keeps deeply nested calls from taking long.

    def token(self, place: int) -> str:
        self._reads_left -= 1
        return self._tokens[place] if place < len(self._tokens) and self._reads_left > 0 else ""

    def assign(self, place: int) -> None:
        if place > 1 and self.token(place - 2) == ".":  # Some object changes; we cannot tell which.
            self._variables = {k: v for k, v in self._variables.items() if isinstance(v, str)}
        else:
            self._variables[self.token(place - 1)] = self.value(place + 1)[0]

    def value(self, place: int, depth: int = 0) -> tuple[Any, int]:
        """The value of the expression that begins here, and the place after it."""
        value, after = self._operand(place, depth)
        while self.token(after) == "+":
            more, after = self._operand(after + 1, depth)
            is_text = isinstance(value, str) and isinstance(more, str)
            value = value + more if is_text and len(value) < _LONGEST_TEXT else None
        if self.token(after) in _ENDS:
            return value, after
        return None, self._skip(place) if depth else after

    def _operand(self, place: int, depth: int) -> tuple[Any, int]:
        token = self.token(place)
        if token in ("{", "[") and depth < _DEEPEST:
            return self._collection(place, depth + 1)
        if token[:1] in ('"', "'", "`"):
            return _text(token), place + 1
        if token == "String" and self.token(place + 2) == "raw":
            return self.token(place + 3)[1:-1], place + 4
        if token.isdecimal() and len(token) < 18:
            return int(token), place + 1
        if token in _OPENERS or token in _CLOSERS or token == "await":
            return None, self._skip(place) if depth else place
        return self._variables.get(token), place + 1

    def _collection(self, place: int, depth: int) -> tuple[Any, int]:
        is_object, fields, items = self.token(place) == "{", {}, []
        while (key := self.token(place := place + 1)) and key not in _CLOSERS:
            has_value = is_object and self.token(place + 1) == ":"
            value, place = self.value(place + 2 * has_value, depth)
            fields[_text(key) if is_object and key[0] in "\"'" else key] = value
            items.append(value)
            if self.token(place) != ",":
                break
        return fields if is_object else items, place + 1

    def _skip(self, place: int) -> int:
        depth = 0
        while (token := self.token(place)) and (depth or (token != "," and token not in _CLOSERS)):
            depth += (token in _OPENERS) - (token in _CLOSERS)
            place += 1
        return place


def _text(token: str) -> str:
    """A string's text. A template keeps its `${...}` as written."""
    text = _ESCAPE.sub(_unescaped, token[1:-1])
    if text.isascii():
        return text
    return str(scrubbed(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")))


def _unescaped(escape: re.Match[str]) -> str:
    if escape[4]:
        return _ESCAPED.get(escape[4], escape[4])
    try:
        return chr(int(escape[1] or escape[2] or escape[3], 16))
    except ValueError:
        return escape[0]


class Script(Struct):
    calls: list[str]
    # Whether its text names `exit_code` and `session_id`, and so may print them.
    prints_code: bool
    prints_process: bool
    output: str = ""


class CallState(Struct):
    scripts: dict[str, Script] = {}  # Those still running, by call id.
    cells: dict[str, str] = {}  # The script that each cell runs.
    processes: dict[str, str] = {}  # The call that started each running process.
    outputs: dict[str, str] = {}  # What each running test has printed.
    polls: dict[str, str] = {}  # The call that each `wait` or `write_stdin` waits for.
    unreported: list[str] = []  # Calls in scripts that no event has reported.


_Draft = PartDraft[CallState]


def begin(draft: _Draft, call: CallRow, given: Fields) -> None:
    """Add a call, or the calls that it holds if it is a script."""
    state, name, script = draft.state, call.id, given.get("input")
    if call.tool != "exec" or not isinstance(script, str):
        _add(draft, call, given)
        return
    found = calls_in(script) or [ScriptCall("exec", script, True)]
    names = [name, *(f"{name}#{number}" for number in range(2, len(found) + 1))]
    for place, (tool, argument, is_certain) in enumerate(found):
        fields = argument if isinstance(argument, dict) else {"input": argument}
        if (tool == "update_plan" and not (is_certain and _is_whole_plan(fields))) or (
            tool == "apply_patch" and not is_certain
        ):
            fields = {}
        at = call.at + TICK * place / len(found)
        inner = CallRow(names[place], None, tool, None, call.reply_at, at, call.time)
        _add(draft, inner, kept(fields))
        inner.trusted = False  # The script may fail before it gets there.
    state.scripts[name] = Script(names, "exit_code" in script, "session_id" in script)
    state.unreported = [*state.unreported[-_MOST_UNREPORTED:], *names]


def _is_whole_plan(given: Fields) -> bool:
    items = [as_object(item) for item in as_list(given.get("plan"))]
    return all(
        item.get("status") and "${" not in (first_text(item, "step") or "${") for item in items
    )


def _add(draft: _Draft, call: CallRow, given: Fields) -> None:
    state, name = draft.state, call.id
    if call.tool == "spawn_agent":
        given = given | {"description": first_text(given, "task_name", "message")}
    draft.describe(draft.add_call(call), given)
    call.trusted = call.tool == "update_plan"
    if call.tool == "write_stdin":
        # A script may keep the id in a variable.
        process = as_id(given.get("session_id")) or next(reversed(state.processes), "")
        if started := state.processes.get(process):
            state.polls[name], call.summary = started, draft.calls[started].summary
    elif call.tool == "wait" and (script := state.cells.get(as_id(given.get("cell_id")) or "")):
        state.polls[name] = script


def read_output(draft: _Draft, name: str, output: object, at: float, time: float | None) -> None:
    state, call = draft.state, draft.calls.get(name)
    if call is None:
        return
    details = as_object(output)
    text = first_text(details, "output") or result_text(output)
    if name in state.scripts:
        _read_script_output(draft, name, text, at, time)
    elif call.tool == "wait" and (script := state.polls.pop(name, "")) in state.scripts:
        draft.end_call(call, at, time, "ok")
        _read_script_output(draft, script, text, at, time)
    elif call.end_at is None:
        code, process = as_object(details.get("metadata")).get("exit_code"), None
        if code is None and (status := _STATUS.search(text.partition("\nOutput:")[0])):
            code, process = status[1] and int(status[1]), status[2]
        outcome = stated_outcome(text) if code is None or code == -1 else None
        if details.get("success") is False:
            outcome = outcome or "failed"
        if call.kind == "agent":
            call.link = call.link or as_id(details.get("agent_id"))
            outcome = outcome or (None if details else "failed")  # Only an error is plain text.
        _end(draft, name, _CallResult(text, exit_code(code), process, outcome), at, time)


class _CallResult(Struct):
    text: str = ""
    code: int | None = None
    process: str | None = None  # If it is still running.
    outcome: Outcome | None = None  # If the exit code does not decide.


def stated_outcome(text: str) -> Outcome | None:
    if _REFUSED.match(text[:2000]):
        return "refused"
    return "cancelled" if _CANCELLED.match(text) else "failed" if _FAILED.match(text) else None


def _end(draft: _Draft, name: str, result: _CallResult, at: float, time: float | None) -> None:
    state, call = draft.state, draft.calls[name]
    if started := state.polls.pop(name, None):
        # The exit code is the command's, so its failure counts once.
        draft.end_call(call, at, time, result.outcome or "ok")
        has_news = result.code is not None or draft.calls[started].test
        if has_news and draft.calls[started].exit_code is None and not result.outcome:
            _end(draft, started, result, at, time)
        return
    draft.end_call(call, at, time, result.outcome or ("failed" if result.code else "ok"))
    if call.kind == "ask":
        draft.add_wait(call.time, time)
    if call.kind in ("shell", None):
        call.exit_code = result.code
    text = state.outputs.pop(name, "") + result.text
    if result.process and result.code is None:
        state.processes[result.process] = name
        if call.test:
            state.outputs[name] = text[-OUTPUT_CHARACTERS:] + "\n"
    elif result_matters(call):
        if call.test == "alone" and result.code is None:  # With no exit code, it may have failed.
            call.test = "run"
        draft.conclude(call, None, text)


def _read_script_output(draft: _Draft, name: str, text: str, at: float, time: float | None) -> None:
    state, script = draft.state, draft.state.scripts[name]
    status, printed = text.partition("\n")[0], text.partition("\nOutput:\n")[2]
    script.output += printed
    if status.startswith("Script running"):
        state.cells[status.rpartition(" ")[2]] = name
        return
    del state.scripts[name]
    waiting = [inner for inner in script.calls if draft.calls[inner].end_at is None]
    results = _printed_results(draft, script)
    if not status.startswith("Script completed"):
        error = text.rpartition("Script error:\n")[2]
        outcome = "cancelled" if status == "Script terminated" else stated_outcome(error)
        results |= _stopped(draft, script, waiting, error, outcome or "failed")
    for inner in waiting:
        _end(draft, inner, results.get(inner) or _CallResult(), at, time)


def _printed_results(draft: _Draft, script: Script) -> dict[str, _CallResult]:
    """The results of a script's commands, where its output shows whose each is."""
    names = [n for n in script.calls if draft.calls[n].tool in ("exec_command", "write_stdin")]
    lines = script.output.split("\n") if names else []
    objects = [as_object(line) for line in lines if line.startswith("{") and '"output"' in line]
    if len(objects) == len(names) and all({"exit_code", "session_id"} & o.keys() for o in objects):
        return {
            name: _CallResult(
                first_text(shown, "output") or "",
                exit_code(shown.get("exit_code")),
                as_id(shown.get("session_id")),
            )
            for name, shown in zip(names, objects, strict=True)
        }
    if len(names) == 1:
        codes = _PRINTED_CODE.findall(script.output) if script.prints_code else []
        process = _PRINTED_PROCESS.search(script.output) if script.prints_process else None
        code = int(codes[0]) if len(set(codes)) == 1 else None
        return {names[0]: _CallResult(script.output, code, process[1] if process else None)}
    tests = [name for name in names if draft.calls[name].test]
    return {tests[0]: _CallResult(script.output)} if len(tests) == 1 else {}


def _stopped(
    draft: _Draft, script: Script, waiting: list[str], error: str, outcome: Outcome
) -> dict[str, _CallResult]:
    """The call at which a script stopped, and those that it then never reached."""
    tool = "update_plan" if "`in_progress`" in error else error.partition(" ")[0]
    ended = {name: call for name in script.calls if (call := draft.calls[name]).end_at}
    last = max((call.at for call in ended.values()), default=0.0)
    rest = [name for name in waiting if draft.calls[name].at > last]
    if any(call.tool == tool and call.is_error for call in ended.values()):
        return dict.fromkeys(rest, _CallResult(outcome="cancelled"))
    rest = rest[next((n for n, name in enumerate(rest) if draft.calls[name].tool == tool), 0) :]
    return {name: _CallResult(outcome="cancelled" if n else outcome) for n, name in enumerate(rest)}


def read_ending(draft: _Draft, tool: str, event: Fields, at: float, time: float | None) -> None:
    """An event with the facts of one command, patch or MCP call."""
    name = as_id(event.get("call_id") or event.get("id")) or ""
    is_in_script = name not in draft.calls
    if is_in_script and not (name := _place_in_script(draft, name, tool, event, at, time)):
        return
    call, status, result = draft.calls[name], event.get("status"), as_object(event.get("result"))
    if call.exit_code is not None or call.tool == "write_stdin":
        return
    if changes := as_object(event.get("changes")):
        moves = (first_text(as_object(change), "move_path") for change in changes.values())
        # A patch of its own names its files as they were typed, like every other edit.
        call.files = (not is_in_script and call.files) or [*changes, *filter(None, moves)]
        call.summary = call.summary or ", ".join(call.files)
    has_failed = status == "failed" or event.get("success") is False or "Err" in result
    has_failed |= bool(as_object(result.get("Ok") or result).get("isError"))
    outcome: Outcome | None = "failed" if has_failed else None
    outcome = "refused" if status == "declined" else outcome
    draft.state.outputs.pop(name, None)
    text = first_text(event, "aggregated_output", "stdout") or ""
    _end(draft, name, _CallResult(text, exit_code(event.get("exit_code")), None, outcome), at, time)


def _place_in_script(
    draft: _Draft, name: str, tool: str, event: Fields, at: float, time: float | None
) -> str:
    """The id of the call in a script that an event reports, added if the text did not show it."""
    state = draft.state
    if tool == "mcp":
        asked = as_object(event.get("invocation")) or event
        tool = re.sub(r"\W", "_", f"mcp__{asked.get('server')}__{asked.get('tool')}")
        given = as_object(asked.get("arguments"))
    else:
        given = {"command": event.get("command")}
    seen = CallRow(name, None, tool, None, at, at, time)
    draft.describe(seen, given)
    running = [inner for script in state.scripts.values() for inner in script.calls]
    free = [inner for inner in state.unreported if draft.calls[inner].tool == tool]
    started = state.processes.get(as_id(event.get("process_id")) or "")
    same = [n for n in free if seen.summary and draft.calls[n].summary == seen.summary]
    # A command that was put together as the script ran is known only from its event.
    vague = [n for n in free if seen.kind != "shell" or "${" in (draft.calls[n].summary or "${")]
    choices = [started] if started else [n for n in (*same, *vague) if n in running] or same[-1:]
    if choices:
        call = draft.calls[choices[0]]
        state.unreported = [inner for inner in state.unreported if inner != choices[0]]
        if seen.kind == "shell" and call.exit_code is None:
            draft.describe(call, given)
        return choices[0]
    if not (running and name):
        return ""
    seen.reply_at = draft.calls[running[-1]].reply_at
    return draft.add_call(seen).id


def cancel_open(draft: _Draft) -> None:
    """The turn was cut off, so calls without a result will get none."""
    draft.state.scripts.clear()
    for call in draft.part.calls[-_MOST_UNREPORTED:]:
        call.outcome = call.outcome or "cancelled"
