"""Pauses, checks, budgets, waiting and live totals, with a test in the client's part."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from uuid import uuid4

import pytest

from nbtasks import Board, Conflict, InvalidInput, Refused, read_logs
from nbtasks.board import attempts
from nbtasks.board.attempts import this_process
from nbtasks.board.board import access_of
from nbtasks.board.location import locate
from nbtasks.board.spending import task_totals
from nbtasks.claude_code import board_update, hook, install, steering
from nbtasks.claude_code.follower import Follower
from nbtasks.claude_code.payloads import Payload
from nbtasks.claude_code.session_folder import QUIET, SessionFolder
from nbtasks.panel.view import Responder, view_of
from tests.support.browser import wait_until
from tests.support.hooks import (
    Session,
    answer_to,
    context_in,
    live_sessions,
    nbtasks,
    records,
    statuses,
)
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
    assert [need.in_terminal for need in frame_of(board).needs] == [True]
    with pytest.raises(InvalidInput, match="in its terminal"):
        board.answer(request, "yes")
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


@pytest.fixture
def asking(session, board, monkeypatch):
    """A delegated session. Starts its hook for a permission, and returns the decision to come."""
    board.add("Release")
    access_of(board).change("1", lambda tx, record: attempts.start(tx, record, "job-1"))
    monkeypatch.setenv("NBTASKS_TASK", "1")
    monkeypatch.setenv("NBTASKS_JOB", "job-1")
    session.prompt()

    def ask(given):
        answer = session.ask("PermissionRequest", tool_name="Bash", tool_input=given)
        return answer["hookSpecificOutput"]["decision"]

    with ThreadPoolExecutor(2) as pool:
        yield lambda **given: pool.submit(ask, given)
        board.delete("1")


def test_each_permission_of_a_delegated_run_needs_a_persons_own_answer(asking, board, session):
    given = {"command": "make " + "x" * 9_000, "dangerouslyDisableSandbox": True}
    decisions = [asking(**given), asking(**given)]
    wait_until(lambda: len(board.inbox()) == 2)
    first, second = board.inbox()
    assert json.loads(first.text.removeprefix("Bash ")) == given
    assert [need.in_terminal for need in frame_of(board).needs] == [False, False]
    session.tool(*BASH, {})
    with pytest.raises(Refused), pytest.MonkeyPatch.context() as patch:
        patch.setenv("NBTASKS_ROLE", "agent")
        Board().answer(first, "yes")
    board.answer(first, "allow")
    board.answer(second, "Not on Fridays")
    assert sorted((decision.result() for decision in decisions), key=len) == [
        {"behavior": "allow"},
        {"behavior": "deny", "message": "A person denied this call: Not on Fridays"},
    ]


def test_an_unanswered_permission_is_denied_and_so_are_the_later_ones(asking, board, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(steering, "PERMISSION_SECONDS", 0)
        patch.setattr(board_update.BoardUpdate, "wait_for_answer", lambda _: None)
        assert asking(command="make").result()["behavior"] == "deny"
    assert asking(command="ls").result(30)["behavior"] == "deny"
    assert (board.inbox(), board["1"].waiting) == ([], None)


def test_a_yes_does_not_outweigh_a_pause(asking, board):
    decision = asking(command="make")
    [request] = wait_until(board.inbox)
    board.pause("1")
    with suppress(Conflict):  # The hook may have withdrawn it already.
        board.answer(request, "yes")
    assert "paused" in decision.result()["message"]


def test_a_restored_board_has_no_dialog_of_the_old_one(session, board, tmp_path):
    working_on(session, board)
    session.ask("PermissionRequest", tool_name="Bash", tool_input={"command": "make"})
    nbtasks("backup", tmp_path / "backup.jsonl", check=True)
    (tmp_path / "new").mkdir()
    nbtasks("restore", tmp_path / "backup.jsonl", "--board", tmp_path / "new", check=True)
    restored = Board(tmp_path / "new")
    assert (restored.inbox(), restored["1"].waiting) == ([], None)


@pytest.mark.parametrize("has_board", [True, False])
def test_pause_all_stops_a_quiet_session_with_no_task(project, board, has_board):
    session = Session(project, send=through_the_shell)
    if has_board:
        board.add("Someone else's")
    session.start()
    session.prompt()
    session.tool(*BASH, {})
    assert SessionFolder("one").has(QUIET)
    board.pause_all()
    assert not SessionFolder("one").has(QUIET)
    assert "resume-all" in session.refusal(*BASH)
    session.prompt()
    assert not SessionFolder("one").has(QUIET)
    assert session.refusal(*BASH, agent_id="a1")
    board.resume_all()
    assert session.refusal(*BASH) is None


class Transcribed(Session):
    """A session that also writes a transcript, with a reply of $0.30 for each call."""

    model = "claude-sonnet-4-5"
    usage = (("input_tokens", 0), ("output_tokens", 20_000))

    def __init__(self, project, home, name="one"):
        super().__init__(project, name)
        self.path = home / f"{name}.jsonl"
        self.path.touch()
        self.follower = Follower(locate(project), name, None)

    def works(self, **fields):
        """Make one call. False if that ends the turn."""
        answers, send = [], self._send
        self._send = lambda payload: answers.append(answer_to(payload)) or ""
        self.tool(*BASH, {}, **fields)
        self._send = send
        return all(answer.get("continue", True) for answer in answers)

    def calls_until_stopped(self):
        return next((number for number in range(1, 10) if not self.works()), None)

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
                "usage": dict(self.usage),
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
    followers = {}

    def wait_for_meter(folder):
        followers.setdefault(folder.name, Follower(locate(project), folder.name, None)).catch_up()

    monkeypatch.setattr(hook, "_start_follower", lambda *_: None)
    monkeypatch.setattr(hook, "_wait_for_meter", wait_for_meter)
    return Transcribed(project, home)


def frame_of(board):
    return Responder(view_of(board, writable=True)).frame()


def test_the_panel_shows_a_tasks_part_of_the_transcript(followed, board):
    board.add("Earlier")
    working_on(followed, board, budget=5)
    followed.tool(*BASH, {})
    followed.tool("Read", {"file_path": "schema.sql"}, {})
    question = {"rid": "1", "type": "taskLog", "task": "2", "earlier": 100}
    prompt, *calls = json.loads(Responder(view_of(board)).respond(question))["value"]["entries"]
    assert prompt["message"]["role"] == "user"
    assert [(c["call"]["tool"], c["result"]) for c in calls][-2:] == [
        ("Bash", "ok"),
        ("Read", "ok"),
    ]
    assert "TaskCreate" not in [entry["call"]["tool"] for entry in calls]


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


def cost_of(board, task_id="1"):
    return round(board.tasks.set_index("task_id").cost_usd[task_id], 6)


@pytest.mark.parametrize("resume", ["start", "reopen"])
def test_pause_resume_pause_keeps_the_pause_and_the_budget(followed, board, monkeypatch, resume):
    monkeypatch.setattr(board_update, "find_client", this_process)
    working_on(followed, board, budget=1)
    for _ in range(2):
        board.pause("Migrate")
        assert "paused" in followed.refusal(*BASH)
        assert [row.held for row in frame_of(board).page.rows] == [True]  # So Resume is `start`.
        getattr(board, resume)("Migrate")
        followed.prompt("Go on")
        assert followed.works()
        if resume == "reopen":
            board.pause("Migrate")
            assert "paused" in followed.refusal(*BASH)
            board.reopen("Migrate")
            assert followed.works()
            break
    assert (followed.calls_until_stopped(), cost_of(board)) == (2, 1.2)


@pytest.mark.parametrize("status", ["in_progress", "pending"])
def test_its_own_steps_are_charged_to_the_task_with_the_budget(followed, board, status):
    board.add("Migrate", budget=1)
    followed.prompt()
    followed.todos(("Migrate", "in_progress"))
    followed.todos(("Migrate", status), ("Read", "in_progress"))
    followed.prompt("Go on")
    assert (followed.calls_until_stopped(), cost_of(board)) == (3, 1.2)
    assert read_logs(board).tasks.cost_usd.round(6).dropna().tolist() == [1.2]


def test_a_reply_counts_for_the_budgets_of_all_tasks_in_progress(followed, board):
    board.add("Migrate", budget=0.8)
    board.add("Document", budget=50)
    followed.prompt()
    followed.todos(("Migrate", "in_progress"))
    followed.todos(("Migrate", "in_progress"), ("Document", "in_progress"))
    assert (followed.calls_until_stopped(), cost_of(board), cost_of(board, "2")) == (2, 0.3, 0.6)
    assert [request.task_id for request in board.inbox()] == ["1"]


def test_a_subagents_task_does_not_spend_the_main_agents_budget(followed, board):
    working_on(followed, board, budget=0.8)
    board.add("Document", budget=50)
    followed.create("Document")
    start = {"taskId": "2", "status": "in_progress"}
    followed.tool("TaskUpdate", start, {"success": True}, agent_id="a1")
    assert followed.calls_until_stopped() is None


def test_a_session_that_a_command_starts_is_under_its_callers_budget(
    project, home, followed, board, monkeypatch
):
    monkeypatch.setenv("CLAUDE_ENV_FILE", str(home / "env.sh"))
    followed.start()
    working_on(followed, board, budget=1)
    assert (home / "env.sh").read_text() == "export NBTASKS_SESSION=one\n"
    board.add("Other work")
    started = Transcribed(project, home, "two")
    monkeypatch.setenv("NBTASKS_SESSION", "one")
    started.start()
    started.prompt()
    started.todos(("Other work", "in_progress"))
    assert (started.calls_until_stopped(), cost_of(board, "2")) == (3, 0.9)
    assert "spent its budget of $1" in followed.refusal(*BASH)

    monkeypatch.delenv("NBTASKS_SESSION")
    started.start("resume")  # By a person.
    assert started.works()


def test_a_task_that_was_set_aside_is_let_go_at_the_next_prompt(followed, board):
    working_on(followed, board, budget=1)
    followed.update(1, status="pending")
    followed.prompt("Something else")
    assert (followed.calls_until_stopped(), cost_of(board)) == (None, 0.3)


@pytest.mark.parametrize("lost", ["our log", "the transcript"])
def test_a_lost_log_lowers_no_total_and_no_budget_lets_go(project, followed, board, lost):
    working_on(followed, board)
    followed.works()
    board.update("Migrate", budget=1.4)
    followed.works()
    if lost == "our log":
        shutil.rmtree(project / ".nbtasks" / "logs")
    else:
        followed.path.unlink()
    followed.follower.catch_up()
    assert cost_of(board) == 0.6
    assert (followed.calls_until_stopped(), cost_of(board)) == (3, 1.5)
    followed.update(1, status="completed")  # This links the two lists again.
    followed.follower.catch_up()
    assert cost_of(board) == 1.8


@pytest.mark.parametrize("lists_it", [True, False])
@pytest.mark.parametrize("has_parent_ended", [True, False])
def test_a_fork_stays_under_the_budget_and_pays_only_for_its_own_work(
    project, home, followed, board, monkeypatch, lists_it, has_parent_ended
):
    monkeypatch.setattr(board_update, "find_client", this_process)
    working_on(followed, board, budget=1.4)
    followed.works()
    if has_parent_ended:
        followed.end()
    fork = Transcribed(project, home, "two")
    fork.path.write_text(followed.path.read_text().replace('"one"', '"two"'))
    fork.start("fork")
    fork.prompt()
    if lists_it:
        fork.todos(("[board task 1] Migrate", "in_progress"))
    assert (fork.calls_until_stopped(), cost_of(board)) == (4 - lists_it, 1.5)


def test_work_after_a_prompt_goes_to_the_task_once_claude_updates_it(followed, board):
    working_on(followed, board)
    followed.prompt("Go on")
    followed.works()
    followed.follower.catch_up()
    followed.update(1, status="completed")
    followed.follower.catch_up()
    totals = task_totals(access_of(board).engine)
    assert {name: round(found.cost_usd, 6) for name, found in totals.items()} == {"": 0.6, "1": 0.6}


def test_a_reply_with_no_usage_stops_a_budgeted_session(followed, board):
    working_on(followed, board, budget=1)
    followed.usage = ()
    assert not followed.works()
    assert "usage" in board.inbox()[0].text


@pytest.mark.parametrize("broken", ["_wait_for_meter", "_within_deadline"])
def test_a_budget_that_cannot_be_checked_ends_the_turn(followed, board, monkeypatch, broken):
    def fail(_):
        raise TimeoutError

    working_on(followed, board, budget=1)
    monkeypatch.setattr(hook, broken, fail)
    payload = {"session_id": "one", "hook_event_name": "PostToolUse", "tool_name": "Bash"}
    answer = hook.handle(Payload(json.dumps(payload).encode()), [], all_tools=False)
    assert json.loads(answer) == {"continue": False, "stopReason": steering.UNCHECKED}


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
    followed.follower.catch_up()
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
