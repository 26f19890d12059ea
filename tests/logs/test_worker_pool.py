"""Large reads use worker processes, which change no answer and never outlive the read."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from nbtasks import read_logs
from nbtasks.logs.reading import workers
from tests.support.logs_builder import orchard
from tests.support.logs_captures import assert_same_frames, read_quietly
from tests.support.processes import is_gone, wait_for

pytestmark = pytest.mark.slow

SCRIPT = """
import sys
from nbtasks import read_logs
from nbtasks.logs.reading import workers
print("began", flush=True)
workers.BYTES_EACH, workers.usable_cores = 1, lambda: 2
"""
# Workers that are busy for longer than any test waits.
STUCK = """
workers.usable_cores = lambda: 3
workers._PROGRAM = "import time; from nbtasks.logs.reading import workers; " \\
    "workers.decode_file = lambda path: (open(path + '.seen', 'w'), time.sleep(600)); " \\
    "workers.serve()"
"""


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "logs"
    for number in range(40):
        orchard(f"session-{number}").save(folder)
    with next(folder.rglob("*.jsonl")).open("a") as file:
        file.write('{"type": "user", "cut\n')
    return folder


@pytest.fixture
def alone(folder):
    return read_quietly(folder)


@pytest.fixture
def decoded_here(alone, monkeypatch):
    """Makes every read a large one, and lists the files that no worker decoded."""
    paths, decode_file = [], workers.decode_file
    monkeypatch.setattr(workers, "BYTES_EACH", 1)
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    monkeypatch.setattr(workers, "decode_file", lambda p: paths.append(p) or decode_file(p))
    before = set(psutil.Process().children())
    yield paths
    assert set(psutil.Process().children()) <= before


def start_script(folder, code):
    script = folder.parent / "script.py"
    script.write_text(SCRIPT + code)
    command = [sys.executable, script, folder]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize("limit", [None, "TABLES_FROM_BYTES", "TABULATED_BYTES"])
def test_workers_give_the_same_frames_and_fill_the_cache(
    folder, alone, decoded_here, monkeypatch, limit
):
    if limit:
        monkeypatch.setattr(workers, limit, 1)
    assert_same_frames(read_quietly(folder, cache=True), alone)
    assert len(alone.problems) == 1
    assert len(decoded_here) < 40
    decoded_here.clear()
    monkeypatch.setattr(workers, "MOST", 0)
    assert_same_frames(read_quietly(folder, cache=True), alone)
    assert decoded_here == []


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_workers_read_a_file_whose_name_is_not_utf8(tmp_path, decoded_here):
    for name in ("a", "b"):
        orchard(name).save(tmp_path / os.fsdecode(b"caf\xe9"))
    assert len(read_logs(tmp_path / os.fsdecode(b"caf\xe9")).sessions) == 2
    assert len(decoded_here) < 2


def test_workers_import_nothing_from_the_working_folder(folder, decoded_here, monkeypatch):
    Path("msgspec.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend("")
    read_quietly(folder)
    assert len(decoded_here) < 40


SERVE = "import os, sys; from nbtasks.logs.reading import workers; "


@pytest.mark.parametrize(
    "program",
    [
        "raise SystemExit",
        f"print('A greeting from sitecustomize', flush=True); {workers._PROGRAM}",
        f"{SERVE}workers.code_version = lambda: bytes(32); {workers._PROGRAM}",
        f"{SERVE}workers.decode_file = lambda path: os._exit(9); workers.serve()",
        f"{SERVE}workers.decode_file = lambda path: 'not rows'; workers.serve()",
    ],
    ids=["ends", "prints", "upgraded", "crashes", "wrong answer"],
)
def test_a_failed_workers_files_are_decoded_here(folder, alone, decoded_here, monkeypatch, program):
    monkeypatch.setattr(workers, "_PROGRAM", program)
    assert_same_frames(read_quietly(folder), alone)
    assert len(decoded_here) == 40


@pytest.mark.parametrize("program", ["", "/no/such/python3", "/usr/bin/uwsgi"])
def test_a_read_needs_no_python_to_start(folder, alone, decoded_here, monkeypatch, program):
    monkeypatch.setattr(sys, "executable", program)
    assert_same_frames(read_quietly(folder), alone)
    assert len(decoded_here) == 40


@pytest.mark.parametrize(
    ("cores", "megabytes", "count"),
    [(8, [20] * 3, 1), (8, [20] * 5, 2), (8, [9000], 1), (1, [500] * 9, 1), (64, [500] * 9, 4)],
)
def test_workers_start_only_where_they_gain(monkeypatch, cores, megabytes, count):
    monkeypatch.setattr(workers, "usable_cores", lambda: cores)
    assert workers.process_count([size << 20 for size in megabytes]) == count


@pytest.mark.parametrize(
    ("groups", "files", "count"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/pod/box", {"pod/cpu.max": "50000 100000", "pod/box/cpu.max": "800000 100000"}, 1),
        ("0::/mine", {"other/cpu.max": "100000 100000"}, 64),
        ("3:cpu,cpuacct:/docker/a", {"cpu/cpu.cfs_quota_us": "3", "cpu/cpu.cfs_period_us": "1"}, 3),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, groups, files, count):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert workers.usable_cores(tmp_path) == count


def test_a_script_needs_no_main_guard(folder):
    script = start_script(folder, "print(len(read_logs(sys.argv[1]).sessions))")
    assert script.communicate(timeout=60)[0] == "began\n40\n"


def test_an_interrupt_ends_busy_workers(folder):
    with start_script(folder, f"{STUCK}read_logs(sys.argv[1])") as script:
        wait_for(lambda: len(list(folder.rglob("*.seen"))) == 2)
        started = psutil.Process(script.pid).children()
        script.send_signal(signal.SIGINT)
        errors = script.communicate(timeout=60)[1]
    assert errors.count("Traceback") == 1
    assert errors.endswith("KeyboardInterrupt\n")
    assert [worker.is_running() for worker in started] == [False, False]


def test_workers_end_when_the_reader_is_killed(folder):
    code = "pool = workers.WorkerPool(2)\nprint('started', flush=True)\n"
    code += "import time; time.sleep(600)"
    with start_script(folder, code) as script:
        assert [script.stdout.readline(), script.stdout.readline()] == ["began\n", "started\n"]
        started = psutil.Process(script.pid).children()
        script.kill()
    assert len(started) == 2
    wait_for(lambda: all(is_gone(worker.pid) for worker in started))
