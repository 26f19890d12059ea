"""`nbtasks backup`."""

from __future__ import annotations

import argparse
from collections.abc import Callable

from nbtasks.board.backup import Summary, backup
from nbtasks.board.board import Board
from nbtasks.cli.tasks import add_option
from nbtasks.core.text import counted, one_line
from nbtasks.verbs.spec import BOARD, JSON
from nbtasks.verbs.terminal import json_text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="The backup: JSON Lines, with every plan")
    add_option(parser, BOARD)
    add_option(parser, JSON)


def run(args: argparse.Namespace) -> int:
    return carry(args, backup, "Saved {} to {}")


def carry(args: argparse.Namespace, how: Callable[[Board, str], Summary], sentence: str) -> int:
    summary = how(Board(args.board), args.path)
    amount = f"{counted(summary.tasks, 'task')} and {counted(summary.events, 'event')}"
    text = one_line(sentence.format(amount, args.path))
    print(json_text(summary._asdict()) if args.json else text)
    return 0
