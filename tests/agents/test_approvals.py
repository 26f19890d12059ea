"""What a yes covers, and how long an answer lasts."""

import asyncio
import gc
import inspect
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

import nbtasks
from nbtasks import Board, InvalidInput, PlanTools, Stopped
from nbtasks.board.engine import Engine
from nbtasks.core.errors import StoreError
from tests.support.person import answering
from tests.support.processes import wait_for


def drop(name, force=False):
    """Drop a table."""
    return "Dropped"


def wipe(name):
    return "Wiped"


@pytest.fixture
def board():
    board = Board()
    board.add("Load")
    return board


def attempt(board, name="users", *, takes=True):
    """One run, which nobody answers in time."""
    plan = PlanTools(board, approve=[drop], timeout=0)
    plan.before_request()
    if takes:
        plan.call(plan.get_next_pending_task)
    said = plan.call(drop, name=name)
    with suppress(Stopped):
        plan.before_request()
    return said


def test_the_decorator_keeps_the_function_and_asks_on_the_default_board():
    guarded, answers = nbtasks.approval(drop), iter(["yes", "Not that one"])
    assert (guarded.__name__, guarded.__doc__) == ("drop", "Drop a table.")
    assert inspect.signature(guarded) == inspect.signature(drop)
    with answering(Board(), lambda _: next(answers)) as asked:
        assert guarded("a") == "Dropped"
        assert guarded("a").startswith("Error: A person refused")
    assert asked == ['drop(name="a")'] * 2


def test_the_decorator_asks_on_the_current_task_and_stops_at_its_timeout():
    @nbtasks.approval(when=lambda rows: rows > 10)
    async def delete(rows):
        return rows

    board = Board(":memory:")
    with pytest.raises(Stopped), board.track("Clean up", timeout=0):
        assert asyncio.run(delete(3)) == 3
        with suppress(Exception):
            asyncio.run(delete(rows=11))
    assert [(r.task_id, r.text) for r in board.inbox()] == [("1", "delete(rows=11)")]


@pytest.mark.parametrize(
    ("when", "asks"),
    [
        (lambda name: name == "users", False),
        (lambda name, force: force, False),
        (lambda **given: True, True),
        (lambda name: 1 / 0, True),
    ],
)
def test_a_condition_decides_and_a_broken_one_asks(board, when, asks):
    plan = PlanTools(board, approve={drop: when}, timeout=0)
    assert (plan.call(drop, name="tmp") != "Dropped") == asks == bool(board.inbox())


def test_a_name_cannot_be_checked_in_a_loop_of_ones_own(board):
    plan = PlanTools(board, approve=["drp"])
    for step in (plan.before_request, lambda: plan.call(drop, name="a")):
        with pytest.raises(InvalidInput, match="functions"):
            step()


def test_always_covers_that_tool_for_that_attempt(board):
    board.add("Fit")
    plan = PlanTools(board, approve=[drop, wipe], timeout=30)
    plan.call(plan.get_next_pending_task)
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(plan.call, drop, name=name) for name in "aab"]
        wait_for(lambda: len(board.inbox()) == 2)
        board.answer(board.inbox()[0], "always")
        assert [call.result() for call in calls] == ["Dropped"] * 3
    with answering(board, "no") as asked:
        assert plan.call(drop, name="c") == "Dropped"
        plan.call(wipe, name="d")
        plan.update_task_status("Load", "completed")
        plan.get_next_pending_task()
        plan.call(drop, name="e")
    assert asked == ['wipe(name="d")', 'drop(name="e")']


@pytest.mark.parametrize("other", [{"plan": "production"}, {"actor": "another"}])
def test_a_yes_is_for_the_agent_that_asked(board, other):
    attempt(board, takes=False)
    board.answer(board.inbox()[0], "yes")
    assert attempt(Board(**other), takes=False) != "Dropped"
    assert attempt(board, takes=False) == "Dropped"


class Opaque:
    def __init__(self, value):
        self.value = value

    def __repr__(self):
        return "Opaque(...)"


@pytest.mark.parametrize("form", [np.array, pd.Series, pd.DataFrame, Opaque, set])
def test_a_yes_is_for_the_whole_arguments(board, form):
    ids = list(range(2000))
    attempt(board, form(ids))
    shown = board.answer(board.inbox()[0], "yes").text
    assert "1234" in shown or form is Opaque
    assert attempt(board, form([*ids[:900], -1, *ids[901:]])) != "Dropped"
    assert attempt(board, form(ids)) == "Dropped"


@pytest.mark.parametrize("end", ["fail and reset", "reopen", "complete and reopen"])
def test_an_unused_yes_ends_with_its_task(board, end):
    attempt(board)
    board.answer(board.inbox()[0], "yes")
    for verb in end.split(" and "):
        board.reset() if verb == "reset" else getattr(board, verb)("Load")
    assert attempt(board) != "Dropped"


def test_a_refusal_stands_and_arrives_whole(board):
    attempt(board)
    board.answer(board.inbox()[0], reason := "No. " + "Because " * 1000 + "I say so")
    assert [reason in attempt(board) for _ in range(2)] == [True, True]


def test_an_answer_to_a_question_is_used_once(board):
    with board.track("Load") as work, answering(board, lambda request: f"{request.id}"):
        assert [work.ask("Next batch?") for _ in range(2)] == ["1", "2"]


def test_a_dead_agents_budget_card_lifts_no_other_budget(board):
    def overspend():
        plan = PlanTools(board, budget=1)
        plan.record_reply("claude-sonnet-4-5", input_tokens=0, output_tokens=100_000)
        with pytest.raises(Stopped, match="budget"):
            plan.before_request()
        return plan

    first = overspend()
    board.answer(board.inbox()[0], "100")
    del first
    overspend()
    gc.collect()
    board.add("Any change")
    assert board.inbox() == []


def test_nothing_starts_while_the_board_is_unreachable(board, monkeypatch):
    plan = PlanTools(board, timeout=0)
    plan.call(plan.get_next_pending_task)

    def unreachable(*_, **__):
        raise StoreError("The server is down.")

    monkeypatch.setattr(Engine, "_locked", unreachable)
    assert plan.call(wipe, name="a").startswith("Error:")
    with pytest.raises(Stopped, match="server is down"):
        plan.before_request()


@pytest.mark.parametrize("budgeted", ["Load", "Part"])
def test_a_budget_that_nothing_counts_says_so_once(board, budgeted):
    board.add("Part", parent="Load")
    board.update(budgeted, budget=1)
    for _ in range(2):
        PlanTools(board).tools[1]()
    [note] = board["Part"].notes
    assert "cannot be counted" in note


def test_recording_only_usage_keeps_no_words_of_a_call(board, project, monkeypatch):
    monkeypatch.setenv("NBTASKS_RECORD", "usage")
    PlanTools(board).call(wipe, name="private")
    [log] = (project / ".nbtasks/logs").iterdir()
    assert [word in log.read_text() for word in ("wipe", "private", "Wiped")] == [
        True,
        False,
        False,
    ]
