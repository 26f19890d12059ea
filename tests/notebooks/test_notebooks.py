import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from nbtasks import Board, NbtasksError
from tests.support.kernel import Kernel
from tests.support.needs import need_module
from tests.support.processes import wait_for

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parents[2] / "notebooks"
NAMES = sorted(path.stem for path in FOLDER.glob("*.ipynb"))
HURRY = "import time; time.sleep = lambda seconds, sleep=time.sleep: sleep(min(seconds, 0.05))"


def code_cells(name):
    nbformat = need_module("nbformat")
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", 4)
    nbformat.validate(notebook)
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def run_twice(name, folder):
    """Run All, in one kernel twice. Returns what the cells gave the second time."""
    sources = [cell.source for cell in code_cells(name)]
    if "matplotlib" in "".join(sources):
        need_module("matplotlib")
    with Kernel(folder) as kernel:
        kernel.run(HURRY)
        for _ in range(2):
            outcomes = kernel.run_all(*sources)
            for source, ran in zip(sources, outcomes, strict=True):
                assert ran.status == "ok", (source, ran)
                assert "Warning" not in ran.stderr, (source, ran)
    return outcomes


@pytest.mark.parametrize("name", NAMES)
def test_it_is_stored_without_outputs(name):
    cells = code_cells(name)
    assert [(cell.outputs, cell.execution_count) for cell in cells] == [([], None)] * len(cells)


@pytest.mark.parametrize("name", [name for name in NAMES if name not in ("tour", "analysis")])
def test_it_runs_twice(name, project):
    assert run_twice(name, project)


def test_the_tour(project):
    folder = project / "notebooks"
    folder.mkdir()
    board = Board(folder)
    with ThreadPoolExecutor() as pool:
        approval = pool.submit(lambda: board.answer(wait_for(board.inbox)[0], "yes"))
        printed = "".join(ran.stdout for ran in run_twice("tour", folder))
    approval.result()
    assert board.tasks.n_tool_calls.sum() == 5  # The second run also takes the terminal's task.
    wait_for(lambda: board["Export the clean prices"].status == "completed")
    assert "interrupted  Backtest the model" in printed
    assert "# Active Tasks" in printed
    assert [task.subject for task in board if task.status != "completed"] == [
        "Fetch exchange rates",
        "Why is Q3's total $40 off?",
    ]
    assert len(board) == 10
    assert board.tasks.set_index("subject").cost_usd["Read the reviews"] > 0.1
    compared = Board(folder, plan="prompts").compare()
    assert compared.loc["correct", ["a", "b"]].tolist() == [0.5, 1.0]
    assert sorted(path.name for path in project.iterdir()) == [".git", "notebooks"]


def click(board, verb, task):
    with suppress(NbtasksError):  # The task may have moved on, as under a real click.
        getattr(board, verb)(task, *(["By hand"] if verb == "fail" else []))


@pytest.mark.parametrize("verb", ["complete", "fail", "delete"])
@pytest.mark.parametrize(
    ("name", "plan"), [("agents", "weather"), ("prompts", "reviews"), ("tour", "main")]
)
def test_it_survives_clicks(name, plan, verb, project):
    """The first run has its running tasks clicked. Before the second, so are all the others."""
    board, has_ended, clicked = Board(project, plan=plan), threading.Event(), set()

    def click_what_runs():
        while not has_ended.wait(0.02):
            for request in board.inbox():
                with suppress(NbtasksError):
                    board.answer(request, "no")
            for task in board:
                if task.status == "in_progress" and task.id not in clicked:
                    clicked.add(task.id)
                    click(board, verb, task)

    with Kernel(project) as kernel, ThreadPoolExecutor() as pool:
        kernel.run(HURRY)
        clicking = pool.submit(click_what_runs)
        try:
            for _ in range(2):
                for cell in code_cells(name):
                    ran = kernel.attempt(cell.source)
                    may_stop = "raises-exception" in cell.metadata.get("tags", ())
                    assert ran.status == "ok" or (may_stop and "Stopped" in str(ran)), (cell, ran)
                for task in board:
                    click(board, verb, task)
        finally:
            has_ended.set()
    clicking.result()
    assert clicked


def test_the_analysis(project):
    outcomes = run_twice("analysis", project)
    assert sum("image/png" in shown for ran in outcomes for shown in ran.displays) == 4
    tables = "".join(ran.value or "" for ran in outcomes)
    for answer in ("done_after_failing_test", "dropped", "reopened", "only_b", "test_month_end"):
        assert answer in tables
