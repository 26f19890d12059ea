"""`delegate` under real Claude Code clients. Opt in as for test_real_client.py."""

import os
import shlex
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from nbtasks import Board, read_logs
from tests.agents.test_real_client import ALLOW, PROGRAMS, after, plan_calls
from tests.support.browser import wait_until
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


def one_step(subject, *work):
    finish = call("TaskUpdate", taskId="1", status="completed")
    return [*plan_calls(subject), *work, finish]


def test_two_runs_keep_their_subtasks_and_costs_apart(client, api):
    board = Board()
    fit, plot = board.add("Fit", check="test -e model"), board.add("Plot", review=True)
    api.scripts = {
        "Fit": one_step("Look", touch("model")),
        "Plot": one_step("Look"),
    }
    board.delegate(fit, *MODEL, *ALLOW)
    board.delegate(plot, *MODEL)
    fit, plot = ended(board, fit), ended(board, plot)

    assert (fit.status, fit.result) == ("completed", "Ok."), board.output(fit)
    assert (plot.waiting, plot.result) == ("review", "Ok."), board.output(plot)
    looks = sorted((task.parent, task.status) for task in board if task.subject == "Look")
    assert looks == [("1", "completed"), ("2", "completed")]
    costs = board.tasks.set_index("task_id").cost_usd
    assert costs["1"] > 0
    assert costs["2"] > 0
    logs = read_logs(board)
    assert sorted(logs.tasks.task_id[logs.tasks.status == "completed"]) == ["1", "2", "3", "4"]
    usage = logs.usage
    # Older clients warm their subagents up first, which is work on no task.
    assert costs.sum() == pytest.approx(usage.cost_usd[usage.agent_id.isna()].sum())


def test_no_permission_is_added(client, api):
    board = Board()
    api.scripts = {"Fit": [touch("model")]}
    task = ended(board, board.delegate(board.add("Fit", check="test -e model"), *MODEL))

    assert task.status == "pending"
    assert task.notes[0] == "Claude Code was not allowed to use:\n- Bash touch model"
    assert board.inbox() == []


def test_a_pause_stops_it(client, api):
    board = Board()
    api.scripts = {"Fit": [touch("first"), after(lambda: board.pause("Fit"), touch("second"))]}
    task = ended(board, board.delegate(board.add("Fit"), *MODEL, *ALLOW))

    assert (Path("first").exists(), Path("second").exists()) == (True, False)
    assert (task.status, task.holder, task.result) == ("paused", None, None)
    assert task.notes[-1].startswith("Claude Code stopped before it was done.")


def test_a_spent_budget_lets_the_task_go(client, api):
    board = Board()
    api.scripts = {"Fit": [touch(f"step{number}") for number in range(6)]}
    task = ended(board, board.delegate(board.add("Fit", budget=0.0002), *MODEL, *ALLOW))

    assert not Path("step5").exists()
    assert (task.status, task.waiting, task.result) == ("pending", "budget", None)


@pytest.mark.parametrize("whose", ["the caller's", "the client's"])
def test_in_a_worktree(client, api, project, tmp_path, monkeypatch, whose):
    git = ["git", "-c", "user.name=Ada", "-c", "user.email=ada@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Start"], check=True)
    Board().add("Fit", check="test -e model")
    arguments = ("--worktree", "side")
    if whose == "the caller's":
        subprocess.run([*git, "worktree", "add", "-q", tmp_path / "side"], check=True)
        monkeypatch.chdir(tmp_path / "side")
        arguments = ()
    api.scripts = {"Fit": one_step("Look", touch("model"))}
    task = ended(Board(project), Board().delegate("Fit", *MODEL, *ALLOW, *arguments))

    assert task.status == "completed", task.notes
    assert [(task.subject, task.parent) for task in Board(project)][1:] == [("Look", "1")]
    assert not (project / "model").exists()


def test_a_missing_login_is_one_line(client, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    board = Board()
    task = ended(board, board.delegate(board.add("Fit")))

    assert task.status == "failed"
    assert task.result.startswith("Claude Code is not logged in."), board.output(task)
