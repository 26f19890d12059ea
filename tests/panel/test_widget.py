"""The widget in a real kernel and in terminal IPython, with no browser."""

import json
import subprocess
import sys

import pytest
import traitlets

from nbtasks import Board, TaskPanel
from tests.support.browser import PATIENCE
from tests.support.needs import need_module
from tests.support.panel import BLOCK, HOSTILE, HOSTILE_AS_SHOWN, add_all

pytestmark = pytest.mark.slow

WIDGET = "application/vnd.jupyter.widget-view+json"
CENSUS = """
import gc, os, psutil, threading
from ipywidgets.widgets import widget

# The second is where ipywidgets 7 keeps them.
widgets = widget._instances if hasattr(widget, "_instances") else widget.Widget.widgets

def census():
    gc.collect()
    shell = get_ipython()
    threads = [t.name for t in threading.enumerate() if t.name.startswith("nbtasks")]
    files = [f.path for f in psutil.Process().open_files() if f.path.endswith(".sqlite3")]
    return threads, files, len(widgets), len(shell.events.callbacks["post_run_cell"])
"""


class Kernel:
    def __init__(self, client):
        self.client = client

    def run(self, code):
        """The messages that the cell sent."""
        sent = []
        reply = self.client.execute_interactive(code, output_hook=sent.append, timeout=PATIENCE)
        assert reply["content"]["status"] == "ok", reply["content"]
        return sent

    def printed(self, code):
        return "".join(m["content"]["text"] for m in self.run(code) if m["msg_type"] == "stream")

    def shown(self, code):
        return [m["content"]["data"] for m in self.run(code) if m["msg_type"] == "display_data"]

    def message(self, comm_id, request):
        data = {"method": "custom", "content": request}
        return self.client.session.msg("comm_msg", {"comm_id": comm_id, "data": data})

    def next_answer(self):
        while True:
            data = self.client.get_iopub_msg(timeout=PATIENCE)["content"].get("data", {})
            if data.get("method") == "custom":
                return json.loads(data["content"]["answer"])


@pytest.fixture
def kernel(project):
    need_module("ipykernel")
    manager, client = need_module("jupyter_client.manager").start_new_kernel(cwd=project)
    yield Kernel(client)
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_a_first_session_from_loading_to_a_click_and_a_mistake(kernel, board):
    """The smoke test for Colab's IPython, ipykernel and ipywidgets, on which CI also runs it."""
    kernel.run("%load_ext nbtasks")
    kernel.run("%%task Load\n250")
    view, table = kernel.shown("%tasks")
    assert "1 of 1 done" in table["text/plain"]
    request = {"rid": "1", "type": "add", "plan": "main", "text": "Fit"}
    kernel.client.shell_channel.send(kernel.message(view[WIDGET]["model_id"], request))
    assert kernel.next_answer()["rid"] == "1"
    assert [(task.subject, task.result) for task in board] == [("Load", "250"), ("Fit", None)]

    code = "import nbtasks\nnbtasks.Board()['Nope']"
    reply = kernel.client.execute_interactive(code, output_hook=id, timeout=PATIENCE)["content"]
    assert reply["traceback"][0].startswith("TaskNotFound: ")
    assert reply["traceback"][1:] == ["  Line 2: nbtasks.Board()['Nope']"]


def test_a_panel_in_a_layout_or_closed_leaves_its_table(kernel, board):
    board.add("Load")
    kernel.run("import ipywidgets, nbtasks; panel = nbtasks.TaskPanel(nbtasks.Board())")
    for code in ("ipywidgets.VBox([panel])", "panel.close(); panel"):
        assert "0 of 1 done" in kernel.shown(code)[-1]["text/plain"], code


def test_showing_a_board_again_and_reloading_leak_nothing(kernel, board):
    board.add("Load")
    kernel.run(f"{CENSUS}\n%load_ext nbtasks")
    first = kernel.shown("%tasks")[0][WIDGET]
    once = kernel.printed("print(census())")
    assert once.startswith("(['nbtasks-panel']")
    shown = kernel.shown("for _ in range(100):\n    %tasks")
    assert [data[WIDGET] for data in shown if WIDGET in data] == [first] * 100
    assert kernel.printed("print(census())") == once
    kernel.run("for _ in range(10):\n    %reload_ext nbtasks\n    %tasks")
    assert kernel.printed("print(census())") == once
    kernel.run("%unload_ext nbtasks")
    assert kernel.printed("print(census())") == "([], [], 0, 0)\n"


