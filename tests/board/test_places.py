"""A board in a moved, copied, shared or renamed place, and cells that are run again."""

import os
import shutil
import subprocess
import sys
import tempfile
from datetime import UTC, datetime

import psutil
import pytest

from nbtasks import Board, NbtasksError, PlanTools
from nbtasks.board.feed import Feed
from nbtasks.board.locks import FolderLock
from tests.support.needs import lacking, need_program
from tests.support.processes import is_gone, run_python, wait_for

UNTIL_GO = "for i in $(seq 1200); do test -e go && break; sleep 0.05; done"
NEW_HOST = "real = os.uname(); os.uname = lambda: os.uname_result((real[0], 'new', *real[2:]))\n"


def git(*words):
    command = [need_program("git"), "-c", "user.name=a", "-c", "user.email=a@b", *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_reads_work_where_locks_are_byte_ranges_as_on_nfs(project):
    code = "import fcntl; fcntl.flock = fcntl.lockf; Board().add('a'); print(Board()['1'].subject)"
    assert run_python(code) == "a"


def test_the_last_change_to_the_journal_is_flushed(project):
    calls = "trace=fsync,fdatasync,unlink,unlinkat,pwrite64"
    code = "import nbtasks; nbtasks.Board().add('a')"
    command = [need_program("strace"), "-y", "-e", calls, sys.executable, "-c", code]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split("\n")
    last = max(n for n, line in enumerate(lines) if "-journal" in line and "sync(" not in line)
    assert "sync(" in lines[last + 1]


def test_a_worktree_uses_the_main_board_until_it_has_its_own(project, monkeypatch):
    git("init", ".")
    Board().add("a")
    git("add", "memory")
    git("commit", "-m", "one")
    git("worktree", "add", "--detach", tree := project / "a tree")
    monkeypatch.chdir(tree / "memory")
    assert Board().location == str(project)
    Board(tree).add("b")
    assert Board().location == str(tree)


def test_git_ignores_the_installed_settings(project):
    git("init", ".")
    subprocess.run([sys.executable, "-m", "nbtasks", "install", "claude-code"], check=True)
    assert (project / ".claude/settings.local.json").exists()
    assert git("status", "--short") == ""


def test_a_job_follows_a_rename_and_is_not_a_copys_to_stop(project):
    Board(project / "old").launch("a", UNTIL_GO)
    moved = (project / "old").rename(project / "new")
    shutil.copytree(moved, project / "copy")
    with pytest.raises(NbtasksError, match="is a copy"):
        Board(project / "copy").stop("a")
    (project / "go").touch()
    wait_for(lambda: "✅" in (moved / "memory/tasks.md").read_text())
    assert (Board(moved)["a"].result, (project / "old").exists()) == ("Exit code 0", False)


def test_under_a_new_host_name_a_live_job_can_be_stopped_and_a_dead_one_is_lost(project):
    live, dead = (Board().launch(name, "exec sleep 60").jobs[0].pid for name in "ab")
    for process in (psutil.Process(dead).parent(), psutil.Process(dead)):
        process.kill()
        wait_for(lambda process=process: is_gone(process.pid))
    code = "print([task.jobs[0].state for task in Board()]); Board().stop('a')"
    assert run_python(NEW_HOST + code) == "['running', 'lost']"
    assert is_gone(live)


def test_a_job_is_dated_at_its_exit_however_late_it_is_read(project):
    job = Board().launch("a", "exec sleep 60").jobs[0]
    for process in (psutil.Process(job.pid).parent(), psutil.Process(job.pid)):
        process.kill()
    report = project / f".nbtasks/jobs/{job.session}.json"
    report.write_text('{"exit_code": 0}')
    ended = datetime.fromtimestamp(report.stat().st_mtime, UTC)
    assert Board()["a"].finished_at == ended


def test_two_users_of_one_group_share_a_board(project):
    if os.geteuid():
        lacking("only root can act as two users")
    code = """
        from nbtasks.claude_code.hook_log import HookLog
        from nbtasks.board.location import Location
        for name in "ab":  # Imports all that is needed, while it can be read.
            Board().complete(Board().add(name))
        os.setgroups([50000]), os.setuid(int(sys.argv[2])), os.umask(0o002)
        Board(sys.argv[1]).complete(Board(sys.argv[1]).add(sys.argv[2]))
        HookLog(Location(sys.argv[1]), sys.argv[2]).append({}, None)
    """
    with tempfile.TemporaryDirectory(dir="/tmp") as shared:
        os.chown(shared, 0, 50000)
        os.chmod(shared, 0o2775)
        for user in (50001, 50002):
            run_python(code, shared, user)
        assert [task.status for task in Board(shared)] == ["completed"] * 2


def test_running_again_finds_a_renamed_task(project):
    board = Board()
    board.launch("a", "echo ran >> runs")
    wait_for(lambda: board["1"].finished_at)
    board.update("1", subject="b")
    assert board.launch("a", "echo ran >> runs").id == board.add("a").id == "1"
    with board.track("a"):
        pass
    assert ([task.subject for task in board], (project / "runs").read_text()) == (["b"], "ran\n")


@pytest.mark.parametrize(
    ("given", "subjects"), [("['a', \"b's\"]", ["a", "b's"]), ("[WIP] a", ["[WIP] a"])]
)
def test_a_list_in_pythons_spelling(given, subjects):
    board = Board(":memory:")
    PlanTools(board).add_tasks(given)
    assert [task.subject for task in board] == subjects


def test_everything_behind_a_failed_fan_in_is_stranded(any_board):
    shards = [any_board.add(name) for name in "ab"]
    any_board.add("report", blocked_by=any_board.add("gather", blocked_by=shards))
    for shard in shards:
        any_board.fail(shard)
    causes = {
        key: task.id
        for key, task in Feed(any_board).read(lambda store: store.stranded(None)).items()
    }
    assert causes == {"3": "1", "4": "1"}


def test_a_queued_writer_writes_the_file_even_if_its_own_change_fails(project, monkeypatch):
    board, file = Board(), project / "memory/tasks.md"
    board.add("first")
    with monkeypatch.context() as patch:
        patch.setattr(FolderLock, "is_taken", lambda self: True)
        patch.setattr("nbtasks.board.store.places._FILE_LAG_SECONDS", 60)
        board.add("second")
    assert "second" not in file.read_text()
    with pytest.raises(NbtasksError):
        board.complete("no such task")
    assert "second" in file.read_text()
