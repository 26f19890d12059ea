import json
import os
import signal
import subprocess
import sys

import pytest

from nbtasks import Board, PlanTools, __version__
from nbtasks.commands.dispatch import COMMANDS
from nbtasks.commands.task_verbs import NAMED

HEAVY = {"pandas", "pyarrow", "numpy", "anywidget", "ipywidgets", "IPython", "psutil", "msgspec"}
SLOW = {"dataclasses", "inspect", "subprocess", "logging", "shutil", "wcwidth"}


def imported_by(*arguments, stdin=""):
    code = (
        "import sys; before = set(sys.modules); from nbtasks.cli.main import main; "
        "assert main() == 0; print(*set(sys.modules) - before, file=sys.stderr)"
    )
    command = [sys.executable, "-c", code, *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=True)
    return set(done.stderr.split())


def test_list_loads_nothing_heavy():
    Board().add("Load prices")
    loaded = imported_by("list")
    assert "sqlite3" in loaded
    assert not loaded & (HEAVY | SLOW)


def test_the_hook_loads_no_parser():
    loaded = imported_by("hook", stdin="{}")
    assert "nbtasks.claude_code.hook" in loaded
    assert not loaded & {"argparse", "nbtasks.commands.dispatch", *HEAVY}


@pytest.mark.parametrize("name", [*NAMED, *COMMANDS])
def test_every_command_has_help(nbtasks, name):
    assert name in nbtasks()
    assert nbtasks(name, "--help").startswith("usage: nbtasks ")
    assert nbtasks("help", name) == nbtasks(name, "-h")


def test_version(nbtasks):
    assert nbtasks("--version") == f"nbtasks {__version__}\n"


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "utf-8", "gbk"])
def test_any_terminal_encoding(spawn, encoding):
    Board().add("修复 é 🎉")
    for verb in ("list", "brief", "--help"):
        process = spawn(verb, PYTHONIOENCODING=encoding)
        assert (process.communicate()[1], process.returncode) == (b"", 0)
    printed, _ = spawn("list", "--json", PYTHONIOENCODING=encoding).communicate()
    assert json.loads(printed.decode(encoding))[0]["subject"] == "修复 é 🎉"


def test_arguments_that_are_not_text(spawn):
    assert spawn("add", b"caf\xe9").communicate()[1] == b""
    assert [task.subject for task in Board()] == ["caf\ufffd"]


def test_a_closed_pipe_is_quiet(spawn):
    PlanTools(Board()).add_tasks([f"{number} {'x' * 1000}" for number in range(300)])
    with spawn("list") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_ctrl_c_is_quiet(spawn):
    os.mkfifo("pipe")
    with spawn("restore", "pipe") as process, open("pipe", "wb") as pipe:
        process.send_signal(signal.SIGINT)
        # Closed, in case the signal came just before the program began to wait for it.
        pipe.close()
        assert (process.stderr.read(), process.wait()) == (b"", 130)


def test_a_warning_is_one_line_and_no_failure(nbtasks, project):
    (project / "memory").mkdir()
    (project / "memory/tasks.md").write_text("| Task | Who |\n|---|---|\n| Shop | me |\n")
    code, out, err = nbtasks.attempt("add", "Load")
    assert (code, out, err.count("\n")) == (0, "1  pending  Load\n", 1)
    assert err.startswith("nbtasks: warning: ")


def test_a_damaged_store_names_the_cause(nbtasks, project):
    (project / ".nbtasks").mkdir()
    (project / ".nbtasks/board.sqlite3").write_bytes(b"not a database" * 100)
    assert "board.sqlite3" in nbtasks.error("list")


def test_backup_and_restore(nbtasks, tmp_path):
    Board().note(Board().add("Load"), "Half")
    assert nbtasks("backup", "{b}.jsonl") == "Saved 1 task and 2 events to {b}.jsonl\n"
    assert nbtasks.json("restore", "{b}.jsonl", "--board", tmp_path) == {"tasks": 1, "events": 2}
    assert list(Board(tmp_path)) == list(Board())
    assert "history of its own" in nbtasks.error("restore", "{b}.jsonl")
    assert "Cannot read" in nbtasks.error("restore", "missing.jsonl")
