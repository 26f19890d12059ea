import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from IPython.core.interactiveshell import InteractiveShell

from nbtasks import Board, NbtasksError, PlanTools
from nbtasks.board.board import access_of
from tests.support.processes import python_process, run_python, wait_for

HOLD = "print(Board(sys.argv[1]).claim().subject, flush=True); sys.stdin.read()"


def test_a_held_task_goes_to_nobody_else_until_its_process_dies(board, location):
    board.add("a")
    with python_process(HOLD, location) as child:
        assert child.stdout.readline() == "a\n"
        assert (board["a"].status, board["a"].interrupted, board.claim()) == (
            "in_progress",
            False,
            None,
        )
        with pytest.raises(NbtasksError, match=f"held by process {child.pid}"), board.track("a"):
            pass
        child.kill()  # Not waited for: a zombie holds nothing.
        wait_for(lambda: board["a"].interrupted)
    assert board["a"].status == "in_progress"
    again = board.claim()
    assert (again.subject, again.attempts, again.interrupted) == ("a", 2, False)


def test_a_dead_workers_time_ends_at_its_last_sign_of_life(board, location, monkeypatch):
    monkeypatch.setenv("NBTASKS_LEASE_SECONDS", "1")
    board.add("a")
    with python_process(HOLD, location) as child:
        child.stdout.readline()
        time.sleep(3)
        child.kill()
        child.wait()
    died = time.time()
    time.sleep(0.5)
    assert (
        0.4 < board.tasks.active_time[0].total_seconds() < died - board["a"].started_at.timestamp()
    )


def test_the_third_crash_fails_the_task(board, location):
    board.add("poison")
    board.add("next")
    taken = [run_python(HOLD, location, input="") for _ in range(4)]
    assert taken == ["poison", "poison", "poison", "next"]
    assert board["poison"].status == "failed"
    assert "3 crashes" in board["poison"].result


def test_start_holds_nothing(board, location):
    run_python("b = Board(sys.argv[1]); b.start(b.add('a'))", location)
    assert (board["a"].interrupted, board.next()) == (False, None)


def test_a_hold_from_another_machine_lasts_as_long_as_its_lease(board, location, monkeypatch):
    monkeypatch.setenv("NBTASKS_LEASE_SECONDS", "2")
    board.add("a")
    elsewhere = "from nbtasks.board.system import native; native.machine = lambda: 'far/1'\n"

    def expiry():
        return access_of(board).read(lambda store: list(store.leases().items()))

    with python_process(elsewhere + HOLD, location) as child:
        child.stdout.readline()
        first = expiry()
        wait_for(lambda: expiry() > first)
    wait_for(lambda: board["a"].interrupted)


def test_late_results_become_notes(board, location):
    board.add("deleted")
    board.add("handed on")
    board.delete(board.claim())
    assert board.complete("deleted", "42")[2:7] == (
        "deleted",
        None,
        None,
        None,
        ("Late result (completed): 42",),
    )
    first = board.claim()
    other = Board(location)
    other.reopen(first)
    second = other.claim()
    late = board.fail(first, "too slow")
    assert (late.status, late.notes) == ("in_progress", ("Late result (failed): too slow",))
    assert other.complete(second, "done").status == "completed"


def test_two_claims_on_one_object_are_told_apart(any_board):
    any_board.add("a")
    first = any_board.claim()
    any_board.reopen(first)
    second = any_board.claim()
    assert any_board.complete(first, "old").status == "in_progress"
    assert any_board.complete(second, "new").result == "new"


def test_a_result_still_counts_after_a_pause(any_board):
    any_board.add("a")
    any_board.pause(any_board.claim())
    assert any_board.complete("a", "r").status == "completed"


def test_a_worker_keeps_its_task_until_it_finishes_or_is_discarded(any_board):
    any_board.add("a")
    any_board.add("b")
    worker = PlanTools(any_board)
    assert [worker.get_next_pending_task()["name"], worker.get_next_pending_task()["name"]] == [
        "a",
        "a",
    ]
    any_board.update("a", subject="renamed")
    worker.update_task_status("a", "completed", 1)
    assert any_board["1"][1:3] == ("renamed", "completed")
    assert worker.get_next_pending_task()["name"] == "b"
    del worker
    assert any_board.next()[1] == "b"


def test_track_records_each_way_out(any_board):
    with any_board.track("ok") as work:
        work.note("going")
        assert work.task.status == "in_progress"
        work.result = 0
    with pytest.raises(ZeroDivisionError), any_board.track("bad"):
        _ = 1 / 0
    with pytest.raises(KeyboardInterrupt), any_board.track("stopped"):
        raise KeyboardInterrupt
    assert [(task.status, task.result) for task in any_board] == [
        ("completed", "0"),
        ("failed", "ZeroDivisionError: division by zero"),
        ("paused", None),
    ]
    with any_board.track("bad") as work:
        assert (work.task.result, work.task.finished_at) == (None, None)
    assert (any_board["bad"].status, any_board["bad"].attempts, len(any_board)) == (
        "completed",
        2,
        3,
    )


def test_track_goes_on_from_ones_own_claim_but_not_from_another_threads(any_board):
    any_board.add("a")
    with any_board.track(any_board.claim()), ThreadPoolExecutor() as pool:
        rival = pool.submit(any_board.track("a").__enter__)
        assert "another thread" in str(rival.exception())
    assert (any_board["a"].status, any_board["a"].attempts) == ("completed", 1)


def test_progress_is_throttled_but_its_last_value_arrives(board, file):
    with board.track("a") as work:
        for done in range(5000):
            work.progress(done + 1, 9000)
        wait_for(lambda: board["a"].progress == (5000, 9000))
        assert "5000 / 9000" in file.read()
        with pytest.raises(NbtasksError, match="number"):
            work.progress(float("nan"))
        work.progress(9000, 9000)
    assert (board["a"].progress, len(board.events)) == ((9000, 9000), 3)


def test_the_lease_thread_ends_with_the_last_hold(board):
    board.add("a")
    task = board.claim()
    keeper = access_of(board).engine.keeper
    board.complete(task)
    wait_for(lambda: not keeper.is_alive())


@pytest.fixture
def shell():
    shell = InteractiveShell.instance()
    shell.user_ns["board"] = board = Board()
    board.add("a")
    yield shell
    InteractiveShell.clear_instance()


@pytest.mark.parametrize(
    ("cell", "interrupted"),
    [
        ("board.claim(); 1 / 0", True),
        ("board.claim(); raise KeyboardInterrupt", True),
        ("pool.submit(board.claim).result(); 1 / 0", True),
        ("board.claim()", False),
        ("busy.start(); taken.wait(); 1 / 0", False),
    ],
)
def test_a_failed_cell_frees_what_it_took(shell, cell, interrupted):
    board, taken, done = shell.user_ns["board"], threading.Event(), threading.Event()
    busy = threading.Thread(target=lambda: (board.claim(), taken.set(), done.wait()))
    with ThreadPoolExecutor() as pool:
        shell.user_ns.update(pool=pool, busy=busy, taken=taken)
        shell.run_cell(cell)
        shell.run_cell("1 / 0")
        done.set()
    assert (board["a"].status, board["a"].interrupted) == ("in_progress", interrupted)


def test_cancelling_an_async_block_pauses_its_task(any_board):
    async def main():
        async with asyncio.timeout(0):
            with any_board.track("a"):
                await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        asyncio.run(main())
    assert any_board["a"].status == "paused"
