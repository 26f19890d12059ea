"""Notices through a real Apprise, to a server on loopback."""

import json
import socket
import sys
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from nbtasks import Board, PlanTools, Stopped
from nbtasks.board import notify
from nbtasks.cli.main import main
from tests.support.needs import need_module
from tests.support.processes import python_process, run_python, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def messages(monkeypatch):
    need_module("apprise")
    bodies, refused = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = json.loads(self.rfile.read(int(self.headers["content-length"])))
            is_refused = "Busy" in sent["message"] and not refused
            self.send_response(500 if is_refused else 200)
            self.end_headers()
            (refused if is_refused else bodies).append(sent["message"].splitlines())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("NBTASKS_NOTIFY", f"json://127.0.0.1:{server.server_port}")
        yield bodies
        server.shutdown()


def lines(messages):
    return [line for message in messages for line in message]


def ask(board, subject, text="Which?"):
    with suppress(Stopped), board.track(subject) as work:
        work.ask(text, timeout=0)


def drop(table):
    return table


def test_a_burst_is_one_message_with_kinds_and_masked_subjects_only(messages):
    board, plan = Board(), PlanTools(Board(), approve=[drop], timeout=0)
    board.add("Log in with password=hunter2-secret")
    plan.before_request()
    plan.get_next_pending_task()
    plan.call(drop, table="salaries")
    for text in ("Is it Ada?", "Is it Ada?", "Is it Bo?"):
        ask(board, "Pick a name", text)
    first, second = wait_for(lambda: messages)[0]
    assert first.startswith("Needs you (approval): Log in with password=")
    assert "hunter2" not in first
    assert second == "Needs you (question): Pick a name (2 times)"


def test_an_item_is_not_named_and_a_long_map_is(messages, monkeypatch):
    monkeypatch.setattr(notify, "LONG_SECONDS", 0)
    plan = PlanTools(Board(), approve=[drop], timeout=0)

    def clean(table):
        return plan.call(drop, table=table)

    Board().map(clean, ["salaries"])
    wait_for(lambda: "Map ended: clean" in lines(messages))
    assert lines(messages)[0].startswith("Needs you (approval): an item of ")
    assert "salaries" not in str(messages)


def test_each_request_is_sent_once_whoever_shares_the_board(messages, location):
    code = """
        from nbtasks import Stopped
        try:
            with Board(sys.argv[1]).track(sys.argv[2]) as work:
                work.ask("Which?", timeout=0)
        except Stopped:
            print("apprise" in sys.modules)
    """
    with ExitStack() as stack:
        children = [stack.enter_context(python_process(code, location, n)) for n in "abc"]
        assert [child.stdout.read() for child in children] == ["False\n"] * 3
    ask(Board(location), "a"), ask(Board(location), "last")
    wait_for(lambda: len(lines(messages)) >= 4)
    assert sorted(line.split()[-1] for line in lines(messages)) == ["a", "b", "c", "last"]


def test_only_a_long_job_is_reported(messages, tmp_path, monkeypatch):
    board = Board()
    board.wait(board.launch("Quick", "exit 0"), timeout=30)
    shorten = "from nbtasks.board import notify\nnotify.LONG_SECONDS = 0\n"
    (tmp_path / "sitecustomize.py").write_text(shorten)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    board.launch("Train", "echo private; exit 3")
    assert wait_for(lambda: messages) == [["Job failed: Train"]]


def test_a_message_that_was_not_taken_is_sent_again(messages):
    ask(Board(), "Busy")
    assert wait_for(lambda: messages) == [["Needs you (question): Busy"]]
    wait_for(lambda: not notify.last_failure())


def test_a_jobs_review_is_told_though_a_process_without_the_urls_watches(messages, monkeypatch):
    board = Board()
    board.add("Train", review=True)
    monkeypatch.setenv("NBTASKS_ROLE", "agent")
    Board().launch("Train", [sys.executable, "-c", ""])
    monkeypatch.delenv("NBTASKS_NOTIFY")
    wait_for(board.inbox)
    assert wait_for(lambda: messages) == [["Needs you (review): Train"]]


def test_a_dead_service_breaks_nothing_and_doctor_says_so(messages, monkeypatch, capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        dead = f"json://ada:hunter2@127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setenv("NBTASKS_NOTIFY", f"{dead} nonsense {notify.urls()[0]}")
        ask(Board(":memory:"), "Pick")
        wait_for(notify.last_failure)
    assert wait_for(lambda: messages) == [["Needs you (question): Pick"]]
    assert main(["doctor"]) == 1
    said = capsys.readouterr().out
    assert "URL 1 (JSON) did not take it. URL 2 is not one" in said
    assert "hunter2" not in said


def test_doctor_finds_a_mistyped_url_before_a_request_is_missed(messages, monkeypatch, capsys):
    monkeypatch.setenv("NBTASKS_NOTIFY", f"{notify.urls()[0]} nfty://ada:hunter2@topic")
    assert main(["doctor"]) == 1
    said = "".join(capsys.readouterr())
    assert "cannot use URL 2 of" in said
    assert "hunter2" not in said


def test_a_state_folder_that_cannot_be_written_breaks_nothing(messages, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    ask(Board(), "Pick")
    assert run_python("print(len(Board().inbox()))") == "1"
