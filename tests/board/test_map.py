import asyncio
import collections
import dataclasses
import functools
import multiprocessing
import os
import signal
import sys
import threading
import types
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nbtasks import Board
from nbtasks.board.board import access_of
from nbtasks.core.errors import InvalidInput, NbtasksError
from tests.support.needs import need_module
from tests.support.processes import wait_for

FORK = multiprocessing.get_context("fork")


def invert(x):
    return {"x": x, "inverse": 1 / x}


def die_on_two(x):
    return os._exit(1) if x == 2 else x


@pytest.fixture(
    params=["here", "threads", "processes", pytest.param("dask", marks=pytest.mark.dask)]
)
def executor(request):
    if request.param == "here":
        yield None
    elif request.param == "dask":
        need_module("distributed")
        from distributed import Client

        options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
        with Client(n_workers=1, threads_per_worker=2, processes=False, **options) as client:
            yield client.get_executor()
    else:
        threads = request.param == "threads"
        with ThreadPoolExecutor(2) if threads else ProcessPoolExecutor(2, FORK) as pool:
            yield pool


def test_a_failing_item_fails_alone_and_stays_failed(project, executor, capsys):
    board = Board(project)
    for _ in range(2):
        frame = board.map(invert, [4, 0, 2], executor=executor, retries=1)
        assert frame.subject.tolist() == ["invert(4)", "invert(0)", "invert(2)"]
        assert frame.status.tolist() == ["completed", "failed", "completed"]
        assert frame.inverse.fillna(-1).tolist() == [0.25, -1, 0.5]
        assert [task.attempts for task in board] == [1, 2, 1]
        assert "1 of 3 failed. The first is task 2 'invert(0)': 'Zero" in capsys.readouterr().err
    failed = board["invert(0)"]
    assert failed.result == "ZeroDivisionError: division by zero"
    assert "1 / x" in failed.notes[-1]
    assert "mapping" not in failed.notes[-1]
    board.reopen("invert(4)")
    board.map(invert, [4, 0, 2], executor=executor)
    assert [task.attempts for task in board] == [2, 2, 1]


def test_an_item_costs_one_commit(board):
    def commits():
        return access_of(board).read(lambda store: store.head().revision)

    board.add("first")
    before = commits()
    board.map(abs, range(10))
    assert commits() - before == 10 + 2


def test_the_task_file_catches_up_during_a_slow_item_and_at_the_end(project):
    path = project / "memory" / "tasks.md"

    def step(x):
        if x == 3:
            wait_for(lambda: "Map step: 3 completed, 1 in progress, 2 pending" in path.read_text())

    Board(project).map(step, range(6))
    assert "Map step: 6 completed (" in path.read_text()


def test_what_a_person_does_meanwhile_is_obeyed(any_board):
    board, ran = any_board, []
    board.add("no item")

    def step(x):
        ran.append(x)
        if x == 0:
            board.pause("step(1)")
            board.delete("step(2)")
            board.move("step(4)", before="step(0)")
            board.update("step(3)", subject="Third")

    for _ in range(2):
        frame = board.map(step, range(5))
        assert frame.status.tolist() == ["completed", "paused", "deleted", "completed", "completed"]
    assert ran == [0, 4, 3]


def test_a_killed_run_resumes(board):
    def step(x):
        return os.kill(os.getpid(), signal.SIGKILL) if x == 2 and os.getpid() != parent else x

    parent, child = os.getpid(), FORK.Process(target=board.map, args=(step, range(4)))
    child.start()
    child.join()
    assert board.map(step, range(4)).value.tolist() == [0, 1, 2, 3]
    assert [task.attempts for task in board] == [1, 1, 2, 1]


