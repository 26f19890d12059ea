"""What becomes of a result when a finished task gets the other outcome."""

import pytest

from nbtasks import Board, PlanTools
from nbtasks.cli.main import main
from nbtasks.panel.view import Responder, view_of
from tests.support.panel import ask


def in_the_panel(board, file):
    responder = Responder(view_of(board, writable=True))
    ask(responder, "complete", plan="main", task="1", seen="failed", note=None)


def in_the_file(board, file):
    text = file.read()
    assert "❌ 失败" in text
    file.save(text.replace("❌ 失败", "✅ 完成"))


COMPLETIONS = {
    "python": lambda board, _: board.complete("Fit"),
    "terminal": lambda *_: main(["complete", "Fit"]),
    "panel": in_the_panel,
    "file": in_the_file,
}


@pytest.fixture
def board(project):
    return Board(project)


@pytest.mark.parametrize("interface", COMPLETIONS)
def test_completing_a_failed_task_drops_its_error(board, file, interface):
    board.fail(board.add("Fit"), "No GPU")
    COMPLETIONS[interface](board, file)
    assert (board["Fit"].status, board["Fit"].result) == ("completed", None)
    assert "No GPU" in list(board.events.detail.dropna())


@pytest.mark.parametrize("review", [False, True])
def test_so_does_an_agent_that_completes_it(board, review):
    board.add("Fit", review=review)
    tools = PlanTools(board)
    tools.update_task_status("Fit", "failed", "No GPU")
    tools.update_task_status("Fit", "completed")
    assert (board["Fit"].waiting, board["Fit"].result) == ("review" if review else None, None)


def test_failing_a_completed_task_without_a_reason_keeps_what_it_made(board):
    board.complete(board.add("Fit"), "250 rows")
    assert board.complete("Fit").result == "250 rows"
    assert board.fail("Fit").result == "250 rows"
