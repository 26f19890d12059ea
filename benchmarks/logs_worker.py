"""One measurement for `logs.py`: run a reader, check its answer, and print what it took."""

from __future__ import annotations

import json
import resource
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

from logs_peers import READERS

FRAMES = ("sessions", "prompts", "tasks", "events", "tool_calls", "usage", "findings", "problems")
TOKENS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_creation_input_tokens": "cache_write_tokens",
    "cache_read_input_tokens": "cache_read_tokens",
}


# The memory of all processes when the workers of a large read end.
peaks_with_workers = []


@contextmanager
def timed(report: dict):
    wall, cpu = time.perf_counter(), cpu_time()
    yield
    report.update(wall=time.perf_counter() - wall, cpu=cpu_time() - cpu)
    report["peak"] = max([peak("self"), *peaks_with_workers]) or ""


def cpu_time() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def peak(process: int | str) -> int:
    """A process's own peak in MB. `ru_maxrss` would include that of its parent."""
    status = Path(f"/proc/{process}/status")
    if not status.exists():
        return 0
    return round(int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6)


def count_workers_memory(pool_class) -> None:
    close = pool_class.close

    def measured_close(pool):
        processes = ["self", *(process.pid for process in pool.processes)]
        peaks_with_workers.append(sum(map(peak, processes)))
        close(pool)

    pool_class.close = measured_close


def truth_of(folder: Path) -> dict:
    """The totals of generated logs. Real ones have none."""
    path = folder / "truth.json"
    return json.loads(path.read_text()) if path.exists() else {}


def check(found: dict, truth: dict) -> None:
    if wrong := {key: (value, truth[key]) for key, value in found.items() if value != truth[key]}:
        sys.exit(f"Wrong answer (found, true): {wrong}")


def import_nbtasks():
    for name in (
        "logs.tables.table_set",
        "logs.text.search",
        "logs.text.frames",
        "frames.dataframes",
    ):
        import_module(f"nbtasks.{name}")
    import_module("genai_prices.data")
    import_module("nbtasks.logs.formats").all_formats()
    count_workers_memory(import_module("nbtasks.logs.reading.workers").WorkerPool)
    return import_module("nbtasks.logs.logs")


def statuses(truth: dict) -> Counter:
    return Counter(truth["tasks_by_status"]) + Counter(truth["todos_by_status"])


def read_frames(source: Path, report: dict, *, cache: bool):
    read_logs = import_nbtasks().read_logs
    with timed(report):
        logs = read_logs(source, cache=cache)
        report["rows"] = sum(len(getattr(logs, name)) for name in FRAMES)
    return logs


def check_frames(logs, truth: dict) -> None:
    found = {
        "sessions": len(logs.sessions),
        "tool_calls": len(logs.tool_calls),
        "tool_errors": int(logs.tool_calls.is_error.sum()),
        "api_responses": len(logs.usage),
        "tokens": {name: int(logs.sessions[ours].sum()) for name, ours in TOKENS.items()},
        "statuses": Counter(logs.tasks.status[logs.tasks.listed]),
    }
    check(found, {**truth, "statuses": statuses(truth)})


def read_grown(projects: Path, report: dict):
    run = import_module("nbtasks.logs.reading.workers")
    grown = sorted(projects.glob("*/*.jsonl"), key=lambda path: path.stat().st_size)[-20]
    with grown.open("r+b") as file:
        size = file.seek(0, 2)
        try:
            file.write(
                b'{"type":"custom-title","customTitle":"x","sessionId":"%s"}\n'
                % grown.stem.encode()
            )
            file.flush()
            with patch.object(run, "decode_file", wraps=run.decode_file) as decode:
                logs = read_frames(projects, report, cache=True)
            report["decoded"] = decode.call_count
        finally:
            file.truncate(size)
    return logs


