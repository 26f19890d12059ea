"""Hasty clicks, half-typed text, jobs and long plans do what a person expects."""

import json
import re
import time
from itertools import product

import pytest

from nbtasks import Board, PlanTools, Stopped
from tests.support.panel import Supervised, add_all, expect, statuses

pytestmark = pytest.mark.browser


def test_what_a_task_waits_for_is_set_followed_and_cleared(show, board):
    long = "Load the prices of every exchange that we have ever traded on, since 1990"
    add_all(board, long, "Clean", "Fit")
    panel = show()
    panel.button("Fit").click()
    box = panel.root.get_by_role("combobox", name="Wait for a task")
    for typed, shown in [("#1", long), ("Clean", "#2 Clean")]:
        box.fill(typed)
        box.press("Enter")
        expect(panel.details).to_contain_text(shown)
    panel.button("Stop waiting for Clean").click()
    expect(panel.details).not_to_contain_text("#2 Clean")
    assert board["Fit"].blocked_by == ("1",)
    panel.button(f"#1 {long}").click()
    expect(panel.row(long)).to_have_attribute("aria-current", "true")


def test_the_second_click_of_a_double_click_does_nothing(lab, show, board):
    add_all(board, "Load", "Clean", "Fit")
    panel = show()
    mouse = lab.page.mouse
    for verb, subject, shown in [("Delete", "Load", "0 of 2"), ("Complete", "Clean", "1 of 2")]:
        panel.act(verb, subject)
        panel.says(shown)
        mouse.down(click_count=2)
        mouse.up(click_count=2)
    panel.add("Plot")
    panel.shows("Clean", "Fit", "Plot")
    assert statuses(board) == {"Clean": "completed", "Fit": "pending", "Plot": "pending"}


@pytest.mark.parametrize("is_queued", [False, True])
def test_a_slow_double_click_answers_no_card_that_just_came_or_moved(lab, show, board, is_queued):
    agents = Supervised(board)
    for call in ["read()", "drop()"][: 1 + is_queued]:
        agents.ask("approval", call)
    panel = show()
    panel.button("Approve").first.click()
    expect(panel.needs.get_by_label("Approval 1")).to_have_count(0)
    if not is_queued:
        agents.ask("approval", "drop()")
    # Hold the page's time at 900 ms after the card took its place, however slow the machine is.
    settling = panel.needs.locator(".nbt-buttons").evaluate_handle("e => e.getAnimations()[0]")
    settling.evaluate("a => { a.pause(); a.currentTime = 900 }")
    lab.page.mouse.down()
    lab.page.mouse.up()
    settling.evaluate("a => a.play()")
    panel.button("Refuse").click()
    expect(panel.needs).to_have_count(0)
    assert [agents.answer_to(number) for number in (1, 2)] == ["yes", "no"]


def test_huge_arguments_leave_the_buttons_in_sight(show, board):
    for value in ({"x": dict(enumerate(range(1_000)))}, "1\n" * 1_000):
        Supervised(board).ask("approval", f"wipe(df={json.dumps(value)}, force=true)")
    panel = show()
    cards = panel.needs.get_by_role("listitem")
    expect(cards.locator("> pre")).to_have_text(["wipe(df=…, force=true)"] * 2)
    assert all(card.bounding_box()["height"] < 400 for card in cards.all())
    assert panel.fits(390)
    assert panel.needs.locator("ul").evaluate("e => e.scrollHeight <= e.clientHeight")
    panel.button("Show all of it").first.click()
    expect(cards.first).to_contain_text('"999": 999')


def test_interrupted_work_is_not_shown_as_running(show, board):
    PlanTools(board).add_tasks([f"Step {n}" for n in range(12)])
    panel = show()
    for _ in range(3):
        board.complete(board.claim())
    with pytest.raises(Stopped), board.track("Step 3"):
        raise Stopped("No budget")
    panel.button("Interrupted 1").wait_for()
    # At once: the line lingers for five seconds, and must not promise an end meanwhile.
    panel.says("3 of 12 done")
    panel.has_status("Step 3", "Interrupted")
    panel.says("It stopped: No budget")
    assert not re.search("In progress| left", panel.root.inner_text())
    board.start("Step 4")
    panel.button("In progress 1 Interrupted 1").click()
    panel.shows("Step 3", "Step 4")
    panel.says(" left")


