"""Many writers, kills, a server that goes down, and a full disk. Exits 1 on any fault.

Run: python benchmarks/stress.py [claims] [kills] [postgres] [disk]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

from nbtasks import Board, NbtasksError

sys.path.append(str(Path(__file__).parents[1]))
from tests.support import postgres, stress


def race(options, location, **hooks):
    faults, seconds, slowest = stress.claim_race(location, options.workers, options.tasks, **hooks)
    rate = options.tasks / seconds
    return faults, f"{seconds:.0f} s, {rate:.0f} tasks/s; slowest claim {slowest:.2f} s"


def claims(options, folder):
    return f"{options.workers} processes, {options.tasks:,} tasks, SQLite", *race(options, folder)


def kills(options, folder):
    faults, acknowledged = stress.kill_rounds(folder, options.kills, seed=1)
    return f"{options.kills:,} × `kill -9`", faults, f"{acknowledged:,} acknowledged writes"


def server_restart(options, folder):
    with postgres.Server(fsync=True) as server:

        def restart(board):
            while board[options.tasks // 3].status == "pending":
                time.sleep(0.5)
            server.stop("immediate")
            server.start()

        title = f"{options.workers} processes, {options.tasks:,} tasks, PostgreSQL crashed once"
        return title, *race(options, server.new_board_url(), meanwhile=restart)


def full_disk(options, folder):
    """Fills a 2 MB file system to each level in turn, so that every step of a write fails."""
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder]).returncode:
        return "Full disk", {}, "not run: mounting a small file system needs root"
    try:
        board, filler, refused = Board(folder), Path(folder) / "filler", 0
        faults = dict.fromkeys(("unclear error", "wrong state", "torn", "not repaired"), 0)
        for free_pages in range(40):
            task = board.add(f"task {free_pages}")
            stats = os.statvfs(folder)
            filler.write_bytes(bytes((stats.f_bavail - free_pages) * stats.f_frsize))
            expected = "completed"
            try:
                with warnings.catch_warnings(action="ignore"):
                    board.complete(task, "x" * 3000)
            except NbtasksError as error:
                refused, expected = refused + 1, "pending"
                faults["unclear error"] += "full" not in str(error)
            text = Path(folder, "memory", "tasks.md").read_text
            faults["wrong state"] += board[task].status != expected
            faults["torn"] += not stress.is_whole(text())
            filler.unlink()
            board.delete(task)
            faults["not repaired"] += text() != board.brief()
        return "Full disk, 40 levels", faults, f"{refused} writes refused"
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


TRIALS = {"claims": claims, "kills": kills, "postgres": server_restart, "disk": full_disk}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", default=list(TRIALS))
    parser.add_argument("--workers", type=int, default=32)
    parser.add_argument("--tasks", type=int, default=10_000)
    parser.add_argument("--kills", type=int, default=1000)
    options = parser.parse_args()
    print("| Trial | Faults | Measured |\n|---|---|---|")
    failed = False
    for name in options.trials:
        with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as folder:
            os.environ.update(HOME=home, CLAUDE_CONFIG_DIR=f"{home}/claude")
            os.chdir(home)
            title, faults, measured = TRIALS[name](options, folder)
            os.chdir(tempfile.gettempdir())
        failed |= any(faults.values())
        counts = ", ".join(f"{fault}: {count or 0}" for fault, count in faults.items())
        print(f"| {title} | {counts} | {measured} |", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
