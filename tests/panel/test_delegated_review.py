"""A person reads, sends back and merges delegated runs in JupyterLab."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from nbtasks.panel.view import Responder, table_of, view_of
from tests.agents.test_delegate import StandIn, commit_all, ended
from tests.server.test_serve import served
from tests.support.browser import new_page, serious_violations, wait_until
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
        assert "Review refused: Fit it for real" in claude.runs[1]["prompt"]

        expect(panel.needs.locator(".nbt-primary")).to_have_text("Merge")
        expect(panel.row("Fit model")).to_contain_text("Not merged")
        Path("model").write_text("mine\n")
        panel.button("Merge").click()
        expect(panel.needs).to_contain_text("Nothing was merged, because of model")
        os.remove("model")
        panel.button("Merge").click()
        expect(panel.needs).to_contain_text("Merged 2 files.")
        expect(panel.button("Merged")).to_be_disabled()
        expect(panel.needs.locator(".nbt-primary")).to_have_text("Accept")
        panel.button("Accept").click()
        wait_until(lambda: board[1].status == "completed")
        assert Path("model").read_text() == "fitted\n"

        panel.subjects.first.click()
        expect(panel.details).to_contain_text("+fitted")
        assert panel.fits(360)
    finally:
        lab.value("os.environ.clear(); os.environ.update(before)")


def test_an_accepted_run_is_marked_until_it_is_merged(board, claude):
    view = view_of(board)
    board.answer(board.inbox()[0].id, "yes")
    [row] = view.frame().page.rows
    assert (row.status, row.unmerged) == ("completed", True)
    assert "Fit model (not merged)" in table_of(view.frame()).text()
    board.merge(1)
    assert not view.frame().page.rows[0].unmerged


def test_changes_copied_by_hand_count_as_merged(board, claude):
    view = view_of(board)
    assert view.frame().page.rows[0].unmerged
    [changed] = Path(".claude/worktrees").glob("*/test.sh")
    Path("test.sh").write_bytes(changed.read_bytes())
    board.answer(board.inbox()[0].id, "yes")
    assert not view.frame().page.rows[0].unmerged
    assert "have these changes" in ask(Responder(view), "changes", task="1")["value"]["merged"]


def test_a_view_that_only_reads_merges_and_starts_nothing(board, claude):
    reader, [review] = Responder(view_of(board)), board.inbox()
    assert ask(reader, "changes", task="1")["value"]["total"] == 1
    assert "error" in ask(reader, "merge", task="1")
    assert "error" in ask(reader, "answer", request=str(review.id), text="No")
    assert (board.inbox(), len(board[1].jobs)) == ([review], 1)


@pytest.mark.browser
def test_a_page_for_answers_starts_no_run(board, claude, browser, tmp_path, monkeypatch):
    for name, value in claude.variables.items():
        monkeypatch.setenv(name, value)
    with served("--board", ".", "--answer") as url, new_page(browser, 390, 800) as page:
        page.goto(url)
        expect(page.get_by_text("this page starts no run")).to_contain_text("nbtasks delegate 1")
        expect(page.get_by_role("button", name="Merge")).to_have_count(0)
        page.screenshot(path=tmp_path / "phone.png")
        page.get_by_role("textbox").fill("Again")
        page.get_by_role("button", name="Send back").click()
        wait_until(lambda: not board.inbox())
    assert (board[1].status, len(board[1].jobs)) == ("pending", 1)
    assert board[1].notes[-1] == "Review refused: Again"
    assert Path("test.sh").read_text() == "exit 1\n"
