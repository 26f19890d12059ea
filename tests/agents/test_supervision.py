"""Supervision in a loop of one's own."""

import asyncio
import functools
import multiprocessing
import os
import pickle
import re
import shlex
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from nbtasks import Board, NbtasksError, PlanTools, Stopped, read_logs
from nbtasks.board.engine import Engine
from nbtasks.core.errors import NbtasksWarning, StoreError
from nbtasks.panel.view import view_of
from tests.support.processes import wait_for

MODEL = "claude-sonnet-4-5"


def drop(name):
    return f"Dropped {name}"


def working(board=None, **options):
    board = Board() if board is None else board
    board.add("Load")
    plan = PlanTools(board, **options)
    assert plan.get_next_pending_task()["name"] == "Load"
    return board, plan


def spend_a_dollar(plan):
    plan.record_reply(MODEL, input_tokens=0, output_tokens=66_667)


def test_an_approval_outlasts_its_agent_and_covers_one_call():
    board, plan = working(approve=drop, timeout=0)
    assert plan.call(drop, name="a").startswith("Error:")
    assert plan.call(print).startswith("Error:")
    with pytest.raises(Stopped):
        plan.before_request()
    board.answer(board.inbox()[0], "yes")
    _, plan = working(approve=drop, timeout=0)
    assert plan.call(drop, name="a") == "Dropped a"
    assert plan.call(drop, name="a").startswith("Error:")


def test_an_approval_covers_the_arguments_that_a_partial_binds():
    board, plan = working(approve=drop, timeout=0)
    plan.call(functools.partial(drop, "scratch"))
    assert board.answer(board.inbox()[0], "yes").text == 'drop(name="scratch")'
    _, plan = working(approve=drop, timeout=0)
    assert plan.call(functools.partial(drop, name="orders")).startswith("Error:")
    assert [request.text for request in board.inbox()] == ['drop(name="orders")']


@pytest.mark.parametrize("end", ["fail", "delete", "reopen"])
def test_a_waiting_call_is_refused_when_its_task_ends(end):
    board, plan = working(approve=[drop], timeout=60)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(plan.call, drop, name="a")
        wait_for(board.inbox)
        getattr(board, end)("Load")
        assert "no longer yours" in call.result()
    assert plan.call(print).startswith("Error:")
    assert "Go on to the next task" in plan.before_request()
    assert plan.call(lambda: 1) == 1


def test_a_pause_that_outlasts_the_timeout_stands():
    board, plan = working(timeout=0)
    plan.before_request()
    board.pause("Load")
    with pytest.raises(Stopped, match="paused"):
        plan.before_request()
    assert (board["Load"].status, board["Load"].holder) == ("paused", None)


def test_no_approval_without_the_board(monkeypatch):
    _, plan = working(approve=[drop])
    plan.before_request()

    def unreachable(*_, **__):
        raise StoreError("The server is down.")

    monkeypatch.setattr(Engine, "_locked", unreachable)
    assert re.match("Error: .*server is down", plan.call(drop, name="a"))
    with pytest.raises(Stopped, match="server is down"):
        plan.before_request()


def test_a_reply_belongs_to_the_task_held_when_its_request_began():
    board, plan = working(Board(":memory:"))
    board.add("Fit")
    plan.before_request()
    plan.update_task_status("Load", "completed")
    plan.get_next_pending_task()
    for _ in range(2):
        plan.record_reply(MODEL, input_tokens=10, output_tokens=1, id="same")
    plan.record_reply(MODEL, input_tokens=7, output_tokens=1)
    assert board.tasks.input_tokens.tolist() == [10, 7]
    assert read_logs(board).tasks.input_tokens.tolist() == [10, 7]


def test_two_attempts_are_one_task_in_the_logs(project):
    for _ in range(2):
        board, plan = working(budget=1)
        spend_a_dollar(plan)
        with pytest.raises(Stopped):
            plan.before_request()
    columns = ["task_id", "output_tokens"]
    assert read_logs(board).tasks[columns].values.tolist() == [["1", 133_334]]
    modes = [stat.S_IMODE(log.stat().st_mode) for log in (project / ".nbtasks/logs").iterdir()]
    assert modes == [0o600] * 2


def test_an_agent_goes_on_with_its_new_budget():
    board, plan = working(budget=1)
    spend_a_dollar(plan)
    with pytest.raises(Stopped, match="budget"):
        plan.before_request()
    board.answer(board.inbox()[0], "5")
    plan.before_request()
    assert board.inbox() == []


