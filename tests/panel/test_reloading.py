"""A page that is reloaded while a blocking cell waits for an answer."""

import pytest

from tests.support.panel import expect

pytestmark = pytest.mark.browser

ASKING = """with board.track("Clean") as work:
    work.result = work.ask("Which?", options=["EUR", "USD"])"""


def test_the_panel_comes_back_and_can_answer(jupyter, browser):
    notebook = jupyter.open(browser, ["from nbtasks import Board\nboard = Board()\nboard", ASKING])
    notebook.run(0)
    notebook.run(1, wait=False)
    expect(notebook.page.get_by_role("button", name="EUR")).to_be_visible()
    notebook.save()
    notebook.page.reload()
    notebook.page.get_by_role("button", name="EUR").click()
    notebook.wait_idle()
    assert notebook.value("board['Clean'].result") == "'EUR'"
    notebook.close()
