"""The command line is an agent's where the environment says so."""

import pytest

from nbtasks import Board
from tests.support.processes import wait_for


@pytest.fixture
def board():
    """A person's: it is made before the environment changes."""
    return Board()


@pytest.fixture(params=["NBTASKS_ROLE=agent", "CLAUDECODE=1"])
def become_agent(request, monkeypatch):
    return lambda: monkeypatch.setenv(*request.param.split("="))


def test_an_agent_cannot_get_past_a_pause(nbtasks, board, project, become_agent):
    board.pause(board.add("Train"))
    become_agent()
    for command in (["start", "1"], ["done", "1"], ["launch", "Train", "--", "touch ran"]):
        assert "paused by a person" in nbtasks.error(*command)
    nbtasks("attach", "1", "--command", "train", "--host", "db-2")
    assert (board["Train"].status, (project / "ran").exists()) == ("paused", False)


def test_an_agent_cannot_stop_a_persons_job(nbtasks, board, become_agent):
    board.launch("Train", "sleep 60")
    try:
        become_agent()
        assert "was started by a person" in nbtasks.error("stop", "Train")
        assert board["Train"].jobs[0].state == "running"
    finally:
        board.stop("Train")


def test_an_agent_stops_its_own_job(nbtasks, board, become_agent):
    become_agent()
    nbtasks("launch", "Train", "--", "sleep 60")
    nbtasks("stop", "Train")
    assert (board["Train"].status, board["Train"].jobs[0].state) == ("failed", "finished")


def test_an_agents_job_does_not_complete_what_a_person_made_wait(nbtasks, board, become_agent):
    become_agent()
    nbtasks("launch", "Deploy", "--", "until [ -e go ]; do sleep 0.02; done; echo shipped")
    board.update("Deploy", blocked_by=board.add("Sign off"))
    open("go", "w").close()
    wait_for(lambda: board["Deploy"].jobs[0].state == "finished")
    assert board["Deploy"].status == "pending"
    assert "Exit code 0: shipped" in board["Deploy"].notes[-1]
