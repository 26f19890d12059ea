"""Pauses, checks, budgets, waiting and live totals, with a test in the client's part."""

import json
import os
import re
import subprocess
import sys
from datetime import UTC, datetime
from uuid import uuid4

import pytest

from nbtasks import Board, read_logs
from nbtasks.board.attempts import this_process
from nbtasks.board.location import locate
from nbtasks.claude_code import board_update, hook, install
from nbtasks.claude_code.follower import Follower
from nbtasks.claude_code.session_folder import QUIET, SessionFolder
from nbtasks.panel.view import Responder, view_of
from tests.support.browser import wait_until
from tests.support.hooks import Session, context_in, live_sessions, nbtasks, records, statuses
from tests.support.needs import need_program

BASH = ("Bash", {"command": "make"})
DONE = ("TaskUpdate", {"taskId": "1", "status": "completed"})


@pytest.fixture
def board():
    return Board(actor="ada")


def working_on(session, board, **fields):
    board.add("Migrate", **fields)
    session.prompt()
    session.create("Migrate")
    session.update(1, status="in_progress")


def test_a_pause_holds_until_it_is_resumed_or_a_prompt_is_typed(project, session, board):
    working_on(session, board)
    board.note(board.pause("Migrate"), "Wrong database")
    answer = session.ask("PreToolUse", tool_name="mcp__db__drop", tool_input={})
    assert answer["continue"] is False
    assert "Wrong database" in answer["hookSpecificOutput"]["permissionDecisionReason"]
    assert records(project)[0].delivery == "delivered"
    session.job_ended("b1", "completed", "Nobody typed this")
    assert session.refusal(*BASH, agent_id="a1")
    board.start("Migrate")
    assert session.refusal(*BASH) is None
    board.pause("Migrate")
    assert session.refusal(*BASH)
    session.prompt("Do something else")
    assert session.refusal(*BASH) is None
    assert "paused by a person" in session.refusal(*DONE)
    board.pause(board.start("Migrate"))
    assert session.refusal(*BASH)


def test_a_paused_parent_stops_the_work_on_its_subtask(session, board):
    working_on(session, board, parent=board.add("Release"))
    board.pause("Release")
    assert "Release" in session.refusal(*BASH)


def test_a_paused_task_cannot_be_taken_up(project, session, board):
    board.pause(board.add("Migrate"))
    session.todos(("Migrate", "in_progress"))
    assert statuses(project) == [("Migrate", "paused")]
    assert session.refusal(*BASH)


def test_three_failed_checks_ask_for_review(session, board):
    working_on(session, board, check="echo red; exit 1")
    assert all("red\nExit code 1." in session.refusal(*DONE) for _ in range(2))
    assert session.refusal(*DONE) is None
    session.event("PostToolUse", tool_name=DONE[0], tool_input=DONE[1], tool_response={"a": 1})
    session.end()
    task = board["Migrate"]
    assert (task.status, task.waiting, task.interrupted) == ("in_progress", "review", False)


def test_a_check_that_passes_completes_the_task(session, board):
    working_on(session, board, check="exit 0")
    session.update(1, status="completed")
    assert (board["Migrate"].status, board.inbox()) == ("completed", [])


def test_a_completion_that_did_not_wait_for_its_check_is_no_pass(session, board):
    working_on(session, board, check="exit 0")
    assert session.refusal(*DONE, tool_use_id="an earlier call") is None
    result = {"tool_response": {"success": True}, "tool_use_id": "this call"}
    session.event("PostToolUse", tool_name=DONE[0], tool_input=DONE[1], **result)
    assert (board["Migrate"].status, board["Migrate"].waiting) == ("in_progress", "review")


def test_a_checked_task_cannot_be_dropped_from_the_list(session):
    session.todos(("Test", "pending"))
    session.board.update("Test", check="exit 1")
    assert "cannot delete it" in session.refusal("TodoWrite", {"todos": []})


def test_a_task_is_taken_by_its_id_from_any_plan_of_a_person(project, session):
    Board(plan="etl").add("Load the prices", description="Adjusted")
    told = session.todos(("[board task 1] Load prices", "in_progress"))
    assert "Description: Adjusted" in told
    Board(plan="etl").note("1", "From 2020")
    assert records(project)[0].delivery == "queued"
    assert "From 2020" in session.tool(*BASH, {})
    session.todos(("[board task 1] Load all prices", "completed"), ("[board task 9] X", "pending"))
    assert statuses(project, "etl") == [("Load the prices", "completed")]
    assert statuses(project, session.plan) == [("X", "pending")]