def test_two_runs_share_the_work_and_each_gets_all_results(board):
    both, reports = FORK.Barrier(2), FORK.Queue()

    def step(x):
        if x < 2:
            both.wait(30)
        return os.getpid()

    def run():
        reports.put(board.map(step, range(8)).value.tolist())

    children = [FORK.Process(target=run) for _ in range(2)]
    for child in children:
        child.start()
    first, second = (reports.get(timeout=60) for _ in children)
    for child in children:
        child.join()
    assert first == second
    assert set(first) == {child.pid for child in children}
    assert {task.attempts for task in board} == {1}


def test_an_interrupt_keeps_what_a_thread_still_finishes():
    board, go_on = Board(":memory:"), threading.Event()
    both = threading.Barrier(2)

    def step(x):
        both.wait(30)
        if x == 1:
            raise KeyboardInterrupt
        return go_on.wait(30)

    with ThreadPoolExecutor(2) as pool:
        with pytest.raises(KeyboardInterrupt):
            board.map(step, range(3), executor=pool)
        go_on.set()
    assert [(task.status, task.interrupted) for task in board] == [
        ("completed", False),
        ("in_progress", True),
        ("pending", False),
    ]


def test_an_item_that_kills_its_worker_fails_alone_in_the_end(project):
    board = Board(project)
    for _ in range(3):
        with (
            ProcessPoolExecutor(2, FORK) as pool,
            pytest.raises(NbtasksError, match="new executor"),
        ):
            board.map(die_on_two, range(5), executor=pool)
    frame = board.map(die_on_two, range(5))
    assert frame.subject[frame.status != "completed"].tolist() == ["die_on_two(2)"]


def test_amap_runs_so_many_at_once_and_can_be_cancelled():
    board, running, most = Board(":memory:"), set(), []

    async def step(x):
        running.add(x)
        await asyncio.sleep(0)
        most.append(len(running))
        running.remove(x)
        return 1 / x

    async def cancel(x):
        outer.cancel()
        await asyncio.Event().wait()

    async def main():
        nonlocal outer
        outer = asyncio.create_task(board.amap(cancel, range(7), subject=str, concurrency=2))
        await asyncio.wait([outer])
        assert [task.interrupted for task in board][:3] == [True, True, False]
        return await board.amap(step, range(7), subject=str, concurrency=3)

    outer = None
    assert asyncio.run(main()).status.tolist() == ["failed"] + ["completed"] * 6
    assert max(most) == 3


def test_names_are_the_same_in_every_run():
    items = [np.float64(0.5), {"b", "a"}, "x" * 5000, "x" * 5001]
    subjects = Board(":memory:").map(functools.partial(print, end=""), items).subject
    assert subjects.tolist()[:2] == ["print(0.5, end='')", "print({'a', 'b'}, end='')"]
    assert subjects.str.len().max() <= 200


@pytest.mark.parametrize(
    ("function", "items", "options", "message"),
    [
        (abs, [1, 2, 1], {}, "Items 0 and 2 are both named"),
        (lambda x: x, [1], {}, "lambda"),
        (abs, [[object()]], {}, "address"),
        (abs, [1], {"redo": True}, "redo is True"),
        (abs, [1], {"budget": -1}, "budget"),
        (abs, pd.DataFrame({"a": [1]}), {}, "to_dict"),
        (asyncio.sleep, [0], {}, "amap"),
        (abs, [1], {"retries": -1}, "retries"),
        (abs, [1], {"executor": 4}, "ThreadPoolExecutor"),
    ],
)
def test_a_mistake_is_an_error_before_anything_runs(function, items, options, message):
    board = Board(":memory:")
    with pytest.raises(InvalidInput, match=message):
        board.map(function, items, **options)
    assert len(board) == 0


async def echo(x):
    return x


def wrapped_echo(x):
    return echo(x)


def test_a_hidden_coroutine_function_fails_no_item(project, executor):
    board = Board(project)
    with pytest.raises(InvalidInput, match="amap"):
        board.map(wrapped_echo, range(3), executor=executor)
    assert asyncio.run(board.amap(wrapped_echo, range(3))).value.tolist() == [0, 1, 2]


