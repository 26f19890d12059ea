"""`nbtasks hook`: log one payload from stdin, bring the board up to date, and never fail.

The client waits for this process at every matching tool call, so each step imports only what it
needs, and most calls are dismissed before they are even parsed.
"""

from __future__ import annotations

import gc
import os
import sys
import time

from nbtasks.claude_code.payloads import (
    AFTER_A_TOOL,
    ALL_TOOLS,
    CALLER_VARIABLE,
    KEEP_GOING,
    KEEP_TASK_TOOLS,
    Payload,
    can_be_dismissed,
    session_named,
)
from nbtasks.claude_code.session_folder import METERED, QUIET, STOPPED, UNGUARDED, SessionFolder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from nbtasks.board.location import Location
    from nbtasks.claude_code.steering import HookAnswer

DEADLINE_SECONDS = 4.0
_METER_SECONDS = 10.0
_FLAGS = (ALL_TOOLS, KEEP_GOING, KEEP_TASK_TOOLS)


def handle(
    payload: Payload, errors: list[str], *, all_tools: bool, keep_going: bool = False
) -> str | None:
    """The JSON for the client, if there is anything to say. Adds to `errors`."""
    folder = SessionFolder(payload.session_id)
    needs_the_board = (
        payload.needs_the_board
        or (payload.tool is not None and folder.may_have_news())
        or (payload.changes_a_status and not folder.has(UNGUARDED))
    )
    opens_a_log = all_tools or payload.opens_a_log
    if not (opens_a_log or needs_the_board or payload.continues_a_log):
        return None
    from nbtasks.claude_code.hook_log import HookLog

    location = _find_board(payload)
    log = HookLog(location, payload.session_id)
    log.append_set_aside(folder, payload.list_id)
    if opens_a_log or (payload.continues_a_log and log.exists()):
        log.append(payload.fields, payload.list_id)
    if not needs_the_board:
        return None
    try:
        answer = _ask_the_board(payload, location, errors, keep_going=keep_going)
    except Exception as error:
        from nbtasks.claude_code import notifications
        from nbtasks.claude_code.steering import UNCHECKED, HookAnswer

        errors.append(f"{payload.tool or payload.event}: {type(error).__name__}: {error}")
        log.flag_as_behind()
        folder.unlink(QUIET, UNGUARDED)
        is_starting = payload.event == "SessionStart"
        answer = HookAnswer(notifications.brief_from_file(location) if is_starting else "")
        if payload.tool and (folder.has(METERED) or folder.has(STOPPED)):  # Guards fail closed.
            refusal = UNCHECKED if payload.event == "PreToolUse" else ""
            answer = HookAnswer(block_reason=refusal, stop_reason=UNCHECKED)
    return answer.as_json(payload.event)


def _ask_the_board(
    payload: Payload, location: Location, errors: list[str], *, keep_going: bool
) -> HookAnswer:
    """The meter, a check and a person are waited for outside the transaction and its deadline."""
    from nbtasks.claude_code.board_update import BoardUpdate

    folder = SessionFolder(payload.session_id)
    update = BoardUpdate(payload, location, keep_going=keep_going)
    try:
        folder.make()
        if payload.event == "SessionStart":
            _name_session_to_its_commands(payload.session_id)
        if payload.event in AFTER_A_TOOL and folder.has(METERED):
            _start_follower(location, payload.session_id, update.client)
            _wait_for_meter(folder)
    except OSError as error:
        errors.append(f"The session cannot be followed in {folder.path}: {error}")
        update.is_cost_known = False
    while True:
        answer = _within_deadline(lambda: update.run(errors))
        if update.can_follow and os.path.isdir(folder.path):
            try:
                _start_follower(location, payload.session_id, update.client)
            except OSError as error:  # The answer must still be given.
                errors.append(f"The transcript cannot be followed: {error}")
        elif payload.event == "SessionEnd":
            folder.remove()
        if answer.request_id:
            update.wait_for_answer()
        elif answer.checks_due:
            import signal

            from nbtasks.board import checks

            # On a timeout the client sends us SIGTERM, and the check must end too.
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            for task_id in answer.checks_due:
                update.verdicts[task_id] = checks.run(update.access, task_id, None)
            signal.signal(signal.SIGTERM, before)
        else:
            return answer


