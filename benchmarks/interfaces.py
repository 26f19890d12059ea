"""Each feature through Python, the command line and the panel, on a small and a large input.

Run: python benchmarks/interfaces.py [--rounds N] [inbox results delegation conversation]

A command is timed as a whole process. The panel's figure is the kernel's time to answer a newly
opened panel, so it includes no cache; panel.py measures the browser. The client is a stand-in.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import chdir, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count
from pathlib import Path
from queue import Queue
from unittest.mock import patch

import httpx

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.conversation import model, take_turn
from nbtasks import Board, PlanTools, Stopped, read_logs
from nbtasks.board.jobs.changes import _file_diffs
from nbtasks.panel.view import Responder, view_of
from tests.agents.test_delegate import StandIn, commit_all, ended

INTERFACES = ("Python", "Command", "Panel")
PROGRAM = str(Path(sys.executable).with_name("nbtasks"))
_request_ids = count()


def command(*words):
    return subprocess.run([PROGRAM, *map(str, words)], capture_output=True, check=True).stdout


def panel(board, kind, **fields):
    responder = Responder(view_of(board, writable=True))
    answer = json.loads(responder.respond({"rid": f"{next(_request_ids)}", "type": kind, **fields}))
    assert not answer.get("error"), answer["error"]
    return answer


def ask(board, subject):
    with suppress(Stopped), board.track(subject) as work:
        work.ask(f"Which for {subject}?", timeout=0)


def inbox(board, size, rounds):
    PlanTools(board).add_tasks([f"Shard {n}" for n in range(size * 10)])
    for n in range(size + 3 * (rounds + 1)):
        ask(board, f"Shard {n}")
    open_ids = [request.id for request in board.inbox()]
    yield (
        "List the inbox",
        board.inbox,
        lambda: command("inbox"),
        lambda: panel(board, "sync", version=""),
    )
    yield (
        "Answer",
        lambda: board.answer(open_ids.pop(), "keep"),
        lambda: command("answer", open_ids.pop(), "keep"),
        lambda: panel(board, "answer", request=str(open_ids.pop()), text="keep"),
    )
    yield (
        "Pause all, and resume",
        lambda: (board.pause_all(), board.resume_all()),
        lambda: (command("pause-all"), command("resume-all")),
        lambda: (panel(board, "pause-all"), panel(board, "resume-all")),
    )


def results(board, size, rounds):
    def grade(review):
        return {"correct": len(review) % 7 < skill, "length": len(review), "label": review[:20]}

    reviews = [f"Visit {n} was " + "very " * (n % 40) + "good." for n in range(size)]
    for skill in (4, 5):
        board.map(grade, reviews, version=str(skill))
    first, second = panel(board, "results", **_page([]))["value"]["versions"]
    yield "Map again, all finished", lambda: board.map(grade, reviews, version="5"), None, None
    yield (
        "Results",
        lambda: board.results,
        lambda: command("list", "--json"),
        lambda: panel(board, "results", **_page([])),
    )
    yield (
        "Compare",
        board.compare,
        None,
        lambda: panel(board, "results", **_page([first[0], second[0]])),
    )


def _page(versions):
    unsorted = {"sort": None, "descending": False, "filters": {}, "search": "", "offset": 0}
    return {"plan": "main", "versions": versions, **unsorted}


def delegation(board, size, rounds):
    """A run changes a twentieth of the repository's files."""
    for n in range(size):
        path = Path(f"package{n % 50}/module{n}.py")
        path.parent.mkdir(exist_ok=True)
        path.write_text("".join(f"value{line} = {n * line}\n" for line in range(100)))
    Path(".gitignore").write_text(".claude/\n")
    commit_all()
    names = [f"package{n % 50}/module{n}.py" for n in range(0, size, 20)]
    tools = Path.home() / "bin"
    tools.mkdir()
    (tools / "git").symlink_to(shutil.which("git"))
    client = StandIn(tools)
    os.environ.update(PATH=str(tools), STAND_IN=str(tools / "script"))
    numbers = count()

    def run():
        name = f"run{next(numbers)}"
        edit = f"for n in {names!r}: Path(n).write_text(Path(n).read_text() + '# {name}\\n')"
        client.will(["python", edit], ["say", "Done."])
        task = board.delegate(board.add(name, review=True), "--worktree", name)
        return ended(board, task)

    def merged(merge):
        def measure():
            task = run()
            began = time.perf_counter()
            merge(task)
            took = time.perf_counter() - began
            assert Path(names[-1]).read_text().endswith(f"# {task.subject}\n")
            commit_all()
            return took

        return measure

    task = run()
    yield (
        "Diff",
        lambda: board.diff(task),
        lambda: command("diff", task.id),
        lambda: panel(board, "changes", task=task.id),
    )
    yield (
        "Merge",
        merged(board.merge),
        merged(lambda task: command("merge", task.id)),
        merged(lambda task: panel(board, "merge", task=task.id)),
    )


