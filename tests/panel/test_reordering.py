"""Moving tasks by keyboard and by dragging, where the page ends or the next click comes."""

import pytest

from nbtasks import PlanTools
from tests.support.panel import add_all, expect

pytestmark = pytest.mark.browser


def test_the_page_and_the_focus_follow_a_task_that_is_moved_by_keyboard(show, board):
    steps = [f"Step {n}" for n in range(1, 151)]
    PlanTools(board).add_tasks(steps)
    panel = show()
    moved = panel.button("Step 100")
    moved.focus()
    for key, place in [("Down", 100), ("Down", 101), ("Up", 100), ("Up", 99), ("Up", 98)]:
        panel.page.keyboard.press(f"Alt+Arrow{key}")
        order = [step for step in steps if step != "Step 100"]
        order.insert(place, "Step 100")
        panel.shows(*(order[:100] if place < 100 else order[100:]))
        expect(moved).to_be_focused()
        expect(moved).to_be_in_viewport()
        assert [task.subject for task in board] == order


def test_they_follow_it_past_a_sibling_whose_subtasks_fill_pages(show, board):
    add_all(board, "First", "Big", "Last")
    add_tasks = PlanTools(board).all_tools[0]
    add_tasks([f"Part {n}" for n in range(200)], parent="Big")
    panel = show()
    panel.button("First").press("Alt+ArrowDown")
    panel.shows("Part 199", "First", "Last")
    expect(panel.button("First")).to_be_focused()
    panel.page.keyboard.press("Alt+ArrowUp")
    panel.shows("First", "Big", *(f"Part {n}" for n in range(98)))
    expect(panel.button("First")).to_be_focused()


def test_a_click_straight_after_a_drag_counts(show, board):
    add_all(board, "Load", "Fit", "Plot")
    panel = show()
    load, fit, plot = (panel.button(task.subject).bounding_box() for task in board)
    mouse = panel.page.mouse
    mouse.move(fit["x"] + 5, fit["y"] + 5)
    mouse.down()
    mouse.move(load["x"] + 5, load["y"] + 5)
    mouse.up()
    mouse.click(plot["x"] + 5, plot["y"] + 5)
    panel.shows("Fit", "Load", "Plot")
    expect(panel.details).to_contain_text("Plot")
