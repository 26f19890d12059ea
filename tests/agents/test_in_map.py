"""A supervised agent inside an item of a map."""

import asyncio
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import pytest

from nbtasks import Board, PlanTools, read_logs
from tests.support.needs import need_module
from tests.support.processes import wait_for


@pytest.fixture
def board(project, tmp_path, monkeypatch):
    prices = tmp_path / "prices.json"
    prices.write_text(json.dumps({"m": {"input": 1e6, "output": 0, "cache_read": 0}}))
    monkeypatch.setenv("NBTASKS_PRICES", str(prices))
    return Board(project)


def drop(name):
    return f"dropped {name}"


def run(plan, number):
    plan.before_request()
    plan.record_reply("m", input_tokens=number, output_tokens=1)
    said = plan.call(drop, name=number)
    plan.before_request()
    return {"said": said}


@pytest.mark.parametrize("threads", [True, False])
def test_each_run_is_metered_and_asked_about_on_its_item(board, threads):
    plan, fork = PlanTools(board, approve=[drop]), multiprocessing.get_context("fork")
    pool = ThreadPoolExecutor(2) if threads else ProcessPoolExecutor(2, fork)
    pool.submit(int).result()
    with pool, ThreadPoolExecutor(1) as cell:
        done = cell.submit(board.map, partial(run, plan), [1, 2], subject=str, executor=pool)
        wait_for(lambda: len(board.inbox()) == 2)
        for request in board.inbox():
            assert request.text == f"drop(name={board[request.task_id].subject})"
            board.answer(request, "yes")
        assert done.result(30).said.tolist() == ["dropped 1", "dropped 2"]
    wait_for(lambda: board.tasks.cost_usd.tolist() == [1, 2])
    assert read_logs(board).usage.groupby("task_id").input_tokens.sum().tolist() == [1, 2]


def test_a_pause_holds_the_run_and_a_deletion_ends_it(board, capsys):
    plan, ran = PlanTools(board), []

    def item(name):
        (board.pause if name == "paused" else board.delete)(name)
        plan.before_request()
        ran.append(name)

    with ThreadPoolExecutor(1) as cell:
        done = cell.submit(board.map, item, ["deleted", "paused"], subject=str)
        wait_for(lambda: "is paused" in capsys.readouterr().err)
        assert ran == []
        board.start("paused")
        assert done.result(30).status.tolist() == ["deleted", "completed"]
    assert ran == ["paused"]


def test_an_agents_item_completes_through_the_gate(board):
    plan = PlanTools(board, check=lambda task, result: "too big" if "9" in result else None)
    board.add("run 1", review=True)
    board.add("run 2", check="exit 1")
    frame = board.map(partial(run, plan), [1, 2, 3, 9], subject="run {}".format, retries=1)
    assert frame.status.tolist() == ["in_progress", "failed", "completed", "failed"]
    assert (board["run 9"].attempts, board["run 9"].result) == (2, "Its check failed.\ntoo big")
    board.answer(board.inbox()[0], "yes")
    assert (board["run 1"].status, board["run 1"].data) == ("completed", {"said": "dropped 1"})


def test_the_plan_tools_see_only_the_item(board):
    plan = PlanTools(board)

    def item(status):
        name = plan.get_next_pending_task()["name"]
        plan.update_task_status(name, status, f"I {status}")
        assert (name, plan.get_next_pending_task()) == (status, None)

    board.map(item, ["completed", "failed"], subject=str)
    assert [(t.status, t.result) for t in board] == [(s, f"I {s}") for s in ("completed", "failed")]


def test_tools_on_another_plan_are_still_metered_on_the_item(board, project):
    plan = PlanTools(Board(project, plan="other"))
    frame = board.map(partial(run, plan), [1, 2], subject=str)
    assert frame.status.tolist() == ["completed"] * 2
    assert board.tasks.cost_usd.tolist() == [1, 2]


def test_a_spent_budget_leaves_the_other_items_for_later(board):
    frame = board.map(partial(run, PlanTools(board, budget=2)), [1, 2, 3], subject=str)
    assert frame.status[0] == "completed"
    assert [task.interrupted for task in board] == [False, True, True]
    assert [request.kind for request in board.inbox()] == ["budget"]


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore::nbtasks.core.errors.NbtasksWarning")
def test_one_framework_agent_serves_concurrent_items(board):
    need_module("pydantic_ai")
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    model = TestModel(call_tools=["subject"])
    plan = PlanTools(board)

    def subject():
        return plan.get_next_pending_task()["name"]

    agent = Agent(model, tools=[subject], capabilities=[plan.pydantic_ai()])

    async def ask(name):
        return (await agent.run(name)).output

    frame = asyncio.run(board.amap(ask, ["a", "b", "c"]))
    assert all(subject in said for subject, said in zip(frame.subject, frame.value, strict=True))
    assert board.tasks.n_tool_calls.tolist() == [1, 1, 1]
