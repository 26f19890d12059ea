"""`nbtasks hook` as the client runs it: a process that must never fail or wait."""

import json
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nbtasks import Board, read_logs
from nbtasks.board.system import native
from nbtasks.claude_code import hook
from tests.support.hooks import (
    NBTASKS,
    Session,
    as_a_process,
    in_this_process,
    nbtasks,
    statuses,
)
from tests.support.needs import need_program

pytestmark = pytest.mark.slow

FIXTURE = Path(__file__).parents[1] / "fixtures" / "hook-log-v1.jsonl"


def creation(project, number=1, session="one", description=""):
    return {
        "session_id": session,
        "cwd": str(project),
        "hook_event_name": "PostToolUse",
        "tool_name": "TaskCreate",
        "tool_use_id": f"toolu_{number}",
        "tool_input": {"subject": f"Task {number}", "description": description},
        "tool_response": {"task": {"id": str(number), "subject": f"Task {number}"}},
    }


def logged(project):
    paths = (project / ".nbtasks" / "hooks").glob("*.jsonl")
    return [json.loads(line) for path in paths for line in path.read_bytes().split(b"\n") if line]


def test_the_log_is_private_ignored_by_git_and_readable(project, monkeypatch):
    subprocess.run([need_program("git"), "init", "-q"], check=True)
    monkeypatch.setenv("CLAUDE_CODE_TASK_LIST_ID", "sprint")
    session = Session(project, send=as_a_process)
    session.create("Load 价格")
    log = project / ".nbtasks" / "hooks" / "one.jsonl"
    assert [stat.S_IMODE(path.stat().st_mode) for path in (log, log.parent)] == [0o600, 0o700]
    assert subprocess.check_output(["git", "status", "--porcelain"], text=True) == "?? memory/\n"
    logs = read_logs(log.parent)
    assert logs.tasks[["list_id", "subject"]].values.tolist() == [["sprint", "Load 价格"]]
    assert (logs.tool_calls.ended_at > logs.tool_calls.started_at).tolist() == [True]


def test_other_tools_and_prompts_are_logged_only_by_opt_in(project, session):
    session.create("Load")
    read = {"tool_name": "Read", "tool_input": {"file_path": "TaskCreate"}, "tool_response": {}}
    session.prompt("My secret")
    session.event("PostToolUse", **read)
    session.tool("Bash", {"command": "cat memory/tasks.md"}, {"stdout": "secret"})
    assert len(logged(project)) == 2
    eager = Session(project, send=lambda payload: as_a_process(payload, "--all-tools"))
    eager.prompt("Plot it")
    eager.event("PostToolUse", **{**read, "tool_input": {"file_path": "a.py"}})
    logs = read_logs(project / ".nbtasks" / "hooks")
    assert list(logs.tool_calls.tool) == ["TaskCreate", "Read"]
    assert "Plot it" in list(logs.prompts.text.dropna())


def test_the_board_is_that_of_the_payloads_folder(project, tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / "src").mkdir()
    as_a_process(creation(tmp_path / "src"))
    assert statuses(tmp_path) == [("Task 1", "pending")]
    assert not (project / ".nbtasks").exists()


def test_changing_folder_does_not_split_a_sessions_list(tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(tmp_path))
    (tmp_path / "src").mkdir()
    (tmp_path / "vendored" / ".git").mkdir(parents=True)
    in_this_process(creation(tmp_path / "src", 1))
    in_this_process(creation(tmp_path / "vendored", 2))
    in_this_process(creation(tmp_path / "vendored", 3, session="other"))
    assert statuses(tmp_path) == [("Task 1", "pending"), ("Task 2", "pending")]
    assert statuses(tmp_path / "vendored") == [("Task 3", "pending")]


