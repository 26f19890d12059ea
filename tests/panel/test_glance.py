"""What the panel of a live board shows in JupyterLab, and what an update leaves alone."""

import json
import re
import subprocess
import sys

import pytest

from nbtasks import Board, PlanTools
from tests.support.browser import serious_violations
from tests.support.panel import HOSTILE, HOSTILE_AS_SHOWN, Panel, add_all, expect, hook_events

pytestmark = pytest.mark.browser

ABANDON = "import nbtasks, os; nbtasks.Board().claim(); os._exit(0)"


@pytest.fixture
def varied(board):
    """A task in every state."""
    board.add("Crashed")
    subprocess.run([sys.executable, "-c", ABANDON], check=True)
    board.add("Load", description="Daily closes", owner="scout")
    board.complete("Load", "250 rows")
    board.fail(board.add("Fetch"), "HTTP 429")
    board.add("Join", blocked_by="Fetch")
    board.add("Chart", blocked_by="Join")
    board.pause(board.add("Tune"))
    with board.track("Fit") as work:
        work.note("Converging")
        work.progress(3, 8)
        board.add("Report", blocked_by="Fit")
        yield board


def test_each_row_says_how_its_task_is_doing(show, varied):
    panel = show()
    panel.says("1 of 8 done")
    for subject, texts in {
        "Crashed": ["Interrupted", "Run its cell or agent again"],
        "Load": ["Completed", "Daily closes", "scout", "250 rows"],
        "Fetch": ["Failed", "HTTP 429"],
        "Join": ["Pending", "Stuck: “Fetch” failed"],
        "Chart": ["Stuck: “Fetch” failed"],
        "Tune": ["Paused"],
        "Fit": ["In progress", "Converging", "3/8"],
        "Report": ["Waits for Fit"],
    }.items():
        for text in texts:
            expect(panel.row(subject)).to_contain_text(text)
    expect(panel.root.get_by_role("progressbar")).to_have_attribute("value", "3")
    for state in ("in_progress", "interrupted"):
        expect(panel.root.locator(f".nbt-meter [data-state={state}]")).to_have_css("flex-grow", "1")
    clock = panel.row("Fit").locator(".nbt-time")
    expect(clock).not_to_have_text(clock.inner_text())


def test_every_view_is_accessible_and_fits_in_light_and_dark(lab, show, varied):
    panel = show()
    panel.button("Fetch").click()
    expect(panel.details).to_contain_text("History")
    panel.button("Shortcuts").click()
    for theme in ("Dark", "Light"):
        lab.use_theme(theme)
        for view in ("Board", "Timeline", "List"):
            panel.button(view).click()
            for width in (400, 950):
                assert panel.fits(width), (view, width)
            assert serious_violations(lab.page, ".nbt") == [], (theme, view)


def test_an_empty_board_says_what_to_do_and_fills_from_a_terminal(show, project):
    panel = show()
    panel.says("No tasks yet")
    panel.says("nbtasks add")
    assert [path.name for path in project.iterdir()] == [".git"]
    subprocess.run([sys.executable, "-m", "nbtasks", "add", "From a terminal"], check=True)
    panel.shows("From a terminal")


def test_search_filters_and_plans(show, board, project):
    add_all(board, "Load prices", "Fit model")
    board.note("Fit model", "needs PRICES first")
    board.note("Fit model", "a later note")
    board.complete("Load prices")
    other = Board(project, plan="etl")
    other.add("Copy prices")
    panel = show()
    panel.shows("Load prices", "Fit model", "Copy prices")
    panel.button("Pending 2").click()
    panel.shows("Fit model", "Copy prices")
    panel.search("first prices")
    panel.shows("Fit model")
    panel.search("nothing")
    panel.button("Show all tasks").click()
    panel.root.get_by_role("combobox", name="Plan").select_option("etl")
    panel.add("Check copy")
    panel.shows("Copy prices", "Check copy")
    assert "Check copy" in other


