"""Scopes, the ledger and reservations, driven as the meter drives them."""

import asyncio
import contextvars
import pickle
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from nbtasks import Board, InvalidInput, NbtasksError, PlanTools, Stopped
from nbtasks.board.backup import backup, restore
from nbtasks.cli.main import main
from nbtasks.meter.scope import Bill, Tokens, current_scope
from nbtasks.panel.view import view_of
from tests.support.processes import python_process, run_python, wait_for

A_DOLLAR = Bill("m", Tokens(10, 1), 1.0)


def begin():
    return current_scope().admit("m", lambda: True)


def request(bill=A_DOLLAR):
    begin().charge(bill)


def report(plan, output_tokens):
    plan.record_reply("gpt-4o", input_tokens=400_000, output_tokens=output_tokens)


def until_stopped(board, subject, **options):
    """How many requests were sent, and the code of the stop."""
    sent = 0
    with pytest.raises(Stopped) as stopped, board.track(subject, timeout=0, **options):
        for _ in range(100):
            with suppress(Exception):
                request()
                sent += 1
    return sent, stopped.value.code


def costs(board):
    return dict(board.tasks[["subject", "cost_usd"]].dropna().values.tolist())


def test_a_budget_counts_every_attempt_and_a_raise_outlasts_the_same_code(any_board, capsys):
    assert until_stopped(any_board, "Sales", budget=2) == (2, "timeout")
    assert until_stopped(any_board, "Sales", budget=2) == (0, "timeout")
    any_board.answer(any_board.inbox()[0], "5")
    assert until_stopped(any_board, "Sales", budget=2) == (3, "timeout")
    assert capsys.readouterr().err.count("you gave it: $5.00, not $2.00") == 1
    assert until_stopped(any_board, "Sales", budget=6) == (1, "timeout")
    assert (costs(any_board), any_board["Sales"].interrupted) == ({"Sales": 6}, True)


def test_a_raise_outlasts_the_same_add(any_board):
    any_board.add("Sales", budget=2)
    until_stopped(any_board, "Sales")
    any_board.answer(any_board.inbox()[0], "5")
    assert [any_board.add("Sales", budget=n).budget for n in (2, None, 3, 2)] == [5, 5, 3, 2]
    for given, then in [(1, 1), (None, 2)]:
        assert any_board.update("Sales", budget=given).budget == given
        assert any_board.add("Sales", budget=2).budget == then


@pytest.mark.parametrize("again", ["completed", "reset"])
def test_a_budget_starts_afresh_and_the_total_does_not(again, capsys):
    board = Board()
    until_stopped(board, "Sales", budget=2)
    board.complete("Sales") if again == "completed" else board.reset()
    assert until_stopped(board, "Sales", budget=2)[0] == 2
    assert costs(board) == {"Sales": 4}
    for words in (["list"], ["show", "Sales"]):
        main(words)
        assert "$4.00, of which its budget counts $2.00" in capsys.readouterr().out


def test_a_refused_task_is_not_handed_out_until_a_person_acts(any_board):
    any_board.add("Part", parent=any_board.add("Sales", budget=1))
    until_stopped(any_board, "Part")
    any_board.answer(any_board.inbox()[0], "no")
    assert (any_board.next(), any_board.claim(wait=True)) == (None, None)
    assert until_stopped(any_board, "Part") == (0, "budget")
    any_board.update("Sales", budget=3)
    assert any_board.next().subject == "Part"


def test_cost_lands_on_the_innermost_task_under_every_enclosing_budget():
    board, other = Board(), Board(":memory:")
    with board.track("Outer", budget=4):
        request()
        assert until_stopped(board, "Inner", budget=1)[0] == 1
        assert until_stopped(other, "Elsewhere")[0] == 2
    assert (costs(board), costs(other)) == ({"Outer": 1, "Inner": 1}, {"Elsewhere": 2})


def test_spend_moves_with_a_subtask():
    board = Board()
    board.add("Part", parent=board.add("Old", budget=3))
    until_stopped(board, "Part")
    board.update("Part", parent=board.add("New", budget=4))
    assert until_stopped(board, "Part")[0] == 1
    assert until_stopped(board, "Old")[0] == 3


def test_a_backup_keeps_what_budgets_have_counted(tmp_path):
    board, copy = Board(), Board(tmp_path / "copy")
    until_stopped(board, "Sales", budget=2)
    backup(board, tmp_path / "saved")
    restore(copy, tmp_path / "saved")
    assert until_stopped(copy, "Sales", budget=3)[0] == 1


