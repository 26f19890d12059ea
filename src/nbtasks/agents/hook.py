"""`nbtasks hook`: take one Claude Code hook payload from stdin, and never fail.

The client waits for this process at every matching tool call, so each step imports only what it
needs, and most calls are dismissed before they are even parsed.
"""

from __future__ import annotations

import gc
import os
import sys

from nbtasks.agents.claude_code.payloads import (
    ALL_TOOLS,
    KEEP_GOING,
    KEEP_TASK_TOOLS,
    Payload,
    can_be_dismissed,
    session_named,
)
from nbtasks.agents.claude_code.session_folder import SessionFolder

_FLAGS = (ALL_TOOLS, KEEP_GOING, KEEP_TASK_TOOLS)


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
            from nbtasks.agents.claude_code.handler import handle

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
        from nbtasks.agents.claude_code.error_log import report

        report(errors, folder)
    return 0
