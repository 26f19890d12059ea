import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from nbtasks import NbtasksError
from nbtasks.board.board import access_of
from nbtasks.board.jobs import control
from tests.support.processes import is_gone, python_process, wait_for

# Ends by itself after a minute, should a test fail before it lets it go.
UNTIL_GO = "echo run >> runs; for i in $(seq 1200); do test -e go && break; sleep 0.05; done"


def finished(board, task):
    return wait_for(lambda: board[task].finished_at and board[task])


@pytest.fixture
def sleeper():
    with subprocess.Popen(["sleep", "120"]) as process:
        yield process
        process.kill()


def test_a_job_outlives_its_launcher_and_finishes_with_nobody_watching(
    board, location, file, project
):
    code = "os.setsid(); Board(sys.argv[1]).launch('Train', sys.argv[2]); print(); input()"
    with python_process(code, location, f"{UNTIL_GO}; echo loss 0.1") as child:
        child.stdout.readline()
        assert psutil.Process(child.pid).children(recursive=True) == []
        os.killpg(child.pid, signal.SIGKILL)
    job = board["Train"].jobs[0]
    assert (job.state, board["Train"].interrupted, board.next()) == ("running", False, None)
    assert f"{job.session} ({job.pid}) on {job.host} — `{job.command}`" in file.read()
    (project / "go").touch()
    wait_for(lambda: "Train ✅ 完成" in file.read())
    assert "loss 0.1" in file.daily_notes()
    assert board["Train"].jobs[0][4:] == ("finished", 0)


def test_the_exit_code_and_the_tail_fail_the_task(any_board):
    program = "print('x\\n' * 99); print('\\x1b[31m1%\\r99%'); raise SystemExit('no GPU')"
    task = finished(any_board, any_board.launch("a", [sys.executable, "-c", program]))
    assert (task.status, task.jobs[0].exit_code) == ("failed", 1)
    assert task.result.startswith("Exit code 1: x")
    assert task.result.endswith("\n99%\nno GPU")
    assert any_board.output("a").count("x\n") == 99


def test_a_missing_program_and_arguments_that_stay_text(board, project):
    assert "No such file" in finished(board, board.launch("a", ["no-such-program"])).result
    finished(board, board.launch("b", ["echo", "$(touch pwned); *"]))
    assert (board.output("b"), (project / "pwned").exists()) == ("$(touch pwned); *\n", False)


def test_running_the_cell_again_starts_no_second_copy(board, location, project):
    code = "sys.stdin.readline(); Board(sys.argv[1]).launch('a', sys.argv[2])"
    with (
        python_process(code, location, UNTIL_GO) as one,
        python_process(code, location, UNTIL_GO) as two,
    ):
        one.stdin.close()
        two.stdin.close()
        board.launch("a", UNTIL_GO)
        assert (one.wait(), two.wait()) == (0, 0)
    with pytest.raises(NbtasksError, match="Stop it first"):
        board.launch("a", "another command")
    (project / "go").touch()
    finished(board, "a")
    assert board.launch("a", UNTIL_GO).status == "completed"
    assert (project / "runs").read_text() == "run\n"


def test_only_the_latest_command_counts_as_already_run(board, project):
    for rate in ("0.1", "0.5", "0.1", "0.1"):
        task = finished(board, board.launch("Train", f"echo {rate} | tee -a runs"))
        board.attach("Train", command="tensorboard")
    assert (project / "runs").read_text().split() == ["0.1", "0.5", "0.1"]
    assert task.result == "Exit code 0: 0.1"


def test_a_job_is_alive_from_the_moment_it_is_on_the_board(board, monkeypatch):
    tell, states = control._Supervisor.tell, []

    def look_first(supervisor, line):
        states.extend(job.state for task in board for job in task.jobs)
        return tell(supervisor, line)

    monkeypatch.setattr(control._Supervisor, "tell", look_first)
    assert (finished(board, board.launch("a", "true")).status, states) == ("completed", ["running"])


def test_after_a_failure_there_is_a_new_attempt(board, project):
    assert finished(board, board.launch("a", "test -e go")).status == "failed"
    (project / "go").touch()
    task = finished(board, board.launch("a", "test -e go"))
    assert (task.status, task.attempts, len(task.jobs)) == ("completed", 2, 2)