@pytest.mark.parametrize("way", ["threads", "asyncio"])
def test_many_requests_at_once_pass_a_budget_by_one_reply_at_most(board, way):
    def on_a_thread(_):
        turn = begin()
        time.sleep(0.01)
        turn.charge(A_DOLLAR)

    async def in_a_task():
        turn = await current_scope().admit_async("m", lambda: True)
        await asyncio.sleep(0.01)
        turn.charge(A_DOLLAR)

    async def gathered():
        await asyncio.gather(*(in_a_task() for _ in range(50)), return_exceptions=True)

    with pytest.raises(Stopped), board.track("Sales", budget=7.5, timeout=0):
        if way == "asyncio":
            asyncio.run(gathered())
        else:
            with ThreadPoolExecutor(50) as pool:
                pool.map(on_a_thread, range(50))
    assert costs(board) == {"Sales": 8}


@pytest.mark.parametrize("state", ["unsent", "unread", "unreported"])
def test_a_request_keeps_its_room_while_its_thread_waits_for_another(state):
    board = Board()
    plan = PlanTools(board)

    def ask(_):
        scope = current_scope()
        if state == "unsent":
            turn = scope.block(scope.take_turn("m", lambda: True, blocking=True))
        elif state == "unread":
            (turn := begin()).set_reading(False)
        else:
            plan.before_request("gpt-4o")
        threading.Event().wait(0.01)
        if state == "unreported":
            report(plan, 0)
        else:
            turn.charge(A_DOLLAR)

    tracked = board.track("Sales", budget=3, timeout=0)
    with pytest.raises(Stopped), tracked, ThreadPoolExecutor(20) as pool:
        list(pool.map(ask, range(20)))
    assert costs(board) == {"Sales": 3}


SPENDER = """
    from nbtasks import Stopped
    from nbtasks.meter.scope import Bill, Tokens, current_scope
    try:
        with Board(sys.argv[1]).track(sys.argv[2], timeout=0):
            while True:
                turn = current_scope().admit("m", lambda: True)
                print("sent")
                time.sleep(float(sys.argv[3]))
                turn.charge(Bill("m", Tokens(1, 1), 1.0))
    except Stopped:
        pass
"""


def test_processes_share_a_budget(board, location):
    parent = board.add("Survey", budget=39.5)
    with ExitStack() as stack:
        names = [board.add(f"Part {n}", parent=parent).subject for n in range(3)]
        children = [stack.enter_context(python_process(SPENDER, location, n, 0.01)) for n in names]
        assert sum(len(child.stdout.readlines()) for child in children) == 40


def test_a_reservation_ends_with_its_process(project):
    board = Board()
    parent = board.add("Survey", budget=2)
    board.add("Theirs", parent=parent), board.add("Ours", parent=parent)
    with ThreadPoolExecutor() as pool:
        with python_process(SPENDER, project, "Theirs", 60) as child:
            child.stdout.readline()
            ours = pool.submit(until_stopped, board, "Ours")
            wait_for(lambda: board["Ours"].holder)
            assert costs(board) == {}
        assert ours.result() == (2, "timeout")


@pytest.mark.parametrize("inner", ["same thread", "joined thread"])
def test_a_request_does_not_wait_for_its_callers_open_stream(inner):
    board = Board()
    with board.track("Sales", budget=5), ThreadPoolExecutor() as pool:
        stream = begin()
        stream.set_reading(False)
        request() if inner == "same thread" else pool.submit(request).result(20)
        stream.charge(A_DOLLAR)
    assert costs(board) == {"Sales": 2}


def test_an_error_is_free_and_a_dropped_stream_costs_its_reservation():
    board = Board()
    with board.track("Sales", budget=5):
        request()
        begin().release()
        begin().charge(Bill("m", None, None), dropped=True)
    assert costs(board) == {"Sales": 2}


@pytest.mark.parametrize(("tokens", "code"), [(None, "no_usage"), (Tokens(1, 1), "no_price")])
def test_a_reply_that_cannot_be_counted_stops_the_next(tokens, code):
    board = Board()
    with board.track("Free"):
        request(Bill("m", tokens, None)), request()
    with pytest.raises(Stopped) as stopped, board.track("Sales", budget=5):
        request(Bill("m", tokens, None)), request()
    assert (stopped.value.code, costs(board)) == (code, {"Free": 1})


