"""What a delegated run leaves in the board's logs, with a real follower."""

import sys
from pathlib import Path

import pytest

from nbtasks import Board, read_logs
from nbtasks.claude_code.session_folder import SessionFolder
from tests.agents.test_delegate import DONE, StandIn
from tests.support.browser import wait_until
from tests.support.hooks import live_sessions, records

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a shell script"),
]


@pytest.mark.parametrize("status", ["completed", "pending", "failed", "in_progress"])
def test_the_logs_say_how_a_run_left_its_task(project, home, tmp_path, monkeypatch, status):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("STAND_IN", str(tmp_path / "script"))
    monkeypatch.setenv("STAND_IN_TRANSCRIPT", str(home / "transcript.jsonl"))
    (home / "transcript.jsonl").touch()
    StandIn(tmp_path).will(["touch", "at-work"], ["await", "go"], DONE)
    board = Board(actor="ada")
    check = "no-such-program" if status == "in_progress" else f"test {status} = completed"
    board.delegate(board.add("Fit model", check=check))
    wait_until(Path("at-work").exists)
    [session] = live_sessions(project)
    assert session.prompt.startswith("Board task 1: Fit model")
    if status == "failed":
        board.stop(1)
    Path("go").touch()
    wait_until(lambda: not Path(SessionFolder(session.id).path).exists(), "the follower to end")

    [logged] = read_logs(board).tasks.itertuples()
    assert (board[1].status, logged.status, logged.attempts) == (status, status, 1)
    if status == "in_progress":
        board.answer(*board.inbox(), "yes")
        assert list(read_logs(board).tasks.status) == ["completed"]
    board.note(1, "Nobody is left to hear this")
    assert records(project)[0].delivery is None
    assert not (project / ".nbtasks" / "hook-errors.log").exists()