def test_a_subtask_waits_on_the_budget_of_its_parent():
    board, plan = working(timeout=60)
    board.update("Load", budget=1)
    plan.before_request()
    add, take, *_ = plan.all_tools
    assert plan.call(add, task_names=["Part"], parent="Load") == "Added 1 new tasks."
    assert plan.before_request() is None
    assert plan.call(take)["name"] == "Part"
    plan.before_request()
    spend_a_dollar(plan)
    with ThreadPoolExecutor() as pool:
        request = pool.submit(plan.before_request)
        board.answer(wait_for(board.inbox)[0], "3")
        assert "budget $3" in request.result()


@pytest.mark.parametrize("cause", ["question", "own pause", "parent's pause", "parent's budget"])
def test_no_wait_is_working_time_in_the_frame_or_the_panel(cause):
    board = Board()
    board.add("Part", parent=board.add("Load", budget=1))
    plan = PlanTools(board, ask=True, timeout=60)
    plan.get_next_pending_task()
    plan.before_request()
    view, paused = view_of(board, writable=False), "Part" if cause == "own pause" else "Load"

    def row():
        return view.frame().page.rows[1]

    def worked():
        return board.tasks["active_time"][1].total_seconds()

    if "pause" in cause:
        board.pause(paused)
    elif "budget" in cause:
        spend_a_dollar(plan)
    with ThreadPoolExecutor() as pool:
        asking = functools.partial(plan.all_tools[-1], "How many?")
        wait = pool.submit(asking if cause == "question" else plan.before_request)
        wait_for(lambda: row().waiting or row().status == "paused")
        assert worked() == worked()
        assert (row().waiting == "parent") == ("parent" in cause)
        resume = board.start if cause == "own pause" else board.reopen
        resume(paused) if "pause" in cause else board.answer(board.inbox()[0], "3")
        wait.result()
    assert row().waiting is None
    assert worked() < worked()
    board.complete("Part")
    shown = row().finished - row().started - row().idle
    assert shown / 1000 == pytest.approx(worked(), abs=0.003)


def test_the_command_that_resumes_a_parent_lets_it_be_handed_out_later():
    board = Board()
    board.add("Part", parent=board.add("Load"))
    plan = PlanTools(board, timeout=0)
    plan.get_next_pending_task()
    board.pause("Load")
    with pytest.raises(Stopped, match="nbtasks reopen 1"):
        plan.before_request()
    board.reopen("Load")
    plan.update_task_status(plan.get_next_pending_task()["name"], "completed")
    assert plan.get_next_pending_task()["name"] == "Load"


def test_the_logs_of_several_agents_agree_with_the_board():
    board = Board()
    for name in ("Load", "Fit", "Plot", "Send"):
        board.add(name)
    agents = [PlanTools(board), PlanTools(board)]
    for plan in agents * 2:
        plan.before_request()
        name = plan.call(plan.get_next_pending_task)["name"]
        plan.before_request()
        plan.record_reply("claude-sonnet-4-5", input_tokens=len(name), output_tokens=1)
        plan.call(plan.update_task_status, task_name=name, status="completed", result=name)
        plan.before_request()
        plan.record_reply("claude-sonnet-4-5", input_tokens=900, output_tokens=1)
    columns = ["task_id", "status", "result", "n_tool_calls", "input_tokens"]
    logged = read_logs(board).tasks.sort_values("task_id")[columns].values.tolist()
    assert logged == board.tasks[columns].values.tolist()
    assert logged[1] == ["2", "completed", "Fit", 1, 3]


def test_an_interrupt_ends_a_wait_on_a_thread_that_is_being_joined():
    board, ran = Board(), []

    def drop():
        ran.append("drop")

    plan = PlanTools(board, approve=[drop], timeout=30)
    try:
        with ThreadPoolExecutor() as pool:
            cut_short = pool.submit(plan.call, drop)
            wait_for(board.inbox)
            raise KeyboardInterrupt
    except KeyboardInterrupt:
        assert (type(cut_short.exception()).__name__, ran) == ("CancelledError", [])
        with ThreadPoolExecutor() as pool:  # Work that begins after the interrupt goes on.
            pool.submit(plan.call, drop)
            board.answer(board.inbox()[0], "yes")
    assert ran == ["drop"]


