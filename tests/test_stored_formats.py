"""What released versions stored must open, whole, for ever. Never regenerate these fixtures."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from nbtasks import Board, Stopped, read_logs
from nbtasks.board.backup import restore
from nbtasks.board.board import access_of
from nbtasks.board.bulk_add import Listed, add_listed
from tests.support.logs_builder import REPLY_COST, Session, listing

V1 = Path(__file__).parent / "fixtures" / "v1"
V2, V3 = V1.with_name("v2"), V1.with_name("v3")


def place(fixture, folder):
    folder.mkdir()
    shutil.copy(fixture, folder)


def check_what_the_file_shows(board):
    assert {task.id: (task.subject, task.status) for task in board} == {
        "1": ("Load prices", "completed"),
        "2": ("Fit model", "in_progress"),
        "nightly-dump": ("Copy the orders", "in_progress"),
        "4": ("Write report", "paused"),
        "5": ("Check disk", "failed"),
    }
    assert (board["1"].result, board["5"].result) == ("250 rows", "Exit code 3: no space")
    assert board["2"].blocked_by == ("1",)
    assert board["nightly-dump"].jobs[0][:5] == (
        "calm-otter",
        48213,
        "db-2",
        "pg_dump orders",
        "remote",
    )
    assert [task.subject for task in Board(plan="review")] == ["Read the draft"]
    assert board.add("New").id == "7"
    assert "**Budget**: 4 hours" in board.brief()


def check_the_whole_board(board):
    assert [task.id for task in board] == ["1", "4", "2", "nightly-dump", "5"]
    first = board["1"]
    assert (first.description, first.owner) == ("Daily closes, 两年", "etl")
    assert (first.notes, first.progress, first.attempts) == (("3 of 8",), (8, 8), 1)
    assert board["5"].jobs[0][3:] == ("echo no space; exit 3", "finished", 3)
    assert list(board.events.query("task_id == '1'").kind) == [
        "created",
        "status",
        "note",
        "status",
    ]
    assert add_listed(access_of(board), [Listed("Write up"), Listed("Old idea")]) == []
    check_what_the_file_shows(board)
    assert (board.claim().id, board.reopen("Old idea").id) == ("2", "3")


def test_store_version_1(project):
    place(V1 / "board.sqlite3", project / ".nbtasks")
    place(V1 / "tasks.md", project / "memory")
    check_the_whole_board(Board())


def test_backup_version_1():
    restore(Board(), V1 / "backup.jsonl")
    check_the_whole_board(Board())


def test_task_file_version_1(project):
    place(V1 / "tasks.md", project / "memory")
    check_what_the_file_shows(Board())


def check_version_2(board):
    assert [(task.id, task.subject, task.parent, task.blocked_by) for task in board] == [
        ("3", "Write report", None, ("1",)),
        ("1", "Load prices", None, ()),
        ("2", "Clean prices", "1", ()),
        ("4", "Fit model", None, ()),
    ]
    assert (board["1"].description, board["1"].budget) == ("Daily closes, 两年", 2)
    assert (board["2"].check, board["2"].review) == ("test -f clean.csv", True)
    assert (board["4"].status, board["4"].notes) == ("completed", ("3 of 8",))
    fitted = board.results.set_index("task_id").loc["4"]
    assert (fitted["rmse"], fitted["at"]) == (0.5, pd.Timestamp("2026-03-01", tz="UTC"))
    spent = board.tasks.set_index("task_id").loc["2"]
    assert (spent.n_tool_calls, spent.input_tokens, spent.output_tokens) == (3, 1000, 100)
    assert spent.cost_usd == pytest.approx(0.0045)
    (request,) = board.inbox()
    assert request[:4] == (2, "approval", "2", 'drop_table(name="prices")')
    assert list(board.events.query("task_id == '5'").kind) == ["created", "status"]
    board.update("Load prices", budget=0.004)  # Version 3 counts what was spent before it.
    with pytest.raises(Stopped, match="budget"), board.track("Load prices", timeout=0) as work:
        work.checkpoint()
    board.update("Load prices", budget=2)
    board.answer(request, "yes")
    assert (board.inbox(), board.reopen("Old idea").id, board.add("New").id) == ([], "5", "6")


def test_store_version_2(project):
    place(V2 / "board.sqlite3", project / ".nbtasks")
    check_version_2(Board())


def test_backup_version_2():
    restore(Board(), V2 / "backup.jsonl")
    check_version_2(Board())


def check_version_3(board):
    assert board.tasks.set_index("subject").cost_usd.dropna().to_dict() == {
        "Part": 2.5,
        "Tabulate": 0.25,
    }
    row = board.results.set_index("subject").loc["Tabulate"]
    assert (row["table"].to_dict("list"), row["folds"].tolist()) == ({"x": [1, 2]}, [0, 1, 2])
    assert board.next().subject == "Old idea"  # The survey's raise was refused.
    (request,) = board.inbox()
    assert (request.kind, board.answer(request, "yes").task_id in board) == ("edit", False)
    evals = Board(plan="evals")
    assert evals.versions.code_version.tolist() == ["squares", "cubes"]
    assert evals.compare().loc["score", ["a", "b"]].tolist() == [6.5, 17.5]
    board.update("Survey", budget=2.5)
    for why in ("All agents are paused", r"has cost \$2.50"):
        with pytest.raises(Stopped, match=why), board.track("Part", timeout=0) as work:
            work.checkpoint()
        board.resume_all()


def test_store_version_3(project):
    place(V3 / "board.sqlite3", project / ".nbtasks")
    check_version_3(Board())


def test_backup_version_3():
    restore(Board(), V3 / "backup.jsonl")
    check_version_3(Board())


def test_a_claude_sessions_own_log_version_1(project):
    session = Session()
    session.prompt("Board task 7: Prune the orchard")
    session.create("Prune the pears")
    session.start(1)
    call = session.ask("Bash", {"command": "make prune"})
    session.wait(seconds=100)
    session.answer(call)
    session.prompt("Go on")
    session.reply()
    logs = read_logs([session.save(project), V1.with_name("claude-session-v1") / "claude-s1.jsonl"])
    assert sorted(listing(logs, "task_id", "subject", "status", "cost_usd")) == [
        ("7", "Prune the orchard", "failed", pytest.approx(2 * REPLY_COST)),
        ("8", "Prune the pears", "in_progress", pytest.approx(2 * REPLY_COST)),
    ]
    assert logs.sessions.working_time.item() == pd.Timedelta(seconds=7)
