import subprocess
import sys

import pytest

from tests.support.kernel import Kernel
from tests.support.processes import wait_for

pytestmark = pytest.mark.slow

PLAN = "%%tasks\nLoad\nFit\nPlot"
LOOP = """
import time
from nbtasks import Board, PlanTools

tools = PlanTools(Board())
while task := tools.get_next_pending_task():
    print(task["name"], flush=True)
    if task["name"] == {hang!r}:
        time.sleep(600)
    tools.update_task_status(task["name"], "completed", "fine")
"""
HOOKS = """
import threading
shell = get_ipython()
print([len(hooks) for hooks in (
    shell.input_transformers_cleanup, shell.input_transformer_manager.token_transformers,
    shell.ast_transformers, shell.Completer.custom_matchers,
    *shell.events.callbacks.values(), *shell.magics_manager.magics.values(),
    [part for part in shell.configurables if "Task" in type(part).__name__],
    [thread for thread in threading.enumerate() if "nbtasks" in thread.name],
)])
"""


def test_a_killed_kernel_resumes_at_the_interrupted_task(project, board):
    with Kernel(project) as kernel:
        kernel.run_all("%load_ext nbtasks", PLAN)
        kernel.send(LOOP.format(hang="Fit"))
        kernel.wait_for_print("Fit")
        kernel.kill()
        loaded, _, loop = kernel.run_all("%load_ext nbtasks", PLAN, LOOP.format(hang=None))
    assert loaded.stdout.splitlines()[:3] == [
        "main: 1 of 3 done",
        "  2  interrupted  Fit",
        "  3  pending      Plot",
    ]
    assert loop.stdout == "Fit\nPlot\n"
    assert [(task.status, task.attempts) for task in board] == [("completed", n) for n in (1, 2, 1)]


def test_a_restart_keeps_progress_and_a_killed_cell_is_interrupted(project, board):
    with Kernel(project) as kernel:
        kernel.run_all("%load_ext nbtasks", PLAN, "%task done 1")
        kernel.restart()
        kernel.run_all("%load_ext nbtasks", PLAN)
        assert [task.status for task in board] == ["completed", "pending", "pending"]
        kernel.send("%%task Plot\nprint('on', flush=True); __import__('time').sleep(600)")
        kernel.wait_for_print("on")
        kernel.kill()
        assert board["Plot"].interrupted
        kernel.run_all("%load_ext nbtasks", "%%task Plot\npass")
    assert (board["Plot"].status, len(board)) == ("completed", 3)


def test_after_a_plain_import_the_magics_say_how_to_load_them(project, board):
    with Kernel(project) as kernel:
        kernel.run("get_ipython().register_magic_function(print, magic_name='task_logs')")
        kernel.run("from nbtasks import Board")
        for cell in ("%task add Fit", "%tasks", "%%task Fit\n1 + 1", "%%tasks\nFit"):
            assert "Run `%load_ext nbtasks` first" in kernel.attempt(cell).stderr
        kernel.run("tasks: list[int] = [1]")
        assert kernel.run("tasks[0]").value == "1"
        assert kernel.run("%task_logs theirs").stdout == "theirs\n"
        kernel.run_all("%load_ext nbtasks", "%task add Plot")
    assert [task.subject for task in board] == ["Plot"]


def test_loading_is_light_and_creates_nothing_and_unloading_leaves_nothing(project):
    with Kernel(project) as kernel:
        before = kernel.run(HOOKS).stdout
        loaded = kernel.run("%load_ext nbtasks")
        assert (loaded.stdout, loaded.stderr) == ("", "")
        assert [path.name for path in project.iterdir()] == [".git"]
        kernel.run(PLAN)
        assert "3 unfinished tasks" in kernel.run("%reload_ext nbtasks").stdout
        heavy = {"pandas", "pyarrow", "anywidget", "ipywidgets", "nbtasks.meter"}
        assert kernel.run(f"{heavy} & set(__import__('sys').modules)").value == "set()"
        kernel.run("import anywidget")  # It adds hooks and a magic of its own.
        kernel.run("%unload_ext nbtasks")
        assert kernel.run(HOOKS).stdout == before
        for _ in range(3):
            kernel.run_all("%reload_ext nbtasks", "%tasks", "%%task Fit\npass")
        kernel.run("%unload_ext nbtasks")
        wait_for(lambda: kernel.run(HOOKS).stdout == before)  # A hold's thread ends by itself.
        assert kernel.attempt("%%task Fit\npass").error == "UsageError"


def test_a_long_backlog_is_counted_with_running_work_first(kernel, board):
    for number in range(15):
        board.add(f"Step {number}")
    board.start("Step 14")
    lines = kernel.run("%reload_ext nbtasks").stdout.splitlines()
    assert lines[1] == "  15  in progress  Step 14"
    assert lines[11:] == ["15 unfinished tasks, 10 of them shown. See them all with: %tasks"]


def test_a_damaged_board_does_not_stop_the_loading(kernel, project):
    (project / ".nbtasks").mkdir()
    (project / ".nbtasks/board.sqlite3").write_bytes(b"not a database" * 100)
    assert kernel.run("%reload_ext nbtasks").stderr.count("\n") == 1
    kernel.run("board = %task use main --board :memory:\n%task add Load")


def test_a_question_in_the_loading_cell_is_not_lost_silently(kernel, board):
    kernel.run("%unload_ext nbtasks")
    cell = "%load_ext nbtasks\n%task add why is it slow?"
    assert "Run this cell again" in kernel.run(cell).stderr
    assert kernel.run(cell).stderr == ""
    assert "why is it slow?" in board


def test_terminal_ipython_gets_text(project):
    (project / "plan.ipy").write_text("%task add Is it late?\n%tasks\n")
    command = [sys.executable, "-m", "IPython", "--ext=nbtasks", "plan.ipy"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Pending  Is it late?" in printed


def test_magics_are_a_person_even_in_a_kernel_that_an_agent_started(project, board):
    with Kernel(project) as kernel:
        kernel.run("import os; os.environ['CLAUDECODE'] = '1'")
        kernel.run_all("%load_ext nbtasks", PLAN, "%task pause Load", "%task pause Fit")
        refused = kernel.attempt("from nbtasks import Board; Board().start('Load')")
        assert refused.error == "Refused"
        kernel.run_all("%task done Load", "%%task Fit\n1 + 1")
    assert [task.status for task in board] == ["completed", "completed", "pending"]
