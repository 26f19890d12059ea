"""The detached process that runs one job and reports how it ended.

It takes the job's lock and says "ready". It starts the command only on "go", which the launcher
sends once the job is on the board, so a launcher that dies half way leaves no stray process.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

from nbtasks.board.system import native

_COMMAND_NOT_STARTED = 127
_REPORT_TRIES = 600


def _say(word: bytes) -> None:
    with suppress(OSError):  # The launcher may be gone already.
        os.write(1, word + b"\n")


def _report(stem: str, report: dict[str, Any]) -> bool:
    try:
        with open(stem + ".tmp", "w") as file:
            json.dump(report, file)
        os.replace(stem + ".tmp", stem + ".json")
    except OSError:
        return False
    return True


def _run(order: dict[str, Any]) -> dict[str, Any]:
    command, stem = order["command"], order["stem"]
    options: dict[str, Any] = native.own_group()
    with open(stem + ".log", "ab", buffering=0) as log:
        try:
            child = subprocess.Popen(
                command,
                shell=isinstance(command, str),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={"PYTHONUNBUFFERED": "1", **os.environ},
                **options,
            )
        except OSError as error:
            log.write(f"{error}\n".encode(errors="replace"))
            return {"exit_code": _COMMAND_NOT_STARTED}
    report: dict[str, Any] = {"pid": child.pid, "start": native.process_start(child.pid)}
    _report(stem, report)
    _say(b"started")
    return {**report, "exit_code": child.wait()}


def main() -> None:
    native.leave_parent()
    order = json.loads(sys.stdin.readline())
    stem = order["stem"]
    with open(stem + ".lock", "wb") as lock:
        native.lock(lock.fileno())
        _say(b"ready")
        started = sys.stdin.readline() == "go\n"
        if started:
            report = _run(order)
            for _ in range(_REPORT_TRIES):  # The job itself may have filled the disk.
                if _report(stem, report) or not os.path.exists(stem + ".lock"):
                    break
                time.sleep(1)
            _say(b"ended")
    with suppress(OSError):
        os.remove(stem + ".lock")
    if started and order["folder"] and os.path.exists(stem + ".json"):
        from nbtasks.board.engine import Engine
        from nbtasks.board.location import Location

        # Any write picks the report up. If this one fails, the next reader does.
        Engine.at(Location(order["folder"], order["url"])).write(lambda tx: None, quiet=True)
