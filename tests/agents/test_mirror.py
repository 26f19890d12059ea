"""A session's tasks and background commands on the board."""

import shutil
from pathlib import Path

import pytest

from nbtasks import Board, read_logs
from tests.support.hooks import Session, nbtasks, records, statuses


def test_a_session_is_a_plan_of_its_own_with_ids_of_the_board(project, session):
    Board().add("Mine")
    session.create("Load", "From the API")
    session.create("Fit")
    session.update(2, addBlockedBy=["1"], owner="fitter")
    session.update(1, status="in_progress", subject="Load prices")
    load, fit = session.board
    assert (load.id, load.subject, load.description) == ("2", "Load prices", "From the API")
    assert (load.status, fit.blocked_by, fit.owner) == ("in_progress", ("2",), "fitter")
    assert [task.subject for task in Board()] == ["Mine"]
    assert "## [2] Load prices" in (project / "memory" / "tasks.md").read_text()


def test_only_confirmed_calls_count(project, session):
    session.create("Load")
    deletion = {"taskId": "1", "status": "deleted"}
    session.event("PreToolUse", tool_name="TaskUpdate", tool_input=deletion)
    session.tool("TaskUpdate", deletion, {"success": False, "taskId": "1", "error": "Vetoed"})
    session.tool("TaskCreate", {"subject": "Fit"}, "Refused")
    assert statuses(project) == [("Load", "pending")]


def test_a_subject_may_repeat_and_a_result_may_arrive_twice(project, session):
    session.create("Test")
    session.create("Test")
    session.tool("TaskCreate", {"subject": "Test"}, {"task": {"id": "2", "subject": "Test"}})
    session.update(2, status="completed")
    assert statuses(project) == [("Test", "pending"), ("Test", "completed")]


def test_an_id_that_the_client_uses_again_is_another_task(project, session):
    session.create("First")
    session.update(1, status="completed")
    Session(project).create("Second")
    assert statuses(project) == [("First", "completed"), ("Second", "pending")]


def test_sessions_whose_ids_begin_alike_get_separate_plans(project):
    for ending in "12":
        Session(project, f"00000000-0000-4000-8000-00000000000{ending}").create("Load")
    assert [r.task.plan for r in records(project)] == ["claude-00000000", "claude-00000000-2"]


def test_odd_text_is_stored(project, session):
    session.create("Half \ud83d and \0", "x" * 1_200_000)
    session.create(" ")
    session.create("y" * 3000)
    odd, blank, long = session.board
    assert (odd.subject, len(odd.description)) == ("Half \ufffd and \ufffd", 1_000_000)
    assert (blank.subject, len(long.subject)) == ("(no subject)", 2000)


def test_todos_keep_their_tasks_when_reworded_and_reordered(project, session):
    session.todos(("Write the tests", "in_progress"), ("Tag", "pending"), ("Drop", "pending"))
    session.todos(("New", "pending"), ("Tag", "pending"), ("Write the unit tests", "completed"))
    assert [(task.id, task.subject, task.status) for task in session.board] == [
        ("4", "New", "pending"),
        ("2", "Tag", "pending"),
        ("1", "Write the unit tests", "completed"),
    ]


def test_a_subagents_todos_do_not_replace_its_parents(project, session):
    session.todos(("Delegate", "in_progress"))
    session.todos(("Read", "in_progress"), agent_id="a1")
    session.todos(("Delegate", "completed"))
    assert statuses(project, session.plan) == [("Delegate", "completed")]
    session.end()
    assert statuses(project)[1:] == [("Read", "interrupted")]


def test_a_snapshot_that_raced_with_an_update_does_not_undo_it(project, session):
    session.create("Load")
    stale = {"tasks": [{"id": "1", "subject": "Load", "status": "pending", "blockedBy": []}]}
    session.tool("TaskList", {}, stale, meanwhile=lambda: session.update(1, status="completed"))
    assert statuses(project) == [("Load", "completed")]


