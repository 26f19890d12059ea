"""Send plain requests to a model server, and see what a board made of them."""

import json
from pathlib import Path

from tests.support.model_server import MODEL, PRICES
from tests.support.needs import need_module

httpx = need_module("httpx")
client = httpx.Client(follow_redirects=True)  # Made before any scope, as users' clients are.
COUNTS = ["input_tokens", "output_tokens", "cache_read_tokens"]


def chat(*words, **more):
    return {"model": MODEL, "messages": [{"role": "user", "content": w} for w in words], **more}


def ask(server, words="Hello", **more):
    return client.post(f"{server.url}/v1/chat/completions", json=chat(words, **more))


def cost_of(billed):
    rates = [PRICES[MODEL][kind] for kind in ("input", "output", "cache_read")]
    return sum(n * rate for reply in billed for n, rate in zip(reply, rates, strict=True)) / 1e6


def total_of(billed):
    return [sum(column) for column in zip(*billed, strict=True)]


def tokens_on(board, subject=None):
    tasks = board.tasks
    rows = tasks[tasks.subject == subject] if subject else tasks
    return [int(rows[name].sum()) for name in COUNTS]


def log_text():
    return "".join(path.read_text() for path in sorted(Path(".nbtasks/logs").glob("*.jsonl")))


def records(kind):
    return [r for r in map(json.loads, log_text().splitlines()) if r["type"] == kind]
