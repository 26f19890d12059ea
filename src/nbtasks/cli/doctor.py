"""`nbtasks doctor`."""

from __future__ import annotations

import argparse
import os
import platform
import sys
import warnings
from collections.abc import Iterator
from importlib.util import find_spec

from nbtasks import __version__
from nbtasks.agents.claude_code import faults
from nbtasks.agents.claude_code.checks import Check, check_hook_runs, check_settings
from nbtasks.board.board import Board
from nbtasks.board.feed import Feed
from nbtasks.board.location import Location, find_project, locate
from nbtasks.board.system import native
from nbtasks.cli.tasks import add_option
from nbtasks.core.errors import NbtasksError
from nbtasks.core.extras import EXTRAS, install_command
from nbtasks.core.task import UNFINISHED
from nbtasks.core.text import one_line
from nbtasks.verbs.spec import BOARD, JSON
from nbtasks.verbs.terminal import columns, counted, json_text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="Forget the hook's past errors")
    add_option(parser, BOARD)
    add_option(parser, JSON)
    parser.epilog = "The exit code is 1 if any line says fail."


def run(args: argparse.Namespace) -> int:
    here = f"{__version__} on Python {platform.python_version()} ({sys.executable})"
    checks = [Check("ok", "nbtasks", here), *_check_extras()]
    location = Location(find_project())
    try:
        found = locate(args.board)
        location = found if found.folder else location
        checks.extend(_check_board(Board(args.board), found))
    except NbtasksError as error:
        checks.append(Check("fail", "board", str(error)))
    for path in faults.files(location) if args.clear else ():
        os.remove(path)
    checks += [*check_settings(), *check_hook_runs(location)]
    if args.json:
        print(json_text([check._asdict() for check in checks]))
    else:
        rows = [(state, subject, one_line(detail)) for state, subject, detail in checks]
        print("\n".join(columns(rows)))
    return int(any(check.state == "fail" for check in checks))


def _check_extras() -> Iterator[Check]:
    present = [name for name, modules in EXTRAS.items() if all(map(find_spec, modules))]
    if present:
        yield Check("ok", "extras", ", ".join(present))
    for name in EXTRAS:
        if name not in present:
            yield Check("off", "extras", f"{name}. For it, run: {install_command(name)}")


def _check_board(board: Board, location: Location) -> Iterator[Check]:
    feed = Feed(board, quiet=False)
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        plans, notice = feed.plans(), feed.notice()
    unfinished = sum(plan.counts[status] for plan in plans for status in UNFINISHED)
    amount = f"{counted(unfinished, 'unfinished task')} in {counted(len(plans), 'plan')}"
    yield Check("ok", "board", f"{location.label}: {amount if plans else 'no tasks yet'}")
    for message in [notice] if notice else [str(warning.message) for warning in heard]:
        yield Check("warn", "task file", message)
    if location.folder is None:
        return
    for folder in (location.folder, location.state(), os.path.join(location.folder, "memory")):
        if os.path.exists(folder) and not os.access(folder, os.W_OK):
            yield Check("fail", "board", f"{folder} is read-only. Make it writable.")
    if not location.url and native.is_on_network(location.folder):
        detail = "It is on a network file system. Use it from one machine, or use PostgreSQL."
        yield Check("warn", "board", detail)
