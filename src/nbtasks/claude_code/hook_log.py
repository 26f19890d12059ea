"""What hooks write: the log of each session, for the mirror and `read_logs`, and their errors."""

import json
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from nbtasks.board.location import Location, find_project, locate
from nbtasks.claude_code.payloads import LIST_TOOLS, can_be_dismissed
from nbtasks.claude_code.session_folder import SET_ASIDE, SessionFolder, plain_name, users_folder
from nbtasks.core.text import one_line

FORMAT_VERSION = 1
FOLDER = "hooks"

_BEHIND = "hooks-behind"
_OPENING_BYTES = 80  # Enough to hold the first record's time, which tells one file from another.
_ERROR_LOG = "hook-errors.log"
_MAX_ERROR_LOG_BYTES = 200_000


class LogRecord(NamedTuple):
    payload: dict[str, Any]
    list_id: str | None
    timestamp: datetime


class LogPosition(NamedTuple):
    """`identity` is a checksum of the file's start, to notice that it was replaced."""

    identity: int = 0
    offset: int = 0


def append_private(path: str, data: bytes) -> None:
    """One write, so that parallel hooks cannot interleave. Only Windows needs a lock for that."""
    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
    folder = os.path.dirname(path)
    if not os.path.isdir(folder):
        os.makedirs(os.path.dirname(folder), exist_ok=True)
        # Where a group shares the board, each member must be able to add files of their own.
        is_shared = os.stat(os.path.dirname(folder)).st_mode & 0o020
        os.makedirs(folder, mode=0o770 if is_shared else 0o700, exist_ok=True)
    descriptor = os.open(path, flags, 0o600)
    held = [descriptor]
    try:
        if sys.platform == "win32" and data:
            from nbtasks.board.system import native

            # A file of its own, since there a locked byte cannot be read.
            held.append(os.open(os.path.join(folder, ".lock"), flags, 0o600))
            native.lock(held[1])
        if os.write(descriptor, data) < len(data):
            raise OSError(f"{path} took only part of a record. The disk may be full.")
    finally:
        for opened in held:
            os.close(opened)


class HookLog:
    def __init__(self, location: Location, session_id: str) -> None:
        self._location, self._session_id = location, session_id
        name = plain_name(session_id, 80)
        self.path = location.state(FOLDER, f"{name}.jsonl")
        self._flag = location.state(_BEHIND, name)

    def exists(self) -> bool:
        return os.path.exists(self.path)

    def append_set_aside(self, folder: SessionFolder, list_id: str | None) -> None:
        """Log the calls that the shell set aside, with the times at which it did."""
        found = []
        for path in folder.files_ending(SET_ASIDE):
            # One that is still being written stays, and only one hook can remove the others.
            with suppress(OSError, ValueError, TypeError, RecursionError):
                with open(path, "rb") as file:
                    call = (os.fstat(file.fileno()).st_mtime, dict(json.load(file)))
                os.remove(path)
                found.append(call)
        for time, payload in sorted(found, key=lambda call: call[0]):
            if payload.get("tool_name") in LIST_TOOLS or self.exists():
                self.append(payload, list_id, datetime.fromtimestamp(time, UTC))

    def append(
        self, payload: dict[str, Any], list_id: str | None, at: datetime | None = None
    ) -> None:
        record = {
            "nbtasks_hook_log": FORMAT_VERSION,
            "timestamp": (at or datetime.now(UTC)).isoformat(),
            "list_id": list_id,
            "payload": payload,
        }
        # The first newline ends a killed writer's partial line. The last marks ours as whole.
        line = f"\n{json.dumps(record, ensure_ascii=False)}\n"
        self._location.make_state_folder()
        append_private(self.path, line.encode(errors="backslashreplace"))

    def read_after(self, start: LogPosition) -> tuple[list[LogRecord], LogPosition]:
        """The whole records from `start` on, and the position to go on from."""
        try:
            with open(self.path, "rb") as file:
                identity = zlib.crc32(file.read(_OPENING_BYTES))
                is_same = start.identity == identity and start.offset <= file.seek(0, os.SEEK_END)
                offset = file.seek(start.offset if is_same else 0)
                records = []
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    offset += len(line)
                    if record := _parsed(line):
                        records.append(record)
        except FileNotFoundError:
            return [], start
        return records, LogPosition(identity, offset)

    def flag_as_behind(self) -> None:
        """Ask the next hook of any session to mirror what this one could not."""
        if self.exists() and not os.path.exists(self._flag):
            with suppress(OSError):  # Then this session's own next hook catches up.
                append_private(self._flag, self._session_id.encode())

    def clear_flag(self) -> None:
        with suppress(OSError):
            os.remove(self._flag)


def sessions_behind(location: Location) -> list[str]:
    found = []
    with suppress(OSError):
        for name in sorted(set(os.listdir(location.state(_BEHIND))) - {".lock"}):
            path = location.state(_BEHIND, name)
            # Another user's flag is private, as their log is.
            with suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
                found.append(file.read())
    return found


def _parsed(line: bytes) -> LogRecord | None:
    if line.isspace() or can_be_dismissed(line):
        return None
    try:
        found = json.loads(line)
        if found["nbtasks_hook_log"] != FORMAT_VERSION or type(found["payload"]) is not dict:
            return None
        timestamp = datetime.fromisoformat(found["timestamp"])
        return LogRecord(found["payload"], found["list_id"], timestamp)
    except (ValueError, TypeError, KeyError, RecursionError):
        return None  # What a killed writer left. `read_logs` lists it among its problems.


def report_errors(errors: list[str], folder: str | None) -> None:
    """Note them in the project, or in the user's own folder if the project cannot be written."""
    now = datetime.now(UTC).isoformat(timespec="seconds")
    lines = "".join(f"{now} {one_line(error, 600)}\n" for error in errors).encode()
    try:
        project = _project(folder)
        project.make_state_folder()
        _append_errors(project.state(_ERROR_LOG), lines)
    except Exception:
        with suppress(Exception):
            _append_errors(os.path.join(users_folder(), _ERROR_LOG), lines)


def error_logs(location: Location) -> list[str]:
    paths = (location.state(_ERROR_LOG), os.path.join(users_folder(), _ERROR_LOG))
    return list(filter(os.path.exists, paths))


def read_errors(path: str) -> Iterator[tuple[datetime, str]]:
    with open(path, encoding="utf-8", errors="replace") as file:
        for line in file:
            when, _, cause = line.partition(" ")
            with suppress(ValueError):
                yield datetime.fromisoformat(when).astimezone(UTC), one_line(cause)


def _project(folder: str | None) -> Location:
    start = folder if folder and os.path.isdir(folder) else None
    with suppress(Exception):  # A bad NBTASKS_BOARD may be the very error.
        if (location := locate(None, start)).folder:
            return location
    return Location(find_project(start))


def _append_errors(path: str, lines: bytes) -> None:
    if os.path.exists(path) and os.path.getsize(path) > _MAX_ERROR_LOG_BYTES:
        os.replace(path, f"{path}.old")
    append_private(path, lines)
