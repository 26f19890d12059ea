"""Time a first `logs.search` beside a `json.loads` loop over the same JSON Lines files.

    python benchmarks/search.py [FOLDER] [--mb 300] [--text TEXT ...] [--common TEXT ...]

With no folder, logs are generated. Times are CPU times. Memory is the most that Python held
during a second search, beyond what the read holds. The first page is that of the panel's list of
sessions, and that of a whole `nbtasks logs --search` process whose cache is warm.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

from logs_corpus import generate

from nbtasks import read_logs
from nbtasks.panel.view import Responder, view_of

GOAL, FIRST_PAGE_GOAL = 0.4, 0.15


def json_loop(folder: Path) -> float:
    began = time.process_time()
    for path in folder.rglob("*.jsonl"):
        with path.open("rb") as file:
            for line in file:
                with contextlib.suppress(ValueError):
                    json.loads(line)
    return time.process_time() - began


def compare(folder: Path, texts: list[str]) -> None:
    print("| Text | Hits | CPU s | ÷ json loop | Goal | Peak MB |\n|---|--:|--:|--:|---|--:|")
    for text in texts:
        logs = read_logs(folder, cache=False)
        len(logs.sessions)  # Imports pandas.
        loop, began = json_loop(folder), time.process_time()
        hits = len(logs.search(text))
        took = time.process_time() - began
        tracemalloc.start()
        logs.search(text)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        verdict = f"{GOAL}: {'met' if took / loop <= GOAL else '**missed**'}"
        print(f"| `{text}` | {hits} | {took:.2f} | {took / loop:.2f} | {verdict} | {peak:.0f} |")


def panel_seconds(folder: Path, text: str) -> float:
    responder = Responder(view_of(read_logs(folder)))
    responder.frame()
    began = time.process_time()
    answer = responder.respond({"rid": "1", "type": "sessions", "search": text, "offset": 0})
    took = time.process_time() - began
    assert "value" in json.loads(answer), answer
    return took


def command_seconds(folder: Path, text: str) -> float:
    command = [sys.executable, "-m", "nbtasks", "logs", str(folder), "--search", text]
    before = os.times()
    subprocess.run(command, check=True, capture_output=True)
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])


def compare_first_pages(folder: Path, texts: list[str]) -> None:
    print("| First page of | In | CPU s | ÷ json loop | Goal |\n|---|---|--:|--:|---|")
    command_seconds(folder, texts[0])  # Fills the cache.
    for text in texts:
        loop = json_loop(folder)
        for place, measure in (("the panel", panel_seconds), ("the command", command_seconds)):
            took = min(measure(folder, text) for _ in range(3))
            verdict = "met" if took / loop <= FIRST_PAGE_GOAL else "**missed**"
            figures = f"{took:.2f} | {took / loop:.2f} | {FIRST_PAGE_GOAL}: {verdict}"
            print(f"| `{text}` | {place} | {figures} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--mb", type=float, default=300)
    parser.add_argument("--text", nargs="+", default=["rate limit", "修剪", "error"])
    parser.add_argument("--common", nargs="+", default=["error", "the"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if args.folder is None:
            generate(Path(scratch, "logs"), args.mb, seed=1)
        folder = args.folder or Path(scratch, "logs", "projects")
        compare(folder, args.text)
        print()
        compare_first_pages(folder, args.common)


if __name__ == "__main__":
    main()
