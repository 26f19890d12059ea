"""The budgets and the pauses that hold a map's items, wherever they run."""

import asyncio
import json
import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import httpx
import pytest

from nbtasks import Board, PlanTools, Stopped, read_logs
from nbtasks.cli.main import main
from nbtasks.core.errors import InvalidInput
from tests.support.needs import need_module
from tests.support.processes import wait_for

URL = "http://127.0.0.1:1/v1/chat/completions"
DASK = pytest.param("dask", marks=pytest.mark.dask)


@pytest.fixture(autouse=True)
def a_dollar_a_token(tmp_path, monkeypatch):
    prices = tmp_path / "prices.json"
    prices.write_text(json.dumps({"m": {"input": 1e6, "output": 0, "cache_read": 0}}))
    monkeypatch.setenv("NBTASKS_PRICES", str(prices))


@pytest.fixture(params=["here", "threads", "processes", DASK])
def executor(request):
    if request.param == "here":
        yield None
    elif request.param == "dask":
        options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
        client = need_module("distributed").Client
        with client(n_workers=1, threads_per_worker=3, processes=False, **options) as cluster:
            yield cluster
    else:
        fork = multiprocessing.get_context("fork")
        is_threads = request.param == "threads"
        with ThreadPoolExecutor(3) if is_threads else ProcessPoolExecutor(3, fork) as pool:
            yield pool


def server(has_usage=True):
    reply = {"model": "m", "choices": [{"message": {"role": "assistant", "content": "Yes"}}]}
    reply |= {"usage": {"prompt_tokens": 1, "completion_tokens": 1}} if has_usage else {}
    return httpx.MockTransport(lambda request: httpx.Response(200, json=reply))


def ask(item, times=1, has_usage=True):
    with httpx.Client(transport=server(has_usage)) as client:
        for _ in range(times):
            client.post(URL, json={"model": "m", "messages": [{"role": "user", "content": "Hi"}]})
    return item


def spent(board):
    return board.tasks.cost_usd.sum()


def test_a_maps_budget_counts_its_items_over_its_runs(project, executor, capsys):
    board = Board(project)
    for _ in range(2):
        frame = board.map(ask, range(12), executor=executor, budget=5)
        assert spent(board) == frame.cost_usd.sum() == 5
        assert frame.status.value_counts()[["completed", "pending"]].tolist() == [5, 7]
        assert capsys.readouterr().err.count("The map has spent $5.00 of its $5.00 budget.") == 1
    assert board.inbox() == []
    board.map(ask, range(20, 30), executor=executor, budget=2)
    assert spent(board) == 7
    assert board.map(ask, range(12), executor=executor).cost_usd.tolist() == [1] * 12
    findings = set(read_logs(board).findings.finding)
    assert not findings & {"added_late", "left_in_progress"}


@pytest.mark.parametrize("budgets", [[50], [1, 50]])
def test_an_items_time_leaves_out_its_wait_for_the_budgets_first_reply(project, budgets):
    first, together = threading.Lock(), threading.Barrier(4)

    def reply(request):
        if first.acquire(blocking=False):
            time.sleep(2)
        return server().handle_request(request)

    def solve(item):
        with httpx.Client(transport=httpx.MockTransport(reply)) as client:
            if not first.locked():
                together.wait()
            return client.post(URL, json={"model": "m", "messages": []}).status_code

    with ThreadPoolExecutor(4) as pool:
        for budget in budgets:
            frame = Board(project).map(solve, range(4), executor=pool, budget=budget, version="1")
    *others, slowest = sorted(frame.active_time.dt.total_seconds())
    assert max(others) < slowest - 1


@pytest.mark.parametrize("why", ["budget", "pause"])
def test_an_items_time_leaves_out_the_waits_of_the_task_around_the_map(project, capsys, why):
    board, started = Board(project), threading.Event()

    def solve(item):
        if why == "pause":
            board.pause("Outer")
        started.set()
        return ask(item, 2)

    def person():
        started.wait()
        wait_for(lambda: "with: nbtasks" in capsys.readouterr().err)
        time.sleep(1)
        board.start("Outer") if why == "pause" else board.answer(board.inbox()[0], 5)

    board.add("Outer", budget=1 if why == "budget" else None)
    with ThreadPoolExecutor(1) as pool:
        helping = pool.submit(person)
        with board.track("Outer"):
            frame = Board(project, plan="items").map(solve, [1])
        helping.result()
    [item] = Board(project, plan="items")
    assert (item.finished_at - item.started_at - frame.active_time.iloc[0]).total_seconds() > 0.9


@pytest.mark.parametrize("waits", [False, True])
def test_a_paused_items_time_has_its_work_and_not_its_wait(project, capsys, waits):
    board = Board(project)

    def solve(item):
        board.pause("1")
        time.sleep(0.5)
        return ask(item) if waits else board.start("1").id

    def person():
        wait_for(lambda: "is paused" in capsys.readouterr().err)
        time.sleep(1)
        board.start("1")

    with ThreadPoolExecutor(1) as pool:
        helping = waits and pool.submit(person)
        seconds = board.map(solve, [1], version="1").active_time[0].total_seconds()
        if helping:
            helping.result()
    lasted = (board["1"].finished_at - board["1"].started_at).total_seconds()
    assert 0.5 <= seconds <= lasted - 0.9 * waits