def test_new_boards_and_new_panels_cannot_pile_up_threads(kernel):
    kernel.run(f"{CENSUS}\nfrom nbtasks import Board, TaskPanel")
    kernel.run("for _ in range(30): TaskPanel(Board())")
    assert kernel.printed("print(len(census()[0]))") == "1\n"
    kernel.run("for _ in range(30): display(Board(':memory:'))")
    assert kernel.printed("print(len(census()[0]))") == "17\n"


def test_the_tap_takes_only_signed_messages_once_and_can_be_undone(kernel, board, project):
    if need_module("ipykernel").version_info < (7,):
        pytest.skip("ipykernel 6 has no thread to tap")
    code = "import os, time, nbtasks\npanel = nbtasks.TaskPanel(nbtasks.Board())"
    comm_id = kernel.printed(f"{code}\nprint(panel.model_id)").strip()
    client = kernel.client
    client.execute(BLOCK)

    def add(subject):
        request = {"rid": subject, "type": "add", "plan": "main", "text": subject}
        return kernel.message(comm_id, request)

    stranger = need_module("jupyter_client.session").Session(key=b"another key")
    stranger.send(client.shell_channel.socket, add("Forged"))
    twice = add("Load")
    for message in (twice, twice, add("Fit")):
        client.shell_channel.send(message)
    assert [kernel.next_answer()["rid"] for _ in range(2)] == ["Load", "Fit"]
    (project / "go").touch()

    kernel.run("panel.close(); kernel = get_ipython().kernel")
    restored = "kernel.shell_stream._recv_callback == kernel.shell_channel_thread_main"
    assert kernel.printed(f"print({restored})") == "True\n"
    assert [task.subject for task in board] == ["Load", "Fit"]


def test_a_tight_loop_is_coalesced_and_its_last_state_is_sent(kernel):
    kernel.run("import nbtasks, time; board = nbtasks.Board(':memory:'); board")
    sent = kernel.run(
        "began = time.monotonic()\n"
        "for n in range(1500): board.add(f'Step {n}')\n"
        "print(time.monotonic() - began)"
    )
    seconds = float("".join(m["content"]["text"] for m in sent if m["msg_type"] == "stream"))
    frames = [m["content"]["data"]["state"]["_frame"] for m in sent if m["msg_type"] == "comm_msg"]
    assert len(frames) <= 10 * seconds + 3
    assert json.loads(frames[-1])["page"]["total"] == 1500
    table = [m["content"]["data"] for m in sent if m["msg_type"] == "update_display_data"][-1]
    assert table["text/plain"].startswith("Tasks: 0 of 1,500 done")
    assert "And 1,400 more." in table["text/html"]


def test_a_board_that_does_not_answer_holds_up_no_cell(kernel, board, project):
    fcntl = need_module("fcntl")
    board.add("Load")
    kernel.run("import nbtasks; nbtasks.Board()")
    with open(project / ".nbtasks" / "lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert [kernel.printed(f"print({n})") for n in (1, 2)] == ["1\n", "2\n"]


def test_terminal_ipython_gets_inert_text_and_loads_no_widget(board):
    if need_module("IPython").version_info < (8,):
        pytest.skip("in a terminal, IPython 7 lets no object display itself")
    board.complete(board.add("Load"), "250 rows")
    board.add(HOSTILE)
    code = "import nbtasks, sys; display(nbtasks.Board()); print('anywidget' in sys.modules)"
    command = [sys.executable, "-m", "IPython", "--colors=nocolor", "--no-term-title", "-c", code]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [" ".join(line.split()) for line in lines[:4]] == [
        "Tasks: 1 of 2 done",
        "Id Status Task Result or note",
        "1 ✓ Completed Load 250 rows",
        f"2 ○ Pending {HOSTILE_AS_SHOWN}",
    ]
    assert lines[-1] == "False"


def test_selection_is_the_selected_row_of_any_plan(board, project):
    add_all(board, "Load", "Fit")
    Board(project, plan="etl").add("Copy")
    board.delete("Fit")
    panel = TaskPanel(board)
    try:
        for selected, subjects in [
            ("", []),
            ("1", ["Load"]),
            ("2", []),
            ("3", ["Copy"]),
            ("9", []),
        ]:
            panel.selected = selected
            assert list(panel.selection["subject"]) == subjects
            assert panel.selection.dtypes.equals(board.tasks.dtypes)
        with pytest.raises(traitlets.TraitError):
            panel.selected = ["1"]
    finally:
        panel.close()