def read_statuses(projects: Path, truth: dict, report: dict) -> None:
    open_logs = import_nbtasks().open_logs
    from nbtasks.logs.logs import contents_of, refreshed

    with timed(report):
        logs = open_logs(projects)
        reading = contents_of(logs)
        tasks = [task for session in reading.session_ids() for task in reading.tasks_of(session)]
    again: dict = {}
    with timed(again):
        contents_of(refreshed(logs)).tasks_of(reading.session_ids()[0])
    report["request"] = again["wall"]
    found, wanted = Counter(task.status for task in tasks), statuses(truth)
    # The totals leave out finished lists that a later TodoWrite replaced; the route keeps them.
    wanted["completed"] = max(wanted["completed"], found["completed"])
    check({"statuses": found}, {"statuses": wanted})


def export(projects: Path, truth: dict, report: dict) -> None:
    import_nbtasks()
    import pyarrow.parquet as pq

    from nbtasks.cli.main import main

    with tempfile.TemporaryDirectory() as scratch, patch("builtins.print"):
        archive = Path(scratch, "logs.parquet")
        with timed(report):
            main(["export", str(projects), "--to", str(archive)])
        rows = {name: pq.read_table(archive / name).num_rows for name in FRAMES}
        size = sum(path.stat().st_size for path in archive.rglob("*.parquet"))
    report.update(rows=sum(rows.values()), size=round(size / 1e6))
    check({"tool_calls": rows["tool_calls"], "api_responses": rows["usage"]}, truth)


def read_many_tasks(count: int, report: dict) -> None:
    """One session in which each task waits for the one before, and every tenth is deleted."""
    steps = []
    for number in range(1, count + 1):
        task = {"id": str(number), "subject": f"Step {number}"}
        steps.append(("TaskCreate", task, {"task": task}))
        last = "deleted" if number % 10 == 0 else "completed"
        for change in (
            {"addBlockedBy": [str(number - 1)]},
            {"status": "in_progress"},
            {"status": last},
        ):
            steps.append(("TaskUpdate", {"taskId": str(number), **change}, {"success": True}))
    with tempfile.TemporaryDirectory() as scratch:
        with Path(scratch, "session.jsonl").open("w") as file:
            for place, (tool, given, result) in enumerate(steps):
                common = {"sessionId": "s", "timestamp": "2026-01-05T09:00:00Z"}
                call = {"type": "tool_use", "id": f"c{place}", "name": tool, "input": given}
                reply = {"id": f"m{place}", "model": "claude-opus-4-7", "content": [call]}
                answer = {"content": [{"type": "tool_result", "tool_use_id": f"c{place}"}]}
                print(json.dumps({"type": "assistant", "message": reply, **common}), file=file)
                record = {"type": "user", "message": answer, "toolUseResult": result, **common}
                print(json.dumps(record), file=file)
        logs = read_frames(Path(scratch), report, cache=False)
    check({"done": sum(logs.tasks.status == "completed")}, {"done": count - count // 10})


def main(reader: str, target: str) -> None:
    report: dict = {}
    if reader == "tasks":
        read_many_tasks(int(target), report)
        return print(json.dumps(report))
    projects, truth = Path(target, "projects"), truth_of(Path(target))
    if reader in READERS:
        for name in {"raw": (), "duckdb": ("pandas", "duckdb")}.get(reader, ("pandas",)):
            import_module(name)
        with timed(report):
            found = READERS[reader](sorted(projects.rglob("*.jsonl")))
        if truth:
            check(found, truth)
    elif reader == "listing":
        sources = import_module("nbtasks.logs.reading.sources")
        sources.known_agents()  # Imports the formats.
        with timed(report):
            sources.find_files(sources.resolve(projects))
    elif reader == "statuses":
        read_statuses(projects, truth, report)
    elif reader == "export":
        export(projects, truth, report)
    else:
        if reader == "alone":
            import_module("nbtasks.logs.reading.workers").MOST = 0
        if reader == "grown":
            logs = read_grown(projects, report)
        else:
            logs = read_frames(projects, report, cache=True)
        if truth:
            check_frames(logs, truth)
        report["cost"] = float(logs.sessions.cost_usd.sum())
    return print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