def test_pause_all_is_no_work_of_the_task_around_the_map(project, capsys):
    board = Board(project)

    def solve(item):
        board.pause_all()
        return ask(item)

    def person():
        wait_for(lambda: "All agents are paused" in capsys.readouterr().err)
        time.sleep(1)
        board.resume_all()

    with ThreadPoolExecutor(1) as pool:
        helping = pool.submit(person)
        with board.track("Outer"):
            board.map(solve, [1], version="1")
        helping.result()
    outer = board["Outer"]
    assert (outer.finished_at - outer.started_at - board.tasks.active_time[0]).total_seconds() > 0.9


def test_a_task_around_a_map_shows_what_its_budget_has_counted(project, capsys):
    board = Board(project)
    with board.track("Outer", budget=9):
        board.map(ask, range(2))
    for words in (["list"], ["show", "Outer"]):
        main(words)
        assert "budget counts $2.00" in capsys.readouterr().out


def test_an_item_that_needs_another_request_returns_to_pending(project):
    board = Board(project)

    async def twice(item):
        return ask(item, 2)

    frame = asyncio.run(board.amap(twice, range(3), concurrency=1, budget=3))
    assert (frame.status.tolist(), spent(board)) == (["completed", "pending", "pending"], 3)
    assert asyncio.run(board.amap(twice, range(3))).cost_usd.tolist() == [2, 3, 2]


@pytest.mark.parametrize("place", [".", ":memory:"])
def test_the_budget_of_a_task_around_a_map_holds_its_items(executor, place):
    board = Board(place)
    with pytest.raises(Stopped), board.track("Evaluate", budget=5, timeout=0):
        board.map(partial(ask, times=2), range(12), executor=executor)
    assert 5 <= spent(board) <= 6
    assert [request.kind for request in board.inbox()] == ["budget"]


def test_an_item_that_outlasts_the_task_around_its_map_sends_no_more():
    board, has_ended = Board(), threading.Event()

    def solve(item):
        return ask(item, 20) if item or has_ended.wait(30) else None

    with ThreadPoolExecutor(2) as pool:
        with pytest.raises(Stopped), board.track("Evaluate", budget=5, timeout=0):
            board.map(solve, range(2), executor=pool, version="1")
        has_ended.set()
    assert spent(board) == 5


def cheap_then_endless(item):
    return ask(item, 100 if item else 1)


def test_workers_out_of_reach_share_what_is_left_of_a_budget():
    board = Board(":memory:")
    with ProcessPoolExecutor(3, multiprocessing.get_context("fork")) as pool:
        board.map(cheap_then_endless, range(12), executor=pool, budget=13)
    assert spent(board) == 13


def by_agent(item):
    by_agent.plan.before_request("m")
    by_agent.plan.record_reply("m", input_tokens=1, output_tokens=1)
    return item


@pytest.mark.parametrize("place", [".", ":memory:"])
def test_an_agents_budget_is_shared_by_its_copies_on_workers(place):
    board = Board(place)
    by_agent.plan = PlanTools(board, budget=5)
    with ProcessPoolExecutor(3, multiprocessing.get_context("fork")) as pool:
        frame = board.map(by_agent, range(12), executor=pool)
    assert spent(board) == (frame.status == "completed").sum() == 5


def by_agent_without_end(item):
    return [by_agent(item) for _ in range(50)]


def test_an_agents_budget_stops_an_item_on_a_worker_out_of_reach():
    board = Board(":memory:")
    by_agent.plan = PlanTools(board, budget=5)
    with ProcessPoolExecutor(3, multiprocessing.get_context("fork")) as pool:
        board.map(by_agent_without_end, range(3), executor=pool)
    assert spent(board) == 5


def test_a_reply_that_cannot_be_counted_stops_the_map(project, capsys):
    frame = Board(project).map(partial(ask, has_usage=False), range(4), budget=5)
    assert frame.status.tolist() == ["completed"] + ["pending"] * 3
    assert "no usage" in capsys.readouterr().err


def test_a_costly_change_is_redone_only_under_a_budget(project, capsys):
    board, words = Board(project), ["a"]

    def solve(item):
        return ask(words[0])

    board.map(solve, range(6))
    words[0] = "b"
    with pytest.raises(InvalidInput, match=r"words changed.*over \$5.*6 items.*\$6\.00"):
        board.map(solve, range(6))
    assert board.map(solve, range(6), budget=7).cost_usd.tolist() == [1] * 6
    assert "words changed: redoing 6 items, about $6.00." in capsys.readouterr().err
    assert board.versions.cost_usd.tolist() == [6, 6]


def test_no_item_starts_under_pause_all(project, capsys):
    board = Board(project)

    def step(item):
        return board.pause_all() if item == 0 else item

    with ThreadPoolExecutor(1) as cell:
        done = cell.submit(board.map, step, range(3))
        wait_for(lambda: "All agents are paused" in capsys.readouterr().err)
        statuses = [task.status for task in board]
        board.resume_all()
        assert statuses == ["completed", "pending", "pending"]
        assert done.result(30).status.tolist() == ["completed"] * 3
