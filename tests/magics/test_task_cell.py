import pytest

from tests.support.needs import need_module

# ipykernel notices an interrupt only when its event loop next wakes, so the naps are short.
SLEEPS = ["import time; time.sleep(600)", "import asyncio\nwhile True: await asyncio.sleep(0.05)"]


def outcomes(board):
    return [(task.subject, task.status, task.result) for task in board]


def test_it_shares_variables_and_shows_the_last_value(kernel, board):
    kernel.run("base = 40")
    ran = kernel.run("%%task Why is $base {base} 'off'?\ntotal = base + 2\nprint('hi')\ntotal")
    assert (ran.value, ran.stdout, ran.stderr) == ("42", "hi\n", "")
    assert kernel.run("total, _").value == "(42, 42)"
    assert outcomes(board) == [("Why is $base {base} 'off'?", "completed", "42")]


def test_the_task_is_in_progress_while_the_cell_runs(kernel):
    assert "in progress  Look" in kernel.run("%%task Look\n%task list").stdout


def test_only_a_number_or_a_string_becomes_the_result(kernel, board):
    assert kernel.run("%%task List\n[1, 2]").value == "[1, 2]"
    assert kernel.run("%%task Quiet\n1;").value is None
    assert outcomes(board) == [("List", "completed", None), ("Quiet", "completed", None)]


def test_a_table_or_an_array_is_kept(kernel, board):
    kernel.run("%%task Table\nimport pandas as pd\ntable = pd.DataFrame({'n': [7, 8]})\ntable")
    kernel.run("%%task Array\ntable.values")
    table, array = board.results.value
    assert (table.n.tolist(), array.tolist()) == ([7, 8], [[7], [8]])
    assert board["Table"].result == "DataFrame 2 × 1"


@pytest.mark.parametrize("end", ["", ";", "\nplt.show()", "\nplt.gcf()", "\n{'r': 1}", "\n'Done'"])
def test_the_figure_that_it_drew_is_kept(kernel, board, end):
    need_module("matplotlib")
    kernel.run(f"%%task Plot\nimport matplotlib.pyplot as plt\nplt.plot([1, 2]){end}")
    kernel.run("%%task Next\n1")
    assert board["Plot"].data["figure"].startswith(b"\x89PNG")
    assert (board["Plot"].data.get("r"), board["Next"].data) == (1 if "{" in end else None, None)


def test_top_level_await(kernel, board):
    assert kernel.run("%%task Wait\nimport asyncio\nawait asyncio.sleep(0, 'up')").value == "'up'"
    assert outcomes(board) == [("Wait", "completed", "up")]


@pytest.mark.parametrize("second", ["x = 1", "await __import__('asyncio').sleep(0)"])
def test_an_error_has_its_normal_traceback_and_stops_run_all(kernel, board, second):
    failed, after = kernel.run_all(f"%%task Divide\n{second}\n1 / 0", "%task add Never")
    assert (failed.error, after.status) == ("ZeroDivisionError", "aborted")
    (traceback,) = failed.tracebacks
    assert "-> 3 1 / 0" in traceback
    assert "nbtasks" not in traceback
    assert outcomes(board) == [("Divide", "failed", "ZeroDivisionError: division by zero")]


def test_a_syntax_error_fails_the_task(kernel, board):
    assert kernel.attempt("%%task Typo\ndef (").error == "SyntaxError"
    assert board["Typo"].result.startswith("SyntaxError")


@pytest.mark.parametrize("sleep", SLEEPS)
def test_interrupting_pauses(kernel, board, sleep):
    # The timer speaks only once the cell is asleep, so the interrupt cannot land before that.
    announce = "import threading; threading.Timer(0.2, lambda: print('asleep', flush=True)).start()"
    request = kernel.send(f"%%task Long\n{announce}\n{sleep}")
    kernel.wait_for_print("asleep")
    kernel.interrupt()
    assert kernel.collect(request).status == "error"
    assert outcomes(board) == [("Long", "paused", None)]