def test_beside_the_details_a_subject_keeps_its_line_and_buttons_cover_no_cost(show, supervised):
    supervised.spend("Model", 1_000, 9_000, 100)  # Wide figures, and no time beside them.
    panel = show()
    panel.button("Fit").click()
    for width, row in product((800, 866, 1000, 1300), map(panel.row, ("Model", "Fit"))):
        assert panel.fits(width)
        row.hover()
        status, subject, cost, buttons = (
            row.locator(f".nbt-{part}").bounding_box()
            for part in ("status", "subject", "spend", "actions")
        )
        assert subject["y"] == pytest.approx(status["y"], abs=4)
        is_left = cost["x"] + cost["width"] <= buttons["x"]
        assert is_left or cost["y"] >= buttons["y"] + buttons["height"] - 2


def test_half_typed_text_outlasts_a_click_elsewhere(show, board):
    add_all(board, "Load", "Fit")
    panel = show()
    panel.button("Load").click()
    panel.button("Edit description").click()
    panel.box("Description").fill("Daily clo")
    panel.box("Add a note").fill("Ask Gra")
    panel.button("Fit").click()
    expect(panel.row("Load")).to_contain_text("Unsaved text")
    expect(panel.box("Add a note")).to_have_value("")
    panel.button("Load").click()
    expect(panel.box("Description")).to_have_value("Daily clo")
    expect(panel.box("Add a note")).to_have_value("Ask Gra")


def test_a_job_never_runs_unseen_and_its_log_shows_its_end(show, board, project):
    board.launch("Count", "seq 100; exit 3")
    board.launch("Copy", "seq 15; until [ -e go ]; do sleep 0.05; done; seq 30; sleep 60")
    panel = show()
    expect(panel.row("Count")).to_contain_text("… 100")
    expect(panel.row("Count")).to_contain_text("Job exited with 3")
    panel.button("Copy").click()
    log = panel.details.get_by_role("log")
    expect(log).to_contain_text("15")
    (project / "go").touch()
    expect(log).to_contain_text("30")
    assert log.evaluate("e => e.scrollTop > 0 && e.scrollHeight - e.scrollTop - e.clientHeight < 2")
    panel.button("Pause").click()
    expect(panel.row("Copy")).to_contain_text("Its job is still running")
    panel.button("Delete").click()
    alert = panel.root.get_by_role("alert").filter(has_text="“Copy” is deleted, but its job")
    alert.get_by_role("button", name="Stop job").click()
    expect(alert).to_have_count(0)
    panel.act("Retry", "Count")
    expect(panel.row("Count")).to_contain_text("Its job does not restart by itself")


def test_a_long_plan_shows_its_pace_finds_an_id_and_never_ends_on_an_empty_page(show, board):
    PlanTools(board).add_tasks([f"Step {n}" for n in range(1, 102)])
    panel = show()
    for _ in range(3):
        task = board.claim()
        time.sleep(0.3)
        board.complete(task)
    board.start("Step 90")
    panel.button("In progress: Step 90").wait_for()
    panel.says(re.compile(r"[\d.]+/(s|min) · about .+ left"))
    panel.button("Next page").click()
    panel.act("Delete", "Step 101")
    expect(panel.subjects).to_have_count(100)
    panel.search("#9")
    panel.shows("Step 9")


def test_the_time_left_goes_once_it_has_passed(show, board):
    board.map(str, range(12))
    board.start(board.add("Train"))
    panel = show()
    expect(panel.button("In progress: Train")).to_be_visible()
    expect(panel.root.locator(".nbt-pace")).to_have_count(0, timeout=20_000)


def test_arrows_cross_columns_and_a_card_names_its_plan(show, board, project):
    add_all(board, "Load", "Fit")
    other = Board(project, plan="etl")
    other.complete(other.add("Copy"))
    panel = show()
    panel.button("Board").click()
    expect(panel.row("Copy")).to_contain_text("etl")
    panel.button("Fit").press("ArrowRight")
    expect(panel.button("Copy")).to_be_focused()
    panel.button("Copy").press("ArrowLeft")
    expect(panel.button("Load")).to_be_focused()


def test_a_panel_in_a_layout_gets_a_saved_table(lab, board):
    board.add("Load")
    for form in ("{}", "display({})"):
        cell = lab.add(form.format("ipywidgets.VBox([ipywidgets.HBox([TaskPanel(Board())])])"))
        tables = [output["data"].get("text/html", "") for output in lab.outputs(cell)]
        assert ["0 of 1 done" in table for table in tables] == [False, True]
