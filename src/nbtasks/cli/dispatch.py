"""Run the command that the arguments name, and turn whatever goes wrong into one line."""

from __future__ import annotations

import errno
import io
import os
import sys
import warnings

from nbtasks.cli.commands import help_text, parser_for
from nbtasks.core.errors import NbtasksError, NbtasksWarning
from nbtasks.core.version import __version__
from nbtasks.verbs.spec import Misuse, command_place
from nbtasks.verbs.terminal import plain_warnings, say

_BROKEN_PIPE = 141


def dispatch(arguments: list[str]) -> int:
    # Windows gives pipes and files a legacy code page, while agents and editors read UTF-8.
    is_legacy = sys.platform == "win32" and not os.environ.get("PYTHONIOENCODING")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8" if is_legacy else None, errors="backslashreplace")
    try:
        with warnings.catch_warnings(action="default", category=NbtasksWarning), plain_warnings():
            code = _run(arguments)
        if sys.stdout:
            sys.stdout.flush()
    except NbtasksError as error:
        say(str(error))
        return 2 if isinstance(error, Misuse) else 1
    except OSError as error:
        if not _is_closed_pipe(error):
            say(str(error))
            return 1
        # Python flushes once more as it exits, and would report that.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    return code


def _is_closed_pipe(error: OSError) -> bool:
    if sys.platform == "win32" and error.errno == errno.EINVAL:
        return error.filename is None
    return isinstance(error, BrokenPipeError)


def _run(arguments: list[str]) -> int:
    if arguments == ["--version"]:
        print(f"nbtasks {__version__}")
        return 0
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:2], "--help"]
    at = command_place(arguments)
    name, rest = "".join(arguments[at : at + 1]), arguments[:at] + arguments[at + 1 :]
    if name in ("", "-h", "--help"):
        print(help_text())
        return 0
    parser = parser_for(name)
    try:
        args = parser.get_default("parse")(parser, rest)
    except SystemExit:  # The help has been printed.
        return 0
    code: int = args.run(args)
    return code
