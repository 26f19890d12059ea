import pytest

from nbtasks import Board
from tests.support.hooks import Session
from tests.support.needs import lacking, need_module
from tests.support.postgres import Server, find_programs


@pytest.mark.postgres
def test_a_session_is_mirrored_onto_a_shared_board_and_hears_of_changes(project, monkeypatch):
    need_module("psycopg")
    if not find_programs():
        lacking("the PostgreSQL server is not installed")
    with Server() as server:
        monkeypatch.setenv("NBTASKS_BOARD", server.new_board_url())
        session, later = Session(project), Session(project, "later")
        assert session.start() == ""
        session.todos(("Load", "in_progress"))
        Board(plan=session.plan).note("Load", "Use adjusted prices")
        assert "Use adjusted prices" in session.prompt()
        assert session.prompt() == ""
        session.end()
        assert "(interrupted)" in later.start()
        later.todos(("Load", "completed"))
        assert [(task.id, task.status) for task in Board(plan=later.plan)] == [("1", "completed")]
    assert not (project / ".nbtasks" / "board.sqlite3").exists()
