"""Races and kills with real processes. Tests run them small, benchmarks at full size."""

import multiprocessing
import os
import random
import signal
import time
from collections import Counter
from pathlib import Path

from nbtasks import Board
from nbtasks.board.board import access_of
from nbtasks.board.bulk_add import Listed, add_listed
from nbtasks.board.taskfile.escape import text_digest
from nbtasks.board.taskfile.parse import parse

FORK = multiprocessing.get_context("fork")


def _work(location, start, reports):
    claimed, slowest, error = [], 0.0, None
    start.wait()
    try:
        board = Board(location)
        while True:
            began = time.monotonic()
            task = board.claim()
            slowest = max(slowest, time.monotonic() - began)
            if task is None:
                break
            claimed.append(task.id)
            board.complete(task, os.getpid())
    except Exception as caught:
        error = repr(caught)
    reports.put((claimed, slowest, error))


def claim_race(location, workers, tasks, meanwhile=lambda board: None):
    """Returns what went wrong (all zero if nothing did), the seconds, and the slowest claim."""
    board = Board(location)
    add_listed(access_of(board), [Listed(f"task {number}") for number in range(tasks)])
    start, reports = FORK.Event(), FORK.Queue()
    pool = [FORK.Process(target=_work, args=(location, start, reports)) for _ in range(workers)]
    for process in pool:
        process.start()
    began = time.monotonic()
    start.set()
    meanwhile(board)
    results = [reports.get(timeout=900) for _ in pool]
    seconds = time.monotonic() - began
    for process in pool:
        process.join()
    claims = Counter(task_id for claimed, _, _ in results for task_id in claimed)
    faults = {
        "doubled": sum(claims.values()) - len(claims),
        "lost": sum(task.status != "completed" or task.id not in claims for task in board),
        "extra events": len(access_of(board).read(lambda store: store.events())) - 3 * tasks,
        "errors": [error for _, _, error in results if error],
    }
    return faults, seconds, max(slowest for _, slowest, _ in results)


def _write_until_killed(folder, name, acknowledgements):
    board = Board(folder)
    for number in range(10**6):
        subject = f"{name}.{number}"
        board.add(subject)
        os.write(acknowledgements, f"added {subject}\n".encode())
        board.complete(subject, f"result of {subject}.")
        os.write(acknowledgements, f"completed {subject}\n".encode())


def is_whole(text):
    mark = parse(text).mark
    return bool(mark) and text_digest(text.removesuffix(f"{mark.line}\n")) == mark.digest


def kill_rounds(folder, rounds, seed):
    """Returns what went wrong (all zero if nothing did), and how many writes were acknowledged."""
    chance, memory, board = random.Random(seed), Path(folder) / "memory", Board(folder)
    faults = dict.fromkeys(("lost", "torn", "stale after a write", "temporary files"), 0)
    acknowledged = 0
    board.add("heartbeat")
    for name in range(rounds):
        reading, writing = os.pipe()
        child = FORK.Process(target=_write_until_killed, args=(folder, name, writing))
        child.start()
        os.close(writing)
        with open(reading) as pipe:
            lines = [pipe.readline()] if name % 5 else []  # Some die before their first write.
            time.sleep(chance.uniform(0, 0.03))
            os.kill(child.pid, signal.SIGKILL)
            lines += pipe.readlines()
        child.join()
        faults["torn"] += not is_whole((memory / "tasks.md").read_text())
        for verb, subject in map(str.split, lines):
            acknowledged += 1
            is_kept = subject in board and (verb == "added" or board[subject].status == "completed")
            faults["lost"] += not is_kept
        board.update("heartbeat", owner=str(name))
        faults["stale after a write"] += (memory / "tasks.md").read_text() != board.brief()
        faults["temporary files"] += len(list(memory.glob(".*")))
    lines = Counter(line for note in memory.glob("2*.md") for line in note.read_text().split("\n"))
    results = (f"- **Result**: {task.result}" for task in board if task.result)
    faults["daily notes missing or doubled"] = sum(lines[result] != 1 for result in results)
    return faults, acknowledged