def test_a_task_is_offered_again_only_after_a_person_changes_it(session, board):
    def offer():
        return session.ask("Stop", keep_going=True).get("reason")

    board.add("Load")
    assert session.ask("Stop") == {}
    assert "[board task 1]" in offer()
    assert offer() is None
    session.todos(("Load", "in_progress"))
    session.todos(("Load", "pending"))
    assert offer() is None
    board.note("Load", "Please")
    assert "Note: Please" in offer()


def test_a_question_waits_until_its_own_tool_has_run(project, session, board):
    working_on(session, board)
    asked = {"questions": [{"question": "Which?", "options": [{"label": "A"}, {"label": "B"}]}]}
    assert session.ask("PermissionRequest", tool_name="AskUserQuestion", tool_input=asked) == {}
    session.tool("Read", {}, {})
    [request] = board.inbox()
    assert (request.kind, request.task_id, request.options) == ("permission", "1", ("A", "B"))
    assert [row.state for row in live_sessions(project)] == ["waiting"]
    session.event("PostToolUse", tool_name="AskUserQuestion", tool_input=asked)
    assert (board.inbox(), [row.state for row in live_sessions(project)]) == ([], ["working"])
    session.ask("Stop")
    assert [row.state for row in live_sessions(project)] == ["idle"]


@pytest.mark.parametrize("event", ["Stop", "Interrupt", "Notification"])
def test_a_late_end_of_turn_does_not_resume_an_ended_session(project, session, board, event):
    working_on(session, board)
    session.end()
    session.ask(event, notification_type="idle_prompt")
    assert (statuses(project), live_sessions(project)) == ([("Migrate", "interrupted")], [])


def test_a_delegated_sessions_list_is_subtasks(project, session, board, monkeypatch):
    board.add("Release")
    monkeypatch.setenv("NBTASKS_TASK", "1")
    session.todos(("Tag", "in_progress"), ("Drop", "pending"))
    session.todos(("Tag", "completed"))
    assert [(task.subject, task.parent) for task in board] == [("Release", None), ("Tag", "1")]
    board.pause("Release")
    assert session.refusal(*BASH)


def test_a_person_can_work_on_in_a_delegated_session(session, board, monkeypatch):
    board.add("Release")
    with monkeypatch.context() as run:
        run.setenv("NBTASKS_TASK", "1")
        run.setenv("NBTASKS_JOB", "job-1")
        session.prompt()
        assert "no longer yours" in session.refusal(*BASH)
        session.end()
    session.start("resume")
    session.prompt("Why did you do that?")
    assert session.refusal(*BASH) is None


class Transcribed(Session):
    """A session that also writes a transcript, with a reply of $0.30 for each call."""

    model = "claude-sonnet-4-5"

    def __init__(self, project, home):
        super().__init__(project)
        self.path = home / "one.jsonl"
        self.path.touch()

    def event(self, name, **fields):
        record = {"sessionId": self.id, "timestamp": datetime.now(UTC).isoformat()}
        call_id = fields.get("tool_use_id")
        if name == "PreToolUse":
            use = {"id": call_id, "name": fields["tool_name"], "input": fields["tool_input"]}
            message = {
                "id": f"msg-{call_id}",
                "role": "assistant",
                "model": self.model,
                "content": [{"type": "tool_use", **use}],
                "stop_reason": "tool_use",
                "usage": {"input_tokens": 0, "output_tokens": 20_000},
            }
            record |= {"type": "assistant", "message": message}
        elif name == "PostToolUse":
            content = [{"type": "tool_result", "tool_use_id": call_id, "content": "ok"}]
            record |= {"type": "user", "message": {"role": "user", "content": content}}
            record["toolUseResult"] = fields["tool_response"]
        elif name == "UserPromptSubmit":
            record |= {"type": "user", "message": {"role": "user", "content": fields["prompt"]}}
        if "type" in record:
            with open(self.path, "a") as file:
                print(json.dumps({**record, "uuid": str(uuid4())}), file=file)
        return super().event(name, transcript_path=str(self.path), **fields)


