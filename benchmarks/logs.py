"""Time `read_logs` beside its peers on generated logs with known totals.

    python benchmarks/logs.py [--real FOLDER] [--ccusage PATH] [--goals] [--large] [--keep DIR]

Each measurement is a fresh process with an empty home, timed after its imports. Commands are timed
whole. Readers take turns, ratios are medians of paired runs, and a wrong answer stops the run.
`--real` adds a folder of Claude Code's transcripts, for which there are no known totals to check.
`--goals` leaves out the slow peers and the checks of growth. `--large` adds time and peak memory
at 1 GB and 3 GB, which needs 4 GB of disk and six more minutes.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from logs_corpus import generate
from logs_worker import truth_of

WORKER = Path(__file__).with_name("logs_worker.py")
READERS = {
    "raw": "Read the bytes and count lines",
    "listing": "List the files",
    "json": "`json.loads` loop, two frames",
    "pandas": "`pandas.read_json`, two frames (one round)",
    "duckdb": "DuckDB, two frames, all cores",
    "cold": "**nbtasks**, all frames, empty cache",
    "warm": "**nbtasks**, all frames again, nothing changed",
    "grown": "**nbtasks**, all frames again, one session grew",
    "alone": "**nbtasks**, all frames, empty cache, no workers",
    "statuses": "**nbtasks**, subjects and statuses only, empty cache",
    "ccusage": "ccusage, usage and cost (whole process)",
    "command": "`nbtasks logs`, first run (whole process)",
    "command again": "`nbtasks logs`, later runs (whole process)",
}
# What is measured, the reader, its peer, the clock and the goal.
GOALS = [
    ("First read ÷ DuckDB, wall", "cold", "duckdb", "wall", 1.2),
    ("First read with no workers ÷ the `json.loads` loop, CPU", "alone", "json", "cpu", 0.5),
    ("Again with nothing changed ÷ that loop, CPU", "warm", "json", "cpu", 0.05),
    ("Again after one session grew ÷ that loop, CPU", "grown", "json", "cpu", 0.05),
    ("`nbtasks logs` ÷ ccusage, wall, first run", "command", "ccusage", "wall", 2.5),
    ("`nbtasks logs` ÷ ccusage, CPU, first run", "command", "ccusage", "cpu", 2.5),
    ("`nbtasks logs` ÷ ccusage, wall, later runs", "command again", "ccusage", "wall", 0.5),
    ("`nbtasks logs` ÷ ccusage, CPU, later runs", "command again", "ccusage", "cpu", 0.5),
]
LARGE = {
    "duckdb": "DuckDB, two frames",
    "cold": "**nbtasks**, all frames",
    "alone": "**nbtasks**, all frames, without workers",
    "export": "**nbtasks**, export to Parquet",
}

Runs = dict[str, list[dict]]


def corpus(root: Path, megabytes: float) -> Path:
    folder = root / f"{megabytes:g}mb"
    if not (folder / "truth.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        truth = generate(folder, megabytes, seed=1)
        (folder / "truth.json").write_text(json.dumps(truth))
    return folder


def environment(home: Path, **more: str) -> dict[str, str]:
    return {"PATH": os.environ["PATH"], "HOME": str(home), "CLAUDE_CONFIG_DIR": str(home), **more}


def measure(reader: str, target: Path | int, home: Path) -> dict:
    if reader in ("cold", "alone", "statuses", "command"):
        shutil.rmtree(home / ".cache", ignore_errors=True)
    variables = environment(home, XDG_CACHE_HOME=str(home / ".cache"))
    if reader.startswith("command"):
        command = [sys.executable, "-m", "nbtasks", "logs", f"{target}/projects"]
        return run_whole(command, variables)[0]
    return json.loads(run_whole([sys.executable, WORKER, reader, str(target)], variables)[1])


def run_whole(command: list, variables: dict[str, str]) -> tuple[dict, bytes]:
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(command, env=variables, capture_output=True, check=False)
    after, wall = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter() - began
    if done.returncode:
        sys.exit(f"{command} failed: {done.stderr.decode()}")
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return {"cpu": cpu, "wall": wall}, done.stdout


def measure_ccusage(program: str, folder: Path, home: Path) -> dict:
    command = [program, "claude", "session", "--json", "--offline"]
    times, output = run_whole(command, environment(home, CLAUDE_CONFIG_DIR=str(folder)))
    totals, truth = json.loads(output)["totals"], truth_of(folder)
    counted = totals["outputTokens"]
    if not counted or (truth and counted != truth["tokens"]["output_tokens"]):
        sys.exit(f"ccusage counted {totals}, which is not what the logs hold")
    return {**times, "cost": totals["totalCost"]}


def verdict(value: float, goal: float) -> str:
    return f"{goal:g}: {'met' if value <= goal else '**missed**'}"


def take_turns(names: list[str], folder: Path, home: Path, args: argparse.Namespace) -> Runs:
    runs: Runs = {name: [] for name in names}
    measure("command", folder, home)  # Compiles bytecode and fills the page cache.
    for _ in range(args.rounds):
        for name in names:
            runs[name].append(measure(name, folder, home))
        if args.ccusage:
            runs.setdefault("ccusage", []).append(measure_ccusage(args.ccusage, folder, home))
    return runs


def middle(runs: Runs, name: str, clock: str) -> float:
    return median(run[clock] for run in runs[name])


def print_readers(title: str, runs: Runs) -> None:
    print(f"\n| {title} | Wall s | CPU s | Peak MB | Cost |\n|---|--:|--:|--:|--:|")
    for name in filter(runs.__contains__, READERS):
        first = runs[name][0]
        times = (f"{middle(runs, name, clock):.3f}" for clock in ("wall", "cpu"))
        cost = f"${first['cost']:,.2f}" if "cost" in first else ""
        print(f"| {READERS[name]}", *times, first.get("peak", ""), f"{cost} |", sep=" | ")


def print_goals(corpora: dict[str, Runs]) -> None:
    print("\n| Check | Result | Goal |\n|---|--:|---|")
    for label, name, peer, clock, goal in GOALS:
        for title, runs in corpora.items():
            if name in runs and peer in runs:
                pairs = zip(runs[name], runs[peer], strict=True)
                share = median(ours[clock] / theirs[clock] for ours, theirs in pairs)
                print(f"| {label}: {title} | {share:.3f} | {verdict(share, goal)} |")


def compare_with_more(fewer: Path, root: Path, megabytes: float, home: Path) -> None:
    """Peak memory on more logs, and how much those slow a read after one session grew."""
    folder = corpus(root, megabytes)
    peak = measure("cold", folder, home)["peak"]
    judged = verdict(peak, 400) if peak and megabytes == 1000 else ""
    print(f"| Peak memory at {megabytes:g} MB | {peak} MB | {judged} |")
    for name in ("grown", "listing"):
        pairs = [[measure(name, own, home)["cpu"] for own in (fewer, folder)] for _ in range(4)]
        growth = median(large / small for small, large in pairs[1:])  # The first fills the cache.
        judged = verdict(growth, 3) if name == "grown" and megabytes == 3000 else ""
        print(f"| {READERS[name]}: {folder.name} ÷ {fewer.name}, CPU | {growth:.1f} | {judged} |")


def compare_sizes(label: str, reader: str, sizes: tuple, home: Path) -> None:
    pairs = [[measure(reader, size, home)["cpu"] for size in sizes] for _ in range(3)]
    growth = median(large / small for small, large in pairs)
    print(f"| {label} | {growth:.1f}× the time | {verdict(growth, 11)} |")


def compare_large(root: Path, home: Path) -> None:
    print(
        "\n| Logs | Work | Rows | Wall s | CPU s | Peak MB | Goal | Archive MB |"
        "\n|--:|---|--:|--:|--:|--:|---|--:|"
    )
    for megabytes in (1000, 3000):
        folder = corpus(root, megabytes)
        rounds = [{name: measure(name, folder, home) for name in LARGE} for _ in range(3)]
        for name, label in LARGE.items():
            wall, cpu = (median(r[name][clock] for r in rounds) for clock in ("wall", "cpu"))
            run = rounds[-1][name]
            is_judged = megabytes == 1000 and name != "duckdb" and run["peak"]
            judged = verdict(run["peak"], 400) if is_judged else ""
            rows = f"{run['rows']:,}" if "rows" in run else ""
            cells = (label, rows, f"{wall:.1f}", f"{cpu:.1f}", run["peak"], judged)
            print(f"| {megabytes // 1000} GB", *cells, f"{run.get('size', '')} |", sep=" | ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mb", type=float, default=300)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--ccusage", default=shutil.which("ccusage"), help="version 20 or later")
    parser.add_argument("--real", type=Path, help="a folder of Claude Code's transcripts")
    parser.add_argument("--more-mb", type=float, default=1000, help="for memory; 0 leaves it out")
    parser.add_argument("--goals", action="store_true")
    parser.add_argument("--large", action="store_true")
    parser.add_argument("--keep", type=Path, help="keep generated logs here, and use them again")
    args = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        home, root = Path(scratch), args.keep or Path(scratch)
        folder, title = corpus(root, args.mb), f"{args.mb:g} MB, generated"
        both = ["duckdb", "cold", "command", "command again"]
        names = ["json", "alone", "warm", "grown", "listing", *both]
        runs = take_turns(names if args.goals else [*names, "statuses", "raw"], folder, home, args)
        if not args.goals:
            runs["pandas"] = [measure("pandas", folder, home)]
        print_readers(title, runs)
        corpora = {title: runs}
        if args.real:
            (home / "real").mkdir()
            (home / "real/projects").symlink_to(args.real.resolve())
            size = sum(path.stat().st_size for path in args.real.rglob("*.jsonl"))
            title = f"{size / 1e6:.0f} MB, real"
            corpora[title] = take_turns(both, home / "real", home, args)
            print_readers(title, corpora[title])
        print_goals(corpora)
        decoded = max(run["decoded"] for run in runs["grown"])
        print(f"| Files decoded after one session grew | {decoded} | {verdict(decoded, 1)} |")
        if args.more_mb:
            compare_with_more(folder, root, args.more_mb, home)
        if not args.goals:
            request = middle(runs, "statuses", "request")
            print(f"| A run's tasks for each later HTTP request | {request * 1000:.0f} ms | |")
            compare_sizes("10× the logs", "alone", (corpus(root, args.mb / 10), folder), home)
            compare_sizes("10× the tasks in a session (to 10,000)", "tasks", (1000, 10_000), home)
        if args.large:
            compare_large(root, home)


if __name__ == "__main__":
    main()