def test_what_the_client_repeats_does_not_undo_a_persons_edits(project, session):
    session.create("Load", "Theirs")
    session.board.update("Load", subject="Load prices", description="Mine")
    session.board.pause("Load prices")
    seen = {"id": "1", "subject": "Load", "description": "Theirs", "status": "pending"}
    session.tool("TaskGet", {"taskId": "1"}, {"task": seen})
    [task] = session.board
    assert (task.subject, task.description, task.status) == ("Load prices", "Mine", "paused")


def test_obeying_a_person_does_not_undo_what_they_did(project, session):
    session.todos(("Load", "in_progress"), ("Fit", "pending"), ("Plot", "pending"))
    session.board.pause("Load")
    session.board.complete("Fit", "By hand")
    session.board.update("Plot", subject="Draw a chart")
    session.todos(("Load", "pending"), ("Draw a chart", "pending"))
    assert statuses(project) == [
        ("Load", "paused"),
        ("Fit", "completed"),
        ("Draw a chart", "pending"),
    ]


def test_completing_a_task_that_a_person_deleted_leaves_a_note(project, session):
    session.create("Load")
    session.board.delete("Load")
    session.update(1, status="completed")
    assert statuses(project) == []
    assert session.board.reopen("Load").notes == ("Late result (completed)",)


def test_the_end_of_a_session_interrupts_its_work_and_resuming_takes_it_up(project, session):
    session.todos(("Load", "in_progress"), ("Fit", "pending"))
    session.end()
    session.start("resume")
    assert statuses(project) == [("Load", "interrupted"), ("Fit", "pending")]
    session.prompt()
    assert statuses(project) == [("Load", "in_progress"), ("Fit", "pending")]


def test_a_later_session_takes_over_unfinished_tasks_only(project, session):
    session.todos(("Load", "completed"), ("Fit", "in_progress"), ("Plot", "pending"))
    session.board.note("Fit", "Tried ridge")
    session.end()
    later = Session(project, "later")
    later.create("Load")
    later.create("Fit")
    later.update(2, status="in_progress")
    assert statuses(project, session.plan) == [("Load", "completed"), ("Plot", "pending")]
    assert statuses(project, later.plan) == [("Load", "pending"), ("Fit", "in_progress")]
    fit = later.board["Fit"]
    assert (fit.id, fit.notes, fit.attempts) == ("2", ("Tried ridge",), 2)


def test_a_task_that_is_taken_over_keeps_only_a_persons_blockers(project, session):
    for subject in ("Load", "Ask", "Fit"):
        session.create(subject)
    session.board.update("Fit", blocked_by=["Ask"])
    session.update(3, addBlockedBy=["1"])
    session.end()
    later = Session(project, "later")
    later.create("Fit")
    assert later.board["Fit"].blocked_by == (session.board["Ask"].id,)


def test_a_running_session_keeps_its_tasks(project, session):
    session.create("Test")
    Session(project, "beside").create("Test")
    assert [record.task.plan for record in records(project)] == ["claude-beside", "claude-one"]


def test_a_fresh_clone_recovers_tasks_that_a_new_session_takes_over(project, session):
    session.todos(("Fit", "in_progress"))
    shutil.rmtree(project / ".nbtasks")
    Session(project, "later").todos(("Fit", "completed"))
    assert statuses(project) == [("Fit", "completed")]


def test_a_persons_task_stays_in_the_main_plan_while_the_session_does_it(project, session):
    board = Board()
    board.add("Check outliers", description="Above 3 sigma")
    board.add("Plot")
    session.create("Check outliers", "The model's words")
    session.create("Plot")
    session.update(1, status="completed")
    session.update(2, status="deleted")
    assert statuses(project) == [("Check outliers", "completed"), ("Plot", "pending")]
    assert board["Check outliers"].description == "Above 3 sigma"


def test_a_task_that_another_agent_holds_is_not_taken(project, session):
    board = Board()
    board.add("Test")
    board.claim()
    session.create("Test")
    assert statuses(project) == [("Test", "in_progress"), ("Test", "pending")]