@pytest.fixture
def followed(project, home, monkeypatch):
    """A session whose follower runs in this process, when a hook or the test asks."""
    follower, session = Follower(locate(project), "one", None), Transcribed(project, home)
    monkeypatch.setattr(hook, "_start_follower", lambda *_: None)
    monkeypatch.setattr(hook, "_wait_for_meter", lambda _: follower.catch_up())
    session.follower = follower
    return session


def frame_of(board):
    return Responder(view_of(board, writable=True)).frame()


def test_totals_follow_the_transcript_and_spend_a_budget(followed, board):
    session = followed
    board.add("Earlier")
    working_on(session, board, budget=0.5)
    session.tool(*BASH, {})
    assert (board.tasks.cost_usd[1], board.inbox()) == (pytest.approx(0.3), [])
    session.tool(*BASH, {})
    assert "spent its budget of $0.5" in session.refusal(*BASH)
    assert session.refusal(*DONE) is None
    [logged] = read_logs(board).tasks.itertuples()
    assert (logged.task_id, logged.cost_usd) == ("2", pytest.approx(board.tasks.cost_usd[1]))
    board.answer(*board.inbox(), "5")
    assert session.refusal(*BASH) is None
    board.update("Migrate", budget=0.1)
    assert session.refusal(*BASH)
    assert [2 * need.budget for need in frame_of(board).needs] == [0.8]  # It has cost $0.60.
    board.answer(*board.inbox(), "no")
    session.prompt("Something else, then")
    assert (session.refusal(*BASH), board["Migrate"].status) == (None, "pending")


@pytest.mark.parametrize("is_on_the_parent", [False, True])
def test_a_budget_counts_the_work_after_a_new_prompt(followed, board, is_on_the_parent):
    if is_on_the_parent:
        working_on(followed, board, parent=board.add("Release", budget=0.8))
    else:
        working_on(followed, board, budget=0.8)
    followed.tool(*BASH, {})
    followed.prompt("Go on")
    followed.tool(*BASH, {})
    followed.tool(*BASH, {})
    assert "spent its budget of $0.8" in followed.refusal(*BASH)
    assert list(read_logs(board).tasks.cost_usd) == [pytest.approx(0.9)]


def test_a_task_with_no_budget_is_forgotten_at_a_new_prompt_as_in_its_transcript(followed, board):
    working_on(followed, board)
    followed.tool(*BASH, {})
    followed.prompt("Something else")
    followed.tool(*BASH, {})
    followed.follower.catch_up()
    assert list(board.tasks.cost_usd) == list(read_logs(followed.path).tasks.cost_usd) == [0.3]


def test_a_budget_with_no_price_asks_again_when_raised_and_lets_go_when_refused(followed, board):
    followed.model = "house-model"
    working_on(followed, board, budget=1)
    assert [need.budget for need in frame_of(board).needs] == [None]  # No button to raise it.
    board.answer(*board.inbox(), "2")
    assert "NBTASKS_PRICES" in followed.refusal(*BASH)
    board.answer(*board.inbox(), "no")
    followed.prompt("Something else, then")
    assert (followed.refusal(*BASH), board["Migrate"].status) == (None, "pending")


def test_the_panel_shows_a_sessions_work_once_and_its_task_as_waiting(followed, board, monkeypatch):
    monkeypatch.setattr(board_update, "find_client", this_process)
    followed.prompt()
    followed.ask("Stop")
    board.add("Migrate")
    followed.prompt()
    followed.tool(*BASH, {})
    followed.follower.catch_up()
    frame = frame_of(board)
    assert (frame.sessions[0].activity, frame.outside.activity) == ("Thinking", "")
    assert frame.outside.is_shown

    followed.create("Migrate")
    followed.update(1, status="in_progress")
    followed.ask("Stop")
    followed.follower.catch_up()
    frame = frame_of(board)
    assert [(row.held, row.waiting) for row in frame.page.rows] == [(True, "prompt")]
    assert not frame.outside.is_shown


def through_the_shell(payload, python=sys.executable):
    """Run the installed commands that match, as the client does."""
    told = ""
    for group in install.with_ours({}, all_tools=False)["hooks"][payload["hook_event_name"]]:
        if re.search(group.get("matcher", ""), payload.get("tool_name", "")):
            command = group["hooks"][0]["command"].replace(sys.executable, python)
            shell = [need_program("sh"), "-c", command]
            told += subprocess.check_output(shell, input=json.dumps(payload), text=True)
    return context_in(told)


