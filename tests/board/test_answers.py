"""What a person may type in answer to a request."""

import pytest

from nbtasks import Board, InvalidInput
from nbtasks.board.board import access_of


def asked(kind):
    board = Board(":memory:")
    task = board.add("Load", budget=1)
    return board, access_of(board).write(lambda tx: tx.ask(task.id, kind, "Well?"))


@pytest.mark.parametrize("text", ["yes", "y", " Yes!", "OK", "ok.", "Approve", "APPROVED"])
def test_the_words_that_agree(text):
    board, request = asked("approval")
    assert board.answer(request, text).answer == "yes"


@pytest.mark.parametrize(
    ("kind", "text", "kept"),
    [
        ("approval", "Always", "always"),
        ("approval", "ok, but not that table", "ok, but not that table"),
        ("question", "OK", "OK"),
        ("question", "Always", "Always"),
    ],
)
def test_other_answers(kind, text, kept):
    board, request = asked(kind)
    assert board.answer(request, text).answer == kept


@pytest.mark.parametrize(
    ("text", "budget"),
    [
        *((text, 5) for text in (5, "5", "$5", "5$", "5 dollars", "5 Dollars.", "USD 5", "US$5")),
        ("$1,200.50", 1200.5),
        *((text, 1) for text in ("no", "No: 5", "no thanks", "Stop.", "No, too costly")),
    ],
)
def test_a_budget_is_a_number_or_a_no(text, budget):
    board, request = asked("budget")
    board.answer(request, text)
    assert board["Load"].budget == budget


@pytest.mark.parametrize(
    "text",
    [
        *("ok", "-5 dollars", "1,5", "O.5", "5k", "5 cents", "2 please", "now 2", "Yes, go"),
        *("keep going", "double it", "dollars"),
        *("no limit", "no more than 5", "No worries, make it 5", "not 5 dollars"),
    ],
)
def test_an_unclear_budget_stays_open(text):
    board, request = asked("budget")
    with pytest.raises(InvalidInput):
        board.answer(request, text)
    assert board.inbox() == [request]
