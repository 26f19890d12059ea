"""What only a server can do, or do wrong."""

import signal
import socket
import threading
import traceback
from contextlib import suppress

import pytest

from nbtasks import Board, NbtasksError
from nbtasks.board.board import access_of
from nbtasks.board.feed import Feed
from tests.support import postgres, stress
from tests.support.old_store import raw_connection
from tests.support.processes import python_process, run_python, wait_for
from tests.support.task_file import TaskFile

pytestmark = [
    pytest.mark.postgres,
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning"),
]


@pytest.fixture
def url(server):
    return server.new_board_url()


def test_workers_ride_out_a_crash_of_the_server(server, url):
    def crash(board):
        wait_for(lambda: board["30"].status != "pending")
        server.stop()
        server.start()

    faults, _, _ = stress.claim_race(url, workers=6, tasks=150, meanwhile=crash)
    assert not any(faults.values()), faults


class Relay:
    """Passes a connection on to our server, and can cut it just before or after a commit."""

    def __init__(self, port):
        self.cut = None
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        threading.Thread(target=self.serve, args=(port,), daemon=True).start()

    def serve(self, port):
        with suppress(OSError):
            while True:
                client = self.listener.accept()[0]
                upstream = socket.create_connection(("127.0.0.1", port))
                for ends in ((client, upstream, "request"), (upstream, client, "answer")):
                    threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source, target, direction):
        with suppress(OSError), source:
            while data := source.recv(65536):
                if self.cut == direction and b"NOTIFY" in data:
                    self.cut = None
                    break
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)
            source.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("lost", ["request", "answer"])
def test_a_commit_in_doubt_counts_exactly_once(server, url, lost):
    relay = Relay(server.port)
    board = Board(url.replace(f":{server.port}/", f":{relay.port}/"))
    board.add("a")
    board.add("b")
    relay.cut = lost
    assert (board.claim().subject, relay.cut) == ("a", None)
    assert [(task.status, task.attempts) for task in board] == [("in_progress", 1), ("pending", 0)]
    board.complete("a")
    relay.listener.shutdown(socket.SHUT_RDWR)
    relay.listener.close()


def test_a_silent_worker_keeps_its_task_until_its_connection_is_lost(url, monkeypatch, tmp_path):
    """Stopped, it is as silent as in a C call that keeps the GIL."""
    monkeypatch.setenv("NBTASKS_LEASE_SECONDS", "1")
    board = Board(url)
    board.add("a")
    code = """
        from nbtasks.board.system import native
        native.machine = lambda: "far/1"
        os.chdir(sys.argv[2])
        board = Board(sys.argv[1])
        task = board.claim()
        if not os.fork():
            os._exit(0)
        os.wait()
        print(flush=True)
        input()
        print(board.complete(task, "late").status, flush=True)
    """
    expired = "SELECT 1 FROM nbtasks_leases WHERE to_timestamp(expires + 1) < now()"
    cut_off = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE starts_with(application_name, 'nbtasks holder')"""
    with python_process(code, url, tmp_path) as child, raw_connection(url) as db:
        child.stdout.readline()
        child.send_signal(signal.SIGSTOP)
        wait_for(lambda: db.execute(expired).fetchall())
        taken_meanwhile = board.claim()
        db.execute(cut_off)
        wait_for(lambda: taken_meanwhile or board.claim())
        child.send_signal(signal.SIGCONT)
        assert (taken_meanwhile, child.communicate("\n")[0]) == (None, "in_progress\n")
    assert board.complete("a", "on time")[4:7] == (
        "on time",
        None,
        ("Late result (completed): late",),
    )


def test_a_commit_wakes_a_listener(url):
    from nbtasks.board.store.postgres import Listener

    listener = Listener(url)
    listener.wait(0)
    waiting = threading.Thread(target=listener.wait, args=(200,))
    waiting.start()
    run_python("Board(sys.argv[1]).add('a')", url)
    waiting.join(60)
    assert not waiting.is_alive()
    listener.close()


def test_a_reader_that_follows_events_misses_none(url):
    seen = [0]

    def follow(board):
        feed = Feed(board)
        while len(seen) <= 180:
            seen.extend(
                event.seq for event in feed.read(lambda store: store.events(after=max(seen)))
            )

    stress.claim_race(url, workers=4, tasks=60, meanwhile=follow)
    assert seen == list(range(181))


def test_each_folder_has_its_own_two_way_file(url, project, tmp_path, monkeypatch):
    here = Board(url)
    here.add("a")
    monkeypatch.chdir(tmp_path)
    there = Board(url)
    there.add("b")
    TaskFile(project).edit("⏳ 待办", "✅\n- Result: by hand")
    here.add("c")
    there.add("d")
    assert [task.status for task in there] == ["completed", "pending", "pending", "pending"]
    assert all(
        TaskFile(folder).daily_notes().count("by hand") == 1 for folder in (project, tmp_path)
    )


def test_the_password_is_nowhere_to_be_seen(url, project):
    board = Board(url)
    wait_for(lambda: board.launch("a", "env").finished_at)
    files = [path.read_text() for path in project.rglob("*") if path.is_file()]
    shown = [repr(board), repr(access_of(board).engine.location), Feed(board).label, *files]
    assert postgres.PASSWORD not in "".join(shown)


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("team:hunter2@127.0.0.1:{port}/postgres", "authentication failed"),
        ("127.0.0.1:{port}/postgres?user=team&password=hunter2", "authentication failed"),
        ("team:hunter2@127.0.0.1:{closed}/postgres", "server is running"),
        ("team:hunter2%zz@127.0.0.1:{port}/postgres", "not a valid URL"),
        ("team:a@hunter2@127.0.0.1:{port}/postgres", "bare @"),
        ("team:hunter2/x@127.0.0.1:{port}/postgres", "bare @ or /"),
    ],
)
def test_a_failure_to_connect_names_the_cause_but_not_the_password(server, address, cause):
    board = Board("postgresql://" + address.format(port=server.port, closed=postgres.free_port()))
    with pytest.raises(NbtasksError, match=cause) as caught:
        board.add("a")
    assert "hunter2" not in repr(board) + "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("name", ["NBTASKS_RETRY_SECONDS", "NBTASKS_LEASE_SECONDS"])
def test_a_setting_that_is_no_number_is_named_before_it_is_needed(url, monkeypatch, name):
    monkeypatch.setenv(name, "1m")
    with pytest.raises(NbtasksError, match=f"{name} is '1m'"):
        Board(url).add("a")


def test_a_newer_format_is_refused(url):
    board = Board(url)
    board.add("a")
    access_of(board).engine.maintain(lambda store: store.set_value("format", 4))
    with pytest.raises(NbtasksError, match="format version 4"):
        board.add("b")