def test_a_background_task_ends_in_a_stop_that_passes_except_exception():
    async def stubborn():
        with suppress(Exception):
            await current_scope().admit_async("m", lambda: True)

    async def cells():
        with suppress(Stopped), Board().track("Sales", budget=0, timeout=0):
            await asyncio.wait([background := asyncio.create_task(stubborn())])
        try:
            await background
        except Stopped as stopped:
            return stopped

    stopped = asyncio.run(cells())
    assert (stopped.code, type(pickle.loads(pickle.dumps(stopped)))) == ("timeout", Stopped)
    shown = traceback.format_exception_only(stopped)[0]
    assert shown.startswith("nbtasks.core.errors.Stopped: Stopped after 0 seconds")


def test_it_is_not_the_person_who_asks_for_a_larger_budget():
    until_stopped(Board(actor="ada"), "Sales", budget=0)
    assert Board().inbox()[0].asked_by == "nbtasks"


def test_a_stop_that_is_swallowed_or_grouped_still_leaves_the_scope():
    async def grouped():
        async with asyncio.TaskGroup() as group:
            group.create_task(current_scope().admit_async("m", lambda: True))

    with pytest.raises(Stopped), Board().track("Grouped", budget=0, timeout=0):
        asyncio.run(grouped())
    with pytest.raises(Stopped), Board().track("Swallowed", budget=0, timeout=0):  # noqa: SIM117
        with suppress(BaseException):
            request()
    assert [task.interrupted for task in Board()] == [True, True]


def test_pause_all_holds_scopes_and_agents_with_no_task(any_board):
    any_board.pause_all()
    assert until_stopped(any_board, "Sales") == (0, "timeout")
    with pytest.raises(Stopped, match=r"resume.all"):
        PlanTools(any_board, timeout=0).before_request()
    any_board.resume_all()
    assert until_stopped(any_board, "Sales", budget=1)[0] == 1
    with pytest.raises(NbtasksError, match="Only a person"):
        PlanTools(any_board).call(any_board.pause_all)


def test_a_wait_for_pause_all_is_not_working_time():
    board = Board()

    def is_clock_stopped():
        return board.tasks.active_time[0] == board.tasks.active_time[0]

    with board.track("Sales", timeout=30), ThreadPoolExecutor() as pool:
        board.pause_all()
        sent = pool.submit(contextvars.copy_context().run, request)
        wait_for(is_clock_stopped)
        board.resume_all()
        sent.result()
        wait_for(lambda: not is_clock_stopped())


def test_a_budget_that_sees_nothing_says_so_or_does_not_start(capsys, monkeypatch):
    board = Board()
    with board.track("Sales", budget=1):
        pass
    assert board["Sales"].notes[0] in capsys.readouterr().err
    monkeypatch.setenv("NBTASKS_RECORD", "off")
    with pytest.raises(InvalidInput, match="NBTASKS_RECORD"), board.track("Sales"):
        pass
    assert (board["Sales"].status, current_scope()) == ("completed", None)


def test_a_reply_that_was_metered_is_not_counted_again_when_it_is_reported():
    board, plan = Board(), PlanTools(Board())
    with board.track("Sales", budget=50):
        for announces in (True, False):
            announces and plan.before_request("gpt-4o")
            request()
            plan.record_reply("gpt-4o", input_tokens=400_000, output_tokens=1)
        plan.before_request("gpt-4o")
        plan.record_reply("gpt-4o", input_tokens=400_000, output_tokens=0)
    assert costs(board) == {"Sales": 3}


def test_an_announced_request_that_a_pool_sends_is_counted_once():
    board, plan = Board(), PlanTools(Board())
    with board.track("Sales", budget=5), ThreadPoolExecutor() as pool:
        plan.before_request("gpt-4o")
        pool.submit(request).result(20)
        report(plan, 1)
    assert costs(board) == {"Sales": 1}


@pytest.mark.parametrize("announcements", [1, 3])
def test_replies_that_are_reported_together_are_counted_once(announcements):
    board, plan = Board(), PlanTools(Board())
    with board.track("Sales", budget=50):
        for n in range(3):
            n < announcements and plan.before_request("gpt-4o")
            request(Bill("m", Tokens(1, n), 1.0))
        for n in (1, 2, 0):
            report(plan, n)
    assert costs(board) == {"Sales": 3}


