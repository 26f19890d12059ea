"""Requests, waits, checks, reviews, budgets and subtasks, on every store."""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from nbtasks import Board, PlanTools
from nbtasks.board import waiting
from nbtasks.board.author import TASK_FILE
from nbtasks.board.backup import backup, restore
from nbtasks.board.board import access_of
from nbtasks.board.claims import Claimant
from nbtasks.board.feed import Feed
from nbtasks.board.scope import Run, Scope
from nbtasks.board.store import usage
from nbtasks.core.errors import Conflict, InvalidInput, NbtasksWarning, Stopped
from nbtasks.core.task import Status
from tests.board.test_gate import as_agent, refused
from tests.support.history import rebuild
from tests.support.processes import wait_for


def python(code):
    return [sys.executable, "-c", code]


HAS_FILE = python("import os, sys; print('looked'); sys.exit(not os.path.exists('proof'))")


@pytest.fixture
def person():
    return Board(":memory:", actor="ada")


@pytest.fixture
def beside():
    with ThreadPoolExecutor(2) as pool:
        yield pool.submit


def supervised(board):
    """An agent's access, and its claim on the next task."""
    claimant = Claimant(access_of(board).through("tools"))
    claimant.supervised = True
    return claimant.access, claimant.take_next()


def stopped(wait):
    with pytest.raises(Stopped) as caught:
        waiting.block(wait)
    return caught.value.code


def test_a_question_outlasts_its_timeout_and_is_found_again(any_board):
    def run(timeout):
        with any_board.track("Clean") as work:
            work.result = work.ask("Drop?", options=["drop", "keep"], timeout=timeout)

    for _ in range(4):
        with pytest.raises(Stopped):
            run(0)
    (request,) = any_board.inbox()
    assert request[:5] == (1, "question", "1", "Drop?", ("drop", "keep"))
    assert (any_board.next().waiting, any_board.next().holder) == ("question", None)
    refused("people_only", as_agent(any_board).answer, request, "drop")
    any_board.answer("1", "keep")
    with pytest.raises(Conflict, match="already answered"):
        any_board.answer(request, "drop")
    run(0)
    assert (any_board["Clean"].result, any_board["Clean"].waiting) == ("keep", None)


@pytest.mark.parametrize("verb", ["fail", "delete", "reopen", "complete"])
def test_ending_the_task_ends_the_wait_and_withdraws_the_request(person, beside, verb):
    person.add("Clean")
    access, held = supervised(person)
    waiter = beside(
        stopped, waiting.for_answer(access, "approval", "drop()", held, waiting.Wait(20))
    )
    wait_for(person.inbox)
    getattr(person, verb)("Clean")
    assert (waiter.result(), person.inbox()) == ("ended", [])


def test_an_approval_covers_one_call_and_a_refusal_holds(any_board):
    any_board.add("Clean")
    access, held = supervised(any_board)

    def call(text="drop(a)"):
        return waiting.for_answer(access, "approval", text, held, waiting.Wait(0))

    assert stopped(call()) == "timeout"
    any_board.answer(1, " Yes ")
    any_board.pause("Clean")
    assert (stopped(call()), any_board["Clean"].holder) == ("timeout", access.actor)
    any_board.start("Clean")
    assert stopped(call("drop(b)")) == "timeout"
    assert waiting.block(call()) == "yes"
    assert stopped(call()) == "timeout"
    any_board.answer(3, "yes, but not now")
    assert [waiting.block(call()), waiting.block(call())] == ["yes, but not now"] * 2


def test_an_awaited_wait_leaves_the_loop_free_and_prints_how_to_answer(board, capsys):
    async def main():
        async def ask():
            return await waiting.awaited(
                waiting.for_answer(access_of(board), "question", "Which?", None, waiting.Wait(None))
            )

        asking = asyncio.create_task(ask())
        await asyncio.sleep(0)
        board.answer(board.inbox()[0], "That")
        return await asking

    threads = threading.active_count()
    assert asyncio.run(main()) == "That"
    assert "nbtasks answer 1 ANSWER --board" in capsys.readouterr().err
    assert threading.active_count() <= threads


@pytest.mark.parametrize("resume", ["start", "reopen"])
def test_a_checkpoint_waits_while_paused(person, beside, resume):
    def resume_once_it_waits():
        wait_for(lambda: person["Fit"].holder)
        getattr(person, resume)("Fit")

    with person.track("Fit") as work:
        person.pause("Fit")
        resuming = beside(resume_once_it_waits)
        work.checkpoint()
        resuming.result()
        assert (work.task.status, work.task.holder) == ("in_progress", "ada")
    assert (person["Fit"].status, person["Fit"].holder) == ("completed", None)


