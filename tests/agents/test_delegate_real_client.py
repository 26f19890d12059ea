"""`delegate` under real Claude Code clients. Opt in as for test_real_client.py."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import psutil
import pytest

from nbtasks import Board, NbtasksError, read_logs
from nbtasks.board.board import access_of
from tests.agents.test_delegate import commit_all, git
from tests.agents.test_real_client import ALLOW, PROGRAMS, after, plan_calls
from tests.support.browser import wait_until
from tests.support.hooks import nbtasks
from tests.support.real_client import Client, ScriptedApi, call, has_only_loopback, texts

pytestmark = [
    pytest.mark.real_client,
    pytest.mark.skipif(not PROGRAMS, reason="NBTASKS_TEST_CLIENTS names no Claude Code client"),
]

MODEL = ("--model", "claude-sonnet-4-5")


class Api(ScriptedApi):
    """With a script for each task, chosen by the subject in the prompt."""

    def __init__(self):
        super().__init__()
        self.scripts, self._lock = {}, threading.Lock()

    def reply_to(self, body):
        prompt = texts(body["messages"][0])
        with self._lock:
            self.turns = next((t for name, t in self.scripts.items() if f": {name}" in prompt), [])
            return super().reply_to(body)


@pytest.fixture
def api():
    assert has_only_loopback(), "run this under `unshare --net`"
    with Api() as api:
        yield api
        api.shutdown()


@pytest.fixture(params=PROGRAMS or [None], ids=lambda _: "client")
def client(request, api, project, home, tmp_path_factory, monkeypatch):
    """Its environment becomes ours, with a PATH on which it is the only `claude`."""
    program, folder = request.param, tmp_path_factory.mktemp("bin")
    client = Client(program, api, project, home)
    command = [shutil.which("node"), program] if program.endswith(".js") else [program]
    (folder / "claude").write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    (folder / "claude").chmod(0o755)
    for tool in ("sh", "bash", "env", "git", "touch", "cat"):
        (folder / tool).symlink_to(shutil.which(tool))
    for name in list(os.environ):
        monkeypatch.delenv(name)
    for name, value in {**client.environment, "PATH": str(folder)}.items():
        monkeypatch.setenv(name, value)
    yield client
    assert not (project / ".nbtasks" / "hook-errors.log").exists()


def ended(board, task):
    wait_until(lambda: board[task].jobs[-1].state != "running")
    return board[task]


def touch(name):
    return call("Bash", command=f"touch {name}", description=f"Make {name}")


def shell(command):
    return call("Bash", command=command, description="Change the files")


def one_step(subject, *work):
    finish = call("TaskUpdate", taskId="1", status="completed")
    return [*plan_calls(subject), *work, finish]


def test_two_runs_keep_their_subtasks_and_costs_apart(client, api):
    commit_all()
    board = Board()
    fit, plot = board.add("Fit", check="test -e model"), board.add("Plot", review=True)
    api.scripts = {
        "Fit": one_step("Look", touch("model")),
        "Plot": one_step("Look"),
    }
    board.delegate(fit, *MODEL, *ALLOW)
    board.delegate(plot, *MODEL, "--worktree", "plot")
    fit, plot = ended(board, fit), ended(board, plot)

    assert (fit.status, fit.result) == ("completed", "Ok."), board.output(fit)
    assert (plot.waiting, plot.result) == ("review", "Ok."), board.output(plot)
    looks = sorted((task.parent, task.status) for task in board if task.subject == "Look")
    assert looks == [("1", "completed"), ("2", "completed")]
    costs = board.tasks.set_index("task_id").cost_usd
    assert costs["1"] > 0
    assert costs["2"] > 0
    logs = read_logs(board)
    assert sorted(logs.tasks.task_id[logs.tasks.status == "completed"]) == ["1", "3", "4"]
    usage = logs.usage
    # Older clients warm their subagents up first, which is work on no task.
    assert costs.sum() == pytest.approx(usage.cost_usd[usage.agent_id.isna()].sum())


@pytest.mark.parametrize("installed_by", [None, "this release", "release 1.1"])
def test_a_person_allows_or_denies_each_call(client, api, installed_by):
    if installed_by:
        assert nbtasks("install", "claude-code").returncode == 0
    if installed_by == "release 1.1":
        path = Path(".claude/settings.local.json")
        settings = json.loads(path.read_text())
        settings["hooks"]["PermissionRequest"][0]["hooks"][0]["timeout"] = 15
        path.write_text(json.dumps(settings))
    board = Board()
    api.scripts = {"Fit": [touch("model"), touch("other")]}
    board.delegate(board.add("Fit"), *MODEL)
    [request] = wait_until(board.inbox)
    assert request.kind == "permission"
    assert json.loads(request.text.removeprefix("Bash ")) == touch("model")["input"]
    if installed_by == "release 1.1":
        time.sleep(17)  # Past the limit that it gave this hook.
    assert not Path("model").exists()
    board.answer(request, "yes")
    board.answer(*wait_until(board.inbox), "Not that one")
    task = ended(board, "Fit")

    assert (Path("model").exists(), Path("other").exists()) == (True, False)
    assert "A person denied this call: Not that one" in texts(api.requests[-1])
    assert task.notes == ("Claude Code was not allowed to use:\n- Bash touch other",)
    assert (task.status, board.inbox()) == ("completed", [])


def test_an_unattended_run_stalls_once_and_is_allowed_nothing(client, api):
    board = Board()
    api.scripts = {"Fit": [touch("model"), touch("other")]}
    board.delegate(board.add("Fit"), *MODEL)
    [request] = wait_until(board.inbox)
    earlier = (request.asked_at - timedelta(minutes=10)).isoformat()
    age = "UPDATE nbtasks_requests SET asked_at = ?"
    access_of(board).engine.maintain(lambda store: store._sql(age, (earlier,)))
    task = ended(board, "Fit")

    assert (Path("model").exists(), Path("other").exists()) == (False, False)
    assert task.notes[0].endswith("use:\n- Bash touch model\n- Bash touch other")
    assert [(left.id, left.kind) for left in board.inbox()] == [(request.id + 1, "review")]


def test_a_call_that_a_rule_denied_asks_for_review(client, api):
    board = Board()
    api.scripts = {"Fit": [touch("model")]}
    task = board.delegate(board.add("Fit"), *MODEL, "--permission-mode", "dontAsk")
    assert ended(board, task).waiting == "review"


def test_a_pause_stops_it(client, api):
    board = Board()
    api.scripts = {"Fit": [touch("first"), after(lambda: board.pause("Fit"), touch("second"))]}
    task = ended(board, board.delegate(board.add("Fit"), *MODEL, *ALLOW))

    assert (Path("first").exists(), Path("second").exists()) == (True, False)
    assert (task.status, task.holder, task.result) == ("paused", None, None)
    assert task.notes[-1].startswith("Claude Code stopped before it was done.")


def test_it_goes_on_after_pause_all(client, api):
    board = Board()
    api.scripts = {"Fit": [touch("first"), after(board.pause_all, touch("second"))]}
    board.delegate(board.add("Fit"), *MODEL, *ALLOW)
    wait_until(lambda: "All agents are paused" in board.output("Fit"))
    assert not Path("second").exists()
    Path("mine").touch()
    api.scripts = {"Fit": [touch("second")]}
    board.resume_all()
    task = ended(board, "Fit")

    assert (task.status, task.notes) == ("completed", ()), board.output(task)
    assert re.findall("diff --git a/(\\S+)", board.diff(task)) == ["first", "second"]


@pytest.mark.parametrize(
    "command",
    [
        "delegate Fit -- {flags}",
        "launch Fit -- claude -p ': Fit' {flags}",
        "delegate Fit -- --bare",
    ],
)
def test_what_a_session_starts_is_under_its_budget(client, api, command):
    assert nbtasks("install", "claude-code").returncode == 0
    board = Board()
    board.add("Lead", budget=0.05)
    board.add("Fit")
    start = f"{sys.executable} -m nbtasks {command.format(flags=shlex.join([*MODEL, *ALLOW]))}"
    api.scripts = {
        "Hand it on": [*plan_calls("Lead"), shell(start)],
        "Fit": [touch(f"step{number}") for number in range(30)],
    }
    subprocess.run(
        ["claude", "-p", ": Hand it on", *MODEL, *ALLOW], stdin=subprocess.DEVNULL, check=True
    )
    task = ended(board, "Fit")

    assert not Path("step9").exists()
    if "--bare" in command:
        assert "cannot be kept with --bare" in task.result
    else:
        assert Path("step0").exists()
        assert [(request.kind, request.task_id) for request in board.inbox()] == [("budget", "1")]


def test_a_spent_budget_lets_the_task_go(client, api):
    board = Board()
    api.scripts = {"Fit": [touch(f"step{number}") for number in range(6)]}
    task = ended(board, board.delegate(board.add("Fit", budget=0.0002), *MODEL, *ALLOW))

    assert not Path("step5").exists()
    assert (task.status, task.waiting, task.result) == ("pending", "budget", None)


@pytest.mark.parametrize("whose", ["the caller's", "the client's"])
def test_in_a_worktree(client, api, project, tmp_path, monkeypatch, whose):
    commit_all()
    Board().add("Fit", check="test -e model")
    arguments = ("--worktree", "side")
    if whose == "the caller's":
        git("worktree", "add", "-q", tmp_path / "side")
        monkeypatch.chdir(tmp_path / "side")
        arguments = ()
    api.scripts = {"Fit": one_step("Look", touch("model"))}
    task = ended(Board(project), Board().delegate("Fit", *MODEL, *ALLOW, *arguments))

    assert task.status == "completed", task.notes
    assert [(task.subject, task.parent) for task in Board(project)][1:] == [("Look", "1")]
    assert not (project / "model").exists()


def test_a_worktree_has_the_commits_that_were_not_pushed(client, api, project, tmp_path):
    commit_all()
    git("clone", "-q", "--bare", ".", tmp_path / "origin")
    git("remote", "add", "origin", tmp_path / "origin")
    git("fetch", "-q", "origin")
    git("remote", "set-head", "origin", "--auto")
    Path("unpushed").write_text("x")
    commit_all()
    board, api.scripts = Board(), {"Fit": one_step("Look", touch("model"))}
    task = board.add("Fit", check="test -e unpushed")
    task = ended(board, board.delegate(task, *MODEL, *ALLOW, "--worktree", "side"))
    assert task.status == "completed", task.notes


def test_a_missing_login_is_one_line(client, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    board = Board()
    task = ended(board, board.delegate(board.add("Fit")))

    assert task.status == "failed"
    assert task.result.startswith("Claude Code is not logged in."), board.output(task)


def test_nothing_starts_behind_a_blocker_or_beside_another_run(client, api):
    board, go = Board(), threading.Event()
    api.scripts = {"Fit": [after(lambda: go.wait(60), touch("model"))]}
    board.delegate(board.add("Fit"), *MODEL, *ALLOW)
    with pytest.raises(NbtasksError, match="waits for"):
        board.delegate(board.add("Publish", blocked_by="Fit"), *MODEL)
    with pytest.raises(NbtasksError, match="--worktree"):
        board.delegate(board.add("Plot"), *MODEL)
    go.set()
    assert ended(board, "Fit").status == "completed"


@pytest.mark.parametrize("victim", ["runner", "client"])
def test_a_killed_run_fails_and_leaves_no_client(client, api, victim):
    board, asked, go = Board(), threading.Event(), threading.Event()
    api.scripts = {"Fit": [after(lambda: asked.set() or go.wait(60), touch("model"))]}
    task = board.delegate(board.add("Fit"), *MODEL, *ALLOW)
    assert asked.wait(60)
    runner = psutil.Process(board[task].jobs[0].pid)
    [process] = runner.children()
    (runner if victim == "runner" else process).kill()

    assert ended(board, task).status == "failed"
    assert not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    go.set()


def test_structured_output_completes_the_task(client, api):
    board = Board()
    api.scripts = {"Fit": [call("StructuredOutput", rows=250)]}
    task = board.delegate(board.add("Fit"), *MODEL, "--json-schema", '{"type":"object"}')
    assert ended(board, task).status == "completed"


@pytest.mark.parametrize(
    ("arguments", "outcome"),
    [
        (["--bare"], "refused"),
        (["--no-session-persistence"], "refused"),
        (["--settings", '{"disableAllHooks": true}'], "refused"),
        (["--restricted"], "budget"),
        (["--setting-sources", "user"], "budget"),
        (["--settings", '{"env": {"NBTASKS_TASK": ""}}'], "failed"),
        # The client ignores invalid settings, and our hooks with them.
        (["--settings", '{"permissions": 1, "model": []}'], "failed"),
    ],
)
def test_no_flag_escapes_the_budget(client, api, project, arguments, outcome):
    if "--restricted" in arguments and client.version < (2, 1, 358):
        pytest.skip("this client has no --restricted")
    assert nbtasks("install", "claude-code").returncode == 0
    if "--settings" in arguments:
        assert nbtasks("uninstall", "claude-code").returncode == 0
    board = Board()
    task = board.add("Fit", budget=0.0002)
    api.scripts = {"Fit": [call("Read", file_path=str(project / f"{n}.txt")) for n in range(200)]}
    if outcome == "refused":
        with pytest.raises(NbtasksError, match="cannot be kept"):
            board.delegate(task, *MODEL, *arguments)
        assert api.requests == []
    else:
        task = ended(board, board.delegate(task, *MODEL, *arguments))
        assert (task.waiting or task.status) == outcome, board.output(task)
        assert len(api.requests) < 20


@pytest.mark.parametrize("folder", [".", "study"])
def test_review_send_back_and_merge(client, api, monkeypatch, folder):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "test.sh").write_text("exit 1\n")
    commit_all()
    monkeypatch.chdir(folder)
    Path("mine.txt").write_text("mine\n")
    board = Board(".")
    task = board.add("Fit", description="Use ridge", check="sh test.sh", review=True, budget=5)
    api.scripts = {"Fit": [shell(f"echo true > {folder}/test.sh")]}
    ended(board, board.delegate(task, *MODEL, *ALLOW, "--worktree"))
    [review] = board.inbox()
    assert review.asked_by == "claude-code"
    assert "-exit 1\n+true\n" in board.diff(task)
    first_cost = board.tasks.cost_usd[0]

    api.scripts = {"Fit": [shell(f"echo fitted > {folder}/model")]}
    board.answer(review, "Fit it for real")
    assert ended(board, board.delegate(task)).waiting == "review", board.output(task)
    heard = texts(api.requests[-1]["messages"])
    assert (heard.count("Use ridge"), heard.count("Fit it for real")) == (1, 1), heard
    assert len(read_logs(board).sessions) == 1
    assert board.tasks.cost_usd[0] == pytest.approx(2 * first_cost)
    assert "+true\n" in board.diff(task) and "+fitted\n" in board.diff(task)
    assert "mine" not in board.diff(task) and "tasks.md" not in board.diff(task)

    assert board.merge(task).notes[-1] == "Merged 2 files."
    assert (Path("model").read_text(), Path("mine.txt").read_text()) == ("fitted\n", "mine\n")
    assert len(git("worktree", "list").splitlines()) == 1

    api.scripts = {"Fit": [shell(f"echo again >> {folder}/model")]}
    board.answer(*board.inbox(), "Once more")
    board.merge(ended(board, board.delegate(task)))
    assert Path("model").read_text() == "fitted\nagain\n"


@pytest.mark.parametrize("gone", ["session", "folder", None])
def test_delegating_again_after_the_person_went_on(client, api, home, gone):
    commit_all()
    board = Board()
    task = ended(board, board.delegate(board.add("Fit"), *MODEL, *ALLOW, "--worktree", "a/b"))
    Path("mine.txt").write_text("mine\n")
    git("add", "mine.txt")
    git("commit", "-qm", "Mine")
    if gone:
        shutil.rmtree(home / ".claude/projects" if gone == "session" else ".claude/worktrees/a+b")
    api.scripts = {"Fit": [shell("echo fitted > model")]}
    task = ended(board, board.delegate(board.reopen(task)))

    assert task.status == "completed", board.output(task)
    assert (f"starts afresh, since its {gone}" in board.output(task)) == bool(gone)
    assert board.diff(task).count("diff --git") == 1
    assert Path(".claude/worktrees/a+b/model").exists()
