"""A person changes the plan in JupyterLab, also while an agent's cell is running."""

import subprocess

import pytest

from tests.support.browser import bare_environment, wait_until
from tests.support.panel import BLOCK, add_all, expect, statuses

pytestmark = pytest.mark.browser

AGENT = f"""
board = Board()
tools, handed = PlanTools(board), []
tools.add_tasks(["Load", "Clean", "Plot", "Fit", "Tune"])
display(board)
while task := tools.get_next_pending_task():
    handed.append(task["name"])
    {BLOCK}
    failed = task["name"] == "Fit"
    tools.update_task_status(task["name"], "failed" if failed else "completed", "R² 0.93")
"""


def test_clicks_steer_an_agent_whose_cell_is_blocking(lab, show, project):
    panel = show(AGENT, wait=False)
    queued = lab.add("print(handed)", wait=False)
    panel.has_status("Load", "In progress")
    panel.has_status("Clean", "Pending")

    panel.add("Report")
    panel.act("Pause", "Clean")
    panel.has_status("Clean", "Paused")
    panel.act("Delete", "Plot")
    panel.shows("Load", "Clean", "Fit", "Tune", "Report")
    panel.row("Report").drag_to(panel.row("Fit"))
    panel.shows("Load", "Clean", "Report", "Fit", "Tune")
    panel.button("Tune").dblclick()
    panel.box("Subject").fill("Tune 阈值")
    panel.box("Subject").press("Enter")
    panel.shows("Load", "Clean", "Report", "Fit", "Tune 阈值")
    assert lab.outputs(queued) == []

    (project / "go").touch()
    expect(lab.cell(queued)).to_contain_text("['Load', 'Report', 'Fit', 'Tune 阈值']")
    panel.has_status("Load", "Completed")
    panel.has_status("Fit", "Failed")
    expect(panel.row("Load")).to_contain_text("R² 0.93")


def test_resume_retry_and_undo(show, board):
    add_all(board, "Paused", "Failed", "Done")
    board.pause("Paused")
    board.fail("Failed", "timeout")
    board.complete("Done", "42 rows")
    panel = show()
    panel.act("Resume", "Paused")
    panel.act("Retry", "Failed")
    panel.act("Delete", "Done")
    panel.shows("Paused", "Failed")
    panel.button("Undo").click()
    panel.has_status("Done", "Completed")
    expect(panel.button("Undo")).to_have_count(0)
    assert statuses(board) == {"Paused": "pending", "Failed": "pending", "Done": "completed"}
    assert board["Done"].result == "42 rows"


def test_details_edit_fields_add_notes_and_say_who_did_what(lab, show, board):
    add_all(board, "Load", "Fit")
    panel = show("panel = TaskPanel(Board()); panel")
    panel.button("Fit").click()
    for label, text in [("Description", "Two\nlines"), ("Owner", "grace")]:
        panel.button(f"Edit {label.lower()}").click()
        panel.box(label).fill(text)
        panel.button("Save").click()
        expect(panel.box(label)).to_have_count(0)
    panel.box("Add a note").fill("Try a smaller window")
    panel.box("Add a note").press("Enter")
    panel.button("Do next").click()
    panel.shows("Fit", "Load")
    task = board.next()
    assert (task.description, task.owner) == ("Two\nlines", "grace")
    assert task.notes == ("Try a smaller window",)
    expect(panel.details).to_contain_text("Added by agent (python)")
    expect(panel.details).to_contain_text("Changed the owner by ada (panel)")
    assert lab.value("panel.selected, list(panel.selection.subject)") == "('2', ['Fit'])"


def test_a_card_dropped_in_a_column_takes_its_status(show, board):
    add_all(board, "Load", "Fit")
    panel = show()
    panel.button("Board").click()
    panel.row("Fit").drag_to(panel.root.locator("[data-column=paused]"))
    expect(panel.root.get_by_role("list", name="Paused")).to_contain_text("Fit")
    assert statuses(board) == {"Load": "pending", "Fit": "paused"}
    expect(panel.details).to_have_count(0)