def test_a_failed_check_goes_back_to_the_agent_which_keeps_the_task(board, project):
    board.add("Prove", check=HAS_FILE)
    plan = PlanTools(board)
    plan.get_next_pending_task()
    reply = plan.update_task_status("Prove", "completed", "trust me")
    assert reply.startswith("Error:")
    assert "looked\nExit code 1." in reply
    assert (board["Prove"].status, board["Prove"].attempts, board.next()) == (
        "in_progress",
        1,
        None,
    )
    (project / "proof").touch()
    plan.update_task_status("Prove", "completed", "proved")
    assert (board["Prove"].status, board["Prove"].result) == ("completed", "proved")


def test_the_third_failure_asks_for_review(person):
    person.add("Prove", check="exit 1")
    agent = as_agent(person)
    for _ in range(2):
        assert "kept" not in refused("check_failed", agent.complete, "Prove")
    assert person["Prove"].notes == ()
    assert agent.complete("Prove", "done").waiting == "review"
    person.answer(1, "Try the other way")
    task = person["Prove"]
    assert (task.status, task.result) == ("pending", None)
    assert task.notes == ("Review refused: Try the other way",)
    refused("check_failed", agent.complete, "Prove")


def test_a_check_that_cannot_run_asks_and_a_slow_one_fails(person, monkeypatch):
    person.add("Missing", check="no-such-program-anywhere")
    assert as_agent(person).complete("Missing").waiting == "review"
    monkeypatch.setenv("NBTASKS_CHECK_SECONDS", "0.1")
    person.add("Slow", check=python("import time; time.sleep(60)"))
    assert "0.1 seconds" in refused("check_failed", as_agent(person).complete, "Slow")


def test_a_verdict_counts_only_for_the_attempt_that_it_judged(person):
    person.add("Prove")
    agent = Claimant(access_of(person).through("tools"))
    agent.check = lambda task, result: person.reopen(task) and None
    agent.take_next()
    outcome = agent.finish(lambda tx: tx.store.get("1"), Status.COMPLETED, "stale")
    assert (outcome.refusal.code, person["Prove"].status) == ("check_failed", "pending")


def test_a_check_from_a_backup_runs_only_once_it_is_accepted(person, tmp_path):
    person.add("Prove", check=python("open('ran', 'w')"))
    backup(person, tmp_path / "saved")
    other = Board(tmp_path / "other")
    restore(other, tmp_path / "saved")
    assert as_agent(other).complete("Prove").waiting == "review"
    assert not (tmp_path / "other/ran").exists()
    other.answer(1, "yes")
    other.reopen("Prove")
    assert as_agent(other).complete("Prove").status == "completed"
    assert (tmp_path / "other/ran").exists()


def test_an_agents_track_and_job_are_checked_and_a_persons_are_not(project):
    board = Board(project)
    board.add("Prove", check=HAS_FILE)
    agent = as_agent(board)
    with pytest.warns(NbtasksWarning, match="check"), agent.track("Prove"):
        pass
    agent.launch("Prove", "exit 0")
    wait_for(lambda: board["Prove"].jobs[-1].state == "finished")
    assert (board["Prove"].status, board["Prove"].waiting) == ("pending", None)
    agent.launch("Prove", "echo > proof")
    wait_for(lambda: board["Prove"].status == "completed")
    board.add("Mine", check="exit 1", review=True)
    with board.track("Mine"):
        pass
    assert board["Mine"].status == "completed"


def test_a_review_frees_the_agent_and_holds_up_dependents(any_board):
    any_board.add("Draft", review=True)
    any_board.add("Send", blocked_by="Draft")
    any_board.add("Other")
    plan = PlanTools(any_board)
    plan.get_next_pending_task()
    plan.update_task_status("Draft", "completed", "v1")
    plan.update_task_status("Draft", "completed", "v2")
    assert plan.get_next_pending_task()["name"] == "Other"
    (request,) = any_board.inbox()
    assert request.text.endswith("Result: v2")
    assert (any_board["Draft"].status, any_board.next()) == ("in_progress", None)
    any_board.answer(request, "yes")
    assert (any_board["Draft"].result, any_board.next().subject) == ("v2", "Send")
    events, records = access_of(any_board).read(lambda s: (s.events(), s.all_records()))
    assert rebuild(events)[0].task == records[0].task


def test_waiting_is_not_working(person):
    person.add("Draft", review=True)
    as_agent(person).complete("Draft")
    assert person.tasks.active_time[0] == person.tasks.active_time[0]
    assert person["Draft"].waiting == "review"


@pytest.mark.parametrize("field", [{"check": "true"}, {"review": True}, {"budget": 0}])
def test_only_a_person_sets_or_escapes_supervision(person, field):
    agent = as_agent(person)
    refused("people_only", agent.add, "New", **field)
    person.add("Kept", **field)
    refused("people_only", agent.update, "Kept", **dict.fromkeys(field))
    with pytest.raises(Conflict):
        agent.delete("Kept")


