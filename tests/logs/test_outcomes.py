"""What became of each call, and where the log says so."""

import json
import subprocess
import sys

import pandas as pd
import pytest

from nbtasks import read_logs
from tests.support.logs_builder import Session, as_bytes, orchard

RESULTS = [
    ("fine", "ok", 0),
    ("Exit code 2\nPermission to use x was denied", "failed", 2),
    ("Exit code 137\n[Request interrupted by user for tool use]", "cancelled", 137),
    ("EACCES: permission denied", "failed", None),
    ("<tool_use_error>InputValidationError: no</tool_use_error>", "failed", None),
    ("The user doesn't want to proceed with this tool use.", "refused", None),
    ("Permission to use Bash has been denied.", "refused", None),
    ("This command requires approval", "refused", None),
    ("PreToolUse:Bash hook error: no", "refused", None),
    ("<tool_use_error>Sibling tool call errored</tool_use_error>", "cancelled", None),
    ("<tool_use_error>Cancelled: parallel tool call errored</tool_use_error>", "cancelled", None),
    ("[Request interrupted by user for tool use]", "cancelled", None),
]


def values(column):
    return [None if pd.isna(value) else value for value in column]


@pytest.mark.parametrize("source", ["transcript", "stream", "hooks", "abbado"])
def test_a_result_gives_the_outcome_and_exit_code(source):
    session = Session()
    for text, outcome, _ in RESULTS:
        result = {"stdout": text} if outcome == "ok" else None
        session.call("Bash", {"command": "ls"}, text, result, error=outcome != "ok")
    kinds = {"PreToolUse": "agent.tool_call"}
    abbado = [
        {"type": kinds.get(h["hook_event_name"], "agent.tool_result"), "run_id": "r", "payload": h}
        for h in session.hooks
    ]
    sources = {"transcript": session.records, "stream": session.stream(), "hooks": session.hooks}
    calls = read_logs(sources.get(source, abbado)).tool_calls
    assert values(calls.outcome) == [outcome for _, outcome, _ in RESULTS]
    assert values(calls.exit_code) == [code for _, _, code in RESULTS]
    assert values(calls.is_error) == [outcome != "ok" for _, outcome, _ in RESULTS]


def test_a_command_that_goes_on_or_was_excused_has_no_exit_code():
    session = Session()
    session.call("Bash", {"command": "a", "run_in_background": True}, "", {"backgroundTaskId": "b"})
    session.call("Bash", {"command": "b"}, "", {"stdout": "", "returnCodeInterpretation": "None"})
    for source in (session.records, session.hooks):
        assert values(read_logs(source).tool_calls.exit_code) == [None, None]


def test_an_unanswered_call_is_cancelled_once_its_turn_is_over():
    session = Session()
    session.prompt("Prune")
    session.ask("Bash", {"command": "a"})
    late = session.ask("Bash", {"command": "b"})
    session.prompt("Mow")
    session.answer(late)
    session.ask("Bash", {"command": "c"})
    assert values(read_logs(session.records).tool_calls.outcome) == ["cancelled", "ok", None]


def test_hooks_and_totals_name_refusals_in_any_words():
    session = Session()
    call = session.ask("Bash", {"command": "a"})
    session.hook("PermissionDenied", tool_name="Bash", tool_input={}, tool_use_id=call["id"])
    session.answer(call, "Not on Sundays", error=True)
    denials = [{"tool_use_id": call["id"]}]
    total = {"type": "result", "session_id": "s1", "permission_denials": denials}
    for source in (session.hooks, [*session.stream(), total]):
        assert values(read_logs(source).tool_calls.outcome) == ["refused"]


def test_a_call_names_its_file_and_line_also_after_the_file_grew(tmp_path):
    session = orchard()
    read_logs(session.save(tmp_path).parent)
    session.delegate("a1", session.bash)
    calls = read_logs(session.save(tmp_path).parent).tool_calls
    assert len(calls) == 10
    for call in calls.itertuples():
        with open(call.path, "rb") as file:
            record = json.loads(file.readlines()[call.line - 1])
        assert record["message"]["content"][0]["id"] == call.call_id


def test_each_reply_has_the_branch_of_its_time():
    session = Session()
    for branch in ("main", "fix", "fix", ""):
        session.reply().update(gitBranch=branch, version="2.1.9")
    logs = read_logs(session.records)
    assert values(logs.usage.branch) == ["main", "fix", "fix", None]
    row = logs.sessions.iloc[0]
    assert (row.agent, row.client_version, row.branch) == ("claude-code", "2.1.9", "main")


@pytest.mark.skipif(sys.platform != "linux", reason="It limits memory through /proc and rlimits.")
@pytest.mark.parametrize(
    "form",
    [b'{"x":%b}', b'[\n {"x":%b}\n]', b'{"type":"user","sessionId":"s1","x":%b,"message":{}}'],
)
def test_a_line_that_does_not_fit_in_memory_is_a_problem(form, tmp_path):
    records, path = orchard().records, tmp_path / "s1.jsonl"
    wide = form % (b"[" + b"[]," * 3_000_000 + b"[]]")
    path.write_bytes(as_bytes(records[:5]) + wide + b"\n" + as_bytes(records[5:]))
    code = """
import resource, sys
from nbtasks.logs.reading.decode import decode_file
limit = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + (120 << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
found = decode_file(sys.argv[1])
print([(problem.line, problem.kind) for problem in found.problems], len(found.parts()[0].calls))
"""
    done = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert done.stdout.strip() == "[(6, 'over_limit')] 8", done.stderr