def test_the_shell_starts_no_python_until_there_is_news(project, board):
    session = Session(project, send=through_the_shell)
    without_python = Session(project, send=lambda payload: through_the_shell(payload, "false"))
    working_on(session, board)
    assert without_python.tool("Bash", {"command": "echo * $(x) `y` \\ '"}, {}) == ""
    without_python.event("PreToolUse", tool_name="TaskList", tool_input={}, tool_use_id="early")
    board.note("Migrate", "Gently")
    assert "Gently" in session.tool("Read", {}, {})
    assert without_python.tool("Read", {}, {}) == ""
    assert "early" in list(read_logs(project / ".nbtasks" / "hooks").tool_calls.call_id)


def test_a_windows_command_has_its_quotes_inside_the_word():
    path = "C:/Users/Jo O'Neil/$env (1)/python.exe"
    quoted = install.quote_for_windows(path)
    assert quoted.startswith("C:/Users/Jo' 'O")
    shown = subprocess.check_output([need_program("sh"), "-c", f"printf %s {quoted}"], text=True)
    assert shown == path


def write_transcript(home, project, version):
    folder = home / ".claude" / "projects" / re.sub(r"[^A-Za-z0-9]", "-", str(project))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "a-b-c.jsonl").write_text(json.dumps({"version": version, "gitBranch": ""}))


def test_only_what_the_client_knows_is_registered_and_doctor_says_why_nothing_fires(project, home):
    def events():
        nbtasks("install", "claude-code")
        return json.loads((project / ".claude" / "settings.local.json").read_text())["hooks"]

    write_transcript(home, project, "2.1.358")
    assert "Interrupt" in events()
    write_transcript(home, project, "2.1.101")
    assert "Interrupt" not in events()
    assert "too old" not in nbtasks("doctor").stdout
    write_transcript(home, project, "2.1.100")
    report = nbtasks("doctor").stdout
    assert "2.1.100 is too old: the hooks need 2.1.101 or later" in report
    assert "No hook has fired in the latest session" in report


def test_the_settings_of_release_1_0_are_due_an_upgrade(project):
    hook = {"type": "command", "command": f"{sys.executable} -P -m nbtasks hook", "timeout": 15}
    events = ("SessionStart", "UserPromptSubmit", "SessionEnd", "PreToolUse", "PostToolUse")
    path = project / ".claude" / "settings.local.json"
    path.parent.mkdir()
    path.write_text(json.dumps({"hooks": {event: [{"hooks": [hook]}] for event in events}}))
    assert "out of date" in nbtasks("doctor").stdout
    changes = nbtasks("install", "claude-code").stdout
    assert re.findall(r"^~ (\w+)", changes, re.MULTILINE) == ["PreToolUse", "PostToolUse"]
    assert "warn" not in nbtasks("doctor").stdout


def test_doctor_finds_the_main_checkouts_hooks_from_a_worktree(tmp_path):
    main, worktree = tmp_path / "main", tmp_path / "worktree"
    git = [need_program("git"), "-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
    subprocess.check_call([*git, "init", "-q", main])
    subprocess.check_call([*git, "commit", "-qm", "Start", "--allow-empty"], cwd=main)
    subprocess.check_call([*git, "worktree", "add", "-q", worktree], cwd=main)
    nbtasks("install", "claude-code", cwd=main)
    assert f"Installed in {main / '.claude'}" in nbtasks("doctor", cwd=worktree).stdout


def test_the_follower_notices_a_pause_in_the_task_file_and_leaves_with_the_session(project, home):
    session, folder = Transcribed(project, home), SessionFolder("one")
    session.prompt()
    session.create("Migrate")
    session.update(1, status="in_progress")
    session.tool(*BASH, {})
    wait_until(lambda: session.board.tasks.n_tool_calls.sum() == 1)
    assert folder.has(QUIET)
    path = project / "memory" / "tasks.md"
    path.write_text(re.sub(r"(\*\*Status\*\*: ).*", r"\1paused", path.read_text()))
    wait_until(lambda: not folder.has(QUIET))
    assert "paused" in session.refusal(*BASH)
    session.end()
    wait_until(lambda: not os.path.exists(folder.path))
