"""Make a session's transcript one of the board's logs, and start the process that follows it.

Beside it goes a log of our own, which says what the transcript cannot: the board's id of each
task, and when the session waited for a person.
"""

import json
import os
import sys
import time

from nbtasks.board.location import STATE_FOLDER, Location
from nbtasks.board.roles import CLAUDE_CODE
from nbtasks.board.system import native
from nbtasks.board.transaction import Transaction
from nbtasks.claude_code.hook_log import append_private
from nbtasks.claude_code.session import HookSession
from nbtasks.claude_code.session_folder import SessionFolder, plain_name

# Ends the name of a file in the session's folder by which a hook asks for up-to-date totals.
WANTED = ".wanted"
_LONGEST_WAIT = 6.0


def own_log(session_id: str) -> str:
    """From the project folder, so that it moves with the project."""
    return os.path.join(STATE_FOLDER, "logs", f"claude-{plain_name(session_id, 80)}.jsonl")


def register(tx: Transaction, session: HookSession, path: object, site: str) -> None:
    if not isinstance(path, str) or not path.isprintable() or path in ("", session.transcript):
        return
    from nbtasks.board.store import usage
    from nbtasks.board.store.usage import LogRow

    session.transcript = path
    usage.put_log(tx.store, LogRow(session.id, site, path, CLAUDE_CODE, 0))
    usage.put_log(tx.store, LogRow(session.id, site, own_log(session.id), "nbtasks", 0))


def log_for(location: Location, session: HookSession) -> None:
    """Write what a committed transaction left for the session's own log."""
    if session.transcript and session.to_log:
        head = {"nbtasks_log": 1, "session": session.id, "time": time.time()}
        lines = "".join(f"{json.dumps(head | record)}\n" for record in session.to_log)
        append_private(os.path.join(location.folder or "", own_log(session.id)), lines.encode())


def try_lock(folder: SessionFolder, client: str | None) -> int | None:
    """The follower's lock as an open descriptor, or None if a follower has it.

    A client that resumes the session gets a follower of its own, with its environment's prices.
    """
    name = f"{plain_name(client or '', 20)}.lock"
    descriptor = os.open(folder.file(name), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        native.lock(descriptor, wait=False)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def start_follower(location: Location, session_id: str, client: str | None) -> None:
    """Unless the session has one."""
    if (descriptor := try_lock(SessionFolder(session_id), client)) is None:
        return
    os.close(descriptor)
    import subprocess

    module = f"{__package__}.follower"
    board = {"NBTASKS_BOARD": location.url or location.folder or ""}
    process = subprocess.Popen(  # type: ignore[call-overload]
        [sys.executable, "-P", "-m", module, location.folder or "", session_id, client or ""],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={**os.environ, **board, "OPENBLAS_NUM_THREADS": "1"},
        **native.own_group(),
    )
    process.returncode = 0  # It outlives us, and Python would warn of that.


def wait_for_meter(session_id: str) -> bool:
    """Until the follower has counted all that the transcript holds now. False if it is too slow."""
    path = SessionFolder(session_id).file(f"{os.getpid()}{WANTED}")
    append_private(path, b"")
    deadline = time.monotonic() + _LONGEST_WAIT
    while os.path.exists(path):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True