def test_a_change_to_claude_codes_plan_is_queued_and_then_delivered(show, project):
    def hook(payload):
        text = json.dumps({**payload, "cwd": str(project)})
        command = [sys.executable, "-m", "nbtasks", "hook"]
        subprocess.run(command, input=text, text=True, check=True, capture_output=True)

    panel = show()
    for event in hook_events("session-1", "Fix the login", "Reject empty passwords"):
        hook(event)
    panel.says("Claude Code")
    panel.act("Pause", "Fix the login")
    expect(panel.row("Fix the login")).to_contain_text("Queued for the agent")
    hook({"hook_event_name": "UserPromptSubmit", "session_id": "session-1", "prompt": "Go on"})
    expect(panel.row("Fix the login")).to_contain_text("Delivered")


def test_a_large_board_is_paged_and_keeps_running_work_in_sight(show, board):
    PlanTools(board).add_tasks([f"Step {n}" for n in range(1, 251)])
    board.start("Step 240")
    panel = show()
    expect(panel.subjects).to_have_count(100)
    panel.button("In progress: Step 240").wait_for()
    panel.button("Next page").click()
    expect(panel.subjects.first).to_have_text("Step 101")
    board.complete("Step 101")
    panel.has_status("Step 101", "Completed")
    panel.button("Step 199").press("Alt+ArrowDown")
    expect(panel.subjects.last).to_have_text("Step 199")
    assert [task.subject for task in board][198:201] == ["Step 200", "Step 199", "Step 201"]
    panel.button("Board").click()
    panel.button("List all 248").click()
    panel.search("249")
    panel.shows("Step 249")
    panel.add("Wrap up")
    panel.says("Added as task 251.")


def test_an_update_takes_away_neither_focus_nor_scroll_nor_typed_text(lab, show, board):
    PlanTools(board).add_tasks([f"Step {n}" for n in range(1, 61)])
    panel = show()
    panel.scroller.evaluate("area => area.scrollTo(0, 600)")
    panel.box("Add a task").press_sequentially("half typ")
    board.complete("Step 25")
    panel.has_status("Step 25", "Completed")
    expect(panel.box("Add a task")).to_be_focused()
    expect(panel.box("Add a task")).to_have_value("half typ")
    assert panel.scroller.evaluate("area => area.scrollTop") == 600

    panel.button("Step 22").focus()
    board.move("Step 22", before="Step 28")
    expect(panel.subjects.nth(26)).to_have_text("Step 22")
    expect(panel.button("Step 22")).to_be_focused()

    # The row that is being edited leaves the filter.
    panel.button("Pending 59").click()
    panel.act("Edit", "Step 2")
    lab.page.keyboard.type(" and a ha")
    board.complete("Step 2")
    panel.button("Pending 58").wait_for()
    lab.page.keyboard.type("lf\n")
    expect(panel.box("Subject")).to_have_count(0)
    assert board["2"].subject == "Step 2 and a half"

    panel.button("All 60").click()
    panel.button("Board").click()
    panel.button("Step 3").focus()
    board.start("Step 3")
    expect(panel.root.get_by_role("list", name="In progress")).to_contain_text("Step 3")
    expect(panel.button("Step 3")).to_be_focused()


def test_a_job_shows_its_state_and_a_log_that_grows(show, board, project):
    board.launch("Copy", "echo one; until [ -e more ]; do sleep 0.05; done; echo t''wo; sleep 60")
    panel = show()
    expect(panel.row("Copy")).to_contain_text("Job running")
    panel.button("Copy").click()
    expect(panel.details.locator("pre")).to_have_text("one")
    (project / "more").touch()
    expect(panel.details.locator("pre")).to_have_text("one\ntwo")
    panel.button("Stop job").click()
    panel.has_status("Copy", "Failed")


