import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from nbtasks import Board, NbtasksError
from nbtasks.board.system import native
from nbtasks.core.errors import NbtasksWarning
from tests.support.processes import run_python

# Root may write anywhere, so the child gives that up once it has loaded what it needs.
AS_A_USER = """
    import importlib, pkgutil, difflib, errno, ctypes, nbtasks.board
    for module in pkgutil.walk_packages(nbtasks.board.__path__, "nbtasks.board."):
        if not module.name.endswith(("windows", "postgres")):
            importlib.import_module(module.name)
    if os.geteuid() == 0:
        os.setuid(65534)
    board = Board(sys.argv[1])
    print([(task.subject, task.interrupted) for task in board])
    try:
        board.add("new")
    except nbtasks.NbtasksError as error:
        print(error)
"""


@pytest.fixture
def store(project):
    Board().add("a")
    return project / ".nbtasks" / "board.sqlite3"


@pytest.mark.parametrize("has_board", [False, True])
def test_a_read_only_folder_can_be_read_and_names_the_cause_on_a_write(has_board):
    with tempfile.TemporaryDirectory() as folder:
        if has_board:
            run_python("b = Board(sys.argv[1]); b.add('a'); b.claim()", folder)
        subprocess.run(["chmod", "-R", "a+rX,a-w", folder], check=True)
        tasks, error = run_python(AS_A_USER, folder).splitlines()
    assert tasks == ("[('a', True)]" if has_board else "[]")
    assert "read-only" in error


def test_a_full_disk_gives_a_clear_error_and_the_old_state(store, file):
    before = file.read()
    error = run_python(
        """
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
        try:
            Board().note("a", "x" * 500_000)
        except Exception as error:
            print(type(error).__name__, error)
        """,
        store.stat().st_size,
    )
    assert error.startswith("StoreError")
    assert "disk may be full" in error
    assert (Board()["a"].notes, file.read()) == ((), before)


@pytest.mark.parametrize("damage", [lambda data: b"junk" * 999, lambda data: data[:9000]])
def test_a_damaged_store_is_named_and_left_as_it_is(store, damage):
    store.write_bytes(damaged := damage(store.read_bytes()))
    for call in (list, lambda board: board.add("b")):
        with pytest.raises(NbtasksError, match=r"board\.sqlite3 is damaged.*Move it away"):
            call(Board())
    assert store.read_bytes() == damaged
    store.rename(store.with_suffix(".bad"))
    assert run_python("print(Board().add('b').id, len(Board()))") == "2 2"


def test_a_newer_format_is_refused_untouched(store):
    with closing(sqlite3.connect(store)) as db:
        db.execute("PRAGMA user_version = 4")
    before = store.read_bytes()
    with pytest.raises(NbtasksError, match=r"format version 4.*Upgrade"):
        Board().add("b")
    assert store.read_bytes() == before


def test_a_store_removed_under_an_open_board_is_noticed(project):
    board = Board()
    board.add("a")
    shutil.rmtree(project / ".nbtasks")
    with pytest.warns(NbtasksWarning, match="was removed"):
        board.add("b")
    assert run_python("print(*[task.subject for task in Board()])") == "a b"


def test_a_network_file_system_is_warned_of(project, monkeypatch):
    assert not native.is_on_network(os.devnull)
    monkeypatch.setattr(native, "is_on_network", lambda path: True)
    with pytest.warns(NbtasksWarning, match="network file system"):
        Board().add("a")


def test_windows_has_a_counterpart_for_every_posix_name():
    import ast

    def signatures(name):
        tree = ast.parse(Path(native.__file__).with_name(name).read_text())
        functions = (node for node in tree.body if isinstance(node, ast.FunctionDef))
        return {f.name: ast.unparse(f.args) for f in functions if not f.name.startswith("_")}

    assert signatures("windows.py") == signatures("posix.py")
