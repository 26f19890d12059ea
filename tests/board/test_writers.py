"""Many writers, and writers that die."""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import pytest

from nbtasks import Board
from nbtasks.board.feed import with_short_switch_interval
from tests.support import stress

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning"),
]


def drain(board):
    return [board.complete(task).id for task in iter(board.claim, None)]


def test_processes_claim_each_task_once(location):
    faults, _, _ = stress.claim_race(location, workers=8, tasks=120)
    assert not any(faults.values()), faults


def test_threads_and_asyncio_tasks_claim_each_task_once(any_board):
    ids = [any_board.add(f"t{number}").id for number in range(60)]

    async def worker():
        taken = []
        while task := any_board.claim():
            await asyncio.sleep(0)
            taken.append(any_board.complete(task).id)
        return taken

    async def main():
        threads = [asyncio.to_thread(drain, any_board) for _ in range(4)]
        return await asyncio.gather(*threads, worker(), worker())

    assert sorted(chain(*asyncio.run(main())), key=int) == ids
    assert {task.status for task in any_board} == {"completed"}


def add_at_once(location, start, number):
    start.wait()
    Board(location).add("shared")
    Board(location).add(f"own {number}")


def test_the_very_first_open_is_no_race(location):
    start = stress.FORK.Barrier(8)
    pool = [stress.FORK.Process(target=add_at_once, args=(location, start, n)) for n in range(8)]
    for process in pool:
        process.start()
    for process in pool:
        process.join()
    assert [process.exitcode for process in pool] == [0] * 8
    assert sorted(int(task.id) for task in Board(location)) == list(range(1, 10))


def test_a_fork_uses_its_parents_board_while_a_thread_writes(board):
    board.add("parent's")
    held = board.claim()
    with ThreadPoolExecutor() as pool:
        notes = pool.submit(lambda: [board.note(held, str(number)) for number in range(40)])
        for number in range(6):
            child = stress.FORK.Process(target=board.add, args=(f"child {number}",))
            child.start()
            child.join()
            assert child.exitcode == 0
        notes.result()
    assert (len(board), len(board[held].notes), board[held].interrupted) == (7, 40, False)


def test_kills_at_random_moments_lose_nothing(project):
    faults, acknowledged = stress.kill_rounds(project, rounds=40, seed=1)
    assert not any(faults.values()), faults
    assert acknowledged >= 32


def interrupted_at(line_number, call):
    """Run `call` with a KeyboardInterrupt at its nth line. Returns the error, if it got so far."""
    lines = 0

    def trace(frame, event, _):
        nonlocal lines
        if f"nbtasks{os.sep}board" not in frame.f_code.co_filename:
            return None
        lines += event == "line" and frame.f_code.co_name != "__del__"
        if event == "line" and lines == line_number:
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.settrace(None)
    return None


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_at_any_line_leaves_the_board_usable(board, file):
    board.add("a")
    # A notebook keeps the last traceback, and with it every object that its frames held.
    kept = []
    with ThreadPoolExecutor(1) as other_thread:
        for line in range(1, 10**5, 29):
            kept.append(interrupted_at(line, lambda: board.complete(board.claim(), "r")))
            task = other_thread.submit(board.reopen, "a").result(timeout=30)
            assert (task.status, file.read()) == ("pending", board.brief())
            if kept[-3:] == [None] * 3:
                break
    assert len(kept) > 50


def test_a_watcher_leaves_the_switch_interval_as_it_found_it():
    usual = sys.getswitchinterval()
    with ThreadPoolExecutor(4) as pool:
        during = list(pool.map(with_short_switch_interval, [sys.getswitchinterval] * 200))
    assert min(during) < usual == sys.getswitchinterval()