def test_the_timeline_of_a_live_board_scrubs_back(show, board):
    board.add("Load")
    board.start("Load")
    board.add("Fit")
    board.complete("Load")
    board.update("Fit", subject="Fit again")
    panel = show()
    panel.button("Timeline").click()
    bar = panel.row("Load").get_by_role("img")
    expect(bar).to_have_attribute("aria-label", re.compile(r"s from \d\d:"))
    slider = panel.root.get_by_role("slider")
    panel.page.wait_for_function("document.querySelector('.nbt-timeline:not([aria-busy=true])')")
    slider.press("ArrowLeft")
    panel.shows("Load", "Fit")
    slider.press("ArrowLeft")
    panel.has_status("Load", "In progress")
    slider.press("ArrowLeft")
    panel.shows("Load")
    panel.button("Go to the end").click()
    panel.shows("Load", "Fit again")


def test_two_views_in_a_layout_share_the_board_and_link_to_other_widgets(lab, board):
    add_all(board, "Load", "Fit")
    code = """
left, right, label = TaskPanel(Board()), TaskPanel(Board()), ipywidgets.Text(description="Id")
ipywidgets.link((left, "selected"), (label, "value"))
ipywidgets.VBox([ipywidgets.HBox([left, right]), ipywidgets.Tab([left]), label])"""
    cell = lab.cell(lab.add(code))
    left, right, again = (Panel(cell, index) for index in range(3))
    assert left.root.bounding_box()["width"] > 400
    again.search("load")
    right.add("Plot")
    left.shows("Load", "Fit", "Plot")
    again.shows("Load")
    left.button("Fit").click()
    label = cell.get_by_role("textbox", name="Id")
    expect(label).to_have_value("2")
    label.fill("3")
    expect(left.details).to_contain_text("Plot")
    expect(right.details).to_have_count(0)


def test_the_panel_recovers_from_dropped_messages(lab, show, board):
    board.add("Load")
    panel = show("panel = TaskPanel(Board()); panel")
    # Lose every frame, and the first answer to each request.
    lab.value("""
send, answered = panel._send, set()
def lossy(message, buffers=None):
    rid = message.get("content", {}).get("answer", "").partition(",")[0]
    if rid in answered:
        send(message, buffers)
    elif rid:
        answered.add(rid)
panel._send = lossy""")
    panel.add("Fit")
    panel.shows("Load", "Fit")
    expect(panel.root.get_by_role("status")).to_be_empty()
    board.complete("Load")
    panel.has_status("Load", "Completed")


def test_a_tight_loop_that_floods_the_server_ends_in_the_right_state(show):
    panel = show("""
board = Board(":memory:")
tools = PlanTools(board)
tools.add_tasks([f"Step {n}" for n in range(500)])
display(board)
while task := tools.get_next_pending_task():
    tools.update_task_status(task["name"], "completed")
    print(end="\\r" * 20_000, flush=True)""")
    panel.says("500 of 500 done")


def test_text_stays_text(show, board):
    task = board.add(HOSTILE, description=HOSTILE, owner=HOSTILE[:70])
    board.note(task, HOSTILE)
    board.attach(task, command=HOSTILE, host="<img src=x>", session="<img src=y>")
    board.fail(task, HOSTILE)
    panel = show()
    panel.shows(HOSTILE_AS_SHOWN)
    panel.subjects.click()
    expect(panel.details).to_contain_text("History")
    for view in ("Board", "Timeline", "List"):
        panel.button(view).click()
        assert panel.is_inert()
        assert panel.fits(400)
    assert "\x1b" not in panel.root.inner_text()


def test_a_board_that_cannot_be_read_says_why_and_comes_back(show, board, project):
    board.add("Load")
    panel = show()
    panel.box("Add a task").fill("half typed")
    state, saved, damaged = (project / name for name in (".nbtasks", "saved", "damaged"))
    damaged.mkdir()
    (damaged / "board.sqlite3").write_bytes(b"not a database" * 100)
    state.rename(saved)
    damaged.rename(state)
    expect(panel.root.get_by_role("alert")).to_contain_text("board.sqlite3")
    state.rename(damaged)
    saved.rename(state)
    expect(panel.root.get_by_role("alert")).to_have_count(0)
    panel.shows("Load")
    expect(panel.box("Add a task")).to_have_value("half typed")
