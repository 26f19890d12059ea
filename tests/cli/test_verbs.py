import json
import os
import shlex
import subprocess
import sys

import pytest

from nbtasks import Board
from nbtasks.commands.task_verbs import VERBS
from tests.support.processes import wait_for

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m\u202e\rover\nStatus       completed"


@pytest.fixture
def board(project):
    board = Board(project)
    board.add("Load prices")
    board.add("Fit model")
    return board


@pytest.mark.parametrize(
    ("verb", "status"),
    [
        ("start", "in_progress"),
        ("pause", "paused"),
        ("complete", "completed"),
        ("done", "completed"),
        ("fail", "failed"),
        ("delete", "deleted"),
        ("rm", "deleted"),
    ],
)
def test_a_status_verb_and_reopen(nbtasks, board, verb, status):
    assert nbtasks.json(verb, "Load prices")["status"] == status
    assert nbtasks("reopen", "1") == "1  pending  Load prices\n"


def test_add_with_every_field_and_again(nbtasks, board):
    options = ["--description", "a\nb", "--owner", "ada", "--blocked-by", "1,2", "--id", "w"]
    nbtasks("add", "Write", "it", *options, "up")
    task = nbtasks.json("add", "Write it up")
    assert [task[name] for name in ("id", "description", "owner", "blocked_by")] == [
        "w",
        "a\nb",
        "ada",
        ["1", "2"],
    ]


def test_a_blocker_may_have_a_comma_in_its_subject(nbtasks, board):
    board.add("Clean, then sort")
    task = nbtasks.json("add", "X", "--blocked-by", "Clean, then sort", "--blocked-by", "Fit model")
    assert task["blocked_by"] == ["3", "2"]


def test_edit_changes_only_what_is_given_and_empty_clears(nbtasks, board):
    board.update("2", owner="ada", description="Ridge", blocked_by="1")
    nbtasks("edit", "--subject=-Fit", "--owner=", "--blocked-by", "", "--", "2")
    assert (*board["2"][1:6], board["2"].blocked_by) == ("-Fit", "pending", "Ridge", None, None, ())


def test_results_and_notes(nbtasks, board):
    nbtasks("note", "--", "1", "--half --", "--")
    nbtasks("done", "Load", "prices", "250", "rows")
    nbtasks("fail", "Fit model", "--plan", "main", "-3.5")
    assert [(task.result, task.notes) for task in board] == [
        ("250 rows", ("--half -- --",)),
        ("-3.5", ()),
    ]


def test_a_quoted_task_is_not_joined_with_its_result(nbtasks, board):
    board.add("Load")
    assert nbtasks.json("done", "Load", "prices")["id"] == "3"


def test_move_next_claim_and_reset(nbtasks, board):
    nbtasks("move", "2", "--before", "Load prices")
    assert [nbtasks.json(verb)["id"] for verb in ("next", "next", "claim", "claim")] == list("2221")
    assert nbtasks.json("claim") is None
    assert nbtasks("next") == "No task is ready in plan 'main': 2 in progress.\n"
    assert nbtasks("reset") == "Plan 'main' has 2 pending tasks.\n"
    nbtasks("move", "2")
    assert [(task.id, task.status) for task in board] == [("1", "pending"), ("2", "pending")]


def test_processes_claim_each_task_once_and_hold_nothing(spawn, board):
    for number in range(4):
        board.add(f"Step {number}")
    claimers = [spawn("claim", "--json") for _ in range(6)]
    assert sorted(json.loads(p.communicate()[0])["id"] for p in claimers) == list("123456")
    assert {(task.status, task.interrupted) for task in board} == {("in_progress", False)}


def test_common_options_go_before_or_after_the_verb(nbtasks, tmp_path):
    nbtasks("--board", tmp_path, "--plan=list", "add", "One")
    nbtasks("add", "Two", "--board", tmp_path, "--plan", "list")
    assert [task.subject for task in Board(tmp_path, plan="list")] == ["One", "Two"]


def test_list_says_what_stands_in_the_way(nbtasks, board):
    board.add("Plot", blocked_by="2", owner="ada")
    board.add("Send", blocked_by="3")
    board.add("Check", blocked_by="1")
    board.fail("2", "No memory")
    board.attach(board.add("Dump"), command="pg_dump", host="db-2", pid=7)
    Board(plan="other").add("Elsewhere")
    subprocess.run([sys.executable, "-c", "import nbtasks; nbtasks.Board().claim()"], check=True)
    assert nbtasks("list").splitlines() == [
        "main: 0 of 6 done, 1 failed",
        "  1  interrupted  Load prices",
        "  2  failed       Fit model  (No memory)",
        "  3  blocked      Plot  (stranded behind failed task 2; @ada)",
        "  4  blocked      Send  (stranded behind failed task 2)",
        "  5  blocked      Check  (waits for 1)",
        "  6  in progress  Dump  (job on db-2)",
        "",
        "Other plans have 1 task: nbtasks list --all",
    ]
    assert "other: 0 of 1 done\n  7  pending  Elsewhere\n" in nbtasks("list", "--all")
    assert [task["id"] for task in nbtasks.json("list", "--all")] == list("1234567")
    assert "(waits for 1)" in nbtasks("list", "--status", "pending")


def test_deleted_tasks_are_listed_only_when_asked_for(nbtasks, board):
    board.delete("1")
    assert [task["id"] for task in nbtasks.json("list")] == ["2"]
    assert "1  deleted  Load prices" in nbtasks("list", "--status", "deleted")
    assert "kept as a note" in nbtasks("done", "1", "late")