def test_everything_works_from_the_keyboard_and_the_notebook_gets_no_keys(lab, show, board):
    add_all(board, "Load", "Clean", "Fit")
    panel = show()
    cells = lab.page.locator(".jp-CodeCell").count()
    press = lab.page.keyboard.press
    panel.root.get_by_role("searchbox").focus()
    press("Tab")
    expect(panel.button("Load")).to_be_focused()
    # In a notebook these would delete the cell, add two, and make it Markdown.
    lab.page.keyboard.type("ddabm")
    press("ArrowDown")
    press("p")
    panel.has_status("Clean", "Paused")
    press("Alt+ArrowDown")
    panel.shows("Load", "Fit", "Clean")
    press("e")
    lab.page.keyboard.type(" up")
    press("Enter")
    expect(panel.button("Clean up")).to_be_focused()
    press("Delete")
    panel.shows("Load", "Fit")
    expect(panel.button("Fit")).to_be_focused()
    press("u")
    panel.has_status("Clean up", "Paused")
    press("c")
    press("Enter")
    expect(panel.details).to_contain_text("Completed by ada")
    press("Escape")
    expect(panel.details).to_have_count(0)
    press("/")
    lab.page.keyboard.type("clean")
    panel.shows("Clean up")
    assert statuses(board) == {"Load": "pending", "Fit": "completed", "Clean up": "paused"}
    assert lab.page.locator(".jp-CodeCell").count() == cells


def test_a_refused_change_says_why_and_keeps_the_text(show, board):
    add_all(board, "Load", "Fit")
    panel = show()
    panel.act("Edit", "Fit")
    panel.box("Subject").fill("Load")
    panel.box("Subject").press("Enter")
    panel.says("already has that subject")
    expect(panel.box("Subject")).to_have_value("Load")
    panel.box("Subject").press("Escape")
    panel.add("x" * 2001)
    panel.says("the limit is 2,000")
    expect(panel.box("Add a task")).to_have_value("x" * 2001)
    panel.add("Load")
    panel.says("The plan already has this as task 1.")
    panel.shows("Load", "Fit")


@pytest.fixture
def without_tap(lab):
    lab.value("os.environ['NBTASKS_SHELL_TAP'] = '0'")
    yield
    lab.add("del os.environ['NBTASKS_SHELL_TAP']", wait=False)


def test_a_click_that_must_wait_says_so_and_gives_a_command_that_works(
    without_tap, show, board, project, home
):
    add_all(board, "Load", "Fit", "Plot")
    panel = show(f"display(Board())\n{BLOCK}", wait=False)
    subject = "-rf $(touch pwned) 'it' \"costs\" $5"
    panel.act("Pause", "Fit")
    panel.add(subject)
    panel.row("Plot").drag_to(panel.row("Load"))
    panel.act("Edit", "Load")
    panel.box("Subject").fill("--Load it")
    panel.box("Subject").press("Enter")
    commands = panel.root.get_by_role("alert").locator("pre")
    expect(commands).to_contain_text("nbtasks edit")
    panel.says("Waiting for the kernel")
    panel.has_status("Fit", "Pending")
    expect(panel.row("Fit")).to_contain_text("Pausing…")
    assert set(statuses(board).values()) == {"pending"}

    script = commands.inner_text()
    subprocess.run(["sh", "-ec", script], cwd=home, env=bare_environment(home), check=True)
    after = [("Plot", "pending"), ("--Load it", "pending"), ("Fit", "paused"), (subject, "pending")]
    assert list(statuses(board).items()) == after
    panel.has_status("Fit", "Paused")

    (project / "go").touch()
    expect(commands).to_have_count(0)
    assert list(statuses(board).items()) == after


def test_a_click_on_a_status_that_has_since_changed_is_refused(without_tap, show, board, project):
    board.add("Fit")
    panel = show(f"display(Board())\n{BLOCK}", wait=False)
    panel.act("Pause", "Fit")
    board.complete("Fit")
    (project / "go").touch()
    panel.says("has changed: it is completed now")
    assert board["Fit"].status == "completed"


def test_a_blocking_cell_can_still_be_interrupted_after_a_click(lab, show, board):
    panel = show(f"display(Board())\n{BLOCK}", wait=False)
    panel.add("Load")
    panel.shows("Load")
    assert lab.page.evaluate(
        "jupyterapp.shell.currentWidget.sessionContext.session.kernel.status === 'busy'"
    )
    lab.interrupt()
    wait_until(lambda: lab.page.get_by_text("KeyboardInterrupt").count())
    lab.wait_idle()
