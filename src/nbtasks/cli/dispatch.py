"""Run the command that the arguments name, and turn whatever goes wrong into one line."""

from __future__ import annotations

import io
import os
import sys
import warnings
from typing import Any

from nbtasks import __version__
from nbtasks.cli.commands import help_text, load
from nbtasks.core.errors import NbtasksError, NbtasksWarning
from nbtasks.core.text import one_line
from nbtasks.verbs.spec import Misuse, command_first

_BROKEN_PIPE = 141


def dispatch(arguments: list[str]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            _show_our_warnings_plainly()
            code = _run(arguments)
        if sys.stdout:
            sys.stdout.flush()
    except NbtasksError as error:
        _say(str(error))
        return 2 if isinstance(error, Misuse) else 1
    except BrokenPipeError:
        # Python flushes once more as it exits, and would report that.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except OSError as error:
        _say(str(error))
        return 1
    return code


def _run(arguments: list[str]) -> int:
    if arguments == ["--version"]:
        print(f"nbtasks {__version__}")
        return 0
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:2], "--help"]
    name, rest = command_first(arguments)
    if name in ("", "-h", "--help"):
        print(help_text())
        return 0
    module, parser = load(name)
    try:
        args = module.parse(parser, rest) if hasattr(module, "parse") else parser.parse_args(rest)
    except SystemExit:  # The help has been printed.
        return 0
    code: int = module.run(args)
    return code


def _show_our_warnings_plainly() -> None:
    show_others = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if issubclass(category, NbtasksWarning):
            _say(f"warning: {message}")
        else:
            show_others(message, category, *place, **more)

    warnings.showwarning = show
    warnings.simplefilter("default", NbtasksWarning)


def _say(message: str) -> None:
    print(f"nbtasks: {one_line(message)}", file=sys.stderr)
