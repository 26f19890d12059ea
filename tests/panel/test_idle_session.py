"""A task's row while the client that works on it waits for a prompt."""

from nbtasks import Board
from nbtasks.board.board import access_of
from nbtasks.board.ledger import ledger_of
from nbtasks.board.store.usage import Totals
from nbtasks.panel.view import view_of
from tests.support.hooks import Session


def test_the_task_of_an_idle_session_waits_until_the_next_prompt(project):
    board, session = Board(), Session(project)
    board.add("Migrate")
    board.start(board.add("Somebody else's"))
    session.prompt()
    session.create("Migrate")
    session.update(1, status="in_progress")
    meter = ledger_of(access_of(board).engine)
    meter.add("1", session.id, Totals(n_tool_calls=1))
    meter.flush()

    def waiting():
        return [row.waiting for row in view_of(board, writable=False).frame().page.rows]

    assert waiting() == [None, None]
    session.event("Stop")
    assert waiting() == ["prompt", None]
    session.prompt()
    assert waiting() == [None, None]
