"""The installed hooks and the MCP server, under real Claude Code clients.

Opt in by naming the clients, and run with no network but loopback: see docs/contributing.md.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from threading import Event, Thread

import pytest

from nbtasks import Board, read_logs
from nbtasks.agents.news import HEADING
from nbtasks.board.board import access_of
from nbtasks.board.spending import task_totals
from nbtasks.panel.view import Responder, view_of
from tests.support.browser import wait_until
from tests.support.hooks import live_sessions, nbtasks, records, statuses
from tests.support.real_client import Client, ScriptedApi, call, has_only_loopback, texts

PROGRAMS = [path for path in os.environ.get("NBTASKS_TEST_CLIENTS", "").split(os.pathsep) if path]

pytestmark = [
    pytest.mark.real_client,
    pytest.mark.skipif(not PROGRAMS, reason="NBTASKS_TEST_CLIENTS names no Claude Code client"),
]

ALLOW = ("--allowedTools", "Bash,Read,Edit,mcp__nbtasks")


@pytest.fixture(
    params=PROGRAMS or [None],
    ids=lambda path: (re.findall(r"\d+\.\d+\.\d+", path or "") or ["client"])[-1],
)
def client(request, project, home):
    assert has_only_loopback(), "run this under `unshare --net`"
    with ScriptedApi() as api:
        yield Client(request.param, api, project, home)
        api.shutdown()


@pytest.fixture
def installed(project):
    assert nbtasks("install", "claude-code").returncode == 0
    yield
    assert not (project / ".nbtasks" / "hook-errors.log").exists(), nbtasks("doctor").stdout


def plan_calls(*subjects):
    """Create these tasks and start the first."""
    return [
        call("ToolSearch", query="select:TaskCreate,TaskUpdate"),
        *(call("TaskCreate", subject=text, description=text) for text in subjects),
        call("TaskUpdate", taskId="1", status="in_progress"),
    ]


def after(action, turn):
    return lambda: (action(), turn)[1]


def test_a_killed_session_is_resumed_with_the_persons_addition(client, project, installed):
    *creating, starting = plan_calls("Load prices", "Fit model")
    add = after(lambda: nbtasks("add", "Check the outliers"), starting)
    seen = []
    kill = after(lambda: seen.extend(statuses(project)), None)
    requests = client.run([*creating, add, lambda: (kill(), client.kill())[0]])

    assert HEADING not in texts(requests[-2])
    assert texts(requests[-1]).count(HEADING) == 1
    assert '"Check the outliers" [board task 3]: added' in texts(requests[-1])
    rest = [("Check the outliers", "pending"), ("Fit model", "pending")]
    assert sorted(seen) == [*rest, ("Load prices", "in_progress")]
    assert sorted(statuses(project)) == [*rest, ("Load prices", "interrupted")]

    brief = Board(project).brief()
    requests = client.run(plan_calls("Load prices", "Check the outliers"))

    assert "(interrupted)" in brief
    assert "Check the outliers" in brief
    assert brief in texts(requests[0])
    assert HEADING not in texts(requests[-1])
    tasks = {record.task.subject: record.task for record in records(project)}
    assert len(records(project)) == 3
    assert (tasks["Load prices"].id, tasks["Load prices"].attempts) == ("1", 2)
    assert tasks["Load prices"].plan != tasks["Fit model"].plan
    assert len(read_logs(project / ".nbtasks" / "hooks").tasks) == 4


def test_background_commands_become_jobs(client, project, installed):
    start = call("Bash", command="touch ran; exit 3", description="Check", run_in_background=True)
    pause = call("Bash", command="sleep 1", description="Wait")
    client.run(
        [
            *plan_calls("Build"),
            start,
            after(lambda: wait_until((project / "ran").exists), pause),
        ],
        *ALLOW,
    )

    [job] = records(project)[0].task.jobs
    assert job.command == "touch ran; exit 3"
    # Older clients exit without reporting the end of a job that nobody asked about.
    assert (job.state, job.exit_code) == ("finished", 3) or (
        client.version < (2, 1, 358) and job.state == "lost"
    )


def test_the_models_own_changes_are_not_told_back_to_it(client, project, installed):
    Board(project).add("Load prices")
    path = str(project / "memory" / "tasks.md")
    *creating, starting = plan_calls("Plot")
    requests = client.run(
        [
            call(
                "Bash", command=f"{sys.executable} -m nbtasks add 'By the CLI'", description="Add"
            ),
            call("Read", file_path=path),
            call("Edit", file_path=path, old_string="Load prices", new_string="Load all prices"),
            *creating,
            starting,
        ],
        *ALLOW,
    )

    assert [task.subject for task in Board(project)] == ["Load all prices", "By the CLI"]
    assert HEADING not in texts(requests[-1])


def test_the_mcp_server_works_a_plan(client, project):
    server = {"command": sys.executable, "args": ["-m", "nbtasks", "mcp"]}
    update = {"task_name": "Load prices", "status": "completed", "result": "250 rows"}
    requests = client.run(
        [
            call("mcp__nbtasks__add_tasks", task_names=["Load prices", "Fit model"]),
            call("mcp__nbtasks__get_next_pending_task"),
            after(
                lambda: nbtasks("add", "Plot"), call("mcp__nbtasks__update_task_status", **update)
            ),
            call("mcp__nbtasks__get_next_pending_task"),
        ],
        *ALLOW,
        "--mcp-config",
        json.dumps({"mcpServers": {"nbtasks": server}}),
    )

    offered = {tool["name"]: tool for tool in requests[-1]["tools"]}
    assert "task_names" in offered["mcp__nbtasks__add_tasks"]["input_schema"]["properties"]
    conversation = texts(requests[-1])
    assert "Work on a shared plan" in conversation
    assert '{"name": "Load prices", "status": "pending", "result": null}' in conversation
    assert f"Task 'Load prices' updated to completed.\n{HEADING}\n- \"Plot\": added" in conversation
    wanted = [("Load prices", "completed"), ("Fit model", "interrupted"), ("Plot", "pending")]
    wait_until(lambda: statuses(project) == wanted)
    logged = read_logs().tasks
    assert list(logged.status[logged.subject == "Load prices"]) == ["completed"]


def touch(name):
    return call("Bash", command=f"touch {name}", description=f"Make {name}")


def completing():
    return call("TaskUpdate", taskId="1", status="completed")


def activities(project):
    return [totals.activity for totals in task_totals(access_of(Board(project)).engine).values()]


def test_live_cost_is_that_of_the_transcript_under_the_boards_ids(client, project, installed):
    board, seen = Board(project), []
    board.add("Earlier")
    board.add("Load prices", description="Use adjusted closes")
    board.note("Load prices", "Skip 2020")
    waiting = call("Bash", command="until [ -e go ]; do sleep 0.1; done", description="Wait")

    def watch():
        try:
            wait_until(lambda: any("Bash" in text for text in activities(project)))
            seen.append((live_sessions(project), board.tasks.cost_usd[1]))
            board.note("Load prices", "And 2021")
            seen.append(records(project)[1].delivery)
        finally:
            (project / "go").touch()

    subject = "[board task 2] Load the prices"
    turns = [*plan_calls(subject), after(Thread(target=watch).start, waiting)]
    requests = client.run([*turns, completing()], *ALLOW)

    [([session], cost), delivery] = seen
    assert (session.state, session.prompt, cost > 0) == ("working", "Carry on.", True)
    assert (delivery, records(project)[1].delivery) == ("queued", "delivered")
    assert 'note "And 2021"' in texts(requests[-2])
    assert "Description: Use adjusted closes\nNote: Skip 2020" in texts(requests[-3])
    assert statuses(project) == [("Earlier", "pending"), ("Load prices", "completed")]
    [logged] = read_logs(board).tasks.itertuples()
    assert (logged.task_id, logged.cost_usd) == ("2", pytest.approx(read_logs().tasks.cost_usd[0]))
    wait_until(lambda: board.tasks.cost_usd[1] == pytest.approx(logged.cost_usd))
    assert (board.tasks.n_tool_calls[1], live_sessions(project)) == (logged.n_tool_calls, [])


def test_a_session_with_no_tasks_is_a_row_with_its_cost(client, project, installed):
    client.run([touch("one")], *ALLOW)
    engine, cost = access_of(Board(project)).engine, read_logs().usage.cost_usd.sum()
    wait_until(lambda: [t.cost_usd for t in task_totals(engine).values()] == [pytest.approx(cost)])
    assert records(project) == []
    assert "warn" not in nbtasks("doctor").stdout


@pytest.mark.parametrize("place", ["checkout", "worktree"])
def test_a_pause_refuses_the_next_call_of_any_tool(client, project, installed, place):
    board, folder, arguments = Board(project), project, ALLOW
    board.add("Migrate")
    if place == "worktree":
        git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
        folder = project / ".claude" / "worktrees" / "side"
        subprocess.run([*git, "init", "-q"], check=True)
        subprocess.run([*git, "commit", "-qm", "Begin", "--allow-empty"], check=True)
        arguments = (*ALLOW, "-w", "side")

    def pause():
        board.pause("Migrate")
        board.note("Migrate", "STOP, wrong database")

    turns = [*plan_calls("Migrate"), touch("before"), after(pause, touch("after"))]
    requests = client.run([*turns, completing()], *arguments, is_stopped=True)

    assert [(folder / name).exists() for name in ("before", "after")] == [True, False]
    assert statuses(project) == [("Migrate", "paused")]
    if client.version < (2, 1, 358):
        assert "STOP, wrong database" in texts(requests[len(turns)])
    else:
        assert len(requests) == len(turns)
    wait_until(lambda: board.tasks.cost_usd[0] > 0)


def test_a_failed_check_refuses_the_completion_and_a_review_waits(client, project, installed):
    board = Board(project)
    board.add("Fix it", check="echo 3 tests are red; test -e fixed", review=True)
    done = completing()
    requests = client.run([*plan_calls("Fix it"), done, touch("fixed"), done], *ALLOW)

    assert "3 tests are red\nExit code 1." in texts(requests[-3])
    assert "once a person has reviewed it" in texts(requests[-1])
    [review] = board.inbox()
    assert (review.kind, statuses(project)) == ("review", [("Fix it", "in_progress")])
    board.answer(review, "yes")
    assert statuses(project) == [("Fix it", "completed")]


@pytest.mark.parametrize(
    ("model", "asked"), [("claude-sonnet-4-5", "new budget"), ("house-model", "NBTASKS_PRICES")]
)
def test_a_budget_ends_the_turn_and_asks(client, project, installed, model, asked):
    board = Board(project)
    board.add("Explore", budget=0.01)  # A reply costs $0.006.
    turns = [*plan_calls("Explore"), *map(touch, "abcd")]
    client.run(turns, *ALLOW, model=model, is_stopped=True)

    [request] = board.inbox()
    assert (request.kind, asked in request.text) == ("budget", True)
    assert not (project / "c").exists()
    assert board.tasks.cost_usd.isna()[0] == (model == "house-model")


def test_a_raised_budget_holds_after_the_next_prompt(client, project, installed):
    board = Board(project)
    board.add("Explore", budget=0.01)
    client.run([*plan_calls("Explore"), *map(touch, "abcd")], *ALLOW, is_stopped=True)
    board.answer(*board.inbox(), read_logs(board).tasks.cost_usd[0] + 0.01)
    client.run(map(touch, "wxyz"), "--continue", *ALLOW, is_stopped=True)

    assert [request.kind for request in board.inbox()] == ["budget"]
    assert ((project / "w").exists(), (project / "z").exists()) == (True, False)


REPLY = 0.006015


def made(project, names):
    return "".join(name for name in names if (project / name).exists())


def assert_spent_within_a_reply(board, budget):
    assert [request.kind for request in board.inbox()] == ["budget"]
    assert budget <= board.tasks.cost_usd[0] < budget + REPLY


def test_pause_resume_pause_under_a_budget(client, project, installed):
    board = Board(project)
    board.add("Explore", budget=0.03)
    panel = Responder(view_of(board, writable=True))

    def pause():
        board.pause("Explore")

    def resume(type_keys):
        wait_until(lambda: [row.state for row in live_sessions(project)] == ["idle"])
        [row] = panel.frame().page.rows
        assert row.held  # So the panel's Resume is `start`.
        board.start("Explore")
        type_keys(b"Go on")
        wait_until(lambda: b"on" in client.screen[-400:])
        wait_until(lambda: live_sessions(project)[0].state != "idle" or press_enter(type_keys))

    def press_enter(type_keys):
        time.sleep(0.3)  # A key that comes with the text counts as pasted.
        type_keys(b"\r")

    turns = [*plan_calls("Explore"), after(pause, touch("a")), touch("b"), after(pause, touch("c"))]
    with client.in_a_terminal([*turns, *map(touch, "defgh")], *ALLOW) as type_keys:
        wait_until(lambda: board["Explore"].status == "paused")
        resume(type_keys)
        wait_until(lambda: board["Explore"].status == "paused")
        resume(type_keys)
        wait_until(lambda: board.inbox() and live_sessions(project)[0].state == "idle")
        # The call of the reply that spends the budget may or may not run.
        assert (made(project, "abcdfgh"), board["Explore"].status) == ("bd", "in_progress")
        assert_spent_within_a_reply(board, 0.03)


@pytest.mark.parametrize("escape", ["step", "set aside", "subagent", "lost log"])
def test_a_budget_holds(client, project, installed, escape):
    board = Board(project)
    board.add("Explore", budget=0.03)
    step = call("TaskUpdate", taskId="2", status="in_progress")
    turns = {
        "step": [step],
        "set aside": [call("TaskUpdate", taskId="1", status="pending"), step],
        "subagent": [
            call("Agent", description="Look", prompt="Look around", run_in_background=False)
        ],
        "lost log": [
            touch("one"),
            after(lambda: shutil.rmtree(project / ".nbtasks" / "logs"), touch("two")),
        ],
    }[escape]
    turns = [*plan_calls("Explore", "Read"), *turns, *map(touch, "abcdefgh")]
    client.run(turns, *ALLOW, is_stopped=True)

    assert made(project, "aefgh") == "a"
    assert_spent_within_a_reply(board, 0.03)


def test_a_fork_stays_under_the_budget(client, project, installed):
    board = Board(project)
    board.add("Explore", budget=0.03)
    client.run([*plan_calls("Explore"), touch("a")], *ALLOW)
    client.run(map(touch, "bcdefg"), "--continue", "--fork-session", *ALLOW, is_stopped=True)

    assert made(project, "abcefg") == "abc"
    assert_spent_within_a_reply(board, 0.03)


def test_pause_all_stops_a_session_with_no_task(client, project, installed):
    board = Board(project)
    turns = [touch("a"), touch("b"), after(board.pause_all, touch("c")), touch("d")]
    client.run(turns, *ALLOW, is_stopped=True)
    board.resume_all()
    client.run([touch("e")], "--continue", *ALLOW)
    assert made(project, "abcde") == "abe"


def test_a_stop_is_answered_with_the_next_task_while_the_board_moves(client, project, installed):
    assert nbtasks("install", "claude-code", "--keep-going").returncode == 0
    board = Board(project)
    board.add("Load")
    board.add("Fit", description="With ridge")
    subject = "[board task 1] Load"
    requests = client.run([None, *plan_calls(subject), completing(), None])

    assert 'next ready task is "Load"' in texts(requests[1])
    assert texts(requests[-1]).count('next ready task is "Fit".\nDescription: With ridge') >= 1
    assert 'next ready task is "Fit"' not in texts(requests[-2])
    assert statuses(project) == [("Load", "completed"), ("Fit", "pending")]


def test_a_dialog_waits_for_the_terminal_and_a_finished_turn_is_idle(client, project, installed):
    board = Board(project)

    def state():
        return [row.state for row in live_sessions(project)], [r.text for r in board.inbox()]

    def answer(name, key, type_keys):
        waiting = (["waiting"], [f"Claude Code asks to use Bash: touch {name}"])
        wait_until(lambda: state() == waiting)
        assert not (project / name).exists()
        pressed = [0.0]

        def press():  # A key that comes before the dialog is ready is lost.
            if time.monotonic() - pressed[0] > 2:
                pressed[0] = time.monotonic()
                type_keys(key)

        wait_until(lambda: state() != waiting or press())

    with client.in_a_terminal([touch("one"), touch("two")]) as type_keys:
        answer("one", b"\r", type_keys)
        answer("two", b"\x1b", type_keys)
        wait_until(lambda: state() == (["idle"], []))
    assert [(project / name).exists() for name in ("one", "two")] == [True, False]
    wait_until(lambda: live_sessions(project) == [])


def test_an_interrupted_turn_is_idle(client, project, installed):
    asked, over = Event(), Event()

    def stall():
        asked.set()
        over.wait(60)

    with client.in_a_terminal([*plan_calls("Think")[:1], stall]) as type_keys:
        wait_until(asked.is_set)
        assert [row.state for row in live_sessions(project)] == ["working"]
        type_keys(b"\x1b")
        wait_until(lambda: [row.state for row in live_sessions(project)] == ["idle"])
    over.set()