def _name_session_to_its_commands(session_id: str) -> None:
    """So that a client which one of them starts, however indirectly, is under the same budgets."""
    if path := os.environ.get("CLAUDE_ENV_FILE"):
        import shlex

        with open(path, "a", encoding="utf-8") as file:
            file.write(f"export {CALLER_VARIABLE}={shlex.quote(session_id)}\n")


def _start_follower(location: Location, session_id: str, client: str | None) -> None:
    """Unless the session has one."""
    if (descriptor := SessionFolder(session_id).try_lock(client)) is None:
        return
    os.close(descriptor)
    import subprocess

    from nbtasks.board.system import native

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


def _wait_for_meter(folder: SessionFolder) -> None:
    """Until the follower has counted all that the transcript holds now."""
    from contextlib import suppress

    now, deadline = time.time(), time.monotonic() + _METER_SECONDS
    with suppress(FileNotFoundError):  # A parallel hook found that no budget applies any more.
        while os.path.getmtime(folder.file(METERED)) < now:
            if time.monotonic() > deadline:
                raise TimeoutError("Its transcript is missing, or was not read in time.")
            time.sleep(0.01)


def _find_board(payload: Payload) -> Location:
    from nbtasks.board.location import locate

    location = locate(None, start=payload.cwd)
    opened_in = os.environ.get("CLAUDE_PROJECT_DIR")
    if location.folder and opened_in and opened_in != payload.cwd:
        first = locate(None, start=opened_in)
        location = first if _keeps_first_board(first, location, payload.session_id) else location
    if location.folder is None:
        raise ValueError("NBTASKS_BOARD is ':memory:', which would end with this process.")
    if not os.path.isdir(location.folder) and not os.environ.get("NBTASKS_BOARD"):
        raise ValueError(f"The session's folder {location.folder} does not exist.")
    return location


def _keeps_first_board(first: Location, current: Location, session_id: str) -> bool:
    """The model's `cd` must not split its list over two boards, or start one in a subfolder."""
    from nbtasks.claude_code.hook_log import HookLog

    folder = current.folder or ""
    signs = (os.path.join(folder, sign) for sign in (".git", ".nbtasks", "memory"))
    is_subfolder = folder.startswith(f"{first.folder}{os.sep}")
    return HookLog(first, session_id).exists() or (
        is_subfolder and not any(map(os.path.exists, signs))
    )


def _within_deadline(work: Callable[[], HookAnswer]) -> HookAnswer:
    """Run it in a daemon thread with a deadline, since waiting for the board's lock has none."""
    import threading

    outcome: list[HookAnswer | BaseException] = []

    def run() -> None:
        try:
            outcome.append(work())
        except BaseException as error:
            outcome.append(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(DEADLINE_SECONDS)
    if not outcome:
        raise TimeoutError(
            f"The board stayed locked or out of reach for {DEADLINE_SECONDS:g} seconds. "
            "A later hook will catch up from the log."
        )
    if isinstance(outcome[0], BaseException):
        raise outcome[0]
    return outcome[0]


def main(argv: list[str]) -> int:
    """Always 0: any other exit code would show an error in the session, or block the call."""
    errors = [f"Unknown argument {word!r} was ignored." for word in argv if word not in _FLAGS]
    folder = None
    was_collecting = gc.isenabled()
    gc.disable()  # Collecting during imports costs milliseconds and frees nothing.
    try:
        if sys.stdin.isatty():
            print("Claude Code runs this command. See `nbtasks install --help`.", file=sys.stderr)
            return 0
        raw = sys.stdin.buffer.read()
        is_ours = not can_be_dismissed(raw) or SessionFolder(session_named(raw)).may_have_news()
        if errors or ALL_TOOLS in argv or is_ours:
            payload = Payload(raw)
            folder = payload.cwd
            options = {"all_tools": ALL_TOOLS in argv, "keep_going": KEEP_GOING in argv}
            if answer := handle(payload, errors, **options):
                os.write(1, answer.encode())  # Unbuffered: a failed flush at exit sets the code.
    except BaseException as error:
        errors.append(f"{type(error).__name__}: {error}")
    finally:
        gc.freeze()  # Or the first collection, at exit, would walk all that was imported.
        if was_collecting:
            gc.enable()
    if errors:
        from nbtasks.claude_code.hook_log import report_errors

        report_errors(errors, folder)
    return 0
