"""The table of commands: parse a shell's arguments, run one, and report errors in one line.

A command's module is imported only when it is needed. Its `configure_NAME(parser)` adds the
arguments, and sets the default `run` to a function that takes them and returns the exit code. It
may also set `parse` to a function of the parser and the words, to read them in its own way.
"""

import argparse
import errno
import io
import os
import sys
import warnings
from importlib import import_module
from typing import NoReturn

from nbtasks.board.board import Board
from nbtasks.commands.arguments import Arguments, Misuse, command_place, unknown
from nbtasks.commands.task_verbs import NAMED, perform, verbs_help
from nbtasks.commands.terminal import plain_warnings, say
from nbtasks.core import __version__
from nbtasks.core.errors import NbtasksError, NbtasksWarning

_BROKEN_PIPE = 141
# Name: module and summary. The task verbs have a table of their own.
COMMANDS = {
    "logs": ("logs_and_export", "Report what agents did: sessions, costliest tasks, findings"),
    "export": ("logs_and_export", "Write logs as Parquet, CSV or one interactive HTML file"),
    "serve": ("servers", "Serve a read-only dashboard and its HTTP API"),
    "install": ("install", "Connect Claude Code to the board"),
    "uninstall": ("install", "Take out what install put in"),
    "doctor": ("doctor", "Check the set-up, and say how to mend it"),
    "mcp": ("servers", "Offer the plan tools as an MCP server on stdin and stdout"),
    "hook": ("dispatch", "Take one Claude Code hook payload on stdin"),
    "backup": ("backup", "Write the board, with its whole history, to one text file"),
    "restore": ("backup", "Load a backup into an empty board"),
    "demo": ("servers", "Open the tour in JupyterLab, in a scratch folder"),
}


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        # Left to find the width, argparse imports shutil and its three compressors at every run.
        try:
            width = min(os.get_terminal_size().columns - 2, 98)
        except OSError:
            width = 98
        super().__init__(prog, max_help_position=30, width=max(width, 40))


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Misuse(f"{message[:1].upper()}{message[1:]}. See: {self.prog} --help")


def parser_for(name: str) -> Parser:
    if name in NAMED:
        module_name, summary = "dispatch", NAMED[name].summary
    elif name in COMMANDS:
        module_name, summary = COMMANDS[name]
    else:
        raise Misuse(f"{unknown('command', name, [*NAMED, *COMMANDS])} See: nbtasks --help")
    parser = Parser(
        prog=f"nbtasks {name}",
        description=f"{summary}.",
        formatter_class=_Formatter,
        allow_abbrev=False,
    )
    parser.set_defaults(verb=name, parse=Parser.parse_args)
    module = import_module(f"nbtasks.commands.{module_name}")
    getattr(module, "configure_verb" if name in NAMED else f"configure_{name}")(parser)
    return parser


def help_text() -> str:
    others = "\n".join(f"  {name:<30}{summary}" for name, (_, summary) in COMMANDS.items())
    return (
        "usage: nbtasks COMMAND [--board LOCATION] [--plan PLAN] [--json] ...\n\n"
        "One plan for a notebook and its agents, and agent logs as DataFrames.\n\n"
        f"Tasks (TASK is an id or a subject):\n{verbs_help()}\n\n"
        f"Logs, agents and upkeep:\n{others}\n\n"
        "New here? Try: nbtasks demo\n"
        "More about a command: nbtasks COMMAND --help"
    )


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


def configure_verb(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run_verb, parse=_parse_verb)
    verb = NAMED[parser.get_default("verb")]
    parser.usage = f"nbtasks {verb.name} [options] {verb.takes}".rstrip()
    parser.epilog = f"example:\n  nbtasks {verb.name} {verb.example}".rstrip()
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    for option in verb.all_options:
        option.add_to(parser)


def _parse_verb(parser: argparse.ArgumentParser, arguments: list[str]) -> argparse.Namespace:
    # Split here, since versions of argparse differ in which `--` they drop.
    verb = NAMED[parser.get_default("verb")]
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    args, strays = parser.parse_known_intermixed_args(arguments[:cut])
    if strays:
        flags = [option.flag for option in verb.all_options]
        raise Misuse(
            f"{unknown('option', strays[0], flags)} Put -- before "
            f"{'the command' if verb.takes_command else 'text that starts with a dash'}."
        )
    words, after = args.words, arguments[cut + 1 :]
    if not verb.takes_command:
        words, after = [*words, *after], []
    elif not words and "--" in after:  # A subject that starts with a dash.
        words, after = after[: after.index("--")], after[after.index("--") + 1 :]
    options = {o.name: getattr(args, o.name) for o in verb.all_options}
    args.typed = Arguments(
        " ".join(words),
        _splits(words),
        {name: value for name, value in options.items() if value is not None},
        after[0] if len(after) == 1 else after,
    )
    return args


def _splits(words: list[str]) -> list[tuple[str, str]]:
    """The first argument is the task, unless its subject was left unquoted."""
    sizes = [1, *range(min(len(words), 40), 1, -1)]
    return [(" ".join(words[:size]), " ".join(words[size:])) for size in sizes]


def _run_verb(args: argparse.Namespace) -> int:
    board = Board(args.board, plan="main" if args.plan is None else args.plan)
    if text := perform(NAMED[args.verb], args.typed, board, "cli"):
        print(text)
    return 0


def configure_hook(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run_hook)
    parser.add_argument("--all-tools", action="store_true", help="Log every tool call and prompt")
    parser.add_argument("--keep-going", action="store_true", help="Offer the next task at a stop")
    parser.epilog = "Claude Code runs this for you, after: nbtasks install claude-code"


def _run_hook(args: argparse.Namespace) -> int:
    raise Misuse("Put hook first, before any option: nbtasks hook")
