"""The panel says when it cannot reach the board, or cannot take what the task file says."""

import pytest

from nbtasks import Board
from nbtasks.panel.protocol import BrokenFrame
from nbtasks.panel.view import Responder, table_of, view_of
from tests.support import postgres
from tests.support.browser import wait_until
from tests.support.needs import lacking, need_module
from tests.support.panel import Supervised, expect
from tests.support.task_file import TaskFile

pytestmark = pytest.mark.slow


def test_an_outage_shows_without_waiting_for_the_boards_retries_and_then_clears(project):
    need_module("psycopg")
    if not postgres.find_programs():
        lacking("PostgreSQL is not installed")
    with postgres.Server() as server:
        board = Board(server.url())
        board.add("Model")
        board.add("Load", parent="Model", check="true")
        Supervised(board).spend("Load", 2, 100, 0.5)
        responder = Responder(view_of(board))
        model = responder.frame().page.rows[0]
        assert (model.subtasks, model.usage.tokens, model.usage.cost) == ((0, 1), 100, 0.5)
        server.stop()
        try:
            frame = responder.next_frame(0.25)
        finally:
            server.start()
        assert "is not answering" in frame.error
        assert postgres.PASSWORD not in frame.error
        wait_until(lambda: not isinstance(responder.next_frame(0.25), BrokenFrame))
        responder.view.close()


@pytest.mark.browser
def test_what_the_task_file_cannot_say_shows_above_the_rows(show, board, project):
    board.add("Load")
    panel = show()
    path = project / "memory" / "tasks.md"
    path.write_text(f"<<<<<<< HEAD\n{path.read_text()}=======\n>>>>>>> other\n")
    (warning, *_) = wait_until(lambda: view_of(board).frame().warnings)
    expect(panel.root.get_by_role("alert").first).to_contain_text(warning.replace("`", ""))
    assert warning in table_of(Responder(view_of(board)).frame()).text()


@pytest.mark.browser
def test_one_click_settles_a_question_about_the_task_file(show, board, project):
    file = TaskFile(project)
    for subject in ("Load", "Fit", "Plot"):
        board.add(subject)
    panel = show()
    file.save(file.read().replace(file.entry(2), "").replace(file.entry(3), ""))
    file.edit("⏳ 待办", "dnoe")
    needs = panel.needs.get_by_role("listitem")
    expect(needs).to_have_count(3)
    for subject, word in [("Load", "Dismiss"), ("Fit", "Apply"), ("Plot", "Ignore")]:
        needs.filter(has_text=subject).get_by_role("button", name=word).click()
        expect(needs.filter(has_text=subject)).to_have_count(0)
    assert [task.subject for task in board] == ["Load", "Plot"]
