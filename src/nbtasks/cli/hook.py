"""The help of `nbtasks hook`. The command itself starts before any parser is loaded."""

from __future__ import annotations

import argparse

from nbtasks.verbs.spec import Misuse


def configure_hook(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run_hook)
    parser.add_argument("--all-tools", action="store_true", help="Log every tool call and prompt")
    parser.add_argument("--keep-going", action="store_true", help="Offer the next task at a stop")
    parser.epilog = "Claude Code runs this for you, after: nbtasks install claude-code"


def _run_hook(args: argparse.Namespace) -> int:
    raise Misuse("Put hook first, before any option: nbtasks hook")
