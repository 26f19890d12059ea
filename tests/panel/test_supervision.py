"""A person answers, pauses and checks an agent in JupyterLab, while the agent's cell blocks."""

import os
import re
import sys

import pytest

from nbtasks import PlanTools
from nbtasks.board.store.supervision import DELEGATED_CALL
from tests.support.browser import serious_violations, wait_until
from tests.support.panel import BLOCK, HOSTILE, HOSTILE_AS_SHOWN, Supervised, add_all, expect

pytestmark = pytest.mark.browser

IS_BUSY = "jupyterapp.shell.currentWidget.sessionContext.session.kernel.status === 'busy'"
PRICES = '{"scripted": {"input": 10, "output": 0}}'
AGENT = f"""
board, ran = Board(), []
def run_sql(query):
    ran.append(query)
    return "ok"
def train():
    open("training", "w").close()
    {BLOCK}
plan = PlanTools(board, ask=True, approve=[run_sql])
display(board)
plan.before_request()
ask_person = plan.all_tools[-1]
plan.get_next_pending_task()
plan.before_request()
plan.record_reply("scripted", input_tokens=25_000, output_tokens=10)
said = [plan.call(run_sql, query="select 1"), plan.call(run_sql, query="drop table prices")]
said.append(ask_person("Which currency?", ["EUR", "USD"]))
said.append(ask_person("Since when?"))
plan.call(train)
open("trained", "w").close()
said.append(plan.before_request())
plan.update_task_status("Load", "completed", "250 rows")
"""


@pytest.fixture
def priced(lab, project, monkeypatch):
    (project / "prices.json").write_text(PRICES)
    monkeypatch.setenv("NBTASKS_PRICES", str(project / "prices.json"))
    lab.value(f"os.environ['NBTASKS_PRICES'] = {os.environ['NBTASKS_PRICES']!r}")
    yield
    # After a failure the agent may still wait for its answer.
    if lab.page.evaluate(IS_BUSY):
        lab.interrupt()


def test_approve_refuse_answer_pause_and_resume_while_the_cell_blocks(
    priced, lab, show, board, project
):
    board.add("Load", review=True)
    panel = show(AGENT, wait=False)
    expect(panel.needs.locator("pre")).to_contain_text('"select 1"')
    expect(lab.page).to_have_title(re.compile("^● Needs you · plan.ipynb"))
    panel.has_status("Load", "Waiting")
    expect(panel.row("Load")).to_contain_text("$0.25")
    panel.button("Approve").click()
    expect(panel.needs.locator("pre")).to_contain_text('"drop table prices"')
    panel.box("Yes, or a reason to refuse").fill("wrong database")
    panel.button("Refuse").click()
    panel.button("USD").click()
    expect(panel.needs).to_contain_text("Since when?")
    panel.box("Your answer").fill("2020")
    panel.box("Your answer").press("Enter")

    expect(panel.row("Load")).to_contain_text("train(")
    expect(lab.page).not_to_have_title(re.compile("Needs you"))
    panel.button("Load").press("n")
    panel.box("Note for the agent").fill("Use the replica")
    panel.box("Note for the agent").press("Enter")
    panel.has_status("Load", "Paused")
    (project / "go").touch()
    wait_until((project / "trained").exists)
    assert board["Load"].status == "paused"
    panel.button("Resume").click()

    expect(panel.needs).to_contain_text("Review")
    panel.button("Accept").click()
    panel.has_status("Load", "Completed")
    assert board["Load"].result == "250 rows"
    assert lab.value("ran") == "['select 1']"
    assert re.search("'ok'.*wrong database.*USD.*2020.*Use the replica", lab.value("print(said)"))

    panel.button("Open timeline").click()
    panel.says("tool calls")
    expect(panel.details).to_contain_text("run_sql")
    panel.button("Back to the tasks").click()
    panel.box("Add a task").wait_for()