def test_a_report_is_matched_only_with_a_reply_that_came_after_its_announcement():
    board, plan, is_announced = Board(), PlanTools(Board()), threading.Event()
    with board.track("Sales", budget=50), ThreadPoolExecutor() as pool:
        worker = pool.submit(lambda: is_announced.wait() and request())
        plan.before_request("gpt-4o")
        is_announced.set(), worker.result(), report(plan, 1)
        assert costs(board) == {"Sales": 1}
        request(Bill("m", Tokens(1, 0), 1.0))
        plan.before_request("gpt-4o"), report(plan, 0)
    assert costs(board) == {"Sales": 3}


def test_coroutines_that_cannot_wait_count_each_others_requests_as_spent():
    plan, sent = PlanTools(Board(), budget=5), []

    async def ask():
        sent.append(plan.before_request("gpt-4o"))
        await asyncio.sleep(0.01)
        report(plan, 0)

    async def ask_often():
        await ask()
        await asyncio.gather(*(ask() for _ in range(30)), return_exceptions=True)

    asyncio.run(ask_often())
    assert len(sent) == 6


def test_a_reply_that_is_never_reported_holds_others_for_a_while_only(monkeypatch):
    monkeypatch.setattr("nbtasks.board.scope._UNREPORTED_SECONDS", 0.1)
    plan, has_failed, is_over = PlanTools(Board(), budget=3), threading.Event(), threading.Event()
    with ThreadPoolExecutor() as pool:
        idle = pool.submit(
            lambda: (plan.before_request("gpt-4o"), has_failed.set(), is_over.wait(20))
        )
        has_failed.wait()
        for _ in range(3):
            plan.before_request("gpt-4o"), report(plan, 0)
        assert not idle.done()
        is_over.set()
    with pytest.raises(Stopped, match=r"spent \$3\.00"):
        plan.before_request("gpt-4o")


@pytest.mark.parametrize("by", ["another agent", "an earlier thread"])
def test_a_request_does_not_wait_for_the_announced_one_that_waits_for_it(by):
    board, is_announced = Board(), threading.Event()
    with board.track("Sales", budget=5), ThreadPoolExecutor() as pool:
        inner = by == "an earlier thread" and pool.submit(lambda: is_announced.wait() and request())
        PlanTools(board).before_request("gpt-4o")
        is_announced.set()
        assert (inner or pool.submit(PlanTools(board).before_request, "gpt-4o")).result(20) is None


OWN_LOOPS = """
    import threading
    from concurrent.futures import ThreadPoolExecutor
    from multiprocessing.pool import ThreadPool
    from nbtasks import PlanTools, Stopped

    plan, sent = PlanTools(Board(), budget=3), []

    def loop(_):
        try:
            plan.before_request("gpt-4o")
        except Stopped:
            return
        sent.append(threading.Event().wait(0.01))
        plan.record_reply("gpt-4o", input_tokens=400_000, output_tokens=0)

    plan.before_request("gpt-4o")  # As before reading its tools: no request follows.
    if sys.argv[1] == "Thread":
        threads = [threading.Thread(target=loop, args=[n]) for n in range(20)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    else:
        with globals()[sys.argv[1]](20) as pool:
            list(pool.map(loop, range(20)))
    print(len(sent))
"""


@pytest.mark.parametrize("way", ["Thread", "ThreadPoolExecutor", "ThreadPool"])
def test_loops_on_threads_share_an_agents_budget_outside_any_task(way):
    assert run_python(OWN_LOOPS, way, timeout=60) == "3"


def test_threads_do_not_wait_for_requests_that_they_announced_and_gave_up():
    board, barrier = Board(), threading.Barrier(2)

    def announce_twice(plan):
        for _ in range(2):
            barrier.wait(20)
            contextvars.copy_context().run(plan.before_request, "gpt-4o")

    with board.track("Sales", budget=3), ThreadPoolExecutor(2) as pool:
        request()  # Which leaves room for two.
        plans = [PlanTools(board), PlanTools(board)]
        assert list(pool.map(announce_twice, plans, timeout=20)) == [None, None]


def test_a_row_shows_what_its_budget_counts_and_that_it_was_refused():
    board = Board()
    with board.track("Sales", budget=5):
        request(), request()
    until_stopped(board, "Sales", budget=1)
    board.answer(board.inbox()[0], "no")
    (row,) = view_of(board).frame().page.rows
    assert (row.usage.cost, row.counted, row.budget_refused) == (3, 1, True)