def test_on_a_shared_list_each_session_interrupts_only_its_own_work(project, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_TASK_LIST_ID", "sprint")
    first, second = Session(project, "first"), Session(project, "second")
    first.create("Load")
    first.create("Fit")
    first.update(1, status="in_progress")
    second.update(2, status="in_progress")
    first.end()
    assert statuses(project, "claude-sprint") == [("Load", "interrupted"), ("Fit", "in_progress")]
    second.update(1, status="in_progress")
    assert statuses(project, "claude-sprint") == [("Load", "in_progress"), ("Fit", "in_progress")]


def test_a_background_command_is_a_job_of_the_task_in_progress(project, session):
    session.todos(("Train", "in_progress"))
    session.background("python train.py > log", "b1")
    session.background("tail -f log", "b2")
    session.background("sleep 600", "b3")
    assert "`python train.py > log`" in (project / "memory" / "tasks.md").read_text()
    session.job_ended("b1", "failed", 'Command "exit code 9" failed with exit code 2')
    session.tool("TaskStop", {"task_id": "b2"}, {"message": "Stopped"})
    session.end()
    assert [(job.session, job.state, job.exit_code) for job in session.board["Train"].jobs] == [
        ("b1", "finished", 2),
        ("b2", "finished", None),
        ("b3", "lost", None),
    ]


def test_a_background_command_with_no_task_becomes_one(project, session):
    session.background("make docs", "b1", "Build the docs")
    session.background("make test", "b2")
    session.background("make serve", "b3")
    session.job_ended("b1", "completed", "completed (exit code 0)")
    report = {"task": {"task_id": "b2", "status": "failed", "exitCode": 1}}
    session.tool("TaskOutput", {"task_id": "b2"}, report)
    session.end()
    session.prompt()
    assert statuses(project) == [
        ("Build the docs", "completed"),
        ("make test", "failed"),
        ("make serve", "interrupted"),
    ]
    assert session.board["make test"].result == "Exit code 1"


def play_a_result_twice(session):
    session.create("A")
    Session(session.project).create("A")


def play_a_restart_with_the_same_subject(session):
    session.create("A")
    session.update(1, status="completed")
    Session(session.project).create("A")


def play_a_restart_over_a_task_from_before_the_log(session):
    session.update(1, status="completed")
    session.create("A")


def play_an_update_that_overtakes_the_create(session):
    session.create("A", meanwhile=lambda: session.update(1, status="completed"))


@pytest.mark.parametrize(
    ("play", "wanted"),
    [
        (play_a_result_twice, ["pending"]),
        (play_a_restart_with_the_same_subject, ["completed", "pending"]),
        (play_a_restart_over_a_task_from_before_the_log, ["completed", "pending"]),
        (play_an_update_that_overtakes_the_create, ["completed"]),
    ],
)
def test_the_board_and_the_log_agree_on_whether_an_id_was_used_again(session, play, wanted):
    play(session)
    logged = read_logs(session.project / ".nbtasks" / "hooks", cache=False).all_tasks
    assert [task.status for task in session.board] == list(logged.status) == wanted
    assert list(session.board)[-1].subject == list(logged.subject)[-1] == "A"


def test_a_session_that_began_under_release_1_0_carries_on(project, session):
    stored = Path(__file__).parents[1] / "fixtures" / "claude-session-v1"
    assert nbtasks("restore", stored / "backup.jsonl").returncode == 0
    (project / ".nbtasks" / "hooks").mkdir()
    shutil.copy(stored / "one.jsonl", project / ".nbtasks" / "hooks")
    told = session.job_ended("b1", "completed", "completed (exit code 0)")
    assert '"Fit" [your task #2]: note "Try ridge" (' in told
    assert "Already heard" not in told
    session.update(2, status="completed")
    session.end()
    assert statuses(project) == [
        ("Build the docs", "completed"),
        ("Load", "interrupted"),
        ("Fit", "completed"),
    ]


def test_a_completion_is_mirrored_even_past_a_persons_blocker(project, session):
    session.create("Load")
    session.create("Fit")
    session.board.update("Fit", blocked_by=["Load"])
    session.update(2, status="completed")
    assert statuses(project) == [("Load", "pending"), ("Fit", "completed")]
    assert session.board.events.actor.iloc[-1] == "claude-code"