def test_a_spent_budget_is_raised_with_a_click(priced, lab, show, board):
    board.add("Load", budget=0.2)
    panel = show(
        "plan = PlanTools(Board()); display(plan.board); plan.get_next_pending_task()\n"
        "plan.before_request()\n"
        "plan.record_reply('scripted', input_tokens=25_000, output_tokens=0)\n"
        "plan.before_request(); plan.update_task_status('Load', 'completed');",
        wait=False,
    )
    expect(panel.row("Load")).to_contain_text("$0.25 of $0.20")
    panel.button("Raise to $0.40").click()
    panel.has_status("Load", "Completed")
    assert board["Load"].budget == 0.4


def test_a_task_shows_what_its_budget_counted_in_the_tasks_that_it_ran(priced, lab, show, board):
    panel = show(
        "board = Board(); display(board)\n"
        "with board.track('Outer', budget=1), board.track('Inner'):\n"
        "    PlanTools(board).record_reply('scripted', input_tokens=25_000, output_tokens=0)"
    )
    expect(panel.row("Outer")).to_contain_text("$0.25 of $1.00")


def test_a_check_review_budget_and_parent_are_set_and_each_verdict_shows(show, board, project):
    add_all(board, "Fit", "Model")
    panel = show()
    panel.button("Fit").click()
    check = f"{sys.executable} -c \"print('R2' + ' is low'); open('fixed')\""
    for label, text in [("Check", check), ("Budget", "$2.50"), ("Parent", "#2")]:
        panel.button(f"Edit {label.lower()}").click()
        panel.box(label).fill(text)
        panel.box(label).press("Enter")
        expect(panel.box(label)).to_have_count(0)
    panel.root.get_by_role("checkbox").click()
    expect(panel.root.get_by_role("checkbox")).to_be_checked()
    task = board["Fit"]
    assert (task.check, task.budget, task.parent, task.review) == (check, 2.5, "2", True)

    tools = PlanTools(board)
    tools.get_next_pending_task()
    tools.update_task_status("Fit", "completed")
    expect(panel.row("Fit")).to_contain_text("Check failed")
    expect(panel.details.get_by_role("log")).to_contain_text("R2 is low")
    (project / "fixed").touch()
    tools.update_task_status("Fit", "completed")
    expect(panel.details.locator("summary .nbt-status")).to_have_text(["Passed", "Failed"])
    panel.box("Yes, or what to change").fill("yes, but use logs")
    panel.box("Yes, or what to change").press("Enter")
    panel.has_status("Fit", "Pending")
    assert "use logs" in board["Fit"].notes[-1]


def test_subtasks_are_a_tree_that_folds_and_keeps_siblings_together(show, board):
    add_all(board, "Model", "Report")
    board.complete(board.add("Load", parent="Model"))
    board.add("Fit", parent="Model")
    board.add("Tune", parent="Fit")
    panel = show()
    panel.shows("Model", "Load", "Fit", "Tune", "Report")
    expect(panel.row("Model")).to_contain_text("1/3")
    panel.button("Fit").press("Alt+ArrowUp")
    panel.shows("Model", "Fit", "Tune", "Load", "Report")
    panel.button("Model").press("Alt+ArrowDown")
    panel.shows("Report", "Model", "Fit", "Tune", "Load")
    panel.button("Model").press("ArrowLeft")
    panel.shows("Report", "Model")
    panel.button("Subtasks of Model").click()
    panel.button("Report").click()
    panel.box("Add a subtask").fill("Plot")
    panel.box("Add a subtask").press("Enter")
    panel.shows("Report", "Plot", "Model", "Fit", "Tune", "Load")


def test_requests_are_answered_from_the_keyboard(lab, show, supervised):
    panel = show()
    press = lab.page.keyboard.press
    panel.button("Model").press("i")
    for key in ("Tab", "Tab", "Enter"):
        press(key)
    expect(panel.needs.get_by_role("listitem", name="Question 2")).to_be_focused()
    for key in ("Enter", "Tab", "Tab", "Tab", "Enter"):
        press(key)
    expect(panel.needs.get_by_role("listitem")).to_have_count(1)
    assert [supervised.answer_to(number) for number in (1, 2)] == ["yes", "USD"]


