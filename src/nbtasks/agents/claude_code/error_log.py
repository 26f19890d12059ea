"""Where the hook notes what went wrong, since an error shown to the client would disturb it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from nbtasks.agents.claude_code.hook_log import append_private
from nbtasks.agents.claude_code.session_folder import users_folder
from nbtasks.board.location import Location, find_project, locate
from nbtasks.core.text import one_line

_NAME = "hook-errors.log"
_MAX_BYTES = 200_000


def report(errors: list[str], folder: str | None) -> None:
    """Note them in the project, or in the user's own folder if the project cannot be written."""
    now = datetime.now(UTC).isoformat(timespec="seconds")
    lines = "".join(f"{now} {one_line(error, 600)}\n" for error in errors).encode()
    with suppress(Exception):
        project = _project(folder)
        project.make_state_folder()
        return _append(project.state(_NAME), lines)
    with suppress(Exception):
        _append(_users_file(), lines)
    return None


def files(location: Location) -> list[str]:
    return [path for path in (location.state(_NAME), _users_file()) if os.path.exists(path)]


def read(path: str) -> Iterator[tuple[datetime, str]]:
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


def _users_file() -> str:
    return os.path.join(users_folder(), _NAME)


def _append(path: str, lines: bytes) -> None:
    if os.path.exists(path) and os.path.getsize(path) > _MAX_BYTES:
        os.replace(path, f"{path}.old")
    append_private(path, lines)