def test_running_it_again_is_a_new_attempt(kernel, board):
    kernel.attempt("%%task Fit\nmodel")
    kernel.run("%%task Fit\nmodel = 1")
    assert (outcomes(board), board["Fit"].attempts) == ([("Fit", "completed", None)], 2)


def test_a_task_that_another_process_holds_is_not_run(kernel, board):
    with board.track("Fit"):
        refused, after = kernel.run_all("%%task Fit\nprint('ran')", "1")
    assert (refused.stdout, refused.tracebacks, after.status) == ("", [], "aborted")
    assert refused.stderr.count("\n") == 1
    assert "is held by process" in refused.stderr
    assert kernel.run("print('next')").stdout == "next\n"


def test_without_a_subject_it_is_not_run(kernel):
    ran = kernel.attempt("%%task\nprint('ran')")
    assert (ran.status, ran.stdout) == ("error", "")
    assert "The subject is empty" in ran.stderr


@pytest.mark.parametrize(
    "header", ["%%task A\n%%time", "%%time\n%%task A", "%%task A\n%%capture", "%%capture\n%%task A"]
)
def test_it_stacks_with_other_cell_magics(kernel, board, header):
    kernel.run(f"{header}\nx = 1")
    assert (board["A"].status, kernel.run("x").value) == ("completed", "1")
    kernel.attempt(f"{header}\n1 / 0")
    assert (board["A"].status, board["A"].attempts) == ("failed", 2)


def test_blank_lines_windows_line_ends_and_a_plan(kernel):
    kernel.run("\n\n%%task Fit it --plan other \r\nx = 1\r\n")
    assert "completed  Fit it\n" in kernel.run("%task list --plan other").stdout


def test_it_works_in_a_notebook_exported_to_a_script(kernel, board):
    kernel.run("get_ipython().run_cell_magic('task', 'Export', 'y = 7')")
    assert (kernel.run("y").value, board["Export"].status) == ("7", "completed")


def test_a_console_waits_for_the_body(kernel):
    assert kernel.is_complete("%%task Fit\nx = 1") == "incomplete"


def test_the_table_under_a_panel_ends_on_the_outcome(kernel):
    kernel.run("%tasks")
    kernel.run("%%task Fit\npass")
    shown = "from nbtasks.notebook.panel import open_panels; [p._frame for p in open_panels]"
    assert '"status":"completed"' in kernel.run(shown).value


def test_an_error_that_cannot_be_shown_still_fails_the_task(kernel, board):
    kernel.run("class Unprintable(Exception):\n    __str__ = None")
    kernel.attempt("%%task Load\nraise Unprintable")
    assert board["Load"].status == "failed"


ASKING = """
import asyncio, httpx
from concurrent.futures import ThreadPoolExecutor
reply = {"model": "gpt-4o", "choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 1}}
client = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, json=reply)))
pool, go = ThreadPoolExecutor(), asyncio.Event()

def ask():
    body = {"model": "gpt-4o", "messages": []}
    return client.post("http://model/v1/chat/completions", json=body).status_code

async def ask_later():
    await go.wait()
    return ask()
"""


@pytest.mark.parametrize("sleep", SLEEPS)
def test_the_stop_button_under_a_budget_ends_the_cells_requests_and_no_others(kernel, sleep):
    kernel.run(ASKING)
    start = "late = asyncio.ensure_future(ask_later()); pool.submit(ask).result(); print('going')"
    running = kernel.send(f"%%task Ask --budget 5\n{start}\n{sleep}")
    kernel.wait_for_print("going")
    kernel.interrupt()
    kernel.collect(running)
    assert (
        "ended early" in kernel.run("go.set(); await asyncio.wait([late]); late.exception()").value
    )
    for start in ("", "await asyncio.sleep(0)\n", "%%task Next --budget 5\n"):
        assert kernel.run(f"{start}ask(), pool.submit(ask).result()").value == "(200, 200)"