def test_reading_creates_nothing(nbtasks, project):
    assert "nbtasks add SUBJECT" in nbtasks("list")
    assert (nbtasks.json("list"), nbtasks.json("next")) == ([], None)
    assert nbtasks("brief").startswith("# Active Tasks\n")
    assert os.listdir(project) == [".git"]


def test_show_gives_everything_of_any_plan(nbtasks, project):
    other = Board(plan="other", actor="bo")
    other.note(other.add("Dump", description="d" * 3000), "n" * 3000)
    other.start("Dump")
    file = project / "memory/tasks.md"
    text = file.read_text(encoding="utf-8").replace("- **Req", "- **Ticket**: OPS-7\n- **Req")
    file.write_text(text, encoding="utf-8")
    shown = nbtasks("show", "1")
    for part in ("Plan         other", "d" * 3000, "n" * 3000, "Ticket       OPS-7", "bo (python)"):
        assert part in shown
    found = nbtasks.json("show", "1")
    assert found["extras"] == [["Ticket", "OPS-7"]]
    assert [event["kind"] for event in found["history"]][:3] == ["created", "note", "status"]


def test_terminal_escapes_are_inert(nbtasks):
    printed = nbtasks("add", HOSTILE, "--description", HOSTILE, "--owner", HOSTILE)
    printed += nbtasks("next") + nbtasks("note", "1", HOSTILE)
    printed += nbtasks("attach", "1", "--command", HOSTILE) + nbtasks("brief")
    printed += nbtasks("fail", "1", HOSTILE) + nbtasks("list") + nbtasks("list", "--json")
    printed += nbtasks("show", "1") + nbtasks.error("show", "x" + HOSTILE) + nbtasks.error(HOSTILE)
    assert not set(printed) & set("\x1b\x07\x9b\u202e\r")
    assert "\nStatus       completed" not in nbtasks("show", "1")
    assert nbtasks.json("show", "1")["description"] == HOSTILE


def test_one_word_goes_to_the_shell_and_several_are_arguments(nbtasks, project):
    nbtasks("launch", "Shell", "--", r"printf '\033[31mred\033[0m\n1%%\r99%%\n' && echo two")
    script = "import sys; print(sys.argv[1:]); sys.exit(3)"
    nbtasks("launch", "Argv", "--", sys.executable, "-c", script, "$HOME x", "--json", "--")
    wait_for(lambda: [task.status for task in Board()] == ["completed", "failed"])
    assert nbtasks("output", "Shell") == "red\n99%\ntwo\n"
    assert nbtasks("output", "Argv") == "['$HOME x', '--json', '--']\n"
    assert "job finished, exit code 3" in nbtasks("list")


def test_a_job_is_launched_once_and_stopped(nbtasks):
    first, again = (nbtasks.json("launch", "Wait", "--", "sleep", "600") for _ in range(2))
    try:
        assert first["jobs"] == again["jobs"]
        assert f"job running, pid {first['jobs'][0]['pid']}" in nbtasks("list")
    finally:
        assert nbtasks.json("stop", "Wait")["status"] == "failed"


def test_attach_checks_a_local_process(nbtasks, board):
    (job,) = nbtasks.json("attach", "1", "--command", "pytest", "--pid", os.getpid())["jobs"]
    assert (job["pid"], job["state"]) == (os.getpid(), "running")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("lst", "Did you mean list?"),
        ("ls", "Did you mean list?"),
        ("done 'Lod prices'", "Closest: 1 'Load prices'"),
        ("done 9 fine", "No task '9'"),
        ("add ' '", "The subject is empty"),
        ("add X --ownr me", "Did you mean --owner?"),
        ("add X --owner", "expected one argument"),
        ("add X --plan ''", "plan name is empty"),
        ("start", "Name a task"),
        ("note 1", "The text is missing"),
        ("edit 1", "Say what to change"),
        ("edit 1 --blocked-by 1", "dependency cycle"),
        ("list --status done", "There are: pending"),
        ("list main", "takes no text"),
        ("launch Train python train.py", "SUBJECT -- COMMAND"),
        ("attach 1", "--command"),
        ("attach 1 --command x --pid ²", "whole number"),
        ("output 1", "no job was launched"),
        ("--board", "--board"),
        ("list --board memory/tasks.md", "is a file"),
    ],
)
def test_a_mistake_is_one_line(nbtasks, board, line, message):
    assert message in nbtasks.error(*shlex.split(line))


@pytest.mark.parametrize("verb", VERBS, ids=lambda verb: verb.name)
def test_each_example_is_well_formed(verb):
    from nbtasks.commands.dispatch import parser_for

    parser = parser_for(verb.name)
    typed = parser.get_default("parse")(parser, shlex.split(verb.example)).typed
    assert (bool(typed.text), bool(typed.command)) == (bool(verb.takes), verb.takes_command)


def test_a_wrong_folder_is_not_taken_for_an_empty_board(nbtasks):
    assert "there is no folder" in nbtasks("list", "--board", "typo")


def test_columns_line_up_by_what_a_terminal_shows(nbtasks):
    # Two wide letters; a joined emoji; a letter with a combining accent.
    widths = {"任务": 4, "👩\u200d🔬": 2, "e\u0301": 1, "abcde": 5}
    for task_id in widths:
        nbtasks("add", f"Task {task_id}", "--id", task_id)
    assert nbtasks("list").splitlines()[1:] == [
        f"  {task_id}{' ' * (5 - width)}  pending  Task {task_id}"
        for task_id, width in widths.items()
    ]
