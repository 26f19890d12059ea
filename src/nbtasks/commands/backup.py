"""`nbtasks backup` and `restore`."""

import argparse

from nbtasks.board.backup import backup, restore
from nbtasks.board.board import Board
from nbtasks.commands.arguments import BOARD, JSON
from nbtasks.commands.terminal import json_text
from nbtasks.core.text import counted, one_line


def configure_backup(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run_backup)
    parser.add_argument("path", metavar="PATH", help="The backup: JSON Lines, with every plan")
    BOARD.add_to(parser)
    JSON.add_to(parser)


configure_restore = configure_backup


def _run_backup(args: argparse.Namespace) -> int:
    is_backup = args.verb == "backup"
    summary = (backup if is_backup else restore)(Board(args.board), args.path)
    amount = f"{counted(summary.tasks, 'task')} and {counted(summary.events, 'event')}"
    done = f"Saved {amount} to" if is_backup else f"Restored {amount} from"
    text = one_line(f"{done} {args.path}")
    print(json_text(summary._asdict()) if args.json else text)
    return 0
