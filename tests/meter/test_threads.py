"""Threads and pools inherit the scope, and a stop finds its way out of them."""

import asyncio
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.pool import ThreadPool

import pytest

from nbtasks import PlanTools, Stopped
from nbtasks.meter.scope import current_scope
from tests.support.metered import ask, log_text, tokens_on, total_of
from tests.support.model_server import ModelServer
from tests.support.needs import need_module

N = 12


def in_threads(job):
    def twice_removed(n):
        inner = threading.Timer(0, job, [n])
        inner.start()
        inner.join()

    threads = [threading.Thread(target=twice_removed, args=[n]) for n in range(N)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def in_executor(job):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(job, range(N)))


def in_loops_executor(job):
    async def gather():
        run = asyncio.get_running_loop().run_in_executor
        await asyncio.gather(*(run(None, job, n) for n in range(N)))

    asyncio.run(gather())


def in_pool(use):
    def run(job):
        with ThreadPool(3) as pool:
            use(pool, job)

    return run


def in_joblib(job):
    joblib = need_module("joblib")
    joblib.Parallel(2, prefer="threads")(joblib.delayed(job)(n) for n in range(N))


WAYS = [
    in_threads,
    in_executor,
    in_loops_executor,
    pytest.param(in_pool(lambda pool, job: pool.map(job, range(N))), id="pool_map"),
    pytest.param(in_pool(lambda pool, job: list(pool.imap_unordered(job, range(N)))), id="imap"),
    pytest.param(
        in_pool(lambda pool, job: list(pool.imap(str, map(job, range(N))))), id="imap_items"
    ),
    pytest.param(in_pool(lambda pool, job: [pool.apply(job, [n]) for n in range(N)]), id="apply"),
    pytest.param(in_joblib, marks=pytest.mark.frameworks),
]
pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")


@pytest.mark.parametrize("spread", WAYS)
def test_every_request_lands_on_the_task(board, spread):
    with ModelServer() as server, board.track("Ask"):
        spread(lambda _: ask(server))
    assert len(server.billed) == N
    assert tokens_on(board) == total_of(server.billed)


@pytest.mark.parametrize("spread", WAYS)
def test_a_stop_ends_the_scope_whatever_is_caught(board, spread):
    def stubborn(_):
        with suppress(Exception):
            ask(server)

    with ModelServer() as server, pytest.raises(Stopped):  # noqa: SIM117
        with board.track("Ask", budget=0.001, timeout=0):
            with suppress(Exception):
                spread(stubborn)
            assert spread is in_threads, "Only plain threads have nobody to raise it to"
    assert len(server.requests) == 1


@pytest.mark.parametrize("kind", [ThreadPoolExecutor, ThreadPool])
@pytest.mark.parametrize("is_made_before", [False, True])
def test_a_pools_job_belongs_to_whoever_submitted_it(board, kind, is_made_before):
    def run(words):
        list(pool.map(lambda _: ask(server, words), [0]))

    def unrelated():
        first_has_run.wait()
        run("Unrelated")

    first_has_run, pool = threading.Event(), kind(1) if is_made_before else None
    with ModelServer() as server:
        (other := threading.Thread(target=unrelated)).start()
        with board.track("First"):
            pool = pool or kind(1)
            run("First")
            first_has_run.set()
            other.join()
        with pool, board.track("Second"):
            run("Second")
    assert tokens_on(board, "First") == list(server.billed[0])
    assert tokens_on(board, "Second") == list(server.billed[2])
    assert "Unrelated" not in log_text()


def test_a_thread_that_outlives_its_task_bills_nobody(board):
    go = threading.Event()
    with ModelServer() as server:
        with board.track("First"):
            (late := threading.Thread(target=lambda: go.wait() and ask(server))).start()
        with board.track("Second"):
            go.set()
            late.join()
    assert (len(server.requests), tokens_on(board)) == (1, [0, 0, 0])


def as_an_agent(board, job):
    PlanTools(board).before_request("gpt-4o")


def in_a_task_of_its_own(board, job):
    with board.track("Part"):
        job()


@pytest.mark.parametrize(
    "error", [Stopped("Spent", code="budget"), KeyError(), KeyboardInterrupt()]
)
@pytest.mark.parametrize("run", [lambda _, job: job(), in_a_task_of_its_own, as_an_agent])
@pytest.mark.parametrize("whose", ["Ask", "Above"])
def test_what_a_task_leaves_running_does_not_escape_its_budget(board, error, run, whose):
    go = threading.Event()
    board.add("Ask", parent=board.add("Above"))
    board.update(whose, budget=5)
    with ModelServer() as server, ThreadPoolExecutor() as pool:
        with pytest.raises(type(error)), board.track("Ask"):
            late = pool.submit(lambda: go.wait() and run(board, lambda: ask(server, "Late")))
            raise error
        go.set()
        assert "'Ask' ended early" in str(late.exception(30))
        ask(server), pool.submit(ask, server).result()
    assert len(server.requests) == 2


@pytest.mark.parametrize("error", [Stopped("Cancelled", code="ended"), KeyError()])
def test_with_no_budget_only_a_stop_ends_what_a_task_leaves_running(board, error):
    go = threading.Event()
    with ModelServer() as server, ThreadPoolExecutor() as pool:
        with pytest.raises(type(error)), board.track("Ask"):
            late = pool.submit(lambda: go.wait() and ask(server))
            raise error
        go.set()
        assert isinstance(late.exception(30), Stopped) == isinstance(error, Stopped)


def test_code_goes_on_after_a_task_that_failed_around_an_open_one(board):
    def steps():
        with board.track("Inner"):
            yield

    with ModelServer() as server:
        with pytest.raises(KeyError), board.track("Ask", budget=5):
            next(suspended := steps())
            raise KeyError
        suspended.close()
        assert ask(server).status_code == 200


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_is_in_no_scope(board):
    with board.track("Ask"), multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(current_scope) is None