def test_only_a_delegated_runs_permission_can_be_allowed_or_denied(lab, show, board):
    agents, call = Supervised(board), 'Bash {\n  "command": "rm -r build"\n}'
    board.start(board.add("Tidy"))
    for number in (1, 2):
        agents.ask("permission", call, "Tidy", key=f"{DELEGATED_CALL} {number}")
    agents.ask("permission", "Claude Code asks to use Bash: ls")
    panel = show()
    first, second, third = (panel.needs.get_by_label(f"Permission {n}") for n in (1, 2, 3))
    assert first.locator("pre").text_content() == call
    expect(third.get_by_role("button")).to_have_count(0)
    first.get_by_role("button", name="Allow").click()
    second.get_by_label("Yes, or a reason to deny").fill("Keep it")
    second.get_by_role("button", name="Deny").click()
    expect(panel.needs.get_by_role("listitem")).to_have_count(1)
    assert [agents.answer_to(number) for number in (1, 2)] == ["yes", "No: Keep it"]


def test_the_last_answer_leaves_the_focus_in_no_text_box(lab, show, board):
    Supervised(board).ask("approval", "drop()")
    panel = show()
    panel.button("Approve").click()
    expect(panel.root).to_be_focused()


def test_words_stay_whole_remarks_get_the_full_row_and_send_stays_by_its_box(lab, show, supervised):
    supervised.ask("question", "Which tables?", options=["Only tmp_ tables", "All of them"])
    panel = show()
    expect(panel.needs.locator("pre").first).to_have_css("word-break", "normal")
    row = panel.row("Fit")
    for width in (420, 600, 950):
        assert panel.fits(width)
        remark, figures = (
            row.locator(f".nbt-{part}").bounding_box() for part in ("remark", "meta")
        )
        assert remark["x"] + remark["width"] == pytest.approx(
            figures["x"] + figures["width"], abs=1
        )
        assert remark["y"] >= figures["y"] + figures["height"]
        box, send = panel.box("Your answer").last, panel.button("Send").last
        assert box.bounding_box()["y"] == send.bounding_box()["y"]


def test_every_kind_of_request_is_accessible_fits_and_stays_text(lab, show, supervised):
    supervised.ask("question", HOSTILE, options=[HOSTILE])
    supervised.open_session("Fix the login")
    panel = show()
    expect(panel.needs).to_contain_text(HOSTILE_AS_SHOWN)
    panel.says(re.compile(r"Working.*claude-code Fix the login.*22 calls≥ \$1.27"))
    expect(panel.needs).to_contain_text("Answer it in the terminal")
    expect(panel.row("Model")).to_contain_text("≥ $1.25")
    expect(panel.row("Tune")).to_contain_text("usage unknown")
    panel.says("Outside any task")
    panel.button("Tune").click()
    expect(panel.details).to_contain_text("record_reply")
    assert panel.is_inert()
    for theme in ("Dark", "Light"):
        lab.use_theme(theme)
        for width in (400, 950):
            assert panel.fits(width), width
        assert serious_violations(lab.page, ".nbt") == [], theme


def test_a_task_moves_past_a_sibling_whose_subtasks_run_off_the_page(show, board):
    add_all(board, "First", "Big", "Third", "Last")
    board.update("First", budget=0.001)
    add_tasks = PlanTools(board).all_tools[0]
    add_tasks([f"Part {n}" for n in range(101)], parent="Big")
    panel = show()
    expect(panel.row("First")).to_contain_text("$0.001 budget")
    panel.button("First").press("Alt+ArrowDown")

    def top_level():
        return [task.subject for task in board if not task.parent]

    wait_until(lambda: top_level()[0] != "First")
    assert top_level() == ["Big", "First", "Third", "Last"]