def test_stop_ends_children_and_orphans(board):
    board.launch("a", "(sleep 120 & echo $!); setsid sleep 120 & echo $!; echo $$; wait")
    pids = wait_for(lambda: len(words := board.output("a").split()) == 3 and words)
    task = board.stop("a")
    assert all(is_gone(int(pid)) for pid in pids)
    assert (task.status, task.jobs[0].state, task.notes) == ("failed", "finished", ())
    assert task.result.startswith("Stopped by")
    assert board.stop("a") == task


def test_a_job_that_vanishes_is_lost_and_its_task_is_handed_out_again(board):
    pid = board.launch("a", ["sleep", "120"]).jobs[0].pid
    supervisor = psutil.Process(pid).parent()
    supervisor.kill()
    wait_for(lambda: is_gone(supervisor.pid))
    assert board.launch("a", ["sleep", "120"]).jobs == board["a"].jobs[:1]
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: board["a"].jobs[0].state == "lost")
    assert board.next().interrupted


def test_a_lost_jobs_time_ends_at_its_last_output(board):
    task = board.launch("a", "echo up; exec sleep 120")
    wait_for(lambda: "up" in board.output("a"))
    seen, job = time.time(), psutil.Process(task.jobs[0].pid)
    for process in (job.parent(), job):
        process.kill()
    wait_for(lambda: board["a"].interrupted)
    assert board.tasks.active_time[0].total_seconds() <= seen - task.started_at.timestamp()


def test_a_silent_job_that_is_lost_keeps_the_time_that_it_ran(board, monkeypatch):
    monkeypatch.setenv("NBTASKS_LEASE_SECONDS", "1")
    job = psutil.Process(board.launch("a", ["sleep", "120"]).jobs[0].pid)
    time.sleep(3)
    for process in (job.parent(), job):
        process.kill()
    wait_for(lambda: board["a"].interrupted)
    assert board.tasks.active_time[0].total_seconds() > 1


def test_attached_processes(any_board, sleeper):
    any_board.add("a")
    any_board.attach("a", command="sleep 120", pid=sleeper.pid)
    any_board.attach("a", command="sbatch run.sh", pid=sleeper.pid, host="cluster", session="81")
    any_board.attach("a", command="by hand")
    task = any_board.attach("a", command="by hand")
    assert (task.status, [job.state for job in task.jobs]) == (
        "in_progress",
        ["running", "remote", "unknown"],
    )
    assert any_board.stop("a").jobs[0].state == "lost"
    assert sleeper.wait() == -signal.SIGTERM
    with pytest.raises(NbtasksError, match="no job was launched"):
        any_board.output("a")


def test_a_reused_process_id_is_not_the_job(board, sleeper):
    board.attach(board.add("a"), command="long gone", pid=sleeper.pid)

    def as_if_started_earlier(tx, record):
        processes = (record.processes[0]._replace(start="0.1"),)
        return tx.set_state(record, processes=processes)

    access_of(board).change("a", as_if_started_earlier)
    assert board.stop("a").jobs[0].state == "lost"
    assert sleeper.poll() is None


def test_the_task_file_can_neither_run_nor_end_anything(board, file, project, sleeper):
    line = f"- **Status**: 🔄\n- **Background**: s ({sleeper.pid}) on localhost — `touch pwned`\n"
    file.save(f"# Active Tasks\n## [a] A\n{line}## [b] B\n{line}- **Updated**: 2020-01-01 10:00\n")
    assert [task.jobs[0].state for task in board] == ["running", "lost"]
    with pytest.raises(NbtasksError, match="not started from here"):
        board.stop("a")
    board.reset()
    board.complete(board.claim())
    assert ((project / "pwned").exists(), sleeper.poll()) == (False, None)


def test_a_job_for_a_deleted_task_leaves_a_note(board, project):
    board.delete(board.launch("a", f"{UNTIL_GO}; echo 42"))
    (project / "go").touch()
    wait_for(
        lambda: "Late result (completed): Exit code 0: 42" in list(board.events.detail.dropna())
    )
    assert "a" not in board