def test_a_wait_for_a_parent_ends_with_its_timeout():
    board = Board()
    board.add("Part", parent=board.add("Load"))
    with board.track("Part") as work:
        board.pause("Load")
        with pytest.raises(Stopped):
            work.ask("Go on?", timeout=0)
        assert view_of(board, writable=False).frame().page.rows[1].waiting is None


@pytest.mark.parametrize("answer", ["y", "Y", " Yes!"])
def test_the_ways_to_say_yes(answer):
    board, plan = working(approve=drop, timeout=0)
    plan.call(drop, name="a")
    assert board.answer(board.inbox()[0], answer).answer == "yes"


def test_a_tool_acts_as_an_agent_and_metering_writes_no_task_file(project):
    board, plan = working()
    before = (project / "memory/tasks.md").stat().st_mtime_ns
    with pytest.raises(NbtasksError, match="person"):
        plan.call(lambda: board.update("Load", review=True))
    assert board.tasks[["n_tool_calls", "n_tool_errors"]].values.tolist() == [[1, 1]]
    assert (project / "memory/tasks.md").stat().st_mtime_ns == before


def in_a_pool(command):
    with ThreadPoolExecutor() as pool:
        return pool.submit(subprocess.call, command).result()


def in_python(method):
    def start(command):
        if method not in multiprocessing.get_all_start_methods():
            pytest.skip(f"needs {method}")
        with multiprocessing.get_context(method).Pool(1) as pool:
            return pool.apply(subprocess.call, [command])

    return start


def spawned(command):
    return os.waitstatus_to_exitcode(
        os.waitpid(os.posix_spawn(command[0], command, os.environ), 0)[1]
    )


WAYS_TO_START = {
    "subprocess": subprocess.call,
    "own environment": lambda command: subprocess.call(command, env=dict(os.environ)),
    "system": lambda command: os.waitstatus_to_exitcode(os.system(shlex.join(command))),
    "posix_spawn": spawned,
    "thread": in_a_pool,
    **{method: in_python(method) for method in ("fork", "spawn", "forkserver")},
}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("way", WAYS_TO_START)
def test_a_process_that_a_tool_starts_acts_as_its_agent(way, project, monkeypatch):
    monkeypatch.setenv("NBTASKS_ROLE", "person")
    board, plan = working(Board(actor="analyst"))
    board.pause(board.add("Fit"))

    def run(*words):
        return WAYS_TO_START[way](
            [sys.executable, "-m", "nbtasks", *words, "--board", str(project)]
        )

    with board.track("Around"):
        assert plan.call(lambda: [run("reopen", "Fit"), run("done", "Load")]) == [1, 0]
    assert (board["Fit"].status, board["Load"].status) == ("paused", "completed")
    assert run("reopen", "Fit") == 0


def test_another_threads_process_stays_the_persons():
    board, plan = working()
    board.pause(board.add("Fit"))
    command = [sys.executable, "-m", "nbtasks", "reopen", "Fit"]
    in_tool = threading.Event()
    with ThreadPoolExecutor() as pool:
        other = pool.submit(lambda: in_tool.wait() and subprocess.call(command))
        assert plan.call(lambda: in_tool.set() or other.result()) == 0


def test_an_async_tool_waits_with_no_thread():
    async def fetch():
        return threading.current_thread()

    async def run():
        call = asyncio.ensure_future(plan.call(fetch))
        await asyncio.sleep(0)
        board.answer(board.inbox()[0], "yes")
        return await call

    board, plan = working(approve=[fetch], timeout=60)
    assert asyncio.run(run()) is threading.current_thread()


def test_a_check_and_a_review_reach_the_basic_tools():
    board, plan = working(check=lambda task, result: None if result == "250" else "Count them")
    board.update("Load", review=True)
    assert "Count them" in plan.update_task_status("Load", "completed", "Some")
    assert "review" in plan.update_task_status("Load", "completed", "250")
    assert plan.get_next_pending_task() is None


def test_an_unsupervised_question_can_be_asked_again():
    board, plan = working(ask=True, timeout=0)
    ask = plan.all_tools[7]
    assert ask("Which?").startswith("No answer yet")
    board.answer(board.inbox()[0], "ACME")
    assert ask("Which?") == "ACME"


def test_tools_that_nothing_supervises_warn_also_in_a_copy():
    plan = pickle.loads(pickle.dumps(PlanTools(Board(), approve=[drop])))
    with pytest.warns(NbtasksWarning, match="not supervised"):
        assert len(plan.all_tools) == 7
