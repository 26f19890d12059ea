"""Where a read's CPU time goes, and how much of it stays serial on Dask.

    python benchmarks/logs_profile.py [FOLDER] [--mb 300] [--again] [--dask]

With no folder, logs are generated. The read has no workers and an empty cache, and `--again`
profiles a second one. The stack is sampled on a timer, since cProfile makes small functions look
several times as dear as they are.
"""

from __future__ import annotations

import argparse
import inspect
import os
import pkgutil
import signal
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path
from types import CodeType

from logs import corpus
from logs_worker import FRAMES, import_nbtasks

# A sample counts for the innermost of these functions that is running.
STEPS = {
    "Importing, and compiling patterns": [
        "importlib._bootstrap:_find_and_load",
        "re._compiler:compile",
    ],
    "Listing the files": ["nbtasks.logs.reading.sources:find_files"],
    "Reading the bytes": ["nbtasks.logs.decoding.opening:blocks"],
    "Decoding JSON into typed records, in C": [
        "nbtasks.logs.formats.claude.transcript:_records_of"
    ],
    "Making rows from the records, in Python": ["nbtasks.logs.reading.decode:decode_file"],
    "Finding groups": [
        "nbtasks.logs.reading.cache:LogFile.of",
        "nbtasks.logs.history.session_groups:find_groups",
    ],
    "Merging sessions and replaying tasks": [
        "nbtasks.logs.history.session_groups:Group.history",
        "nbtasks.logs.history.session_groups:History.select",
        "nbtasks.logs.history.session_groups:History.replay",
    ],
    "Attribution, cost, findings and tables": [
        "nbtasks.logs.tables.table_set:TableSet.build",
        "nbtasks.logs.tables.table_set:TableSet.finished",
        "nbtasks.logs.tables.table_set:_build",
    ],
    "Putting the tables in order": [
        "nbtasks.logs.tables.table_set:TableSet.combine",
        "nbtasks.logs.tables.table_set:_merged",
    ],
    "Making DataFrames": ["nbtasks.frames.dataframes:to_frame"],
    "Fetching the tasks' results": ["nbtasks.logs.text.frames:with_results"],
    "The cache": [
        "nbtasks.logs.reading.cache:Cache.load",
        "nbtasks.logs.reading.cache:Cache.save",
        "nbtasks.logs.reading.snapshot:_StoredFiles._load",
        "nbtasks.logs.tables.table_set:TableSet.read",
    ],
}
REST = "The rest"
MOST_IN_REST = 0.1  # More than this means that a step is missing above.


def steps_by_code() -> dict[CodeType, str]:
    """Raises if a function was renamed."""
    return {
        inspect.unwrap(pkgutil.resolve_name(name)).__code__: step
        for step, names in STEPS.items()
        for name in names
    }


def read(folder: Path, **options) -> None:
    logs = import_nbtasks().read_logs(folder, **options)
    for name in FRAMES:
        getattr(logs, name)


def profile(folder: Path) -> None:
    step_of = steps_by_code()
    stacks: Counter[tuple] = Counter()
    last = time.process_time()

    def sample(_signal, frame) -> None:
        nonlocal last
        spent, stack = time.process_time() - last, []
        while frame:
            stack.append(frame.f_code)
            frame = frame.f_back
        stacks[tuple(stack)] += spent
        last = time.process_time()
        signal.setitimer(signal.ITIMER_REAL, 0.0005)

    signal.signal(signal.SIGALRM, sample)
    signal.setitimer(signal.ITIMER_REAL, 0.0005)
    read(folder)
    signal.signal(signal.SIGALRM, signal.SIG_IGN)
    steps, own = Counter(), Counter()
    for stack, spent in stacks.items():
        names = [f"{Path(code.co_filename).stem}.{code.co_name}" for code in stack]
        steps[next((step_of[code] for code in stack if code in step_of), REST)] += spent
        own[f"`{next(name for name in names if '<' not in name or 'module' in name)}`"] += spent
    for title, rows in (("Step", steps.most_common()), ("Function", own.most_common(25))):
        print(f"\n| {title} | CPU ms | Share |\n|---|--:|--:|")
        for name, spent in rows:
            print(f"| {name} | {spent * 1000:.0f} | {spent / stacks.total():.0%} |")
    if (share := steps[REST] / stacks.total()) > MOST_IN_REST:
        raise SystemExit(f"{share:.0%} of the time is in no step. Add its functions to STEPS.")


def serial_share(folder: Path) -> None:
    """The caller's CPU on Dask, which here includes the scheduler's, against a read by itself."""
    from dask.distributed import Client

    def cpu(**options) -> float:
        read(folder, cache=False, **options)  # Workers import on their first batch.
        began = time.process_time()
        read(folder, cache=False, **options)
        return time.process_time() - began

    alone = cpu()
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        serial = cpu(executor=client.get_executor())
    print(
        f"\nOn Dask the caller works {serial:.2f} s of a read's {alone:.2f} s. So "
        f"{serial / alone:.0%} stays serial, which caps a cluster at {alone / serial:.1f}×."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--mb", type=float, default=300)
    parser.add_argument("--again", action="store_true")
    parser.add_argument("--dask", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(HOME=home, CLAUDE_CONFIG_DIR=home, XDG_CACHE_HOME=home)
        import_nbtasks()
        from nbtasks.core.errors import NbtasksWarning
        from nbtasks.logs.reading import workers

        warnings.simplefilter("ignore", NbtasksWarning)
        workers.MOST = 0
        folder = args.folder or corpus(Path(home), args.mb) / "projects"
        if args.again:
            read(folder)
        profile(folder)
        if args.dask:
            serial_share(folder)


if __name__ == "__main__":
    main()
