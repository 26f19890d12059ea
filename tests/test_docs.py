"""The examples in the README and the docs run, and their links lead somewhere."""

import re
import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from nbtasks import Board
from tests.agents.test_delegate import StandIn, ended, git

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    blocks = re.findall(
        r"^(<!-- not run.*?-->\n)?```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S
    )
    return [code for excuse, code in blocks if not excuse]


def run(cells, folder):
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    NotebookClient(notebook, timeout=200, resources={"metadata": {"path": folder}}).execute()
    return notebook.cells


@pytest.mark.parametrize(
    "page", [page for page in PAGES[1:] if examples(page)], ids=lambda page: page.name
)
def test_examples_run(page, project):
    assert all(cell.execution_count for cell in run(examples(page), project))


def test_the_readme_does_what_it_says(project, tmp_path, monkeypatch):
    (tmp_path / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("STAND_IN", str(tmp_path / "script"))
    StandIn(tmp_path).will(["touch", "hello.py"], ["say", "Written"])
    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "Start")
    run(examples(PAGES[0]), project)
    board = Board()
    assert 0.05 < board.tasks.set_index("subject").cost_usd["Read the reviews"] < 0.25
    assert board.compare().loc["correct", ["a", "b"]].tolist() == [0.5, 1.0]
    task = ended(board, "Write hello.py, which prints hello")
    assert task.waiting == "review"
    assert "hello.py" in board.diff(task)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