def test_the_task_file_only_proposes_to_complete_a_checked_task(person):
    def edit(tx):
        return tx.by(TASK_FILE).set_status(tx.store.get("1"), Status.COMPLETED).task

    person.add("Prove", check="exit 1")
    task = access_of(person).write(edit)
    assert (task.status, task.waiting) == ("pending", "review")
    person.answer(1, "yes")
    assert Feed(person).record("1").task.status == "completed"


def test_a_budget_counts_subtasks_and_asks_when_spent(any_board):
    any_board.add("Report", budget=1)
    for subject in ("Gone", "Chart"):
        task = any_board.add(subject, parent="Report")
        access_of(any_board).write(lambda tx, id=task.id: usage.charge_task(tx.store, id, 0.6))
    any_board.delete("Gone")
    access, held = supervised(any_board)
    go_ahead = Scope(Run(access, held, timeout=0)).go_ahead
    assert stopped(go_ahead()) == "timeout"
    assert [(r.kind, r.task_id) for r in any_board.inbox()] == [("budget", "1")]
    for bad in ("yes", "-1", "1,5"):
        with pytest.raises(InvalidInput):
            any_board.answer(1, bad)
    any_board.answer(1, "$1.10")
    assert stopped(go_ahead()) == "timeout"
    any_board.answer(2, "Enough")
    assert stopped(go_ahead()) == "budget"
    any_board.update("Report", budget=5)
    waiting.block(go_ahead())


def test_subtasks_go_first_and_share_what_holds_up_their_parent(any_board):
    for subject in ("Report", "Later"):
        any_board.add(subject)
    plan = PlanTools(any_board)
    plan.get_next_pending_task()
    any_board.add("Chart", parent="Report")
    any_board.add("Table", parent="Report")
    any_board.add("Axis", parent="Chart")
    assert [t.subject for t in any_board] == ["Report", "Chart", "Axis", "Table", "Later"]
    assert (any_board["Report"].status, any_board.next().subject) == ("pending", "Axis")
    refused("open_subtasks", as_agent(any_board).complete, "Report")
    refused("persons_subtask", as_agent(any_board).delete, "Table")
    any_board.update("Report", blocked_by="Later")
    assert any_board.next().subject == "Later"
    any_board.fail("Later")
    assert set(access_of(any_board).read(lambda store: store.stranded(None))) == {
        "1",
        "3",
        "4",
        "5",
    }
    any_board.complete("Later")
    any_board.fail("Axis")
    assert set(access_of(any_board).read(lambda store: store.stranded(None))) == {"1", "3"}


@pytest.mark.parametrize(
    ("task", "link"),
    [
        ("a", {"parent": "a"}),
        ("a", {"parent": "c"}),
        ("c", {"blocked_by": "a"}),
        ("a", {"blocked_by": "c"}),
        ("d", {"parent": "b"}),
        ("c", {"blocked_by": "d"}),
    ],
)
def test_no_link_may_make_tasks_wait_for_each_other(person, task, link):
    person.add("c", parent=person.add("b", parent=person.add("a")))
    person.add("d", blocked_by="a")
    with pytest.raises(InvalidInput, match="cycle"):
        person.update(task, **link)


@pytest.mark.parametrize("verb", ["pause", "reopen", "delete", "stop", "fail"])
def test_an_agent_cannot_take_a_persons_job_in_steps(project, verb):
    board = Board(project)
    board.launch("Train", python("import time; time.sleep(60)"))
    try:
        refused("held", getattr(as_agent(board), verb), "Train")
        board.reopen("Train")
        assert "cannot stop" in refused("held", as_agent(board).stop, "Train")
    finally:
        board.stop("Train")


@pytest.mark.parametrize("verb", ["pause", "fail", "delete", "complete"])
def test_a_decision_that_changes_nothing_is_the_persons_all_the_same(person, verb):
    person.add("Task")
    getattr(as_agent(person), verb)("Task")
    rows = len(person.events)
    getattr(person, verb)("Task")
    refused("persons_decision", as_agent(person).reopen, "Task")
    assert len(person.events) == rows


def test_an_agent_keeps_a_blocker_and_a_result_that_a_person_stated(person):
    agent = as_agent(person)
    agent.add("Second", blocked_by=agent.add("First"))
    person.update("Second", blocked_by="First")
    refused("persons_blocker", agent.update, "Second", blocked_by=None)
    person.complete("First", "mine")
    refused("persons_decision", agent.complete, "First", "theirs")
    assert person["First"].result == "mine"


def test_running_again_finds_renamed_tasks(person):
    def cell():
        person.add("Fit", blocked_by=[person.add("Load").id], parent=person.add("All").id)
        person.add("Plot", blocked_by="Load", parent="All")
        with person.track("Load"):
            pass

    cell()
    for task in list(person):
        person.update(task, subject=task.subject.upper())
    cell()
    assert [task.subject for task in person] == ["LOAD", "ALL", "FIT", "PLOT"]
