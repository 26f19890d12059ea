"""The Results view: what Python answers, and what a person does with it in JupyterLab."""

from functools import partial

import pandas as pd
import pytest

from nbtasks import Board
from nbtasks.board.board import access_of
from nbtasks.panel.view import Responder, view_of
from tests.support.needs import need_module
from tests.support.panel import HOSTILE, HOSTILE_AS_SHOWN, ask, expect
from tests.support.processes import run_python

SCORES = {"v1": {}, "v2": {3: 0.9, 7: 0.0}}


def grade(n, version):
    if (n, version) == (5, "v2"):
        raise ValueError("No answer")
    score = SCORES[version].get(n, n / 10)
    return {"score": score, "answer": "yes" if n % 2 else "no", "hint": n if n > 9 else None}


@pytest.fixture
def board(project):
    board = Board(project)
    for version in SCORES:
        function = partial(grade, version=version)
        board.map(function, range(1, 13), subject="item {}".format, version=version, redo="changed")
    return board


def page(board, **fields):
    usual = {"versions": [], "descending": False, "filters": {}, "search": "", "offset": 0}
    answer = ask(Responder(view_of(board)), "results", plan="main", **usual | fields)
    assert "error" not in answer, answer
    return answer["value"]


def numbers(page):
    return [int(row["cells"][0].split()[1]) for row in page["rows"]]


@pytest.mark.parametrize(
    ("fields", "found"),
    [
        ({"filters": {".score": ">=1"}}, [10, 11, 12]),
        ({"filters": {".score": "0.9"}}, [3, 9]),
        ({"filters": {".score": "="}}, [5]),
        ({"filters": {".score": "< 0.3", ".answer": "!=NO"}}, [1, 7]),
        ({"filters": {"error": "answer", "gone": "x"}}, [5]),
        ({"search": "item yes 0.9"}, [3, 9]),
        ({"sort": ".score", "descending": True}, [12, 11, 10, 3, 9, 8, 6, 4, 2, 1, 7, 5]),
        ({"sort": ".hint", "offset": 2}, [12, *range(1, 10)]),
        ({"sort": "subject", "descending": True}, list(range(12, 0, -1))),
    ],
)
def test_it_sorts_and_filters_by_any_column(board, fields, found):
    assert numbers(page(board, **fields)) == found


def test_two_versions_lead_with_the_items_that_changed_most(board):
    versions = [version for version, *_ in page(board)["versions"]]
    both = page(board, versions=versions)
    assert numbers(both)[:4] == [5, 7, 3, 1]
    row, columns = both["rows"][2], [column["key"] for column in both["columns"]]
    [place] = row["changed"]
    assert (columns[place], row["cells"][place - 1 : place + 1]) == ("B.score", ["0.3", "0.9"])
    assert both["measures"][0]["difference"] == f"{board.compare().difference['score']:+.3g}"
    assert numbers(page(board, versions=versions[:1], filters={".score": "0.5"})) == [5]


def test_details_have_the_status_of_the_version_that_is_shown(board):
    first = page(board)["versions"][0][0]
    answer = ask(Responder(view_of(board)), "values", task="5", versions=[first])
    assert (board["5"].status, answer["value"]["statuses"]) == ("failed", ["completed"])


def test_a_dead_workers_task_is_not_shown_as_in_progress(project):
    run_python("b = Board(sys.argv[1]); b.add('item 1'); b.claim()", project)
    assert page(Board(project))["rows"][0]["cells"][:2] == ["item 1", "interrupted"]


def test_the_browser_gets_one_page(project):
    board = Board(":memory:")
    board.map(abs, range(250), subject="item {}".format)
    last = page(board, sort=".value", descending=True, offset=100)
    assert (numbers(last), last["total"]) == (list(range(149, 49, -1)), 250)


def test_only_a_writable_panel_retries(board):
    assert "error" in ask(Responder(view_of(board)), "retry", plan="main")
    assert board["item 5"].status == "failed"


@pytest.mark.browser
def test_a_person_sorts_filters_compares_and_retries(show, board):
    board.fail(board.add("Deploy"), "No access")
    panel = show()
    panel.button("Results").click()
    panel.box("Filter by score").fill(">=1")
    panel.shows("item 10", "item 11", "item 12")
    panel.button("Sort by score").click()
    panel.button("Sort by score").press("Enter")
    panel.shows("item 12", "item 11", "item 10")
    panel.button("Compare").click()
    expect(panel.subjects.first).to_have_text("item 5")
    panel.subjects.first.press("Enter")
    expect(panel.details).to_contain_text("ValueError: No answer")
    expect(panel.details.locator("pre[data-state=failed]")).to_have_count(0)  # The current error.
    expect(panel.details.locator(".nbt-status")).to_have_text(["Completed in A", "Failed in B"])
    panel.subjects.first.press("ArrowDown")
    panel.page.keyboard.press("Enter")
    expect(panel.details).to_contain_text("score in A0.7score in B0")
    panel.button("Compare").click()
    panel.button("Retry 1 failed").click()
    panel.says("1 item reopened")
    assert (board["item 5"].status, board["Deploy"].status) == ("pending", "failed")


@pytest.mark.browser
def test_no_time_left_is_shown_while_everything_waits_for_a_person(show, board):
    board.reopen("item 1")
    board.reopen("item 2")
    board.start(board.add("Evaluate"))
    panel = show()
    pace = panel.root.locator(".nbt-pace")
    expect(pace).to_be_visible()
    board.pause_all()
    expect(pace).to_have_count(0)
    board.resume_all()
    expect(pace).to_be_visible()
    access_of(board).write(lambda tx: tx.ask("1", "question", "Go on?"))
    expect(pace).to_have_count(0, timeout=10_000)
    panel.button("In progress: Evaluate").wait_for()


@pytest.mark.browser
def test_details_show_the_figure_of_a_cell_and_a_kept_table(lab, show, project):
    need_module("matplotlib")
    board = Board(project)
    board.complete(board.add("Table"), pd.DataFrame({HOSTILE: [HOSTILE[:60], "plain"]}))
    lab.add("%load_ext nbtasks", True)
    lab.add("%%task Plot\nimport matplotlib.pyplot as plt\nplt.plot([1, 3, 2])\nplt.show()", True)
    panel = show()
    panel.button("Table").click()
    expect(panel.details.get_by_role("table")).to_contain_text(HOSTILE_AS_SHOWN[:60])
    assert panel.is_inert()
    panel.button("Plot").click()
    expect(panel.details.get_by_role("img", name="figure")).to_have_js_property("complete", True)
    assert panel.details.get_by_role("img", name="figure").evaluate("e => e.naturalWidth") > 300
