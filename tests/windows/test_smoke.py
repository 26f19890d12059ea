"""Each part once, with nothing that only POSIX has. `test_wine.py` runs this under wine too."""

import json
import stat
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from math import factorial
from multiprocessing import get_context

import pytest

from nbtasks import Board, read_logs
from nbtasks.board.system import native
from nbtasks.core.files import atomic_write
from nbtasks.logs.reading import workers
from nbtasks.samples import write_logs
from tests.support.hooks import NBTASKS, Session, as_a_process, statuses
from tests.support.kernel import Kernel
from tests.support.processes import is_gone, python_process, run_python, wait_for
from tests.support.task_file import TaskFile

TEXT = "修复 é ✓"
# Ends by itself, should a test fail before it lets it go.
UNTIL_GO = """
import os, time
for _ in range(6000):
    os.path.exists("go") or time.sleep(0.05)
"""


def only_windows(test):
    skip = pytest.mark.skipif(sys.platform != "win32", reason="it tests rules of Windows")
    return pytest.mark.windows(skip(test))


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "Zoë's 项目 (1)" / ".git").mkdir(parents=True)
    monkeypatch.chdir(folder.parent)
    return folder.parent


@pytest.fixture
def board(project):
    return Board(project)


def script(project, code):
    (project / "script.py").write_text(code, "utf-8")
    return [sys.executable, "script.py"]


def at_once(code, count):
    """Run `code` in several processes, each with its number, and return what they print."""
    with ExitStack() as stack:
        program = f"print(); input(); number = sys.argv[1]\n{code}"
        pool = [stack.enter_context(python_process(program, n)) for n in range(count)]
        for process in pool:
            process.stdout.readline()
        for process in pool:
            print(file=process.stdin, flush=True)
        printed = [process.stdout.read() for process in pool]
        assert [process.wait() for process in pool] == [0] * count
    return printed


def test_a_board_and_its_file_as_notepad_saves_it(board, project):
    board.add(TEXT)
    file = TaskFile(project)
    file.save(file.read().replace("⏳ 待办", "✅ 完成").replace("\n", "\r\n").encode("utf-8-sig"))
    board.add("b")
    assert [(task.subject, task.status) for task in board] == [
        (TEXT, "completed"),
        ("b", "pending"),
    ]
    assert (file.read(), list(file.folder.glob(".*"))) == (board.brief(), [])


def test_a_read_only_task_file_does_not_block_later_writes(board, project):
    file = TaskFile(project)
    board.add("a")
    file.path.chmod(stat.S_IREAD)
    board.add("b")
    board.add("c")
    assert (file.read(), list(file.folder.glob(".*"))) == (board.brief(), [])


def test_a_write_waits_for_a_reader(project):
    (path := project / "report.html").write_bytes(b"old")
    with atomic_write(path, durable=False) as file:
        file.write(b"new")
        threading.Timer(0.1, path.open("rb").close).start()
    assert path.read_bytes() == b"new"


@only_windows
def test_a_save_that_is_under_way_is_seen(project):
    path = project / "tasks.md"
    assert not native.is_being_written(str(path))
    with path.open("wb"):
        assert native.is_being_written(str(path))
    with path.open("rb"):
        assert not native.is_being_written(str(path))


def test_processes_claim_each_task_once_and_a_killed_one_lets_go(board):
    ids = [board.add(f"t{number}").id for number in range(20)]
    with python_process("Board().claim(); print(); input()") as holder:
        holder.stdout.readline()
        assert board["t0"].status == "in_progress"
    code = "board = Board()\nfor task in iter(board.claim, None): print(board.complete(task).id)"
    assert sorted("".join(at_once(code, 3)).split(), key=int) == ids


def test_a_map_on_processes(board):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        frame = board.map(factorial, [3, -1], executor=pool)
    assert frame.status.tolist() == ["completed", "failed"]