def conversation(board, size, rounds):
    client = httpx.Client(transport=httpx.MockTransport(model))
    said = [{"role": "user", "content": "Why did sales fall?"}]
    with board.track("Sales"):
        for _ in range(size):
            take_turn(client, said)
    yield (
        "Read a conversation",
        lambda: read_logs(board, cache=False).messages,
        lambda: command("logs", ".nbtasks/logs", "--no-cache", "--frame", "messages"),
        lambda: panel(board, "taskLog", task="1", since=None, earlier=100),
    )


def notice_delay(rounds):
    """From asking a question to its arrival at a notification service on loopback."""
    arrivals = Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            arrivals.put(time.perf_counter())
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ["NBTASKS_NOTIFY"] = f"json://127.0.0.1:{server.server_port}"
        board, delays = Board("."), []
        for n in range(rounds):
            began = time.perf_counter()
            ask(board, f"Question {n}")
            delays.append(arrivals.get(timeout=30) - began)
            time.sleep(1)  # Or the next would join this one's burst.
        server.shutdown()
    return statistics.median(delays)


def median_ms(action, rounds):
    """An action that has to prepare itself returns its own time."""
    times = []
    for _ in range(rounds + 1):  # The first imports what it needs.
        _file_diffs.cache_clear()
        began = time.perf_counter()
        own = action()
        times.append(own if isinstance(own, float) else time.perf_counter() - began)
    return statistics.median(times[1:]) * 1000


def in_new_project(work, *arguments):
    with tempfile.TemporaryDirectory() as home, patch.dict(os.environ):
        os.environ.update(HOME=home, CLAUDE_CONFIG_DIR=f"{home}/.claude", NBTASKS_ROLE="person")
        os.mkdir(f"{home}/project")
        with chdir(f"{home}/project"):
            return work(*arguments)


def measure(feature, size, rounds):
    return {
        (title, interface): median_ms(action, rounds)
        for title, *actions in feature(Board("."), size, rounds)
        for interface, action in zip(INTERFACES, actions, strict=True)
        if action
    }


FEATURES = {
    "inbox": (inbox, 5, 1000, "requests"),
    "results": (results, 100, 10_000, "items"),
    "delegation": (delegation, 40, 10_000, "files"),
    "conversation": (conversation, 10, 1000, "turns"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("features", nargs="*", default=[*FEATURES, "notice"])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(f"| Wall ms, small / large | Sizes | {' | '.join(INTERFACES)} |\n|---|---|--:|--:|--:|")
    for name in (name for name in options.features if name != "notice"):
        feature, *sizes, unit = FEATURES[name]
        small, large = (in_new_project(measure, feature, size, options.rounds) for size in sizes)
        rows = defaultdict(dict)
        for title, interface in small:
            rows[title][interface] = " / ".join(
                f"{t[title, interface]:,.0f}" for t in (small, large)
            )
        for title, cells in rows.items():
            figures = " | ".join(cells.get(interface, "") for interface in INTERFACES)
            print(f"| {title} | {sizes[0]:,} / {sizes[1]:,} {unit} | {figures} |", flush=True)
    if "notice" in options.features:
        print(f"\nA notice arrives after {in_new_project(notice_delay, options.rounds):.2f} s.")


if __name__ == "__main__":
    main()
