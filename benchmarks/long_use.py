"""What everyday calls cost on a board that has been used for long, beside a fresh one.

Run: python benchmarks/long_use.py
"""

import argparse
import contextlib
import io
import json
import os
import statistics
import tempfile
import time
import uuid
from datetime import timedelta
from pathlib import Path

from nbtasks import Board
from nbtasks.board.board import access_of
from nbtasks.claude_code.hook import handle
from nbtasks.claude_code.payloads import Payload
from nbtasks.cli.main import main as command_line
from nbtasks.core.task import Status


def hook(board, session, event, **fields):
    errors = []
    payload = {"session_id": session, "cwd": board.location, "hook_event_name": event, **fields}
    told = handle(Payload(json.dumps(payload).encode()), errors, all_tools=False)
    assert not errors, errors
    return told


def many_notes(board, count):
    def fill(tx):
        record = tx.set_status(tx.create("training", "Train"), Status.IN_PROGRESS)
        for number in range(count):
            record = tx.note(record, f"epoch {number} loss 0.123 val 0.456")

    access_of(board).write(fill)


def many_plans(board, count):
    access_of(board).write(lambda tx: [tx.create(f"run-{n}", "Fit") for n in range(count)])


def abandoned_sessions(board, count):
    for number in range(count):
        session = str(uuid.uuid4())
        todos = [{"content": f"Step {number}.{n}", "status": "pending"} for n in range(5)]
        todos[0]["status"] = "in_progress"
        call = {"tool_input": {"todos": todos}, "tool_response": {"newTodos": todos}}
        hook(board, session, "PostToolUse", tool_name="TodoWrite", tool_use_id=session, **call)
        hook(board, session, "SessionEnd", reason="exit")

    def age(tx):
        """All but the latest ten ended a month ago."""
        plans = sorted(tx.store.plans(), key=lambda plan: plan.active_at)
        long_ago = (tx.now - timedelta(days=30)).timestamp()
        tx.store.put_plans(p._replace(active_at=long_ago) for p in plans[:-10] if p.mirrored)

    access_of(board).write(age)


def other_tasks(board, count):
    def fill(tx):
        for number in range(count):
            record = tx.create(f"batch-{number % 4}", f"Shard {number}")
            if number % 2:
                tx.set_status(record, Status.COMPLETED, "done")

    access_of(board).write(fill)


def fresh(folder):
    """Twenty tasks in the main plan, which is what every call here is about."""
    board = Board(folder)
    for number in range(20):
        board.add(f"Task {number}", blocked_by="Task 0" if number % 2 else None)
    return board


def listed(board):
    with contextlib.redirect_stdout(io.StringIO()) as shown:
        command_line(["list", "--board", board.location])
    return shown.getvalue()


CALLS = {
    "A write": lambda board: board.update("Task 2", description=uuid.uuid4().hex),
    "`board.tasks`": lambda board: board.tasks,
    "`list`": listed,
    "A session's start": lambda board: hook(board, str(uuid.uuid4()), "SessionStart"),
}


def cpu_ms(call, board):
    began = time.process_time()
    assert call(board) is not None
    return (time.process_time() - began) * 1000


def medians(call, boards, rounds):
    samples = [[cpu_ms(call, board) for board in boards] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def daily_note_bytes(folder, runs):
    board = Board(folder)
    for run in range(runs):
        with board.track("Poll") as work:
            work.note(f"run {run}: fetched {run * 7} rows")
    return sum(path.stat().st_size for path in folder.glob("memory/2*.md"))


def failed_fan_in(folder, shards):
    """Failed shards, one task that gathers them, and as many tasks that wait for that one."""

    def fill(tx):
        failed = [tx.create("main", f"Shard {n}") for n in range(shards)]
        gather = tx.create("main", "Gather", blocked_by=tuple(r.task.id for r in failed))
        for number, record in enumerate(failed):
            tx.create("main", f"Report {number}", blocked_by=(gather.task.id,))
            tx.set_status(record, Status.FAILED)

    board = Board(folder)
    access_of(board).write(fill)
    return board


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="A fraction of the full sizes")
    parser.add_argument("--rounds", type=int, default=31)
    options = parser.parse_args()
    loads = (
        ("notes", many_notes, 20_000),
        ("plans", many_plans, 2_000),
        ("abandoned sessions", abandoned_sessions, 500),
        ("tasks of other plans", other_tasks, 20_000),
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in [name for name in os.environ if name.startswith(("NBTASKS_", "CLAUDE"))]:
            del os.environ[name]
        os.environ.update(HOME=scratch, CLAUDE_CONFIG_DIR=f"{scratch}/claude")
        boards, titles = [fresh(folder / "fresh")], []
        for name, load, size in loads:
            count = round(size * options.scale)
            boards.append(fresh(folder / name))
            load(boards[-1], count)
            titles.append(f"{count:,} {name}")
        print(f"| Median CPU (goal: 2×) | Fresh | {' | '.join(titles)} |\n{'|---' * 6}|")
        for name, call in CALLS.items():
            base, *others = medians(call, boards, options.rounds)
            print(f"| {name} | {base:.1f} ms | {' | '.join(f'{c / base:.1f}×' for c in others)} |")
        few, many = (daily_note_bytes(folder / f"runs-{n}", n) for n in (20, 200))
        print(f"\nTen times the runs of a task: {many / few:.1f}× the bytes of daily notes")
        fans = [failed_fan_in(folder / f"fan-{n}", n) for n in (100, 1000)]
        few, many = medians(listed, fans, 5)
        print(f"Ten times the failed shards: {many / few:.1f}× the CPU of `list`")


if __name__ == "__main__":
    main()