@pytest.mark.parametrize("form", [list, native.quote_command], ids=["list", "shell"])
def test_a_jobs_output_and_exit_code(board, project, form):
    task = board.launch("a", form(script(project, f"print({TEXT!r}); raise SystemExit(3)")))
    wait_for(lambda: board[task].finished_at)
    assert (board[task].status, board[task].result) == ("failed", f"Exit code 3: {TEXT}")


def test_stop_ends_a_job_and_its_child(board, project):
    child = [sys.executable, "-c", UNTIL_GO]
    code = f"import subprocess; print((child := subprocess.Popen({child})).pid); child.wait()"
    board.launch("a", native.quote_command(script(project, code)))
    pid = int(wait_for(lambda: board.output("a").endswith("\n") and board.output("a")))
    task = board.stop("a")
    assert (task.status, is_gone(pid), is_gone(task.jobs[0].pid)) == ("failed", True, True)


def test_a_check_refuses_with_its_output(board, project):
    board.add("a", check=native.quote_command(script(project, f"raise SystemExit({TEXT!r})")))
    code = """
        from nbtasks import NbtasksError
        os.environ["NBTASKS_ROLE"] = "agent"
        try:
            Board().complete(Board().start("a"))
        except NbtasksError as error:
            print(ascii(str(error)))
    """
    assert ascii(TEXT)[1:-1] in run_python(code)
    assert board["a"].status == "in_progress"


def test_logs_with_a_worker(project, monkeypatch):
    folder = write_logs()
    here, decode_file = [], workers.decode_file
    with monkeypatch.context() as patch:
        patch.setattr(workers, "process_count", lambda sizes: 1)
        alone = read_logs(folder, cache=False)
    monkeypatch.setattr(workers, "BYTES_EACH", 1)
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    monkeypatch.setattr(workers, "decode_file", lambda p: here.append(p) or decode_file(p))
    logs = read_logs(folder, cache=False)
    assert (len(logs.sessions), len(logs.problems)) == (7, 0)
    assert logs.tool_calls.equals(alone.tool_calls)
    assert len(here) < len(list(folder.rglob("*.jsonl")))


def test_a_hook_mirrors_a_task_and_delivers_a_note(project):
    session = Session(project, send=as_a_process)
    session.create(TEXT)
    session.update(1, status="in_progress")
    assert statuses(project) == [(TEXT, "in_progress")]
    session.board.note(TEXT, "轻一点")
    assert "轻一点" in session.tool("PowerShell", {"command": "dir"}, {"stdout": ""})


def test_parallel_hooks_lose_no_record(project):
    code = """
from nbtasks.claude_code.hook_log import HookLog
from nbtasks.board.location import locate
for call in range(100):
    HookLog(locate(None), "one").append({"call": f"{number}.{call}", "text": "x" * 9000}, None)
"""
    at_once(code, 3)
    lines = (project / ".nbtasks/hooks/one.jsonl").read_bytes().splitlines()
    assert len({json.loads(line)["payload"]["call"] for line in lines if line}) == 300


def test_the_command_line_writes_utf8_to_a_pipe(board):
    assert TEXT in subprocess.check_output([*NBTASKS, "add", TEXT]).decode()
    printed = subprocess.check_output([*NBTASKS, "brief"]).decode()
    assert printed.splitlines() == board.brief().splitlines()


@only_windows
def test_a_backslash_in_a_command_is_part_of_a_path():
    words = native.split_command(r'--add-dir C:\data "D:\my files\" #1')
    assert words == ["--add-dir", "C:\\data", "D:\\my files\\", "#1"]


def test_a_magics_job_outlives_the_kernel(board, project):
    command = native.quote_command(script(project, f"{UNTIL_GO}print('done')"))
    with Kernel(project) as kernel:
        kernel.run("%load_ext nbtasks")
        kernel.run(f"%task launch {TEXT} -- {command}")
        kernel.restart()
    assert board[TEXT].jobs[0].state == "running"
    (project / "go").touch()
    assert wait_for(lambda: board[TEXT].result) == "Exit code 0: done"
