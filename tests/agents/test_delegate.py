"""`delegate`, with a stand-in client that is alone on the PATH."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from nbtasks import Board, NbtasksError
from nbtasks.board.system import native
from tests.support import stand_in_client
from tests.support.browser import wait_until
from tests.support.hooks import nbtasks

pytestmark = pytest.mark.slow

DONE = ["say", "Fitted: R² 0.93"]
SHELL_CALL = ["use", "Bash", {"command": "ls"}, {"stdout": ""}]


class StandIn:
    def __init__(self, folder):
        self.program, self._script = folder / "claude", folder / "script"
        command = native.quote_command([sys.executable, stand_in_client.__file__])
        if sys.platform == "win32":  # As npm installs it.
            self.program = self.program.with_suffix(".cmd")
            self.program.write_text(f"@{command} %*\n")
        else:
            self.program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        self.program.chmod(0o755)

    def will(self, *steps, **by_subject):
        self._script.write_text(json.dumps(by_subject or {"": steps}))

    @property
    def runs(self):
        path = self._script.with_name("runs")
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


@pytest.fixture(autouse=True)
def claude(tmp_path, monkeypatch):
    if sys.platform != "win32":
        (tmp_path / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("STAND_IN", str(tmp_path / "script"))
    client = StandIn(tmp_path)
    client.will(DONE)
    return client


@pytest.fixture
def board(project):
    board = Board(actor="ada")
    board.add("Fit model")
    yield board
    assert not (project / ".nbtasks" / "hook-errors.log").exists()


def ended(board, task="1"):
    wait_until(lambda: board[task].jobs[-1].state != "running")
    return board[task]


def run(board, *arguments):
    board.delegate("1", *arguments)
    return ended(board)


def git(*words):
    command = ["git", "-c", "user.name=Ada", "-c", "user.email=ada@example.com", *words]
    return subprocess.check_output(command, text=True)


def commit_all():
    git("init", "-q")
    git("add", "--all")
    git("commit", "-q", "--allow-empty", "-m", "Start")


def todos(**statuses):
    items = [{"content": s, "activeForm": s, "status": status} for s, status in statuses.items()]
    return ["use", "TodoWrite", {"todos": items}, {"newTodos": items}]


def test_the_last_message_is_the_result(board, claude):
    board.complete(board.add("Load prices"), "250 rows")
    board.update(1, description="Use $ridge {only}", blocked_by="Load prices")
    board.note(1, "Skip 2020")
    claude.will(["say", "Looking."], SHELL_CALL, ["await", "go"], DONE)

    started = board.delegate("Fit model", "--model", "opus", "--max-turns", 5)
    Path("go").touch()
    task = ended(board)

    assert (started.status, started.holder) == ("in_progress", "claude-code")
    assert (task.status, task.result, task.attempts) == ("completed", "Fitted: R² 0.93", 1)
    assert task.jobs[0].command == "claude -p --model opus --max-turns 5"
    assert board.output(1) == "Looking.\n> Bash ls\nFitted: R² 0.93\n"
    [seen] = claude.runs
    for text in ("Fit model", "Use $ridge {only}", "Skip 2020", "Load prices: 250 rows"):
        assert text in seen["prompt"]
    assert seen["arguments"][:5] == ["--model", "opus", "--max-turns", "5", "--settings"]
    assert seen["arguments"][6:] == ["-p", "--output-format", "stream-json", "--verbose"]
    assert [set(settings) for settings in seen["settings"]] == [{"env", "hooks"}]
    assert not Path(".claude").exists()


def test_delegating_again_spends_nothing(board, claude):
    claude.will(["await", "go"], DONE)
    board.delegate(1)
    board.delegate(1)
    with pytest.raises(NbtasksError, match="Stop it first"):
        board.delegate(1, "--model", "opus")
    Path("go").touch()
    ended(board)

    assert len(board.delegate(1).jobs) == len(claude.runs) == 1


def test_a_failed_check_lets_the_task_go_and_is_told_to_the_next_run(board, claude):
    board.update(1, check="test -e model || { echo no model file; exit 1; }")
    task = run(board)
    assert (task.status, task.result) == ("pending", None)
    assert task.notes == ("Refused result (completed): Fitted: R² 0.93",)

    claude.will(["touch", "model"], DONE)
    assert run(board).status == "completed"
    assert "no model file\nExit code 1." in claude.runs[1]["prompt"]


def test_a_review_waits_for_a_person(board, claude):
    board.update(1, review=True)
    task = run(board)
    assert (task.status, task.waiting, task.result) == ("in_progress", "review", DONE[1])
    assert len(board.delegate(1).jobs) == 1

    board.answer(board.inbox()[0], "yes")
    assert board[1].status == "completed"


def test_its_own_list_becomes_subtasks_that_must_be_finished(board, claude):
    claude.will(todos(Split="completed", Train="pending"), DONE)
    assert run(board).status == "pending"
    assert [(t.subject, t.parent) for t in board][1:] == [("Split", "1"), ("Train", "1")]

    claude.will(todos(Train="completed"), DONE)
    assert run(board).status == "completed"
    assert "do it:\n- Train\n" in claude.runs[1]["prompt"]
    assert len(board) == 3


def test_an_item_with_the_tasks_own_subject_does_not_hide_the_task(board, claude):
    claude.will(todos(**{"Fit model": "completed"}), DONE)
    assert run(board).status == "completed"
    assert board["Fit model"].id == board.delegate(board.add("Fit model")).id == "1"


@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_run_that_a_pause_stopped_does_not_complete_the_task(board, claude, is_resumed):
    waiting = [["touch", "at-work"], ["await", "paused"], SHELL_CALL, ["touch", "refused"]]
    claude.will(*waiting, ["await", "go"], ["say", "I was told to stop."])
    board.delegate(1)
    wait_until(Path("at-work").exists)
    board.pause(1)
    Path("paused").touch()
    wait_until(Path("refused").exists)
    if is_resumed:
        board.start(1)
    Path("go").touch()
    task = ended(board)

    assert (task.status, task.holder) == ("pending" if is_resumed else "paused", None)
    assert task.notes[-1].endswith("Its last message: I was told to stop.")
    claude.will(DONE)
    assert run(board).status == "completed"
    assert "A person paused task" in claude.runs[-1]["prompt"]
    assert "stop now" not in claude.runs[-1]["prompt"].lower()


def test_nothing_starts_under_a_pause_or_from_inside_a_run(board, claude, monkeypatch):
    board.pause_all()
    with pytest.raises(NbtasksError, match="Resume all"):
        board.delegate(1)
    board.resume_all()
    step = board.add("Step", parent=1)
    board.pause(1)
    with pytest.raises(NbtasksError, match=r"parent .*Fit model.* is paused"):
        board.delegate(step)
    monkeypatch.setenv("NBTASKS_ROLE", "agent")
    monkeypatch.setenv("NBTASKS_TASK", "1")
    with pytest.raises(NbtasksError, match="may not start another"):
        Board().delegate(board.add("Plot"), "--allowedTools", "Bash")
    assert not any(task.jobs for task in board)


def test_a_turn_that_ends_at_a_tool_call_is_no_completion(board, claude):
    board.update(1, check="echo > checked")
    claude.will(["say", "First I will look."], SHELL_CALL)
    assert run(board).status == "pending"
    assert not Path("checked").exists()


def test_only_a_person_stops_a_persons_run(board, claude, monkeypatch):
    claude.will(["await", "never"])
    board.delegate(1)
    with monkeypatch.context() as patch:
        patch.setenv("CLAUDECODE", "1")
        with pytest.raises(NbtasksError, match="started by a person"):
            Board().stop(1)
    task = board.stop(1)

    assert (task.status, task.result, task.jobs[0].state) == (
        "failed",
        "Stopped by ada",
        "finished",
    )


@pytest.mark.parametrize(
    ("steps", "result"),
    [
        (
            [["say", "Please run /login", "authentication_failed"], ["end", 1, {"is_error": True}]],
            "Claude Code is not logged in. Run `claude` in a terminal, log in, and delegate again.",
        ),
        ([["end", 0, {"subtype": "error_max_turns"}]], "Claude Code failed: error_max_turns"),
        ([["crash", "unknown option '--modle'"]], "Exit code 1: unknown option '--modle'"),
        ([SHELL_CALL, ["crash", 0]], "Claude Code ended without a result."),
    ],
)
def test_a_failure_is_one_line(board, claude, steps, result):
    claude.will(*steps)
    task = run(board)
    assert (task.status, task.result) == ("failed", result)


@pytest.mark.parametrize("check", [None, "exit 0"])
def test_a_denied_call_is_noted_and_asks_for_review_unless_the_check_passed(board, claude, check):
    board.update(1, check=check)
    denied = [{"tool_name": "Write", "tool_input": {"file_path": "fit.py"}}]
    claude.will(DONE, ["end", 0, {"permission_denials": denied}])
    task = run(board)

    assert task.notes == ("Claude Code was not allowed to use:\n- Write fit.py",)
    assert (task.waiting or task.status) == ("completed" if check else "review")
    assert all(task.notes[0] in request.text for request in board.inbox())


def test_what_cannot_run_starts_nothing(board, claude, monkeypatch):
    with pytest.raises(NbtasksError, match="No task"):
        board.delegate("Fit modle")
    with pytest.raises(NbtasksError, match="must be text, not list"):
        board.delegate(1, ["--model", "opus"])
    with pytest.raises(NbtasksError, match=":memory:"):
        Board(":memory:").delegate(1)
    with pytest.raises(NbtasksError, match="Raise the budget"):
        board.delegate(board.add("Plot", budget=0))
    board.pause(1)
    with monkeypatch.context() as patch:
        patch.setenv("NBTASKS_ROLE", "agent")
        with pytest.raises(NbtasksError, match="paused by a person"):
            Board().delegate(1)
    claude.program.unlink()
    done = nbtasks("delegate", "1")

    assert done.returncode == 1
    assert "There is no `claude` on the PATH" in done.stderr
    assert done.stderr.count("\n") == 1
    assert [(task.status, task.jobs) for task in board] == [("paused", ()), ("pending", ())]


def test_installed_hooks_are_not_brought_again(board, claude):
    assert nbtasks("install", "claude-code").returncode == 0
    run(board)
    run(board, "--setting-sources=user")
    run(board, "--restricted")
    assert ["--settings" in seen["arguments"] for seen in claude.runs] == [False, True, True]


@pytest.mark.parametrize("given", ['{"model": "opus"}', "mine.json"])
def test_the_users_own_settings_are_kept(board, claude, given):
    Path("mine.json").write_text('{"model": "opus"}')
    run(board, "--settings", given)
    [settings] = claude.runs[0]["settings"]
    assert (settings["model"], "hooks" in settings) == ("opus", True)


@pytest.mark.skipif(sys.platform == "win32", reason="git is not on its PATH")
@pytest.mark.parametrize("chosen", [None, "fresh"])
def test_a_worktree_starts_from_head_unless_the_user_chose_otherwise(board, claude, chosen):
    commit_all()
    Path(".claude").mkdir(exist_ok=True)
    Path(".claude/settings.local.json").write_text(
        json.dumps({"worktree": {"baseRef": chosen}} if chosen else {})
    )
    run(board, "--worktree", "side")
    given = [one["worktree"] for one in claude.runs[0]["settings"] if "worktree" in one]
    assert given == [{"baseRef": chosen or "head"}]


@pytest.mark.skipif(sys.platform == "win32", reason="git is not on its PATH")
def test_several_run_at_once(board, claude):
    commit_all()
    board.add("Plot")
    a, b = os.path.abspath("a"), os.path.abspath("b")
    claude.will(
        Fit=[["touch", a], ["await", b], todos(Look="completed"), DONE],
        Plot=[["touch", b], ["await", a], todos(Look="completed"), ["say", "Plotted"]],
    )
    assert nbtasks("delegate", "Fit", "model").returncode == 0
    assert "--worktree" in nbtasks("delegate", "2").stderr
    words = ("--allowedTools", "Bash(git log *)", "--worktree", "plot")
    assert nbtasks("delegate", "2", "--", *words).returncode == 0

    assert [ended(board, task).result for task in "12"] == [DONE[1], "Plotted"]
    assert sorted(task.parent for task in board if task.subject == "Look") == ["1", "2"]
    plot = next(seen for seen in claude.runs if seen["subject"] == "Plot")
    assert plot["arguments"][:2] == ["--allowedTools", "Bash(git log *)"]


def test_the_magic_splits_its_arguments_as_a_shell_does(board, claude):
    line = 'delegate Fit model -- --allowedTools "Bash(git log *)" Edit'
    code = f"%load_ext nbtasks\n%task {line}"
    subprocess.run([sys.executable, "-m", "IPython", "-c", code], check=True)
    assert ended(board).status == "completed"
    assert claude.runs[0]["arguments"][:3] == ["--allowedTools", "Bash(git log *)", "Edit"]


def test_it_works_and_is_checked_in_the_callers_worktree(board, claude, tmp_path, monkeypatch):
    own, worktree = Path(".git/worktrees/side").resolve(), tmp_path / "side"
    own.mkdir(parents=True)
    (own / "commondir").write_text("../..\n")
    (worktree / "notebooks").mkdir(parents=True)
    (worktree / ".git").write_text(f"gitdir: {own}\n")
    board.update(1, check="test -e model")
    claude.will(["touch", "model"], DONE)
    monkeypatch.chdir(worktree / "notebooks")

    assert run(Board()).status == "completed"
    assert (worktree / "model").exists()


def test_a_run_that_ends_on_its_structured_output_is_complete(board, claude):
    ending = {"terminal_reason": "completed", "result": '{"rows":250}'}
    claude.will(["use", "StructuredOutput", {"rows": 250}, {}], ["end", 0, ending])
    task = run(board)
    assert (task.status, task.result) == ("completed", '{"rows":250}')


def test_nothing_starts_behind_an_open_blocker(board, claude):
    board.update(1, blocked_by=board.add("Load prices"))
    for task in (board[1], board.add("Split", parent="1")):
        with pytest.raises(NbtasksError, match=r"waits for .*Load prices"):
            board.delegate(task)
        with pytest.raises(NbtasksError, match=r"waits for .*Load prices"):
            board.launch(task, [sys.executable, "-c", ""])
    assert [(task.status, task.jobs) for task in board] == [("pending", ())] * 3


@pytest.mark.parametrize(
    "cause",
    [
        "--bare",
        "--safe-mode",
        "--no-session-persistence",
        "--bg",
        '--settings={"disableAllHooks": true}',
        '--settings={"env": {"CLAUDE_CODE_SIMPLE": "1"}}',
        "--settings=off.json",
        "--setting-sources=project",
        "CLAUDE_CODE_SKIP_PROMPT_HISTORY",
    ],
)
def test_a_budget_that_cannot_be_kept_is_refused(board, claude, monkeypatch, cause):
    Path(".claude").mkdir()
    for name in ("off.json", ".claude/settings.json"):
        Path(name).write_text('{"disableAllHooks": true}')
    Path(".claude/settings.local.json").write_text('{"disableAllHooks": false}')
    arguments = [cause] if cause.startswith("-") else []
    if not arguments:
        monkeypatch.setenv(cause, "1")
    board.update(1, parent=board.add("Model", budget=1))
    with pytest.raises(NbtasksError, match="has a budget, which cannot be kept"):
        board.delegate(1, *arguments)
    assert (board[1].status, board[1].jobs, claude.runs) == ("pending", (), [])


@pytest.mark.parametrize("budget", [1, None])
def test_a_client_that_runs_no_hooks_is_stopped_under_a_budget(board, claude, monkeypatch, budget):
    monkeypatch.setenv("STAND_IN_WITHOUT_HOOKS", "1")
    board.update(1, budget=budget)
    claude.will(SHELL_CALL, *[["await", "never"]] * bool(budget), DONE)
    task = run(board)
    assert task.status == ("failed" if budget else "completed")
    assert ("none of our hooks" in task.result) == bool(budget)
    assert native.process_start(claude.runs[0]["pid"]) is None


def test_killing_the_runner_ends_its_client(board, claude):
    claude.will(["touch", "at-work"], ["await", "never"])
    board.delegate(1)
    wait_until(Path("at-work").exists)
    psutil.Process(board[1].jobs[0].pid).kill()

    assert ended(board).status == "failed"
    assert native.process_start(claude.runs[0]["pid"]) is None


def test_delegating_again_resumes_and_tells_only_what_is_new(board, claude):
    board.update(1, description="Use ridge", review=True)
    board.note(1, "Skip 2020")
    run(board, "--model", "opus")
    for arguments in ([], ["--model", "haiku"]):
        board.answer(board.inbox()[0], "Try lasso")
        assert run(board, *arguments).waiting == "review"
    _, second, third = claude.runs

    assert second["arguments"][:3] == ["--model", "opus", "--resume"]
    assert third["arguments"][:4] == ["--model", "haiku", *second["arguments"][2:4]]
    assert "Try lasso" in second["prompt"]
    assert "ridge" not in second["prompt"] and "2020" not in second["prompt"]


def test_it_starts_afresh_when_its_session_is_gone(board, claude, tmp_path):
    board.update(1, description="Use ridge")
    run(board)
    next(tmp_path.glob("*.session")).unlink()
    board.reopen(1)
    task = run(board)

    assert task.status == "completed"
    assert task.notes[-1].startswith("Claude Code starts afresh, since its session")
    assert "Use ridge" in claude.runs[-1]["prompt"]
    assert "--resume" not in claude.runs[-1]["arguments"]


@pytest.mark.parametrize("meanwhile", [None, "pause"])
def test_a_run_goes_on_after_pause_all(board, claude, meanwhile):
    claude.will(["touch", "at-work"], ["await", "paused"], SHELL_CALL, ["say", "I must stop."])
    board.delegate(1)
    wait_until(Path("at-work").exists)
    board.pause_all()
    Path("paused").touch()
    wait_until(lambda: "All agents are paused" in board.output(1))
    assert (board[1].status, board[1].jobs[0].state) == ("in_progress", "running")
    worked = board.tasks.active_time[0]
    assert board.tasks.active_time[0] == worked
    claude.will(DONE)
    if meanwhile:
        board.pause(1)
    board.resume_all()
    task = ended(board)

    if meanwhile:
        assert (task.status, len(claude.runs)) == ("paused", 1)
    else:
        assert (task.status, task.result, task.attempts) == ("completed", DONE[1], 1)
        assert "--resume" in claude.runs[1]["arguments"]
        assert "has been lifted, so try again" in claude.runs[1]["prompt"]
        assert board.tasks.active_time[0] > worked
        assert "Waited for Pause all" in nbtasks("show", "1").stdout


def test_a_run_cannot_complete_its_task_before_it_ends(board, claude):
    early = "subprocess.run([sys.executable, '-m', 'nbtasks', 'done', '1'])"
    claude.will(["python", early], ["end", 1, {"result": "Out of memory"}])
    assert run(board).status == "failed"
    assert "is completed when its delegated run ends" in board.output(1)
