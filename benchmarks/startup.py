"""What the command line and the extension cost to start, beside a bare Python.

    python benchmarks/startup.py [--rounds N]

Each round runs every command once, as a whole process, in a project with 20 tasks. A ratio is
the median over rounds of that command's time divided by the bare Python's in the same round.
"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nbtasks

PYTHON = sys.executable
PROGRAM = str(Path(PYTHON).with_name("nbtasks"))
HEAVY = ("pandas", "pyarrow", "anywidget", "ipywidgets")
BARE = "python -c pass"
LOAD_EXTENSION = f"""
import sys, time
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
began = time.perf_counter()
shell.run_line_magic("load_ext", "nbtasks")
print(time.perf_counter() - began, file=sys.stderr)
assert not set({HEAVY}) & set(sys.modules)
"""


def commands(number):
    return {
        BARE: [PYTHON, "-c", "pass"],
        "python -c 'import nbtasks'": [PYTHON, "-c", "import nbtasks"],
        "python -c 'import argparse, json, sqlite3'": [
            PYTHON,
            "-c",
            "import argparse,json,sqlite3",
        ],
        "nbtasks list": [PROGRAM, "list"],
        "nbtasks list --json": [PROGRAM, "list", "--json"],
        "nbtasks note": [PROGRAM, "note", "1", f"Round {number}"],
    }


def timed(command):
    """Wall and CPU seconds."""
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, command
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime


def check_list():
    command = [PYTHON, "-X", "importtime", PROGRAM, "list"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.count("Step ") == 20
    assert not [name for name in HEAVY if name in done.stderr]


def measure(rounds):
    board = nbtasks.Board(".")
    for number in range(20):
        board.add(f"Step {number}", blocked_by=str(number) if number % 4 else None)
    check_list()
    times = [{name: timed(argv) for name, argv in commands(n).items()} for n in range(rounds)]
    print("| Command | Wall ms | CPU ms | Wall vs bare | CPU vs bare |\n|---|--:|--:|--:|--:|")
    for name in times[0]:
        spans = (statistics.median(row[name][at] for row in times) * 1000 for at in (0, 1))
        ratios = (statistics.median(r[name][at] / r[BARE][at] for r in times) for at in (0, 1))
        cells = [*(f"{span:.1f}" for span in spans), *(f"{ratio:.2f}×" for ratio in ratios)]
        print(f"| `{name}` | {' | '.join(cells)} |")
    loads = [
        float(
            subprocess.run([PYTHON, "-c", LOAD_EXTENSION], capture_output=True, check=True).stderr
        )
        for _ in range(5)
    ]
    load = statistics.median(loads) * 1000
    print(f"| `%load_ext nbtasks`, in a running IPython | {load:.1f} | | | |")
    print(f"\nGoal: `nbtasks list` within 5× bare. None of {', '.join(HEAVY)} was loaded.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=40)
    rounds = parser.parse_args().rounds
    compileall.compile_dir(Path(nbtasks.__file__).parent, quiet=1)  # As an installer does.
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(HOME=folder, CLAUDE_CONFIG_DIR=folder, NBTASKS_BOARD=folder)
        os.chdir(folder)
        measure(rounds)


if __name__ == "__main__":
    main()