def test_a_client_that_stopped_listening_still_sees_exit_code_0(project):
    Board().add("Copy the orders")
    payload = {"session_id": "one", "hook_event_name": "SessionStart"}
    with subprocess.Popen(
        [*NBTASKS, "hook"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as hook:
        hook.stdout.close()
        hook.stdin.write(json.dumps(payload).encode())
    assert hook.returncode == 0


def test_a_session_id_is_never_a_path(project):
    in_this_process(creation(project, session="../../x/\ud83d\n"))
    [log] = project.rglob("*.jsonl")
    assert log.parent == project / ".nbtasks" / "hooks"
    assert statuses(project) == [("Task 1", "pending")]


@pytest.mark.parametrize(
    ("stdin", "cause"),
    [
        (b"", "not JSON"),
        (b"\xff\xfe\x00", "not JSON"),
        (b'{"hook_event_name": "PostToolUse", "tool_na', "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b"[]", "no hook_event_name"),
        (b'{"hook_event_name": "SessionStart", "session_id": 7}', "no session_id"),
        (json.dumps(creation("/no/such/folder")).encode(), "does not exist"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_payload_exits_0_in_silence_and_doctor_shows_why(stdin, cause):
    done = subprocess.run([*NBTASKS, "hook"], input=stdin, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert cause in nbtasks("doctor").stdout


def test_a_bad_argument_is_noted_and_loses_nothing(project):
    as_a_process(creation(project), "--bogus")
    assert statuses(project) == [("Task 1", "pending")]
    assert "Unknown argument '--bogus'" in nbtasks("doctor").stdout
    assert "--bogus" not in nbtasks("doctor", "--clear").stdout


def test_a_payload_with_a_byte_order_mark_and_line_breaks_is_one_record(project):
    text = json.dumps(creation(project), indent=2).replace("\n", "\r\n")
    subprocess.run([*NBTASKS, "hook"], input=text.encode("utf-8-sig"), check=True)
    assert [record["payload"] for record in logged(project)] == [creation(project)]


@pytest.mark.parametrize("junk", [None, 7, "text", [1], {"task": 7, "todos": [7], "tasks": [7]}])
def test_fields_of_the_wrong_shape_change_nothing(project, session, junk):
    session.create("Load")
    for tool in ("TaskCreate", "TaskUpdate", "TaskList", "TaskGet", "TodoWrite", "TaskStop", junk):
        session.tool(tool, junk, junk, agent_id=junk, tool_use_id=junk)
    assert statuses(project) == [("Load", "pending")]


def test_a_project_that_cannot_be_written_reports_to_the_users_folder(project):
    (project / ".nbtasks").write_text("a file in the way")
    as_a_process(creation(project))
    (project / ".nbtasks").unlink()
    assert "hook error" in nbtasks("doctor").stdout


def test_a_damaged_store_still_lets_a_session_start_from_the_file(project):
    nbtasks("add", "Copy the orders")
    (project / ".nbtasks" / "board.sqlite3").write_bytes(b"not a database" * 100)
    assert "Copy the orders" in Session(project, send=as_a_process).start()
    done = nbtasks("doctor")
    assert (done.returncode, done.stdout.count("is damaged")) == (1, 2)


def test_a_locked_board_holds_nothing_up_and_any_later_hook_catches_up(project, monkeypatch):
    Board().add("Mine")
    with open(project / ".nbtasks" / "lock", "ab") as lock:
        native.lock(lock.fileno())
        as_a_process(creation(project))
    report = nbtasks("doctor").stdout
    assert f"locked or out of reach for {hook.DEADLINE_SECONDS:g} seconds" in report
    assert "Not yet on the board: calls of one" in report
    assert "Task 1" in Session(project, "other").start()
    assert "Not yet" not in nbtasks("doctor").stdout


def test_parallel_hooks_with_large_payloads_lose_nothing(project):
    payloads = [creation(project, n, description=str(n % 10) * 999_999) for n in range(1, 13)]
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(as_a_process, payloads))
    Session(project).prompt()  # On a busy machine, the last hook may have run out of time.
    wanted = {(p["tool_input"]["subject"], p["tool_input"]["description"]) for p in payloads}
    tasks = list(Session(project).board)
    assert (len(tasks), len(logged(project))) == (12, 12)
    assert {(task.subject, task.description) for task in tasks} == wanted


def test_half_a_record_or_a_removed_log_does_not_stop_the_mirror(project, session):
    log = project / ".nbtasks" / "hooks" / "one.jsonl"
    session.create("First")
    with open(log, "ab") as file:
        file.write(b'\n{"nbtasks_hook_log": 1, "payload": {"tool_name": "TaskCr')
    session.create("Second")
    log.unlink()
    session.create("Third", "long " * 1000)
    assert [task.subject for task in session.board] == ["First", "Second", "Third"]


def test_the_tasks_of_a_killed_client_are_interrupted_and_taken_over(project):
    script = """
import os, subprocess, sys
os.environ["CLAUDE_PID"] = str(os.getpid())
subprocess.run([sys.executable, "-m", "nbtasks", "hook"], input=input(), text=True)
print(flush=True)
input()
"""
    todos = {"todos": [{"content": "Fit", "status": "in_progress"}]}
    payload = {**creation(project), "tool_name": "TodoWrite", "tool_input": todos}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as client:
        print(json.dumps(payload), file=client.stdin, flush=True)
        client.stdout.readline()
        assert statuses(project) == [("Fit", "in_progress")]
        client.kill()
    assert statuses(project) == [("Fit", "interrupted")]
    Session(project, "later").create("Fit")
    assert statuses(project) == statuses(project, "claude-later") == [("Fit", "pending")]


def imported_by(payload):
    script = (
        "import sys; before = set(sys.modules); from nbtasks.cli.main import main;"
        "main(['hook']); print(*set(sys.modules) - before, file=sys.stderr)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], input=json.dumps(payload), capture_output=True, text=True
    )
    return {name.partition(".")[0] for name in done.stderr.split()}


def test_the_hook_loads_nothing_heavy(project):
    ignored = {**creation(project), "tool_name": "Bash"}
    assert imported_by(ignored) <= {"nbtasks", "gc", "__future__"}
    heavy = {"pandas", "psutil", "argparse", "dataclasses", "pathlib", "inspect", "subprocess"}
    Board().add("Earlier")
    loaded = imported_by(creation(project))
    assert "sqlite3" in loaded
    assert not loaded & {*heavy, "logging"}


def test_the_hook_compiles_no_annotations():
    """A named tuple does so under `from __future__ import annotations`, at a tenth of a call."""
    script = """
import sys, typing
import nbtasks.claude_code.board_update
ours = [module for name, module in sys.modules.items() if name.startswith("nbtasks")]
for kind in {v for module in ours for v in vars(module).values() if isinstance(v, type)}:
    if typing.ForwardRef in map(type, getattr(kind, "__annotations__", {}).values()):
        print(kind.__module__, kind.__name__)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == ""


def test_a_log_of_format_1_is_read_and_mirrored(project, session):
    wanted = [("Load prices", "completed"), ("Fit model", "in_progress")]
    tasks = read_logs(FIXTURE).tasks
    assert list(zip(tasks.subject, tasks.status, strict=True)) == wanted
    os.makedirs(project / ".nbtasks" / "hooks")
    (project / ".nbtasks" / "hooks" / "one.jsonl").write_bytes(FIXTURE.read_bytes())
    session.prompt()
    assert statuses(project) == wanted
    assert [(job.command, job.exit_code) for job in session.board["Fit model"].jobs] == [
        ("python fit.py", 0)
    ]
