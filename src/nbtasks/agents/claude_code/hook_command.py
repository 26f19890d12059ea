"""The command line of a hook, and the shell code that spares most tool calls a start of Python."""

from __future__ import annotations

import re
import shlex
import sys
from pathlib import PurePath

from nbtasks.agents.claude_code import payloads
from nbtasks.agents.claude_code.session_folder import IN_SHELL, QUIET, SET_ASIDE, UNGUARDED

_CAT = "p=$(PATH=/bin:/usr/bin:$PATH; exec cat)"
# Every client sends the session's id first, so it is the fourth piece between quotes.
_READ = f'{_CAT}; set -f; IFS=\\"; set -- $p; d="{IN_SHELL}/$4"; '
_PASS_ON = 'printf %s "$p" | '


def python() -> str:
    """This Python, as the client's shell reads it."""
    path = PurePath(sys.executable).as_posix()
    return quote_for_windows(path) if sys.platform == "win32" else shlex.quote(path)


def plain(flags: list[str]) -> str:
    """-P keeps the project's own modules, such as a json.py, from standing in for ours."""
    return " ".join([python(), "-P", "-m", "nbtasks", "hook", *flags])


def unless_quiet(command: str) -> str:
    """For tools other than the task tools: skip Python while the session is marked quiet."""
    keywords = f"*{payloads.TASK_FILE}*|*{payloads.JOB_ID}*"
    test = f'case $p in {keywords}) ;; *) [ -e "$d/{QUIET}" ] && exit 0;; esac; '
    return f"{_READ}{test}{_PASS_ON}{command}"


def unless_unguarded(command: str) -> str:
    """Before a task call that cannot be refused: save the payload, and skip Python."""
    test = f'[ -e "$d/{UNGUARDED}" ] && printf %s "$p" >"$d/$${SET_ASIDE}" && exit 0; '
    return f"{_READ}{test}{_PASS_ON}{command}"


def without_shell_code(command: str) -> str:
    return command.rpartition(_PASS_ON)[2]


def quote_for_windows(path: str) -> str:
    """As both Git Bash and PowerShell read it: a line that starts with a quote is only text to
    PowerShell, so the quotes go inside the word. It also takes curly quotes for straight ones."""
    return re.sub(
        r"(['‘’‚‛]+)|[^A-Za-z0-9_:/.'‘’‚‛-]+",
        lambda found: f'"{found[0]}"' if found[1] else f"'{found[0]}'",
        path,
    )
