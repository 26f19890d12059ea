"""`nbtasks mcp`."""

from __future__ import annotations

import argparse

from nbtasks.core.errors import InvalidInput, MissingExtra
from nbtasks.core.extras import install_command, missing_extra
from nbtasks.verbs.spec import BOARD, PLAN

# Clients give up on a long call, or go on without it, so the agent asks again instead.
_ASK_SECONDS = 50


def configure_mcp(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run_mcp)
    BOARD.add_to(parser)
    PLAN.add_to(parser)
    parser.add_argument("--actor", metavar="NAME", help="The agent's name in the history")
    parser.add_argument("--owner", metavar="NAME", help="Take only tasks of this owner, or of none")
    parser.add_argument(
        "--ask",
        nargs="?",
        type=float,
        const=_ASK_SECONDS,
        metavar="SECONDS",
        help=f"Offer ask_person, which waits this long in each call (default {_ASK_SECONDS})",
    )
    parser.add_argument("--basic", action="store_true", help="Offer only the four plan tools")


def _run_mcp(args: argparse.Namespace) -> int:
    from nbtasks.agents.plan_tools import PlanTools
    from nbtasks.board.board import Board
    from nbtasks.cli.installed import packages_of

    for package in packages_of("mcp"):
        if package.is_too_old:
            raise MissingExtra(f"{package} is too old. Run: {install_command('mcp')}")
    try:
        from nbtasks.agents.mcp_server import serve
    except ImportError:
        raise missing_extra("nbtasks mcp", "mcp") from None
    if args.basic and args.ask is not None:
        raise InvalidInput("--basic offers only the four plan tools. Leave out --basic or --ask.")
    board = Board(args.board, plan=args.plan or "main", actor=args.actor)
    plan = PlanTools(board, owner=args.owner, ask=args.ask is not None, timeout=args.ask)
    serve(plan, basic=args.basic)
    return 0
