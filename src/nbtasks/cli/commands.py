"""The table of commands, and the parser of each.

A command's module is imported only when it is needed. Its `configure_NAME(parser)` adds the
arguments, and sets the default `run` to a function that takes them and returns the exit code. It
may also set `parse` to a function of the parser and the words, to read them in its own way.
"""

from __future__ import annotations

import argparse
import os
from importlib import import_module
from typing import NoReturn

from nbtasks.verbs.spec import Misuse, unknown
from nbtasks.verbs.table import NAMED, overview

# Name: module and summary. The task verbs have a table of their own.
COMMANDS = {
    "logs": ("logs", "Report what agents did: sessions, costliest tasks, findings"),
    "export": ("export", "Write logs as Parquet, CSV or one interactive HTML file"),
    "serve": ("serve", "Serve a read-only dashboard and its HTTP API"),
    "install": ("install", "Connect Claude Code to the board"),
    "uninstall": ("install", "Take out what install put in"),
    "doctor": ("doctor", "Check the set-up, and say how to mend it"),
    "mcp": ("mcp", "Offer the plan tools as an MCP server on stdin and stdout"),
    "hook": ("hook", "Take one Claude Code hook payload on stdin"),
    "backup": ("backup", "Write the board, with its whole history, to one text file"),
    "restore": ("backup", "Load a backup into an empty board"),
    "demo": ("demo", "Open the tour in JupyterLab, in a scratch folder"),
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
        module_name, summary = "tasks", NAMED[name].summary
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
    module = import_module(f"nbtasks.cli.{module_name}")
    getattr(module, "configure_verb" if name in NAMED else f"configure_{name}")(parser)
    return parser


def help_text() -> str:
    others = "\n".join(f"  {name:<28}{summary}" for name, (_, summary) in COMMANDS.items())
    return (
        "usage: nbtasks COMMAND [--board LOCATION] [--plan PLAN] [--json] ...\n\n"
        "One plan for a notebook and its agents, and agent logs as DataFrames.\n\n"
        f"Tasks (TASK is an id or a subject):\n{overview()}\n\n"
        f"Logs, agents and upkeep:\n{others}\n\n"
        "New here? Try: nbtasks demo\n"
        "More about a command: nbtasks COMMAND --help"
    )