def test_a_cells_function_is_refused_where_workers_could_not_load_it(monkeypatch):
    board, notebook = Board(":memory:"), types.ModuleType("__main__")
    exec("def fit(x): return x", vars(notebook))
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with pool, pytest.raises(InvalidInput, match="defined in a cell"):
        board.map(functools.partial(notebook.fit), [1], executor=pool)
    assert list(board) == []
    with ProcessPoolExecutor(1, FORK) as pool:
        assert board.map(notebook.fit, [1], executor=pool).value.tolist() == [1]


def test_a_pool_whose_workers_have_the_old_code_is_refused(monkeypatch):
    board, notebook = Board(":memory:"), types.ModuleType("__main__")
    exec("RATE = 2\ndef fit(x, more): return x * RATE + more", vars(notebook))
    monkeypatch.setitem(sys.modules, "__main__", notebook)
    fits = [functools.partial(notebook.fit, more=more) for more in (0, 1)]
    with ProcessPoolExecutor(1, FORK) as pool:
        assert [board.map(fit, [1], executor=pool).value[0] for fit in fits] == [2, 3]
        notebook.RATE = 5
        with pytest.raises(InvalidInput, match="RATE has changed"):
            board.map(fits[0], [1], executor=pool)
    with ProcessPoolExecutor(1, FORK) as pool:
        assert board.map(fits[0], [1], executor=pool).value[0] == 5


@pytest.mark.parametrize("make", [dataclasses.make_dataclass, collections.namedtuple])
def test_the_fields_of_an_item_are_named_as_items_are(make):
    board, config = Board(":memory:"), make("Config", ["rate", "columns"])
    frame = board.map(bool, [config(np.float64(0.5), {8, 1})])
    assert frame.subject.tolist() == ["bool(Config(rate=0.5, columns={1, 8}))"]
    large = board.map(bool, [config(0.5, np.arange(5000) == at) for at in (100, 101)])
    assert large.subject.str.fullmatch(r"bool\(<Config \w{8}>\)").tolist() == [True, True]


def test_rows_arrays_and_paths_are_named_by_their_values_however_they_print():
    table = pd.DataFrame({"rate": [0.12345678912, 0.12345678913], "file": ["../a.csv"] * 2})
    items = [*table.iterrows(), *table.groupby("file"), table.rate.to_numpy(), Path("in/a.csv")]
    board = Board(":memory:")
    assert board.map(callable, items).subject.tolist() == [
        "callable((0, {'rate': 0.12345678912, 'file': '../a.csv'}))",
        "callable((1, {'rate': 0.12345678913, 'file': '../a.csv'}))",
        "callable(('../a.csv', {'rate': {0: 0.12345678912, 1: 0.12345678913}, "
        "'file': {0: '../a.csv', 1: '../a.csv'}}))",
        "callable([0.12345678912, 0.12345678913])",
        "callable('in/a.csv')",
    ]
    with np.printoptions(precision=2), pd.option_context("display.precision", 2):
        board.map(callable, items)
    assert [task.attempts for task in board] == [1] * 5


def test_a_deleted_item_keeps_its_row_but_not_its_values():
    board = Board(":memory:")
    board.map(abs, [1, 2, 3])
    board.delete("abs(2)")
    frame = board.map(abs, [1, 2, 3])
    assert frame.status[1] == "deleted"
    assert frame.value.fillna(0).tolist() == [1, 0, 3]


@pytest.mark.dask
def test_a_cluster_with_no_workers_is_waited_for_aloud(project, capsys):
    distributed = need_module("distributed")
    board = Board(project)
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with (
        ThreadPoolExecutor(1) as cell,
        distributed.Client(n_workers=0, processes=False, **options) as client,
    ):
        frame = cell.submit(board.map, abs, [-1], executor=client)
        wait_for(lambda: [task.status for task in board] == ["in_progress"])
        said = capsys.readouterr().err
        client.cluster.scale(1)
        assert frame.result(60).value.tolist() == [1]
    assert said.count("Waiting for the Dask cluster") == 1
