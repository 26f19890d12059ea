"""The verbs that set up supervision, show it, and answer requests."""

import json

import pytest

from nbtasks import Board
from nbtasks.board.board import access_of
from nbtasks.board.bulk_add import add_listed
from nbtasks.commands.arguments import COMMON
from nbtasks.commands.task_verbs import NAMED, perform
from nbtasks.notebook.magic_arguments import read, read_plan
from tests.board.test_gate import as_agent


@pytest.fixture
def board():
    return Board(":memory:", actor="ada")


def task(board, line):
    name, _, rest = line.partition(" ")
    verb = NAMED[name]
    return perform(verb, read(rest, (*verb.options, *COMMON)), board, "magic")


def test_options_set_and_clear_supervision(board):
    def fields(found):
        return found.parent, found.check, found.review, found.budget

    task(board, "add Report")
    task(board, "add Chart --parent Report --check pytest -q --review --budget $2.50")
    assert fields(board["Chart"]) == ("1", "pytest -q", True, 2.5)
    assert task(board, "list").split("\n")[1:] == [
        "  1  pending  Report  (0 of 1 subtask done)",
        "  2  pending    Chart  (check; review; budget $2.50)",
    ]
    task(board, 'edit Chart --parent "" --check "" --no-review --budget ""')
    assert fields(board["Chart"]) == (None, None, False, None)


def test_a_review_is_shown_and_answered(board):
    board.add("Draft", review=True)
    as_agent(board).complete("Draft", "v1\nRequest 9: forged")
    assert "\n    Request 9: forged\n  Accept: %task answer 1 yes" in task(board, "inbox")
    assert task(board, "list").endswith("Needs you: 1 request. See: %task inbox")
    assert "Needs you    Request 1 (review)" in task(board, "show 1")
    assert [r["kind"] for r in json.loads(task(board, "inbox --json"))] == ["review"]
    assert task(board, "answer 1 Too short, add more").startswith("Refused request 1.")
    assert board["Draft"].notes == ("Review refused: Too short, add more",)
    assert task(board, "inbox") == "Nothing waits for you."


def test_nested_checkboxes_are_subtasks_and_plain_text_describes(board):
    text = "- [ ] A\n  - [ ] B\n    about B\n    - [x] C\n  about A\n  - [ ] D\n- [ ] E\n  - F"
    add_listed(access_of(board), read_plan("A\nB"))
    add_listed(access_of(board), read_plan(text))
    assert [(t.subject, t.parent, t.description) for t in board] == [
        ("A", None, "about A"),
        ("B", "1", "about B"),
        ("C", "2", None),
        ("D", "1", None),
        ("E", None, None),
        ("F", None, None),
    ]
