"""What the meter adds to a request, to other traffic, to a long conversation and to a cell.

Run: python benchmarks/meter.py [--rounds N] [--board URL]

The server answers inside this process, so that no socket hides the difference. The peer is the same
client with the meter never installed.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx

from nbtasks import Board, Stopped

URL = "https://api.openai.com/v1/chat/completions"  # Only a name: the transport is ours.
SAID = {"role": "assistant", "content": "Sales fell as two stores closed. " * 10}
USAGE = {"prompt_tokens": 900, "completion_tokens": 40}
REPLY = json.dumps({"model": "gpt-5", "choices": [{"message": SAID}], "usage": USAGE}).encode()
REPLY_DOLLARS = (900 * 1.25 + 40 * 10) / 1e6
BARE_SEND = httpx.Client.send


def client(seconds=0.0, served=None):
    def answer(request):
        if served is not None:
            served.append(time.sleep(seconds))
        return httpx.Response(200, content=iter([REPLY]))

    return httpx.Client(transport=httpx.MockTransport(answer))


def request(messages, url=URL):
    return httpx.Request("POST", url, json={"model": "gpt-5", "messages": messages})


def added(requests):
    """Seconds for each request, beyond what the bare client takes for it."""
    own, differences = client(), []
    for n, one in enumerate(requests):
        seconds = {}
        for send in (BARE_SEND, httpx.Client.send)[:: 1 if n % 2 else -1]:  # The second is warmer.
            started = time.perf_counter()
            send(own, one)
            seconds[send] = time.perf_counter() - started
        differences.append(seconds[httpx.Client.send] - seconds[BARE_SEND])
    return differences


def questions(rounds, url=URL):
    return (request([{"role": "user", "content": f"Why {n}?"}], url) for n in range(rounds))


def conversation(turns):
    messages = []
    for n in range(turns):
        messages.append({"role": "user", "content": f"Why {n}?"})
        yield request(messages)
        messages.append(SAID)


def log_bytes():
    files = (os.path.join(top, name) for top, _, names in os.walk(".") for name in names)
    return sum(os.path.getsize(path) for path in files if path.endswith(".jsonl"))


def measure(location, rounds):
    board = Board(location)
    for label in ("The first task", "A later task"):
        started = time.perf_counter()
        with board.track(label):
            print(f"{label} starts in {1000 * (time.perf_counter() - started):.1f} ms")
    for label, budget in (("A request", None), ("A request under a budget", 1e6)):
        with board.track(label, budget=budget):
            print(f"{label}: {1000 * statistics.median(added(questions(rounds))):.2f} ms more")
    other = "https://example.com/orders"
    outside = statistics.median(added(questions(10 * rounds, other)))
    with board.track("Other traffic"):
        inside = statistics.median(added(questions(10 * rounds, other)))
    print(f"Other traffic: {1e6 * outside:.1f} µs more, and {1e6 * inside:.1f} µs in a task")
    for turns in (50, 500):
        requests, before = list(conversation(turns)), log_bytes()
        started = time.perf_counter()
        for one in requests:
            json.loads(one.content)
        parsing = time.perf_counter() - started
        with board.track(f"{turns} turns"):
            seconds = sum(added(requests))
        print(
            f"{turns} turns: {1000 * seconds:.0f} ms more, a log of {log_bytes() - before:,} bytes;"
            f" parsing its requests as JSON takes {1000 * parsing:.0f} ms"
        )
    own, allowed = client(0.02, served := []), 9.5
    with (
        suppress(Stopped),
        board.track("At once", budget=allowed * REPLY_DOLLARS, timeout=0),
        ThreadPoolExecutor(50) as pool,
    ):
        list(pool.map(own.send, questions(50)))
    print(f"50 requests at once, under a budget of {allowed} replies: {len(served)} were sent")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=500)
    parser.add_argument("--board", help="A PostgreSQL URL; by default a temporary SQLite board")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ.update(HOME=folder, CLAUDE_CONFIG_DIR=os.path.join(folder, ".claude"))
        os.chdir(folder)
        measure(options.board or folder, options.rounds)


if __name__ == "__main__":
    main()
