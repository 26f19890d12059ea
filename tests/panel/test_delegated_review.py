"""A person reads, sends back and merges delegated runs in JupyterLab."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from nbtasks.panel.view import Responder, view_of
from tests.agents.test_delegate import StandIn, commit_all, ended
from tests.support.browser import serious_violations, wait_until
from tests.support.panel import HOSTILE, ask, expect

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a shell script"),
]


def writes(name, text):
    return [["python", f"Path({name!r}).write_text({text!r})"], ["say", "Ok."]]


@pytest.fixture
def claude(board, tmp_path, monkeypatch):
    """It has replaced the test of task 1 by `true`, in a worktree."""
    (tmp_path / "git").symlink_to(shutil.which("git"))
    client = StandIn(tmp_path)
    client.variables = {"PATH": str(tmp_path), "STAND_IN": str(tmp_path / "script")}
    client.will(*writes("test.sh", f"true\n# {HOSTILE}\necho all good\n"))
    Path("test.sh").write_text("exit 1\n")
    commit_all()
    with monkeypatch.context() as patch:
        for name, value in client.variables.items():
            patch.setenv(name, value)
        task = board.add("Fit model", check=". ./test.sh", review=True)
        ended(board, board.delegate(task, "--worktree", "fit"))
    return client


@pytest.mark.browser
def test_read_send_back_and_merge(lab, show, board, claude):
    lab.value(f"before = dict(os.environ); os.environ.update({claude.variables!r})")
    try:
        panel = show()
        for text in ("claude-code says", "-exit 1", "+true", "Check passed", "all good"):
            expect(panel.needs).to_contain_text(text)
        assert panel.is_inert()
        assert serious_violations(lab.page, ".nbt") == []

        claude.will(*writes("model", "fitted\n"))
        panel.needs.get_by_role("textbox").fill("Fit it for real")
        panel.button("Send back").click()
        expect(panel.needs).to_contain_text("+fitted")
        assert "Fit it for real" in claude.runs[1]["prompt"]

        Path("model").write_text("mine\n")
        panel.button("Merge").click()
        panel.says("Nothing was merged, because of model")
        os.remove("model")
        panel.button("Merge").click()
        expect(panel.needs).to_contain_text("Merged 2 files.")
        expect(panel.button("Merged")).to_be_disabled()
        panel.button("Accept").click()
        wait_until(lambda: board[1].status == "completed")
        assert Path("model").read_text() == "fitted\n"

        panel.subjects.first.click()
        expect(panel.details).to_contain_text("+fitted")
        assert panel.fits(360)
    finally:
        lab.value("os.environ.clear(); os.environ.update(before)")


def test_only_the_commands_of_a_run_merge_or_start_one(board, claude):
    reader, [review] = Responder(view_of(board)), board.inbox()
    assert ask(reader, "changes", task="1")["value"]["total"] == 1
    assert "error" in ask(reader, "merge", task="1")
    assert "error" in ask(reader, "send-back", request=str(review.id), text="No")

    writer = Responder(view_of(board, writable=True))
    assert "error" not in ask(writer, "answer", request=str(review.id), text="Again")
    assert (board[1].status, len(board[1].jobs)) == ("pending", 1)
    assert Path("test.sh").read_text() == "exit 1\n"
