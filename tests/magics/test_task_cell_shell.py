"""`%%task` cells that run shell commands."""

from tests.support.browser import wait_until


def test_any_failed_command_fails_the_task(kernel, board):
    bodies = ["!exit 3", "%%capture\n!exit 3", "!exit 3\nx = 1", "!exit 3\n!exit 4\n!true"]
    bodies += ["for code in (0, 3, 0):\n    !exit {code}", "%time !exit 3\n%time 1", "helper(3)"]
    kernel.run("def helper(local):\n    !exit {local}")
    for number, body in enumerate(bodies):
        kernel.attempt(f"%%task Cell {number}\n{body}")
    assert [(task.status, "exit code 3" in task.result) for task in board] == [("failed", True)] * 7
    assert board["Cell 3"].result == "ShellCommandFailed: exit code 3 from: exit 3"
    ran = kernel.attempt("%%task Told\n!exit 3\nx = 1")
    assert "'Told' failed: exit code 3 from: exit 3" in ran.stderr


def test_a_command_of_an_earlier_cell_or_one_that_may_fail_does_not(kernel, board):
    kernel.run("!exit 3")
    ran = kernel.run("%%task Next\nprint(_exit_code)\nfiles = !ls\n%pwd\n!false || true")
    assert (ran.stdout, board["Next"].status) == ("3\n", "completed")


def test_stopping_a_command_pauses_the_task(kernel, board, project):
    for name, start in (("one", "!"), ("two", "%%bash\n")):
        request = kernel.send(f"%%task {name}\n{start}touch {name}; sleep 600")
        wait_until((project / name).exists)  # IPython 7 prints nothing until `%%bash` ends.
        kernel.interrupt()
        kernel.collect(request)
        assert board[name].status == "paused"
