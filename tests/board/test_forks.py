"""A forked child can use a board, whatever another thread of its parent was doing."""

import os
import sqlite3
from contextlib import closing

import pytest

from nbtasks.board.locks import FolderLock
from tests.support.processes import run_python

pytestmark = pytest.mark.slow

FORKS_BESIDE = """
import signal, threading
from contextlib import suppress
from nbtasks import NbtasksError, PlanTools
from nbtasks.logs.decoding.opening import open_database

def drop_a_board():
    Board(":memory:").add("a")

def use_a_board(board=Board(sys.argv[1])):
    with suppress(NbtasksError):
        board.complete("no such task")

def read_a_database():
    with open_database("agent.db") as database:
        list(database.rows("SELECT upper(text) FROM messages ORDER BY 1"))

def supervise(plan=PlanTools(Board(sys.argv[1]))):
    plan.before_request("gpt-4o")
    plan.record_reply("gpt-4o", input_tokens=1, output_tokens=1)

work = globals()[sys.argv[2]]

def busy():
    while not is_over.is_set():
        work()

work()  # So that nothing is left to import.
is_over = threading.Event()
(thread := threading.Thread(target=busy)).start()
for number in range(100):
    if not os.fork():
        signal.alarm(30)
        drop_a_board(), work()
        os._exit(0)
    if status := os.wait()[1]:
        break
was_busy = thread.is_alive()
is_over.set()
print(status, was_busy)
"""


@pytest.fixture(autouse=True)
def agents_database():
    with closing(sqlite3.connect("agent.db")) as database, database:
        database.execute("CREATE TABLE messages (text)")
        database.executemany("INSERT INTO messages VALUES (?)", [[str(n)] for n in range(5000)])


@pytest.mark.parametrize("work", ["drop_a_board", "read_a_database"])
def test_a_fork_beside_a_thread_in_sqlite(work):
    assert run_python(FORKS_BESIDE, ":memory:", work, timeout=120) == "0 True"


def test_a_fork_beside_the_agent_that_it_inherits(location):
    assert run_python(FORKS_BESIDE, location, "supervise", timeout=120) == "0 True"


def test_a_forks_copy_of_a_lock_neither_keeps_it_nor_ends_it():
    lock, other = FolderLock("lock"), FolderLock("lock")
    lock.acquire(shared=False)
    with open(os.dup(lock._file.fileno())):  # As a child has, that knows nothing of it.
        if not (child := os.fork()):
            lock.close()
            os._exit(0)
        os.waitpid(child, 0)
        assert other.is_taken()
        lock.release()
        assert not other.is_taken()


def test_a_fork_beside_a_thread_on_an_empty_board(location):
    assert run_python(FORKS_BESIDE, location, "use_a_board", timeout=120) == "0 True"
